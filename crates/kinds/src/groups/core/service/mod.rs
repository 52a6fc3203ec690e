//! Services, in a cluster that has IPv4 addresses only. The API server allocates addresses and node ports.

mod prepare;
mod validate;

use serde_json::Value;

use crate::{
    Metadata,
    kind::{ALL, Habit, Kind, PROXY_AND_STATUS},
    syntax::dns_1035_label,
    table::{AGE, Cell::*, NAME, NONE, UNKNOWN, column, join, or},
    value::Read,
};

pub(super) const SERVICE: Kind = Kind {
    short_names: &["svc"],
    categories: ALL,
    subresources: PROXY_AND_STATUS,
    default: prepare::default,
    prepare: prepare::prepare,
    metadata: Metadata::named(dns_1035_label),
    validate: validate::service,
    validate_status: validate::status,
    columns: &[
        NAME,
        column("Type", Text("spec.type"), "How it is exposed."),
        column("Cluster-IP", Or("spec.clusterIP", NONE), "Its address within the cluster."),
        column("External-IP", With(external), "Its addresses from outside."),
        column("Port(s)", With(ports), "Its ports, with their node ports."),
        AGE,
        column("Selector", Labels("spec.selector"), "The labels of its pods.").wide(),
    ],
    selectable: &[("spec.clusterIP", Text("spec.clusterIP")), ("spec.type", Text("spec.type"))],
    habits: &[Habit::CreatesOnUpdate, Habit::ReturnsDeletedObject],
    ..Kind::namespaced("Service", "services")
};

fn is_headless(spec: &Value) -> bool {
    spec["clusterIP"] == "None"
}

fn is_balanced(spec: &Value) -> bool {
    spec["type"] == "LoadBalancer"
}

/// Whether a Service with this spec is of a type that has node ports.
pub fn has_node_ports(spec: &Value) -> bool {
    spec["type"] == "NodePort" || is_balanced(spec)
}

fn is_external(spec: &Value) -> bool {
    has_node_ports(spec) || spec["type"] == "ClusterIP" && spec.has("externalIPs")
}

fn has_health_check(spec: &Value) -> bool {
    is_balanced(spec) && spec["externalTrafficPolicy"] == "Local"
}

/// The addresses or names in the status of a Service or an Ingress, in order.
pub(crate) fn balancer_addresses(object: &Value) -> impl Iterator<Item = &str> {
    let points = object.list("status.loadBalancer.ingress").iter();
    let addresses = points.filter_map(|point| point.get("ip").or(point.get("hostname"))?.as_str());
    addresses.collect::<std::collections::BTreeSet<_>>().into_iter()
}

fn external(service: &Value) -> String {
    let own = service.texts("spec.externalIPs");
    match service.text("spec.type") {
        "ClusterIP" | "NodePort" => or(join(own), NONE),
        "LoadBalancer" => or(join(balancer_addresses(service).chain(own)), "<pending>"),
        "ExternalName" => service.text("spec.externalName").to_owned(),
        _ => UNKNOWN.to_owned(),
    }
}

fn ports(service: &Value) -> String {
    let ports = service.list("spec.ports").iter().map(|port| match port.get("nodePort") {
        Some(node_port) => format!("{}:{node_port}/{}", port["port"], port.text("protocol")),
        None => format!("{}/{}", port["port"], port.text("protocol")),
    });
    or(join(ports), NONE)
}
