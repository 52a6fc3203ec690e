//! What a new pod takes from its PriorityClass and its RuntimeClass, and its tolerance of a node's outage.

use coracle_api::well_known::{NOT_READY, UNREACHABLE};
use coracle_kinds::{Edit, Read};
use serde_json::{Value, json};

use super::{forbidden, push};
use crate::error::Error;
use crate::verbs::Call;

const PRIORITY_CLASSES: &str = "priorityclasses.scheduling.k8s.io";

/// Two may have slipped in at the same moment; the lower then counts.
fn default_priority(call: &Call) -> Option<Value> {
    let classes = call.server.cache.all(PRIORITY_CLASSES, "");
    let defaults = classes.iter().filter_map(|class| class.digest::<Value>()).filter(|it| it.flag("globalDefault"));
    defaults.min_by_key(|class| class.int("value")).cloned()
}

pub fn prioritize(call: &Call, pod: &mut Value) -> Result<(), Error> {
    let class = match pod.text("spec.priorityClassName") {
        "" => default_priority(call).unwrap_or(json!({"value": 0, "preemptionPolicy": "PreemptLowerPriority"})),
        name => (call.read(PRIORITY_CLASSES, "", name)?)
            .ok_or_else(|| forbidden(call, format!("no PriorityClass with name {name} was found")))?,
    };
    pod.set("spec.priorityClassName", class.at("metadata.name").clone());
    for (field, value) in
        [("priority", class.int("value").into()), ("preemptionPolicy", class["preemptionPolicy"].clone())]
    {
        let given = &pod["spec"][field];
        if !given.is_null() && *given != value {
            let why = format!("{field} ({given}) must not be provided in pod spec; its PriorityClass gives {value}");
            return Err(forbidden(call, why));
        }
        pod["spec"].set(field, value);
    }
    Ok(())
}

pub fn check_default_priority(call: &Call, class: &Value) -> Result<(), Error> {
    let current = default_priority(call).filter(|_| class.flag("globalDefault")).unwrap_or_default();
    match current.text("metadata.name") {
        other if other.is_empty() || other == call.name => Ok(()),
        other => Err(forbidden(
            call,
            format!("PriorityClass {other} is already marked as default. Only one default can exist"),
        )),
    }
}

pub fn tolerate_outages(call: &Call, pod: &mut Value) {
    let keys = [NOT_READY, UNREACHABLE];
    for (key, seconds) in keys.into_iter().zip(call.server.config.toleration_seconds) {
        let toleration = json!({"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": seconds});
        push(pod, "spec.tolerations", toleration, |own, wanted| {
            ["key", "effect"].iter().all(|field| !own.has(field) || own[field] == wanted[field])
        });
    }
}

/// An update that leaves out what admission added is not taken for a change.
pub fn keep_admitted(call: &Call, old: &Value, pod: &mut Value) {
    for path in ["spec.priority", "spec.preemptionPolicy"] {
        pod.fill(path, old.at(path).clone());
    }
    tolerate_outages(call, pod);
}

pub fn apply_runtime_class(call: &Call, pod: &mut Value) -> Result<(), Error> {
    let rejected = |why: &str| Err(forbidden(call, format!("pod rejected: {why}")));
    let class = match pod.text("spec.runtimeClassName") {
        "" => Value::Null,
        name => match call.read("runtimeclasses.node.k8s.io", "", name)? {
            Some(class) => class,
            None => return rejected(&format!("RuntimeClass {name:?} not found")),
        },
    };
    match (pod.at("spec.overhead"), class.at("overhead.podFixed")) {
        (Value::Null, overhead) => pod.set("spec.overhead", overhead.clone()),
        (_, Value::Null) => return rejected("Pod Overhead set without corresponding RuntimeClass defined Overhead"),
        (own, overhead) if own != overhead => {
            return rejected("Pod's Overhead doesn't match RuntimeClass's defined Overhead");
        }
        _ => {}
    }
    for (key, value) in class.members("scheduling.nodeSelector") {
        match &mut pod["spec"]["nodeSelector"][key] {
            own if own.is_null() || own == value => own.clone_from(value),
            own => {
                let why = format!("conflict: runtimeClass.scheduling.nodeSelector[{key}] = {value}");
                return Err(forbidden(call, format!("{why}; pod.spec.nodeSelector[{key}] = {own}")));
            }
        }
    }
    for toleration in class.list("scheduling.tolerations") {
        push(pod, "spec.tolerations", toleration.clone(), Value::eq);
    }
    Ok(())
}
