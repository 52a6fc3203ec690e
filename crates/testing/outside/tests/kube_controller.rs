//! A controller that is written for `kube` alone: it keeps a Secret beside each ConfigMap that asks for one.

use std::sync::Arc;
use std::time::Duration;

use coracle_testing::TestCluster;
use futures::StreamExt;
use k8s_openapi::api::apps::v1::{DaemonSet, Deployment, StatefulSet};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::api::{DeleteParams, Patch, PatchParams};
use kube::runtime::controller::{Action, Controller};
use kube::runtime::watcher;
use kube::{Api, Client, Resource, ResourceExt};
use serde_json::json;

async fn reconcile(map: Arc<ConfigMap>, client: Arc<Client>) -> kube::Result<Action> {
    let metadata = json!({"name": map.name_any(), "ownerReferences": [map.controller_owner_ref(&())]});
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": map.data});
    let secrets = Api::<Secret>::default_namespaced((*client).clone());
    secrets.patch(&map.name_any(), &PatchParams::apply("copier"), &Patch::Apply(secret)).await?;
    Ok(Action::await_change())
}

async fn run(client: Client) {
    Controller::new(Api::<ConfigMap>::default_namespaced(client.clone()), watcher::Config::default().labels("copy"))
        .owns(Api::<Secret>::default_namespaced(client.clone()), watcher::Config::default())
        .run(reconcile, |_, _, _| Action::requeue(Duration::from_secs(1)), Arc::new(client))
        .for_each(async |_| {})
        .await;
}

#[tokio::test(start_paused = true)]
async fn a_copy_is_made_restored_and_collected() -> Result<(), Box<dyn std::error::Error>> {
    let cluster = TestCluster::start().await;
    tokio::spawn(run(cluster.kube_client()));
    cluster
        .apply("{apiVersion: v1, kind: ConfigMap, metadata: {name: a, labels: {copy: 'yes'}}, data: {k: v}}")
        .await?;
    let first = cluster.wait::<Secret>("default", "a").until(|secret| json!(secret.data)["k"] == "dg==").await;

    Api::<Secret>::default_namespaced(cluster.kube_client()).delete("a", &DeleteParams::default()).await?;
    cluster.wait::<Secret>("default", "a").until(|secret| secret.uid() != first.uid()).await;

    Api::<ConfigMap>::default_namespaced(cluster.kube_client()).delete("a", &DeleteParams::default()).await?;
    cluster.wait::<Secret>("default", "a").until_gone().await;
    Ok(())
}

/// Versions of `k8s-openapi` disagree on which fields of these kinds are optional.
#[tokio::test(start_paused = true)]
async fn the_built_in_controllers_work_on_this_version_of_the_types() -> Result<(), Box<dyn std::error::Error>> {
    let cluster = TestCluster::builder().nodes(1).start().await;
    let head = "metadata: {name: a}, spec: {selector: {matchLabels: {app: a}}";
    let template = "template: {metadata: {labels: {app: a}}, spec: {containers: [{name: c, image: i}]}}";
    for kind in ["Deployment", "StatefulSet", "DaemonSet"] {
        cluster.apply(&format!("{{apiVersion: apps/v1, kind: {kind}, {head}, {template}}}}}")).await?;
    }
    cluster.apply(&format!("{{apiVersion: policy/v1, kind: PodDisruptionBudget, {head}, minAvailable: 1}}}}")).await?;

    cluster.wait::<Deployment>("default", "a").for_condition("Available").await;
    cluster.wait::<StatefulSet>("default", "a").until(|set| json!(set.status)["updatedReplicas"] == 1).await;
    cluster.wait::<DaemonSet>("default", "a").until(|set| json!(set.status)["numberAvailable"] == 1).await;
    cluster.wait::<PodDisruptionBudget>("default", "a").until(|it| json!(it.status)["disruptionsAllowed"] == 2).await;
    Ok(())
}
