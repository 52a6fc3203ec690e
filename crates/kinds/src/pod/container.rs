//! Rules for the containers of a pod.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::{is_sidecar, security, volumes};
use crate::{
    Problem,
    check::{Check, Rules},
    compute,
    meta::port_number_or_name,
    syntax::{
        PROTOCOLS, config_key, descending_path, dns_label, dns_subdomain, header_name, no_backsteps, port_name,
        variable_name,
    },
    value::Read,
};

const PROBES: [&str; 3] = ["livenessProbe", "readinessProbe", "startupProbe"];
const ENVIRONMENT_FIELDS: &[&str] = &[
    "metadata.name",
    "metadata.namespace",
    "metadata.uid",
    "spec.nodeName",
    "spec.serviceAccountName",
    "status.hostIP",
    "status.hostIPs",
    "status.podIP",
    "status.podIPs",
];

/// What a container may refer to in its pod.
pub(super) struct Surroundings<'a> {
    pub spec: &'a Value,
    /// The valid volumes, by name.
    pub volumes: BTreeMap<&'a str, &'a Value>,
    pub claims: BTreeSet<&'a str>,
}

pub(super) fn check_all<'a>(spec: Check<'a>, pod: &Surroundings<'a>) {
    let mut names = BTreeSet::new();
    let main = spec.at("containers").required();
    for container in main.items() {
        common(container, pod, &mut names);
        long_running(container, pod);

        for port in container.at("ports").when(spec.flag("hostNetwork")).items() {
            let differs = port["hostPort"] != port["containerPort"];
            port.at("hostPort").when(differs).unwanted("must match `containerPort` when `hostNetwork` is true");
        }
    }
    host_ports(main.items());

    for container in spec.at("initContainers").items() {
        common(container, pod, &mut names);
        host_ports(std::iter::once(container));

        if is_sidecar(&container) {
            long_running(container, pod);
            continue;
        }
        for field in PROBES.into_iter().chain(["lifecycle"]) {
            container.at(field).forbidden("may not be set for init containers without restartPolicy=Always");
        }
        let restarts = container.at("resizePolicy").items().any(|policy| policy["restartPolicy"] == "RestartContainer");
        container
            .at("resizePolicy")
            .invalid_if(restarts, "must not be RestartContainer for an init container that is no sidecar");
    }

    let targets = names.clone();
    for container in spec.at("ephemeralContainers").items() {
        common(container, pod, &mut names);
        let target = container.at("targetContainerName");
        target.fail_if(target.is_set() && !targets.contains(target.str()), Problem::NotFound, "");
        for field in PROBES.into_iter().chain(["lifecycle", "ports", "resizePolicy"]) {
            container.at(field).forbidden("cannot be set for an ephemeral container");
        }
        container
            .at("resources")
            .when(!container.at("resources").is_blank())
            .forbidden("cannot be set for an ephemeral container");
        for mount in container.at("volumeMounts").items() {
            mount.at("subPath").forbidden("cannot be set for an ephemeral container");
            mount.at("subPathExpr").forbidden("cannot be set for an ephemeral container");
        }
    }
}

fn common<'a>(container: Check<'a>, pod: &Surroundings, names: &mut BTreeSet<&'a str>) {
    container.at("name").unique(names).required().is(dns_label);
    container.at("image").required();
    container.at("imagePullPolicy").required().one_of(&["Always", "IfNotPresent", "Never"]);
    container.at("terminationMessagePolicy").required().one_of(&["File", "FallbackToLogsOnError"]);
    for port in container.at("ports").distinct("name").items() {
        let number = port.at("containerPort");
        port.at("name").is(port_name);
        number.when(number.number() != 0).required().port();
        port.at("hostPort").port();
        port.at("protocol").required().one_of(PROTOCOLS);
    }
    container.at("env").each(variable);
    variable_sources(container.at("envFrom"));
    mounts(container, pod);
    devices(container, pod);
    compute::of_container(container.at("resources"));
    claims(container.at("resources.claims"), &pod.claims);
    resize_policies(container.at("resizePolicy"), pod);
    container.at("securityContext").then(|context| security::of_container(context, pod.spec));
}

