//! `coracle run`: one part alone, for whichever API server a kubeconfig names.

use std::net::Ipv4Addr;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use clap::{Args, Subcommand};
use coracle_client::{Clientset, Config, Informer, Key, Object};
use coracle_tls::{Authority, Leaf, ServerConfig, Subject};
use futures::FutureExt;
use ipnet::Ipv4Net;
use jiff::SignedDuration;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{Node, Service};
use tokio::task::JoinSet;

use crate::address;
use crate::cli::{self, Machine};
use crate::data_dir::DataDir;
use crate::foreground::{self, Running};
use crate::parts::{Api, Optional, Part, Wiring, controllers, network, node, scheduler};
use crate::rights::Needs;
use crate::settings::{self, Settings};
use crate::terms::Terms;

/// What runs with a node. In a cluster that is put together from parts, the others are other programs' business.
const BESIDE_THE_NODE: [Optional; 2] = [Optional::PodNetwork, Optional::NetworkPolicy];

const SCHEDULER: Needs = Needs {
    lease: scheduler::NAME,
    rights: &["list nodes", "list pods", "watch pods", "create pods/binding"],
    role: "system:kube-scheduler",
};
const CONTROLLERS: Needs = Needs {
    lease: controllers::NAME,
    rights: &["list serviceaccounts", "create serviceaccounts", "watch pods", "create pods", "create replicasets.apps"],
    role: "cluster-admin",
};

#[derive(Subcommand)]
pub enum Run {
    /// In place of kube-scheduler
    Scheduler(Cluster),
    /// In place of kube-controller-manager
    Controllers(Controllers),
    /// In place of the kubelet and a CNI plugin
    Node(Box<NodeFlags>),
    /// In place of kube-proxy
    Proxy(Proxy),
}

#[derive(Args)]
pub struct Cluster {
    /// The API server, and who this part is there
    #[arg(long, value_name = "FILE")]
    kubeconfig: PathBuf,
}

#[derive(Args)]
pub struct Pods {
    /// The addresses of all the cluster's pods
    #[arg(long, value_name = "CIDR", default_value = cli::POD_CIDR, value_parser = |text: &str| cli::range(text, 24))]
    pod_cidr: Ipv4Net,
}

#[derive(Args)]
pub struct Controllers {
    #[command(flatten)]
    cluster: Cluster,
    #[command(flatten)]
    pods: Pods,
    /// A node that is silent for this long is marked as not ready, and its pods leave their Services
    #[arg(long, value_name = "TIME", default_value = cli::GRACE, value_parser = |text: &str| cli::duration(text, 5))]
    node_monitor_grace_period: SignedDuration,
}

#[derive(Args)]
pub struct NodeFlags {
    #[command(flatten)]
    cluster: Cluster,
    #[command(flatten)]
    pods: Pods,
    #[command(flatten)]
    machine: Machine,
    #[command(flatten, next_help_heading = "Network")]
    network: network::Flags,
}

#[derive(Args)]
pub struct Proxy {
    #[command(flatten)]
    cluster: Cluster,
    #[command(flatten)]
    pods: Pods,
    /// The name of this machine's node [default: the host's name]
    #[arg(long, value_name = "NAME", value_parser = cli::node_name)]
    node_name: Option<String>,
    /// Open node ports on this address alone
    #[arg(long, value_name = "IP", default_value_t = Ipv4Addr::UNSPECIFIED)]
    bind_address: Ipv4Addr,
}

pub fn run(command: &Run) -> Result<()> {
    match command {
        Run::Scheduler(cluster) => foreground::run(async || start_scheduler(cluster).await),
        Run::Controllers(flags) => foreground::run(async || start_controllers(flags).await),
        Run::Node(flags) => foreground::run_in(&flags.machine.location, async |data| start_node(flags, data).await),
        Run::Proxy(flags) => foreground::run(async || start_proxy(flags).await),
    }
}

impl Cluster {
    fn config(&self) -> Result<Config> {
        Ok(Config::from_kubeconfig_files(&[&self.kubeconfig], None)?)
    }

