//! Keeps the number of a ReplicaSet's pods at `spec.replicas`.

mod rank;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use coracle_api::pod;
use coracle_api::selector::Selector;
use k8s_openapi::api::apps::v1::{ReplicaSet, ReplicaSetCondition, ReplicaSetStatus};
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use crate::engine::{Context, Controller, Engine, Note, Operation, Plan, itself};
use crate::object::{Meta, stamp, unless_empty};
use crate::ownership::{self, Children};
use crate::versions::{field, set_spec, text};

/// The most pods that one plan creates or deletes, so that a new size is noticed soon.
const BURST: usize = 500;
pub const REPLICA_FAILURE: &str = "ReplicaFailure";

pub fn start(engine: &mut Engine) {
    let (sets, pods) = (engine.informers.informer::<ReplicaSet>(), engine.informers.informer::<Pod>());
    let mut controller = Controller::new("replicaset-controller");
    controller.watch(&sets, itself);
    controller.watch(&pods, ownership::owners(&sets, selector));
    let (siblings, pods) = (Children::new(&sets), Children::new(&pods));
    engine.run(controller, move |key, context| {
        let Some(set) = sets.lister().get(key) else { return Plan::default() };
        let family = || {
            let sets = set.controller().map_or_else(|| vec![set.clone()], |owner| siblings.of(set.home(), &owner.uid));
            sets.iter().flat_map(|set| pods.of(set.home(), set.id())).collect()
        };
        plan(&set, &pods.claimable_by(&*set), family, context)
    });
}

fn selector(set: &ReplicaSet) -> Selector {
    ownership::selector(set_spec(set).map(|spec| &spec.selector))
}

pub fn size(set: &ReplicaSet) -> i32 {
    set_spec(set).and_then(|spec| spec.replicas).unwrap_or(1)
}

fn is_active(pod: &Pod) -> bool {
    !pod.is_deleting() && !pod::is_terminal(pod)
}

/// `family` gives the pods of every ReplicaSet that has the same owner as this one.
fn plan(set: &ReplicaSet, candidates: &[Arc<Pod>], family: impl FnOnce() -> Vec<Arc<Pod>>, context: &Context) -> Plan {
    let mut pods =
        match ownership::claim(set, &selector(set), candidates.iter().map(|it| &**it).filter(|it| is_active(it))) {
            Ok(pods) => pods,
            Err(settle) => return *settle,
        };
    let wanted = if set.is_deleting() { pods.len() } else { size(set).try_into().unwrap_or(0) };
    let (plan, failure_reason) = match pods.len().cmp(&wanted) {
        std::cmp::Ordering::Equal => (Plan::default().resting_after(pods.len()), None),
        std::cmp::Ordering::Less => {
            let create = Operation::create(&new_pod(set))
                .on_success(Note::new(set, "SuccessfulCreate", "Created pod: "))
                .on_refusal(Note::new(set, "FailedCreate", "Error creating: "));
            (Plan::of(std::iter::repeat_n(create, (wanted - pods.len()).min(BURST))), Some("FailedCreate"))
        }
        std::cmp::Ordering::Greater => {
            rank::least_valuable_first(&mut pods, &family(), context.now);
            let delete = |pod: &&Pod| {
                Operation::delete(*pod)
                    .on_success(Note::new(set, "SuccessfulDelete", format!("Deleted pod: {}", pod.name())))
                    .on_refusal(Note::new(set, "FailedDelete", "Error deleting: "))
            };
            (Plan::of(pods.iter().take((pods.len() - wanted).min(BURST)).map(delete)), Some("FailedDelete"))
        }
    };

    let min_ready = set_spec(set).and_then(|spec| spec.min_ready_seconds).unwrap_or(0);
    let available_at = pods.iter().filter_map(|pod| pod::available_at(pod, min_ready));
    let template_labels = template_metadata(set).and_then(|metadata| metadata.labels.as_ref());
    let template_labels = template_labels.map_or_else(Selector::everything, Selector::from_map);
    let count = |holds: &dyn Fn(&Pod) -> bool| unless_empty(pods.iter().filter(|pod| holds(pod)).count() as i32);
    let status = ReplicaSetStatus {
        replicas: pods.len() as i32,
        fully_labeled_replicas: count(&|pod| pod.matches(&template_labels)),
        ready_replicas: count(&pod::is_ready),
        available_replicas: count(&|pod| pod::is_available(pod, min_ready, context.now)),
        observed_generation: set.metadata.generation,
        conditions: unless_empty(conditions(set, failure_reason, context)),
        ..ReplicaSetStatus::default()
    };
    let changed = set.status.as_ref() != Some(&status);
    Plan {
        status: changed.then(|| Operation::replace_part("status", &ReplicaSet { status: Some(status), ..set.clone() })),
        again_at: available_at.filter(|time| *time > context.now).min(),
        ..plan
    }
}

fn template_metadata(set: &ReplicaSet) -> Option<&ObjectMeta> {
    set_spec(set)?.template.as_ref()?.metadata.as_ref()
}

fn new_pod(set: &ReplicaSet) -> Pod {
    let template = template_metadata(set).cloned().unwrap_or_default();
    Pod {
        metadata: ObjectMeta {
            generate_name: Some(format!("{}-", set.name())),
            namespace: set.metadata.namespace.clone(),
            labels: template.labels,
            annotations: template.annotations,
            finalizers: template.finalizers,
            owner_references: Some(vec![ownership::controller_reference(set)]),
            ..ObjectMeta::default()
        },
        spec: set_spec(set).and_then(|spec| spec.template.as_ref()?.spec.clone()),
        status: None,
    }
}

/// `ReplicaFailure` stands from the first refusal until the count is right. Its message is never renewed:
/// each attempt names another pod, and each write of the status would bring on another attempt.
fn conditions(set: &ReplicaSet, failure_reason: Option<&str>, context: &Context) -> Vec<ReplicaSetCondition> {
    let mut conditions = set.status.as_ref().and_then(|status| status.conditions.clone()).unwrap_or_default();
    conditions
        .retain(|condition| text(&condition.type_) != REPLICA_FAILURE || condition.reason.as_deref() == failure_reason);
    if let (Some(reason), Some(refusal)) = (failure_reason, &context.refusal)
        && conditions.iter().all(|condition| text(&condition.type_) != REPLICA_FAILURE)
    {
        conditions.push(ReplicaSetCondition {
            type_: field(REPLICA_FAILURE.to_owned()),
            status: field("True".to_owned()),
            reason: Some(reason.into()),
            message: Some(refusal.clone()),
            last_transition_time: stamp(context.now),
        });
    }
    conditions
}
