//! The node.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use clap::{Args, value_parser};
use coracle_ambient::Clock;
use coracle_api::quantity::Quantity;
use coracle_api::well_known::NOT_READY;
use coracle_client::{Clientset, Key};
use coracle_node::{Limits, Runtime, RuntimeConfig};
use coracle_tls::ServerConfig;
use k8s_openapi::api::core::v1::Node;
use tokio::net::TcpListener;
use tokio::task::JoinHandle;

use super::{Optional, Part, Wiring, network, storage};
use crate::address;
use crate::cli::Machine;
use crate::terms::Terms;

pub const PORT: u16 = 10250;
/// How long other nodes get to stop sending connections to the pods of one that is shutting down.
const DRAIN: Duration = Duration::from_millis(500);

#[derive(Args, Clone)]
#[group(id = "node")]
pub struct Flags {
    /// How many pods this node takes
    #[arg(long, value_name = "COUNT", default_value_t = 110, value_parser = value_parser!(u16).range(1..=250))]
    max_pods: u16,
    /// What is kept back from pods for the host's own programs, of cpu, memory and ephemeral-storage
    #[arg(long, value_name = "RESOURCE=AMOUNT,...", value_delimiter = ',', value_parser = reservation)]
    reserved: Vec<(String, Quantity)>,
    /// Evict pods while less memory is available; 0 never does
    #[arg(long, value_name = "AMOUNT", default_value = "100Mi", value_parser = amount)]
    evict_below_memory: Quantity,
    /// Evict pods while less disk is free; 0 never does
    #[arg(long, value_name = "AMOUNT", default_value = "1Gi", value_parser = amount)]
    evict_below_disk: Quantity,
    /// Remove unused images while less disk is free; 0 never does
    #[arg(long, value_name = "AMOUNT", default_value = "2Gi", value_parser = amount)]
    collect_below_disk: Quantity,
    /// Rotate a container's log once it is larger
    #[arg(long, value_name = "AMOUNT", default_value = "10Mi", value_parser = amount)]
    container_log_max_size: Quantity,
    /// How many files a container's log may have
    #[arg(long, value_name = "COUNT", default_value_t = 5, value_parser = value_parser!(u16).range(2..))]
    container_log_max_files: u16,
    /// Sysctls that pods may set beside the safe ones; a name may end in *
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    allowed_unsafe_sysctls: Vec<String>,
}

impl Flags {
    pub fn limits(&self) -> Limits {
        Limits {
            max_pods: self.max_pods,
            reserved: self.reserved.iter().cloned().collect(),
            evict_below_memory: self.evict_below_memory.value(),
            evict_below_disk: self.evict_below_disk.value(),
            collect_below_disk: self.collect_below_disk.value(),
            log_size: self.container_log_max_size.value(),
            log_files: self.container_log_max_files,
            unsafe_sysctls: self.allowed_unsafe_sysctls.clone(),
        }
    }
}

fn amount(text: &str) -> Result<Quantity, &'static str> {
    let amount = text.trim().parse().ok().filter(|amount: &Quantity| !amount.is_negative());
    amount.ok_or("expected an amount such as 500Mi or 2Gi, and no percentage")
}

fn reservation(text: &str) -> Result<(String, Quantity), &'static str> {
    match text.trim().split_once('=') {
        Some((name @ ("cpu" | "memory" | "ephemeral-storage"), text)) => Ok((name.into(), amount(text)?)),
        _ => Err("expected cpu, memory or ephemeral-storage with an amount, such as cpu=500m,memory=1Gi"),
    }
}

/// Checks that this host can run pods. Changes nothing.
pub fn preflight(flags: &Machine) -> Result<()> {
    Ok(coracle_node::preflight(&flags.runtime()?)?)
}

/// What the node needs of this machine.
pub struct Claim {
    name: String,
    runtime: RuntimeConfig,
    listener: TcpListener,
}

/// A claim whose container runtime is starting.
pub struct Warming(Claim, JoinHandle<Result<Runtime, coracle_node::Error>>);

impl Claim {
    /// `alternative` is what the user could do if another node has this machine.
    pub fn new(flags: &Machine, name: String, alternative: &str) -> Result<Self> {
        let listener = address::listen(flags.bind_address, PORT, alternative)?;
        Ok(Self { name, runtime: flags.runtime()?, listener })
    }

    pub fn warm_up(mut self, terms: &Terms) -> Warming {
        self.runtime.has_own_network = terms.runs(Optional::PodNetwork);
        let runtime = tokio::spawn(Runtime::start(self.runtime.clone()));
        Warming(self, runtime)
    }
}

impl Warming {
    pub fn name(&self) -> &str {
        &self.0.name
    }
}

pub struct Running {
    pub part: Part,
    name: String,
    runtime: RuntimeConfig,
    client: Clientset,
}

impl Running {
    pub async fn stop_pods(mut self) -> Result<()> {
        self.part.1.shutdown().await;
        match coracle_node::announce_shutdown(&self.client, &self.name, Clock::system()).await {
            Ok(()) => tokio::time::sleep(DRAIN).await,
            Err(error) => tracing::warn!(%error, "cannot tell the cluster that this node is shutting down"),
        }
        Ok(coracle_node::stop_pods(&self.runtime).await?)
    }
}

/// Starts the node and the parts beside it, and returns when it can run a pod.
pub async fn start(wiring: &Wiring, warming: Warming, tls: Arc<ServerConfig>) -> Result<(Running, Vec<Part>)> {
    let Warming(Claim { name, runtime, listener }, starting) = warming;
    let (network, storage) = tokio::try_join!(biased; network::start(wiring, &name), storage::start(wiring, &name))?;
    let client = wiring.api.client(&format!("system:node:{name}"), "kubelet")?;
    let config = coracle_node::Config {
        name: name.clone(),
        address: wiring.address.clone(),
        cluster_dns: network.cluster_dns,
        before_start: network.before_start,
        before_stop: network.before_stop,
        awaits_range: wiring.terms.runs(Optional::Controllers),
        limits: wiring.machine.node.limits(),
        heartbeat: wiring.terms.grace.unsigned_abs() / 5,
        pod_mtu: coracle_network::pod_mtu(*wiring.address.borrow()),
    };
    let tasks = coracle_node::start(config, starting.await??, client.clone(), wiring.api.clock, listener, tls).await?;
    if wiring.terms.runs(Optional::Controllers) && runtime.has_own_network {
        let key = Key::new("", &name);
        wiring.api.informers.informer::<Node>().wait_until(&key, |node| node.is_some_and(is_known_as_ready)).await;
    }
    Ok((Running { part: ("node", tasks), name, runtime, client }, network.parts.into_iter().chain(storage).collect()))
}

/// Whether the scheduler will consider the node: the controllers lift its taint a moment after it turns Ready.
fn is_known_as_ready(node: &Node) -> bool {
    let mut taints = node.spec.iter().flat_map(|spec| spec.taints.iter().flatten());
    !taints.any(|taint| taint.key == NOT_READY && taint.effect == "NoSchedule")
}
