//! The rules about a write that depend on other objects or on a controller. They run in the order in which they stand here.

use coracle_store::{Action, Change};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::error::Error;
use crate::verbs::Call;

/// The namespaces that cannot be deleted.
const IMMORTAL: [&str; 3] = ["default", "kube-system", "kube-public"];
const SYSTEM_CLASSES: [&str; 2] = ["system-node-critical", "system-cluster-critical"];

/// Admits a new object, which it may add to. Returns what the commit must find unchanged for that to hold.
pub fn create(call: &Call, new: &mut Value) -> Result<Vec<Change>, Error> {
    let resource = call.resource();
    let guard = resource.namespaced.then(|| open_namespace(call)).transpose()?;
    // A controller takes each of these away again when its time has come.
    match (&*resource.group, &*resource.kind) {
        ("", "Node") => {
            let taint = json!({"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"});
            add(&mut new["spec"]["taints"], taint, |own, taint| {
                own["key"] == taint["key"] && own["effect"] == taint["effect"]
            });
        }
        ("storage.k8s.io", "VolumeAttributesClass") => {
            add(&mut new["metadata"]["finalizers"], "kubernetes.io/vac-protection".into(), Value::eq);
        }
        _ => {}
    }
    Ok(Vec::from_iter(guard))
}

fn add(list: &mut Value, item: Value, is_same: fn(&Value, &Value) -> bool) {
    match list {
        Value::Array(items) if items.iter().any(|own| is_same(own, &item)) => {}
        Value::Array(items) => items.push(item),
        none => *none = json!([item]),
    }
}

pub fn delete(call: &Call, object: &Value) -> Result<(), Error> {
    let resource = call.resource();
    if resource.group.is_empty() && resource.kind == "Namespace" && IMMORTAL.contains(&call.name) {
        return Err(Error::forbidden(resource, call.name, "this namespace may not be deleted"));
    }
    if resource.group == "scheduling.k8s.io" && SYSTEM_CLASSES.contains(&call.name) {
        return Err(Error::forbidden(resource, call.name, "this is a system priority class and cannot be deleted"));
    }
    call.server.claims.protect(call, object)
}

/// Nothing is created in a namespace that is missing or on its way out, where nobody would ever remove it.
fn open_namespace(call: &Call) -> Result<Change, Error> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Metadata<'a> {
        deletion_timestamp: Option<&'a str>,
    }

    let (namespaces, name) = (call.server.catalog.find("", "v1", "namespaces")?, call.namespace);
    let namespace = namespaces.collection.get(name).ok_or_else(|| Error::not_found(&namespaces.resource, name))?;
    if serde_json::from_slice::<Metadata>(namespace.document.metadata())?.deletion_timestamp.is_some() {
        let why = format!("unable to create new content in namespace {name} because it is being terminated");
        let cause = format!("namespace {name} is being terminated");
        return Err(Error::forbidden(call.resource(), call.name, why).because(
            "NamespaceTerminating",
            cause,
            "metadata.namespace",
        ));
    }
    Ok(Change { key: namespaces.collection.store_key(name), expected: Some(namespace.revision), action: Action::Keep })
}
