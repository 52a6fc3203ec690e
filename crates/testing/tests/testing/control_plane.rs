//! Whole stories, each on a cluster of its own.

use std::time::Duration;

use coracle_client::{Clientset, DeleteOptions, ListOptions, Patch};
use coracle_testing::{NodeShape, TestCluster};
use serde_json::json;

use crate::story::with_nodes;
use crate::yaml;

/// On a paused clock, this returns only when nothing else has anything to do for that long.
async fn settle() {
    tokio::time::sleep(Duration::from_secs(120)).await;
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
    let cluster = with_nodes(seed, &["one"]).await;
    let client = cluster.client();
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
    [first, second, third].concat()
}

#[tokio::test(start_paused = true)]
async fn a_deployment_is_served_healed_rolled_out_and_collected_the_same_way_for_the_same_seed() {
    let once = life_of_a_deployment(1).await;
    assert_eq!(once, life_of_a_deployment(1).await);
    assert_ne!(once, life_of_a_deployment(2).await);
}

/// Each pod's node, and whether the pod is ready and not deleted.
async fn placements(client: &Clientset) -> Vec<(String, bool)> {
    let pods = client.core_v1().pods("default").list(&ListOptions::default()).await.unwrap().into_iter();
    let mut placements = Vec::from_iter(pods.map(|pod| {
        let serves = coracle_api::pod::is_ready(&pod) && pod.metadata.deletion_timestamp.is_none();
        (pod.spec.unwrap().node_name.unwrap_or_default(), serves)
    }));
    placements.sort();
    placements
}

#[tokio::test(start_paused = true)]
async fn the_pods_of_a_lost_node_move_unless_every_node_is_lost() {
    let cluster = with_nodes(1, &["a"]).await;
    let nodes = cluster.nodes();
    let client = cluster.client();
    let pod = "{tolerations: [{operator: Exists, effect: NoExecute, tolerationSeconds: 0}], containers: [{name: c, image: i}]}";
    let set =
        format!("{{metadata: {{name: web}}, spec: {{template: {{metadata: {{labels: {{app: web}}}}, spec: {pod}}}}}}}");
    client.core_v1().replication_controllers("default").create(&yaml(&set)).await.unwrap();
    settle().await;
    nodes.add("b", &NodeShape::default()).await.unwrap();
    let on = |node: &str, serves| (node.to_owned(), serves);

    nodes.set_in_touch("a", false);
    tokio::time::sleep(Duration::from_secs(9)).await;
    nodes.set_in_touch("b", false);
    settle().await;
    assert_eq!(placements(client).await, [on("a", false)]);

    nodes.set_in_touch("b", true);
    settle().await;
    assert_eq!(placements(client).await, [on("a", false), on("b", true)]);
    nodes.remove("a").await.unwrap();
    settle().await;
    assert_eq!(placements(client).await, [on("b", true)]);
}

#[tokio::test(start_paused = true)]
async fn an_owner_in_another_namespace_keeps_nothing_and_an_event_says_so() {
    let cluster = TestCluster::start().await;
    let core = cluster.client().core_v1();
    let owner = core.config_maps("kube-public").create(&yaml("metadata: {name: owner}")).await.unwrap();
    settle().await;
    let reference = format!("{{apiVersion: v1, kind: ConfigMap, name: owner, uid: {}}}", owner.metadata.uid.unwrap());
    let dependent = format!("metadata: {{name: dependent, ownerReferences: [{reference}]}}");
    core.config_maps("default").create(&yaml(&dependent)).await.unwrap();
    settle().await;
    assert_eq!(core.config_maps("default").try_get("dependent").await.unwrap(), None);
    let events = core.events("default").list(&ListOptions::default()).await.unwrap();
    let reasons: Vec<_> = events.into_iter().filter_map(|event| event.reason).collect();
    assert_eq!(reasons, ["OwnerRefInvalidNamespace"]);
}
