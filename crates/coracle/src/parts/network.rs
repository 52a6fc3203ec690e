//! The network parts that run on each node.

use std::net::Ipv4Addr;
use std::sync::Arc;

use anyhow::{Result, ensure};
use clap::Args;
use coracle_network::{Config, Dns};
use coracle_node::{BeforeStart, BeforeStop, ClusterDns};

use super::{Optional, Part, Wiring};
use crate::terms::Terms;

#[derive(Args)]
#[group(id = "network")]
pub struct Flags {
    /// The name server that pods ask; with --disable dns, one of your own [default: the tenth cluster IP]
    #[arg(long, value_name = "IP")]
    pub cluster_dns: Option<Ipv4Addr>,
    /// What the names of Services end in
    #[arg(long, value_name = "NAME", default_value = "cluster.local", value_parser = domain)]
    pub cluster_domain: String,
    /// Send pods' traffic through VXLAN also between nodes on one link, for a network that drops unknown addresses
    #[arg(long)]
    pub no_direct_routes: bool,
}

fn domain(text: &str) -> Result<String, String> {
    let text = text.trim().trim_end_matches('.').to_lowercase();
    coracle_api::name::dns_subdomain(&text)
        .and_then(|()| text.split('.').try_for_each(coracle_api::name::dns_label))?;
    Ok(text)
}

pub fn check(terms @ Terms { service_cidr: range, .. }: &Terms) -> Result<()> {
    if let Some(address) = terms.cluster_dns.filter(|_| terms.runs(Optional::Dns)) {
        // The first is the API server's.
        ensure!(
            range.hosts().skip(1).any(|host| host == address),
            "--cluster-dns {address} is not a free cluster IP in {range}; for a server of your own, add --disable dns"
        );
    }
    Ok(())
}

/// The name server that pods are given.
pub fn dns_address(terms: &Terms) -> Option<Ipv4Addr> {
    terms.cluster_dns.or(terms.service_cidr.hosts().nth(9).filter(|_| terms.runs(Optional::Dns)))
}

/// The running parts, and what the node needs of them.
pub struct Network {
    pub parts: Vec<Part>,
    pub cluster_dns: Option<ClusterDns>,
    pub before_start: Option<BeforeStart>,
    pub before_stop: Option<BeforeStop>,
}

pub async fn start(wiring: &Wiring, node: &str) -> Result<Network> {
    let terms = &wiring.terms;
    let dns = dns_address(terms).map(|address| Dns { address, domain: terms.cluster_domain.clone() });
    let cluster_dns = dns.clone().map(|Dns { address, domain }| ClusterDns { address, domain });
    // So such a node needs no more rights than a kubelet.
    if !wiring.is_server && !terms.has_network_parts() {
        return Ok(Network { parts: Vec::new(), cluster_dns, before_start: None, before_stop: None });
    }
    let config = Config {
        node: node.to_owned(),
        address: wiring.address.clone(),
        bind_address: wiring.machine.bind_address,
        pod_cidr: terms.pod_cidr,
        service_cidr: terms.service_cidr,
        random: wiring.api.random.clone(),
        direct_routes: terms.direct_routes,
        is_server: wiring.is_server,
        pod_network: terms.runs(Optional::PodNetwork),
        proxy: terms.runs(Optional::Proxy),
        dns: dns.filter(|_| terms.runs(Optional::Dns)),
        load_balancer: terms.runs(Optional::LoadBalancer),
        ingress: terms.runs(Optional::Ingress),
        policies: terms.runs(Optional::NetworkPolicy),
    };
    let connect = |user: &str| wiring.api.client(user, &user.replace(':', "-"));
    let (hooks, parts) = coracle_network::start(config, &wiring.api.informers, &connect).await?;
    let hooks = Arc::new(hooks);
    let also = hooks.clone();
    Ok(Network {
        parts,
        cluster_dns,
        before_start: Some(Arc::new(move |pod, address| Box::pin(hooks.clone().before_start(pod, address)))),
        before_stop: Some(Arc::new(move |pod| Box::pin(also.clone().before_stop(pod)))),
    })
}
