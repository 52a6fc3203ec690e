//! A pod's files on the host: its hosts file, volumes and termination messages, and its logs where upstream keeps them.

use std::fs::{self, File, Permissions};
use std::io::{Read, Seek, SeekFrom};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use k8s_openapi::api::core::v1::Pod;

use crate::disk::{self, MAX_FILE_NAME, entries, unless_missing};
use crate::error::at;
use crate::volume::{Volumes, remove_tree};
use crate::{Error, logs};

const POD_LOGS: &str = "/var/log/pods";
/// Log shippers read these links, and take the pod, namespace and container from their names.
const CONTAINER_LOGS: &str = "/var/log/containers";
const MAX_TERMINATION_MESSAGE: u64 = 4096;

#[derive(Clone)]
pub struct Files {
    directory: PathBuf,
    pub logs: PathBuf,
    pub volumes: Volumes,
    /// `name_namespace`.
    label: String,
    uid: String,
}

/// Has a directory for each pod, named by its uid.
pub fn pods_directory(data_dir: &Path) -> PathBuf {
    data_dir.join("pods")
}

/// The pods that have been on this node, by their uids. Whatever else is among them is somebody else's.
pub fn residents(data_dir: &Path) -> Vec<String> {
    let names = entries(pods_directory(data_dir)).filter_map(|it| Some(it.file_name()?.to_str()?.into()));
    let is_uid = |name: &String| name.len() == 36 && name.bytes().all(|it| it.is_ascii_hexdigit() || it == b'-');
    names.filter(is_uid).collect()
}

/// A run's log, within its pod's logs.
pub fn log_name(container: &str, attempt: u32) -> String {
    format!("{container}/{attempt}.log")
}

fn shortened(name: &str, room: usize) -> &str {
    &name[..name.floor_char_boundary(room)]
}

fn make_directory(path: &Path, mode: u32) -> Result<(), Error> {
    disk::make_directory(path, mode).map_err(at(path))
}

fn remove_files(files: impl IntoIterator<Item = PathBuf>) -> Result<(), Error> {
    files.into_iter().try_for_each(|file| unless_missing(fs::remove_file(&file)).map_err(at(&file)))
}

impl Files {
    pub fn new(data_dir: &Path, pod: &Pod) -> Self {
        let meta = &pod.metadata;
        let [name, namespace, uid] =
            [&meta.name, &meta.namespace, &meta.uid].map(|it| it.as_deref().unwrap_or_default());
        let name = shortened(name, MAX_FILE_NAME.saturating_sub(namespace.len() + uid.len() + 2));
        let directory = pods_directory(data_dir).join(uid);
        Self {
            volumes: Volumes::new(&directory, uid),
            directory,
            logs: Path::new(POD_LOGS).join(format!("{namespace}_{name}_{uid}")),
            label: format!("{name}_{namespace}"),
            uid: uid.into(),
        }
    }

    /// The pod's own directory comes first, because it is how the rest is found again after a crash.
    pub fn create(&self) -> Result<(), Error> {
        make_directory(&self.directory, 0o700)?;
        make_directory(&self.logs, 0o755)
    }

    /// Writes a file for containers to mount, which any user in them may read or, by `mode`, write.
    fn share(path: PathBuf, contents: &str, mode: u32) -> Result<PathBuf, Error> {
        let written =
            fs::write(&path, contents).and_then(|()| fs::set_permissions(&path, Permissions::from_mode(mode)));
        written.map_err(at(&path)).map(|()| path)
    }

    /// Running containers have the file mounted, so each address gets a file of its own, which is written once.
    pub fn hosts(&self, pod_ip: &str, contents: &str) -> Result<PathBuf, Error> {
        let path = self.directory.join(format!("hosts-{pod_ip}"));
        if fs::metadata(&path).is_ok_and(|file| file.len() > 0) { Ok(path) } else { Self::share(path, contents, 0o644) }
    }

