//! Hands each event to the watchers that it may concern, without looking at the others.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use coracle_store::Revision;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{Event, Field};

/// A field's value that every object of a watch has, such as a node's name on its pods.
pub type Anchor = (Field, String);

#[derive(Default)]
pub struct Watchers {
    unanchored: Vec<Arc<Inbox>>,
    anchored: BTreeMap<Field, BTreeMap<String, Vec<Arc<Inbox>>>>,
}

impl Watchers {
    pub fn add(&mut self, anchor: Option<Anchor>, inbox: Arc<Inbox>) {
        match anchor {
            Some((field, value)) => self.anchored.entry(field).or_default().entry(value).or_default().push(inbox),
            None => self.unanchored.push(inbox),
        }
    }

    pub fn remove(&mut self, anchor: &Option<Anchor>, inbox: &Arc<Inbox>) {
        let is_other = |other: &Arc<Inbox>| !Arc::ptr_eq(other, inbox);
        let Some((field, value)) = anchor else { return self.unanchored.retain(is_other) };
        let by_value = self.anchored.entry(*field).or_default();
        if let Some(inboxes) = by_value.get_mut(value) {
            inboxes.retain(is_other);
            if inboxes.is_empty() {
                by_value.remove(value);
            }
        }
    }

    pub fn deliver(&self, event: &Arc<Event>, floor: Revision) {
        let anchored = self.anchored.iter().flat_map(|(&field, by_value)| {
            let [old, new] = [&event.old, &event.new].map(|object| object.as_ref().map(|object| object.field(field)));
            old.into_iter().chain(new.filter(|_| new != old)).filter_map(|value| by_value.get(value)).flatten()
        });
        for inbox in self.unanchored.iter().chain(anchored) {
            inbox.close_if_behind(floor);
            inbox.push(event);
        }
    }

    pub fn close_those_behind(&self, floor: Revision) {
        let anchored = self.anchored.values().flat_map(BTreeMap::values).flatten();
        self.unanchored.iter().chain(anchored).for_each(|inbox| inbox.close_if_behind(floor));
    }
}

/// The events that one watcher has yet to read. They are all in the history, which therefore bounds them.
pub struct Inbox {
    after: Revision,
    /// `None` once closed.
    events: Mutex<Option<VecDeque<Arc<Event>>>>,
    changed: Notify,
}

/// The watcher was too slow: it gets no more events.
pub struct Closed;

impl Inbox {
    pub(super) fn new(after: Revision, events: VecDeque<Arc<Event>>) -> Self {
        Self { after, events: Mutex::new(Some(events)), changed: Notify::new() }
    }

    pub fn pop(&self) -> Result<Option<Arc<Event>>, Closed> {
        self.events.lock().as_mut().map(VecDeque::pop_front).ok_or(Closed)
    }

    /// Returns when it is worth calling [`Self::pop`] again after it found nothing.
    pub async fn changed(&self) {
        self.changed.notified().await;
    }

    fn push(&self, event: &Arc<Event>) {
        if let Some(events) = self.events.lock().as_mut().filter(|_| event.revision > self.after) {
            events.push_back(event.clone());
            self.changed.notify_one();
        }
    }

    fn close_if_behind(&self, floor: Revision) {
        let is_behind = |events: &mut VecDeque<Arc<Event>>| events.front().is_some_and(|event| event.revision <= floor);
        if self.events.lock().take_if(is_behind).is_some() {
            self.changed.notify_one();
        }
    }
}
