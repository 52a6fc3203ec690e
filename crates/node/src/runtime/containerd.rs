//! Coracle's own containerd: its files, and how it is started or adopted.
//!
//! It has its own socket, root and state, so Docker on the same host is untouched. It outlives Coracle, because it is
//! what copies the containers' output to their logs.

use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use ipnet::Ipv4Net;
use rustix::thread::{CapabilitySet, capabilities};
use serde_json::json;
use tokio::process::Command;

use super::programs::{self, Programs};
use super::{Registries, RuntimeConfig, answering, listener, log};
use crate::cri::Cri;
use crate::disk::make_directory;
use crate::error::at;
use crate::{Error, image};

/// Has all of Coracle's that ends with a reboot.
pub const RUN: &str = "/run/coracle";
pub const SOCKET: &str = "/run/coracle/containerd.sock";
pub const BRIDGE: &str = "coracle0";
const CNI_DIRECTORY: &str = "/run/coracle/cni";
const NETWORK: &str = "/run/coracle/cni/coracle.conflist";
/// A link to the data directory that the state in `/run` belongs to.
const OWNER: &str = "/run/coracle/data";
/// Has an entry for each container that runs.
const TASKS: &str = "/run/coracle/containerd/io.containerd.runtime.v2.task/k8s.io";

const START_PATIENCE: Duration = Duration::from_secs(120);

pub struct Containerd {
    data_dir: PathBuf,
    programs: Programs,
    networks: &'static str,
    registries: Registries,
}

impl Containerd {
    /// Changes nothing.
    pub fn check(config: &RuntimeConfig) -> Result<Self, Error> {
        let (programs, data_dir) = (Programs::find()?, config.data_dir.clone());
        check_vacant(&data_dir)?;
        let networks = if config.has_own_network { CNI_DIRECTORY } else { "/etc/cni/net.d" };
        Ok(Self { data_dir, programs, networks, registries: config.registries.clone() })
    }

    fn file(&self, name: &str) -> PathBuf {
        directory(&self.data_dir).join(name)
    }

    fn config(&self) -> String {
        // Without this capability, as in a container, no process may make itself less likely to be killed.
        let restricted = !capabilities(None).is_ok_and(|own| own.effective.contains(CapabilitySet::SYS_RESOURCE));
        // JSON's strings are also TOML's.
        let fill = |line: &str| match line.split_once('$') {
            Some((key, "ROOT")) => format!("{key}{}\n", json!(self.file("root").to_string_lossy())),
            Some((key, "RUNC")) => format!("{key}{}\n", json!(self.programs.runc.to_string_lossy())),
            Some((key, "PLUGINS")) => format!("{key}{}\n", json!(self.programs.plugins)),
            Some((key, "NETWORKS")) => format!("{key}{}\n", json!(self.networks)),
            Some((key, "REGISTRIES")) => format!("{key}{}\n", json!(self.registries.directory())),
            Some((key, "PAUSE_IMAGE")) => format!("{key}{}\n", json!(image::pause::NAME)),
            Some((key, "RESTRICT_OOM_SCORE")) => format!("{key}{restricted}\n"),
            _ => format!("{line}\n"),
        };
        include_str!("containerd.toml").lines().map(fill).collect()
    }

    /// Returns once a containerd with today's configuration answers.
    pub async fn ensure_running(&self, cri: &Cri) -> Result<(), Error> {
        let config = self.config();
        self.registries.write()?;
        if let Some(running) = listener(Path::new(SOCKET)).await {
            let ours = fs::canonicalize(OWNER).ok() == fs::canonicalize(&self.data_dir).ok();
            let its_config = fs::read_to_string(self.file("config.toml")).ok().filter(|_| ours);
            tokio::select! {
                biased;
                () = running.ended() => {}
                answered = self.answers(cri) => {
                    answered?;
                    match its_config {
                        Some(its_config) if its_config == config => return Ok(()),
                        Some(_) => tracing::info!("restarting containerd, because its configuration has changed"),
                        None => end_abandoned_containers().await?,
                    }
                    running.kill().await;
                }
            }
        }
        self.spawn(&config, cri).await
    }

    async fn answers(&self, cri: &Cri) -> Result<(), Error> {
        let what = |cause| format!("did not answer within {START_PATIENCE:?} ({cause})");
        answering(cri, START_PATIENCE)
            .await
            .map_err(|cause| Error::Containerd { what: what(cause), log: self.file("log") })
    }

