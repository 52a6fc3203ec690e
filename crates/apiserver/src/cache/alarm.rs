//! Wakes one of the server's own tasks when something that it reads has changed.

use std::sync::Arc;
use std::time::Duration;

use futures::future::select_all;

use super::{Anchor, Collection, Object, Watcher};
use crate::error::Error;

const RETRY: Duration = Duration::from_secs(5);

/// It tells only that there is reason to look again, so it cannot fall behind.
#[derive(Default)]
pub struct Alarm(Vec<Line>);

struct Line {
    watcher: Watcher,
    concerns: Box<dyn Fn(&Object) -> bool + Send + Sync>,
}

impl Alarm {
    /// For every change in `collection` from now on, or for those that `anchor` selects.
    pub fn on(self, collection: &Arc<Collection>, anchor: Option<Anchor>) -> Self {
        self.on_some(collection, anchor, |_| true)
    }

    pub fn on_some(
        mut self,
        collection: &Arc<Collection>,
        anchor: Option<Anchor>,
        concerns: impl Fn(&Object) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.0.push(Line { watcher: collection.watch_from_now(anchor), concerns: Box::new(concerns) });
        self
    }

    /// Returns once something has changed since the last call. It may be cancelled.
    pub async fn rung(&mut self) {
        while self.0.iter_mut().map(Line::drain).filter(|&has_rung| has_rung).count() == 0 {
            select_all(self.0.iter().map(|line| Box::pin(line.watcher.inbox.changed()))).await;
        }
    }

    /// Waits for the next round of `job`, which after a failure comes also without a change.
    pub async fn after(&mut self, job: &str, outcome: Result<(), Error>) {
        let Err(error) = outcome else { return self.rung().await };
        tracing::warn!(error = ?error.to_string(), "cannot {job}; will try again");
        drop(tokio::time::timeout(RETRY, self.rung()).await);
    }
}

impl Line {
    fn drain(&mut self) -> bool {
        let mut has_rung = false;
        while let Ok(event) = self.watcher.inbox.pop() {
            let Some(event) = event else { return has_rung };
            has_rung |= event.objects().any(|object| (self.concerns)(object));
        }
        self.watcher = self.watcher.anew();
        true
    }
}
