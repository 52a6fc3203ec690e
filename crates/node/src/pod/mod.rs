//! Runs the pods that are bound to this node, each by a worker of its own, so that none waits for another.
//!
//! A worker goes round: look at the runtime ([`observed`]), decide ([`plan`], [`status`]), act ([`steps`], [`jobs`]).

pub mod action;
mod admission;
mod config;
mod events;
pub mod files;
mod jobs;
mod leftovers;
mod memory;
pub mod observed;
mod plan;
mod probe;
mod pull;
mod services;
pub mod situation;
mod sources;
mod status;
mod steps;
#[cfg(test)]
mod tests;
mod unsupported;
pub mod usage;
mod worker;

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::path::Path;
use std::pin::pin;
use std::sync::Arc;

use coracle_ambient::Clock;
use coracle_api::pod::Resources;
use coracle_client::{Clientset, EventRecorder, Index, Informer, InformerFactory, Key, WorkQueue};
use futures::StreamExt;
use k8s_openapi::api::core::v1::{Node, Pod};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::task::JoinSet;

use self::admission::Admission;
use self::files::Files;
use self::observed::Observed;
use self::services::Services;
use self::sources::Watches;
use self::worker::{Latest, Worker};
use crate::capacity::Capacity;
use crate::cgroup::{self, Cgroups};
use crate::storage::Storage;
use crate::turns::Turns;
use crate::{BeforeStart, BeforeStop, ClusterDns, Config, Runtime, host};

/// Pods of this priority or more keep the cluster itself running.
pub const CRITICAL_PRIORITY: i32 = 2_000_000_000;
/// The seconds that a container gets when its pod has none left to give.
pub const LAST_GRACE: i64 = 2;

/// What the pure parts need to know about the node.
pub struct Facts {
    pub address: watch::Receiver<Ipv4Addr>,
    pub cluster_dns: Option<ClusterDns>,
    /// The runtime's name.
    pub runtime: String,
    pub has_own_pause: bool,
    pub has_unified_cgroups: bool,
    pub memory: i64,
    pub allocatable: Resources,
}

impl Facts {
    pub fn address(&self) -> String {
        self.address.borrow().to_string()
    }
}

/// What all workers share.
pub struct Context {
    facts: Facts,
    runtime: Arc<Runtime>,
    client: Clientset,
    recorder: EventRecorder,
    clock: Clock,
    admission: Admission,
    cgroups: Cgroups,
    /// By image.
    pulls: Turns,
    services: Services,
    storage: Arc<Storage>,
    watches: Arc<Watches>,
    before_start: Option<BeforeStart>,
    before_stop: Option<BeforeStop>,
}

/// What the node may demand of a pod. Either way, its containers and logs are removed once it has ended.
#[derive(Clone)]
pub enum Order {
    Evict(String),
    Shed,
}

/// A pod on this node, as its worker last saw it.
pub struct Resident {
    pub pod: Arc<Pod>,
    pub observed: Observed,
    pub files: Files,
    /// It has been evicted.
    pub is_leaving: bool,
}

impl Resident {
    pub fn images(&self) -> impl Iterator<Item = String> {
        let ordinary = self.pod.spec.iter().flat_map(situation::containers).map(|(it, _)| it.image.clone());
        ordinary.chain(self.pod.spec.iter().flat_map(situation::debuggers).map(|it| it.image)).flatten()
    }
}

struct Handle {
    latest: watch::Sender<Latest>,
    observed: watch::Receiver<Observed>,
}

pub struct Pods {
    context: Arc<Context>,
    informer: Informer<Pod>,
    by_uid: Index<Pod>,
    /// By uid.
    workers: Mutex<BTreeMap<String, Handle>>,
}

