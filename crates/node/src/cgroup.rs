//! The cgroups above containers: `/kubepods/CLASS/podUID`, as upstream names them, in either version of the hierarchy.
//!
//! The runtime makes them on its way to a sandbox's own. The node sets their limits, and removes them.

use std::fs;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use coracle_api::pod::Resources;
use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process};
use tokio::sync::{RwLock, RwLockReadGuard};

use crate::disk::unless_missing;

pub const MOUNT: &str = "/sys/fs/cgroup";
pub const PERIOD_MICROSECONDS: i64 = 100_000;
/// The kernel's bounds.
const QUOTA: (i64, i64) = (1000, (1 << 44) - 1);
const SHARES: (i64, i64) = (2, 262_144);
const ALL_PODS: &str = "kubepods";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Class {
    Guaranteed,
    Burstable,
    BestEffort,
}

impl Class {
    fn group(self) -> &'static str {
        match self {
            Self::Guaranteed => ALL_PODS,
            Self::Burstable => "kubepods/burstable",
            Self::BestEffort => "kubepods/besteffort",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Settings {
    pub shares: i64,
    /// Microseconds in each period.
    pub quota: Option<i64>,
    pub memory: Option<i64>,
}

impl Settings {
    pub fn new(requests: &Resources, limits: &Resources) -> Self {
        let limit = |name| limits.get(name).filter(|limit| !limit.is_zero());
        let thousandths = requests.get("cpu").map_or(0, |cpu| cpu.milli_value());
        let quota = limit("cpu").map(|cpu| cpu.milli_value().saturating_mul(PERIOD_MICROSECONDS / 1000));
        Self {
            shares: (thousandths.saturating_mul(1024) / 1000).clamp(SHARES.0, SHARES.1),
            quota: quota.map(|quota| quota.clamp(QUOTA.0, QUOTA.1)),
            memory: limit("memory").map(|memory| memory.value()),
        }
    }

    pub fn unlimited(self) -> Self {
        Self { quota: None, memory: None, ..self }
    }
}

pub struct Cgroups {
    mount: PathBuf,
    pub is_unified: bool,
    /// The runtime has systemd manage its cgroups, which then must not be written to. All pods share one slice.
    uses_systemd: bool,
    /// For all pods together.
    all: Settings,
    /// Held by whoever lets the runtime make cgroups, so that no empty parent is removed under its feet.
    growing: RwLock<()>,
    /// Held by whoever removes the parents, so that the next one waits for its turn and does not take that for growth.
    pruning: Mutex<()>,
}

impl Cgroups {
    pub fn new(mount: &Path, uses_systemd: bool, all: Settings) -> Self {
        let is_unified = mount.join("cgroup.controllers").exists();
        Self {
            mount: mount.into(),
            is_unified,
            uses_systemd,
            all,
            growing: RwLock::default(),
            pruning: Mutex::default(),
        }
    }

    /// Where the runtime is to put a pod's containers.
    pub fn parent(&self, class: Class, uid: &str) -> String {
        if self.uses_systemd { format!("/{ALL_PODS}.slice") } else { format!("/{}/pod{uid}", class.group()) }
    }

    pub async fn keep_parents(&self) -> RwLockReadGuard<'_, ()> {
        self.growing.read().await
    }

    /// Sets the limits of a pod that has a sandbox, and of the cgroups above it. `of_class` is what the pods of its
    /// class request together.
    pub fn limit(&self, class: Class, uid: &str, pod: Settings, of_class: &Resources) -> io::Result<()> {
        if self.uses_systemd {
            return Ok(());
        }
        self.set(ALL_PODS, self.all)?;
        if class != Class::Guaranteed {
            self.set(class.group(), Settings::new(of_class, &Resources::new()))?;
        }
        self.set(&self.parent(class, uid)[1..], pod)
    }

    fn set(&self, group: &str, Settings { shares, quota, memory }: Settings) -> io::Result<()> {
        let or = |limit: Option<i64>, none: &str| limit.map_or(none.into(), |limit| limit.to_string());
        let files = if self.is_unified {
            [
                ("", "cpu.weight", (1 + (shares - SHARES.0) * 9999 / (SHARES.1 - SHARES.0)).to_string()),
                ("", "cpu.max", format!("{} {PERIOD_MICROSECONDS}", or(quota, "max"))),
                ("", "memory.max", or(memory, "max")),
            ]
        } else {
            [
                ("cpu", "cpu.shares", shares.to_string()),
                ("cpu", "cpu.cfs_quota_us", or(quota, "-1")),
                ("memory", "memory.limit_in_bytes", or(memory, "-1")),
            ]
        };
        files.into_iter().try_for_each(|(hierarchy, file, value)| {
            let path = self.mount.join(hierarchy).join(group).join(file);
            // A pod has no cgroup before its sandbox, and a kernel may lack a controller.
            let written = fs::File::options().write(true).open(&path).and_then(|mut it| it.write_all(value.as_bytes()));
            unless_missing(written).map_err(|error| io::Error::other(format!("{}: {error}", path.display())))
        })
    }

    /// Removes a pod's cgroups with whatever is left in them, and then their parents if those are empty. Blocks.
    pub fn remove(&self, uid: &str) -> io::Result<()> {
        let hierarchies = if self.is_unified { vec![self.mount.clone()] } else { directories(&self.mount)? };
        let groups = [Class::Burstable, Class::BestEffort, Class::Guaranteed].map(Class::group);
        let parents = || hierarchies.iter().flat_map(|hierarchy| groups.map(|group| hierarchy.join(group)));
        parents().try_for_each(|parent| unless_missing(remove_tree(&parent.join(format!("pod{uid}")))))?;
        let _turn = self.pruning.lock();
        // If a sandbox is being made, its pod will do this in its turn.
        if let Ok(_alone) = self.growing.try_write() {
            parents().for_each(|parent| drop(fs::remove_dir(parent)));
        }
        Ok(())
    }
}

fn directories(parent: &Path) -> io::Result<Vec<PathBuf>> {
    let entries = fs::read_dir(parent)?.flatten();
    Ok(entries.filter(|it| it.file_type().is_ok_and(|kind| kind.is_dir())).map(|it| it.path()).collect())
}

/// A start that was cut short can leave a process that the runtime knows nothing of.
fn remove_tree(group: &Path) -> io::Result<()> {
    match fs::remove_dir(group) {
        Err(error) if error.kind() == ErrorKind::ResourceBusy => {}
        outcome => return outcome,
    }
    directories(group)?.iter().try_for_each(|child| unless_missing(remove_tree(child)))?;
    for pid in fs::read_to_string(group.join("cgroup.procs"))?.lines().filter_map(|it| Pid::from_raw(it.parse().ok()?))
    {
        // This fails only if the process has gone.
        kill_process(pid, Signal::KILL).ok();
    }
    fs::remove_dir(group).map_err(|error| io::Error::new(error.kind(), format!("{}: {error}", group.display())))
}

#[cfg(test)]
mod tests {
    use coracle_api::quantity::Quantity;

