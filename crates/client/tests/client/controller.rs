use std::sync::Arc;
use std::time::Duration;

use coracle_client::{Action, Controller, InformerFactory, Key, ResourceExt, controller_of, set_controller, set_owner};
use k8s_openapi::api::core::v1::{ConfigMap, Secret, Service};
use serde_json::json;
use tokio::time::Instant;

use crate::fake::Fake;
use crate::{Seen, config_map, object, pass};

fn put(fake: &Fake, name: &str) -> ConfigMap {
    object(fake.put("configmaps", json!({"metadata": {"name": name}})))
}

#[tokio::test(start_paused = true)]
async fn owned_and_mapped_objects_bring_a_reconcile_and_filtered_events_do_not() {
    let (fake, seen) = (Fake::new(1), Seen::new());
    let (owner, _) = (put(&fake, "owner"), put(&fake, "mapped"));
    let informers = InformerFactory::new(&fake.client());
    let record = seen.clone();
    let controller = Controller::new(&informers.informer::<ConfigMap>())
        .filter(|event| event.before().is_none())
        .owns(&informers.informer::<Secret>())
        .watches(&informers.informer::<Service>(), |service| vec![Key::new("default", &service.labels()["uses"])])
        .run(move |map| {
            record.push(map.name_any());
            async { Ok::<_, String>(Action::Done) }
        });
    tokio::spawn(controller);
    let reconciled = async || {
        pass(1.0).await;
        seen.take()
    };
    assert_eq!(reconciled().await, ["mapped", "owner"]);

    let mut child: Secret = object(json!({"metadata": {"name": "child", "namespace": "default"}}));
    set_controller(&mut child, &owner).unwrap();
    fake.put("secrets", json!(child));
    put(&fake, "mapped");
    assert_eq!(reconciled().await, ["owner"]);

    fake.put("services", json!({"metadata": {"name": "user", "labels": {"uses": "mapped"}}}));
    assert_eq!(reconciled().await, ["mapped"]);
    fake.put("services", json!({"metadata": {"name": "user", "labels": {"uses": "owner"}}}));
    assert_eq!(reconciled().await, ["mapped", "owner"]);
}

#[tokio::test(start_paused = true)]
async fn a_failure_a_panic_and_a_delay_each_bring_another_run() {
    let (fake, runs, since) = (Fake::new(1), Seen::new(), Instant::now());
    put(&fake, "only");
    let reconcile = |_: Arc<ConfigMap>| {
        let run = runs.push(since.elapsed().as_millis());
        assert_ne!(run, 4, "a bug before the future is made");
        async move {
            match run {
                1 => Err("not yet"),
                2 => panic!("a reconciler's bug"),
                3 => Ok(Action::AgainAfter(Duration::from_secs(60))),
                _ => Ok(Action::Done),
            }
        }
    };
    let maps = InformerFactory::new(&fake.client()).informer();
    Controller::new(&maps).shutdown_on(pass(3600.0)).run(reconcile).await.unwrap();
    assert_eq!(runs.take(), [0, 5, 15, 60_015, 60_020]);
}

#[tokio::test(start_paused = true)]
async fn shutdown_finishes_what_has_begun_and_begins_nothing_more() {
    let (fake, finished) = (Fake::new(1), Seen::new());
    drop(["a", "b", "c", "d", "e"].map(|name| put(&fake, name)));
    let reconcile = |map: Arc<ConfigMap>| {
        let finished = finished.clone();
        async move {
            pass(10.0).await;
            finished.push(map.name_any());
            Ok::<_, String>(Action::Done)
        }
    };
    let maps = InformerFactory::new(&fake.client()).informer();
    Controller::new(&maps).workers(2).shutdown_on(pass(15.0)).run(reconcile).await.unwrap();
    assert_eq!(finished.take().len(), 4);
}

#[tokio::test]
async fn a_finalizer_is_written_once_and_never_over_anothers() {
    let fake = Fake::new(1);
    let (maps, stale) = (fake.client().core_v1().config_maps(""), put(&fake, "held"));
    let theirs = maps.add_finalizer(&stale, "example.com/theirs").await.unwrap();
    assert!(maps.add_finalizer(&stale, "example.com/ours").await.unwrap_err().is_conflict());
    let both = maps.add_finalizer(&theirs, "example.com/ours").await.unwrap();
    assert_eq!(maps.add_finalizer(&both, "example.com/ours").await.unwrap(), both);
    maps.remove_finalizer(&both, "example.com/ours").await.unwrap();
    assert_eq!(fake.objects("configmaps")["held"]["metadata"]["finalizers"], json!(["example.com/theirs"]));
    fake.delete("configmaps", "held");
    maps.remove_finalizer(&both, "example.com/theirs").await.unwrap();
}

#[test]
fn an_owner_that_the_collector_would_not_find_is_refused() {
    let fake = Fake::new(1);
    let (first, second, mut child) = (put(&fake, "first"), put(&fake, "second"), put(&fake, "child"));
    assert!(set_owner(&mut config_map("in-no-namespace"), &first).is_err());
    assert!(set_owner(&mut child, &config_map("never-stored")).is_err());
    set_owner(&mut child, &first).unwrap();
    set_controller(&mut child, &first).unwrap();
    set_owner(&mut child, &second).unwrap();
    assert!(set_controller(&mut child, &second).is_err());
    assert_eq!((controller_of(&child).unwrap().name.as_str(), child.owner_references().len()), ("first", 2));
}
