//! Measures how soon a `TestCluster` is ready, and the memory of a hundred at once.

use std::time::Instant;

use anyhow::Result;
use coracle_testing::TestCluster;

use crate::server::peak_memory;

const COUNT: usize = 100;

/// One thread, as in `#[tokio::test]`.
#[tokio::main(flavor = "current_thread")]
pub async fn run() -> Result<()> {
    let (mut clusters, mut times) = (Vec::new(), Vec::new());
    for _ in 0..COUNT {
        let began = Instant::now();
        clusters.push(TestCluster::start().await);
        times.push(began.elapsed());
        // So that no cluster is charged with what the one before it had left to do.
        tokio::time::sleep(began.elapsed() * 2).await;
    }
    let first = times[0];
    times.sort();
    let peak = peak_memory(std::process::id())?;
    println!("ready: first {first:.1?}, median {:.1?}; {} at once: {peak:.0} MiB", times[COUNT / 2], clusters.len());
    Ok(())
}
