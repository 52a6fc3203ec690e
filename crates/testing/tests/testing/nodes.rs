//! What simulated nodes say, and what they refuse to say.

use std::time::Duration;

use coracle_client::{DeleteOptions, Key, ListOptions, Patch, ResourceExt};
use coracle_testing::{Fate, NodeShape, TestCluster};
use k8s_openapi::api::core::v1::{Node, Pod};
use serde_json::{Value, json};

async fn create(cluster: &TestCluster, mut spec: Value) -> Key {
    spec["containers"] = json!([{"name": "main", "image": "any"}]);
    cluster
        .apply(json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"}, "spec": spec}).to_string())
        .await
        .unwrap();
    Key::new("default", "p")
}

async fn reaches(cluster: &TestCluster, pointer: &str, value: impl Into<Value>) -> Value {
    let value = value.into();
    json!(
        cluster
            .wait::<Pod>("default", "p")
            .until(|pod| json!(pod.status).pointer(pointer) == Some(&value))
            .await
            .status
    )
}

#[tokio::test(start_paused = true)]
async fn a_pod_turns_unready_crashes_and_finishes_when_told() {
    let cluster = TestCluster::start().await;
    let pod =
        create(&cluster, json!({"restartPolicy": "OnFailure", "initContainers": [{"name": "first", "image": "any"}]}))
            .await;
    let status = reaches(&cluster, "/containerStatuses/0/ready", true).await;
    assert_eq!(status["podIP"], "100.64.0.1");
    assert_eq!(status["initContainerStatuses"][0]["state"]["terminated"]["exitCode"], 0);

    assert!(cluster.nodes().befall(&pod, Fate::Stall));
    reaches(&cluster, "/containerStatuses/0/ready", false).await;
    assert!(cluster.nodes().crash(&pod));
    let status = reaches(&cluster, "/containerStatuses/0/restartCount", 1).await;
    assert_eq!(status["containerStatuses"][0]["lastState"]["terminated"]["exitCode"], 1);
    assert!(cluster.nodes().finish(&pod));
    reaches(&cluster, "/phase", "Succeeded").await;
    assert!(!cluster.nodes().crash(&pod));

    cluster.client().core_v1().pods("default").delete("p", &DeleteOptions::default()).await.unwrap();
    cluster.wait::<Pod>("default", "p").until_gone().await;
}

#[tokio::test(start_paused = true)]
async fn an_annotation_makes_a_pod_crash_with_the_back_off_of_a_real_node() {
    let cluster = TestCluster::start().await;
    create(&cluster, json!({})).await;
    reaches(&cluster, "/phase", "Running").await;
    let doom = Patch::Merge(json!({"metadata": {"annotations": {"coracle.dev/fate": "exit=3"}}}));
    cluster.client().core_v1().pods("default").patch("p", &doom).await.unwrap();
    tokio::time::sleep(Duration::from_secs(10 + 20 + 40 + 5)).await;
    let status = reaches(&cluster, "/containerStatuses/0/state/waiting/reason", "CrashLoopBackOff").await;
    assert_eq!(status["containerStatuses"][0]["restartCount"], 4);
}

#[tokio::test(start_paused = true)]
async fn a_readiness_gate_holds_a_pod_back() {
    let cluster = TestCluster::start().await;
    create(&cluster, json!({"readinessGates": [{"conditionType": "example.com/open"}]})).await;
    reaches(&cluster, "/containerStatuses/0/ready", true).await;
    let pods = cluster.client().core_v1().pods("default");
    assert!(!coracle_api::pod::is_ready(&pods.get("p").await.unwrap()));
    let open = json!({"status": {"conditions": [{"type": "example.com/open", "status": "True"}]}});
    pods.status().patch("p", &Patch::Strategic(open)).await.unwrap();
    cluster.wait::<Pod>("default", "p").for_condition("Ready").await;
}

#[tokio::test(start_paused = true)]
async fn logs_and_exec_fail_and_say_why() {
    let cluster = TestCluster::start().await;
    create(&cluster, json!({})).await;
    reaches(&cluster, "/phase", "Running").await;
    for part in ["log", "exec", "attach", "portforward"] {
        let answer = cluster.client().rest().get(format!("/api/v1/namespaces/default/pods/p/{part}")).bytes().await;
        assert!(answer.unwrap_err().to_string().contains("is simulated"), "{part}");
    }
}

#[tokio::test(start_paused = true)]
async fn nodes_take_the_shape_and_zones_that_they_are_last_given() {
    let shape = NodeShape::default().resource("example.com/gpu", "2").label("disk", "ssd");
    let cluster = TestCluster::builder().node_shape(shape).zones(["a", "b"]).start().await;
    let describe = async || {
        let nodes =
            cluster.client().core_v1().nodes().list(&ListOptions::default().labels("coracle.dev/simulated")).await;
        let describe = |node: Node| {
            let (labels, room) = (json!(node.labels()), json!(node.status)["allocatable"].take());
            json!([
                labels["topology.kubernetes.io/zone"],
                labels["disk"],
                room["example.com/gpu"],
                json!(node.spec)["podCIDR"]
            ])
        };
        Value::from_iter(nodes.unwrap().into_iter().map(describe))
    };
    assert_eq!(describe().await, json!([["a", "ssd", "2", null], ["b", "ssd", "2", null], ["a", "ssd", "2", null]]));
    cluster.nodes().populate(1, &NodeShape::default(), &[]).await.unwrap();
    assert_eq!(describe().await, json!([[null, null, null, null]]));
}

#[tokio::test(start_paused = true)]
async fn a_real_node_has_them_tainted_and_keeps_its_name() {
    let cluster = TestCluster::start().await;
    let real = "{metadata: {name: real}, status: {daemonEndpoints: {kubeletEndpoint: {Port: 10250}}}}";
    cluster.client().core_v1().nodes().create(&crate::yaml(real)).await.unwrap();
    let is_tainted = |node: &Node| json!(node.spec)["taints"][0]["key"] == "coracle.dev/simulated";
    cluster.wait::<Node>("", "simulated-2").within(Duration::from_secs(1)).until(is_tainted).await;
    let error = cluster.nodes().add("real", &NodeShape::default()).await.unwrap_err();
    assert!(error.to_string().contains("not simulated"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn a_node_that_is_wrongly_thought_lost_says_so_at_once() {
    let slow = coracle_testing::Timings::default().heartbeat(Duration::from_secs(3600));
    let cluster = TestCluster::builder().nodes(1).timings(slow).start().await;
    create(&cluster, json!({})).await;
    tokio::time::sleep(Duration::from_secs(120)).await;
    cluster.wait::<Node>("", "simulated-0").within(Duration::from_secs(1)).for_condition("Ready").await;
}
