//! Internal to Coracle: the API server.
