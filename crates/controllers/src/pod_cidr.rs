//! Gives each real node a range of pod addresses that no other node has.

use std::sync::Arc;

use coracle_api::placement::is_simulated;
use ipnet::Ipv4Net;
use k8s_openapi::api::core::v1::Node;
use serde_json::json;

use crate::engine::{Controller, Engine, Note, Operation, Plan};

const NODE_PREFIX: u8 = 24;

pub fn start(engine: &mut Engine, cluster: Ipv4Net) {
    let nodes = engine.informers.informer::<Node>();
    // There is one key, so each plan sees what the one before it gave out.
    let mut controller = Controller::<()>::new("node-controller").reporting_as("cidrAllocator");
    controller.watch(&nodes, |event, queue| {
        if (event.before().is_none() || event.after().is_none()) && !is_simulated(event.object()) {
            queue.add(());
        }
    });
    engine.run(controller, move |(), _| plan(cluster, &nodes.lister().list("")));
}

fn ranges(node: &Node) -> impl Iterator<Item = &String> {
    node.spec.iter().flat_map(|spec| spec.pod_cidr.iter().chain(spec.pod_cidrs.iter().flatten()))
}

fn plan(cluster: Ipv4Net, nodes: &[Arc<Node>]) -> Plan {
    let taken: Vec<Ipv4Net> = nodes.iter().flat_map(|node| ranges(node)).filter_map(|it| it.parse().ok()).collect();
    let taken = Ipv4Net::aggregate(&taken);
    let all = cluster.subnets(NODE_PREFIX.max(cluster.prefix_len())).into_iter().flatten();
    let mut free = all.filter(|range| !taken.iter().any(|other| other.contains(range) || range.contains(other)));

    let (mut writes, mut warnings) = (Vec::new(), Vec::new());
    for node in nodes.iter().map(|node| &**node).filter(|node| ranges(node).next().is_none() && !is_simulated(node)) {
        match free.next().map(|range| range.to_string()) {
            // A range cannot be changed once it is set, so the uid is all the precondition that this needs.
            Some(range) => {
                let patch = json!({"spec": {"podCIDR": range, "podCIDRs": [range]}});
                let refusal = Note::new(node, "CIDRAssignmentFailed", format!("Cannot assign {range}: "));
                writes.push(Operation::amend(None, node, patch).on_refusal(refusal));
            }
            None => {
                let message = format!("Every /{NODE_PREFIX} of the pod range {cluster} belongs to another node");
                warnings.push(Note::new(node, "CIDRNotAvailable", message));
            }
        }
    }
    Plan { warnings, ..Plan::of(writes) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::world::World;

    #[test]
    fn nodes_get_the_free_ranges_until_none_is_left() {
        let mut world = World::default();
        for (name, range) in [("a", Some("10.244.0.0/23")), ("b", None), ("c", Some("10.244.2.128/25")), ("d", None)] {
            world.add::<Node>(json!({"metadata": {"name": name}, "spec": {"podCIDR": range}}));
        }
        let next = |world: &World| plan("10.244.0.0/22".parse().unwrap(), &world.list());
        world.settle(next);
        assert_eq!(world.json::<Node>("b")["spec"], json!({"podCIDR": "10.244.3.0/24", "podCIDRs": ["10.244.3.0/24"]}));
        let [warning] = &next(&world).warnings[..] else { panic!() };
        assert_eq!((warning.about.name.as_deref(), &*warning.reason), (Some("d"), "CIDRNotAvailable"));
    }
}
