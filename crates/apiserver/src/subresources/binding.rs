//! Binding: the one write that gives a pod its node.

use coracle_api::json::{Outline, Parsed};
use coracle_kinds::{Read, Report};
use serde_json::{Value, json};

use crate::cache::Object;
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
    let [uid, version] = ["uid", "resourceVersion"].map(|name| metadata::text(&binding, name));
    loop {
        let old = call.current_as_stored().await?.ok_or_else(|| call.not_found())?;
        let identity = json!({"metadata": {"uid": old.life().uid, "resourceVersion": old.revision.to_string()}});
        write::check_preconditions(&call, &identity, uid, version)?;
        if call.overwrite(&old, bound(&call, &old, &binding)?).await? {
            return reply::created(media);
        }
    }
}

/// Every pod is bound once, and that changes little of it, so the rest is not parsed.
fn bound(call: &Call, old: &Object, binding: &Value) -> Result<Vec<u8>, Error> {
    let refuse = |why: &str| Error::conflict(call.resource(), call.name, format!("pod {} {why}", call.name));
    if old.life().deletion_timestamp.is_some() {
        return Err(refuse("is being deleted, cannot be assigned to a host"));
    }
    let persisted = old.document.to_persisted();
    let mut pod = Outline::new(call.served.ty(), &persisted)?;
    pod.within("spec", |spec| match (spec.get("nodeName")?, spec.get("schedulingGates")?) {
        (Value::Null, Value::Null) => Ok(spec.set("nodeName", binding["target"]["name"].clone())?),
        (Value::Null, _) => Err(refuse("has non-empty .spec.schedulingGates")),
        (other, _) => Err(refuse(&format!("is already assigned to node {other}"))),
    })?;
    if let Some(added) = binding["metadata"].get("annotations") {
        pod.within("metadata", |metadata| {
            let mut annotations = metadata.get("annotations")?;
            coracle_patch::merge_patch(&mut annotations, added);
            metadata.set("annotations", annotations)
        })?;
    }
    pod.within("status", |status| {
        let mut conditions = status.get("conditions")?.list("").to_vec();
        conditions.retain(|condition| condition["type"] != "PodScheduled");
        let now = metadata::stamp(call.now());
        conditions.push(json!({"type": "PodScheduled", "status": "True", "lastTransitionTime": now}));
        status.set("conditions", conditions.into())
    })?;
    Ok(pod.encode())
}
