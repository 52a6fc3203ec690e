//! The command line.

use std::env;
use std::net::{IpAddr, Ipv4Addr};
use std::path::{self, PathBuf};

use anyhow::{Context, Result};
use clap::builder::Resettable;
use clap::{Args, Parser, Subcommand};
use coracle_node::RuntimeConfig;
use ipnet::Ipv4Net;
use jiff::SignedDuration;

use crate::data_dir::Layout;
use crate::database::EtcdFlags;
use crate::launcher::Detachable;
use crate::{join, log, parts, registries};

pub const POD_CIDR: &str = "10.244.0.0/16";
pub const SERVICE_CIDR: &str = "10.96.0.0/16";
pub const GRACE: &str = "50s";
pub const ROOTS_DATA: &str = "/var/lib/coracle";

/// Kubernetes in one binary
///
/// A flag that is left out, such as --data-dir, is taken from the environment, as CORACLE_DATA_DIR, and otherwise from
/// the config file, as "data-dir: DIR".
#[derive(Parser)]
#[command(version)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// Flags in YAML [default: /etc/coracle/config.yaml for root, otherwise ~/.config/coracle/config.yaml]
    #[arg(long, global = true, value_name = "FILE", display_order = 1000)]
    config: Option<PathBuf>,
    #[command(flatten)]
    pub log: log::Flags,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run a cluster on this machine
    ///
    /// Prints a line that starts with "ready" when pods can be created. SIGTERM and Ctrl-C stop Coracle and leave the
    /// containers running; the next start adopts them.
    Up(Box<Detachable<Up>>),
    /// Make this machine a node of a cluster that runs elsewhere
    ///
    /// The first start needs a URL and a token. Later ones need neither, and wait for the server.
    Join(Box<Detachable<join::Join>>),
    /// Say why an object is stuck and what to do about it, on any cluster
    ///
    /// It ends with status 0 if the object is healthy, 1 if it is not, and 2 if it could not look.
    Why(crate::why::Why),
    /// Check whether up would work on this host, with the same flags, and give the cure for each fault
    ///
    /// It changes nothing, and ends with status 1 if there is a fault. Without root it says what it could not check.
    // A node that joins has the same key in its config file, and no etcd.
    #[command(mut_arg("join", |arg| arg.requires(Resettable::Reset)))]
    #[command(mut_arg("detach", |arg| arg.hide(true)))]
    Doctor(Box<Detachable<Up>>),
    /// Merge the cluster into the kubeconfig of the user who ran sudo
    ///
    /// Other entries stay as they are, and so does the current context if there is one.
    Kubeconfig(crate::merge::Merge),
    /// Run one part alone, in the foreground, for any cluster's API server
    #[command(subcommand)]
    Run(crate::run::Run),
    /// Stop Coracle and all pods on this machine, and remove its mounts, links and rules. Data and images stay
    Down(Location),
    /// Do what down does, and then remove this machine's data, volumes and images too
    Reset(crate::down::Reset),
    /// Manage the tokens with which machines join
    #[command(subcommand)]
    Token(crate::token::Token),
    /// Back up the cluster, or restore it
    #[command(subcommand)]
    Snapshot(crate::snapshot::Command),
    /// Manage this node's images
    #[command(subcommand)]
    Image(crate::image::Image),
    /// Manage the encryption of Secrets
    #[command(subcommand)]
    Secrets(crate::secrets::Secrets),
    /// Print the script that completes these commands in a shell
    Completions {
        /// The shell that will read it
        shell: crate::manual::Shell,
    },
    /// Write the manual pages into a folder
    Manual {
        /// Such as /usr/local/share/man/man1
        folder: PathBuf,
    },
}

