//! Namespaces, which stay in the phase `Terminating` until the finalizers in their spec are gone.

use serde_json::Value;

use crate::{
    Metadata, Subresource,
    Verb::*,
    Write,
    kind::{Habit, Kind},
    meta::finalizer_with_domain,
    syntax::{dns_label, qualified_name},
    table::{AGE, Cell::*, NAME, column},
    value::{Edit, Read},
};

pub(super) const NAMESPACE: Kind = Kind {
    short_names: &["ns"],
    verbs: &[Create, Delete, Get, List, Patch, Update, Watch],
    subresources: &[Subresource::Part("finalize"), Subresource::STATUS],
    default: |namespace| {
        label_with_name(namespace);
        namespace.fill("status.phase", "Active");
    },
    prepare,
    metadata: Metadata::named(dns_label),
    validate: |namespace| {
        let list = namespace.at("spec.finalizers");
        for finalizer in list.items() {
            let finalizer = if namespace.is_update() { finalizer } else { finalizer.shown_at(list) };
            finalizer.is(|name| qualified_name(name).and(finalizer_with_domain(name)));
        }
    },
    validate_status: |namespace| {
        let phase = if namespace.has("metadata.deletionTimestamp") { "Terminating" } else { "Active" };
        namespace.at_as("status.phase", "status.Phase").among(&[phase]);
    },
    columns: &[NAME, column("Status", Text("status.phase"), "Whether it is being deleted."), AGE],
    selectable: &[("status.phase", Text("status.phase"))],
    begin_deletion: |namespace| namespace.set("status.phase", "Terminating"),
    holds_deletion: |namespace| namespace.has("spec.finalizers"),
    habits: &[Habit::ReturnsDeletedObject],
    ..Kind::cluster_wide("Namespace", "namespaces")
};

fn label_with_name(namespace: &mut Value) {
    if let Some(name) = namespace.at("metadata").get("name").cloned() {
        namespace["metadata"]["labels"]["kubernetes.io/metadata.name"] = name;
    }
}

fn prepare(namespace: &mut Value, write: &Write) {
    // A generated name was not yet known when the defaults were set.
    label_with_name(namespace);
    match (write.old, write.part) {
        (Some(old), Some("finalize")) => namespace.copy("status", old),
        (Some(old), _) => namespace.copy("spec", old),
        (None, _) => {
            let mut finalizers = namespace.list("spec.finalizers").to_vec();
            if !finalizers.iter().any(|finalizer| finalizer == "kubernetes") {
                finalizers.push("kubernetes".into());
            }
            namespace.set("spec.finalizers", finalizers);
            namespace.set("status.phase", "Active");
        }
    }
}
