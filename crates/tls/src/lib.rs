//! Internal to Coracle: the certificate authority and mutual TLS.
