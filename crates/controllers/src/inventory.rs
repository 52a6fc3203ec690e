//! The metadata of every object of every kind that discovery finds, for the controllers that span them all.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use coracle_client::{
    ApiResource, Catalog, Clientset, Event, GroupVersionResource, Index, Informer, InformerFactory, Metadata,
    ResourceExt, Subscription, WorkQueue,
};
use parking_lot::RwLock;
use tokio::sync::SetOnce;

use crate::engine::Cache;
use crate::object::Meta;

/// How long a kind that cannot be listed holds up work on the others: at the start, and later.
const PATIENCE: [Duration; 2] = [Duration::from_secs(30), Duration::from_secs(2)];
/// Between two readings of discovery, since a chart may bring hundreds of definitions.
const REST: Duration = Duration::from_millis(100);
const DEFINITIONS: &str = "customresourcedefinitions.apiextensions.k8s.io";
const API_SERVICES: &str = "apiservices.apiregistration.k8s.io";

pub struct Kind {
    pub api: ApiResource,
    /// Absent if the kind cannot be watched, or is too busy to be worth it.
    pub cached: Option<Cached>,
}

pub struct Cached {
    pub informer: Informer<Metadata>,
    /// By the uids of their owners.
    pub dependents: Index<Metadata>,
}

/// What the server served when it was last asked.
#[derive(Default)]
pub struct Kinds {
    pub all: Vec<Arc<Kind>>,
    /// Group versions that did not answer.
    pub unavailable: Vec<String>,
    /// How many changes to definitions had been seen when it was asked.
    changes: u64,
}

impl Kinds {
    pub fn cached(&self) -> impl Iterator<Item = (&ApiResource, &Cached)> {
        self.all.iter().filter_map(|kind| Some((&kind.api, kind.cached.as_ref()?)))
    }

    pub fn informer(&self, resource: &GroupVersionResource) -> Option<&Informer<Metadata>> {
        self.cached().find(|(api, _)| api.gvr == *resource).map(|(_, cached)| &cached.informer)
    }
}

pub trait Listener: Send + Sync {
    fn object_changed(&self, resource: &ApiResource, event: &Event<Metadata>);
    fn kinds_changed(&self);
}

#[derive(Clone, Default)]
pub struct Inventory {
    kinds: Arc<RwLock<Arc<Kinds>>>,
    changes: Arc<AtomicU64>,
    settled: Arc<SetOnce<()>>,
}

impl Inventory {
    pub fn kinds(&self) -> Arc<Kinds> {
        self.kinds.read().clone()
    }

    /// Not while a definition has changed that `kinds` may not show. Listeners hear when there are newer ones.
    pub fn is_current(&self, kinds: &Kinds) -> bool {
        kinds.changes == self.changes.load(Ordering::SeqCst)
    }

    pub fn cache(&self, resource: &GroupVersionResource) -> Option<Arc<dyn Cache>> {
        Some(Arc::new(self.kinds().informer(resource)?.clone()))
    }

    /// Waits until the kinds are known and listed. Before that, an owner would seem to have no dependents.
    pub async fn settled(&self) {
        self.settled.wait().await;
    }

    /// Asks discovery now, and again whenever a definition or an aggregated API changes.
    pub async fn follow(self, client: Clientset, listeners: Vec<Arc<dyn Listener>>) {
        let informers = InformerFactory::new(&client).transform(|object: &mut Metadata| {
            (object.types, object.metadata.labels, object.metadata.annotations) = (None, None, None);
        });
        let outdated = WorkQueue::with_backoff(Duration::from_millis(50), Duration::from_secs(60));
        let mut follower =
            Follower { informers, listeners, outdated, subscriptions: BTreeMap::new(), custom: BTreeSet::new() };
        follower.outdated.add(());
        while let Some(work) = follower.outdated.next().await {
            let changes = self.changes.load(Ordering::SeqCst);
            match client.discovery().refresh().await {
                Ok(catalog) if follower.adopt(&catalog, changes, &self).await => drop(work),
                Ok(_) => work.retry(),
                Err(error) => {
                    tracing::warn!("cannot discover the kinds to collect garbage of: {error}");
                    work.retry();
                }
            }
            tokio::time::sleep(REST).await;
        }
    }
}

