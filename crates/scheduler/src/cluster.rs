//! Pods and nodes as filters and scores see them, with their quantities parsed once.

use std::collections::BTreeMap;
use std::sync::Arc;

use coracle_api::pod::{self, Resources};
use coracle_client::Key;
use k8s_openapi::api::core::v1::{Node, Pod, PodSpec, Taint};

/// What a pod that requests nothing counts as in scores, so that such pods spread too.
const NOMINAL_MILLI_CPU: i128 = 100;
const NOMINAL_MEMORY: i128 = 200 << 20;

/// Amounts of resources. They are wide enough that no sum of requests overflows.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Amounts {
    pub milli_cpu: i128,
    pub memory: i128,
    pub pods: i128,
    /// Ephemeral storage, huge pages and extended resources.
    pub others: BTreeMap<String, i128>,
}

impl Amounts {
    fn of(mut resources: Resources) -> Self {
        let mut take = |name| resources.remove(name).unwrap_or_default();
        Self {
            milli_cpu: take("cpu").milli_value().into(),
            memory: take("memory").value().into(),
            pods: take("pods").value().into(),
            others: resources.into_iter().map(|(name, amount)| (name, amount.value().into())).collect(),
        }
    }

    pub fn other(&self, name: &str) -> i128 {
        self.others.get(name).copied().unwrap_or(0)
    }

    fn add(&mut self, times: i128, more: &Self) {
        self.milli_cpu += times * more.milli_cpu;
        self.memory += times * more.memory;
        self.pods += times * more.pods;
        more.others.iter().for_each(|(name, amount)| *self.others.entry(name.clone()).or_default() += times * amount);
    }
}

pub struct PodInfo {
    pub pod: Arc<Pod>,
    pub requests: Amounts,
    /// The requests, with a nominal amount in place of none.
    pub weight: Amounts,
}

impl PodInfo {
    pub fn new(pod: Arc<Pod>) -> Self {
        let requests = Amounts { pods: 1, ..Amounts::of(pod.spec.as_ref().map(pod::requests).unwrap_or_default()) };
        let or = |amount, nominal| if amount == 0 { nominal } else { amount };
        let (milli_cpu, memory) = (or(requests.milli_cpu, NOMINAL_MILLI_CPU), or(requests.memory, NOMINAL_MEMORY));
        Self { pod, requests, weight: Amounts { milli_cpu, memory, ..Amounts::default() } }
    }

    pub fn spec(&self) -> &PodSpec {
        static EMPTY: std::sync::LazyLock<PodSpec> = std::sync::LazyLock::new(PodSpec::default);
        self.pod.spec.as_ref().unwrap_or_else(|| &EMPTY)
    }
}

/// All that scheduling reads of a Node. A heartbeat changes none of it.
#[derive(Debug, PartialEq)]
pub struct Traits {
    pub labels: BTreeMap<String, String>,
    pub cordoned: bool,
    pub taints: Vec<Taint>,
    pub allocatable: Amounts,
}

impl Traits {
    pub fn of(node: &Node) -> Self {
        let mut taints = node.spec.as_ref().and_then(|spec| spec.taints.clone()).unwrap_or_default();
        let mut conditions = node.status.iter().flat_map(|status| status.conditions.iter().flatten());
        // The taint that goes with the condition counts from now, and not from when a controller adds it.
        taints.extend(
            match conditions.find(|condition| condition.type_ == "Ready").map(|ready| ready.status.as_str()) {
                Some("True") => None,
                Some("Unknown") => Some(no_schedule("node.kubernetes.io/unreachable")),
                _ => Some(no_schedule("node.kubernetes.io/not-ready")),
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
    pub pods: BTreeMap<Key, Arc<PodInfo>>,
    pub requests: Amounts,
    pub weight: Amounts,
}

impl Load {
    pub fn insert(&mut self, key: Key, pod: Arc<PodInfo>) {
        self.requests.add(1, &pod.requests);
        self.weight.add(1, &pod.weight);
        self.pods.insert(key, pod);
    }

    pub fn remove(&mut self, key: &Key) {
        if let Some(pod) = self.pods.remove(key) {
            self.requests.add(-1, &pod.requests);
            self.weight.add(-1, &pod.weight);
        }
    }
}

#[derive(Clone, Copy)]
pub struct NodeInfo<'a> {
    pub name: &'a str,
    pub traits: &'a Traits,
    pub load: &'a Load,
}

/// Every node. Pods may name a node that does not exist, or not yet: their load is kept for it.
#[derive(Default)]
pub struct Cluster {
    nodes: BTreeMap<String, (Option<Traits>, Load)>,
    existing: usize,
}

impl Cluster {
    pub fn len(&self) -> usize {
        self.existing
    }

    /// Returns whether anything changed.
    pub fn set_node(&mut self, name: &str, traits: Option<Traits>) -> bool {
        let existed = self.node(name).map(|node| node.traits);
        if existed == traits.as_ref() {
            return false;
        }
        self.existing = self.existing + usize::from(traits.is_some()) - usize::from(existed.is_some());
        self.edit(name, |entry| entry.0 = traits);
        true
    }

    pub fn edit_load(&mut self, name: &str, edit: impl FnOnce(&mut Load)) {
        self.edit(name, |entry| edit(&mut entry.1));
    }

    fn edit(&mut self, name: &str, edit: impl FnOnce(&mut (Option<Traits>, Load))) {
        let entry = self.nodes.entry(name.to_owned()).or_default();
        edit(entry);
        if entry.0.is_none() && entry.1.pods.is_empty() {
            self.nodes.remove(name);
        }
    }

    pub fn node(&self, name: &str) -> Option<NodeInfo<'_>> {
        self.nodes.get_key_value(name).and_then(info)
    }

    /// Every node once, beginning after `last`.
    pub fn nodes_after(&self, last: &str) -> impl Iterator<Item = NodeInfo<'_>> + use<'_> {
        use std::ops::Bound::{Excluded, Included, Unbounded};
        let later = self.nodes.range::<str, _>((Excluded(last), Unbounded));
        later.chain(self.nodes.range::<str, _>((Unbounded, Included(last)))).filter_map(info)
    }
}

fn info<'a>((name, (traits, load)): (&'a String, &'a (Option<Traits>, Load))) -> Option<NodeInfo<'a>> {
    Some(NodeInfo { name, traits: traits.as_ref()?, load })
}
