//! Creates, updates and patches under contention, and input that must be refused.

use std::time::Duration;

use coracle_ambient::Random;
use coracle_apiserver::Config;
use coracle_store::Memory;
use futures::future::join_all;
use serde_json::json;

use crate::harness::*;

#[tokio::test(start_paused = true)]
async fn racing_patches_all_land_and_of_racing_updates_one_does() {
    let api = Api::start().await;
    let path = format!("{MAPS}/a");
    api.post(MAPS, &named("a")).await.ok();
    let patches: Vec<_> = (0..20).map(|n| format!("data: {{k{n}: v}}")).collect();
    join_all(patches.iter().map(|patch| api.merge(&path, patch))).await;
    let current = api.get(&path).await.ok();
    assert_eq!(current["data"].as_object().unwrap().len(), 20);

    let updates: Vec<_> =
        (0..5).map(|n| json!({"metadata": current["metadata"], "data": {"k": n.to_string()}})).collect();
    let answers = join_all(updates.iter().map(|update| api.put(&path, update))).await;
    assert_eq!(answers.iter().map(|answer| answer.code).collect::<Vec<_>>(), [200, 409, 409, 409, 409]);
}

#[tokio::test(start_paused = true)]
async fn a_generated_name_that_is_taken_is_drawn_again() {
    let generated = json!({"metadata": {"generateName": "m-"}});
    let start = async || Api::on(Config { random: Random::seeded(5), ..config() }, Memory::open()).await;
    // Two servers draw the same numbers: each first makes one object, and then one with a generated name.
    let first = start().await;
    first.post(MAPS, &named("any")).await.ok();
    let name = first.post(MAPS, &generated).await.ok()["metadata"]["name"].take();
    let second = start().await;
    second.post(MAPS, &json!({"metadata": {"name": name}})).await.ok();
    assert_ne!(second.post(MAPS, &generated).await.ok()["metadata"]["name"], name);
}

#[tokio::test(start_paused = true)]
async fn applying_empty_maps_and_lists_again_later_is_no_change() {
    let api = Api::start().await;
    let config = yaml(
        "{apiVersion: v1, kind: Pod, metadata: {name: p, labels: {}, finalizers: [], creationTimestamp: null},
          spec: {containers: [{name: c, image: x, args: [], resources: {limits: {cpu: 0.5}}}], nodeSelector: {}}}",
    );
    let first = api.apply(&format!("{PODS}/p"), "one", &config).await.ok();
    tokio::time::sleep(Duration::from_secs(5)).await;
    assert_eq!(api.apply(&format!("{PODS}/p"), "one", &config).await.ok(), first);
}

