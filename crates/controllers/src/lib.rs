//! Internal to Coracle: the built-in controllers. Its API may change in any release.
//!
//! Each controller is two functions. `start` says which caches it reads, and which keys an event
//! touches. `plan` is pure: from cached objects and the time it makes a plan of writes. The
//! [`engine`] carries out every controller's plans.

mod autoscaler;
mod cron_job;
mod daemon_set;
mod deployment;
mod disruption;
mod endpoints;
mod engine;
mod garbage;
mod history;
mod identity;
mod inventory;
mod job;
mod memory;
mod namespace;
mod namespace_defaults;
mod node;
mod object;
mod ownership;
mod pod_cidr;
mod pod_collector;
mod pods;
mod quota;
mod replica_set;
mod stateful_set;
mod storage;
mod versions;
#[cfg(test)]
mod world;

use coracle_ambient::{Clock, Random};
use coracle_client::{Clientset, InformerFactory, Result};
use futures::future::{BoxFuture, FutureExt};
use ipnet::Ipv4Net;
use tokio::task::JoinSet;

use self::engine::Engine;

#[derive(Clone, Debug)]
pub struct Config {
    /// The cluster's certificate authority in PEM, which every namespace gets as `kube-root-ca.crt`.
    pub root_ca: String,
    /// What signs certificate requests. Without it they are left to another signer.
    pub signer: Option<std::sync::Arc<coracle_tls::Authority>>,
    /// The range of pod addresses, of which each node gets a /24.
    pub pod_cidr: Ipv4Net,
    /// How long a node may be silent. It renews its lease five times in that time.
    pub node_grace: jiff::SignedDuration,
}

/// The user that the shared informers act as.
pub const MANAGER: &str = "system:kube-controller-manager";

/// The user that a controller with this service account acts as.
pub fn user(account: &str) -> String {
    format!("system:serviceaccount:kube-system:{account}")
}

/// Starts every controller, and returns once their caches are synced. Dropping the set ends them.
///
/// `connect` gives the client of a service account in `kube-system`, such as `deployment-controller`. Each controller
/// has its own, and needs only the role `system:controller:NAME`. The informers must be able to list everything.
///
/// Garbage collection, namespace deletion and quotas follow every kind. They are not waited for, so that one broken API
/// group does not hold up the rest. Listing every kind takes as long as all else, and begins when `urgent` has ended.
pub async fn start(
    config: Config,
    connect: &(dyn Fn(&str) -> Clientset + Sync),
    informers: &InformerFactory,
    clock: Clock,
    random: Random,
    urgent: BoxFuture<'static, ()>,
) -> Result<JoinSet<()>> {
    let mut engine = Engine::new(connect, informers, clock, random);
    namespace_defaults::start(&mut engine, config.root_ca.clone());
    pod_cidr::start(&mut engine, config.pod_cidr);
    node::start(&mut engine, config.node_grace);
    deployment::start(&mut engine);
    replica_set::start(&mut engine);
    stateful_set::start(&mut engine);
    daemon_set::start(&mut engine);
    job::start(&mut engine);
    cron_job::start(&mut engine);
    disruption::start(&mut engine);
    pod_collector::start(&mut engine);
    endpoints::start(&mut engine);
    identity::start(&mut engine, config.root_ca, config.signer);
    storage::start(&mut engine);
    autoscaler::start(&mut engine);

    let inventory = inventory::Inventory::default();
    let listeners = [garbage::start, namespace::start, quota::start].map(|start| start(&mut engine, &inventory));
    let mut tasks = engine.synced().await?;
    let client = informers.clientset().clone();
    tasks.spawn(urgent.then(|()| inventory.follow(client, listeners.into())));
    Ok(tasks)
}
