//! Anything that is being deleted: the finalizer or the object that holds it.

use serde_json::Value;

use super::{BREADTH, Case, claim, namespace, other, pod};
use crate::fields::{Fields, container_statuses, qualified};
use crate::finding::{Cause, Finding};
use crate::veil::Veil;
use crate::view::Unseen;
use crate::words;

/// The seconds that a controller gets to do its part.
const GRACE: i64 = 10;

pub fn judge(case: &Case, object: &Value) -> Finding {
    // A pod's timestamp is the end of its grace period.
    let overdue = case.since(object.time("metadata.deletionTimestamp"));
    let age = overdue + object.number("metadata.deletionGracePeriodSeconds");
    let finding = Finding::of(object, format!("terminating for {}", words::span(age)));
    let finding = match &*object.kind() {
        "Pod" => stopping(case, object, overdue, finding),
        "Namespace" => namespace::emptying(case, object, finding),
        _ => finding,
    };
    let own = object.items("spec.finalizers").iter().filter(|it| object.kind() == "Namespace" && **it != "kubernetes");
    let finalizers = object.items("metadata.finalizers").iter().chain(own).filter_map(Value::as_str);
    let finding = finding.with(finalizers.take(BREADTH).map(|name| finalizer(case, object, name, overdue)));
    finding.or_because(|| case.waits(object, object.time("metadata.deletionTimestamp"), "its removal"))
}

fn stopping(case: &Case, pod: &Value, overdue: i64, finding: Finding) -> Finding {
    // Once its node has confirmed the end, the period is 0.
    if pod.number("metadata.deletionGracePeriodSeconds") == 0 {
        return finding;
    }
    if let Some(node) = pod::lost_node(case, pod) {
        let note = format!(
            "only its node can confirm its end; if that is off for good: kubectl delete {} --force",
            pod.arguments()
        );
        return finding.noting([note]).with([node]);
    }
    if let Some(event) = case.event(pod, &["FailedKillPod", "FailedUnMount"]).filter(|_| overdue > 0) {
        let sentence = format!("The node cannot stop the pod: {}.", Veil::of(case, pod).quote(event.text("message")));
        return finding.because(Cause::broken("CannotStop", sentence, "Check the container runtime on its node."));
    }
    if overdue <= 0 && container_statuses(pod).any(|status| status.has("state.running")) {
        let period = words::span(pod.number("metadata.deletionGracePeriodSeconds"));
        let sentence = format!("The pod waits for its containers to stop, within its grace period of {period}.");
        let advice = "Wait. To end sooner, a program must handle SIGTERM, and its preStop hook must return.";
        return finding.because(Cause { advice: advice.into(), ..Cause::waiting(sentence) });
    }
    finding
}

/// The objects for whose sake one of the cluster's own finalizers stays.
fn holders<'a>(case: &'a Case, object: &Value, finalizer: &str) -> Result<Vec<&'a Value>, Unseen> {
    let bound = object.at("spec.claimRef");
    Ok(match finalizer {
        "kubernetes.io/pvc-protection" => {
            let users = claim::users(&case.list("Pod", object.namespace())?.objects, object);
            users.into_iter().filter(|pod| pod.has("spec.nodeName")).collect()
        }
        "kubernetes.io/pv-protection" if bound.has("uid") => {
            let claim = case.get("PersistentVolumeClaim", bound.text("namespace"), bound.text("name"))?;
            claim.into_iter().filter(|claim| bound["uid"] == claim.uid()).collect()
        }
        "foregroundDeletion" => {
            let blocks = |it: &Value| it["uid"] == object.uid() && it.is("blockOwnerDeletion");
            let owned = other::owned(case, object).into_iter();
            owned.filter(|it| it.items("metadata.ownerReferences").iter().any(blocks)).collect()
        }
        "customresourcecleanup.apiextensions.k8s.io" => {
            let kind = qualified(object.text("spec.names.kind"), object.text("spec.group"));
            case.list(&kind, "")?.objects.iter().collect()
        }
        _ => Vec::new(),
    })
}

fn finalizer(case: &Case, object: &Value, name: &str, overdue: i64) -> Finding {
    let (finding, title) = (Finding::new(format!("finalizer {name}"), "not yet removed"), object.title());
    let holders = match holders(case, object, name) {
        Ok(holders) => holders,
        Err(unseen) => return finding.because(unseen),
    };
    let awaits = |holders: &[&Value]| {
        let what = format!("the deletion of {}", words::some(holders.iter().map(|it| it.title())));
        case.waits(object, object.time("metadata.deletionTimestamp"), &what)
    };
    let (leaving, staying): (Vec<_>, Vec<_>) = holders.into_iter().partition(|it| it.is_deleting());
    if let Some(first) = staying.first() {
        let names = words::some(staying.iter().map(|it| it.title()));
        let finding = finding.with([Finding { alike: staying.len() - 1, ..Finding::of(first, "still there") }]);
        if !name.ends_with("-protection") {
            return finding.because(awaits(&staying));
        }
        let sentence = format!("The deletion of {title} is held by the finalizer {name}, as it is in use by {names}.");
        let advice = format!("Delete what uses it, or scale its owner down: kubectl delete {}", first.arguments());
        return finding.because(Cause::broken("InUse", sentence, advice));
    }
    let is_cycle = leaving.iter().any(|it| case.is_above(it));
    let finding = finding.with(case.unhealthy(leaving.clone()));
    if !finding.is_healthy() {
        return finding;
    }
    // They have been explained on another branch.
    if !leaving.is_empty() && !is_cycle {
        return finding.because(awaits(&leaving).once(false));
    }

    let sentence = match is_cycle {
        true => {
            format!("The deletion of {title} waits for an object that waits for it in turn, by the finalizer {name}.")
        }
        false => format!("The deletion of {title} is held by the finalizer {name:?}, which no controller has removed."),
    };
    let position = object.items("metadata.finalizers").iter().position(|it| it == name);
    let removal = position.map_or("remove it through the namespace's finalize subresource".into(), |position| {
        let patch = format!(r#"[{{"op":"remove","path":"/metadata/finalizers/{position}"}}]"#);
        format!("kubectl patch {} --type=json -p '{patch}'", object.arguments())
    });
    let advice =
        format!("Check the controller that owns the finalizer. If it is gone for good, skip its clean-up: {removal}");
    let complaints = object.items("status.conditions").iter().filter(|it| object.is_custom() && other::is_bad(it));
    finding
        .noting(complaints.take(BREADTH).map(|it| case.describe(object, it)))
        .because(Cause::broken("Finalizer", sentence, advice).once(overdue >= GRACE))
}
