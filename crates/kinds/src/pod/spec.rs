//! Rules for a pod's spec as a whole.

use std::collections::BTreeSet;

use super::{container, defaults::container_totals, scheduling, security, volumes};
use crate::{
    Problem,
    check::Check,
    compute, meta,
    syntax::{dns_label, dns_subdomain, ip, qualified_name},
    value::Read,
};

pub(super) fn check(spec: Check) {
    let volumes = volumes::check(spec.at("volumes"));
    let claims = resource_claims(spec.at("resourceClaims"));
    container::check_all(spec, &container::Surroundings { spec: spec.value, volumes, claims });
    spec.at("resources").then(|resources| whole_pod_resources(resources, spec));

    spec.at("restartPolicy").required().one_of(&["Always", "OnFailure", "Never"]);
    spec.at("activeDeadlineSeconds").within(1..=i32::MAX.into());
    for field in ["serviceAccountName", "nodeName", "priorityClassName", "runtimeClassName"] {
        spec.at(field).is(dns_subdomain);
    }
    spec.at("hostname").is(dns_label);
    spec.at("subdomain").is(dns_label);
    for alias in spec.at("hostAliases").items() {
        alias.at("ip").is(ip);
        alias.at("hostnames").each(|name| _ = name.is(dns_subdomain));
    }
    dns(spec);
    spec.at("readinessGates").each(|gate| _ = gate.at("conditionType").is(qualified_name));
    compute::overhead(spec.at("overhead"));
    meta::labels(spec.at("nodeSelector"));
    scheduling::check(spec);
    security::of_pod(spec);
}

fn resource_claims<'a>(list: Check<'a>) -> BTreeSet<&'a str> {
    for claim in list.distinct("name").items() {
        claim.at("name").required().is(dns_label);
        let sources = ["resourceClaimName", "resourceClaimTemplateName"];
        claim.invalid_if(
            claim.count(&sources) != 1,
            "must have exactly one of `resourceClaimName` and `resourceClaimTemplateName`",
        );
        sources.iter().for_each(|source| _ = claim.at(source).is(dns_subdomain));
    }
    list.items().map(|claim| claim.at("name").str()).collect()
}

fn whole_pod_resources<'a>(resources: Check<'a>, spec: Check<'a>) {
    resources.at("claims").forbidden("claims may not be set for the pod as a whole");
    container::claims(
        resources.at("claims"),
        &spec.at("resourceClaims").items().map(|claim| claim.at("name").str()).collect(),
    );
    compute::requirements(resources, |name, value| {
        if value.passes(|_| _ = value.holds(name, compute::any_name)) {
            value.fail_if(
                !compute::suits_whole_pod(name),
                Problem::NotSupported,
                "supported values: \"cpu\", \"hugepages-\", \"memory\"",
            );
        }
    });
    let requested = container_totals(spec.value, "requests");
    for (name, request) in resources.at("requests").entries() {
        let is_short = requested.get(name).copied() > request.quantity("");
        request.invalid_if(is_short, "must be at least what the containers request together");
    }
    for (index, container) in spec.value.list("containers").iter().enumerate() {
        for (name, limit) in container.members("resources.limits") {
            let is_over = resources["limits"][name].quantity("").is_some_and(|most| limit.quantity("") > Some(most));
            resources
                .at("containers")
                .item(index)
                .key(name)
                .at("limits")
                .invalid_if(is_over, "must be no more than the pod's limit");
        }
    }
}

fn dns(spec: Check) {
    let (policy, config) = (spec.at("dnsPolicy"), spec.at("dnsConfig"));
    policy.required().one_of(&["ClusterFirstWithHostNet", "ClusterFirst", "Default", "None"]);
    if policy.str() == "None" {
        config.required().then(|config| _ = config.at("nameservers").required());
    }
    let (servers, searches) = (config.at("nameservers"), config.at("searches"));
    servers.invalid_if(servers.len() > 3, "must not have more than 3 nameservers").each(|server| _ = server.is(ip));
    searches.invalid_if(searches.len() > 32, "must not have more than 32 search paths");
    let length: usize = searches.texts("").map(|domain| domain.len() + 1).sum();
    searches.invalid_if(length > 2048 + 1, "must not have more than 2048 characters, spaces included");
    searches.each(|domain| _ = domain.when(domain.str() != ".").is(search_domain));
    config.at("options").each(|option| _ = option.required_if(!option.has("name"), "must have a name"));
}

/// A subdomain that may have a final dot, and underscores everywhere but at the end of a part.
fn search_domain(domain: &str) -> Result<(), &'static str> {
    let parts = domain.strip_suffix('.').unwrap_or(domain).split('.');
    let parts: Vec<_> = parts.map(|part| part.strip_prefix('_').unwrap_or(part).replace('_', "-")).collect();
    dns_subdomain(&parts.join("."))
}
