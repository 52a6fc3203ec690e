//! The whole store in memory, with recent history. It is fed by the backend's feed and by nothing else.
//!
//! Guaranteed: once [`Cache::revision`] is R, every change up to R is in its collection and in its watchers' inboxes.
//! After [`Cache::catch_up`], so is every write that any server acknowledged before the call.
//! Not guaranteed: that a collection holds nothing newer than R.

mod alarm;
mod collection;
mod document;
mod index;
mod object;
mod watchers;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use coracle_kinds::Strategy;
use coracle_store::{Backend, Feed, Record, Revision};
use parking_lot::RwLock;
use tokio::sync::Notify;
use tokio::time::Instant;

pub use self::alarm::Alarm;
pub use self::collection::{Collection, Compacted, Event, HISTORY_AGE, Span, Watcher};
pub use self::document::Document;
pub use self::object::{Field, Lens, Object, key};
pub use self::watchers::{Anchor, Closed};
use crate::error::Error;

/// The name of each is the prefix of its own objects.
pub const DEFINITIONS: &str = "customresourcedefinitions.apiextensions.k8s.io";
/// Quiet collections are trimmed when others are written, but no more often than this.
const SWEEP_INTERVAL: Duration = Duration::from_secs(5);

pub struct Cache {
    pub backend: Box<dyn Backend>,
    collections: BTreeMap<String, Arc<Collection>>,
    /// One for each definition, and for each that has gone and left objects behind.
    custom: RwLock<BTreeMap<String, Arc<Collection>>>,
    revision: AtomicU64,
    /// Wakes its waiters in the order that they came. A `watch` channel would draw lots, and spoil a replay.
    advanced: Notify,
}

impl Cache {
    pub fn new(backend: Box<dyn Backend>, revision: Revision) -> Self {
        Self {
            backend,
            collections: BTreeMap::new(),
            custom: RwLock::default(),
            revision: AtomicU64::new(revision),
            advanced: Notify::new(),
        }
    }

    /// The collection of the keys that start with `prefix`, which is made if it is new.
    pub fn collection(&mut self, prefix: &str, strategy: Option<Arc<dyn Strategy>>) -> Arc<Collection> {
        let floor = self.revision();
        let new = || Arc::new(Collection::new(prefix.into(), strategy, floor));
        self.collections.entry(prefix.into()).or_insert_with(new).clone()
    }

    pub fn is_built_in(&self, prefix: &str) -> bool {
        self.collections.contains_key(prefix)
    }

    pub fn custom(&self, prefix: &str) -> Option<Arc<Collection>> {
        self.custom.read().get(prefix).cloned()
    }

    pub fn collections(&self) -> Vec<Arc<Collection>> {
        self.collections.values().chain(self.custom.read().values()).cloned().collect()
    }

    /// Makes [`Self::indexed`] work for the collection that has this prefix. To be called before [`Self::load`].
    pub fn index(&self, prefix: &str, terms: index::Terms) {
        self.collections.get(prefix).inspect(|collection| collection.index_by(terms));
    }

    pub fn get(&self, prefix: &str, namespace: &str, name: &str) -> Option<Arc<Object>> {
        // A slash in a name would reach into a namespace.
        self.collections.get(prefix).filter(|_| !name.contains('/'))?.get(&key(namespace, name))
    }

    pub fn count(&self, prefix: &str) -> usize {
        self.collections.get(prefix).map_or(0, |collection| collection.count())
    }

    /// Of one namespace, or of all if that is empty.
    pub fn all(&self, prefix: &str, namespace: &str) -> Vec<Arc<Object>> {
        self.collections.get(prefix).map_or(Vec::new(), |collection| collection.all(namespace))
    }

    /// Those of [`Self::all`] that are indexed under `term`.
    pub fn indexed(&self, prefix: &str, term: &str, namespace: &str) -> Vec<Arc<Object>> {
        self.collections.get(prefix).map_or(Vec::new(), |collection| collection.indexed(term, namespace))
    }

    pub fn load(&self, content: Vec<Record>) -> Result<(), Error> {
        content.into_iter().try_for_each(|record| {
            let value = record.value.as_deref().unwrap_or_default();
            self.route(&record, |collection, key| collection.load(key, record.revision, value))
        })
    }

    /// Applies the feed until it ends, or brings what cannot be read. Either way the cache is of no more use.
    pub async fn follow(&self, mut feed: Feed) -> Result<(), Error> {
        let mut swept = Instant::now();
        while let Some(records) = feed.recv().await {
            let now = Instant::now();
            for record in &records {
                self.route(record, |collection, key| {
                    collection.apply(key, record.revision, record.value.as_deref(), now)
                })?;
            }
            if let Some(last) = records.last() {
                self.revision.store(last.revision, Ordering::SeqCst);
                self.advanced.notify_waiters();
            }
            if now > swept + SWEEP_INTERVAL {
                swept = now;
                self.collections().iter().for_each(|collection| collection.sweep(now));
            }
        }
        Err(coracle_store::Error::Closed.into())
    }

    /// Keys of no known collection are left alone: another server may know them.
    fn route(&self, record: &Record, take: impl FnOnce(&Collection, &str) -> Result<(), Error>) -> Result<(), Error> {
        let Some((prefix, key)) = record.key.split_once('/') else { return Ok(()) };
        if prefix == DEFINITIONS {
            self.open(key, record.revision);
        }
        let known = self.collections.get(prefix).cloned().or_else(|| self.open(prefix, record.revision));
        let taken = known.map_or(Ok(()), |collection| take(&collection, key));
        if prefix == DEFINITIONS && record.value.is_none() && self.custom(key).is_some_and(|it| it.count() == 0) {
            self.custom.write().remove(key);
        }
        taken.map_err(|error| Error::damage(format!("the stored object {:?} cannot be read: {error}", record.key)))
    }

    /// The custom collection that the record at `revision` needs. A custom group has a dot of its own.
    fn open(&self, prefix: &str, revision: Revision) -> Option<Arc<Collection>> {
        let is_custom = prefix.matches('.').count() > 1 && !self.is_built_in(prefix);
        let floor = self.revision().max(revision.saturating_sub(1));
        let new = || Arc::new(Collection::new(prefix.into(), None, floor));
        is_custom.then(|| self.custom.write().entry(prefix.into()).or_insert_with(new).clone())
    }

    pub fn revision(&self) -> Revision {
        self.revision.load(Ordering::SeqCst)
    }

    pub async fn reach(&self, revision: Revision) {
        while self.revision() < revision {
            // Made before the second look, so that an advance in between is not missed.
            let advanced = self.advanced.notified();
            if self.revision() < revision {
                advanced.await;
            }
        }
    }

    pub async fn catch_up(&self) -> Result<Revision, Error> {
        self.reach(self.backend.revision().await?).await;
        Ok(self.revision())
    }
}
