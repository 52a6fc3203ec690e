//! The few ways in which a pod may change once it exists.

use std::collections::{BTreeMap, BTreeSet};

use coracle_api::well_known::MIRROR;
use serde_json::Value;

use super::{is_sidecar, prepare::qos_class, scheduling::REQUIRED, security::APP_ARMOR_PREFIX};
use crate::{
    check::Check,
    syntax::{dns_subdomain, ip, parse_ip, qualified_name},
    value::{Edit, Read},
};

const MUTABLE: &str = "pod updates may not change fields other than `spec.containers[*].image`, \
    `spec.initContainers[*].image`, `spec.activeDeadlineSeconds`, `spec.tolerations` (only additions) and \
    `spec.schedulingGates` (only removals)";

pub(super) fn check(pod: Check) {
    annotations(pod.at("metadata.annotations"));
    match pod.write().part {
        Some("resize") => resize(pod.at("spec")),
        Some(_) => ephemeral_containers(pod.at("spec.ephemeralContainers")),
        None => spec(pod.at("spec")),
    }
}

fn annotations(map: Check) {
    let keys: BTreeSet<_> = map.value.members("").chain(map.old.members("")).map(|(key, _)| key).collect();
    keys.into_iter()
        .filter(|key| *key == MIRROR || key.starts_with(APP_ARMOR_PREFIX))
        .for_each(|key| _ = map.key(key).frozen());
}

/// Whether two specs are the same but for the fields at `paths`.
fn same_without(spec: Check, paths: &[&str]) -> bool {
    let [new, old] = [spec.value, spec.old].map(|spec| {
        let mut spec = spec.clone();
        paths.iter().for_each(|path| spec.remove(path));
        spec
    });
    new == old
}

fn spec(spec: Check) {
    for list in ["containers", "initContainers"].map(|name| spec.at(name)) {
        if list.len() != list.old.list("").len() {
            list.forbidden_if(true, "pod updates may not add or remove containers");
            return;
        }
    }
    let deadline = spec.at("activeDeadlineSeconds");
    if deadline.old.as_i64().is_some_and(|old| deadline.as_i64().is_none_or(|new| new > old)) {
        deadline.invalid("must be less than or equal to its previous value");
        if deadline.is_set() {
            return;
        }
    }
    let tolerations = |spec: &Value| -> BTreeSet<_> {
        let identity =
            |toleration: &Value| ["key", "operator", "value", "effect"].map(|field| toleration.text(field).to_owned());
        spec.list("tolerations").iter().map(identity).collect()
    };
    let is_kept = tolerations(spec.old).is_subset(&tolerations(spec.value));
    spec.at("tolerations")
        .forbidden_if(!is_kept, "an existing toleration cannot be changed, except for its tolerationSeconds");
    let gates: BTreeSet<_> = spec.old.list("schedulingGates").iter().map(|gate| gate.text("name")).collect();
    for name in spec.at("schedulingGates").items().map(|gate| gate.at("name")) {
        name.forbidden_if(!gates.contains(name.str()), "scheduling gates can only be removed");
    }

    let mut mutable =
        vec!["containers.*.image", "initContainers.*.image", "activeDeadlineSeconds", "tolerations", "schedulingGates"];
    if !gates.is_empty() {
        narrowing(spec);
        let has_other = |spec: &Value| spec.has("affinity.podAffinity") || spec.has("affinity.podAntiAffinity");
        let affinity = if has_other(spec.value) || has_other(spec.old) { "affinity.nodeAffinity" } else { "affinity" };
        mutable.extend(["nodeSelector", affinity]);
    }
    spec.forbidden_if(!same_without(spec, &mutable), MUTABLE);
}

/// While a pod is gated, its choice of nodes may be narrowed.
fn narrowing(spec: Check) {
    let selector = spec.at("nodeSelector");
    selector
        .invalid_if(selector.old.members("").any(|(key, value)| selector[key] != *value), "only additions are allowed");
    let terms = spec.at("affinity.nodeAffinity").at(REQUIRED).at("nodeSelectorTerms");
    if terms.old.is_null() {
        return;
    }
    if terms.len() != terms.old.list("").len() {
        terms.invalid("terms cannot be added or removed");
        return;
    }
    for term in terms.items() {
        let extends =
            ["matchExpressions", "matchFields"].iter().all(|list| term.list(list).starts_with(term.old.list(list)));
        term.invalid_if(
            !extends || term.old.members("").next().is_none() && term.is_changed(),
            "only additions are allowed",
        );
    }
}

