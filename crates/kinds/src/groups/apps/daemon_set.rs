//! DaemonSets.

use coracle_api::well_known::TEMPLATE_GENERATION;
use serde_json::{Value, json};

use super::{CONTAINERS, IMAGES, SELECTOR, counts, endless, is_zero, selector, selects};
use crate::{
    Write,
    check::Check,
    kind::{ALL, Kind, STATUS},
    meta, pod,
    table::{AGE, Cell::*, NAME, column},
    value::{Edit, Read},
};

pub(super) const DAEMON_SET: Kind = Kind {
    short_names: &["ds"],
    categories: ALL,
    subresources: STATUS,
    default: |set| {
        pod::default_template(set, "spec.template");
        set.fill("spec.revisionHistoryLimit", 10);
        set.fill("spec.updateStrategy.type", "RollingUpdate");
        if set.text("spec.updateStrategy.type") == "RollingUpdate" {
            set.fill("spec.updateStrategy.rollingUpdate", json!({}));
            set.fill("spec.updateStrategy.rollingUpdate.maxUnavailable", 1);
            set.fill("spec.updateStrategy.rollingUpdate.maxSurge", 0);
        }
        // Upstream's decoder adds the annotation, so the writer comes to own it.
        if set.at("metadata.annotations").get(TEMPLATE_GENERATION).is_none() {
            set["metadata"]["annotations"][TEMPLATE_GENERATION] = "0".into();
        }
    },
    prepare,
    generation: &["spec"],
    validate,
    validate_status: |set| counts(set.at("status")),
    columns: &[
        NAME,
        column("Desired", Int("status.desiredNumberScheduled"), "How many nodes should run its pod.").integer(),
        column("Current", Int("status.currentNumberScheduled"), "How many of those do.").integer(),
        column("Ready", Int("status.numberReady"), "How many of its pods are ready.").integer(),
        column("Up-to-date", Int("status.updatedNumberScheduled"), "How many pods have the current template.")
            .integer(),
        column("Available", Int("status.numberAvailable"), "How many pods have been ready for long enough.").integer(),
        column("Node Selector", Labels("spec.template.spec.nodeSelector"), "The labels of its nodes."),
        AGE,
        CONTAINERS,
        IMAGES,
        SELECTOR,
    ],
    ..Kind::namespaced("DaemonSet", "daemonsets")
};

fn prepare(set: &mut Value, write: &Write) {
    pod::prepare_template(set, "spec.template");
    let counted = |set: &Value| set.at("metadata.annotations")[TEMPLATE_GENERATION].text("").parse().unwrap_or(0i64);
    let generation = match write.old {
        None => counted(set).max(1),
        Some(old) => counted(old).saturating_add((old.at("spec.template") != set.at("spec.template")).into()),
    };
    set["metadata"]["annotations"][TEMPLATE_GENERATION] = generation.to_string().into();
}

fn validate(set: Check) {
    let (spec, template) = (set.at("spec"), set.at("spec.template"));
    spec.at("selector").immutable();
    if let Some(selector) = selector(spec) {
        selects(&selector, template);
    }
    pod::template(template);
    endless(template);
    spec.at("minReadySeconds").at_least(0);
    spec.at("revisionHistoryLimit").at_least(0);
    if spec.at_as("updateStrategy.type", "updateStrategy").one_of(&["RollingUpdate", "OnDelete"]).str()
        == "RollingUpdate"
    {
        let [unavailable, surge] = ["maxUnavailable", "maxSurge"]
            .map(|field| spec.at("updateStrategy.rollingUpdate").at(field).then(meta::count_or_share));
        surge.invalid_if(!is_zero(unavailable) && !is_zero(surge), "may not be set when maxUnavailable is non-zero");
        unavailable.required_if(is_zero(unavailable) && is_zero(surge), "cannot be 0 when maxSurge is 0");
    }
}
