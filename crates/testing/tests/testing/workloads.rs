//! Workloads, budgets and endpoints, while others write beside their controllers.

use coracle_client::{DeleteOptions, Object};
use coracle_testing::Fate;
use k8s_openapi::api::apps::v1::{ControllerRevision, DaemonSet, Deployment, ReplicaSet, StatefulSet};
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{Endpoints, Pod, ReplicationController, ResourceQuota, Service};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use serde_json::{Value, json};

use crate::story::{Story, TEMPLATE, condition, name, settle};
use crate::yaml;

const SELECTOR: &str = "selector: {matchLabels: {app: web}}";

fn web(spec: &str) -> String {
    format!("{{metadata: {{name: web}}, spec: {{{spec}}}}}")
}

#[tokio::test(start_paused = true)]
async fn a_workload_keeps_the_conditions_of_others_and_follows_its_scale() {
    async fn check<K: Object<DynamicType = ()>>(spec: &str, scales: bool) {
        let story = Story::with_nodes(&["a"]).await;
        story.add::<K>(&web(spec)).await;
        settle().await;
        story.merge::<K>("web", "status", "status: {conditions: [{type: Audited, status: 'True'}]}").await;
        if scales {
            story.merge::<K>("web", "scale", "spec: {replicas: 2}").await;
        }
        story.delete::<Pod>(name(&story.list::<Pod>().await[0])).await;
        assert_eq!(condition(&story.get::<K>("web").await, "Audited")["status"], "True", "{}", K::kind(&()));
        assert_eq!(story.list::<Pod>().await.len(), 1 + usize::from(scales));
        if scales {
            let scale = story.client.typed::<K>("default").scale().get("web").await.unwrap();
            assert_eq!(json!(scale.status), json!({"replicas": 2, "selector": "app=web"}));
        }
    }
    let spec = format!("{SELECTOR}, {TEMPLATE}");
    check::<Deployment>(&spec, true).await;
    check::<ReplicaSet>(&spec, true).await;
    check::<StatefulSet>(&spec, true).await;
    check::<ReplicationController>(TEMPLATE, true).await;
    check::<DaemonSet>(&spec, false).await;
    check::<Job>(&TEMPLATE.replace("spec: {", "spec: {restartPolicy: Never, "), false).await;
}

async fn set_image(story: &Story, image: &str) {
    let patch = format!("spec: {{template: {{spec: {{containers: [{{name: c, image: {image}}}]}}}}}}");
    story.merge::<DaemonSet>("web", "", &patch).await;
    settle().await;
}

#[tokio::test(start_paused = true)]
async fn a_daemon_set_rolls_back_without_touching_the_pods_that_it_had_not_reached() {
    let fate = |pod: &Pod| if json!(pod.spec)["containers"][0]["image"] == "bad" { Fate::Stall } else { Fate::Serve };
    let story = Story::with_fate(&["a", "b"], fate).await;
    story.add::<DaemonSet>(&web(&format!("{SELECTOR}, {TEMPLATE}"))).await;
    settle().await;
    let before = story.list::<Pod>().await;
    set_image(&story, "bad").await;
    set_image(&story, "one").await;
    let after = story.list::<Pod>().await;
    assert_eq!((after.len(), after.iter().filter(|pod| before.contains(pod)).count()), (2, 1));

    // Upstream's clients find the present revision by comparing its data with the template.
    let mut revisions = story.list::<ControllerRevision>().await;
    revisions.sort_by_key(|revision| revision["revision"].as_i64());
    let mut template = story.get::<DaemonSet>("web").await["spec"]["template"].take();
    template["$patch"] = "replace".into();
    assert_eq!(json!([revisions[1]["revision"], revisions[1]["data"]]), json!([3, {"spec": {"template": template}}]));
    let hash = |object: &Value| object["metadata"]["labels"]["controller-revision-hash"].clone();
    assert!(after.iter().all(|pod| hash(pod) == hash(&revisions[1])));
}

#[tokio::test(start_paused = true)]
async fn a_revision_that_someone_else_adds_takes_its_place_in_the_history() {
    let story = Story::with_nodes(&["a"]).await;
    story.add::<DaemonSet>(&web(&format!("{SELECTOR}, {TEMPLATE}"))).await;
    settle().await;
    let first = story.list::<ControllerRevision>().await.remove(0);
    let labels = json!({"app": "web", "controller-revision-hash": "copy"});
    let metadata = json!({"name": "copy", "labels": labels, "ownerReferences": first["metadata"]["ownerReferences"]});
    let copy = json!({"metadata": metadata, "data": first["data"], "revision": 2});
    story.add::<ControllerRevision>(&copy.to_string()).await;
    settle().await;
    story.delete::<ControllerRevision>(name(&first)).await;
    set_image(&story, "two").await;
    let numbers = story.list::<ControllerRevision>().await.into_iter().map(|it| it["revision"].clone());
    assert_eq!(Vec::from_iter(numbers), [2, 3]);
}

