//! Rules for a Service.

use std::collections::BTreeSet;

use super::{has_health_check, is_balanced, is_external, is_headless};
use crate::{
    Problem,
    check::Check,
    meta,
    syntax::{PROTOCOLS, cidr, dns_label, dns_name, dns_subdomain, ip, parse_ip, qualified_name, routable_ip},
    value::Read,
};

pub(super) fn service(service: Check) {
    let spec = service.at("spec");
    // As upstream, nothing else is looked at until the addresses make sense.
    if spec["type"] != "ExternalName" && !(spec.passes_first(addresses) && spec.passes_first(families)) {
        return;
    }
    spec.at("type").one_of(&["ClusterIP", "ExternalName", "LoadBalancer", "NodePort"]);
    match spec.text("type") {
        "ExternalName" => external_name(spec),
        "LoadBalancer" | "NodePort" => {
            _ = spec
                .at("clusterIPs")
                .item(0)
                .when(is_headless(&spec))
                .unwanted("may not be None for a Service of this type")
        }
        _ => {}
    }
    ports(spec);
    meta::labels(spec.at("selector"));
    spec.at("sessionAffinity").one_of(&["ClientIP", "None"]);
    spec.at("sessionAffinityConfig.clientIP.timeoutSeconds")
        .when(spec["sessionAffinity"] == "ClientIP")
        .within(1..=86_400);
    spec.at("externalIPs").each(|address| _ = address.is(routable_ip));
    spec.at("internalTrafficPolicy").one_of(&["Cluster", "Local"]);
    spec.at("trafficDistribution").one_of(&["PreferClose", "PreferSameZone", "PreferSameNode"]);
    external_traffic(spec);
    balancer(service);

    let first = spec.at("clusterIPs").item(0);
    first.invalid_if(first.is_changed() && first.is_set() && !first.old.is_null(), "may not change once set");
    if is_headless(&spec) {
        spec.at("externalIPs").warn("is ignored for a headless Service");
        spec.at("loadBalancerIP").warn("is ignored for a headless Service");
        spec.at("sessionAffinity").warn_if(spec["sessionAffinity"] != "None", "is ignored for a headless Service");
    }
    for name in ["service.kubernetes.io/topology-mode", "service.kubernetes.io/topology-aware-hints"] {
        let mode = service.at("metadata.annotations").key(name);
        mode.warn_if(mode.str().eq_ignore_ascii_case("auto"), "has no effect in Coracle; use `trafficDistribution`");
    }
    spec.at("externalName").when(spec["type"] != "ExternalName").warn("is ignored unless the type is ExternalName");
}

fn addresses(spec: Check) {
    let list = spec.at("clusterIPs");
    list.invalid_if(list[0] != spec["clusterIP"], "its first value must match `clusterIP`");
    list.invalid_if(list.len() > 2, "may only hold up to 2 values");
    for (index, address) in list.items().enumerate() {
        match address.str() {
            "None" if index == 0 => list.invalid_if(list.len() > 1, "'None' must be the first and only value"),
            _ => address.is(ip),
        };
        let other_family = parse_ip(address.str()).map(|address| if address.is_ipv4() { "IPv6" } else { "IPv4" });
        address.invalid_if(
            other_family.is_some_and(|other| spec["ipFamilies"][index] == other),
            "is not of the family in `ipFamilies`",
        );
    }
    spec.at("ipFamilies").distinct("").each(|family| _ = family.one_of(&["IPv4", "IPv6"]));
    spec.at("ipFamilyPolicy").one_of(&["PreferDualStack", "RequireDualStack", "SingleStack"]);
}

