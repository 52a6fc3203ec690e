//! The `apps` group: the kinds that keep pods running.

mod daemon_set;
pub(super) mod replicated;
mod stateful_set;

use coracle_api::selector::Selector;
use serde_json::Value;

use crate::{
    check::Check,
    kind::Kind,
    meta, pod,
    syntax::percentage,
    table::{
        AGE,
        Cell::{self, Each, Int, With},
        Heading, NAME, NONE, column,
    },
    value::Read,
};

pub(super) const V1: &[Kind] = &[
    CONTROLLER_REVISION,
    daemon_set::DAEMON_SET,
    replicated::DEPLOYMENT,
    replicated::REPLICA_SET,
    stateful_set::STATEFUL_SET,
];

pub(super) const CONTAINERS: Heading =
    column("Containers", Each("spec.template.spec.containers", "name"), "The containers of its pods.").wide();
pub(super) const IMAGES: Heading =
    column("Images", Each("spec.template.spec.containers", "image"), "The images of its pods.").wide();
pub(super) const SELECTOR: Heading =
    column("Selector", Cell::Selector("spec.selector"), "The labels of its pods.").wide();
const READY: Heading = column("Ready", With(ready), "How many of the wanted pods are ready.");

const CONTROLLER_REVISION: Kind = Kind {
    validate: |revision| {
        revision.at("revision").at_least(0);
        let data = revision.at("data").immutable();
        data.required_if(!data.is_set() && !data.is_update(), "");
        data.invalid_if(data.is_set() && !data.is_object(), "must be a JSON object");
    },
    columns: &[
        NAME,
        column("Controller", With(controller), "What it is a revision of."),
        column("Revision", Int("revision"), "Its number."),
        AGE,
    ],
    ..Kind::namespaced("ControllerRevision", "controllerrevisions")
};

fn ready(object: &Value) -> String {
    format!("{}/{}", object.int("status.readyReplicas"), object.int("spec.replicas"))
}

fn controller(revision: &Value) -> String {
    let Some(owner) = revision.list("metadata.ownerReferences").iter().find(|owner| owner.flag("controller")) else {
        return NONE.to_owned();
    };
    let group = owner.text("apiVersion").split_once('/').map(|(group, _)| format!(".{group}")).unwrap_or_default();
    format!("{}{group}/{}", owner.text("kind").to_lowercase(), owner.text("name"))
}

/// Checks a workload's selector, and returns it if it can be evaluated.
fn selector(spec: Check) -> Option<Selector> {
    let given = spec.at("selector").then(meta::selector);
    given.invalid_if(given.is_blank(), "must not be empty");
    Selector::from_json(&given).ok()
}

/// The labels of a workload's template must satisfy its selector.
pub(super) fn selects(selector: &Selector, template: Check) {
    let labels = template.at("metadata.labels");
    labels.invalid_if(
        !selector.matches_with(|key| labels.value[key].as_str()),
        "`selector` does not match template `labels`",
    );
}

/// The template of pods that are meant to run for ever.
fn endless(template: Check) {
    template.at("spec.restartPolicy").one_of(&["Always"]);
    template.at("spec.activeDeadlineSeconds").forbidden("is not supported in pods that are kept running");
}

fn selected_template(spec: Check) {
    spec.at("selector").immutable().required();
    let Some(selector) = selector(spec) else {
        spec.at("selector").invalid("invalid label selector");
        return;
    };
    selects(&selector, spec.at("template"));
    pod::template(spec.at("template"));
    endless(spec.at("template"));
}

fn is_zero(amount: Check) -> bool {
    percentage(amount.str()).map_or(amount.number() == 0, |percent| percent == 0)
}

/// No count in a status is negative.
fn counts(status: Check) {
    status
        .value
        .members("")
        .filter(|(_, value)| value.is_number())
        .for_each(|(name, _)| _ = status.at(name).at_least(0));
    let collisions = status.at("collisionCount");
    collisions.invalid_if(collisions.as_i64() < collisions.old.as_i64(), "cannot be decremented");
}
