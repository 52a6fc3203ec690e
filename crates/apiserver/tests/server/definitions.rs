//! CustomResourceDefinitions: how they come to be served, their versions, and their end.

use serde_json::{Value, json};

use crate::harness::*;

pub const DEFINITIONS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
pub const DEFINITION: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/widgets.example.com";
pub const WIDGETS: &str = "/apis/example.com/v1/namespaces/default/widgets";
pub const WIDGETS_V2: &str = "/apis/example.com/v2/namespaces/default/widgets";

/// `properties` are those of the spec, in YAML.
fn version_with(name: &str, properties: &str) -> Value {
    let schema = json!({"type": "object", "properties": {"spec": {"type": "object", "properties": yaml(properties)}}});
    json!({"name": name, "served": true, "storage": name == "v1", "schema": {"openAPIV3Schema": schema}})
}

fn definition(plural: &str, kind: &str, versions: &[Value]) -> Value {
    let names = json!({"plural": plural, "kind": kind});
    let spec = json!({"group": "example.com", "scope": "Namespaced", "names": names, "versions": versions});
    json!({"metadata": {"name": format!("{plural}.example.com")}, "spec": spec})
}

fn widgets() -> Value {
    definition("widgets", "Widget", &[version_with("v1", "size: {type: integer}")])
}

pub fn widget(name: &str, size: i64) -> Value {
    json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": name}, "spec": {"size": size}})
}

async fn define(api: &Api, definition: &Value) {
    api.post(DEFINITIONS, definition).await.ok();
    settle().await;
}

pub async fn with_widgets() -> Api {
    let api = Api::start().await;
    define(&api, &widgets()).await;
    api
}

/// `size` is called `width` in v2. `tamper` gets each converted object.
pub async fn with_conversion(tamper: fn(&mut Value)) -> (Api, Calls) {
    let api = Api::start().await;
    let calls = api.webhook("convert", move |request| {
        let (wanted, mut objects) = (&request["desiredAPIVersion"], request["objects"].clone());
        for object in objects.as_array_mut().unwrap() {
            let [from, to] = if wanted == "example.com/v1" { ["width", "size"] } else { ["size", "width"] };
            (object["apiVersion"], object["spec"]) = (wanted.clone(), json!({to: object["spec"][from], "stray": 1}));
            tamper(object);
        }
        json!({"result": {"status": "Success"}, "convertedObjects": objects})
    });
    let mut both = widgets();
    both["spec"]["versions"].as_array_mut().unwrap().push(version_with("v2", "width: {type: integer}"));
    both["spec"]["conversion"] = yaml(
        "{strategy: Webhook, webhook: {conversionReviewVersions: [v1], clientConfig: {service: {namespace: default, name: convert}}}}",
    );
    define(&api, &both).await;
    (api, calls)
}

#[tokio::test(start_paused = true)]
async fn whoever_sees_a_definition_established_can_discover_and_use_it() {
    let api = Api::start().await;
    let mut events = api.watch(DEFINITIONS, "").await;
    api.post(DEFINITIONS, &widgets()).await.ok();
    while condition(&events.next().await.unwrap()["object"], "Established")["status"] != "True" {}

    assert_eq!(api.get("/apis/example.com/v1").await.ok()["resources"][0]["kind"], "Widget");
    for (url, folder) in [("/openapi/v2", "/definitions"), ("/openapi/v3/apis/example.com/v1", "/components/schemas")] {
        let size = format!("{folder}/com.example.v1.Widget/properties/spec/properties/size/type");
        assert_eq!(api.get(url).await.ok().pointer(&size).unwrap(), "integer");
    }
    let mut events = api.watch(WIDGETS, "").await;
    let created = api.post(WIDGETS, &widget("a", 1)).await.ok();
    assert_eq!(api.get(WIDGETS).await.ok()["items"], json!([created]));
    assert_eq!(events.next().await.unwrap()["object"], created);
    settle().await;
    api.get("/apis/apiregistration.k8s.io/v1/apiservices/v1.example.com").await.ok();
}

#[tokio::test(start_paused = true)]
async fn a_contested_name_goes_to_the_older_definition_and_passes_on_when_that_is_deleted() {
    let api = Api::start().await;
    api.post(DEFINITIONS, &widgets()).await.ok();
    define(&api, &definition("gadgets", "Widget", &[version_with("v1", "{}")])).await;
    let rival = api.get(&format!("{DEFINITIONS}/gadgets.example.com")).await.ok();
    assert_eq!(condition(&rival, "NamesAccepted")["status"], "False");
    assert_eq!(api.get("/apis/example.com/v1/gadgets").await.code, 404);
    api.delete(DEFINITION).await.ok();
    settle().await;
    api.get("/apis/example.com/v1/gadgets").await.ok();
}

