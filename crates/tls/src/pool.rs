//! Connections to servers that users bring, such as webhooks, which are trusted as Go would trust them.

use std::sync::Arc;
use std::time::Duration;

use coracle_ambient::Clock;
use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use rustls::RootCertStore;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};

use crate::bundle::Bundle;
use crate::possession::Possession;
use crate::{Error, Leaf, config};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Below the 90 seconds after which Go's servers hang up, so that no request meets a connection that is being closed.
const IDLE_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_IDLE: usize = 32;

/// Who may vouch for a server.
#[derive(Clone, Copy)]
pub enum Trust<'a> {
    /// Certificates in PEM.
    Bundle(&'a [u8]),
    /// The host's authorities.
    System,
    Anyone,
}

pub type Pool<B> = Client<HttpsConnector<HttpConnector>, B>;

/// HTTP/1.1 connections, which can be upgraded, to the server whose certificate says `name`. Each request's URL says
/// where that is.
pub fn pool<B>(name: &str, trust: Trust, own: Option<Leaf>, clock: Clock) -> Result<Pool<B>, Error>
where
    B: http_body::Body<Data: Send> + Send,
{
    let name = ServerName::try_from(name.to_owned()).map_err(|_| Error::Name(name.into()))?;
    let config = config::client(clock)?;
    let config = match trust {
        Trust::Bundle(pem) => {
            let pem = pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(pem);
            let bundle = Bundle::new(CertificateDer::pem_slice_iter(pem).collect::<Result<_, _>>()?)?;
            config.dangerous().with_custom_certificate_verifier(Arc::new(bundle))
        }
        Trust::System => {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
            config.with_root_certificates(roots)
        }
        Trust::Anyone => config.dangerous().with_custom_certificate_verifier(Arc::new(Possession::new(&[]))),
    };
    let config = match own {
        Some(own) => config.with_client_cert_resolver(Arc::new(own)),
        None => config.with_no_client_auth(),
    };

    let mut sockets = HttpConnector::new();
    sockets.enforce_http(false);
    sockets.set_nodelay(true);
    sockets.set_connect_timeout(Some(CONNECT_TIMEOUT));
    sockets.set_keepalive(Some(IDLE_TIMEOUT));
    let connector = HttpsConnectorBuilder::new()
        .with_tls_config(config)
        .https_only()
        .with_server_name_resolver(FixedServerNameResolver::new(name))
        .enable_http1()
        .wrap_connector(sockets);
    let mut builder = Client::builder(TokioExecutor::new());
    builder.pool_timer(TokioTimer::new()).pool_idle_timeout(IDLE_TIMEOUT).pool_max_idle_per_host(MAX_IDLE);
    // Some handmade servers look for `Content-Length` in just that spelling.
    Ok(builder.http1_title_case_headers(true).build(connector))
}
