//! Gives a volume's files to a pod's `fsGroup`.

use std::fs::{self, Metadata, Permissions};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::Path;

use rustix::fs::{Mode, OFlags, open};

use super::mounts::path_of;
use crate::disk::unless_missing;

/// Each level holds two descriptors.
const MAX_DEPTH: usize = 200;

fn wanted_mode(file: &Metadata) -> u32 {
    file.mode() & 0o7777 | if file.is_dir() { 0o2770 } else { 0o660 }
}

fn is_in_order(file: &Metadata, group: u32) -> bool {
    file.gid() == group && file.mode() & 0o7777 == wanted_mode(file)
}

/// The top is changed last, so it tells whether an earlier pass was completed.
pub fn is_given(volume: &Path, group: u32) -> bool {
    fs::metadata(volume).is_ok_and(|top| is_in_order(&top, group))
}

/// Blocks. It follows no link, even if another pod swaps one in meanwhile.
pub fn give(volume: &Path, group: u32) -> io::Result<()> {
    visit(&open(volume, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?, group, MAX_DEPTH)
}

fn visit(file: &OwnedFd, group: u32, depth: usize) -> io::Result<()> {
    let path = path_of(file);
    let found = fs::metadata(&path)?;
    if found.is_dir() {
        let too_deep = || io::Error::other(format!("its directories are more than {MAX_DEPTH} deep"));
        let depth = depth.checked_sub(1).ok_or_else(too_deep)?;
        for entry in fs::read_dir(&path)? {
            let child = open(entry?.path(), OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty());
            unless_missing(child.map_err(io::Error::from).and_then(|child| visit(&child, group, depth)))?;
        }
    }
    if !found.is_symlink() && !is_in_order(&found, group) {
        chown(&path, None, Some(group))?;
        fs::set_permissions(&path, Permissions::from_mode(wanted_mode(&found)))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_group_may_use_all_in_the_volume_and_nothing_that_a_link_leads_to() {
        let host = tempfile::tempdir().unwrap();
        let [volume, inside, outside] = ["volume", "volume/a/file", "secret"].map(|name| host.path().join(name));
        fs::create_dir_all(inside.parent().unwrap()).unwrap();
        for file in [&inside, &outside] {
            fs::write(file, "").and_then(|()| fs::set_permissions(file, Permissions::from_mode(0o400))).unwrap();
        }
        std::os::unix::fs::symlink(&outside, volume.join("link")).unwrap();
        let group = rustix::process::getegid().as_raw();
        assert!(!is_given(&volume, group));
        give(&volume, group).unwrap();
        assert!(is_given(&volume, group) && is_given(&volume.join("a"), group));
        assert_eq!([inside, outside].map(|file| file.metadata().unwrap().mode() & 0o777), [0o660, 0o400]);
    }
}
