//! The `apiextensions.k8s.io` group: CustomResourceDefinitions. What they define is in [`crate::custom`].

mod defaults;
mod keywords;
mod structure;
mod versions;

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::admission::webhook::{client_config, review_versions};
use crate::{
    Metadata, Write,
    check::Check,
    custom::names::{APPROVAL, Approval, approval, has_unsound_bundle},
    kind::{Habit, Kind, STATUS},
    set_condition,
    syntax::{Syntax, dns_1035_label, dns_subdomain, ensure},
    value::{Edit, Read},
};

/// Keeps a deleted definition until its objects are gone.
pub const DEFINITION_CLEANUP: &str = "customresourcecleanup.apiextensions.k8s.io";

pub(super) const V1: &[Kind] = &[Kind {
    short_names: &["crd", "crds"],
    categories: &["api-extensions"],
    subresources: STATUS,
    default,
    prepare,
    generation: &["spec"],
    metadata: Metadata::with_bare_finalizers(dns_subdomain),
    validate,
    validate_status: |definition| names(definition.at("status.acceptedNames")),
    begin_deletion,
    habits: &[Habit::RequiresVersionOnUpdate, Habit::ReturnsDeletedObject],
    ..Kind::cluster_wide("CustomResourceDefinition", "customresourcedefinitions")
}];

fn default(definition: &mut Value) {
    let kind = definition.text("spec.names.kind").to_owned();
    if !kind.is_empty() {
        definition.fill("spec.names.singular", kind.to_lowercase());
        definition.fill("spec.names.listKind", kind + "List");
    }
    definition.fill("spec.conversion", json!({"strategy": "None"}));
    definition.fill("spec.conversion.webhook.clientConfig.service.port", 443);
    if definition.list("status.storedVersions").is_empty() {
        record_storage(definition);
    }
}

fn record_storage(definition: &mut Value) {
    let mut stored = definition.list("status.storedVersions").to_vec();
    let storage = definition.list("spec.versions").iter().find(|version| version.flag("storage"));
    if let Some(name) = storage.map(|version| &version["name"]).filter(|name| !stored.contains(name)) {
        stored.push(name.clone());
        definition.set("status.storedVersions", stored);
    }
}

fn prepare(definition: &mut Value, write: &Write) {
    if let (Some(old), Some("status")) = (write.old, write.part) {
        ["metadata.labels", "metadata.annotations", "metadata.ownerReferences"]
            .iter()
            .for_each(|path| definition.copy(path, old));
        return;
    }
    let webhook = definition.at("spec.conversion.webhook");
    if !webhook.has("clientConfig") && !webhook.has("conversionReviewVersions") {
        definition.remove("spec.conversion.webhook");
    }
    record_storage(definition);
}

/// The condition is dated by `metadata.deletionTimestamp`.
fn begin_deletion(definition: &mut Value) {
    let mut finalizers = definition.list("metadata.finalizers").to_vec();
    if !finalizers.iter().any(|finalizer| finalizer == DEFINITION_CLEANUP) {
        finalizers.push(DEFINITION_CLEANUP.into());
        definition.set("metadata.finalizers", finalizers);
    }
    let (now, message) = (definition.at("metadata.deletionTimestamp").clone(), "its objects are about to be deleted");
    set_condition(&mut definition["status"], "Terminating", true, "InstanceDeletionPending", message, &now);
}

fn validate(definition: Check) {
    let (spec, is_established) = (definition.at("spec"), definition.old.condition("Established") == "True");
    let expected = format!("{}.{}", spec.value.text("names.plural"), spec.value.text("group"));
    for name in ["metadata.name", "metadata.generateName"].map(|path| definition.at(path).when(!definition.is_update()))
    {
        name.invalid_if(name.is_set() && name.str() != expected, "must be spec.names.plural+\".\"+spec.group");
    }
    spec.at("group").immutable().required().is(|group| {
        dns_subdomain(group)?;
        ensure(group.contains('.'), "should be a domain with at least one dot")
    });
    spec.at("scope").required().one_of(&["Cluster", "Namespaced"]);
    spec.at("names").require(&["plural", "singular", "kind", "listKind"]).then(names).at("plural").immutable();
    if is_established {
        spec.at("scope").immutable();
        spec.at("names.kind").immutable();
    }
    versions::check(spec);
    conversion(spec.at("conversion"), spec.flag("preserveUnknownFields"));
    let is_bundle_judged =
        is_established && !has_unsound_bundle(definition.old) && spec.value.text("conversion.strategy") == "Webhook";
    spec.at("conversion.webhookClientConfig.caBundle")
        .invalid_if(is_bundle_judged && has_unsound_bundle(&definition), "must hold a certificate in PEM");
    spec.at("preserveUnknownFields")
        .unwanted("cannot be true: set x-kubernetes-preserve-unknown-fields in the schema instead");
    names(definition.at("status.acceptedNames"));
    stored_versions(definition.at("status.storedVersions"), spec.value.list("versions"));

    let note = definition.at("metadata.annotations").key(APPROVAL);
    let found = approval(&definition).filter(|&found| Some(found) != approval(definition.old));
    note.required_if(
        found == Some(Approval::Missing),
        "protected groups must have approval annotation \"api-approved.kubernetes.io\"",
    )
    .invalid_if(found == Some(Approval::Invalid), "must be a URL, or a reason that starts with \"unapproved\"");
}

fn names(names: Check) {
    let kind: Syntax = |kind| dns_1035_label(&kind.to_lowercase());
    for (field, syntax) in
        [("plural", dns_1035_label as Syntax), ("singular", dns_1035_label), ("kind", kind), ("listKind", kind)]
    {
        names.at(field).optional().is(syntax);
    }
    names.at("listKind").when(names["kind"] == names["listKind"]).unwanted("kind and listKind may not be the same");
    for list in ["shortNames", "categories"] {
        names.at(list).each(|name| _ = name.is(dns_1035_label));
    }
}

fn conversion(conversion: Check, preserves_unknown: bool) {
    let strategy = conversion.at("strategy");
    strategy.invalid_if(preserves_unknown && *strategy != "None", "must be None if spec.preserveUnknownFields is true");
    strategy.required().one_of(&["None", "Webhook"]);
    let client = conversion.at_as("webhook.clientConfig", "webhookClientConfig");
    let versions = conversion.at_as("webhook.conversionReviewVersions", "conversionReviewVersions");
    if *strategy == "Webhook" {
        client.required().then(client_config);
        review_versions(versions);
    } else {
        for field in [client, versions] {
            field.forbidden("should not be set when strategy is not set to Webhook");
        }
    }
}

fn stored_versions(stored: Check, versions: &[Value]) {
    if stored.is_empty() {
        stored.invalid("must have at least one stored version");
        return;
    }
    let mut listed: BTreeSet<_> = stored.value.texts("").collect();
    let is_listed = |version: &Value| !version.flag("storage") || listed.remove(version.text("name"));
    stored.invalid_if(!versions.iter().all(is_listed), "must have the storage version");
    let declared: BTreeSet<_> = versions.iter().map(|version| version.text("name")).collect();
    stored.each(|name| {
        _ = name.invalid_if(
            !declared.contains(name.str()),
            "must appear in spec.versions until its objects are migrated and it is taken off this list",
        )
    });
}
