//! Rules for the names and amounts of compute resources.

use coracle_api::{name::Problem, quantity::Quantity};

use crate::{
    check::Check,
    syntax::{ensure, qualified_name},
    value::Read,
};

const COMPUTE: [&str; 3] = ["cpu", "memory", "ephemeral-storage"];
/// The objects that a quota can count by a name without a domain.
pub(crate) const COUNTED: [&str; 9] = [
    "configmaps",
    "persistentvolumeclaims",
    "pods",
    "replicationcontrollers",
    "resourcequotas",
    "secrets",
    "services",
    "services.loadbalancers",
    "services.nodeports",
];

pub(crate) fn is_huge_pages(name: &str) -> bool {
    name.starts_with("hugepages-")
}

pub(crate) fn suits_whole_pod(name: &str) -> bool {
    ["cpu", "memory"].contains(&name) || is_huge_pages(name)
}

fn is_native(name: &str) -> bool {
    !name.contains('/') || name.contains("kubernetes.io/")
}

fn is_extended(name: &str) -> bool {
    !is_native(name) && !name.starts_with("requests.") && qualified_name(&format!("requests.{name}")).is_ok()
}

/// Whether a limit may be above its request.
pub(crate) fn can_overcommit(name: &str) -> bool {
    is_native(name) && !is_huge_pages(name)
}

pub(crate) fn quota_name(name: &str) -> Result<(), Problem> {
    qualified_name(name)?;
    let requested = name.strip_prefix("requests.").unwrap_or(name);
    let is_known = COMPUTE.contains(&name.strip_prefix("limits.").unwrap_or(requested))
        || is_huge_pages(requested)
        || COUNTED.contains(&name)
        || name == "requests.storage";
    ensure(is_known || name.contains('/'), "must be a standard resource type or fully qualified")
}

pub(crate) fn any_name(name: &str) -> Result<(), Problem> {
    if name == "storage" { Ok(()) } else { quota_name(name) }
}

pub(crate) fn container_name(name: &str) -> Result<(), Problem> {
    qualified_name(name)?;
    let is_known = if name.contains('/') {
        is_native(name) || is_extended(name)
    } else {
        COMPUTE.contains(&name) || is_huge_pages(name)
    };
    ensure(is_known, "must be a standard resource for containers, or an extended one such as example.com/gpu")
}

/// The amounts in a list of resources: none is negative, and things that cannot be split are whole.
pub(crate) fn amounts(list: Check) {
    list.entries().for_each(|(name, value)| amount(name, value));
}

pub(crate) fn amount(name: &str, amount: Check) {
    let is_fraction = amount.quantity("").is_some_and(|amount| !amount.is_integer());
    amount
        .amount_not_negative()
        .invalid_if(is_fraction && (COUNTED.contains(&name) || is_extended(name)), "must be an integer");
}

/// Requests and limits, whose names are checked by `name_rule`.
pub(crate) fn requirements(resources: Check, name_rule: fn(&str, Check)) {
    let (requests, limits) = (resources.at("requests"), resources.at("limits"));
    let entries = || limits.entries().chain(requests.entries());
    for (name, value) in entries() {
        name_rule(name, value);
        amount(name, value);
        if let Some(size) = name.strip_prefix("hugepages-") {
            let size = size.parse().ok().filter(|size: &Quantity| size.is_integer()).map_or(0, Quantity::value);
            let bytes = value.quantity("").unwrap_or_default().value();
            value.invalid_if(size <= 0 || bytes % size != 0, "must be a whole number of pages");
        }
    }
    for (name, request) in requests.entries() {
        match (limits.value[name].quantity(""), request.quantity("").unwrap_or_default()) {
            (None, _) => {
                _ = limits.required_if(!can_overcommit(name), "a resource that cannot be overcommitted needs a limit")
            }
            (Some(limit), amount) if !can_overcommit(name) && amount != limit => {
                request.shown_at(requests).invalid(format_args!("must be equal to {name} limit of {limit}"));
            }
            (Some(limit), amount) if amount > limit => {
                request
                    .shown_at(requests)
                    .invalid(format_args!("must be less than or equal to {name} limit of {limit}"));
            }
            _ => {}
        }
    }
    let has = |wanted: fn(&str) -> bool| entries().any(|(name, _)| wanted(name));
    resources.forbidden_if(
        has(is_huge_pages) && !has(|name| name == "cpu" || name == "memory"),
        "huge pages require cpu or memory",
    );
}

pub(crate) fn of_container(resources: Check) {
    requirements(resources, |name, value| _ = value.holds(name, container_name));
}

/// A pod's overhead, which upstream checks as if it were a container's limits.
pub(crate) fn overhead(list: Check) {
    for (name, value) in list.shown_at(list.at("limits")).entries() {
        amount(name, value.holds(name, container_name));
    }
}
