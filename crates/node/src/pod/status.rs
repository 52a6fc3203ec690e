//! A pod's status, from its situation. Pure, and the same however often it is computed.

use std::collections::BTreeMap;

use coracle_api::pod::condition;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{
    Container, ContainerState, ContainerStateRunning, ContainerStateTerminated, ContainerStateWaiting, ContainerStatus,
    HostIP, PodCondition, PodIP, PodStatus,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::Facts;
use super::observed::{Run, State};
use super::plan::Waiting;
use super::situation::{Role, Situation, containers};

/// Why a condition does not hold: a reason and a message, either of which may be empty.
type Unmet = Option<(&'static str, String)>;

/// The API keeps whole seconds. A finer time would differ from its own copy, and be written again and again.
pub fn time(time: Timestamp) -> Time {
    Time(Timestamp::from_second(time.as_second()).unwrap_or(time))
}

fn text(text: &str) -> Option<String> {
    (!text.is_empty()).then(|| text.to_owned())
}

/// The pod's address, once it has one.
pub fn pod_ip(at: Situation, node: &Facts) -> Option<String> {
    if at.spec.host_network == Some(true) { Some(node.address.to_string()) } else { at.observed.sandbox()?.ip.clone() }
}

/// Whatever others have put into the status is kept.
pub fn status(at: Situation, waiting: &BTreeMap<String, Waiting>, node: &Facts) -> PodStatus {
    let mut status = at.pod.status.clone().unwrap_or_default();
    let phase = phase(at);
    let all: Vec<_> = containers(at.spec)
        .map(|(it, role)| (container_status(at, it, role, waiting.get(&it.name), node), role))
        .collect();
    status.conditions = Some(conditions(at, phase, &all));
    let (main, init): (Vec<_>, Vec<_>) = all.into_iter().partition(|(_, role)| *role == Role::Main);
    let listed = |some: Vec<(_, _)>| (!some.is_empty()).then(|| some.into_iter().map(|(status, _)| status).collect());
    (status.container_statuses, status.init_container_statuses) = (listed(main), listed(init));

    status.phase = Some(phase.into());
    status.observed_generation = at.pod.metadata.generation;
    status.start_time.get_or_insert(time(at.now));
    status.host_ip = Some(node.address.to_string());
    status.host_ips = Some(vec![HostIP { ip: node.address.to_string() }]);
    // An address that has been given back may already be another pod's. Only a pod that is over keeps it, for the record.
    status.pod_ip = pod_ip(at, node).or(status.pod_ip.filter(|_| at.is_over()));
    status.pod_ips = status.pod_ip.clone().map(|ip| vec![PodIP { ip }]);
    if at.has_expired() {
        status.reason = Some("DeadlineExceeded".into());
        status.message = Some("Pod was active on the node longer than the specified deadline".into());
    }
    status
}

fn phase(at: Situation) -> &'static str {
    let mut runs = at.spec.containers.iter().map(|container| at.observed.last(&container.name));
    if at.is_over() && !at.observed.runs.iter().any(Run::is_live) {
        if !at.has_expired() && runs.all(|run| run.is_some_and(Run::succeeded)) { "Succeeded" } else { "Failed" }
    } else if runs.all(|run| run.is_some()) {
        "Running"
    } else {
        "Pending"
    }
}

fn container_status(
    at: Situation,
    container: &Container,
    role: Role,
    held: Option<&Waiting>,
    node: &Facts,
) -> ContainerStatus {
    let mut runs = at.observed.runs_of(&container.name);
    let (last, previous) = (runs.next(), runs.next());
    let has_init = at.spec.init_containers.iter().flatten().next().is_some();
    let (state, last_state) = match (last, held) {
        (Some(run), held) if run.is_live() || held.is_none() => (state(run, node), previous),
        (_, Some(held)) => (waiting(held.reason, &held.message), last),
        (_, None) => (waiting(if has_init { "PodInitializing" } else { "ContainerCreating" }, ""), None),
    };
    ContainerStatus {
        name: container.name.clone(),
        state: Some(state),
        last_state: Some(last_state.map(|run| self::state(run, node)).unwrap_or_default()),
        ready: last.is_some_and(|run| if role == Role::Init { run.succeeded() } else { at.is_ready(container, run) }),
        started: Some(last.is_some_and(|run| at.has_started(container, run))),
        restart_count: last.map_or(0, |run| run.attempt.try_into().unwrap_or(i32::MAX)),
        container_id: last.map(|run| container_id(run, node)),
        image: last.map(|run| run.image.clone()).or_else(|| container.image.clone()).unwrap_or_default(),
        image_id: last.map(|run| run.image_id.clone()).unwrap_or_default(),
        ..ContainerStatus::default()
    }
}

fn container_id(run: &Run, node: &Facts) -> String {
    format!("{}://{}", node.runtime, run.id)
}

fn waiting(reason: &str, message: &str) -> ContainerState {
    let waiting = ContainerStateWaiting { reason: text(reason), message: text(message) };
    ContainerState { waiting: Some(waiting), ..ContainerState::default() }
}

fn state(run: &Run, node: &Facts) -> ContainerState {
    let mut state = ContainerState::default();
    match &run.state {
        State::Running { since } => state.running = Some(ContainerStateRunning { started_at: Some(time(*since)) }),
        State::Exited(exit) => {
            state.terminated = Some(ContainerStateTerminated {
                container_id: Some(container_id(run, node)),
                exit_code: exit.code,
                reason: text(&exit.reason),
                message: text(&exit.message),
                started_at: exit.started.map(time),
                finished_at: exit.finished.map(time),
                signal: None,
            });
        }
        State::Unstarted | State::Unknown => return waiting("ContainerStatusUnknown", ""),
    }
    state
}

fn conditions(at: Situation, phase: &str, statuses: &[(ContainerStatus, Role)]) -> Vec<PodCondition> {
    let holds = |kind: &str| condition(at.pod, kind).is_some_and(|condition| condition.status == "True");
    let unless_none = |reason, what: &str, names: Vec<&str>| -> Unmet {
        (!names.is_empty()).then(|| (reason, format!("containers with {what} status: [{}]", names.join(" "))))
    };
    let ended = match phase {
        "Succeeded" => Some(("PodCompleted", String::new())),
        "Failed" => Some(("PodFailed", String::new())),
        _ => None,
    };

    let sandbox = (ended.is_some() || at.observed.sandbox().is_none()).then(|| ("", String::new()));
    let pending =
        statuses.iter().skip(at.init_progress()).filter(|(_, role)| *role != Role::Main && !holds("Initialized"));
    let initialized = unless_none("ContainersNotInitialized", "incomplete", pending.map(|(it, _)| &*it.name).collect());
    let unready = statuses.iter().filter(|(status, role)| *role != Role::Init && !status.ready);
    let containers = ended.or(unless_none("ContainersNotReady", "unready", unready.map(|(it, _)| &*it.name).collect()));
    let gates = at.spec.readiness_gates.iter().flatten().map(|gate| &gate.condition_type).filter(|gate| !holds(gate));
    let gates: Vec<_> = gates.map(|gate| format!("the condition of readiness gate {gate:?} is not \"True\"")).collect();
    let ready = containers.clone().or((!gates.is_empty()).then(|| ("ReadinessGatesNotReady", gates.join(", "))));

    let own = [
        ("PodReadyToStartContainers", sandbox),
        ("Initialized", initialized),
        ("Ready", ready),
        ("ContainersReady", containers),
        ("PodScheduled", None),
    ];
    let before = at.pod.status.iter().filter_map(|status| status.conditions.as_ref()).flatten();
    let mut conditions: Vec<_> = before.filter(|it| own.iter().all(|(kind, _)| it.type_ != *kind)).cloned().collect();
    conditions.extend(own.map(|(kind, unmet)| {
        let status = if unmet.is_none() { "True" } else { "False" };
        let since =
            condition(at.pod, kind).filter(|it| it.status == status).and_then(|it| it.last_transition_time.clone());
        let (reason, message) = unmet.unwrap_or_default();
        PodCondition {
            type_: kind.into(),
            status: status.into(),
            reason: text(reason),
            message: text(&message),
            last_transition_time: since.or(Some(time(at.now))),
            last_probe_time: None,
            observed_generation: at.pod.metadata.generation,
        }
    }));
    conditions
}
