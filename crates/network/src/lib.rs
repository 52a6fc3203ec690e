//! The Service proxy: cluster IPs, in an nftables table of Coracle's own.
//!
//! The kernel carries all traffic, so Services keep working while Coracle is stopped.
//!
//! This crate is internal to Coracle: its API may change in any release.

mod elements;
mod host;
mod proxy;
mod ruleset;
mod table;

use coracle_client::InformerFactory;
use ipnet::Ipv4Net;
use tokio::task::JoinSet;

#[derive(Clone, Debug)]
pub struct Config {
    /// The addresses of all the cluster's pods.
    pub pod_cidr: Ipv4Net,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("serving cluster IPs needs root: use sudo, or add --no-node for a control plane alone")]
    NotRoot,
    #[error("the program nft was not found: install it (on Debian or Ubuntu: apt-get install nftables)")]
    NoNft,
    #[error(
        "the kernel's br_netfilter module, which Services need, is not loaded: run `modprobe br_netfilter` on the host"
    )]
    NoBridgeFiltering,
    #[error("cannot write {switch} ({cause}): set it to 1, which Services need")]
    Switch { switch: &'static str, cause: std::io::Error },
    #[error("nft refused the rules for Services (it needs a kernel with nftables and NAT): {0}")]
    Nft(String),
    #[error("cannot read Services and EndpointSlices: {0}")]
    Api(#[from] coracle_client::Error),
}

/// Checks that this host can serve cluster IPs. Changes nothing.
pub fn preflight() -> Result<(), Error> {
    if !rustix::process::geteuid().is_root() {
        return Err(Error::NotRoot);
    }
    host::Nft::find().map(drop)
}

/// Returns once the rules for every Service are in place. Dropping the tasks leaves them there.
pub async fn start(config: Config, informers: &InformerFactory) -> Result<JoinSet<()>, Error> {
    host::enable_forwarding().await?;
    let proxy = proxy::Proxy::start(config, informers).await?;
    let mut tasks = JoinSet::new();
    tasks.spawn(proxy.run());
    Ok(tasks)
}
