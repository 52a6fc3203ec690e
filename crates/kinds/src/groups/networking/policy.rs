//! NetworkPolicies.

use serde_json::{Value, json};

use crate::{
    check::Check,
    kind::Kind,
    meta,
    syntax::{PROTOCOLS, cidr, parse_cidr},
    table::{AGE, Cell::Selector, NAME, column},
    value::{Edit, Read},
};

pub(super) const NETWORK_POLICY: Kind = Kind {
    short_names: &["netpol"],
    default,
    generation: &["spec"],
    validate,
    columns: &[NAME, column("Pod-Selector", Selector("spec.podSelector"), "The pods that it applies to."), AGE],
    ..Kind::namespaced("NetworkPolicy", "networkpolicies")
};

fn default(policy: &mut Value) {
    policy.fill("spec.ingress.*.ports.*.protocol", "TCP");
    policy.fill("spec.egress.*.ports.*.protocol", "TCP");
    policy.fill(
        "spec.policyTypes",
        if policy.has("spec.egress") { json!(["Ingress", "Egress"]) } else { json!(["Ingress"]) },
    );
}

fn validate(policy: Check) {
    let spec = policy.at("spec");
    meta::selector(spec.at("podSelector"));
    for (direction, peers) in [("ingress", "from"), ("egress", "to")] {
        for rule in spec.at(direction).items() {
            rule.at("ports").each(port);
            rule.at(peers).each(peer);
        }
    }
    let types = spec.at("policyTypes");
    types.invalid_if(types.len() > 2, "may not specify more than two policyTypes");
    types.when(types.len() <= 2).each(|type_| _ = type_.one_of(&["Ingress", "Egress"]));
}

fn port(entry: Check) {
    entry.at("protocol").one_of(PROTOCOLS);
    let end = entry.at("endPort");
    match entry.at("port").then(meta::port_number_or_name).as_i64() {
        Some(start) => end.within(start.max(1)..=65535),
        None => end.unwanted("may only be specified when `port` is a number"),
    };
}

fn peer(peer: Check) {
    meta::selector(peer.at("podSelector"));
    meta::selector(peer.at("namespaceSelector"));
    peer.required_if(peer.is_blank(), "must specify a peer");
    peer.forbidden_if(peer.has("ipBlock") && peer.len() > 1, "may not specify both ipBlock and another peer");
    peer.at("ipBlock").then(|block| {
        let Some(whole) = parse_cidr(block.at("cidr").required().is(cidr).str()) else { return };
        for hole in block.at("except").items() {
            let sticks_out = parse_cidr(hole.is(cidr).str())
                .is_some_and(|hole| !whole.contains(&hole) || hole.prefix_len() == whole.prefix_len());
            hole.invalid_if(sticks_out, "must be a strict subset of `cidr`");
        }
    });
}
