//! Conversion to and from `autoscaling/v1`, which has fields for CPU alone and carries all else as JSON in annotations.

use coracle_api::{json, schema};
use serde_json::{Value, json};

use super::{SOURCES, cpu_metric};
use crate::{
    groups::converted,
    value::{Edit, Read},
};

const KIND: &str = "HorizontalPodAutoscaler";
const PREFIX: &str = "autoscaling.alpha.kubernetes.io/";
pub(super) const ANNOTATIONS: [&str; 4] = ["metrics", "current-metrics", "behavior", "conditions"];

/// A field of a metric's source: its name in `v1`, and its path in `v2`.
type Names = &'static [(&'static str, &'static str)];

fn spec_names(field: &str) -> Names {
    match field {
        "object" => &[
            ("target", "describedObject"),
            ("metricName", "metric.name"),
            ("targetValue", "target.value"),
            ("selector", "metric.selector"),
            ("averageValue", "target.averageValue"),
        ],
        "pods" => &[
            ("metricName", "metric.name"),
            ("targetAverageValue", "target.averageValue"),
            ("selector", "metric.selector"),
        ],
        "external" => &[
            ("metricName", "metric.name"),
            ("metricSelector", "metric.selector"),
            ("targetValue", "target.value"),
            ("targetAverageValue", "target.averageValue"),
        ],
        _ => &[
            ("name", "name"),
            ("targetAverageUtilization", "target.averageUtilization"),
            ("targetAverageValue", "target.averageValue"),
            ("container", "container"),
        ],
    }
}

fn status_names(field: &str) -> Names {
    match field {
        "object" => &[
            ("target", "describedObject"),
            ("metricName", "metric.name"),
            ("currentValue", "current.value"),
            ("selector", "metric.selector"),
            ("averageValue", "current.averageValue"),
        ],
        "pods" => &[
            ("metricName", "metric.name"),
            ("currentAverageValue", "current.averageValue"),
            ("selector", "metric.selector"),
        ],
        "external" => &[
            ("metricName", "metric.name"),
            ("metricSelector", "metric.selector"),
            ("currentValue", "current.value"),
            ("currentAverageValue", "current.averageValue"),
        ],
        _ => &[
            ("name", "name"),
            ("currentAverageUtilization", "current.averageUtilization"),
            ("currentAverageValue", "current.averageValue"),
            ("container", "container"),
        ],
    }
}

/// The defaults are those of `v2`.
pub(super) fn default(scaler: &mut Value) {
    *scaler = from_v2(to_v2(scaler.take()));
}

pub(super) fn from_v2(mut scaler: Value) -> Value {
    let is_cpu = |metric: &Value, path| metric.text("resource.name") == "cpu" && metric.at("resource").has(path);
    let (metrics, current) = (scaler.take_at("spec.metrics"), scaler.take_at("status.currentMetrics"));
    let mut others = metrics.list("").to_vec();
    if let Some(index) = others.iter().rposition(|metric| is_cpu(metric, "target.averageUtilization")) {
        scaler.set(
            "spec.targetCPUUtilizationPercentage",
            others.remove(index).take_at("resource.target.averageUtilization"),
        );
    }
    if let Some(cpu) = current.list("").iter().rfind(|metric| is_cpu(metric, "current.averageUtilization")) {
        scaler.set("status.currentCPUUtilizationPercentage", cpu.at("resource.current.averageUtilization").clone());
    }
    let texts = [
        list_text(others.iter().map(|metric| metric_to_v1(metric, spec_names)), "MetricSpec"),
        list_text(current.list("").iter().map(|metric| metric_to_v1(metric, status_names)), "MetricStatus"),
        Some(scaler.take_at("spec.behavior")).filter(Value::is_object).map(|behavior| behavior_text(&behavior)),
        list_text(scaler.take_at("status.conditions").list("").iter().cloned(), "HorizontalPodAutoscalerCondition"),
    ];
    for (name, text) in ANNOTATIONS.iter().zip(texts) {
        if let Some(text) = text {
            scaler["metadata"]["annotations"][format!("{PREFIX}{name}")] = text.into();
        }
    }
    converted(scaler, "autoscaling/v1", KIND)
}

