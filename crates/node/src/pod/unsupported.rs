//! The parts of a pod's spec that the node does not act on yet. Pure.
//!
//! A pod that would be wrong or unsafe without such a part is not started, and says why. One that merely lacks
//! something runs, with a warning.

use k8s_openapi::api::core::v1::{Container, PodSpec, Volume};

use super::probe::ProbeKind;
use super::situation::{Role, containers};

fn any<T>(list: &Option<Vec<T>>, test: impl Fn(&T) -> bool) -> bool {
    list.iter().flatten().any(test)
}

fn has<T>(list: &Option<Vec<T>>) -> bool {
    any(list, |_| true)
}

fn used(parts: impl IntoIterator<Item = (bool, &'static str)>) -> impl Iterator<Item = &'static str> {
    parts.into_iter().filter_map(|(used, part)| used.then_some(part))
}

/// The volume with a service account's token that an API server adds to every pod, whether it needs one or not.
fn is_added_token(volume: &Volume) -> bool {
    volume.name.starts_with("kube-api-access-") && volume.projected.is_some()
}

/// Why the pod is not started.
pub fn refusal(spec: &PodSpec) -> Option<String> {
    let security = spec.security_context.clone().unwrap_or_default();
    let own = used([
        (spec.runtime_class_name.is_some(), "runtimeClassName"),
        (spec.host_users == Some(false), "hostUsers"),
        (spec.resources.as_ref().is_some_and(|resources| resources.limits.is_some()), "resources.limits"),
        (has(&spec.resource_claims), "resourceClaims"),
        (has(&security.sysctls), "securityContext.sysctls"),
        (security.se_linux_options.is_some_and(|it| it != Default::default()), "securityContext.seLinuxOptions"),
        (security.supplemental_groups_policy.as_deref() == Some("Strict"), "securityContext.supplementalGroupsPolicy"),
    ]);
    let mut parts: Vec<_> = own.map(String::from).collect();
    for volume in spec.volumes.iter().flatten() {
        let on_disk = volume.empty_dir.as_ref().is_some_and(|dir| dir.medium.as_deref().unwrap_or_default().is_empty());
        if !on_disk && volume.host_path.is_none() && !is_added_token(volume) {
            parts.push(format!("volume {:?} (only hostPath, and emptyDir on disk)", volume.name));
        }
    }
    for (container, role) in containers(spec) {
        parts.extend(
            of_container(spec, container, role).map(|part| format!("{part} of container {:?}", container.name)),
        );
    }
    (!parts.is_empty()).then(|| {
        format!("Coracle does not support these yet, and will not run the pod without them: {}", parts.join(", "))
    })
}

fn of_container(spec: &PodSpec, container: &Container, role: Role) -> impl Iterator<Item = &'static str> {
    let set = |text: &Option<String>| text.as_ref().is_some_and(|text| !text.is_empty());
    let (mounts, hooks) = (&container.volume_mounts, container.lifecycle.as_ref());
    let security = container.security_context.clone().unwrap_or_default();
    let probes = || ProbeKind::ALL.into_iter().filter_map(|kind| kind.of(container));
    let mut limits = container.resources.iter().filter_map(|resources| resources.limits.as_ref()).flatten();
    let maps_a_port = any(&container.ports, |port| port.host_port.is_some_and(|number| number != 0));
    used([
        (has(&container.env_from), "envFrom"),
        (
            any(&container.env, |it| it.value_from.as_ref().is_some_and(|from| from.field_ref.is_none())),
            "env.valueFrom (only fieldRef)",
        ),
        (hooks.is_some_and(|hooks| hooks.post_start.is_some() || hooks.pre_stop.is_some()), "lifecycle"),
        (probes().any(|probe| probe.grpc.is_some()), "the gRPC probe"),
        (
            probes().any(|probe| probe.http_get.as_ref().is_some_and(|get| get.scheme.as_deref() == Some("HTTPS"))),
            "the HTTPS probe",
        ),
        (maps_a_port && spec.host_network != Some(true), "hostPort"),
        (any(mounts, |mount| set(&mount.sub_path) || set(&mount.sub_path_expr)), "subPath"),
        (
            any(mounts, |mount| mount.mount_propagation.as_deref() == Some("Bidirectional")),
            "Bidirectional mountPropagation",
        ),
        (any(mounts, |mount| mount.recursive_read_only.as_deref() == Some("Enabled")), "recursiveReadOnly"),
        (has(&container.volume_devices), "volumeDevices"),
        (role != Role::Sidecar && container.restart_policy.is_some(), "restartPolicy"),
        (limits.any(|(name, _)| name.starts_with("hugepages-")), "huge pages"),
        (security.se_linux_options.is_some_and(|it| it != Default::default()), "securityContext.seLinuxOptions"),
    ])
}

/// What the pod runs without.
pub fn warning(spec: &PodSpec) -> Option<String> {
    let limits_disk = |(container, _): (&Container, _)| {
        container.resources.iter().flat_map(|it| &it.limits).any(|limits| limits.contains_key("ephemeral-storage"))
    };
    let parts: Vec<_> = used([
        (any(&spec.volumes, is_added_token), "the service account's token"),
        (has(&spec.image_pull_secrets), "imagePullSecrets"),
        (has(&spec.ephemeral_containers), "ephemeralContainers"),
        (
            any(&spec.volumes, |it| it.empty_dir.as_ref().is_some_and(|dir| dir.size_limit.is_some())),
            "emptyDir.sizeLimit",
        ),
        (containers(spec).any(limits_disk), "the ephemeral-storage limit"),
    ])
    .collect();
    (!parts.is_empty())
        .then(|| format!("Coracle does not support these yet, and runs the pod without them: {}", parts.join(", ")))
}