/// Containers that run at the same time cannot share a port of the host.
fn host_ports<'a>(containers: impl Iterator<Item = Check<'a>>) {
    let mut taken = BTreeSet::new();
    for port in containers.flat_map(|container| container.at("ports").items()).filter(|port| port.has("hostPort")) {
        let binding = (port.value.text("hostIP"), port.value.text("protocol"), port.int("hostPort"));
        port.at("hostPort").fail_if(!taken.insert(binding), Problem::Duplicate, "");
    }
}

fn variable(variable: Check) {
    variable.at("name").required().is(variable_name);
    variable.at("valueFrom").then(|source| {
        source.at("fieldRef").then(|field| volumes::field_reference(field, ENVIRONMENT_FIELDS));
        source.at("resourceFieldRef").then(volumes::resource_reference);
        for reference in
            ["configMapKeyRef", "secretKeyRef"].map(|name| source.at(name)).into_iter().filter(|r| r.is_set())
        {
            reference.at("name").or_zero().is(dns_subdomain);
            reference.at("key").required().is(config_key);
        }
        source.invalid_if(
            source.len() != 1,
            "must have exactly one of `fieldRef`, `resourceFieldRef`, `configMapKeyRef` and `secretKeyRef`",
        );
        source.invalid_if(source.len() == 1 && variable.has("value"), "may not be specified when `value` is not empty");
    });
}

fn variable_sources(list: Check) {
    for source in list.items() {
        let references = ["configMapRef", "secretRef"];
        source.at("prefix").is(variable_name);
        references.iter().for_each(|name| {
            _ = source.at(name).then(|reference| _ = reference.at("name").required().is(dns_subdomain))
        });
        list.invalid_if(
            source.count(&references) != 1,
            "each item must have exactly one of `configMapRef` and `secretRef`",
        );
    }
}

/// The values of one field of a list's items.
fn column<'a>(list: Check<'a>, field: &str) -> BTreeSet<&'a str> {
    list.value.list("").iter().map(|item| item.text(field)).collect()
}

fn mounts(container: Check, pod: &Surroundings) {
    let (list, devices) = (container.at("volumeMounts"), container.at("volumeDevices"));
    let (device_names, device_paths, mut paths) =
        (column(devices, "name"), column(devices, "devicePath"), BTreeSet::new());
    for mount in list.items() {
        let (name, path) = (mount.at("name"), mount.at("mountPath"));
        name.required();
        name.fail_if(!pod.volumes.contains_key(name.str()), Problem::NotFound, "");
        name.invalid_if(device_names.contains(name.str()), "must not already exist in volumeDevices");
        path.required();
        path.invalid_if(!paths.insert(path.str()), "must be unique");
        path.invalid_if(device_paths.contains(path.str()), "must not already exist as a path in volumeDevices");
        mount.at("subPathExpr").when(mount.has("subPath")).unwanted("subPathExpr and subPath are mutually exclusive");

        let mount = mount.shown_at(list);
        mount.at("subPath").is(descending_path);
        mount.at("subPathExpr").is(descending_path);
        let propagation = mount.at("mountPropagation").one_of(&["Bidirectional", "HostToContainer", "None"]);
        let is_privileged = container.flag("securityContext.privileged");
        propagation.forbidden_if(
            propagation.str() == "Bidirectional" && !is_privileged,
            "Bidirectional is only for privileged containers",
        );
        let recursive = mount.at("recursiveReadOnly").one_of(&["Disabled", "Enabled", "IfPossible"]);
        if ["Enabled", "IfPossible"].contains(&recursive.str()) {
            recursive.forbidden_if(!mount.flag("readOnly"), "may only be specified when readOnly is true");
            recursive.forbidden_if(
                propagation.is_set() && propagation.str() != "None",
                "may only be specified when mountPropagation is None",
            );
        }
    }
}

