//! The `policy` group.

use crate::{
    Metadata,
    check::Check,
    kind::{Habit, Kind, STATUS},
    meta,
    syntax::path_segment,
    table::{AGE, Cell::*, NAME, column},
};

pub(super) const V1: &[Kind] = &[Kind {
    short_names: &["pdb"],
    subresources: STATUS,
    generation: &["spec"],
    metadata: Metadata::with_bare_finalizers(path_segment),
    validate,
    validate_status: |budget| {
        meta::conditions(budget.at("status.conditions"));
        for count in ["disruptionsAllowed", "currentHealthy", "desiredHealthy", "expectedPods"] {
            budget.at("status").at(count).at_least(0);
        }
    },
    columns: &[
        NAME,
        column("Min Available", Or("spec.minAvailable", "N/A"), "How many pods must stay."),
        column("Max Unavailable", Or("spec.maxUnavailable", "N/A"), "How many pods may be missing."),
        column("Allowed Disruptions", Int("status.disruptionsAllowed"), "How many pods may be evicted now.").integer(),
        AGE,
    ],
    habits: &[Habit::RequiresVersionOnUpdate],
    ..Kind::namespaced("PodDisruptionBudget", "poddisruptionbudgets")
}];

fn validate(budget: Check) {
    let (spec, bounds) = (budget.at("spec"), ["minAvailable", "maxUnavailable"]);
    spec.invalid_if(spec.count(&bounds) == 2, "minAvailable and maxUnavailable cannot be both set");
    bounds.iter().for_each(|bound| meta::count_or_share(spec.at(bound)));
    meta::selector(spec.at("selector"));
    spec.at("unhealthyPodEvictionPolicy").one_of(&["AlwaysAllow", "IfHealthyBudget"]);
}
