//! One Deployment of 5,000 pods, on 200 nodes that renew their leases and run nothing.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use coracle_client::{Clock, RestClient};
use serde_json::{Value, json};

use super::Figures;
use super::load::Load;
use crate::cluster::{Cluster, Nodes, System};
use crate::requests::{
    DEPLOYMENTS, NODES, PATIENCE, PODS, all_are_bound, items, merge, name, node, post, post_all, until, until_untainted,
};
use crate::scheduling::deployment;
use crate::usage::median;

const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";
const NODE_COUNT: u32 = 200;
const POD_COUNT: u32 = 5000;
const RENEWAL: Duration = Duration::from_secs(10);

pub async fn measure(system: System) -> Result<Figures> {
    let cluster = Cluster::start(system, Nodes::None).await?;
    post_all(&cluster.client, NODES, (0..NODE_COUNT).map(node)).await?;
    post_all(&cluster.client, LEASES, (0..NODE_COUNT).map(lease)).await?;
    tokio::select! {
        figures = fill(&cluster) => figures,
        stopped = renew(&cluster.client) => stopped,
    }
}

async fn fill(cluster: &Cluster) -> Result<Figures> {
    let client = &cluster.client;
    until_untainted(client).await?;
    let began = Instant::now();
    let created = post(client, DEPLOYMENTS, &deployment((0, POD_COUNT), |_| json!({}))).await?;
    until("every pod to be bound", PATIENCE * 3, async || {
        let now: Value = client.get(format!("{DEPLOYMENTS}/{}", name(&created))).json().await?;
        Ok(now["status"]["replicas"] == POD_COUNT && all_are_bound(client).await?)
    })
    .await?;
    let rate = f64::from(POD_COUNT) / began.elapsed().as_secs_f64();
    tokio::time::sleep(Duration::from_secs(5)).await;
    let memory = cluster.usage()?.memory;

    let list = client.get(PODS).bytes().await?;
    let bound = items(&serde_json::from_slice(&list)?).iter().filter(|pod| pod["spec"]["nodeName"].is_string()).count();
    ensure!(bound == POD_COUNT as usize, "{bound} pods are bound");
    let load = Load::authorize(cluster).await?;
    let (times, sizes): (_, Vec<_>) = (0..5).map(|_| load.fetch(PODS)).collect::<Result<_>>()?;
    ensure!(sizes.iter().all(|&size| size > list.len() / 10 * 9), "a list was cut short");
    Ok(vec![
        ("pods created and bound, per s", rate),
        ("memory with 5,000 pods, MiB", memory),
        ("LIST of 5,000 pods, s", median(times)),
    ])
}

fn lease(number: u32) -> Value {
    let spec = json!({"leaseDurationSeconds": 40, "renewTime": format!("{:.6}", Clock::system().now())});
    json!({"metadata": {"name": name(&node(number))}, "spec": spec})
}

/// Returns only if a renewal fails.
async fn renew<T>(client: &RestClient) -> Result<T> {
    loop {
        for lease in (0..NODE_COUNT).map(lease) {
            merge(client, format!("{LEASES}/{}", name(&lease)), &lease).bytes().await?;
            tokio::time::sleep(RENEWAL / NODE_COUNT).await;
        }
    }
}
