//! The scheduler and the controllers run in one process at a time.

use std::time::Duration;

use anyhow::Result;
use coracle_client::LeaderElection;
use tokio::task::JoinSet;

use super::Api;

/// The lease, the deadline for renewing it, and the time between attempts. Another server leads within 17 seconds.
const DURATIONS: [Duration; 3] = [Duration::from_secs(12), Duration::from_secs(9), Duration::from_secs(2)];

/// Has the part that `start` starts running while this process leads. A lone server always does, and holds no lease.
///
/// `name` is that of upstream's program, of its user, and of its lease.
pub async fn lead<F>(
    api: &Api,
    name: &'static str,
    start: impl Fn() -> F + Send + Sync + 'static,
) -> Result<JoinSet<()>>
where
    F: Future<Output = Result<JoinSet<()>>> + Send,
{
    let Some(identity) = &api.candidate else { return start().await };
    let (client, [lease, deadline, retry]) = (api.client(&format!("system:{name}"), name)?, DURATIONS);
    let election =
        LeaderElection::new(&client, "kube-system", name).identity(identity).durations(lease, deadline, retry);
    let has_led = api.has_led.clone();
    Ok(JoinSet::from_iter([async move {
        loop {
            let term = async {
                tracing::info!("this process now runs the {name}");
                let mut tasks = start().await?;
                has_led.send_replace(true);
                tasks.join_next().await;
                anyhow::Ok(())
            };
            match election.run(term).await.map_err(anyhow::Error::from).flatten() {
                Ok(()) => return,
                Err(error) if error.downcast_ref().is_some_and(coracle_client::Error::is_forbidden) => {
                    tracing::error!("the {name} cannot run until its user is given a right that it lacks: {error:#}");
                }
                Err(error) => tracing::warn!("this process does not run the {name}: {error:#}"),
            }
            tokio::time::sleep(retry).await;
        }
    }]))
}