#[derive(Args)]
pub struct Up {
    /// Where to write the administrator's kubeconfig [default: DATA_DIR/kubeconfig]
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The API server's port; 0 takes any that is free
    #[arg(long, default_value_t = 6443)]
    pub port: u16,
    /// Run the control plane alone, which needs no root and no containerd
    #[arg(long)]
    pub no_node: bool,
    #[arg(help = format!("The addresses of pods, fixed at the first start; each node gets a /24 [default: {POD_CIDR}]"))]
    #[arg(long, value_name = "CIDR", value_parser = |text: &str| range(text, 24))]
    pub pod_cidr: Option<Ipv4Net>,
    #[arg(help = format!("The cluster IPs of Services, fixed at the first start [default: {SERVICE_CIDR}]"))]
    #[arg(long, value_name = "CIDR", value_parser = |text: &str| range(text, 28))]
    pub service_cidr: Option<Ipv4Net>,
    /// Past this many requests at once, further ones are answered with 429
    #[arg(long, value_name = "COUNT", default_value = "600")]
    pub max_requests_inflight: std::num::NonZeroUsize,
    /// A further name or address for the API server's certificate
    #[arg(long, value_name = "HOST,...", value_delimiter = ',', value_parser = host)]
    pub tls_san: Vec<String>,
    /// Do not verify nodes' certificates, for nodes that sign their own. Whoever can pass for a node then sees its streams
    #[arg(long)]
    pub kubelet_insecure_tls: bool,
    /// Append a line to this file for every request: who did what, in Kubernetes' audit format
    #[arg(long, value_name = "FILE")]
    pub audit_log: Option<PathBuf>,
    /// A node that is silent for this long is marked as not ready, and its pods leave their Services
    #[arg(long, value_name = "TIME", default_value = GRACE, value_parser = |text: &str| duration(text, 5))]
    pub node_monitor_grace_period: SignedDuration,
    /// How long a new pod with no toleration of its own stays on a silent node, once that is marked
    #[arg(long, value_name = "SECONDS", default_value_t = 300)]
    pub default_unreachable_toleration_seconds: u32,
    /// How long such a pod stays on a node that says itself that it is not ready
    #[arg(long, value_name = "SECONDS", default_value_t = 300)]
    pub default_not_ready_toleration_seconds: u32,
    #[command(flatten)]
    pub machine: Machine,
    #[command(flatten, next_help_heading = "Network")]
    pub network: parts::network::Flags,
    #[command(flatten, next_help_heading = "Simulated nodes")]
    pub simulated: parts::simulated::Flags,
    #[command(flatten, next_help_heading = "Several servers")]
    pub etcd: EtcdFlags,
    /// At the first start, become a further server of the cluster that this one serves
    #[arg(long, value_name = "URL", requires = "members", help_heading = "Several servers")]
    pub join: Option<join::Server>,
    #[command(flatten, next_help_heading = "Several servers")]
    pub token: join::TokenFlags,
}

#[cfg(test)]
impl Up {
    pub fn of(flags: &str) -> Self {
        let Command::Up(up) = Cli::parse_from(format!("coracle up {flags}").split_whitespace()).command else {
            panic!()
        };
        up.flags
    }
}

/// What the commands that run a node have in common. In the help, its last heading also takes the flags that follow it.
#[derive(Args, Clone)]
#[command(next_help_heading = "This machine")]
pub struct Machine {
    #[command(flatten)]
    pub location: Location,
    /// This node's name, fixed at its first start [default: the host's name]
    #[arg(long, value_name = "NAME", value_parser = node_name)]
    pub node_name: Option<String>,
    /// The address at which other machines and pods reach this one [default: that of the default route, as it changes]
    #[arg(long, value_name = "IP")]
    pub node_ip: Option<Ipv4Addr>,
    /// Listen on this address alone
    #[arg(long, value_name = "IP", default_value_t = Ipv4Addr::UNSPECIFIED)]
    pub bind_address: Ipv4Addr,
    /// Built-in parts to leave out. A node that joins also leaves out what its server does
    #[arg(long, value_name = "PART,...", value_delimiter = ',')]
    pub disable: Vec<parts::Optional>,
    #[command(flatten, next_help_heading = "Pods and the host's resources")]
    pub node: parts::node::Flags,
    #[command(flatten, next_help_heading = "Registries")]
    pub registries: registries::Flags,
}

