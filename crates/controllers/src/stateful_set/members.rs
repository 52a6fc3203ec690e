//! Which of a StatefulSet's pods come and go next, and what its status counts.

use std::collections::BTreeMap;
use std::ops::Range;

use coracle_api::pod;
use coracle_client::ResourceExt;
use jiff::Timestamp;
use k8s_openapi::api::apps::v1::{ControllerRevision, StatefulSet, StatefulSetSpec, StatefulSetStatus};
use k8s_openapi::api::core::v1::Pod;
use serde_json::json;

use super::{Surroundings, claims};
use crate::engine::{Note, Operation, Plan};
use crate::history::{self, POD_LABEL};
use crate::object::{Meta, unless_empty};
use crate::pods::{self, BURST};

const NAME_LABEL: &str = "statefulset.kubernetes.io/pod-name";
pub const INDEX_LABEL: &str = "apps.kubernetes.io/pod-index";

/// A StatefulSet with its pods.
pub struct Members<'a> {
    pub set: &'a StatefulSet,
    pub spec: &'a StatefulSetSpec,
    pub surroundings: &'a Surroundings<'a>,
    pub wanted: Range<i64>,
    /// By ordinal.
    pub pods: BTreeMap<i64, &'a Pod>,
    /// The revision that was last rolled out in full, and the one that is being rolled out.
    pub current: &'a ControllerRevision,
    pub latest: &'a ControllerRevision,
    pub now: Timestamp,
}

pub fn is_of(pod: &Pod, revision: &ControllerRevision) -> bool {
    pod.label(POD_LABEL) == Some(revision.name())
}

