//! Measures what 200 definitions of 100 KB cost: the time until all are established, memory, and a restart.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;
use coracle_client::{Config, RestClient};
use futures::{StreamExt, TryStreamExt, stream};
use http::Method;
use serde_json::{Value, json};

use crate::requests::watch;
use crate::server::{Server, memory};

const DEFINITIONS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
const COUNT: usize = 200;
const WRITERS: usize = 4;
/// For the garbage collector to list the new kinds, and for allocators to give back what they can.
const REST: Duration = Duration::from_secs(45);

#[derive(clap::Args)]
pub struct Options {
    /// A release build
    #[arg(default_value = "target/release/coracle")]
    coracle: PathBuf,
    /// Measures this cluster instead, which keeps the definitions
    #[arg(long, requires = "pid")]
    kubeconfig: Option<PathBuf>,
    /// The processes of that cluster's control plane
    #[arg(long, num_args = 1..)]
    pid: Vec<u32>,
}

#[tokio::main(flavor = "current_thread")]
pub async fn run(options: &Options) -> Result<()> {
    if let Some(file) = &options.kubeconfig {
        let config = Config::from_kubeconfig_files(std::slice::from_ref(file), None)?;
        return measure(&RestClient::new(config.no_rate_limit())?, &options.pid).await;
    }
    let mut server = Server::start(&options.coracle)?;
    let before = restart_time(&mut server)?;
    measure(&server.client, &[server.pid()]).await?;
    println!("restart, median of 5: {before:.0?} without them, {:.0?} with them", restart_time(&mut server)?);
    Ok(())
}

fn restart_time(server: &mut Server) -> Result<Duration> {
    let mut times = (0..5).map(|_| server.restart()).collect::<Result<Vec<_>>>()?;
    times.sort();
    Ok(times[2])
}

/// Each kind is then used once, so that nothing that is put off until then goes uncounted.
async fn measure(client: &RestClient, pids: &[u32]) -> Result<()> {
    let used = || pids.iter().map(|&pid| memory(pid)).sum::<Result<f64>>();
    let bodies = Vec::from_iter((0..COUNT).map(|number| definition(number).to_string()));
    tokio::time::sleep(REST / 3).await;
    let (idle, began) = (used()?, Instant::now());
    let create =
        |body: &String| client.request(Method::POST, DEFINITIONS).body("application/json", body.clone()).bytes();
    let created = stream::iter(&bodies).map(create).buffered(WRITERS).try_collect::<Vec<_>>();
    tokio::try_join!(established(client), async { Ok(created.await?) })?;
    println!("{COUNT} definitions of {} KB established in {:.2?}", bodies[0].len() / 1000, began.elapsed());

    for number in 0..COUNT {
        let (group, kind) = names(number);
        let object =
            json!({"apiVersion": format!("{group}/v1"), "kind": kind, "metadata": {"name": "one"}, "spec": {}});
        let path = format!("/apis/{group}/v1/{}s", kind.to_lowercase());
        client.request(Method::POST, path).json_body(&object).bytes().await?;
    }
    tokio::time::sleep(REST).await;
    println!("memory added, with one object of each: {:.0} MiB", used()? - idle);
    Ok(())
}

async fn established(client: &RestClient) -> Result<()> {
    let mut seen = BTreeSet::new();
    let are_all = |Definition { metadata, status }| {
        let mut conditions = status["conditions"].as_array().into_iter().flatten();
        if conditions.any(|it| it["type"] == "Established" && it["status"] == "True") {
            seen.insert(metadata["name"].to_string());
        }
        seen.len() == COUNT
    };
    watch(client.get(DEFINITIONS), are_all).await
}

#[derive(serde::Deserialize)]
struct Definition {
    metadata: Value,
    status: Value,
}

/// Ten groups of twenty kinds, as a cloud provider's operator has them.
fn names(number: usize) -> (String, String) {
    (format!("g{}.bench.example.com", number % 10), format!("Kind{number}"))
}

/// 440 described fields, in 40 objects.
fn definition(number: usize) -> Value {
    let field = |index: usize| {
        let mut schema = match index % 4 {
            0 => json!({"type": "string", "maxLength": 253, "pattern": "^[a-z][-a-z0-9]*$"}),
            1 => json!({"type": "integer", "format": "int32", "minimum": 0, "default": 1}),
            2 => json!({"type": "array", "items": {"type": "string", "enum": ["Always", "Never"]}}),
            _ => json!({"type": "object", "additionalProperties": {"type": "string"}}),
        };
        schema["description"] =
            format!("Field {index} of kind {number}. {}", "It says what is to be done. ".repeat(5)).into();
        (format!("field{index}"), schema)
    };
    let object = |properties: Value| json!({"type": "object", "properties": properties});
    let parts = (0..40).map(|index| (format!("part{index}"), object((0..11).map(field).collect())));
    let schema = object(json!({"spec": object(parts.collect())}));
    let (group, kind) = names(number);
    let plural = format!("{}s", kind.to_lowercase());
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}")},
        "spec": {
            "group": group,
            "scope": "Cluster",
            "names": {"plural": plural, "kind": kind},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}}],
        },
    })
}
