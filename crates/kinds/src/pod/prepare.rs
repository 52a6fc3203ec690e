//! What the server sets in a pod, and what each of a pod's subresources may change.

use std::collections::{BTreeMap, BTreeSet};

use coracle_api::{quantity::Quantity, scalar, schema::Shape};
use serde_json::{Value, json};

use super::{CONTAINER_LISTS, is_sidecar, security};
use crate::{
    Write,
    value::{Edit, Read},
};

pub(super) fn pod(pod: &mut Value, write: &Write) {
    pod.each("spec", &mut drop_disabled);
    for path in ["status.extendedResourceClaimStatus", "status.containerStatuses.*.allocatedResourcesStatus"] {
        pod.remove(path);
    }
    match (write.old, write.part) {
        (None, _) => create(pod, write),
        (Some(old), Some("status")) => {
            pod.copy("metadata.ownerReferences", old);
            for field in ["status.qosClass", "status.observedGeneration"] {
                pod.set(field, if pod.has(field) { pod.at(field) } else { old.at(field) }.clone());
            }
            // A writer that does not know of this field must not erase it.
            let before: BTreeMap<_, _> =
                old.list("status.conditions").iter().map(|c| (c.text("type"), c.at("observedGeneration"))).collect();
            pod.each("status.conditions.*", &mut |condition| {
                condition.fill("observedGeneration", before.get(condition.text("type")).copied().cloned());
            });
        }
        (Some(old), Some(part)) => {
            let written = std::mem::replace(pod, old.clone());
            pod.copy("metadata.resourceVersion", &written);
            pod.copy("metadata.managedFields", &written);
            if part == "resize" { resize(pod, &written) } else { pod.copy("spec.ephemeralContainers", &written) }
        }
        (Some(_), None) => {}
    }
}

/// Prepares the pod template at `path`.
pub(crate) fn template(object: &mut Value, path: &str) {
    object.each(path, &mut |template| template.each("spec", &mut drop_disabled));
}

/// Drops the fields of features that are off in Kubernetes 1.34.
fn drop_disabled(spec: &mut Value) {
    let images = spec.list("volumes").iter().filter(|volume| volume.has("image"));
    let images: BTreeSet<_> = images.map(|volume| volume.text("name").to_owned()).collect();
    spec.retain("volumes", |volume| !volume.has("image"));
    spec.remove("hostnameOverride");
    spec.remove("containers.*.restartPolicy");
    spec.remove("ephemeralContainers.*.restartPolicy");
    spec.each("initContainers.*", &mut |container| {
        container.set("restartPolicy", is_sidecar(container).then_some("Always"))
    });
    spec.remove("volumes.*.projected.sources.*.clusterTrustBundle");
    spec.remove("volumes.*.projected.sources.*.podCertificate");
    for list in CONTAINER_LISTS {
        spec.each(list, &mut |list| {
            list.retain("*.volumeMounts", |mount| !images.contains(mount.text("name")));
            list.remove("*.env.*.valueFrom.fileKeyRef");
            list.remove("*.restartPolicyRules");
            list.each("*", &mut |container| {
                if !container.take_at("lifecycle.stopSignal").is_null() && container["lifecycle"] == json!({}) {
                    container.remove("lifecycle");
                }
            });
        });
    }
}

fn create(pod: &mut Value, write: &Write) {
    pod["status"] = json!({"phase": "Pending", "qosClass": qos_class(&pod["spec"])});
    if pod.has("spec.schedulingGates") {
        pod["status"]["conditions"] = json!([{
            "type": "PodScheduled",
            "status": "False",
            "reason": "SchedulingGated",
            "message": "Scheduling is blocked due to non-empty scheduling gates",
            "lastTransitionTime": scalar::time_value(write.now, Shape::Time),
        }]);
    }
    let labels = pod.at("metadata.labels").clone();
    for terms in [
        "spec.affinity.*.requiredDuringSchedulingIgnoredDuringExecution.*",
        "spec.affinity.*.preferredDuringSchedulingIgnoredDuringExecution.*.podAffinityTerm",
        "spec.topologySpreadConstraints.*",
    ] {
        pod.each(terms, &mut |term| select_by_own_labels(term, &labels));
    }
    security::adopt_annotations(pod);
}

/// Adds to a term's selector the pod's own values for the labels that the term names.
fn select_by_own_labels(term: &mut Value, labels: &Value) {
    let mut expressions = term.list("labelSelector.matchExpressions").to_vec();
    for (keys, operator) in [("matchLabelKeys", "In"), ("mismatchLabelKeys", "NotIn")] {
        // A longer value is refused later, and must not be copied for every key before that.
        let known =
            term.texts(keys).filter_map(|key| Some((key, labels[key].as_str().filter(|value| value.len() <= 63)?)));
        expressions.extend(known.map(|(key, value)| json!({"key": key, "operator": operator, "values": [value]})));
    }
    if term.has("labelSelector") && !expressions.is_empty() {
        term.set("labelSelector.matchExpressions", expressions);
    }
}

/// Takes the containers' resources from `written`. If its containers are other ones, validation is left to say so.
fn resize(pod: &mut Value, written: &Value) {
    for list in ["spec.containers", "spec.initContainers"] {
        let names = |pod: &Value| pod.list(list).iter().map(|container| container["name"].clone()).collect::<Vec<_>>();
        if names(pod) != names(written) {
            pod.copy(list, written);
            continue;
        }
        let mut resized = written.list(list).iter();
        pod.each(&format!("{list}.*"), &mut |container| {
            if let Some(resized) = resized.next() {
                container.copy("resources", resized);
                container.copy("resizePolicy", resized);
            }
        });
    }
}

pub(super) fn qos_class(spec: &Value) -> &'static str {
    let containers = spec.list("containers").iter().chain(spec.list("initContainers"));
    let holders: Vec<_> = if spec.has("resources") { vec![spec] } else { containers.collect() };
    let amount =
        |holder: &Value, side, name| holder["resources"][side].quantity(name).filter(|amount| *amount > Quantity::ZERO);
    let pairs = holders.iter().flat_map(|holder| {
        ["cpu", "memory"].map(|name| (amount(holder, "requests", name), amount(holder, "limits", name)))
    });
    let pairs: Vec<_> = pairs.collect();
    if pairs.iter().all(|pair| *pair == (None, None)) {
        "BestEffort"
    } else if pairs.iter().all(|(request, limit)| limit.is_some() && request == limit) {
        "Guaranteed"
    } else {
        "Burstable"
    }
}
