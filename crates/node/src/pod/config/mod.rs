//! Turns a pod's spec into what the runtime is asked for. Pure.

mod environment;
mod names;
mod resources;
mod security;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use k8s_openapi::api::core::v1::{Container, Pod, PodSpec};
pub use names::hosts_file;

use super::Facts;
use super::files::log_name;
use super::observed::{CRASHES_ANNOTATION, IMAGE_ANNOTATION, UID_LABEL};
use super::situation::containers;
use crate::cri;

/// The pod, and where it runs.
#[derive(Clone, Copy)]
pub struct Placed<'a> {
    pub pod: &'a Pod,
    pub spec: &'a PodSpec,
    pub node: &'a Facts,
}

/// What has been prepared for one run of a container.
pub struct Prepared<'a> {
    pub attempt: u32,
    pub crashes: u32,
    pub image: &'a cri::Image,
    pub pod_ip: &'a str,
    pub hosts: PathBuf,
    pub termination_log: PathBuf,
    pub volumes: BTreeMap<&'a str, PathBuf>,
}

fn text(field: &Option<String>) -> String {
    field.clone().unwrap_or_default()
}

impl Placed<'_> {
    /// Upstream's labels, by which `crictl` and monitoring agents tell whose a container is.
    fn labels(self) -> cri::Map {
        let meta = &self.pod.metadata;
        let labels = [
            ("io.kubernetes.pod.name", &meta.name),
            ("io.kubernetes.pod.namespace", &meta.namespace),
            (UID_LABEL, &meta.uid),
        ];
        labels.into_iter().map(|(label, value)| (label.into(), text(value))).collect()
    }

    /// `resolv_conf` is the text of the host's.
    pub fn sandbox(self, attempt: u32, logs: &Path, resolv_conf: &str) -> Result<cri::PodSandboxConfig, String> {
        let meta = &self.pod.metadata;
        let mut labels = meta.labels.clone().unwrap_or_default();
        labels.extend(self.labels());
        let security_context = cri::LinuxSandboxSecurityContext {
            namespace_options: Some(security::namespaces(self.spec)),
            privileged: containers(self.spec).any(|(container, _)| security::is_privileged(container)),
            seccomp: Some(security::sandbox_seccomp(self.spec, self.node.has_own_pause)),
        };
        Ok(cri::PodSandboxConfig {
            metadata: Some(cri::PodSandboxMetadata {
                name: text(&meta.name),
                uid: text(&meta.uid),
                namespace: text(&meta.namespace),
                attempt,
            }),
            hostname: names::kernel_hostname(self)?,
            log_directory: logs.to_string_lossy().into(),
            dns_config: Some(names::resolver(self.spec, resolv_conf)),
            labels,
            annotations: meta.annotations.clone().unwrap_or_default(),
            linux: Some(cri::LinuxPodSandboxConfig {
                cgroup_parent: self.node.cgroup_parent.into(),
                security_context: Some(security_context),
            }),
        })
    }

    pub fn container(self, container: &Container, run: &Prepared) -> Result<cri::ContainerConfig, String> {
        let variables = environment::variables(self, container, run.pod_ip)?;
        let expanded = |words: &Option<Vec<String>>| {
            words.iter().flatten().map(|word| environment::expand(word, &variables)).collect::<Result<_, _>>()
        };
        let mut labels = self.labels();
        labels.insert("io.kubernetes.container.name".into(), container.name.clone());
        let annotations = [(IMAGE_ANNOTATION, text(&container.image)), (CRASHES_ANNOTATION, run.crashes.to_string())];
        Ok(cri::ContainerConfig {
            metadata: Some(cri::ContainerMetadata { name: container.name.clone(), attempt: run.attempt }),
            image: Some(cri::ImageSpec { image: run.image.id.clone() }),
            command: expanded(&container.command)?,
            args: expanded(&container.args)?,
            working_dir: text(&container.working_dir),
            envs: variables.into_iter().map(|(key, value)| cri::KeyValue { key, value }).collect(),
            mounts: mounts(container, run),
            labels,
            annotations: annotations.into_iter().map(|(key, value)| (key.into(), value)).collect(),
            log_path: log_name(&container.name, run.attempt),
            stdin: container.stdin == Some(true),
            stdin_once: container.stdin_once == Some(true),
            tty: container.tty == Some(true),
            linux: Some(cri::LinuxContainerConfig {
                resources: Some(resources::of(self, container)),
                security_context: Some(security::context(self.spec, container, run.image)?),
            }),
        })
    }
}

fn mounts(container: &Container, run: &Prepared) -> Vec<cri::Mount> {
    let bind = |from: &Path, to: &str| cri::Mount {
        host_path: from.to_string_lossy().into(),
        container_path: Path::new("/").join(to).to_string_lossy().into(),
        readonly: false,
        propagation: cri::PROPAGATION_PRIVATE,
    };
    let mut mounts = Vec::new();
    for asked in container.volume_mounts.iter().flatten() {
        let Some(volume) = run.volumes.get(&*asked.name) else { continue };
        let mut mount = bind(volume, &asked.mount_path);
        mount.readonly = asked.read_only == Some(true);
        if asked.mount_propagation.as_deref() == Some("HostToContainer") {
            mount.propagation = cri::PROPAGATION_HOST_TO_CONTAINER;
        }
        mounts.push(mount);
    }
    if mounts.iter().all(|mount| mount.container_path != "/etc/hosts") {
        mounts.push(bind(&run.hosts, "/etc/hosts"));
    }
    mounts.extend(container.termination_message_path.as_ref().map(|path| bind(&run.termination_log, path)));
    mounts
}

#[cfg(test)]
mod tests;
