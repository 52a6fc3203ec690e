//! Has CSI drivers stage and publish volumes, and undo both.
//!
//! The order is what keeps data safe: a volume is attached, entered in the [`ledger`], announced as in use, staged and
//! published, and each of these is undone only after the next has been.

mod announce;
mod ledger;
mod messages;
mod publish;
mod registry;
mod source;

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use coracle_client::{Clientset, Key, ResourceExt};
use k8s_openapi::api::core::v1::Pod;
use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;
use tokio::task::JoinSet;

pub use self::ledger::file as ledger_file;
use self::ledger::{Entry, Ledger};
use self::messages::{Empty, UndoRequest};
use self::publish::Publication;
use self::registry::{Driver, Registry};
pub use self::source::Source;
use super::{Mounted, OwnNode};
use crate::turns::Turns;
use crate::{BoxError, disk};

/// Drivers' manifests mount the directories below this one, so it cannot move with the data directory.
const KUBELET: &str = "/var/lib/kubelet";
const TEND_EVERY: Duration = Duration::from_secs(30);

/// With the task that tends it, if it needs one.
type Published = (Mounted, JoinSet<()>);

pub struct Csi {
    client: Clientset,
    node: OwnNode,
    registry: Arc<Registry>,
    ledger: Ledger,
    /// By a pod's uid and the name of its volume. After a restart the driver is asked again, in case of a reboot.
    published: Mutex<BTreeMap<(String, String), Published>>,
    /// By driver and handle. A driver must get one call at a time for a volume.
    turns: Turns,
}

fn make_directory(path: &Path) -> Result<(), String> {
    disk::make_directory(path, 0o750).map_err(|error| format!("cannot make {}: {error}", path.display()))
}

/// Removes a mount point, and the directories that only it needed. The kernel refuses while something is mounted there.
fn remove_mount_point(path: &str) -> Result<(), String> {
    let removed = fs::remove_dir(path).or_else(|error| match error.kind() {
        ErrorKind::NotFound => Ok(()),
        ErrorKind::NotADirectory => fs::remove_file(path),
        _ => Err(error),
    });
    removed.map_err(|error| format!("the driver has left {path} in use: {error}"))?;
    let is_own = |parent: &&Path| parent.components().count() > Path::new(KUBELET).components().count() + 1;
    Path::new(path).ancestors().skip(1).take_while(is_own).for_each(|parent| drop(fs::remove_dir(parent)));
    Ok(())
}

/// Takes away what drivers have mounted, as a reboot would. The drivers are pods, and have been stopped.
pub fn detach_all(data_dir: &Path) -> Result<(), String> {
    for Entry { target, staging, .. } in Ledger::open(data_dir).all()? {
        // A mount whose driver has gone may answer nothing, so only the folder above it is looked at.
        let folders =
            [target].into_iter().chain(staging).filter_map(|path| Path::new(&path).parent()?.canonicalize().ok());
        for folder in folders {
            crate::volume::detach_below(&folder).map_err(|error| format!("{}: {error}", folder.display()))?;
        }
    }
    Ok(())
}

async fn undo(driver: &Driver, method: &'static str, entry: &Entry, path: &str) -> Result<(), String> {
    let request = UndoRequest { volume_id: entry.handle.clone(), path: path.to_owned() };
    match driver.call::<_, Empty>(method, request).await {
        // A volume that the driver does not know was never mounted, which the removal confirms.
        Err(error) if !error.cause.is_not_found() => Err(error.to_string()),
        _ => remove_mount_point(path),
    }
}

impl Csi {
    pub fn new(node: OwnNode, data_dir: &Path, client: &Clientset) -> Self {
        let (registry, published, turns) = Default::default();
        Self { client: client.clone(), node, registry, ledger: Ledger::open(data_dir), published, turns }
    }

    pub async fn run(&self) {
        let follow = async {
            let places = ["pods", "plugins", "plugins_registry"].map(|name| Path::new(KUBELET).join(name));
            places.iter().try_for_each(|place| make_directory(place)).map_err(io::Error::other)?;
            self.registry.follow(&places[2]).await
        };
        let follow = async { follow.await.inspect_err(|error| tracing::warn!("CSI drivers cannot register: {error}")) };
        let (_, ()) = tokio::join!(biased; follow, self.keep_announcing());
    }

    pub fn mounted(&self, pod: &Pod, volume: &str) -> Option<Mounted> {
        let mounted = self.published.lock().get(&(pod.uid()?, volume.to_owned())).map(|(mounted, _)| mounted.clone());
        mounted.filter(|mounted| tokio::task::block_in_place(|| mounted.path.exists()))
    }

    /// `volume` is what the pod calls it.
    pub async fn mount(self: &Arc<Self>, pod: &Pod, volume: &str, source: Source) -> Result<Mounted, BoxError> {
        let publication = Publication::new(self, pod, &source).await?;
        let mounted = publication.mount().await?;
        let tending = publication.needs_tending().then(|| self.clone().keep_tending(pod.clone(), source));
        let key = (pod.uid().unwrap_or_default(), volume.to_owned());
        self.published.lock().insert(key, (mounted.clone(), JoinSet::from_iter(tending)));
        Ok(mounted)
    }

    /// Nothing announces this work: a node may not watch claims, and a driver renews what it serves when it is asked.
    async fn keep_tending(self: Arc<Self>, pod: Pod, source: Source) {
        loop {
            tokio::time::sleep(TEND_EVERY).await;
            if let Err(error) = async { Publication::new(&self, &pod, &source).await?.tend().await }.await {
                tracing::warn!("cannot renew or enlarge the volume {} of {}: {error}", source.name, Key::of(&pod));
            }
        }
    }

    pub async fn unmount(&self, pod: &str) -> Result<(), BoxError> {
        self.published.lock().retain(|(owner, _), _| owner != pod);
        // A ledger that cannot be read must not hold up the pods that never had such a volume.
        let has_mounts = || Path::new(KUBELET).join("pods").join(pod).exists();
        let entries = self.ledger.all().or_else(|why| if has_mounts() { Err(why) } else { Ok(Vec::new()) })?;
        let releases = entries.iter().filter(|entry| entry.pod == pod).map(|entry| self.release(entry));
        Ok(futures::future::join_all(releases).await.into_iter().collect::<Result<(), _>>()?)
    }

    async fn release(&self, entry: &Entry) -> Result<(), String> {
        let (driver, _turn) = (self.registry.driver(&entry.driver)?, self.turn(entry).await);
        undo(&driver, "/csi.v1.Node/NodeUnpublishVolume", entry, &entry.target).await?;
        let is_shared = self.ledger.all()?.iter().any(|other| other != entry && other.staging == entry.staging);
        if let (Some(path), false) = (&entry.staging, is_shared) {
            undo(&driver, "/csi.v1.Node/NodeUnstageVolume", entry, path).await?;
        }
        self.ledger.remove(entry)
    }

    async fn turn(&self, entry: &Entry) -> OwnedMutexGuard<()> {
        self.turns.take(&format!("{}^{}", entry.driver, entry.handle)).await
    }
}
