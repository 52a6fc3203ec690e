use std::collections::BTreeMap;
use std::sync::Arc;

use coracle_client::{Event, GroupVersionResource, Informer, InformerFactory, Key, Random, ResourceExt, Subscription};
use futures::FutureExt;
use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::{Value, json};

use crate::fake::Fake;
use crate::{Seen, pass};

fn put(fake: &Fake, name: &str, colour: impl Into<Value>) -> Value {
    let metadata = json!({"name": name, "managedFields": [{"manager": "test"}]});
    fake.put("configmaps", json!({"metadata": metadata, "data": {"colour": colour.into()}}))
}

fn colours(map: &ConfigMap) -> Vec<String> {
    map.data.iter().flatten().map(|(_, colour)| colour.clone()).collect()
}

fn names(maps: Vec<Arc<ConfigMap>>) -> Vec<String> {
    maps.iter().map(|map| map.name_any()).collect()
}

fn follow(informer: &Informer<ConfigMap>) -> (Seen<Event<ConfigMap>>, Subscription) {
    let events = Seen::new();
    let record = events.clone();
    (events, informer.subscribe(move |event| _ = record.push(event)))
}

fn told(events: &Seen<Event<ConfigMap>>) -> Vec<String> {
    let verb =
        |event: &Event<_>| format!("{event:?}").chars().take_while(|letter| letter.is_alphabetic()).collect::<String>();
    events.take().iter().map(|event| format!("{} {}", verb(event), event.object().name_any())).collect()
}

/// Replays events, each of which must follow from those before it.
fn add_up(events: Vec<Event<ConfigMap>>) -> Vec<Arc<ConfigMap>> {
    let mut sum = BTreeMap::<String, Arc<ConfigMap>>::new();
    let version = |map: &ConfigMap| map.resource_version().unwrap().parse::<u64>().unwrap();
    for event in events {
        match (sum.remove(&event.object().name_any()), &event) {
            (None, Event::Added(_)) => {}
            (Some(known), Event::Updated { old, new }) => {
                assert!(known == *old && old.uid() == new.uid() && version(old) < version(new), "{event:?}");
            }
            (Some(known), Event::Deleted(last)) => assert_eq!(known.uid(), last.uid()),
            (known, _) => panic!("{event:?} cannot follow {known:?}"),
        }
        sum.extend(event.after().map(|map| (map.name_any(), map.clone())));
    }
    sum.into_values().collect()
}

/// Returns the requests that were made.
async fn suffer_faults(seed: u64) -> Vec<String> {
    let (fake, random) = (Fake::new(seed), Random::seeded(!seed));
    fake.edit(|state| (state.faults, state.cannot_stream_lists) = (random.fraction() / 4.0, seed.is_multiple_of(3)));
    let informer = InformerFactory::new(&fake.client()).informer::<ConfigMap>();
    let by_colour = informer.index("colour", colours);
    let mut handlers = vec![follow(&informer)];
    for _ in 0..80 {
        let name = format!("map-{}", random.below(8));
        match random.below(20) {
            0 => fake.compact(),
            1 => handlers.push(follow(&informer)),
            2..7 => fake.delete("configmaps", &name),
            7..12 => pass(random.fraction() * 5.0).await,
            12 => drop(fake.put("secrets", json!({"metadata": {"name": name}}))),
            _ => drop(put(&fake, &name, ["red", "blue"][random.below(2) as usize])),
        }
    }
    fake.edit(|state| state.faults = 0.0);
    // Long enough to give up on a watch that has died silently.
    pass(700.0).await;

    let cached = informer.lister().list("");
    let version =
        |map: &Value| [&map["metadata"]["uid"], &map["metadata"]["resourceVersion"], &map["data"]].map(Value::clone);
    let on_server: Vec<_> = fake.objects("configmaps").values().map(version).collect();
    assert_eq!(cached.iter().map(|map| version(&json!(map))).collect::<Vec<_>>(), on_server, "seed {seed}");
    for (events, _) in &handlers {
        assert_eq!(add_up(events.take()), cached, "seed {seed}");
    }
    let red: Vec<_> = cached.into_iter().filter(|map| colours(map) == ["red"]).collect();
    assert_eq!(by_colour.get("red"), red, "seed {seed}");
    fake.state.lock().requests.clone()
}

