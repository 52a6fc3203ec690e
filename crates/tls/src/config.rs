//! TLS settings for both ends of a connection. Certificates are checked against the injected clock.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use coracle_ambient::Clock;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::time_provider::TimeProvider;
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use crate::{Credential, Error};

/// Serves as `own`, over HTTP/2 and HTTP/1.1. A client certificate is optional, but must come from `authority` (PEM).
pub fn server_config(own: &Credential, authority: &str, clock: Clock) -> Result<Arc<ServerConfig>, Error> {
    let verifier =
        WebPkiClientVerifier::builder_with_provider(roots(authority)?, provider()).allow_unauthenticated().build()?;
    let mut config = ServerConfig::builder_with_details(provider(), Arc::new(Time(clock)))
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(verifier)
        .with_single_cert(certificates(&own.certificate)?, PrivateKeyDer::from_pem_slice(own.key.as_bytes())?)?;
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Ok(Arc::new(config))
}

/// Opens HTTP/1.1 connections, which can be upgraded, to servers that an authority vouches for.
#[derive(Clone)]
pub struct Connector(TlsConnector);

impl Connector {
    pub fn new(own: &Credential, authority: &str, clock: Clock) -> Result<Self, Error> {
        let key = PrivateKeyDer::from_pem_slice(own.key.as_bytes())?;
        let config = ClientConfig::builder_with_details(provider(), Arc::new(Time(clock)))
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots(authority)?)
            .with_client_auth_cert(certificates(&own.certificate)?, key)?;
        Ok(Self(Arc::new(config).into()))
    }

    pub async fn connect(&self, host: &str, port: u16) -> io::Result<TlsStream<TcpStream>> {
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        let socket = TcpStream::connect((host, port)).await?;
        socket.set_nodelay(true)?;
        self.0.connect(name, socket).await
    }
}

#[expect(deprecated, reason = "ring has no post-quantum key exchange, but is small and builds quickly everywhere")]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn certificates(pem: &str) -> Result<Vec<CertificateDer<'static>>, Error> {
    Ok(CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<_, _>>()?)
}

fn roots(pem: &str) -> Result<Arc<RootCertStore>, Error> {
    let mut roots = RootCertStore::empty();
    certificates(pem)?.into_iter().try_for_each(|certificate| roots.add(certificate))?;
    Ok(Arc::new(roots))
}

#[derive(Debug)]
struct Time(Clock);

impl TimeProvider for Time {
    fn current_time(&self) -> Option<UnixTime> {
        Some(UnixTime::since_unix_epoch(Duration::from_secs(self.0.now().as_second().try_into().ok()?)))
    }
}
