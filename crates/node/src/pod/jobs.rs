//! Runs a plan's slow jobs beside its worker: pulls, graceful stops, probes, and waiting for processes to end.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Weak};

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{Duration, Instant, timeout};

use super::memory::{Image, Memory, Subject};
use super::plan::Job;
use super::probe::{ProbeKind, Prober};
use super::situation::container;
use super::worker::Target;
use crate::BoxError;
use crate::backoff::pause_since;
use crate::cri::{self, Cri};
use crate::process::Process;

/// How long the runtime may need to record an exit.
const SETTLING: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Jobs {
    running: BTreeMap<Job, AbortHandle>,
    tasks: JoinSet<Done>,
}

/// What a job has found out.
pub enum Done {
    Pulled {
        container: String,
        name: String,
        image: cri::Image,
    },
    Verdict {
        id: String,
        kind: ProbeKind,
        passes: bool,
    },
    Failed {
        subject: Subject,
        reason: &'static str,
        message: String,
    },
    /// The runtime has the news.
    Ended,
}

impl Done {
    pub fn record(self, memory: &mut Memory, now: Timestamp) {
        match self {
            Self::Pulled { container, name, image } => {
                memory.setbacks.remove(&Subject::Pull(name.clone()));
                memory.images.insert((container, name), Image::Present(image));
            }
            Self::Verdict { id, kind, passes } => drop(memory.verdicts.insert((id, kind), (passes, now))),
            Self::Failed { subject, reason, message } => memory.fail(subject, reason, message, now),
            Self::Ended => {}
        }
    }
}

impl Jobs {
    /// Starts the jobs that are newly wanted, and ends those that no longer are.
    pub fn align(&mut self, wanted: BTreeSet<Job>, target: &Target, pod_ip: &str, memory: &mut Memory) {
        self.running.extract_if(.., |job, _| !wanted.contains(job)).for_each(|(_, task)| task.abort());
        for job in wanted {
            if let Job::Stop { id, container, deadline, why } = &job
                && memory.deadlines.insert(id.clone(), *deadline).is_none()
            {
                target.events().normal(Some(container), "Killing", why.clone());
            }
            let spawn = |job: &Job| self.tasks.spawn(run(job.clone(), target.clone(), pod_ip.to_owned()));
            self.running.entry(job).or_insert_with_key(spawn);
        }
    }

    /// Waits for a job to finish. Nothing is lost if this is cancelled.
    pub async fn next(&mut self) -> Done {
        while let Some(ended) = self.tasks.join_next_with_id().await {
            match ended {
                Ok((id, done)) => {
                    self.running.retain(|_, task| task.id() != id);
                    return done;
                }
                Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
                Err(_) => {}
            }
        }
        std::future::pending().await
    }
}

/// Each arm is boxed, so that a job which only waits, as most do for their whole life, stays small.
async fn run(job: Job, target: Target, pod_ip: String) -> Done {
    let context = target.context.clone();
    let cri = &context.runtime.cri;
    match job {
        Job::Pull { container, image } => Box::pin(pull(&target, container, image)).await,
        Job::Stop { id, deadline, .. } => Box::pin(stop(&target, id, deadline)).await,
        Job::Probe { id, container, kind, verdict, from } => {
            context.clock.sleep_until(from).await;
            Box::pin(probe(&target, &pod_ip, id, &container, kind, verdict)).await
        }
        Job::AwaitRun { id, pid } => {
            drop(target);
            await_end(pid, || is_in(cri, &id, |state| state == cri::CONTAINER_RUNNING)).await
        }
        Job::AwaitSandbox { id, pid } => {
            drop(target);
            let is_ready =
                |answer: cri::PodSandboxStatusResponse| answer.status.is_some_and(|it| it.state == cri::SANDBOX_READY);
            await_end(pid, || async { cri.sandbox_status(&id, false).await.map(is_ready) }).await
        }
    }
}

