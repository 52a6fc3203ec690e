//! Measures how fast pods are created and bound, when plain and when each has anti-affinity or spread constraints.

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::requests::{DEPLOYMENTS, NODES, PODS, all_are_bound, count, items, node, post_all, until, until_untainted};
use crate::server::{Server, memory};

const HOST: &str = "kubernetes.io/hostname";
const ZONE: &str = "topology.kubernetes.io/zone";
const SETS: &str = "/apis/apps/v1/namespaces/default/replicasets";
/// The nodes renew no lease, and would soon count as lost.
const PATIENCE: Duration = Duration::from_secs(45);

#[derive(clap::Args)]
pub struct Options {
    /// A release build
    #[arg(default_value = "target/release/coracle")]
    coracle: PathBuf,
    #[arg(long, default_value_t = 200, value_parser = clap::value_parser!(u32).range(6..))]
    nodes: u32,
    /// They belong to Deployments that each have half as many as there are nodes
    #[arg(long, default_value_t = 5000)]
    pods: u32,
}

/// What the pods of the Deployment that a selector selects ask for.
type Rules = fn(Value) -> Value;

const CASES: [(&str, Rules); 3] = [
    ("plain", |_| json!({})),
    ("anti-affinity", |selector| {
        let terms = json!([{"labelSelector": selector, "topologyKey": HOST}]);
        json!({"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}})
    }),
    ("spread", |selector| {
        let over = |key| json!({"labelSelector": selector, "topologyKey": key, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"});
        json!({"topologySpreadConstraints": [over(ZONE), over(HOST)]})
    }),
];

#[tokio::main(flavor = "current_thread")]
pub async fn run(options: &Options) -> Result<()> {
    let mut rates = Vec::new();
    for (name, rules) in CASES {
        let server = Server::start(&options.coracle)?;
        post_all(&server.client, NODES, (0..options.nodes).map(node_in_zone)).await?;
        until_untainted(&server.client).await?;

        let size = options.nodes / 2;
        let sizes = (0..options.pods).step_by(size as usize).map(|first| size.min(options.pods - first));
        let began = Instant::now();
        post_all(&server.client, DEPLOYMENTS, sizes.clone().enumerate().map(|it| deployment(it, rules))).await?;
        let is_full = |set: &Value| set["status"]["replicas"] == set["spec"]["replicas"];
        until("every pod", PATIENCE, async || Ok(count(&server.client, SETS, is_full).await? == sizes.len())).await?;
        until("every pod to be bound", PATIENCE, async || all_are_bound(&server.client).await).await?;
        let rate = f64::from(options.pods) / began.elapsed().as_secs_f64();
        rates.push(rate);
        println!("{name:>14}: {rate:6.0} pods/s, {:.2} of plain, {:.0} MiB", rate / rates[0], memory(server.pid())?);
        verify(items(&server.client.get(PODS).json().await?), options, name != CASES[0].0)?;
    }
    ensure!(rates.iter().all(|rate| *rate >= rates[0] / 3.0), "pods with rules are below a third of the plain rate");
    Ok(())
}

fn node_in_zone(number: u32) -> Value {
    let mut node = node(number);
    node["metadata"]["labels"][ZONE] = format!("z{}", number % 3).into();
    node
}

pub fn deployment((number, replicas): (usize, u32), rules: Rules) -> Value {
    let labels = json!({"app": format!("d{number}")});
    let selector = json!({"matchLabels": labels});
    let mut spec = rules(selector.clone());
    spec["containers"] =
        json!([{"name": "c", "image": "pause", "resources": {"requests": {"cpu": "100m", "memory": "64Mi"}}}]);
    json!({
        "metadata": {"name": labels["app"]},
        "spec": {"replicas": replicas, "selector": selector, "template": {"metadata": {"labels": labels}, "spec": spec}},
    })
}

/// Both kinds of rule leave at most one pod of a Deployment on each node.
fn verify(pods: &[Value], options: &Options, has_rules: bool) -> Result<()> {
    ensure!(pods.len() == options.pods as usize, "there are {} pods", pods.len());
    let mut places = BTreeMap::<_, HashSet<_>>::new();
    for pod in pods {
        let node = pod["spec"]["nodeName"].as_str().context("a pod is not bound")?;
        let is_alone = places.entry(pod["metadata"]["labels"]["app"].as_str()).or_default().insert(node);
        ensure!(is_alone || !has_rules, "two pods of one Deployment are on {node}");
    }
    Ok(())
}
