//! What is allowed in a pod or a template, but is likely a mistake or has no effect.

use std::collections::BTreeSet;

use coracle_api::well_known::{REGION, ZONE};

use super::{
    containers,
    scheduling::{PREFERRED, REQUIRED},
    security::{APP_ARMOR_PREFIX, annotated_profile},
};
use crate::{check::Check, compute::is_huge_pages, syntax::label_value, value::Read};

const NOT_STARTED: &str = "Coracle's nodes do not start a pod that uses this";
const NO_SELINUX: &str = "has no effect on Coracle's own containerd, which has SELinux off";

/// Labels of nodes, each with the one that has taken its place.
const OLD_NODE_LABELS: [(&str, &str); 5] = [
    ("beta.kubernetes.io/arch", "kubernetes.io/arch"),
    ("beta.kubernetes.io/os", "kubernetes.io/os"),
    ("beta.kubernetes.io/instance-type", "node.kubernetes.io/instance-type"),
    ("failure-domain.beta.kubernetes.io/region", REGION),
    ("failure-domain.beta.kubernetes.io/zone", ZONE),
];

pub(super) fn check(pod: Check) {
    let spec = pod.at("spec");
    annotations(pod.at("metadata.annotations"), spec);
    placement(spec);
    spec.at("terminationGracePeriodSeconds")
        .warn_if(spec.int("terminationGracePeriodSeconds") < 0, "is negative, and counts as 1");
    repeated(spec.at("hostAliases"), "ip", "is listed twice");
    repeated(spec.at("imagePullSecrets"), "name", "is listed twice");
    spec.at("imagePullSecrets").each(|secret| _ = secret.at("name").warn_if(!secret.has("name"), "is empty"));
    spec.at("volumes").each(files);
    unsupported(spec);

    let mut ports = BTreeSet::new();
    for container in containers(spec) {
        for side in ["resources.limits", "resources.requests"].map(|side| container.at(side)) {
            for amount in ["memory", "ephemeral-storage"].map(|name| side.key(name)) {
                fractional_bytes(amount);
            }
        }
        let mut names = BTreeSet::new();
        for variable in container.at("env").items() {
            // Building on the earlier value, as in `PATH=$(PATH):/opt`, is no mistake.
            let name = variable.value.text("name");
            let hides = !names.insert(name) && !variable.text("value").contains(&format!("$({name})"));
            variable.warn_if(hides, "hides an earlier variable of the same name, which apply may drop");
        }
        for port in container.at("ports").items() {
            let identity = (
                port.int("containerPort"),
                port.value.text("protocol"),
                port.int("hostPort"),
                port.value.text("hostIP"),
            );
            port.warn_if(
                port.has("hostIP") && !port.has("hostPort"),
                "has a hostIP, which means nothing without a hostPort",
            );
            port.warn_if(!ports.insert(identity), "is the same as an earlier port");
        }
    }
}

/// What Coracle's nodes refuse or pass over.
fn unsupported(spec: Check) {
    spec.at("resourceClaims").warn(NOT_STARTED);
    spec.at("hostUsers").when(!spec.flag("hostUsers")).warn(NOT_STARTED);
    let groups = spec.at("securityContext.supplementalGroupsPolicy");
    groups.warn_if(groups.str() == "Strict", NOT_STARTED);
    spec.at("securityContext.seLinuxChangePolicy").no_effect();
    for medium in spec.at("volumes").items().map(|volume| volume.at("emptyDir.medium")) {
        medium.warn_if(!["", "Memory"].contains(&medium.str()), NOT_STARTED);
    }
    for mount in containers(spec).flat_map(|container| container.at("volumeMounts").items()) {
        let mode = mount.at("recursiveReadOnly");
        mode.warn_if(mode.str() == "Enabled", NOT_STARTED);
    }
    for holder in containers(spec).chain([spec]) {
        for (name, limit) in holder.at("resources.limits").entries() {
            limit.warn_if(is_huge_pages(name), NOT_STARTED);
        }
        // Many charts set `{}`, which asks for nothing.
        let label = holder.at("securityContext.seLinuxOptions");
        label.when(!label.is_blank()).warn(NO_SELINUX);
    }
}

fn files(volume: Check) {
    let sources = volume.at("projected.sources").each(|source| _ = source.warn_if(source.is_blank(), "is empty"));
    let mut paths = BTreeSet::new();
    for source in sources.items().chain([volume]) {
        let items = ["configMap.items", "downwardAPI.items", "secret.items"]
            .into_iter()
            .flat_map(|list| source.at(list).items());
        for path in
            items.chain([source.at("serviceAccountToken")]).map(|file| file.at("path")).filter(|path| path.is_set())
        {
            path.warn_if(!paths.insert(path.str()), "is the path of an earlier file, which it hides");
        }
    }
}

pub(crate) fn fractional_bytes(amount: Check) {
    amount.warn_if(
        amount.quantity("").is_some_and(|bytes| !bytes.is_integer()),
        "is a fraction of a byte; `m` means thousandths, and `M` millions",
    );
}

fn repeated(list: Check, field: &'static str, text: &str) {
    let mut seen = BTreeSet::new();
    list.each(|item| _ = item.at(field).warn_if(!seen.insert(item.value.text(field)), text));
}

fn annotations(map: Check, spec: Check) {
    for (key, value) in map.entries() {
        value.warn_if(key == "scheduler.alpha.kubernetes.io/critical-pod", "has no effect; use `priorityClassName`");
        value.warn_if(key.contains("seccomp.security.alpha.kubernetes.io/"), "has no effect; use `seccompProfile`");
        let is_redundant =
            || annotated_profile(value.str()).as_ref() == Some(spec.value.at("securityContext.appArmorProfile"));
        value.warn_if(key.starts_with(APP_ARMOR_PREFIX) && !is_redundant(), "is deprecated; use `appArmorProfile`");
    }
}

pub(crate) fn successor(label: &str) -> Option<&'static str> {
    OLD_NODE_LABELS.iter().find(|(old, _)| *old == label).map(|(_, new)| *new)
}

fn node_label(place: Check, label: &str) {
    if let Some(new) = successor(label) {
        place.warn_if(true, &format!("{label} is deprecated; use {new}"));
    }
}

pub(crate) fn node_term(term: Check) {
    for expression in term.at("matchExpressions").items() {
        node_label(expression.at("key"), expression.text("key"));
        expression
            .at("values")
            .each(|value| _ = value.warn_if(label_value(value.str()).is_err(), "is no value that a label can have"));
    }
}

fn placement(spec: Check) {
    let selects_nothing =
        |term: Check| _ = term.at("labelSelector").warn_if(!term.has("labelSelector"), "is absent, so no pod matches");
    spec.at("nodeSelector").entries().for_each(|(label, value)| node_label(value, label));
    let nodes = spec.at("affinity.nodeAffinity");
    nodes.at(REQUIRED).at("nodeSelectorTerms").each(node_term);
    nodes.at(PREFERRED).each(|preferred| node_term(preferred.at("preference")));
    for constraint in spec.at("topologySpreadConstraints").each(selects_nothing).items() {
        node_label(constraint.at("topologyKey"), constraint.text("topologyKey"));
    }
    for pods in ["affinity.podAffinity", "affinity.podAntiAffinity"].map(|path| spec.at(path)) {
        pods.at(REQUIRED).each(selects_nothing);
        pods.at(PREFERRED).each(|preferred| selects_nothing(preferred.at("podAffinityTerm")));
    }
}
