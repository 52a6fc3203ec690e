//! All that a decision reads: the nodes, the pods on them, and the indexes that keep a decision from reading all pods.

mod amounts;
mod census;
mod groups;
mod images;
mod node;
mod pod;
mod postings;
mod terms;
mod topology;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use coracle_ambient::Random;
use coracle_client::Key;
use k8s_openapi::api::core::v1::Node;

pub use self::amounts::Amounts;
pub use self::census::{Census, Counted, TallyId};
pub use self::node::{NodeId, NodeInfo, Traits, no_schedule};
pub use self::pod::{HostPort, PodInfo, Serial};
pub use self::terms::{Effect, Namespaces, PodSet, Spread, Term, selector};
pub use self::topology::Partition;
use crate::preemption::Budget;
use crate::volumes::Storage;

#[derive(Default)]
pub struct Cluster {
    nodes: Vec<NodeInfo>,
    /// Each name's place in `nodes`, and its Node if there is one.
    names: HashMap<String, (NodeId, Option<Arc<Node>>)>,
    vacant: Vec<NodeId>,
    /// The nodes that exist. They are shuffled, so that any stretch of them is a fair sample of the zones.
    order: Vec<NodeId>,
    /// How many of the pods on nodes have each priority.
    priorities: BTreeMap<i32, usize>,
    pub census: Census,
    pub groups: groups::Groups,
    pub images: images::Images,
    pub storage: Storage,
    pub budgets: BTreeMap<Key, Budget>,
}

impl Cluster {
    pub fn order(&self) -> &[NodeId] {
        &self.order
    }

    pub fn node(&self, id: NodeId) -> &NodeInfo {
        &self.nodes[id]
    }

    /// The node of this name, if it exists.
    pub fn find(&self, name: &str) -> Option<NodeId> {
        self.names.get(name).map(|&(id, _)| id).filter(|&id| self.nodes[id].exists)
    }

    /// The place for this name. It is the name's until [`vacate`](Self::vacate) finds it unused.
    pub fn id(&mut self, name: &str) -> NodeId {
        if let Some(&(id, _)) = self.names.get(name) {
            return id;
        }
        let id = self.vacant.pop().unwrap_or_else(|| {
            self.nodes.push(NodeInfo::default());
            self.nodes.len() - 1
        });
        name.clone_into(&mut self.nodes[id].name);
        self.names.insert(name.to_owned(), (id, None));
        id
    }

    pub fn vacate(&mut self, id: NodeId) {
        let node = &mut self.nodes[id];
        if !node.exists
            && node.load.pods.is_empty()
            && node.nominees.is_empty()
            && self.names.remove(&node.name).is_some()
        {
            *node = NodeInfo::default();
            self.vacant.push(id);
        }
    }

    /// Returns the node's place if anything changed that a filter reads.
    pub fn set_node(&mut self, name: &str, node: Option<Arc<Node>>, random: &Random) -> Option<NodeId> {
        let id = self.id(name);
        let (exists, traits) = (node.is_some(), node.as_deref().map(Traits::of).unwrap_or_default());
        let old = self.names.insert(name.to_owned(), (id, node.clone())).and_then(|(_, old)| old);
        self.images.replace(id, old.as_deref(), node.as_deref());
        match (old.is_some(), exists) {
            (false, true) => self.order.insert(random.below(self.order.len() as u64 + 1) as usize, id),
            (true, false) => self.order.retain(|&other| other != id),
            _ => {}
        }
        let info = &mut self.nodes[id];
        let changed = (info.exists, &info.traits) != (exists, &traits);
        if (&info.traits.labels, &info.traits.taints) != (&traits.labels, &traits.taints) {
            self.census.forget_tallies();
        }
        (info.exists, info.traits) = (exists, traits);
        self.vacate(id);
        changed.then_some(id)
    }

    /// Returns whether anything changed.
    pub fn set_namespace(&mut self, name: &str, labels: Option<&BTreeMap<String, String>>) -> bool {
        let old = match labels {
            Some(labels) => self.census.namespaces.insert(name.to_owned(), labels.clone()),
            None => self.census.namespaces.remove(name),
        };
        let changed = old.as_ref() != labels;
        if changed {
            self.census.forget_tallies();
        }
        changed
    }

    pub fn add_pod(&mut self, node: NodeId, pod: &Arc<PodInfo>) {
        self.nodes[node].load.insert(pod);
        self.census.add(node, pod);
        *self.priorities.entry(pod.priority).or_default() += 1;
    }

    pub fn remove_pod(&mut self, node: NodeId, pod: &PodInfo) {
        self.nodes[node].load.remove(pod);
        self.census.remove(node, pod);
        if let Some(others @ 1..) = self.priorities.remove(&pod.priority).map(|pods| pods - 1) {
            self.priorities.insert(pod.priority, others);
        }
    }

    /// Swaps in a version of the pod that [looks like](PodInfo::looks_like) the one that is there.
    pub fn renew_pod(&mut self, node: NodeId, pod: &Arc<PodInfo>) {
        self.nodes[node].load.pods.insert(pod.serial, pod.clone());
    }

    pub fn add_nominee(&mut self, node: NodeId, pod: &Arc<PodInfo>) {
        self.nodes[node].nominees.insert(pod.serial, pod.clone());
        self.census.learn_terms(pod);
    }

    pub fn remove_nominee(&mut self, node: NodeId, pod: &PodInfo) {
        self.nodes[node].nominees.remove(&pod.serial);
        self.census.forget_terms(pod);
    }

    pub fn has_pods_below(&self, priority: i32) -> bool {
        self.priorities.keys().next().is_some_and(|&lowest| lowest < priority)
    }

    pub fn is_in_use(&self, claim: &Key) -> bool {
        let uses = |(node, serial): (NodeId, Serial)| self.nodes[node].load.pods[&serial].claims.contains(claim);
        self.census.users_of(claim).into_iter().any(uses)
    }

    pub fn tally(&mut self, counted: Counted, partition: &Partition) -> TallyId {
        self.census.tally(counted, partition, &self.nodes)
    }
}
