//! Many pods as a few findings. Of those in one state only one is judged, so thousands cost no more reads than three.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use serde_json::Value;

use super::{BREADTH, Case, container};
use crate::fields::{Fields, container_statuses, is_ready};
use crate::finding::Finding;

/// The most states whose pods are looked into.
const STATES: usize = 50;

/// The unhealthy ones, the gravest first.
pub fn judge(case: &Case, pods: Vec<&Value>) -> Vec<Finding> {
    let mut states = BTreeMap::<_, Vec<_>>::new();
    for pod in pods.into_iter().filter(|pod| !is_plainly_well(case, pod)) {
        states.entry(state(pod)).or_default().push(pod);
    }
    let one = |pods: &Vec<&Value>| {
        // The oldest has had the most time to show its fault. Of those that have failed, the last try tells most.
        let by_age = pods.iter().map(|pod| (pod.text("metadata.creationTimestamp"), pod.name(), *pod));
        let pod = match pods[0].text("status.phase") {
            "Failed" => by_age.max_by_key(|it| (it.0, it.1)),
            _ => by_age.min_by_key(|it| (it.0, it.1)),
        };
        Some(Finding { alike: pods.len() - 1, ..case.judge(pod?.2) }).filter(|finding| !finding.is_healthy())
    };
    condense(states.values().filter_map(one).take(STATES).collect())
}

fn is_plainly_well(case: &Case, pod: &Value) -> bool {
    let is_steady = || is_ready(pod) && !container_statuses(pod).any(|it| container::has_just_restarted(case, it));
    !pod.is_deleting() && (pod.text("status.phase") == "Succeeded" || is_steady())
}

/// Its owner, or else its spec, but for the random name of its token's volume.
fn origin(pod: &Value) -> String {
    if let Some(owner) = pod.items("metadata.ownerReferences").first() {
        return owner.text("uid").into();
    }
    let mut volumes = pod.items("spec.volumes").iter().map(|volume| volume.text("name"));
    let token = volumes.find(|name| name.starts_with("kube-api-access-"));
    pod.at("spec").to_string().replace(token.unwrap_or_default(), "")
}

/// Equal for pods that come from one template and have got equally far.
fn state(pod: &Value) -> Vec<String> {
    let owner = &*origin(pod);
    let revision = pod.text("metadata.labels.controller-revision-hash");
    let mut state = Vec::from([owner, revision, pod.text("status.phase"), pod.text("status.reason")].map(String::from));
    let deletion = pod.is_deleting().then(|| pod.at("metadata.finalizers").to_string());
    state.extend([format!("{deletion:?}"), pod.has("spec.nodeName").to_string()]);
    state.extend(pod.condition("PodScheduled", "False").map(|it| it.text("message").into()));
    state.extend(container_statuses(pod).map(|it| {
        let exits = (it.at("state.terminated.exitCode"), it.at("lastState.terminated.exitCode"));
        format!("{} {} {exits:?}", it.text("state.waiting.reason"), it.is("ready"))
    }));
    state
}

/// Drops the healthy, and makes one of those that are of one kind and have one cause.
pub fn merge(findings: Vec<Finding>) -> Vec<Finding> {
    let (mut merged, mut positions) = (Vec::<Finding>::new(), HashMap::new());
    for finding in findings {
        let Some(cause) = finding.root_cause() else { continue };
        let kind = finding.object.split('/').next().unwrap_or_default().to_owned();
        let position = *positions.entry((kind, cause.sentence.replace(&finding.object, ""))).or_insert(merged.len());
        match merged.get_mut(position) {
            Some(first) => first.alike += 1 + finding.alike,
            None => merged.push(finding),
        }
    }
    merged
}

/// Merges them, and keeps the gravest few.
pub fn condense(findings: Vec<Finding>) -> Vec<Finding> {
    let mut findings = merge(findings);
    findings.sort_by_cached_key(|finding| (Reverse(finding.verdict()), Reverse(finding.alike)));
    if findings.len() > BREADTH + 1 {
        let more: usize = findings.drain(BREADTH..).map(|finding| 1 + finding.alike).sum();
        findings.push(Finding::new(format!("{more} or more others"), "unhealthy too"));
    }
    findings
}
