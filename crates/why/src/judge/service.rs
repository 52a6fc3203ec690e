//! A Service: what its selector finds, whether those pods have its ports and are ready, and its load balancer.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::{Case, pods};
use crate::fields::{Fields, containers, has_ended, is_ready};
use crate::finding::{Cause, Finding};
use crate::words;

const WORKLOADS: [&str; 4] = ["Deployment.apps", "StatefulSet.apps", "DaemonSet.apps", "ReplicationController"];

pub fn judge(case: &Case, service: &Value) -> Finding {
    let finding = backends(case, service);
    if service.text("spec.type") != "LoadBalancer" || !service.items("status.loadBalancer.ingress").is_empty() {
        return finding;
    }
    let is_telling = |event: &&Value| event["type"] == "Warning" && !event.text("reason").contains("Endpoint");
    let warning = case.events(service).into_iter().find(is_telling);
    let why = match (warning, service.at("spec.loadBalancerClass").as_str()) {
        (Some(warning), _) => case.quote(service, warning.text("message")),
        (None, Some(class)) => format!("no controller for the class {class:?} has given it one"),
        (None, None) => "no load balancer controller has given it one".into(),
    };
    let advice = "If that lasts, mend or install a load balancer controller, or use the type NodePort.";
    let cause =
        Cause::broken("NoLoadBalancer", format!("The LoadBalancer Service has no external address: {why}."), advice);
    let is_overdue = warning.is_some() || case.since(service.created()) >= 120;
    finding.with([Finding::new("load balancer", "pending").because(cause.once(is_overdue))])
}

/// All that matters to one who reaches it from within the cluster.
pub fn backends(case: &Case, service: &Value) -> Finding {
    let selector = service.map("spec.selector");
    if service.text("spec.type") == "ExternalName" {
        return Finding::of(service, format!("an alias of {}", service.text("spec.externalName")));
    }
    if selector.is_empty() {
        // Such a proxy needs no endpoints, as Coracle's name server has none.
        return match service.map("metadata.labels").get("service.kubernetes.io/service-proxy-name") {
            Some(proxy) => Finding::of(service, format!("no selector, served by {proxy}")),
            None => by_hand(case, service),
        };
    }
    let selected = match case.list("Pod", service.namespace()) {
        Ok(pods) => pods.labelled(&selector),
        Err(unseen) => return Finding::of(service, "its pods are not known").because(unseen),
    };
    let (gone, selected): (Vec<_>, Vec<_>) = selected.into_iter().partition(|pod| has_ended(pod) || pod.is_deleting());
    if selected.is_empty() {
        return without_pods(case, service, &selector, gone);
    }
    let ready = selected.iter().filter(|pod| is_ready(pod)).count();
    let mut finding = Finding::of(service, format!("{ready}/{} pods ready", selected.len()));
    let declared = selected.iter().flat_map(|pod| containers(pod.at("spec"))).flat_map(|it| it.items("ports"));
    let declared = Vec::from_iter(BTreeMap::from_iter(declared.map(|port| (name_port(port), port))));
    let all = words::some(declared.iter().map(|(name, _)| name));
    for port in service.items("spec.ports") {
        let (target, number) = (&port["targetPort"], port.number("port"));
        let has =
            |field: &str| declared.iter().any(|(_, it)| it[field] == *target && it["protocol"] == port["protocol"]);
        match target.as_str() {
            Some(name) if !has("name") => {
                let near = words::suggest(name, declared.iter().map(|(_, port)| port.text("name")));
                let sentence = format!(
                    "Port {number} of Service {:?} goes to the {} port named {name:?}, which no container has.{near}",
                    service.name(),
                    port.text("protocol"),
                );
                let cause = Cause::broken(
                    "NoSuchPort",
                    sentence,
                    "Correct targetPort, or give the container's port that name.",
                );
                let port = Finding::new(format!("targetPort {name}"), format!("the pods' ports are {all}"));
                finding.children.push(port.because(cause));
            }
            // A program may listen on a port that it does not declare.
            None if !declared.is_empty() && !has("containerPort") => finding.notes.push(format!(
                "port {number} goes to {target}, but the pods declare only {all}: check that they listen there"
            )),
            _ => {}
        }
    }
    // A Service that has a ready pod does not wait for the others.
    finding.with(pods::judge(case, selected).into_iter().filter(|pod| ready == 0 || pod.is_broken()))
}

