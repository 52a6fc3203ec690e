//! Internal to Coracle: the ordered, durable log of keys and bytes.
