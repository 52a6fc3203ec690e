//! What a system's processes and files take of the machine.

use std::collections::BTreeMap;
use std::path::Path;
use std::{fs, io};

use anyhow::{Context, Result, ensure};

use crate::server::memory;

/// containerd, and the shim that it keeps for each pod.
pub const RUNTIME: &[&str] = &["containerd", "containerd-shim-runc-v2"];
/// The unit of the times in `/proc/PID/stat`, in seconds.
const TICK: f64 = 0.01;

/// The sums over some processes, at one moment.
#[derive(Default)]
pub struct Usage {
    /// The proportional set size, in MiB.
    pub memory: f64,
    /// The bytes that were sent to a disk.
    pub written: f64,
    pub open_files: usize,
    processes: Vec<Clocks>,
}

/// One process's CPU time, in seconds.
struct Clocks {
    pid: u32,
    whole: f64,
    threads: BTreeMap<u32, f64>,
}

impl Usage {
    /// Of every process that runs one of these programs, and so only meaningful on a throwaway host.
    pub fn of(programs: &[&str]) -> Result<Self> {
        let mut usage = Self::default();
        for pid in numbers("/proc")? {
            let runs_one = || {
                let program = fs::read_link(format!("/proc/{pid}/exe"));
                program.is_ok_and(|program| programs.iter().any(|name| program.ends_with(name)))
            };
            // A shim may end while it is read.
            if runs_one()
                && let Err(error) = usage.add(pid)
                && runs_one()
            {
                return Err(error);
            }
        }
        Ok(usage)
    }

    fn add(&mut self, pid: u32) -> Result<()> {
        let read = |file: &str| fs::read_to_string(format!("/proc/{pid}/{file}"));
        let number = |text: Option<&str>| anyhow::Ok(text.context("/proc lacks a field")?.trim().parse::<f64>()?);
        self.memory += memory(pid)?;
        self.written += number(read("io")?.lines().find_map(|line| line.strip_prefix("write_bytes:")))?;
        self.open_files += numbers(&format!("/proc/{pid}/fd"))?.len();

        let stat = read("stat")?;
        // The fields after the program's name, of which the user's and the system's time are the 12th and 13th.
        let mut times = stat.rsplit(')').next().unwrap_or_default().split_whitespace().skip(11);
        let whole = (number(times.next())? + number(times.next())?) * TICK;
        let mut threads = BTreeMap::new();
        for thread in numbers(&format!("/proc/{pid}/task"))? {
            if let Ok(times) = read(&format!("task/{thread}/schedstat")) {
                threads.insert(thread, number(times.split(' ').next())? / 1e9);
            }
        }
        ensure!(!threads.is_empty(), "this kernel does not give the CPU time of threads");
        self.processes.push(Clocks { pid, whole, threads });
        Ok(())
    }

    /// The CPU time that was used since then, in seconds.
    ///
    /// A thread's clock is exact, but ends with the thread. The process's keeps that time, but may be out by two
    /// ticks, which is more than an idle Coracle uses. So each gives a lower bound, and the higher one counts.
    pub fn cpu_since(&self, earlier: &Self) -> f64 {
        let used = |now: &Clocks| {
            let then = earlier.processes.iter().find(|then| then.pid == now.pid);
            let before = |thread| then.and_then(|then| then.threads.get(thread)).unwrap_or(&0.0);
            let by_threads: f64 = now.threads.iter().map(|(thread, time)| time - before(thread)).sum();
            by_threads.max(now.whole - then.map_or(0.0, |then| then.whole) - 2.0 * TICK)
        };
        self.processes.iter().map(used).sum()
    }
}

/// The entries of a folder that are named by a number.
fn numbers(folder: &str) -> Result<Vec<u32>> {
    Ok(fs::read_dir(folder)?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).collect())
}

/// The MiB in a file, or in all below a folder. What is removed meanwhile counts as nothing.
pub fn size(path: &Path) -> io::Result<f64> {
    let size = path.symlink_metadata().and_then(|metadata| match metadata.is_dir() {
        true => fs::read_dir(path)?.map(|entry| size(&entry?.path())).sum(),
        false => Ok(metadata.len() as f64 / f64::from(1 << 20)),
    });
    size.or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(0.0) } else { Err(error) })
}

/// There must be a value.
pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reading(whole: f64, threads: &[(u32, f64)]) -> Usage {
        let clocks = Clocks { pid: 1, whole, threads: threads.iter().copied().collect() };
        Usage { processes: vec![clocks], ..Usage::default() }
    }

    #[test]
    fn cpu_time_is_finer_than_a_tick_and_includes_threads_that_ended() {
        let before = reading(1.0, &[(1, 0.5), (2, 0.5)]);
        let idle = reading(1.02, &[(1, 0.503), (2, 0.5), (3, 0.001)]);
        assert!((idle.cpu_since(&before) - 0.004).abs() < 1e-9);
        let busy = reading(3.0, &[(1, 0.6)]);
        assert!((busy.cpu_since(&before) - 1.98).abs() < 1e-9);
    }
}
