//! Replaces a Deployment's pods at a steady rate, behind a Service, and measures whether the server grows.

mod trend;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use coracle_client::RestClient;
use http::Method;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::{Instant, MissedTickBehavior};

use self::trend::Trend;
use crate::cluster::{Cluster, Nodes, System};
use crate::host::{Hosts, Job};
use crate::requests::{DEPLOYMENTS, PODS, follow, is_rolled_out, items, name, post, version, web};
use crate::usage::{RUNTIME, Usage, size};

const EVENTS: &str = "/api/v1/namespaces/default/events";
const IMAGE: &str = "hello:v1";
const POD_SECONDS: usize = 10;
const PODS_PER_NODE: usize = 110;
/// How long the server keeps an event.
const EVENT_MINUTES: u16 = 60;
/// How much longer its history and its recorders' memory take to fill.
const SETTLING_MINUTES: usize = 10;

/// What is read each minute, and whether the run fails if that grows.
const COLUMNS: [(&str, bool); 6] = [
    ("memory, MiB", true),
    ("data directory, MiB", true),
    ("its database, MiB", false),
    ("containerd and shims, MiB", false),
    ("open files", false),
    ("events", false),
];

#[derive(clap::Args, Deserialize, Serialize)]
#[group(id = "churn")]
pub struct Options {
    /// A release build
    #[arg(default_value = "target/release/coracle")]
    coracle: PathBuf,
    /// For a verdict, it must be 19 more than events are kept for
    #[arg(long, default_value_t = 90, value_parser = clap::value_parser!(u16).range(1..))]
    minutes: u16,
    /// Delete events at this age, so that a shorter run has a verdict. The server does so after an hour
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..i64::from(EVENT_MINUTES)))]
    event_minutes: Option<u16>,
    /// The pods that are replaced each second. Ten times as many exist
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..=50))]
    rate: u8,
    /// Use this many simulated nodes, and no containers
    #[arg(long)]
    simulated_nodes: Option<u32>,
}

impl Options {
    fn replicas(&self) -> usize {
        usize::from(self.rate) * POD_SECONDS
    }
}

