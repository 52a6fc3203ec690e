//! Which of the nodes that fit is chosen.

use k8s_openapi::api::apps::v1::ReplicaSet;
use k8s_openapi::api::core::v1::Service;

use super::*;

fn preferred(kind: &str, terms: Value) -> Value {
    spec(json!({"affinity": {kind: {"preferredDuringSchedulingIgnoredDuringExecution": terms}}}))
}

/// Other things being equal, a pod goes to `idle`.
fn busy_and_idle() -> Test {
    let mut test = Test::new(&["busy", "idle"]);
    test.pod("resident", all([cpu(1), app("cache"), on("busy")]));
    assert_eq!(test.trial(json!({})), "idle");
    test
}

#[test]
fn pods_that_request_nothing_are_spread_before_any_is_bound() {
    let mut test = Test::new(&["a", "b", "c"]);
    (0..30).for_each(|number| test.pod(&number.to_string(), json!({})));
    let decisions = test.decisions();
    assert_eq!(["a", "b", "c"].map(|node| decisions.iter().filter(|it| it.ends_with(node)).count()), [10; 3]);
}

#[test]
fn preferences_outweigh_the_load() {
    let mut test = busy_and_idle();
    let prefer = |weight: i32, node: &str| json!({"weight": weight, "preference": {"matchExpressions": [{"key": HOST, "operator": "In", "values": [node]}]}});
    assert_eq!(test.trial(preferred("nodeAffinity", json!([prefer(1, "idle"), prefer(2, "busy")]))), "busy");
    let toward = |app| json!([{"weight": 1, "podAffinityTerm": term(app, HOST)}]);
    assert_eq!(test.trial(preferred("podAffinity", toward("cache"))), "busy");

    test.pod("loner", all([app("loner"), on("idle"), preferred("podAntiAffinity", toward("web"))]));
    assert_eq!(test.trial(preferred("podAntiAffinity", toward("loner"))), "busy");
    assert_eq!(test.trial(app("web")), "busy");
    assert_eq!(test.trial(spread("loner", HOST, json!({"whenUnsatisfiable": "ScheduleAnyway"}))), "busy");
}

#[test]
fn a_soft_taint_repels_those_that_do_not_tolerate_it() {
    let mut test = busy_and_idle();
    test.node("idle", spec(json!({"taints": [{"key": "k", "effect": "PreferNoSchedule"}]})));
    assert_eq!(test.trial(json!({})), "busy");
    assert_eq!(test.trial(spec(json!({"tolerations": [{"key": "k", "operator": "Exists"}]}))), "idle");
}

#[test]
fn the_replicas_of_an_owner_or_a_service_are_spread_by_default() {
    let mut test = busy_and_idle();
    let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "uid": "1", "controller": true});
    let owned = with(app("web"), json!({"metadata": {"ownerReferences": [owner]}}));
    test.put::<ReplicaSet>("web", spec(json!({"selector": {"matchLabels": {"app": "web"}}})));
    test.pod("first", with(app("web"), on("idle")));
    assert_eq!((test.trial(app("web")), test.trial(owned)), ("idle".into(), "busy".into()));
    test.put::<Service>("web", spec(json!({"selector": {"app": "web"}})));
    assert_eq!(test.trial(app("web")), "busy");
}

#[test]
fn a_node_that_has_a_large_image_is_preferred() {
    let mut test = busy_and_idle();
    test.node("busy", json!({"status": {"images": [{"names": ["host:5000/big:latest"], "sizeBytes": 900_000_000}]}}));
    let running = |image: &str| spec(json!({"containers": [{"name": "c", "image": image}]}));
    assert_eq!(test.trial(running("host:5000/big")), "busy");
    assert_eq!(test.trial(running("host:5000/big:2")), "idle");
}

#[test]
fn a_pod_goes_where_it_evens_out_cpu_and_memory() {
    let asking = |cpu: &str, memory: &str| {
        spec(json!({"containers": [{"name": "c", "resources": {"requests": {"cpu": cpu, "memory": memory}}}]}))
    };
    let mut test = Test::new(&["a", "b"]);
    test.pod("thinks", with(asking("2", "0"), on("a")));
    test.pod("remembers", with(asking("0", "4Gi"), on("b")));
    assert_eq!((test.trial(asking("1", "0")), test.trial(asking("0", "2Gi"))), ("b".into(), "a".into()));
}
