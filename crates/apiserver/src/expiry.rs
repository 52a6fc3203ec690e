//! Removes the objects of a kind that has a time to live, which counts from an object's last write.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use jiff::Timestamp;
use tokio::time::timeout;

use crate::Server;
use crate::cache::{Field, Object, Span};
use crate::catalog::Served;
use crate::error::Error;

/// Objects that fall due within this time go together, so that they share a commit and a wake-up.
const SLACK: Duration = Duration::from_secs(10);
const BATCH: usize = 256;

/// Never returns, unless a stored object cannot be read.
pub async fn expire(server: &Server, served: &Arc<Served>, life: Duration) -> Result<(), Error> {
    let clock = server.config.clock;
    // Each round starts from a snapshot. There is a second only if this task fell behind the history.
    loop {
        let revision = server.cache.revision();
        let watcher = served.collection.watch(revision, None);
        let (Ok(watcher), Ok(objects)) = (watcher, served.collection.read(revision, Span::default(), usize::MAX))
        else {
            continue;
        };
        // Revisions are in the order of writing, so the first is the first to fall due.
        let mut due = BTreeMap::new();
        for object in objects {
            due.insert(object.revision, (last_written(&object)?.min(clock.now()) + life, object));
        }
        while let Ok(event) = watcher.inbox.pop() {
            if let Some(event) = event {
                event.old.as_ref().and_then(|old| due.remove(&old.revision));
                due.extend(event.new.clone().map(|new| (new.revision, (clock.now() + life, new))));
                continue;
            }
            let mut batch = Vec::new();
            while let Some(first) =
                due.first_entry().filter(|first| batch.len() < BATCH && first.get().0 <= clock.now())
            {
                batch.push(first.remove().1);
            }
            if batch.is_empty() {
                let wait =
                    due.first_key_value().map_or(Duration::MAX, |(_, (deadline, _))| clock.until(*deadline) + SLACK);
                // Either way the next round finds out what there is to do.
                let _ = timeout(wait, watcher.inbox.changed()).await;
            }
            for (object, outcome) in
                batch.iter().zip(join_all(batch.iter().map(|object| remove(server, served, object))).await)
            {
                if let Err(error) = outcome {
                    tracing::warn!(%error, key = ?object.key, "cannot remove an expired object; will try again");
                    due.insert(object.revision, (clock.now() + SLACK, object.clone()));
                }
            }
        }
    }
}

/// Removes the object unless it was written again.
async fn remove(server: &Server, served: &Arc<Served>, object: &Object) -> Result<(), Error> {
    let warnings = Default::default();
    let call = server.own_call(served, object.field(Field::Namespace), object.field(Field::Name), &warnings);
    match call.current().await? {
        Some(current) if current.shown.revision == object.revision => call.remove(&current).await.map(drop),
        _ => Ok(()),
    }
}

/// The store keeps no times, so after a restart an object's own metadata has to tell.
fn last_written(object: &Object) -> Result<Timestamp, Error> {
    let metadata: serde_json::Value = serde_json::from_slice(object.document.metadata())?;
    let writes = metadata["managedFields"].as_array().into_iter().flatten().map(|entry| &entry["time"]);
    let times = writes.chain([&metadata["creationTimestamp"]]).filter_map(|time| time.as_str()?.parse().ok());
    Ok(times.max().unwrap_or(Timestamp::MAX))
}
