//! What a pod and a pod template get where the writer said nothing.

use std::collections::BTreeMap;

use coracle_api::quantity::Quantity;
use serde_json::{Value, json};

use super::{CONTAINER_LISTS, is_sidecar, volumes};
use crate::{
    compute::{is_huge_pages, suits_whole_pod},
    value::{Edit, Read},
};

pub(super) fn pod(pod: &mut Value) {
    pod.each("spec", &mut |pod_spec| {
        spec(pod_spec);
        pod_spec.fill("enableServiceLinks", true);
        if pod_spec.int("terminationGracePeriodSeconds") < 0 {
            pod_spec.set("terminationGracePeriodSeconds", 1);
        }
        let host_network = pod_spec.flag("hostNetwork");
        for list in ["containers.*", "initContainers.*"] {
            pod_spec.each(list, &mut |container| {
                container.each("resources", &mut request_the_limits);
                if host_network {
                    container.each("ports.*", &mut |port| port.fill("hostPort", port["containerPort"].clone()));
                }
            });
        }
        whole_pod_resources(pod_spec);
    });
    // The first of the addresses is also a field of its own, which wins where they differ.
    let first = pod.at("status.podIPs")[0]["ip"].clone();
    pod.fill("status.podIP", first.clone());
    if pod.has("status.podIP") && *pod.at("status.podIP") != first {
        pod.set("status.podIPs", json!([{"ip": pod.at("status.podIP")}]));
    }
}

/// Defaults the pod template at `path`.
pub(crate) fn template(object: &mut Value, path: &str) {
    object.each(path, &mut |template| template.each("spec", &mut spec));
}

fn spec(spec: &mut Value) {
    spec.fill("dnsPolicy", "ClusterFirst");
    spec.fill("restartPolicy", "Always");
    spec.fill("schedulerName", "default-scheduler");
    spec.fill("securityContext", json!({}));
    spec.fill("terminationGracePeriodSeconds", 30);
    // `serviceAccount` is the old name of the same field.
    spec.fill("serviceAccountName", spec["serviceAccount"].clone());
    spec.set("serviceAccount", spec["serviceAccountName"].clone());
    for list in ["overhead", "resources.limits", "resources.requests"] {
        spec.round_amounts(list);
    }
    spec.each("volumes.*", &mut volumes::default);
    for list in CONTAINER_LISTS {
        spec.each(list, &mut |list| list.each("*", &mut container));
    }
}

fn container(container: &mut Value) {
    container.fill("imagePullPolicy", if is_latest(container.text("image")) { "Always" } else { "IfNotPresent" });
    container.fill("terminationMessagePath", "/dev/termination-log");
    container.fill("terminationMessagePolicy", "File");
    container.fill("ports.*.protocol", "TCP");
    container.fill("env.*.valueFrom.fieldRef.apiVersion", "v1");
    container.fill("env.*.valueFrom.fileKeyRef.optional", false);
    container.round_amounts("resources.limits");
    container.round_amounts("resources.requests");
    container.each("lifecycle.*.httpGet", &mut http_get);
    for probe in ["livenessProbe", "readinessProbe", "startupProbe"] {
        container.each(probe, &mut |probe| {
            probe.fill("timeoutSeconds", 1);
            probe.fill("periodSeconds", 10);
            probe.fill("successThreshold", 1);
            probe.fill("failureThreshold", 3);
            probe.fill("grpc.service", "");
            probe.each("httpGet", &mut http_get);
        });
    }
}

fn http_get(action: &mut Value) {
    action.fill("path", "/");
    action.fill("scheme", "HTTP");
}

/// Whether a well-formed reference has the tag `latest`, or neither a tag nor a digest.
fn is_latest(image: &str) -> bool {
    let (name, digest) = image.split_once('@').map_or((image, None), |(name, digest)| (name, Some(digest)));
    let path = name.split_once('/').map_or(name, |(_, path)| path);
    let (repository, tag) = path.split_once(':').map_or((path, None), |(repository, tag)| (repository, Some(tag)));
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let is_part = |part: &str| {
        part.starts_with(is_plain) && part.ends_with(is_plain) && part.chars().all(|c| is_plain(c) || "._-".contains(c))
    };
    repository.split('/').all(is_part) && tag.map_or(digest.is_none(), |tag| tag == "latest")
}

fn request_the_limits(resources: &mut Value) {
    for (name, limit) in resources.at("limits").clone().members("") {
        if resources.at("requests").get(name).is_none() {
            resources["requests"][name] = limit.clone();
        }
    }
}

/// A pod with limits of its own requests what its containers do, or else those limits.
fn whole_pod_resources(spec: &mut Value) {
    if !spec.has("resources.limits") && !spec.has("resources.requests") {
        return;
    }
    for (name, total) in container_totals(spec, "limits") {
        if is_huge_pages(&name)
            && ["limits", "requests"].iter().all(|side| spec.at("resources")[side].get(&name).is_none())
        {
            spec["resources"]["limits"][&name] = total.to_string().into();
        }
    }
    if spec.has("resources.limits") {
        for (name, total) in container_totals(spec, "requests") {
            if ["cpu", "memory"].contains(&name.as_str()) && spec.at("resources.requests").get(&name).is_none() {
                spec["resources"]["requests"][&name] = total.to_string().into();
            }
        }
        for (name, limit) in spec.at("resources.limits").clone().members("").filter(|(name, _)| suits_whole_pod(name)) {
            if spec.at("resources.requests").get(name).is_none() {
                spec["resources"]["requests"][name] = limit.clone();
            }
        }
    }
}

/// The most that a spec's containers ask for at one time, on the side `requests` or `limits`.
pub(super) fn container_totals(spec: &Value, side: &str) -> BTreeMap<String, Quantity> {
    let amounts = |container: &Value| {
        let list = container["resources"][side].members("");
        list.map(|(name, amount)| (name.clone(), amount.quantity("").unwrap_or_default())).collect()
    };
    let init = spec.list("initContainers").iter().map(|container| (amounts(container), is_sidecar(container)));
    coracle_api::pod::peak(init, spec.list("containers").iter().map(amounts))
}
