//! A namespace: all that is unhealthy in it, and what keeps it from being deleted.

use std::collections::HashMap;

use serde_json::Value;

use super::{Case, DEPTH, JUDGES, absence, pods};
use crate::fields::Fields;
use crate::finding::{Cause, Finding};
use crate::report::Body;
use crate::view::View;
use crate::words;

/// Lists what is unhealthy. An object that an owner answers for is left to that owner.
pub fn survey(view: &View, name: &str) -> Body {
    let namespace = match view.quietly(|| view.get("Namespace", "", name)) {
        Ok(None) => return Body::Failure(format!("Namespace {}", absence(view, "Namespace", "", name))),
        found => found.ok().flatten(),
    };
    let mut main = JUDGES.iter().filter(|(kind, _)| view.find(kind).is_some_and(|it| it.is_namespaced));
    let is_complete = view.quietly(|| main.all(|(kind, _)| view.list(kind, name).is_ok()));

    let rank = |it: &Value| {
        let kind = it.kind();
        JUDGES.iter().position(|(own, _)| *own == kind)
    };
    let all = view.everything(name).into_iter().flat_map(|list| &list.objects);
    let mut all = Vec::from_iter(all.filter(|it| rank(it).is_some() || it.is_custom() || it.is_deleting()));
    let by_uid = HashMap::<_, _>::from_iter(all.iter().map(|it| (it.uid(), *it)));
    let owner = |it: &Value| {
        let owners = it.items("metadata.ownerReferences").iter().filter_map(|owner| by_uid.get(owner.text("uid")));
        owners.copied().find(|owner| answers_for(owner, it))
    };
    // No owner answers for what has no top within reach, as in a cycle.
    let has_top =
        |it: &Value| (1..DEPTH).contains(&std::iter::successors(owner(it), |it| owner(it)).take(DEPTH).count());
    let waits = |owner: &Value| owner.items("metadata.finalizers").iter().any(|it| it == "foregroundDeletion");
    let is_left_behind =
        |it: &Value| view.since(it.time("metadata.deletionTimestamp")) > 0 && !owner(it).is_some_and(waits);
    all.retain(|it| !has_top(it) || is_left_behind(it));
    all.sort_by_cached_key(|it| rank(it).unwrap_or(JUDGES.len()));

    let judge = |it: &Value| Case::new(view, false).judge(it);
    let (lone_pods, others): (Vec<_>, Vec<_>) = all.into_iter().partition(|it| it.kind() == "Pod");
    let deleted = namespace.filter(|it| it.is_deleting());
    let mut unhealthy = Vec::from_iter(deleted.into_iter().chain(others).map(judge).filter(|it| !it.is_healthy()));
    // A few pods are each worth their name.
    let lone_pods = Vec::from_iter(lone_pods.into_iter().map(judge).filter(|it| !it.is_healthy()));
    unhealthy.extend(if lone_pods.len() > 20 { pods::merge(lone_pods) } else { lone_pods });
    Body::Namespace { name: name.into(), unhealthy, is_complete }
}

/// Whether the owner's judge looks at this dependent.
fn answers_for(owner: &Value, dependent: &Value) -> bool {
    let kept = match &*owner.kind() {
        "Deployment.apps" => "ReplicaSet.apps",
        "CronJob.batch" => "Job.batch",
        "ReplicaSet.apps" | "ReplicationController" | "StatefulSet.apps" | "DaemonSet.apps" | "Job.batch" => "Pod",
        _ => return owner.is_custom(),
    };
    dependent.kind() == kept
}

/// Adds what a namespace that is being deleted still waits for.
pub fn emptying(case: &Case, namespace: &Value, finding: Finding) -> Finding {
    let lists = case.everything(namespace.name());
    let (leaving, staying): (Vec<_>, Vec<_>) =
        lists.iter().flat_map(|list| &list.objects).partition(|it| it.is_deleting());
    let finding = finding.with(case.unhealthy(leaving));
    let mut conditions = namespace.items("status.conditions").iter().filter(|it| it["status"] == "True");
    // Upstream also counts it as a failure that pods are slow to stop, which the pods explain better.
    let is_explained = |it: &Value| it.text("message").contains("items still remain") && !finding.is_healthy();
    if let Some(failure) = conditions.clone().find(|it| it.text("type").ends_with("Failure") && !is_explained(it)) {
        let sentence = format!("The namespace cannot be emptied: {}.", words::quote(failure.text("message")));
        let (advice, services) = match failure["type"] == "NamespaceDeletionDiscoveryFailure" {
            true => (
                "Mend or delete the APIService that is not available: kubectl get apiservices",
                case.any("APIService.apiregistration.k8s.io", ""),
            ),
            false => ("Mend what refuses the deletion, such as a webhook.", &[][..]),
        };
        let finding = finding.with(case.unhealthy(services.iter().collect()));
        return finding.because(Cause::broken("CannotEmpty", sentence, advice));
    }
    if !finding.is_healthy() {
        return finding;
    }
    // Whoever may not list the contents still has the controller's word.
    if let Some(held) = conditions.find(|it| it["type"] == "NamespaceFinalizersRemaining") {
        let sentence =
            format!("The namespace is held by finalizers of objects in it: {}.", case.describe(namespace, held));
        return finding.because(Cause::broken(
            "Finalizer",
            sentence,
            "Check the controllers that own those finalizers.",
        ));
    }
    if staying.is_empty() {
        return finding;
    }
    let what = format!("the deletion of {}", words::some(staying.iter().map(|it| it.title())));
    finding.because(case.waits(namespace, namespace.time("metadata.deletionTimestamp"), &what))
}