fn ephemeral_containers(list: Check) {
    let now: BTreeMap<_, _> = list.value.list("").iter().map(|container| (container.text("name"), container)).collect();
    let is_kept = list.old.list("").iter().all(|old| now.get(old.text("name")) == Some(&old));
    list.forbidden_if(!is_kept, "existing ephemeral containers may not be changed or removed");
}

pub(super) fn can_resize(pod: &Value) -> bool {
    let is_static = pod.at("metadata.annotations").get(MIRROR).is_some();
    !is_static && pod.text("spec.os.name") != "windows" && !pod.has("spec.resources")
}

fn resize(spec: Check) {
    spec.invalid_if(qos_class(spec.value) != qos_class(spec.old), "resizing may not change the pod's class of service");

    for list in ["containers", "initContainers"] {
        for container in spec.at(list).items() {
            let resources = container.at("resources");
            let runs_once = list == "initContainers" && !is_sidecar(&container);
            spec.forbidden_if(
                runs_once && resources.is_changed(),
                "an init container that is no sidecar cannot be resized",
            );
            for side in ["requests", "limits"].map(|side| resources.at(side)).into_iter().filter(|_| !runs_once) {
                side.forbidden_if(side.old.members("").any(|(name, _)| side.get(name).is_none()), "cannot be removed");
                let others = |list: &Value| {
                    list.members("")
                        .filter(|(name, _)| *name != "cpu" && *name != "memory")
                        .map(|(name, amount)| (name.clone(), amount.quantity("")))
                        .collect::<Vec<_>>()
                };
                spec.forbidden_if(others(side.value) != others(side.old), "only cpu and memory can be resized");
            }
        }
    }
    let mutable = [
        "containers.*.resources.requests",
        "containers.*.resources.limits",
        "initContainers.*.resources.requests",
        "initContainers.*.resources.limits",
    ];
    spec.forbidden_if(!same_without(spec, &mutable), "only cpu and memory can be resized");
}

pub(super) fn status(pod: Check) {
    annotations(pod.at("metadata.annotations"));
    let status = pod.at("status");
    status.at("observedGeneration").at_least(0);
    status.at("qosClass").immutable();
    status.at("nominatedNodeName").is(dns_subdomain);
    for condition in status.at("conditions").items() {
        condition.at_as("type", "Type").is(qualified_name);
        condition.at("observedGeneration").at_least(0);
    }
    addresses(status.at("podIPs"));
    addresses(status.at("hostIPs"));
    let first_host = status.at("hostIPs").item(0).at("ip");
    first_host.when(*first_host != status["hostIP"]).unwanted("must be equal to `hostIP`");

    let sidecars = pod.value.list("spec.initContainers").iter().filter(|container| is_sidecar(container));
    let sidecars: BTreeSet<_> = sidecars.map(|container| container.text("name")).collect();
    let policy = pod.value.text("spec.restartPolicy");
    for (list, policy) in
        [("containerStatuses", policy), ("initContainerStatuses", policy), ("ephemeralContainerStatuses", "Never")]
    {
        let list = status.at(list);
        let may_restart = |old: &Value| {
            policy == "Always"
                || policy == "OnFailure" && old.int("state.terminated.exitCode") != 0
                || sidecars.contains(old.text("name"))
        };
        let ended = list.old.list("").iter().filter(|old| old.has("state.terminated") && !may_restart(old));
        let ended: BTreeSet<_> = ended.map(|old| old.text("name")).collect();
        for container in list.items().filter(|container| ended.contains(container.text("name"))) {
            container
                .at("state")
                .forbidden_if(!container.has("state.terminated"), "may not be transitioned to non-terminated state");
        }
    }
}

fn addresses(list: Check) {
    list.each(|entry| _ = entry.at("ip").shown_at(entry).is(ip));
    let families: BTreeSet<_> =
        list.items().filter_map(|entry| parse_ip(entry.text("ip"))).map(|address| address.is_ipv4()).collect();
    list.invalid_if(list.len() > families.len().max(1), "may specify no more than one IP for each IP family");
}
