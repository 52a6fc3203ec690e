//! CustomResourceDefinitions and their objects: upstream's answers, and the limits that upstream lacks.

use std::collections::BTreeMap;

use coracle_api::schema;
use coracle_kinds::{
    Edit, Read, Resource,
    custom::{Definition, version_rank},
};
use serde_json::{Value, json};

use crate::{
    Request, Server, change, compare,
    local::Local,
    resource_of,
    script::{attempts, is_refusal, name, outcome, row},
};

fn read(definition: &Value) -> Definition {
    Definition::read(&definition.to_string().into()).unwrap()
}

/// Creates the manifest, or updates the object of its name.
fn write(server: &mut dyn Server, resource: &Resource, manifest: &Value, lines: &mut Vec<String>) -> Option<Value> {
    let (old, mut object) = (server.send(resource, Request::Get { name: name(manifest) }), manifest.clone());
    let reply = if is_refusal(&old) {
        server.send(resource, Request::Create { object: manifest, dry_run: false })
    } else {
        object.copy("metadata.resourceVersion", &old.body);
        server.send(resource, Request::Update { object: &object, part: None, dry_run: false })
    };
    let mut shown = reply.body.clone();
    // The order of the conditions depends on which of upstream's controllers is first.
    shown.remove("status.conditions");
    lines.push(format!("written: {}", outcome(&crate::Reply { body: shown, ..reply }, manifest, "")));
    (reply.body["status"] != "Failure").then_some(reply.body)
}

fn vary(server: &mut dyn Server, resource: &Resource, manifest: &Value, stored: &Value, lines: &mut Vec<String>) {
    let builtin = schema::builtin(&resource.api_version(), &resource.kind);
    let places = |object| {
        builtin.map_or_else(|| change::untyped_places(object, "", ""), |ty| change::places(ty, object, "", ""))
    };
    let mut fresh = manifest.clone();
    fresh.set("metadata.name", if builtin.is_some() { "fresh.example.com" } else { "fresh" });
    if builtin.is_some() {
        fresh.set("spec.names.plural", "fresh");
    }
    let plain = server.send(resource, Request::Create { object: &fresh, dry_run: true }).body;
    for place in places(&fresh) {
        let create = |object: &Value| server.send(resource, Request::Create { object, dry_run: true });
        lines.push(format!("create {}", attempts(&place, usize::MAX, &fresh, &plain, create)));
    }
    let mut sent = stored.clone();
    sent.fill("status", manifest["status"].clone());
    for part in [None, Some("status")].into_iter().filter(|_| resource.has_status()) {
        let is_tried = |path: &str| !path.starts_with("metadata") && !path.starts_with("status.conditions");
        for place in places(&sent).iter().filter(|place| is_tried(&place.path)) {
            let tries = if place.path.starts_with("status") == part.is_some() { 4 } else { continue };
            let update = |object: &Value| server.send(resource, Request::Update { object, part, dry_run: true });
            lines.push(format!("{} {}", part.unwrap_or("update"), attempts(place, tries, &sent, &sent, update)));
        }
    }
}

#[test]
fn definitions_and_their_objects() {
    compare_file("definitions");
}

pub fn compare_file(file: &str) {
    let mut defined = BTreeMap::<String, Resource>::new();
    compare(file, &mut |server, manifest| {
        let (mut lines, is_definition) = (Vec::new(), manifest["kind"] == "CustomResourceDefinition");
        let resource = if is_definition { resource_of(manifest) } else { defined[manifest.text("kind")].clone() };
        let Some(mut stored) = write(server, &resource, manifest, &mut lines) else { return lines };
        if is_definition {
            stored = server.settled(&resource, name(manifest));
            let conditions = stored
                .list("status.conditions")
                .iter()
                .map(|each| ["type", "status", "reason"].map(|field| each.text(field)).join(":"));
            let mut conditions: Vec<_> = conditions.collect();
            conditions.sort();
            lines.push(format!("settled: {} {}", stored.at("status.acceptedNames"), conditions.join(" ")));
            let first = read(&stored).versions.remove(0).resource;
            defined.insert(first.kind.clone(), first);
        } else {
            lines.extend(row(server, &resource, manifest));
        }
        if name(manifest).contains("vary") {
            vary(server, &resource, manifest, &stored, &mut lines);
        }
        lines
    });
}

