//! Internal to Coracle: Services in nftables.
