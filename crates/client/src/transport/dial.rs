//! Opens a byte stream to the server, directly or through a proxy. Each dial resolves the address anew.

use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::{HeaderValue, Uri};
use hyper_rustls::{HttpsConnectorBuilder, MaybeHttpsStream};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::rt::TokioIo;
use kube::client::ConfigExt;
use percent_encoding::percent_decode_str;
use tokio::net::TcpStream;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, ServiceExt};

use crate::{Error, Result};

pub(super) type Dialer = BoxCloneSyncService<Uri, MaybeHttpsStream<TokioIo<TcpStream>>, BoxError>;

pub(super) fn dialer(cluster: &kube::Config) -> Result<Dialer> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    // HTTP/1.1 has no pings, so there the kernel finds a dead peer, in the same 45 seconds.
    tcp.set_keepalive(Some(Duration::from_secs(30)));
    tcp.set_keepalive_interval(Some(Duration::from_secs(5)));
    tcp.set_keepalive_retries(Some(3));
    let direct = Dialer::new(tcp.clone().map_response(MaybeHttpsStream::Http).map_err(BoxError::from));
    let Some(proxy) = cluster.proxy_url.clone() else { return Ok(direct) };

    let login = login(&proxy);
    let to_proxy = match proxy.scheme_str() {
        Some("socks5" | "socks5h") => {
            let mut socks = SocksV5::new(proxy, direct);
            if let Some((user, password)) = login {
                socks = socks.with_auth(user, password);
            }
            return Ok(Dialer::new(socks.map_err(|error| BoxError::from(error.to_string()))));
        }
        Some("http") => direct,
        Some("https") => {
            // The proxy is not the cluster: the system's authorities vouch for it, and it sees no client certificate.
            let tls = kube::Config::new(proxy.clone()).rustls_client_config().map_err(Error::config)?;
            Dialer::new(
                HttpsConnectorBuilder::new().with_tls_config(tls).https_only().enable_http1().wrap_connector(tcp),
            )
        }
        other => return Err(Error::Config(format!("unknown proxy scheme {:?}", other.unwrap_or_default()))),
    };
    let mut tunnel = Tunnel::new(proxy, to_proxy);
    if let Some((user, password)) = login {
        let basic = format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}")));
        tunnel = tunnel.with_auth(HeaderValue::try_from(basic).map_err(Error::config)?);
    }
    Ok(Dialer::new(tunnel.map_err(BoxError::from)))
}

/// The user and password in a URL.
fn login(url: &Uri) -> Option<(String, String)> {
    let (login, _host) = url.authority()?.as_str().rsplit_once('@')?;
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    Some((decode(user), decode(password)))
}
