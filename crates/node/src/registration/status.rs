//! What a Node's status says of this host.

use std::net::Ipv4Addr;

use coracle_api::pod::Resources;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{
    DaemonEndpoint, Node, NodeAddress, NodeCondition, NodeDaemonEndpoints, NodeStatus, NodeSystemInfo,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use crate::capacity::Capacity;
use crate::care::Pressure;
use crate::{Runtime, host};

const VERSION: &str = concat!("v1.34.0+coracle.", env!("CARGO_PKG_VERSION"));

/// What of the status does change.
#[derive(Clone, Copy)]
pub struct State<'a> {
    pub name: &'a str,
    pub address: Ipv4Addr,
    pub pressure: Pressure,
    /// Why the node is not Ready.
    pub complaint: Option<&'a str>,
}

pub fn facts(capacity: &Capacity, port: u16, runtime: &Runtime) -> NodeStatus {
    let list = |amounts: &Resources| Some(amounts.iter().map(|(name, it)| (name.clone(), (*it).into())).collect());
    NodeStatus {
        capacity: list(&capacity.whole),
        allocatable: list(&capacity.allocatable),
        daemon_endpoints: Some(NodeDaemonEndpoints { kubelet_endpoint: Some(DaemonEndpoint { port: port.into() }) }),
        node_info: Some(NodeSystemInfo {
            architecture: host::ARCHITECTURE.into(),
            boot_id: host::read("/proc/sys/kernel/random/boot_id"),
            container_runtime_version: format!("{}://{}", runtime.name, runtime.version.trim_start_matches('v')),
            kernel_version: host::read("/proc/sys/kernel/osrelease"),
            kubelet_version: VERSION.into(),
            machine_id: host::read("/etc/machine-id"),
            operating_system: "linux".into(),
            os_image: host::os_image(),
            system_uuid: host::read("/sys/class/dmi/id/product_uuid"),
            ..NodeSystemInfo::default()
        }),
        ..NodeStatus::default()
    }
}

/// The status that `node` should have. Other parties' conditions and resources are kept. Pure.
pub fn status(node: &Node, facts: &NodeStatus, state: State, now: Timestamp) -> NodeStatus {
    let mut status = node.status.clone().unwrap_or_default();
    let addresses = [("InternalIP", state.address.to_string()), ("Hostname", state.name.into())];
    status.addresses = Some(addresses.map(|(kind, address)| NodeAddress { type_: kind.into(), address }).into());
    status.daemon_endpoints.clone_from(&facts.daemon_endpoints);
    status.node_info.clone_from(&facts.node_info);
    let capacity = status.capacity.get_or_insert_default();
    capacity.extend(facts.capacity.clone().unwrap_or_default());
    let mut allocatable = capacity.clone();
    allocatable.extend(facts.allocatable.clone().unwrap_or_default());
    status.allocatable = Some(allocatable);

    let conditions = status.conditions.get_or_insert_default();
    for (kind, holds, reason, message) in own_conditions(state) {
        let index = conditions.iter().position(|condition| condition.type_ == kind).unwrap_or_else(|| {
            conditions.push(NodeCondition { type_: kind.into(), ..NodeCondition::default() });
            conditions.len() - 1
        });
        let (it, holds) = (&mut conditions[index], if holds { "True" } else { "False" });
        if it.status != holds {
            it.last_transition_time = Some(Time(now));
        }
        if it.status != holds || it.message.as_deref() != Some(message) {
            (it.status, it.reason, it.message) = (holds.into(), Some(reason.into()), Some(message.into()));
            it.last_heartbeat_time = Some(Time(now));
        }
    }
    status
}

/// Each with its type, whether it holds, its reason and its message.
fn own_conditions(State { pressure, complaint, .. }: State<'_>) -> [(&str, bool, &str, &str); 4] {
    let either = |kind, holds, yes, no| {
        let (reason, message) = if holds { yes } else { no };
        (kind, holds, reason, message)
    };
    [
        either(
            "MemoryPressure",
            pressure.memory,
            ("KubeletHasInsufficientMemory", "kubelet has insufficient memory available"),
            ("KubeletHasSufficientMemory", "kubelet has sufficient memory available"),
        ),
        either(
            "DiskPressure",
            pressure.disk,
            ("KubeletHasDiskPressure", "kubelet has disk pressure"),
            ("KubeletHasNoDiskPressure", "kubelet has no disk pressure"),
        ),
        either(
            "PIDPressure",
            pressure.processes,
            ("KubeletHasInsufficientPID", "kubelet has insufficient PID available"),
            ("KubeletHasSufficientPID", "kubelet has sufficient PID available"),
        ),
        either(
            "Ready",
            complaint.is_none(),
            ("KubeletReady", "kubelet is posting ready status"),
            ("KubeletNotReady", complaint.unwrap_or_default()),
        ),
    ]
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json, to_value};

    use super::*;

    #[test]
    fn a_node_that_was_given_up_is_ready_again_and_keeps_what_others_added() {
        let unknown = |kind| json!({"type": kind, "status": "Unknown", "reason": "NodeStatusNeverUpdated"});
        let conditions = json!([unknown("Ready"), unknown("DiskPressure"), {"type": "Custom", "status": "True"}]);
        let before = json!({"capacity": {"cpu": "1", "example.com/dongle": "4"}, "conditions": conditions});
        let mut node: Node = from_value(json!({"status": before})).unwrap();
        let facts = from_value(json!({"capacity": {"cpu": "8"}, "allocatable": {"cpu": "7"}})).unwrap();

        let pressure = Pressure { memory: true, ..Pressure::default() };
        let state = State { name: "n", address: Ipv4Addr::LOCALHOST, pressure, complaint: None };
        node.status = Some(status(&node, &facts, state, Timestamp::UNIX_EPOCH));
        let after = to_value(&node.status).unwrap();
        assert_eq!(after["allocatable"], json!({"cpu": "7", "example.com/dongle": "4"}));
        let holding = after["conditions"].as_array().unwrap().iter().filter(|it| it["status"] != "False");
        assert_eq!(Vec::from_iter(holding.map(|it| &it["type"])), ["Ready", "Custom", "MemoryPressure"]);
        assert_eq!(Some(status(&node, &facts, state, Timestamp::MAX)), node.status, "the passing of time is no news");
    }
}