/// `8080 (http)`
pub fn name_port(port: &Value) -> String {
    let protocol = port["protocol"].as_str().filter(|it| *it != "TCP").map(|it| format!("/{it}")).unwrap_or_default();
    let name = port["name"].as_str().map(|name| format!(" ({name})")).unwrap_or_default();
    format!("{}{protocol}{name}", port.get("containerPort").unwrap_or(&port["port"]))
}

fn by_hand(case: &Case, service: &Value) -> Finding {
    let slices = match case.list("EndpointSlice.discovery.k8s.io", service.namespace()) {
        Ok(slices) => slices.labelled(&[("kubernetes.io/service-name", service.name())].into()),
        Err(unseen) => return Finding::of(service, "no selector").because(unseen),
    };
    let endpoints = slices.iter().flat_map(|slice| slice.items("endpoints"));
    let ready = endpoints.filter(|endpoint| *endpoint.at("conditions.ready") != false).count();
    let finding = Finding::of(service, format!("no selector, {}", words::count(ready as i64, "ready endpoint")));
    let sentence =
        format!("Service {:?} has no selector, and no EndpointSlice gives it a ready endpoint.", service.name());
    let advice = "Give it a selector, or write an EndpointSlice with the label kubernetes.io/service-name.";
    if ready > 0 { finding } else { finding.because(Cause::broken("NoEndpoints", sentence, advice)) }
}

fn without_pods(case: &Case, service: &Value, selector: &BTreeMap<&str, &str>, gone: Vec<&Value>) -> Finding {
    let (namespace, wanted) = (service.namespace(), words::labels(selector));
    let finding =
        Finding::of(service, format!("no {}pod matches {wanted}", if gone.is_empty() { "" } else { "running " }));
    let workloads = Vec::from_iter(WORKLOADS.iter().flat_map(|kind| case.any(kind, namespace)));
    let fits = |labels: &Value| selector.iter().all(|(key, value)| labels[key] == *value);
    let makers = workloads.iter().filter(|it| fits(it.at("spec.template.metadata.labels")));
    if let Some(workload) = makers.min_by_key(|it| *it.at("spec.replicas") == 0) {
        let sentence = format!("The Service has no pods, because {} is scaled to 0.", workload.title());
        let advice = format!("Scale it up: kubectl scale {} --replicas=1", workload.arguments());
        return finding.with([case.judge(workload)]).or_because(|| match *workload.at("spec.replicas") == 0 {
            true => Cause::broken("ScaledToZero", sentence, advice),
            false => case.waits(service, None, &format!("the pods of {}", workload.title())),
        });
    }
    if !gone.is_empty() {
        let names = words::some(gone.iter().map(|pod| pod.name()));
        let sentence =
            format!("The pods that Service {:?} selects have ended or are being deleted: {names}.", service.name());
        let cause = Cause::broken("PodsEnded", sentence, "Start them again, best through a Deployment.");
        return finding.because(cause).with(pods::judge(case, gone));
    }

    // The labels that come closest: each that is equal counts twice as much as one that is near.
    let templates = workloads.iter().map(|it| it.map("spec.template.metadata.labels"));
    let pods = case.any("Pod", namespace).iter().filter(|pod| !has_ended(pod) && !pod.is_deleting());
    let relevant = |mut labels: BTreeMap<_, _>| {
        labels.retain(|key: &&str, _| selector.keys().any(|own| own == key || words::nearest(own, [*key]).is_some()));
        labels
    };
    let sets = BTreeSet::from_iter(pods.map(|pod| pod.map("metadata.labels")).chain(templates).map(relevant));
    let closeness = |labels: &BTreeMap<&str, &str>| -> usize {
        let each = selector.iter().map(|(key, value)| match labels.get(key) {
            Some(own) if own == value => 2,
            Some(own) => words::nearest(value, [*own]).iter().count(),
            None => labels.values().any(|own| own == value).into(),
        });
        each.sum()
    };
    let hint = match sets.iter().max_by_key(|labels| closeness(labels)) {
        Some(labels) if closeness(labels) > 0 => format!(" The nearest pods have {}.", words::labels(labels)),
        _ => String::new(),
    };
    let others = Vec::from_iter(sets.iter().filter(|labels| !labels.is_empty()).map(words::labels));
    let note = (hint.is_empty() && !others.is_empty()).then(|| format!("pods here have {}", words::some(others)));
    let sentence =
        format!("The selector {wanted} of Service {:?} matches no pod in namespace {namespace}.{hint}", service.name());
    let advice = "Correct the selector or the pods' labels, or start the pods.";
    finding.noting(note).because(Cause::broken("NoPodsSelected", sentence, advice))
}