#[tokio::test(start_paused = true)]
async fn a_budget_blocks_an_eviction_until_it_is_changed() {
    let story = Story::with_nodes(&["a"]).await;
    story.add::<PodDisruptionBudget>(&web(&format!("{SELECTOR}, minAvailable: 3"))).await;
    story.add::<ReplicaSet>(&web(&format!("{SELECTOR}, {TEMPLATE}, replicas: 3"))).await;
    let evict = async || {
        settle().await;
        let pod = story.list::<Pod>().await.remove(0);
        story.client.core_v1().pods("default").evict(name(&pod), &DeleteOptions::default()).await
    };
    assert!(evict().await.unwrap_err().has_cause("DisruptionBudget"));
    story.merge::<PodDisruptionBudget>("web", "", "spec: {minAvailable: 1%}").await;
    evict().await.unwrap();
    story.merge::<PodDisruptionBudget>("web", "", "spec: {minAvailable: null, maxUnavailable: 0}").await;
    assert!(evict().await.unwrap_err().has_cause("DisruptionBudget"));

    // The youngest pod's age is well within the time for which an eviction is remembered.
    let pod =
        story.list::<Pod>().await.into_iter().max_by_key(|it| it["metadata"]["creationTimestamp"].to_string()).unwrap();
    let disrupted = json!({name(&pod): pod["metadata"]["creationTimestamp"]});
    story.merge::<PodDisruptionBudget>("web", "status", &format!("status: {{disruptedPods: {disrupted}}}")).await;
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    assert_eq!(story.get::<PodDisruptionBudget>("web").await["status"]["disruptedPods"], disrupted);
    story.delete::<PodDisruptionBudget>("web").await;
    evict().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_quotas_status_can_be_written_and_returns_to_its_spec() {
    let story = Story::with_nodes(&[]).await;
    story.add::<ResourceQuota>(&web("hard: {cpu: 500m}")).await;
    let written =
        story.merge::<ResourceQuota>("web", "status", "{spec: {hard: {cpu: 3}}, status: {hard: {cpu: 2}}}").await;
    assert_eq!([&written["spec"]["hard"]["cpu"], &written["status"]["hard"]["cpu"]], ["500m", "2"]);
    settle().await;
    assert_eq!(
        story.get::<ResourceQuota>("web").await["status"],
        yaml::<Value>("{hard: {cpu: 500m}, used: {cpu: '0'}}")
    );
}

/// Each slice of the Service `web`, as its ports and the number of its endpoints.
async fn slices(story: &Story) -> Value {
    let mut all = story.list::<EndpointSlice>().await;
    all.retain(|slice| slice["metadata"]["labels"]["kubernetes.io/service-name"] == "web");
    let outline = |slice: &Value| {
        let ports = slice["ports"]
            .as_array()
            .into_iter()
            .flatten()
            .map(|it| format!("{}/{}", it["port"], it["protocol"].as_str().unwrap()));
        json!([Vec::from_iter(ports), slice["endpoints"].as_array().map_or(0, Vec::len)])
    };
    all.iter().map(outline).collect()
}

#[tokio::test(start_paused = true)]
async fn slices_come_back_when_deleted_and_go_with_their_service() {
    let story = Story::with_nodes(&["a"]).await;
    story
        .add::<Service>(&web("selector: {app: web}, ports: [{name: a, port: 80}, {name: b, port: 80, protocol: UDP}]"))
        .await;
    settle().await;
    assert_eq!(slices(&story).await, json!([[[], 0]]));
    story.add::<ReplicaSet>(&web(&format!("{SELECTOR}, {TEMPLATE}, replicas: 2"))).await;
    settle().await;
    story.delete::<EndpointSlice>(name(story.list::<EndpointSlice>().await.last().unwrap())).await;
    assert_eq!(slices(&story).await, json!([[["80/TCP", "80/UDP"], 2]]));

    story.merge::<Service>("web", "", "spec: {ports: [{name: a, port: 80}]}").await;
    settle().await;
    assert_eq!(slices(&story).await, json!([[["80/TCP"], 2]]));
    story.delete::<Service>("web").await;
    assert_eq!((slices(&story).await, story.get::<Endpoints>("web").await), (json!([]), Value::Null));
}

#[tokio::test(start_paused = true)]
async fn endpoints_written_by_hand_are_mirrored_until_they_go() {
    let story = Story::with_nodes(&[]).await;
    let subsets = |addresses| format!("subsets: [{{addresses: {addresses}, ports: [{{port: 80}}]}}]");
    story.add::<Service>(&web("ports: [{port: 80}]")).await;
    story.add::<Endpoints>(&format!("{{metadata: {{name: web}}, {}}}", subsets("[{ip: 10.1.2.3}]"))).await;
    settle().await;
    assert_eq!(slices(&story).await, json!([[["80/TCP"], 1]]));
    story.merge::<Endpoints>("web", "", &subsets("[{ip: 10.1.2.3}, {ip: 10.2.3.4}]")).await;
    settle().await;
    assert_eq!(slices(&story).await, json!([[["80/TCP"], 2]]));
    story.delete::<Endpoints>("web").await;
    assert_eq!(slices(&story).await, json!([]));
}
