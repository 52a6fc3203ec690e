//! Internal to Coracle: the built-in controllers.
