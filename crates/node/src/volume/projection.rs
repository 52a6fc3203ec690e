//! Writes the files of a ConfigMap, Secret, downward API or projected volume, so that they all change at once.
//!
//! The layout is upstream's, which programs that reload their files rely on: each name is a link into `..data`, and
//! that is a link to the directory of the current version.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, chown, symlink};
use std::path::{Component, Path, PathBuf};

use jiff::Timestamp;

use crate::disk::unless_missing;

const CURRENT: &str = "..data";
const NEXT: &str = "..data_tmp";

pub struct File {
    pub contents: Vec<u8>,
    pub mode: u32,
    pub owner: Option<u32>,
}

/// By path within the volume.
pub type Payload = BTreeMap<PathBuf, File>;

pub fn is_written(volume: &Path) -> bool {
    volume.join(CURRENT).exists()
}

/// Changes nothing if the files are as they should be, and completes a write that was cut short.
pub fn write(volume: &Path, payload: &Payload, group: Option<u32>, now: Timestamp) -> io::Result<()> {
    let is_plain = |path: &&PathBuf| {
        path.components().all(|it| matches!(it, Component::Normal(_))) && !path.to_string_lossy().starts_with("..")
    };
    if let Some(path) = payload.keys().find(|path| !is_plain(path)) {
        return Err(io::Error::other(format!("the path {path:?} must be relative, and without '..'")));
    }
    let current = volume.join(CURRENT);
    if count_same(&current, Path::new(""), payload) != Some(payload.len()) {
        let version = format!("..{}.{}", now.strftime("%Y_%m_%d_%H_%M_%S"), now.subsec_nanosecond());
        if let Err(error) = fill(&volume.join(&version), payload, group) {
            return sweep(volume).and(Err(error));
        }
        unless_missing(fs::remove_file(volume.join(NEXT)))?;
        symlink(version, volume.join(NEXT))?;
        fs::rename(volume.join(NEXT), &current)?;
    }
    for name in payload.keys().filter_map(|path| path.iter().next()) {
        if !volume.join(name).exists() {
            symlink(Path::new(CURRENT).join(name), volume.join(name))?;
        }
    }
    sweep(volume)
}

/// How many files lie below a directory of a version, if each is as the payload has it.
fn count_same(version: &Path, directory: &Path, payload: &Payload) -> Option<usize> {
    let count = |entry: io::Result<fs::DirEntry>| {
        let path = directory.join(entry.ok()?.file_name());
        match payload.get(&path) {
            Some(file) => (fs::read(version.join(path)).ok()? == file.contents).then_some(1),
            None => count_same(version, &path, payload),
        }
    };
    fs::read_dir(version.join(directory)).ok()?.map(count).sum()
}

fn fill(version: &Path, payload: &Payload, group: Option<u32>) -> io::Result<()> {
    let set = |path: &Path, mode: u32, for_group: u32, owner| {
        chown(path, owner, group)?;
        fs::set_permissions(path, Permissions::from_mode(if group.is_some() { mode | for_group } else { mode }))
    };
    fs::create_dir(version)?;
    set(version, 0o755, 0o2550, None)?;
    for (path, file) in payload {
        let (path, mut directory) = (version.join(path), version.to_owned());
        for name in path.parent().and_then(|parent| parent.strip_prefix(version).ok()).into_iter().flatten() {
            directory.push(name);
            fs::create_dir_all(&directory).and_then(|()| set(&directory, 0o755, 0o2550, None))?;
        }
        fs::write(&path, &file.contents).and_then(|()| set(&path, file.mode, 0o440, file.owner))?;
    }
    Ok(())
}

/// Removes the other versions, and the links to files that are gone. What else is there is a mount point.
fn sweep(volume: &Path) -> io::Result<()> {
    let current = volume.join(CURRENT).read_link().unwrap_or_default();
    for entry in fs::read_dir(volume)? {
        let entry = entry?;
        let (name, path, kind) = (entry.file_name(), entry.path(), entry.file_type()?);
        if kind.is_symlink() && !path.exists() {
            fs::remove_file(path)?;
        } else if kind.is_dir() && name.as_encoded_bytes().starts_with(b"..") && name != current {
            fs::remove_dir_all(path)?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn publish(volume: &Path, second: i64, files: &[(&str, &str)]) -> io::Result<Vec<String>> {
        let file = |contents: &str| File { contents: contents.into(), mode: 0o640, owner: None };
        let payload = files.iter().map(|(path, contents)| (path.into(), file(contents))).collect();
        write(volume, &payload, None, Timestamp::from_second(second).unwrap())?;
        let mut names = Vec::from_iter(fs::read_dir(volume)?.map(|it| it.unwrap().file_name().into_string().unwrap()));
        names.sort();
        Ok(names)
    }

    #[test]
    fn a_new_version_replaces_the_old_one_only_if_it_differs() {
        let directory = tempfile::tempdir().unwrap();
        let volume = directory.path();
        fs::create_dir(volume.join("mounted")).unwrap();
        let first = ["..1970_01_01_00_00_01.0", "..data", "a", "keys", "mounted"];
        for second in [1, 2] {
            assert_eq!(publish(volume, second, &[("a", "1"), ("keys/tls/b", "2")]).unwrap(), first);
        }
        assert_eq!(fs::read_to_string(volume.join("keys/tls/b")).unwrap(), "2");
        assert_eq!(volume.join("a").metadata().unwrap().permissions().mode() & 0o777, 0o640);
        assert_eq!(publish(volume, 3, &[("a", "1")]).unwrap(), ["..1970_01_01_00_00_03.0", "..data", "a", "mounted"]);
        assert_eq!(publish(volume, 4, &[]).unwrap(), ["..1970_01_01_00_00_04.0", "..data", "mounted"]);
    }

    #[test]
    fn a_payload_that_cannot_be_written_leaves_the_last_one_whole() {
        let directory = tempfile::tempdir().unwrap();
        let before = publish(directory.path(), 1, &[("a", "1")]).unwrap();
        for path in ["../out", "/out", "..data", "b/../../out", "a/below"] {
            assert!(publish(directory.path(), 2, &[("a", "2"), (path, "")]).is_err(), "{path}");
        }
        assert_eq!(publish(directory.path(), 3, &[("a", "1")]).unwrap(), before);
    }
}
