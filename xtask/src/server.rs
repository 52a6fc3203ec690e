//! A Coracle in a data directory of its own, for a benchmark to measure.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use coracle_client::{Config, RestClient};
use tempfile::TempDir;

pub struct Server {
    command: Command,
    process: Child,
    pub url: String,
    pub client: RestClient,
    pub folder: TempDir,
    /// From the start of the process until it said that it was ready.
    pub startup: Duration,
}

impl Server {
    /// A control plane without a node, on any port.
    pub fn start(coracle: &Path) -> Result<Self> {
        Self::with_flags(coracle, &[])
    }

    pub fn with_flags(coracle: &Path, flags: &[String]) -> Result<Self> {
        let mut command = Command::new(coracle);
        command.args(["up", "--no-node", "--port=0", "--log-level=warn"]).args(flags);
        Self::run(command)
    }

    /// `command` is some `coracle up`.
    pub fn run(mut command: Command) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        command.arg("--data-dir").arg(folder.path()).stdout(Stdio::piped());
        let (process, url, startup) = launch(&mut command)?;
        Ok(Self { command, process, url, client: RestClient::new(config(folder.path())?)?, folder, startup })
    }

    /// Kills it, and returns how long the next start takes.
    pub fn restart(&mut self) -> Result<Duration> {
        self.process.kill().and_then(|()| self.process.wait())?;
        (self.process, self.url, self.startup) = launch(&mut self.command)?;
        self.client = RestClient::new(self.config()?)?;
        Ok(self.startup)
    }

    pub fn config(&self) -> Result<Config> {
        config(self.folder.path())
    }

    pub fn pid(&self) -> u32 {
        self.process.id()
    }
}

fn launch(command: &mut Command) -> Result<(Child, String, Duration)> {
    let began = Instant::now();
    let mut process = command.spawn().with_context(|| format!("cannot run {:?}", command.get_program()))?;
    let mut lines = BufReader::new(process.stdout.take().context("no stdout")?).lines();
    let ready = lines.next().context("it never became ready")??;
    let url = ready.split([' ', ';']).find(|word| word.starts_with("https://")).context("it named no address")?;
    Ok((process, url.into(), began.elapsed()))
}

fn config(folder: &Path) -> Result<Config> {
    Ok(Config::from_kubeconfig_files(&[folder.join("kubeconfig")], None)?.no_rate_limit())
}

/// A process's proportional set size, in MiB.
pub fn memory(pid: u32) -> Result<f64> {
    mebibytes(pid, "smaps_rollup", "Pss:")
}

/// The largest that a process's resident set has been, in MiB.
pub fn peak_memory(pid: u32) -> Result<f64> {
    mebibytes(pid, "status", "VmHWM:")
}

fn mebibytes(pid: u32, file: &str, field: &str) -> Result<f64> {
    let text = fs::read_to_string(format!("/proc/{pid}/{file}"))?;
    let line =
        text.lines().find_map(|line| line.strip_prefix(field)).with_context(|| format!("no {field} in {file}"))?;
    Ok(line.trim_end_matches("kB").trim().parse::<f64>()? / 1024.0)
}

impl Drop for Server {
    fn drop(&mut self) {
        // It can only fail if the process has ended already.
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}
