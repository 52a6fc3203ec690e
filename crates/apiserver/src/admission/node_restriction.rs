//! A node writes only what is its own, and nothing that would draw other pods, and so their Secrets, onto it.

use std::collections::BTreeSet;

use coracle_api::well_known::{HOSTNAME, MIRROR, REGION, ZONE};
use coracle_kinds::{Edit, Read};
use serde_json::Value;

use super::{certificates, forbidden};
use crate::access::Intent;
use crate::access::node::{self, LEASES, Needs};
use crate::error::Error;
use crate::verbs::Call;

/// The labels in Kubernetes' own domains that a node may give itself, beside those under `kubelet.` and `node.`.
const OWN_LABELS: [&str; 10] = [
    "beta.kubernetes.io/arch",
    "beta.kubernetes.io/instance-type",
    "beta.kubernetes.io/os",
    "failure-domain.beta.kubernetes.io/region",
    "failure-domain.beta.kubernetes.io/zone",
    "kubernetes.io/arch",
    HOSTNAME,
    "kubernetes.io/os",
    REGION,
    ZONE,
];

/// Runs `rules` if the caller is a node. They say what it may not do.
fn restrict(call: &Call, rules: impl FnOnce(&str) -> Result<(), String>) -> Result<(), Error> {
    let Some(node) = node::name_of(call.caller) else { return Ok(()) };
    rules(node).map_err(|why| forbidden(call, format!("node {node:?} {why}")))
}

fn ensure(holds: bool, why: &str) -> Result<(), String> {
    if holds { Ok(()) } else { Err(why.into()) }
}

pub fn write(call: &Call, old: Option<&Value>, new: &Value) -> Result<(), Error> {
    restrict(call, |node| match (call.kind(), old) {
        (("", "Pod"), None) => mirror_pod(call, node, new),
        (("", "Pod"), Some(old)) => {
            ensure(call.part == Some("status"), "can only update the status of pods")?;
            is_on(node, old, "can only update pod status for pods with spec.nodeName set to itself")?;
            ["metadata.labels", "status.resourceClaimStatuses"].iter().try_for_each(|path| {
                ensure(old.at(path) == new.at(path), &format!("cannot update {path} through pod status"))
            })
        }
        (("", "Node"), _) => own_node(call.name, node, old, new),
        (("", "PersistentVolumeClaim"), Some(old)) => {
            let why = "is not allowed to update fields other than status.capacity and status.conditions";
            ensure(call.part == Some("status") && without_resizing(old) == without_resizing(new), why)
        }
        (("certificates.k8s.io", _), None) if new.text("spec.signerName").contains("kubelet") => {
            let is_own = certificates::subject(new).is_some_and(|it| it.common_name == call.caller.user);
            ensure(is_own, "can only request certificates in its own name")
        }
        _ => own_object(call, node, new),
    })
}

pub fn delete(call: &Call, object: &Value) -> Result<(), Error> {
    match call.kind() {
        ("", "Pod") => own_pod(call, "delete", object),
        ("", "Node") => restrict(call, |node| own_node(call.name, node, Some(object), object)),
        _ => restrict(call, |node| own_object(call, node, object)),
    }
}

pub fn own_pod(call: &Call, verb: &str, pod: &Value) -> Result<(), Error> {
    restrict(call, |node| is_on(node, pod, &format!("can only {verb} pods with spec.nodeName set to itself")))
}

fn is_on(node: &str, object: &Value, why: &str) -> Result<(), String> {
    ensure(object.text("spec.nodeName") == node, why)
}

fn own_object(call: &Call, node: &str, object: &Value) -> Result<(), String> {
    match call.kind() {
        ("coordination.k8s.io", _) if call.namespace != LEASES => Err(format!("can only write leases in {LEASES:?}")),
        ("coordination.k8s.io", _) | ("storage.k8s.io", "CSINode") => {
            ensure(call.name == node, "can only write the object that has its name")
        }
        ("resource.k8s.io", "ResourceSlice") => is_on(node, object, "can only write the slices of its own devices"),
        _ => Ok(()),
    }
}

