//! TLS settings for both ends of a connection. Certificates are checked against the injected clock.

use std::io;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use coracle_ambient::Clock;
use rustls::client::ResolvesClientCert;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{NoServerSessionStorage, ResolvesServerCert, WebPkiClientVerifier};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::time_provider::TimeProvider;
use rustls::{ClientConfig, ConfigBuilder, RootCertStore, WantsVerifier};
use tokio::net::TcpStream;
use tokio_rustls::client::TlsStream;
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::possession::Possession;
use crate::{Credential, Error, Held, Identity, Leaf};

/// Serves HTTP/2 and HTTP/1.1. A client certificate is optional, and is judged only after the handshake: whoever brings
/// a bad one then gets an answer that says so, and may still be let in for a token.
pub struct ServerConfig {
    pub(crate) acceptor: TlsAcceptor,
    pub(crate) clock: Clock,
    clients: Arc<dyn ClientCertVerifier>,
}

impl ServerConfig {
    /// `authority` is the certificate, in PEM, that vouches for clients.
    pub fn new(own: Leaf, authority: &str, clock: Clock) -> Result<Arc<Self>, Error> {
        own.current()?;
        Self::resolving(Arc::new(own), authority, clock)
    }

    pub fn holding(own: Arc<Held>, authority: &str, clock: Clock) -> Result<Arc<Self>, Error> {
        Self::resolving(own, authority, clock)
    }

    fn resolving(own: Arc<dyn ResolvesServerCert>, authority: &str, clock: Clock) -> Result<Arc<Self>, Error> {
        let clients = WebPkiClientVerifier::builder_with_provider(roots(authority)?, provider()).build()?;
        let mut config = rustls::ServerConfig::builder_with_details(provider(), Arc::new(Time(clock)))
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(Arc::new(Possession::new(clients.root_hint_subjects())))
            .with_cert_resolver(own);
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        // A resumed session has the certificate of the first, however long ago the client has renewed that.
        (config.session_storage, config.send_tls13_tickets) = (Arc::new(NoServerSessionStorage {}), 0);
        Ok(Arc::new(Self { acceptor: Arc::new(config).into(), clock, clients }))
    }

    /// Whom a chain names, and at which Unix times, if the authority vouches for it now.
    pub(crate) fn identify(&self, chain: &[CertificateDer]) -> Option<(Identity, RangeInclusive<i64>)> {
        let (own, intermediates) = chain.split_first()?;
        let verdict = self.clients.verify_client_cert(own, intermediates, Time(self.clock).current_time()?);
        verdict.inspect_err(|error| tracing::debug!(%error, "a client certificate was refused")).ok()?;
        Identity::from_certificate(own)
    }
}

/// Opens HTTP/1.1 connections, which can be upgraded.
#[derive(Clone)]
pub struct Connector(TlsConnector);

impl Connector {
    /// To servers that `authority` (PEM) vouches for.
    pub fn new(own: Leaf, authority: &str, clock: Clock) -> Result<Self, Error> {
        Self::resolving(Arc::new(own), authority, clock)
    }

    /// As [`Self::new`], with a certificate that is not renewed.
    pub fn with_credential(own: &Credential, authority: &str, clock: Clock) -> Result<Self, Error> {
        Self::resolving(Arc::new(SingleCertAndKey::from(certified(own)?)), authority, clock)
    }

    /// One that opens HTTP/2 connections instead.
    pub fn for_grpc(own: Option<&Credential>, authority: &str, clock: Clock) -> Result<Self, Error> {
        let config = client(clock)?.with_root_certificates(roots(authority)?);
        let mut config = match own {
            Some(own) => config.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(certified(own)?))),
            None => config.with_no_client_auth(),
        };
        config.alpn_protocols = vec![b"h2".to_vec()];
        Ok(Self(Arc::new(config).into()))
    }

    /// To servers that nobody vouches for, such as pods. It shows them no certificate.
    pub fn unverified(clock: Clock) -> Result<Self, Error> {
        let config = client(clock)?.dangerous().with_custom_certificate_verifier(Arc::new(Possession::new(&[])));
        Ok(Self(Arc::new(config.with_no_client_auth()).into()))
    }

    /// As [`Self::unverified`], but it shows its own certificate.
    pub fn unverified_as(own: Leaf, clock: Clock) -> Result<Self, Error> {
        let config = client(clock)?.dangerous().with_custom_certificate_verifier(Arc::new(Possession::new(&[])));
        Ok(Self(Arc::new(config.with_client_cert_resolver(Arc::new(own))).into()))
    }

    fn resolving(own: Arc<dyn ResolvesClientCert>, authority: &str, clock: Clock) -> Result<Self, Error> {
        let config = client(clock)?.with_root_certificates(roots(authority)?).with_client_cert_resolver(own);
        Ok(Self(Arc::new(config).into()))
    }

    pub async fn connect(&self, host: &str, port: u16) -> io::Result<TlsStream<TcpStream>> {
        self.connect_to(host, host, port).await
    }

    /// To the server whose certificate says `name`, wherever it is.
    pub async fn connect_to(&self, name: &str, host: &str, port: u16) -> io::Result<TlsStream<TcpStream>> {
        let name = ServerName::try_from(name.to_owned()).map_err(io::Error::other)?;
        let socket = TcpStream::connect((host, port)).await?;
        socket.set_nodelay(true)?;
        self.0.connect(name, socket).await
    }
}

pub(crate) fn client(clock: Clock) -> Result<ConfigBuilder<ClientConfig, WantsVerifier>, Error> {
    Ok(ClientConfig::builder_with_details(provider(), Arc::new(Time(clock))).with_safe_default_protocol_versions()?)
}

#[expect(deprecated, reason = "ring has no post-quantum key exchange, but is small and builds quickly everywhere")]
pub(crate) fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

pub(crate) fn certificates(pem: &str) -> Result<Vec<CertificateDer<'static>>, Error> {
    let found: Vec<_> =
        CertificateDer::pem_slice_iter(pem.trim_start_matches('\u{feff}').as_bytes()).collect::<Result<_, _>>()?;
    if found.is_empty() { Err(rustls::pki_types::pem::Error::NoItemsFound.into()) } else { Ok(found) }
}

pub(crate) fn certified(Credential { certificate, key }: &Credential) -> Result<Arc<CertifiedKey>, Error> {
    let key = PrivateKeyDer::from_pem_slice(key.trim_start_matches('\u{feff}').as_bytes())?;
    Ok(Arc::new(CertifiedKey::from_der(certificates(certificate)?, key, &provider())?))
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
