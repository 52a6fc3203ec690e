//! The life of `coracle up`, `join` and `run`: start, say so, and wait for a signal or a failure.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures::future::select_all;
use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};

use crate::cli::Location;
use crate::data_dir::DataDir;
use crate::database::Outdated;
use crate::launcher;
use crate::parts::{Part, node};

/// Has the pods stopped too. The rest runs on meanwhile, since their hooks may need names, Services and the API.
pub const DOWN: Signal = Signal::USR1;

const RETRY: Duration = Duration::from_secs(5);

pub struct Running {
    /// What follows the word "ready".
    pub greeting: String,
    pub parts: Vec<Part>,
    pub node: Option<node::Running>,
    pub outdated: Option<Outdated>,
}

enum End {
    Stopped,
    StartAgain,
}

/// As [`run`], with a data directory.
pub fn run_in(location: &Location, start: impl AsyncFn(&mut DataDir) -> Result<Running>) -> Result<()> {
    // It stays locked from one start to the next, so that `coracle down` finds this process.
    let mut data = DataDir::inspect(location.layout()?)?;
    run(async || start(&mut data).await)
}

pub fn run(mut start: impl AsyncFnMut() -> Result<Running>) -> Result<()> {
    // Every connection and every container takes a descriptor, and the usual soft limit is 1,024.
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit })
        .context("cannot raise the limit on open files")?;
    let mut has_greeted = false;
    loop {
        let runtime = tokio::runtime::Runtime::new()?;
        match runtime.block_on(live(start(), &mut has_greeted)) {
            // This drops every task, and with them all sockets and all that was known of the store.
            Ok(End::StartAgain) => runtime.shutdown_timeout(Duration::from_secs(10)),
            outcome => {
                // Nothing has to be flushed: whatever was acknowledged is already on disk.
                runtime.shutdown_background();
                return outcome.map(drop);
            }
        }
    }
}

async fn live(start: impl Future<Output = Result<Running>>, has_greeted: &mut bool) -> Result<End> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut down = signal(SignalKind::from_raw(DOWN.as_raw()))?;
    let serve = async {
        let mut running = match tokio::select! { biased; _ = down.recv() => return Ok(End::Stopped), it = start => it }
        {
            // Nobody is there to see it end, or etcd has failed just now.
            Err(error)
                if *has_greeted || error.downcast_ref().is_some_and(coracle_apiserver::Error::is_unavailable) =>
            {
                tracing::warn!("{error:#}; trying again");
                return Ok(tokio::time::timeout(RETRY, down.recv()).await.map_or(End::StartAgain, |_| End::Stopped));
            }
            started => started?,
        };
        if !std::mem::replace(has_greeted, true) {
            launcher::announce_ready(&running.greeting);
        }
        tokio::select! { biased; _ = down.recv() => {}, end = running.end() => return end }
        if let Some(node) = running.node.take() {
            tracing::info!("stopping all pods");
            node.stop_pods().await?;
        }
        Ok(End::Stopped)
    };
    tokio::select! {
        biased;
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
        end = serve => return end,
    }
    tracing::info!("stopping; containers keep running");
    Ok(End::Stopped)
}

impl Running {
    async fn end(&mut self) -> Result<End> {
        let parts = self.parts.iter_mut().chain(self.node.as_mut().map(|node| &mut node.part));
        let parts = parts.filter(|(_, tasks)| !tasks.is_empty());
        let failure =
            select_all(parts.map(|(name, tasks)| Box::pin(async { tasks.join_next().await.and(Some(*name)) })));
        tokio::select! {
            biased;
            Some(why) = async { Some(self.outdated.as_mut()?.await) } => {
                tracing::warn!("reading the cluster's state anew, because {}", why?);
                Ok(End::StartAgain)
            }
            (name, ..) = failure => bail!("the {} has failed; the log above says why", name.unwrap_or_default()),
        }
    }
}