#[tokio::test(start_paused = true)]
async fn an_empty_list_or_an_empty_entry_clears_the_managers() {
    let api = Api::start().await;
    for (name, entries) in [("a", "[]"), ("b", "[{}]")] {
        let created = api.post(MAPS, &json!({"metadata": {"name": name}, "data": {"k": "v"}})).await.ok();
        let cleared =
            api.merge(&format!("{MAPS}/{name}"), &format!("metadata: {{managedFields: {entries}}}")).await.ok();
        assert_eq!([created, cleared].map(|map| map["metadata"]["managedFields"].is_array()), [true, false]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_jobs_writer_owns_the_labels_that_it_inherits_but_not_those_that_are_generated() {
    let template = "{metadata: {labels: {a: b}}, spec: {restartPolicy: Never, containers: [{name: c, image: x}]}}";
    let job = yaml(&format!("{{metadata: {{name: j}}, spec: {{template: {template}}}}}"));
    let metadata =
        Api::start().await.post("/apis/batch/v1/namespaces/default/jobs", &job).await.ok()["metadata"].take();
    assert_eq!(metadata["labels"]["job-name"], "j");
    assert_eq!(metadata["managedFields"][0]["fieldsV1"]["f:metadata"], json!({"f:labels": {".": {}, "f:a": {}}}));
}

#[tokio::test(start_paused = true)]
async fn a_list_that_is_created_empty_is_owned_and_sending_it_again_is_no_change() {
    let (api, roles) = (Api::start().await, "/apis/rbac.authorization.k8s.io/v1/clusterroles");
    let role = yaml("{metadata: {name: r}, rules: []}");
    let created = api.post(roles, &role).await.ok();
    assert_eq!(created["metadata"]["managedFields"][0]["fieldsV1"], json!({"f:rules": {}}));
    assert_eq!(api.put(&format!("{roles}/r?fieldManager=other"), &role).await.ok(), created);
}

#[tokio::test(start_paused = true)]
async fn scaling_takes_the_replicas_from_their_applier() {
    let api = Api::start().await;
    let path = "/apis/apps/v1/namespaces/default/deployments/d";
    let config = yaml(
        "{apiVersion: apps/v1, kind: Deployment, metadata: {name: d}, spec: {replicas: 1, selector: {matchLabels: {a: b}},
          template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: x}]}}}}",
    );
    api.apply(path, "one", &config).await.ok();
    let foreign = |metadata: &str| {
        yaml(&format!("{{apiVersion: autoscaling/v1, kind: Scale, metadata: {{name: d, {metadata}}}}}"))
    };
    assert_eq!(api.apply(&format!("{path}/scale"), "other", &foreign("uid: other")).await.code, 409);
    assert_eq!(api.put(&format!("{path}/scale"), &foreign("namespace: other")).await.code, 400);
    let scale = api.merge(&format!("{path}/scale?fieldManager=scaler"), "spec: {replicas: 3}").await.ok();
    assert_eq!((&scale["spec"]["replicas"], &scale["status"]["selector"]), (&json!(3), &json!("a=b")));
    assert_eq!(
        api.apply(path, "one", &config).await.json()["message"],
        r#"Apply failed with 1 conflict: conflict with "scaler" with subresource "scale" using apps/v1: .spec.replicas"#
    );
}

#[tokio::test(start_paused = true)]
async fn a_body_of_any_shape_is_refused_or_stored_and_never_a_crash() {
    let api = Api::start().await;
    api.post(PODS, &pod("p")).await.ok();
    let shapes = ["null", "1", "\"x\"", "[]", "[null]", "[1]", "{}", r#"{"x":null}"#];
    let frames = [
        "@",
        r#"{"metadata":@}"#,
        r#"{"metadata":{"name":"p","managedFields":@}}"#,
        r#"{"spec":@}"#,
        r#"{"status":@}"#,
    ];
    let media = ["json", "merge-patch+json", "strategic-merge-patch+json", "json-patch+json", "apply-patch+yaml"];
    for body in frames.iter().flat_map(|frame| shapes.map(|shape| frame.replace('@', shape))) {
        let typed = body.replacen('{', r#"{"apiVersion":"v1","kind":"Pod","#, 1);
        for line in ["POST @", "PUT @/p", "PATCH @/p", "PATCH @/p/status", "POST @/p/binding", "DELETE @/absent"] {
            for (media, body) in media.iter().flat_map(|media| [(media, &body), (media, &typed)]) {
                let headers = [("content-type", &*format!("application/{media}"))];
                let answer = api.send(&(line.replace('@', PODS) + "?fieldManager=m"), &headers, body.clone()).await;
                assert_eq!(answer.json()["kind"], if answer.code < 300 { "Pod" } else { "Status" }, "{line} {body}");
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn patches_cannot_grow_an_object_past_the_limit() {
    let api = Api::start().await;
    let (templates, large) = ("/api/v1/namespaces/default/podtemplates", "x".repeat(2 << 20));
    let template = json!({"metadata": {"name": "t"}, "template": {"spec": {"containers": [{"name": "c", "image": "x", "args": [large]}]}}});
    api.post(templates, &template).await.ok();
    let copy = json!([{"op": "copy", "from": "/template/spec/containers/0/args", "path": "/template/spec/containers/0/command"}]);
    let headers = [("content-type", "application/json-patch+json")];
    assert_eq!(api.send(&format!("PATCH {templates}/t"), &headers, copy.to_string()).await.code, 413);
}