    fn termination_log(&self, container: &str, attempt: u32) -> PathBuf {
        self.directory.join(format!("termination-{container}-{attempt}"))
    }

    /// Prepares for a run, and returns the file for its termination message.
    pub fn create_run(&self, container: &str, attempt: u32) -> Result<PathBuf, Error> {
        self.create()?;
        make_directory(&self.logs.join(container), 0o755)?;
        Self::share(self.termination_log(container, attempt), "", 0o666)
    }

    /// Of a long one, the end.
    pub fn termination_message(&self, container: &str, attempt: u32) -> String {
        let mut message = Vec::new();
        let read = |mut file: File| {
            file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(MAX_TERMINATION_MESSAGE)))?;
            file.take(MAX_TERMINATION_MESSAGE).read_to_end(&mut message)
        };
        // A container that was adopted from another kubelet has no such file.
        File::open(self.termination_log(container, attempt)).and_then(read).ok();
        String::from_utf8_lossy(&message).into()
    }

    pub fn log(&self, container: &str, attempt: u32) -> PathBuf {
        self.logs.join(log_name(container, attempt))
    }

    fn link(&self, container: &str, id: &str) -> PathBuf {
        let name = format!("{}_{container}-{id}", self.label);
        Path::new(CONTAINER_LOGS).join(format!("{}.log", shortened(&name, MAX_FILE_NAME - ".log".len())))
    }

    pub fn link_log(&self, container: &str, attempt: u32, id: &str) -> Result<(), Error> {
        make_directory(Path::new(CONTAINER_LOGS), 0o755)?;
        let link = self.link(container, id);
        symlink(self.log(container, attempt), &link).map_err(at(&link))
    }

    pub fn remove_run(&self, container: &str, attempt: u32, id: &str) -> Result<(), Error> {
        let log = self.log(container, attempt);
        remove_files(logs::rotated(&log))?;
        remove_files([self.link(container, id), log, self.termination_log(container, attempt)])
    }

    /// Marks that a volume has been given to the pod's `fsGroup`, which must not be done again under running containers.
    pub fn ownership_mark(&self, volume: &str) -> PathBuf {
        self.directory.join(format!("owned-{volume}"))
    }

    /// Goes by the uid alone, which may be all that is known of the pod.
    pub fn remove(&self) -> Result<(), Error> {
        let suffix = format!("_{}", self.uid);
        for logs in entries(POD_LOGS).filter(|logs| logs.to_string_lossy().ends_with(&suffix)) {
            let links = entries(CONTAINER_LOGS).filter(|link| link.read_link().is_ok_and(|to| to.starts_with(&logs)));
            remove_files(links)?;
            unless_missing(fs::remove_dir_all(&logs)).map_err(at(&logs))?;
        }
        remove_files(entries(&self.directory).filter(|file| !file.is_dir()))?;
        remove_tree(&self.directory).map_err(at(&self.directory))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    fn files(data_dir: &Path, name: &str) -> Files {
        Files::new(data_dir, &from_value(json!({"metadata": {"name": name, "namespace": "ns", "uid": "u"}})).unwrap())
    }

    #[test]
    fn a_long_termination_message_keeps_its_end() {
        let data = tempfile::tempdir().unwrap();
        let files = files(data.path(), "a");
        fs::create_dir_all(&files.directory).unwrap();
        fs::write(files.termination_log("main", 0), "x".repeat(5000) + "cause").unwrap();
        assert_eq!(files.termination_message("main", 0), "x".repeat(4091) + "cause");
    }

    #[test]
    fn the_longest_pod_name_still_fits_a_file_name() {
        let files = files(Path::new("/data"), &"a".repeat(253));
        assert!(files.logs.to_str().unwrap().ends_with("a_u"));
        assert_eq!([&files.logs, &files.link("main", "id")].map(|path| path.file_name().unwrap().len()), [255, 255]);
    }
}
