//! Says in each PodDisruptionBudget how many of its pods may be evicted. The API server spends that allowance.

mod scale;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use coracle_api::pod::{self, Round, scaled};
use coracle_api::selector::Selector;
use coracle_api::well_known::DISRUPTION_TARGET;
use coracle_client::{Key, ResourceExt};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::api::policy::v1::{PodDisruptionBudget, PodDisruptionBudgetSpec, PodDisruptionBudgetStatus};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use self::scale::Scales;
use crate::engine::{Controller, Engine, Note, Operation, Plan, itself};
use crate::object::{Meta, put, stamp, truth, unless_empty};
use crate::pods;
use crate::versions::field;

const ACCOUNT: &str = "disruption-controller";
const ALLOWED: &str = "DisruptionAllowed";
/// A pod that is not deleted this long after its disruption was announced is taken to have been spared.
const REPRIEVE: SignedDuration = SignedDuration::from_mins(2);
/// Nothing tells when a custom resource's scale can be read again.
const ASK_AGAIN: SignedDuration = SignedDuration::from_secs(30);

pub fn start(engine: &mut Engine) {
    let (budgets, pods) = (engine.informers.informer::<PodDisruptionBudget>(), engine.informers.informer::<Pod>());
    let mut controller = Controller::new(ACCOUNT).reporting_as("controllermanager");
    controller.watch(&budgets, itself);
    let all = budgets.lister().clone();
    controller.watch(&pods, move |event, queue| {
        for budget in all.list(event.object().home()) {
            let selector = selector(&budget);
            if event.versions().any(|pod| pod.matches(&selector)) {
                queue.add(Key::of(&*budget));
            }
        }
    });
    let scales = Arc::new(Scales::watch(engine, &mut controller, &budgets));
    let (clock, all) = (engine.clock, pods.lister().clone());
    engine.run_asking(controller, move |key, _| {
        let (budget, all, scales) = (budgets.lister().get(&key), all.clone(), scales.clone());
        async move {
            let Some(budget) = budget else { return Plan::default() };
            let (selector, mut pods) = (selector(&budget), all.list(key.namespace()));
            let read = pods.len();
            pods.retain(|pod| pod.matches(&selector));
            let scale = if is_relative(&budget) { Some(scales.total(&pods).await) } else { None };
            plan(&budget, &pods, scale, clock.now()).resting_after(read)
        }
    });

    let mut controller = Controller::new(ACCOUNT);
    controller.watch(&pods, |event, queue| {
        event.after().filter(|pod| targeted_at(pod).is_some()).into_iter().for_each(|pod| queue.add(Key::of(&**pod)));
    });
    engine.run(controller, move |key, context| {
        pods.lister().get(key).and_then(|pod| spare(&pod, context.now)).unwrap_or_default()
    });
}

/// Unlike a workload's, an empty one selects every pod.
fn selector(budget: &PodDisruptionBudget) -> Selector {
    let selector = budget.spec.as_ref().and_then(|spec| spec.selector.as_ref());
    selector.and_then(|it| Selector::from_label_selector(it).ok()).unwrap_or_else(Selector::nothing)
}

/// Whether it is stated against the number of pods that their controllers want.
fn is_relative(budget: &PodDisruptionBudget) -> bool {
    budget
        .spec
        .iter()
        .any(|it| it.max_unavailable.is_some() || matches!(it.min_available, Some(IntOrString::String(_))))
}

/// How many pods are expected, and how many of them must stay healthy.
fn demand(spec: &PodDisruptionBudgetSpec, expected: i32) -> (i32, i32) {
    let amount = |limit| scaled(limit, expected, Round::Up).unwrap_or(0);
    match (&spec.max_unavailable, &spec.min_available) {
        (Some(most), _) => (expected, (expected - amount(most)).max(0)),
        (None, Some(least)) => (expected, amount(least)),
        (None, None) => (0, 0),
    }
}

