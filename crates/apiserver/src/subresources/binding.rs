//! Binding: the one write that gives a pod its node.

use coracle_api::json::{self, Parsed};
use coracle_kinds::Report;
use serde_json::{Value, json};

use crate::catalog::builtin_type;
use crate::error::Error;
use crate::http::media::Media;
use crate::http::reply::{self, Reply};
use crate::verbs::{Call, write};
use crate::{admission, metadata};

/// Serves both `pods/binding` and `bindings`.
pub async fn bind(call: &Call<'_>, body: Parsed, media: Media) -> Result<Reply, Error> {
    let mut binding =
        call.conform(body, builtin_type("v1", "Binding")?, "v1", "Binding").map_err(Error::bad_request)?;
    admission::dynamic::pass(call, &mut binding).await?;
    if !call.name.is_empty() {
        write::check_name(call, &binding)?;
    }
    let pods = call.server.catalog.find("", "v1", "pods")?;
    let call = Call { served: pods, name: metadata::text(&binding, "name"), ..*call };
    if call.name.is_empty() {
        return Err(Error::bad_request("a Binding needs the name of its pod in metadata.name"));
    }
    let mut report = Report::default();
    let rules = &call.server.catalog.find("", "v1", "bindings")?.resource.strategy;
    rules.validate(&binding, &call.circumstances(None), &mut report);
    if !report.errors.is_empty() {
        // Upstream's code for this is 500.
        return Err(Error::internal(Error::invalid("", "Binding", call.name, &report.errors)));
    }
    loop {
        let old = call.existing().await?;
        let [uid, version] = ["uid", "resourceVersion"].map(|name| metadata::text(&binding, name));
        write::check_preconditions(&call, &old.value, uid, version)?;
        let mut pod = bound(old.value.clone(), &binding, &metadata::stamp(call.now()))
            .map_err(|why| Error::conflict(call.resource(), call.name, format!("pod {} {why}", call.name)))?;
        json::normalize(pods.ty(), &mut pod)?;
        if call.put(Some(&old), pod, Vec::new()).await?.is_some() {
            return reply::created(media);
        }
    }
}

fn bound(mut pod: Value, binding: &Value, now: &str) -> Result<Value, String> {
    if metadata::is_deleting(&pod) {
        return Err("is being deleted, cannot be assigned to a host".into());
    }
    if let Some(other) = pod["spec"].get("nodeName") {
        return Err(format!("is already assigned to node {other}"));
    }
    if pod["spec"].get("schedulingGates").is_some() {
        return Err("has non-empty .spec.schedulingGates".into());
    }
    pod["spec"]["nodeName"] = binding["target"]["name"].clone();
    for (key, value) in binding["metadata"]["annotations"].as_object().into_iter().flatten() {
        pod["metadata"]["annotations"][key] = value.clone();
    }
    let mut conditions = pod["status"]["conditions"].as_array().cloned().unwrap_or_default();
    conditions.retain(|condition| condition["type"] != "PodScheduled");
    conditions.push(json!({"type": "PodScheduled", "status": "True", "lastTransitionTime": now}));
    pod["status"]["conditions"] = conditions.into();
    Ok(pod)
}
