//! Nodes that run nothing, and tell the API server what real ones would.

mod addresses;
mod life;
mod node;
mod pods;
mod settings;
mod status;

use std::collections::HashMap;
use std::fmt;
use std::hash::Hash;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use coracle_ambient::Clock;
use coracle_api::placement::is_simulated;
use coracle_client::{Clientset, DeleteOptions, Index, Informer, InformerFactory, Key, Result, WorkQueue};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::{Node, Pod};
use parking_lot::Mutex;
use tokio::task::JoinSet;

use self::addresses::Addresses;
pub use self::life::Fate;
use self::life::Life;
pub use self::settings::{NodeShape, Timings};

const CONCURRENT_CALLS: usize = 128;
/// Enough for 5,000 nodes to keep their period while each write takes a second.
const CONCURRENT_HEARTBEATS: usize = 512;

type Chooser = Arc<dyn Fn(&Pod) -> Option<Fate> + Send + Sync>;

/// Any number of simulated nodes, which share their watches. Dropping this silences them all.
pub struct SimulatedNodes {
    fleet: Arc<Fleet>,
    _tasks: JoinSet<()>,
}

struct Fleet {
    client: Clientset,
    clock: Clock,
    timings: Timings,
    chooser: Mutex<Chooser>,
    nodes: Informer<Node>,
    pods: Informer<Pod>,
    by_node: Index<Pod>,
    /// Apart from the pods' queue, so that no number of pods holds up a lease.
    heartbeats: WorkQueue<String>,
    changed_pods: WorkQueue<Key>,
    is_beside_real_node: AtomicBool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// By a node's name: whether it reaches the server.
    in_touch: HashMap<String, bool>,
    lives: HashMap<Key, Life>,
    addresses: Addresses,
}

fn host(pod: &Pod) -> Option<&String> {
    pod.spec.as_ref()?.node_name.as_ref()
}

impl SimulatedNodes {
    /// Starts with no nodes. `client` must be able to write nodes, their leases and pods.
    pub async fn start(
        client: &Clientset,
        informers: &InformerFactory,
        clock: Clock,
        timings: Timings,
    ) -> Result<Self> {
        let (nodes, pods) = (informers.informer::<Node>(), informers.informer::<Pod>());
        tokio::try_join!(biased; nodes.wait_for_sync(), pods.wait_for_sync())?;
        let addresses = Addresses::without(pods.lister().list("").iter().filter_map(|pod| status::address(pod)));
        let fleet = Arc::new(Fleet {
            client: client.clone(),
            clock,
            timings,
            chooser: Mutex::new(Arc::new(|_| None)),
            is_beside_real_node: nodes.lister().list("").iter().any(|node| node::is_real(node)).into(),
            nodes,
            by_node: pods.index("spec.nodeName", |pod| Vec::from_iter(host(pod).cloned())),
            pods,
            heartbeats: WorkQueue::new(),
            changed_pods: WorkQueue::new(),
            state: Mutex::new(State { addresses, ..State::default() }),
        });
        let mut tasks = JoinSet::new();
        tasks.spawn(fleet.clone().keep_nodes());
        tasks.spawn(fleet.clone().keep_pods());
        Ok(Self { fleet, _tasks: tasks })
    }

    /// Registers a node that is ready. A simulated one of this name is taken over, with its pods.
    pub async fn add(&self, name: &str, shape: &NodeShape) -> Result<()> {
        self.fleet.register(name, shape).await?;
        self.fleet.state.lock().in_touch.insert(name.to_owned(), true);
        self.set_in_touch(name, true);
        Ok(())
    }

