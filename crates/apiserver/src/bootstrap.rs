//! The objects that every cluster has. They are made at the start, and again whenever one is deleted or spoiled.

use std::sync::Arc;
use std::time::Duration;

use coracle_api::json::Parsed;
use coracle_api::well_known::SERVICE_NAME;
use futures::future::{join_all, select_all, try_join_all};
use http::StatusCode;
use serde_json::{Value, json};

use crate::cache::Field;
use crate::catalog::Served;
use crate::error::Error;
use crate::machines::servers;
use crate::verbs::write;
use crate::{Server, aggregation, metadata};

const RETRY: Duration = Duration::from_secs(10);

pub struct Fixture {
    served: Arc<Served>,
    /// What must be in the object. Anything else that people add to it stays.
    object: Value,
}

/// The namespaces, and then what lives in them.
pub fn fixtures(server: &Server) -> Result<[Vec<Fixture>; 2], Error> {
    let fixture = |group, plural, object| {
        Ok::<_, Error>(Fixture { served: server.catalog.find(group, "v1", plural)?.clone(), object })
    };
    let namespace = |name| fixture("", "namespaces", json!({"metadata": {"name": name}}));
    let priority = |name: &str, value: i64, description: &str| {
        let class = json!({"metadata": {"name": name}, "value": value, "description": description});
        fixture("scheduling.k8s.io", "priorityclasses", class)
    };
    let named = |labels| json!({"name": "kubernetes", "namespace": "default", "labels": labels});
    let (range, servers) = (server.config.service_range, servers::addresses(server));
    // A Service has one target port.
    let port = servers[0].port();
    let ports = json!([{"name": "https", "protocol": "TCP", "port": port}]);

    let mut first = vec![
        namespace("default")?,
        namespace("kube-node-lease")?,
        namespace("kube-public")?,
        namespace("kube-system")?,
        priority("system-node-critical", 2_000_001_000, "For pods that their node cannot do without.")?,
        priority("system-cluster-critical", 2_000_000_000, "For pods that the cluster cannot do without.")?,
    ];
    let cidr = json!({"metadata": {"name": "kubernetes"}, "spec": {"cidrs": [range.to_string()]}});
    first.push(fixture("networking.k8s.io", "servicecidrs", cidr)?);

    let service = json!({
        "metadata": named(json!({"component": "apiserver", "provider": "kubernetes"})),
        "spec": {
            "clusterIP": server.config.service_address().to_string(),
            "ports": [{"name": "https", "protocol": "TCP", "port": 443, "targetPort": port}],
        },
    });
    let mut second = vec![fixture("", "services", service)?];
    second.extend(aggregation::authentication(server).map(|map| fixture("", "configmaps", map)).transpose()?);
    // Pods cannot reach a server that is on loopback alone, and no endpoint may say that they can.
    let addresses = servers.iter().filter(|it| it.port() == port && !it.ip().is_loopback()).map(|it| it.ip());
    if addresses.clone().next().is_some() {
        let endpoints = json!({
            "metadata": named(json!({"endpointslice.kubernetes.io/skip-mirror": "true"})),
            "subsets": [{"addresses": Value::from_iter(addresses.clone().map(|ip| json!({"ip": ip}))), "ports": ports}],
        });
        let slice = json!({
            "metadata": named(json!({SERVICE_NAME: "kubernetes"})),
            "addressType": "IPv4",
            "endpoints": Value::from_iter(addresses.map(|ip| json!({"addresses": [ip], "conditions": {"ready": true}}))),
            "ports": ports,
        });
        second.extend([fixture("", "endpoints", endpoints)?, fixture("discovery.k8s.io", "endpointslices", slice)?]);
    }
    Ok([first, second])
}

pub async fn ensure_all(server: &Server, fixtures: &[Fixture]) -> Result<(), Error> {
    try_join_all(fixtures.iter().map(|fixture| fixture.ensure(server))).await.map(drop)
}

/// Never returns, unless a collection cannot be watched.
pub async fn maintain(server: &Server) -> Result<(), Error> {
    let mut address = server.config.address.clone();
    loop {
        address.mark_unchanged();
        let fixtures: Vec<_> = fixtures(server)?.into_iter().flatten().collect();
        let revision = server.cache.revision();
        let watch = |Fixture { served, object }: &Fixture| {
            served.collection.watch(revision, Some((Field::Name, metadata::text(object, "name").into()))).ok()
        };
        let Some(watchers) = fixtures.iter().map(watch).collect::<Option<Vec<_>>>() else { continue };
        let outcomes = join_all(fixtures.iter().map(|fixture| fixture.ensure(server))).await;
        let failure = outcomes.into_iter().find_map(Result::err);
        failure.iter().for_each(|error| tracing::warn!(%error, "cannot restore one of the cluster's own objects"));
        tokio::select! {
            biased;
            Ok(()) = address.changed() => {}
            () = tokio::time::sleep(RETRY), if failure.is_some() => {}
            () = server.roll_changed.notified() => {}
            _ = select_all(watchers.iter().map(|watcher| Box::pin(watcher.inbox.changed()))) => {}
        }
    }
}

impl Fixture {
    async fn ensure(&self, server: &Server) -> Result<(), Error> {
        let warnings = Default::default();
        let [namespace, name] = ["namespace", "name"].map(|member| metadata::text(&self.object, member));
        let call = server.own_call(&self.served, namespace, name, &warnings);
        let edit = |live: Option<&Value>| {
            let mut value = live.cloned().unwrap_or_default();
            coracle_patch::merge_patch(&mut value, &self.object);
            write::attribute(&call, live, write::decode(&call, Parsed { value, duplicates: Vec::new() })?)
        };
        match write::modify(&call, true, &edit).await {
            // Someone has changed what cannot be changed back. That must not keep the cluster from starting.
            Err(error) if error.code == StatusCode::UNPROCESSABLE_ENTITY => tracing::warn!(%error, "cannot restore it"),
            written => drop(written?),
        }
        Ok(())
    }
}
