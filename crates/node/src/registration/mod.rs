//! The Node object: created or taken over at the start, and afterwards written only when it is wrong.

mod network;
mod status;

use std::net::Ipv4Addr;
use std::sync::Arc;

use coracle_ambient::Clock;
use coracle_api::well_known::HOSTNAME;
use coracle_client::{Clientset, Informer, Key, Patch};
use k8s_openapi::api::core::v1::{Node, NodeStatus};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde_json::json;
use tokio::sync::watch;
use tokio::time::{Duration, sleep};

pub use self::status::facts;
use self::status::{State, status};
use crate::backoff::Backoff;
use crate::care::Pressure;
use crate::{Config, Error, Runtime, host};

/// A wait at the start that lasts longer than this is explained.
const QUIET_FOR: Duration = Duration::from_secs(2);

pub struct Registration {
    name: String,
    runtime: Arc<Runtime>,
    client: Clientset,
    clock: Clock,
    informer: Informer<Node>,
    /// All of the status that is ours and never changes.
    facts: NodeStatus,
    address: watch::Receiver<Ipv4Addr>,
    pressure: watch::Receiver<Pressure>,
    pod_mtu: u32,
}

impl Registration {
    pub fn new(
        config: &Config,
        facts: NodeStatus,
        pressure: watch::Receiver<Pressure>,
        runtime: Arc<Runtime>,
        informer: Informer<Node>,
        client: &Clientset,
        clock: Clock,
    ) -> Self {
        let (name, address) = (config.name.clone(), config.address.clone());
        Self {
            name,
            runtime,
            client: client.clone(),
            clock,
            informer,
            facts,
            address,
            pressure,
            pod_mtu: config.pod_mtu,
        }
    }

    fn status(&self, node: &Node, complaint: Option<&str>) -> Option<NodeStatus> {
        let state =
            State { name: &self.name, address: *self.address.borrow(), pressure: *self.pressure.borrow(), complaint };
        Some(status(node, &self.facts, state, self.clock.now()))
    }

    fn failed(&self, cause: impl ToString) -> Error {
        Error::Register { name: self.name.clone(), cause: cause.to_string() }
    }

    /// Creates the Node, or brings the labels of the one that is there up to date.
    ///
    /// A webhook that is down must not end the start: its pod may be waiting for this very node, and the API server that
    /// could delete it may be in this process.
    pub async fn register(&self) -> Result<Arc<Node>, Error> {
        let labels = json!({
            HOSTNAME: coracle_api::name::host_label(&self.name),
            "kubernetes.io/os": "linux",
            "kubernetes.io/arch": host::ARCHITECTURE,
            "beta.kubernetes.io/os": "linux",
            "beta.kubernetes.io/arch": host::ARCHITECTURE,
        });
        let annotations = json!({"volumes.kubernetes.io/controller-managed-attach-detach": "true"});
        let (nodes, metadata) = (self.client.core_v1().nodes(), json!({"labels": labels, "annotations": annotations}));
        let mut node =
            Node { metadata: serde_json::from_value(metadata.clone()).unwrap_or_default(), ..Node::default() };
        (node.metadata.name, node.status) = (Some(self.name.clone()), self.status(&node, Some("the node is starting")));
        let mut failures = 0;
        loop {
            if let Some(present) = nodes.try_get(&self.name).await.map_err(|error| self.failed(error))? {
                let patched =
                    nodes.timeout(QUIET_FOR).patch(&self.name, &Patch::Merge(json!({"metadata": metadata}))).await;
                let patched = patched.inspect_err(|error| tracing::warn!("cannot update the node's labels: {error}"));
                return Ok(Arc::new(patched.unwrap_or(present)));
            }
            match nodes.create(&node).await {
                Err(error) if error.is_already_exists() => {}
                Err(error) if error.is_transient() => tracing::warn!("{}", self.failed(error)),
                created => return created.map(Arc::new).map_err(|error| self.failed(error)),
            }
            failures += 1;
            sleep(Backoff::RETRY.after(failures)).await;
        }
    }

    /// Makes the Node's status true: Ready, unless there is a complaint. A Node that was deleted stays so.
    /// A failure is left to [`Self::maintain`].
    pub async fn report(&self, complaint: Option<&str>) {
        let nodes = self.client.core_v1().nodes();
        let written = coracle_client::retry_on_conflict(|| async {
            let Some(mut node) = nodes.try_get(&self.name).await? else { return Ok(()) };
            let status = self.status(&node, complaint);
            if std::mem::replace(&mut node.status, status) != node.status {
                nodes.status().update(&node).await?;
            }
            Ok(())
        });
        if let Err(error) = written.await {
            tracing::warn!("cannot report the status of the node {}: {error}", self.name);
        }
    }

    /// Reports again whenever the runtime goes or comes, the address or the pressure changes, or someone has changed
    /// the status, as a controller does when the node has been silent.
    pub async fn maintain(&self) {
        let (key, mut outage) = (Key::new("", &self.name), self.runtime.outage.subscribe());
        let (mut address, mut pressure, mut failures) = (self.address.clone(), self.pressure.clone(), 0);
        loop {
            let complaint = outage.borrow_and_update().clone();
            let is_true = |node: &Node| node.status == self.status(node, complaint.as_deref());
            if self.informer.lister().get(&key).is_some_and(|node| !is_true(&node)) {
                self.report(complaint.as_deref()).await;
                // Gives the cache time to catch up, and keeps a quarrel with another writer slow.
                failures += 1;
                sleep(Backoff::RETRY.after(failures)).await;
                continue;
            }
            failures = 0;
            tokio::select! {
                biased;
                _ = outage.changed() => {}
                Ok(()) = address.changed() => {}
                Ok(()) = pressure.changed() => {}
                _ = self.informer.wait_until(&key, |node| node.is_some_and(|node| !is_true(node))) => {}
            }
        }
    }
}

/// Has the controllers take the node's pods out of their Services. The node must not be running, or it would object.
pub async fn announce_shutdown(client: &Clientset, name: &str, clock: Clock) -> coracle_client::Result<()> {
    let ready = json!({
        "type": "Ready", "status": "False", "reason": "KubeletNotReady", "message": "node is shutting down",
        // Times have whole seconds, and only a pod that was ready before this one is doubted.
        "lastTransitionTime": Time(clock.now() + Duration::from_secs(1)),
    });
    let patch = Patch::Strategic(json!({"status": {"conditions": [ready]}}));
    client.core_v1().nodes().timeout(QUIET_FOR).status().patch(name, &patch).await.map(drop)
}
