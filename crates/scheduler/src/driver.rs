//! Feeds the state machine from the caches, and carries its decisions out, many at a time.

use std::sync::Arc;
use std::time::Duration;

use coracle_ambient::{Clock, Random};
use coracle_api::pod;
use coracle_client::{
    ALL_NAMESPACES, Clientset, EventRecorder, Informer, InformerFactory, Key, Patch, ResourceClient, Result,
    Subscription, WorkQueue, reference,
};
use k8s_openapi::api::core::v1::{Node, Pod};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde_json::json;
use tokio::task::JoinSet;

use crate::Config;
use crate::state::{Decision, SCHEDULED, Scheduler};

/// Enough for concurrent writes to share their commits.
const CONCURRENT_WRITES: usize = 256;
/// So that a pod that the server keeps refusing does not keep the scheduler busy.
const RETRY_AFTER: Duration = Duration::from_secs(1);

#[derive(Clone, PartialEq, Eq, Hash)]
enum Input {
    Pod(Key),
    Node(Key),
    Retry { pod: Key, uid: Option<String> },
}

pub struct Driver {
    scheduler: Scheduler,
    pods: Informer<Pod>,
    nodes: Informer<Node>,
    writer: Arc<Writer>,
    _subscriptions: [Subscription; 2],
}

struct Writer {
    pods: ResourceClient<Pod>,
    events: EventRecorder,
    clock: Clock,
    inputs: WorkQueue<Input>,
}

impl Driver {
    pub async fn new(
        config: Config,
        client: &Clientset,
        informers: &InformerFactory,
        clock: Clock,
        random: Random,
    ) -> Result<Self> {
        let (pods, nodes, inputs) = (informers.informer::<Pod>(), informers.informer::<Node>(), WorkQueue::new());
        let (for_pods, for_nodes) = (inputs.clone(), inputs.clone());
        let _subscriptions = [
            pods.subscribe(move |event| for_pods.add(Input::Pod(Key::of(&**event.object())))),
            nodes.subscribe(move |event| for_nodes.add(Input::Node(Key::of(&**event.object())))),
        ];
        futures::future::try_join(pods.wait_for_sync(), nodes.wait_for_sync()).await?;
        let events = EventRecorder::new(client, &config.name, None);
        let writer = Arc::new(Writer { pods: client.core_v1().pods(ALL_NAMESPACES), events, clock, inputs });
        Ok(Self { scheduler: Scheduler::new(config.name, random), pods, nodes, writer, _subscriptions })
    }

    pub async fn run(mut self) {
        let (inputs, mut writes) = (self.writer.inputs.clone(), JoinSet::new());
        loop {
            // All that is known goes in before anything is decided; at the start, that is every bound pod.
            for _ in 0..inputs.len() {
                inputs.next().await.into_iter().for_each(|input| self.observe(&input));
            }
            if self.scheduler.has_work() && writes.len() < CONCURRENT_WRITES {
                if let Some(decision) = self.scheduler.decide() {
                    writes.spawn(self.writer.clone().carry_out(decision));
                }
                tokio::task::consume_budget().await;
                continue;
            }
            tokio::select! {
                biased;
                Some(_) = writes.join_next() => {}
                Some(input) = inputs.next() => self.observe(&input),
            }
        }
    }

    fn observe(&mut self, input: &Input) {
        match input {
            Input::Pod(key) => self.scheduler.observe_pod(key, self.pods.lister().get(key)),
            Input::Node(key) => self.scheduler.observe_node(key.name(), self.nodes.lister().get(key).as_deref()),
            Input::Retry { pod, uid } => self.scheduler.retry(pod, uid.as_deref()),
        }
    }
}

impl Writer {
    async fn carry_out(self: Arc<Self>, decision: Decision) {
        let (pod, settled) = match &decision {
            Decision::Bind { pod, node } => (pod, self.bind(pod, node).await),
            Decision::Explain { pod, why } => (pod, self.explain(pod, why).await),
        };
        if !settled {
            self.inputs.add_after(Input::Retry { pod: Key::of(&**pod), uid: pod.metadata.uid.clone() }, RETRY_AFTER);
        }
    }

    /// Returns false if the pod is certainly still without a node.
    async fn bind(&self, pod: &Pod, node: &str) -> bool {
        let key = Key::of(pod);
        let Err(error) = self.pods.bind(pod, node).await else {
            self.events.normal(&reference(pod), "Scheduled", format!("Successfully assigned {key} to {node}"));
            return true;
        };
        // The bind may have taken effect, so its room is given up only once the server has said otherwise.
        let found = loop {
            match self.pods.namespace(key.namespace()).try_get(key.name()).await {
                Err(error) if error.is_transient() => tokio::time::sleep(RETRY_AFTER).await,
                Err(_) => break Some(pod.clone()),
                Ok(found) => break found,
            }
        };
        let is_unbound = |found: &Pod| found.spec.as_ref().is_some_and(|spec| spec.node_name.is_none());
        let failed = found.is_some_and(|found| found.metadata.uid == pod.metadata.uid && is_unbound(&found));
        if failed {
            self.events.warning(&reference(pod), "FailedScheduling", format!("Binding rejected: {error}"));
        }
        !failed
    }

    /// Returns false if nothing but a retry would bring the pod up again.
    async fn explain(&self, pod: &Pod, why: &str) -> bool {
        let unscheduled = pod::condition(pod, SCHEDULED).filter(|condition| condition.status == "False");
        let since = unscheduled.and_then(|condition| condition.last_transition_time.clone());
        let patch = json!({
            // This must not land on a pod that has been bound since.
            "metadata": {"resourceVersion": pod.metadata.resource_version},
            "status": {"conditions": [{
                "type": SCHEDULED,
                "status": "False",
                "reason": "Unschedulable",
                "message": why,
                "observedGeneration": pod.metadata.generation,
                "lastTransitionTime": since.unwrap_or(Time(self.clock.now())),
            }]},
        });
        let key = Key::of(pod);
        match self.pods.namespace(key.namespace()).status().patch(key.name(), &Patch::Strategic(patch)).await {
            Err(error) if error.is_conflict() || error.is_not_found() => true,
            outcome => {
                self.events.warning(&reference(pod), "FailedScheduling", why);
                outcome.is_ok()
            }
        }
    }
}
