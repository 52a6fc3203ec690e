//! The `autoscaling` group. HorizontalPodAutoscalers are stored as `v2`.

mod v1;

use serde_json::{Value, json};

use crate::{
    View,
    check::Check,
    compute,
    kind::{ALL, Kind, STATUS},
    syntax::{dns_label, path_segment},
    table::{AGE, Cell::*, NAME, NONE, UNKNOWN, UNSET, column, or},
    value::{Edit, Read},
};

/// The types of metric, each with the field that describes it.
const SOURCES: [(&str, &str); 5] = [
    ("Object", "object"),
    ("External", "external"),
    ("Pods", "pods"),
    ("Resource", "resource"),
    ("ContainerResource", "containerResource"),
];

const AUTOSCALER: Kind = Kind {
    short_names: &["hpa"],
    categories: ALL,
    subresources: STATUS,
    default,
    disabled: &["spec.behavior.*.tolerance"],
    validate,
    validate_status: |scaler| {
        scaler.at("status.currentReplicas").at_least(0);
        scaler.at("status.desiredReplicas").at_least(0);
    },
    columns: &[
        NAME,
        column("Reference", With(reference), "What it scales."),
        column("Targets", With(targets), "The current and the wanted value of its first metrics."),
        column("MinPods", Or("spec.minReplicas", UNSET), "The fewest replicas that it asks for."),
        column("MaxPods", Int("spec.maxReplicas"), "The most replicas that it asks for."),
        column("Replicas", Int("status.currentReplicas"), "How many replicas it last saw."),
        AGE,
    ],
    ..Kind::namespaced("HorizontalPodAutoscaler", "horizontalpodautoscalers")
};

pub(super) const V2: &[Kind] = &[AUTOSCALER];

pub(super) const V1: &[Kind] = &[Kind {
    view: Some(View { stored_api_version: "autoscaling/v2", from_stored: v1::from_v2, to_stored: v1::to_v2 }),
    default: v1::default,
    ..AUTOSCALER
}];

fn cpu_metric(percent: &Value) -> Value {
    json!({"type": "Resource", "resource": {"name": "cpu", "target": {"type": "Utilization", "averageUtilization": percent}}})
}

fn default(scaler: &mut Value) {
    v1::ANNOTATIONS.iter().for_each(|name| _ = v1::take_annotation(scaler, name));
    scaler.fill("spec.minReplicas", 1);
    scaler.fill("spec.metrics", json!([cpu_metric(&80.into())]));
    scaler.each("spec.behavior", &mut |behavior| {
        let policy = |type_, value| json!({"type": type_, "value": value, "periodSeconds": 15});
        behavior.fill("scaleUp", json!({}));
        behavior.fill("scaleDown", json!({}));
        behavior.fill("scaleUp.stabilizationWindowSeconds", 0);
        behavior.fill("scaleUp.policies", json!([policy("Pods", 4), policy("Percent", 100)]));
        behavior.fill("scaleDown.policies", json!([policy("Percent", 100)]));
        behavior.fill("*.selectPolicy", "Max");
    });
}

fn validate(scaler: Check) {
    let spec = scaler.at("spec");
    spec.at("minReplicas").at_least(1);
    spec.at("maxReplicas").at_least(spec.int("minReplicas").max(1));
    let target = spec.at("scaleTargetRef").then(object_reference);
    let version = target.at("apiVersion");
    let lacks_group = !version.str().contains('/') && target["kind"] != "ReplicationController";
    version.invalid_if(lacks_group && target.value != target.old, "apiVersion must specify API group");
    let metrics = spec.at("metrics").each(metric);
    let works_without_pods = metrics.items().any(|metric| ["Object", "External"].contains(&metric.text("type")));
    metrics.forbidden_if(
        spec["minReplicas"] == 0 && !works_without_pods,
        "scaling to zero needs an Object or External metric",
    );
    for rules in
        ["behavior.scaleUp", "behavior.scaleDown"].map(|path| spec.at(path)).into_iter().filter(|rules| rules.is_set())
    {
        rules.at("stabilizationWindowSeconds").within(0..=3600);
        rules.at("selectPolicy").one_of(&["Disabled", "Max", "Min"]);
        for policy in rules.at("policies").required().items() {
            policy.at("type").one_of(&["Percent", "Pods"]);
            policy.at("value").at_least(1);
            policy.at("periodSeconds").within(1..=1800);
        }
    }
}

