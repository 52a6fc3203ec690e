//! One pod's loop: look, decide, act and report, then sleep until something happens.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use coracle_api::pod::is_terminal;
use coracle_client::Key;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Pod, PodSpec, PodStatus};
use tokio::sync::watch;

use super::events::Events;
use super::files::Files;
use super::jobs::Jobs;
use super::memory::Memory;
use super::observed::Observed;
use super::plan::{Cleanup, Plan, Step, Waiting, plan};
use super::situation::Situation;
use super::{Context, status, steps, uid, unsupported};
use crate::backoff::Backoff;

/// Exits are noticed as they happen. This only catches what someone has done to the runtime behind the node's back.
const RESYNC: Duration = Duration::from_secs(600);
/// A silent API server must not keep a pod from being restarted.
const REPORT_PATIENCE: Duration = Duration::from_secs(10);

/// The last that the API server has said of a pod.
pub struct Latest {
    pub pod: Arc<Pod>,
    pub gone: bool,
}

/// A pod, with all that acting on it takes. Jobs keep a copy.
#[derive(Clone)]
pub struct Target {
    pub context: Arc<Context>,
    pub pod: Arc<Pod>,
    pub files: Files,
}

impl Target {
    /// A pod that is known only from what it left behind has an empty spec.
    pub fn spec(&self) -> &PodSpec {
        static EMPTY: LazyLock<PodSpec> = LazyLock::new(PodSpec::default);
        self.pod.spec.as_ref().unwrap_or(&EMPTY)
    }

    pub fn events(&self) -> Events<'_> {
        Events { recorder: &self.context.recorder, pod: &self.pod }
    }
}

pub struct Worker {
    target: Target,
    gone: bool,
    inbox: watch::Receiver<Latest>,
    observed: watch::Sender<Observed>,
    runtime_outage: watch::Receiver<Option<String>>,
    memory: Memory,
    jobs: Jobs,
    /// What users have been told by events.
    announced: BTreeMap<String, Waiting>,
    warned: Option<String>,
    /// How many rounds in a row could not look or report.
    failures: u32,
}

enum Next {
    Again,
    SleepUntil(Timestamp),
    Released,
}

impl Worker {
    pub fn new(context: Arc<Context>, inbox: watch::Receiver<Latest>, observed: watch::Sender<Observed>) -> Box<Self> {
        let pod = inbox.borrow().pod.clone();
        let files = Files::new(&context.runtime.config.data_dir, &pod);
        Box::new(Self {
            runtime_outage: context.runtime.outage.subscribe(),
            target: Target { context, pod, files },
            gone: false,
            inbox,
            observed,
            memory: Memory::default(),
            jobs: Jobs::default(),
            announced: BTreeMap::new(),
            warned: None,
            failures: 0,
        })
    }

    /// Returns once the pod has left both this host and the API server.
    pub async fn run(mut self: Box<Self>) {
        loop {
            // Boxed, so that a worker at rest does not hold the room that a round needs.
            match Box::pin(self.round()).await {
                Next::Again => {}
                Next::SleepUntil(deadline) => self.sleep(deadline).await,
                Next::Released => break,
            }
        }
        self.inbox.wait_for(|latest| latest.gone).await.ok();
    }

    async fn sleep(&mut self, deadline: Timestamp) {
        let clock = self.target.context.clock;
        loop {
            tokio::select! {
                biased;
                Ok(()) = self.inbox.changed() => if self.read_inbox() { return },
                done = self.jobs.next() => return done.record(&mut self.memory, clock.now()),
                Ok(()) = self.runtime_outage.changed() => return,
                () = clock.sleep_until(deadline) => return,
            }
        }
    }

    /// Whether there was news. The informer lags behind the answers to our own writes.
    fn read_inbox(&mut self) -> bool {
        let latest = self.inbox.borrow_and_update();
        let version = |pod: &Pod| pod.metadata.resource_version.clone().map(|number| (number.len(), number));
        let newer = version(&latest.pod) > version(&self.target.pod);
        if newer {
            self.target.pod = latest.pod.clone();
        }
        std::mem::replace(&mut self.gone, latest.gone) != latest.gone || newer
    }

