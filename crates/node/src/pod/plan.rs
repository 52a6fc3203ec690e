//! Decides what to do about a pod next. Pure.
//!
//! A plan has at most one quick [`Step`], after which the worker looks and plans again, and the set of slow [`Job`]s
//! that should be under way. So nothing slow holds up a deletion, and a job that is no longer wanted simply ends.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use coracle_api::pod::is_terminal;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Container;

use super::memory::{Image, Subject};
use super::observed::{Run, Sandbox, State};
use super::probe::ProbeKind;
use super::situation::{Role, Situation, containers, describe, is_outdated, seconds_after};
use super::unsupported;
use crate::backoff::Backoff;
use crate::image::reference;

/// A container that has run this long did not crash.
const STABLE_AFTER: Duration = Duration::from_secs(600);
/// How long a failed pull shows as `ErrImagePull` before it shows as `ImagePullBackOff`.
const PULL_ERROR_SHOWN: Duration = Duration::from_secs(2);
/// How often a pod that lacks its image looks whether it has been imported. CRI has no event for that.
const IMAGE_RECHECK: Duration = Duration::from_secs(3);
/// The seconds that a container gets when its pod has none left to give.
const LAST_GRACE: i64 = 2;
/// The current run and, for `kubectl logs --previous`, the one before.
const RUNS_KEPT: usize = 2;

