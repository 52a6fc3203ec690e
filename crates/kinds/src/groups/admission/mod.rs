//! The `admissionregistration.k8s.io` group, and the rules by which its kinds choose requests.

mod policy;
pub(super) mod webhook;

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::{
    Metadata,
    admission::environment::{self, BOOL},
    check::Check,
    expression,
    kind::{Habit, Kind},
    meta,
    syntax::{dns_subdomain, path_segment, qualified_name},
    value::{Edit, Read},
};

pub(super) const V1: &[Kind] = &[webhook::MUTATING, policy::POLICY, policy::BINDING, webhook::VALIDATING];

const FAILURE_POLICIES: &[&str] = &["Fail", "Ignore"];

const fn kind(name: &'static str, plural: &'static str) -> Kind {
    Kind {
        categories: &["api-extensions"],
        metadata: Metadata::with_bare_finalizers(dns_subdomain),
        habits: &[Habit::RequiresVersionOnUpdate],
        ..Kind::cluster_wide(name, plural)
    }
}

fn default_matching(matcher: &mut Value) {
    matcher.fill("matchPolicy", "Equivalent");
    matcher.fill("namespaceSelector", json!({}));
    matcher.fill("objectSelector", json!({}));
    for scope in ["rules.*.scope", "resourceRules.*.scope", "excludeResourceRules.*.scope"] {
        matcher.fill(scope, "*");
    }
}

fn matching(matcher: Check) {
    matcher.at("matchPolicy").one_of(&["Equivalent", "Exact"]);
    meta::selector(matcher.at("namespaceSelector"));
    meta::selector(matcher.at("objectSelector"));
    ["rules", "resourceRules", "excludeResourceRules"].iter().flat_map(|list| matcher.at(list).items()).for_each(rule);
}

fn rule(rule: Check) {
    for list in ["operations", "apiGroups", "apiVersions"].map(|list| rule.at(list)) {
        list.required().invalid_if(
            list.len() > 1 && list.texts("").any(|item| item == "*"),
            "if '*' is present, must not specify others",
        );
    }
    rule.at("operations").each(|operation| _ = operation.one_of(&["*", "CONNECT", "CREATE", "DELETE", "UPDATE"]));
    rule.at("apiVersions").each(|version| _ = version.required());
    rule.at("scope").one_of(&["*", "Cluster", "Namespaced"]);
    rule.at("resourceNames").distinct("").each(|name| _ = name.is(path_segment));

    let (resources, mut earlier) = (rule.at("resources").required(), BTreeSet::new());
    for resource in resources.items() {
        if let Some((name, part)) = resource.required().str().split_once('/') {
            let is_covered = earlier.contains(&(name, "*")) || earlier.contains(&("*", part));
            resource.invalid_if(is_covered, "is already covered by a wildcard");
            earlier.insert((name, part));
        }
    }
    let has = |wanted| resources.texts("").any(|resource| resource == wanted);
    let has_plain = resources
        .texts("")
        .filter(|resource| !resource.contains('/') && !resource.is_empty())
        .last()
        .is_some_and(|last| last != "*");
    resources
        .invalid_if(has("*/*") && resources.len() > 1 || has("*") && has_plain, "must not list what a wildcard covers");
}

/// Conditions that an update leaves as they were are not compiled again, unless a policy's `params` have changed.
fn match_conditions(list: Check, params: Option<Check>) {
    let is_stored = list.value == list.old && !params.is_some_and(Check::is_changed);
    let environment = environment::for_conditions(params.is_some_and(Check::is_set));
    for condition in list.max_items(64).distinct("name").items() {
        condition.at("name").required().is(qualified_name);
        if !is_stored {
            expression::check(condition.at("expression"), &environment, BOOL);
        }
    }
}
