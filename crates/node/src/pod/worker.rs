//! One pod's loop: look, decide, act and report, then sleep until something happens.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::ops::Range;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use coracle_api::pod::{is_ready, is_terminal};
use coracle_client::Key;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Pod, PodSpec, PodStatus};
use tokio::sync::watch;

use super::config::Placed;
use super::events::Events;
use super::files::Files;
use super::jobs::Jobs;
use super::memory::{EVICTED, Ending, Memory};
use super::observed::Observed;
use super::plan::{Cleanup, Plan, Step, Stopping, Waiting, plan};
use super::situation::Situation;
use super::sources::Sources;
use super::steps::Steps;
use super::{Context, Order, status, uid};
use crate::backoff::Backoff;

/// Exits are noticed as they happen. This only catches what someone has done to the runtime behind the node's back.
const RESYNC: Duration = Duration::from_secs(600);
/// A silent API server must not keep a pod from being restarted.
const REPORT_PATIENCE: Duration = Duration::from_secs(10);
/// Clients that change an image go on to read and write the pod, and count on a kubelet's pace in answering the change.
const AFTER_NEW_IMAGE: Duration = Duration::from_secs(1);

/// The last that the API server has said of a pod, and what the node wants of it.
pub struct Latest {
    pub pod: Arc<Pod>,
    pub gone: bool,
    pub order: Option<Order>,
}

/// A pod, with all that acting on it takes. Jobs keep a copy.
#[derive(Clone)]
pub struct Target {
    pub context: Arc<Context>,
    pub pod: Arc<Pod>,
    pub files: Files,
    pub sources: Arc<Sources>,
    /// Set once the network has been waited for, so that sidecars, which stop one by one, do not wait again.
    pub drained: Arc<tokio::sync::OnceCell<()>>,
}

impl Target {
    /// A pod that is known only from what it left behind has an empty spec.
    pub fn spec(&self) -> &PodSpec {
        static EMPTY: LazyLock<PodSpec> = LazyLock::new(PodSpec::default);
        self.pod.spec.as_ref().unwrap_or(&EMPTY)
    }

    pub fn placed<'a>(&'a self, spec: &'a PodSpec) -> Placed<'a> {
        Placed { pod: &self.pod, spec, node: &self.context.facts }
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
    address: watch::Receiver<Ipv4Addr>,
    memory: Memory,
    jobs: Jobs,
    /// What users have been told by events.
    announced: BTreeMap<String, Waiting>,
    /// How many rounds in a row could not look or report.
    failures: u32,
    lull: Lull,
}

/// The time in which a pod whose image was changed is left alone. Further changes in it cost no further restart.
#[derive(Default)]
struct Lull(Option<Range<Timestamp>>);

impl Lull {
    fn notice(&mut self, old: &Pod, new: &Pod, now: Timestamp) {
        let [before, after] = [old, new].map(|pod| pod.spec.iter().flat_map(|it| &it.containers).map(|it| &it.image));
        if is_ready(old) && !before.eq(after) && self.end(new, now).is_none() {
            self.0 = Some(now..now + AFTER_NEW_IMAGE);
        }
    }

    /// `None` once it is over. A deletion does not wait.
    fn end(&self, pod: &Pod, now: Timestamp) -> Option<Timestamp> {
        Some(self.0.as_ref().filter(|time| time.contains(&now) && pod.metadata.deletion_timestamp.is_none())?.end)
    }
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
        let sources = Arc::new(Sources::new(context.watches.clone(), Key::of(&*pod).namespace().into()));
        Box::new(Self {
            address: context.facts.address.clone(),
            runtime_outage: context.runtime.outage.subscribe(),
            target: Target { context, pod, files, sources, drained: Arc::default() },
            gone: false,
            inbox,
            observed,
            memory: Memory::default(),
            jobs: Jobs::default(),
            announced: BTreeMap::new(),
            failures: 0,
            lull: Lull::default(),
        })
    }

