//! Finding the distribution's programs.

use std::env;
use std::path::{Path, PathBuf};

use crate::Error;

const PLUGIN_DIRECTORIES: [&str; 3] = ["/opt/cni/bin", "/usr/lib/cni", "/usr/libexec/cni"];
const PLUGINS: [&str; 4] = ["bridge", "host-local", "loopback", "portmap"];

pub struct Programs {
    pub containerd: PathBuf,
    pub runc: PathBuf,
    /// A directory that has every plugin that we use.
    pub plugins: &'static str,
}

impl Programs {
    pub fn find() -> Result<Self, Error> {
        missing().next().map_or(Ok(()), Err)?;
        Ok(Self { containerd: find("containerd")?, runc: find("runc")?, plugins: plugins()? })
    }
}

/// One error for each package that has to be installed.
pub fn missing() -> impl Iterator<Item = Error> {
    let of_containerd = ["containerd", "containerd-shim-runc-v2", "ctr"].into_iter().find_map(|it| find(it).err());
    [of_containerd, find("runc").err(), plugins().err()].into_iter().flatten()
}

pub fn ctr() -> Result<PathBuf, Error> {
    find("ctr")
}

/// Looks also in the system's own directories, which `su` and cron leave out of `PATH`.
fn find(program: &'static str) -> Result<PathBuf, Error> {
    let package = if program == "runc" { program } else { "containerd" };
    let path = env::var_os("PATH").unwrap_or_default();
    let mut files = env::split_paths(&path).chain(["/usr/sbin".into(), "/sbin".into()]).map(|dir| dir.join(program));
    files.find(|file| file.is_absolute() && file.is_file()).ok_or(Error::MissingProgram { program, package })
}

fn plugins() -> Result<&'static str, Error> {
    let missing =
        |directory: &str| Vec::from_iter(PLUGINS.into_iter().filter(|name| !Path::new(directory).join(name).is_file()));
    let fullest = PLUGIN_DIRECTORIES.into_iter().min_by_key(|directory| missing(directory).len()).unwrap_or_default();
    match missing(fullest).first() {
        None => Ok(fullest),
        Some(plugin) => Err(Error::MissingPlugin { plugin, searched: PLUGIN_DIRECTORIES.join(", ") }),
    }
}
