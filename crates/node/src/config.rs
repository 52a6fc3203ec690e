//! What a node is started with.

use std::net::Ipv4Addr;
use std::sync::Arc;

use coracle_api::pod::Resources;
use futures::future::BoxFuture;
use k8s_openapi::api::core::v1::Pod;
use tokio::sync::watch;

#[derive(Clone)]
pub struct Config {
    pub name: String,
    /// Where the API server reaches this node. The Node's addresses and every pod's `hostIP` follow it.
    pub address: watch::Receiver<Ipv4Addr>,
    /// Without it, every pod gets the host's resolver.
    pub cluster_dns: Option<ClusterDns>,
    pub before_start: Option<BeforeStart>,
    pub before_stop: Option<BeforeStop>,
    /// Whether the start waits until the node has its range of pod addresses, which is right if it is sure to come.
    pub awaits_range: bool,
    pub limits: Limits,
    /// The time between two renewals of its lease.
    pub heartbeat: std::time::Duration,
    pub pod_mtu: u32,
}

#[derive(Clone, Debug)]
pub struct ClusterDns {
    pub address: Ipv4Addr,
    /// Such as `cluster.local`.
    pub domain: String,
}

/// Awaited before the first container starts in a new sandbox that has an address of its own, which the pod's status
/// may not show yet. No container starts until it has returned: after ten seconds it is dropped and called again.
pub type BeforeStart = Arc<dyn Fn(Arc<Pod>, Ipv4Addr) -> BoxFuture<'static, ()> + Send + Sync>;

/// Awaited for each container of a pod that is being deleted, between its preStop hook and its stop signal. It is
/// dropped after a second, or after half of the grace that is left.
pub type BeforeStop = Arc<dyn Fn(Arc<Pod>) -> BoxFuture<'static, ()> + Send + Sync>;

/// What pods may take of the host. Amounts are in bytes.
#[derive(Clone, Debug, Default)]
pub struct Limits {
    pub max_pods: u16,
    /// Kept back from pods, for the host's own programs.
    pub reserved: Resources,
    pub evict_below_memory: i64,
    pub evict_below_disk: i64,
    pub collect_below_disk: i64,
    /// A container's log is rotated once it is larger.
    pub log_size: i64,
    /// How many files a container's log may have, with the current one.
    pub log_files: u16,
    /// Names, or prefixes that end in `*`, that pods may set beside the safe ones.
    pub unsafe_sysctls: Vec<String>,
}
