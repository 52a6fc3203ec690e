//! The cluster's certificate authority, and HTTP over mutual TLS for the API server and the nodes.
//!
//! This crate is internal to Coracle: its API may change in any release.

mod authority;
mod config;
mod identity;
mod serve;

pub use authority::{Authority, Credential};
pub use config::{Connector, server_config};
pub use identity::Identity;
pub use rustls::ServerConfig;
pub use serve::serve;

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
    #[error("the clock is outside the years that a certificate can name")]
    Date(#[from] time::error::ComponentRange),
}
