//! Subresources: the general verbs, and those that only pods have.

use bytes::Bytes;
use futures::stream::BoxStream;
use http::Method;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{AttachParams, AttachedProcess, LogParams};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::{ApplyOptions, DeleteOptions, Error, Object, Patch, ResourceClient, Result};

/// The verbs of a subresource whose replies are of type `T`.
///
/// ```no_run
/// # async fn example(clientset: coracle_client::Clientset) -> coracle_client::Result<()> {
/// let three = coracle_client::Patch::Merge(serde_json::json!({"spec": {"replicas": 3}}));
/// clientset.apps_v1().deployments("default").scale().patch("web", &three).await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct SubresourceClient<T>(pub(crate) ResourceClient<T>);

impl<T: Object> SubresourceClient<T> {
    /// Replaces the subresource of the object that `value` names.
    pub async fn update(&self, value: &T) -> Result<T> {
        self.0.update(value).await
    }
}

impl<T: DeserializeOwned> SubresourceClient<T> {
    /// Reads the subresource of the object `name`.
    pub async fn get(&self, name: &str) -> Result<T> {
        self.0.collection.named(Method::GET, name).json().await
    }

    /// Posts `body` to it, as when asking for a service account's `token`.
    pub async fn create(&self, name: &str, body: &impl Serialize) -> Result<T> {
        self.0.collection.named(Method::POST, name).json_body(body).json().await
    }

    /// Changes part of it.
    pub async fn patch(&self, name: &str, patch: &Patch) -> Result<T> {
        patch.attach(self.0.collection.named(Method::PATCH, name)).json().await
    }

    /// Makes these fields of it so, by server-side apply.
    pub async fn apply(&self, name: &str, fields: &impl Serialize, options: &ApplyOptions) -> Result<T> {
        self.0.collection.apply(name, options, serde_json::to_vec(fields)).json().await
    }
}

impl ResourceClient<Pod> {
    /// Assigns `pod` to a node. It is a conflict if the pod has one, or if its name now has another uid.
    pub async fn bind(&self, pod: &Pod, node: &str) -> Result<()> {
        let name = pod.metadata.name.as_deref().unwrap_or_default();
        let binding = json!({
            "apiVersion": "v1",
            "kind": "Binding",
            "metadata": {"name": name, "uid": pod.metadata.uid},
            "target": {"kind": "Node", "name": node},
        });
        let bindings = self.subresource::<()>("binding").0.collection;
        let request = bindings.request(Method::POST, pod.metadata.namespace.as_deref(), Some(name));
        request.json_body(&binding).bytes().await.map(drop)
    }

    /// Deletes a pod if its disruption budgets allow. If they do not, the error's code is 429.
    pub async fn evict(&self, name: &str, options: &DeleteOptions) -> Result<()> {
        let eviction = json!({
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": name},
            "deleteOptions": options.to_json(self.collection.dry_run),
        });
        let evictions = self.subresource::<()>("eviction").0.collection;
        evictions.named(Method::POST, name).json_body(&eviction).bytes().await.map(drop)
    }

    /// Streams a container's log.
    pub async fn logs(&self, name: &str, options: &LogParams) -> Result<BoxStream<'static, Result<Bytes>>> {
        (self.subresource::<()>("log").0.collection.named(Method::GET, name))
            .header("accept", "application/json, */*")
            .optional("container", options.container.as_ref())
            .optional("follow", options.follow.then_some(true))
            .optional("previous", options.previous.then_some(true))
            .optional("timestamps", options.timestamps.then_some(true))
            .optional("limitBytes", options.limit_bytes)
            .optional("sinceSeconds", options.since_seconds)
            .optional("sinceTime", options.since_time)
            .optional("tailLines", options.tail_lines)
            .stream()
            .await
    }

    /// Runs a command in a container, over a WebSocket.
    pub async fn exec(&self, name: &str, command: &[&str], options: &AttachParams) -> Result<AttachedProcess> {
        let collection = &self.collection;
        collection.path(None, Some(name))?;
        let pods = kube::Api::<Pod>::namespaced(collection.rest.kube_client(), &collection.namespace);
        let starting = pods.exec(name, command.iter().copied(), options);
        match collection.timeout.or(collection.rest.0.timeout) {
            Some(limit) => Ok(tokio::time::timeout(limit, starting).await.map_err(|_| Error::Timeout(limit))??),
            None => Ok(starting.await?),
        }
    }
}
