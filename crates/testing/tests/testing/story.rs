//! A cluster with simulated nodes, and a terse way to tell what happens in its namespace `default`.

use std::time::Duration;

use coracle_client::{Clientset, Clock, DeleteOptions, ListOptions, Object, Patch};
use coracle_testing::{Fate, NodeShape, TestCluster, Timings};
use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};

use crate::yaml;

pub const TEMPLATE: &str = "template: {metadata: {labels: {app: web}}, spec: {containers: [{name: c, image: one}]}}";

pub struct Story {
    pub client: Clientset,
    _cluster: TestCluster,
}

/// Pods take a second to start and to stop, so that there is a time in between.
pub fn unhurried() -> Timings {
    Timings::default().startup(Duration::from_secs(1)).shutdown(Duration::from_secs(1))
}

pub async fn with_nodes(seed: u64, names: &[&str]) -> TestCluster {
    let clock = Clock::starting_at("2030-01-01T00:00:00Z".parse().unwrap());
    let cluster = TestCluster::builder().seed(seed).clock(clock).nodes(0).timings(unhurried()).start().await;
    for name in names {
        cluster.nodes().add(name, &NodeShape::default()).await.unwrap();
    }
    cluster
}

pub async fn settle() {
    tokio::time::sleep(Duration::from_secs(40)).await;
}

/// `null` if there is none.
pub fn condition<'a>(object: &'a Value, type_: &str) -> &'a Value {
    let mut all = object["status"]["conditions"].as_array().into_iter().flatten();
    all.find(|condition| condition["type"] == type_).unwrap_or(&Value::Null)
}

pub fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap()
}

impl Story {
    pub async fn with_nodes(names: &[&str]) -> Self {
        Self::with_fate(names, |_| Fate::Serve).await
    }

    pub async fn with_fate(names: &[&str], fate: impl Fn(&Pod) -> Fate + Send + Sync + 'static) -> Self {
        let cluster = with_nodes(1, names).await;
        cluster.nodes().choose_fates(move |pod| Some(fate(pod)));
        Self { client: cluster.client().clone(), _cluster: cluster }
    }

    pub async fn add<K: Object<DynamicType = ()>>(&self, text: &str) {
        self.try_add::<K>(text).await.unwrap();
    }

    pub async fn try_add<K: Object<DynamicType = ()>>(&self, text: &str) -> coracle_client::Result<Value> {
        Ok(json!(self.client.typed::<K>("default").create(&yaml(text)).await?))
    }

    /// `part` is a subresource, or empty. Returns the answer.
    pub async fn merge<K: Object<DynamicType = ()>>(&self, name: &str, part: &str, patch: &str) -> Value {
        self.try_patch::<K>(name, part, Patch::Merge(yaml(patch))).await.unwrap()
    }

    pub async fn try_patch<K: Object<DynamicType = ()>>(
        &self,
        name: &str,
        part: &str,
        patch: Patch,
    ) -> coracle_client::Result<Value> {
        let objects = self.client.typed::<K>("default");
        match part {
            "" => Ok(json!(objects.patch(name, &patch).await?)),
            part => objects.subresource(part).patch(name, &patch).await,
        }
    }

    /// `null` if there is none.
    pub async fn get<K: Object<DynamicType = ()>>(&self, name: &str) -> Value {
        json!(self.client.typed::<K>("default").try_get(name).await.unwrap())
    }

    pub async fn list<K: Object<DynamicType = ()>>(&self) -> Vec<Value> {
        let list = self.client.typed::<K>("default").list(&ListOptions::default()).await.unwrap();
        list.items.iter().map(|item| json!(item)).collect()
    }

    pub async fn delete<K: Object<DynamicType = ()>>(&self, name: &str) {
        self.client.typed::<K>("default").delete(name, &DeleteOptions::default()).await.unwrap();
        settle().await;
    }

    pub async fn reasons(&self, name: &str) -> Vec<String> {
        let about = ListOptions::default().fields(format!("involvedObject.name={name}"));
        let events = self.client.core_v1().events("default").list(&about).await.unwrap();
        events.items.into_iter().filter_map(|event| event.reason).collect()
    }
}
