//! The objects of one resource, their recent history, and who watches them.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Bound;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use coracle_kinds::Strategy;
use coracle_store::Revision;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::Object;
use super::index::{Index, Terms};
use super::watchers::{Anchor, Inbox, Watchers};
use crate::error::Error;

/// How long history is kept, and so how long a list can be paged or a watch resumed.
pub const HISTORY_AGE: Duration = Duration::from_secs(300);
/// How much history is kept: this many bytes, or half as many as the live objects have if that is more.
const HISTORY_BYTES: usize = 16 << 20;

/// One change to one object.
pub struct Event {
    pub revision: Revision,
    pub old: Option<Arc<Object>>,
    pub new: Option<Arc<Object>>,
    at: Instant,
    departed: OnceLock<Arc<Object>>,
}

impl Event {
    /// The old content at this revision: what a watcher is sent when the object leaves its sight.
    pub fn departed(&self, old: &Object) -> Arc<Object> {
        self.departed.get_or_init(|| Arc::new(old.at(self.revision))).clone()
    }

    pub fn objects(&self) -> impl Iterator<Item = &Arc<Object>> {
        self.old.iter().chain(&self.new)
    }

    fn size(&self) -> usize {
        self.objects().map(|object| object.size()).max().unwrap_or_default()
    }
}

pub struct Collection {
    /// What its keys start with in the store.
    prefix: String,
    /// Set if the kind has selectable fields of its own.
    indexer: Option<Arc<dyn Strategy>>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    objects: BTreeMap<Arc<str>, Arc<Object>>,
    index: Option<Index>,
    live_bytes: usize,
    /// Every event after `floor`, oldest first.
    history: VecDeque<Arc<Event>>,
    history_bytes: usize,
    floor: Revision,
    watchers: Watchers,
}

/// Which objects to read.
#[derive(Clone, Copy, Default)]
pub struct Span<'a> {
    /// Empty for all.
    pub namespace: &'a str,
    /// Only keys after this one.
    pub after: Option<&'a str>,
}

/// The revision is older than the history.
pub struct Compacted {
    pub oldest: Revision,
}

impl Collection {
    pub(super) fn new(prefix: String, strategy: Option<Arc<dyn Strategy>>, floor: Revision) -> Self {
        let indexer = strategy.filter(|strategy| !strategy.selectable_fields().is_empty());
        Self { prefix, indexer, state: Mutex::new(State { floor, ..State::default() }) }
    }

    pub fn prefix(&self) -> &str {
        &self.prefix
    }

    pub fn store_key(&self, key: &str) -> String {
        [&self.prefix, "/", key].concat()
    }

    pub fn get(&self, key: &str) -> Option<Arc<Object>> {
        self.state.lock().objects.get(key).cloned()
    }

    /// The objects of a namespace, or of all if that is empty, in the order of their keys.
    pub fn all(&self, namespace: &str) -> Vec<Arc<Object>> {
        within(&self.state.lock().objects, namespace)
    }

    /// To be called while the collection is empty.
    pub(super) fn index_by(&self, terms: Terms) {
        self.state.lock().index = Some(Index::new(terms));
    }

    pub(super) fn indexed(&self, term: &str, namespace: &str) -> Vec<Arc<Object>> {
        let state = self.state.lock();
        state.index.as_ref().and_then(|index| index.get(term)).map_or(Vec::new(), |found| within(found, namespace))
    }

    pub fn count(&self) -> usize {
        self.state.lock().objects.len()
    }

    /// The first `limit` objects of `span`, in the order of their keys, as they were at `revision`.
    /// The cache must have reached that revision.
    pub fn read(&self, revision: Revision, span: Span, limit: usize) -> Result<Vec<Arc<Object>>, Compacted> {
        let state = self.state.lock();
        let mut undone = BTreeMap::new();
        for event in state.since(revision)?.rev() {
            undone.extend(event.objects().next().map(|object| (&*object.key, event.old.as_ref())));
        }
        let prefix = super::key(span.namespace, "");
        let start = span.after.filter(|&after| after >= &*prefix).map_or(Bound::Included(&*prefix), Bound::Excluded);
        let range = (start, Bound::Unbounded);
        let in_span = |object: &&Arc<Object>| object.key.starts_with(&prefix);

        let live = state.objects.range::<str, _>(range).map(|(_, object)| object).take_while(in_span);
        let restored = undone.range::<str, _>(range).filter_map(|(_, object)| *object).take_while(in_span);
        let mut objects: Vec<_> = live.filter(|object| object.revision <= revision).take(limit).cloned().collect();
        if !undone.is_empty() {
            objects.extend(restored.take(limit).cloned());
            objects.sort_by(|a, b| a.key.cmp(&b.key));
            objects.truncate(limit);
        }
        Ok(objects)
    }

    /// Delivers the events after `revision` that may concern `anchor`, with no gap, until the watcher is dropped.
    pub fn watch(self: &Arc<Self>, revision: Revision, anchor: Option<Anchor>) -> Result<Watcher, Compacted> {
        let mut state = self.state.lock();
        let inbox = Arc::new(Inbox::new(revision, state.since(revision)?.cloned().collect()));
        state.watchers.add(anchor.clone(), inbox.clone());
        Ok(Watcher { inbox, anchor, collection: self.clone() })
    }

    /// Delivers the events that reads of this collection do not show yet.
    pub(super) fn watch_from_now(self: &Arc<Self>, anchor: Option<Anchor>) -> Watcher {
        let inbox = Arc::new(Inbox::new(0, VecDeque::new()));
        self.state.lock().watchers.add(anchor.clone(), inbox.clone());
        Watcher { inbox, anchor, collection: self.clone() }
    }

