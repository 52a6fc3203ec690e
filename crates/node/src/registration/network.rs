//! The wait at the start for what pods need to have a network: the node's range of addresses, and a CNI plugin.

use coracle_client::Key;
use ipnet::Ipv4Net;
use k8s_openapi::api::core::v1::Node;
use tokio::time::{Instant, timeout};

use super::{QUIET_FOR, Registration};
use crate::Error;
use crate::backoff::pause_since;

/// What the pods' network still needs of another program.
pub enum Lack {
    Range,
    Plugin,
}

impl Registration {
    /// Gives the runtime the node's range of addresses, and returns when it can start pods.
    ///
    /// What another program must supply may come only after this start, as a CNI plugin does that a pod on the host's
    /// network installs. Its lack is returned, and is the runtime's outage until [`Self::await_network`] has ended.
    pub async fn prepare_network(&self, awaits_range: bool) -> Result<Option<Lack>, Error> {
        if !self.runtime.config.has_own_network {
            let complaint = self.runtime.complaint().await;
            self.runtime.outage.send_replace(complaint.clone());
            return Ok(complaint.map(|_| Lack::Plugin));
        }
        let mut assigned = std::pin::pin!(self.range());
        let range = match timeout(QUIET_FOR, &mut assigned).await {
            Ok(range) => range,
            Err(_) => {
                let complaint = format!("waiting for a controller to give the node {} an IPv4 spec.podCIDR", self.name);
                tracing::warn!("{complaint}");
                if !awaits_range {
                    self.runtime.outage.send_replace(Some(complaint));
                    return Ok(Some(Lack::Range));
                }
                assigned.await
            }
        };
        self.runtime.set_pod_cidr(range?, self.pod_mtu).await?;

        let (began, mut explained) = (Instant::now(), false);
        while let Some(complaint) = self.runtime.complaint().await {
            if began.elapsed() > QUIET_FOR && !std::mem::replace(&mut explained, true) {
                tracing::warn!("waiting for the container runtime: {complaint}");
                self.report(Some(&complaint)).await;
            }
            pause_since(began).await;
        }
        Ok(None)
    }

    /// Returns when what was lacking at the start has come.
    pub async fn await_network(&self, lack: Option<Lack>) -> Result<(), Error> {
        let Some(lack) = lack else { return Ok(()) };
        if let Lack::Range = lack {
            self.runtime.set_pod_cidr(self.range().await?, self.pod_mtu).await?;
        }
        self.runtime.await_network().await;
        Ok(())
    }

    async fn range(&self) -> Result<Ipv4Net, Error> {
        let node = self.informer.wait_until(&Key::new("", &self.name), |node| node.and_then(pod_cidr).is_some()).await;
        node.as_deref().and_then(pod_cidr).ok_or_else(|| self.failed("it has no podCIDR"))
    }
}

fn pod_cidr(node: &Node) -> Option<Ipv4Net> {
    let spec = node.spec.as_ref()?;
    spec.pod_cidr.iter().chain(spec.pod_cidrs.iter().flatten()).find_map(|range| range.parse().ok())
}
