//! LimitRanges and ResourceQuotas.

use std::collections::BTreeSet;

use coracle_api::quantity::Quantity;
use serde_json::Value;

use crate::{
    check::Check,
    compute,
    kind::{Habit, Kind, STATUS},
    syntax::{ensure, qualified_name},
    table::{AGE, Cell::With, NAME, column, or},
    value::{Edit, Read},
};

const BOUNDS: [&str; 5] = ["max", "min", "default", "defaultRequest", "maxLimitRequestRatio"];
const POD_SCOPES: [&str; 5] =
    ["BestEffort", "NotBestEffort", "Terminating", "NotTerminating", "CrossNamespacePodAffinity"];
const CLASS_SCOPES: [&str; 2] = ["PriorityClass", "VolumeAttributesClass"];

pub(super) const LIMIT_RANGE: Kind = Kind {
    short_names: &["limits"],
    default: |range| range.each("spec.limits.*", &mut default_limit),
    validate: |range| _ = range.at("spec.limits").distinct("type").each(limit),
    habits: &[Habit::CreatesOnUpdate],
    ..Kind::namespaced("LimitRange", "limitranges")
};

pub(super) const RESOURCE_QUOTA: Kind = Kind {
    short_names: &["quota"],
    subresources: STATUS,
    default: |quota| ["spec.hard", "status.hard", "status.used"].iter().for_each(|list| quota.round_amounts(list)),
    validate: quota,
    validate_status: |quota| ["status.hard", "status.used"].iter().for_each(|list| amounts(quota.at(list))),
    columns: &[
        NAME,
        column("Request", With(|quota| usage(quota, false)), "What is used of each amount that may be requested."),
        column("Limit", With(|quota| usage(quota, true)), "What is used of each sum of limits."),
        AGE,
    ],
    habits: &[Habit::ReturnsDeletedObject],
    ..Kind::namespaced("ResourceQuota", "resourcequotas")
};

fn default_limit(limit: &mut Value) {
    BOUNDS.iter().for_each(|list| limit.round_amounts(list));
    if limit.text("type") == "Container" {
        for (from, to) in [("max", "default"), ("default", "defaultRequest"), ("min", "defaultRequest")] {
            for (name, amount) in limit.at(from).clone().members("") {
                if limit.at(to).get(name).is_none() {
                    limit[to][name] = amount.clone();
                }
            }
        }
    }
}

fn limit(limit: Check) {
    let type_ = limit.at("type").is(|name| {
        qualified_name(name)?;
        ensure(
            name.contains('/') || ["Pod", "Container", "PersistentVolumeClaim"].contains(&name),
            "must be a standard limit type or fully qualified",
        )
    });
    let is_for_pods = ["Pod", "Container"].contains(&type_.str());
    let mut names = BTreeSet::new();
    for list in BOUNDS.map(|list| (list.starts_with("default"), limit.at(list))) {
        match list {
            (true, list) if type_.str() == "Pod" => _ = list.forbidden("may not be specified when `type` is 'Pod'"),
            (_, list) => names.extend(list.entries().map(|(name, amount)| {
                amount.holds(name, if is_for_pods { compute::container_name } else { compute::any_name });
                name
            })),
        }
    }
    let is_unbounded = type_.str() == "PersistentVolumeClaim" && limit.count(&["min.storage", "max.storage"]) == 0;
    limit.at("limits").required_if(is_unbounded, "a minimum or a maximum of storage is required");
    for name in names {
        let [max, min, default, request, ratio] =
            BOUNDS.map(|list| limit.at(list).when(type_.str() != "Pod" || !list.starts_with("default")).key(name));
        let above = |a: Check, b: Check| b.is_set() && a.quantity("") > b.quantity("");
        min.invalid_if(above(min, max), "is greater than the maximum");
        request.invalid_if(above(min, request) || above(request, max), "must lie between the minimum and the maximum");
        request.invalid_if(above(request, default), "is greater than the default limit");
        default.invalid_if(above(min, default) || above(default, max), "must lie between the minimum and the maximum");
        request.invalid_if(
            !compute::can_overcommit(name) && above(default, request),
            "must equal the default limit for this resource",
        );
        let milli = |amount: Check| amount.quantity("").map(|amount| amount.milli_value() as f64);
        ratio.invalid_if(ratio.quantity("").is_some_and(|ratio| ratio < Quantity::from_value(1)), "must be at least 1");
        if let (Some(times), Some(min), Some(max)) = (milli(ratio), milli(min), milli(max)) {
            ratio.invalid_if(times > max / min * 1000.0, "is greater than the maximum divided by the minimum");
        }
    }
}

fn amounts(list: Check) {
    list.entries().for_each(|(name, amount)| _ = amount.holds(name, compute::quota_name));
    compute::amounts(list);
}

fn quota(quota: Check) {
    let spec = quota.at("spec");
    amounts(spec.at("hard"));
    let (scopes, expressions) = (spec.at("scopes"), spec.at("scopeSelector.matchExpressions"));
    let [now, before] = [scopes.value, scopes.old].map(|list| list.texts("").collect::<BTreeSet<_>>());
    scopes.invalid_if(quota.is_update() && now != before, "field is immutable");
    let names = spec.value.members("hard").map(|(name, _)| name.as_str());
    let standard: Vec<_> = names.filter(|name| !name.contains('/') && compute::quota_name(name).is_ok()).collect();
    scopes.unindexed().for_each(|name| scope(name, &standard));
    exclusive(scopes, now);
    for expression in expressions.unindexed() {
        let (name, values) = (expression.at("scopeName"), expression.at("values"));
        scope(name, &standard);
        let operator = expression.at("operator");
        operator.invalid_if(
            POD_SCOPES.contains(&name.str()) && operator.str() != "Exists",
            "must be Exists for this scope",
        );
        match operator.str() {
            "In" | "NotIn" => values.required(),
            "Exists" | "DoesNotExist" => values.unwanted("must be empty when `operator` is 'Exists' or 'DoesNotExist'"),
            _ => operator.invalid("not a valid selector operator"),
        };
    }
    exclusive(expressions, expressions.value.list("").iter().map(|expression| expression.text("scopeName")).collect());
}

/// A scope must be one that can apply to each of the quota's standard resources.
fn scope(scope: Check, standard: &[&str]) {
    scope.invalid_if(!POD_SCOPES.contains(&scope.str()) && !CLASS_SCOPES.contains(&scope.str()), "unsupported scope");
    let applies = |name: &str| match scope.str() {
        "BestEffort" => name == "pods",
        "VolumeAttributesClass" => ["persistentvolumeclaims", "requests.storage"].contains(&name),
        _ => {
            ["pods", "cpu", "memory", "limits.cpu", "limits.memory", "requests.cpu", "requests.memory"].contains(&name)
        }
    };
    scope.invalid_if(standard.iter().any(|name| !applies(name)), "unsupported scope applied to resource");
}

fn exclusive(place: Check, scopes: BTreeSet<&str>) {
    let conflicts = POD_SCOPES.chunks_exact(2).any(|pair| pair.iter().all(|scope| scopes.contains(scope)));
    place.invalid_if(conflicts, "conflicting scopes");
}

fn usage(quota: &Value, limits: bool) -> String {
    let shown = quota.members("status.hard").filter(|(name, _)| name.starts_with("limits.") == limits);
    let shown = shown
        .map(|(name, hard)| format!("{name}: {}/{}", or(quota.at("status.used")[name].text(""), "0"), hard.text("")));
    shown.collect::<Vec<_>>().join(", ")
}
