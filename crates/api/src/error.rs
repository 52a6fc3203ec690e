//! Why a document was refused, and where.

use std::fmt;

use crate::excerpt;

/// A document that cannot be read or written as its type. The message names the field where there is one.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Error(pub(crate) String);

/// The way from a document's root to a value, kept on the stack and spelled out only when there is something to report.
#[derive(Clone, Copy)]
pub(crate) enum Path<'a> {
    Root,
    Member(&'a Path<'a>, &'a str),
    Item(&'a Path<'a>, usize),
}

impl Path<'_> {
    pub fn error(self, problem: impl fmt::Display) -> Error {
        Error(if let Self::Root = self { problem.to_string() } else { format!("{self}: {problem}") })
    }

    /// Adds this path to a list of findings, unless the list is already as long as is of use to anyone.
    pub fn note_in(self, findings: &mut Vec<String>) {
        if findings.len() < 100 {
            findings.push(self.to_string());
        }
    }
}

impl fmt::Display for Path<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Root => Ok(()),
            Self::Member(Self::Root, name) => f.write_str(&excerpt(name)),
            Self::Member(parent, name) => write!(f, "{parent}.{}", excerpt(name)),
            Self::Item(parent, index) => write!(f, "{parent}[{index}]"),
        }
    }
}
