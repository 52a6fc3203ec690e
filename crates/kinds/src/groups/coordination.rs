//! The `coordination.k8s.io` group.

use crate::{
    Metadata,
    kind::{Habit, Kind},
    syntax::dns_subdomain,
    table::{AGE, Cell::Text, NAME, column},
};

pub(super) const V1: &[Kind] = &[Kind {
    disabled: &["spec.strategy", "spec.preferredHolder"],
    metadata: Metadata::with_bare_finalizers(dns_subdomain),
    validate: |lease| {
        lease.at("spec.leaseDurationSeconds").at_least(1);
        lease.at("spec.leaseTransitions").at_least(0);
    },
    columns: &[NAME, column("Holder", Text("spec.holderIdentity"), "Who holds it."), AGE],
    habits: &[Habit::CreatesOnUpdate, Habit::RequiresVersionOnUpdate],
    ..Kind::namespaced("Lease", "leases")
}];
