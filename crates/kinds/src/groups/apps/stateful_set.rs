//! StatefulSets.

use serde_json::{Value, json};

use super::{CONTAINERS, IMAGES, READY, endless, replicated, selector, selects};
use crate::{
    Metadata,
    check::Check,
    groups::core::claim,
    kind::{ALL, Kind, SCALE_AND_STATUS},
    pod,
    syntax::dns_label,
    table::{AGE, NAME},
    value::{Edit, Read},
};

const MUTABLE: [&str; 7] = [
    "replicas",
    "ordinals",
    "template",
    "updateStrategy",
    "revisionHistoryLimit",
    "persistentVolumeClaimRetentionPolicy",
    "minReadySeconds",
];

pub(super) const STATEFUL_SET: Kind = Kind {
    short_names: &["sts"],
    categories: ALL,
    subresources: SCALE_AND_STATUS,
    default,
    disabled: &["spec.updateStrategy.rollingUpdate.maxUnavailable"],
    prepare: |set, _| pod::prepare_template(set, "spec.template"),
    generation: &["spec"],
    metadata: Metadata::named(dns_label),
    validate,
    validate_status: |set| replicated::status(set, &["currentReplicas", "updatedReplicas"]),
    columns: &[NAME, READY, AGE, CONTAINERS, IMAGES],
    ..Kind::namespaced("StatefulSet", "statefulsets")
};

fn default(set: &mut Value) {
    replicated::default_replicas(set);
    set.each("spec", &mut |spec| {
        spec.fill("podManagementPolicy", "OrderedReady");
        spec.fill("revisionHistoryLimit", 10);
        if !spec.has("updateStrategy.type") {
            spec.set("updateStrategy.type", "RollingUpdate");
            spec.fill("updateStrategy.rollingUpdate", json!({}));
        }
        if spec.text("updateStrategy.type") == "RollingUpdate" {
            spec.fill("updateStrategy.rollingUpdate.partition", 0);
        }
        spec.fill("persistentVolumeClaimRetentionPolicy", json!({}));
        spec.fill("persistentVolumeClaimRetentionPolicy.whenDeleted", "Retain");
        spec.fill("persistentVolumeClaimRetentionPolicy.whenScaled", "Retain");
        spec.each("volumeClaimTemplates.*", &mut |claim| {
            claim::default(claim);
            claim.set("apiVersion", "v1");
            claim.set("kind", "PersistentVolumeClaim");
        });
    });
}

fn validate(set: Check) {
    let (spec, template) = (set.at("spec"), set.at("spec.template"));
    for field in ["replicas", "minReadySeconds", "ordinals.start"] {
        spec.at(field).at_least(0);
    }
    spec.at("revisionHistoryLimit")
        .warn_if(spec.int("revisionHistoryLimit") < 0, "is negative, so all revisions are kept");
    spec.at("podManagementPolicy").among(&["OrderedReady", "Parallel"]);
    let rolling = spec.at("updateStrategy.rollingUpdate");
    match spec.at_as("updateStrategy.type", "updateStrategy").among(&["RollingUpdate", "OnDelete"]).str() {
        "OnDelete" => _ = rolling.unwanted("only allowed for updateStrategy 'RollingUpdate'"),
        "RollingUpdate" => _ = rolling.at("partition").at_least(0),
        _ => {}
    }
    for event in ["whenDeleted", "whenScaled"] {
        spec.at("persistentVolumeClaimRetentionPolicy").at(event).one_of(&["Retain", "Delete"]);
    }
    spec.at("serviceName").optional().is(dns_label);
    spec.at("selector").required();
    spec.at("volumeClaimTemplates").when(!set.is_update()).each(|claim| claim::check_spec(claim.at("spec")));

    match selector(spec) {
        Some(selector) => {
            selects(&selector, template);
            template.substitute(&with_claims(&spec), pod::template);
        }
        None => _ = spec.at("selector").invalid("invalid label selector"),
    }
    endless(template);
    let mut fields = spec.value.members("").chain(spec.old.members("")).map(|(name, _)| name.as_str());
    let is_changed = fields.any(|name| !MUTABLE.contains(&name) && spec.at(name).is_changed());
    spec.forbidden_if(
        is_changed,
        &format!("updates to statefulset spec for fields other than {} are forbidden", MUTABLE.join(", ")),
    );
}

/// The template as the controller completes it: with a volume for each claim, which hides one of the same name.
fn with_claims(spec: &Value) -> Value {
    let names: std::collections::BTreeSet<_> =
        spec.list("volumeClaimTemplates").iter().map(|claim| claim.text("metadata.name")).collect();
    let claims = names.iter().map(|name| json!({"name": name, "persistentVolumeClaim": {"claimName": name}}));
    let own = spec.list("template.spec.volumes").iter().filter(|volume| !names.contains(volume.text("name")));
    let mut template = spec.at("template").clone();
    template.set("spec.volumes", claims.chain(own.cloned()).collect::<Value>());
    template
}
