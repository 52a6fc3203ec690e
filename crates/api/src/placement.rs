//! Whether a pod may be on a node, by the node's name, labels and taints alone.
//!
//! The scheduler, the DaemonSet controller and the node must agree on this, or a pod is placed and then thrown out.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use k8s_openapi::api::core::v1::{Node, NodeSelector, NodeSelectorRequirement, NodeSelectorTerm, PodSpec, Taint};

use crate::pod;

/// The key of a simulated node's label, and of its taint.
pub const SIMULATED: &str = "coracle.dev/simulated";
/// Where the pods of simulated nodes get their addresses: a network, and the length of its prefix.
pub const SIMULATED_RANGE: (Ipv4Addr, u8) = (Ipv4Addr::new(100, 64, 0, 0), 10);

pub fn is_simulated(node: &Node) -> bool {
    node.metadata.labels.as_ref().is_some_and(|labels| labels.contains_key(SIMULATED))
}

/// All that a node selector sees of a node.
#[derive(Clone, Copy, Debug)]
pub struct Host<'a> {
    pub name: &'a str,
    pub labels: &'a BTreeMap<String, String>,
}

impl<'a> Host<'a> {
    pub fn of(node: &'a Node) -> Self {
        static NONE: BTreeMap<String, String> = BTreeMap::new();
        let metadata = &node.metadata;
        Self { name: metadata.name.as_deref().unwrap_or_default(), labels: metadata.labels.as_ref().unwrap_or(&NONE) }
    }

    /// Whether the pod's `nodeSelector` and its required node affinity both hold.
    pub fn suits(self, spec: &PodSpec) -> bool {
        spec.node_selector.iter().flatten().all(|(key, value)| self.labels.get(key) == Some(value))
            && required_affinity(spec).is_none_or(|selector| self.matches(selector))
    }

    /// Whether any of the terms holds.
    pub fn matches(self, selector: &NodeSelector) -> bool {
        selector.node_selector_terms.iter().any(|term| self.matches_term(term))
    }

    /// Whether all of the requirements hold. A term without any matches no node.
    pub fn matches_term(self, term: &NodeSelectorTerm) -> bool {
        let labels = term.match_expressions.as_deref().unwrap_or_default();
        let fields = term.match_fields.as_deref().unwrap_or_default();
        labels.len() + fields.len() > 0
            && labels.iter().all(|it| accepts(it, self.labels.get(&it.key).map(String::as_str)))
            && fields.iter().all(|it| accepts(it, (it.key == NAME).then_some(self.name)))
    }
}

/// The one field that `matchFields` may name.
const NAME: &str = "metadata.name";

fn accepts(requirement: &NodeSelectorRequirement, value: Option<&str>) -> bool {
    let values = requirement.values.as_deref().unwrap_or_default();
    let listed = || value.is_some_and(|value| values.iter().any(|own| own == value));
    let order = || Some(value?.parse::<i64>().ok()?.cmp(&values.first()?.parse().ok()?));
    match requirement.operator.as_str() {
        "In" => listed(),
        "NotIn" => !listed(),
        "Exists" => value.is_some(),
        "DoesNotExist" => value.is_none(),
        "Gt" => order().is_some_and(|order| order.is_gt()),
        "Lt" => order().is_some_and(|order| order.is_lt()),
        _ => false,
    }
}

pub fn required_affinity(spec: &PodSpec) -> Option<&NodeSelector> {
    spec.affinity.as_ref()?.node_affinity.as_ref()?.required_during_scheduling_ignored_during_execution.as_ref()
}

/// The only nodes that the selector can match, if each of its terms names them, as a DaemonSet's pods do.
pub fn named_nodes(selector: &NodeSelector) -> Option<Vec<&str>> {
    let mut names = Vec::new();
    for term in &selector.node_selector_terms {
        let naming = term.match_fields.iter().flatten().find(|it| it.key == NAME && it.operator == "In")?;
        names.extend(naming.values.iter().flatten().map(String::as_str));
    }
    names.sort_unstable();
    names.dedup();
    Some(names)
}

