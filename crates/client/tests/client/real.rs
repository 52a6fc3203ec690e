//! Requests to a real cluster. These tests are ignored unless asked for, and use namespaces of their own.
//!
//! `CORACLE_TEST_KUBECONFIG` names the kubeconfig of a throwaway cluster. The tests in [`node`] also need a
//! node, and `CORACLE_TEST_IMAGE`, an image with `sh`. Those in [`extensions`] need custom resources
//! and eviction.

use std::time::Duration;

use coracle_client::{
    ApplyOptions, Clientset, Config, DeleteOptions, EventRecorder, InformerFactory, Key, LeaderElection, ListOptions,
    Object, Patch, Propagation, ResourceExt, WatchEvent, reference,
};
use futures::TryStreamExt;
use k8s_openapi::api::apps::v1::ReplicaSet;
use k8s_openapi::api::core::v1::{ConfigMap, Event, Pod, ServiceAccount};
use serde_json::{Value, json};

use crate::{config_map, object};

fn config() -> Config {
    let path = std::env::var("CORACLE_TEST_KUBECONFIG").expect("CORACLE_TEST_KUBECONFIG names a kubeconfig");
    Config::from_kubeconfig_files(&[path], None).unwrap().no_rate_limit()
}

/// Runs `test` in a new namespace, for at most two minutes.
async fn in_a_namespace(config: Config, test: impl AsyncFnOnce(&Clientset, &str)) {
    let clientset = Clientset::new(config).unwrap();
    let namespaces = clientset.core_v1().namespaces();
    let name =
        namespaces.create(&object(json!({"metadata": {"generateName": "client-test-"}}))).await.unwrap().name_any();
    let run = async {
        until::<ServiceAccount>(&clientset, &name, "default", |_| true).await;
        test(&clientset, &name).await;
    };
    tokio::time::timeout(Duration::from_secs(120), run).await.unwrap();
    namespaces.delete(&name, &DeleteOptions::default()).await.unwrap();
}

async fn until<K: Object<DynamicType = ()>>(clientset: &Clientset, namespace: &str, name: &str, met: fn(&K) -> bool) {
    let informer = InformerFactory::new(clientset).namespace(namespace).informer::<K>();
    informer.wait_until(&Key::new(namespace, name), |object| object.is_some_and(met)).await;
}

fn unscheduled_pod() -> Value {
    json!({"metadata": {"name": "web"}, "spec": {"schedulerName": "nobody", "containers": [{"name": "c", "image": "x"}]}})
}

fn all() -> ListOptions {
    ListOptions::default()
}

