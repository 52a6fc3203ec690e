//! Deployments, ReplicaSets, and the core group's ReplicationControllers, which are ReplicaSets by an older name.

use serde_json::{Value, json};

use super::{CONTAINERS, IMAGES, READY, SELECTOR, counts, endless, is_zero, selected_template};
use crate::{
    check::Check,
    kind::{ALL, Habit, Kind, SCALE_AND_STATUS},
    meta, pod,
    syntax::dns_label,
    table::{AGE, Cell::*, Heading, NAME, column},
    value::{Edit, Read},
};

const DESIRED: Heading = column("Desired", Int("spec.replicas"), "How many pods are wanted.").integer();
const CURRENT: Heading = column("Current", Int("status.replicas"), "How many pods there are.").integer();
const READY_COUNT: Heading = column("Ready", Int("status.readyReplicas"), "How many pods are ready.").integer();

pub(super) const DEPLOYMENT: Kind = Kind {
    short_names: &["deploy"],
    categories: ALL,
    subresources: SCALE_AND_STATUS,
    default: |deployment| {
        default_replicas(deployment);
        deployment.fill("spec.revisionHistoryLimit", 10);
        deployment.fill("spec.progressDeadlineSeconds", 600);
        deployment.fill("spec.strategy.type", "RollingUpdate");
        if deployment.text("spec.strategy.type") == "RollingUpdate" {
            deployment.fill("spec.strategy.rollingUpdate", json!({}));
            deployment.fill("spec.strategy.rollingUpdate.maxUnavailable", "25%");
            deployment.fill("spec.strategy.rollingUpdate.maxSurge", "25%");
        }
    },
    disabled: &["status.terminatingReplicas"],
    prepare: |deployment, write| {
        pod::prepare_template(deployment, "spec.template");
        if let (Some(old), Some("status")) = (write.old, write.part) {
            deployment.copy("metadata.labels", old);
        }
    },
    // Its annotations are copied to its ReplicaSets, so the controller has work to do when they change.
    generation: &["spec", "metadata.annotations"],
    validate: deployment,
    validate_status: |deployment| status(deployment, &["updatedReplicas"]),
    columns: &[
        NAME,
        READY,
        column("Up-to-date", Int("status.updatedReplicas"), "How many pods have the current template."),
        column("Available", Int("status.availableReplicas"), "How many pods have been ready for long enough."),
        AGE,
        CONTAINERS,
        IMAGES,
        SELECTOR,
    ],
    ..Kind::namespaced("Deployment", "deployments")
};

pub(super) const REPLICA_SET: Kind = Kind {
    short_names: &["rs"],
    categories: ALL,
    subresources: SCALE_AND_STATUS,
    default: default_replicas,
    disabled: &["status.terminatingReplicas"],
    prepare: |set, _| pod::prepare_template(set, "spec.template"),
    generation: &["spec"],
    validate: |set| selected_template(replicas(set)),
    validate_status: |set| status(set, &["fullyLabeledReplicas"]),
    columns: &[NAME, DESIRED, CURRENT, READY_COUNT, AGE, CONTAINERS, IMAGES, SELECTOR],

    ..Kind::namespaced("ReplicaSet", "replicasets")
};

pub(crate) const REPLICATION_CONTROLLER: Kind = Kind {
    name: "ReplicationController",
    plural: "replicationcontrollers",
    short_names: &["rc"],
    default: |controller| {
        default_replicas(controller);
        let labels = controller.at("spec.template.metadata.labels").clone();
        controller.fill("spec.selector", labels.clone());
        controller.fill("metadata.labels", labels);
    },
    validate: |controller| {
        let spec = replicas(controller);
        spec.at("template").required().then(|template| {
            let labels = template.at("metadata.labels");
            let matches = spec.value.members("selector").all(|(key, value)| labels[key] == *value);
            labels.invalid_if(!matches, "`selector` does not match template `labels`");
            pod::template(template);
            endless(template);
        });
        spec.at("selector").required();
    },
    columns: &[
        NAME,
        DESIRED,
        CURRENT,
        READY_COUNT,
        AGE,
        CONTAINERS,
        IMAGES,
        column("Selector", Labels("spec.selector"), "The labels of its pods.").wide(),
    ],
    selectable: &[("status.replicas", Int("status.replicas"))],
    habits: &[Habit::OrphansByDefault],
    ..REPLICA_SET
};

pub(super) fn default_replicas(object: &mut Value) {
    object.fill("spec.replicas", 1);
    pod::default_template(object, "spec.template");
}

/// Checks what all these kinds have, and returns the spec.
fn replicas(object: Check) -> Check {
    name_suits_pods(object);
    object.at("spec.replicas").at_least(0);
    object.at("spec.minReadySeconds").at_least(0);
    object.at("spec")
}

pub(crate) fn name_suits_pods(object: Check) {
    let name = object.at("metadata.name");
    name.warn_if(
        !object.is_update() && dns_label(name.str()).is_err(),
        "is no DNS label, but becomes part of its pods' host names",
    );
}

fn deployment(deployment: Check) {
    let spec = replicas(deployment);
    selected_template(spec);
    spec.at("revisionHistoryLimit").at_least(0);
    let deadline = spec.at("progressDeadlineSeconds").at_least(0);
    deadline.invalid_if(deadline.number() <= spec.int("minReadySeconds"), "must be greater than minReadySeconds");
    let rolling = spec.at("strategy.rollingUpdate");
    match spec.at_as("strategy.type", "strategy").one_of(&["Recreate", "RollingUpdate"]).str() {
        "Recreate" => _ = rolling.forbidden("may not be specified when strategy `type` is 'Recreate'"),
        "RollingUpdate" => {
            let surge = rolling.at("maxSurge").then(meta::count_or_percent);
            let unavailable = rolling.at("maxUnavailable").then(meta::count_or_share);
            unavailable.invalid_if(is_zero(unavailable) && is_zero(surge), "may not be 0 when `maxSurge` is 0");
        }
        _ => {}
    }
}

/// A status in which the `own` counts of a kind, like the ready and available pods, are parts of all its pods.
pub(super) fn status(object: Check, own: &[&'static str]) {
    let status = object.at("status").then(counts);
    let parts = own.iter().chain(&["readyReplicas", "availableReplicas"]).map(|part| (*part, "replicas"));
    for (part, whole) in parts.chain([("availableReplicas", "readyReplicas")]) {
        status
            .at(part)
            .invalid_if(status.int(part) > status.int(whole), &format!("cannot be greater than status.{whole}"));
    }
}
