//! Internal to Coracle: the schema table, codecs, selectors and quantities. Nothing here does I/O.

pub mod cron;
mod error;
pub mod json;
pub mod name;
pub mod placement;
pub mod pod;
pub mod protobuf;
pub mod quantity;
pub mod quota;
pub mod scalar;
pub mod schema;
pub mod selector;
pub mod storage;
pub mod well_known;
pub mod yaml;

use std::borrow::Cow;

pub use error::Error;

/// The start of a user's text, so that an error that quotes it stays short however long it is.
pub fn excerpt(text: &str) -> Cow<'_, str> {
    match text.char_indices().nth(300) {
        Some((end, _)) => format!("{}...", &text[..end]).into(),
        None => text.into(),
    }
}

/// An error with its sources, leaving out those that it quotes itself.
pub fn causes(error: impl std::error::Error) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| cause.source()).map(ToString::to_string) {
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}

/// Property tests try the same cases on every run.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
