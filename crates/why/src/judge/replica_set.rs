//! A ReplicaSet or a ReplicationController, and what every keeper of pods shares with them.

use serde_json::Value;

use super::{Case, pods, refusal};
use crate::fields::{Fields, has_ended};
use crate::finding::Finding;

/// If even replacements fail within this many seconds, it is no accident.
const LATELY: i64 = 600;

pub fn judge(case: &Case, set: &Value) -> Finding {
    let (wanted, ready) = (set.number_or("spec.replicas", 1), set.number("status.readyReplicas"));
    let is_met = !set.is_unobserved() && set.number("status.availableReplicas") >= wanted;
    keep(case, set, Finding::of(set, tally(ready, wanted)), wanted, is_met)
}

pub fn tally(ready: i64, wanted: i64) -> String {
    if (ready, wanted) == (0, 0) { "scaled to 0".into() } else { format!("{ready}/{wanted} ready") }
}

/// Adds what is wrong with a workload's pods, or why there are too few. `is_met` is what its status claims.
pub fn keep(case: &Case, workload: &Value, finding: Finding, wanted: i64, is_met: bool) -> Finding {
    let owned = match case.list("Pod", workload.namespace()) {
        Ok(pods) => pods.owned_by(workload),
        Err(_) if is_met => return finding,
        Err(_) if workload.condition("ReplicaFailure", "True").is_some() => {
            return refusal::shortfall(case, workload, finding);
        }
        Err(unseen) => return finding.because(unseen),
    };
    let (leaving, staying): (Vec<_>, Vec<_>) = owned.into_iter().partition(|pod| pod.is_deleting());
    let (mut ended, live): (Vec<_>, Vec<_>) = staying.into_iter().partition(|pod| has_ended(pod));
    let is_short = (live.len() as i64) < wanted;
    ended.retain(|pod| pod.text("status.phase") == "Failed" && case.since(pod.created()) < LATELY);
    let mut suspects = live;
    if wanted > 0 && (ended.len() as i64 > wanted || !is_met) {
        suspects.extend(ended);
    }
    // A pod that has a name or a node of its own must be gone before it is replaced.
    if is_short && workload["kind"] != "ReplicaSet" {
        suspects.extend(leaving);
    }
    let finding = finding.with(pods::judge(case, suspects));
    match (is_short, is_met) {
        (true, _) => refusal::shortfall(case, workload, finding),
        (false, false) => finding.or_because(|| case.lags(workload)),
        (false, true) => finding,
    }
}
