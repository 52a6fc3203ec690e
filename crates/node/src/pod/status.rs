//! A pod's status, from its situation. Pure, and the same however often it is computed.

use std::collections::BTreeMap;

use coracle_api::pod::condition;
use coracle_api::well_known::DISRUPTION_TARGET;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{
    Container, ContainerState, ContainerStateRunning, ContainerStateTerminated, ContainerStateWaiting, ContainerStatus,
    HostIP, PodCondition, PodIP, PodStatus, VolumeMount, VolumeMountStatus,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::Facts;
use super::memory::{EVICTED, Ending, Subject};
use super::observed::{Run, State};
use super::plan::Waiting;
use super::situation::{Role, Situation, containers, debuggers};

pub const RESIZE_PENDING: &str = "PodResizePending";
pub const EXPIRED: &str = "DeadlineExceeded";
const RESIZING: &str = "PodResizeInProgress";

/// A reason and a message, either of which may be empty.
type Why = (&'static str, String);
/// Why a condition does not hold.
type Unmet = Option<Why>;

/// The API keeps whole seconds. A finer time would differ from its own copy, and be written again and again.
pub fn time(time: Timestamp) -> Time {
    Time(Timestamp::from_second(time.as_second()).unwrap_or(time))
}

fn text(text: &str) -> Option<String> {
    (!text.is_empty()).then(|| text.to_owned())
}

/// The pod's address, once it has one.
pub fn pod_ip(at: Situation, node: &Facts) -> Option<String> {
    if at.spec.host_network == Some(true) { Some(node.address()) } else { at.observed.sandbox()?.ip.clone() }
}

/// Whatever others have put into the status is kept.
pub fn status(at: Situation, waiting: &BTreeMap<String, Waiting>, node: &Facts) -> PodStatus {
    let mut status = at.pod.status.clone().unwrap_or_default();
    let (phase, is_refused) = (phase(at), at.memory.ending.is_some() && status.start_time.is_none());
    status.phase = Some(phase.into());
    status.observed_generation = at.pod.metadata.generation;
    status.start_time.get_or_insert(time(at.now));
    if let Some(Ending { reason, message }) = at.memory.ending.clone() {
        (status.reason, status.message) = (Some(reason), Some(message));
    } else if at.has_expired() {
        status.reason = Some(EXPIRED.into());
        status.message = Some("Pod was active on the node longer than the specified deadline".into());
    }
    // kubectl would show its containers' state in place of the reason.
    if is_refused {
        return status;
    }

    let mut all: Vec<_> =
        containers(at.spec).map(|(it, role)| (container_status(at, it, role, waiting, node), role)).collect();
    if phase == "Failed" && at.is_initialized() {
        let never_ran = all.iter_mut().filter(|(status, role)| *role == Role::Main && status.container_id.is_none());
        never_ran.for_each(|(status, _)| status.state = Some(given_up()));
    }
    status.conditions = Some(conditions(at, phase, &all));
    let (main, init): (Vec<_>, Vec<_>) = all.into_iter().partition(|(_, role)| *role == Role::Main);
    let listed = |some: Vec<(_, _)>| (!some.is_empty()).then(|| some.into_iter().map(|(status, _)| status).collect());
    (status.container_statuses, status.init_container_statuses) = (listed(main), listed(init));
    let debugger = |it| (container_status(at, &it, Role::Ephemeral, waiting, node), Role::Ephemeral);
    status.ephemeral_container_statuses = listed(debuggers(at.spec).map(debugger).collect());

    status.host_ip = Some(node.address());
    status.host_ips = Some(vec![HostIP { ip: node.address() }]);
    // An address that has been given back may already be another pod's. Only a pod that is over keeps it, for the record.
    status.pod_ip = pod_ip(at, node).or(status.pod_ip.filter(|_| at.is_over()));
    status.pod_ips = status.pod_ip.clone().map(|ip| vec![PodIP { ip }]);
    status
}

fn phase(at: Situation) -> &'static str {
    let mut runs = at.spec.containers.iter().map(|container| (container, at.observed.last(&container.name)));
    if at.is_over() && !at.observed.runs.iter().any(Run::is_live) {
        let was_left_alone = !at.has_expired() && !at.is_cast_out();
        if was_left_alone && runs.all(|(_, run)| run.is_some_and(Run::succeeded)) { "Succeeded" } else { "Failed" }
    } else if runs.all(|(container, run)| run.is_some_and(|run| run.attempt > 0 || !at.awaits_hook(container, run))) {
        "Running"
    } else {
        "Pending"
    }
}

fn container_status(
    at: Situation,
    container: &Container,
    role: Role,
    held: &BTreeMap<String, Waiting>,
    node: &Facts,
) -> ContainerStatus {
    let mut runs = at.observed.runs_of(&container.name);
    let (last, previous) = (runs.next(), runs.next());
    let has_init = at.spec.init_containers.iter().flatten().next().is_some();
    let starting = |message| waiting(if has_init { "PodInitializing" } else { "ContainerCreating" }, message);
    let (state, last_state) = match (last, held.get(&container.name)) {
        (Some(run), _) if at.awaits_hook(container, run) => (starting(""), previous),
        (Some(run), held) if run.is_live() || held.is_none() => (state(run, node), previous),
        (_, Some(held)) if held.reason == "ContainerCreating" => (starting(&held.message), last),
        (_, Some(held)) => (waiting(held.reason, &held.message), last),
        (_, None) => (starting(""), None),
    };
    let granted = (role != Role::Ephemeral).then(|| at.memory.granted(at.pod, container));
    let outgrown = last.filter(|run| run.is_live()).and_then(|run| at.memory.outgrown.get(&run.id));
    ContainerStatus {
        name: container.name.clone(),
        state: Some(state),
        last_state: Some(last_state.map(|run| self::state(run, node)).unwrap_or_default()),
        ready: last.is_some_and(|run| match role {
            Role::Init => run.succeeded(),
            Role::Sidecar | Role::Main => at.is_ready(container, run),
            Role::Ephemeral => false,
        }),
        started: (role != Role::Ephemeral).then(|| last.is_some_and(|run| at.has_started(container, run))),
        restart_count: last.map_or(0, |run| run.attempt.try_into().unwrap_or(i32::MAX)),
        container_id: last.map(|run| container_id(run, node)),
        image: last.map(|run| run.image.clone()).or_else(|| container.image.clone()).unwrap_or_default(),
        image_id: last.map(|run| run.image_id.clone()).unwrap_or_default(),
        allocated_resources: granted.as_ref().and_then(|granted| granted.requests.clone()),
        resources: outgrown.cloned().or(granted),
        volume_mounts: container.volume_mounts.as_ref().map(|mounts| mounts.iter().map(mount_status).collect()),
        ..ContainerStatus::default()
    }
}

fn mount_status(mount: &VolumeMount) -> VolumeMountStatus {
    let read_only = mount.read_only.filter(|read_only| *read_only);
    let recursive_read_only = read_only.map(|_| "Disabled".into());
    VolumeMountStatus { name: mount.name.clone(), mount_path: mount.mount_path.clone(), read_only, recursive_read_only }
}

fn container_id(run: &Run, node: &Facts) -> String {
    format!("{}://{}", node.runtime, run.id)
}

fn waiting(reason: &str, message: &str) -> ContainerState {
    let waiting = ContainerStateWaiting { reason: text(reason), message: text(message) };
    ContainerState { waiting: Some(waiting), ..ContainerState::default() }
}

/// The state of a container whose turn had come, and whose pod ended before it could start.
fn given_up() -> ContainerState {
    let (reason, message) = (text("ContainerStatusUnknown"), text("The pod ended before the container had started"));
    let terminated = ContainerStateTerminated { exit_code: 137, reason, message, ..Default::default() };
    ContainerState { terminated: Some(terminated), ..ContainerState::default() }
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

    let lasting = [
        ("PodReadyToStartContainers", sandbox),
        ("Initialized", initialized),
        ("Ready", ready),
        ("ContainersReady", containers),
        ("PodScheduled", None),
    ];
    let lasting = lasting.map(|(kind, unmet)| (kind, unmet.is_none(), unmet.unwrap_or_default()));
    let own = Vec::from_iter(passing_conditions(at).map(|(kind, why)| (kind, true, why)).chain(lasting));
    let is_own = |kind: &str| [RESIZE_PENDING, RESIZING].contains(&kind) || own.iter().any(|(own, ..)| *own == kind);
    let before = at.pod.status.iter().filter_map(|status| status.conditions.as_ref()).flatten();
    let mut conditions: Vec<_> = before.filter(|it| !is_own(&it.type_)).cloned().collect();
    conditions.extend(own.into_iter().map(|(kind, holds, (reason, message))| {
        let status = if holds { "True" } else { "False" };
        let since =
            condition(at.pod, kind).filter(|it| it.status == status).and_then(|it| it.last_transition_time.clone());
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

/// The conditions that a pod has only while they hold.
fn passing_conditions(at: Situation) -> impl Iterator<Item = (&'static str, Why)> {
    let restarts = at.observed.runs.iter().any(|run| run.is_live() && at.memory.outgrown.contains_key(&run.id));
    let resize = match at.memory.setbacks.get(&Subject::Resize).filter(|_| at.wants_resize()) {
        _ if at.is_over() => None,
        Some(it) => {
            Some((if it.reason == "Error" { RESIZING } else { RESIZE_PENDING }, (it.reason, it.message.clone())))
        }
        None => (restarts || at.wants_resize()).then(|| (RESIZING, Why::default())),
    };
    let eviction = at.memory.ending.as_ref().filter(|ending| ending.reason == EVICTED);
    resize.into_iter().chain(eviction.map(|it| (DISRUPTION_TARGET, ("TerminationByKubelet", it.message.clone()))))
}
