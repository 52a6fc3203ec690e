//! Watch: what exists if that is asked for, then every change in order, with bookmarks, until a timeout.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;
use std::{io, iter};

use bytes::Bytes;
use coracle_api::json;
use coracle_kinds::Problem;
use coracle_store::Revision;
use futures::FutureExt;
use futures::future::{self, BoxFuture};
use futures::stream::{self, StreamExt, TryStreamExt};
use http::StatusCode;
use serde_json::json;
use tokio::time::{Instant, Sleep, sleep_until};

use super::Call;
use super::filter::Filter;
use super::read::{NOT_OLDER_THAN, at_least};
use crate::cache::{Cache, Closed, Compacted, Document, Event, Object, Span, Watcher};
use crate::catalog::Served;
use crate::definitions;
use crate::error::Error;
use crate::http::query::{Query, invalid_option, one_of};
use crate::http::reply::{self, CHUNK_BYTES, Payload, Reply};
use crate::outbound::Outbound;
use crate::render::Renderer;

const BOOKMARK_INTERVAL: Duration = Duration::from_secs(60);
/// A watch that names no timeout lasts between this and twice as long, so that watches do not all end together.
const DEFAULT_SECONDS: u64 = 1800;
const MAX_SECONDS: u64 = 365 * 86_400;

pub async fn watch(call: &Call<'_>, query: &Query, render: Renderer) -> Result<Reply, Error> {
    let filter = Filter::new(call, query)?;
    let version = query.parse::<Revision>("resourceVersion")?;
    let seconds = query.parse::<i64>("timeoutSeconds")?.and_then(|seconds| u64::try_from(seconds).ok());
    let seconds = seconds.filter(|&seconds| seconds > 0).map(|seconds| seconds.min(MAX_SECONDS));
    let seconds = seconds.unwrap_or_else(|| DEFAULT_SECONDS + call.server.config.random.below(DEFAULT_SECONDS));
    let asks_initial = initial_events(query)?;
    let resumes = version.filter(|&version| version > 0 && asks_initial != Some(true));
    let sends_initial = asks_initial.unwrap_or(resumes.is_none());
    let wants_bookmarks = query.flag("allowWatchBookmarks") && !render.is_table();

    let content_type = render.watch_content_type();
    let (cache, collection) = (&call.server.cache, &call.served.collection);
    let started = async {
        let reached = at_least(cache, version).await?;
        let revision = resumes.unwrap_or(reached);
        let expired = |Compacted { oldest }| Error::expired(format!("too old resource version: {revision} ({oldest})"));
        let watcher = collection.watch(revision, filter.anchor(!call.served.is_plain())).map_err(expired)?;
        let span = Span { namespace: call.namespace, after: None };
        let existing =
            if sends_initial { collection.read(revision, span, usize::MAX).map_err(expired)? } else { Vec::new() };
        Ok((revision, watcher, filter.select(call, existing).await?))
    };
    let (revision, watcher, existing) = match started.await {
        Ok(started) => started,
        Err(error) => {
            let mut out = Vec::new();
            render.write_error(&mut out, &error)?;
            return Ok(reply::bytes(content_type, out));
        }
    };

    let encoder =
        Arc::new(Encoder { served: call.served.clone(), outbound: call.server.outbound.clone(), filter, render });
    let is_first = existing.is_empty();
    let initial = match (existing.is_empty(), asks_initial == Some(true) && wants_bookmarks) {
        (true, false) => stream::empty().boxed(),
        (_, marks_end) => reply::paced(encoder.clone().initial(existing, marks_end.then_some(revision)), ()),
    };
    let superseded = call.served.family.clone().map(|it| definitions::superseded(call.server, it)).transpose()?;
    let now = Instant::now();
    let session = Session {
        encoder,
        watcher,
        cache: cache.clone(),
        is_first,
        told: revision,
        next_bookmark: wants_bookmarks.then_some(now + BOOKMARK_INTERVAL),
        deadline: now + Duration::from_secs(seconds),
        alarm: Box::pin(sleep_until(now)),
        superseded: Some(superseded.map_or_else(|| future::pending().boxed(), FutureExt::boxed)),
        is_over: false,
    };
    let next = async |mut session: Session| Ok::<_, Error>(session.next().await?.map(|chunk| (chunk, session)));
    let changes = stream::try_unfold(session, next).map_err(io::Error::other);
    let changes = changes.take_until(call.server.cut_off.clone().notified_owned());
    Ok(reply::new(StatusCode::OK, content_type, Payload::Stream(initial.chain(changes).boxed())))
}

fn initial_events(query: &Query) -> Result<Option<bool>, Error> {
    let (asked, matching) = (query.switch("sendInitialEvents"), query.text("resourceVersionMatch"));
    one_of("ListOptions", "resourceVersionMatch", matching, &["", NOT_OLDER_THAN])?;
    let detail = match (asked, matching) {
        (Some(_), "") => "sendInitialEvents requires setting resourceVersionMatch to NotOlderThan",
        (None, NOT_OLDER_THAN) => "resourceVersionMatch is forbidden for watch unless sendInitialEvents is provided",
        _ if !query.text("continue").is_empty() => "a watch cannot continue a list",
        _ => return Ok(asked),
    };
    Err(invalid_option("ListOptions", "resourceVersionMatch", Problem::Forbidden, detail))
}

/// Decides what a change means to one watch, and writes that.
struct Encoder {
    served: Arc<Served>,
    outbound: Arc<Outbound>,
    filter: Filter,
    render: Renderer,
}

