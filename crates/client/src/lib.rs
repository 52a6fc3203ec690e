//! A Kubernetes client and controller toolkit in the shape of client-go.
