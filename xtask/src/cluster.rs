//! One of the systems that are compared, started cold on a throwaway host.

use std::fs::File;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use coracle_client::{Config, RestClient};
use serde::{Deserialize, Serialize};

use crate::host::output;
use crate::server::Server;
use crate::upstream;
use crate::usage::Usage;

/// Where either system serves.
pub const ADDRESS: &str = "127.0.0.1:6443";

#[derive(Clone, Copy, Deserialize, PartialEq, Serialize)]
pub enum System {
    Upstream,
    Coracle,
    CoracleOnEtcd,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Nodes {
    None,
    Real,
    /// Only Coracle has them.
    Simulated(u32),
}

/// Its programs end with the host.
pub struct Cluster {
    system: System,
    pub config: Config,
    pub client: RestClient,
    /// From the first program's start until a pod can be created, and the node is Ready if there is one.
    pub startup: Duration,
    /// Unless it is upstream.
    pub server: Option<Server>,
}

impl Cluster {
    pub async fn start(system: System, nodes: Nodes) -> Result<Self> {
        let (config, startup, server) = match system {
            System::Upstream => {
                let began = Instant::now();
                (upstream::start(nodes == Nodes::Real).await?, began.elapsed(), None)
            }
            System::Coracle | System::CoracleOnEtcd => {
                let (mut command, mut startup) = (Command::new("coracle"), Duration::ZERO);
                command.arg("up").stderr(File::create("/var/log/coracle.log")?);
                match nodes {
                    Nodes::None => command.arg("--no-node"),
                    Nodes::Real => &mut command,
                    Nodes::Simulated(count) => command.arg("--no-node").arg(format!("--simulated-nodes={count}")),
                };
                if system == System::CoracleOnEtcd {
                    let began = Instant::now();
                    command.args(["--etcd", upstream::start_etcd().await?]);
                    startup = began.elapsed();
                }
                let server = Server::run(command)?;
                (server.config()?, startup + server.startup, Some(server))
            }
        };
        let client = RestClient::new(config.clone())?;
        // Neither system is taken at its word.
        ensure!(upstream::takes_pods(&client).await, "it is said to be ready, but has no default ServiceAccount");
        ensure!(nodes == Nodes::None || upstream::has_ready_node(&client).await?, "it has no Ready node");
        Ok(Self { system, config, client, startup, server })
    }

    /// Of the system's own programs, which containerd is not among.
    pub fn usage(&self) -> Result<Usage> {
        let usage = Usage::of(match self.system {
            System::Upstream => upstream::PROGRAMS,
            System::Coracle | System::CoracleOnEtcd => &["coracle", "etcd"],
        })?;
        ensure!(usage.memory > 0.0, "the system has no process left");
        Ok(usage)
    }

    /// Gives the node an image of `examples/make-image`, which takes these arguments.
    fn import(&self, arguments: &[&str]) -> Result<()> {
        let mut maker = Command::new("examples/make-image").args(arguments).stdout(Stdio::piped()).spawn()?;
        let archive = maker.stdout.take().context("no stdout")?;
        match self.system {
            System::Upstream => output(Command::new("ctr").args(["-n=k8s.io", "image", "import", "-"]).stdin(archive)),
            _ => output(Command::new("coracle").args(["image", "import", "-"]).stdin(archive)),
        }?;
        ensure!(maker.wait()?.success(), "cannot make the image {}", arguments[0]);
        Ok(())
    }

    /// Lets the node start pods of these images.
    pub fn import_all(&self, images: &[&str]) -> Result<()> {
        if self.system == System::Upstream {
            self.import(&[upstream::PAUSE_IMAGE, "sleep", "2147483647"])?;
        }
        images.iter().try_for_each(|image| self.import(&[image]))
    }
}
