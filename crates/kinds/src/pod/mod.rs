//! Pods, and the templates in other kinds from which pods are made.

mod container;
mod defaults;
mod prepare;
pub(crate) mod scheduling;
mod security;
mod spec;
mod table;
mod update;
pub(crate) mod volumes;
pub(crate) mod warnings;

use coracle_api::well_known::MIRROR;
use serde_json::Value;

pub(crate) use self::{defaults::template as default_template, prepare::template as prepare_template};
use crate::{
    Subresource::{self, Binding, Eviction, Log, Part, Proxy, Stream},
    check::Check,
    kind::{ALL, Habit, Kind},
    meta,
    table::{Cell::*, NAME, column},
    value::Read,
};

/// The lists of containers in a pod's spec.
const CONTAINER_LISTS: [&str; 3] = ["containers", "initContainers", "ephemeralContainers"];

pub(crate) const POD: Kind = Kind {
    short_names: &["po"],
    categories: ALL,
    subresources: &[
        Stream("attach"),
        Binding,
        Part("ephemeralcontainers"),
        Eviction,
        Stream("exec"),
        Log,
        Stream("portforward"),
        Proxy,
        Part("resize"),
        Subresource::STATUS,
    ],
    default: defaults::pod,
    prepare: prepare::pod,
    generation: &["spec"],
    validate,
    validate_status: update::status,
    columns: table::COLUMNS,
    selectable: &[
        ("spec.nodeName", Text("spec.nodeName")),
        ("spec.host", Text("spec.nodeName")),
        ("spec.restartPolicy", Text("spec.restartPolicy")),
        ("spec.schedulerName", Text("spec.schedulerName")),
        ("spec.serviceAccountName", Text("spec.serviceAccountName")),
        ("spec.hostNetwork", Flag("spec.hostNetwork")),
        ("status.phase", Text("status.phase")),
        ("status.podIP", Text("status.podIP")),
        ("status.nominatedNodeName", Text("status.nominatedNodeName")),
    ],
    grace_period,
    habits: &[Habit::ReturnsDeletedObject],
    ..Kind::namespaced("Pod", "pods")
};

pub(crate) const POD_TEMPLATE: Kind = Kind {
    default: |object| default_template(object, "template"),
    prepare: |object, _| prepare_template(object, "template"),
    generation: &["template"],
    validate: |object| template(object.at("template")),
    columns: &[
        NAME,
        column("Containers", Each("template.spec.containers", "name"), "The names of its containers."),
        column("Images", Each("template.spec.containers", "image"), "The images of its containers."),
        column("Pod Labels", Labels("template.metadata.labels"), "The labels of the pods that are made from it."),
    ],
    habits: &[Habit::ReturnsDeletedObject],
    ..Kind::namespaced("PodTemplate", "podtemplates")
};

fn validate(pod: Check) {
    if pod.write().part == Some("resize") && !update::can_resize(&pod) {
        pod.key("")
            .forbidden_if(true, "static pods, Windows pods and pods with resources of their own cannot be resized");
        return;
    }
    let spec = pod.at("spec");
    annotations(pod.at("metadata.annotations"), spec);
    spec::check(spec);
    for container in containers(spec) {
        container.at("image").invalid_if(
            container.text("image").trim() != container.text("image"),
            "must not start or end with white space",
        );
    }
    if pod.is_update() {
        return update::check(pod);
    }
    spec.at("ephemeralContainers").forbidden("cannot be set on create; use the ephemeralcontainers subresource");
    spec.at("nodeName")
        .when(spec.has("schedulingGates"))
        .forbidden("cannot be set until all schedulingGates have been cleared");
    if !spec.has("serviceAccountName") {
        for source in spec.at("volumes").items().flat_map(|volume| volume.at("projected.sources").items()) {
            source.at("serviceAccountToken").forbidden("must not be specified when serviceAccountName is not set");
        }
    }
    warnings::check(pod);
}

pub(crate) fn template(template: Check) {
    let (spec, annotated) = (template.at("spec"), template.at_as("metadata.annotations", "annotations"));
    meta::labels(template.at_as("metadata.labels", "labels"));
    meta::annotations(annotated);
    annotations(annotated, spec);
    spec::check(spec);
    spec.at("ephemeralContainers").forbidden("ephemeral containers not allowed in pod template");
    if template.value != template.old {
        warnings::check(template);
    }
}

/// The annotations that mean something to the API server.
fn annotations(map: Check, spec: Check) {
    map.key(MIRROR).when(!spec.has("nodeName")).unwanted("a mirror pod must have spec.nodeName");
    map.key("controller.kubernetes.io/pod-deletion-cost").is(|cost| {
        let is_plain = cost == "0" || !cost.starts_with(['+', '0']);
        crate::syntax::ensure(is_plain && cost.parse::<i32>().is_ok(), "must be a 32-bit integer")
    });
    security::annotations(map, spec);
}

/// All of a spec's containers, of every sort.
fn containers(spec: Check) -> impl Iterator<Item = Check> {
    CONTAINER_LISTS.into_iter().flat_map(move |list| spec.at(list).items())
}

/// The same, to read them.
pub fn containers_of(spec: &Value) -> impl Iterator<Item = &Value> {
    CONTAINER_LISTS.into_iter().flat_map(|list| spec.list(list))
}

fn is_sidecar(init_container: &Value) -> bool {
    init_container["restartPolicy"] == "Always"
}

fn is_terminal(pod: &Value) -> bool {
    ["Succeeded", "Failed"].contains(&pod.text("status.phase"))
}

/// A pod that no node is running has nothing to wait for.
fn grace_period(pod: &Value, requested: Option<i64>) -> Option<i64> {
    let seconds = requested.unwrap_or(pod.int("spec.terminationGracePeriodSeconds"));
    Some(match seconds {
        _ if !pod.has("spec.nodeName") || is_terminal(pod) => 0,
        ..0 => 1,
        _ => seconds,
    })
}
