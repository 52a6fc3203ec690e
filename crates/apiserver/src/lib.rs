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
mod subresources;
mod usage;
mod verbs;

use std::convert::Infallible;
use std::sync::Arc;
use std::task::{Context, Poll};

use ::http::{Request, Response, StatusCode};
use bytes::Bytes;
use coracle_store::Store;
use coracle_tls::{Identity, ServerConfig};
use futures::future::BoxFuture;
use http_body_util::BodyExt;
use serde_json::Value;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use self::cache::Cache;
use self::catalog::{Catalog, Served};
pub use self::config::Config;
pub use self::error::Error;
pub use self::health::GIT_VERSION;
pub use self::http::reply::Body;
use self::http::reply::Warnings;
use self::machines::servers;
pub use self::machines::{Cluster, Files, JOINING_NODES, JOINING_SERVERS};
use self::outbound::Outbound;
pub use self::outbound::StandIn;
use self::verbs::{Call, Options, write};

type BoxError = Box<dyn std::error::Error + Send + Sync>;
/// Work that the server does for as long as it runs.
type Duty = fn(&Server) -> BoxFuture<'_, Result<(), Error>>;

/// The user that the API server calls nodes as.
pub const NODE_CLIENT: &str = "kube-apiserver-kubelet-client";

struct Server {
    config: Config,
    cache: Arc<Cache>,
    catalog: Catalog,
    claims: claims::Claims,
    outbound: Arc<Outbound>,
    descriptions: aggregation::Descriptions,
    seats: Arc<Semaphore>,
    metrics: metrics::Metrics,
    openapi: openapi::OpenApi,
    identity: Identity,
    tokens: access::tokens::Tokens,
    audit: Option<audit::Log>,
    /// Held by a create that has lost a race. It saves work, and nothing rests on it.
    queue: tokio::sync::Mutex<()>,
    /// The servers that share the store have changed.
    roll_changed: tokio::sync::Notify,
    /// The store does not answer. That ends all watches, so that their clients can turn to another server.
    cut_off: Arc<tokio::sync::Notify>,
}

impl Server {
    /// A call that the server makes of its own accord. No webhook can stand in its way, and so keep the server from starting.
    fn own_call<'a>(
        &'a self,
        served: &'a Arc<Served>,
        namespace: &'a str,
        name: &'a str,
        warnings: &'a Warnings,
    ) -> Call<'a> {
        let options = Options { manager: "kube-apiserver", is_exempt: true, ..Options::default() };
        Call {
            server: self,
            served,
            caller: &self.identity,
            namespace,
            name,
            part: None,
            options,
            warnings,
            audit: None,
        }
    }

    /// Edits a cluster-wide object, or a part of it, unless it is gone.
    async fn amend(
        &self,
        served: &Arc<Served>,
        name: &str,
        part: Option<&str>,
        edit: &(dyn Fn(&mut Value) + Sync),
    ) -> Result<(), Error> {
        let warnings = Warnings::default();
        let call = Call { part, ..self.own_call(served, "", name, &warnings) };
        let edit = |live: Option<&Value>| {
            let mut new = live.cloned().unwrap_or_default();
            edit(&mut new);
            write::attribute(&call, live, new)
        };
        match write::modify(&call, false, &edit).await {
            Err(error) if error.code != StatusCode::NOT_FOUND => Err(error),
            _ => Ok(()),
        }
    }
}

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
    pub async fn start(mut config: Config, store: Store) -> Result<(Self, JoinSet<()>), Error> {
        let mut cache = Cache::new(store.backend, store.revision);
        let mut resources = coracle_kinds::builtin();
        resources.extend(config.serves_metrics.then(coracle_kinds::metrics).into_iter().flatten());
        let catalog = Catalog::new(resources, &mut cache)?;
        cache.index("pods", access::node::placement);
        cache.index(access::rbac::BINDINGS, access::rbac::subjects);
        cache.index(access::rbac::CLUSTER_BINDINGS, access::rbac::subjects);
        let claims = claims::Claims::new(&catalog, &mut cache)?;
        if config.shares_store {
            cache.collection(servers::PREFIX, None);
        }
        cache.load(store.content)?;
        let cache = Arc::new(cache);
        let front_proxy = config.cluster.as_ref().map(|cluster| cluster.authority.derive("coracle-front-proxy-ca"));
        let outbound = Arc::new(Outbound {
            cache: cache.clone(),
            clock: config.clock,
            random: config.random.clone(),
            front_proxy: front_proxy.transpose().map_err(Error::internal)?.map(Arc::new),
            stand_ins: Default::default(),
        });
        let server = Arc::new(Server {
            seats: Arc::new(Semaphore::new(config.max_requests_inflight.min(Semaphore::MAX_PERMITS))),
            audit: config.audit.take().map(|log| Arc::new(log.into())),
            config,
            cache,
            catalog,
            claims,
            outbound,
            descriptions: Default::default(),
            metrics: metrics::Metrics::new(),
            openapi: openapi::OpenApi::default(),
            identity: Identity::new("system:apiserver", &[Identity::MASTERS]),
            tokens: Default::default(),
            queue: Default::default(),
            roll_changed: Default::default(),
            cut_off: Default::default(),
        });

        let mut tasks = JoinSet::new();
        let mut spawn = |job: BoxFuture<'static, Result<(), Error>>| {
            tasks.spawn(async { job.await.unwrap_or_else(|error| tracing::error!(%error, "the API server failed")) });
        };
        let this = server.clone();
        spawn(Box::pin(async move { this.cache.follow(store.feed).await }));
        if server.config.shares_store {
            let (this, mut roll) = (server.clone(), servers::Roll::default());
            roll.call(&server).await;
            spawn(Box::pin(async move { roll.keep(&this).await }));
        }
        let [first, second] = bootstrap::fixtures(&server)?;
        bootstrap::ensure_all(&server, &first).await?;
        tokio::try_join!(
            biased;
            bootstrap::ensure_all(&server, &second),
            access::defaults::restore(&server),
            aggregation::registration::register(&server),
        )?;
        let duties: [Duty; 6] = [
            |server| Box::pin(bootstrap::maintain(server)),
            |server| Box::pin(definitions::establish(server)),
            |server| Box::pin(definitions::finalize(server)),
            |server| Box::pin(aggregation::registration::keep(server)),
            |server| Box::pin(aggregation::availability::keep(server)),
            |server| Box::pin(admission::dynamic::type_check::keep(server)),
        ];
        for duty in duties {
            let this = server.clone();
            spawn(Box::pin(async move { duty(&this).await }));
        }
        for served in server.catalog.with_schemas().filter(|served| served.resource.view.is_none()) {
            if let Some(life) = served.resource.strategy.time_to_live() {
                let (this, served) = (server.clone(), served.clone());
                spawn(Box::pin(async move { expiry::expire(&this, &served, life).await }));
            }
        }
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
