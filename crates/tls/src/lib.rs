//! The cluster's certificate authority and token key, and HTTP over mutual TLS for the API server and the nodes.
//!
//! This crate is internal to Coracle: its API may change in any release.

mod authority;
mod bundle;
mod config;
mod digest;
mod identity;
mod introduction;
mod leaf;
mod pool;
mod possession;
mod request;
mod serve;
mod signatures;
mod token;

pub use authority::{Authority, Credential, Subject, freshness};
pub use config::{Connector, ServerConfig};
pub use digest::sha256;
pub use identity::{Identity, Untrusted};
pub use introduction::{Introduction, fingerprint, node_alias};
pub use leaf::{Held, Leaf};
pub use pool::{Pool, Trust, pool};
pub use request::{SigningRequest, expiry, new_key, request_for};
pub use serve::serve;
pub use token::TokenKey;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("bad certificate or key: {0}")]
    Certificate(#[from] rcgen::Error),
    #[error("bad PEM: {0}")]
    Pem(#[from] rustls::pki_types::pem::Error),
    #[error(transparent)]
    Tls(#[from] rustls::Error),
    #[error("bad certificate authority: {0}")]
    Roots(#[from] rustls::server::VerifierBuilderError),
    #[error("{0:?} is not a host's name")]
    Name(String),
    #[error("the clock is outside the years that a certificate can name")]
    Date(#[from] time::error::ComponentRange),
    #[error("bad signing request: {0}")]
    Request(String),
    #[error("the system gives no randomness")]
    Randomness,
}
