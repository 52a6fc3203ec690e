//! A node.

use serde_json::Value;

use super::Case;
use crate::fields::{Fields, is_ready};
use crate::finding::{Cause, Finding};
use crate::words;

const TROUBLES: [(&str, &str, &str); 4] = [
    ("MemoryPressure", "is short of memory", "Move pods away, and give the others memory limits."),
    ("DiskPressure", "is short of disk space", "Free its disk of unused images, logs and other files."),
    ("PIDPressure", "is short of process IDs", "Find the pod that starts so many processes."),
    ("NetworkUnavailable", "has no pod network", "Check the network plugin on it."),
];

pub fn judge(case: &Case, node: &Value) -> Finding {
    let (name, describe) = (node.name(), |condition: &Value| case.describe(node, condition));
    let mut finding = Finding::of(node, if is_ready(node) { "ready" } else { "NotReady" });
    let mut causes = Vec::new();
    if let Some(condition) = node.condition("Ready", "False") {
        let sentence = format!("Node {name} is not ready: {}.", words::quote(condition.text("message")));
        finding.notes.push(describe(condition));
        causes.push(Cause::broken("NodeNotReady", sentence, "Mend that on the node. Its agent's log says more."));
    } else if !is_ready(node) {
        let silence = node.condition("Ready", "Unknown");
        let sentence = match silence {
            Some(_) => format!("Node {name} is not ready: it has stopped reporting to the cluster."),
            None => format!("Node {name} is not ready: it has never reported to the cluster."),
        };
        let since = |it: &Value| words::span(case.since(it.time("lastTransitionTime")));
        finding.notes.extend(silence.map(|it| format!("for {}, {}", since(it), describe(it))));
        let advice =
            "Check that the machine is on, that its agent runs and reaches the server. If it is gone, delete the node.";
        causes.push(Cause::broken("NodeSilent", sentence, advice));
    }
    for (type_, trouble, advice) in TROUBLES {
        if let Some(condition) = node.condition(type_, "True") {
            causes.push(Cause::broken(type_, format!("Node {name} {trouble}: {}.", describe(condition)), advice));
        }
    }
    if node.is("spec.unschedulable") {
        let sentence = format!("Node {name} is cordoned (unschedulable), and takes no new pods.");
        causes.push(Cause::broken("Cordoned", sentence, format!("When it may again: kubectl uncordon {name}")));
    }
    let taints = node.items("spec.taints").iter().map(|it| format!("{}:{}", it.text("key"), it.text("effect")));
    finding.notes.extend((taints.len() > 0).then(|| format!("taints: {}", words::some(taints))));
    let mut causes = causes.into_iter();
    finding.cause = causes.next();
    finding.with(causes.map(|cause| Finding::new("also", cause.reason).because(cause)))
}