fn mirror_pod(call: &Call, node: &str, pod: &Value) -> Result<(), String> {
    ensure(pod["metadata"]["annotations"].get(MIRROR).is_some(), "can only create mirror pods")?;
    is_on(node, pod, "can only create pods with spec.nodeName set to itself")?;
    let own = call.server.cache.get("nodes", "", node);
    let is_owned = matches!(pod.list("metadata.ownerReferences"), [owner] if owner["kind"] == "Node"
        && owner.flag("controller") && !owner.flag("blockOwnerDeletion")
        && own.is_some_and(|own| owner["uid"] == own.life().uid));
    ensure(is_owned, "can only create pods with a single controller owner reference set to itself")?;
    let Needs(needs) = pod.clone().into();
    needs.first().map_or(Ok(()), |(resource, _)| Err(format!("can not create pods that reference {resource}")))
}

fn own_node(name: &str, node: &str, old: Option<&Value>, new: &Value) -> Result<(), String> {
    ensure(name == node, &format!("is not allowed to modify node {name:?}"))?;
    let before = old.unwrap_or(&Value::Null);
    let guarded = ["spec.configSource", "spec.taints", "metadata.ownerReferences"];
    for path in &guarded[..if old.is_some() { guarded.len() } else { 1 }] {
        ensure(before.at(path) == new.at(path), &format!("is not allowed to modify {path}"))?;
    }
    let [was, is] = [before, new].map(|node| &node.at("metadata.annotations")[node::KEY]);
    ensure(was == is, &format!("is not allowed to modify the annotation {}", node::KEY))?;
    let [before, after] = [before, new].map(|node| node.at("metadata.labels"));
    let keys = before.members("").chain(after.members("")).map(|(key, _)| key.as_str());
    let denied = Vec::from_iter(BTreeSet::from_iter(keys.filter(|key| before[key] != after[key] && !may_label(key))));
    ensure(denied.is_empty(), &format!("is not allowed to modify labels: {}", denied.join(", ")))
}

fn may_label(key: &str) -> bool {
    let domain = key.split_once('/').map_or("", |(domain, _)| domain);
    let is_under = |parent| domain.strip_suffix(parent).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'));
    !is_under("kubernetes.io") && !is_under("k8s.io")
        || is_under("kubelet.kubernetes.io")
        || is_under("node.kubernetes.io")
        || OWN_LABELS.contains(&key)
}

fn without_resizing(claim: &Value) -> Value {
    let mut claim = claim.clone();
    claim.remove("metadata.managedFields");
    for field in ["capacity", "conditions", "allocatedResources", "allocatedResourceStatuses"] {
        claim["status"].remove(field);
    }
    claim
}

/// A node gets tokens only for its own pods, and only for the audiences that those ask for.
/// `pod` is what the token is bound to, or null.
pub fn token(call: &Call, spec: &Value, pod: &Value) -> Result<(), Error> {
    let volumes = pod.list("spec.volumes");
    let sources = volumes.iter().flat_map(|volume| volume.list("projected.sources"));
    let mut wanted = Vec::from_iter(sources.filter_map(|source| source.get("serviceAccountToken")).cloned());
    for volume in volumes {
        wanted.extend_from_slice(driver_of(call, pod, volume)?.list("spec.tokenRequests"));
    }
    restrict(call, |node| {
        ensure(spec.has("boundObjectRef.uid") && !pod.is_null(), "requested token not bound to a pod with a uid")?;
        is_on(node, pod, "requested token bound to a pod scheduled on a different node")?;
        let mut audiences = spec.texts("audiences").chain((!spec.has("audiences")).then_some(""));
        audiences.try_for_each(|audience| {
            let (verb, namespace) = ("request-serviceaccounts-token-audience", call.namespace);
            let right = Intent { verb, resource: audience, namespace, name: call.name, ..Intent::default() };
            let is_wanted = wanted.iter().any(|it| it.text("audience") == audience) || call.may(&right);
            ensure(is_wanted, &format!("requested the audience {audience:?}, which the pod does not ask for"))
        })
    })
}

/// The CSIDriver behind one of a pod's volumes, or null.
fn driver_of(call: &Call, pod: &Value, volume: &Value) -> Result<Value, Error> {
    let read = |resource, namespace, name: &str| call.read(resource, namespace, name).map(Option::unwrap_or_default);
    let generic = volume.has("ephemeral").then(|| format!("{}-{}", pod.text("metadata.name"), volume.text("name")));
    let claim = generic.as_deref().unwrap_or(volume.text("persistentVolumeClaim.claimName"));
    let claim = read("persistentvolumeclaims", call.namespace, claim)?;
    let persistent = read("persistentvolumes", "", claim.text("spec.volumeName"))?;
    read("csidrivers.storage.k8s.io", "", persistent.get("spec").unwrap_or(volume).text("csi.driver"))
}