    async fn spawn(&self, config: &str, cri: &Cri) -> Result<(), Error> {
        let (config_file, log) = (self.file("config.toml"), self.file("log"));
        for directory in [&self.file(""), Path::new(CNI_DIRECTORY)] {
            make_directory(directory, 0o700).map_err(at(directory))?;
        }
        update(&config_file, config)?;
        // It is not there on a first start.
        fs::remove_file(OWNER).ok();
        symlink(&self.data_dir, OWNER).map_err(at(OWNER))?;

        let mut command = Command::new(&self.programs.containerd);
        command.arg("--config").arg(config_file).current_dir("/").env_remove("NOTIFY_SOCKET");
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(log::begin(&log).map_err(at(&log))?);
        // In a process group of its own, it is out of reach of Ctrl-C.
        let mut child = command.process_group(0).spawn().map_err(at(&self.programs.containerd))?;
        tokio::select! {
            biased;
            _ = child.wait() => {
                let said = fs::read_to_string(&log).unwrap_or_default();
                Err(Error::Containerd { what: format!("ended as it started: {}", said.lines().last().unwrap_or("")), log })
            }
            answered = self.answers(cri) => {
                tokio::spawn(async move { child.wait().await });
                answered
            }
        }
    }

    pub fn trim_log(&self) {
        if let Err(error) = log::trim(&self.file("log")) {
            tracing::debug!("cannot shorten containerd's log: {error}");
        }
    }

    /// Gives containerd the pods' network. Addresses are recorded in `/run`, so none stays taken after a reboot.
    pub fn write_network(&self, pod_cidr: Ipv4Net, mtu: u32) -> Result<(), Error> {
        let ipam = json!({"type": "host-local", "subnet": pod_cidr.to_string(), "dataDir": "/run/coracle/addresses"});
        let bridge = json!({
            "type": "bridge", "bridge": BRIDGE, "isDefaultGateway": true, "forceAddress": true, "hairpinMode": true,
            "mtu": mtu, "ipam": ipam,
        });
        let host_ports = json!({"type": "portmap", "capabilities": {"portMappings": true}});
        // Ubuntu 22.04's plugins know no later version.
        let network = json!({"cniVersion": "0.4.0", "name": "coracle", "plugins": [bridge, host_ports]}).to_string();
        update(Path::new(NETWORK), &network)
    }
}

/// Writes only a change: the disk may be full, and containerd has no network while that file is cut short.
fn update(file: &Path, text: &str) -> Result<(), Error> {
    if fs::read_to_string(file).is_ok_and(|written| written == text) {
        return Ok(());
    }
    fs::write(file, text).map_err(at(file))
}

/// Whether the pods that run have their network from Coracle.
pub fn has_own_network() -> bool {
    Path::new(NETWORK).exists()
}

/// All that our containerd has in a data directory.
pub fn files(data_dir: &Path) -> [PathBuf; 4] {
    let [root, config, log] = ["root", "config.toml", "log"].map(|name| directory(data_dir).join(name));
    [root, config, log::previous(&log), log]
}

pub fn directory(data_dir: &Path) -> PathBuf {
    data_dir.join("containerd")
}

fn other_owner(data_dir: &Path) -> Option<PathBuf> {
    fs::canonicalize(OWNER).ok().filter(|owner| fs::canonicalize(data_dir).ok().as_ref() != Some(owner))
}

/// Fails while the pods of another data directory run.
pub fn check_vacant(data_dir: &Path) -> Result<(), Error> {
    other_owner(data_dir).filter(|_| !tasks().is_empty()).map_or(Ok(()), |owner| Err(Error::OtherCluster(owner)))
}

/// Whether this host's containerd, mounts and network are those of another data directory.
pub fn serves_another(data_dir: &Path) -> bool {
    other_owner(data_dir).is_some()
}

pub async fn end() {
    if let Some(running) = listener(Path::new(SOCKET)).await {
        running.kill().await;
    }
}

/// The ids of the containers that run.
pub fn tasks() -> Vec<OsString> {
    fs::read_dir(TASKS).into_iter().flatten().flatten().map(|task| task.file_name()).collect()
}

/// Ends the containers of a cluster whose data directory was removed, which nothing else ever would. CRI cannot: it
/// waits for each exit to be recorded in that directory.
async fn end_abandoned_containers() -> Result<(), Error> {
    let (ctr, tasks) = (programs::ctr()?, tasks());
    if !tasks.is_empty() {
        tracing::warn!("ending the pods of a cluster whose data directory is gone");
        let mut command = Command::new(&ctr);
        command.args(["--address", SOCKET, "--namespace=k8s.io", "tasks", "delete", "--force"]).args(tasks);
        // It reports a failure whenever containerd is first to clear a killed task away.
        command.output().await.map_err(at(&ctr))?;
    }
    Ok(())
}
