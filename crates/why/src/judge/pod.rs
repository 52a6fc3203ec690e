//! A pod, by the stages of its life: placed, mounted, started, ready.

use serde_json::Value;

use super::container::Container;
use super::{Case, references, scheduling};
use crate::fields::{Fields, container_statuses, containers, happened, is_ready};
use crate::finding::{Cause, Finding};
use crate::veil::Veil;
use crate::words;

pub fn judge(case: &Case, pod: &Value) -> Finding {
    let phase = pod.text("status.phase");
    if phase == "Succeeded" {
        return Finding::of(pod, "completed");
    }
    if phase != "Failed" && pod.text("spec.nodeName").is_empty() {
        return scheduling::judge(case, pod);
    }
    if phase != "Failed"
        && !is_ready(pod)
        && let Some(node) = lost_node(case, pod)
    {
        return Finding::of(pod, "its node is not there for it").with([node]);
    }

    let status = |spec: &Value| container_statuses(pod).find(|status| status["name"] == spec["name"]);
    let each = containers(pod.at("spec")).filter_map(|spec| Some(Container { case, pod, spec, status: status(spec)? }));
    let faults = each.filter_map(|container| container.judge());
    if phase == "Failed" {
        return failed(case, pod, faults);
    }
    let state = match phase {
        "Running" if is_ready(pod) => "running and ready",
        "Running" => "not ready",
        _ => "not started",
    };
    let restarts: i64 = container_statuses(pod).map(|status| status.number("restartCount")).sum();
    let state = if restarts == 0 { state.into() } else { format!("{state}, {}", words::count(restarts, "restart")) };
    let mut finding = Finding::of(pod, state);
    if is_ready(pod) {
        return finding.with(faults);
    }

    // A node names only the first thing that is missing, and knows of no near match.
    let is_unstarted = |status: &Value| {
        status.has("state.waiting") && !status.has("lastState.terminated")
            || status.text("state.waiting.reason") == "CreateContainerConfigError"
    };
    let missing = references::missing(case, pod.namespace(), pod.at("spec"), |it| status(it).is_none_or(is_unstarted));
    let is_explained = |it: &Finding| !missing.is_empty() && it.root_cause().is_some_and(|it| it.reason == "BadConfig");
    finding.children.extend(faults.filter(|it| !is_explained(it)));
    let finding = finding.with(missing);
    match phase {
        _ if !finding.is_healthy() => finding,
        "Running" => unready(case, pod, finding),
        _ => starting(case, pod, finding),
    }
}

/// The finding of the pod's node, if that is gone or not ready.
pub fn lost_node(case: &Case, pod: &Value) -> Option<Finding> {
    let name = Some(pod.text("spec.nodeName")).filter(|name| !name.is_empty())?;
    match case.quietly(|| case.need("The pod", "Node", "", name)) {
        Ok(node) => (!is_ready(node)).then(|| case.judge(node)),
        Err(finding) => finding.is_broken().then_some(*finding),
    }
}

fn failed(case: &Case, pod: &Value, containers: impl Iterator<Item = Finding>) -> Finding {
    let (veil, node) = (Veil::of(case, pod), pod.text("spec.nodeName"));
    let (reason, message) = (pod.text("status.reason"), veil.quote(pod.text("status.message")));
    let finding = Finding::of(pod, if reason.is_empty() { "failed".into() } else { format!("failed ({reason})") });
    let disrupted = |why: &str| {
        let sentence = format!("The pod was stopped from outside: {why}.");
        Cause::broken("Disrupted", sentence, "Create it again, or let a controller do that.")
    };
    match (reason, pod.condition("DisruptionTarget", "True")) {
        ("Evicted", _) => {
            let evicted = |advice| Cause::broken("Evicted", format!("The pod was evicted: {message}."), advice);
            if message.contains("exceed") && !message.contains("was low on") {
                return finding.because(evicted("Raise that limit, or have the pod write less."));
            }
            let node = (!node.is_empty()).then(|| case.quietly(|| case.get("Node", "", node)).ok()).flatten().flatten();
            let is_pressed = |it: &Finding| it.causes().iter().any(|cause| cause.reason.ends_with("Pressure"));
            let finding = finding.with(node.map(|node| case.judge(node)).filter(is_pressed));
            finding.because(evicted("Free that resource on the node, and have the pod request what it uses."))
        }
        ("Terminated" | "NodeShutdown" | "Shutdown" | "NodeLost" | "Preempting", _) => {
            finding.because(disrupted(&message))
        }
        ("DeadlineExceeded", _) => {
            let seconds = pod.number("spec.activeDeadlineSeconds");
            let sentence = format!("The pod was stopped when it had run for its activeDeadlineSeconds, {seconds}s.");
            finding.because(Cause::broken("DeadlineExceeded", sentence, "Raise the deadline, or find what is slow."))
        }
        ("", None) => {
            finding.with(containers).or_because(|| Cause::unknown("The pod failed, and does not say why.", pod))
        }
        ("", Some(disruption)) => finding.because(disrupted(&veil.quote(disruption.text("message")))),
        _ => {
            let sentence = format!("Node {node} gave the pod up ({reason}): {message}.");
            let advice = "Correct what this names, or leave the choice of node to the scheduler, and create it again.";
            finding.because(Cause::broken("Rejected", sentence, advice))
        }
    }
}

