//! Rules for what a pod asks of the scheduler.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    Problem,
    check::Check,
    meta,
    syntax::{dns_label, dns_subdomain, label_value, qualified_name},
    value::Read,
};

pub(crate) const TAINT_EFFECTS: &[&str] = &["NoSchedule", "PreferNoSchedule", "NoExecute"];
pub(crate) const PREEMPTION_POLICIES: &[&str] = &["PreemptLowerPriority", "Never"];
pub(super) const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
pub(super) const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";

pub(super) fn check(spec: Check) {
    let nodes = spec.at("affinity.nodeAffinity");
    nodes.at(REQUIRED).then(node_selector);
    for preferred in nodes.at(PREFERRED).items() {
        preferred.at("weight").within(1..=100);
        node_term(preferred.at("preference"));
    }
    for pods in ["affinity.podAffinity", "affinity.podAntiAffinity"].map(|path| spec.at(path)) {
        pods.at(REQUIRED).each(pod_term);
        for preferred in pods.at(PREFERRED).items() {
            preferred.at("weight").within(1..=100);
            pod_term(preferred.at("podAffinityTerm"));
        }
    }
    spread(spec.at("topologySpreadConstraints"));
    spec.at("tolerations").each(toleration);
    spec.at("preemptionPolicy").then(|policy| _ = policy.required().one_of(PREEMPTION_POLICIES));
    let mut gates = BTreeSet::new();
    spec.at("schedulingGates").each(|gate| _ = gate.at("name").shown_at(gate).is(qualified_name).unique(&mut gates));
}

pub(crate) fn node_selector(selector: Check) {
    for term in selector.at("nodeSelectorTerms").required().items() {
        node_term(term);
        for expression in term.at("matchExpressions").items() {
            expression.at("values").each(|value| _ = value.is(label_value));
        }
    }
}

fn node_term(term: Check) {
    for expression in term.at("matchExpressions").items() {
        let values = expression.at("values");
        match expression.text("operator") {
            "Gt" | "Lt" => {
                _ = values.required_if(values.len() != 1, "must be a single value when `operator` is 'Lt' or 'Gt'")
            }
            _ => meta::set_operator(expression),
        }
        expression.at("key").is(qualified_name);
    }
    for field in term.at("matchFields").items() {
        let values = field.at("values");
        match field.text("operator") {
            "In" | "NotIn" => values.required_if(values.len() != 1, "must be a single value for a node's field"),
            _ => field.at("operator").invalid("not a valid selector operator"),
        };
        field.at("key").among(&["metadata.name"]);
        values.when(field["key"] == "metadata.name").each(|name| _ = name.is(dns_subdomain));
    }
}

fn pod_term(term: Check) {
    meta::selector(term.at("labelSelector"));
    meta::selector(term.at("namespaceSelector"));
    term.at_as("namespaces", "namespace").unindexed().for_each(|name| _ = name.is(dns_label));
    label_keys(term, "matchLabelKeys");
    label_keys(term, "mismatchLabelKeys");
    let mismatched: BTreeSet<_> = term.texts("mismatchLabelKeys").collect();
    term.at("matchLabelKeys").each(|key| {
        _ = key.invalid_if(mismatched.contains(key.str()), "exists in both matchLabelKeys and mismatchLabelKeys")
    });
    term.at("topologyKey").required();
    term.at("topologyKey").is(qualified_name);
}

/// The labels whose values in the pod itself are added to a term's selector.
fn label_keys(term: Check, field: &'static str) {
    let keys = term.at(field);
    if !term.has("labelSelector") {
        keys.forbidden("must not be specified when labelSelector is not set");
        return;
    }
    keys.each(|key| _ = key.is(qualified_name));
    if field == "matchLabelKeys" {
        // A new pod's selector has by now been given one expression for each key.
        let mut seen: BTreeSet<_> =
            term.value.members("labelSelector.matchLabels").map(|(key, _)| key.as_str()).collect();
        let expressions =
            term.value.list("labelSelector.matchExpressions").iter().map(|expression| expression.text("key"));
        let repeated: BTreeSet<_> = expressions.filter(|key| !seen.insert(key)).collect();
        let last: BTreeMap<_, _> = keys.value.texts("").enumerate().map(|(index, key)| (key, index)).collect();
        for (key, index) in last {
            term.item(index).invalid_if(repeated.contains(key), "exists in both matchLabelKeys and labelSelector");
        }
    }
}

fn spread(list: Check) {
    let pair = |index| (list.value[index].text("topologyKey"), list.value[index].text("whenUnsatisfiable"));
    let mut later = BTreeSet::new();
    let repeated: BTreeSet<_> = (0..list.len()).rev().filter(|&index| !later.insert(pair(index))).collect();
    for (index, constraint) in list.items().enumerate() {
        constraint.at("maxSkew").at_least(1);
        constraint.at("topologyKey").required();
        let action = constraint.at("whenUnsatisfiable").one_of(&["DoNotSchedule", "ScheduleAnyway"]);
        constraint.at("{topologyKey, whenUnsatisfiable}").fail_if(repeated.contains(&index), Problem::Duplicate, "");
        constraint
            .at("minDomains")
            .at_least(1)
            .when(action.str() != "DoNotSchedule")
            .unwanted("needs whenUnsatisfiable to be DoNotSchedule");
        constraint.at("nodeAffinityPolicy").one_of(&["Honor", "Ignore"]);
        constraint.at("nodeTaintsPolicy").one_of(&["Honor", "Ignore"]);
        label_keys(constraint, "matchLabelKeys");
        meta::selector(constraint.at("labelSelector"));
    }
}

pub(crate) fn toleration(toleration: Check) {
    let (operator, effect) = (toleration.at("operator"), toleration.at("effect"));
    toleration.at("key").is(qualified_name);
    operator.invalid_if(!toleration.has("key") && operator.str() != "Exists", "must be Exists when `key` is empty");
    effect.invalid_if(
        toleration.has("tolerationSeconds") && effect.str() != "NoExecute",
        "must be NoExecute when `tolerationSeconds` is set",
    );
    match operator.str() {
        "" | "Equal" => toleration.at_as("value", "operator").is(label_value),
        "Exists" => operator.invalid_if(toleration.has("value"), "value must be empty when `operator` is 'Exists'"),
        _ => operator.one_of(&["Equal", "Exists"]),
    };
    effect.one_of(TAINT_EFFECTS);
}