    use super::*;

    #[test]
    fn pods_that_go_at_the_same_time_leave_no_parent_behind() {
        let (mount, uids) = (tempfile::tempdir().unwrap(), ["a", "b", "c", "d"]);
        let cgroups = Cgroups::new(mount.path(), false, Settings::new(&[].into(), &[].into()));
        let parents = Vec::from_iter((0..12).map(|hierarchy| mount.path().join(format!("{hierarchy}/{ALL_PODS}"))));
        for _ in 0..50 {
            let own = |uid| parents.iter().map(move |parent| parent.join(format!("besteffort/pod{uid}")));
            uids.into_iter().flat_map(own).for_each(|group| fs::create_dir_all(group).unwrap());
            std::thread::scope(|scope| uids.iter().for_each(|uid| drop(scope.spawn(|| cgroups.remove(uid).unwrap()))));
            assert_eq!(parents.iter().find(|parent| parent.exists()), None);
        }
    }

    #[test]
    fn limits_are_written_in_the_words_of_either_version() {
        let first = ["cpu/@/cpu.shares", "cpu/@/cpu.cfs_quota_us", "memory/@/memory.limit_in_bytes", "unused"];
        let second = ["@/cpu.weight", "@/cpu.max", "@/memory.max", "cgroup.controllers"];
        for (files, expected) in [(first, ["1024", "100000", "-1", ""]), (second, ["39", "100000 100000", "max", ""])] {
            let mount = tempfile::tempdir().unwrap();
            let files = files.map(|file| mount.path().join(file.replace('@', "kubepods/burstable/podu")));
            files.iter().for_each(|file| crate::volume::mount_point(file, false).unwrap());
            let core = Resources::from([("cpu".into(), Quantity::from_value(1))]);
            let settings = Settings::new(&core, &core);
            Cgroups::new(mount.path(), false, settings).limit(Class::Burstable, "u", settings, &core).unwrap();
            assert_eq!(files.map(|file| fs::read_to_string(file).unwrap()), expected);
        }
    }
}