#[derive(Debug, Default, PartialEq)]
pub struct Plan {
    pub step: Option<Step>,
    pub jobs: BTreeSet<Job>,
    /// By container: what holds it up.
    pub waiting: BTreeMap<String, Waiting>,
    /// When the passing of time alone changes the plan.
    pub wake_at: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    RunSandbox { attempt: u32 },
    FindImage { container: String },
    Start { container: String, attempt: u32, crashes: u32 },
    Clean(Cleanup),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Cleanup {
    RemoveRun {
        id: String,
    },
    StopSandbox {
        id: String,
    },
    RemoveSandbox {
        id: String,
    },
    /// Nothing of the pod is left in the runtime: remove its files, and let the API server forget it.
    Release,
}

impl Step {
    /// Whose back-off the step is under.
    pub fn subject(&self) -> Subject {
        match self {
            Self::RunSandbox { .. } => Subject::Sandbox,
            Self::FindImage { container } | Self::Start { container, .. } => Subject::Start(container.clone()),
            Self::Clean(_) => Subject::Cleanup,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Job {
    Pull {
        container: String,
        image: String,
    },
    Stop {
        id: String,
        container: String,
        deadline: Timestamp,
        why: String,
    },
    /// Probes from `from` on, until the verdict is no longer `verdict`.
    Probe {
        id: String,
        container: String,
        kind: ProbeKind,
        verdict: Option<bool>,
        from: Timestamp,
    },
    AwaitRun {
        id: String,
        pid: Option<i32>,
    },
    AwaitSandbox {
        id: String,
        pid: Option<i32>,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub struct Waiting {
    pub reason: &'static str,
    pub message: String,
}

pub fn plan(situation: Situation) -> Plan {
    let mut planner = Planner { at: situation, plan: Plan::default(), holding: false };
    if situation.is_over() {
        planner.wind_down();
    } else {
        planner.keep_running();
    }
    planner.plan
}

struct Planner<'a> {
    at: Situation<'a>,
    plan: Plan,
    /// Containers start in order, so one whose image is on its way holds back those after it.
    holding: bool,
}

impl Planner<'_> {
    /// Whether `time` has come. If not, the worker is woken then.
    fn is_due(&mut self, time: Timestamp) -> bool {
        if time > self.at.now {
            self.plan.wake_at = Some(self.plan.wake_at.map_or(time, |other| other.min(time)));
        }
        time <= self.at.now
    }

    fn may_try(&mut self, subject: &Subject) -> bool {
        self.at.memory.setbacks.get(subject).is_none_or(|setback| self.is_due(setback.retry_at))
    }

    /// The first step that is proposed, and not backing off, is the one taken.
    fn propose(&mut self, step: Step) {
        if self.may_try(&step.subject()) {
            self.plan.step.get_or_insert(step);
        }
    }

    fn wait(&mut self, container: &Container, reason: &'static str, message: String) {
        self.plan.waiting.insert(container.name.clone(), Waiting { reason, message });
    }

    fn wait_all(&mut self, reason: &'static str, message: &str) {
        containers(self.at.spec).for_each(|(container, _)| self.wait(container, reason, message.into()));
    }

    fn keep_running(&mut self) {
        let Situation { spec, observed, memory, .. } = self.at;
        if let Some(expiry) = self.at.expiry() {
            self.is_due(expiry);
        }
        self.clear_away();
        let Some(sandbox) = observed.sandbox() else {
            if let Some(refusal) = unsupported::refusal(spec) {
                return self.wait_all("CreateContainerConfigError", &refusal);
            }
            if let Some(setback) = memory.setbacks.get(&Subject::Sandbox) {
                self.wait_all(setback.reason, &setback.message);
            }
            if observed.sandboxes.iter().all(|old| memory.stopped_sandboxes.contains(&old.id)) {
                let attempt = observed.sandboxes.first().map_or(0, |old| old.attempt + 1);
                self.propose(Step::RunSandbox { attempt });
            }
            return;
        };
        self.plan.jobs.insert(Job::AwaitSandbox { id: sandbox.id.clone(), pid: sandbox.pid });

        let turn = self.at.init_progress();
        let initialized = turn == spec.init_containers.as_ref().map_or(0, Vec::len);
        for (index, (container, role)) in containers(spec).enumerate() {
            let wanted = match role {
                Role::Init => index == turn,
                Role::Sidecar => index <= turn,
                Role::Main => initialized,
            };
            match observed.last(&container.name) {
                Some(run) if run.is_live() && run.is_in(sandbox) => self.tend(container, run),
                Some(run) if run.is_live() => {}
                Some(run) if role == Role::Main && !self.at.restarts(container, role, run) => {}
                last if wanted => self.bring_up(container, last),
                _ => {}
            }
        }
    }

    /// Clears away old runs, and the sandboxes that are dead or superseded.
    fn clear_away(&mut self) {
        let Situation { observed, memory, .. } = self.at;
        for run in observed.runs.iter().filter(|run| run.sandbox.is_some()) {
            let is_old = observed.runs_of(&run.name).skip(RUNS_KEPT).any(|old| old.id == run.id);
            if run.state == State::Unstarted || (is_old && !run.is_live()) {
                self.propose(Step::Clean(Cleanup::RemoveRun { id: run.id.clone() }));
            } else if run.is_live() && !observed.sandbox().is_some_and(|sandbox| run.is_in(sandbox)) {
                self.stop(run, self.after_grace(None), format!("Container {} has lost its sandbox", run.name));
            }
        }
        for sandbox in observed.sandboxes.iter().skip(usize::from(observed.sandbox().is_some())) {
            let mut runs = observed.runs.iter().filter(|run| run.is_in(sandbox)).peekable();
            if memory.stopped_sandboxes.contains(&sandbox.id) && runs.peek().is_none() {
                self.propose(Step::Clean(Cleanup::RemoveSandbox { id: sandbox.id.clone() }));
            } else if !runs.any(Run::is_live) {
                self.stop_sandbox(sandbox);
            }
        }
    }

    fn stop_sandbox(&mut self, sandbox: &Sandbox) {
        if !self.at.memory.stopped_sandboxes.contains(&sandbox.id) {
            self.propose(Step::Clean(Cleanup::StopSandbox { id: sandbox.id.clone() }));
        }
    }

    /// Watches a live container, or stops it if it must be replaced.
    fn tend(&mut self, container: &Container, run: &Run) {
        let name = &container.name;
        let failed = |kind: &ProbeKind| self.at.verdict(run, *kind) == Some(false);
        if let Some(kind) = [ProbeKind::Startup, ProbeKind::Liveness].into_iter().find(failed) {
            let grace = kind.of(container).and_then(|probe| probe.termination_grace_period_seconds);
            let why =
                format!("Container {name} failed {} probe, will be restarted", format!("{kind:?}").to_lowercase());
            self.stop(run, self.after_grace(grace), why);
        } else if is_outdated(container, run) {
            self.stop(run, self.after_grace(None), format!("Container {name} definition changed, will be restarted"));
        } else if run.state == State::Unknown {
            self.stop(run, self.after_grace(None), format!("Container {name} is in an unknown state"));
        } else if self.at.has_started(container, run) {
            self.watch(container, run, &[ProbeKind::Readiness, ProbeKind::Liveness]);
        } else {
            self.watch(container, run, &[ProbeKind::Startup]);
        }
    }

    fn watch(&mut self, container: &Container, run: &Run, probes: &[ProbeKind]) {
        let State::Running { since } = run.state else { return };
        self.plan.jobs.insert(Job::AwaitRun { id: run.id.clone(), pid: run.pid });
        for (kind, probe) in probes.iter().filter_map(|kind| Some((*kind, kind.of(container)?))) {
            let from = match self.at.memory.verdicts.get(&(run.id.clone(), kind)) {
                Some((_, changed)) => seconds_after(*changed, probe.period_seconds.unwrap_or(10).into()),
                None => seconds_after(since, probe.initial_delay_seconds.unwrap_or(0).into()),
            };
            let (id, container, verdict) = (run.id.clone(), container.name.clone(), self.at.verdict(run, kind));
            self.plan.jobs.insert(Job::Probe { id, container, kind, verdict, from });
        }
    }

    fn bring_up(&mut self, container: &Container, last: Option<&Run>) {
        let name = &container.name;
        let mut crashes = 0;
        if let Some(run) = last.filter(|run| self.at.is_current(run) && !is_outdated(container, run))
            && let Some(exit) = run.exit()
            && let Some(finished) = exit.finished
        {
            let was_stable = exit.started.is_some_and(|started| started + STABLE_AFTER <= finished);
            let earlier = if was_stable { 0 } else { run.crashes };
            let delay = Backoff::CRASH.after(earlier);
            if !delay.is_zero() && !self.is_due(finished + delay) {
                let message = format!(
                    "back-off {} restarting failed container={name} pod={}",
                    go_duration(delay),
                    describe(self.at.pod)
                );
                return self.wait(container, "CrashLoopBackOff", message);
            }
            crashes = earlier.saturating_add(1);
        }

        let subject = Subject::Start(name.clone());
        if let Some(setback) = self.at.memory.setbacks.get(&subject) {
            self.wait(container, setback.reason, setback.message.clone());
        }
        if self.may_try(&subject) && self.obtain_image(container) && !self.holding {
            let attempt = last.map_or(0, |run| run.attempt + 1);
            self.propose(Step::Start { container: name.clone(), attempt, crashes });
        }
    }

    /// Whether the container's image is there as its policy demands. If not, works towards that.
    fn obtain_image(&mut self, container: &Container) -> bool {
        let (name, image) = (container.name.clone(), container.image.clone().unwrap_or_default());
        if let Err(why) = reference::normalize(&image) {
            self.wait(container, "InvalidImageName", format!("Failed to apply default image tag {image:?}: {why}"));
            return false;
        }
        let policy = container.image_pull_policy.as_deref().unwrap_or("IfNotPresent");
        let (pull, find) = (Subject::Pull(image.clone()), Step::FindImage { container: name.clone() });
        let failed = self.at.memory.setbacks.get(&pull);
        match self.at.memory.images.get(&(name.clone(), image.clone())) {
            Some(Image::Present(_)) => return true,
            _ if policy == "Always" => {}
            None => {
                self.propose(find);
                return false;
            }
            Some(Image::Absent { checked }) => {
                if (failed.is_some() || policy == "Never") && self.is_due(*checked + IMAGE_RECHECK) {
                    self.propose(find);
                }
            }
        }
        if policy == "Never" {
            let message = format!("Container image {image:?} is not present with pull policy of Never");
            self.wait(container, "ErrImageNeverPull", message);
            return false;
        }
        match failed {
            Some(failed) if self.is_due(failed.at + PULL_ERROR_SHOWN) => {
                let message = format!("Back-off pulling image {image:?}: {}: {}", failed.reason, failed.message);
                self.wait(container, "ImagePullBackOff", message);
            }
            Some(failed) => self.wait(container, failed.reason, failed.message.clone()),
            None => self.holding = true,
        }
        if self.may_try(&pull) {
            self.plan.jobs.insert(Job::Pull { container: name, image });
        }
        false
    }

    /// When a container that is told to stop now gets killed.
    fn after_grace(&self, own: Option<i64>) -> Timestamp {
        let seconds = (self.at.gone.then_some(LAST_GRACE))
            .or(self.at.pod.metadata.deletion_grace_period_seconds)
            .or(own)
            .or(self.at.spec.termination_grace_period_seconds);
        seconds_after(self.at.now, seconds.unwrap_or(30).max(1))
    }

    /// A deadline that has been set only ever comes closer.
    fn stop(&mut self, run: &Run, deadline: Timestamp, why: String) {
        let deadline = self.at.memory.deadlines.get(&run.id).map_or(deadline, |set| deadline.min(*set));
        if self.may_try(&Subject::Stop(run.id.clone())) {
            self.plan.jobs.insert(Job::Stop { id: run.id.clone(), container: run.name.clone(), deadline, why });
        }
    }

    fn wind_down(&mut self) {
        let Situation { pod, spec, gone, observed, memory, now } = self.at;
        let stopping = |run: &Run| format!("Stopping container {}", run.name);
        let live = || observed.runs.iter().filter(|run| run.is_live());
        let sidecars: Vec<_> = (containers(spec).filter(|(_, role)| *role == Role::Sidecar))
            .filter_map(|(container, _)| Some((container, live().find(|run| run.name == container.name)?)))
            .collect();
        let others: Vec<_> = live().filter(|run| sidecars.iter().all(|(_, sidecar)| sidecar.id != run.id)).collect();
        others.iter().for_each(|run| self.stop(run, self.after_grace(None), stopping(run)));

        // Sidecars go last, in the reverse of their order, and in what is left of the pod's grace.
        for (index, (container, run)) in sidecars.iter().rev().enumerate() {
            if index == 0 && others.is_empty() {
                let latest = containers(spec).filter_map(|(container, _)| observed.last(&container.name));
                let left = latest.filter_map(|run| memory.deadlines.get(&run.id)).max();
                let left = left.map_or(Timestamp::MAX, |left| seconds_after(now, LAST_GRACE).max(*left));
                self.stop(run, self.after_grace(None).min(left), stopping(run));
            } else {
                self.watch(container, run, &[]);
            }
        }
        if live().next().is_some() {
            return;
        }

        observed.sandboxes.iter().for_each(|sandbox| self.stop_sandbox(sandbox));
        // The runs are the evidence for the final status, so they stay until that has been reported.
        if self.at.is_deleted() && (gone || is_terminal(pod)) {
            let remove = observed.sandboxes.first().map(|sandbox| Cleanup::RemoveSandbox { id: sandbox.id.clone() });
            self.propose(Step::Clean(remove.unwrap_or(Cleanup::Release)));
        }
    }
}

fn go_duration(delay: Duration) -> String {
    match (delay.as_secs() / 60, delay.as_secs() % 60) {
        (0, seconds) => format!("{seconds}s"),
        (minutes, seconds) => format!("{minutes}m{seconds}s"),
    }
}
