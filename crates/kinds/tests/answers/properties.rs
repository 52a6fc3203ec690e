//! What holds for every kind, and the parts of a strategy that no recorded answer shows.

use std::collections::BTreeMap;

use coracle_api::schema;
use coracle_kinds::{Verb, Write};
use proptest::{
    prelude::*,
    sample::Index,
    test_runner::{Config, RngSeed, TestRunner},
};
use serde_json::{Value, json};

use crate::{Request, Server, change, local::Local, manifests, resource_of};

const VALID: [&str; 5] = ["cluster", "core", "pods", "storage", "workloads"];

fn write(old: Option<&Value>) -> Write<'_> {
    let extra = const { &BTreeMap::new() };
    Write { old, part: None, now: jiff::Timestamp::UNIX_EPOCH, user: "", uid: "", groups: &[], extra }
}

fn created(manifest: &Value) -> Value {
    Local::default().send(&resource_of(manifest), Request::Create { object: manifest, dry_run: true }).body
}

#[test]
fn every_kind_that_can_be_stored_has_a_minimal_manifest() {
    let stored = coracle_kinds::builtin().into_iter().filter(|resource| resource.verbs.contains(&Verb::Update));
    let covered = manifests("minimal").into_iter().map(|(resource, _)| resource.kind);
    assert_eq!(stored.map(|resource| resource.kind).collect::<Vec<_>>(), covered.collect::<Vec<_>>());
}

#[test]
fn whatever_is_accepted_can_be_written_back_unchanged() {
    let manifests: Vec<_> = VALID.into_iter().flat_map(manifests).collect();
    let config = Config { cases: 1500, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
    let choices = (any::<Index>(), prop::collection::vec(any::<(Index, Index)>(), 0..4));
    let outcome = TestRunner::new(config).run(&choices, |(manifest, changes)| {
        let (resource, manifest) = manifest.get(&manifests);
        let places =
            change::places(schema::builtin(&resource.api_version(), &resource.kind).unwrap(), manifest, "", "");
        let object = changes.iter().fold(manifest.clone(), |object, (place, value)| {
            let place = place.get(&places);
            change::changed(&object, &place.pointer, &value.get(&place.values).1).unwrap_or(object)
        });
        let mut server = Local::default();
        let stored = server.send(resource, Request::Create { object: &object, dry_run: false }).body;
        if stored["status"] != "Failure" {
            assert_eq!(
                server.send(resource, Request::Update { object: &stored, part: None, dry_run: true }).body,
                stored
            );
            assert_eq!(resource.strategy.cells(&stored, jiff::Timestamp::MAX).len(), resource.strategy.columns().len());
        }
        Ok(())
    });
    outcome.unwrap();
}

#[test]
fn a_view_gives_back_what_is_stored() {
    let stored: Vec<_> = VALID.into_iter().flat_map(manifests).collect();
    for (resource, view) in coracle_kinds::builtin().iter().filter_map(|resource| Some((resource, resource.view?))) {
        let is_viewed =
            |manifest: &Value| manifest["kind"] == resource.kind && manifest["apiVersion"] == view.stored_api_version;
        let mut object = created(&stored.iter().find(|(_, manifest)| is_viewed(manifest)).unwrap().1);
        if let Some(metrics) = object.pointer_mut("/spec/metrics").and_then(Value::as_array_mut) {
            // `autoscaling/v1` does not record where the CPU target stood, and puts it last.
            metrics.rotate_left(1);
        }
        let shown = (view.from_stored)(object.clone());
        assert_eq!(shown["apiVersion"], resource.api_version());
        assert_eq!((view.to_stored)(shown), object);
    }
}

#[test]
fn fields_are_selected_by_their_text() {
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "spec": {"nodeName": "a"}, "status": {"phase": "Running"}});
    let strategy = resource_of(&pod).strategy;
    let values = strategy.field_values(pod.to_string().as_bytes()).unwrap();
    let fields: Value = strategy.selectable_fields().into_iter().zip(values).collect();
    let values = ["spec.nodeName", "spec.hostNetwork", "status.phase", "status.podIP"].map(|name| fields[name].clone());
    assert_eq!(values, ["a", "false", "Running", ""]);
}

