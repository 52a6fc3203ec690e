//! An informer's objects, indexes and handlers, free of any object type.

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Weak};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use parking_lot::{Mutex, RwLock};
use tokio::sync::Notify;

use crate::{Error, Key, Object};

/// An object of the informer's type.
pub(super) trait Cached: Any + Send + Sync {
    fn object_meta(&self) -> &ObjectMeta;
}

impl<K: Object> Cached for K {
    fn object_meta(&self) -> &ObjectMeta {
        self.meta()
    }
}

pub(super) type Item = Arc<dyn Cached>;
/// Takes the old and the new object, which have the same uid if there are both.
pub(super) type Handler = dyn Fn(Option<&Item>, Option<&Item>) + Send + Sync;
pub(super) type Indexer = Box<dyn Fn(&dyn Cached) -> Vec<String> + Send + Sync>;

#[derive(Default)]
pub(super) struct Cache {
    contents: RwLock<Contents>,
    /// Held from a change until its handlers have returned, so that a new one misses and repeats nothing.
    handlers: Mutex<Vec<Weak<Handler>>>,
    progress: Mutex<Progress>,
    /// Wakes in order of arrival. A `watch` channel wakes in random order, and a seeded run would not replay.
    progressed: Notify,
}

#[derive(Clone, Default)]
pub(super) enum Progress {
    #[default]
    Starting,
    /// The server refused the first list, for a reason that waiting is unlikely to cure.
    Refused(Error),
    /// Every change up to this resourceVersion is in the cache, and has been handled.
    At(String),
}

#[derive(Default)]
struct Contents {
    objects: BTreeMap<Key, Item>,
    indexes: Vec<Index>,
}

struct Index {
    name: String,
    indexer: Indexer,
    keys: BTreeMap<String, BTreeSet<Key>>,
}

impl Index {
    fn update(&mut self, key: &Key, old: Option<&Item>, new: Option<&Item>) {
        let values = |item: Option<&Item>| item.map(|item| (self.indexer)(&**item)).unwrap_or_default();
        let (old, new) = (values(old), values(new));
        if old == new {
            return;
        }
        for value in old {
            if self.keys.get_mut(&value).is_some_and(|keys| keys.remove(key) && keys.is_empty()) {
                self.keys.remove(&value);
            }
        }
        for value in new {
            self.keys.entry(value).or_default().insert(key.clone());
        }
    }
}

impl Contents {
    /// Returns what was there.
    fn set(&mut self, key: &Key, new: Option<&Item>) -> Option<Item> {
        let old = match new {
            Some(new) => self.objects.insert(key.clone(), new.clone()),
            None => self.objects.remove(key),
        };
        self.indexes.iter_mut().for_each(|index| index.update(key, old.as_ref(), new));
        old
    }
}

impl Cache {
    pub fn has_synced(&self) -> bool {
        matches!(*self.progress.lock(), Progress::At(_))
    }

    pub fn report(&self, progress: Progress) {
        *self.progress.lock() = progress;
        self.progressed.notify_waiters();
    }

    pub async fn wait_for_sync(&self) -> Result<(), Error> {
        // Only a refusal that comes after this call counts, so a caller that loops does not spin.
        let mut is_news = false;
        loop {
            let progressed = self.progressed.notified();
            match &*self.progress.lock() {
                Progress::At(_) => return Ok(()),
                Progress::Refused(error) if is_news => return Err(error.clone()),
                Progress::Starting | Progress::Refused(_) => is_news = true,
            }
            progressed.await;
        }
    }

    /// Asks `done` again, with the version reached, after each change to a synced cache.
    pub async fn wait_until(&self, done: &mut (dyn FnMut(&str) -> bool + Send)) {
        loop {
            let progressed = self.progressed.notified();
            let progress = self.progress.lock().clone();
            if matches!(progress, Progress::At(version) if done(&version)) {
                return;
            }
            progressed.await;
        }
    }

    pub fn get(&self, key: &Key) -> Option<Item> {
        self.contents.read().objects.get(key).cloned()
    }

