//! Apply, and who comes to own which field.

use coracle_api::schema::{CustomDef, Form, Schema, Shape, StructDef};
use proptest::prelude::*;

use super::*;
use crate::testing::{pod_type, pods, seeded, yaml};

fn manager(name: &str) -> Manager<'_> {
    Manager {
        name,
        ty: pod_type(),
        api_version: "v1",
        subresource: "",
        ignored: &["status"],
        now: "2030-01-01T00:00:00Z",
    }
}

fn pod(rest: &str) -> Value {
    let mut pod = yaml("{apiVersion: v1, kind: Pod, metadata: {name: p}}");
    json_patch::merge(&mut pod, &yaml(rest));
    pod
}

fn owned(object: &Value, name: &str) -> Vec<String> {
    let owners = Owners::read(object).unwrap_or_default().0;
    owners.iter().filter(|(owner, _)| owner.manager == name).flat_map(|(_, fields)| fields.paths()).collect()
}

fn container_names(pod: &Value) -> String {
    pod["spec"]["containers"].as_array().unwrap().iter().map(|item| item["name"].as_str().unwrap()).collect()
}

#[test]
fn an_update_owns_what_it_changed_and_takes_it_from_others() {
    let first = manager("one").apply(None, &pod("metadata: {labels: {a: x, b: x}}"), false).unwrap();
    let mut second = first.clone();
    second["metadata"]["labels"]["b"] = "z".into();
    second["status"]["phase"] = "Ignored".into();
    manager("two").update(Some(&first), &mut second);
    assert_eq!(owned(&second, "one"), [".metadata.labels.a"]);
    assert_eq!(owned(&second, "two"), [".metadata.labels.b"]);
}

#[test]
fn a_conflict_names_the_owner_and_the_path_with_its_defaulted_keys() {
    let port =
        |name| pod(&format!("spec: {{containers: [{{name: c, ports: [{{containerPort: 80, name: {name}}}]}}]}}"));
    let live = manager("one").apply(None, &port("a"), false).unwrap();
    assert_eq!(
        manager("two").apply(Some(&live), &port("b"), false).unwrap_err().to_string(),
        r#"Apply failed with 1 conflict: conflict with "one": .spec.containers[name="c"].ports[containerPort=80,protocol="TCP"].name"#
    );
}

#[test]
fn items_of_other_managers_keep_their_place() {
    let containers = |names: &str| {
        let items: Vec<_> = names.chars().map(|name| json!({"name": name})).collect();
        pod(&json!({"spec": {"containers": items}}).to_string())
    };
    let live = manager("one").apply(None, &containers("abcd"), false).unwrap();
    for (applied, expected) in [("e", "abcde"), ("ec", "abecd"), ("ca", "bcda"), ("bed", "abced")] {
        let merged = manager("two").apply(Some(&live), &containers(applied), false).unwrap();
        assert_eq!(container_names(&merged), expected, "{applied}");
    }
}

#[test]
fn a_struct_goes_with_its_last_field() {
    let context = |text| pod(&format!("spec: {{securityContext: {text}}}"));
    let live = manager("one").apply(None, &context("{runAsUser: 1}"), false).unwrap();
    let emptied = manager("one").apply(Some(&live), &pod("spec: {hostname: h, securityContext: {}}"), false).unwrap();
    assert_eq!((&emptied["spec"]["hostname"], &emptied["spec"]["securityContext"]), (&json!("h"), &Value::Null));
}

#[test]
fn even_an_empty_apply_starts_the_record_of_an_untracked_object() {
    let applied = manager("one").apply(Some(&pod("spec: {hostname: h}")), &pod("{}"), false).unwrap();
    assert_eq!(owned(&applied, "before-first-apply"), [".spec.hostname"]);
}

#[test]
fn whoever_turns_a_scalar_into_an_object_takes_the_field() {
    let mut types = Schema::default();
    let any = types.add(Form::Scalar(Shape::Any));
    let manager = |name| Manager { ty: types.get(any), ..manager(name) };
    let live = manager("one").apply(None, &pod("spec: 1"), false).unwrap();
    let error = manager("two").apply(Some(&live), &pod("spec: {a: 1}"), false).unwrap_err();
    assert_eq!(error.to_string(), r#"Apply failed with 1 conflict: conflict with "one": .spec"#);
}

#[test]
fn a_custom_object_that_may_not_be_null_outlives_its_last_field() {
    let mut types = Schema::default();
    let mut ty = types.add(Form::Scalar(Shape::Any));
    for _ in 0..2 {
        let def = CustomDef {
            shape: Shape::Struct,
            is_untyped: false,
            members: StructDef::new(Vec::new(), Some(ty), false),
            list: None,
            preserves_unknown: false,
            is_resource: false,
            keeps_null: false,
        };
        ty = types.add(Form::Custom(Box::new(def)));
    }
    let manager = Manager { ty: types.get(ty), ..manager("one") };
    let live = manager.apply(None, &pod("spec: {a: 1}"), false).unwrap();
    assert_eq!(manager.apply(Some(&live), &pod("spec: {}"), false).unwrap()["spec"], json!({}));
}

#[test]
fn a_key_that_is_applied_twice_is_refused() {
    let error = manager("one").apply(None, &pod("spec: {containers: [{name: a}, {name: a}]}"), false).unwrap_err();
    assert_eq!(error.to_string(), r#".spec.containers[name="a"]: duplicate entries for key"#);
}

#[test]
fn the_oldest_updaters_are_merged() {
    let mut live = None;
    for n in 10..40 {
        let mut new = live.clone().unwrap_or_else(|| pod("{}"));
        new["metadata"]["labels"][format!("l{n}")] = "x".into();
        manager(&format!("m{n}")).update(live.as_ref(), &mut new);
        live = Some(new);
    }
    let owners = Owners::read(&live.unwrap()).unwrap().0;
    assert_eq!((owners.len(), owners.iter().map(|(_, fields)| fields.paths().len()).sum()), (10, 31));
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_sole_applier_gets_exactly_its_latest_configuration(first in pods(), second in pods()) {
        let live = manager("one").apply(None, &first, false).unwrap();
        let fresh = manager("one").apply(None, &second, false).unwrap();
        prop_assert_eq!(manager("one").apply(Some(&live), &second, false).unwrap(), fresh);
    }

    #[test]
    fn a_forced_apply_settles_at_once_and_withdrawing_it_harms_no_other_owner(theirs in pods(), ours in pods()) {
        let live = manager("one").apply(None, &theirs, false).unwrap();
        let forced = manager("two").apply(Some(&live), &ours, true).unwrap();
        let later = Manager { now: "2031-01-01T00:00:00Z", ..manager("two") };
        prop_assert_eq!(&later.apply(Some(&forced), &ours, false).unwrap(), &forced);

        let withdrawn = manager("two").apply(Some(&forced), &pod("{}"), false).unwrap();
        prop_assert_eq!(owned(&withdrawn, "one"), owned(&forced, "one"));
        prop_assert!(owned(&withdrawn, "two").is_empty());
    }

    #[test]
    fn a_set_survives_its_json_form(config in pods()) {
        let set = claimed(Node::root(pod_type()), &config).unwrap();
        prop_assert_eq!(FieldSet::from_json(&set.clone().into_json()), Some(set));
    }
}
