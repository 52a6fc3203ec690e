//! A custom resource, or any kind without a judge of its own: by its conditions, and by what it owns.

use serde_json::Value;

use super::{BREADTH, Case, job};
use crate::fields::{Fields, has_ended, is_ready};
use crate::finding::{Cause, Finding};
use crate::words;

/// How the types of conditions end, by convention. One that fits neither list is not judged.
const BAD: [&str; 12] = [
    "Unreachable",
    "NotReady",
    "Unavailable",
    "Unhealthy",
    "Degraded",
    "Stalled",
    "Failed",
    "Failure",
    "Error",
    "Denied",
    "Invalid",
    "Pressure",
];
const GOOD: [&str; 18] = [
    "Ready",
    "Available",
    "Healthy",
    "Synced",
    "Succeeded",
    "Established",
    "Accepted",
    "Programmed",
    "ResolvedRefs",
    "Reconciled",
    "Valid",
    "Installed",
    "Provisioned",
    "Bound",
    "Reachable",
    "Connected",
    "Configured",
    "Deployed",
];
/// An object that says nothing of itself cannot be called healthy without a look at these.
const WORKLOADS: [&str; 3] = ["Deployment.apps", "StatefulSet.apps", "Pod"];
/// Reasons that say that it is on its way.
const UNDER_WAY: [&str; 8] =
    ["Progressing", "Reconciling", "Creating", "Provisioning", "Pending", "Starting", "Initializing", "InProgress"];

fn ends_in(condition: &Value, endings: &[&str]) -> bool {
    endings.iter().any(|ending| condition.text("type").ends_with(ending))
}

pub fn is_bad(condition: &Value) -> bool {
    match ends_in(condition, &BAD) {
        true => condition["status"] == "True",
        false => ends_in(condition, &GOOD) && condition["status"] != "True",
    }
}

/// Whether its status says in so many words that all is well.
fn vouches(object: &Value, conditions: &[&Value]) -> bool {
    object.is("status.ready") || conditions.iter().any(|it| ends_in(it, &GOOD) && !is_bad(it))
}

/// All that names the object as an owner.
pub fn owned<'a>(case: &'a Case, owner: &Value) -> Vec<&'a Value> {
    case.everything(owner.namespace()).into_iter().flat_map(|list| list.owned_by(owner)).collect()
}

pub fn judge(case: &Case, object: &Value) -> Finding {
    // A route of the Gateway API has its conditions once for each parent.
    let of_parents = object.items("status.parents").iter().flat_map(|parent| parent.items("conditions"));
    let conditions = Vec::from_iter(object.items("status.conditions").iter().chain(of_parents));
    let phase = object.at("status.phase").as_str().or(object.at("status.state").as_str()).unwrap_or_default();
    // `Ready` sums up the other good ones.
    let bad =
        Vec::from_iter(conditions.iter().copied().filter(|it| is_bad(it) && (!is_ready(object) || ends_in(it, &BAD))));
    let is_unready = !is_ready(object) && *object.at("status.ready") == false;
    let is_in_doubt = object.is_custom() && bad.is_empty() && !vouches(object, &conditions);
    let unjudged = conditions.iter().copied().filter(|it| is_in_doubt && !ends_in(it, &BAD));
    let shown = Vec::from_iter(bad.iter().copied().chain(unjudged).take(BREADTH));
    let state = match bad.first() {
        Some(condition) => format!("{} is {}", condition.text("type"), condition.text("status")),
        None if is_ready(object) => "ready".into(),
        None if !phase.is_empty() => phase.into(),
        None if is_unready => "not ready".into(),
        None if !shown.is_empty() => "exists, and its conditions have no conventional names to judge it by".into(),
        None if !conditions.is_empty() => "no condition shows a fault".into(),
        None if object.is_custom() => "exists, and has no conditions to judge it by".into(),
        None => "exists".into(),
    };
    let mut finding = Finding::of(object, state).noting(shown.iter().map(|it| case.describe(object, it)));
    if object.kind() == "Namespace" {
        finding.notes.push(format!("for what is in it: coracle why -n {}", object.name()));
    }
    if object.is_custom() || !object.namespace().is_empty() {
        let mut dependents = owned(case, object);
        // What failed once is history to an owner that is ready now.
        let is_history =
            |it: &Value| it.kind() == "Pod" && has_ended(it) || it.kind() == "Job.batch" && job::failure(it).is_some();
        dependents.retain(|it| !is_ready(object) || !is_history(it));
        finding.children = case.unhealthy(dependents);
    }
    if object.kind() == "APIService.apiregistration.k8s.io" && !bad.is_empty() && object.has("spec.service") {
        let service = object.at("spec.service");
        let found = case.need("The APIService", "Service", service.text("namespace"), service.text("name"));
        finding.children.push(found.map_or_else(|missing| *missing, |service| case.judge(service)));
    }
    if finding.is_broken() {
        return finding;
    }

    let (kind, title) = (object.text("kind"), object.title());
    let reports = |what: String| {
        let advice = format!("Mend what this names. The log of the controller for {} says more.", words::plural(kind));
        Cause::broken("Condition", format!("The status of {title} says that {what}."), advice)
    };
    let is_settled = |it: &Value| it["status"] != "Unknown" && !UNDER_WAY.contains(&it.text("reason"));
    let message = object.at("status.message").as_str().map(|it| format!(": {it}")).unwrap_or_default();
    let unseen = || WORKLOADS.iter().find_map(|kind| case.list(kind, object.namespace()).err());
    // A particular condition says more than the one that sums it up.
    if let Some(condition) = bad.iter().min_by_key(|it| (!is_settled(it), !it.has("message"), it["type"] == "Ready")) {
        finding.because(reports(case.describe(object, condition)).once(is_settled(condition)))
    } else if !is_ready(object) && (BAD.iter().any(|it| it.eq_ignore_ascii_case(phase)) || UNDER_WAY.contains(&phase)) {
        finding
            .because(reports(case.quote(object, &format!("it is {phase}{message}"))).once(!UNDER_WAY.contains(&phase)))
    } else if is_unready {
        finding.or_because(|| reports(case.quote(object, &format!("it is not ready{message}"))))
    } else if let Some(unseen) = is_in_doubt.then(unseen).flatten() {
        finding.because(unseen)
    } else if object.at("status.observedGeneration").is_number() && object.is_unobserved() {
        finding.or_because(|| case.waits(object, None, "its controller to act on its latest change"))
    } else {
        finding
    }
}