async fn every_verb(clientset: &Clientset, namespace: &str) {
    let maps = clientset.core_v1().config_maps(namespace);
    let start = maps.list(&all()).await.unwrap().resource_version;
    let mut watch = maps.watch(&all().fields("metadata.name=one").resource_version(start)).await.unwrap();

    maps.dry_run().create(&config_map("one")).await.unwrap();
    assert_eq!(maps.try_get("one").await.unwrap(), None);
    let created = maps.create(&config_map("one")).await.unwrap();
    assert!(maps.create(&config_map("one")).await.unwrap_err().is_already_exists());
    assert!(maps.create(&config_map("Not A Name")).await.unwrap_err().is_invalid());

    maps.update(&ConfigMap { data: Some([("a".into(), "1".into())].into()), ..created.clone() }).await.unwrap();
    assert!(maps.update(&created).await.unwrap_err().is_conflict());
    maps.patch("one", &Patch::Merge(json!({"data": {"b": "2"}}))).await.unwrap();
    maps.patch("one", &Patch::Strategic(json!({"data": {"a": null}}))).await.unwrap();
    maps.patch("one", &Patch::Json(json!([{"op": "add", "path": "/data/c", "value": "é\n"}]))).await.unwrap();
    assert_eq!(json!(maps.get("one").await.unwrap().data), json!({"b": "2", "c": "é\n"}));
    assert!(maps.strict().patch("one", &Patch::Merge(json!({"datta": {}}))).await.is_err());

    assert!(maps.delete("one", &DeleteOptions::default().uid("another")).await.unwrap_err().is_conflict());
    maps.dry_run().delete("one", &DeleteOptions::default()).await.unwrap();
    maps.delete("one", &DeleteOptions::default().propagation(Propagation::Background)).await.unwrap();
    assert!(maps.get("one").await.unwrap_err().is_not_found());

    let mut story = String::new();
    while !story.ends_with('D') {
        match watch.try_next().await.unwrap().unwrap() {
            WatchEvent::Added(map) if map.uid() == created.uid() => story.push('A'),
            WatchEvent::Modified(_) => story.push('M'),
            WatchEvent::Deleted(_) => story.push('D'),
            _ => {}
        }
    }
    assert_eq!(story, "AMMMMD");

    for name in ["a", "b", "c", "d", "e"] {
        maps.create(&object(json!({"metadata": {"name": name, "labels": {"batch": "yes"}}}))).await.unwrap();
    }
    let pairs = all().labels("batch=yes").limit(2);
    let token = maps.list_page(&pairs).await.unwrap().continue_token.unwrap();
    assert_eq!(maps.list_page(&pairs.clone().continue_from(token)).await.unwrap().items[0].name_any(), "c");
    assert_eq!(maps.list(&pairs).await.unwrap().items.len(), 5);
    maps.delete_collection(&DeleteOptions::default(), &all().labels("batch")).await.unwrap();
    assert!(maps.list(&pairs).await.unwrap().items.is_empty());
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn every_verb_works_in_json() {
    in_a_namespace(config(), every_verb).await;
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn every_verb_works_in_protobuf() {
    use tower::ServiceExt;
    let types = crate::Seen::new();
    let record = types.clone();
    let config = config().protobuf().wrap_transport(move |inner| {
        let record = record.clone();
        coracle_client::Transport::new(inner.map_response(move |response: http::Response<_>| {
            record.push(response.status().is_success().then(|| response.headers()["content-type"].clone()));
            response
        }))
    });
    in_a_namespace(config, every_verb).await;
    assert!(types.take().iter().flatten().all(|sent| sent.to_str().unwrap().contains("protobuf")));
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn status_scale_and_binding_are_reached() {
    in_a_namespace(config(), async |clientset, namespace| {
        let pods = clientset.core_v1().pods(namespace);
        let mut pod = pods.create(&object(unscheduled_pod())).await.unwrap();
        pod.status.get_or_insert_default().message = Some("updated".into());
        pods.status().update(&pod).await.unwrap();
        pods.status().patch("web", &Patch::Merge(json!({"status": {"reason": "Patched"}}))).await.unwrap();
        let status = pods.status().get("web").await.unwrap().status.unwrap();
        assert_eq!((status.message.unwrap(), status.reason.unwrap()), ("updated".into(), "Patched".into()));

        pods.bind(&pod, "imaginary").await.unwrap();
        assert!(pods.bind(&pod, "another").await.unwrap_err().is_conflict());
        let ending = pods.delete("web", &DeleteOptions::default().grace_period(77)).await.unwrap().unwrap();
        assert_eq!(ending.metadata.deletion_grace_period_seconds, Some(77));
        pods.delete("web", &DeleteOptions::default().grace_period(0)).await.unwrap();

        let template = json!({"metadata": {"labels": {"a": "b"}}, "spec": unscheduled_pod()["spec"]});
        let spec = json!({"replicas": 0, "selector": {"matchLabels": {"a": "b"}}, "template": template});
        let sets = clientset.apps_v1().replica_sets(namespace);
        sets.create(&object::<ReplicaSet>(json!({"metadata": {"name": "set"}, "spec": spec}))).await.unwrap();
        let resize = || async {
            let mut scale = sets.scale().get("set").await?;
            scale.spec.get_or_insert_default().replicas = Some(2);
            sets.scale().update(&scale).await
        };
        coracle_client::retry_on_conflict(resize).await.unwrap();
        assert_eq!(sets.get("set").await.unwrap().spec.unwrap().replicas, Some(2));
    })
    .await;
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn discovery_leads_to_dynamic_and_metadata_clients() {
    in_a_namespace(config(), async |clientset, namespace| {
        let discovery = clientset.discovery();
        for name in ["Deployment", "deploy", "deployments.apps", "deployment.v1.apps"] {
            assert_eq!(discovery.resolve(name).await.unwrap().gvr.to_string(), "deployments.apps");
        }
        assert_eq!(discovery.server_version().await.unwrap().major, "1");
        assert!(discovery.openapi_v3("apps/v1").await.unwrap()["components"]["schemas"].is_object());
        assert!(discovery.openapi_v2().await.unwrap()["definitions"].is_object());

        let resource = discovery.resolve_kind("v1", "ConfigMap").await.unwrap().gvr;
        let maps = clientset.dynamic(&resource, namespace);
        let manifest =
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "one"}, "data": {"a": "1"}});
        maps.create(&object(manifest)).await.unwrap();
        let one = all().fields("metadata.name=one");
        let listed = json!(maps.list(&one).await.unwrap().items[0]);
        assert_eq!((&listed["kind"], &listed["data"]), (&json!("ConfigMap"), &json!({"a": "1"})));
        assert_eq!(maps.metadata().get("one").await.unwrap().types.unwrap().kind, "PartialObjectMetadata");
        assert_eq!(maps.metadata().list(&one).await.unwrap().items[0].name_any(), "one");
    })
    .await;
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn informers_follow_a_selector() {
    in_a_namespace(config(), async |clientset, namespace| {
        let maps = clientset.core_v1().config_maps(namespace);
        let chosen = |name| object(json!({"metadata": {"name": name, "labels": {"chosen": "yes"}}}));
        maps.create(&chosen("before")).await.unwrap();
        let factory = InformerFactory::new(clientset).namespace(namespace).labels("chosen");
        let typed = factory.informer::<ConfigMap>();
        let metadata = factory.metadata(typed.resource());
        factory.wait_for_sync().await.unwrap();
        assert_eq!((typed.lister().len(), metadata.lister().len()), (1, 1));

        let version = maps.create(&chosen("after")).await.unwrap().resource_version().unwrap();
        tokio::join!(typed.wait_for_version(&version), metadata.wait_for_version(&version));
        assert_eq!((typed.lister().len(), metadata.lister().len()), (2, 2));
        maps.patch("before", &Patch::Merge(json!({"metadata": {"labels": null}}))).await.unwrap();
        typed.wait_until(&Key::new(namespace, "before"), |map| map.is_none()).await;
    })
    .await;
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn a_leader_from_a_kube_client_records_events() {
    in_a_namespace(config(), async |clientset, namespace| {
        let about = reference(&clientset.core_v1().config_maps(namespace).create(&config_map("one")).await.unwrap());
        let events = InformerFactory::new(clientset).namespace(namespace).fields("reason=Led").informer::<Event>();
        let (counts, mut counted) = tokio::sync::watch::channel(None);
        let _subscription = events.subscribe(move |event| _ = counts.send_replace(event.object().count));

        let through_kube = Clientset::new(clientset.kube_client()).unwrap();
        let recorder = EventRecorder::new(&through_kube, "test", None);
        for term in 1..=2 {
            let election = LeaderElection::new(&through_kube, namespace, "lock");
            election.run(async { recorder.normal(&about, "Led", "a term") }).await.unwrap();
            counted.wait_for(|count| *count == Some(term)).await.unwrap();
        }
    })
    .await;
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn apply_conflicts_unless_it_is_forced() {
    in_a_namespace(config(), async |clientset, namespace| {
        let maps = clientset.core_v1().config_maps(namespace);
        let fields =
            |value| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "one"}, "data": {"a": value}});
        maps.apply("one", &fields("mine"), &ApplyOptions::new("me")).await.unwrap();
        assert!(maps.apply("one", &fields("yours"), &ApplyOptions::new("you")).await.unwrap_err().is_conflict());
        let forced = maps.apply("one", &fields("yours"), &ApplyOptions::new("you").force()).await.unwrap();
        assert_eq!(forced.data.unwrap()["a"], "yours");
    })
    .await;
}

mod extensions {
    use kube::{CustomResource, CustomResourceExt};

    use super::*;

    #[derive(Clone, Debug, CustomResource, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
    #[kube(group = "client-test.example.com", version = "v1", kind = "Widget", namespaced, shortname = "wgt")]
    struct WidgetSpec {
        size: i32,
    }

    #[tokio::test]
    #[ignore = "needs a cluster"]
    async fn a_custom_resource_is_reached_in_three_ways() {
        in_a_namespace(config().protobuf(), async |clientset, namespace| {
            let definitions = clientset.apiextensions_v1().custom_resource_definitions();
            clientset.discovery().catalog().await.unwrap();
            definitions.apply(Widget::crd_name(), &Widget::crd(), &ApplyOptions::new("test")).await.unwrap();
            let informer = InformerFactory::new(clientset).namespace(namespace).informer::<Widget>();
            while informer.wait_for_sync().await.is_err() {}

            clientset.typed(namespace).create(&Widget::new("one", WidgetSpec { size: 3 })).await.unwrap();
            let cached = informer.wait_until(&Key::new(namespace, "one"), |widget| widget.is_some()).await;
            assert_eq!(cached.unwrap().spec.size, 3);
            let resource = clientset.discovery().resolve("wgt").await.unwrap().gvr;
            assert_eq!(clientset.dynamic(&resource, namespace).get("one").await.unwrap().data["spec"]["size"], 3);
            let path = format!("/apis/client-test.example.com/v1/namespaces/{namespace}/widgets/one");
            assert_eq!(clientset.rest().get(path).json::<Value>().await.unwrap()["spec"]["size"], 3);
            definitions.delete(Widget::crd_name(), &DeleteOptions::default()).await.unwrap();
        })
        .await;
    }

    #[tokio::test]
    #[ignore = "needs a cluster"]
    async fn eviction_deletes_a_pod_that_no_budget_protects() {
        in_a_namespace(config(), async |clientset, namespace| {
            let pods = clientset.core_v1().pods(namespace);
            pods.create(&object(unscheduled_pod())).await.unwrap();
            pods.dry_run().evict("web", &DeleteOptions::default()).await.unwrap();
            pods.evict("web", &DeleteOptions::default()).await.unwrap();
            assert_eq!(pods.try_get("web").await.unwrap(), None);
        })
        .await;
    }
}

mod node {
    use coracle_client::{AttachParams, LogParams};
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    #[tokio::test]
    #[ignore = "needs a cluster with a node"]
    async fn logs_are_followed_and_commands_run() {
        in_a_namespace(config(), async |clientset, namespace| {
            let image = std::env::var("CORACLE_TEST_IMAGE").expect("CORACLE_TEST_IMAGE names an image with sh");
            let container = json!({"name": "c", "image": image, "command": ["sh", "-c", "echo hello; sleep 600"]});
            let spec = json!({"terminationGracePeriodSeconds": 1, "containers": [container]});
            let pods = clientset.core_v1().pods(namespace);
            pods.create(&object(json!({"metadata": {"name": "shell"}, "spec": spec}))).await.unwrap();
            until::<Pod>(clientset, namespace, "shell", |pod| json!(pod.status)["phase"] == "Running").await;

            let mut log = pods.logs("shell", &LogParams { follow: true, ..LogParams::default() }).await.unwrap();
            assert_eq!(log.try_next().await.unwrap().unwrap(), "hello\n");

            let command = ["sh", "-c", r#"read name; echo "$0 $name"; exit 3"#, "a & b"];
            let mut process = pods.exec("shell", &command, &AttachParams::default().stdin(true)).await.unwrap();
            let (mut input, mut output) = (process.stdin().unwrap(), String::new());
            input.write_all(b"c\n").await.unwrap();
            process.stdout().unwrap().read_to_string(&mut output).await.unwrap();
            assert_eq!(output, "a & b c\n");
            assert_eq!(process.take_status().unwrap().await.unwrap().reason.as_deref(), Some("NonZeroExitCode"));
            assert!(
                pods.exec("absent", &["true"], &AttachParams::default()).await.is_err_and(|error| error.is_not_found())
            );
        })
        .await;
    }
}