    /// Returns once the pod has left both this host and the API server.
    pub async fn run(mut self: Box<Self>) {
        let Target { context, pod, .. } = self.target.clone();
        if let Some(refusal) = Box::pin(context.admission.admit(&pod, &context.client)).await {
            self.end(refusal);
        }
        drop(pod);
        loop {
            // Boxed, so that a worker at rest does not hold the room that a round needs.
            match Box::pin(self.round()).await {
                Next::Again => {}
                Next::SleepUntil(deadline) => self.sleep(deadline).await,
                Next::Released => break,
            }
        }
        context.admission.forget(uid(&self.target.pod));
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
                Ok(()) = self.address.changed() => return,
                () = self.target.sources.changed() => {
                    return self.memory.sources_changed(self.target.spec().image_pull_secrets.is_some());
                }
                () = clock.jumped() => return self.memory.setbacks.values_mut().for_each(|it| it.retry_at = Timestamp::MIN),
                () = clock.sleep_until(deadline) => return,
            }
        }
    }

    /// Whether there was news. The informer lags behind the answers to our own writes.
    fn read_inbox(&mut self) -> bool {
        let (pod, gone, order) = {
            let latest = self.inbox.borrow_and_update();
            (latest.pod.clone(), latest.gone, latest.order.clone())
        };
        let version = |pod: &Pod| pod.metadata.resource_version.clone().map(|number| (number.len(), number));
        let age = version(&pod).cmp(&version(&self.target.pod));
        // Of two copies of one version, the informer's is kept in any case.
        if age.is_ge() {
            let (old, new) = (&self.target.pod.metadata, &pod.metadata);
            if (&old.labels, &old.annotations) != (&new.labels, &new.annotations) {
                self.memory.sources_changed(false);
            }
            self.lull.notice(&self.target.pod, &pod, self.target.context.clock.now());
            self.target.pod = pod;
        }
        let is_ordered = order.is_some() && !self.memory.sheds;
        self.memory.sheds |= is_ordered;
        if let Some(Order::Evict(message)) = order.filter(|_| is_ordered && !is_terminal(&self.target.pod)) {
            self.end(Ending { reason: EVICTED.into(), message });
        }
        std::mem::replace(&mut self.gone, gone) != gone || age.is_gt() || is_ordered
    }

    fn end(&mut self, ending: Ending) {
        self.target.events().warning(None, &ending.reason, ending.message.clone());
        self.memory.ending = Some(ending);
    }

    async fn round(&mut self) -> Next {
        let Target { context, pod, files, .. } = self.target.clone();
        let before = self.observed.borrow().clone();
        let mut observed = match before.refresh(&context.runtime.cri, &pod, &files).await {
            Ok(observed) => observed,
            Err(error) => return self.retry(None, &format!("cannot look at it in the runtime: {error}")),
        };
        self.read_inbox();
        if let Some(end) = self.lull.end(&self.target.pod, context.clock.now()).filter(|_| !self.gone) {
            return Next::SleepUntil(end);
        }
        let target = self.target.clone();
        observed.recall(&target.pod);
        self.observed.send_replace(observed.clone());
        self.jobs.harvest(&mut self.memory, context.clock.now());
        self.memory.prune(&observed);

        let (pod, now) = (&*target.pod, context.clock.now());
        let at =
            Situation { pod, spec: target.spec(), gone: self.gone, observed: &observed, memory: &self.memory, now };
        let plan = plan(at);
        let status = (!self.gone && !is_terminal(pod)).then(|| status::status(at, &plan.waiting, &context.facts));
        let status = status.filter(|status| is_news(status, pod, plan.step.as_ref()));
        let pod_ip = status::pod_ip(at, &context.facts).unwrap_or_default();
        self.announce(&plan);
        self.jobs.align(plan.jobs, &target, &pod_ip);

        let report = async { Some(report(&target, status?).await) };
        let steps = Steps { target: &target, observed: &observed, pod_ip: &pod_ip, memory: &mut self.memory };
        let step = async { Some(steps.take(plan.step.as_ref()?).await) };
        let (reported, succeeded) = tokio::join!(biased; report, step);
        let mut next = Next::SleepUntil(plan.wake_at.unwrap_or(Timestamp::MAX).min(now + RESYNC));
        match reported {
            None => self.failures = 0,
            Some(Ok(pod)) => {
                // Of all that is reported, only these bear on the plan.
                if is_terminal(&pod) || target.spec().active_deadline_seconds.is_some() {
                    next = Next::Again;
                }
                if let (None, Some(message)) = (expiry(&target.pod), expiry(&pod)) {
                    target.events().normal(None, status::EXPIRED, message);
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
        for Stopping { id, container, deadline, why } in &plan.stopping {
            if self.memory.deadlines.insert(id.clone(), *deadline).is_none() {
                events.normal(Some(container), "Killing", why.clone());
            }
        }
    }
}

/// What the status says of a deadline that has passed.
fn expiry(pod: &Pod) -> Option<String> {
    pod.status.as_ref().filter(|status| status.reason.as_deref() == Some(status::EXPIRED))?.message.clone()
}

/// Every report costs a write and wakes the controllers, so a pod that is coming up makes one beside its sandbox, and
/// the next after its containers have been started.
fn is_news(status: &PodStatus, pod: &Pod, step: Option<&Step>) -> bool {
    let Some(before) = &pod.status else { return true };
    let goes_on = match step {
        Some(Step::SetUp { .. }) => true,
        Some(Step::FindImage { .. } | Step::Start { .. }) => before.start_time.is_some(),
        _ => false,
    };
    status != before && !(goes_on && status.phase.as_deref() == Some("Pending"))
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

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn new_images_leave_a_ready_pod_alone_for_one_second_from_the_first_unless_it_is_deleted() {
        let pod = |image: &str, ready: &str| -> Pod {
            let status = json!({"conditions": [{"type": "Ready", "status": ready}]});
            from_value(json!({"spec": {"containers": [{"name": "a", "image": image}]}, "status": status})).unwrap()
        };
        let (at, mut lull) = (|millis| Timestamp::from_millisecond(millis).unwrap(), Lull::default());
        let [one, two, mut three] = ["one", "two", "three"].map(|image| pod(image, "True"));
        lull.notice(&one, &one, at(0));
        lull.notice(&pod("broken", "False"), &one, at(0));
        assert_eq!(lull.end(&one, at(0)), None);
        lull.notice(&one, &two, at(0));
        lull.notice(&two, &three, at(900));
        assert_eq!([900, 1000].map(|now| lull.end(&three, at(now))), [Some(at(1000)), None]);
        three.metadata.deletion_timestamp = Some(status::time(at(0)));
        assert_eq!(lull.end(&three, at(900)), None);
    }
}
