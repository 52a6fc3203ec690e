//! Endpoints: the older form of EndpointSlices.

use serde_json::Value;

use crate::{
    check::Check,
    kind::{Habit, Kind},
    syntax::{PROTOCOLS, dns_label, dns_subdomain, qualified_name, routable_ip},
    table::{AGE, Cell::With, NAME, NONE, column, first_few},
    value::{Edit, Read},
};

pub(super) const ENDPOINTS: Kind = Kind {
    short_names: &["ep"],
    default: |endpoints| endpoints.fill("subsets.*.ports.*.protocol", "TCP"),
    validate: |endpoints| _ = endpoints.at("subsets").each(subset),
    columns: &[NAME, column("Endpoints", With(ready), "The addresses that are ready."), AGE],
    habits: &[Habit::CreatesOnUpdate],
    deprecation: Some("v1 Endpoints is deprecated in v1.33+; use discovery.k8s.io/v1 EndpointSlice"),
    ..Kind::namespaced("Endpoints", "endpoints")
};

fn subset(subset: Check) {
    let lists = ["addresses", "notReadyAddresses"];
    subset.required_if(subset.count(&lists) == 0, "must specify `addresses` or `notReadyAddresses`");
    for address in lists.into_iter().flat_map(|list| subset.at(list).items()) {
        address.at("ip").is(routable_ip);
        address.at("hostname").is(dns_label);
        address.at("nodeName").is(dns_subdomain);
    }
    let ports = subset.at("ports");
    for port in ports.items() {
        port.at("name").required_if(ports.len() > 1 && !port.has("name"), "").is(dns_label);
        port.at("port").port();
        port.at("protocol").one_of(PROTOCOLS);
        port.at("appProtocol").is(qualified_name);
    }
}

fn ready(endpoints: &Value) -> String {
    let targets = endpoints.list("subsets").iter().flat_map(|subset| {
        let ports = if subset.has("ports") { subset.list("ports") } else { &[Value::Null] };
        ports.iter().flat_map(|port| subset.list("addresses").iter().map(move |address| (address.text("ip"), port)))
    });
    // There may be as many as ports times addresses, so they are counted without being listed.
    let count = |subset: &Value| subset.list("ports").len().max(1) * subset.list("addresses").len();
    let total = endpoints.list("subsets").iter().map(count).sum();
    let shown = targets.map(|(ip, port)| match port.get("port") {
        None => ip.to_owned(),
        Some(port) if ip.contains(':') => format!("[{ip}]:{port}"),
        Some(port) => format!("{ip}:{port}"),
    });
    if endpoints.has("subsets") { first_few(shown, total) } else { NONE.to_owned() }
}
