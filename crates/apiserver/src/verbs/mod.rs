//! Each verb, written once for all kinds.

mod call;
pub mod delete;
mod filter;
mod ownership;
pub mod patch;
pub mod read;
pub mod watch;
pub mod write;

pub use call::{Call, Options};
pub use filter::Filter;