#[tokio::test(start_paused = true)]
async fn a_changed_schema_shows_in_stored_objects_and_ends_watches_where_a_label_does_not() {
    let api = with_widgets().await;
    api.post(WIDGETS, &widget("a", 1)).await.ok();
    let mut events = api.watch(WIDGETS, "").await;
    events.next().await.unwrap();
    api.merge(DEFINITION, "metadata: {labels: {a: b}}").await.ok();
    settle().await;
    api.post(WIDGETS, &widget("b", 1)).await.ok();
    assert_eq!(events.next().await.unwrap()["type"], "ADDED");

    let mut version = version_with("v1", "colour: {type: string, default: red}");
    version["selectableFields"] = json!([{"jsonPath": ".spec.colour"}]);
    let (tag, began) = (api.get("/openapi/v2").await.headers["etag"].clone(), tokio::time::Instant::now());
    api.merge(DEFINITION, &json!({"spec": {"versions": [version]}}).to_string()).await.ok();
    assert_eq!((events.next().await, began.elapsed().as_secs()), (None, 0));
    assert_eq!(api.get(&format!("{WIDGETS}/a")).await.ok()["spec"], json!({"colour": "red"}));
    assert_eq!(names(&api.get(&format!("{WIDGETS}?fieldSelector=spec.colour=red")).await.ok()), ["a", "b"]);
    assert_ne!(api.get("/openapi/v2").await.headers["etag"], tag);
}

#[tokio::test(start_paused = true)]
async fn a_definition_goes_only_after_its_objects_and_takes_no_new_ones_meanwhile() {
    let api = with_widgets().await;
    let mut held = widget("held", 1);
    held["metadata"]["finalizers"] = json!(["example.com/hold"]);
    for object in [held, widget("plain", 1)] {
        api.post(WIDGETS, &object).await.ok();
    }
    let events = api.watch(WIDGETS, &format!("resourceVersion={}", version(&api.get(WIDGETS).await.ok()))).await;
    assert!(condition(&api.delete(DEFINITION).await.ok(), "Terminating")["lastTransitionTime"].is_string());
    settle().await;
    let waiting = api.get(DEFINITION).await.ok();
    assert_eq!(condition(&waiting, "Terminating")["message"], "finalizers still hold some widgets");
    assert_eq!(api.post(WIDGETS, &widget("late", 1)).await.code, 405);

    api.merge(&format!("{WIDGETS}/held"), "metadata: {finalizers: null}").await.ok();
    settle().await;
    assert_eq!(events.rest().await, ["MODIFIED held", "DELETED plain", "DELETED held"]);
    for gone in [DEFINITION, WIDGETS, "/apis/example.com", "/apis/apiregistration.k8s.io/v1/apiservices/v1.example.com"]
    {
        assert_eq!(api.get(gone).await.code, 404, "{gone}");
    }
    define(&api, &widgets()).await;
    assert_eq!(api.get(WIDGETS).await.ok()["items"], json!([]));
}

#[tokio::test]
async fn custom_objects_are_served_from_the_first_moment_after_a_restart() {
    let folder = tempfile::tempdir().unwrap();
    let api = Api::on_disk(folder.path()).await;
    let mut events = api.watch(DEFINITIONS, "").await;
    api.post(DEFINITIONS, &widgets()).await.ok();
    while condition(&events.next().await.unwrap()["object"], "Established")["status"] != "True" {}
    let created = api.post(WIDGETS, &widget("a", 1)).await.ok();
    // The definition is now younger in the store than its object.
    api.merge(DEFINITION, "metadata: {labels: {a: b}}").await.ok();
    drop(events);
    api.stop().await;
    assert_eq!(Api::on_disk(folder.path()).await.get(&format!("{WIDGETS}/a")).await.ok(), created);
}

#[tokio::test(start_paused = true)]
async fn a_custom_kind_is_not_taken_for_the_built_in_one_of_its_name() {
    let api = Api::start().await;
    define(&api, &definition("bindings", "Binding", &[version_with("v1", "{}")])).await;
    let binding = json!({"apiVersion": "example.com/v1", "kind": "Binding", "metadata": {"name": "a"}});
    assert_eq!(api.post("/apis/example.com/v1/namespaces/default/bindings", &binding).await.ok()["kind"], "Binding");

    let mut shadow = definition("roles", "Role", &[version_with("v1", "{}")]);
    let approval = json!({"api-approved.kubernetes.io": "unapproved"});
    shadow["metadata"] = json!({"name": "roles.rbac.authorization.k8s.io", "annotations": approval});
    shadow["spec"]["group"] = "rbac.authorization.k8s.io".into();
    api.grant("kept", "ann", "[]").await;
    assert!(api.post(DEFINITIONS, &shadow).await.headers.contains_key("warning"));
    api.delete(&format!("{DEFINITIONS}/roles.rbac.authorization.k8s.io")).await.ok();
    settle().await;
    assert_eq!(names(&api.get(DEFINITIONS).await.ok()), ["bindings.example.com"]);
    api.get(&format!("{ROLES}/kept")).await.ok();
}

