//! Which nodes a pod may use, and why not the others.

use std::borrow::Cow;

use coracle_api::pod;

use crate::cluster::{Cluster, NodeInfo, PodInfo, no_schedule};

/// Why a node will not do. Empty if it will.
pub type Reasons = Vec<Cow<'static, str>>;

type Check<'a> = Box<dyn Fn(NodeInfo) -> Reasons + 'a>;

/// Looks at the pod and the cluster once, and gives the check for each node; `None` if all would pass.
type Filter = for<'a> fn(&'a PodInfo, &'a Cluster) -> Option<Check<'a>>;

/// The first filter that objects gives a node's reasons.
const FILTERS: &[Filter] = &[cordon, taints, node_selector, room];

/// Every filter, prepared for one pod.
pub struct Filters<'a>(Vec<Check<'a>>);

impl<'a> Filters<'a> {
    pub fn new(pod: &'a PodInfo, cluster: &'a Cluster) -> Self {
        Self(FILTERS.iter().filter_map(|filter| filter(pod, cluster)).collect())
    }

    pub fn objections(&self, node: NodeInfo) -> Reasons {
        self.0.iter().map(|check| check(node)).find(|reasons| !reasons.is_empty()).unwrap_or_default()
    }
}

fn when(objects: bool, reason: &'static str) -> Reasons {
    Vec::from_iter(objects.then_some(reason.into()))
}

fn cordon<'a>(pod: &'a PodInfo, _: &'a Cluster) -> Option<Check<'a>> {
    let tolerated = || pod::tolerates(pod.spec(), &no_schedule("node.kubernetes.io/unschedulable"));
    Some(Box::new(move |node| when(node.traits.cordoned && !tolerated(), "node(s) were unschedulable")))
}

fn taints<'a>(pod: &'a PodInfo, _: &'a Cluster) -> Option<Check<'a>> {
    Some(Box::new(|node| {
        let mut hard = node.traits.taints.iter().filter(|taint| taint.effect != "PreferNoSchedule");
        Vec::from_iter(hard.find(|taint| !pod::tolerates(pod.spec(), taint)).map(|taint| {
            format!("node(s) had untolerated taint {{{}: {}}}", taint.key, taint.value.as_deref().unwrap_or_default())
                .into()
        }))
    }))
}

fn node_selector<'a>(pod: &'a PodInfo, _: &'a Cluster) -> Option<Check<'a>> {
    let required = pod.spec().node_selector.as_ref()?;
    Some(Box::new(|node| {
        let differs = required.iter().any(|(key, value)| node.traits.labels.get(key) != Some(value));
        when(differs, "node(s) didn't match Pod's node affinity/selector")
    }))
}

fn room<'a>(pod: &'a PodInfo, _: &'a Cluster) -> Option<Check<'a>> {
    Some(Box::new(|node| {
        let (wanted, used, all) = (&pod.requests, &node.load.requests, &node.traits.allocatable);
        // A pod that asks for none of a resource fits where that resource is overcommitted.
        let lacks = |wanted: i128, used: i128, all: i128| wanted > 0 && used + wanted > all;
        let mut reasons = when(lacks(wanted.pods, used.pods, all.pods), "Too many pods");
        reasons.extend(when(lacks(wanted.milli_cpu, used.milli_cpu, all.milli_cpu), "Insufficient cpu"));
        reasons.extend(when(lacks(wanted.memory, used.memory, all.memory), "Insufficient memory"));
        let others = wanted.others.iter().filter(|(name, amount)| lacks(**amount, used.other(name), all.other(name)));
        reasons.extend(others.map(|(name, _)| format!("Insufficient {name}").into()));
        reasons
    }))
}
