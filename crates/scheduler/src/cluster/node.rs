//! A node as filters and scores see it.

use std::collections::BTreeMap;
use std::sync::Arc;

use coracle_api::placement::{self, Host};
use coracle_api::pod;
use coracle_api::well_known::{NOT_READY, UNREACHABLE};
use k8s_openapi::api::core::v1::{Node, Taint};

use super::{Amounts, HostPort, PodInfo, Serial};

/// A node's place in the cluster's table.
pub type NodeId = usize;

#[derive(Default)]
pub struct NodeInfo {
    pub name: String,
    /// Pods may name a node that does not exist, or not yet: their load is kept for it.
    pub exists: bool,
    pub traits: Traits,
    pub load: Load,
    /// The pods for which room is being made here.
    pub nominees: BTreeMap<Serial, Arc<PodInfo>>,
}

impl NodeInfo {
    pub fn host(&self) -> Host<'_> {
        Host { name: &self.name, labels: &self.traits.labels }
    }

    pub fn pods_below(&self, priority: i32) -> impl Iterator<Item = &Arc<PodInfo>> {
        self.load.pods.values().filter(move |pod| pod.priority < priority)
    }
}

/// All that filters read of a Node. A heartbeat changes none of it.
#[derive(Debug, Default, PartialEq)]
pub struct Traits {
    pub labels: BTreeMap<String, String>,
    pub cordoned: bool,
    pub taints: Vec<Taint>,
    pub allocatable: Amounts,
}

impl Traits {
    pub fn of(node: &Node) -> Self {
        let mut taints = placement::taints(node).to_vec();
        let mut conditions = node.status.iter().flat_map(|status| status.conditions.iter().flatten());
        // The taint that goes with the condition counts from now, and not from when a controller adds it.
        taints.extend(
            match conditions.find(|condition| condition.type_ == "Ready").map(|ready| ready.status.as_str()) {
                Some("False") => Some(no_schedule(NOT_READY)),
                Some("Unknown") => Some(no_schedule(UNREACHABLE)),
                _ => None,
            },
        );
        Self {
            labels: node.metadata.labels.clone().unwrap_or_default(),
            cordoned: node.spec.as_ref().is_some_and(|spec| spec.unschedulable == Some(true)),
            allocatable: Amounts::of(
                node.status.as_ref().map(|it| pod::resources(&it.allocatable)).unwrap_or_default(),
            ),
            taints,
        }
    }
}

pub fn no_schedule(key: &str) -> Taint {
    Taint { key: key.to_owned(), effect: "NoSchedule".to_owned(), ..Taint::default() }
}

/// The pods that are on a node, or on their way to it.
#[derive(Default)]
pub struct Load {
    pub pods: BTreeMap<Serial, Arc<PodInfo>>,
    pub requests: Amounts,
    pub weight: Amounts,
    pub ports: Vec<(Serial, HostPort)>,
}

impl Load {
    pub(super) fn insert(&mut self, pod: &Arc<PodInfo>) {
        self.requests.add(1, &pod.requests);
        self.weight.add(1, &pod.weight);
        self.ports.extend(pod.ports.iter().map(|port| (pod.serial, port.clone())));
        self.pods.insert(pod.serial, pod.clone());
    }

    pub(super) fn remove(&mut self, pod: &PodInfo) {
        self.requests.add(-1, &pod.requests);
        self.weight.add(-1, &pod.weight);
        self.ports.retain(|(holder, _)| *holder != pod.serial);
        self.pods.remove(&pod.serial);
    }
}
