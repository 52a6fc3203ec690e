//! `coracle-client`'s controller example, unchanged.

#[path = "../../../client/examples/controller.rs"]
#[expect(dead_code, reason = "its main is not called")]
mod controller;

use std::time::Duration;

use coracle_client::{DeleteOptions, Error, Patch, ResourceExt};
use coracle_testing::{Fault, TestCluster};
use k8s_openapi::api::core::v1::ConfigMap;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use serde_json::json;
use tokio::task::JoinHandle;

use self::controller::Greeting;

fn run(cluster: &TestCluster, name: &str) -> JoinHandle<anyhow::Result<()>> {
    tokio::spawn(controller::run(cluster.client_named(name), std::future::pending::<()>()))
}

async fn greet(cluster: &TestCluster, text: &str) {
    cluster.wait::<CustomResourceDefinition>("", "greetings.example.com").for_condition("Established").await;
    let greeting =
        json!({"apiVersion": "example.com/v1", "kind": "Greeting", "metadata": {"name": "hi"}, "spec": {"text": text}});
    cluster.apply(greeting.to_string()).await.unwrap();
    cluster.wait::<ConfigMap>("default", "hi").until(|map| json!(map.data)["text"] == text).await;
}

#[tokio::test(start_paused = true)]
async fn a_greeting_waits_for_its_finalizer_and_then_takes_its_config_map_along() {
    let cluster = TestCluster::start().await;
    let _running = run(&cluster, "greeter");
    greet(&cluster, "Hello").await;

    let refusal = Fault::Refuse(http::StatusCode::INTERNAL_SERVER_ERROR);
    cluster.faults().strike(1.0, |call| call.user == "greeter" && call.path().contains("/greetings/"), refusal);
    let greetings = cluster.client().typed::<Greeting>("default");
    greetings.delete("hi", &DeleteOptions::default()).await.unwrap();
    tokio::time::sleep(Duration::from_secs(10)).await;
    assert_eq!(greetings.get("hi").await.unwrap().finalizers(), ["example.com/farewell"]);

    cluster.faults().clear();
    cluster.wait::<Greeting>("default", "hi").until_gone().await;
    cluster.wait::<ConfigMap>("default", "hi").until_gone().await;
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_is_cut_off_stops_and_the_other_takes_over() {
    let cluster = TestCluster::start().await;
    let first = run(&cluster, "first");
    greet(&cluster, "Hello").await;
    let second = run(&cluster, "second");

    cluster.faults().strike(1.0, |call| call.user == "first", Fault::LoseRequest);
    let error = first.await.unwrap().unwrap_err();
    assert!(matches!(error.downcast_ref(), Some(Error::LeaseLost(_))), "{error}");
    greet(&cluster, "Welcome").await;
    assert!(!second.is_finished());
}

#[tokio::test(start_paused = true)]
async fn it_goes_on_after_its_watches_are_cut_or_expire() {
    let cluster = TestCluster::start().await;
    let _running = run(&cluster, "greeter");
    greet(&cluster, "Hello").await;
    let (sender, mut watches) = tokio::sync::mpsc::unbounded_channel();
    cluster.faults().on_success(move |call| {
        if call.user == "greeter" && call.is_watch() && call.path().ends_with("/configmaps") {
            sender.send(()).unwrap();
        }
    });
    for interrupt in [coracle_testing::Faults::cut_watches, coracle_testing::Faults::expire_watches] {
        interrupt(cluster.faults());
        tokio::time::timeout(Duration::from_secs(10), watches.recv()).await.unwrap();
        let spoil = Patch::Merge(json!({"data": {"text": "spoiled"}}));
        cluster.client().core_v1().config_maps("default").patch("hi", &spoil).await.unwrap();
        cluster.wait::<ConfigMap>("default", "hi").until(|map| json!(map.data)["text"] == "Hello").await;
    }
}