fn object_reference(reference: Check) {
    reference.at("kind").required().is(path_segment);
    reference.at("name").required().is(path_segment);
    reference
        .at("apiVersion")
        .invalid_if(reference.text("apiVersion").matches('/').count() > 1, "must be GROUP/VERSION");
}

fn metric(metric: Check) {
    let type_ = metric.at("type");
    type_.required();
    type_.one_of(&SOURCES.map(|(type_, _)| type_));
    let present = SOURCES.iter().filter(|(_, field)| metric.has(field));
    if let Some(&(sort, field)) = present.clone().next() {
        source(metric.at(field), sort);
    }
    for (sort, field) in SOURCES {
        if sort == type_.str() {
            metric.at(field).required();
        } else if present.clone().count() != 1 {
            metric.at(field).forbidden("must populate the given metric source only");
        }
    }
}

fn source(source: Check, sort: &str) {
    let target = source.at("target");
    target.at("type").required();
    target.at("type").among(&["Utilization", "Value", "AverageValue"]);
    let (value, average) = (target.at("value").amount_positive(), target.at("averageValue").amount_positive());
    let utilization = target.at("averageUtilization").at_least(1);
    if !sort.ends_with("Resource") {
        source.at("metric.name").required().is(path_segment);
    }
    match sort {
        "Object" => {
            object_reference(source.at("describedObject"));
            average.required_if(!value.is_set() && !average.is_set(), "must set either a target value or averageValue");
        }
        "External" => {
            average.required_if(!value.is_set() && !average.is_set(), "must set either a target value or averageValue");
            value.when(average.is_set()).forbidden("may not be set together with averageValue");
        }
        "Pods" => _ = average.required(),
        _ => {
            let name = source.at("name").required();
            utilization.required_if(
                !utilization.is_set() && !average.is_set(),
                "must set either a target utilization or averageValue",
            );
            average.when(utilization.is_set()).forbidden("may not be set together with averageUtilization");
            if sort == "ContainerResource" {
                name.is(compute::container_name);
                source.at("container").required().is(dns_label);
            }
        }
    }
}

fn reference(scaler: &Value) -> String {
    format!("{}/{}", scaler.text("spec.scaleTargetRef.kind"), scaler.text("spec.scaleTargetRef.name"))
}

fn targets(scaler: &Value) -> String {
    let metrics = scaler.list("spec.metrics");
    let shown = metrics.iter().take(2).enumerate().map(|(index, metric)| {
        let (sort, field) = SOURCES.into_iter().find(|(sort, _)| metric["type"] == *sort).unwrap_or_default();
        let (target, current) =
            (&metric[field]["target"], &scaler.at("status.currentMetrics")[index][field]["current"]);
        let pair = |field| format!("{}/{}", or(current.text(field), UNKNOWN), target.text(field));
        let percent =
            |of: &Value, absent: &str| of.get("averageUtilization").map_or(absent.to_owned(), |n| format!("{n}%"));
        match (sort, target.has("averageValue"), metric[field].text("name")) {
            ("Pods", ..) => pair("averageValue"),
            ("Object" | "External", true, _) => pair("averageValue") + " (avg)",
            ("Object" | "External", false, _) => pair("value"),
            (_, true, name) => format!("{name}: {}", pair("averageValue")),
            (_, false, name) => format!("{name}: {}/{}", percent(current, UNKNOWN), percent(target, "<auto>")),
        }
    });
    let more = if metrics.len() > 2 { format!(" + {} more...", metrics.len() - 2) } else { String::new() };
    or(shown.collect::<Vec<_>>().join(", ") + &more, NONE)
}