impl Machine {
    pub fn runtime(&self) -> Result<RuntimeConfig> {
        Ok(RuntimeConfig { registries: self.registries.read()?, ..self.location.runtime()? })
    }
}

/// Where a cluster keeps its state and its containers.
#[derive(Args, Clone)]
pub struct Location {
    /// The cluster's state [default: /var/lib/coracle for root, otherwise ~/.local/share/coracle]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// Use the container runtime at this socket, and start no containerd
    #[arg(long, value_name = "SOCKET")]
    cri_endpoint: Option<PathBuf>,
}

impl Location {
    pub fn layout(&self) -> Result<Layout> {
        Ok(Layout(match &self.data_dir {
            Some(given) => path::absolute(given).context("--data-dir")?,
            None if rustix::process::geteuid().is_root() => ROOTS_DATA.into(),
            None => env::home_dir().context("this user has no home: give --data-dir")?.join(".local/share/coracle"),
        }))
    }

    /// Whether this user has named no directory, and Coracle has run in root's.
    pub fn may_mean_roots(&self) -> bool {
        self.data_dir.is_none() && !rustix::process::geteuid().is_root() && Layout(ROOTS_DATA.into()).format().exists()
    }

    /// Has root's default hold for this user too.
    pub fn take_roots(&mut self) {
        self.data_dir.get_or_insert(ROOTS_DATA.into());
    }

    pub fn runtime(&self) -> Result<RuntimeConfig> {
        let (data_dir, cri_endpoint) = (self.layout()?.0, self.cri_endpoint.clone());
        Ok(RuntimeConfig { data_dir, cri_endpoint, has_own_network: true, ..RuntimeConfig::default() })
    }
}

pub fn range(text: &str, longest_prefix: u8) -> Result<Ipv4Net, String> {
    let range: Ipv4Net = text.parse().map_err(|_| "expected an IPv4 range such as 10.1.0.0/16")?;
    if !(8..=longest_prefix).contains(&range.prefix_len()) {
        return Err(format!("the range must be between a /8 and a /{longest_prefix}"));
    }
    Ok(range.trunc())
}

pub fn duration(text: &str, least_seconds: i64) -> Result<SignedDuration, String> {
    let within = SignedDuration::from_secs(least_seconds)..=SignedDuration::from_hours(87_600);
    let time = text.trim().parse().ok().filter(|time| within.contains(time));
    time.ok_or_else(|| format!("expected a time such as 30s, 10m or 24h, between {least_seconds}s and ten years"))
}

pub fn node_name(text: &str) -> Result<String, String> {
    coracle_api::name::dns_subdomain(text).map(|()| text.into()).map_err(|problem| problem.to_string())
}

fn host(text: &str) -> Result<String, String> {
    let text = text.trim().trim_end_matches('.').to_lowercase();
    if text.parse::<IpAddr>().is_ok() || coracle_api::name::dns_subdomain(text.trim_start_matches("*.")).is_ok() {
        return Ok(text);
    }
    Err("expected a DNS name or an IP address, without a scheme or a port".into())
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn every_command_and_argument_has_help() {
        let mut pending = vec![Cli::command()];
        while let Some(command) = pending.pop() {
            assert!(command.get_about().is_some(), "{command}");
            command.get_arguments().for_each(|arg| assert!(arg.get_help().is_some(), "{command} {}", arg.get_id()));
            pending.extend(command.get_subcommands().cloned());
        }
    }

    #[test]
    fn no_heading_of_the_help_takes_another_groups_flags() {
        let heading = |path: &str, flag: &str| {
            let command = path.split(' ').fold(Cli::command(), |it, name| it.find_subcommand(name).unwrap().clone());
            let arg = command.get_arguments().find(|arg| arg.get_long() == Some(flag)).unwrap();
            arg.get_help_heading().unwrap_or_default().to_owned()
        };
        let of_up = ["detach", "port", "node-name", "cluster-dns", "token"].map(|flag| heading("up", flag));
        assert_eq!(of_up, ["", "", "This machine", "Network", "Several servers"]);
        assert_eq!([heading("join", "token"), heading("run node", "cluster-dns")], ["", "Network"]);
    }
}
