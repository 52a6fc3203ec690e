//! A joined machine's agent makes only the built-in parts' own objects, and volumes on its own disk.
//!
//! A role cannot say that, since it limits a create by kind alone.

use coracle_api::storage::{CLASS, SELECTED_NODE};
use coracle_api::well_known::HOSTNAME;
use coracle_kinds::{Edit, Read};
use serde_json::{Value, json};

use super::forbidden;
use crate::access::agent;
use crate::error::Error;
use crate::verbs::Call;

pub fn write(call: &Call, old: Option<&Value>, new: &Value) -> Result<(), Error> {
    let Some(node) = agent::node_of(call.caller) else { return Ok(()) };
    let is_allowed = match (call.kind(), call.part, old) {
        // The rest could have the object collected, or its pods drawn here.
        (_, Some(_), Some(old)) => unreported(old) == unreported(new),
        (("", "PersistentVolume"), _, None) => keeps(call, node, new) && is_awaited(call, node, new)?,
        (_, _, None) => keeps(call, node, new),
        (_, _, Some(old)) => {
            keeps(call, node, old) && keeps(call, node, new) && old.at("spec.claimRef") == new.at("spec.claimRef")
        }
    };
    if is_allowed { Ok(()) } else { Err(refusal(call, node)) }
}

pub fn delete(call: &Call, object: &Value) -> Result<(), Error> {
    let stranger = agent::node_of(call.caller).filter(|node| !keeps(call, node, object));
    stranger.map_or(Ok(()), |node| Err(refusal(call, node)))
}

fn refusal(call: &Call, node: &str) -> Error {
    forbidden(call, format!("the agent of node {node:?} keeps only what its built-in parts need"))
}

/// All but what an agent may say of an object that is not its own.
fn unreported(object: &Value) -> Value {
    let mut object = object.clone();
    ["metadata.managedFields", "status.loadBalancer", "status.capacity"].iter().for_each(|path| object.remove(path));
    object
}

/// Whether a volume is for a claim that this node may provision. A claim's pods follow it, and their Secrets do too.
fn is_awaited(call: &Call, node: &str, volume: &Value) -> Result<bool, Error> {
    let read = |resource, namespace, name| call.read(resource, namespace, name).map(Option::unwrap_or_default);
    let wanted = volume.at("spec.claimRef");
    let claim = read("persistentvolumeclaims", wanted.text("namespace"), wanted.text("name"))?;
    let class = read("storageclasses.storage.k8s.io", "", volume.text("spec.storageClassName"))?;
    let annotation = |key: &str| claim["metadata"]["annotations"][key].as_str();
    let named = annotation(CLASS).unwrap_or(claim.text("spec.storageClassName"));
    Ok(claim["metadata"]["uid"] == wanted.text("uid")
        && class["metadata"]["name"] == named
        && class["provisioner"] == "coracle.dev/local"
        && annotation(SELECTED_NODE).map_or(class["volumeBindingMode"] == "Immediate", |selected| selected == node))
}

fn keeps(call: &Call, node: &str, object: &Value) -> bool {
    match call.kind() {
        ("", "Service") => {
            (call.namespace, call.name, object.text("spec.type")) == ("kube-system", "kube-dns", "ClusterIP")
                && !object.has("spec.externalIPs")
                && !object.has("spec.selector")
        }
        ("networking.k8s.io", "IngressClass") => call.name == "coracle",
        ("storage.k8s.io", "StorageClass") => call.name == "coracle-local",
        ("", "PersistentVolume") => {
            let host = coracle_api::name::host_label(node);
            let here = json!([{"matchExpressions": [{"key": HOSTNAME, "operator": "In", "values": [host]}]}]);
            object.has("spec.local") && *object.at("spec.nodeAffinity.required.nodeSelectorTerms") == here
        }
        _ => true,
    }
}
