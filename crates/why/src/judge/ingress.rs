//! An Ingress: its class, its backends and its certificates.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{BREADTH, Case, pods, references, service};
use crate::fields::Fields;
use crate::finding::{Cause, Finding};
use crate::words;

const CLASS: &str = "IngressClass.networking.k8s.io";

pub fn judge(case: &Case, ingress: &Value) -> Finding {
    let namespace = ingress.namespace();
    let points = ingress.items("status.loadBalancer.ingress");
    let addresses = words::some(points.iter().filter_map(|it| it["ip"].as_str().or(it["hostname"].as_str())));
    let mut finding =
        Finding::of(ingress, if points.is_empty() { "no address".into() } else { format!("at {addresses}") });
    // An address shows that some controller serves it, whatever the classes say.
    if points.is_empty() {
        finding.children.extend(class(case, ingress));
    }

    let paths = ingress.items("spec.rules").iter().flat_map(|rule| rule.items("http.paths"));
    let backends = paths.map(|path| path.at("backend.service")).chain([ingress.at("spec.defaultBackend.service")]);
    let backends = BTreeMap::from_iter(backends.filter(|it| !it.is_null()).map(|it| (it.to_string(), it)));
    finding.children.extend(pods::condense(backends.values().map(|it| backend(case, namespace, it)).collect()));

    let secrets = ingress.items("spec.tls").iter().filter_map(|tls| tls["secretName"].as_str());
    let user = "The Ingress's TLS";
    let certificates = secrets.filter_map(|name| match case.need(user, "Secret", namespace, name) {
        Ok(secret) => references::lacks_key(secret, user, &["tls.crt", "tls.key"]),
        Err(finding) => finding.is_broken().then_some(*finding),
    });
    finding.children.extend(certificates.take(BREADTH));
    if finding.is_broken() {
        return finding;
    }

    // Nothing takes a warning back once it is mended, so beside an address it is only a note.
    let warning = case.events(ingress).into_iter().find(|event| event["type"] == "Warning");
    let warning = warning.map(|it| case.quote(ingress, &format!("{}: {}", it.text("reason"), it.text("message"))));
    match warning {
        _ if !points.is_empty() => {
            finding.noting(warning.map(|warning| format!("its controller has warned: {warning}")))
        }
        Some(warning) => {
            let sentence = format!("The Ingress has no address, and its controller warns: {warning}.");
            finding.because(Cause::broken("NotServed", sentence, "Mend what the warning names."))
        }
        None => finding
            .or_because(|| case.waits(ingress, ingress.created(), "its class's controller to give it an address")),
    }
}

fn class(case: &Case, ingress: &Value) -> Option<Finding> {
    if let Some(name) =
        ingress.at("spec.ingressClassName").as_str().or(ingress.annotation("kubernetes.io/ingress.class"))
    {
        let classes = words::some(case.any(CLASS, "").iter().map(Fields::name));
        return Some(case.lack("The Ingress", CLASS, "", name)?.noting([format!("the cluster's classes: {classes}")]));
    }
    let classes = &case.list(CLASS, "").ok()?.objects;
    let is_default = |class: &Value| class.annotation("ingressclass.kubernetes.io/is-default-class") == Some("true");
    let advice = match &classes[..] {
        [] => "Install an ingress controller.".into(),
        _ => format!("Set ingressClassName to one of: {}.", words::some(classes.iter().map(Fields::name))),
    };
    let sentence = "No controller serves the Ingress: it names no class, and no IngressClass is the default.";
    let cause = Cause::broken("NoClass", sentence, advice);
    (!classes.iter().any(is_default)).then(|| Finding::new("ingress class", "none").because(cause))
}

fn backend(case: &Case, namespace: &str, backend: &Value) -> Finding {
    let found = match case.need("The Ingress", "Service", namespace, backend.text("name")) {
        Ok(service) => service,
        Err(finding) => return *finding,
    };
    let (ports, wanted) = (found.items("spec.ports"), backend.scalar("port.number") + backend.text("port.name"));
    let is_there = ports.iter().any(|port| port.scalar("port") == wanted || port["name"] == wanted);
    if is_there || found.text("spec.type") == "ExternalName" {
        return service::backends(case, found);
    }
    let (name, ports) = (found.name(), words::some(ports.iter().map(service::name_port)));
    let sentence = format!("The Ingress sends requests to port {wanted} of Service {name:?}, which has only {ports}.");
    let cause =
        Cause::broken("NoSuchPort", sentence, "Name one of the Service's own ports in the backend, not the pod's.");
    Finding::of(found, format!("has no port {wanted}")).because(cause)
}