#[test]
fn only_a_pod_that_may_be_running_is_given_time_to_stop() {
    let grace = |node: Option<&str>, phase: &str, requested| {
        let spec = json!({"nodeName": node, "terminationGracePeriodSeconds": 30});
        let pod = json!({"apiVersion": "v1", "kind": "Pod", "spec": spec, "status": {"phase": phase}});
        resource_of(&pod).strategy.grace_period(&pod, requested).unwrap()
    };
    assert_eq!([None, Some(5), Some(-5)].map(|requested| grace(Some("a"), "Running", requested)), [30, 5, 1]);
    assert_eq!([grace(None, "Pending", Some(5)), grace(Some("a"), "Failed", None)], [0, 0]);
}

#[test]
fn a_deleted_object_takes_no_new_finalizers() {
    let map = |finalizer| {
        let metadata = json!({"name": "a", "deletionTimestamp": "2020-01-01T00:00:00Z", "finalizers": [finalizer]});
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata})
    };
    let old = map("example.com/old");
    let write = write(Some(&old));
    let errors = resource_of(&old).validate(&map("example.com/new"), &write).errors;
    assert_eq!(errors.iter().map(|error| &*error.field).collect::<Vec<_>>(), ["metadata.finalizers"]);
}

#[test]
fn a_report_is_short_and_shows_no_secret() {
    let data: Value = (0..2000).map(|index| (format!("{index}!{}", "k".repeat(1000)), "c2VjcmV0")).collect();
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "a"}, "data": data});
    let write = write(None);
    let errors = resource_of(&secret).validate(&secret, &write).errors;
    assert_eq!(errors.len(), 1000);
    assert!(errors.iter().map(ToString::to_string).all(|text| text.len() < 1000 && !text.contains("c2VjcmV0")));
}

#[test]
fn what_coracle_never_acts_on_draws_a_warning() {
    let write = write(None);
    for (resource, manifest) in manifests("minimal") {
        let is_inert = ["flowcontrol.apiserver.k8s.io", "resource.k8s.io"].contains(&&*resource.group)
            || ["ServiceCIDR", "VolumeAttributesClass"].contains(&&*resource.kind);
        let warnings = resource.validate(&created(&manifest), &write).warnings;
        assert_eq!(warnings.iter().any(|warning| warning.contains("no effect")), is_inert, "{}", resource.kind);
    }
}

#[test]
fn what_a_node_refuses_or_passes_over_in_a_pod_draws_a_warning() {
    let warned = |mut spec: Value, container_context: Value| {
        spec["containers"] = json!([{"name": "c", "image": "i", "securityContext": container_context}]);
        let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"}, "spec": spec});
        let warnings = resource_of(&pod).validate(&pod, &write(None)).warnings;
        Vec::from_iter(warnings.iter().map(|warning| warning.split_once(": ").unwrap().0.to_owned()))
    };
    let label = json!({"seLinuxOptions": {"level": "s0"}});
    assert_eq!(
        warned(json!({"securityContext": label}), label.clone()),
        ["spec.containers[0].securityContext.seLinuxOptions", "spec.securityContext.seLinuxOptions"]
    );
    let volume = |medium| json!({"volumes": [{"name": "v", "emptyDir": {"medium": medium}}]});
    for (spec, field) in [
        (json!({"securityContext": {"seLinuxChangePolicy": "Recursive"}}), "spec.securityContext.seLinuxChangePolicy"),
        (json!({"resources": {"limits": {"hugepages-2Mi": "2Mi"}}}), "spec.resources.limits[hugepages-2Mi]"),
        (json!({"hostUsers": false}), "spec.hostUsers"),
        (volume("HugePages"), "spec.volumes[0].emptyDir.medium"),
    ] {
        assert_eq!(warned(spec, json!({})), [field]);
    }
    assert_eq!(warned(volume("Memory"), json!({"seLinuxOptions": {}})), [""; 0]);
}
