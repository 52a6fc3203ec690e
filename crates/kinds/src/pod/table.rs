//! A pod's row in `kubectl get`, which sums up all its containers in a word.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde_json::Value;

use super::{is_sidecar, is_terminal};
use crate::{
    table::{AGE, Cell::*, Heading, NAME, NONE, age, column, or},
    value::Read,
};

pub(super) const COLUMNS: &[Heading] = &[
    NAME,
    column("Ready", With(ready), "How many of its containers are ready."),
    column("Status", With(status), "What its containers are doing, or waiting for."),
    column("Restarts", Timed(restarts), "How often its containers have restarted, and when one last did."),
    AGE,
    column("IP", Or("status.podIP", NONE), "Its address.").wide(),
    column("Node", Or("spec.nodeName", NONE), "The node that it is bound to.").wide(),
    column("Nominated Node", Or("status.nominatedNodeName", NONE), "The node on which room is being made for it.")
        .wide(),
    column("Readiness Gates", With(readiness_gates), "How many of its readiness gates are open.").wide(),
];

fn sidecars(pod: &Value) -> BTreeSet<&str> {
    pod.list("spec.initContainers")
        .iter()
        .filter(|container| is_sidecar(container))
        .map(|container| container.text("name"))
        .collect()
}

fn succeeded(status: &Value) -> bool {
    status.has("state.terminated") && status.int("state.terminated.exitCode") == 0
}

/// The index of the first init container that the pod is still waiting for.
fn awaited(pod: &Value) -> Option<usize> {
    let sidecars = sidecars(pod);
    let is_done = |status| succeeded(status) || status.flag("started") && sidecars.contains(status.text("name"));
    pod.list("status.initContainerStatuses").iter().position(|status| !is_done(status))
}

fn is_initialized(pod: &Value) -> bool {
    awaited(pod).is_none() || pod.condition("Initialized") == "True"
}

/// The statuses of the init containers that have been reached.
fn reached(pod: &Value) -> impl Iterator<Item = &Value> {
    pod.list("status.initContainerStatuses").iter().take(awaited(pod).map_or(usize::MAX, |index| index + 1))
}

fn reached_sidecars(pod: &Value) -> impl Iterator<Item = &Value> {
    let sidecars = sidecars(pod);
    reached(pod).filter(move |status| sidecars.contains(status.text("name")))
}

fn is_serving(status: &Value) -> bool {
    status.flag("ready") && status.has("state.running")
}

fn ready(pod: &Value) -> String {
    let started = reached_sidecars(pod).filter(|status| status.flag("started") && status.flag("ready"));
    let main = pod.list("status.containerStatuses").iter().filter(|status| is_serving(status));
    let ready = started.count() + if is_initialized(pod) { main.count() } else { 0 };
    format!("{ready}/{}", pod.list("spec.containers").len() + sidecars(pod).len())
}

/// Why a container is not running, if it says.
fn trouble(status: &Value) -> Option<String> {
    let (waiting, ended) = (status.text("state.waiting.reason"), status.at("state.terminated"));
    match (ended.text("reason"), ended.int("signal")) {
        _ if !waiting.is_empty() => Some(waiting.to_owned()),
        _ if ended.is_null() => None,
        ("", 0) => Some(format!("ExitCode:{}", ended.int("exitCode"))),
        ("", signal) => Some(format!("Signal:{signal}")),
        (reason, _) => Some(reason.to_owned()),
    }
}

fn status(pod: &Value) -> String {
    if pod.has("metadata.deletionTimestamp") && pod.text("status.reason") == "NodeLost" {
        return "Unknown".to_owned();
    }
    if pod.has("metadata.deletionTimestamp") && !is_terminal(pod) {
        return "Terminating".to_owned();
    }
    let main = if is_initialized(pod) { pod.list("status.containerStatuses") } else { &[] };
    let initializing = || {
        let index = awaited(pod)?;
        let trouble =
            trouble(&pod.list("status.initContainerStatuses")[index]).filter(|word| word != "PodInitializing");
        Some(format!("Init:{}", trouble.unwrap_or(format!("{index}/{}", pod.list("spec.initContainers").len()))))
    };
    let is_gated =
        pod.list("status.conditions").iter().any(|c| c["type"] == "PodScheduled" && c["reason"] == "SchedulingGated");

    match main.iter().find_map(trouble).or_else(initializing) {
        Some(word) if word != "Completed" || !main.iter().any(is_serving) => word,
        Some(_) => if pod.condition("Ready") == "True" { "Running" } else { "NotReady" }.to_owned(),
        None if is_gated => "SchedulingGated".to_owned(),
        None => or(pod.text("status.reason"), pod.text("status.phase")),
    }
}

fn restarts(pod: &Value, now: Timestamp) -> String {
    let counted: Vec<_> = if is_initialized(pod) {
        reached_sidecars(pod).chain(pod.list("status.containerStatuses")).collect()
    } else {
        reached(pod).collect()
    };
    let count: i64 = counted.iter().map(|status| status.int("restartCount")).sum();
    match counted.iter().filter_map(|status| status.time("lastState.terminated.finishedAt")).max() {
        last @ Some(_) if count != 0 => format!("{count} ({} ago)", age(last, now)),
        _ => count.to_string(),
    }
}

fn readiness_gates(pod: &Value) -> String {
    let gates = pod.list("spec.readinessGates");
    let met = pod.list("status.conditions").iter().filter(|condition| condition["status"] == "True");
    let met: BTreeSet<_> = met.map(|condition| condition.text("type")).collect();
    let open = gates.iter().filter(|gate| met.contains(gate.text("conditionType"))).count();
    if gates.is_empty() { NONE.to_owned() } else { format!("{open}/{}", gates.len()) }
}
