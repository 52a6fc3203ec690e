//! The `discovery.k8s.io` group.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::{
    check::Check,
    kind::Kind,
    syntax::{PROTOCOLS, dns_label, dns_subdomain, domain_of, label_value, parse_ip, qualified_name, routable_ip},
    table::{AGE, Cell::*, NAME, UNSET, column, first_few, or, plain},
    value::{Edit, Read},
};

pub(super) const V1: &[Kind] = &[Kind {
    default: |slice| {
        slice.fill("ports.*.name", "");
        slice.fill("ports.*.protocol", "TCP");
    },
    disabled: &["endpoints.*.deprecatedTopology"],
    generation: &["addressType", "endpoints", "ports", "metadata.labels"],
    validate,
    columns: &[
        NAME,
        column("AddressType", Text("addressType"), "The sort of its addresses."),
        column("Ports", With(ports), "The ports of its endpoints."),
        column("Endpoints", With(addresses), "The addresses of its endpoints."),
        AGE,
    ],
    ..Kind::namespaced("EndpointSlice", "endpointslices")
}];

fn validate(slice: Check) {
    let sort = slice.at("addressType").immutable().required().one_of(&["FQDN", "IPv4", "IPv6"]);
    sort.warn_if(sort.str() == "FQDN", "FQDN endpoints are deprecated");
    let endpoints = slice.at("endpoints").max_items(1000);
    endpoints.when(endpoints.len() <= 1000).each(|item| endpoint(item, sort.str()));
    let mut names = BTreeSet::new();
    for port in slice.at("ports").max_items(20_000).items() {
        port.at("name").unique(&mut names).optional().is(dns_label);
        port.at("protocol").one_of(PROTOCOLS);
        port.at("appProtocol").is(qualified_name);
    }
}

fn endpoint(endpoint: Check, sort: &str) {
    for address in endpoint.at("addresses").required().max_items(100).items() {
        match sort {
            "FQDN" => address.required().is(|name| domain_of(2, name.strip_suffix('.').unwrap_or(name))),
            "IPv4" | "IPv6" => {
                let is_other = parse_ip(address.str()).is_some_and(|address| address.is_ipv4() != (sort == "IPv4"));
                endpoint.at("addresses").invalid_if(is_other, "must be of the slice's addressType");
                address.is(routable_ip)
            }
            _ => address,
        };
    }
    endpoint.at("nodeName").is(dns_subdomain);
    endpoint.at("hostname").is(dns_label);
    endpoint.at("hints.forZones").max_items(8).distinct("name").each(|zone| _ = zone.at("name").is(label_value));
    endpoint.at("hints.forNodes").max_items(8).distinct("name").each(|node| _ = node.at("name").is(dns_subdomain));
}

fn ports(slice: &Value) -> String {
    let ports = slice.list("ports");
    or(
        first_few(
            ports.iter().map(|port| port.get("port").or(port.get("name")).map_or("*".to_owned(), plain)),
            ports.len(),
        ),
        UNSET,
    )
}

fn addresses(slice: &Value) -> String {
    let addresses = slice.list("endpoints").iter().flat_map(|endpoint| endpoint.texts("addresses"));
    or(first_few(addresses.clone(), addresses.count()), UNSET)
}
