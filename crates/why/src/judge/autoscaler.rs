//! A HorizontalPodAutoscaler: its target, the metrics that it needs, and its limits.

use serde_json::Value;

use super::Case;
use crate::fields::{Fields, containers};
use crate::finding::{Cause, Finding};
use crate::words;

/// A new pod has no metrics for about this many seconds.
const FIRST_METRICS: i64 = 120;

pub fn judge(case: &Case, scaler: &Value) -> Finding {
    let (least, most) = (scaler.number_or("spec.minReplicas", 1), scaler.number("spec.maxReplicas"));
    let replicas = words::count(scaler.number("status.currentReplicas"), "replica");
    let finding = Finding::of(scaler, format!("{replicas}, between {least} and {most}"));
    let reference = scaler.at("spec.scaleTargetRef");
    if case.find(&reference.kind()).is_none() {
        let (kind, version) = (reference.text("kind"), reference.text("apiVersion"));
        let sentence =
            format!("The autoscaler's target is a {kind:?} in {version:?}, and the server has no such kind.");
        return finding.because(Cause::broken("BadTarget", sentence, "Correct kind and apiVersion in scaleTargetRef."));
    }
    let target = match case.need("The autoscaler", &reference.kind(), scaler.namespace(), reference.text("name")) {
        Ok(target) => target,
        Err(missing) if missing.is_broken() => return finding.with([*missing]),
        Err(_) => &Value::Null,
    };

    let halt = scaler.condition("AbleToScale", "False").or(scaler.condition("ScalingActive", "False"));
    let mut finding = finding.noting(halt.map(|it| case.describe(scaler, it)));
    if scaler.condition("ScalingActive", "True").is_none() {
        let metrics = scaler.items("spec.metrics");
        // A LimitRange gives pods the requests that their template lacks.
        let has_defaults = !case.any("LimitRange", scaler.namespace()).is_empty();
        finding
            .children
            .extend(metrics.iter().find_map(|metric| without_request(target, metric)).filter(|_| !has_defaults));
        finding.children.extend(metrics.iter().find_map(|metric| without_api(case, metric)));
    }
    finding.children.extend((!target.is_null()).then(|| case.judge(target)).filter(|it| !it.is_healthy()));
    if finding.is_broken() {
        return finding;
    }
    let limit = scaler.condition("ScalingLimited", "True").filter(|it| it["reason"] == "TooManyReplicas");
    match (halt, limit) {
        (Some(halt), _) if halt["reason"] == "ScalingDisabled" => {
            let sentence = "The autoscaler does nothing while its target is scaled to 0.";
            finding.because(Cause::broken("ScaledToZero", sentence, "Scale the target to 1 or more."))
        }
        (Some(halt), _) => {
            let sentence = format!("The autoscaler cannot scale: {}.", case.quote(scaler, halt.text("message")));
            let is_overdue =
                halt["type"] == "AbleToScale" || case.since(halt.time("lastTransitionTime")) >= FIRST_METRICS;
            let advice = "If that lasts, check the target, the metric's name and the server that is to provide it.";
            finding.because(Cause::broken("CannotScale", sentence, advice).once(is_overdue))
        }
        (None, Some(_)) => {
            let sentence = format!("The load calls for more replicas than the autoscaler's maxReplicas, {most}.");
            finding.because(Cause::broken("AtMaximum", sentence, "Raise maxReplicas, or the metric's target."))
        }
        _ if scaler.items("status.conditions").is_empty() => {
            finding.or_because(|| case.waits(scaler, scaler.created(), "its controller's first look"))
        }
        _ => finding,
    }
}

/// Utilization is a share of the request, so each container that counts must have one.
fn without_request(target: &Value, metric: &Value) -> Option<Finding> {
    let source = metric.get("resource").or(metric.get("containerResource"))?;
    let (resource, spec) = (source.text("name"), target.at("spec.template.spec"));
    // A limit stands in for a request that is not given.
    let states = |it: &Value| ["requests", "limits"].iter().any(|side| !it["resources"][side][resource].is_null());
    let counts = |it: &&Value| match source.get("container") {
        Some(name) => it["name"] == *name,
        None => it["restartPolicy"] == "Always" || spec.items("containers").contains(it),
    };
    let container = containers(spec).filter(counts).find(|it| !states(it))?.text("name");
    (source.text("target.type") == "Utilization" && !states(spec)).then(|| {
        let sentence = format!(
            "The autoscaler cannot work out {resource} utilization: container {container:?} has no {resource} request."
        );
        let advice = format!("Set resources.requests.{resource} on every container of {}.", target.title());
        Finding::of(target, format!("no {resource} request")).because(Cause::broken("NoRequest", sentence, advice))
    })
}

fn without_api(case: &Case, metric: &Value) -> Option<Finding> {
    let (group, provider) = match metric.text("type") {
        "Resource" | "ContainerResource" => ("metrics.k8s.io", "metrics-server"),
        "External" => ("external.metrics.k8s.io", "an adapter for external metrics"),
        _ => ("custom.metrics.k8s.io", "an adapter for custom metrics"),
    };
    if case.served.iter().any(|it| it.kind.split_once('.').is_some_and(|(_, own)| own == group)) {
        return None;
    }
    // An adapter that has no metric yet serves no kind.
    let services = case.quietly(|| case.list("APIService.apiregistration.k8s.io", "")).ok()?;
    if let Some(service) = services.objects.iter().find(|it| it.text("spec.group") == group) {
        return Some(case.judge(service)).filter(Finding::is_broken);
    }
    let sentence = format!("The autoscaler gets no metrics, because nothing serves the API {group}.");
    Some(Finding::new(group, "not served").because(Cause::broken(
        "NoMetrics",
        sentence,
        format!("Install {provider}."),
    )))
}
