//! What a worker knows about its pod that neither the runtime nor the API server records.
//!
//! All of it may be lost at a restart. The cost is a repeated call or a shorter back-off, never a wrong decision.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::observed::Observed;
use super::probe::ProbeKind;
use crate::backoff::Backoff;
use crate::cri;

#[derive(Debug, Default)]
pub struct Memory {
    pub setbacks: BTreeMap<Subject, Setback>,
    /// By a container's name and image: what was found out for its next start.
    pub images: BTreeMap<(String, String), Image>,
    /// By run: when one that we are stopping, or have stopped, is killed.
    pub deadlines: BTreeMap<String, Timestamp>,
    /// By run: whether a probe passes, and since when.
    pub verdicts: BTreeMap<(String, ProbeKind), (bool, Timestamp)>,
    /// The runtime does not tell a dead sandbox that still has its address from one that has given it back.
    pub stopped_sandboxes: BTreeSet<String>,
}

#[derive(Clone, Debug)]
pub enum Image {
    Absent { checked: Timestamp },
    Present(cri::Image),
}

/// A kind of work that can fail, and is then tried again on a schedule of its own.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    Sandbox,
    /// Pulling the image of this name.
    Pull(String),
    /// Starting the container of this name.
    Start(String),
    /// Stopping the run with this id.
    Stop(String),
    Cleanup,
}

#[derive(Clone, Debug)]
pub struct Setback {
    pub failures: u32,
    pub at: Timestamp,
    pub retry_at: Timestamp,
    pub reason: &'static str,
    pub message: String,
}

impl Memory {
    pub fn fail(&mut self, subject: Subject, reason: &'static str, message: String, now: Timestamp) {
        let failures = self.setbacks.get(&subject).map_or(0, |earlier| earlier.failures).saturating_add(1);
        let backoff = if matches!(subject, Subject::Pull(_)) { Backoff::CRASH } else { Backoff::RETRY };
        let retry_at = now + backoff.after(failures);
        self.setbacks.insert(subject, Setback { failures, at: now, retry_at, reason, message });
    }

    /// Forgets the runs and sandboxes that are gone.
    pub fn prune(&mut self, observed: &Observed) {
        let exists = |id: &String| observed.runs.iter().any(|run| run.id == *id);
        self.deadlines.retain(|id, _| exists(id));
        self.verdicts.retain(|(id, _), _| exists(id));
        self.setbacks.retain(|subject, _| !matches!(subject, Subject::Stop(id) if !exists(id)));
        self.stopped_sandboxes.retain(|id| observed.sandboxes.iter().any(|sandbox| sandbox.id == *id));
    }
}
