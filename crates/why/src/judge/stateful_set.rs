//! A StatefulSet.

use serde_json::Value;

use super::Case;
use super::replica_set::{keep, tally};
use crate::fields::{Fields, is_ready};
use crate::finding::{Cause, Finding};

pub fn judge(case: &Case, set: &Value) -> Finding {
    let (wanted, status) = (set.number_or("spec.replicas", 1), set.at("status"));
    let is_manual = set.text("spec.updateStrategy.type") == "OnDelete";
    let held = if is_manual { wanted } else { set.number("spec.updateStrategy.rollingUpdate.partition") };
    let updated = status.number("updatedReplicas");
    let is_met = !set.is_unobserved() && status.number("availableReplicas") >= wanted && updated >= wanted - held;
    let mut finding = keep(case, set, Finding::of(set, tally(status.number("readyReplicas"), wanted)), wanted, is_met);
    if is_met && updated < wanted {
        let strategy = if is_manual { "the strategy OnDelete" } else { "its partition" };
        finding.notes.push(format!("{updated} of {wanted} up to date: {strategy} keeps the others as they are"));
    }
    let service = set.text("spec.serviceName");
    if !service.is_empty() && matches!(case.quietly(|| case.get("Service", set.namespace(), service)), Ok(None)) {
        finding.notes.push(format!("its pods have no names in DNS until there is a Service {service:?}"));
    }
    if is_met || !finding.is_broken() || set.text("spec.podManagementPolicy") == "Parallel" && !is_manual {
        return finding;
    }

    // An ordered rollout waits for every pod to be ready, even for one that only the rollout would mend.
    let is_outdated = |pod: &Value| *pod.at("metadata.labels.controller-revision-hash") != status["updateRevision"];
    let pods = case.list("Pod", set.namespace()).map(|pods| pods.owned_by(set)).unwrap_or_default();
    let unready = Vec::from_iter(pods.into_iter().filter(|pod| !is_ready(pod)));
    let is_overtaken = (held == 0 || is_manual) && unready.iter().all(|pod| is_outdated(pod) && !pod.is_deleting());
    let Some(pod) = unready.first().filter(|_| is_overtaken) else { return finding };
    let sentence = format!("The template has changed, but pod {} is not replaced while it is broken.", pod.name());
    let advice = format!("Delete it, to have it made from the new template: kubectl delete {}", pod.arguments());
    finding.because(Cause::broken("OutdatedPod", sentence, advice))
}