/// `scale` is what the pods' controllers want, for a budget that is relative to that.
fn plan(budget: &PodDisruptionBudget, pods: &[Arc<Pod>], scale: Option<Result<i32, String>>, now: Timestamp) -> Plan {
    let (old, mut plan) = (budget.status.clone().unwrap_or_default(), Plan::default());
    if pods.is_empty() {
        plan.notices.push(Note::new(budget, "NoPods", "No matching pods found"));
    }
    let unmanaged = BTreeSet::from_iter(pods.iter().filter(|pod| pod.controller().is_none()).map(|pod| pod.name()));
    if scale.is_some() && !unmanaged.is_empty() {
        let message =
            format!("These pods have no controller, so only a number in minAvailable counts them: {unmanaged:?}");
        plan.warnings.push(Note::new(budget, "UnmanagedPods", message));
    }
    let (mut status, allowed, reason, message) = match scale.unwrap_or(Ok(pods.len() as i32)) {
        Ok(expected) => {
            let (expected, desired) = budget.spec.as_ref().map(|spec| demand(spec, expected)).unwrap_or_default();
            let disrupted = still_disrupted(old.disrupted_pods.as_ref(), pods, now, &mut plan);
            let healthy =
                pods.iter().filter(|it| !it.is_deleting() && pod::is_ready(it) && !disrupted.contains_key(it.name()));
            let healthy = healthy.count() as i32;
            let allowed = if expected > 0 { (healthy - desired).max(0) } else { 0 };
            let status = PodDisruptionBudgetStatus {
                observed_generation: budget.metadata.generation,
                expected_pods: field(expected),
                desired_healthy: field(desired),
                current_healthy: field(healthy),
                disrupted_pods: unless_empty(disrupted),
                ..old.clone()
            };
            (status, allowed, if allowed > 0 { "SufficientPods" } else { "InsufficientPods" }, String::new())
        }
        // While it is not known how many pods there should be, none may go.
        Err(why) => {
            let message = format!("Failed to calculate the number of expected pods: {why}");
            plan.warnings.push(Note::new(budget, "CalculateExpectedPodCountFailed", message));
            plan.again_at = Some(now + ASK_AGAIN);
            (old.clone(), 0, "SyncFailed", why)
        }
    };
    status.disruptions_allowed = field(allowed);

    let holds = truth(allowed > 0).to_owned();
    let conditions = status.conditions.get_or_insert_default();
    let unchanged = conditions.iter().find(|it| it.type_ == ALLOWED).filter(|it| it.status == holds);
    let since = unchanged.map(|it| it.last_transition_time.clone());
    let condition = Condition {
        type_: ALLOWED.to_owned(),
        status: holds,
        reason: reason.to_owned(),
        message,
        observed_generation: status.observed_generation,
        last_transition_time: since.or(stamp(now)).unwrap_or(Time(now)),
    };
    put(conditions, condition, |old| old.type_ == ALLOWED);
    let write =
        |status| Operation::replace_part("status", &PodDisruptionBudget { status: Some(status), ..budget.clone() });
    Plan { status: (status != old).then(|| write(status)), ..plan }
}

/// The pods whose eviction was granted, and which the cache still shows as living.
fn still_disrupted(
    granted: Option<&BTreeMap<String, Time>>,
    pods: &[Arc<Pod>],
    now: Timestamp,
    plan: &mut Plan,
) -> BTreeMap<String, Time> {
    let mut disrupted = BTreeMap::new();
    for pod in pods.iter().filter(|pod| !pod.is_deleting()) {
        // A StatefulSet's next pod has the same name.
        let time = granted.and_then(|granted| granted.get(pod.name())).filter(|time| pod.created() <= Some(time.0));
        match time.and_then(|time| Some((time, time.0.checked_add(REPRIEVE).ok()?))) {
            Some((time, end)) if now < end => {
                plan.again_by(end);
                disrupted.insert(pod.name_any(), time.clone());
            }
            Some(_) => plan.warnings.push(Note::new(
                &**pod,
                "NotDeleted",
                "The pod's eviction was granted, but it was not deleted",
            )),
            None => {}
        }
    }
    disrupted
}

fn targeted_at(pod: &Pod) -> Option<Timestamp> {
    let target = pod::condition(pod, DISRUPTION_TARGET).filter(|it| it.status == "True" && pods::is_active(pod))?;
    // A node that ends a pod does not delete it.
    Some(target.last_transition_time.as_ref()?.0).filter(|_| target.reason.as_deref() != Some("TerminationByKubelet"))
}

/// Takes back the condition of a pod whose evictor never went on to delete it.
fn spare(pod: &Pod, now: Timestamp) -> Option<Plan> {
    let end = targeted_at(pod)?.checked_add(REPRIEVE).ok()?;
    Some(match now < end {
        true => Plan { again_at: Some(end), ..Plan::default() },
        false => Plan::of([pods::withdraw(pod, DISRUPTION_TARGET, now)]),
    })
}
