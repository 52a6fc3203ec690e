//! The Node object: created or taken over at the start, and afterwards written only when it is wrong.

use std::net::Ipv4Addr;
use std::sync::Arc;

use coracle_ambient::Clock;
use coracle_api::pod::Resources;
use coracle_client::{Clientset, Informer, Key, Patch};
use ipnet::Ipv4Net;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{
    DaemonEndpoint, Node, NodeAddress, NodeCondition, NodeDaemonEndpoints, NodeStatus, NodeSystemInfo,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde_json::json;
use tokio::sync::watch;
use tokio::time::{Duration, Instant, sleep, timeout};

use crate::backoff::{Backoff, pause_since};
use crate::capacity::Capacity;
use crate::care::Pressure;
use crate::{Config, Error, Runtime, host};

const VERSION: &str = concat!("v1.34.0+coracle.", env!("CARGO_PKG_VERSION"));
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

/// What the pods' network still needs of another program.
pub enum Lack {
    Range,
    Plugin,
}

/// What of the status does change.
#[derive(Clone, Copy)]
struct State<'a> {
    name: &'a str,
    address: Ipv4Addr,
    pressure: Pressure,
    /// Why the node is not Ready.
    complaint: Option<&'a str>,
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
            "kubernetes.io/hostname": coracle_api::name::host_label(&self.name),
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

    /// Gives the runtime the node's range of addresses, and returns when it can start pods.
    ///
    /// What another program must supply may come only after this start, as a CNI plugin does that a pod on the host's
    /// network installs. Its lack is returned, and is the runtime's outage until [`Self::await_network`] has ended.
    pub async fn prepare_network(&self, awaits_range: bool) -> Result<Option<Lack>, Error> {
        if !self.runtime.config.has_own_network {
            let complaint = self.runtime.complaint().await;
            self.runtime.outage.send_replace(complaint.clone());
            return Ok(complaint.map(|_| Lack::Plugin));
        }
        let mut assigned = std::pin::pin!(self.range());
        let range = match timeout(QUIET_FOR, &mut assigned).await {
            Ok(range) => range,
            Err(_) => {
                let complaint = format!("waiting for a controller to give the node {} an IPv4 spec.podCIDR", self.name);
                tracing::warn!("{complaint}");
                if !awaits_range {
                    self.runtime.outage.send_replace(Some(complaint));
                    return Ok(Some(Lack::Range));
                }
                assigned.await
            }
        };
        self.runtime.set_pod_cidr(range?, self.pod_mtu).await?;

        let (began, mut explained) = (Instant::now(), false);
        while let Some(complaint) = self.runtime.complaint().await {
            if began.elapsed() > QUIET_FOR && !std::mem::replace(&mut explained, true) {
                tracing::warn!("waiting for the container runtime: {complaint}");
                self.report(Some(&complaint)).await;
            }
            pause_since(began).await;
        }
        Ok(None)
    }

    /// Returns when what was lacking at the start has come.
    pub async fn await_network(&self, lack: Option<Lack>) -> Result<(), Error> {
        let Some(lack) = lack else { return Ok(()) };
        if let Lack::Range = lack {
            self.runtime.set_pod_cidr(self.range().await?, self.pod_mtu).await?;
        }
        self.runtime.await_network().await;
        Ok(())
    }

    async fn range(&self) -> Result<Ipv4Net, Error> {
        let node = self.informer.wait_until(&Key::new("", &self.name), |node| node.and_then(pod_cidr).is_some()).await;
        node.as_deref().and_then(pod_cidr).ok_or_else(|| self.failed("it has no podCIDR"))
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

fn pod_cidr(node: &Node) -> Option<Ipv4Net> {
    let spec = node.spec.as_ref()?;
    spec.pod_cidr.iter().chain(spec.pod_cidrs.iter().flatten()).find_map(|range| range.parse().ok())
}

pub fn facts(capacity: &Capacity, port: u16, runtime: &Runtime) -> NodeStatus {
    let list = |amounts: &Resources| Some(amounts.iter().map(|(name, it)| (name.clone(), (*it).into())).collect());
    NodeStatus {
        capacity: list(&capacity.whole),
        allocatable: list(&capacity.allocatable),
        daemon_endpoints: Some(NodeDaemonEndpoints { kubelet_endpoint: Some(DaemonEndpoint { port: port.into() }) }),
        node_info: Some(NodeSystemInfo {
            architecture: host::ARCHITECTURE.into(),
            boot_id: host::read("/proc/sys/kernel/random/boot_id"),
            container_runtime_version: format!("{}://{}", runtime.name, runtime.version.trim_start_matches('v')),
            kernel_version: host::read("/proc/sys/kernel/osrelease"),
            kubelet_version: VERSION.into(),
            machine_id: host::read("/etc/machine-id"),
            operating_system: "linux".into(),
            os_image: host::os_image(),
            system_uuid: host::read("/sys/class/dmi/id/product_uuid"),
            ..NodeSystemInfo::default()
        }),
        ..NodeStatus::default()
    }
}

/// The status that `node` should have. Other parties' conditions and resources are kept. Pure.
fn status(node: &Node, facts: &NodeStatus, state: State, now: Timestamp) -> NodeStatus {
    let mut status = node.status.clone().unwrap_or_default();
    let addresses = [("InternalIP", state.address.to_string()), ("Hostname", state.name.into())];
    status.addresses = Some(addresses.map(|(kind, address)| NodeAddress { type_: kind.into(), address }).into());
    status.daemon_endpoints.clone_from(&facts.daemon_endpoints);
    status.node_info.clone_from(&facts.node_info);
    let capacity = status.capacity.get_or_insert_default();
    capacity.extend(facts.capacity.clone().unwrap_or_default());
    let mut allocatable = capacity.clone();
    allocatable.extend(facts.allocatable.clone().unwrap_or_default());
    status.allocatable = Some(allocatable);

    let conditions = status.conditions.get_or_insert_default();
    for (kind, holds, reason, message) in own_conditions(state) {
        let index = conditions.iter().position(|condition| condition.type_ == kind).unwrap_or_else(|| {
            conditions.push(NodeCondition { type_: kind.into(), ..NodeCondition::default() });
            conditions.len() - 1
        });
        let (it, holds) = (&mut conditions[index], if holds { "True" } else { "False" });
        if it.status != holds {
            it.last_transition_time = Some(Time(now));
        }
        if it.status != holds || it.message.as_deref() != Some(message) {
            (it.status, it.reason, it.message) = (holds.into(), Some(reason.into()), Some(message.into()));
            it.last_heartbeat_time = Some(Time(now));
        }
    }
    status
}

/// Each with its type, whether it holds, its reason and its message.
fn own_conditions(State { pressure, complaint, .. }: State<'_>) -> [(&str, bool, &str, &str); 4] {
    let either = |kind, holds, yes, no| {
        let (reason, message) = if holds { yes } else { no };
        (kind, holds, reason, message)
    };
    [
        either(
            "MemoryPressure",
            pressure.memory,
            ("KubeletHasInsufficientMemory", "kubelet has insufficient memory available"),
            ("KubeletHasSufficientMemory", "kubelet has sufficient memory available"),
        ),
        either(
            "DiskPressure",
            pressure.disk,
            ("KubeletHasDiskPressure", "kubelet has disk pressure"),
            ("KubeletHasNoDiskPressure", "kubelet has no disk pressure"),
        ),
        either(
            "PIDPressure",
            pressure.processes,
            ("KubeletHasInsufficientPID", "kubelet has insufficient PID available"),
            ("KubeletHasSufficientPID", "kubelet has sufficient PID available"),
        ),
        either(
            "Ready",
            complaint.is_none(),
            ("KubeletReady", "kubelet is posting ready status"),
            ("KubeletNotReady", complaint.unwrap_or_default()),
        ),
    ]
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, to_value};

    use super::*;

    #[test]
    fn a_node_that_was_given_up_is_ready_again_and_keeps_what_others_added() {
        let unknown = |kind| json!({"type": kind, "status": "Unknown", "reason": "NodeStatusNeverUpdated"});
        let conditions = json!([unknown("Ready"), unknown("DiskPressure"), {"type": "Custom", "status": "True"}]);
        let before = json!({"capacity": {"cpu": "1", "example.com/dongle": "4"}, "conditions": conditions});
        let mut node: Node = from_value(json!({"status": before})).unwrap();
        let facts = from_value(json!({"capacity": {"cpu": "8"}, "allocatable": {"cpu": "7"}})).unwrap();

        let pressure = Pressure { memory: true, ..Pressure::default() };
        let state = State { name: "n", address: Ipv4Addr::LOCALHOST, pressure, complaint: None };
        node.status = Some(status(&node, &facts, state, Timestamp::UNIX_EPOCH));
        let after = to_value(&node.status).unwrap();
        assert_eq!(after["allocatable"], json!({"cpu": "7", "example.com/dongle": "4"}));
        let holding = after["conditions"].as_array().unwrap().iter().filter(|it| it["status"] != "False");
        assert_eq!(Vec::from_iter(holding.map(|it| &it["type"])), ["Ready", "Custom", "MemoryPressure"]);
        assert_eq!(Some(status(&node, &facts, state, Timestamp::MAX)), node.status, "the passing of time is no news");
    }
}
