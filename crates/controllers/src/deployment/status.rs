//! A Deployment's status: its counts, and the conditions that say how the rollout is going.

use coracle_client::ResourceExt;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::apps::v1::{Deployment, DeploymentCondition, DeploymentStatus, ReplicaSetStatus};

use super::Rollout;
use super::revision::REVISION;
use super::sizes::total;
use crate::engine::{Context, Operation};
use crate::object::{Meta, put, stamp, unless_empty};
use crate::replica_set::{REPLICA_FAILURE, size};
use crate::versions::{field, text};

const PROGRESSING: &str = "Progressing";
const COMPLETE: &str = "NewReplicaSetAvailable";
const PAUSED: &str = "DeploymentPaused";
const TIMED_OUT: &str = "ProgressDeadlineExceeded";
pub const CREATE_ERROR: &str = "ReplicaSetCreateError";

pub fn create_error(name: &str, cause: &str) -> String {
    format!("Failed to create new replica set {name:?}: {cause}")
}

/// What the plan does about a new set that is missing.
#[derive(Clone, Copy, PartialEq)]
pub enum Milestone {
    Created,
    /// Its name belongs to someone else's set.
    Collided,
}

struct Conditions {
    list: Vec<DeploymentCondition>,
    now: Timestamp,
}

impl Conditions {
    fn get(&self, type_: &str) -> Option<&DeploymentCondition> {
        self.list.iter().find(|condition| text(&condition.type_) == type_)
    }

    fn reason(&self, type_: &str) -> Option<&str> {
        self.get(type_)?.reason.as_deref()
    }

    fn remove(&mut self, type_: &str) {
        self.list.retain(|condition| text(&condition.type_) != type_);
    }

    /// Leaves a condition alone, with its times, if it has this reason already.
    fn set(&mut self, type_: &str, status: &str, reason: &str, message: String) {
        if self.reason(type_) != Some(reason) {
            self.renew(type_, status, reason, message);
        }
    }

    fn renew(&mut self, type_: &str, status: &str, reason: &str, message: String) {
        let same_since =
            self.get(type_).filter(|old| text(&old.status) == status).map(|old| old.last_transition_time.clone());
        let condition = DeploymentCondition {
            type_: field(type_.to_owned()),
            status: field(status.to_owned()),
            reason: Some(reason.to_owned()),
            message: Some(message),
            last_update_time: stamp(self.now),
            last_transition_time: same_since.unwrap_or_else(|| stamp(self.now)),
        };
        put(&mut self.list, condition, |old| text(&old.type_) == type_);
    }
}

