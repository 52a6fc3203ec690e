//! The `networking.k8s.io` group.

mod ingress;
mod policy;

use serde_json::Value;

use crate::{
    Metadata,
    check::Check,
    kind::{Kind, STATUS},
    syntax::{canonical_cidr, canonical_ip, dns_subdomain, parse_cidr, path_segment},
    table::{AGE, Cell::*, NAME, column},
    value::Read,
};

pub(super) const V1: &[Kind] = &[ingress::CLASS, ingress::INGRESS, IP_ADDRESS, policy::NETWORK_POLICY, SERVICE_CIDR];

const IP_ADDRESS: Kind = Kind {
    short_names: &["ip"],
    metadata: Metadata::named(canonical_ip),
    validate: |address| {
        address.at("spec.parentRef").immutable().required().then(|parent| {
            parent.at("group").is(dns_subdomain);
            parent.at("resource").required().is(path_segment);
            parent.at("name").required().is(path_segment);
            parent.at("namespace").is(path_segment);
        });
    },
    columns: &[NAME, column("ParentRef", With(parent), "What the address belongs to.")],
    ..Kind::cluster_wide("IPAddress", "ipaddresses")
};

const SERVICE_CIDR: Kind = Kind {
    subresources: STATUS,
    validate: service_cidr,
    columns: &[NAME, column("CIDRs", Each("spec.cidrs", ""), "The ranges of Services' addresses."), AGE],
    ..Kind::cluster_wide("ServiceCIDR", "servicecidrs")
};

fn parent(address: &Value) -> String {
    let parent = address.at("spec.parentRef");
    let group = parent.get("group").map(|group| format!(".{}", group.text(""))).unwrap_or_default();
    let namespace = parent.get("namespace").map(|namespace| format!("/{}", namespace.text(""))).unwrap_or_default();
    format!("{}{group}{namespace}/{}", parent.text("resource").to_lowercase(), parent.text("name"))
}

fn service_cidr(object: Check) {
    let ranges = object.at("spec.cidrs");
    if ranges.len() < ranges.old.list("").len() {
        ranges.immutable();
        return;
    }
    if ranges.required().len() > 2 {
        ranges.invalid("may only hold up to 2 values");
        return;
    }
    let families: Vec<_> = ranges.texts("").filter_map(parse_cidr).map(|range| range.addr().is_ipv4()).collect();
    ranges
        .invalid_if(matches!(families[..], [a, b] if a == b), "may specify no more than one range for each IP family");
    // A second family may be added, and nothing else changed.

    ranges.each(|range| {
        _ = range.is(canonical_cidr).invalid_if(range.is_changed() && !range.old.is_null(), "field is immutable")
    });
    ranges.when(object.text("metadata.name") != "kubernetes").no_effect();
}
