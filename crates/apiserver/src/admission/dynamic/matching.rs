//! Which requests a webhook, a policy or a binding is for.

use std::sync::Arc;

use coracle_api::selector::Selector;
use coracle_kinds::{Read, Resource};
use serde::Deserialize;
use serde_json::Value;

use super::Attempt;
use crate::catalog::Served;

pub struct Matcher {
    /// `None` takes every resource.
    rules: Option<Vec<Rule>>,
    excluded: Vec<Rule>,
    takes_equivalents: bool,
    namespaces: Selector,
    objects: Selector,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Rule {
    operations: Vec<String>,
    api_groups: Vec<String>,
    api_versions: Vec<String>,
    resources: Vec<String>,
    resource_names: Vec<String>,
    scope: String,
}

impl Matcher {
    /// Without rules, it takes nothing.
    pub fn of_webhook(webhook: &Value) -> Self {
        Self { rules: Some(rules(webhook.list("rules"))), ..Self::of_resources(webhook) }
    }

    /// A policy's `matchConstraints` or a binding's `matchResources`.
    pub fn of_resources(matcher: &Value) -> Self {
        let selector = |field| matcher.get(field).and_then(|it| Selector::from_json(it).ok());
        Self {
            rules: matcher.get("resourceRules").map(|list| rules(list.list(""))),
            excluded: rules(matcher.list("excludeResourceRules")),
            takes_equivalents: matcher["matchPolicy"] != "Exact",
            namespaces: selector("namespaceSelector").unwrap_or_else(Selector::everything),
            objects: selector("objectSelector").unwrap_or_else(Selector::everything),
        }
    }

    /// The version in which it wants to see the attempt, if it wants to.
    pub fn version(&self, attempt: &Attempt, object: &Value) -> Option<Arc<Served>> {
        let (call, name) = (attempt.call, attempt.name(object));
        let find = |rules: &[Rule]| {
            let takes = |served: &Served| rules.iter().any(|rule| rule.takes(attempt, name, &served.resource));
            if takes(call.served) {
                return Some(call.served.clone());
            }
            let others = (self.takes_equivalents && !rules.is_empty())
                .then(|| call.server.catalog.equivalents(&call.server.cache, call.served))?;
            others.into_iter().find(|served| takes(served))
        };
        let version = self.rules.as_deref().map_or_else(|| Some(call.served.clone()), find)?;
        (find(&self.excluded).is_none() && self.selects(attempt, object)).then_some(version)
    }

    fn selects(&self, attempt: &Attempt, object: &Value) -> bool {
        let (call, old) = (attempt.call, attempt.old);
        let has = |selector: &Selector, object: &Value| {
            object.has("metadata") && selector.matches_with(|key| object["metadata"]["labels"][key].as_str())
        };
        let is_in_namespace = || match call.kind() {
            ("", "Namespace") => {
                has(&self.namespaces, if object.is_null() || call.part.is_some() { old } else { object })
            }
            _ if call.namespace.is_empty() => true,
            _ => {
                let namespace = call.server.cache.get("namespaces", "", call.namespace);
                self.namespaces.matches_with(|key| namespace.as_ref()?.label(key))
            }
        };
        (self.objects.is_everything() || has(&self.objects, object) || has(&self.objects, old)) && is_in_namespace()
    }
}

fn rules(list: &[Value]) -> Vec<Rule> {
    list.iter().filter_map(|rule| Rule::deserialize(rule).ok()).collect()
}

impl Rule {
    fn takes(&self, attempt: &Attempt, name: &str, resource: &Resource) -> bool {
        let fits = |pattern: &str, text: &str| pattern == "*" || pattern == text;
        let has = |list: &[String], text: &str| list.iter().any(|pattern| fits(pattern, text));
        let names_it = |pattern: &String| {
            let (plural, part) = pattern.split_once('/').unwrap_or((pattern, ""));
            fits(plural, &resource.plural) && fits(part, attempt.call.part.unwrap_or_default())
        };
        has(&self.operations, attempt.operation)
            && has(&self.api_groups, &resource.group)
            && has(&self.api_versions, &resource.version)
            && self.resources.iter().any(names_it)
            && self.scope != if resource.namespaced { "Cluster" } else { "Namespaced" }
            && (self.resource_names.is_empty() || self.resource_names.iter().any(|own| own == name))
    }
}