fn devices(container: Check, pod: &Surroundings) {
    let mounts = container.at("volumeMounts");
    let (mut names, mut paths) = (column(mounts, "name"), column(mounts, "mountPath"));
    for device in container.at("volumeDevices").items() {
        let (name, path) = (device.at("name"), device.at("devicePath"));
        name.required();
        name.invalid_if(!names.insert(name.str()), "must be unique among volumeDevices and volumeMounts");
        match pod.volumes.get(name.str()) {
            Some(volume) => name.invalid_if(
                !volume.has("persistentVolumeClaim") && !volume.has("ephemeral"),
                "only a claim can be a block device",
            ),
            None => name.fail(Problem::NotFound, ""),
        };
        path.required().is(no_backsteps);
        path.invalid_if(!paths.insert(path.str()), "must be unique among volumeDevices and volumeMounts");
    }
}

pub(super) fn claims(list: Check, known: &BTreeSet<&str>) {
    let mut seen = BTreeSet::new();
    for claim in list.items() {
        let (name, request) = (claim.at("name").str(), claim.at("request").is(dns_label).str());
        claim.required_if(name.is_empty(), "must have a name");
        claim.fail_if(
            !name.is_empty() && !known.contains(name),
            Problem::NotFound,
            "must be one of the pod's resourceClaims",
        );
        // A claim is used whole or by its requests, not both.
        let is_split = request.is_empty() && seen.range((name, "")..).next().is_some_and(|(other, _)| *other == name);
        claim.fail_if(is_split || seen.contains(&(name, "")) || !seen.insert((name, request)), Problem::Duplicate, "");
    }
}

fn resize_policies(list: Check, pod: &Surroundings) {
    let mut seen = BTreeSet::new();
    for policy in list.items() {
        policy
            .at("resourceName")
            .shown_at(policy)
            .unique(&mut seen)
            .shown_at(list)
            .required()
            .one_of(&["cpu", "memory"]);
        let restart = policy.at("restartPolicy").shown_at(list);
        restart.required().one_of(&["NotRequired", "RestartContainer"]);
        let never_restarts = pod.spec["restartPolicy"] == "Never";
        restart.invalid_if(
            never_restarts && restart.str() != "NotRequired",
            "must be NotRequired when the pod's restartPolicy is Never",
        );
    }
}

/// The hooks and probes of a main container or a sidecar.
fn long_running(container: Check, pod: &Surroundings) {
    for hook in ["lifecycle.postStart", "lifecycle.preStop"] {
        container.at(hook).then(|hook| {
            if handler(hook, ("sleep", |_| {})) == 1 {
                let grace = pod.spec.int("terminationGracePeriodSeconds");
                hook.at_as("sleep.seconds", "sleep").within(0..=grace);
            }
        });
    }
    for (name, probe) in PROBES.map(|name| (name, container.at(name))).into_iter().filter(|(_, probe)| probe.is_set()) {
        handler(probe, ("grpc", |grpc| _ = grpc.at("port").port()));
        for field in ["initialDelaySeconds", "timeoutSeconds", "periodSeconds", "successThreshold", "failureThreshold"]
        {
            probe.at(field).at_least(0);
        }
        let grace = probe.at("terminationGracePeriodSeconds").at_least(1);
        if name == "readinessProbe" {
            grace.unwanted("must not be set for a readiness probe");
        } else {
            probe.at("successThreshold").invalid_if(probe["successThreshold"] != 1, "must be 1");
        }
    }
}

/// Checks the action of a hook or a probe, each of which has a fourth of its own, and returns how many there are.
fn handler(handler: Check, fourth: (&'static str, Rules)) -> usize {
    let actions: [(_, Rules); 4] = [
        ("exec", |exec| _ = exec.at("command").required()),
        ("httpGet", http_get),
        ("tcpSocket", |socket| port_number_or_name(socket.at("port"))),
        fourth,
    ];
    handler.required_if(!handler.choose("handler type", &actions), "must specify a handler type");
    handler.count(&actions.map(|(name, _)| name))
}

fn http_get(action: Check) {
    port_number_or_name(action.at("port"));
    action.at("scheme").one_of(&["HTTP", "HTTPS"]);
    let headers = action.at("httpHeaders");
    headers.each(|header| _ = header.at("name").shown_at(headers).is(header_name));
}
