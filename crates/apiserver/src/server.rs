//! What all requests share, and the writes that the server makes of its own accord.

use std::sync::Arc;

use coracle_store::{Feed, Store};
use coracle_tls::Identity;
use http::StatusCode;
use serde_json::Value;
use tokio::sync::Semaphore;

use crate::cache::Cache;
use crate::catalog::{Catalog, Served};
use crate::http::reply::Warnings;
use crate::machines::servers;
use crate::outbound::Outbound;
use crate::verbs::{Call, Options, write};
use crate::{Config, Error, access, aggregation, audit, claims, metrics, openapi};

pub struct Server {
    pub config: Config,
    pub cache: Arc<Cache>,
    pub catalog: Catalog,
    pub claims: claims::Claims,
    pub outbound: Arc<Outbound>,
    pub descriptions: aggregation::Descriptions,
    pub seats: Arc<Semaphore>,
    pub metrics: metrics::Metrics,
    pub openapi: openapi::OpenApi,
    pub identity: Identity,
    pub tokens: access::tokens::Tokens,
    pub audit: Option<audit::Log>,
    /// Held by a create that has lost a race. It saves work, and nothing rests on it.
    pub queue: tokio::sync::Mutex<()>,
    /// The servers that share the store have changed.
    pub roll_changed: tokio::sync::Notify,
    /// The store does not answer. That ends all watches, so that their clients can turn to another server.
    pub cut_off: Arc<tokio::sync::Notify>,
}

impl Server {
    /// Fills the cache with what the store holds. It stays at that until it follows the feed.
    pub fn load(mut config: Config, store: Store) -> Result<(Self, Feed), Error> {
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
        let server = Self {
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
        };
        Ok((server, store.feed))
    }

    /// A call that the server makes of its own accord. No webhook can stand in its way, and so keep the server from starting.
    pub fn own_call<'a>(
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
    pub async fn amend(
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