#[tokio::test(start_paused = true)]
async fn a_webhook_converts_a_list_in_one_call_and_may_change_only_labels_and_annotations_of_the_metadata() {
    let (api, calls) = with_conversion(|object| {
        object["metadata"]["labels"] = json!({"seen": "yes"});
        object["metadata"]["finalizers"] = json!(["example.com/sneaked"]);
    })
    .await;
    for (name, size) in [("a", 1), ("b", 2)] {
        api.post(WIDGETS, &widget(name, size)).await.ok();
    }
    assert_eq!(calls.take().len(), 0);
    let list = api.get(WIDGETS_V2).await.ok();
    let second = &list["items"][1];
    assert_eq!((calls.take().len(), &second["spec"]), (1, &json!({"width": 2})));
    assert!(second["metadata"]["labels"]["seen"] == "yes" && second["metadata"]["finalizers"].is_null());

    let mut events = api.watch(WIDGETS_V2, &format!("resourceVersion={}", version(&list))).await;
    assert_eq!(api.merge(&format!("{WIDGETS_V2}/a"), "spec: {width: 5}").await.ok()["spec"], json!({"width": 5}));
    assert_eq!(api.get(&format!("{WIDGETS}/a")).await.ok()["spec"], json!({"size": 5}));
    api.delete(&format!("{WIDGETS}/a")).await.ok();
    for kind in ["MODIFIED", "DELETED"] {
        let event = events.next().await.unwrap();
        assert_eq!((&event["type"], &event["object"]["spec"]), (&json!(kind), &json!({"width": 5})));
    }
}

#[tokio::test(start_paused = true)]
async fn a_conversion_that_goes_wrong_fails_only_the_version_that_needs_it() {
    let tampers: [fn(&mut Value); 4] = [
        |object| object["metadata"]["name"] = "other".into(),
        |object| object["apiVersion"] = "example.com/v1".into(),
        |object| object["metadata"]["labels"] = json!({"a": 1}),
        |object| *object = 5.into(),
    ];
    for tamper in tampers {
        let (api, _) = with_conversion(tamper).await;
        let mut events = api.watch(WIDGETS_V2, "").await;
        api.post(WIDGETS, &widget("a", 1)).await.ok();
        let failed = api.get(WIDGETS_V2).await.json();
        assert!(failed["message"].as_str().unwrap().starts_with("conversion webhook for example.com/v1"), "{failed}");
        assert_eq!(events.next().await.unwrap()["type"], "ERROR");
        api.delete(DEFINITION).await.ok();
        settle().await;
        assert_eq!(api.get(DEFINITION).await.code, 404);
    }
}

