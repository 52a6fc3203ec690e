//! Keeps one pod of a DaemonSet on each node that suits it.

mod placement;
mod rollout;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;

use coracle_api::placement::taints;
use coracle_api::pod;
use coracle_api::selector::Selector;
use coracle_api::well_known::TEMPLATE_GENERATION;
use coracle_client::{Key, ResourceExt};
use jiff::Timestamp;
use k8s_openapi::api::apps::v1::{ControllerRevision, DaemonSet, DaemonSetSpec, DaemonSetStatus};
use k8s_openapi::api::core::v1::{Node, Pod};

use self::placement::Welcome;
use self::rollout::{Failures, Post, Rollout};
use crate::engine::{Controller, Engine, Operation, Plan, itself};
use crate::history::{POD_LABEL, Present, Revisions, Unsettled};
use crate::memory::Memory;
use crate::object::{Meta, unless_empty};
use crate::ownership::{self, Children};
use crate::pods::{self, BURST};
use crate::versions::given;

pub fn start(engine: &mut Engine) {
    let (sets, pods) = (engine.informers.informer::<DaemonSet>(), engine.informers.informer::<Pod>());
    let nodes = engine.informers.informer::<Node>();
    let mut controller = Controller::new("daemon-set-controller").reporting_as("daemonset-controller");
    controller.watch(&sets, itself);
    controller.watch(&pods, ownership::owners(&sets, selector));
    let all = sets.lister().clone();
    controller.watch(&nodes, move |event, queue| {
        let [old, new] = [event.before(), event.after()].map(|node| node.map(|it| (it.labels(), taints(it))));
        if old != new {
            all.list("").iter().for_each(|set| queue.add(Key::of(&**set)));
        }
    });
    let revisions = Revisions::watch(&mut controller, &engine.informers.informer(), &sets, selector);
    let (pods, failures) = (Children::new(&pods), Memory::default());
    engine.run(controller, move |key, context| {
        let Some(set) = sets.lister().get(key) else { return failures.forget(key) };
        let surroundings = Surroundings {
            nodes: &nodes.lister().list(""),
            pods: &pods.claimable_by(&*set),
            revisions: &|present| revisions.around(&*set, present),
        };
        failures.with(&*set, |failures| plan(&set, &surroundings, failures, context.now))
    });
}

fn selector(set: &DaemonSet) -> Selector {
    ownership::selector(given::<DaemonSetSpec>(&set.spec).map(|spec| &spec.selector))
}

struct Surroundings<'a> {
    nodes: &'a [Arc<Node>],
    pods: &'a [Arc<Pod>],
    revisions: &'a dyn Fn(&Present) -> Vec<Arc<ControllerRevision>>,
}

fn plan(set: &DaemonSet, surroundings: &Surroundings, failures: &mut Failures, now: Timestamp) -> Plan {
    let Some(spec) = given::<DaemonSetSpec>(&set.spec) else { return Plan::default() };
    let (selector, old) = (selector(set), set.status.clone().unwrap_or_default());
    let mut pods = match ownership::claim(set, &selector, surroundings.pods.iter().map(|it| &**it)) {
        Ok(pods) => pods,
        Err(settle) => return *settle,
    };
    let write_status = |status| Operation::replace_part("status", &DaemonSet { status: Some(status), ..set.clone() });

    let present = Present::new(&spec.template, old.collision_count, POD_LABEL);
    let revisions = (surroundings.revisions)(&present);
    let history = match present.history(set, &selector, &revisions) {
        Ok(history) => history,
        Err(Unsettled::Needs(plan)) => return *plan,
        Err(Unsettled::Collision(count)) => {
            return Plan::of([write_status(DaemonSetStatus { collision_count: Some(count), ..old })]);
        }
    };
    let hash = history.latest.label(POD_LABEL).unwrap_or_default();
    let mut model = pods::from_template(set, &spec.template);
    let generation = set.annotation(TEMPLATE_GENERATION).map(|number| ("pod-template-generation", number));
    model.labels_mut().extend(generation.into_iter().chain([(POD_LABEL, hash)]).map(|(k, v)| (k.into(), v.into())));
    placement::tolerate_trouble(model.spec.get_or_insert_default());

    // A pod that has ended and is deleted holds nothing on its node, whatever finalizer keeps it in sight.
    pods.retain(|pod| !(pod.is_deleting() && pod::is_terminal(pod)));
    pods.sort_by_key(|pod| (pods::node(pod).is_none(), pod.created()));
    let mut by_node = BTreeMap::<_, Vec<_>>::new();
    pods.iter().for_each(|&pod| by_node.entry(placement::target(pod)).or_default().push(pod));
    let posts = surroundings.nodes.iter().map(|node| Post {
        node: node.name(),
        welcome: placement::welcome(&model, node),
        pods: by_node.remove(&Some(node.name())).unwrap_or_default(),
    });
    let posts: Vec<_> = posts.collect();
    let rollout = Rollout { set, spec, hash, now };

    let status = rollout.status(&posts, &old);
    let mut plan = Plan::default();
    if !set.is_deleting() {
        let moves = rollout.advance(&posts, failures);
        // Pods that are bound to a node that is gone are left to the collector of pods.
        let stranded = by_node.into_values().flatten().filter(|pod| pods::node(pod).is_none() && !pod.is_deleting());
        // A pod that goes because it does not serve may just have begun to.
        let deletions =
            moves.delete.into_iter().chain(stranded).take(BURST).map(|pod| pods::delete(set, pod).if_unchanged(pod));
        let creations = moves.create.iter().take(BURST).map(|node| pods::create(set, &placement::pinned(&model, node)));
        let is_used = |it: &ControllerRevision| pods.iter().any(|pod| pod.label(POD_LABEL) == it.label(POD_LABEL));
        plan = moves.plan.then(deletions).then(creations).then(history.prune(spec.revision_history_limit, is_used));
    }
    plan.again_by(pods::next_available(pods.iter().copied(), spec.min_ready_seconds.unwrap_or(0), now));
    Plan { status: (status != old).then(|| write_status(status)), ..plan.resting_after(posts.len()) }
}

impl Rollout<'_> {
    /// Each node is judged by its oldest pod.
    fn status(&self, posts: &[Post], old: &DaemonSetStatus) -> DaemonSetStatus {
        let (wanted, unwanted): (Vec<_>, Vec<_>) = posts.iter().partition(|post| post.welcome == Welcome::Wanted);
        let count = |holds: &dyn Fn(&Pod) -> bool| {
            wanted.iter().filter(|post| post.pods.first().is_some_and(|pod| holds(pod))).count() as i32
        };
        let available = count(&|pod| self.is_available(pod));
        DaemonSetStatus {
            observed_generation: self.set.metadata.generation,
            desired_number_scheduled: wanted.len() as i32,
            current_number_scheduled: count(&|_| true),
            number_misscheduled: unwanted.iter().filter(|post| !post.pods.is_empty()).count() as i32,
            number_ready: count(&pod::is_ready),
            updated_number_scheduled: unless_empty(count(&|pod| self.is_current(pod))),
            number_available: unless_empty(available),
            number_unavailable: unless_empty(wanted.len() as i32 - available),
            ..old.clone()
        }
    }
}