/// The kernel tells when the process ends. The runtime needs a moment more to record that, and does not announce it.
async fn await_end<F: Future<Output = cri::Result<bool>>>(pid: Option<i32>, seems_alive: impl Fn() -> F) -> Done {
    if let Some(Ok(Some(process))) = pid.map(Process::open) {
        process.ended().await;
    }
    let ended = Instant::now();
    while Box::pin(seems_alive()).await.unwrap_or_else(|error| !error.is_not_found()) {
        pause_since(ended).await;
    }
    Done::Ended
}

async fn is_in(cri: &Cri, id: &str, state: fn(i32) -> bool) -> cri::Result<bool> {
    Ok(cri.container_status(id, false).await?.status.is_some_and(|status| state(status.state)))
}

async fn stop(target: &Target, id: String, deadline: Timestamp) -> Done {
    // The runtime counts nanoseconds in 64 bits.
    let seconds = target.context.clock.until(deadline).as_secs_f64().ceil().min(i32::MAX.into()) as i64;
    let cri = &target.context.runtime.cri;
    let stopped = cri.stop_container(&id, seconds).await;
    // If the process has just ended by itself, containerd answers early, or with an error that means nothing.
    let ended = await_end(None, || is_in(cri, &id, |state| state != cri::CONTAINER_EXITED));
    let Err(error) = stopped else { return ended.await };
    timeout(SETTLING, ended).await.unwrap_or_else(|_| {
        target.events().warning(None, "FailedKillPod", format!("error stopping a container: {error}"));
        Done::Failed { subject: Subject::Stop(id.clone()), reason: "KillContainerError", message: error.to_string() }
    })
}

async fn probe(target: &Target, pod_ip: &str, id: String, name: &str, kind: ProbeKind, verdict: Option<bool>) -> Done {
    let Some((container, Some(probe))) = container(target.spec(), name).map(|(it, _)| (it, kind.of(it))) else {
        return std::future::pending().await;
    };
    let prober = Prober { cri: &target.context.runtime.cri, id: &id, pod_ip, container, probe };
    let complain = |why| target.events().warning(Some(name), "Unhealthy", format!("{kind:?} probe failed: {why}"));
    let passes = prober.until_changed(verdict, complain).await;
    Done::Verdict { id, kind, passes }
}

/// Lets one pod at a time pull an image, so that thirty replicas make one download.
#[derive(Default)]
pub struct Pulls(Mutex<BTreeMap<String, Weak<tokio::sync::Mutex<()>>>>);

impl Pulls {
    async fn turn(&self, image: &str) -> tokio::sync::OwnedMutexGuard<()> {
        let queue = {
            let mut queues = self.0.lock();
            queues.retain(|_, queue| queue.strong_count() > 0);
            let queue = queues.get(image).and_then(Weak::upgrade).unwrap_or_default();
            queues.insert(image.into(), Arc::downgrade(&queue));
            queue
        };
        queue.lock_owned().await
    }
}

async fn pull(target: &Target, container: String, name: String) -> Done {
    let (cri, events, asked) = (&target.context.runtime.cri, target.events(), Instant::now());
    let policy = self::container(target.spec(), &container).and_then(|(it, _)| it.image_pull_policy.as_deref());
    let pulled = async {
        events.normal(Some(&container), "Pulling", format!("Pulling image {name:?}"));
        let _turn = target.context.pulls.turn(&name).await;
        let began = Instant::now();
        let image = match cri.image(&name).await?.filter(|_| policy != Some("Always")) {
            Some(pulled_meanwhile) => pulled_meanwhile,
            None => cri.image(&cri.pull(&name).await?).await?.ok_or("the image was removed as it was pulled")?,
        };
        let took = format!("{:.3?} ({:.3?} including waiting)", began.elapsed(), asked.elapsed());
        let message = format!("Successfully pulled image {name:?} in {took}. Image size: {} bytes.", image.size);
        events.normal(Some(&container), "Pulled", message);
        Ok::<_, BoxError>(image)
    };
    match pulled.await {
        Ok(image) => Done::Pulled { container, name, image },
        Err(error) => {
            events.warning(Some(&container), "Failed", format!("Failed to pull image {name:?}: {error}"));
            Done::Failed { subject: Subject::Pull(name), reason: "ErrImagePull", message: error.to_string() }
        }
    }
}
