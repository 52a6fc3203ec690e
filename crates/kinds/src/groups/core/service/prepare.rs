//! A Service's defaults, and what becomes of its allocations when it is updated.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::{has_health_check, has_node_ports, is_balanced, is_external, is_headless};
use crate::{
    Write,
    syntax::parse_ip,
    value::{Edit, Read},
};

pub(super) fn default(service: &mut Value) {
    service.each("spec", &mut |spec| {
        spec.fill("type", "ClusterIP");
        spec.fill("sessionAffinity", "None");
        match spec.text("sessionAffinity") {
            "None" => spec.remove("sessionAffinityConfig"),
            "ClientIP" if !spec.has("sessionAffinityConfig.clientIP.timeoutSeconds") => {
                spec.set("sessionAffinityConfig.clientIP.timeoutSeconds", 10_800);
            }
            _ => {}
        }
        spec.each("ports.*", &mut |port| {
            port.fill("protocol", "TCP");
            port.fill_zero("targetPort", port["port"].clone());
        });
        spec.fill("externalTrafficPolicy", is_external(spec).then_some("Cluster"));
        spec.fill("internalTrafficPolicy", (spec["type"] == "ClusterIP" || has_node_ports(spec)).then_some("Cluster"));
        spec.fill("allocateLoadBalancerNodePorts", is_balanced(spec).then_some(true));
    });
    if is_balanced(service.at("spec")) {
        service
            .each("status.loadBalancer.ingress.*", &mut |point| point.fill("ipMode", point.has("ip").then_some("VIP")));
    }
}

pub(super) fn prepare(service: &mut Value, write: &Write) {
    if write.part.is_some() {
        return;
    }
    let old = write.old.map_or(&Value::Null, |old| old.at("spec"));
    service.each("spec", &mut |spec| {
        if !old.is_null() {
            keep_allocations(spec, old);
            drop_leftovers(spec, old);
        }
        addresses(spec, old);
    });
    if !is_balanced(service.at("spec")) {
        service.remove("status.loadBalancer.ingress");
    }
}

fn has_address(spec: &Value) -> bool {
    spec["type"] != "ExternalName"
}

/// A writer need not repeat what was allocated.
fn keep_allocations(spec: &mut Value, old: &Value) {
    if has_address(spec) && has_address(old) {
        spec.fill("clusterIP", old["clusterIP"].clone());
        spec.fill("clusterIPs", old["clusterIPs"].clone());
    }
    if has_node_ports(spec) && has_node_ports(old) && spec.at("allocateLoadBalancerNodePorts") != false {
        let asked: BTreeSet<_> = spec.list("ports").iter().map(|port| port.int("nodePort")).collect();
        let free =
            old.list("ports").iter().filter(|port| port.has("nodePort") && !asked.contains(&port.int("nodePort")));
        let by_name: BTreeMap<_, _> = free.map(|port| (port.text("name"), port.int("nodePort"))).collect();
        spec.each("ports.*", &mut |port| port.fill("nodePort", by_name.get(port.text("name")).copied()));
    }
    if has_health_check(spec) && has_health_check(old) {
        spec.fill("healthCheckNodePort", old["healthCheckNodePort"].clone());
    }
}

/// A writer that changes the type need not remove the fields that only the old type had.
fn drop_leftovers(spec: &mut Value, old: &Value) {
    type Need = fn(&Value) -> bool;
    let fields: [(Need, &[&str]); 4] = [
        (has_address, &["clusterIP", "clusterIPs", "ipFamilies", "ipFamilyPolicy", "internalTrafficPolicy"]),
        (has_health_check, &["healthCheckNodePort"]),
        (is_balanced, &["allocateLoadBalancerNodePorts", "loadBalancerClass"]),
        (is_external, &["externalTrafficPolicy"]),
    ];
    for (needs, fields) in fields {
        if needs(old) && !needs(spec) {
            fields
                .iter()
                .filter(|field| spec.at(field) == old.at(field))
                .collect::<Vec<_>>()
                .into_iter()
                .for_each(|field| spec.remove(field));
        }
    }
    let node_ports =
        |spec: &Value| spec.list("ports").iter().filter_map(|port| port["nodePort"].as_i64()).collect::<BTreeSet<_>>();
    if has_node_ports(old) && !has_node_ports(spec) && node_ports(spec).is_subset(&node_ports(old)) {
        spec.remove("ports.*.nodePort");
    }
}

/// Brings `clusterIP`, `clusterIPs` and the families into agreement.
fn addresses(spec: &mut Value, old: &Value) {
    // A writer that knows only the older field leaves the list as it was.
    if !spec.has("clusterIPs")
        || spec.at("clusterIPs") == old.at("clusterIPs") && spec.at("clusterIP") != old.at("clusterIP")
    {
        spec.set("clusterIPs", spec.get("clusterIP").map(|address| json!([address])));
    }
    if !has_address(spec) {
        return spec.remove("internalTrafficPolicy");
    }
    // A headless Service without a selector has whatever endpoints it is given, of either family.
    let is_open = is_headless(spec) && !spec.has("selector");
    spec.fill("ipFamilyPolicy", old["ipFamilyPolicy"].clone());
    spec.fill("ipFamilyPolicy", if is_open { "RequireDualStack" } else { "SingleStack" });
    let mut families = spec.list("ipFamilies").to_vec();
    let given = spec.texts("clusterIPs").skip(families.len()).map_while(parse_ip);
    families.extend(given.map(|address| if address.is_ipv4() { "IPv4" } else { "IPv6" }.into()));
    if families.is_empty() {
        families.push("IPv4".into());
    }
    if is_open && families.len() == 1 && spec["ipFamilyPolicy"] != "SingleStack" {
        families.push(if families[0] == "IPv4" { "IPv6" } else { "IPv4" }.into());
    }
    spec.set("ipFamilies", families);
}