    /// `agent` is the name of upstream's program.
    fn connect(&self, agent: &str) -> Result<Arc<Api>> {
        let client = Clientset::new(self.config()?.user_agent(agent).no_rate_limit())?;
        let candidate = format!("{}_{}", coracle_node::host_name(), coracle_ambient::Random::system().uid());
        Ok(Api::over(client, candidate))
    }

    /// In PEM.
    fn authority(&self) -> Result<String> {
        let pem = self.config()?.authorities_pem();
        pem.with_context(|| format!("{:?} must name the cluster's certificate-authority", self.kubeconfig))
    }
}

fn running(greeting: String, part: Part) -> Running {
    Running { greeting, parts: vec![part], node: None, outdated: None }
}

async fn start_scheduler(cluster: &Cluster) -> Result<Running> {
    let api = cluster.connect(scheduler::NAME)?;
    SCHEDULER.check(api.informers.clientset(), &cluster.kubeconfig).await?;
    let part = scheduler::start(&api).await?;
    Ok(running(await_election(&api, scheduler::NAME).await?, part))
}

async fn start_controllers(flags: &Controllers) -> Result<Running> {
    let config = coracle_controllers::Config {
        root_ca: flags.cluster.authority()?,
        signer: None,
        pod_cidr: flags.pods.pod_cidr,
        node_grace: flags.node_monitor_grace_period,
    };
    let api = flags.cluster.connect(controllers::NAME)?;
    CONTROLLERS.check(api.informers.clientset(), &flags.cluster.kubeconfig).await?;
    let (greeting, part) =
        tokio::try_join!(biased; await_election(&api, controllers::NAME), controllers::start(&api, config))?;
    Ok(running(greeting, part))
}

/// Returns when this process does the work of `name`, or another holds its lease, and says which.
async fn await_election(api: &Api, name: &str) -> Result<String> {
    let leases = api.informers.namespace("kube-system").fields(&format!("metadata.name={name}")).informer::<Lease>();
    leases.wait_for_sync().await.with_context(|| format!("cannot read the lease kube-system/{name}"))?;
    let rival = |lease: Option<&Lease>| {
        let holder = lease?.spec.as_ref()?.holder_identity.clone();
        holder.filter(|holder| !holder.is_empty() && Some(holder) != api.candidate.as_ref())
    };
    let (key, mut has_led) = (Key::new("kube-system", name), api.has_led.subscribe());
    Ok(tokio::select! {
        biased;
        _ = has_led.wait_for(|has_led| *has_led) => format!("as the {name}"),
        lease = leases.wait_until(&key, |lease| rival(lease).is_some()) => {
            format!("to take over as the {name} from {:?}", rival(lease.as_deref()).unwrap_or_default())
        }
    })
}

async fn start_proxy(Proxy { cluster, pods, node_name, bind_address }: &Proxy) -> Result<Running> {
    coracle_network::preflight()?;
    let name = settings::node_name(None, node_name.clone(), coracle_node::host_name())?;
    let api = cluster.connect("kube-proxy")?;
    let (node, guard) = pods.guard(&api, &name).await?;
    if node.is_none() {
        tracing::warn!("there is no node {name} yet, so no endpoint counts as local; is --node-name right?");
    }
    // Such a name belongs to the network namespace, as the rules do, and is freed however the process ends.
    let claim = SocketAddr::from_abstract_name("coracle-proxy").and_then(|name| UnixDatagram::bind_addr(&name));
    let claim = claim.context("another `coracle run proxy` seems to run on this machine")?;
    let mut part = coracle_network::start_proxy(&name, *bind_address, pods.pod_cidr, &api.informers).await?;
    part.1.spawn(std::future::pending::<()>().map(move |()| drop(claim)));
    Ok(Running { greeting: format!("as the proxy of {name}"), parts: vec![part, guard], node: None, outdated: None })
}

