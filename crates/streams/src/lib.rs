//! Internal to Coracle: the exec, attach and port-forward protocols.
