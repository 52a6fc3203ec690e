//! Internal to Coracle: runs pods on containerd.
