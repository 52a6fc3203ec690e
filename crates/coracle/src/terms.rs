//! What all nodes of a cluster must agree on. A server has it from its flags, and tells each node that starts.

use std::net::Ipv4Addr;

use anyhow::{Context, Result};
use clap::ValueEnum;
use ipnet::Ipv4Net;
use jiff::SignedDuration;
use serde_json::{Value, json};

use crate::cli::Up;
use crate::parts::Optional;
use crate::settings::Settings;

#[derive(Clone, Debug, PartialEq)]
pub struct Terms {
    pub pod_cidr: Ipv4Net,
    pub service_cidr: Ipv4Net,
    /// As the flag gives it.
    pub cluster_dns: Option<Ipv4Addr>,
    pub cluster_domain: String,
    pub direct_routes: bool,
    /// How long a node may be silent.
    pub grace: SignedDuration,
    pub disabled: Vec<Optional>,
}

impl Terms {
    pub fn new(flags: &Up, settings: &Settings) -> Self {
        Self {
            pod_cidr: settings.pod_cidr,
            service_cidr: settings.service_cidr,
            cluster_dns: flags.network.cluster_dns,
            cluster_domain: flags.network.cluster_domain.clone(),
            direct_routes: !flags.network.no_direct_routes,
            grace: flags.node_monitor_grace_period,
            disabled: flags.machine.disable.clone(),
        }
    }

    pub fn runs(&self, part: Optional) -> bool {
        !self.disabled.contains(&part)
    }

    pub fn has_network_parts(&self) -> bool {
        use Optional::{Dns, Ingress, LoadBalancer, NetworkPolicy, PodNetwork, Proxy};
        [PodNetwork, Proxy, Dns, Ingress, LoadBalancer, NetworkPolicy].into_iter().any(|part| self.runs(part))
    }

    pub fn to_json(&self) -> Value {
        let disabled = self.disabled.iter().filter_map(|part| Some(part.to_possible_value()?.get_name().to_owned()));
        json!({
            "podCidr": self.pod_cidr.to_string(),
            "serviceCidr": self.service_cidr.to_string(),
            "clusterDns": self.cluster_dns,
            "clusterDomain": self.cluster_domain,
            "directRoutes": self.direct_routes,
            "grace": self.grace.to_string(),
            "disabled": Value::from_iter(disabled),
        })
    }

    /// A part that this release does not have is off in any case.
    pub fn from_json(json: &Value) -> Result<Self> {
        let text = |name: &str| json[name].as_str().with_context(|| format!("the server did not give its {name}"));
        let disabled = json["disabled"].as_array().into_iter().flatten();
        Ok(Self {
            pod_cidr: text("podCidr")?.parse()?,
            service_cidr: text("serviceCidr")?.parse()?,
            cluster_dns: json["clusterDns"].as_str().map(str::parse).transpose()?,
            cluster_domain: text("clusterDomain")?.into(),
            direct_routes: json["directRoutes"] == true,
            grace: text("grace")?.parse()?,
            disabled: disabled.filter_map(|part| Optional::from_str(part.as_str()?, false).ok()).collect(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_gets_the_terms_that_its_server_has() {
        let flags = Up::of("--disable pod-network,dns --cluster-dns 10.0.0.9 --node-monitor-grace-period 1m");
        let terms = Terms::new(&flags, &Settings::resolve(None, &flags, "host".into()).unwrap());
        assert_eq!(Terms::from_json(&terms.to_json()).unwrap(), terms);
    }
}
