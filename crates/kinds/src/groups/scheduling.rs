//! The `scheduling.k8s.io` group.

use crate::{
    check::Check,
    kind::Kind,
    pod::scheduling::PREEMPTION_POLICIES,
    table::{AGE, Cell::*, NAME, column},
    value::{Edit, Read},
};

const SYSTEM_CLASSES: [(&str, i64); 2] =
    [("system-cluster-critical", 2_000_000_000), ("system-node-critical", 2_000_001_000)];

pub(super) const V1: &[Kind] = &[Kind {
    short_names: &["pc"],
    default: |class| class.fill("preemptionPolicy", "PreemptLowerPriority"),
    generation: &["value"],
    validate,
    columns: &[
        NAME,
        column("Value", Int("value"), "The priority of its pods.").integer(),
        column("Global-Default", Flag("globalDefault"), "Whether pods that name no class get this one.").boolean(),
        AGE,
        column("PreemptionPolicy", Text("preemptionPolicy"), "Whether its pods may push others out."),
    ],
    ..Kind::cluster_wide("PriorityClass", "priorityclasses")
}];

fn validate(class: Check) {
    let (name, value) = (class.at("metadata.name"), class.at("value").frozen());
    if name.str().starts_with("system-") {
        let is_known = SYSTEM_CLASSES.contains(&(name.str(), value.number())) && !class.flag("globalDefault");
        name.forbidden_if(!is_known, "names that start with 'system-' are reserved");
    } else {
        value.forbidden_if(
            value.number() > 1_000_000_000,
            "a class of one's own may have a priority of at most 1000000000",
        );
    }
    let policy = class.at("preemptionPolicy").immutable();
    policy.when(!class.is_update()).then(|policy| _ = policy.required().one_of(PREEMPTION_POLICIES));
}
