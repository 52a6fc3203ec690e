//! JSON as upstream reads and writes it.

mod custom;
mod encode;
mod normalize;
mod outline;
mod parse;
pub mod scan;

pub(crate) use encode::Ordered;
pub use encode::encode;
pub use normalize::{check, normalize};
pub(crate) use normalize::{complete, is_omitted, zero};
pub use outline::{Outline, pick};
pub(crate) use parse::{Dialect, parse_within};
pub use parse::{MAX_DEPTH, Parsed, parse, parse_reply};