#[tokio::test(start_paused = true)]
async fn a_watch_that_is_behind_never_shows_a_new_object_through_the_old_schema() {
    let api = with_widgets().await;
    let stalled = api.watch(WIDGETS, "allowWatchBookmarks=true").await;
    let versions = [version_with("v1", "colour: {type: string}")];
    api.merge(DEFINITION, &json!({"spec": {"versions": versions}}).to_string()).await.ok();
    api.make(WIDGETS, "{apiVersion: example.com/v1, kind: Widget, metadata: {name: a}, spec: {colour: red}}")
        .await
        .ok();
    settle().await;
    assert_eq!(stalled.rest().await, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn watchers_share_one_conversion_of_each_change() {
    let (api, calls) = with_conversion(|_| {}).await;
    let watches = futures::future::join_all((0..5).map(|_| api.watch(WIDGETS_V2, "labelSelector=!odd"))).await;
    api.post(WIDGETS, &widget("a", 1)).await.ok();
    api.merge(&format!("{WIDGETS}/a"), "spec: {size: 2}").await.ok();
    for seen in futures::future::join_all(watches.into_iter().map(Events::rest)).await {
        assert_eq!(seen, ["ADDED a", "MODIFIED a"]);
    }
    assert_eq!(calls.take().len(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_definition_is_not_written_again_for_each_object_that_is_let_go() {
    let api = with_widgets().await;
    for name in ["a", "b", "c"] {
        let mut held = widget(name, 1);
        held["metadata"]["finalizers"] = json!(["example.com/hold"]);
        api.post(WIDGETS, &held).await.ok();
    }
    api.delete(DEFINITION).await.ok();
    settle().await;
    let waiting = api.get(DEFINITION).await.ok();
    for name in ["a", "b"] {
        api.merge(&format!("{WIDGETS}/{name}"), "metadata: {finalizers: null}").await.ok();
        settle().await;
    }
    assert_eq!(api.get(DEFINITION).await.ok(), waiting);
}

#[tokio::test(start_paused = true)]
async fn a_field_selector_reads_the_version_that_is_asked_for() {
    let (api, _) = with_conversion(|_| {}).await;
    let mut definition = api.get(DEFINITION).await.ok();
    definition["spec"]["versions"][1]["selectableFields"] = json!([{"jsonPath": ".spec.width"}]);
    api.put(DEFINITION, &definition).await.ok();
    let (selector, events) = ("fieldSelector=spec.width=2", api.watch(WIDGETS_V2, "fieldSelector=spec.width=2").await);
    for (name, size) in [("a", 1), ("b", 2), ("c", 2)] {
        api.post(WIDGETS, &widget(name, size)).await.ok();
    }
    api.merge(&format!("{WIDGETS}/c"), "spec: {size: 3}").await.ok();
    assert_eq!(api.get(&format!("{WIDGETS}?{selector}")).await.code, 400);
    assert_eq!(names(&api.delete(&format!("{WIDGETS_V2}?{selector}")).await.ok()), ["b"]);
    assert_eq!(events.rest().await, ["ADDED b", "ADDED c", "DELETED c", "DELETED b"]);
}

#[tokio::test(start_paused = true)]
async fn a_strict_apply_names_unknown_and_repeated_fields_and_takes_what_the_schema_preserves() {
    let api = Api::start().await;
    let open = "x-kubernetes-preserve-unknown-fields: true, type: object";
    let properties = format!("{{free: {{{open}}}, template: {{{open}, x-kubernetes-embedded-resource: true}}}}");
    define(&api, &definition("widgets", "Widget", &[version_with("v1", &properties)])).await;
    for (metadata, spec, complaint) in [
        ("", "free: {any: 1}", ""),
        ("", "odd: 1", ".spec.odd: field not declared in schema"),
        ("odd: 1", "", ".metadata.odd: field not declared in schema"),
        (
            "",
            "template: {apiVersion: v1, kind: A, metadata: {odd: 1}}",
            ".spec.template.metadata.odd: field not declared",
        ),
        ("", "free: {a: 1, a: 2}", "duplicate field \"spec.free.a\""),
    ] {
        let body = format!(
            "{{apiVersion: example.com/v1, kind: Widget, metadata: {{name: a, {metadata}}}, spec: {{{spec}}}}}"
        );
        let line = format!("PATCH {WIDGETS}/a?fieldManager=m&fieldValidation=Strict");
        let answer = api.send(&line, &[("content-type", "application/apply-patch+yaml")], body).await.json();
        let message = answer["message"].as_str().unwrap_or_default();
        assert!(message.contains(complaint) && message.is_empty() == complaint.is_empty(), "{answer}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_field_keeps_its_owner_under_the_name_that_another_version_gives_it() {
    let (api, _) = with_conversion(|_| {}).await;
    let (v1, v2) = (format!("{WIDGETS}/a"), format!("{WIDGETS_V2}/a"));
    let in_v2 =
        |spec| json!({"apiVersion": "example.com/v2", "kind": "Widget", "metadata": {"name": "a"}, "spec": yaml(spec)});
    let managers = |object: Value| {
        Value::from_iter(object["metadata"]["managedFields"].as_array().unwrap().iter().map(|it| it["manager"].clone()))
    };
    api.apply(&v1, "one", &widget("a", 1)).await.ok();
    let conflict = api.apply(&v2, "two", &in_v2("width: 2")).await.json();
    assert_eq!(conflict["message"], "Apply failed with 1 conflict: conflict with \"one\": .spec.size");
    assert_eq!(api.apply(&v2, "one", &in_v2("{}")).await.ok()["spec"], json!({}));

    api.apply(&v1, "one", &widget("a", 1)).await.ok();
    assert_eq!(managers(api.apply(&v2, "two&force=true", &in_v2("width: 2")).await.ok()), json!(["two"]));
    assert_eq!(
        managers(api.merge(&format!("{v1}?fieldManager=three"), "spec: {size: 3}").await.ok()),
        json!(["three"])
    );
}