impl Pods {
    pub fn new(
        config: &Config,
        capacity: &Capacity,
        runtime: Arc<Runtime>,
        storage: Arc<Storage>,
        node: Informer<Node>,
        client: &Clientset,
        clock: Clock,
    ) -> Self {
        let informer = InformerFactory::new(client).fields(&format!("spec.nodeName={}", config.name)).informer::<Pod>();
        let by_uid = informer.index("uid", |pod| pod.metadata.uid.iter().cloned().collect());
        let cgroups = Cgroups::new(Path::new(cgroup::MOUNT), runtime.uses_systemd, capacity.enforced);
        let context = Context {
            facts: Facts {
                address: config.address.clone(),
                cluster_dns: config.cluster_dns.clone(),
                runtime: runtime.name.clone(),
                has_own_pause: runtime.config.cri_endpoint.is_none(),
                has_unified_cgroups: cgroups.is_unified,
                memory: host::memory_bytes(),
                allocatable: capacity.allocatable.clone(),
            },
            admission: Admission {
                key: Key::new("", &config.name),
                node,
                pods: informer.lister().clone(),
                unsafe_sysctls: config.limits.unsafe_sysctls.clone(),
                admitted: Mutex::default(),
            },
            cgroups,
            recorder: EventRecorder::new(client, "kubelet", Some(&config.name)),
            pulls: Turns::default(),
            services: Services::new(client),
            watches: Watches::new(client),
            before_start: config.before_start.clone(),
            before_stop: config.before_stop.clone(),
            client: client.clone(),
            runtime,
            storage,
            clock,
        };
        Self { context: Arc::new(context), informer, by_uid, workers: Mutex::default() }
    }

    pub fn residents(&self) -> Vec<Resident> {
        let resident = |Handle { latest, observed }: &Handle| {
            let Latest { pod, order, .. } = &*latest.borrow();
            let (files, is_leaving) = (Files::new(&self.context.runtime.config.data_dir, pod), order.is_some());
            Resident { pod: pod.clone(), observed: observed.borrow().clone(), files, is_leaving }
        };
        self.workers.lock().values().map(resident).collect()
    }

    /// Only the first order counts.
    pub fn order(&self, pod: &Pod, order: Order) {
        if let Some(worker) = self.workers.lock().get(uid(pod)).filter(|it| it.latest.borrow().order.is_none()) {
            worker.latest.send_modify(|latest| latest.order = Some(order));
        }
    }

    pub async fn wait_for_sync(&self) -> coracle_client::Result<()> {
        self.informer.wait_for_sync().await
    }

    /// A pod, and what its worker sees of it from now on.
    pub async fn find(&self, key: &Key) -> Option<(Arc<Pod>, watch::Receiver<Observed>)> {
        let pod = self.informer.lister().get(key)?;
        let mut observed = self.workers.lock().get(pod.metadata.uid.as_ref()?)?.observed.clone();
        // A worker that has only just started has not looked yet.
        observed.changed().await.ok()?;
        Some((pod, observed))
    }

    /// Must not be called before the pods are known, or all would be taken for deleted.
    pub async fn run(&self) {
        let (queue, mut workers) = (WorkQueue::new(), JoinSet::new());
        let changed = queue.clone();
        let _subscription = self.informer.subscribe(move |event| changed.add(uid(event.object()).to_owned()));
        let mut leftovers = pin!(leftovers::watch(&self.context.runtime));
        loop {
            tokio::select! {
                biased;
                Some(ended) = workers.join_next() => match ended {
                    Ok(uid) => drop(self.workers.lock().remove(&uid)),
                    Err(error) => return tracing::error!(%error, "a pod's worker failed"),
                },
                Some(uid) = queue.next() => match self.by_uid.get(&uid).pop() {
                    Some(pod) => self.deliver(pod, false, &mut workers),
                    None => self.workers.lock().get(&*uid).iter().for_each(|it| it.latest.send_modify(|it| it.gone = true)),
                },
                Some(pod) = leftovers.next() => {
                    if self.by_uid.get(uid(&pod)).is_empty() && !self.workers.lock().contains_key(uid(&pod)) {
                        self.deliver(Arc::new(pod), true, &mut workers);
                    }
                }
            }
        }
    }

    fn deliver(&self, pod: Arc<Pod>, gone: bool, tasks: &mut JoinSet<String>) {
        let (uid, mut workers) = (uid(&pod).to_owned(), self.workers.lock());
        if let Some(worker) = workers.get(&uid) {
            return worker.latest.send_modify(|latest| (latest.pod, latest.gone) = (pod, gone));
        }
        let latest = Latest { pod, gone, order: None };
        let ((latest, inbox), (outbox, observed)) = (watch::channel(latest), watch::channel(Observed::default()));
        let worker = Worker::new(self.context.clone(), inbox, outbox);
        workers.insert(uid.clone(), Handle { latest, observed });
        tasks.spawn(async move {
            worker.run().await;
            uid
        });
    }
}

fn uid(pod: &Pod) -> &str {
    pod.metadata.uid.as_deref().unwrap_or_default()
}

/// Such a pod is never evicted, nor kept out by pressure.
pub fn is_critical(pod: &Pod) -> bool {
    pod.spec.as_ref().and_then(|spec| spec.priority).is_some_and(|priority| priority >= CRITICAL_PRIORITY)
}
