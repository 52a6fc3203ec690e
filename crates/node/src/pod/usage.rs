//! What a pod takes of the host's memory and disk.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use coracle_api::storage::pod_volumes;
use tokio::process::Command;

use super::Resident;
use super::observed::selector;
use crate::BoxError;
use crate::cri::Cri;
use crate::disk::entries;

/// In bytes.
#[derive(Default)]
pub struct Use {
    pub memory: i64,
    /// By name: those that run.
    pub containers: BTreeMap<String, Written>,
    /// By name: the emptyDirs on disk.
    pub volumes: BTreeMap<String, i64>,
}

/// The bytes that a container has written over its image, and to its logs.
#[derive(Clone, Copy, Default)]
pub struct Written {
    pub files: i64,
    pub logs: i64,
}

impl Written {
    pub fn total(&self) -> i64 {
        self.files + self.logs
    }
}

impl Use {
    pub fn disk(&self) -> i64 {
        self.containers.values().map(Written::total).chain(self.volumes.values().copied()).sum()
    }
}

impl Resident {
    /// Volumes take as long to measure as they have files.
    pub async fn measure(&self, cri: &Cri, with_volumes: bool) -> Result<Use, BoxError> {
        let mut used = Use::default();
        for (id, usage) in cri.usage(selector(&self.pod)).await? {
            let Some(run) = self.observed.runs.iter().find(|run| run.id == id && run.is_live()) else { continue };
            let logs = entries(self.files.logs.join(&run.name)).filter_map(|log| log.metadata().ok());
            let logs = logs.map(|log| log.blocks().cast_signed() * 512).sum();
            used.memory += usage.memory;
            used.containers.insert(run.name.clone(), Written { files: usage.disk, logs });
        }
        for volume in pod_volumes(&self.pod).iter().filter(|_| with_volumes) {
            let path = self.files.volumes.on_disk(&volume.name);
            if path.exists() {
                used.volumes.insert(volume.name.clone(), disk_use(&path).await?);
            }
        }
        Ok(used)
    }
}

/// Files that go while they are counted make `du` complain, and still print its total.
async fn disk_use(directory: &Path) -> Result<i64, BoxError> {
    let said = Command::new("du").arg("-skx").arg(directory).kill_on_drop(true).output().await?.stdout;
    let kibibytes = String::from_utf8_lossy(&said).split_whitespace().next().and_then(|it| it.parse::<i64>().ok());
    Ok(kibibytes.unwrap_or(0).saturating_mul(1024))
}
