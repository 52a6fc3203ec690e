//! `/metrics`, under upstream's names where the meaning is the same.

use http::StatusCode;
use prometheus_client::encoding::{EncodeLabelSet, text};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;
use tokio::time::Instant;

use crate::Server;
use crate::error::Error;
use crate::health::GIT_VERSION;
use crate::http::reply::{self, Reply};
use crate::http::route::Target;

const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
const BUCKETS: [f64; 12] = [0.001, 0.005, 0.025, 0.05, 0.1, 0.2, 0.4, 1.0, 2.0, 5.0, 30.0, 60.0];

type Label = [(&'static str, String); 1];

/// Only requests for resources that exist are counted, so callers cannot invent labels.
#[derive(Clone, Debug, PartialEq, Eq, Hash, EncodeLabelSet)]
struct Kind {
    verb: &'static str,
    group: String,
    version: String,
    resource: String,
    subresource: String,
    scope: &'static str,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, EncodeLabelSet)]
struct Outcome {
    code: u16,
    #[prometheus(flatten)]
    kind: Kind,
}

pub struct Metrics {
    registry: Registry,
    requests: Family<Outcome, Counter>,
    durations: Family<Kind, Histogram>,
    /// Reads, then writes.
    inflight: [Gauge; 2],
    objects: Family<Label, Gauge>,
}

/// A request that is being handled.
pub struct Timer {
    kind: Kind,
    began: Instant,
    inflight: Gauge,
}

impl Drop for Timer {
    fn drop(&mut self) {
        self.inflight.dec();
    }
}

impl Metrics {
    pub fn new() -> Self {
        let (requests, objects) = (Family::default(), Family::default());
        let durations = Family::<_, _>::new_with_constructor(|| Histogram::new(BUCKETS));
        let (inflight, build) = (Family::<Label, Gauge>::default(), Family::<Label, Gauge>::default());
        build.get_or_create(&[("git_version", GIT_VERSION.into())]).set(1);
        let gauges =
            ["readOnly", "mutating"].map(|kind| inflight.get_or_create(&[("request_kind", kind.into())]).clone());

        let mut registry = Registry::default();
        registry.register("apiserver_request", "Requests that were answered", requests.clone());
        registry.register("apiserver_request_duration_seconds", "Time until the reply began", durations.clone());
        registry.register("apiserver_current_inflight_requests", "Requests that are being handled", inflight);
        registry.register("apiserver_storage_objects", "Stored objects", objects.clone());
        registry.register("kubernetes_build_info", "Always 1, labelled with the version", build);
        Self { registry, requests, durations, inflight: gauges, objects }
    }

    pub fn start(&self, target: &Target) -> Timer {
        let (verb, writes) = match target.verb {
            "get" => ("GET", false),
            "list" => ("LIST", false),
            "watch" => ("WATCH", false),
            "create" => ("POST", true),
            "update" => ("PUT", true),
            "patch" => ("PATCH", true),
            "delete" | "deletecollection" => ("DELETE", true),
            _ => ("OTHER", false),
        };
        let scope = match (&*target.namespace, &*target.name) {
            ("", "") if target.verb != "create" => "cluster",
            (_, "") if target.verb != "create" => "namespace",
            _ => "resource",
        };
        let [group, version, resource, subresource] =
            [&target.group, &target.version, &target.plural, &target.subresource].map(String::clone);
        let inflight = self.inflight[usize::from(writes)].clone();
        inflight.inc();
        Timer { kind: Kind { verb, group, version, resource, subresource, scope }, began: Instant::now(), inflight }
    }

    pub fn record(&self, timer: Timer, code: StatusCode) {
        self.durations.get_or_create(&timer.kind).observe(timer.began.elapsed().as_secs_f64());
        self.requests.get_or_create(&Outcome { code: code.as_u16(), kind: timer.kind.clone() }).inc();
    }

    pub async fn expose(&self, server: &Server) -> Result<Reply, Error> {
        server.cache.catch_up().await?;
        self.objects.clear();
        for collection in server.cache.collections() {
            let count = i64::try_from(collection.count()).unwrap_or(i64::MAX);
            self.objects.get_or_create(&[("resource", collection.prefix().into())]).set(count);
        }
        let mut out = String::new();
        text::encode(&mut out, &self.registry).map_err(Error::internal)?;
        Ok(reply::bytes(CONTENT_TYPE, out))
    }
}
