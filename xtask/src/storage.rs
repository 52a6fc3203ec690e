//! Measures what the API server's history and lists cost, on servers that it starts itself.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use http::Method;
use serde_json::json;

use crate::server::{Server, memory};

const MAPS: &str = "/api/v1/namespaces/default/configmaps";
const MIB: f64 = (1 << 20) as f64;
const WRITERS: usize = 50;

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
            let body = json!({"data": {"n": n.to_string()}}).to_string();
            let request = server.client.request(Method::PATCH, format!("{MAPS}/m{}", n % 100));
            request.body("application/merge-patch+json", body).bytes()
        };
        let updates = stream::iter(round * 50_000..(round + 1) * 50_000).map(patch).buffered(WRITERS);
        updates.try_for_each(async |_| Ok(())).await?;
        let (memory, disk) = (memory(server.pid())?, size(server.folder.path())? as f64 / MIB);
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
    let create = |n| {
        let map = json!({"metadata": {"name": format!("m{n}")}, "data": {"pad": "x".repeat(1024)}});
        server.client.request(Method::POST, MAPS).json_body(&map).bytes()
    };
    Ok(stream::iter(numbers).map(create).buffer_unordered(WRITERS).try_for_each(async |_| Ok(())).await?)
}

fn size(path: &Path) -> Result<u64> {
    if path.is_dir() { fs::read_dir(path)?.map(|entry| size(&entry?.path())).sum() } else { Ok(path.metadata()?.len()) }
}