/// The effects that keep a new pod off a node.
pub const KEEPS_OFF: &[&str] = &["NoSchedule", "NoExecute"];
/// The effect that also drives out a pod which is there already.
pub const DRIVES_OUT: &[&str] = &["NoExecute"];

/// The taints with one of these effects that the pod does not tolerate.
pub fn untolerated<'a>(spec: &PodSpec, taints: &'a [Taint], effects: &[&str]) -> impl Iterator<Item = &'a Taint> {
    taints.iter().filter(|taint| effects.contains(&taint.effect.as_str()) && !pod::tolerates(spec, taint))
}

pub fn taints(node: &Node) -> &[Taint] {
    node.spec.as_ref().and_then(|spec| spec.taints.as_deref()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn node() -> Node {
        let taints = ["NoSchedule", "PreferNoSchedule", "NoExecute"].map(|it| json!({"key": it, "effect": it}));
        let metadata = json!({"name": "n", "labels": {"disk": "ssd", "cores": "8"}});
        from_value(json!({"metadata": metadata, "spec": {"taints": taints}})).unwrap()
    }

    fn requirement(text: &str) -> Value {
        let words: Vec<_> = text.split(' ').collect();
        json!({"key": words[0], "operator": words[1], "values": words[2..]})
    }

    #[test]
    fn each_operator_compares_a_label() {
        let holds = |text| {
            Host::of(&node()).matches_term(&from_value(json!({"matchExpressions": [requirement(text)]})).unwrap())
        };
        for text in ["disk In a ssd", "gpu NotIn a", "disk Exists", "gpu DoesNotExist", "cores Gt 7", "cores Lt 10"] {
            assert!(holds(text), "{text}");
        }
        for text in ["gpu In a", "disk NotIn ssd", "gpu Exists", "cores Gt 8", "disk Lt 1", "disk Is ssd"] {
            assert!(!holds(text), "{text}");
        }
    }

    #[test]
    fn a_pod_needs_its_selector_and_one_whole_term() {
        let suits = |disk: &str, terms: Value| {
            let affinity = json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}});
            let spec = json!({"nodeSelector": {"disk": disk}, "affinity": {"nodeAffinity": affinity}});
            Host::of(&node()).suits(&from_value(spec).unwrap())
        };
        let named = json!({"matchFields": [requirement("metadata.name In n")]});
        let half = json!({"matchFields": named["matchFields"], "matchExpressions": [requirement("gpu Exists")]});
        assert!(suits("ssd", json!([half, named])));
        assert!(!suits("hdd", json!([named])) && !suits("ssd", json!([half, {}])) && !suits("ssd", json!([])));
    }

    #[test]
    fn nodes_are_named_only_if_every_term_names_some() {
        let named = json!({"matchFields": [requirement("metadata.name In n")]});
        let selector = |terms: Value| from_value::<NodeSelector>(json!({"nodeSelectorTerms": terms})).unwrap();
        assert_eq!(named_nodes(&selector(json!([named, named]))), Some(vec!["n"]));
        assert_eq!(named_nodes(&selector(json!([named, {"matchExpressions": [requirement("a Exists")]}]))), None);
    }

    #[test]
    fn only_taints_of_the_given_effects_count() {
        let (node, spec) = (node(), json!({"tolerations": [{"key": "NoSchedule", "operator": "Exists"}]}));
        let count = |spec: &PodSpec, effects| untolerated(spec, taints(&node), effects).count();
        assert_eq!((count(&PodSpec::default(), KEEPS_OFF), count(&PodSpec::default(), DRIVES_OUT)), (2, 1));
        assert_eq!(count(&from_value(spec).unwrap(), KEEPS_OFF), 1);
    }
}