fn families(spec: Check) {
    let (families, policy) = (spec.at("ipFamilies"), spec.at("ipFamilyPolicy"));
    policy.invalid_if(policy.str() == "SingleStack" && families.len() > 1, "must be dual-stack for two families");
    if !is_headless(&spec) || spec.has("selector") {
        policy.invalid_if(policy.str() == "RequireDualStack", "this cluster is not configured for dual-stack services");
        for (index, family) in families.items().enumerate() {
            let address = spec.at("clusterIPs").item(index);
            let culprit = if parse_ip(address.str()).is_some() { address } else { family };
            culprit.invalid_if(family.str() != "IPv4", "IPv6 is not configured on this cluster");
        }
    }
}

fn external_name(spec: Check) {
    for field in ["clusterIPs", "ipFamilies", "ipFamilyPolicy"] {
        spec.at(field).forbidden("may not be set for ExternalName services");
    }
    let name = spec.at("externalName");
    name.when(name.str() != ".").required().is(|name| dns_subdomain(name.strip_suffix('.').unwrap_or(name)));
    spec.at("externalIPs").warn("is ignored when the type is ExternalName");
}

fn ports(spec: Check) {
    let list = spec.at("ports");
    list.required_if(!list.is_set() && !is_headless(&spec) && spec["type"] != "ExternalName", "");
    let (mut ports, mut node_ports) = (BTreeSet::new(), BTreeSet::new());
    for port in list.distinct("name").items() {
        port.at("name").required_if(list.len() > 1 && !port.has("name"), "").is(dns_label);
        port.at("port").port();
        meta::port_number_or_name(port.at("targetPort"));
        port.at("appProtocol").is(qualified_name);
        let protocol = port.at("protocol").one_of(PROTOCOLS);

        port.fail_if(!ports.insert((protocol.str(), port.int("port"))), Problem::Duplicate, "");
        port.at("nodePort").then(|node_port| {
            node_port.forbidden_if(spec["type"] == "ClusterIP", "may not be used when `type` is 'ClusterIP'");
            node_port.fail_if(!node_ports.insert((protocol.str(), node_port.number())), Problem::Duplicate, "");
        });
    }
}

fn external_traffic(spec: Check) {
    let (policy, health) = (spec.at("externalTrafficPolicy"), spec.at("healthCheckNodePort"));
    if is_external(&spec) {
        policy.one_of(&["Cluster", "Local"])
    } else {
        policy.unwanted("may only be set for externally-accessible services")
    };
    if !has_health_check(&spec) {
        health.unwanted("may only be set when `type` is 'LoadBalancer' and `externalTrafficPolicy` is 'Local'");
    } else {
        health.port().forbidden_if(has_health_check(spec.old) && health.is_changed(), "field is immutable");
    }
}

fn balancer(service: Check) {
    let spec = service.at("spec");
    let (class, ranges) =
        (spec.at("loadBalancerClass"), spec.at_as("loadBalancerSourceRanges", "LoadBalancerSourceRanges"));
    let annotated = service
        .at("metadata.annotations")
        .key("service.beta.kubernetes.io/load-balancer-source-ranges")
        .when(!ranges.is_set());
    ranges.each(|range| _ = range.holds(range.str().trim(), cidr));
    annotated.str().trim().split_terminator(',').for_each(|range| _ = annotated.holds(range.trim(), cidr));
    if is_balanced(&spec) {
        class.is(qualified_name).invalid_if(is_balanced(spec.old) && class.is_changed(), "may not change once set");
    } else {
        for field in [class, ranges, annotated, spec.at("allocateLoadBalancerNodePorts")] {
            field.forbidden("may only be used when `type` is 'LoadBalancer'");
        }
    }
}

pub(super) fn status(service: Check) {
    let points = service.at("status.loadBalancer.ingress");
    if !is_balanced(&service["spec"]) {
        points.forbidden("may only be used when `spec.type` is 'LoadBalancer'");
        return;
    }
    for point in points.items() {
        point.at("ip").is(ip);
        point.at("hostname").is(dns_name);
        let mode = point.at("ipMode");
        if point.has("ip") {
            mode.one_of(&["Proxy", "VIP"])
        } else {
            mode.forbidden("may not be specified when `ip` is not set")
        };
    }
}
