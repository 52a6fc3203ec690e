//! The event recorder.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use http::Method;
use k8s_openapi::api::core::v1::{Event, EventSource, ObjectReference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use kube::Resource;
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::Instant;

use crate::{ALL_NAMESPACES, Clientset, Clock, Patch, ResourceClient, Result, WorkQueue};

const MAX_TOPICS: usize = 4096;
/// From this many messages on, a topic's further ones share one event.
const MAX_MESSAGES: usize = 10;
const MAX_MESSAGE_BYTES: usize = 1024;
/// What a name of 253 bytes leaves beside its suffix.
const MAX_NAME_BYTES: usize = 236;
const FORGET_AFTER: Duration = Duration::from_secs(600);
const BETWEEN_REPEATS: Duration = Duration::from_secs(1);
const MAX_RETRIES: u32 = 8;
const WRITERS: usize = 4;
/// In place of a topic's number: forget the topics that have gone quiet.
const SWEEP: u64 = 0;

/// The reference by which an event names `object`.
pub fn reference<K: Resource<DynamicType = ()>>(object: &K) -> ObjectReference {
    ObjectReference { resource_version: object.meta().resource_version.clone(), ..object.object_ref(&()) }
}

/// Writes Events in the background. Recording one never blocks and never fails.
///
/// A repeat raises the first event's count, at most once a second. From the tenth message with the same
/// object and reason on, messages are combined into one event. Both end after ten quiet minutes. When
/// more than 4,096 pairs of object and reason are remembered, the oldest is dropped, written or not.
///
/// Clones share their memory. When the last is dropped, what is ready is still written.
#[derive(Clone)]
pub struct EventRecorder(Arc<Handle>);

struct Handle(Arc<Shared>);

struct Shared {
    events: ResourceClient<Event>,
    source: EventSource,
    clock: Clock,
    memory: Mutex<Memory>,
    /// The numbers of topics that have something to write.
    queue: WorkQueue<u64>,
}

/// The events of one object, type and reason.
struct Topic {
    subject: Subject,
    series: Vec<Series>,
    last_recorded: Instant,
}

/// What the events of a topic have in common, as one text.
type Subject = Arc<str>;

/// One Event object. Thousands are remembered, so it is made only to be written.
struct Series {
    about: ObjectReference,
    kind: &'static str,
    reason: String,
    /// What makes its name unique.
    stamp: u64,
    message: String,
    count: i32,
    /// Of its first and its latest occurrence.
    times: [Time; 2],
    written_count: i32,
    not_before: Instant,
}

#[derive(Default)]
struct Memory {
    numbers: HashMap<Subject, u64>,
    /// Numbered in order of creation.
    topics: BTreeMap<u64, Topic>,
    /// The time in the latest event's name. It only grows, so names are unique and sort by age.
    last_stamp: u64,
    /// Keeps the names of two recorders apart even when their clock stands still.
    stamp_offset: u64,
}

impl EventRecorder {
    /// A recorder whose events come from `component`, on `host` if it runs on a node.
    ///
    /// # Panics
    /// Outside a tokio runtime.
    pub fn new(clientset: &Clientset, component: &str, host: Option<&str>) -> Self {
        let ambient = &clientset.rest().0;
        let shared = Arc::new(Shared {
            events: clientset.core_v1().events(ALL_NAMESPACES),
            source: EventSource { component: Some(component.to_owned()), host: host.map(str::to_owned) },
            clock: ambient.clock,
            memory: Mutex::new(Memory { stamp_offset: ambient.random.below(1_000_000), ..Memory::default() }),
            queue: WorkQueue::with_backoff(Duration::from_millis(250), Duration::from_secs(30)),
        });
        for _ in 0..WRITERS {
            tokio::spawn(shared.clone().write_until_shut_down());
        }
        Self(Arc::new(Handle(shared)))
    }

    /// Records that something happened as it should. [`reference()`] names an object.
    pub fn normal(&self, about: &ObjectReference, reason: &str, message: impl Into<String>) {
        self.0.0.record(about, "Normal", reason, message.into());
    }

    /// Records that something went wrong.
    pub fn warning(&self, about: &ObjectReference, reason: &str, message: impl Into<String>) {
        self.0.0.record(about, "Warning", reason, message.into());
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.0.queue.shut_down();
    }
}

impl Memory {
    fn stamp(&mut self, now: &Time) -> u64 {
        let nanoseconds = u64::try_from(now.0.as_nanosecond()).unwrap_or_default();
        self.last_stamp = (nanoseconds + self.stamp_offset).max(self.last_stamp + 1);
        self.last_stamp
    }

    /// The number and the state of the topic on `subject`, which gets the number `fresh` if it is new.
    fn topic(&mut self, subject: Subject, fresh: u64) -> (u64, &mut Topic) {
        if self.topics.len() >= MAX_TOPICS
            && let Some((_, oldest)) = self.topics.pop_first()
        {
            self.numbers.remove(&oldest.subject);
        }
        let number = *self.numbers.entry(subject.clone()).or_insert(fresh);
        let now = Instant::now();
        let topic = self.topics.entry(number).or_insert(Topic { subject, series: Vec::new(), last_recorded: now });
        if now - std::mem::replace(&mut topic.last_recorded, now) > FORGET_AFTER {
            topic.series.clear();
        }
        (number, topic)
    }
}

impl Shared {
    fn record(&self, about: &ObjectReference, kind: &'static str, reason: &str, mut message: String) {
        message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
        let object = [&about.kind, &about.namespace, &about.name, &about.uid, &about.field_path];
        let subject = serde_json::to_string(&(object, kind, reason)).unwrap_or_default().into();
        let now = Time(self.clock.now());

        let mut memory = self.memory.lock();
        let stamp = memory.stamp(&now);
        let (number, Topic { series, .. }) = memory.topic(subject, stamp);
        let known = series.iter().position(|series| series.message == message);
        let position = known.unwrap_or(series.len().min(MAX_MESSAGES - 1));
        if known.is_none() && position == MAX_MESSAGES - 1 {
            message.insert_str(0, "(combined from similar events): ");
        }
        if let Some(series) = series.get_mut(position) {
            (series.count, series.message, series.times[1]) = (series.count.saturating_add(1), message, now);
        } else {
            let (about, reason, times, not_before) = (about.clone(), reason.into(), [now.clone(), now], Instant::now());
            series.reserve_exact(1);
            series.push(Series { about, kind, reason, stamp, message, count: 1, times, written_count: 0, not_before });
        }
        self.queue.add(number);
        self.queue.add_after(SWEEP, FORGET_AFTER);
    }

    fn sweep(&self) {
        let Memory { topics, numbers, .. } = &mut *self.memory.lock();
        topics.retain(|_, topic| topic.last_recorded.elapsed() < FORGET_AFTER);
        numbers.retain(|_, number| topics.contains_key(number));
        numbers.shrink_to_fit();
        if !topics.is_empty() {
            self.queue.add_after(SWEEP, FORGET_AFTER);
        }
    }

    fn event(&self, series: &Series) -> Event {
        let Series { about, stamp, times: [first, latest], .. } = series;
        // Some kinds allow names that an Event may not have.
        let name = about.name.as_deref().unwrap_or("event").to_ascii_lowercase();
        let name = name.replace(|letter: char| !letter.is_ascii_alphanumeric() && letter != '.', "-");
        let name = name[..name.len().min(MAX_NAME_BYTES)].trim_matches(['-', '.']);
        let namespace = about.namespace.as_deref().filter(|namespace| !namespace.is_empty()).unwrap_or("default");
        Event {
            metadata: ObjectMeta {
                name: Some(format!("{name}.{stamp:016x}")),
                namespace: Some(namespace.to_owned()),
                ..ObjectMeta::default()
            },
            involved_object: about.clone(),
            type_: Some(series.kind.to_owned()),
            reason: Some(series.reason.clone()),
            message: Some(series.message.clone()),
            count: Some(series.count),
            first_timestamp: Some(first.clone()),
            last_timestamp: Some(latest.clone()),
            source: Some(self.source.clone()),
            reporting_component: self.source.component.clone(),
            reporting_instance: self.source.host.clone(),
            ..Event::default()
        }
    }

    async fn write_until_shut_down(self: Arc<Self>) {
        while let Some(topic) = self.queue.next().await {
            if *topic == SWEEP {
                self.sweep();
            }
            while let Some((stamp, event, exists)) = self.next_to_write(*topic) {
                match Box::pin(self.write(&event, exists)).await {
                    Err(error) if error.is_transient() && topic.failures() < MAX_RETRIES => {
                        topic.retry();
                        break;
                    }
                    // A namespace that is being deleted takes no events.
                    Err(error) if error.is_not_found() || error.has_cause("NamespaceTerminating") => {}
                    Err(error) => tracing::warn!("dropping the event {:?}: {error}", event.message.as_deref()),
                    Ok(()) => {}
                }
                self.mark_written(*topic, stamp, event.count.unwrap_or_default());
            }
        }
    }

    /// An event of the topic that is due, with its stamp and whether it was written before. The others are scheduled.
    fn next_to_write(&self, topic: u64) -> Option<(u64, Box<Event>, bool)> {
        let memory = self.memory.lock();
        let unwritten = memory.topics.get(&topic)?.series.iter().filter(|it| it.written_count != it.count);
        let series = unwritten.min_by_key(|series| series.not_before)?;
        match series.not_before.saturating_duration_since(Instant::now()) {
            Duration::ZERO => return Some((series.stamp, Box::new(self.event(series)), series.written_count > 0)),
            wait => self.queue.add_after(topic, wait),
        }
        None
    }

    fn mark_written(&self, topic: u64, stamp: u64, count: i32) {
        let mut memory = self.memory.lock();
        let mut series = memory.topics.get_mut(&topic).into_iter().flat_map(|topic| &mut topic.series);
        if let Some(series) = series.find(|series| series.stamp == stamp) {
            (series.written_count, series.not_before) = (count, Instant::now() + BETWEEN_REPEATS);
        }
    }

    async fn write(&self, event: &Event, exists: bool) -> Result<()> {
        let key = crate::Key::of(event);
        let events = self.events.namespace(key.namespace());
        // The reply is not decoded.
        let create = || events.collection.request(Method::POST, None, None).json_body(event).bytes();
        if !exists {
            match create().await {
                // An earlier attempt took effect after all.
                Err(error) if error.is_already_exists() => {}
                outcome => return outcome.map(drop),
            }
        }
        let repeat = json!({"count": event.count, "lastTimestamp": event.last_timestamp, "message": event.message});
        match Patch::Merge(repeat).attach(events.collection.named(Method::PATCH, key.name())).bytes().await {
            // It has expired.
            Err(error) if error.is_not_found() => create().await.map(drop),
            outcome => outcome.map(drop),
        }
    }
}

impl fmt::Debug for EventRecorder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("EventRecorder").field(&self.0.0.source).finish()
    }
}