fn definition(spec: Value) -> Value {
    let schema = json!({"openAPIV3Schema": {"type": "object", "properties": {"spec": spec}}});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": "as.b.c"},
        "spec": {
            "group": "b.c", "scope": "Cluster", "names": {"plural": "as", "kind": "A"},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
        },
    })
}

/// The first refusal that a schema for `spec`, or else an object with that `spec`, meets.
fn refusal(schema: Value, spec: Value) -> String {
    let (mut server, definition) = (Local::default(), definition(schema));
    let mut reply = server.send(&resource_of(&definition), Request::Create { object: &definition, dry_run: true });
    if !is_refusal(&reply) {
        let object = json!({"apiVersion": "b.c/v1", "kind": "A", "metadata": {"name": "a"}, "spec": spec});
        reply =
            server.send(&read(&reply.body).versions[0].resource, Request::Create { object: &object, dry_run: true });
    }
    let cause = &reply.body["details"]["causes"][0];
    format!("{}: {}", cause.text("field"), cause.text("message"))
}

#[test]
fn the_messages_that_people_search_for_are_kept() {
    let spec = json!({"type": "object", "properties": {"size": {"type": "integer", "maximum": 9, "enum": [1, 10]}}, "required": ["size"]});
    for (size, message) in [
        (json!(10), "spec.size: Invalid value: 10: spec.size in body should be less than or equal to 9"),
        (json!(2), r#"spec.size: Unsupported value: 2: supported values: "1", "10""#),
        (json!("a"), r#"spec.size: Invalid value: "string": spec.size in body must be of type integer: "string""#),
        (json!(null), "spec.size: Required value"),
    ] {
        assert_eq!(refusal(spec.clone(), json!({"size": size})), message);
    }
}

#[test]
fn what_would_run_away_is_refused_with_the_limit() {
    let list = |items: Value| json!({"type": "array", "items": items});
    let nested = (0..12).fold(json!({"type": "string", "default": "a".repeat(1000)}), |inner, _| {
        let record = json!({"type": "object", "properties": {"a": inner}});
        json!({"type": "array", "items": record, "default": vec![json!({}); 10]})
    });
    let large = |count: usize| json!({"pattern": format!("{count}{}", "a{1000}".repeat(400))});
    let keyed = json!({
        "type": "array", "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["a"],
        "items": {"type": "object", "properties": {"a": {"type": "string", "default": "a".repeat(600)}}},
    });
    for (schema, spec, limit) in [
        (nested, json!([{}]), "4194304 bytes"),
        (json!({"type": "string", "pattern": "a{1000}".repeat(600)}), json!(""), "500000 states"),
        (json!({"type": "string", "allOf": (0..6).map(large).collect::<Value>()}), json!(""), "2000000 states"),
        (json!({"type": "string", "pattern": "[ab]{1000}c"}), json!("a".repeat(1 << 20)), "300000000 steps"),
        (
            list(json!({"type": "string", "enum": ["a", "b".repeat(1 << 20)]})),
            json!(vec!["a"; 1000]),
            "300000000 steps",
        ),
        (keyed, json!([]), "512 bytes"),
    ] {
        let refusal = refusal(schema, spec);
        assert!(refusal.contains(limit), "{refusal}");
    }
}

#[test]
fn a_definition_is_read_without_its_schemas() {
    let mut stored = definition(json!({"type": "string"}));
    let more = json!([
        {"name": "v1beta1", "served": true, "deprecated": true, "selectableFields": [{"jsonPath": ".spec.a"}]},
        {"name": "v2", "deprecated": true},
    ]);
    stored["spec"]["versions"].as_array_mut().unwrap().extend(more.list("").to_vec());
    stored.set("metadata.managedFields", json!([{}]));
    stored.set("status.acceptedNames", json!({"plural": "as", "kind": "Old", "shortNames": ["o"]}));
    let Definition { outline, versions } = read(&stored);

    let schema = stored["spec"]["versions"][0].take_at("schema.openAPIV3Schema");
    assert_eq!(versions[0].schema, schema.to_string());
    ["metadata.managedFields", "spec.versions.*.schema"].iter().for_each(|path| stored.remove(path));
    assert_eq!(outline, stored);
    assert_eq!((&*versions[0].resource.kind, &*versions[0].resource.short_names[0]), ("Old", "o"));
    let warnings: Vec<_> = versions.iter().map(|version| version.resource.strategy.deprecation()).collect();
    assert_eq!(
        warnings,
        [None, Some("b.c/v1beta1 Old is deprecated; use b.c/v1 Old"), Some("b.c/v2 Old is deprecated")]
    );
    let strategy = &versions[1].resource.strategy;
    let fields = (strategy.selectable_fields(), strategy.field_values(br#"{"spec": {"a": 1}}"#).unwrap());
    assert_eq!(fields, (vec!["spec.a".to_owned()], vec!["1".to_owned()]));
}

#[test]
fn a_write_to_the_status_changes_nothing_else_and_may_make_it_null() {
    let mut stored = definition(json!({"type": "integer"}));
    let version = &mut stored["spec"]["versions"][0];
    version.set("subresources.status", json!({}));
    version.set("schema.openAPIV3Schema.properties.status", json!({"type": "object", "nullable": true}));
    let (mut server, resource) = (Local::default(), read(&stored).versions.remove(0).resource);
    let mut created =
        server.send(&resource, Request::Create { object: &json!({"metadata": {"name": "a"}}), dry_run: false }).body;
    let object = &json!({"metadata": {"name": "a", "labels": {"a": "b"}}, "spec": 1, "status": null});
    created["status"] = Value::Null;
    assert_eq!(server.send(&resource, Request::Update { object, part: Some("status"), dry_run: true }).body, created);
}

#[test]
fn an_applied_object_must_have_its_schemas_shapes() {
    let keyed = json!({
        "type": "array", "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["a"],
        "items": {"type": "object", "properties": {"a": {"x-kubernetes-int-or-string": true}, "b": {"type": "string"}}},
    });
    let resource = read(&definition(keyed)).versions.remove(0).resource;
    let check = |spec| {
        let checked = coracle_api::json::check(resource.strategy.own_type().unwrap(), &json!({"spec": spec}));
        checked.map_or_else(|error| error.to_string(), |unknown| unknown.concat())
    };
    assert_eq!(check(json!([{"a": 1, "b": null}, {"a": "1"}])), "");
    assert_eq!(check(json!([{"a": 1, "c": 1}])), "spec[0].c");
    assert_eq!(check(json!([{"b": ""}])), "spec[0]: omits all key fields");
    assert_eq!(check(json!(5)), "spec: expected a list, found 5");
}

#[test]
fn versions_rank_by_maturity_and_then_by_number() {
    let names = ["v10", "v2", "v11beta2", "v3beta10", "v3beta9", "v12alpha1", "first", "v1x"];
    assert!(names.windows(2).all(|pair| version_rank(pair[0]) > version_rank(pair[1])));
}

#[test]
fn a_deleted_definition_is_held_until_its_objects_are_gone() {
    let mut deleted = definition(json!({}));
    resource_of(&deleted).strategy.begin_deletion(&mut deleted);
    assert_eq!(deleted["metadata"]["finalizers"], json!(["customresourcecleanup.apiextensions.k8s.io"]));
    assert_eq!(deleted.condition("Terminating"), "True");
}
