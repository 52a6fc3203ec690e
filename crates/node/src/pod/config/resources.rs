//! A container's requests and limits, as the settings of its cgroup.

use coracle_api::pod::resources;
use k8s_openapi::api::core::v1::Container;

use super::Placed;
use crate::cri;

const PERIOD_MICROSECONDS: i64 = 100_000;
/// The kernel's bounds.
const LEAST_QUOTA: i64 = 1000;
const SHARES: (i64, i64) = (2, 262_144);

pub fn of(placed: Placed, container: &Container) -> cri::LinuxContainerResources {
    let asked = container.resources.clone().unwrap_or_default();
    let (requests, limits) = (resources(&asked.requests), resources(&asked.limits));
    let request = |name| requests.get(name).copied().unwrap_or_default();
    let cpu_limit = limits.get("cpu").map(|cpu| cpu.milli_value()).filter(|thousandths| *thousandths > 0);

    // When the host runs out of memory, the containers that asked for least are killed first.
    let oom_score_adj = match placed.pod.status.as_ref().and_then(|status| status.qos_class.as_deref()) {
        Some("Guaranteed") => -997,
        Some("Burstable") => {
            (1000 - request("memory").value().saturating_mul(1000) / placed.node.memory.max(1)).clamp(3, 999)
        }
        _ => 1000,
    };
    cri::LinuxContainerResources {
        cpu_period: PERIOD_MICROSECONDS,
        cpu_quota: cpu_limit.map_or(0, |limit| limit.saturating_mul(PERIOD_MICROSECONDS / 1000).max(LEAST_QUOTA)),
        cpu_shares: (request("cpu").milli_value().saturating_mul(1024) / 1000).clamp(SHARES.0, SHARES.1),
        memory_limit_in_bytes: limits.get("memory").map_or(0, |memory| memory.value()),
        oom_score_adj,
    }
}
