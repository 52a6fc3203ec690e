//! What the controllers that make and end pods have in common.

use coracle_api::pod;
use coracle_api::well_known::DISRUPTION_TARGET;
use coracle_client::{Index, Informer, Resource};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{Pod, PodTemplateSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::{Value, json};

use crate::engine::{Note, Operation};
use crate::object::{Meta, stamp};
use crate::ownership::controller_reference;

/// The most pods that one plan creates or deletes, so that a change of mind is noticed soon.
pub const BURST: usize = 500;
/// Counted from a creation time, which has lost up to a second.
const SHORTEST_LIFE: SignedDuration = SignedDuration::from_secs(2);

pub fn is_active(pod: &Pod) -> bool {
    !pod.is_deleting() && !pod::is_terminal(pod)
}

pub fn phase(pod: &Pod) -> &str {
    pod.status.as_ref().and_then(|status| status.phase.as_deref()).unwrap_or("Pending")
}

pub fn node(pod: &Pod) -> Option<&str> {
    pod.spec.as_ref()?.node_name.as_deref()
}

pub fn by_node(pods: &Informer<Pod>) -> Index<Pod> {
    pods.index("spec.nodeName", |pod| Vec::from_iter(node(pod).map(str::to_owned)))
}

/// When the next of `pods` will have been ready for long enough. No event tells that.
pub fn next_available<'a>(
    pods: impl IntoIterator<Item = &'a Pod>,
    min_ready: i32,
    now: Timestamp,
) -> Option<Timestamp> {
    pods.into_iter().filter_map(|pod| pod::available_at(pod, min_ready)).filter(|time| *time > now).min()
}

/// Until when a pod that has failed at once keeps its place. A node that refuses a pod refuses its replacement too,
/// and would otherwise be sent hundreds in a second.
pub fn held_until(pod: &Pod, now: Timestamp) -> Option<Timestamp> {
    let created = pod.created().filter(|time| *time <= now && phase(pod) == "Failed" && !pod.is_deleting())?;
    created.checked_add(SHORTEST_LIFE).ok().filter(|time| *time > now)
}

pub fn from_template(owner: &impl Resource<DynamicType = ()>, template: &PodTemplateSpec) -> Pod {
    let ObjectMeta { labels, annotations, finalizers, .. } = template.metadata.clone().unwrap_or_default();
    let metadata = ObjectMeta {
        generate_name: Some(format!("{}-", owner.name())),
        namespace: owner.meta().namespace.clone(),
        labels,
        annotations,
        finalizers,
        owner_references: Some(vec![controller_reference(owner)]),
        ..ObjectMeta::default()
    };
    Pod { metadata, spec: template.spec.clone(), status: None }
}

pub fn create(owner: &impl Resource<DynamicType = ()>, pod: &Pod) -> Operation {
    Operation::create(pod).on_success(Note::new(owner, "SuccessfulCreate", "Created pod: ")).on_refusal(Note::new(
        owner,
        "FailedCreate",
        "Error creating: ",
    ))
}

pub fn delete(owner: &impl Resource<DynamicType = ()>, pod: &Pod) -> Operation {
    Operation::delete(pod)
        .on_success(Note::new(owner, "SuccessfulDelete", format!("Deleted pod: {}", pod.name())))
        .on_refusal(Note::new(owner, "FailedDelete", "Error deleting: "))
}

/// The condition that says that a pod is about to be ended through no fault of its own.
pub fn disruption(pod: &Pod, reason: &str, message: &str, now: Timestamp) -> Value {
    let since = pod::condition(pod, DISRUPTION_TARGET).filter(|it| it.status == "True");
    json!({
        "type": DISRUPTION_TARGET,
        "status": "True",
        "reason": reason,
        "message": message,
        "observedGeneration": pod.metadata.generation,
        "lastTransitionTime": since.map_or(stamp(now), |it| it.last_transition_time.clone()),
    })
}

/// Turns a condition that the pod has to `False`, unless the pod has changed since it was read.
pub fn withdraw(pod: &Pod, type_: &str, now: Timestamp) -> Operation {
    let mut conditions = pod.status.as_ref().and_then(|status| status.conditions.clone()).unwrap_or_default();
    for condition in conditions.iter_mut().filter(|condition| condition.type_ == type_) {
        (condition.status, condition.last_transition_time) = ("False".to_owned(), stamp(now));
        (condition.reason, condition.message) = (None, None);
    }
    Operation::patch_part("status", pod, json!({"status": {"conditions": conditions}}))
}
