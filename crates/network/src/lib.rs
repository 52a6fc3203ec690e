//! A node's network: the way to other nodes' pods, Services, DNS, load balancers, Ingress and NetworkPolicy.
//!
//! Each part follows the API through shared informers, and holds nothing but its subscriptions until it is used. Those
//! that need the kernel's help share one nftables table, which has one writer.
//!
//! This crate is internal to Coracle: its API may change in any release.

mod balancer;
mod dns;
mod drain;
mod endpoints;
mod ingress;
mod kernel;
mod listen;
mod own;
mod pod_network;
mod policy;
mod publish;
mod removal;
mod rules;
mod services;
mod survey;

use std::io;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::sync::Arc;

use coracle_client::{Clientset, InformerFactory, Random};
use ipnet::Ipv4Net;
use k8s_openapi::api::core::v1::Pod;
use tokio::sync::watch;
use tokio::task::JoinSet;

use self::balancer::Balancer;
pub use self::dns::{Dns, PORT as DNS_PORT, try_port as try_dns_port};
use self::drain::Drain;
pub use self::ingress::PORTS as INGRESS_PORTS;
pub use self::kernel::find_program;
pub use self::kernel::forwarding::{check_switches, has_legacy_iptables};
use self::kernel::routes::Route;
use self::pod_network::PodNetwork;
pub use self::pod_network::pod_mtu;
use self::policy::{Enforcer, Policies};
pub use self::removal::remove;
use self::rules::{Common, PROXY_TABLE, Signal, Source, TABLE, Writer};
use self::services::Proxy;
pub use self::survey::others_routes;

