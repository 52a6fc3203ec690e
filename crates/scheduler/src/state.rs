//! The scheduler as a state machine.
//!
//! A pod takes up room on a node from the moment that it is decided, long before the cache shows it
//! bound. So decisions need not wait for binds, and a stale cache never overcommits a node.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use coracle_ambient::Random;
use coracle_api::pod;
use coracle_client::Key;
use k8s_openapi::api::core::v1::{Node, Pod};

use crate::cluster::{Cluster, PodInfo, Traits};
use crate::filters::Filters;
use crate::scores;

pub const SCHEDULED: &str = "PodScheduled";

#[derive(Debug)]
pub enum Decision {
    Bind {
        pod: Arc<Pod>,
        node: String,
    },
    /// No node fits, and the pod's condition does not yet say why.
    Explain {
        pod: Arc<Pod>,
        why: String,
    },
}

/// The highest priority goes first, and within one the earliest arrival.
type Turn = (Reverse<i32>, u64);

struct Tracked {
    info: Arc<PodInfo>,
    turn: Turn,
    place: Place,
}

#[derive(Clone, PartialEq)]
enum Place {
    /// In `Scheduler::queue`.
    Queued,
    /// In `Scheduler::parked`, until something changes that could help.
    Parked {
        why: String,
    },
    /// Counted on this node, to which it is being bound.
    Assumed(String),
    Bound(String),
}

pub struct Scheduler {
    name: String,
    random: Random,
    cluster: Cluster,
    pods: HashMap<Key, Tracked>,
    queue: BTreeMap<Turn, Key>,
    parked: BTreeMap<Turn, Key>,
    arrivals: u64,
    /// Where the last search stopped, so that every node of a large cluster gets its turn.
    last_examined: String,
}

impl Scheduler {
    pub fn new(name: String, random: Random) -> Self {
        let (cluster, pods, queue, parked) = Default::default();
        Self { name, random, cluster, pods, queue, parked, arrivals: 0, last_examined: String::new() }
    }

    pub fn observe_node(&mut self, name: &str, node: Option<&Node>) {
        if self.cluster.set_node(name, node.map(Traits::of)) {
            // Those that it does not help get an explanation that is true again.
            self.unpark(self.parked.values().cloned().collect());
        }
    }

    pub fn observe_pod(&mut self, key: &Key, pod: Option<Arc<Pod>>) {
        let old = self.take(key);
        if let Some(info) = pod.filter(|pod| !pod::is_terminal(pod)).map(|pod| Arc::new(PodInfo::new(pod))) {
            let same = old.as_ref().filter(|old| old.info.pod.metadata.uid == info.pod.metadata.uid);
            if let Some(place) = self.place_of(&info, same) {
                self.arrivals += 1;
                let turn = same.map_or((Reverse(info.spec().priority.unwrap_or(0)), self.arrivals), |old| old.turn);
                self.put(key, Tracked { info, turn, place });
            }
        }
        if let Some(old) = old {
            self.offer_room_of(key, &old);
        }
    }

    /// Where a pod belongs now; `None` if it is none of this scheduler's business.
    fn place_of(&self, info: &PodInfo, before: Option<&Tracked>) -> Option<Place> {
        let (pod, spec) = (&info.pod, info.spec());
        if let Some(node) = spec.node_name.clone().filter(|name| !name.is_empty()) {
            return Some(Place::Bound(node));
        }
        let is_due = spec.scheduler_name.as_deref().unwrap_or("default-scheduler") == self.name
            && spec.scheduling_gates.as_ref().is_none_or(Vec::is_empty)
            && pod.metadata.deletion_timestamp.is_none();
        match before.map(|before| (&before.place, &before.info.pod)) {
            Some((place @ Place::Assumed(_), _)) => Some(place.clone()),
            Some((place @ Place::Parked { why }, old)) if is_due && old.spec == pod.spec && says(pod, why) => {
                Some(place.clone())
            }
            _ => is_due.then_some(Place::Queued),
        }
    }

    /// A decision about this pod could not be carried out: it gives up its room, and queues again.
    pub fn retry(&mut self, key: &Key, uid: Option<&str>) {
        let is_pending =
            |it: &Tracked| it.info.pod.metadata.uid.as_deref() == uid && !matches!(it.place, Place::Bound(_));
        if self.pods.get(key).is_some_and(is_pending)
            && let Some(old) = self.take(key)
        {
            self.observe_pod(key, Some(old.info.pod.clone()));
            self.offer_room_of(key, &old);
        }
    }