impl Members<'_> {
    fn is_ready(&self, pod: &Pod) -> bool {
        pods::phase(pod) == "Running" && pod::is_ready(pod)
    }

    fn is_available(&self, pod: &Pod) -> bool {
        self.is_ready(pod) && pod::is_available(pod, self.spec.min_ready_seconds.unwrap_or(0), self.now)
    }

    fn is_healthy(&self, pod: &Pod) -> bool {
        self.is_available(pod) && !pod.is_deleting()
    }

    /// The lowest ordinal that is rolled out to; `None` if pods are only replaced when someone deletes them.
    fn partition(&self) -> Option<i64> {
        let strategy = self.spec.update_strategy.as_ref();
        let held_back = strategy.and_then(|strategy| strategy.rolling_update.as_ref()?.partition).unwrap_or(0);
        let is_rolling = strategy.is_none_or(|strategy| strategy.type_.as_deref() != Some("OnDelete"));
        is_rolling.then_some(self.wanted.start + i64::from(held_back))
    }

    /// Claims come first: a pod cannot start without them, and once it is gone they could no longer be given to it.
    pub fn advance(&self) -> Plan {
        let mut claims = claims::Changes::default();
        self.pods.iter().for_each(|(&ordinal, pod)| self.maintain_claims(ordinal, pod, &mut claims));
        let moves = self.moves(&mut claims);
        let renamed = self.pods.values().filter(|pod| pod.label(NAME_LABEL) != Some(pod.name()) && !pod.is_deleting());
        let relabel =
            |pod: &&Pod| Operation::amend(None, *pod, json!({"metadata": {"labels": {NAME_LABEL: pod.name()}}}));
        Plan { warnings: claims.warnings, ..Plan::of(claims.writes).then(renamed.map(relabel)).then(moves) }
    }

    /// Missing pods come from the lowest up, then surplus pods go from the highest down, and then outdated ones.
    fn moves(&self, claims: &mut claims::Changes) -> Vec<Operation> {
        let in_order = self.spec.pod_management_policy.as_deref() != Some("Parallel");
        let mut moves = Vec::new();
        for ordinal in self.wanted.clone() {
            match self.pods.get(&ordinal) {
                Some(pod) if self.is_healthy(pod) => continue,
                Some(pod) if pods::held_until(pod, self.now).is_some() => {}
                Some(pod) if pod::is_terminal(pod) && !pod.is_deleting() => moves.push(self.delete(pod)),
                Some(_) => {}
                None => moves.extend(self.create(ordinal, claims)),
            }
            if in_order || moves.len() == BURST {
                return moves;
            }
        }

        let surplus = self.pods.iter().rev().filter(|(ordinal, _)| !self.wanted.contains(ordinal)).map(|(_, pod)| *pod);
        if !in_order {
            moves.extend(surplus.filter(|pod| !pod.is_deleting()).take(BURST).map(|pod| self.delete(pod)));
        } else if let Some(highest) = surplus.clone().next() {
            // An unhealthy pod goes only if it is the one that everything else waits for.
            let may_go = self.is_healthy(highest) || surplus.skip(1).all(|pod| self.is_healthy(pod));
            return Vec::from_iter((may_go && !highest.is_deleting()).then(|| self.delete(highest)));
        }

        let mut rolled =
            (self.partition().unwrap_or(self.wanted.end)..self.wanted.end).rev().map(|it| self.pods.get(&it));
        let next = rolled.find(|pod| !pod.is_some_and(|pod| is_of(pod, self.latest) && self.is_healthy(pod))).flatten();
        moves.extend(next.filter(|pod| pods::is_active(pod) && !is_of(pod, self.latest)).map(|pod| self.delete(pod)));
        moves
    }

    /// `None` while one of its claims is in the way.
    fn create(&self, ordinal: i64, claims: &mut claims::Changes) -> Option<Operation> {
        let is_held_back = self.partition().is_some_and(|partition| ordinal < partition);
        let earlier = Some(self.current).filter(|_| is_held_back).and_then(|it| Some((it, history::template_of(it)?)));
        let (revision, template) = earlier.as_ref().map_or((self.latest, &self.spec.template), |(it, own)| (*it, own));

        let (mut pod, name) = (pods::from_template(self.set, template), format!("{}-{ordinal}", self.set.name()));
        let labels = [(NAME_LABEL, name.clone()), (INDEX_LABEL, ordinal.to_string()), (POD_LABEL, revision.name_any())];
        pod.labels_mut().extend(labels.map(|(key, value)| (key.to_owned(), value)));
        pod.metadata.name = Some(name.clone());
        let spec = pod.spec.get_or_insert_default();
        (spec.hostname, spec.subdomain) = (Some(name), self.spec.service_name.clone());
        self.mount_claims(ordinal, spec);
        self.provide_claims(ordinal, &pod, claims).then(|| self.reported(Operation::create(&pod), "Create", &pod))
    }

    fn delete(&self, pod: &Pod) -> Operation {
        self.reported(Operation::delete(pod), "Delete", pod)
    }

    fn reported(&self, operation: Operation, verb: &str, pod: &Pod) -> Operation {
        let reasons =
            if verb == "Create" { ("SuccessfulCreate", "FailedCreate") } else { ("SuccessfulDelete", "FailedDelete") };
        let what = format!("{} Pod {} in StatefulSet {}", verb.to_lowercase(), pod.name(), self.set.name());
        operation.on_success(Note::new(self.set, reasons.0, format!("{what} successful"))).on_refusal(Note::new(
            self.set,
            reasons.1,
            format!("{what} failed error: "),
        ))
    }

    pub fn status(&self, old: &StatefulSetStatus) -> StatefulSetStatus {
        let count = |holds: &dyn Fn(&Pod) -> bool| self.pods.values().filter(|pod| holds(pod)).count() as i32;
        let running = |revision| count(&|pod| is_of(pod, revision) && !pod.is_deleting());
        let (replicas, ready, updated) =
            (self.pods.len() as i32, count(&|pod| self.is_ready(pod)), running(self.latest));
        let is_rolled_out =
            self.partition().is_some() && [replicas, ready, updated] == [self.spec.replicas.unwrap_or(1); 3];
        let current = if is_rolled_out { self.latest } else { self.current };
        StatefulSetStatus {
            observed_generation: self.set.metadata.generation,
            replicas,
            ready_replicas: unless_empty(ready),
            available_replicas: Some(count(&|pod| self.is_available(pod))),
            current_replicas: unless_empty(running(current)),
            updated_replicas: unless_empty(updated),
            current_revision: Some(current.name_any()),
            update_revision: Some(self.latest.name_any()),
            collision_count: Some(old.collision_count.unwrap_or(0)),
            conditions: old.conditions.clone(),
        }
    }
}
