//! A server's start, and the tasks that then run beside the requests.

use std::sync::Arc;

use coracle_store::Store;
use futures::future::BoxFuture;
use tokio::task::JoinSet;

use crate::machines::servers;
use crate::{Config, Error, Server, access, admission, aggregation, bootstrap, definitions, expiry};

/// Work that the server does for as long as it runs.
type Duty = fn(&Server) -> BoxFuture<'_, Result<(), Error>>;

const DUTIES: [Duty; 6] = [
    |server| Box::pin(bootstrap::maintain(server)),
    |server| Box::pin(definitions::establish(server)),
    |server| Box::pin(definitions::finalize(server)),
    |server| Box::pin(aggregation::registration::keep(server)),
    |server| Box::pin(aggregation::availability::keep(server)),
    |server| Box::pin(admission::dynamic::type_check::keep(server)),
];

pub async fn start(config: Config, store: Store) -> Result<(Arc<Server>, JoinSet<()>), Error> {
    let (server, feed) = Server::load(config, store)?;
    let server = Arc::new(server);
    let mut tasks = JoinSet::new();
    let mut spawn = |job: BoxFuture<'static, Result<(), Error>>| {
        tasks.spawn(async { job.await.unwrap_or_else(|error| tracing::error!(%error, "the API server failed")) });
    };
    let this = server.clone();
    spawn(Box::pin(async move { this.cache.follow(feed).await }));
    if server.config.shares_store {
        let (this, mut roll) = (server.clone(), servers::Roll::default());
        roll.call(&server).await;
        spawn(Box::pin(async move { roll.keep(&this).await }));
    }
    make_own_objects(&server).await?;
    for duty in DUTIES {
        let this = server.clone();
        spawn(Box::pin(async move { duty(&this).await }));
    }
    for served in server.catalog.with_schemas().filter(|served| served.resource.view.is_none()) {
        if let Some(life) = served.resource.strategy.time_to_live() {
            let (this, served) = (server.clone(), served.clone());
            spawn(Box::pin(async move { expiry::expire(&this, &served, life).await }));
        }
    }
    Ok((server, tasks))
}

async fn make_own_objects(server: &Server) -> Result<(), Error> {
    let [first, second] = bootstrap::fixtures(server)?;
    bootstrap::ensure_all(server, &first).await?;
    tokio::try_join!(
        biased;
        bootstrap::ensure_all(server, &second),
        access::defaults::restore(server),
        aggregation::registration::register(server),
    )?;
    Ok(())
}