    pub fn has_work(&self) -> bool {
        !self.queue.is_empty()
    }

    /// Places or parks the pod whose turn it is. Returns what must be written about that, if anything.
    pub fn decide(&mut self) -> Option<Decision> {
        let key = self.queue.values().next()?.clone();
        let tracked = self.take(&key)?;
        let pod = tracked.info.pod.clone();
        let (place, decision) = match self.choose(&tracked.info) {
            Ok(node) => (Place::Assumed(node.clone()), Some(Decision::Bind { pod, node })),
            Err(why) => {
                (Place::Parked { why: why.clone() }, (!says(&pod, &why)).then_some(Decision::Explain { pod, why }))
            }
        };
        self.put(&key, Tracked { place, ..tracked });
        decision
    }

    /// The best node, or why there is none.
    fn choose(&mut self, pod: &PodInfo) -> Result<String, String> {
        let (total, filters) = (self.cluster.len(), Filters::new(pod, &self.cluster));
        if total == 0 {
            return Err("no nodes available to schedule pods".to_owned());
        }
        let (mut fitting, mut objections) = (Vec::new(), BTreeMap::<_, usize>::new());
        for node in self.cluster.nodes_after(&self.last_examined) {
            match filters.objections(node) {
                none if none.is_empty() => fitting.push(node),
                reasons => reasons.into_iter().for_each(|reason| *objections.entry(reason).or_default() += 1),
            }
            if fitting.len() == enough_to_choose_from(total) {
                break;
            }
        }
        let Some(last) = fitting.last() else {
            let mut counts: Vec<_> = objections.iter().map(|(reason, count)| format!("{count} {reason}")).collect();
            counts.sort();
            return Err(format!("0/{total} nodes are available: {}.", counts.join(", ")));
        };
        last.name.clone_into(&mut self.last_examined);
        let best = scores::best(pod, &self.cluster, fitting);
        Ok(best[self.random.below(best.len() as u64) as usize].name.to_owned())
    }

    /// If a pod has left a node or shrunk, queues the parked pods that now fit there.
    fn offer_room_of(&mut self, key: &Key, old: &Tracked) {
        let (Place::Assumed(name) | Place::Bound(name)) = &old.place else { return };
        let Some(node) = self.cluster.node(name) else { return };
        if node.load.pods.get(key).is_some_and(|new| new.requests == old.info.requests) {
            return;
        }
        let fits = |key: &&Key| Filters::new(&self.pods[*key].info, &self.cluster).objections(node).is_empty();
        self.unpark(self.parked.values().filter(fits).cloned().collect());
    }

    fn unpark(&mut self, keys: Vec<Key>) {
        for key in keys {
            if let Some(tracked) = self.take(&key) {
                self.put(&key, Tracked { place: Place::Queued, ..tracked });
            }
        }
    }

    // These two alone move pods, so each is always in exactly the place that it names.

    fn put(&mut self, key: &Key, tracked: Tracked) {
        match &tracked.place {
            Place::Queued => drop(self.queue.insert(tracked.turn, key.clone())),
            Place::Parked { .. } => drop(self.parked.insert(tracked.turn, key.clone())),
            Place::Assumed(node) | Place::Bound(node) => {
                self.cluster.edit_load(node, |load| load.insert(key.clone(), tracked.info.clone()));
            }
        }
        self.pods.insert(key.clone(), tracked);
    }

    fn take(&mut self, key: &Key) -> Option<Tracked> {
        let tracked = self.pods.remove(key)?;
        match &tracked.place {
            Place::Queued => drop(self.queue.remove(&tracked.turn)),
            Place::Parked { .. } => drop(self.parked.remove(&tracked.turn)),
            Place::Assumed(node) | Place::Bound(node) => self.cluster.edit_load(node, |load| load.remove(key)),
        }
        Some(tracked)
    }
}

fn says(pod: &Pod, why: &str) -> bool {
    pod::condition(pod, SCHEDULED).is_some_and(|condition| condition.message.as_deref() == Some(why))
}

/// In a large cluster the best of a sample is as good as the best of all: from half of it down to a twentieth.
fn enough_to_choose_from(nodes: usize) -> usize {
    (nodes * 50_usize.saturating_sub(nodes / 125).max(5) / 100).max(100)
}
