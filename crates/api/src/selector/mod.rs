//! Label selectors and field selectors.

mod field;
mod label;
mod parse;

pub use field::{FieldSelector, Term};
pub use label::{Operator, Requirement, Selector};

/// The most requirements that the text of one selector may hold. Each costs a look-up in every object of a list.
pub const MAX_REQUIREMENTS: usize = 1000;

/// Why a selector was refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

impl Error {
    fn too_many() -> Self {
        Self(format!("a selector may hold at most {MAX_REQUIREMENTS} requirements"))
    }
}
