//! Keeps one pod, with its claims, for each ordinal of a StatefulSet, and replaces them from the highest down.

mod claims;
mod members;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use coracle_api::selector::Selector;
use coracle_client::Key;
use jiff::Timestamp;
use k8s_openapi::api::apps::v1::{ControllerRevision, StatefulSet, StatefulSetSpec, StatefulSetStatus};
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};

use self::members::{Members, is_of};
use crate::engine::{Controller, Engine, Operation, Plan, itself};
use crate::history::{Present, Revisions, Unsettled};
use crate::object::Meta;
use crate::ownership::{self, Children};
use crate::pods;
use crate::versions::given;

pub fn start(engine: &mut Engine) {
    let (sets, pods) = (engine.informers.informer::<StatefulSet>(), engine.informers.informer::<Pod>());
    let claims = engine.informers.informer::<PersistentVolumeClaim>();
    let mut controller = Controller::new("statefulset-controller");
    controller.watch(&sets, itself);
    controller.watch(&pods, ownership::owners(&sets, selector));
    // A pod of someone else's may have held one of a set's names.
    let all = sets.lister().clone();
    controller.watch(&pods, move |event, queue| {
        let pod = event.object();
        if let (None, Some((set, _))) = (event.after(), pod.name().rsplit_once('-')) {
            all.get(&Key::new(pod.home(), set)).into_iter().for_each(|set| queue.add(Key::of(&*set)));
        }
    });
    let all = sets.lister().clone();
    controller.watch(&claims, move |event, queue| {
        let stem = event.object().name().rsplit_once('-').unwrap_or_default().0;
        let users = all.list(event.object().home()).into_iter().filter(|set| stem.ends_with(set.name()));
        users.for_each(|set| queue.add(Key::of(&*set)));
    });
    let revisions = Revisions::watch(&mut controller, &engine.informers.informer(), &sets, selector);
    let pods = Children::new(&pods);
    engine.run(controller, move |key, context| {
        let Some(set) = sets.lister().get(key) else { return Plan::default() };
        let surroundings = Surroundings {
            pods: &pods.claimable_by(&*set),
            revisions: &|present| revisions.around(&*set, present),
            claim: &|name| claims.lister().get(&Key::new(set.home(), name)),
        };
        plan(&set, &surroundings, context.now)
    });
}

fn selector(set: &StatefulSet) -> Selector {
    ownership::selector(given::<StatefulSetSpec>(&set.spec).map(|spec| &spec.selector))
}

struct Surroundings<'a> {
    pods: &'a [Arc<Pod>],
    revisions: &'a dyn Fn(&Present) -> Vec<Arc<ControllerRevision>>,
    claim: &'a dyn Fn(&str) -> Option<Arc<PersistentVolumeClaim>>,
}

fn ordinal(set: &StatefulSet, pod: &Pod) -> Option<i64> {
    let digits = pod.name().strip_prefix(set.name())?.strip_prefix('-')?;
    digits.parse().ok().filter(|ordinal: &i64| *ordinal >= 0 && ordinal.to_string() == digits)
}

fn plan(set: &StatefulSet, surroundings: &Surroundings, now: Timestamp) -> Plan {
    let Some(spec) = given::<StatefulSetSpec>(&set.spec) else { return Plan::default() };
    let (selector, old) = (selector(set), set.status.clone().unwrap_or_default());
    let is_member = |pod: &Pod| pod.matches(&selector) && ordinal(set, pod).is_some();
    let pods = match ownership::claim_where(set, is_member, None, surroundings.pods.iter().map(|it| &**it)) {
        Ok(pods) => pods,
        Err(settle) => return *settle,
    };
    let write_status = |status| Operation::replace_part("status", &StatefulSet { status: Some(status), ..set.clone() });

    let present = Present::new(&spec.template, old.collision_count, "controller.kubernetes.io/hash");
    let revisions = (surroundings.revisions)(&present);
    let history = match present.history(set, &selector, &revisions) {
        Ok(history) => history,
        Err(Unsettled::Needs(plan)) => return *plan,
        Err(Unsettled::Collision(count)) => {
            return Plan::of([write_status(StatefulSetStatus { collision_count: Some(count), ..old })]);
        }
    };
    let current = history.earlier.iter().find(|revision| Some(revision.name()) == old.current_revision.as_deref());
    let first = i64::from(spec.ordinals.as_ref().and_then(|ordinals| ordinals.start).unwrap_or(0));
    let members = Members {
        set,
        spec,
        surroundings,
        wanted: first..first + i64::from(spec.replicas.unwrap_or(1)),
        pods: pods.iter().filter_map(|&pod| Some((ordinal(set, pod)?, pod))).collect(),
        current: current.unwrap_or(&history.latest),
        latest: history.latest,
        now,
    };

    let is_used = |revision: &ControllerRevision| {
        revision.name() == members.current.name() || pods.iter().any(|pod| is_of(pod, revision))
    };
    let mut moves = if set.is_deleting() { Plan::default() } else { members.advance() };
    moves.again_by(pods::next_available(pods.iter().copied(), spec.min_ready_seconds.unwrap_or(0), now));
    moves.again_by(pods.iter().filter_map(|pod| pods::held_until(pod, now)).min());
    let status = members.status(&old);
    Plan {
        status: (status != old).then(|| write_status(status)),
        ..moves.then(history.prune(spec.revision_history_limit, is_used)).resting_after(pods.len())
    }
}
