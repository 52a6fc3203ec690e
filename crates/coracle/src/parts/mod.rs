//! The components beside the API server, each with its flags and its identity.

pub mod controllers;
mod leadership;
pub mod network;
pub mod node;
pub mod scheduler;
pub mod simulated;
mod storage;

use std::net::Ipv4Addr;
use std::sync::Arc;

use anyhow::Result;
use clap::ValueEnum;
use coracle_ambient::{Clock, Random};
use coracle_client::{Clientset, Config, InformerFactory};
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::cli::Machine;
use crate::terms::Terms;

/// A running component, by the name that its failure is reported under.
pub type Part = (&'static str, JoinSet<()>);

/// What `--disable` can name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Optional {
    Scheduler,
    Controllers,
    Proxy,
    Dns,
    Ingress,
    LoadBalancer,
    NetworkPolicy,
    PodNetwork,
    Storage,
    Metrics,
}

/// Gives a client that has at least the rights of a user, under the name of an agent.
type Connect = Box<dyn Fn(&str, &str) -> coracle_client::Result<Clientset> + Send + Sync>;

/// What every component is started with.
pub struct Api {
    /// The name under which this process stands for election, where others may run the same parts.
    pub candidate: Option<String>,
    /// Whether it has won one, and has started that part.
    pub has_led: watch::Sender<bool>,
    pub clock: Clock,
    pub random: Random,
    /// Shared, so that each object is decoded once. Its pods are [lightened](coracle_api::pod::lighten).
    pub informers: InformerFactory,
    connect: Connect,
}

impl Api {
    /// Each component gets the identity that `config` gives for its user.
    pub fn new(
        candidate: Option<String>,
        config: impl Fn(&str) -> Config + Send + Sync + 'static,
    ) -> Result<Arc<Self>> {
        let connect = move |user: &str, agent: &str| Clientset::new(config(user).user_agent(agent));
        Ok(Self::of(candidate, &connect(coracle_controllers::MANAGER, "coracle")?, Box::new(connect)))
    }

    /// All components share one identity.
    pub fn over(client: Clientset, candidate: String) -> Arc<Self> {
        Self::of(Some(candidate), &client.clone(), Box::new(move |_, _| Ok(client.clone())))
    }

    fn of(candidate: Option<String>, reader: &Clientset, connect: Connect) -> Arc<Self> {
        let (clock, random) = (Clock::system(), Random::system());
        let informers = InformerFactory::new(reader).transform(coracle_api::pod::lighten);
        Arc::new(Self { candidate, has_led: watch::Sender::new(false), clock, random, informers, connect })
    }

    /// `agent` names the client as a field manager.
    pub fn client(&self, user: &str, agent: &str) -> coracle_client::Result<Clientset> {
        (self.connect)(user, agent)
    }
}

/// What the node and the parts beside it are started with.
pub struct Wiring {
    pub api: Arc<Api>,
    /// Whether this process is also an API server, whose flags hold for the cluster.
    pub is_server: bool,
    pub machine: Machine,
    pub terms: Terms,
    /// Where others reach this host.
    pub address: watch::Receiver<Ipv4Addr>,
}
