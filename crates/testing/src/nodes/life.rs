//! A pod's life on a simulated node. All of its containers share one fate.

use std::net::Ipv4Addr;
use std::time::Duration;

use coracle_api::pod;
use coracle_client::{ResourceExt, controller_of};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ContainerStatus, Pod};

use super::{Timings, status};

/// The exit code of a container that is ended by SIGTERM.
const TERMINATED: i32 = 143;
const ANNOTATION: &str = "coracle.dev/fate";

/// What a pod's containers do once they have started.
///
/// Usually that is what the pod's annotation `coracle.dev/fate` says: `serve`, `stall` or `exit=CODE`. Without one, a
/// Job's pod succeeds after [`Timings::job`], and any other serves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fate {
    /// They run, and are ready.
    Serve,
    /// They run, and are not ready.
    Stall,
    /// They are ready for this long, and then exit with this code. The restart policy says what follows.
    Exit(Duration, i32),
}

#[derive(Clone)]
pub struct Life {
    uid: Option<String>,
    pub address: Ipv4Addr,
    pub restarts: i32,
    pub stage: Stage,
    /// Of the run before this one.
    pub last_exit: Option<Exit>,
    annotation: Option<String>,
    /// When it stops because it was deleted.
    stops_at: Option<Timestamp>,
}

#[derive(Clone, Copy)]
pub enum Stage {
    Starting {
        until: Timestamp,
    },
    /// `fate` counts from `befell`.
    Running {
        since: Timestamp,
        fate: Fate,
        befell: Timestamp,
    },
    Ended(Exit),
    /// It was deleted while no container ran.
    Abandoned,
}

#[derive(Clone, Copy)]
pub struct Exit {
    pub at: Timestamp,
    pub code: i32,
}

fn later(time: Timestamp, by: Duration) -> Timestamp {
    time.checked_add(by).unwrap_or(Timestamp::MAX)
}

fn last_exit(container: &ContainerStatus) -> Option<Exit> {
    let ended = container.last_state.as_ref()?.terminated.as_ref()?;
    Some(Exit { at: ended.finished_at.as_ref()?.0, code: ended.exit_code })
}

fn usual_fate(pod: &Pod, timings: Timings) -> Fate {
    let text = pod.annotations().get(ANNOTATION).map(String::as_str);
    match (text, text.and_then(|text| text.strip_prefix("exit=")?.parse::<u8>().ok())) {
        (Some("serve"), _) => return Fate::Serve,
        (Some("stall"), _) => return Fate::Stall,
        (_, Some(code)) => return Fate::Exit(Duration::ZERO, code.into()),
        (Some(text), None) => {
            tracing::warn!(pod = pod.name_any(), "{ANNOTATION} is {text:?}, not serve, stall or exit=CODE")
        }
        (None, None) => {}
    }
    if controller_of(pod).is_some_and(|owner| owner.kind == "Job") { Fate::Exit(timings.job, 0) } else { Fate::Serve }
}

/// As on a real node: the first restart is at once, and then the wait doubles from ten seconds to five minutes.
fn back_off(restarts: i32) -> Duration {
    Duration::from_secs(if restarts < 1 { 0 } else { (5 << restarts.min(6)).min(300) })
}

impl Life {
    /// A pod that ran before this process did goes on.
    pub fn new(pod: &Pod, address: Ipv4Addr, timings: Timings, now: Timestamp) -> Self {
        let first = status::containers(pod).first();
        let started = first.and_then(|container| container.state.as_ref()?.running.as_ref()?.started_at.as_ref());
        let stage = match started.filter(|_| !pod::is_terminal(pod)) {
            Some(since) => Stage::Running { since: since.0, fate: usual_fate(pod, timings), befell: since.0 },
            None => Stage::Starting { until: later(now, timings.startup) },
        };
        Self {
            uid: pod.uid(),
            address,
            restarts: first.map_or(0, |container| container.restart_count),
            stage,
            last_exit: first.and_then(last_exit),
            annotation: pod.annotations().get(ANNOTATION).cloned(),
            stops_at: None,
        }
    }

    pub fn is_of(&self, pod: &Pod) -> bool {
        self.uid == pod.metadata.uid
    }

    pub fn befall(&mut self, new: Fate, now: Timestamp) -> bool {
        let Stage::Running { fate, befell, .. } = &mut self.stage else { return false };
        (*fate, *befell) = (new, now);
        true
    }

    pub fn starts_by(&self, time: Timestamp) -> bool {
        matches!(self.stage, Stage::Starting { until } if until <= time)
    }

    pub fn changes_at(&self) -> Option<Timestamp> {
        let own = match self.stage {
            Stage::Starting { until } => Some(until).filter(|_| self.stops_at.is_none()),
            Stage::Running { befell, fate: Fate::Exit(after, _), .. } => Some(later(befell, after)),
            Stage::Running { .. } => None,
            Stage::Ended(_) | Stage::Abandoned => return None,
        };
        own.into_iter().chain(self.stops_at).min()
    }

    /// Takes the next step, if it is due. `chosen` is the fate of containers that start now.
    pub fn advance(&mut self, pod: &Pod, chosen: Option<Fate>, timings: Timings, now: Timestamp) {
        if let Some(grace) = pod.metadata.deletion_grace_period_seconds {
            self.stops_at.get_or_insert(later(now, timings.shutdown.min(Duration::from_secs(grace.unsigned_abs()))));
        }
        if self.annotation.as_ref() != pod.annotations().get(ANNOTATION) {
            self.annotation = pod.annotations().get(ANNOTATION).cloned();
            self.befall(usual_fate(pod, timings), now);
        }
        if self.changes_at().is_none_or(|time| time > now) {
            return;
        }
        let policy = pod.spec.as_ref().and_then(|spec| spec.restart_policy.as_deref());
        self.stage = match self.stage {
            Stage::Running { befell, fate: Fate::Exit(after, code), .. } if later(befell, after) <= now => {
                if self.stops_at.is_some() || policy == Some("Never") || policy == Some("OnFailure") && code == 0 {
                    Stage::Ended(Exit { at: now, code })
                } else {
                    self.last_exit = Some(Exit { at: now, code });
                    Stage::Starting { until: later(now, timings.startup.max(back_off(self.restarts))) }
                }
            }
            Stage::Starting { .. } if self.stops_at.is_some() => Stage::Abandoned,
            _ if self.stops_at.is_some() => Stage::Ended(Exit { at: now, code: TERMINATED }),
            _ => {
                self.restarts += i32::from(self.last_exit.is_some());
                Stage::Running { since: now, fate: chosen.unwrap_or_else(|| usual_fate(pod, timings)), befell: now }
            }
        };
    }
}
