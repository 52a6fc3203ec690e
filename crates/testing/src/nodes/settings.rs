//! What can be chosen about simulated nodes.

use std::collections::BTreeMap;
use std::time::Duration;

/// How long a simulated node takes over things.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Timings {
    pub(super) heartbeat: Duration,
    pub(super) startup: Duration,
    pub(super) shutdown: Duration,
    pub(super) job: Duration,
}

impl Default for Timings {
    fn default() -> Self {
        let (heartbeat, job) = (Duration::from_secs(10), Duration::from_secs(1));
        Self { heartbeat, startup: Duration::ZERO, shutdown: Duration::ZERO, job }
    }
}

impl Timings {
    /// From one renewal of a node's lease to the next: 10 s unless set, and never less than 100 ms.
    pub fn heartbeat(self, time: Duration) -> Self {
        Self { heartbeat: time.max(Duration::from_millis(100)), ..self }
    }

    /// From a pod's arrival until it runs: no time unless set.
    pub fn startup(self, startup: Duration) -> Self {
        Self { startup, ..self }
    }

    /// From a pod's deletion until it has stopped: no time unless set, and at most its grace period.
    pub fn shutdown(self, shutdown: Duration) -> Self {
        Self { shutdown, ..self }
    }

    /// How long a Job's pod runs before it succeeds: 1 s unless set.
    pub fn job(self, job: Duration) -> Self {
        Self { job, ..self }
    }
}

/// What a simulated node offers: unless changed, 4 CPUs, 16 GiB of memory, 100 GiB of disk and room for 110 pods.
#[derive(Clone, Debug)]
#[must_use]
pub struct NodeShape {
    pub(super) resources: BTreeMap<String, String>,
    pub(super) labels: BTreeMap<String, String>,
}

impl Default for NodeShape {
    fn default() -> Self {
        let bare = Self { resources: BTreeMap::new(), labels: BTreeMap::new() };
        let sized = bare.resource("cpu", "4").resource("memory", "16Gi").resource("pods", "110");
        sized
            .resource("ephemeral-storage", "100Gi")
            .label("kubernetes.io/os", "linux")
            .label("kubernetes.io/arch", "amd64")
    }
}

impl NodeShape {
    /// Sets how much there is of a resource, such as `cpu` or `nvidia.com/gpu`.
    pub fn resource(mut self, name: impl Into<String>, quantity: impl Into<String>) -> Self {
        self.resources.insert(name.into(), quantity.into());
        self
    }

    /// Sets a label.
    pub fn label(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.labels.insert(key.into(), value.into());
        self
    }

    /// Sets the label `topology.kubernetes.io/zone`.
    pub fn zone(self, zone: impl Into<String>) -> Self {
        self.label(coracle_api::well_known::ZONE, zone)
    }
}
