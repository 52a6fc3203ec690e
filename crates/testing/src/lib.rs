//! A whole Kubernetes control plane inside a test.
