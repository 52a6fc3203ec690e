//! Ingresses and their classes.

use coracle_api::well_known::INGRESS_CLASS;
use serde_json::Value;

use crate::{
    check::Check,
    groups::core::service::balancer_addresses,
    kind::{Kind, STATUS},
    syntax::{
        absolute_path, dns_1035_label, dns_label, dns_name, dns_subdomain, domain_prefixed_path, ensure, ip,
        path_segment, port_name,
    },
    table::{AGE, Cell::*, NAME, NONE, column, join, or},
    value::{Edit, Read},
};

pub(super) const INGRESS: Kind = Kind {
    short_names: &["ing"],
    subresources: STATUS,
    generation: &["spec"],
    validate: ingress,
    validate_status: |ingress| {
        for point in ingress.at("status.loadBalancer.ingress").items() {
            point.at("ip").is(ip);
            point.at("hostname").is(dns_name);
        }
    },
    columns: &[
        NAME,
        column("Class", Or("spec.ingressClassName", NONE), "Its class."),
        column("Hosts", With(hosts), "The hosts that it has rules for."),
        column("Address", With(|ingress| join(balancer_addresses(ingress))), "Where it is reached."),
        column(
            "Ports",
            With(|ingress| if ingress.has("spec.tls") { "80, 443" } else { "80" }.to_owned()),
            "The ports that it answers on.",
        ),
        AGE,
    ],
    ..Kind::namespaced("Ingress", "ingresses")
};

pub(super) const CLASS: Kind = Kind {
    default: |class| class.fill("spec.parameters.scope", "Cluster"),
    generation: &["spec"],
    validate: class,
    columns: &[
        NAME,
        column("Controller", Text("spec.controller"), "Who serves its Ingresses."),
        column("Parameters", With(parameters), "The object that configures the controller."),
        AGE,
    ],
    ..Kind::cluster_wide("IngressClass", "ingressclasses")
};

fn ingress(ingress: Check) {
    let spec = ingress.at("spec");
    spec.invalid_if(
        spec.count(&["defaultBackend", "rules"]) == 0,
        "either `defaultBackend` or `rules` must be specified",
    );
    spec.at("defaultBackend").then(backend);
    for rule in spec.at("rules").items() {
        rule.at("host").is(|host| dns_name(host.strip_prefix("*.").unwrap_or(host)));
        rule.at("http").then(|http| _ = http.at("paths").required().each(path));
    }
    for tls in spec.at("tls").items() {
        tls.at("hosts").each(|host| _ = host.is(|host| dns_subdomain(host.strip_prefix("*.").unwrap_or(host))));
        tls.at("secretName").is(dns_subdomain);
    }
    let class = spec.at("ingressClassName").is(dns_subdomain);
    let annotation = ingress.at_as("metadata.annotations", "annotations").at(INGRESS_CLASS);
    if let Some(annotated) = ingress["metadata"]["annotations"].get(INGRESS_CLASS).filter(|_| !ingress.is_update()) {
        annotation.invalid_if(
            class.is_set() && *class != *annotated,
            "must match `ingressClassName` when both are specified",
        );
        annotation.warn_if(!class.is_set(), "is deprecated; use `spec.ingressClassName`");
    }
}

fn path(entry: Check) {
    let path = entry.at("path");
    match entry.at("pathType").then(|type_| _ = type_.one_of(&["Exact", "ImplementationSpecific", "Prefix"])) {
        type_ if !type_.is_set() => {
            type_.required();
            return;
        }
        type_ if ["Exact", "Prefix"].contains(&type_.str()) => path.or_zero().is(absolute_path).is(plain_path),
        type_ => path.when(type_.str() == "ImplementationSpecific").is(absolute_path),
    };
    backend(entry.at("backend"));
}

fn plain_path(path: &str) -> Result<(), &'static str> {
    let is_odd = ["//", "/./", "/../", "%2f", "%2F"].iter().any(|part| path.contains(part))
        || path.ends_with("/.")
        || path.ends_with("/..");
    ensure(!is_odd, "must not contain '//', an escaped slash, or '.' or '..' as a segment")
}

fn backend(backend: Check) {
    if backend.count(&["resource", "service"]) != 1 {
        backend.invalid("must have exactly one of resource and service");
        return;
    }
    backend.at("resource").then(typed_reference);
    backend.at("service").then(|service| {
        service.at("name").required().is(dns_1035_label);
        match service.at("port").len() {
            0 => backend.required_if(true, "port name or number is required"),
            1 => service.at("port.name").is(port_name),
            _ => backend.invalid("cannot set both port name and port number"),
        };
        service.at("port.number").when(!service.has("port.name")).port();
    });
}

fn typed_reference(reference: Check) {
    reference.at("apiGroup").is(dns_subdomain);
    reference.at("kind").required().is(path_segment);
    reference.at("name").required().is(path_segment);
}

fn class(class: Check) {
    class.at("spec.controller").immutable().max_bytes(250).required().is(domain_prefixed_path);
    class.at("spec.parameters").when(class.value.text("spec.controller") == "coracle.dev/ingress").no_effect();
    class.at("spec.parameters").then(typed_reference).then(|parameters| {
        let namespace = parameters.at("namespace");
        match parameters.at("scope").one_of(&["Cluster", "Namespace"]).str() {
            "Namespace" => namespace.required_if(!namespace.is_set(), "when the scope is Namespace").is(dns_label),
            scope => namespace.when(scope == "Cluster").forbidden("may not be set when the scope is Cluster"),
        };
    });
}

fn hosts(ingress: &Value) -> String {
    let rules = ingress.list("spec.rules");
    let named: Vec<_> = rules.iter().enumerate().filter(|(_, rule)| rule.has("host")).take(3).collect();
    let shown = or(join(named.iter().map(|(_, rule)| rule.text("host"))), "*");
    match named.get(2) {
        Some((index, _)) if index + 1 < rules.len() => format!("{shown} + {} more...", rules.len() - 3),
        _ => shown,
    }
}

fn parameters(class: &Value) -> String {
    let Some(parameters) = class.at("spec").get("parameters") else { return NONE.to_owned() };
    let group = parameters.get("apiGroup").map(|group| format!(".{}", group.text(""))).unwrap_or_default();
    format!("{}{group}/{}", parameters.text("kind"), parameters.text("name"))
}
