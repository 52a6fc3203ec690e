//! Measures a cluster at upstream's stated limit: 30 Deployments that put 30 pods on each of 5,000 simulated nodes.

use std::cell::Cell;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use coracle_client::RestClient;
use http::Method;
use serde_json::{Value, json};
use tokio::task::JoinSet;

use crate::requests::{DEPLOYMENTS, PODS};
use crate::scheduling::deployment;
use crate::server::{Server, peak_memory};

const COUNT: usize = 30;
const PATIENCE: Duration = Duration::from_secs(900);

#[derive(clap::Args)]
pub struct Options {
    /// A release build
    #[arg(default_value = "target/release/coracle")]
    coracle: PathBuf,
    /// The sizes to measure, one after the other
    #[arg(long, value_delimiter = ',', default_value = "500,5000")]
    nodes: Vec<u32>,
}

#[tokio::main(flavor = "current_thread")]
pub async fn run(options: &Options) -> Result<()> {
    for &nodes in &options.nodes {
        let (began, is_done) = (Instant::now(), Cell::new(false));
        let server = Server::with_flags(&options.coracle, &[format!("--simulated-nodes={nodes}")])?;
        let ready = began.elapsed();
        let fill = async { fill(&server.client, nodes, began).await.inspect(|_| is_done.set(true)) };
        let (time, mut calls) = tokio::try_join!(fill, probe(&server.client, &is_done))?;
        calls.sort();
        let (pods, peak) = (nodes * COUNT as u32, peak_memory(server.pid())?);
        let lost: Value =
            server.client.get("/api/v1/events").param("fieldSelector", "reason=NodeNotReady").json().await?;
        println!(
            "{nodes} nodes ready in {ready:.1?}, {pods} pods available in {time:.1?} and {peak:.0} MiB: {:.0?} and {:.1} KiB \
             each; 99% of {} calls within {:.0?}; {} nodes lost",
            time / pods,
            peak * 1024.0 / f64::from(pods),
            calls.len(),
            calls[calls.len() * 99 / 100],
            lost["items"].as_array().map_or(0, Vec::len),
        );
    }
    Ok(())
}

async fn fill(client: &RestClient, replicas: u32, began: Instant) -> Result<Duration> {
    for number in 0..COUNT {
        let body = deployment((number, replicas), |_| json!({})).to_string();
        client.request(Method::POST, DEPLOYMENTS).body("application/json", body).bytes().await?;
    }
    loop {
        let list: Value = client.get(DEPLOYMENTS).json().await?;
        let all = list["items"].as_array().into_iter().flatten();
        let available: u64 = all.filter_map(|each| each["status"]["availableReplicas"].as_u64()).sum();
        if available == u64::from(replicas) * COUNT as u64 {
            return Ok(began.elapsed());
        }
        ensure!(began.elapsed() < PATIENCE, "only {available} pods are available after {PATIENCE:?}");
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
}

/// Creates, reads and deletes a pod ten times a second, however long that takes, and returns each call's time.
async fn probe(client: &RestClient, is_done: &Cell<bool>) -> Result<Vec<Duration>> {
    let (mut rounds, mut ticks) = (JoinSet::new(), tokio::time::interval(Duration::from_millis(100)));
    while !is_done.get() {
        let name = format!("probe-{}", rounds.len());
        // No scheduler takes it, so it goes at once.
        let spec = json!({"schedulerName": "none", "containers": [{"name": "main", "image": "none"}]});
        let (own, object) = (format!("{PODS}/{name}"), json!({"metadata": {"name": name}, "spec": spec}));
        let calls = [
            client.request(Method::POST, PODS).json_body(&object),
            client.get(&own),
            client.request(Method::DELETE, &own),
        ];
        rounds.spawn(async {
            let mut times = Vec::new();
            for call in calls {
                let began = Instant::now();
                times.push(call.bytes().await.map(|_| began.elapsed()));
            }
            times
        });
        ticks.tick().await;
    }
    Ok(rounds.join_all().await.into_iter().flatten().collect::<Result<_, _>>()?)
}