impl Encoder {
    async fn visible(&self, stored: Option<&Arc<Object>>) -> Result<Option<Arc<Object>>, Error> {
        let Some(stored) = stored.filter(|stored| self.filter.may_match(stored)) else { return Ok(None) };
        Ok(Some(self.served.show_to_watchers(&self.outbound, stored).await?)
            .filter(|object| self.filter.matches(object)))
    }

    /// An ADDED event for each object, and then a bookmark that says so if there is an `end`.
    fn initial(self: Arc<Self>, objects: Vec<Arc<Object>>, mut end: Option<Revision>) -> reply::Chunks {
        let (mut objects, mut is_first) = (objects.into_iter(), true);
        let mut next = move || {
            let mut out = Vec::new();
            while out.len() < CHUNK_BYTES {
                let Some(object) = objects.next() else {
                    end.take().map(|revision| self.write_bookmark(&mut out, revision, true)).transpose()?;
                    break;
                };
                self.render.write_event(&mut out, "ADDED", &object.document, is_first)?;
                is_first = false;
            }
            Ok((!out.is_empty()).then(|| out.into()))
        };
        Box::new(iter::from_fn(move || next().transpose()))
    }

    /// The event's type and object, if it concerns this watch.
    async fn change(&self, event: &Event) -> Result<Option<(&'static str, Arc<Object>)>, Error> {
        let new = self.visible(event.new.as_ref()).await?;
        let is_known = new.is_some() && !self.filter.reads_content();
        let old = if is_known { event.old.clone() } else { self.visible(event.old.as_ref()).await? };
        Ok(match (old, new) {
            (None, None) => None,
            (None, Some(new)) => Some(("ADDED", new)),
            (Some(_), Some(new)) => Some(("MODIFIED", new)),
            (Some(old), None) if self.served.is_plain() => Some(("DELETED", event.departed(&old))),
            (Some(old), None) => Some(("DELETED", Arc::new(old.at(event.revision)))),
        })
    }

    fn write_bookmark(&self, out: &mut Vec<u8>, revision: Revision, ends_initial_events: bool) -> Result<(), Error> {
        let mut blank = json!({"apiVersion": self.served.api_version, "kind": self.served.resource.kind});
        if ends_initial_events {
            blank["metadata"] = json!({"annotations": {"k8s.io/initial-events-end": "true"}});
        }
        json::normalize(self.served.table_ty, &mut blank)?;
        let document = Document::new(&json::encode(self.served.table_ty, &blank), Some(revision))?;
        self.render.write_event(out, "BOOKMARK", &document, false)
    }
}

/// A watch after its initial events.
struct Session {
    encoder: Arc<Encoder>,
    watcher: Watcher,
    cache: Arc<Cache>,
    is_first: bool,
    /// The latest revision that the caller knows of.
    told: Revision,
    next_bookmark: Option<Instant>,
    deadline: Instant,
    /// For the earlier of those two. Setting a timer for each wait would cost as much as encoding an event.
    alarm: Pin<Box<Sleep>>,
    /// Ends when a custom resource's definition has changed, and is then `None`. The caller has to watch anew.
    superseded: Option<BoxFuture<'static, ()>>,
    is_over: bool,
}

impl Session {
    /// The next events, as many as are waiting; `None` at the end.
    async fn next(&mut self) -> Result<Option<Bytes>, Error> {
        let mut out = Vec::new();
        while out.is_empty() && !self.is_over {
            // Read before the inbox is emptied: everything up to here is then either in it or no concern of ours.
            let complete = self.cache.revision();
            let is_drained = self.drain(&mut out).await?;
            let now = Instant::now();
            self.is_over |= now >= self.deadline || is_drained && self.superseded.is_none();
            if is_drained && self.next_bookmark.is_some_and(|due| self.is_over || now >= due) {
                self.next_bookmark = Some(now + BOOKMARK_INTERVAL);
                if complete > self.told {
                    self.told = complete;
                    self.encoder.write_bookmark(&mut out, complete, false)?;
                }
            }
            if let Some(superseded) = self.superseded.as_mut().filter(|_| !self.is_over) {
                let wake = self.next_bookmark.map_or(self.deadline, |due| due.min(self.deadline));
                if self.alarm.deadline() != wake {
                    self.alarm.as_mut().reset(wake);
                }
                // Either way the next round finds out what there is to do.
                tokio::select! {
                    biased;
                    () = superseded => self.superseded = None,
                    () = future::ready(()), if !out.is_empty() => {}
                    () = self.watcher.inbox.changed() => {}
                    () = &mut self.alarm => {}
                }
            }
        }
        Ok((!out.is_empty()).then(|| out.into()))
    }

    /// Writes a chunk's worth of events, and returns whether that was all of them.
    async fn drain(&mut self, out: &mut Vec<u8>) -> Result<bool, Error> {
        while out.len() < CHUNK_BYTES {
            let change = match self.watcher.inbox.pop() {
                // The event may have a field that the old schema would prune. The caller gets it from its next watch.
                Ok(Some(_)) if self.encoder.served.family.as_ref().is_some_and(|it| it.is_rewritten(&self.cache)) => {
                    self.is_over = true;
                    break;
                }
                Ok(Some(event)) => self.encoder.change(&event).await,
                Ok(None) => return Ok(true),
                Err(Closed) => Err(Error::expired("the watch fell too far behind")),
            };
            match change {
                Ok(None) => {}
                Ok(Some((kind, object))) => {
                    out.reserve(object.size() + 64);
                    self.encoder.render.write_event(out, kind, &object.document, self.is_first)?;
                    (self.is_first, self.told) = (false, object.revision);
                }
                Err(error) => {
                    self.is_over = true;
                    self.encoder.render.write_error(out, &error)?;
                    break;
                }
            }
        }
        Ok(false)
    }
}
