//! Removes the pods that no node will ever remove, and the oldest finished ones when there are too many.

use std::sync::Arc;
use std::time::Duration;

use coracle_api::pod;
use coracle_client::{DeleteOptions, GroupVersionResource, Key};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Node, Pod};
use serde_json::json;

use crate::engine::{Action, Controller, Engine, Expectation, Operation, Plan, Target};
use crate::node;
use crate::object::Meta;
use crate::pods::{self, BURST};

const MOST_FINISHED: usize = 12_500;
/// A node that is deleted may only be registering again.
const QUARANTINE: Duration = Duration::from_secs(40);
/// Counting the finished pods reads them all, so it is done once for all that finish within this time.
const BETWEEN_COUNTS: Duration = Duration::from_secs(20);
/// The server marks a pod and then removes it. If that takes this long, the request was cut short in between.
const BETWEEN_HALVES: Duration = Duration::from_secs(3);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Task {
    Deleted(Key),
    HalfDeleted(Key),
    MissingNode(Key),
    Finished,
}

pub fn start(engine: &mut Engine) {
    let (pods, nodes) = (engine.informers.informer::<Pod>(), engine.informers.informer::<Node>());
    let mut controller = Controller::new("pod-garbage-collector");
    let (all_pods, all_nodes) = (pods.lister().clone(), nodes.lister().clone());
    controller.watch(&pods, move |event, queue| {
        let Some(pod) = event.after() else { return };
        if pod.is_deleting() {
            queue.add(Task::Deleted(Key::of(&**pod)));
        }
        if is_half_deleted(pod) {
            queue.add_after(Task::HalfDeleted(Key::of(&**pod)), BETWEEN_HALVES);
        }
        if let Some(node) = pods::node(pod).map(|name| Key::new("", name)).filter(|key| all_nodes.get(key).is_none()) {
            queue.add_after(Task::MissingNode(node), QUARANTINE);
        }
        if pod::is_terminal(pod) && all_pods.len() > MOST_FINISHED {
            queue.add_after(Task::Finished, BETWEEN_COUNTS);
        }
    });
    let by_node = pods::by_node(&pods);
    let residents = by_node.clone();
    controller.watch(&nodes, move |event, queue| match event.after() {
        None => queue.add_after(Task::MissingNode(Key::of(&**event.object())), QUARANTINE),
        Some(node) if is_given_up(node) => {
            residents.get(node.name()).iter().for_each(|pod| queue.add(Task::Deleted(Key::of(&**pod))));
        }
        Some(_) => {}
    });
    engine.run(controller, move |task, context| match task {
        Task::Deleted(key) => {
            let is_abandoned =
                |name: &str| nodes.lister().get(&Key::new("", name)).is_some_and(|node| is_given_up(&node));
            let pod =
                pods.lister().get(key).filter(|pod| pod.is_deleting() && pods::node(pod).is_none_or(is_abandoned));
            remove(Plan::default(), pod.as_slice(), None)
        }
        Task::HalfDeleted(key) => finish(pods.lister().get(key).as_deref()),
        Task::MissingNode(key) if nodes.lister().get(key).is_some() => Plan::default(),
        Task::MissingNode(key) => orphans(key, &by_node.get(key.name()), context.now),
        Task::Finished => surplus(pods.lister().list(""), MOST_FINISHED, context.now),
    });
}

fn is_half_deleted(pod: &Pod) -> bool {
    pod.metadata.deletion_grace_period_seconds == Some(0) && pod.metadata.finalizers.as_ref().is_none_or(Vec::is_empty)
}

fn finish(pod: Option<&Pod>) -> Plan {
    Plan::of(pod.filter(|pod| is_half_deleted(pod)).map(delete_at_once))
}

fn delete_at_once(pod: &Pod) -> Operation {
    Target::of(pod).to(Action::Delete(DeleteOptions::default().grace_period(0)))
}

fn is_given_up(node: &Node) -> bool {
    node::readiness(node) != Some("True") && node::is_out_of_service(node)
}

fn orphans(node: &Key, pods: &[Arc<Pod>], now: Timestamp) -> Plan {
    let node = Target { resource: GroupVersionResource::of::<Node>(), key: node.clone(), uid: String::new() };
    remove(Plan::of((!pods.is_empty()).then(|| node.to(Action::Expect(Expectation::Gone)))), pods, Some(now))
}

/// Evicted pods go first, and then the oldest.
fn surplus(mut pods: Vec<Arc<Pod>>, most: usize, now: Timestamp) -> Plan {
    pods.retain(|pod| pod::is_terminal(pod) && !pod.is_deleting());
    pods.sort_by_key(|pod| (pod.status.as_ref().and_then(|it| it.reason.as_deref()) != Some("Evicted"), pod.created()));
    let excess = pods.len().saturating_sub(most);
    Plan { again_at: (excess > BURST).then_some(now), ..remove(Plan::default(), &pods[..excess.min(BURST)], None) }
}

/// A pod that has not ended fails first, so that whoever waits for its end, as a Job does, sees one.
fn remove(plan: Plan, pods: &[Arc<Pod>], orphaned_at: Option<Timestamp>) -> Plan {
    let fail = |pod: &Arc<Pod>| {
        let mut status = json!({"phase": "Failed"});
        if let Some(now) = orphaned_at {
            status["conditions"] =
                json!([pods::disruption(pod, "DeletionByPodGC", "PodGC: node no longer exists", now)]);
        }
        Operation::amend(Some("status"), &**pod, json!({"status": status}))
    };
    let lingering = pods.iter().filter(|pod| pod.metadata.deletion_grace_period_seconds != Some(0));
    plan.then(pods.iter().filter(|pod| !pod::is_terminal(pod)).map(fail)).then(lingering.map(|pod| delete_at_once(pod)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::world::{body, object, outline};

    fn pod(name: &str, second: i64, status: serde_json::Value) -> Arc<Pod> {
        let created = Timestamp::from_second(second).unwrap();
        object(json!({"metadata": {"name": name, "creationTimestamp": created}, "status": status}))
    }

    #[test]
    fn the_pods_of_a_node_that_the_server_lacks_fail_and_go() {
        let pods = [pod("running", 0, json!({"phase": "Running"})), pod("done", 0, json!({"phase": "Succeeded"}))];
        let plan = orphans(&Key::new("", "n"), &pods, Timestamp::UNIX_EPOCH);
        assert_eq!(outline(&plan), ["ExpectGone n", "Patch running", "Delete running", "Delete done"]);
        assert_eq!(body(&plan.steps[1][0])["status"]["conditions"][0]["reason"], "DeletionByPodGC");
    }

    #[test]
    fn a_deletion_that_was_cut_short_is_finished_unless_a_finalizer_holds_the_pod() {
        let marked = |finalizers: &[&str]| {
            object::<Pod>(json!({"metadata": {"name": "p", "deletionGracePeriodSeconds": 0, "finalizers": finalizers}}))
        };
        assert_eq!(outline(&finish(Some(&marked(&[])))), ["Delete p"]);
        assert!(outline(&finish(Some(&marked(&["a/b"])))).is_empty());
    }

    #[test]
    fn of_too_many_finished_pods_the_evicted_and_the_oldest_go() {
        let failed = |name, second, reason| pod(name, second, json!({"phase": "Failed", "reason": reason}));
        let pods = vec![
            pod("running", 0, json!({})),
            failed("new", 2, ""),
            failed("old", 1, ""),
            failed("evicted", 3, "Evicted"),
        ];
        assert_eq!(outline(&surplus(pods, 1, Timestamp::UNIX_EPOCH)), ["Delete evicted", "Delete old"]);
    }
}
