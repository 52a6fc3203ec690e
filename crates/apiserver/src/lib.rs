//! The API server. `handler.rs` holds a request's path; everything that is particular to a kind is in `coracle-kinds`.
//!
//! This crate is internal to Coracle: its API may change in any release.

mod access;
mod admission;
mod aggregation;
mod audit;
mod bootstrap;
mod cache;
mod catalog;
mod claims;
mod config;
mod definitions;
mod discovery;
mod error;
mod expiry;
mod handler;
mod health;
mod http;
mod machines;
mod metadata;
mod metrics;
mod openapi;
mod outbound;
mod render;
mod server;
mod start;
mod subresources;
mod usage;
mod verbs;

use std::convert::Infallible;
use std::sync::Arc;
use std::task::{Context, Poll};

use ::http::{Request, Response};
use bytes::Bytes;
use coracle_store::Store;
use coracle_tls::{Identity, ServerConfig};
use futures::future::BoxFuture;
use http_body_util::BodyExt;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

pub use self::config::Config;
pub use self::error::Error;
pub use self::health::GIT_VERSION;
pub use self::http::reply::Body;
pub use self::machines::{Cluster, Files, JOINING_NODES, JOINING_SERVERS};
pub use self::outbound::StandIn;
use self::server::Server;

type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// The user that the API server calls nodes as.
pub const NODE_CLIENT: &str = "kube-apiserver-kubelet-client";

/// A running API server. It has no socket of its own: a transport hands it requests.
#[derive(Clone)]
pub struct ApiServer {
    server: Arc<Server>,
    caller: Option<Arc<Identity>>,
    component: Option<access::Component>,
}

impl ApiServer {
    /// Returns once the cluster's own objects exist. The server works for as long as the tasks do; none ends by itself
    /// unless the store fails.
    pub async fn start(config: Config, store: Store) -> Result<(Self, JoinSet<()>), Error> {
        let (server, tasks) = start::start(config, store).await?;
        Ok((Self { server, caller: None, component: None }, tasks))
    }

    pub async fn snapshot(&self) -> Result<Vec<u8>, Error> {
        machines::snapshot(&self.server).await
    }

    /// Has calls to a webhook or an aggregated API behind this Service go to `stand_in`, whether the Service exists or not.
    pub fn route_service(&self, namespace: &str, name: &str, stand_in: StandIn) {
        self.server.outbound.stand_ins.lock().insert((namespace.into(), name.into()), stand_in);
    }

    /// The in-memory transport: a handle whose every request is `caller`'s, and is authorized as such.
    pub fn acting_as(&self, caller: Identity) -> Self {
        Self { server: self.server.clone(), caller: Some(Arc::new(caller)), component: None }
    }

    /// The in-memory transport for one of Coracle's own components, such as `system:kube-scheduler`. It has the
    /// rights that roles give this user, and is never turned away for load.
    pub fn for_component(&self, user: &str) -> Self {
        Self { component: Some(access::Component), ..self.acting_as(access::identity_of(user)) }
    }

    /// Answers over TLS until the future is dropped. It is boxed so that HTTP is compiled here, for speed.
    pub fn serve(&self, listener: TcpListener, tls: Arc<ServerConfig>) -> BoxFuture<'static, ()> {
        let this = self.clone();
        Box::pin(coracle_tls::serve(listener, tls, move |request| this.handle(request)))
    }

    /// Unless this handle acts as someone, the caller is the `Arc<Identity>` in the request's extensions.
    pub fn handle<B>(&self, mut request: Request<B>) -> BoxFuture<'static, Response<Body>>
    where
        B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        if let Some(caller) = &self.caller {
            request.extensions_mut().insert(caller.clone());
        }
        if let Some(mark) = self.component {
            request.extensions_mut().insert(mark);
        }
        self.server.clone().handle_boxed(request.map(|body| body.map_err(std::io::Error::other).boxed_unsync()))
    }
}

impl Server {
    /// Not generic, so that the handler is compiled once, and here.
    fn handle_boxed(self: Arc<Self>, request: Request<Body>) -> BoxFuture<'static, Response<Body>> {
        Box::pin(async move { self.handle(request).await })
    }
}

impl<B> tower::Service<Request<B>> for ApiServer
where
    B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = futures::future::NeverError<BoxFuture<'static, Response<Body>>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        futures::FutureExt::never_error(self.handle(request))
    }
}
