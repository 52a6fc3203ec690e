//! Throwaway hosts, on which this program runs itself again to measure a node. `xtask/host.sh` makes them.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::churn;
use crate::cluster::System;
use crate::compare::Scenario;

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/host.sh");

#[derive(Deserialize, Serialize)]
pub enum Job {
    Churn(churn::Options),
    Compare(System, Scenario),
    Idle,
}

pub struct Hosts {
    coracle: PathBuf,
    path: String,
}

impl Hosts {
    /// Installs what a node needs, and the parts that the script knows by these names.
    pub fn prepare(coracle: Option<&Path>, parts: &[&str]) -> Result<Self> {
        let coracle = coracle.unwrap_or("/dev/null".as_ref());
        let coracle = coracle.canonicalize().with_context(|| format!("no Coracle at {}", coracle.display()))?;
        Ok(Self { coracle, path: output(Command::new(SCRIPT).arg("install").args(parts))? })
    }

    /// A program that was installed, on this machine.
    pub fn program(&self, name: &str) -> Command {
        let mut command = Command::new(name);
        command.env("PATH", &self.path);
        command
    }

    /// Does the job on a new host, where the binary is `coracle`. The host and all on it end with the command.
    pub fn command(&self, job: &Job) -> Result<Command> {
        let mut command = self.program(SCRIPT);
        command.arg("run").arg(&self.coracle).arg(std::env::current_exe()?);
        command.arg("on-host").arg(serde_json::to_string(job)?);
        Ok(command)
    }
}

/// A job changes the network and counts every process, so it is refused anywhere else.
pub fn job(text: &str) -> Result<Job> {
    ensure!(Path::new("/run/neighbour").exists(), "this is not a throwaway host: use `cargo xtask bench`");
    Ok(serde_json::from_str(text)?)
}

/// What a command that must succeed prints.
pub fn output(command: &mut Command) -> Result<String> {
    let program = command.get_program().display().to_string();
    let output = command.stderr(Stdio::inherit()).output().with_context(|| format!("cannot run {program}"))?;
    ensure!(output.status.success(), "{program} ended with {}", output.status);
    Ok(String::from_utf8(output.stdout)?.trim_end().into())
}
