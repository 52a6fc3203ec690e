//! Gives nodes that are not ready the `NoExecute` taint that drives their pods out: slowly, and not at all when so many
//! are lost that the fault more likely lies between them and the control plane.

use std::collections::BTreeMap;
use std::sync::Arc;

use coracle_api::placement::taints;
use coracle_api::well_known::{NOT_READY, REGION, UNREACHABLE, ZONE};
use coracle_client::WorkQueue;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{Node, Taint};
use parking_lot::Mutex;
use serde_json::json;

use super::silence::Pulses;
use super::{ACCOUNT, readiness};
use crate::engine::{Controller, Engine, Operation, Plan};
use crate::object::{Meta, stamp};

const EFFECT: &str = "NoExecute";
const LARGE_ZONE: usize = 50;

/// Returns the queue by which it is told that a pulse has changed.
pub fn start(engine: &mut Engine, pulses: Pulses, grace: SignedDuration) -> WorkQueue<()> {
    let nodes = engine.informers.informer::<Node>();
    let mut controller = Controller::<()>::new(ACCOUNT);
    controller.watch(&nodes, |event, queue| {
        let [old, new] = [event.before(), event.after()].map(|node| node.map(|it| (readiness(it), taints(it))));
        if old != new {
            queue.add(());
        }
    });
    let (queue, calm_since) = (controller.queue.clone(), Mutex::new(None));
    engine.run(controller, move |(), context| {
        let nodes = nodes.lister().list("");
        plan(&nodes, |node| pulses.is_beating(node.name()), &mut calm_since.lock(), grace, context.now)
            .resting_after(nodes.len())
    });
    queue
}

fn is_ours(taint: &Taint) -> bool {
    taint.effect == EFFECT && [NOT_READY, UNREACHABLE].contains(&taint.key.as_str())
}

fn present(node: &Node) -> Option<&Taint> {
    taints(node).iter().find(|taint| is_ours(taint))
}

fn called_for(node: &Node) -> Option<&'static str> {
    match readiness(node)? {
        "False" => Some(NOT_READY),
        "Unknown" => Some(UNREACHABLE),
        _ => None,
    }
}

fn counts(node: &Node) -> bool {
    node.label("node.kubernetes.io/exclude-disruption").is_none()
}

/// The time between two new taints in a zone; `None` for no new taints. A zone that is lost whole is emptied at full
/// speed, since the others show that the control plane is not to blame.
fn interval(zone: &[&Node]) -> Option<SignedDuration> {
    let size = zone.iter().filter(|node| counts(node)).count();
    let lost = zone.iter().filter(|node| counts(node) && readiness(node) != Some("True")).count();
    match lost > 2 && lost < size && lost * 100 >= size * 55 {
        false => Some(SignedDuration::from_secs(10)),
        true => (size > LARGE_ZONE).then(|| SignedDuration::from_secs(100)),
    }
}

fn retaint(node: &Node, key: Option<&str>, now: Timestamp) -> Operation {
    let time_added = present(node).and_then(|taint| taint.time_added.clone()).or(stamp(now));
    let new = key.map(|key| Taint { key: key.to_owned(), effect: EFFECT.to_owned(), time_added, value: None });
    let taints: Vec<_> = taints(node).iter().filter(|taint| !is_ours(taint)).chain(&new).collect();
    Operation::patch(node, json!({"spec": {"taints": taints}}))
}

/// `calm_since` is from when some node has been both ready and beating, if one is. After the first node is back from a
/// total outage, the others have `grace` to follow.
fn plan(
    nodes: &[Arc<Node>],
    is_beating: impl Fn(&Node) -> bool,
    calm_since: &mut Option<Timestamp>,
    grace: SignedDuration,
    now: Timestamp,
) -> Plan {
    let is_calm = nodes.iter().any(|node| counts(node) && readiness(node) == Some("True") && is_beating(node));
    *calm_since = is_calm.then(|| calm_since.unwrap_or(now));
    let (mut plan, mut writes, mut zones) = (Plan::default(), Vec::new(), BTreeMap::<_, Vec<_>>::new());
    for node in nodes.iter().map(|node| &**node) {
        let wanted = called_for(node).filter(|_| is_calm);
        if taints(node).iter().any(|taint| is_ours(taint) && Some(taint.key.as_str()) != wanted) {
            writes.push(retaint(node, wanted, now));
        }
        zones.entry([REGION, ZONE].map(|label| node.label(label))).or_default().push(node);
    }
    for zone in zones.values() {
        let next = zone.iter().find_map(|node| Some((node, called_for(node).filter(|_| present(node).is_none())?)));
        let (Some((node, key)), Some(since), Some(interval)) = (next, *calm_since, interval(zone)) else { continue };
        let added =
            zone.iter().filter_map(|node| Some(present(node)?.time_added.as_ref()?.0)).filter(|time| *time <= now);
        match added.map(|time| time + interval).fold(since + grace, Timestamp::max) {
            due if due <= now => writes.push(retaint(node, Some(key), now)),
            due => plan.again_by(due),
        }
    }
    plan.then(writes)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::world::World;

    /// Each letter is a node that is Ready, not Ready, Unknown, or Ready but suspected.
    struct Cluster(World, Option<Timestamp>);

    impl Cluster {
        fn of(states: &str) -> Self {
            let mut cluster = Self(World::default(), None);
            (0..states.len()).for_each(|name| cluster.0.add::<Node>(json!({"metadata": {"name": name.to_string()}})));
            cluster.after(&"T".repeat(states.len()), 0);
            cluster.after(states, 100);
            cluster
        }

        /// The first letter of each node's taint.
        fn after(&mut self, states: &str, seconds: i64) -> String {
            for (name, state) in states.chars().enumerate() {
                let status = match state {
                    'F' => "False",
                    'U' => "Unknown",
                    _ => "True",
                };
                self.0.edit::<Node>(
                    &name.to_string(),
                    json!({"status": {"conditions": [{"type": "Ready", "status": status}]}}),
                );
            }
            self.0.pass(seconds);
            let is_beating = |node: &Node| states.as_bytes()[node.name().parse::<usize>().unwrap()] != b's';
            while self.0.apply(plan(
                &self.0.list(),
                is_beating,
                &mut self.1,
                SignedDuration::from_secs(50),
                self.0.now(),
            )) {}
            let letter = |node: &Arc<Node>| present(node).map_or('-', |it| if it.key == NOT_READY { 'n' } else { 'u' });
            self.0.list().iter().map(letter).collect()
        }
    }

    #[test]
    fn lost_nodes_are_tainted_one_in_ten_seconds_and_freed_at_once() {
        let mut cluster = Cluster::of("UFT");
        assert_eq!([cluster.after("UFT", 9), cluster.after("UFT", 1), cluster.after("TUT", 0)], ["u--", "un-", "-u-"]);
    }

    #[test]
    fn nothing_is_tainted_while_all_nodes_are_lost_or_have_only_begun_to_return() {
        assert_eq!(Cluster::of("Uss").after("Uss", 0), "---");
        let mut cluster = Cluster::of("UTT");
        let states = [("UUU", 600), ("UUT", 0), ("UUT", 49), ("UUT", 1)];
        assert_eq!(states.map(|(states, seconds)| cluster.after(states, seconds)), ["---", "---", "---", "u--"]);
    }

    #[test]
    fn a_small_zone_that_has_lost_most_of_its_nodes_is_left_alone() {
        assert_eq!(Cluster::of("UUUTT").after("UUUTT", 600), "-----");
    }
}