    /// Makes `simulated-0` and so on the only simulated nodes. They take turns at the zones, if any are given.
    pub async fn populate(&self, count: usize, shape: &NodeShape, zones: &[String]) -> Result<()> {
        let name = |number: usize| format!("simulated-{number}");
        let is_wanted = |own: &str| {
            let number = own.rsplit('-').next().and_then(|digits| digits.parse().ok());
            number.is_some_and(|number| number < count && name(number) == own)
        };
        for node in self.fleet.nodes.lister().list("").iter().filter(|node| is_simulated(node)) {
            if let Some(surplus) = node.metadata.name.as_deref().filter(|own| !is_wanted(own)) {
                self.remove(surplus).await?;
            }
        }
        let add = |number: usize| {
            let zone = number.checked_rem(zones.len()).map(|turn| &zones[turn]);
            let shape = zone.into_iter().fold(shape.clone(), NodeShape::zone);
            async move { self.add(&name(number), &shape).await }
        };
        stream::iter(0..count).map(add).buffered(CONCURRENT_CALLS).try_collect().await
    }

    /// Cuts a node off from the server, or joins it again. Its pods keep running meanwhile.
    ///
    /// # Panics
    /// If no node of this name was added.
    pub fn set_in_touch(&self, name: &str, in_touch: bool) {
        let known = self.fleet.state.lock().in_touch.get_mut(name).map(|own| *own = in_touch);
        assert!(known.is_some(), "there is no simulated node {name:?}");
        self.fleet.heartbeats.add(name.to_owned());
        self.fleet.by_node.get(name).iter().for_each(|pod| self.fleet.changed_pods.add(Key::of(&**pod)));
    }

    /// Takes a node away for good, and deletes it.
    pub async fn remove(&self, name: &str) -> Result<()> {
        self.fleet.state.lock().in_touch.remove(name);
        self.fleet.client.core_v1().nodes().delete(name, &DeleteOptions::default()).await.map(drop)
    }

    /// Taints the nodes from now on. That also happens by itself once a real node has registered.
    pub fn expect_real_node(&self) {
        self.fleet.expect_real_node();
    }

    /// Has `choose` asked each time that a pod's containers start. `None` leaves the pod its usual [`Fate`].
    pub fn choose_fates(&self, choose: impl Fn(&Pod) -> Option<Fate> + Send + Sync + 'static) {
        *self.fleet.chooser.lock() = Arc::new(choose);
    }

    /// Gives a running pod another fate, counted from now, until its containers start again. Returns whether it runs.
    pub fn befall(&self, pod: &Key, fate: Fate) -> bool {
        let now = self.fleet.clock.now();
        let runs = self.fleet.state.lock().lives.get_mut(pod).is_some_and(|life| life.befall(fate, now));
        self.fleet.changed_pods.add(pod.clone());
        runs
    }

    /// Ends a running pod's containers with exit code 1. Returns whether it ran.
    pub fn crash(&self, pod: &Key) -> bool {
        self.befall(pod, Fate::Exit(Duration::ZERO, 1))
    }

    /// Ends a running pod's containers with exit code 0. Returns whether it ran.
    pub fn finish(&self, pod: &Key) -> bool {
        self.befall(pod, Fate::Exit(Duration::ZERO, 0))
    }
}

impl Fleet {
    fn expect_real_node(&self) {
        if !self.is_beside_real_node.swap(true, Relaxed) {
            let mut names = Vec::from_iter(self.state.lock().in_touch.keys().cloned());
            names.sort_unstable();
            names.into_iter().for_each(|name| self.heartbeats.add(name));
        }
    }
}

/// Does `work` for each key of the queue, and again later if it fails for an object that still exists.
async fn drain<T, F>(queue: &WorkQueue<T>, at_once: usize, work: impl Fn(T) -> F)
where
    T: Clone + Eq + Hash + Send + Sync + 'static,
    F: Future<Output = Result<()>> + Send + 'static,
{
    let mut running = JoinSet::new();
    loop {
        tokio::select! {
            biased;
            Some(ended) = running.join_next() => ended.unwrap_or_else(|error| tracing::error!(%error, "a simulated node failed")),
            Some(key) = queue.next(), if running.len() < at_once => {
                let outcome = work((*key).clone());
                running.spawn(async move {
                    if outcome.await.is_err_and(|error| !error.is_not_found()) {
                        key.retry();
                    }
                });
            }
        }
    }
}

impl fmt::Debug for SimulatedNodes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SimulatedNodes").field("nodes", &self.fleet.state.lock().in_touch.len()).finish()
    }
}