    pub fn len(&self) -> usize {
        self.contents.read().objects.len()
    }

    pub fn list(&self, namespace: &str) -> Vec<Item> {
        let objects = &self.contents.read().objects;
        if namespace.is_empty() {
            return objects.values().cloned().collect();
        }
        let within = objects.range(Key::new(namespace, "")..).take_while(|(key, _)| key.namespace() == namespace);
        within.map(|(_, item)| item.clone()).collect()
    }

    /// The position of the index of this name, which is built if it is new.
    pub fn index(&self, name: &str, indexer: Indexer) -> usize {
        let contents = &mut *self.contents.write();
        contents.indexes.iter().position(|index| index.name == name).unwrap_or_else(|| {
            let mut index = Index { name: name.to_owned(), indexer, keys: BTreeMap::new() };
            contents.objects.iter().for_each(|(key, item)| index.update(key, None, Some(item)));
            contents.indexes.push(index);
            contents.indexes.len() - 1
        })
    }

    pub fn by_index(&self, index: usize, value: &str) -> Vec<Item> {
        let contents = self.contents.read();
        let keys = contents.indexes[index].keys.get(value).into_iter().flatten();
        keys.filter_map(|key| contents.objects.get(key).cloned()).collect()
    }

    pub fn subscribe(&self, handler: &Arc<Handler>) {
        let mut handlers = self.handlers.lock();
        self.list("").iter().for_each(|item| handler(None, Some(item)));
        handlers.retain(|handler| handler.strong_count() > 0);
        handlers.push(Arc::downgrade(handler));
    }

    pub fn put(&self, item: &Item) {
        let handlers = self.handlers.lock();
        let old = self.contents.write().set(&item.object_meta().into(), Some(item));
        announce(&handlers, old.as_ref(), Some(item));
    }

    /// Handlers are given `last_state` if it is known, and otherwise the cached object.
    pub fn remove(&self, key: &Key, last_state: Option<&Item>) {
        let handlers = self.handlers.lock();
        let old = self.contents.write().set(key, None);
        if let Some(old) = &old {
            announce(&handlers, last_state.filter(|last| same_object(last, old)).or(Some(old)), None);
        }
    }

    /// Swaps in a fresh list at once, so that no reader sees half of it, and announces the differences.
    pub fn replace(&self, listed: BTreeMap<Key, Item>) {
        let handlers = self.handlers.lock();
        let mut changes = Vec::new();
        {
            let mut contents = self.contents.write();
            let gone: Vec<Key> = contents.objects.keys().filter(|key| !listed.contains_key(key)).cloned().collect();
            changes.extend(gone.iter().map(|key| (contents.set(key, None), None)));
            for (key, new) in listed {
                if !contents.objects.get(&key).is_some_and(|old| Arc::ptr_eq(old, &new)) {
                    changes.push((contents.set(&key, Some(&new)), Some(new)));
                }
            }
        }
        changes.iter().for_each(|(old, new)| announce(&handlers, old.as_ref(), new.as_ref()));
    }

    /// The cached copy of `item` if it is the same version, so that a second list costs no second cache.
    pub fn reuse(&self, key: &Key, item: Item) -> Item {
        let version = &item.object_meta().resource_version;
        let same = |old: &Item| same_object(old, &item) && old.object_meta().resource_version == *version;
        self.get(key).filter(same).unwrap_or(item)
    }
}

fn same_object(one: &Item, other: &Item) -> bool {
    one.object_meta().uid == other.object_meta().uid
}

fn announce(handlers: &[Weak<Handler>], old: Option<&Item>, new: Option<&Item>) {
    if old.zip(new).is_some_and(|(old, new)| !same_object(old, new)) {
        announce(handlers, old, None);
        return announce(handlers, None, new);
    }
    for handler in handlers.iter().filter_map(Weak::upgrade) {
        // The panic hook has reported it. Others share this informer, and must not be left with a frozen cache.
        drop(std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| handler(old, new))));
    }
}
