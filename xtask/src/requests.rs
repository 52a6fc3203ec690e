//! The requests and waits that benchmarks share.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use coracle_client::{Request, RestClient};
use futures::{StreamExt, TryStreamExt, stream};
use http::Method;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

pub const DEPLOYMENTS: &str = "/apis/apps/v1/namespaces/default/deployments";
pub const MAPS: &str = "/api/v1/namespaces/default/configmaps";
pub const NODES: &str = "/api/v1/nodes";
pub const PODS: &str = "/api/v1/namespaces/default/pods";
pub const WRITERS: usize = 50;
/// For anything that should simply happen.
pub const PATIENCE: Duration = Duration::from_secs(300);

pub async fn post(client: &RestClient, path: &str, object: &Value) -> Result<Value> {
    Ok(client.request(Method::POST, path).json_body(object).json().await?)
}

pub async fn post_all(client: &RestClient, path: &str, objects: impl Iterator<Item = Value>) -> Result<()> {
    let requests = stream::iter(objects).map(|object| client.request(Method::POST, path).json_body(&object).bytes());
    Ok(requests.buffer_unordered(WRITERS).try_for_each(async |_| Ok(())).await?)
}

pub fn merge(client: &RestClient, path: String, patch: &Value) -> Request {
    client.request(Method::PATCH, path).body("application/merge-patch+json", patch.to_string())
}

pub fn items(list: &Value) -> &[Value] {
    list["items"].as_array().map_or(&[], Vec::as_slice)
}

pub fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap_or_default()
}

pub fn version(object: &Value) -> Result<u64> {
    Ok(object["metadata"]["resourceVersion"].as_str().context("no resourceVersion")?.parse()?)
}

pub async fn count(client: &RestClient, path: &str, holds: impl Fn(&Value) -> bool) -> Result<usize> {
    Ok(items(&client.get(path).json().await?).iter().filter(|item| holds(item)).count())
}

pub async fn all_are_bound(client: &RestClient) -> Result<bool> {
    let unbound = client.get(PODS).param("fieldSelector", "spec.nodeName=").param("limit", 1);
    Ok(items(&unbound.json().await?).is_empty())
}

/// A node that exists only as an object.
pub fn node(number: u32) -> Value {
    let (name, room) = (format!("n{number}"), json!({"cpu": "32", "memory": "128Gi", "pods": "110"}));
    json!({
        "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name}},
        "status": {"capacity": room, "allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]},
    })
}

/// A new node is tainted until a controller has seen that it is ready.
pub async fn until_untainted(client: &RestClient) -> Result<()> {
    let is_tainted = |node: &Value| node["spec"].get("taints").is_some();
    until("nodes without taints", PATIENCE, async || Ok(count(client, NODES, is_tainted).await? == 0)).await
}

/// It asks now and then, since watching every pod would take a good part of the machine from the server.
pub async fn until(what: &str, patience: Duration, is_done: impl AsyncFn() -> Result<bool>) -> Result<()> {
    let began = Instant::now();
    while !is_done().await? {
        ensure!(began.elapsed() < patience, "waited {patience:?} for {what}");
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    Ok(())
}

/// Watches a list, and shows each event's object to `is_done` until that says so.
pub async fn watch<T: DeserializeOwned>(list: Request, mut is_done: impl FnMut(T) -> bool) -> Result<()> {
    #[derive(serde::Deserialize)]
    struct Event<T> {
        object: T,
    }

    let (mut chunks, mut pending) = (list.param("watch", 1).stream().await?, Vec::new());
    loop {
        pending.extend_from_slice(&chunks.try_next().await?.context("the watch ended")?);
        let whole = pending.iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1);
        for event in serde_json::Deserializer::from_slice(&pending[..whole]).into_iter::<Event<T>>() {
            if is_done(event?.object) {
                return Ok(());
            }
        }
        pending.drain(..whole);
    }
}

/// Watches one object of the list at `path`, from the version that was just written.
pub async fn follow(client: &RestClient, path: &str, written: &Value, is_done: fn(Value) -> bool) -> Result<()> {
    let own = client.get(path).param("fieldSelector", format!("metadata.name={}", name(written)));
    let watch = tokio::time::timeout(PATIENCE, watch(own.param("resourceVersion", version(written)?), is_done));
    watch.await.with_context(|| format!("waited {PATIENCE:?} for {path}/{}", name(written)))?
}

pub fn is_rolled_out(deployment: Value) -> bool {
    let (status, wanted) = (&deployment["status"], &deployment["spec"]["replicas"]);
    wanted.is_number()
        && status["observedGeneration"] == deployment["metadata"]["generation"]
        && ["replicas", "updatedReplicas", "availableReplicas"].iter().all(|count| status[count] == *wanted)
}

/// A pod that runs an image of `examples/make-image`.
pub fn web_pod(image: &str) -> Value {
    json!({"terminationGracePeriodSeconds": 1, "containers": [{"name": "main", "image": image}]})
}

/// The Deployment `web`, of such pods.
pub fn web(replicas: usize, image: &str) -> Value {
    let labels = json!({"app": "web"});
    let template = json!({"metadata": {"labels": labels}, "spec": web_pod(image)});
    json!({
        "metadata": {"name": "web"},
        "spec": {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template},
    })
}
