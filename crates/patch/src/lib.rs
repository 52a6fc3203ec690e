//! Internal to Coracle: patches, server-side apply and field ownership.
