//! Asks every context of the kubeconfig for its version and its number of nodes, many at a time.

use std::time::Duration;

use coracle_client::{ClusterPool, ListOptions};
use futures::StreamExt;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let pool = ClusterPool::from_kubeconfig(|config| config.timeout(Duration::from_secs(5)))?;
    let report = async |name: String| match describe(&pool, &name).await {
        Ok(description) => println!("{name}: {description}"),
        Err(error) => eprintln!("{name}: {error}"),
    };
    futures::stream::iter(pool.names()).for_each_concurrent(32, report).await;
    Ok(())
}

async fn describe(pool: &ClusterPool, name: &str) -> coracle_client::Result<String> {
    let clientset = pool.get(name)?;
    let version = clientset.discovery().server_version().await?.git_version;
    let nodes = clientset.core_v1().nodes().metadata().list(&ListOptions::default()).await?;
    Ok(format!("{version}, nodes: {}", nodes.items.len()))
}
