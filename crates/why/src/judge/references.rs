//! The ConfigMaps and Secrets that a pod's spec refers to, and which of them or their keys are missing.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{BREADTH, Case};
use crate::fields::{Fields, containers};
use crate::finding::{Cause, Finding};
use crate::words;

pub struct Reference<'a> {
    pub kind: &'static str,
    pub name: &'a str,
    pub is_optional: bool,
    keys: Vec<&'a str>,
    /// The subject of a sentence.
    user: String,
    /// The containers that cannot start without it.
    needed_by: Vec<&'a Value>,
}

pub fn of<'a>(spec: &'a Value) -> Vec<Reference<'a>> {
    let mut all = Vec::new();
    let mut add = |sources: [&'a Value; 2], user: String, needed_by: Vec<&'a Value>| {
        for (kind, source) in ["ConfigMap", "Secret"].into_iter().zip(sources) {
            let Some(name) = source["name"].as_str().or(source["secretName"].as_str()) else { continue };
            let keys = source.items("items").iter().chain([source]).filter_map(|it| it["key"].as_str()).collect();
            let (user, needed_by) = (user.clone(), needed_by.clone());
            all.push(Reference { kind, name, is_optional: source.is("optional"), keys, user, needed_by });
        }
    };
    for volume in spec.items("volumes") {
        let mounts = |it: &&Value| it.items("volumeMounts").iter().any(|mount| mount["name"] == volume["name"]);
        for source in volume.items("projected.sources").iter().chain([volume]) {
            let user = format!("Volume {:?}", volume.text("name"));
            add([&source["configMap"], &source["secret"]], user, containers(spec).filter(mounts).collect());
        }
    }
    for container in containers(spec) {
        let name = container.text("name");
        for source in container.items("envFrom") {
            let user = format!("The envFrom of container {name:?}");
            add([&source["configMapRef"], &source["secretRef"]], user, vec![container]);
        }
        for variable in container.items("env").iter().filter(|it| it.has("valueFrom")) {
            let (source, user) =
                (&variable["valueFrom"], format!("Variable {} of container {name:?}", variable.text("name")));
            add([&source["configMapKeyRef"], &source["secretKeyRef"]], user, vec![container]);
        }
    }
    all
}

/// What is missing for the containers that have yet to start.
pub fn missing(case: &Case, namespace: &str, spec: &Value, is_unstarted: impl Fn(&Value) -> bool) -> Vec<Finding> {
    let needed = of(spec).into_iter().filter(|it| !it.is_optional && it.needed_by.iter().any(|it| is_unstarted(it)));
    let findings = needed.filter_map(|it| match case.need(&it.user, it.kind, namespace, it.name) {
        Ok(object) => lacks_key(object, &it.user, &it.keys),
        Err(finding) => finding.is_broken().then_some(*finding),
    });
    // Every namespace gets this one, a moment after it is made.
    let findings = findings.filter(|finding| finding.object != "configmap/kube-root-ca.crt");
    let mut seen = BTreeSet::new();
    findings.filter(|it| seen.insert((it.object.clone(), it.state.clone()))).take(BREADTH).collect()
}

pub fn lacks_key(object: &Value, user: &str, wanted: &[&str]) -> Option<Finding> {
    let keys = BTreeSet::from_iter(object.map("data").into_keys().chain(object.map("binaryData").into_keys()));
    let key = wanted.iter().find(|key| !keys.contains(*key))?;
    let (kind, name, near) = (object.text("kind"), object.name(), words::suggest(key, keys.iter().copied()));
    let sentence = format!("{user} needs the key {key:?}, which {kind} {name:?} does not have.{near}");
    let cause = Cause::broken("MissingKey", sentence, format!("Add the key to the {kind}, or name one that it has."));
    Some(
        Finding::of(object, format!("has no key {key}"))
            .noting([format!("its keys: {}", words::some(keys))])
            .because(cause),
    )
}

/// Whether a node's complaint is about a ConfigMap or Secret that is now as the pod needs it.
pub fn is_mended(case: &Case, pod: &Value, complaint: &str) -> bool {
    let (all, complaint) = (of(pod.at("spec")), complaint.to_lowercase());
    let is_about_absence = ["not found", "couldn't find key", "non-existent", "failed to sync"];
    let is_there = |it: &Reference| {
        let found = case.get(it.kind, pod.namespace(), it.name).ok().flatten();
        found.is_some_and(|object| lacks_key(object, "", &it.keys).is_none())
    };
    is_about_absence.iter().any(|sign| complaint.contains(sign))
        && ["configmap", "secret", "config key"].iter().any(|sign| complaint.contains(sign))
        && all.iter().filter(|it| !it.is_optional).all(is_there)
        && all.iter().any(|it| complaint.contains(&format!("{:?}", it.name)) || !complaint.contains("not found"))
}
