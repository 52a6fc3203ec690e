//! The control plane alone: its start, and the cost of watches, reads and writes.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use rustls::{ClientConnection, StreamOwned};
use serde_json::json;

use super::Figures;
use super::load::Load;
use crate::cluster::{ADDRESS, Cluster, Nodes, System};
use crate::requests::{DEPLOYMENTS, MAPS, merge, post, version, web};

const WATCHERS: u32 = 200;
const UPDATES: u32 = 250;

pub async fn measure(system: System) -> Result<Figures> {
    let cluster = Cluster::start(system, Nodes::None).await?;
    post(&cluster.client, DEPLOYMENTS, &web(0, "pause:1")).await?;
    let load = Load::authorize(&cluster).await?;
    let data = json!({"pad": "x".repeat(1024)});
    let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"generateName": "c-"}, "data": data});
    Ok(vec![
        ("start to usable control plane, s", cluster.startup.as_secs_f64()),
        ("server CPU per watch event, us", cpu_per_event(&cluster).await? * 1e6),
        ("GET Deployment, per s", load.rate(&format!("{DEPLOYMENTS}/web"), None)?),
        ("durable 1 KiB creates, per s", load.rate(MAPS, Some(&map))?),
    ])
}

/// In seconds. Every watcher has an update before the next is made, so that no two events share a send.
async fn cpu_per_event(cluster: &Cluster) -> Result<f64> {
    let map = json!({"metadata": {"name": "watched"}, "data": {"pad": "x".repeat(1024)}});
    let version = version(&post(&cluster.client, MAPS, &map).await?)?;
    let tls = Arc::new(cluster.config.tls()?);
    let mut watchers = (0..WATCHERS).map(|_| watcher(&tls, version)).collect::<Result<Vec<_>>>()?;
    let before = cluster.usage()?;
    for update in 0..UPDATES {
        let patch = json!({"data": {"n": update.to_string()}});
        merge(&cluster.client, format!("{MAPS}/watched"), &patch).bytes().await?;
        for watcher in &mut watchers {
            while !line(watcher)?.contains("MODIFIED") {}
        }
    }
    Ok(cluster.usage()?.cpu_since(&before) / f64::from(WATCHERS * UPDATES))
}

/// A watch on an HTTP/1.1 connection of its own.
fn watcher(tls: &Arc<rustls::ClientConfig>, version: u64) -> Result<impl BufRead + use<>> {
    let socket = TcpStream::connect(ADDRESS)?;
    socket.set_read_timeout(Some(Duration::from_secs(30)))?;
    let mut stream = StreamOwned::new(ClientConnection::new(tls.clone(), socket.peer_addr()?.ip().into())?, socket);
    let request = format!("GET {MAPS}?watch=1&resourceVersion={version} HTTP/1.1\r\nHost: {ADDRESS}\r\n\r\n");
    stream.write_all(request.as_bytes())?;
    let mut stream = BufReader::new(stream);
    let status = line(&mut stream)?;
    ensure!(status.contains(" 200 "), "a watch was refused: {status}");
    Ok(stream)
}

fn line(stream: &mut impl BufRead) -> Result<String> {
    let mut line = String::new();
    ensure!(stream.read_line(&mut line)? > 0, "a watch was closed");
    Ok(line)
}
