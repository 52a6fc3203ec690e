//! What a `TestCluster` offers besides its clients.

use std::convert::Infallible;
use std::panic::AssertUnwindSafe;

use bytes::Bytes;
use coracle_client::{Clientset, Config, ListOptions, ResourceExt};
use coracle_testing::TestCluster;
use futures::{FutureExt, StreamExt};
use http_body_util::{BodyExt, Full};
use k8s_openapi::api::core::v1::{Node, Pod};
use serde_json::{Value, json};

const DEFINITION: &str = "
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.example.com}
spec:
  group: example.com
  scope: Cluster
  names: {plural: widgets, kind: Widget}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
";
const MAP: &str = "{apiVersion: v1, kind: ConfigMap, metadata: {name: m}}";

#[tokio::test(start_paused = true)]
async fn a_folder_is_applied_as_people_save_it_and_its_kinds_are_usable_at_once() {
    let (cluster, folder) = (TestCluster::start().await, tempfile::tempdir().unwrap());
    let widget = "{apiVersion: example.com/v1, kind: Widget, metadata: {name: w}}";
    let messy = format!("\u{feff}---\n# only a comment\n---{DEFINITION}---\n{widget}\n---\n").replace('\n', "\r\n");
    let list = format!("{{apiVersion: v1, kind: List, items: [{MAP}]}}");
    for (file, text) in [("a.yaml", &*messy), ("b.yml", &list), ("README.md", "[")] {
        std::fs::write(folder.path().join(file), text).unwrap();
    }
    let applied = cluster.apply_path(folder.path()).await.unwrap();
    assert_eq!(Vec::from_iter(applied.iter().map(ResourceExt::name_any)), ["widgets.example.com", "w", "m"]);
    assert_eq!(applied[2].namespace().unwrap(), "default");

    for (text, says) in [
        ("{apiVersion: v1, kind: ConfigMap}".into(), "object 1: invalid request: it has no metadata.name"),
        (MAP.replace("}}", "}, dat: {}}"), "dat"),
        (MAP.replace("ConfigMap", "Gadget"), "no resource \"Gadget in v1\""),
        (DEFINITION.replace("widgets", "others"), "already in use"),
    ] {
        let error = cluster.apply(text).await.unwrap_err().to_string();
        assert!(error.contains(says), "{error}");
    }
    assert!(cluster.apply_path("missing.yaml").await.unwrap_err().to_string().contains("missing.yaml"));
}

#[tokio::test(start_paused = true)]
async fn a_wait_that_fails_shows_the_object_and_its_events() {
    let cluster = TestCluster::start().await;
    cluster.wait::<Node>("default", "simulated-0").for_condition("Ready").await;
    let spec = "{nodeSelector: {disk: none}, containers: [{name: c, image: i}]}";
    cluster.apply(format!("{{apiVersion: v1, kind: Pod, metadata: {{name: p}}, spec: {spec}}}")).await.unwrap();
    let panic = AssertUnwindSafe(cluster.wait::<Pod>("default", "p").for_condition("Ready")).catch_unwind().await;
    let text = panic.unwrap_err().downcast::<String>().unwrap();
    for part in ["Pod default/p did not become Ready within 30s", "phase: Pending", "Warning FailedScheduling: 0/3"] {
        assert!(text.contains(part), "{text}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_account_has_the_rights_of_its_roles_and_no_others() {
    let cluster = TestCluster::start().await;
    let binding = "
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: operator}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-admin}
subjects: [{kind: ServiceAccount, namespace: team, name: operator}]";
    cluster.apply(binding).await.unwrap();
    let (operator, all) = (cluster.client_of_account("team", "operator"), ListOptions::default());
    operator.core_v1().secrets("default").list(&all).await.unwrap();
    assert!(operator.core_v1().secrets("kube-system").list(&all).await.unwrap_err().is_forbidden());
}

#[tokio::test(start_paused = true)]
async fn a_webhook_is_served_by_a_function_of_the_test() {
    let cluster = TestCluster::start().await;
    let refuse = async |request: http::Request<Full<Bytes>>| {
        let path = request.uri().path().to_owned();
        let mut review: Value = serde_json::from_slice(&request.into_body().collect().await?.to_bytes()).unwrap();
        review["response"] = json!({"uid": review["request"]["uid"], "allowed": false, "status": {"message": path}});
        Ok::<_, Infallible>(http::Response::new(review.to_string()))
    };
    cluster.route_service("team", "hooks", tower::service_fn(refuse));
    let hook = "
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: maps}
webhooks:
- name: maps.example.com
  clientConfig: {service: {namespace: team, name: hooks, path: /check}}
  rules: [{apiGroups: [''], apiVersions: [v1], operations: [CREATE], resources: [configmaps]}]
  sideEffects: None
  admissionReviewVersions: [v1]";
    cluster.apply(hook).await.unwrap();
    let error = cluster.apply(MAP).await.unwrap_err().to_string();
    assert!(error.contains("denied the request: /check"), "{error}");
}

#[tokio::test]
async fn a_port_and_clients_end_with_their_cluster() {
    let (cluster, all) = (TestCluster::start().await, ListOptions::default());
    let kubeconfig = cluster.listen().await.unwrap().kubeconfig().to_owned();
    let outside = Clientset::new(Config::from_kubeconfig_files(&[&kubeconfig], None).unwrap()).unwrap();
    assert_eq!(outside.core_v1().nodes().list(&all).await.unwrap().items.len(), 3);
    let inside = cluster.client().core_v1().secrets("default");
    let events = inside.watch(&all).await.unwrap();

    drop(cluster);
    assert!(!kubeconfig.exists());
    assert_eq!(events.count().await, 0);
    assert!(inside.list(&all).await.unwrap_err().to_string().contains("test cluster was dropped"));
}

#[tokio::test(start_paused = true)]
async fn no_task_outlives_its_cluster() {
    let cluster = TestCluster::start().await;
    cluster.apply(DEFINITION).await.unwrap();
    crate::story::settle().await;
    drop(cluster);
    crate::story::settle().await;
    assert_eq!(tokio::runtime::Handle::current().metrics().num_alive_tasks(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_rule_may_clear_the_rules_and_a_crash_leaves_no_caller_waiting() {
    let cluster = TestCluster::start().await;
    let faults = cluster.faults().clone();
    cluster
        .faults()
        .add(move |call| (call.user == "mine").then(|| faults.clear()).map(|()| coracle_testing::Fault::Crash));
    let nodes = cluster.client_named("mine").core_v1().nodes();
    assert!(nodes.delete("simulated-0", &Default::default()).await.is_err());
    assert!(nodes.try_get("simulated-0").await.unwrap().is_none());
}