async fn start_node(flags: &NodeFlags, data: &mut DataDir) -> Result<Running> {
    let NodeFlags { cluster, pods, machine, network } = flags;
    node::preflight(machine)?;
    data.ensure_not_joined()?;
    data.ensure_no_cluster()?;
    let recorded = Settings::read(&data.settings())?.and_then(|settings| settings.node_name);
    let name = settings::node_name(recorded, machine.node_name.clone(), coracle_node::host_name())?;
    let claim = node::Claim::new(machine, name.clone(), "run the node on another machine")?;
    let (api, authority) = (cluster.connect("kubelet")?, cluster.authority()?);
    let (_, guard) = pods.guard(&api, &name).await?;

    let all = <Optional as clap::ValueEnum>::value_variants().iter().copied();
    let terms = Terms {
        pod_cidr: pods.pod_cidr,
        service_cidr: cli::SERVICE_CIDR.parse()?,
        cluster_dns: Some(match network.cluster_dns {
            Some(given) => given,
            None => tenth_cluster_ip(&api).await?,
        }),
        cluster_domain: network.cluster_domain.clone(),
        direct_routes: !network.no_direct_routes,
        grace: cli::GRACE.parse()?,
        disabled: all.filter(|part| !BESIDE_THE_NODE.contains(part) || machine.disable.contains(part)).collect(),
    };
    if terms.has_network_parts() {
        coracle_network::preflight()?;
    }
    data.create()?;
    data.announce(None)?;
    Settings::of_node(&terms, &name).record(&data.settings())?;

    let (address, following) = address::follow(machine)?;
    let (own, current) = (name.clone(), address.clone());
    let subject = move || Subject::Server { name: own.clone(), hosts: vec![own.clone(), current.borrow().to_string()] };
    // Nobody vouches for it, as for a kubelet's.
    let certificate = Leaf::new(&Arc::new(Authority::generate()?), api.clock, subject);
    let tls = ServerConfig::new(certificate, &authority, api.clock)?;
    let warming = claim.warm_up(&terms);
    let wiring = Wiring { api: api.clone(), is_server: false, machine: machine.clone(), terms, address };
    let (node, mut parts) = node::start(&wiring, warming, tls).await?;
    parts.extend([following, guard]);
    Ok(Running { greeting: format!("as the node {name}"), parts, node: Some(node), outdated: None })
}

impl Pods {
    /// With a wrong range, pods would run and their packets would go astray. Returns the node if it is there, and a part that
    /// fails if it is given such a range later.
    async fn guard(&self, api: &Api, name: &str) -> Result<(Option<Arc<Node>>, Part)> {
        let (whole, key) = (self.pod_cidr, Key::new("", name));
        let fault = move |node: Option<&Node>| {
            let (name, spec) = (node?.metadata.name.as_ref()?, node?.spec.as_ref()?);
            let mut ranges = spec.pod_cidr.iter().chain(spec.pod_cidrs.iter().flatten());
            let own = ranges.find_map(|range| range.parse::<Ipv4Net>().ok()).filter(|own| !whole.contains(own))?;
            Some(format!(
                "the node {name} has the pod range {own}, which is outside {whole}; give the cluster's range as --pod-cidr"
            ))
        };
        let informer = follow::<Node>(api, &key).await?;
        let node = informer.lister().get(&key);
        if let Some(fault) = fault(node.as_deref()) {
            bail!(fault);
        }
        let task = async move {
            let node = informer.wait_until(&key, |node| fault(node).is_some()).await;
            tracing::error!("{}", fault(node.as_deref()).unwrap_or_default());
        };
        Ok((node, ("check of the pod range", JoinSet::from_iter([task]))))
    }
}

/// Where clusters have their name server by custom. The API server has the first.
async fn tenth_cluster_ip(api: &Api) -> Result<Ipv4Addr> {
    let key = Key::new("default", "kubernetes");
    let service = follow::<Service>(api, &key).await?.lister().get(&key);
    let first = service.and_then(|service| service.spec.as_ref()?.cluster_ip.as_ref()?.parse::<Ipv4Addr>().ok());
    let tenth = first.and_then(|first| first.to_bits().checked_add(9)).map(Ipv4Addr::from_bits);
    tenth.context("the Service default/kubernetes has no IPv4 address; give --cluster-dns")
}

/// Unlike a get, this waits for a server that is away.
async fn follow<K: Object<DynamicType = ()>>(api: &Api, key: &Key) -> Result<Informer<K>> {
    let informer = api.informers.namespace(key.namespace()).fields(&format!("metadata.name={}", key.name())).informer();
    informer.wait_for_sync().await?;
    Ok(informer)
}
