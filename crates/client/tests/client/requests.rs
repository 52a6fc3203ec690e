//! What the verbs send, and the limits, retries and timeouts on their way.

use std::sync::Arc;
use std::time::Duration;

use coracle_client::groups::AppsV1;
use coracle_client::{
    ApplyOptions, Clientset, Config, DeleteOptions, Error, ListOptions, Patch, TokenBucket, retry_on_conflict,
};
use futures::future::join_all;
use futures::{FutureExt, TryStreamExt};
use serde_json::json;
use tokio::time::Instant;

use crate::fake::Fake;
use crate::{Reply, Seen, Sent, config_map, pass, reply, scripted};

fn answering(answer: impl Fn(usize, &Sent) -> Reply + Clone + Send + Sync + 'static) -> (Clientset, Seen<Sent>) {
    let (transport, sent) = scripted(answer);
    (Clientset::new(Config::in_memory(transport)).unwrap(), sent)
}

/// As for a real server, with the default limits.
fn limited() -> Config {
    Config::new("https://cluster.invalid").unwrap().transport(scripted(|_, _| reply(200, "{}")).0)
}

#[tokio::test]
async fn names_stay_within_their_segment_and_selectors_within_their_parameter() {
    let (clientset, sent) = answering(|_, _| reply(200, r#"{"metadata": {}}"#));
    let pods = clientset.core_v1().pods("default");
    pods.get("a b?c#d").await.unwrap();
    pods.namespace("").list(&ListOptions::default().labels("a in (b),c!=d&e")).await.unwrap();
    clientset
        .rbac_v1()
        .cluster_roles()
        .dry_run()
        .apply("system:x", &json!({}), &ApplyOptions::new("me").force())
        .await
        .unwrap();
    let expected = [
        "/api/v1/namespaces/default/pods/a%20b%3Fc%23d",
        "/api/v1/pods?labelSelector=a+in+%28b%29%2Cc%21%3Dd%26e&limit=500",
        "/apis/rbac.authorization.k8s.io/v1/clusterroles/system:x?dryRun=All&fieldManager=me&force=true",
    ];
    assert_eq!(sent.take().iter().map(|request| request.uri().to_string()).collect::<Vec<_>>(), expected);

    for name in ["", "..", "a/b", "%2e"] {
        assert!(matches!(pods.delete(name, &DeleteOptions::default()).await, Err(Error::Request(_))), "{name:?}");
    }
    let error = pods.namespace("").get("web").await.unwrap_err();
    assert_eq!(error.to_string(), "invalid request: pods are namespaced, and no namespace was given");
    assert!(sent.take().is_empty());
}

#[tokio::test]
async fn a_list_asks_for_exactly_a_version_or_for_none_older() {
    let (clientset, sent) = answering(|_, _| reply(200, r#"{"metadata": {}}"#));
    let pods = clientset.core_v1().pods("default");
    pods.list(&ListOptions::default().limit(5).exact_resource_version("7")).await.unwrap();
    pods.list(&ListOptions::default().limit(5).resource_version("7")).await.unwrap();
    let expected = ["Exact", "NotOlderThan"].map(|how| format!("limit=5&resourceVersion=7&resourceVersionMatch={how}"));
    assert_eq!(sent.take().iter().map(|request| request.uri().query().unwrap()).collect::<Vec<_>>(), expected);
}

#[tokio::test]
async fn errors_keep_the_status_or_make_one() {
    let (clientset, _) = answering(|earlier, _| match earlier {
        0 => reply(
            409,
            json!({"status": "Failure", "reason": "AlreadyExists", "message": "taken", "details": {"name": "a"}}),
        ),
        _ => reply(403, "<h1>the proxy says no</h1>\n"),
    });
    let maps = clientset.core_v1().config_maps("default");
    let error = maps.create(&config_map("a")).await.unwrap_err();
    assert!(error.is_already_exists() && !error.is_conflict());
    assert_eq!(error.status().unwrap().details.as_ref().unwrap().name, "a");
    let error = maps.get("a").await.unwrap_err();
    assert!(error.is_forbidden());
    assert_eq!(error.to_string(), "the server answered 403 Forbidden: <h1>the proxy says no</h1>");
}

#[tokio::test(start_paused = true)]
async fn broken_connections_and_server_errors_are_retried_for_reads_only() {
    for failure in [|| Err("connection reset".into()), || reply(503, "")] as [fn() -> Reply; 2] {
        let (clientset, sent) = answering(move |earlier, _| if earlier < 2 { failure() } else { reply(200, "{}") });
        let maps = clientset.core_v1().config_maps("default");
        maps.get("a").await.unwrap();
        assert_eq!(sent.take().len(), 3);
        assert!(maps.create(&config_map("a")).await.unwrap_err().is_transient());
        assert_eq!(sent.take().len(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn too_many_requests_is_retried_after_the_time_that_it_names() {
    let (clientset, sent) = answering(|earlier, request| {
        let mut response = reply(if earlier < 2 { 429 } else { 201 }, "{}")?;
        if !request.uri().path().ends_with("eviction") {
            response.headers_mut().insert("retry-after", 7.into());
        }
        Ok(response)
    });
    let since = Instant::now();
    clientset.core_v1().config_maps("default").create(&config_map("a")).await.unwrap();
    assert_eq!((sent.take().len(), since.elapsed().as_secs()), (3, 14));
    let refusal = clientset.core_v1().pods("default").evict("web", &DeleteOptions::default()).await.unwrap_err();
    assert_eq!((refusal.status().unwrap().code, sent.take().len()), (429, 1));
}

#[tokio::test(start_paused = true)]
async fn a_conflict_is_retried_from_a_fresh_read() {
    let fake = Fake::new(1);
    fake.put("configmaps", json!({"metadata": {"name": "counter"}, "data": {"count": "0"}}));
    let maps = fake.client().core_v1().config_maps("default");
    let increment = || async {
        let mut map = maps.get("counter").await?;
        let count = map.data.as_mut().unwrap().get_mut("count").unwrap();
        *count = (count.parse::<u32>().unwrap() + 1).to_string();
        pass(0.001).await;
        maps.update(&map).await
    };
    join_all((0..5).map(|_| retry_on_conflict(increment))).await;
    assert_eq!(fake.objects("configmaps")["counter"]["data"]["count"], "5");
}

#[tokio::test(start_paused = true)]
async fn a_timeout_ends_a_call_and_frees_it_but_spares_a_watch() {
    let in_flight = Arc::new(());
    let held = Arc::downgrade(&in_flight);
    let silent = tower::service_fn(move |_| {
        let held = held.upgrade();
        std::future::pending::<Reply>().inspect(move |_| drop(held))
    });
    let clientset = Clientset::new(Config::in_memory(silent).timeout(Duration::from_secs(5))).unwrap();
    let pods = clientset.core_v1().pods("default");
    for (pods, seconds) in [(pods.clone(), 5), (pods.timeout(Duration::from_secs(60)), 60)] {
        let since = Instant::now();
        assert!(matches!(pods.patch("a", &Patch::Merge(json!({}))).await, Err(Error::Timeout(_))));
        assert_eq!((since.elapsed().as_secs(), Arc::strong_count(&in_flight)), (seconds, 1));
    }

    let fake = Fake::new(1);
    let maps = Clientset::new(fake.config().timeout(Duration::from_secs(5))).unwrap().core_v1().config_maps("default");
    let mut watch =
        maps.timeout(Duration::from_secs(1)).watch(&ListOptions::default().resource_version("0")).await.unwrap();
    let later = pass(100.0).map(|()| fake.put("configmaps", json!({"metadata": {"name": "late"}})));
    assert!(tokio::join!(watch.try_next(), later).0.unwrap().is_some());
}

/// How long twenty calls to each of two groups take.
async fn time_forty_calls(config: Config) -> Duration {
    let (clientset, since) = (Clientset::new(config).unwrap(), Instant::now());
    let paths = ["/api/v1/pods", "/apis/apps/v1/deployments"].repeat(20);
    join_all(paths.into_iter().map(|path| clientset.rest().get(path).bytes())).await;
    since.elapsed()
}

#[tokio::test(start_paused = true)]
async fn each_group_has_a_bucket_unless_a_rate_or_a_limiter_is_given() {
    let own = || Arc::new(TokenBucket::new(10.0, 10).unwrap());
    assert_eq!(time_forty_calls(limited()).await, Duration::from_secs(2));
    assert_eq!(time_forty_calls(limited().rate_limit(5.0, 10)).await, Duration::from_secs(6));
    assert_eq!(time_forty_calls(limited().rate_limiter(own())).await, Duration::from_secs(3));
    assert_eq!(time_forty_calls(limited().no_rate_limit()).await, Duration::ZERO);

    let both = AppsV1::new(limited().rate_limit(1.0, 1).rate_limiter(own())).unwrap_err();
    assert!(both.to_string().contains("not both"), "{both}");
    for (rate, burst) in [(0.0, 1), (-1.0, 1), (f64::NAN, 1), (1e-300, 1), (1.0, 0)] {
        assert!(matches!(Clientset::new(limited().rate_limit(rate, burst)), Err(Error::Config(_))), "{rate}");
    }
}

#[tokio::test(start_paused = true)]
async fn watches_and_renewals_skip_the_queue_and_dropped_calls_take_no_token() {
    let (clientset, since) = (Clientset::new(limited().rate_limit(1.0, 1)).unwrap(), Instant::now());
    let pods = clientset.core_v1().pods("default");
    let mut backlog = Box::pin(join_all((0..20).map(|_| pods.get("a"))));
    assert!((&mut backlog).now_or_never().is_none());
    drop(pods.watch(&ListOptions::default()).await.unwrap());
    clientset.coordination_v1().leases("default").patch("a", &Patch::Merge(json!({}))).await.unwrap();
    assert_eq!(since.elapsed(), Duration::ZERO);
    drop(backlog);
    pods.get("a").await.unwrap();
    assert_eq!(since.elapsed(), Duration::from_secs(1));
}

#[tokio::test(start_paused = true)]
async fn an_unthrottled_call_neither_waits_for_a_token_nor_takes_one() {
    let (clientset, since) = (Clientset::new(limited().rate_limit(1.0, 1)).unwrap(), Instant::now());
    let pods = clientset.core_v1().pods("default");
    pods.get("a").await.unwrap();
    pods.unthrottled().get("a").await.unwrap();
    clientset.rest().get("/").unthrottled().bytes().await.unwrap();
    assert_eq!(since.elapsed(), Duration::ZERO);
    pods.get("a").await.unwrap();
    assert_eq!(since.elapsed(), Duration::from_secs(1));
}

#[tokio::test(start_paused = true)]
async fn a_long_wait_is_logged_once_with_its_cure() {
    let log = tempfile::NamedTempFile::new().unwrap();
    let _logging =
        tracing::subscriber::set_default(tracing_subscriber::fmt().with_writer(log.reopen().unwrap()).finish());
    time_forty_calls(limited()).await;
    assert_eq!(std::fs::read_to_string(log).unwrap().matches("raise it with Config::rate_limit").count(), 1);
}

#[tokio::test]
async fn discovery_is_remembered_until_a_name_is_missing() {
    let resource = |name, kind, short| json!({"name": name, "singularName": "", "kind": kind, "shortNames": [short], "namespaced": true, "verbs": ["get"]});
    let (clientset, sent) = answering(move |_, request| {
        let versions =
            |group| ["v1beta1", "v1"].map(|it| json!({"groupVersion": format!("{group}/{it}"), "version": it}));
        let group = |name| json!({"name": name, "versions": versions(name), "preferredVersion": versions(name)[1]});
        match request.uri().path() {
            "/api" => reply(200, json!({"kind": "APIVersions", "versions": ["v1"]})),
            "/apis" => reply(200, json!({"groups": [group("example.com"), group("broken")]})),
            "/api/v1" => {
                reply(200, json!({"resources": [resource("pods", "Pod", "po"), resource("pods/log", "Pod", "")]}))
            }
            path if path.contains("example") => reply(200, json!({"resources": [resource("widgets", "Widget", "w")]})),
            _ => reply(404, ""),
        }
    });
    let discovery = clientset.discovery();
    assert_eq!(discovery.resolve("po").await.unwrap().subresources, ["log"]);
    assert_eq!(discovery.catalog().await.unwrap().unavailable, ["broken/v1", "broken/v1beta1"]);
    let requests_per_reading = sent.take().len();
    for (name, version) in
        [("Widget", "v1"), ("w", "v1"), ("widgets.example.com", "v1"), ("widget.v1beta1.example.com", "v1beta1")]
    {
        assert_eq!(discovery.resolve(name).await.unwrap().gvr.version, version, "{name}");
    }
    assert!(sent.take().is_empty());
    assert!(matches!(discovery.resolve_kind("v1", "Widget").await, Err(Error::UnknownResource(_))));
    assert_eq!(sent.take().len(), requests_per_reading);
}
