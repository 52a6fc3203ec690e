//! The controllers that span all kinds also cover those that are defined while they run.

use std::time::Duration;

use coracle_client::{DeleteOptions, DynamicObject, GroupVersionResource, ResourceClient};
use k8s_openapi::api::core::v1::{ConfigMap, Namespace, ResourceQuota};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;

use crate::story::{Story, settle};
use crate::yaml;

const DEFINITION: &str = "
metadata: {name: widgets.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {plural: widgets, kind: Widget}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]";

async fn start() -> Story {
    let story = Story::with_nodes(&[]).await;
    story.add::<CustomResourceDefinition>(DEFINITION).await;
    settle().await;
    story
}

fn widgets(story: &Story, namespace: &str) -> ResourceClient<DynamicObject> {
    story.client.dynamic(&GroupVersionResource::new("example.com", "v1", "widgets"), namespace)
}

fn widget(metadata: &str) -> DynamicObject {
    yaml(&format!("{{apiVersion: example.com/v1, kind: Widget, metadata: {{{metadata}}}}}"))
}

#[tokio::test(start_paused = true)]
async fn what_a_custom_object_owns_is_collected_with_it_and_with_its_definition() {
    let story = start().await;
    for name in ["first", "second"] {
        let uid = widgets(&story, "default").create(&widget(&format!("name: {name}"))).await.unwrap().metadata.uid;
        let owner = format!("{{apiVersion: example.com/v1, kind: Widget, name: {name}, uid: {}}}", uid.unwrap());
        story.add::<ConfigMap>(&format!("metadata: {{name: {name}, ownerReferences: [{owner}]}}")).await;
    }
    widgets(&story, "default").delete("first", &DeleteOptions::default()).await.unwrap();
    settle().await;
    assert!(story.get::<ConfigMap>("first").await.is_null() && story.get::<ConfigMap>("second").await.is_object());
    story.delete::<CustomResourceDefinition>("widgets.example.com").await;
    assert!(story.get::<ConfigMap>("second").await.is_null());
}

#[tokio::test(start_paused = true)]
async fn a_namespace_takes_its_custom_objects_with_it() {
    let story = start().await;
    story.add::<Namespace>("metadata: {name: team}").await;
    widgets(&story, "team").create(&widget("name: a")).await.unwrap();
    story.delete::<Namespace>("team").await;
    assert!(story.get::<Namespace>("team").await.is_null());
    assert!(widgets(&story, "team").try_get("a").await.unwrap().is_none());
}

#[tokio::test(start_paused = true)]
async fn a_quota_counts_custom_objects() {
    let story = start().await;
    story.add::<ResourceQuota>("{metadata: {name: q}, spec: {hard: {count/widgets.example.com: '1'}}}").await;
    settle().await;
    let widgets = widgets(&story, "default");
    widgets.create(&widget("name: a")).await.unwrap();
    assert!(widgets.create(&widget("name: b")).await.unwrap_err().to_string().contains("exceeded quota"));
    widgets.delete("a", &DeleteOptions::default()).await.unwrap();
    settle().await;
    widgets.create(&widget("name: b")).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_namespace_leaves_no_object_of_a_kind_that_was_defined_a_moment_ago() {
    let (story, moment) = (Story::with_nodes(&[]).await, Duration::from_millis(5));
    story.add::<Namespace>("metadata: {name: team}").await;
    settle().await;
    for definition in [&DEFINITION.replace("idget", "heel"), DEFINITION] {
        story.add::<CustomResourceDefinition>(definition).await;
        tokio::time::sleep(moment).await;
    }
    widgets(&story, "team").create(&widget("name: a")).await.unwrap();
    story.delete::<Namespace>("team").await;
    assert!(story.get::<Namespace>("team").await.is_null());
    assert!(widgets(&story, "team").try_get("a").await.unwrap().is_none());
}