/// Its containers are all well.
fn unready(case: &Case, pod: &Value, finding: Finding) -> Finding {
    let since = pod.condition("Ready", "False").and_then(|it| it.time("lastTransitionTime")).or(pod.created());
    let mut gates = pod.items("spec.readinessGates").iter().map(|gate| gate.text("conditionType"));
    if let Some(gate) = gates.find(|gate| pod.condition(gate, "True").is_none()) {
        let stand =
            pod.condition(gate, "False").map(|it| format!("it is False: {} {}", it.text("reason"), it.text("message")));
        let stand = stand.map_or("nothing has set that condition".into(), |it| Veil::of(case, pod).quote(&it));
        let sentence = format!("The pod is held back by its readiness gate {gate:?}: {stand}.");
        let advice = "Check the controller that is to set the condition, or remove the gate from readinessGates.";
        return finding.because(Cause::broken("ReadinessGate", sentence, advice).once(case.since(since) >= 15));
    }
    // A pod that is to end counts as not ready as soon as one of its containers has.
    let (ended, others): (Vec<_>, Vec<_>) =
        pod.items("status.containerStatuses").iter().partition(|status| status.has("state.terminated"));
    if ended.is_empty() {
        return finding.because(case.waits(pod, since, "its node to report it ready"));
    }
    let names = |statuses: Vec<&Value>| words::some(statuses.iter().map(|status| status.text("name")));
    finding.noting([format!("completed: {}; still running: {}", names(ended), names(others))])
}

/// No container has a fault, and nothing that the pod refers to is missing.
fn starting(case: &Case, pod: &Value, finding: Finding) -> Finding {
    const SETBACKS: [&str; 5] =
        ["FailedMount", "FailedAttachVolume", "FailedMapVolume", "FailedCreatePodSandBox", "NetworkNotReady"];
    let since = pod.condition("PodScheduled", "True").and_then(|it| it.time("lastTransitionTime")).or(pod.created());
    let claims = scheduling::claims(case, pod);
    if claims.iter().any(Finding::is_broken) {
        return finding.with(claims);
    }
    let veil = Veil::of(case, pod);
    let latest = case.event(pod, &[&SETBACKS[..], &["Pulling", "Pulled", "Created", "Started"]].concat());
    let (reason, message) = latest.map_or(("", ""), |event| (event.text("reason"), event.text("message")));
    if reason == "Pulling" {
        return finding.because(Cause::waiting(format!("The pod waits for its node: {}.", veil.quote(message))));
    }
    // Some nodes say it in the status too, where it does not expire.
    let mut held = container_statuses(pod).map(|status| status.text("state.waiting.message"));
    let setback = SETBACKS.contains(&reason).then_some(message).or_else(|| held.find(|it| !it.is_empty()));
    let Some(message) = setback else {
        let has_hook = containers(pod.at("spec")).any(|it| it.has("lifecycle.postStart"));
        let what = match container_statuses(pod).next() {
            Some(_) if has_hook && reason == "Started" => "a postStart hook to return",
            Some(_) => "its volumes, its network and its images",
            None => "its node to take it up",
        };
        return finding.because(case.waits(pod, since, what));
    };
    let is_mount = message.to_lowercase().contains("volume");
    let (reason, deed, advice) = match is_mount {
        true => ("MountFailed", "mount a volume", "Correct the volume, or provide what it names on the node."),
        false => ("SandboxFailed", "set the pod up", "Check the node's container runtime and network plugin."),
    };
    let sentence = format!("Node {} cannot {deed}: {}.", pod.text("spec.nodeName"), veil.quote(message));
    if references::is_mended(case, pod, message) {
        return finding.because(case.waits(pod, latest.and_then(happened), "its node to find what it lacked before"));
    }
    // A first try often comes before what it needs.
    finding.because(Cause::broken(reason, sentence, advice).once(case.since(since) >= 10))
}