struct Follower {
    informers: InformerFactory,
    listeners: Vec<Arc<dyn Listener>>,
    outdated: WorkQueue<()>,
    subscriptions: BTreeMap<GroupVersionResource, Subscription>,
    /// The served resources that came from a definition.
    custom: BTreeSet<String>,
}

impl Follower {
    /// Returns whether the catalog is complete and current.
    async fn adopt(&mut self, catalog: &Catalog, changes: u64, inventory: &Inventory) -> bool {
        // Events have two names, and one is enough.
        let served = catalog.preferred().filter(|api| api.supports("get") && api.gvr.group != "events.k8s.io");
        let all: Vec<_> = served.map(|api| Arc::new(Kind { api: api.clone(), cached: self.cache(api) })).collect();
        let kinds = Arc::new(Kinds { all, unavailable: catalog.unavailable.clone(), changes });
        *inventory.kinds.write() = kinds.clone();
        self.subscriptions.retain(|resource, _| kinds.informer(resource).is_some());

        let mut listing = Vec::new();
        for (api, Cached { informer, .. }) in kinds.cached() {
            if !self.subscriptions.contains_key(&api.gvr) {
                self.subscriptions.insert(api.gvr.clone(), self.subscribe(api.clone(), informer, inventory));
                listing.push(informer.wait_for_sync());
            }
        }
        let patience = PATIENCE[usize::from(inventory.settled.initialized())];
        drop(tokio::time::timeout(patience, futures::future::join_all(listing)).await);
        // Only the first time counts.
        inventory.settled.set(()).ok();
        self.listeners.iter().for_each(|listener| listener.kinds_changed());
        self.agrees_with_definitions(catalog, &kinds) && catalog.unavailable.is_empty()
    }

    fn cache(&self, api: &ApiResource) -> Option<Cached> {
        let worthwhile =
            ["list", "watch", "delete"].iter().all(|verb| api.supports(verb)) && api.gvr.to_string() != "events";
        let informer = worthwhile.then(|| self.informers.metadata(&api.gvr))?;
        let owners = |object: &Metadata| object.owner_references().iter().map(|owner| owner.uid.clone()).collect();
        Some(Cached { dependents: informer.index("owner", owners), informer })
    }

    fn subscribe(&self, api: ApiResource, informer: &Informer<Metadata>, inventory: &Inventory) -> Subscription {
        let (listeners, outdated, changes) = (self.listeners.clone(), self.outdated.clone(), inventory.changes.clone());
        let defines_kinds = [DEFINITIONS, API_SERVICES].contains(&api.gvr.to_string().as_str());
        informer.subscribe(move |event| {
            listeners.iter().for_each(|listener| listener.object_changed(&api, &event));
            if defines_kinds {
                changes.fetch_add(1, Ordering::SeqCst);
                outdated.add(());
            }
        })
    }

    /// Discovery may lag behind the definitions, and no event tells when it has caught up.
    fn agrees_with_definitions(&mut self, catalog: &Catalog, kinds: &Kinds) -> bool {
        let definitions = kinds.cached().filter(|(api, _)| api.gvr.to_string() == DEFINITIONS);
        let definitions = definitions.flat_map(|(_, cached)| cached.informer.lister().list(""));
        let defined: BTreeSet<String> = definitions.map(|definition| definition.name().to_owned()).collect();
        let served: BTreeSet<String> = catalog.resources.iter().map(|api| api.gvr.to_string()).collect();
        self.custom = &(&self.custom | &defined) & &served;
        self.custom == defined
    }
}
