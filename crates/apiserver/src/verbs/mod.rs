//! Each verb, written once for all kinds.

mod call;
pub mod delete;
mod filter;
mod options;
mod ownership;
pub mod patch;
pub mod read;
pub mod watch;
pub mod write;

pub use call::Call;
pub use filter::Filter;
pub use options::Options;
