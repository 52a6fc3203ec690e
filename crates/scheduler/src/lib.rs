//! Internal to Coracle: the scheduler.
