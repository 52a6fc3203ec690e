//! One node: its start, its cost when idle, and real containers.

use std::time::{Duration, Instant};

use anyhow::Result;
use coracle_client::RestClient;
use serde_json::json;
use tokio::time::sleep;

use super::Figures;
use crate::cluster::{Cluster, Nodes, System};
use crate::requests::{DEPLOYMENTS, PATIENCE, PODS, count, follow, is_rolled_out, merge, post, until, web, web_pod};
use crate::usage::{RUNTIME, Usage, median};

const IMAGES: [&str; 2] = ["hello:v1", "hello:v2"];
const SETTLING: Duration = Duration::from_secs(15);
const IDLE: Duration = Duration::from_secs(30);
const SINGLE_PODS: usize = 9;
const REPLICAS: usize = 30;

pub async fn measure(system: System) -> Result<Figures> {
    let cluster = Cluster::start(system, Nodes::Real).await?;
    let client = &cluster.client;
    sleep(SETTLING).await;
    let before = cluster.usage()?;
    sleep(IDLE).await;
    let (idle, idle_runtime) = (cluster.usage()?, Usage::of(RUNTIME)?);

    cluster.import_all(&IMAGES)?;
    // An image's first container is not timed.
    for (number, image) in IMAGES.into_iter().enumerate() {
        start_pod(client, format!("first-{number}"), image).await?;
    }
    let mut starts = Vec::new();
    for number in 0..SINGLE_PODS {
        starts.push(start_pod(client, format!("single-{number}"), IMAGES[0]).await?);
    }

    let began = Instant::now();
    let created = post(client, DEPLOYMENTS, &web(REPLICAS, IMAGES[0])).await?;
    follow(client, DEPLOYMENTS, &created, is_rolled_out).await?;
    let (available, began) = (began.elapsed(), Instant::now());
    let patched = merge(client, format!("{DEPLOYMENTS}/web"), &web(REPLICAS, IMAGES[1])).json().await?;
    follow(client, DEPLOYMENTS, &patched, is_rolled_out).await?;
    let updated = began.elapsed();

    let pods = IMAGES.len() + SINGLE_PODS + REPLICAS;
    until("the old pods to go", PATIENCE, async || Ok(count(client, PODS, |_| true).await? == pods)).await?;
    sleep(SETTLING).await;
    let (busy, busy_runtime) = (cluster.usage()?, Usage::of(RUNTIME)?);
    Ok(vec![
        ("start to Ready node, s", cluster.startup.as_secs_f64()),
        ("idle memory, MiB", idle.memory),
        ("  with containerd, MiB", idle.memory + idle_runtime.memory),
        ("idle CPU, % of a core", idle.cpu_since(&before) / IDLE.as_secs_f64() * 100.0),
        ("idle disk writes, KiB/min", (idle.written - before.written) / 1024.0 / IDLE.as_secs_f64() * 60.0),
        ("pod create to Running, s", median(starts)),
        ("30 replicas available, s", available.as_secs_f64()),
        ("rolling update of 30, s", updated.as_secs_f64()),
        ("memory with 41 running pods, MiB", busy.memory),
        ("  with containerd and its shims, MiB", busy.memory + busy_runtime.memory),
    ])
}

/// The seconds until it runs.
async fn start_pod(client: &RestClient, name: String, image: &str) -> Result<f64> {
    let began = Instant::now();
    let created = post(client, PODS, &json!({"metadata": {"name": name}, "spec": web_pod(image)})).await?;
    follow(client, PODS, &created, |pod| pod["status"]["phase"] == "Running").await?;
    Ok(began.elapsed().as_secs_f64())
}
