//! A Deployment, through its newest ReplicaSet. The earlier ones matter only where they hold that one up.

use serde_json::Value;

use super::replica_set::tally;
use super::{BREADTH, Case, pods, refusal};
use crate::fields::{Fields, has_ended};
use crate::finding::{Cause, Finding};

fn revision(set: &Value) -> i64 {
    set.annotation("deployment.kubernetes.io/revision").and_then(|it| it.parse().ok()).unwrap_or_default()
}

/// Adds what is certainly wrong, for whoever may not list ReplicaSets.
fn without_sets(case: &Case, deployment: &Value, finding: Finding) -> Finding {
    let refused = deployment.condition("ReplicaFailure", "True");
    let refused =
        refused.map(|it| refusal::explain(case, deployment, deployment.at("spec.template.spec"), it.text("message")));
    let labels = deployment.map("spec.template.metadata.labels");
    let mut own = case.list("Pod", deployment.namespace()).map(|all| all.labelled(&labels)).unwrap_or_default();
    own.retain(|pod| pod.name().starts_with(deployment.name()) && !has_ended(pod) && !pod.is_deleting());
    finding.with(refused.into_iter().chain(pods::judge(case, own)).filter(Finding::is_broken))
}

pub fn judge(case: &Case, deployment: &Value) -> Finding {
    let (wanted, status) = (deployment.number_or("spec.replicas", 1), deployment.at("status"));
    let counts @ [updated, ..] = ["updatedReplicas", "replicas", "availableReplicas"].map(|count| status.number(count));
    let is_met = !deployment.is_unobserved() && counts == [wanted; 3];
    let mut finding = Finding::of(deployment, tally(status.number("readyReplicas"), wanted));
    if updated < status.number("replicas") {
        finding.state += &format!(", {updated} up to date");
    }
    let stall = deployment.condition("Progressing", "False").filter(|_| !is_met);
    finding.notes.extend(stall.map(|it| case.describe(deployment, it)));
    if deployment.is("spec.paused") && updated < wanted.max(status.number("replicas")) {
        let advice = format!("Resume it: kubectl rollout resume {}", deployment.arguments());
        let sentence = "The Deployment is paused, so its template is not rolled out.";
        finding = finding.because(Cause::broken("Paused", sentence, advice));
    } else if deployment.is("spec.paused") {
        finding.notes.push("paused: a change to its template will not be rolled out".into());
    }
    if let Some(stall) = stall.filter(|stall| stall["reason"] == "ReplicaSetCreateError") {
        return finding.with([refusal::explain(case, deployment, &Value::Null, stall.text("message"))]);
    }

    // Asked for now, the pods come in the same round of reads.
    case.any("Pod", deployment.namespace());
    let mut sets = match case.list("ReplicaSet.apps", deployment.namespace()) {
        Ok(sets) => sets.owned_by(deployment),
        Err(_) if is_met => return finding,
        Err(unseen) => return without_sets(case, deployment, finding).or_because(|| unseen.into()),
    };
    sets.sort_by_key(|set| revision(set));
    let Some(newest) = sets.pop() else { return finding.or_because(|| case.lags(deployment)) };
    let mut finding = finding.with([case.judge(newest)]);
    let is_held_up = finding.is_healthy() && !is_met;
    for set in sets.iter().rev().filter(|set| set.number("status.replicas") > 0).take(BREADTH) {
        let state = tally(set.number("status.readyReplicas"), set.number("spec.replicas"));
        let mut earlier = if is_held_up { case.judge(set) } else { Finding::of(set, state) };
        earlier.state += ", an earlier revision";
        finding.children.push(earlier);
    }
    if is_held_up && deployment.text("spec.strategy.type") == "Recreate" {
        let all = case.list("Pod", deployment.namespace()).ok();
        let old = all.iter().flat_map(|all| sets.iter().flat_map(|set| all.owned_by(set)));
        finding.children.extend(pods::judge(case, old.filter(|pod| pod.is_deleting()).collect()));
    }
    if finding.children[0].is_broken() && sets.iter().any(|set| set.number("status.readyReplicas") > 0) {
        let undo = format!("kubectl rollout undo {}", deployment.arguments());
        finding.notes.push(format!("the rollout is stuck, and the earlier pods still serve; to go back: {undo}"));
    }
    match stall {
        _ if is_met => finding,
        Some(_) => finding.or_because(|| Cause::unknown("The rollout has passed its progress deadline.", deployment)),
        None => finding.or_because(|| case.lags(deployment)),
    }
}
