//! Custom resources: the rows and strategies that a CustomResourceDefinition stands for.
//!
//! A version's schema is read once into a tree of [`node::Node`]s, from which come its defaults and its validation, and
//! into a [`coracle_api::schema::Type`], by which it is pruned, encoded and applied as a built-in kind is.

mod columns;
pub(crate) mod defaults;
mod definition;
mod formats;
pub(crate) mod invariants;
mod jsonpath;
pub(crate) mod names;
pub(crate) mod node;
pub(crate) mod place;
pub(crate) mod rules;
mod strategy;
mod types;
pub(crate) mod validate;

pub(crate) use columns::{COLUMN_FORMATS, COLUMN_TYPES};
pub use definition::{Definition, Version, version_rank};
pub(crate) use formats::{Format, format};
pub use names::status;
