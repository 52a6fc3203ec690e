//! From the metrics' proposals to a size, with the conditions and events that explain it.

use coracle_api::selector::Selector;
use coracle_client::Key;
use jiff::Timestamp;
use k8s_openapi::api::autoscaling::v1::Scale;
use k8s_openapi::api::autoscaling::v2::{
    HorizontalPodAutoscaler, HorizontalPodAutoscalerCondition, HorizontalPodAutoscalerSpec,
    HorizontalPodAutoscalerStatus,
};

use super::limits::History;
use super::proposal::Proposal;
use crate::engine::{Note, Operation, Plan};
use crate::object::{put, stamp, truth, unless_empty};

const ABLE: &str = "AbleToScale";
const ACTIVE: &str = "ScalingActive";
const LIMITED: &str = "ScalingLimited";

#[derive(Clone, Copy)]
pub struct Sizes {
    pub wanted: i32,
    pub existing: i32,
}

impl Sizes {
    pub fn of(scale: &Scale) -> Self {
        let wanted = scale.spec.as_ref().and_then(|spec| spec.replicas).unwrap_or(0);
        Self { wanted, existing: scale.status.as_ref().map_or(0, |status| status.replicas) }
    }
}

/// Why there is no proposal.
pub struct Failure {
    reason: &'static str,
    /// The metric, if only one is at fault.
    subject: String,
    why: String,
}

impl Failure {
    pub fn of(reason: &'static str, name: &str, kind: &str) -> impl FnOnce(String) -> Self {
        move |why| Self { reason, subject: format!("{name} {kind}"), why }
    }

    fn of_all(reason: &'static str, why: String) -> Self {
        Self { reason, subject: String::new(), why }
    }
}

pub fn selector(scale: &Scale) -> Result<Selector, Failure> {
    let text = scale.status.as_ref().and_then(|status| status.selector.as_deref()).filter(|text| !text.is_empty());
    let invalid = |why| Failure::of_all("InvalidSelector", why);
    let text = text.ok_or_else(|| invalid("the HPA target's scale is missing a selector".into()))?;
    text.parse().map_err(|error| {
        invalid(format!("couldn't convert selector into a corresponding internal selector object: {error}"))
    })
}

/// Two autoscalers of the same pods would undo each other's work for ever.
pub fn unrivalled(selector: &Selector, claimants: &[Key]) -> Result<(), Failure> {
    if claimants.len() < 2 {
        return Ok(());
    }
    let why = format!("pods by selector {selector} are controlled by multiple HPAs: {claimants:?}");
    Err(Failure::of_all("AmbiguousSelector", why))
}

/// A target outside its bounds is brought within them first, and one that was scaled to zero is left so.
pub fn follows_metrics(spec: &HorizontalPodAutoscalerSpec, current: i32) -> bool {
    (spec.min_replicas.unwrap_or(1)..=spec.max_replicas).contains(&current)
}

pub struct Change {
    from: i32,
    pub size: i32,
    why: String,
}

/// One round of one autoscaler, as far as it has come.
pub struct Decision<'a> {
    autoscaler: &'a HorizontalPodAutoscaler,
    now: Timestamp,
    status: HorizontalPodAutoscalerStatus,
    plan: Plan,
}

impl<'a> Decision<'a> {
    pub fn new(autoscaler: &'a HorizontalPodAutoscaler, now: Timestamp) -> Self {
        let mut status = autoscaler.status.clone().unwrap_or_default();
        status.observed_generation = autoscaler.metadata.generation;
        Self { autoscaler, now, status, plan: Plan::default() }
    }

    pub fn no_scale(&mut self, why: &str) {
        self.warn("FailedGetScale", why);
        let message = format!("the HPA controller was unable to get the target's current scale: {why}");
        self.set(ABLE, false, "FailedGetScale", &message);
    }

    /// The change to make, if any. `proposals` matter only if the size [follows metrics](follows_metrics).
    pub fn size(
        &mut self,
        spec: &HorizontalPodAutoscalerSpec,
        current: i32,
        proposals: Result<Vec<Result<Proposal, Failure>>, Failure>,
        history: &mut History,
    ) -> Option<Change> {
        self.set(ABLE, true, "SucceededGetScale", "the HPA controller was able to get the target's current scale");
        (self.status.current_replicas, self.status.current_metrics) = (unless_empty(current), None);
        history.begin(current, self.now);
        let (size, why) = if follows_metrics(spec, current) {
            let best = self.largest(current, proposals)?;
            let (steady, (reason, message)) = history.stabilise(spec, current, best.size, self.now);
            self.set(ABLE, true, reason, message);
            let (size, limit) = history.limit(spec, current, steady, self.now);
            let (reason, message) =
                limit.unwrap_or(("DesiredWithinRange", "the desired count is within the acceptable range"));
            self.set(LIMITED, limit.is_some(), reason, message);
            (
                size,
                if size > current { format!("{} above target", best.name) } else { "All metrics below target".into() },
            )
        } else if current == 0 {
            self.set(
                ACTIVE,
                false,
                "ScalingDisabled",
                "scaling is disabled since the replica count of the target is zero",
            );
            (0, String::new())
        } else if current > spec.max_replicas {
            (spec.max_replicas, "Current number of replicas above Spec.MaxReplicas".into())
        } else {
            (spec.min_replicas.unwrap_or(1), "Current number of replicas below Spec.MinReplicas".into())
        };
        if size == current {
            self.status.desired_replicas = size;
        }
        (size != current).then_some(Change { from: current, size, why })
    }

