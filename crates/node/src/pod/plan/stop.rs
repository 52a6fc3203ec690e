//! Stopping containers, and clearing away what a pod leaves.

use coracle_api::pod::is_terminal;
use jiff::Timestamp;

use super::{Cleanup, Job, Planner, Step, Stopping};
use crate::pod::LAST_GRACE;
use crate::pod::action::Hook;
use crate::pod::memory::Subject;
use crate::pod::observed::{Run, Sandbox, State};
use crate::pod::probe::ProbeKind;
use crate::pod::situation::{Role, Situation, container, containers, seconds_after};

/// The current run and, for `kubectl logs --previous`, the one before.
const RUNS_KEPT: usize = 2;

impl Planner<'_> {
    /// Clears away old runs, and the sandboxes that are dead or superseded.
    pub(super) fn clear_away(&mut self) {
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

    /// When a container that is told to stop now gets killed.
    pub(super) fn after_grace(&self, own: Option<i64>) -> Timestamp {
        let of_pod = self.at.pod.metadata.deletion_grace_period_seconds.or(own);
        let seconds = of_pod.or(self.at.spec.termination_grace_period_seconds).unwrap_or(30);
        let most = if self.at.gone || self.at.is_cast_out() { LAST_GRACE } else { i64::MAX };
        seconds_after(self.at.now, seconds.clamp(1, most))
    }

    /// The preStop hook comes first, and counts against the grace. A deadline that has been set only ever comes closer.
    pub(super) fn stop(&mut self, run: &Run, deadline: Timestamp, why: String) {
        let (memory, id) = (self.at.memory, run.id.clone());
        let mut deadline = memory.deadlines.get(&id).map_or(deadline, |set| deadline.min(*set));
        self.plan.stopping.push(Stopping { id: id.clone(), container: run.name.clone(), deadline, why });
        if let Some(hook) = self.pre_stop(run) {
            if !self.is_due(deadline) {
                return self.plan.jobs.extend([Job::AwaitRun { id, pid: run.pid }, hook]);
            }
            deadline = seconds_after(deadline, LAST_GRACE);
        }
        if self.may_try(&Subject::Stop(id.clone())) {
            self.plan.jobs.insert(Job::Stop { id, deadline });
        }
    }

    /// The run's preStop hook, unless that has ended.
    fn pre_stop(&self, run: &Run) -> Option<Job> {
        let (id, hook) = (run.id.clone(), Hook::PreStop);
        let has_hook = container(self.at.spec, &run.name).is_some_and(|(it, _)| hook.of(&it).is_some());
        let is_due = has_hook && run.state != State::Unknown && !self.at.memory.hooks.contains_key(&(id.clone(), hook));
        is_due.then(|| Job::Hook { id, container: run.name.clone(), hook })
    }

    pub(super) fn wind_down(&mut self) {
        let Situation { spec, observed, memory, now, .. } = self.at;
        let stopping = |run: &Run| format!("Stopping container {}", run.name);
        let live = || observed.runs.iter().filter(|run| run.is_live());
        if live().next().is_none() {
            return self.clean_up();
        }
        let mut sidecars = Vec::new();
        for (container, role) in containers(spec) {
            let Some(run) = live().find(|run| run.name == container.name) else { continue };
            // Whether a terminating pod still serves decides whether it may get traffic.
            let probes = if self.at.has_started(container, run) { &[ProbeKind::Readiness][..] } else { &[] };
            self.watch(container, run, probes);
            sidecars.extend((role == Role::Sidecar).then_some(run));
        }
        let others = Vec::from_iter(live().filter(|run| sidecars.iter().all(|sidecar| sidecar.id != run.id)));
        others.iter().for_each(|run| self.stop(run, self.after_grace(None), stopping(run)));

        // Sidecars go last, in the reverse of their order, and in what is left of the pod's grace.
        if let Some(run) = sidecars.pop_if(|_| others.is_empty()) {
            let latest = containers(spec).filter_map(|(container, _)| observed.last(&container.name));
            let left = latest.filter_map(|run| memory.deadlines.get(&run.id)).max();
            let left = left.map_or(Timestamp::MAX, |left| seconds_after(now, LAST_GRACE).max(*left));
            self.stop(run, self.after_grace(None).min(left), stopping(run));
        }
        // Their hooks do not wait for that: a proxy drains while the application ends.
        let hooks = Vec::from_iter(sidecars.iter().filter_map(|run| self.pre_stop(run)));
        self.plan.jobs.extend(hooks);
        self.refresh_volumes();
    }

    /// Nothing runs any more.
    fn clean_up(&mut self) {
        let Situation { pod, gone, observed, memory, .. } = self.at;
        observed.sandboxes.iter().for_each(|sandbox| self.stop_sandbox(sandbox));
        // The runs are the evidence for the final status, so they stay until that has been reported.
        if !(gone || is_terminal(pod)) || observed.sandboxes.iter().any(|it| !memory.stopped_sandboxes.contains(&it.id))
        {
            return;
        }
        if !memory.torn_down && self.may_try(&Subject::TearDown) {
            self.plan.jobs.insert(Job::TearDown);
        }
        if !self.at.is_deleted() && !memory.sheds {
            return;
        }
        if let Some(run) = observed.runs.iter().find(|run| run.sandbox.is_some() && !self.at.is_deleted()) {
            self.propose(Step::Clean(Cleanup::RemoveRun { id: run.id.clone() }));
        } else if let Some(sandbox) = observed.sandboxes.first() {
            self.propose(Step::Clean(Cleanup::RemoveSandbox { id: sandbox.id.clone() }));
        } else if self.at.is_deleted() && memory.torn_down {
            self.propose(Step::Clean(Cleanup::Release));
        }
    }
}
