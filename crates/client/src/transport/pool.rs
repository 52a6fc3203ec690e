//! The connection pool.
//!
//! An HTTP/2 connection carries a limited number of streams, and hyper queues the rest behind them: a
//! hundred watches would stop every other call. So the pool counts open streams, and takes another
//! connection before one is full.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::{FutureExt, TryFutureExt};
use http::{Request, Response, Uri, header};
use http_body_util::{BodyExt, Full};
use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder, MaybeHttpsStream};
use hyper_util::client::legacy::{self, Builder, Client};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use kube::client::ConfigExt;
use parking_lot::Mutex;
use tokio::net::TcpStream;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, ServiceExt};

use super::dial::{Dialer, dialer};
use super::{Body, Transport};
use crate::{Config, Error, Result};

/// Below the 100 that HTTP/2 asks every server to allow, with room for streams that are closing.
const STREAMS_PER_CONNECTION: usize = 90;
const PING_AFTER: Duration = Duration::from_secs(30);
const PING_TIMEOUT: Duration = Duration::from_secs(15);
/// So large that streams which nobody reads cannot use it up and stall the others.
const CONNECTION_WINDOW: u32 = 1 << 30;

type Connector = BoxCloneSyncService<Uri, MaybeHttpsStream<MaybeHttpsStream<TokioIo<TcpStream>>>, BoxError>;
type HttpClient = Client<Connector, Full<Bytes>>;

struct Pool {
    settings: Builder,
    connector: Connector,
    /// One HTTP/2 connection each. Every open stream holds a clone, so the count of clones is its load.
    lanes: Mutex<Vec<Arc<HttpClient>>>,
    /// Only HTTP/1.1 can switch to a WebSocket.
    upgrades: Arc<HttpClient>,
}

pub(super) fn open(cluster: &kube::Config, config: &Config) -> Result<Transport> {
    let tls = cluster.rustls_client_config().map_err(Error::config)?;
    let server_name = cluster.tls_server_name.clone().map(TryInto::try_into).transpose().map_err(Error::config)?;
    let https = || {
        let builder = HttpsConnectorBuilder::new().with_tls_config(tls.clone()).https_or_http();
        match server_name.clone() {
            Some(name) => builder.with_server_name_resolver(FixedServerNameResolver::new(name)),
            None => builder,
        }
    };
    let dialer = dialer(cluster)?;
    let limit = cluster.connect_timeout.unwrap_or(Duration::MAX);

    let mut settings = Client::builder(TokioExecutor::new());
    settings
        .timer(TokioTimer::new())
        .pool_timer(TokioTimer::new())
        .pool_max_idle_per_host(config.max_idle_connections)
        .pool_idle_timeout(config.idle_timeout)
        .http2_keep_alive_interval(PING_AFTER)
        .http2_keep_alive_timeout(PING_TIMEOUT)
        .http2_initial_connection_window_size(CONNECTION_WINDOW);
    let pool = Arc::new(Pool {
        upgrades: Arc::new(settings.build(within(limit, https().enable_http1().wrap_connector(dialer.clone())))),
        connector: within(limit, https().enable_all_versions().wrap_connector(dialer)),
        lanes: Mutex::default(),
        settings,
    });
    Ok(Transport::new(tower::service_fn(move |request| send(pool.lane_for(&request), request))))
}

/// Bounds the whole of connecting: the lookup, TCP, the proxy and TLS.
fn within(limit: Duration, connector: HttpsConnector<Dialer>) -> Connector {
    Connector::new(tower::service_fn(move |url| {
        let late = move |_| Err(format!("no connection within {limit:?}").into());
        tokio::time::timeout(limit, connector.clone().oneshot(url)).map(move |outcome| outcome.unwrap_or_else(late))
    }))
}

impl Pool {
    fn lane_for(&self, request: &Request<Full<Bytes>>) -> Arc<HttpClient> {
        if request.headers().contains_key(header::UPGRADE) {
            return self.upgrades.clone();
        }
        let mut lanes = self.lanes.lock();
        if let Some(lane) = lanes.iter().find(|lane| Arc::strong_count(lane) <= STREAMS_PER_CONNECTION) {
            return lane.clone();
        }
        let lane = Arc::new(self.settings.build(self.connector.clone()));
        lanes.push(lane.clone());
        lane
    }
}

fn send(
    lane: Arc<HttpClient>,
    request: Request<Full<Bytes>>,
) -> impl Future<Output = Result<Response<Body>, legacy::Error>> {
    lane.request(request).map_ok(|response| {
        let hold_lane = move |error: hyper::Error| {
            let _held_while_the_body_lives = &lane;
            BoxError::from(error)
        };
        response.map(|body| body.map_err(hold_lane).boxed_unsync())
    })
}
