//! What a pod asks about other pods: affinity terms and spread constraints.

use std::collections::{BTreeMap, HashMap};
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use coracle_api::selector::Selector;
use coracle_api::well_known::{HOSTNAME, ZONE};
use coracle_client::ResourceExt;
use k8s_openapi::api::core::v1::{Pod, PodAffinityTerm, PodSpec, TopologySpreadConstraint, WeightedPodAffinityTerm};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;

use super::{Partition, PodInfo};

/// Each namespace's labels.
pub type Namespaces = HashMap<String, BTreeMap<String, String>>;

/// An absent selector selects nothing.
pub fn selector(selector: Option<&LabelSelector>) -> Selector {
    selector.and_then(|selector| Selector::from_label_selector(selector).ok()).unwrap_or_else(Selector::nothing)
}

#[derive(PartialEq, Eq)]
pub struct PodSet {
    pub namespaces: Vec<String>,
    /// Selects further namespaces.
    pub namespace_selector: Option<Selector>,
    pub selector: Selector,
    pub counts_terminating: bool,
}

impl Hash for PodSet {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.namespaces.hash(state);
        self.selector.requirements().iter().for_each(|it| (it.key(), it.values()).hash(state));
    }
}

impl PodSet {
    pub fn contains(&self, pod: &PodInfo, namespaces: &Namespaces) -> bool {
        let home = pod.key.namespace();
        let selects_home =
            |selector: &Selector| selector.matches_with(|key| namespaces.get(home)?.get(key).map(String::as_str));
        (self.namespaces.iter().any(|name| name == home) || self.namespace_selector.as_ref().is_some_and(selects_home))
            && (self.counts_terminating || !pod.is_terminating())
            && self.selector.matches(pod.labels())
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Effect {
    Requires,
    Forbids,
    /// Negative for anti-affinity.
    Prefers(i32),
}

/// A pod's affinity or anti-affinity to a set of pods, within nodes that have the same value of one label.
#[derive(PartialEq, Eq, Hash)]
pub struct Term {
    pub effect: Effect,
    pub pods: Arc<PodSet>,
    pub topology_key: String,
}

impl Term {
    pub fn all_of(namespace: &str, spec: &PodSpec) -> Vec<Arc<Self>> {
        let mut terms = Vec::new();
        let mut add = |effect, required: &Option<Vec<PodAffinityTerm>>, sign, preferred: &Option<Vec<_>>| {
            terms.extend(required.iter().flatten().map(|term| Self::new(namespace, effect, term)));
            for WeightedPodAffinityTerm { weight, pod_affinity_term } in preferred.iter().flatten() {
                terms.push(Self::new(namespace, Effect::Prefers(weight.saturating_mul(sign)), pod_affinity_term));
            }
        };
        if let Some(it) = spec.affinity.as_ref().and_then(|affinity| affinity.pod_affinity.as_ref()) {
            let required = &it.required_during_scheduling_ignored_during_execution;
            add(Effect::Requires, required, 1, &it.preferred_during_scheduling_ignored_during_execution);
        }
        if let Some(it) = spec.affinity.as_ref().and_then(|affinity| affinity.pod_anti_affinity.as_ref()) {
            let required = &it.required_during_scheduling_ignored_during_execution;
            add(Effect::Forbids, required, -1, &it.preferred_during_scheduling_ignored_during_execution);
        }
        terms
    }

    /// The API server has merged `matchLabelKeys` and `mismatchLabelKeys` into the selector.
    fn new(own_namespace: &str, effect: Effect, term: &PodAffinityTerm) -> Arc<Self> {
        let mut namespaces = term.namespaces.clone().unwrap_or_default();
        if namespaces.is_empty() && term.namespace_selector.is_none() {
            namespaces.push(own_namespace.to_owned());
        }
        let pods = Arc::new(PodSet {
            namespaces,
            namespace_selector: term.namespace_selector.as_ref().map(|it| selector(Some(it))),
            selector: selector(term.label_selector.as_ref()),
            counts_terminating: true,
        });
        Arc::new(Self { effect, pods, topology_key: term.topology_key.clone() })
    }
}

/// A topology spread constraint.
pub struct Spread {
    pub is_hard: bool,
    pub max_skew: i32,
    pub min_domains: i32,
    pub pods: Arc<PodSet>,
    pub partition: Partition,
}

impl Spread {
    pub fn all_of(pod: &Pod, spec: &PodSpec) -> Vec<Self> {
        let constraints = || spec.topology_spread_constraints.iter().flatten();
        let parse = |constraint: &TopologySpreadConstraint| {
            // A node counts only if it has the labels of all the constraints of this strictness.
            let peers = constraints().filter(|peer| peer.when_unsatisfiable == constraint.when_unsatisfiable);
            let mut partition = Partition::by(&constraint.topology_key).with(peers.map(|peer| &peer.topology_key));
            if constraint.node_affinity_policy.as_deref() != Some("Ignore") {
                partition = partition.suiting(spec);
            }
            if constraint.node_taints_policy.as_deref() == Some("Honor") {
                partition = partition.tolerated_by(spec);
            }
            let mut selected = constraint.label_selector.clone();
            if let Some(selected) = &mut selected {
                let own =
                    constraint.match_label_keys.iter().flatten().filter_map(|key| pod.labels().get_key_value(key));
                selected.match_labels.get_or_insert_default().extend(own.map(|(k, v)| (k.clone(), v.clone())));
            }
            Self {
                is_hard: constraint.when_unsatisfiable == "DoNotSchedule",
                max_skew: constraint.max_skew,
                min_domains: constraint.min_domains.unwrap_or(1),
                pods: spread_set(pod, selector(selected.as_ref())),
                partition,
            }
        };
        constraints().map(parse).collect()
    }

    /// What a pod without constraints gets, among the pods that `siblings` selects.
    pub fn defaults(pod: &PodInfo, siblings: Selector) -> [Self; 2] {
        let pods = spread_set(&pod.pod, siblings);
        [(HOSTNAME, 3), (ZONE, 5)].map(|(key, max_skew)| {
            let partition = Partition::by(key).suiting(pod.spec());
            Self { is_hard: false, max_skew, min_domains: 1, pods: pods.clone(), partition }
        })
    }
}

/// Unlike anywhere else, an empty selector counts no pod.
fn spread_set(pod: &Pod, selector: Selector) -> Arc<PodSet> {
    Arc::new(PodSet {
        namespaces: vec![pod.namespace().unwrap_or_default()],
        namespace_selector: None,
        selector: if selector.is_everything() { Selector::nothing() } else { selector },
        counts_terminating: false,
    })
}