    /// Takes in an object that was there at the start.
    pub(super) fn load(&self, key: &str, revision: Revision, value: &[u8]) -> Result<(), Error> {
        let object = Arc::new(Object::new(key.into(), revision, value, self.indexer.as_deref())?);
        self.state.lock().replace(key, Some(object));
        Ok(())
    }

    pub(super) fn apply(&self, key: &str, revision: Revision, value: Option<&[u8]>, at: Instant) -> Result<(), Error> {
        let index = |value| Object::new(key.into(), revision, value, self.indexer.as_deref()).map(Arc::new);
        let new = value.map(index).transpose()?;
        let mut state = self.state.lock();
        let old = state.replace(key, new.clone());
        let event = Arc::new(Event { revision, old, new, at, departed: OnceLock::new() });
        state.watchers.deliver(&event, state.floor);
        state.history_bytes += event.size();
        state.history.push_back(event);
        state.trim(at);
        Ok(())
    }

    /// Forgets old history, and closes the watchers that still had to read it.
    pub(super) fn sweep(&self, now: Instant) {
        let mut state = self.state.lock();
        state.trim(now);
        state.watchers.close_those_behind(state.floor);
    }
}

fn within(objects: &BTreeMap<Arc<str>, Arc<Object>>, namespace: &str) -> Vec<Arc<Object>> {
    let prefix = super::key(namespace, "");
    let onward = objects.range::<str, _>((Bound::Included(&*prefix), Bound::Unbounded));
    onward.take_while(|(key, _)| key.starts_with(&prefix)).map(|(_, object)| object.clone()).collect()
}

impl State {
    fn since(&self, revision: Revision) -> Result<impl DoubleEndedIterator<Item = &Arc<Event>>, Compacted> {
        if revision < self.floor {
            return Err(Compacted { oldest: self.floor });
        }
        Ok(self.history.range(self.history.partition_point(|event| event.revision <= revision)..))
    }

    fn replace(&mut self, key: &str, new: Option<Arc<Object>>) -> Option<Arc<Object>> {
        self.live_bytes += new.as_deref().map_or(0, Object::size);
        if let Some(index) = &mut self.index {
            index.replace(self.objects.get(key), new.as_ref());
        }
        let old = match new {
            Some(new) => self.objects.insert(new.key.clone(), new),
            None => self.objects.remove(key),
        };
        self.live_bytes -= old.as_deref().map_or(0, Object::size);
        old
    }

    fn trim(&mut self, now: Instant) {
        let budget = HISTORY_BYTES.max(self.live_bytes / 2);
        while let Some(event) =
            self.history.pop_front_if(|oldest| self.history_bytes > budget || oldest.at + HISTORY_AGE < now)
        {
            self.history_bytes -= event.size();
            self.floor = event.revision;
        }
    }
}

/// A subscription to a collection's events.
pub struct Watcher {
    pub inbox: Arc<Inbox>,
    anchor: Option<Anchor>,
    collection: Arc<Collection>,
}

impl Watcher {
    /// One for the same objects, from now on.
    pub(super) fn anew(&self) -> Self {
        self.collection.watch_from_now(self.anchor.clone())
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        self.collection.state.lock().watchers.remove(&self.anchor, &self.inbox);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::cache::Field;

    fn write(collection: &Collection, key: &str, revision: Revision, size: Option<usize>) {
        let value = size.map(|size| format!(r#"{{"metadata":{{"name":"x"}},"data":"{}"}}"#, "x".repeat(size)));
        collection.apply(key, revision, value.as_deref().map(str::as_bytes), Instant::now()).unwrap();
    }

    #[test]
    fn a_watcher_is_closed_when_what_it_has_not_read_leaves_the_history() {
        let collection = Arc::new(Collection::new("things".into(), None, 0));
        let watch = |anchor| collection.watch(0, anchor).ok().unwrap();
        let (slow, prompt, elsewhere) = (watch(None), watch(None), watch(Some((Field::Name, "b".into()))));
        for revision in 1..40 {
            write(&collection, "a", revision, Some(1 << 20));
            assert_eq!(prompt.inbox.pop().ok().flatten().map(|event| event.revision), Some(revision));
        }
        assert!(slow.inbox.pop().is_err());
        assert!(matches!(elsewhere.inbox.pop(), Ok(None)));
        assert!(collection.watch(1, None).is_err());
        assert!(collection.state.lock().history_bytes <= HISTORY_BYTES);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn pages_at_any_revision_equal_a_copy_taken_then(
            writes in prop::collection::vec(("(n|n-|o)/[a-c]", any::<bool>()), 1..30),
            namespace in "(n|o|)",
            limit in 1..4usize,
        ) {
            let collection = Collection::new("things".into(), None, 0);
            let mut copies = vec![BTreeMap::new()];
            for (revision, (key, deletes)) in (1..).zip(writes) {
                let mut copy = copies[copies.len() - 1].clone();
                let deletes = deletes && copy.remove(&key).is_some();
                write(&collection, &key, revision, (!deletes).then_some(0));
                copy.extend((!deletes).then_some((key, revision)));
                copies.push(copy);
            }
            for (revision, mut copy) in (0..).zip(copies) {
                copy.retain(|key, _| namespace.is_empty() || key.starts_with(&format!("{namespace}/")));
                let mut found: Vec<(String, Revision)> = Vec::new();
                loop {
                    let span = Span { namespace: &namespace, after: found.last().map(|(key, _)| &**key) };
                    let page = collection.read(revision, span, limit).ok().unwrap();
                    found.extend(page.iter().map(|object| (object.key.to_string(), object.revision)));
                    if page.len() < limit {
                        break;
                    }
                }
                prop_assert_eq!(found, Vec::from_iter(copy));
            }
        }
    }
}
