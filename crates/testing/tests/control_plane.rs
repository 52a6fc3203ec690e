//! The API server, controllers and scheduler together on a paused clock, with a node that the test plays.

#![cfg(test)]

use std::time::Duration;

use coracle_client::{Clientset, Clock, DeleteOptions, InformerFactory, Key, ListOptions, Patch, WorkQueue};
use coracle_testing::TestCluster;
use k8s_openapi::api::core::v1::Pod;
use serde::de::DeserializeOwned;
use serde_json::json;

fn yaml<T: DeserializeOwned>(text: &str) -> T {
    serde_json::from_value(coracle_api::yaml::parse(text.as_bytes()).unwrap().value).unwrap()
}

/// On a paused clock, this returns only when nothing else has anything to do for that long.
async fn settle() {
    tokio::time::sleep(Duration::from_secs(120)).await;
}

/// Makes each pod that is bound to it ready after a second, and removes each that is deleted.
async fn play_node(client: Clientset) {
    let node = "{metadata: {name: one}, status: {allocatable: {cpu: '2', memory: 1Gi, pods: '10'}, conditions: [{type: Ready, status: 'True'}]}}";
    client.core_v1().nodes().create(&yaml(node)).await.unwrap();
    let (informer, queue) =
        (InformerFactory::new(&client).fields("spec.nodeName=one").informer::<Pod>(), WorkQueue::new());
    let changed = queue.clone();
    let _subscription = informer.subscribe(move |event| changed.add(Key::of(&**event.object())));
    let mut started = 0;
    while let Some(key) = queue.next().await {
        tokio::time::sleep(Duration::from_secs(1)).await;
        let Some(pod) = informer.lister().get(&key) else { continue };
        let (pods, name) =
            (client.core_v1().pods(pod.metadata.namespace.as_ref().unwrap()), pod.metadata.name.as_ref().unwrap());
        if pod.metadata.deletion_timestamp.is_some() {
            pods.delete(name, &DeleteOptions::default().grace_period(0)).await.unwrap();
        } else if !coracle_api::pod::is_ready(&pod) {
            started += 1;
            let ready = json!({"type": "Ready", "status": "True", "lastTransitionTime": "2030-01-01T00:00:00Z"});
            let status = json!({"phase": "Running", "podIP": format!("10.244.0.{started}"), "conditions": [ready]});
            pods.status().patch(name, &Patch::Merge(json!({"status": status}))).await.unwrap();
        }
    }
}

/// The Service's ready endpoints, each as its pod's name and image.
async fn backends(client: &Clientset) -> Vec<(String, String)> {
    let slices = client.discovery_v1().endpoint_slices("team").list(&ListOptions::default()).await.unwrap();
    let mut backends = Vec::new();
    for endpoint in slices.items.into_iter().flat_map(|slice| slice.endpoints) {
        assert_eq!(endpoint.conditions.unwrap().ready, Some(true));
        let name = endpoint.target_ref.unwrap().name.unwrap();
        let mut spec = client.core_v1().pods("team").get(&name).await.unwrap().spec.unwrap();
        backends.push((name, spec.containers.remove(0).image.unwrap()));
    }
    backends
}

/// Takes a Deployment through its life, and returns every backend that it had.
async fn life_of_a_deployment(seed: u64) -> Vec<(String, String)> {
    let clock = Clock::starting_at("2030-01-01T00:00:00Z".parse().unwrap());
    let cluster = TestCluster::builder().seed(seed).clock(clock).start().await;
    let client = cluster.client();
    let node = tokio::spawn(play_node(client.clone()));
    let (core, deployments) = (client.core_v1(), client.apps_v1().deployments("team"));
    let template = "{metadata: {labels: {app: web}}, spec: {containers: [{name: web, image: 'web:1'}]}}";
    let deployment = format!(
        "{{metadata: {{name: web}}, spec: {{replicas: 3, selector: {{matchLabels: {{app: web}}}}, template: {template}}}}}"
    );
    core.namespaces().create(&yaml("metadata: {name: team}")).await.unwrap();
    deployments.create(&yaml(&deployment)).await.unwrap();
    core.services("team")
        .create(&yaml("{metadata: {name: web}, spec: {selector: {app: web}, ports: [{port: 80}]}}"))
        .await
        .unwrap();
    settle().await;
    let first = backends(client).await;
    assert_eq!(first.len(), 3);

    core.pods("team").delete(&first[0].0, &DeleteOptions::default()).await.unwrap();
    settle().await;
    let second = backends(client).await;
    assert_eq!((second.len(), second.contains(&first[0])), (3, false));

    let image = json!({"spec": {"template": {"spec": {"containers": [{"name": "web", "image": "web:2"}]}}}});
    deployments.patch("web", &Patch::Merge(image)).await.unwrap();
    settle().await;
    let third = backends(client).await;
    assert_eq!(third.iter().map(|(_, image)| image).collect::<Vec<_>>(), ["web:2"; 3]);

    deployments.delete("web", &DeleteOptions::default()).await.unwrap();
    settle().await;
    assert!(client.apps_v1().replica_sets("team").list(&ListOptions::default()).await.unwrap().items.is_empty());
    assert!(core.pods("team").list(&ListOptions::default()).await.unwrap().items.is_empty());

    core.namespaces().delete("team", &DeleteOptions::default()).await.unwrap();
    settle().await;
    assert!(core.namespaces().get("team").await.unwrap_err().is_not_found());
    assert!(core.services("team").get("web").await.unwrap_err().is_not_found());
    assert!(!node.is_finished());
    node.abort();
    [first, second, third].concat()
}

#[tokio::test(start_paused = true)]
async fn a_deployment_is_served_healed_rolled_out_and_collected_the_same_way_for_the_same_seed() {
    let once = life_of_a_deployment(1).await;
    assert_eq!(once, life_of_a_deployment(1).await);
    assert_ne!(once, life_of_a_deployment(2).await);
}
