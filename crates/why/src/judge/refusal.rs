//! Why a controller cannot create what it wants: quotas, limits, policies, webhooks and missing objects.

use coracle_api::pod::resources;
use coracle_api::quantity::Quantity;
use coracle_api::quota::Consumer;
use serde_json::{Value, json};

use super::{Case, references};
use crate::fields::{Fields, happened, typed};
use crate::finding::{Cause, Finding};
use crate::words;

/// For a workload that has too few pods. `finding` has those that it does have.
pub fn shortfall(case: &Case, workload: &Value, finding: Finding) -> Finding {
    let spec = workload.at("spec.template.spec");
    match latest(case, workload) {
        Some(refusal) => finding.with([refusal]),
        None if !finding.is_healthy() => finding,
        None => {
            let foreseen = missing(case, workload.namespace(), spec).or_else(|| over_quota(case, workload, spec));
            finding.with(foreseen).or_because(|| case.lags(workload))
        }
    }
}

/// The refusal of the workload's last try to create a pod.
pub fn latest(case: &Case, workload: &Value) -> Option<Finding> {
    // Upstream leaves the first refusal in the condition, so an event is fresher.
    let condition = workload.condition("ReplicaFailure", "True");
    let created = case.event(workload, &["SuccessfulCreate"]).and_then(happened);
    let since = condition.map_or(created, |it| it.time("lastTransitionTime"));
    let refusal = case.event(workload, &["FailedCreate"]).filter(|it| happened(it) >= since).or(condition)?;
    Some(explain(case, workload, workload.at("spec.template.spec"), refusal.text("message")))
}

/// What a pod of this template would lack, for when there is none to look at.
pub fn foresee(case: &Case, namespace: &str, spec: &Value) -> Vec<Finding> {
    missing(case, namespace, spec).into_iter().chain(references::missing(case, namespace, spec, |_| true)).collect()
}

/// The objects without which a pod is not admitted.
fn missing(case: &Case, namespace: &str, spec: &Value) -> Option<Finding> {
    let fields = [
        ("serviceAccountName", "ServiceAccount"),
        ("priorityClassName", "PriorityClass.scheduling.k8s.io"),
        ("runtimeClassName", "RuntimeClass.node.k8s.io"),
    ];
    let mut named = fields.into_iter().filter(|(field, _)| !spec.text(field).is_empty());
    named.find_map(|(field, kind)| case.lack("The pod template", kind, namespace, spec.text(field)))
}

/// The quota that one more pod would break, for when the event that said so has expired.
fn over_quota(case: &Case, workload: &Value, spec: &Value) -> Option<Finding> {
    let pod = Consumer::read("pods", &json!({"metadata": {}, "spec": spec})).ok()?;
    let usage = pod.usage(case.now);
    let quotas = case.any("ResourceQuota", workload.namespace()).iter();
    quotas.filter(|quota| pod.is_within(&typed(quota.at("spec")))).find_map(|quota| {
        let [hard, used] = ["status.hard", "status.used"].map(|path| resources(&typed(quota.at(path))));
        let excess = hard.iter().find_map(|(name, most)| {
            let (wanted, used) = (*usage.get(name)?, used.get(name).copied().unwrap_or_default());
            (used + wanted > *most)
                .then(|| format!("requested: {name}={wanted}, used: {name}={used}, limited: {name}={most}"))
        });
        // A LimitRange may state for the pod what its template does not.
        let unstated = pod.unstated(hard.keys());
        let is_unstated = !unstated.is_empty() && case.any("LimitRange", workload.namespace()).is_empty();
        let why = excess.or_else(|| is_unstated.then(|| format!("must specify {}", unstated.join("; "))))?;
        Some(quota_finding(quota.name(), &why))
    })
}

fn quota_finding(name: &str, why: &str) -> Finding {
    let (state, advice) = match why.contains("must specify") {
        true => (
            "demands requests or limits",
            "State those in each container's resources, or add a LimitRange with defaults.",
        ),
        false => ("exceeded", "Raise the quota, ask for less, or free what other objects use of it."),
    };
    let sentence = format!("Creation is refused by the ResourceQuota {name:?}: {why}.");
    Finding::new(format!("resourcequota/{name}"), state).because(Cause::broken("Quota", sentence, advice))
}

/// Whether the quota that a refusal names has since been raised or deleted.
fn is_lifted(case: &Case, namespace: &str, quota: &str, why: &str) -> bool {
    let Ok(quota) = case.quietly(|| case.get("ResourceQuota", namespace, quota)) else { return false };
    let Some(quota) = quota else { return true };
    let hard = resources(&typed(quota.at("status.hard")));
    let limits = why.split_once("limited: ").map_or("", |(_, limits)| limits).split(',');
    let mut limits = limits.filter_map(|it| it.trim().split_once('='));
    limits.any(|(name, then)| then.parse::<Quantity>().is_ok_and(|then| hard.get(name).is_none_or(|now| *now > then)))
}

