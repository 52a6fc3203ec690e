//! Everything that a decision about a pod rests on, and the questions that plan and status must answer alike. Pure.

use coracle_api::pod::{is_sidecar, is_terminal};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{Container, Pod, PodSpec};

use super::memory::Memory;
use super::observed::{Observed, Run, State, bare_id, reported};
use super::probe::ProbeKind;

#[derive(Clone, Copy)]
pub struct Situation<'a> {
    pub pod: &'a Pod,
    pub spec: &'a PodSpec,
    /// The API server no longer has the pod.
    pub gone: bool,
    pub observed: &'a Observed,
    pub memory: &'a Memory,
    pub now: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Init,
    Sidecar,
    Main,
}

/// A pod's containers in the order in which they start.
pub fn containers(spec: &PodSpec) -> impl Iterator<Item = (&Container, Role)> {
    let init =
        spec.init_containers.iter().flatten().map(|it| (it, if is_sidecar(it) { Role::Sidecar } else { Role::Init }));
    init.chain(spec.containers.iter().map(|container| (container, Role::Main)))
}

pub fn container<'a>(spec: &'a PodSpec, name: &str) -> Option<(&'a Container, Role)> {
    containers(spec).find(|(container, _)| container.name == name)
}

/// `name_namespace(uid)`, as upstream's messages name a pod.
pub fn describe(pod: &Pod) -> String {
    let meta = &pod.metadata;
    let [name, namespace, uid] = [&meta.name, &meta.namespace, &meta.uid].map(|it| it.as_deref().unwrap_or_default());
    format!("{name}_{namespace}({uid})")
}

/// A time so many of a user's seconds later, however many that is.
pub fn seconds_after(time: Timestamp, seconds: i64) -> Timestamp {
    time.checked_add(SignedDuration::from_secs(seconds)).unwrap_or(Timestamp::MAX)
}

impl Situation<'_> {
    pub fn is_deleted(&self) -> bool {
        self.gone || self.pod.metadata.deletion_timestamp.is_some()
    }

    /// When `activeDeadlineSeconds` runs out.
    pub fn expiry(&self) -> Option<Timestamp> {
        Some(seconds_after(self.pod.status.as_ref()?.start_time.as_ref()?.0, self.spec.active_deadline_seconds?))
    }

    pub fn has_expired(&self) -> bool {
        self.expiry().is_some_and(|expiry| expiry <= self.now)
    }

    /// Whether no container of the pod will ever be started again.
    pub fn is_over(&self) -> bool {
        let is_done = |container: &Container, role| {
            self.observed
                .last(&container.name)
                .filter(|run| run.exit().is_some() && !self.restarts(container, role, run))
        };
        let init_failed =
            |(container, role)| role == Role::Init && is_done(container, role).is_some_and(|run| !run.succeeded());
        let lost_its_only_sandbox = self.never_restarts()
            && self.observed.sandbox().is_none()
            && self.observed.runs.iter().any(|run| run.state != State::Unstarted);
        self.is_deleted()
            || is_terminal(self.pod)
            || self.has_expired()
            || lost_its_only_sandbox
            || containers(self.spec).any(init_failed)
            || self.spec.containers.iter().all(|container| is_done(container, Role::Main).is_some())
    }

    fn never_restarts(&self) -> bool {
        self.spec.restart_policy.as_deref() == Some("Never")
    }

    /// Whether another run follows `ended`, if the pod goes on.
    pub fn restarts(&self, container: &Container, role: Role, ended: &Run) -> bool {
        let was_stopped = self.memory.deadlines.contains_key(&ended.id);
        match (role, self.spec.restart_policy.as_deref()) {
            (Role::Sidecar, _) | (Role::Main, None | Some("Always")) => true,
            _ if self.never_restarts() => was_stopped && is_outdated(container, ended),
            _ => was_stopped || !ended.succeeded(),
        }
    }

    /// Whether a run belongs to the newest sandbox. Init containers run again in each.
    pub fn is_current(&self, run: &Run) -> bool {
        self.observed.sandboxes.first().is_none_or(|sandbox| run.is_in(sandbox))
    }

    /// How many init containers have had their turn in the newest sandbox.
    pub fn init_progress(&self) -> usize {
        let total = self.spec.init_containers.as_ref().map_or(0, Vec::len);
        let reached = containers(self.spec).enumerate().filter_map(|(index, (container, role))| {
            let run = self.observed.last(&container.name).filter(|run| self.is_current(run))?;
            let passed = if role == Role::Init { run.succeeded() } else { self.has_started(container, run) };
            Some(index + usize::from(passed))
        });
        reached.last().unwrap_or(0).min(total)
    }

    /// What a probe last said. After a restart, the pod's status stands in until it has said something new.
    pub fn verdict(&self, run: &Run, kind: ProbeKind) -> Option<bool> {
        if let Some((passes, _)) = self.memory.verdicts.get(&(run.id.clone(), kind)) {
            return Some(*passes);
        }
        let status = reported(self.pod).find(|status| status.container_id.as_deref().map(bare_id) == Some(&run.id));
        match kind {
            ProbeKind::Startup => status.and_then(|status| status.started).filter(|started| *started),
            ProbeKind::Readiness => Some(status.is_some_and(|status| status.ready)),
            ProbeKind::Liveness => Some(true),
        }
    }

    fn passes(&self, container: &Container, run: &Run, kind: ProbeKind) -> bool {
        kind.of(container).is_none() || self.verdict(run, kind) == Some(true)
    }

    pub fn has_started(&self, container: &Container, run: &Run) -> bool {
        matches!(run.state, State::Running { .. }) && self.passes(container, run, ProbeKind::Startup)
    }

    pub fn is_ready(&self, container: &Container, run: &Run) -> bool {
        self.has_started(container, run)
            && self.passes(container, run, ProbeKind::Readiness)
            && self.observed.sandbox().is_some_and(|sandbox| run.is_in(sandbox))
    }
}

/// Whether the spec now names another image than `run` was made from.
pub fn is_outdated(container: &Container, run: &Run) -> bool {
    run.asked_image.is_some() && run.asked_image != container.image
}
