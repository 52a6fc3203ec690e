//! All that touches the host: the kernel's switches, and the `nft` program.

use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

use tokio::process::Command;

use crate::Error;

const FORWARDING: &str = "/proc/sys/net/ipv4/ip_forward";
/// Without it, a reply between two pods on one bridge is not translated back to the Service's address.
const BRIDGE_FILTERING: &str = "/proc/sys/net/bridge/bridge-nf-call-iptables";

/// Looks also in the system's own directories, which `su` and cron leave out of `PATH`.
fn find(program: &str) -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let directories = env::split_paths(&path).chain(["/usr/sbin".into(), "/sbin".into()]);
    directories.map(|directory| directory.join(program)).find(|file| file.is_file())
}

pub async fn enable_forwarding() -> Result<(), Error> {
    if !Path::new(BRIDGE_FILTERING).exists() {
        if let Some(modprobe) = find("modprobe") {
            // Whether it worked is seen below.
            Command::new(modprobe).arg("br_netfilter").output().await.ok();
        }
        if !Path::new(BRIDGE_FILTERING).exists() {
            return Err(Error::NoBridgeFiltering);
        }
    }
    for switch in [FORWARDING, BRIDGE_FILTERING] {
        if !fs::read(switch).is_ok_and(|value| value.starts_with(b"1")) {
            fs::write(switch, "1").map_err(|cause| Error::Switch { switch, cause })?;
        }
    }
    Ok(())
}

pub struct Nft(PathBuf);

impl Nft {
    pub fn find() -> Result<Self, Error> {
        find("nft").map(Self).ok_or(Error::NoNft)
    }

    /// Runs a script as one transaction: all of it takes effect, or none.
    pub async fn run(&self, script: &str) -> Result<(), Error> {
        let failed = |error: std::io::Error| Error::Nft(error.to_string());
        // nft would commit a script that ends early, as a pipe does when its writer is killed. A file is whole.
        let file = rustix::fs::memfd_create("rules", rustix::fs::MemfdFlags::CLOEXEC).map_err(|e| failed(e.into()))?;
        let file = fs::File::from(file);
        file.write_all_at(script.as_bytes(), 0).map_err(failed)?;
        let output = Command::new(&self.0).args(["-f", "-"]).stdin(file).output().await.map_err(failed)?;
        if output.status.success() {
            return Ok(());
        }
        let complaint = String::from_utf8_lossy(&output.stderr);
        Err(Error::Nft(complaint.lines().next().map_or_else(|| output.status.to_string(), str::to_owned)))
    }
}