pub fn run(options: Options) -> Result<()> {
    let room = options.simulated_nodes.unwrap_or(1) as usize * PODS_PER_NODE;
    ensure!(2 * options.replicas() <= room, "--rate {} needs more nodes: see --simulated-nodes", options.rate);
    let status = Hosts::prepare(Some(&options.coracle), &[])?.command(&Job::Churn(options))?.status()?;
    ensure!(status.success(), "the churn failed");
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
pub async fn on_host(options: &Options) -> Result<()> {
    let nodes = options.simulated_nodes.map_or(Nodes::Real, Nodes::Simulated);
    let cluster = Cluster::start(System::Coracle, nodes).await?;
    let (client, folder) = (&cluster.client, cluster.server.as_ref().context("no server")?.folder.path());
    if nodes == Nodes::Real {
        cluster.import_all(&[IMAGE])?;
    }
    let service = json!({"metadata": {"name": "web"}, "spec": {"selector": {"app": "web"}, "ports": [{"port": 8080}]}});
    post(client, "/api/v1/namespaces/default/services", &service).await?;
    let created = post(client, DEPLOYMENTS, &web(options.replicas(), IMAGE)).await?;
    follow(client, DEPLOYMENTS, &created, is_rolled_out).await?;

    println!("minute  pods replaced  {}", COLUMNS.map(|(title, _)| title).join("  "));
    let (began, mut rows, mut versions) = (Instant::now(), Vec::new(), Vec::new());
    for minute in 1..=options.minutes {
        let replaced = replace_pods(client, options, began + Duration::from_mins(minute.into())).await?;
        let first: Value = client.get(EVENTS).param("limit", 1).json().await?;
        let row = read(&cluster, folder, &first)?;
        let cells = row.iter().zip(COLUMNS).map(|(value, (title, _))| format!("  {value:0$.1}", title.len()));
        println!("{minute:6}  {replaced:13}{}", String::from_iter(cells));
        // A server that has stopped starting pods would be level too.
        ensure!(replaced > 0, "no pod was replaced for a minute");
        rows.push(row);
        versions.push(version(&first)?);
        if let Some(&old) = options.event_minutes.and_then(|age| versions.iter().nth_back(age.into())) {
            delete_events(client, old).await?;
        }
    }
    judge(&rows, usize::from(options.event_minutes.unwrap_or(EVENT_MINUTES)) + SETTLING_MINUTES)
}

/// Deletes the oldest running pods each second, and none while the cluster is behind. Returns how many that were.
async fn replace_pods(client: &RestClient, options: &Options, end: Instant) -> Result<usize> {
    let (mut seconds, mut replaced) = (tokio::time::interval(Duration::from_secs(1)), 0);
    seconds.set_missed_tick_behavior(MissedTickBehavior::Skip);
    while tokio::time::timeout_at(end, seconds.tick()).await.is_ok() && Instant::now() < end {
        let list: Value = client.get(PODS).json().await?;
        let runs = |pod: &&Value| pod["status"]["phase"] == "Running" && pod["metadata"]["deletionTimestamp"].is_null();
        let mut running = Vec::from_iter(items(&list).iter().filter(runs));
        if items(&list).len() - running.len() < options.replicas() / 2 {
            running.sort_by_key(|pod| pod["metadata"]["creationTimestamp"].as_str());
            for pod in running.iter().take(options.rate.into()) {
                client.request(Method::DELETE, format!("{PODS}/{}", name(pod))).bytes().await?;
                replaced += 1;
            }
        }
    }
    Ok(replaced)
}

/// Deletes those that were last written at this revision or before.
async fn delete_events(client: &RestClient, revision: u64) -> Result<()> {
    let names = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";
    for event in items(&client.get(EVENTS).header("accept", names).json().await?) {
        if version(event)? <= revision {
            client.request(Method::DELETE, format!("{EVENTS}/{}", name(event))).bytes().await?;
        }
    }
    Ok(())
}

/// A value for each column. `events` is the first page of a list.
fn read(cluster: &Cluster, folder: &Path, events: &Value) -> Result<[f64; COLUMNS.len()]> {
    let usage = cluster.usage()?;
    let events = items(events).len() as f64 + events["metadata"]["remainingItemCount"].as_f64().unwrap_or(0.0);
    let (whole, database) = (size(folder)?, size(&folder.join("server"))?);
    Ok([usage.memory, whole, database, Usage::of(RUNTIME)?.memory, usage.open_files as f64, events])
}

/// Only the minutes after `filling` count, since until then the server is meant to grow.
fn judge(rows: &[[f64; COLUMNS.len()]], filling: usize) -> Result<()> {
    let has_verdict = rows.len() >= filling + trend::LEAST_READINGS;
    let first = if has_verdict { filling } else { 0 };
    let mut growing = Vec::new();
    println!("\nFrom minute {} on, the median of the first third and of the last:", first + 1);
    for (column, (title, is_judged)) in COLUMNS.into_iter().enumerate() {
        let trend = Trend::of(&Vec::from_iter(rows[first..].iter().map(|row| row[column])));
        let word = if trend.grows() { "grows" } else { "level" };
        let word = if has_verdict { word } else { "" };
        println!("{title:>26}: {:8.1} {:8.1}  {:+9.1} an hour  {word}", trend.early, trend.late, trend.hourly);
        growing.extend((is_judged && trend.grows()).then_some(title));
    }
    if has_verdict {
        ensure!(growing.is_empty(), "not level: {}", growing.join("; "));
        println!("Memory and the data directory are level.");
    } else {
        let needed = filling + trend::LEAST_READINGS;
        println!("No verdict: events and history still pile up. Run for {needed} minutes, or see --event-minutes.");
    }
    Ok(())
}
