//! The `node.k8s.io` group.

use std::collections::BTreeSet;

use crate::{
    Metadata, Problem,
    check::Check,
    compute,
    kind::{Habit, Kind},
    meta,
    pod::scheduling,
    syntax::{dns_label, dns_subdomain},
    table::{AGE, Cell::Text, NAME, column},
    value::Read,
};

pub(super) const V1: &[Kind] = &[Kind {
    metadata: Metadata::with_bare_finalizers(dns_subdomain),
    validate,
    columns: &[NAME, column("Handler", Text("handler"), "The runtime's name for it."), AGE],
    habits: &[Habit::CreatesOnUpdate, Habit::RequiresVersionOnUpdate],
    ..Kind::cluster_wide("RuntimeClass", "runtimeclasses")
}];

fn validate(class: Check) {
    class.at("handler").immutable().is(dns_label);
    compute::overhead(class.at_as("overhead.podFixed", "overhead"));
    meta::labels(class.at("scheduling.nodeSelector"));
    let (list, mut seen) = (class.at("scheduling.tolerations"), BTreeSet::new());
    list.shown_at(list.at("tolerations")).each(scheduling::toleration);
    for toleration in list.items() {
        let identity = ["key", "operator", "value", "effect"].map(|field| toleration.value.text(field));
        toleration.fail_if(!seen.insert(identity), Problem::Duplicate, "");
    }
}
