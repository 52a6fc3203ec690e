//! `coracle join`: a node whose API server is on another machine.

mod membership;
mod server;
#[cfg(test)]
mod tests;
mod token;
mod uplink;

use std::net::Ipv4Addr;
use std::sync::Arc;

use anyhow::{Context, Result};
use clap::Args;
use coracle_ambient::Clock;
use coracle_apiserver::Files;
use coracle_client::{Clientset, Key, Subscription};
use coracle_tls::{Held, ServerConfig};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use serde::Deserialize;
use serde_json::json;
use tokio::sync::watch;
use tokio::task::JoinSet;

use self::membership::Membership;
pub use self::server::Server;
pub use self::token::{JoinToken, TokenFlags};
use self::uplink::{Caller, Uplink};
use crate::address;
use crate::cli::Machine;
use crate::data_dir::{DataDir, Layout};
use crate::foreground::Running;
use crate::parts::{Api, Wiring, node};
use crate::settings::{self, Settings};
use crate::terms::Terms;

#[derive(Args)]
pub struct Join {
    /// Any server of the cluster, as https://HOST:6443. Later starts remember it. In the config file it is "join"
    #[arg(id = "--join", value_name = "URL")]
    pub url: Option<Server>,
    #[command(flatten)]
    token: TokenFlags,
    #[command(flatten)]
    pub machine: Machine,
}

/// Returns when the node can run a pod.
pub async fn start(Join { url, token, machine }: &Join, data: &mut DataDir) -> Result<Running> {
    node::preflight(machine)?;
    coracle_network::preflight()?;
    let clock = Clock::system();
    data.ensure_no_cluster()?;
    let recorded = Membership::recorded_name(data)?;
    let name = settings::node_name(recorded, machine.node_name.clone(), coracle_node::host_name())?;
    let claim = node::Claim::new(machine, name.clone(), "join from another machine")?;
    let membership = Membership::obtain(data, url.as_ref(), token, &name, clock).await?;
    data.create()?;
    data.announce(None)?;

    let (address, following) = address::follow(machine)?;
    let Connected { membership, uplink, mut terms, tls, mut tasks } =
        connect(membership, data, address.clone(), clock).await?;
    Settings::of_node(&terms, &name).record(&data.settings())?;
    terms.disabled.extend(&machine.disable);
    let warming = claim.warm_up(&terms);
    let caller = |user: &str| if user.starts_with("system:node:") { Caller::Node } else { Caller::Agent };
    let api = Api::new(None, move |user| uplink.config(caller(user)))?;
    let wiring = Wiring { api, is_server: false, machine: machine.clone(), terms, address };
    let subscription = follow_servers(&wiring, membership);
    tasks.spawn(async move {
        let _subscription = subscription;
        std::future::pending().await
    });
    let (node, mut parts) = node::start(&wiring, warming, tls).await?;
    parts.extend([("link to the server", tasks), following]);
    Ok(Running { greeting: format!("as the node {name}"), parts, node: Some(node), outdated: None })
}

struct Connected {
    membership: watch::Sender<Membership>,
    uplink: Arc<Uplink>,
    terms: Terms,
    /// For the node's port.
    tls: Arc<ServerConfig>,
    tasks: JoinSet<()>,
}

/// Waits for a server. Each start renews the certificates, and so learns the cluster's terms.
async fn connect(
    membership: Membership,
    data: &Layout,
    address: watch::Receiver<Ipv4Addr>,
    clock: Clock,
) -> Result<Connected> {
    let (membership, uplink, mut tasks) = (watch::Sender::new(membership), Arc::<Uplink>::default(), JoinSet::new());
    tasks.spawn(uplink.clone().run(membership.subscribe()));
    tasks.spawn(membership::record(membership.subscribe(), data.clone()));
    let client = Clientset::new(uplink.config(Caller::Node))?;
    uplink.caught_up(&membership).await;
    let terms = Terms::from_json(&membership::renew(&membership, &client).await?)?;
    uplink.caught_up(&membership).await;
    let serving = Held::new(&membership.borrow().credential(|own| &own.serving))?;
    let tls = ServerConfig::holding(serving.clone(), &membership.borrow().authority, clock)?;
    tasks.spawn(membership::keep_fresh(membership.clone(), client, serving, address, clock));
    Ok(Connected { membership, uplink, terms, tls, tasks })
}

/// The servers are the endpoints of `default/kubernetes`.
fn follow_servers(wiring: &Wiring, membership: watch::Sender<Membership>) -> Subscription {
    wiring.api.informers.informer::<EndpointSlice>().subscribe(move |event| {
        let Some(slice) = event.after().filter(|slice| Key::of(&***slice) == Key::new("default", "kubernetes")) else {
            return;
        };
        let Some(port) = slice.ports.iter().flatten().find_map(|port| port.port?.try_into().ok()) else { return };
        let hosts = slice.endpoints.iter().filter_map(|endpoint| endpoint.addresses.first().cloned());
        membership.send_modify(|own| own.servers = hosts.map(|host| Server { host, port }).collect());
    })
}

/// In PEM, if this machine has joined.
pub fn node_certificate(data: &Layout) -> Result<Option<String>> {
    Ok(Membership::read(data)?.map(|own| own.certificates.node))
}

/// What a further server needs of the first. `node` is the name that its node would have.
pub async fn fetch_keys(server: &Server, token: &TokenFlags, node: Option<&str>) -> Result<Files> {
    #[derive(Deserialize)]
    struct Answer {
        files: Files,
    }
    let token = token.read()?.context("--join needs --token or --token-file")?;
    let asked = json!({"name": node.unwrap_or_default()});
    let (_, Answer { files }) = server.present(&token, "/coracle/keys", &asked, Clock::system()).await?;
    Ok(files)
}
