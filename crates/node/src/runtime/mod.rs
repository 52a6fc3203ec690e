//! The container runtime: checked before a start, started or adopted, and brought back if it dies.

pub mod containerd;
mod log;
pub mod programs;
mod registries;

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use ipnet::Ipv4Net;
use tokio::net::UnixStream;
use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, sleep};

use self::containerd::Containerd;
pub use self::registries::Registries;
use crate::backoff::{Backoff, pause_since};
use crate::cri::{self, Cri};
use crate::disk::unless_missing;
use crate::error::at;
use crate::process::Process;
use crate::{Error, image};

/// How long a runtime that someone else starts may take to answer.
const FOREIGN_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, Default)]
pub struct RuntimeConfig {
    /// Coracle's data directory, as an absolute path.
    pub data_dir: PathBuf,
    /// The socket of a runtime to use instead of a containerd of our own. It may start with `unix://`.
    pub cri_endpoint: Option<PathBuf>,
    /// Otherwise pods get their network from the CNI configuration in `/etc/cni/net.d`.
    pub has_own_network: bool,
    /// For a containerd of our own.
    pub registries: Registries,
}

impl RuntimeConfig {
    pub(crate) fn socket(&self) -> PathBuf {
        match &self.cri_endpoint {
            Some(endpoint) => endpoint.strip_prefix("unix:").map_or(endpoint.clone(), |path| Path::new("/").join(path)),
            None => containerd::SOCKET.into(),
        }
    }

    /// Leaves word of someone else's runtime, or takes it back.
    fn record(&self) -> io::Result<()> {
        let link = endpoint_link(&self.data_dir);
        unless_missing(fs::remove_file(&link))?;
        self.cri_endpoint.iter().try_for_each(|_| symlink(std::path::absolute(self.socket())?, &link))
    }

    /// That of the last start, for whoever would stop its pods.
    pub(crate) async fn as_recorded(&self) -> Self {
        let mut cri_endpoint = self.cri_endpoint.clone();
        if let Ok(socket) = fs::read_link(endpoint_link(&self.data_dir))
            && UnixStream::connect(&socket).await.is_ok()
        {
            cri_endpoint.get_or_insert(socket);
        }
        Self { cri_endpoint, has_own_network: containerd::has_own_network(), ..self.clone() }
    }
}

pub fn endpoint_link(data_dir: &Path) -> PathBuf {
    data_dir.join("cri-endpoint")
}

/// Checks that this host can be a node. Changes nothing.
pub fn preflight(config: &RuntimeConfig) -> Result<(), Error> {
    if !rustix::process::geteuid().is_root() {
        return Err(Error::NotRoot);
    }
    obstacles(config).into_iter().next().map_or(Ok(()), Err)
}

/// All that would keep even root from it, as far as this user can tell. Changes nothing.
pub fn obstacles(config: &RuntimeConfig) -> Vec<Error> {
    if config.cri_endpoint.is_none() {
        return programs::missing().chain(containerd::check_vacant(&config.data_dir).err()).collect();
    }
    let socket = config.socket();
    Vec::from_iter(std::os::unix::net::UnixStream::connect(&socket).err().map(|cause| match cause.kind() {
        io::ErrorKind::PermissionDenied if !rustix::process::geteuid().is_root() => Error::NotRoot,
        _ => Error::NoRuntime { socket, cause: cause.to_string() },
    }))
}

/// A container runtime that has answered.
pub struct Runtime {
    pub(crate) config: RuntimeConfig,
    pub(crate) cri: Cri,
    pub(crate) name: String,
    pub(crate) version: String,
    /// Whether it has systemd manage its containers' cgroups.
    pub(crate) uses_systemd: bool,
    pub(crate) own: Option<Containerd>,
    /// Why the runtime is away, if it is. Also marked as changed whenever it has come back.
    pub(crate) outage: watch::Sender<Option<String>>,
    importing_pause: Mutex<()>,
}