/// The text between `lead` and the next `end`, and what follows.
fn between<'a>(text: &'a str, lead: &str, end: char) -> Option<(&'a str, &'a str)> {
    text.split_once(lead)?.1.split_once(end)
}

/// Reads the API server's refusal, as a controller passed it on. `spec` is that of the pods that it wants.
pub fn explain(case: &Case, workload: &Value, spec: &Value, message: &str) -> Finding {
    let namespace = workload.namespace();
    // What comes before names the object, which differs with every try. A webhook's own words can hold anything.
    let speakers = ["failed calling webhook \"", "admission webhook \"", "ValidatingAdmissionPolicy '"];
    let leads = ["is forbidden: ", "is invalid: ", "failed error: ", "Error creating: ", "Error creating job: "];
    let start = speakers.iter().filter_map(|speaker| message.find(speaker)).min();
    let start = start.or_else(|| leads.iter().find_map(|lead| Some(message.find(lead)? + lead.len())));
    let message = &message[start.unwrap_or(0)..];
    let (said, says) = (&case.quote(workload, message), |sign: &str| message.contains(sign));
    let [uncalled, webhook, policy] = speakers.map(|it| message.strip_prefix(it)?.split(['"', '\'']).next());
    let refused = |object: String, reason, by: &str, advice: &str| {
        let sentence = format!("Creation is refused by {by}: {said}.");
        Finding::new(object, "refuses it").because(Cause::broken(reason, sentence, advice))
    };
    if let Some(name) = uncalled {
        let advice = "Bring the webhook's server back, or remove its configuration if it is no longer wanted.";
        let sentence = format!("Creation is refused because the admission webhook {name:?} cannot be called.");
        let finding = Finding::new(format!("webhook {name}"), "does not answer").noting([said.clone()]);
        finding.because(Cause::broken("WebhookDown", sentence, advice)).with(webhook_service(case, name))
    } else if let Some(name) = webhook {
        refused(format!("webhook {name}"), "WebhookDenied", "a webhook", "Change the template as the webhook demands.")
    } else if let Some(name) = policy {
        let object = format!("validatingadmissionpolicy/{name}");
        refused(object, "PolicyDenied", "a policy", "Change the template as the policy demands.")
    } else if let Some((name, why)) =
        between(message, "exceeded quota: ", ',').or(between(message, "failed quota: ", ':'))
    {
        if !is_lifted(case, namespace, name, why) {
            return quota_finding(name, &words::quote(why));
        }
        let cause = Cause::waiting("The controller waits to try again, now that the ResourceQuota has changed.");
        let lifted = || Finding::new(format!("resourcequota/{name}"), "was exceeded").because(cause);
        (!spec.is_null()).then(|| over_quota(case, workload, spec)).flatten().unwrap_or_else(lifted)
    } else if says("status unknown for quota") {
        let cause = Cause::waiting("The controller waits for the use of a new ResourceQuota to be counted.");
        Finding::new("resourcequota", "not counted yet").because(cause)
    } else if says("violates PodSecurity") {
        let advice =
            "Set the securityContext as it says, or lower the namespace's label pod-security.kubernetes.io/enforce.";
        refused(format!("namespace/{namespace}"), "PodSecurity", "the namespace's security level", advice)
    } else if says(" usage per ") || says("limit to request ratio") {
        let names = words::some(case.any("LimitRange", namespace).iter().map(Fields::name));
        let advice = "Bring the requests and limits within the range, or widen it.";
        refused(format!("limitrange/{names}"), "LimitRange", "the namespace's LimitRange", advice)
    } else if let Some(finding) = missing(case, namespace, spec) {
        finding
    } else if says("serviceaccount")
        && says("not found")
        && matches!(case.get("ServiceAccount", namespace, account(spec)), Ok(Some(_)))
    {
        let cause = Cause::waiting("The controller waits to try again, now that the ServiceAccount exists.");
        Finding::new(format!("serviceaccount/{}", account(spec)), "was missing").because(cause)
    } else {
        refused("the API server".into(), "Refused", "the API server", "Correct what this names in the template.")
    }
}

fn account(spec: &Value) -> &str {
    spec["serviceAccountName"].as_str().unwrap_or("default")
}

fn webhook_service(case: &Case, name: &str) -> Option<Finding> {
    let kinds = ["Validating", "Mutating"].map(|it| format!("{it}WebhookConfiguration.admissionregistration.k8s.io"));
    let mut webhooks = kinds.iter().flat_map(|kind| case.any(kind, "")).flat_map(|it| it.items("webhooks"));
    let service = webhooks.find(|webhook| webhook["name"] == name)?.at("clientConfig.service");
    let needed = case.need("The webhook", "Service", service.text("namespace"), service["name"].as_str()?);
    Some(needed.map_or_else(|finding| *finding, |service| case.judge(service))).filter(Finding::is_broken)
}
