//! Clears away what stopped pods leave on the host, and in the end the node's data. It needs no API server.

use std::fs;
use std::path::{Path, PathBuf};

use k8s_openapi::api::core::v1::Pod;

use crate::cgroup::{self, Cgroups, Settings};
use crate::disk::{entries, unless_missing};
use crate::error::at;
use crate::pod::files::{self, Files};
use crate::runtime::{self, containerd};
use crate::{Error, storage, volume};

/// After [`stop_pods`](crate::stop_pods): ends our containerd, and removes the pods' mounts and cgroups. Data, logs and images stay.
pub async fn vacate(data_dir: &Path) -> Result<(), Error> {
    containerd::end().await;
    if let Err(error) = storage::detach_all(data_dir) {
        tracing::warn!("mounts of CSI drivers may be left: {error}");
    }
    let cgroups = Cgroups::new(Path::new(cgroup::MOUNT), false, Settings::new(&[].into(), &[].into()));
    for uid in files::residents(data_dir) {
        cgroups.remove(&uid).map_err(at(cgroup::MOUNT))?;
        let pod = files::pods_directory(data_dir).join(uid);
        pod.canonicalize().and_then(|pod| volume::detach_below(&pod)).map_err(at(&pod))?;
    }
    volume::remove_tree(Path::new(containerd::RUN)).map_err(at(containerd::RUN))
}

/// The directories that have been made for claims.
pub fn volumes(data_dir: &Path) -> Vec<PathBuf> {
    let is_ours = |path: &PathBuf| path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"pvc-"));
    let mut all = Vec::from_iter(entries(storage::volumes_directory(data_dir)).filter(is_ours));
    all.sort();
    all
}

/// After [`vacate`]: removes the node's images, its pods' files and logs, and its volumes. It goes by names, because
/// any of the folders may be a disk of its own, or have been there before.
pub fn erase(data_dir: &Path) -> Result<(), Error> {
    for uid in files::residents(data_dir) {
        let mut pod = Pod::default();
        pod.metadata.uid = Some(uid);
        Files::new(data_dir, &pod).remove()?;
    }
    let others = [storage::ledger_file(data_dir), runtime::endpoint_link(data_dir)];
    for path in volumes(data_dir).into_iter().chain(containerd::files(data_dir)).chain(others) {
        let removed = if path.is_dir() { volume::remove_tree(&path) } else { fs::remove_file(&path) };
        unless_missing(removed).map_err(at(&path))?;
    }
    for folder in [containerd::directory, files::pods_directory, storage::volumes_directory] {
        fs::remove_dir(folder(data_dir)).ok();
    }
    Ok(())
}