    async fn round(&mut self) -> Next {
        let Target { context, pod, files } = self.target.clone();
        let before = self.observed.borrow().clone();
        let mut observed = match before.refresh(&context.runtime.cri, uid(&pod), &files).await {
            Ok(observed) => observed,
            Err(error) => return self.retry(None, &format!("cannot look at it in the runtime: {error}")),
        };
        self.read_inbox();
        let target = self.target.clone();
        observed.recall(&target.pod);
        self.observed.send_replace(observed.clone());
        self.memory.prune(&observed);

        let (pod, now) = (&*target.pod, context.clock.now());
        let at =
            Situation { pod, spec: target.spec(), gone: self.gone, observed: &observed, memory: &self.memory, now };
        let plan = plan(at);
        let status = (!self.gone && !is_terminal(pod)).then(|| status::status(at, &plan.waiting, &context.facts));
        let status = status.filter(|status| is_news(status, pod, plan.step.as_ref()));
        let pod_ip = status::pod_ip(at, &context.facts).unwrap_or_default();
        self.announce(&plan);
        self.jobs.align(plan.jobs, &target, &pod_ip, &mut self.memory);

        let report = async { Some(report(&target, status?).await) };
        let step =
            async { Some(steps::take(plan.step.as_ref()?, &target, &observed, &pod_ip, &mut self.memory).await) };
        let (reported, succeeded) = tokio::join!(biased; report, step);
        let mut next = Next::SleepUntil(plan.wake_at.unwrap_or(Timestamp::MAX).min(now + RESYNC));
        match reported {
            None => self.failures = 0,
            Some(Ok(pod)) => {
                // Of all that is reported, only these bear on the plan.
                if is_terminal(&pod) || target.spec().active_deadline_seconds.is_some() {
                    next = Next::Again;
                }
                (self.failures, self.target.pod) = (0, pod);
            }
            // The version that won is on its way.
            Some(Err(error)) if error.is_conflict() || error.is_not_found() => {}
            Some(Err(error)) => next = self.retry(plan.wake_at, &format!("cannot report its status: {error}")),
        }
        match succeeded {
            Some(true) if plan.step == Some(Step::Clean(Cleanup::Release)) => Next::Released,
            Some(_) => Next::Again,
            None => next,
        }
    }

    fn retry(&mut self, at_latest: Option<Timestamp>, why: &str) -> Next {
        if self.failures == 0 {
            tracing::warn!("pod {}: {why}", Key::of(&*self.target.pod));
        }
        self.failures = self.failures.saturating_add(1);
        let retry_at = self.target.context.clock.now() + Backoff::RETRY.after(self.failures);
        Next::SleepUntil(at_latest.map_or(retry_at, |other| other.min(retry_at)))
    }

    fn announce(&mut self, plan: &Plan) {
        let events = self.target.events();
        for (container, waiting) in plan.waiting.iter().filter(|(name, now)| self.announced.get(*name) != Some(now)) {
            events.waiting(container, waiting);
        }
        self.announced.clone_from(&plan.waiting);
        let warning = unsupported::warning(self.target.spec()).filter(|_| !is_terminal(&self.target.pod));
        if let Some(new) = warning.as_ref().filter(|_| warning != self.warned) {
            events.warning(None, "NotSupported", new.clone());
        }
        self.warned = warning;
    }
}

/// Every report costs a write and wakes the controllers, so a pod that is coming up skips those between its first and
/// the one after its containers have been started.
fn is_news(status: &PodStatus, pod: &Pod, step: Option<&Step>) -> bool {
    let Some(before) = &pod.status else { return true };
    let is_coming_up = status.phase.as_deref() == Some("Pending")
        && before.start_time.is_some()
        && matches!(step, Some(Step::FindImage { .. } | Step::Start { .. }));
    status != before && !is_coming_up
}

/// The write names the version that the status was computed from, so it undoes nobody else's.
async fn report(target: &Target, status: PodStatus) -> coracle_client::Result<Arc<Pod>> {
    let pod =
        Box::new(Pod { metadata: target.pod.metadata.clone(), spec: target.pod.spec.clone(), status: Some(status) });
    let key = Key::of(&*pod);
    let pods = target.context.client.core_v1().pods(key.namespace()).timeout(REPORT_PATIENCE);
    let mut written = pods.status().update(&pod).await?;
    written.metadata.managed_fields = None;
    Ok(Arc::new(written))
}
