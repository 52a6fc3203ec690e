//! `metrics.k8s.io`: what nodes and pods use. The nodes are asked when someone asks, and nothing is kept.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use coracle_api::quantity::Quantity;
use coracle_kinds::Read;
use futures::future::join_all;
use http::StatusCode;
use serde_json::{Value, json};

use crate::access::node::placement;
use crate::cache::{Document, Field, Object};
use crate::error::Error;
use crate::http::query::Query;
use crate::http::reply::Reply;
use crate::render::Renderer;
use crate::subresources::node;
use crate::verbs::{Call, Filter};

pub const GROUP: &str = "metrics.k8s.io";
/// A list leaves out a node that takes longer.
const PATIENCE: Duration = Duration::from_secs(10);

/// Serves get and list.
pub async fn read(call: &Call<'_>, query: &Query, render: &Renderer) -> Result<Reply, Error> {
    let (cache, resource) = (&call.server.cache, call.resource());
    let measured = Call { served: call.server.catalog.find("", "v1", &resource.plural)?, ..*call };
    let filter = Filter::new(&measured, query)?;
    cache.catch_up().await?;
    let mut objects = cache.all(&resource.plural, call.namespace);
    objects.retain(|object| filter.matches(object));

    let home =
        |object: &Arc<Object>| if resource.namespaced { placement(object) } else { vec![object.key.to_string()] };
    let nodes = BTreeSet::from_iter(objects.iter().flat_map(home));
    let summaries = join_all(nodes.iter().map(|name| summary(call, name))).await;
    // A node is believed only about itself and its own pods.
    let mut figures = BTreeMap::new();
    for (name, summary) in nodes.iter().zip(&summaries) {
        match summary {
            Ok(summary) if resource.namespaced => {
                figures.extend(summary.list("pods").iter().map(|pod| ((name.clone(), pod.text("podRef.uid")), pod)));
            }
            Ok(summary) => drop(figures.insert((name.clone(), ""), summary.at("node"))),
            Err(error) if !call.name.is_empty() => return Err(Error::unavailable(error)),
            Err(error) => call.warnings.add(&error.to_string()),
        }
    }
    let mut documents = Vec::new();
    for object in &objects {
        let key = (home(object).concat(), if resource.namespaced { &*object.life().uid } else { "" });
        documents.extend(figures.get(&key).map(|figures| document(call, object, figures)).transpose()?.flatten());
    }
    match (call.name, &documents[..]) {
        ("", _) => render.list(&json!({}), documents),
        (_, [only]) => render.object(StatusCode::OK, only),
        _ => Err(call.not_found()),
    }
}

async fn summary(call: &Call<'_>, name: &str) -> Result<Value, Error> {
    let asked =
        tokio::time::timeout(PATIENCE, node::fetch(call, name, "/stats/summary?only_cpu_and_memory=true")).await;
    let bytes = asked.map_err(|_| Error::unavailable(format!("node {name} did not answer within {PATIENCE:?}")))??;
    Ok(serde_json::from_slice(&bytes)?)
}

/// `None` unless everything in it was measured.
fn document(call: &Call, object: &Object, figures: &Value) -> Result<Option<Arc<Document>>, Error> {
    let usage = |of: &Value| {
        let (cpu, memory) = (of.at("cpu.usageNanoCores").as_u64()?, of.at("memory.workingSetBytes").as_i64()?);
        let cpu: Quantity = format!("{cpu}n").parse().ok()?;
        Some(json!({"cpu": cpu.to_string(), "memory": Quantity::from_bytes(memory).to_string()}))
    };
    let parts = figures.list("containers");
    let (member, measured) = match call.resource().namespaced {
        true => {
            let each = parts.iter().map(|it| Some(json!({"name": it["name"], "usage": usage(it)?})));
            ("containers", each.collect::<Option<Value>>().filter(|_| !parts.is_empty()))
        }
        false => ("usage", usage(figures)),
    };
    let Some(measured) = measured else { return Ok(None) };
    let cpu = parts.first().unwrap_or(figures).at("cpu");
    let mut metadata =
        json!({"name": object.field(Field::Name), "creationTimestamp": crate::metadata::stamp(call.now())});
    let stored: Value = serde_json::from_slice(object.document.metadata())?;
    ["namespace", "labels"].iter().for_each(|field| coracle_kinds::Edit::copy(&mut metadata, field, &stored));
    let (kind, api_version) = (&call.resource().kind, &call.served.api_version);
    let (time, window) = (&cpu["time"], format!("{}ms", cpu.int("windowMilliseconds")));
    let text = format!(
        r#"{{"kind":"{kind}","apiVersion":"{api_version}","metadata":{metadata},"timestamp":{time},"window":"{window}","{member}":{measured}}}"#
    );
    Ok(Some(Arc::new(Document::new(text.as_bytes(), None)?)))
}