impl Rollout<'_> {
    fn count(&self, field: fn(&ReplicaSetStatus) -> Option<i32>) -> i32 {
        total(self.sets.iter().filter_map(|set| field(set.status.as_ref()?)))
    }

    fn updated(&self) -> i32 {
        self.new.and_then(|new| self.sets[new].status.as_ref()).map_or(0, |status| status.replicas)
    }

    pub(super) fn is_complete(&self) -> bool {
        let counts = [self.updated(), self.count(|set| Some(set.replicas)), self.count(|set| set.available_replicas)];
        self.new.is_some() && counts == [self.bounds.replicas; 3]
    }

    /// The write of the status if it has changed, and the time at which the rollout would be overdue.
    pub(super) fn report(
        &self,
        milestone: Option<Milestone>,
        context: &Context,
    ) -> (Option<Operation>, Option<Timestamp>) {
        let old = self.deployment.status.clone().unwrap_or_default();
        let available = self.count(|set| set.available_replicas);
        let collided = i32::from(milestone == Some(Milestone::Collided));
        let mut status = DeploymentStatus {
            observed_generation: self.deployment.metadata.generation,
            replicas: unless_empty(self.count(|set| Some(set.replicas))),
            updated_replicas: unless_empty(self.updated()),
            ready_replicas: unless_empty(self.count(|set| set.ready_replicas)),
            available_replicas: unless_empty(available),
            unavailable_replicas: unless_empty((total(self.sets.iter().map(|set| size(set))) - available).max(0)),
            collision_count: unless_empty(old.collision_count.unwrap_or(0).saturating_add(collided)),
            ..DeploymentStatus::default()
        };

        let number = self.revision.number.to_string();
        let has_a_set = self.new.is_some() || milestone == Some(Milestone::Created);
        let renumbered = has_a_set && self.deployment.annotation(REVISION) != Some(&number);

        let mut conditions = Conditions { list: old.conditions.clone().unwrap_or_default(), now: context.now };
        if available >= self.bounds.least_available() {
            conditions.set(
                "Available",
                "True",
                "MinimumReplicasAvailable",
                "Deployment has minimum availability.".into(),
            );
        } else {
            let message = "Deployment does not have minimum availability.".into();
            conditions.set("Available", "False", "MinimumReplicasUnavailable", message);
        }
        let mut overdue_at = None;
        match self.spec.progress_deadline_seconds.filter(|seconds| *seconds < i32::MAX) {
            None => conditions.remove(PROGRESSING),
            Some(_) if self.deployment.is_deleting() => {}
            Some(deadline) => {
                self.note_start(&mut conditions, milestone, renumbered, context);
                overdue_at = self.note_progress(&mut conditions, &old, &status, deadline);
            }
        }
        self.note_failure(&mut conditions);
        status.conditions = Some(conditions.list);

        let write = (status != old || renumbered).then(|| {
            let mut deployment = Deployment { status: Some(status), ..self.deployment.clone() };
            // Written with the status, it makes no new generation.
            deployment.annotations_mut().extend(renumbered.then(|| (REVISION.to_owned(), number)));
            Operation::replace_part("status", &deployment)
        });
        (write, overdue_at)
    }

    /// A new revision, a pause and its end each restart the deadline.
    fn note_start(
        &self,
        conditions: &mut Conditions,
        milestone: Option<Milestone>,
        renumbered: bool,
        context: &Context,
    ) {
        let name = &self.revision.name;
        let reason = conditions.reason(PROGRESSING);
        if self.is_paused() {
            if reason != Some(TIMED_OUT) {
                conditions.set(PROGRESSING, "Unknown", PAUSED, "Deployment is paused".into());
            }
        } else if let (Some(Milestone::Created), Some(cause)) = (milestone, &context.refusal) {
            conditions.set(PROGRESSING, "False", CREATE_ERROR, create_error(name, cause));
        } else if milestone == Some(Milestone::Created) && renumbered {
            conditions.renew(PROGRESSING, "True", "NewReplicaSetCreated", format!("Created new replica set {name:?}"));
        } else if self.new.is_some() && (renumbered || matches!(reason, None | Some(CREATE_ERROR))) {
            conditions.renew(PROGRESSING, "True", "FoundNewReplicaSet", format!("Found new replica set {name:?}"));
        } else if reason == Some(PAUSED) {
            conditions.set(PROGRESSING, "Unknown", "DeploymentResumed", "Deployment is resumed".into());
        }
    }

    fn note_progress(
        &self,
        conditions: &mut Conditions,
        old: &DeploymentStatus,
        new: &DeploymentStatus,
        deadline: i32,
    ) -> Option<Timestamp> {
        let outdated = |status: &DeploymentStatus| status.replicas.unwrap_or(0) - status.updated_replicas.unwrap_or(0);
        // Once a rollout is done, pods that come and go are a matter of availability alone.
        let done = conditions.reason(PROGRESSING) == Some(COMPLETE) && outdated(new) == 0;
        if done || self.is_paused() || conditions.reason(PROGRESSING) == Some(CREATE_ERROR) {
            return None;
        }
        let subject = match self.new {
            Some(_) => format!("ReplicaSet {:?}", self.revision.name),
            None => format!("Deployment {:?}", self.deployment.name()),
        };
        if self.is_complete() {
            conditions.set(PROGRESSING, "True", COMPLETE, format!("{subject} has successfully progressed."));
        } else if new.updated_replicas > old.updated_replicas
            || new.ready_replicas > old.ready_replicas
            || new.available_replicas > old.available_replicas
            || outdated(new) < outdated(old)
        {
            conditions.renew(PROGRESSING, "True", "ReplicaSetUpdated", format!("{subject} is progressing."));
        }

        let progressing =
            conditions.get(PROGRESSING).filter(|it| !matches!(it.reason.as_deref(), Some(COMPLETE | TIMED_OUT)))?;
        // One second more, which the stored time may have lost.
        let allowed = SignedDuration::from_secs(i64::from(deadline) + 1);
        let overdue_at = progressing.last_update_time.as_ref()?.0.checked_add(allowed).ok()?;
        if conditions.now < overdue_at {
            return Some(overdue_at);
        }
        conditions.set(PROGRESSING, "False", TIMED_OUT, format!("{subject} has timed out progressing."));
        None
    }

    /// Repeats a set's `ReplicaFailure`, the new set's before any other.
    fn note_failure(&self, conditions: &mut Conditions) {
        let sets = self.new.map(|new| self.sets[new]).into_iter().chain(self.old_sets());
        let mut theirs = sets.filter_map(|set| set.status.as_ref()?.conditions.as_ref()).flatten();
        match theirs.find(|condition| text(&condition.type_) == REPLICA_FAILURE) {
            Some(failure) => {
                let (reason, message) = (failure.reason.as_deref().unwrap_or("Failed"), failure.message.clone());
                conditions.set(REPLICA_FAILURE, text(&failure.status), reason, message.unwrap_or_default());
            }
            None => conditions.remove(REPLICA_FAILURE),
        }
    }
}
