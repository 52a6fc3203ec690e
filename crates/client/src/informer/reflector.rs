//! Keeps a cache equal to the server: lists, watches from there, and lists again when it must.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::TryStreamExt;
use futures::stream::BoxStream;
use tokio::time::{Instant, timeout, timeout_at};

use super::cache::{Cache, Item, Progress};
use crate::collection::Collection;
use crate::wire::{self, Change, RawEvent, RawList};
use crate::{Error, Key, ListOptions, Metadata, Result};

const FIRST_BACKOFF: Duration = Duration::from_millis(100);
const LONGEST_BACKOFF: Duration = Duration::from_secs(30);
/// A watch that lasted this long was healthy, however it ended.
const HEALTHY_AFTER: Duration = Duration::from_secs(5);
/// The server ends each watch after one or two times this, and a watch that outlasts that is dead.
const SHORTEST_WATCH_SECONDS: u64 = 300;
const WATCH_GRACE: Duration = Duration::from_secs(30);
/// A server that is silent for this long in the middle of a streamed list will never mark its end.
const STREAMED_LIST_SILENCE: Duration = Duration::from_secs(10);
const END_OF_LIST: &str = "k8s.io/initial-events-end";

/// Decodes an object, given the page that it came in, if any.
pub(super) type Decoder = Box<dyn Fn(&[u8], Option<&RawList>) -> Result<Item> + Send + Sync>;

pub(super) struct Reflector {
    pub collection: Collection,
    pub selectors: ListOptions,
    pub decoder: Decoder,
    pub cache: Arc<Cache>,
}

struct Watch {
    events: BoxStream<'static, Result<RawEvent>>,
    dead_at: Instant,
}

/// What the next attempt begins with.
#[derive(Default)]
struct Position {
    /// Where to resume; `None` to list.
    version: Option<String>,
    /// The server has shown that it cannot stream a list.
    paged: bool,
}

impl Reflector {
    pub async fn run(self) {
        let (mut position, mut backoff) = (Position::default(), Duration::ZERO);
        loop {
            let (began, resumed_from) = (Instant::now(), position.version.clone());
            let outcome = self.attempt(&mut position).await;
            let advanced = resumed_from.is_some() && position.version != resumed_from;
            if let Err(error) = &outcome {
                self.report(error, backoff);
                if needs_a_list(error) {
                    position.version = None;
                }
            }
            // A failure may be slow, as a connection that times out is, and that makes it no healthier.
            if advanced || (outcome.is_ok() && began.elapsed() >= HEALTHY_AFTER) {
                backoff = Duration::ZERO;
            } else {
                backoff = (backoff * 2).clamp(FIRST_BACKOFF, LONGEST_BACKOFF);
                tokio::time::sleep(backoff.mul_f64(0.5 + self.collection.rest.0.random.fraction() / 2.0)).await;
            }
        }
    }

    fn report(&self, error: &Error, backoff: Duration) {
        if error.is_expired() {
            return tracing::debug!("listing {} again: {error}", self.collection.resource);
        }
        // A definition that has just been deleted, or is not served yet, is no news unless it stays that way.
        if !error.is_not_found() || backoff >= Duration::from_secs(2) {
            tracing::warn!("cannot watch {}, and will try again: {error}", self.collection.resource);
        }
        if !error.is_transient() && !self.cache.has_synced() {
            self.cache.report(Progress::Refused(error.clone()));
        }
    }

    /// Follows one watch to its end.
    async fn attempt(&self, position: &mut Position) -> Result<()> {
        let mut watch = match &position.version {
            Some(version) => self.watch(&[("resourceVersion", version)]).await?,
            None => self.list(position).await?,
        };
        while let Ok(event) = timeout_at(watch.dead_at, watch.events.try_next()).await {
            let Some(RawEvent { change, object }) = event? else { break };
            let version = match change {
                Change::Bookmark => wire::decode::<Metadata>(&object)?.metadata.resource_version,
                _ => {
                    let Decoded { key, version, item } = self.decode(&object, None)?;
                    match item {
                        Some(item) if change != Change::Deleted => self.cache.put(&item),
                        last_state => self.cache.remove(&key, last_state.as_ref()),
                    }
                    version
                }
            };
            self.reach(version, position);
            tokio::task::consume_budget().await;
        }
        Ok(())
    }

