//! The three patches, server-side apply, and the record of who owns which field. No I/O.
//!
//! This crate is internal to Coracle: its API may change in any release.

pub mod fields;
mod merge;
mod operations;
mod strategic;
#[cfg(test)]
mod testing;

pub use merge::merge_patch;
pub use operations::JsonPatch;
pub use strategic::strategic_patch;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Error {
    /// The patch is not one of its type.
    #[error("{0}")]
    Malformed(String),
    /// A JSON patch does not fit the object.
    #[error("{0}")]
    Inapplicable(String),
    #[error("{0}")]
    TooLarge(String),
    /// A strategic patch or an applied configuration does not fit the schema.
    #[error("{0}")]
    Untyped(String),
    #[error("{}", fields::Conflict::summary(.0))]
    Conflicts(Vec<fields::Conflict>),
}
