//! What follows when a node is in trouble: it is noticed, it is tainted, and in the end its pods are evicted.

mod condition_taints;
mod eviction;
mod outage;
mod silence;

use coracle_api::placement::taints;
use k8s_openapi::api::core::v1::{Node, NodeCondition};

use crate::engine::Engine;

const ACCOUNT: &str = "node-controller";

pub fn start(engine: &mut Engine, grace: jiff::SignedDuration) {
    condition_taints::start(engine);
    let pulses = silence::Pulses::default();
    let outages = outage::start(engine, pulses.clone(), grace);
    silence::start(engine, pulses, outages, grace);
    eviction::start(engine);
}

pub fn ready(node: &Node) -> Option<&NodeCondition> {
    node.status.as_ref()?.conditions.as_ref()?.iter().find(|condition| condition.type_ == "Ready")
}

/// The status of its `Ready` condition.
pub fn readiness(node: &Node) -> Option<&str> {
    ready(node).map(|ready| ready.status.as_str())
}

/// Whether an administrator has given their word that nothing runs there any more.
pub fn is_out_of_service(node: &Node) -> bool {
    taints(node).iter().any(|taint| taint.key == "node.kubernetes.io/out-of-service")
}
