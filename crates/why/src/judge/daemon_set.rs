//! A DaemonSet.

use serde_json::Value;

use super::replica_set::keep;
use super::{Case, scheduling};
use crate::fields::Fields;
use crate::finding::{Cause, Finding};

pub fn judge(case: &Case, set: &Value) -> Finding {
    let (wanted, spec) = (set.number("status.desiredNumberScheduled"), set.at("spec.template.spec"));
    // A controller that is refused its first pod may never write a status.
    if wanted == 0 && set.is_unobserved() {
        return keep(case, set, Finding::of(set, "no status yet"), 1, false);
    }
    if wanted == 0 {
        let sentence = "No node suits the DaemonSet's nodeSelector, affinity and tolerations.";
        let cause = || Cause::broken("NoNodes", sentence, "Change those, or the labels and taints of the nodes.");
        return Finding::of(set, "runs on no node").with(scheduling::nowhere(case, spec)).or_because(cause);
    }
    let is_rolled_out =
        set.number("status.updatedNumberScheduled") >= wanted || set.text("spec.updateStrategy.type") == "OnDelete";
    let is_met = !set.is_unobserved() && is_rolled_out && set.number("status.numberAvailable") >= wanted;
    keep(case, set, Finding::of(set, format!("{}/{wanted} ready", set.number("status.numberReady"))), wanted, is_met)
}
