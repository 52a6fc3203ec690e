//! Carries out a plan's step, and remembers what came of it.

mod resize;
mod start;
pub mod volumes;

use std::fmt::Display;

use coracle_client::{DeleteOptions, Key};

use super::memory::Memory;
use super::observed::Observed;
use super::plan::{Cleanup, Step};
use super::uid;
use super::worker::Target;
use crate::BoxError;

/// What the pod waits with until the step is tried again.
struct Failure {
    reason: &'static str,
    message: String,
}

fn because<E: Display>(reason: &'static str) -> impl Fn(E) -> Failure {
    move |error| Failure { reason, message: error.to_string() }
}

/// What a step works with.
pub struct Steps<'a> {
    pub target: &'a Target,
    pub observed: &'a Observed,
    pub pod_ip: &'a str,
    pub memory: &'a mut Memory,
}

impl Steps<'_> {
    /// Whether the step succeeded.
    pub async fn take(mut self, step: &Step) -> bool {
        let outcome = match step {
            Step::SetUp { volume } => self.set_up(volume).await,
            Step::RunSandbox { attempt } => self.run_sandbox(*attempt).await,
            Step::FindImage { container } => self.find_image(container).await,
            Step::Start { container, attempt, crashes } => self.start(container, *attempt, *crashes).await,
            Step::Resize => self.resize().await,
            Step::Clean(what) => self.clean(what).await.map_err(|error| {
                let message = format!("error cleaning up after the pod: {error}");
                self.target.events().warning(None, "FailedKillPod", message);
                because("")(error)
            }),
        };
        let (memory, now) = (self.memory, self.target.context.clock.now());
        match outcome {
            Ok(()) if matches!(step, Step::FindImage { .. }) => {}
            // Sandboxes that die as soon as they are made must back off as if they had failed.
            Ok(()) if matches!(step, Step::RunSandbox { attempt: 1.. }) => {
                memory.fail(step.subject(), "ContainerCreating", "The pod's sandbox has died".into(), now);
            }
            Ok(()) => drop(memory.setbacks.remove(&step.subject())),
            Err(Failure { reason, message }) => {
                memory.fail(step.subject(), reason, message, now);
                return false;
            }
        }
        true
    }

    /// A failure that is told by an event of its own, while the containers are still being created.
    fn not_yet(&self, event: &str, message: String) -> Failure {
        self.target.events().warning(None, event, message.clone());
        Failure { reason: "ContainerCreating", message }
    }

    async fn clean(&mut self, what: &Cleanup) -> Result<(), BoxError> {
        let Target { context, pod, files, .. } = self.target;
        let cri = &context.runtime.cri;
        match what {
            Cleanup::RemoveRun { id } => {
                // The files go first, because the run is the only record of them.
                for run in self.observed.runs.iter().filter(|run| run.id == *id) {
                    files.remove_run(&run.name, run.attempt, id)?;
                }
                cri.remove_container(id).await?;
            }
            Cleanup::StopSandbox { id } => {
                cri.stop_sandbox(id).await?;
                self.memory.stopped_sandboxes.insert(id.clone());
            }
            Cleanup::RemoveSandbox { id } => cri.remove_sandbox(id).await?,
            Cleanup::Release => {
                let files = files.clone();
                tokio::task::spawn_blocking(move || files.remove()).await??;
                if pod.metadata.deletion_timestamp.is_some() {
                    let (key, now) = (Key::of(&**pod), DeleteOptions::default().grace_period(0).uid(uid(pod)));
                    match context.client.core_v1().pods(key.namespace()).delete(key.name(), &now).await {
                        // A conflict is another pod of the same name.
                        Err(error) if !error.is_not_found() && !error.is_conflict() => return Err(error.into()),
                        _ => {}
                    }
                }
            }
        }
        Ok(())
    }
}