    fn reach(&self, version: Option<String>, position: &mut Position) {
        let version = version.unwrap_or_default();
        position.version = Some(version.clone());
        self.cache.report(Progress::At(version));
    }

    async fn watch(&self, parameters: &[(&str, &str)]) -> Result<Watch> {
        let seconds = SHORTEST_WATCH_SECONDS + self.collection.rest.0.random.below(SHORTEST_WATCH_SECONDS);
        let (limit, text) = (Duration::from_secs(seconds) + WATCH_GRACE, seconds.to_string());
        let dead_at = Instant::now() + limit;
        let parameters = [parameters, &[("timeoutSeconds", &text)]].concat();
        let events = timeout_at(dead_at, self.collection.watch(&self.selectors, &parameters)).await;
        Ok(Watch { events: events.map_err(|_| Error::Timeout(limit))??, dead_at })
    }

    /// Replaces the cache with the server's present state, never an older one, and watches from there.
    async fn list(&self, position: &mut Position) -> Result<Watch> {
        let mut cannot_stream = position.paged;
        if !cannot_stream {
            match self.streamed_list(position).await {
                Err(error @ (Error::Transport(_) | Error::Config(_))) => return Err(error),
                Err(error) => cannot_stream = matches!(error.code(), None | Some(400 | 422)),
                watch => return watch,
            }
        }
        let (mut listed, mut version) = (BTreeMap::new(), None);
        let mut add_page = |page: RawList| {
            version.clone_from(&page.metadata.resource_version);
            page.items.iter().try_for_each(|object| self.collect(&mut listed, object, Some(&page)))
        };
        self.collection.pages(&self.selectors, &mut add_page).await?;
        position.paged = cannot_stream;
        self.cache.replace(listed);
        self.reach(version.clone(), position);
        self.watch(&[("resourceVersion", &version.unwrap_or_default())]).await
    }

    async fn streamed_list(&self, position: &mut Position) -> Result<Watch> {
        let mut watch = self.watch(&[("sendInitialEvents", "true"), ("resourceVersionMatch", "NotOlderThan")]).await?;
        let mut listed = BTreeMap::new();
        loop {
            let event = timeout(STREAMED_LIST_SILENCE, watch.events.try_next()).await;
            let RawEvent { change, object } = (event.map_err(|_| Error::Timeout(STREAMED_LIST_SILENCE))??)
                .ok_or_else(|| Error::Decode("the watch ended before its list did".into()))?;
            match change {
                Change::Bookmark => {
                    let mark = wire::decode::<Metadata>(&object)?.metadata;
                    if mark.annotations.is_some_and(|notes| notes.get(END_OF_LIST).is_some_and(|end| end == "true")) {
                        self.cache.replace(listed);
                        self.reach(mark.resource_version, position);
                        return Ok(watch);
                    }
                }
                Change::Deleted => drop(listed.remove(&self.decode(&object, None)?.key)),
                _ => self.collect(&mut listed, &object, None)?,
            }
            tokio::task::consume_budget().await;
        }
    }

    fn collect(&self, listed: &mut BTreeMap<Key, Item>, json: &[u8], page: Option<&RawList>) -> Result<()> {
        let Decoded { key, item, .. } = self.decode(json, page)?;
        match item {
            Some(item) => listed.insert(key.clone(), self.cache.reuse(&key, item)),
            None => listed.remove(&key),
        };
        Ok(())
    }

    /// One object that does not fit the type must not cost the cache all the others.
    fn decode(&self, json: &[u8], page: Option<&RawList>) -> Result<Decoded> {
        match (self.decoder)(json, page) {
            Ok(item) => {
                let meta = item.object_meta();
                Ok(Decoded { key: meta.into(), version: meta.resource_version.clone(), item: Some(item) })
            }
            Err(error) => {
                let meta = wire::decode::<Metadata>(json)?.metadata;
                let key = Key::from(&meta);
                tracing::warn!("leaving {key} out of the cache of {}: {error}", self.collection.resource);
                Ok(Decoded { key, version: meta.resource_version, item: None })
            }
        }
    }
}

struct Decoded {
    key: Key,
    version: Option<String>,
    item: Option<Item>,
}

/// Whether watching again from the same version would fail the same way.
fn needs_a_list(error: &Error) -> bool {
    // A server that was restored from a backup has not reached our version, and may never.
    error.has_cause("ResourceVersionTooLarge") || !error.is_transient()
}
