//! Binds claims to volumes, and keeps the phases of both.
//!
//! A binding is two pointers, and the volume's is written first: that write is what decides between rival claims.
//! Each plan writes an object at most once, and the event of that write brings on the next step.

mod claim;
#[cfg(test)]
mod tests;
mod volume;

use std::sync::Arc;

use coracle_api::storage;
use coracle_client::{Event, Index, Key, Lister, WorkQueue};
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim, Pod};
use k8s_openapi::api::storage::v1::StorageClass;

use super::{claim_of, claims_of, users};
use crate::engine::{Controller, Engine, Operation, Plan};
use crate::object::Meta;
use crate::pods;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Task {
    Claim(Key),
    Volume(Key),
    /// Shares out the available volumes of a class. One plan does so for all its claims, or they would want the same.
    Match(String),
}

struct Caches {
    claims: Lister<PersistentVolumeClaim>,
    volumes: Lister<PersistentVolume>,
    classes: Lister<StorageClass>,
    /// By class.
    pending: Index<PersistentVolumeClaim>,
    /// By the volume that they name.
    naming: Index<PersistentVolumeClaim>,
    /// By the claim that they name.
    reserved: Index<PersistentVolume>,
    /// By class.
    available: Index<PersistentVolume>,
    users: Index<Pod>,
}

pub fn start(engine: &mut Engine) {
    let claims = engine.informers.informer::<PersistentVolumeClaim>();
    let volumes = engine.informers.informer::<PersistentVolume>();
    let (classes, pods) = (engine.informers.informer::<StorageClass>(), engine.informers.informer::<Pod>());
    let caches = Arc::new(Caches {
        claims: claims.lister().clone(),
        volumes: volumes.lister().clone(),
        classes: classes.lister().clone(),
        pending: claims.index("pending-class", |claim| Vec::from_iter(pending_class(claim).map(str::to_owned))),
        naming: claims.index("volume", |claim| Vec::from_iter(storage::volume_name(claim).map(str::to_owned))),
        reserved: volumes.index("claim", |volume| Vec::from_iter(claim_of(volume).map(|key| key.to_string()))),
        available: volumes.index("available-class", |it| Vec::from_iter(available_class(it).map(str::to_owned))),
        users: users(&pods),
    });

    let mut controller = Controller::new("persistent-volume-binder").reporting_as("persistentvolume-controller");
    let known = caches.clone();
    controller.watch(&claims, move |event, queue| known.claim_changed(event.object(), queue));
    let known = caches.clone();
    controller.watch(&volumes, move |event, queue| known.volume_changed(event, queue));
    let known = caches.clone();
    controller.watch(&classes, move |event, queue| {
        let name = event.object().name();
        queue.add(Task::Match(name.to_owned()));
        [name, ""].into_iter().for_each(|class| enqueue(&known.pending.get(class), queue));
    });
    controller.watch(&pods, |event, queue| {
        if let Event::Added(pod) = event {
            claims_of(pod).for_each(|claim| queue.add(Task::Claim(claim)));
        }
    });

    engine.run(controller, move |task, _| {
        let plan = match task {
            Task::Volume(key) => caches.plan_volume(key),
            Task::Claim(key) => caches.plan_claim(key),
            Task::Match(class) => caches.plan_match(class),
        };
        plan.unwrap_or_default()
    });
}

fn enqueue(claims: &[Arc<PersistentVolumeClaim>], queue: &WorkQueue<Task>) {
    claims.iter().for_each(|claim| queue.add(Task::Claim(Key::of(&**claim))));
}

impl Caches {
    fn claim_changed(&self, claim: &PersistentVolumeClaim, queue: &WorkQueue<Task>) {
        let key = Key::of(claim);
        self.reserved.get(&key.to_string()).iter().for_each(|volume| queue.add(Task::Volume(Key::of(&**volume))));
        pending_class(claim).into_iter().for_each(|class| queue.add(Task::Match(class.to_owned())));
        queue.add(Task::Claim(key));
    }

    fn volume_changed(&self, event: &Event<PersistentVolume>, queue: &WorkQueue<Task>) {
        let (before, after) = (event.before(), event.after());
        queue.add(Task::Volume(Key::of(&**event.object())));
        enqueue(&self.naming.get(event.object().name()), queue);
        event.versions().filter_map(|it| claim_of(it)).for_each(|claim| queue.add(Task::Claim(claim)));
        // A claim that has lost the volume that named it may take another.
        if let Some(class) = after.and_then(|it| available_class(it)).or(before.map(|it| storage::volume_class(it))) {
            queue.add(Task::Match(class.to_owned()));
        }
        // Those that were counting on this one may now need a provisioner.
        if let Some(class) = before.and_then(|it| available_class(it)) {
            enqueue(&self.pending.get(class), queue);
        }
    }

    fn plan_volume(&self, key: &Key) -> Option<Plan> {
        let volume = self.volumes.get(key)?;
        Some(volume::plan(&volume, claim_of(&volume).and_then(|claim| self.claims.get(&claim)).as_deref()))
    }

    fn plan_claim(&self, key: &Key) -> Option<Plan> {
        let claim = self.claims.get(key)?;
        let surroundings = claim::Surroundings {
            named: storage::volume_name(&claim).and_then(|name| self.volumes.get(&Key::new("", name))),
            reserved: self.reserved.get(&key.to_string()),
            available: pending_class(&claim).map(|class| self.available.get(class)).unwrap_or_default(),
            classes: self.classes.list(""),
            users: self.users.get(&key.to_string()),
        };
        Some(claim::plan(&claim, &surroundings))
    }

    fn plan_match(&self, class: &str) -> Option<Plan> {
        if self.classes.get(&Key::new("", class)).is_some_and(|class| storage::waits_for_consumer(&class)) {
            return None;
        }
        let is_awaited = |claim: &PersistentVolumeClaim| {
            self.reserved.get(&Key::of(claim).to_string()).iter().any(|volume| storage::awaits(volume, claim))
        };
        let claims = || self.pending.get(class).into_iter().filter(|it| !is_awaited(it)).collect();
        Some(share_out(self.available.get(class), claims))
    }
}

/// The class of a claim that would take any volume.
fn pending_class(claim: &PersistentVolumeClaim) -> Option<&str> {
    storage::volume_name(claim).is_none().then(|| storage::claim_class(claim).unwrap_or_default())
}

fn available_class(volume: &PersistentVolume) -> Option<&str> {
    storage::is_available(volume).then(|| storage::volume_class(volume))
}

/// The oldest claim chooses first.
fn share_out(
    mut volumes: Vec<Arc<PersistentVolume>>,
    claims: impl FnOnce() -> Vec<Arc<PersistentVolumeClaim>>,
) -> Plan {
    let mut claims = if volumes.is_empty() { Vec::new() } else { claims() };
    claims.sort_by_key(|claim| claim.created());
    let choose = |claim: &Arc<PersistentVolumeClaim>| {
        let best = storage::candidates(claim, &volumes).into_iter().next()?;
        volumes.retain(|volume| !Arc::ptr_eq(volume, &best));
        storage::reserve(&best, claim).as_ref().map(Operation::replace)
    };
    Plan::of(claims.iter().filter(|claim| !claim.is_deleting()).filter_map(choose)).resting_after(claims.len())
}

fn is_unscheduled(pod: &Pod) -> bool {
    pods::node(pod).is_none() && !coracle_api::pod::is_terminal(pod)
}