/// An annotation that does not hold what it should is dropped, as upstream drops it.
pub(super) fn to_v2(mut scaler: Value) -> Value {
    let [metrics, current, behavior, conditions] = ANNOTATIONS.map(|name| take_annotation(&mut scaler, name));
    let mut metrics: Vec<_> =
        typed_list(metrics, "MetricSpec").iter().map(|metric| metric_to_v2(metric, spec_names)).collect();
    let target = scaler.take_at("spec.targetCPUUtilizationPercentage");
    metrics.extend((!target.is_null()).then(|| cpu_metric(&target)));
    scaler.set("spec.metrics", (!metrics.is_empty()).then_some(metrics));

    let mut current: Vec<_> =
        typed_list(current, "MetricStatus").iter().map(|metric| metric_to_v2(metric, status_names)).collect();
    let cpu = scaler.take_at("status.currentCPUUtilizationPercentage");
    if current.is_empty() && !cpu.is_null() {
        current.push(json!({"type": "Resource", "resource": {"name": "cpu", "current": {"averageUtilization": cpu}}}));
    }
    scaler.set("status.currentMetrics", current);
    scaler.set("status.conditions", typed_list(conditions, "HorizontalPodAutoscalerCondition"));
    scaler.set(
        "spec.behavior",
        typed(uncapitalized(behavior), "v2.HorizontalPodAutoscalerBehavior").filter(|behavior| *behavior != json!({})),
    );
    super::default(&mut scaler);
    converted(scaler, "autoscaling/v2", KIND)
}

pub(super) fn take_annotation(scaler: &mut Value, name: &str) -> Value {
    let annotations = scaler.pointer_mut("/metadata/annotations").and_then(Value::as_object_mut);
    let text = annotations.and_then(|annotations| annotations.remove(&format!("{PREFIX}{name}"))).unwrap_or_default();
    json::parse(text.text("").as_bytes()).map(|parsed| parsed.value).unwrap_or_default()
}

fn metric_to_v1(metric: &Value, names: fn(&str) -> Names) -> Value {
    let mut old = json!({"type": metric["type"]});
    for (_, field) in SOURCES.iter().filter(|(_, field)| metric.has(field)) {
        names(field).iter().for_each(|(v1, v2)| old[field].set(v1, metric[field].at(v2).clone()));
    }
    old
}

fn metric_to_v2(old: &Value, names: fn(&str) -> Names) -> Value {
    let mut metric = json!({"type": old["type"]});
    for (_, field) in SOURCES.iter().filter(|(_, field)| old.has(field)) {
        let source = &mut metric[field];
        names(field).iter().for_each(|(v1, v2)| source.set(v2, old[field][v1].clone()));
        // `v1` writes a zero where `v2` has no value.
        if source.has("target.averageValue") && source.at("target.value") == "0" {
            source.remove("target.value");
        }
        let types = [("averageUtilization", "Utilization"), ("averageValue", "AverageValue"), ("value", "Value")];
        let type_ = types.iter().find(|(field, _)| source.at("target").has(field));
        source.set("target.type", type_.map(|(_, type_)| *type_));
    }
    metric
}

fn definition(name: &str) -> Option<schema::Type<'static>> {
    schema::definition(&format!("io.k8s.api.autoscaling.{name}"))
}

fn typed(mut value: Value, name: &str) -> Option<Value> {
    json::normalize(definition(name)?, &mut value).ok().map(|_| value)
}

fn typed_list(list: Value, name: &str) -> Vec<Value> {
    list.list("")
        .iter()
        .map(|item| typed(item.clone(), &format!("v1.{name}")))
        .collect::<Option<_>>()
        .unwrap_or_default()
}

fn list_text(items: impl Iterator<Item = Value>, name: &str) -> Option<String> {
    let ty = definition(&format!("v1.{name}"))?;
    let texts: Vec<_> = typed_list(items.collect(), name).iter().map(|item| json::encode(ty, item)).collect();
    (!texts.is_empty()).then(|| format!("[{}]", String::from_utf8_lossy(&texts.join(&b','))))
}

/// Upstream writes its internal Go struct here, so the names are capitalized and nothing is omitted.
fn behavior_text(behavior: &Value) -> String {
    let rules = |rules: &Value| {
        let policy = |policy: &Value| {
            format!(
                r#"{{"Type":{},"Value":{},"PeriodSeconds":{}}}"#,
                policy["type"], policy["value"], policy["periodSeconds"]
            )
        };
        let policies: Vec<_> = rules.list("policies").iter().map(policy).collect();
        let (window, select, policies) =
            (&rules["stabilizationWindowSeconds"], &rules["selectPolicy"], policies.join(","));
        format!(
            r#"{{"StabilizationWindowSeconds":{window},"SelectPolicy":{select},"Policies":[{policies}],"Tolerance":null}}"#
        )
    };
    let [up, down] = ["scaleUp", "scaleDown"].map(|direction| behavior.get(direction).map_or("null".to_owned(), rules));
    format!(r#"{{"ScaleUp":{up},"ScaleDown":{down}}}"#)
}

fn uncapitalized(value: Value) -> Value {
    match value {
        Value::Array(items) => items.into_iter().map(uncapitalized).collect(),
        Value::Object(members) => {
            let lower = |mut name: String| {
                name.get_mut(..1).map(str::make_ascii_lowercase);
                name
            };
            members.into_iter().map(|(name, value)| (lower(name), uncapitalized(value))).collect()
        }
        scalar => scalar,
    }
}
