//! Where a pod's own volumes lie on the host.
//!
//! What must outlast a reboot is in the pod's directory on disk, where the node mounts nothing. Everything else is in
//! or below one tmpfs for each pod, so one call takes it all away, and nothing is ever removed through a mount.

mod mounts;
pub mod ownership;
pub mod projection;
mod sub_path;

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{FileTypeExt, PermissionsExt, chown};
use std::path::{Path, PathBuf};
use std::process::Command;

use k8s_openapi::api::core::v1::HostPathVolumeSource;

pub use self::mounts::detach_below;
use crate::disk::{make_directory, unless_missing};

/// Has a tmpfs for each pod, named by its uid.
pub const IN_MEMORY: &str = "/run/coracle/pods";

#[derive(Clone)]
pub struct Volumes {
    disk: PathBuf,
    memory: PathBuf,
}

impl Volumes {
    pub fn new(pod_directory: &Path, uid: &str) -> Self {
        Self { disk: pod_directory.join("volumes"), memory: Path::new(IN_MEMORY).join(uid) }
    }

    pub fn on_disk(&self, name: &str) -> PathBuf {
        self.disk.join(name)
    }

    pub fn use_disk(&self) -> bool {
        self.disk.exists()
    }

    /// A path below the pod's tmpfs, whose parent exists.
    fn in_memory(&self, purpose: &str, name: &str) -> io::Result<PathBuf> {
        mounts::tmpfs(&self.memory, "mode=700")?;
        let parent = self.memory.join(purpose);
        fs::create_dir_all(&parent).map(|()| parent.join(name))
    }

    pub fn empty_dir(&self, name: &str, group: Option<u32>) -> io::Result<PathBuf> {
        open_directory(self.on_disk(name), group)
    }

    pub fn empty_dir_in_memory(&self, name: &str, group: Option<u32>, bytes: i64) -> io::Result<PathBuf> {
        let path = self.in_memory("volumes", name)?;
        let options = format!("mode={:o},gid={},size={bytes}", open_mode(group), group.unwrap_or(0));
        mounts::tmpfs(&path, &options).map(|()| path)
    }

    /// The directory for [`projection::write`].
    pub fn projection(&self, name: &str, group: Option<u32>) -> io::Result<PathBuf> {
        open_directory(self.in_memory("volumes", name)?, group)
    }

    /// Pins what `relative` names in `volume` at this moment, where no container can swap it for a link, and returns
    /// that place. `slot` tells the pod's mounts apart.
    pub fn sub_path(&self, slot: &str, volume: &Path, relative: &str) -> io::Result<PathBuf> {
        let (source, pin) = (sub_path::open(volume, relative)?, self.in_memory("sub-paths", slot)?);
        if mounts::detach(&pin)? || pin.exists() {
            if pin.is_dir() { fs::remove_dir(&pin) } else { fs::remove_file(&pin) }?;
        }
        let source = mounts::path_of(&source);
        mount_point(&pin, source.is_dir())?;
        rustix::mount::mount_bind(source, &pin)?;
        Ok(pin)
    }

    /// Blocks for as long as deleting the files takes.
    pub fn remove(&self) -> io::Result<()> {
        mounts::detach(&self.memory)?;
        unless_missing(fs::remove_dir(&self.memory))?;
        remove_tree(&self.disk)
    }
}

/// Removes a directory that containers could write to. Whatever has been mounted in it is detached first, and kept.
pub fn remove_tree(directory: &Path) -> io::Result<()> {
    if !directory.try_exists()? || fs::remove_dir(directory).is_ok() {
        return Ok(());
    }
    mounts::detach_below(&directory.canonicalize()?)?;
    // The standard library recurses, and a container can nest directories deeper than any stack.
    let removed = Command::new("rm").args(["-rf", "--"]).arg(directory).output()?;
    let said = String::from_utf8_lossy(&removed.stderr);
    if removed.status.success() { Ok(()) } else { Err(io::Error::other(format!("{:.500}", said.trim_end()))) }
}

/// Makes something to mount a directory or a file on, unless it is there.
pub fn mount_point(path: &Path, is_directory: bool) -> io::Result<()> {
    if path.exists() {
        return Ok(());
    }
    let directory = if is_directory { path } else { path.parent().unwrap_or(path) };
    make_directory(directory, 0o755)?;
    if is_directory { Ok(()) } else { File::create_new(path).map(drop) }
}

fn open_mode(group: Option<u32>) -> u32 {
    if group.is_some() { 0o2777 } else { 0o777 }
}

/// A directory for any user. It appears under its name only once it has its group and mode.
fn open_directory(path: PathBuf, group: Option<u32>) -> io::Result<PathBuf> {
    if !path.exists() {
        let draft = path.with_extension("draft");
        make_directory(&draft, 0o700)?;
        chown(&draft, None, group)?;
        fs::set_permissions(&draft, Permissions::from_mode(open_mode(group)))?;
        fs::rename(&draft, &path)?;
    }
    Ok(path)
}

/// Makes or checks the path, as its type says.
pub fn host_path(source: &HostPathVolumeSource) -> io::Result<()> {
    let (path, wanted) = (Path::new(&source.path), source.type_.as_deref().unwrap_or_default());
    match wanted {
        "" => return Ok(()),
        "DirectoryOrCreate" => mount_point(path, true)?,
        "FileOrCreate" if !path.exists() => drop(File::create_new(path)?),
        _ => {}
    }
    let failed = |why| io::Error::other(format!("hostPath type check failed: {} {why}", path.display()));
    let found = fs::metadata(path).map_err(|error| failed(format!("cannot be used: {error}")))?.file_type();
    let (fits, name) = match wanted.trim_end_matches("OrCreate") {
        "Directory" => (found.is_dir(), "directory"),
        "File" => (found.is_file(), "file"),
        "Socket" => (found.is_socket(), "socket file"),
        "CharDevice" => (found.is_char_device(), "character device"),
        "BlockDevice" => (found.is_block_device(), "block device"),
        other => (false, other),
    };
    if fits { Ok(()) } else { Err(failed(format!("is not a {name}"))) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_path_is_made_or_checked_by_its_type() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("made");
        let prepare = |kind: &str| {
            let source = HostPathVolumeSource { path: path.to_str().unwrap().into(), type_: Some(kind.into()) };
            host_path(&source).map_err(|error| error.to_string())
        };
        assert!(prepare("Directory").unwrap_err().contains("No such file"));
        assert!(prepare("DirectoryOrCreate").is_ok() && path.is_dir());
        assert!(prepare("FileOrCreate").unwrap_err().ends_with("made is not a file"));
    }

    #[test]
    fn a_tree_is_removed_without_following_its_links() {
        let directory = tempfile::tempdir().unwrap();
        let [tree, kept] = ["tree/deep", "kept/data"].map(|name| directory.path().join(name));
        [&tree, &kept].iter().for_each(|path| fs::create_dir_all(path).unwrap());
        std::os::unix::fs::symlink(kept.parent().unwrap(), tree.join("link")).unwrap();
        (0..2).for_each(|_| remove_tree(&directory.path().join("tree")).unwrap());
        assert!(kept.exists() && !directory.path().join("tree").exists());
    }
}
