//! Time and randomness, as values that a component is handed instead of reaching for.
//!
//! With both injected, a whole control plane runs on tokio's paused clock and replays from a seed.
//! This crate is internal to Coracle: its API may change in any release.

mod clock;
mod random;

pub use clock::Clock;
pub use random::Random;
