//! Carries decisions out, and tells the state machine of those that failed.

use std::sync::Arc;
use std::time::Duration;

use coracle_ambient::Clock;
use coracle_api::pod;
use coracle_api::well_known::DISRUPTION_TARGET;
use coracle_client::{
    ALL_NAMESPACES, Clientset, DeleteOptions, Error, EventRecorder, Key, Metadata, Patch, ResourceClient, Result,
    WorkQueue, reference,
};
use futures::future::join_all;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde_json::{Value, json};

use crate::driver::Input;
use crate::search::PREEMPTED;
use crate::state::{Action, Decision, Observed, SCHEDULED};
use crate::volumes::Reservation;

/// So that a pod that the server keeps refusing does not keep the scheduler busy.
const RETRY_AFTER: Duration = Duration::from_secs(1);
/// How long a pod keeps its room while its volumes are made.
const PROVISIONING_TIME: Duration = Duration::from_secs(600);

pub struct Writer {
    name: String,
    client: Clientset,
    pods: ResourceClient<Pod>,
    events: EventRecorder,
    clock: Clock,
    inputs: WorkQueue<Input>,
}

impl Writer {
    pub fn new(name: &str, client: &Clientset, clock: Clock, inputs: WorkQueue<Input>) -> Self {
        let (pods, events) = (client.core_v1().pods(ALL_NAMESPACES), EventRecorder::new(client, name, None));
        Self { name: name.to_owned(), client: client.clone(), pods, events, clock, inputs }
    }

    /// All but binding are rare, and are boxed so that the task of a bind stays small.
    pub async fn carry_out(self: Arc<Self>, Decision { pod, ticket, action }: Decision) {
        let settled = match action {
            Action::Bind { node } => self.bind(&pod, &node).await,
            Action::Reserve(reservations) => {
                self.inputs.add_after(Input::Expire(Key::of(&*pod), ticket), PROVISIONING_TIME);
                Box::pin(self.reserve(&pod, &reservations)).await;
                true
            }
            Action::Abandon { why } => {
                self.report_volumes(&pod, &why);
                false
            }
            Action::Explain { why, nominated, victims } => {
                let node = nominated.as_deref();
                let explained = Box::pin(self.explain(&pod, &why, node)).await;
                let preempted = join_all(victims.iter().map(|victim| self.preempt(victim, &pod, node))).await;
                explained && preempted.into_iter().all(|is_going| is_going)
            }
        };
        if !settled {
            self.inputs.add_after(Input::Retry(Key::of(&*pod), ticket), RETRY_AFTER);
        }
    }

    fn report(&self, pod: &Pod, why: impl Into<String>) {
        self.events.warning(&reference(pod), "FailedScheduling", why);
    }

    fn report_volumes(&self, pod: &Pod, why: &str) {
        self.report(pod, format!("running PreBind plugin \"VolumeBinding\": binding volumes: {why}"));
    }

    /// Returns false if the pod is certainly still without a node.
    async fn bind(&self, pod: &Pod, node: &str) -> bool {
        let key = Key::of(pod);
        let Err(error) = self.pods.bind(pod, node).await else {
            self.events.normal(&reference(pod), "Scheduled", format!("Successfully assigned {key} to {node}"));
            return true;
        };
        let failed = Box::pin(self.is_unbound(pod)).await;
        if failed {
            self.report(pod, format!("Binding rejected: {error}"));
        }
        !failed
    }

    /// A bind that failed may have taken effect, so its room is given up only once the server has said otherwise.
    async fn is_unbound(&self, pod: &Pod) -> bool {
        let key = Key::of(pod);
        let has_no_node = |found: &Pod| found.spec.as_ref().is_some_and(|spec| spec.node_name.is_none());
        loop {
            match self.pods.namespace(key.namespace()).try_get(key.name()).await {
                Err(error) if error.is_transient() => tokio::time::sleep(RETRY_AFTER).await,
                Err(_) => return true,
                Ok(found) => return found.is_some_and(|it| it.metadata.uid == pod.metadata.uid && has_no_node(&it)),
            }
        }
    }

    async fn reserve(&self, pod: &Pod, reservations: &[Reservation]) {
        for reservation in reservations {
            match reservation {
                Reservation::Volume(volume) => self.update(pod, &**volume).await,
                Reservation::Claim(claim) => self.update(pod, &**claim).await,
            }
        }
    }

    /// If it fails, the state machine is shown the cached object again, and sees that its reservation is gone.
    async fn update<K: Observed>(&self, pod: &Pod, object: &K) {
        if let Err(error) = self.client.typed::<K>(Key::of(object).namespace()).update(object).await
            && !is_overtaken(&error)
        {
            self.report_volumes(pod, &error.to_string());
            self.inputs.add_after(Input::changed(object), RETRY_AFTER);
        }
    }

    /// Returns false if nothing but a retry would bring the pod up again.
    async fn explain(&self, pod: &Pod, why: &str, nominated: Option<&str>) -> bool {
        let patch = json!({
            // This must not land on a pod that has been bound since.
            "metadata": {"resourceVersion": pod.metadata.resource_version},
            "status": {
                "conditions": [self.condition(pod, SCHEDULED, "False", "Unschedulable", why)],
                "nominatedNodeName": nominated,
            },
        });
        match self.patch_status(pod, patch).await {
            Err(error) if is_overtaken(&error) => true,
            outcome => {
                self.report(pod, why);
                outcome.is_ok()
            }
        }
    }

    /// Returns whether the victim is going or gone.
    async fn preempt(&self, victim: &Pod, preemptor: &Pod, node: Option<&str>) -> bool {
        let (key, uid) = (Key::of(victim), victim.metadata.uid.as_deref().unwrap_or_default());
        let message = format!("{}: preempting to accommodate a higher priority pod", self.name);
        let condition = self.condition(victim, DISRUPTION_TARGET, "True", PREEMPTED, &message);
        let outcome = async {
            self.patch_status(victim, json!({"metadata": {"uid": uid}, "status": {"conditions": [condition]}})).await?;
            self.pods.namespace(key.namespace()).metadata().delete(key.name(), &DeleteOptions::default().uid(uid)).await
        };
        match outcome.await {
            Ok(_) => {
                let (by, node) = (preemptor.metadata.uid.as_deref().unwrap_or_default(), node.unwrap_or_default());
                self.events.normal(&reference(victim), "Preempted", format!("Preempted by pod {by} on node {node}"));
                true
            }
            Err(error) if error.is_not_found() => true,
            Err(error) => {
                self.report(preemptor, format!("preemption: cannot delete {key}: {error}"));
                false
            }
        }
    }

    fn condition(&self, pod: &Pod, kind: &str, status: &str, reason: &str, message: &str) -> Value {
        let unchanged = pod::condition(pod, kind).filter(|condition| condition.status == status);
        let since = unchanged.and_then(|condition| condition.last_transition_time.clone());
        json!({
            "type": kind,
            "status": status,
            "reason": reason,
            "message": message,
            "observedGeneration": pod.metadata.generation,
            "lastTransitionTime": since.unwrap_or(Time(self.clock.now())),
        })
    }

    async fn patch_status(&self, pod: &Pod, patch: Value) -> Result<()> {
        let key = Key::of(pod);
        let status = self.pods.namespace(key.namespace()).subresource::<Metadata>("status");
        status.patch(key.name(), &Patch::Strategic(patch)).await.map(drop)
    }
}

/// The object has changed or gone, and the cache will bring that news.
fn is_overtaken(error: &Error) -> bool {
    error.is_conflict() || error.is_not_found()
}