#[derive(Clone)]
pub struct Config {
    pub node: String,
    /// Where others reach this node.
    pub address: watch::Receiver<Ipv4Addr>,
    /// Where node ports and Ingress are open. Unspecified stands for every address.
    pub bind_address: Ipv4Addr,
    /// The addresses of all the cluster's pods, and its cluster IPs.
    pub pod_cidr: Ipv4Net,
    pub service_cidr: Ipv4Net,
    pub random: Random,
    /// Whether a node on the same link is reached without the tunnel.
    pub direct_routes: bool,
    /// A server's flags hold for the cluster, so it removes the objects of the parts that it does not run.
    pub is_server: bool,
    // The parts that run.
    pub pod_network: bool,
    pub proxy: bool,
    pub dns: Option<Dns>,
    pub load_balancer: bool,
    pub ingress: bool,
    pub policies: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the pods' network needs root: use sudo, or add --no-node for a control plane alone")]
    NotRoot,
    #[error("the program nft was not found: install it (on Debian or Ubuntu: apt-get install nftables)")]
    NoNft,
    #[error(
        "the kernel's br_netfilter module, which Services need, is not loaded: run `modprobe br_netfilter` on the host"
    )]
    NoBridgeFiltering,
    #[error("cannot write {switch} ({cause}): set it to 1, which Services need")]
    Switch { switch: &'static str, cause: io::Error },
    #[error("nft refused the rules for Services (it needs a kernel with nftables and NAT): {0}")]
    Nft(String),
    #[error("the name server cannot listen on {address} ({cause}); free that port, or add --disable dns")]
    Dns { address: SocketAddrV4, cause: io::Error },
    #[error("{0:?} cannot be the cluster's domain")]
    Domain(String),
    #[error("cannot remove the pods' links and routes: {0}")]
    Removal(io::Error),
    #[error("the network cannot follow the API")]
    Api(#[from] coracle_client::Error),
}

/// Checks that this host can carry pods' traffic. Changes nothing.
pub fn preflight() -> Result<(), Error> {
    if !rustix::process::geteuid().is_root() {
        return Err(Error::NotRoot);
    }
    obstacle().map_or(Ok(()), Err)
}

/// What would keep even root from it.
pub fn obstacle() -> Option<Error> {
    find_program("nft").is_none().then_some(Error::NoNft)
}

/// What the node waits for as its pods come and go.
pub struct Hooks {
    policies: Option<Arc<Policies>>,
    drain: Drain,
}

impl Hooks {
    /// Returns when the policies that select a new pod are in force.
    pub async fn before_start(self: Arc<Self>, pod: Arc<Pod>, address: Ipv4Addr) {
        if let Some(policies) = &self.policies {
            policies.admit(pod, address).await;
        }
    }

    /// Returns when new connections avoid a pod that is being deleted. The caller bounds the wait.
    pub async fn before_stop(self: Arc<Self>, pod: Arc<Pod>) {
        self.drain.wait(&pod).await;
    }
}

/// A running part, by its name. Dropping its tasks leaves its rules in force.
pub type Part = (&'static str, JoinSet<()>);

/// The proxy alone, beside a node that another process runs. Returns once it serves what exists.
pub async fn start_proxy(
    node: &str,
    node_ports: Ipv4Addr,
    pod_cidr: Ipv4Net,
    informers: &InformerFactory,
) -> Result<Part, Error> {
    kernel::forwarding::switch_on().await?;
    let signal = Arc::<Signal>::default();
    let proxy = Proxy::start(PROXY_TABLE, node, node_ports, informers, &signal).await?;
    let writer = Writer::start(PROXY_TABLE, pod_cidr.trunc(), vec![Box::new(proxy)], signal).await?;
    Ok(("proxy", JoinSet::from_iter([writer.run()])))
}

/// Gives the client of a user.
pub type Connect<'a> = &'a (dyn Fn(&str) -> coracle_client::Result<Clientset> + Sync);

/// Returns once every part serves what exists. Parts read through `informers`, and write as `coracle:PART`.
pub async fn start(
    config: Config,
    informers: &InformerFactory,
    connect: Connect<'_>,
) -> Result<(Hooks, Vec<Part>), Error> {
    kernel::forwarding::switch_on().await?;
    let (signal, mut parts) = (Arc::<Signal>::default(), Vec::new());
    let mut sources: Vec<Box<dyn Source>> = vec![Box::new(Common)];
    let mut hooks = Hooks { policies: None, drain: Drain::new(informers, signal.clone()) };
    if config.pod_network {
        let network = PodNetwork::start(&config, informers, &signal).await?;
        sources.push(Box::new(network.rules.clone()));
        parts.push(("pod network", JoinSet::from_iter([network.run()])));
    } else {
        pod_network::remove().map_err(Error::Removal)?;
    }
    if config.proxy {
        sources.push(Box::new(Proxy::start(TABLE, &config.node, config.bind_address, informers, &signal).await?));
        if let Err(error) = Route::of_last_resort(config.service_cidr).add() {
            tracing::warn!(%error, "this host will reach cluster IPs only while it has a default route");
        }
    }
    if config.policies {
        let enforcer = Enforcer::start(&config, informers, &signal).await?;
        hooks.policies = Some(enforcer.policies.clone());
        sources.push(Box::new(enforcer));
    }
    sources.extend(config.dns.clone().map(|dns| Box::new(dns) as _));
    let writer = Writer::start(TABLE, config.pod_cidr.trunc(), sources, signal).await?;
    parts.push(("writer of network rules", JoinSet::from_iter([writer.run()])));

    let client = connect("coracle:dns")?;
    if config.is_server {
        dns::retire(&client, config.dns.as_ref().map(|dns| dns.address)).await?;
    }
    if let Some(dns) = &config.dns {
        parts.push(("name server", dns::start(dns, &config, informers, client).await?));
    }
    // After a restart, ports go back to who had them: to Services with an address, to Ingress, and then to the others.
    let balancer = match config.load_balancer {
        true => Some(Balancer::start(&config, informers, connect("coracle:load-balancer")?).await?),
        false => None,
    };
    match config.ingress {
        true => {
            parts.push(("Ingress controller", ingress::start(&config, informers, connect("coracle:ingress")?).await?))
        }
        false if config.is_server => ingress::retire(connect("coracle:ingress")?).await?,
        false => {}
    }
    parts.extend(balancer.map(|balancer| ("load balancer", JoinSet::from_iter([balancer.run()]))));
    Ok((hooks, parts))
}