    /// While a metric is missing the target may grow, but not shrink: that metric may be the one that needs the pods.
    fn largest(
        &mut self,
        current: i32,
        proposals: Result<Vec<Result<Proposal, Failure>>, Failure>,
    ) -> Option<Proposal> {
        let proposals = match proposals {
            Ok(proposals) => proposals,
            Err(Failure { reason, why, .. }) => {
                self.warn(reason, &why);
                self.warn("FailedComputeMetricsReplicas", &why);
                self.set(ACTIVE, false, reason, &why);
                return None;
            }
        };
        // kubectl pairs these with the spec's metrics by position.
        let statuses = proposals.iter().map(|it| it.as_ref().map(|it| it.status.clone()).unwrap_or_default());
        self.status.current_metrics = unless_empty(statuses.collect());
        let (total, mut failures, mut best) = (proposals.len(), Vec::new(), None::<Proposal>);
        for proposal in proposals {
            match proposal {
                Ok(proposal) if best.as_ref().is_none_or(|best| proposal.size > best.size) => best = Some(proposal),
                Ok(_) => {}
                Err(failure) => failures.push(failure),
            }
        }
        failures.iter().for_each(|failure| self.warn(failure.reason, &failure.why));
        let best = best.filter(|best| failures.is_empty() || best.size >= current);
        if let Some(Proposal { name, .. }) = &best {
            let message = format!("the HPA was able to successfully calculate a replica count from {name}");
            self.set(ACTIVE, true, "ValidMetricFound", &message);
        } else if let Some(Failure { reason, subject, why }) = failures.first() {
            self.set(ACTIVE, false, reason, &format!("the HPA was unable to compute the replica count: {why}"));
            let count = format!("invalid metrics ({} invalid out of {total})", failures.len());
            let message = format!("{count}, first error is: failed to get {subject} metric value: {why}");
            self.warn("FailedComputeMetricsReplicas", &message);
        }
        best
    }

    pub fn rescaled(&mut self, change: &Change, outcome: Result<(), String>, history: &mut History) {
        let Change { from, size, why } = change;
        let summary = format!("New size: {size}; reason: {why}");
        if let Err(error) = outcome {
            self.warn("FailedRescale", &format!("{summary}; error: {error}"));
            let message = format!("the HPA controller was unable to update the target scale: {error}");
            return self.set(ABLE, false, "FailedUpdateScale", &message);
        }
        history.record_change(size - from, self.now);
        self.plan.notices.push(Note::new(self.autoscaler, "SuccessfulRescale", summary));
        let message = format!("the HPA controller was able to update the target scale to {size}");
        self.set(ABLE, true, "SucceededRescale", &message);
        (self.status.desired_replicas, self.status.last_scale_time) = (*size, stamp(self.now));
    }

    pub fn plan(self) -> Plan {
        let Self { autoscaler, status, plan, .. } = self;
        let changed = (autoscaler.status.as_ref() != Some(&status))
            .then(|| HorizontalPodAutoscaler { status: Some(status), ..autoscaler.clone() });
        Plan { status: changed.map(|changed| Operation::replace_part("status", &changed)), ..plan }
    }

    fn warn(&mut self, reason: &'static str, message: &str) {
        self.plan.warnings.push(Note::new(self.autoscaler, reason, message));
    }

    fn set(&mut self, kind: &str, holds: bool, reason: &str, message: &str) {
        let mut stored = self.autoscaler.status.iter().flat_map(|status| status.conditions.iter().flatten());
        let unchanged = stored.find(|old| old.type_ == kind && old.status == truth(holds));
        let mut new = HorizontalPodAutoscalerCondition::default();
        (new.type_, new.status) = (kind.to_owned(), truth(holds).to_owned());
        (new.reason, new.message) = (Some(reason.to_owned()), Some(message.to_owned()));
        new.last_transition_time = unchanged.map_or(stamp(self.now), |old| old.last_transition_time.clone());
        put(self.status.conditions.get_or_insert_default(), new, |old| old.type_ == kind);
    }
}
