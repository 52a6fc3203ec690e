//! Stops every pod on this host. It needs no API server: each container carries what stopping it takes. To the next
//! start, it looks like a reboot.

use std::time::Duration;

use coracle_ambient::Clock;
use futures::future::join_all;
use k8s_openapi::api::core::v1::{Container, PodSpec};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, timeout_at};

use crate::cri::{self, Cri};
use crate::pod::action::{Hook, Reach};
use crate::pod::observed::UID_LABEL;
use crate::pod::{CRITICAL_PRIORITY, LAST_GRACE, files};
use crate::runtime::containerd;
use crate::{Error, Runtime, RuntimeConfig, host};

pub const FAREWELL_ANNOTATION: &str = "coracle.farewell";

/// How a container is stopped.
#[derive(Default, Deserialize, Serialize)]
pub struct Farewell {
    seconds: Option<i64>,
    #[serde(default)]
    is_critical: bool,
    /// A sidecar's place among the init containers. They go last, in the reverse of their order.
    sidecar: Option<usize>,
    /// With its hook, and the ports that this may name.
    container: Container,
}

impl Farewell {
    pub fn annotation(pod: &PodSpec, container: &Container) -> String {
        let Container { name, lifecycle, ports, .. } = container.clone();
        let farewell = Self {
            seconds: pod.termination_grace_period_seconds,
            is_critical: pod.priority >= Some(CRITICAL_PRIORITY),
            sidecar: pod.init_containers.iter().flatten().position(|init| init.name == name),
            container: Container { name, lifecycle, ports, ..Container::default() },
        };
        serde_json::json!(farewell).to_string()
    }

    async fn stop(&self, cri: &Cri, id: &str, pod_ip: &str, began: Instant) -> cri::Result<()> {
        let deadline = began + Duration::from_secs(self.seconds.unwrap_or(30).clamp(0, i32::MAX.into()).unsigned_abs());
        if let Some(hook) = Hook::PreStop.of(&self.container) {
            let reach = Reach { cri, clock: Clock::system(), id, pod_ip, container: &self.container };
            if let Ok(Err(why)) = timeout_at(deadline, reach.hook(hook)).await {
                tracing::warn!("the preStop hook of the container {} failed: {why}", self.container.name);
            }
        }
        let left = deadline.saturating_duration_since(Instant::now());
        cri.stop_container(id, LAST_GRACE.max(left.as_secs_f64().ceil() as i64)).await
    }
}

/// Gives each pod its hooks and its grace. The node must not be running, or it would start them again.
pub async fn stop_pods(config: &RuntimeConfig) -> Result<(), Error> {
    let config = config.as_recorded().await;
    let cri = Cri::new(&config.socket());
    if config.cri_endpoint.is_none() && cri.version().await.is_err() {
        if containerd::tasks().is_empty() {
            return Ok(());
        }
        Runtime::start(config.clone()).await?;
    }
    // Someone else's runtime may also have someone else's pods.
    let (ours, mut leaving) = (files::residents(&config.data_dir), Vec::new());
    for sandbox in cri.sandboxes(cri::Map::new()).await? {
        if let Some(pod) = sandbox.metadata.filter(|pod| config.cri_endpoint.is_none() || ours.contains(&pod.uid)) {
            leaving.push(Leaving::find(&cri, sandbox.id, pod.uid).await?);
        }
    }
    // The others may need a storage or network driver to their end.
    let (critical, others): (Vec<_>, Vec<_>) =
        leaving.iter().partition(|pod| pod.running.iter().any(|(_, farewell)| farewell.is_critical));
    let mut outcomes = Vec::new();
    for wave in [others, critical] {
        outcomes.extend(join_all(wave.iter().map(|pod| pod.stop(&cri))).await);
    }
    Ok(outcomes.into_iter().collect::<Result<_, _>>()?)
}

struct Leaving {
    sandbox: String,
    pod_ip: String,
    /// By their ids, in the order in which they stop.
    running: Vec<(String, Farewell)>,
}

impl Leaving {
    async fn find(cri: &Cri, sandbox: String, uid: String) -> cri::Result<Self> {
        let network = cri.sandbox_status(&sandbox, false).await?.status.and_then(|status| status.network);
        let pod_ip =
            network.map(|it| it.ip).filter(|ip| !ip.is_empty()).unwrap_or_else(|| host::host_address().to_string());
        let mut running = Vec::new();
        for container in cri.containers([(UID_LABEL.into(), uid)].into()).await? {
            if container.pod_sandbox_id == sandbox && container.state == cri::CONTAINER_RUNNING {
                let status = cri.container_status(&container.id, false).await?.status.unwrap_or_default();
                let farewell = status.annotations.get(FAREWELL_ANNOTATION).and_then(|it| serde_json::from_str(it).ok());
                running.push((container.id, farewell.unwrap_or_else(Farewell::default)));
            }
        }
        running.sort_by_key(|(_, farewell)| farewell.sidecar.map(std::cmp::Reverse));
        Ok(Self { sandbox, pod_ip, running })
    }

    async fn stop(&self, cri: &Cri) -> cri::Result<()> {
        let began = Instant::now();
        for together in self.running.chunk_by(|a, b| a.1.sidecar == b.1.sidecar) {
            // If the process has just ended by itself, containerd may answer with an error. Stopping the sandbox settles it.
            join_all(together.iter().map(|(id, farewell)| farewell.stop(cri, id, &self.pod_ip, began))).await;
        }
        cri.stop_sandbox(&self.sandbox).await
    }
}
