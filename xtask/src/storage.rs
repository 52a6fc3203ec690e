//! Measures what the API server's history and lists cost, on servers that it starts itself.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::json;

use crate::requests::{MAPS, WRITERS, merge, post_all};
use crate::server::{Server, memory};
use crate::usage::size;

#[derive(clap::Args)]
pub struct Options {
    /// A release build
    #[arg(default_value = "target/release/coracle")]
    coracle: PathBuf,
}

#[tokio::main(flavor = "current_thread")]
pub async fn run(options: &Options) -> Result<()> {
    history(&options.coracle).await?;
    lists(&options.coracle).await
}

/// 200,000 updates to 100 objects of 1 KiB.
async fn history(coracle: &Path) -> Result<()> {
    let server = Server::start(coracle)?;
    create(&server, 0..100).await?;
    let mut samples = Vec::new();
    for round in 0..4 {
        let patch = |n: usize| {
            merge(&server.client, format!("{MAPS}/m{}", n % 100), &json!({"data": {"n": n.to_string()}})).bytes()
        };
        let updates = stream::iter(round * 50_000..(round + 1) * 50_000).map(patch).buffered(WRITERS);
        updates.try_for_each(async |_| Ok(())).await?;
        let (memory, disk) = (memory(server.pid())?, size(server.folder.path())?);
        println!("after {:>6} updates: memory {memory:.1} MiB, data directory {disk:.1} MiB", (round + 1) * 50_000);
        samples.push((memory, disk));
    }
    ensure!(samples.iter().all(|&(_, disk)| disk < 64.0), "the data directory passed 64 MiB");
    ensure!(samples[3].0 < samples[1].0 * 1.1, "memory kept growing");
    Ok(())
}

/// Lists of 5,000 and of 50,000 objects of 1 KiB.
async fn lists(coracle: &Path) -> Result<()> {
    let mut costs = Vec::new();
    for count in [5_000, 50_000] {
        let server = Server::start(coracle)?;
        let idle = memory(server.pid())?;
        create(&server, 0..count).await?;
        let mut times = Vec::new();
        for _ in 0..11 {
            let began = Instant::now();
            let chunks = server.client.get(MAPS).stream().await?;
            let bytes = chunks.try_fold(0, async |bytes, chunk| Ok(bytes + chunk.len())).await?;
            ensure!(bytes > count * 1024, "a list was cut short");
            times.push(began.elapsed());
        }
        times.sort();
        let (time, memory): (Duration, f64) = (times[times.len() / 2], memory(server.pid())? - idle);
        println!("{count:>6} objects: list {time:.1?}, memory above idle {memory:.1} MiB");
        costs.push([time.as_secs_f64(), memory]);
    }
    let [time, memory] = [0, 1].map(|figure| costs[1][figure] / costs[0][figure]);
    println!("ten times the objects: {time:.1} times the list time, {memory:.1} times the memory");
    ensure!(time <= 12.0 && memory <= 12.0, "the cost grows faster than the objects");
    Ok(())
}

async fn create(server: &Server, numbers: std::ops::Range<usize>) -> Result<()> {
    let map = |n| json!({"metadata": {"name": format!("m{n}")}, "data": {"pad": "x".repeat(1024)}});
    post_all(&server.client, MAPS, numbers.map(map)).await
}
