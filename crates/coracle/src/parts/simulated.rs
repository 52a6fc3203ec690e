//! Simulated nodes.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Args;
use coracle_api::placement::{SIMULATED, SIMULATED_RANGE};
use coracle_api::{name, quantity};
use coracle_apiserver::ApiServer;
use coracle_client::{Clientset, Config, DeleteOptions, ListOptions};
use coracle_testing::{NodeShape, SimulatedNodes, Timings};
use coracle_tls::Identity;
use ipnet::Ipv4Net;
use jiff::SignedDuration;
use tokio::task::JoinSet;

use super::{Api, Part};
use crate::terms::Terms;

type Pair = (String, String);

#[derive(Args)]
#[group(id = "simulated")]
pub struct Flags {
    /// Add this many nodes that run nothing, and only say that their pods do
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u32).range(..=50_000))]
    simulated_nodes: Option<u32>,
    /// What each of them offers [default: cpu=4,memory=16Gi,ephemeral-storage=100Gi,pods=110]
    #[arg(long, value_name = "NAME=QUANTITY,...", value_delimiter = ',', value_parser = resource, requires = "simulated_nodes")]
    simulated_resources: Vec<Pair>,
    /// Their labels
    #[arg(long, value_name = "KEY=VALUE,...", value_delimiter = ',', value_parser = label, requires = "simulated_nodes")]
    simulated_labels: Vec<Pair>,
    /// The zones at which they take turns
    #[arg(long, value_name = "ZONE,...", value_delimiter = ',', value_parser = label_value, requires = "simulated_nodes")]
    simulated_zones: Vec<String>,
    /// How long their pods take to start
    #[arg(long, value_name = "TIME", default_value = "0s", value_parser = time, requires = "simulated_nodes")]
    simulated_startup: Duration,
    /// How long their pods take to stop
    #[arg(long, value_name = "TIME", default_value = "0s", value_parser = time, requires = "simulated_nodes")]
    simulated_shutdown: Duration,
    /// How long a Job's pod runs on them before it succeeds
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = time, requires = "simulated_nodes")]
    simulated_job_time: Duration,
}

fn time(text: &str) -> Result<Duration, String> {
    crate::cli::duration(text, 0).map(SignedDuration::unsigned_abs)
}

fn pair(text: &str) -> Result<(String, &str), String> {
    let (key, value) = text.trim().split_once('=').ok_or("expected a name, then = and a value")?;
    name::qualified_name(key).map(|()| (key.into(), value)).map_err(|problem| problem.to_string())
}

fn label_value(text: &str) -> Result<String, String> {
    name::label_value(text.trim()).map(|()| text.trim().into()).map_err(|problem| problem.to_string())
}

fn label(text: &str) -> Result<Pair, String> {
    let (key, value) = pair(text)?;
    Ok((key, label_value(value)?))
}

fn resource(text: &str) -> Result<Pair, String> {
    let (name, amount) = pair(text)?;
    let amount = quantity::canonical(amount).ok().filter(|amount| !amount.starts_with('-'));
    Ok((name, amount.ok_or("expected a quantity such as 8 or 32Gi")?.into()))
}

impl Flags {
    pub fn check(&self, terms: &Terms) -> Result<()> {
        let own = Ipv4Net::new(SIMULATED_RANGE.0, SIMULATED_RANGE.1)?;
        for (flag, range) in [("--pod-cidr", terms.pod_cidr), ("--service-cidr", terms.service_cidr)] {
            let overlaps = self.simulated_nodes > Some(0) && (own.contains(&range) || range.contains(&own));
            ensure!(!overlaps, "{flag} {range} overlaps {own}, where the pods of simulated nodes get their addresses");
        }
        Ok(())
    }
}

/// One client speaks for all of the nodes, which no role is made for.
pub fn client(server: &ApiServer) -> Result<Clientset> {
    let server = server.acting_as(Identity::new("coracle:simulated-nodes", &[Identity::MASTERS]));
    Ok(Clientset::new(Config::in_memory(server).user_agent("simulated-node"))?)
}

/// Returns when all have registered. That comes before the scheduler's start, which must not find stale ones.
pub async fn start(
    flags: &Flags,
    client: Clientset,
    api: &Api,
    grace: SignedDuration,
    has_node: bool,
) -> Result<Option<Part>> {
    let Some(count) = flags.simulated_nodes else {
        // Where there are several servers, another may simulate them.
        if api.candidate.is_none() {
            let all = ListOptions::default().labels(SIMULATED);
            if let Err(error) = client.core_v1().nodes().delete_collection(&DeleteOptions::default(), &all).await {
                tracing::warn!("the simulated nodes of an earlier start were not removed: {error}");
            }
        }
        return Ok(None);
    };
    let timings = Timings::default().heartbeat(grace.unsigned_abs() / 5).job(flags.simulated_job_time);
    let timings = timings.startup(flags.simulated_startup).shutdown(flags.simulated_shutdown);
    let nodes = SimulatedNodes::start(&client, &api.informers, api.clock, timings).await?;
    if has_node {
        nodes.expect_real_node();
    }
    let shape = flags
        .simulated_resources
        .iter()
        .fold(NodeShape::default(), |shape, (name, amount)| shape.resource(name, amount));
    let shape = flags.simulated_labels.iter().fold(shape, |shape, (key, value)| shape.label(key, value));
    nodes
        .populate(count as usize, &shape, &flags.simulated_zones)
        .await
        .context("cannot register the simulated nodes")?;
    let keep = async move {
        let _nodes = nodes;
        std::future::pending().await
    };
    Ok(Some(("simulated nodes", JoinSet::from_iter([keep]))))
}
