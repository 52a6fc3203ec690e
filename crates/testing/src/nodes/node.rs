//! A simulated node's own objects: its Node and its Lease.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use coracle_api::placement::{self, SIMULATED, is_simulated};
use coracle_api::well_known::HOSTNAME;
use coracle_client::{ApplyOptions, Error, Key, Patch, Resource, ResourceExt, Result, retry_on_conflict};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Node;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::{Value, json};

use super::{CONCURRENT_HEARTBEATS, Fleet, NodeShape, drain};

const MANAGER: &str = "simulated-node";

/// A Node that a test has merely created has no port.
pub fn is_real(node: &Node) -> bool {
    let endpoint = || node.status.as_ref()?.daemon_endpoints.as_ref()?.kubelet_endpoint.as_ref();
    endpoint().is_some_and(|endpoint| endpoint.port > 0)
}

fn is_thought_lost(node: &Node) -> bool {
    let mut conditions = node.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions.any(|condition| condition.type_ == "Ready" && condition.status == "Unknown")
}

impl Fleet {
    pub(super) async fn keep_nodes(self: Arc<Self>) {
        let fleet = Arc::downgrade(&self);
        let _subscription = self.nodes.subscribe(move |event| {
            match fleet.upgrade().zip(event.after()) {
                Some((fleet, node)) if is_real(node) => fleet.expect_real_node(),
                // Until it answers, the node controller and the node would undo each other's word on its pods.
                Some((fleet, node)) if is_thought_lost(node) => fleet.heartbeats.add(node.name_any()),
                _ => {}
            }
        });
        drain(&self.heartbeats, CONCURRENT_HEARTBEATS, |name| self.clone().beat(name)).await;
    }

    /// It gets room for pods only after its taint, so that none slips in between.
    pub(super) async fn register(&self, name: &str, shape: &NodeShape) -> Result<()> {
        if self.nodes.lister().get(&Key::new("", name)).is_some_and(|other| !is_simulated(&other)) {
            return Err(Error::Request(format!("there is a node {name:?} already, which is not simulated")));
        }
        let shape = shape.clone().label(HOSTNAME, name).label(SIMULATED, "true");
        let nodes = self.client.core_v1().nodes();
        let node = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": shape.labels}});
        let options = ApplyOptions::new(MANAGER).force();
        let enter = || async {
            let node = nodes.apply(name, &node, &options).await?;
            self.mend_taint(&node).await.map(|()| node)
        };
        let node = retry_on_conflict(enter).await?;
        let mut room = json!(shape.resources);
        for former in node.status.iter().flat_map(|status| status.capacity.iter().flatten()).map(|(name, _)| name) {
            room[former] = json!(shape.resources.get(former));
        }
        let (os, architecture) = (&shape.labels["kubernetes.io/os"], &shape.labels["kubernetes.io/arch"]);
        let status = json!({
            "capacity": room,
            "allocatable": room,
            "conditions": self.health(),
            "nodeInfo": {"operatingSystem": os, "architecture": architecture, "kubeletVersion": coracle_apiserver::GIT_VERSION},
        });
        let told = nodes.metadata().status().patch(name, &Patch::Strategic(json!({"status": status}))).await?;
        self.nodes.wait_for_version(&told.resource_version().unwrap_or_default()).await;
        Ok(())
    }

    async fn mend_taint(&self, node: &Node) -> Result<()> {
        let (own, others): (Vec<_>, Vec<_>) = placement::taints(node).iter().partition(|taint| taint.key == SIMULATED);
        let wanted = json!({"key": SIMULATED, "value": "true", "effect": "NoSchedule"});
        let wanted = self.is_beside_real_node.load(Relaxed).then_some(wanted);
        if own.is_empty() == wanted.is_none() {
            return Ok(());
        }
        let taints = Vec::from_iter(others.iter().map(|taint| json!(taint)).chain(wanted));
        let patch = json!({"metadata": {"resourceVersion": node.resource_version()}, "spec": {"taints": taints}});
        self.client.core_v1().nodes().metadata().patch(&node.name_any(), &Patch::Merge(patch)).await.map(drop)
    }

    fn health(&self) -> Value {
        let now = self.clock.now();
        let condition = |type_, status, reason| {
            json!({
                "type": type_,
                "status": status,
                "reason": reason,
                "message": "this node is simulated",
                "lastHeartbeatTime": now,
                "lastTransitionTime": now,
            })
        };
        json!([
            condition("MemoryPressure", "False", "KubeletHasSufficientMemory"),
            condition("DiskPressure", "False", "KubeletHasNoDiskPressure"),
            condition("PIDPressure", "False", "KubeletHasSufficientPID"),
            condition("Ready", "True", "KubeletReady"),
        ])
    }

    async fn beat(self: Arc<Self>, name: String) -> Result<()> {
        let in_touch = self.state.lock().in_touch.get(&name) == Some(&true);
        let Some(node) = self.nodes.lister().get(&Key::new("", &name)).filter(|_| in_touch) else { return Ok(()) };
        self.heartbeats.add_after(name.clone(), self.timings.heartbeat);
        self.renew_lease(&node, &name).await?;
        if is_thought_lost(&node) {
            let healthy = Patch::Strategic(json!({"status": {"conditions": self.health()}}));
            self.client.core_v1().nodes().metadata().status().patch(&name, &healthy).await?;
        }
        self.mend_taint(&node).await
    }

    async fn renew_lease(&self, node: &Node, name: &str) -> Result<()> {
        let leases = self.client.coordination_v1().leases("kube-node-lease");
        let now = format!("{:.6}", self.clock.now());
        let renewal =
            Patch::Merge(json!({"spec": {"holderIdentity": name, "leaseDurationSeconds": 40, "renewTime": now}}));
        match leases.metadata().patch(name, &renewal).await {
            Err(error) if error.is_not_found() => {
                let owner_references = node.owner_ref(&()).map(|owner| vec![owner]);
                let metadata = ObjectMeta { name: Some(name.into()), owner_references, ..ObjectMeta::default() };
                leases.create(&Lease { metadata, spec: None }).await?;
                leases.metadata().patch(name, &renewal).await.map(drop)
            }
            renewed => renewed.map(drop),
        }
    }
}
