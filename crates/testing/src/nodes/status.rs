//! What a simulated node says about a pod.

use std::net::Ipv4Addr;

use coracle_api::pod;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Container, ContainerStatus, Pod};
use serde_json::{Value, json};

use super::life::{Exit, Fate, Life, Stage};

pub fn address(pod: &Pod) -> Option<Ipv4Addr> {
    pod.status.as_ref()?.pod_ip.as_ref()?.parse().ok()
}

pub fn containers(pod: &Pod) -> &[ContainerStatus] {
    pod.status.as_ref().and_then(|status| status.container_statuses.as_deref()).unwrap_or_default()
}

fn terminated(Exit { at, code }: Exit) -> Value {
    json!({"terminated": {"exitCode": code, "reason": if code == 0 { "Completed" } else { "Error" }, "finishedAt": at}})
}

/// The patch of the pod's status, unless that is right already.
pub fn correction(pod: &Pod, life: &Life, now: Timestamp) -> Option<Value> {
    let (spec, told) = (pod.spec.as_ref()?, pod.status.as_ref()?);
    let is_new = life.last_exit.is_none() && life.restarts == 0;
    let (phase, runs, containers_are_ready) = match life.stage {
        Stage::Starting { .. } => (if is_new { "Pending" } else { "Running" }, false, false),
        Stage::Running { fate, .. } => ("Running", true, fate != Fate::Stall),
        Stage::Abandoned => ("Failed", false, false),
        Stage::Ended(exit) => (if exit.code == 0 { "Succeeded" } else { "Failed" }, false, false),
    };
    let is_open = |gate: &str| pod::condition(pod, gate).is_some_and(|condition| condition.status == "True");
    let is_ready =
        containers_are_ready && spec.readiness_gates.iter().flatten().all(|gate| is_open(&gate.condition_type));
    let first = containers(pod).first().map(|first| (first.started, first.ready, first.restart_count));
    if (told.phase.as_deref(), pod::is_ready(pod), first, told.observed_generation)
        == (Some(phase), is_ready, Some((Some(runs), containers_are_ready, life.restarts)), pod.metadata.generation)
    {
        return None;
    }

    let state = match life.stage {
        Stage::Starting { .. } | Stage::Abandoned => {
            json!({"waiting": {"reason": if is_new { "ContainerCreating" } else { "CrashLoopBackOff" }}})
        }
        Stage::Running { since, .. } => json!({"running": {"startedAt": since}}),
        Stage::Ended(exit) => terminated(exit),
    };
    let started_at = told.start_time.as_ref().map_or(now, |time| time.0);
    let main = |container: &Container| {
        json!({
            "name": container.name,
            "image": container.image,
            "imageID": "",
            "started": runs,
            "ready": containers_are_ready,
            "restartCount": life.restarts,
            "state": state,
            "lastState": life.last_exit.map_or(json!({}), terminated),
        })
    };
    let init = |container: &Container| match pod::is_sidecar(container) {
        true => main(container),
        false => json!({
            "name": container.name,
            "image": container.image,
            "imageID": "",
            "ready": true,
            "restartCount": 0,
            "state": terminated(Exit { at: started_at, code: 0 }),
        }),
    };
    let condition = |(type_, holds)| {
        let status = if holds { "True" } else { "False" };
        let since =
            pod::condition(pod, type_).filter(|old| old.status == status).map(|old| json!(old.last_transition_time));
        json!({"type": type_, "status": status, "lastTransitionTime": since.unwrap_or(json!(now))})
    };
    let conditions = [
        ("PodReadyToStartContainers", !matches!(life.stage, Stage::Ended(_) | Stage::Abandoned)),
        ("Initialized", true),
        ("Ready", is_ready),
        ("ContainersReady", containers_are_ready),
        ("PodScheduled", true),
    ];
    Some(json!({
        "observedGeneration": pod.metadata.generation,
        "phase": phase,
        "startTime": started_at,
        "podIP": life.address,
        "podIPs": [{"ip": life.address}],
        "conditions": conditions.map(condition),
        "initContainerStatuses": spec.init_containers.as_ref().map(|all| Vec::from_iter(all.iter().map(init))),
        "containerStatuses": Vec::from_iter(spec.containers.iter().map(main)),
    }))
}