#[tokio::test(start_paused = true)]
async fn through_cut_delayed_and_expired_watches_the_cache_ends_equal_to_the_server() {
    let seeds = std::env::var("CORACLE_TEST_SEEDS").map_or(300, |count| count.parse().unwrap());
    for seed in 0..seeds {
        suffer_faults(seed).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_seed_replays_exactly() {
    assert_eq!(suffer_faults(5).await, suffer_faults(5).await);
}

#[tokio::test(start_paused = true)]
async fn what_happened_during_a_disconnection_is_reported() {
    let fake = Fake::new(1);
    drop(["changed", "deleted", "reborn", "same"].map(|name| put(&fake, name, "red")));
    let informer = InformerFactory::new(&fake.client()).informer::<ConfigMap>();
    informer.wait_for_sync().await.unwrap();
    let (events, _subscription) = follow(&informer);
    assert_eq!(told(&events), ["Added changed", "Added deleted", "Added reborn", "Added same"]);

    fake.edit(|state| state.down = true);
    pass(1.0).await;
    ["deleted", "reborn"].into_iter().for_each(|name| fake.delete("configmaps", name));
    drop(["changed", "reborn"].map(|name| put(&fake, name, "blue")));
    fake.compact();
    fake.edit(|state| state.down = false);
    pass(60.0).await;
    assert_eq!(told(&events), ["Deleted deleted", "Updated changed", "Deleted reborn", "Added reborn"]);
}

#[tokio::test(start_paused = true)]
async fn a_bookmark_saves_listing_again() {
    let fake = Fake::new(1);
    let informer = InformerFactory::new(&fake.client()).informer::<ConfigMap>();
    informer.wait_for_sync().await.unwrap();
    fake.put("secrets", json!({"metadata": {"name": "elsewhere"}}));
    informer.wait_for_version("1").await;
    fake.compact();
    pass(600.0).await;
    let requests = &fake.state.lock().requests;
    assert!(requests[0].contains("sendInitialEvents=true"), "{requests:?}");
    assert!(requests.len() > 1 && requests[1..].iter().all(|it| it.contains("resourceVersion=1&")), "{requests:?}");
}

#[tokio::test(start_paused = true)]
async fn users_share_one_watch_which_ends_with_the_last_of_them() {
    let fake = Fake::new(1);
    let factory = InformerFactory::new(&fake.client());
    let both = [factory.informer::<ConfigMap>(), factory.clone().informer()];
    factory.wait_for_sync().await.unwrap();
    assert!(both.iter().all(Informer::has_synced));
    drop(both);
    pass(3600.0).await;
    assert_eq!(fake.state.lock().requests.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn waiting_for_sync_fails_on_a_refusal_but_lasts_through_an_outage() {
    let fake = Fake::new(1);
    fake.edit(|state| state.forbidden = true);
    let informer = InformerFactory::new(&fake.client()).informer::<ConfigMap>();
    assert!(informer.wait_for_sync().await.unwrap_err().is_forbidden());

    fake.edit(|state| (state.forbidden, state.down) = (false, true));
    let recovery = pass(600.0).map(|()| fake.edit(|state| state.down = false));
    tokio::join!(informer.wait_for_sync(), recovery).0.unwrap();
    assert!(fake.state.lock().requests.len() < 200, "it backs off");
}

#[tokio::test(start_paused = true)]
async fn a_bad_object_or_a_handler_that_panics_harms_no_other() {
    let fake = Fake::new(1);
    put(&fake, "bad", json!(["not", "text"]));
    let informer = InformerFactory::new(&fake.client()).informer::<ConfigMap>();
    let _panics = informer.subscribe(|_| panic!("a handler's bug"));
    let (events, _subscription) = follow(&informer);
    put(&fake, "good", "red");
    informer.wait_until(&Key::new("default", "good"), |map| map.is_some()).await;
    assert_eq!(told(&events), ["Added good"]);
}

#[tokio::test(start_paused = true)]
async fn objects_are_trimmed_before_they_are_cached_and_found_by_namespace() {
    let fake = Fake::new(1);
    put(&fake, "one", "red");
    let factory = InformerFactory::new(&fake.client());
    let cached = async |factory: InformerFactory| {
        let informer = factory.informer::<ConfigMap>();
        informer.wait_for_sync().await.unwrap();
        assert_eq!(
            [names(informer.lister().list("default")), names(informer.lister().list("def"))],
            [&["one"][..], &[]]
        );
        let map = informer.lister().get(&Key::new("default", "one")).unwrap();
        (map.managed_fields().len(), map.data.is_some())
    };
    assert_eq!(cached(factory.clone()).await, (0, true));
    assert_eq!(
        cached(factory.keep_managed_fields().transform(|map: &mut ConfigMap| map.data = None)).await,
        (1, false)
    );
}

#[tokio::test(start_paused = true)]
async fn dynamic_objects_from_a_paged_list_know_their_kind() {
    let fake = Fake::new(1);
    fake.edit(|state| state.cannot_stream_lists = true);
    drop(["a", "b", "c", "d"].map(|name| fake.put("things", json!({"metadata": {"name": name}}))));
    let informer = InformerFactory::new(&fake.client()).dynamic(&GroupVersionResource::new("", "v1", "things"));
    informer.wait_for_sync().await.unwrap();
    let kinds: Vec<_> = informer.lister().list("").iter().map(|it| it.types.clone().unwrap().kind).collect();
    assert_eq!(kinds, ["Thing"; 4]);
}