impl Runtime {
    /// Starts containerd, or adopts the one that an earlier run left.
    pub async fn start(config: RuntimeConfig) -> Result<Self, Error> {
        let own = config.cri_endpoint.is_none().then(|| Containerd::check(&config)).transpose()?;
        let cri = Cri::new(&config.socket());
        reach(own.as_ref(), &config, &cri).await?;
        config.record().map_err(at(endpoint_link(&config.data_dir)))?;
        let cri::VersionResponse { runtime_name: name, runtime_version: version } = cri.version().await?;
        let uses_systemd = own.is_none()
            && cri.status(true).await?.info.get("config").is_some_and(|its| its.contains(r#""SystemdCgroup":true"#));
        let (outage, importing_pause) = Default::default();
        Ok(Self { config, cri, name, version, uses_systemd, own, outage, importing_pause })
    }

    /// Waits for the runtime to die, and then for it to be back, for ever.
    pub(crate) async fn supervise(&self) {
        let socket = self.config.socket();
        loop {
            match listener(&socket).await {
                Some(process) => process.ended().await,
                // It runs where its process cannot be seen from here.
                None if self.cri.version().await.is_ok() => return std::future::pending().await,
                None => {}
            }
            tracing::warn!("the container runtime has ended; its containers keep running");
            let mut failures = 0;
            while let Err(error) = reach(self.own.as_ref(), &self.config, &self.cri).await {
                tracing::warn!("{error}");
                self.outage.send_replace(Some(error.to_string()));
                failures += 1;
                sleep(Backoff::RETRY.after(failures)).await;
            }
            tracing::info!("the container runtime is back");
            self.outage.send_replace(None);
        }
    }

    /// After a start with a complaint: returns when that has passed. The runtime does not announce it.
    pub(crate) async fn await_network(&self) {
        let began = Instant::now();
        while self.outage.borrow().is_some() {
            pause_since(began).await;
            let complaint = self.complaint().await;
            self.outage.send_if_modified(|known| std::mem::replace(known, complaint.clone()) != complaint);
        }
    }

    /// Tells the runtime which addresses its pods get.
    pub(crate) async fn set_pod_cidr(&self, pod_cidr: Ipv4Net, mtu: u32) -> Result<(), Error> {
        match &self.own {
            Some(own) => own.write_network(pod_cidr, mtu),
            None => Ok(self.cri.set_pod_cidr(pod_cidr.to_string()).await?),
        }
    }

    /// Why the runtime cannot start pods, if it cannot.
    pub(crate) async fn complaint(&self) -> Option<String> {
        let conditions = match self.cri.status(false).await {
            Ok(answer) => answer.status.unwrap_or_default().conditions,
            Err(error) => return Some(error.to_string()),
        };
        let unmet =
            conditions.into_iter().find(|it| !it.status && matches!(&*it.kind, "RuntimeReady" | "NetworkReady"));
        unmet.map(|condition| format!("{}=false: {}", condition.kind, condition.message))
    }

    /// Loads the pause image unless it is there. Someone else's runtime has its own.
    pub(crate) async fn ensure_pause_image(&self) -> Result<(), Error> {
        let _alone = self.importing_pause.lock().await;
        if self.own.is_none() || self.cri.image(image::pause::NAME).await?.is_some() {
            return Ok(());
        }
        let config = self.config.clone();
        let imported = tokio::task::spawn_blocking(move || image::pause::import(&config)).await;
        imported.map_err(|error| Error::Runtime(error.to_string()))?
    }
}

async fn reach(own: Option<&Containerd>, config: &RuntimeConfig, cri: &Cri) -> Result<(), Error> {
    match own {
        Some(own) => own.ensure_running(cri).await,
        None => (answering(cri, FOREIGN_PATIENCE).await)
            .map_err(|cause| Error::NoRuntime { socket: config.socket(), cause: cause.to_string() }),
    }
}

/// Returns once the runtime answers. containerd 1.6 announces itself before its CRI service works, so it is asked.
async fn answering(cri: &Cri, patience: Duration) -> cri::Result<()> {
    let began = Instant::now();
    loop {
        match cri.version().await {
            Err(_) if began.elapsed() < patience => pause_since(began).await,
            answer => return answer.map(drop),
        }
    }
}

/// The process that listens on a socket.
async fn listener(socket: &Path) -> Option<Process> {
    let pid = UnixStream::connect(socket).await.ok()?.peer_cred().ok()?.pid()?;
    Process::open(pid).ok()?
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_endpoint_is_a_path_or_a_unix_url() {
        for endpoint in ["/run/c.sock", "unix:///run/c.sock"] {
            let config = RuntimeConfig { cri_endpoint: Some(endpoint.into()), ..RuntimeConfig::default() };
            assert_eq!(config.socket(), Path::new("/run/c.sock"));
        }
    }
}
