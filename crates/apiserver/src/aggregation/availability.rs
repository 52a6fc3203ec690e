//! Finds out whether each aggregated API answers and what it serves, and says so in its `Available` condition.
//!
//! Each is checked on its own and in the background, so no request ever waits for one that it is not meant for.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use coracle_api::causes;
use coracle_api::well_known::SERVICE_NAME;
use coracle_kinds::{Edit, Read, set_condition};
use coracle_tls::Identity;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use http::header::{ACCEPT, ETAG, IF_NONE_MATCH};
use http::{HeaderValue, Request, Response, StatusCode};
use serde_json::Value;
use tokio::time::timeout;

use super::{Api, Description, introduce};
use crate::cache::{Alarm, Field};
use crate::catalog::Served;
use crate::error::Error;
use crate::http::media::JSON;
use crate::http::reply::Body;
use crate::outbound::{Peer, Unreachable, read_json};
use crate::{Server, metadata};

/// Another server does not announce that it has failed, or that it serves something new.
const INTERVAL: Duration = Duration::from_secs(30);
/// After a failure the wait starts here, and doubles.
const FIRST_RETRY: Duration = Duration::from_millis(250);
const PATIENCE: Duration = Duration::from_secs(5);
const MAX_DOCUMENT_BYTES: usize = 32 << 20;

pub async fn keep(server: &Server) -> Result<(), Error> {
    let served = server.catalog.find("apiregistration.k8s.io", "v1", "apiservices")?;
    let mut alarm = Alarm::default().on(&served.collection, None);
    let (mut followed, mut followers) = (BTreeSet::new(), FuturesUnordered::new());
    loop {
        for api in Api::all(server).into_iter().filter(|api| api.is_remote()) {
            if followed.insert(api.name().to_owned()) {
                followers.push(follow(server, served, api));
            }
        }
        tokio::select! {
            biased;
            Some(ended) = followers.next() => drop(followed.remove(&ended?)),
            () = alarm.rung() => {}
        }
    }
}

/// Returns the APIService's name once it is gone or has another spec.
async fn follow(server: &Server, served: &Arc<Served>, api: Arc<Api>) -> Result<String, Error> {
    let mut alarm = Alarm::default().on(&served.collection, Some((Field::Name, api.name().into())));
    let replaced = async {
        while Api::named(server, api.name()).is_some_and(|now| is_same(&now.object, &api.object)) {
            alarm.rung().await;
        }
    };
    tokio::select! {
        biased;
        () = replaced => {}
        failure = check_for_ever(server, served, &api) => failure?,
    }
    server.descriptions.lock().remove(api.name());
    Ok(api.name().into())
}

fn is_same(one: &Value, other: &Value) -> bool {
    ["metadata.uid", "spec"].iter().all(|path| one.at(path) == other.at(path))
}

async fn check_for_ever(server: &Server, served: &Arc<Served>, api: &Api) -> Result<(), Error> {
    let Some(peer) = &api.peer else { return Ok(()) };
    let [namespace, name] = ["namespace", "name"].map(|field| api.object.at("spec.service").text(field).to_owned());
    let slices = &server.catalog.find("discovery.k8s.io", "v1", "endpointslices")?.collection;
    let mut alarm = Alarm::default()
        .on(&server.catalog.find("", "v1", "services")?.collection, Some((Field::Name, name.clone())))
        .on_some(slices, Some((Field::Namespace, namespace)), move |slice| slice.label(SERVICE_NAME) == Some(&name));
    let (mut known, mut retry) = (Description::default(), FIRST_RETRY);
    loop {
        let outcome = resources(server, api, peer).await;
        if let Ok(resources) = &outcome {
            known.resources = resources.clone();
            // OpenAPI is optional, and what was last read of it stays.
            drop(timeout(PATIENCE, read_openapi(server, api, peer, &mut known)).await);
            server.descriptions.lock().insert(api.name().into(), Arc::new(known.clone()));
        }
        let reported = report(server, served, api, outcome.as_ref().err()).await;
        if let Err(error) = &reported {
            tracing::warn!(error = ?error.to_string(), "cannot write the status of the APIService {:?}", api.name());
        }
        let is_well = outcome.is_ok() && reported.is_ok();
        let has_changed = timeout(if is_well { INTERVAL } else { retry }, alarm.rung()).await.is_ok();
        retry = if is_well || has_changed { FIRST_RETRY } else { INTERVAL.min(retry * 2) };
    }
}

async fn resources(server: &Server, api: &Api, peer: &Peer) -> Result<Value, Unreachable> {
    server.outbound.route(api.object.at("spec.service"))?;
    let read = async { read_json(get(server, peer, &api.root(), None).await?, MAX_DOCUMENT_BYTES).await };
    let list = timeout(PATIENCE, read).await.unwrap_or_else(|_| Err(format!("no answer within {PATIENCE:?}")));
    let mut list = list.map_err(|why| Unreachable {
        reason: "FailedDiscoveryCheck",
        message: format!("failing or missing response from {}/{}: {why}", peer.url(), api.root()),
    })?;
    // One that clients cannot decode would spoil the discovery of every group.
    let is_sound = |resource: &Value| {
        <k8s_openapi::apimachinery::pkg::apis::meta::v1::APIResource as serde::Deserialize>::deserialize(resource)
            .is_ok()
    };
    list.retain("resources", is_sound);
    Ok(list.take_at("resources"))
}

async fn read_openapi(server: &Server, api: &Api, peer: &Peer, known: &mut Description) -> Result<(), String> {
    if let Ok(index) = read_json(get(server, peer, "openapi/v3", None).await?, MAX_DOCUMENT_BYTES).await {
        known.has_openapi_v3 = index["paths"].get(api.root()).is_some();
    }
    let response = get(server, peer, "openapi/v2", known.swagger.as_ref().and_then(|(_, tag)| tag.clone())).await?;
    if response.status() != StatusCode::NOT_MODIFIED {
        let tag = response.headers().get(ETAG).cloned();
        known.swagger = Some((read_json(response, MAX_DOCUMENT_BYTES).await?.to_string().into(), tag));
    }
    Ok(())
}

async fn get(server: &Server, peer: &Peer, path: &str, tag: Option<HeaderValue>) -> Result<Response<Body>, String> {
    let request = Request::get(format!("{}/{path}", peer.url())).header(ACCEPT, JSON).body(Body::default());
    let mut request = request.map_err(causes)?;
    request.headers_mut().extend(tag.map(|tag| (IF_NONE_MATCH, tag)));
    introduce(&Identity::new("system:kube-aggregator", &[Identity::MASTERS]), request.headers_mut()).map_err(causes)?;
    server.outbound.send(peer, request).await
}

async fn report(server: &Server, served: &Arc<Served>, api: &Api, fault: Option<&Unreachable>) -> Result<(), Error> {
    let (reason, message) = fault.map_or(("Passed", "all checks passed"), |fault| (fault.reason, &fault.message));
    let now = metadata::stamp(server.config.clock.now()).into();
    let edit = |live: &mut Value| {
        if is_same(live, &api.object) {
            set_condition(&mut live["status"], "Available", fault.is_none(), reason, message, &now);
        }
    };
    server.amend(served, api.name(), Some("status"), &edit).await
}
