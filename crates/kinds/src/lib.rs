//! Internal to Coracle: what is particular to each built-in kind.
