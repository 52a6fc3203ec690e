//! What holds a deletion.

use super::*;

#[test]
fn objects_that_one_finalizer_holds_are_one_line_of_their_namespace() {
    let deleted = "deletionTimestamp: HOUR_AGO";
    let held = |name| format!("{{kind: Widget, name: {name}, metadata: {{{deleted}, finalizers: [a.b/c]}}}}");
    let objects = format!("{{kind: Namespace, name: shop, metadata: {{{deleted}}}}}, {}, {}", held("x"), held("y"));
    world(&objects).says(1, &["(and 1 more like it)", "of widget.example.com/x is held by the finalizer \"a.b/c\""]);
}

/// An object that was deleted an hour ago.
fn held(kind: &str, name: &str, finalizer: &str, more: &str) -> String {
    format!(
        "{{kind: {kind}, name: {name}, metadata: {{deletionTimestamp: HOUR_AGO, finalizers: [{finalizer}]}}, {more}}}"
    )
}

#[test]
fn a_deletion_in_the_foreground_is_followed_to_the_finalizer_at_its_bottom() {
    let top = held("Deployment", "top", "foregroundDeletion", "");
    let set = held("ReplicaSet", "set", "foregroundDeletion", "owners: [top]");
    let pod = held("Pod", "web", "a.b/c", "owners: [set]");
    let cause = "Cause: The deletion of pod/web is held by the finalizer \"a.b/c\"";
    world(&format!("{top}, {set}, {pod}")).says(1, &["replicaset/set", cause, "kubectl patch pod/web -n shop"]);
    let list = world(&format!("{top}, {set}, {pod}")).lists();
    assert!(list.starts_with("deployment/top") && list.matches("Cause").count() == 1, "{list}");

    // The set is reached twice, and its owner is not blamed for that.
    let widget = held("Widget", "both", "foregroundDeletion", "owners: [first]");
    let set = set.replace("[top]", "[first, both]");
    let first = held("Widget", "first", "foregroundDeletion", "");
    assert!(!world(&format!("{first}, {widget}, {set}, {pod}")).says(1, &[cause]).contains("Also:"));
}

#[test]
fn pods_that_wait_for_each_other_are_each_followed_once() {
    let names = Vec::from_iter((0..30).map(|number| format!("p{number}")));
    let pod =
        |name: &String| held("Pod", name, "foregroundDeletion", &format!("owners: [{name}, {}]", names.join(",")));
    world(&Vec::from_iter(names.iter().map(pod)).join(",")).says(1, &["waits for it in turn"]);
}

#[test]
fn a_definition_is_held_by_its_objects() {
    let finalizer = "customresourcecleanup.apiextensions.k8s.io";
    let definition =
        held("CustomResourceDefinition", "widgets", finalizer, "spec: {group: example.com, names: {kind: Widget}}");
    let objects = format!("{definition}, {}", held("Widget", "x", "a.b/c", ""));
    world(&objects).says(1, &["Cause: The deletion of widget.example.com/x is held by the finalizer \"a.b/c\""]);
    let said = World { forbidden: &["Widget.example.com"], ..world(&objects) }.says(2, &["forbidden to list widgets"]);
    assert!(!said.contains("kubectl patch"));
}

#[test]
fn a_volume_is_held_by_its_own_claim_and_that_by_its_pod() {
    let bound = "spec: {claimRef: {namespace: shop, name: data, uid: data}}";
    let volume = held("PersistentVolume", "disk", "kubernetes.io/pv-protection", bound);
    let objects = format!("{volume}, {{kind: PersistentVolumeClaim, name: data}}");
    world(&objects).says(1, &["in use by persistentvolumeclaim/data"]);
    World { forbidden: &["PersistentVolumeClaim"], ..world(&objects) }.says(2, &["forbidden to get"]);
    world(&objects.replace("uid: data", "uid: earlier")).says(1, &["no controller has removed"]);

    let claim = held("PersistentVolumeClaim", "data", "kubernetes.io/pvc-protection", "");
    let pod = "{kind: Pod, name: web, spec: {nodeName: one, volumes: [{persistentVolumeClaim: {claimName: data}}]}}";
    world(&format!("{volume}, {claim}, {pod}")).says(1, &["in use by pod/web", "kubectl delete pod/web -n shop"]);
}

#[test]
fn a_namespace_is_held_by_an_api_that_is_down_or_a_pod_on_a_lost_node() {
    let namespace = |type_: &str, message: &str| {
        let condition = format!("{{type: NamespaceDeletion{type_}Failure, status: 'True', message: {message}}}");
        held("Namespace", "shop", "", &format!("status: {{conditions: [{condition}]}}"))
    };
    let api = "{kind: APIService, name: v1.stats, spec: {service: {namespace: shop, name: stats}},
        status: {conditions: [{type: Available, status: 'False'}]}}";
    world(&format!("{}, {api}", namespace("Discovery", "stale GroupVersion discovery")))
        .says(1, &["Cause: The namespace cannot be emptied: stale", "/v1.stats", "\"stats\" does not exist"]);

    let pod = "{kind: Pod, name: web, metadata: {deletionTimestamp: HOUR_AGO, deletionGracePeriodSeconds: 30},
        spec: {nodeName: two}}, {kind: Node, name: two}";
    world(&format!("{}, {pod}", namespace("Content", "unexpected items still remain in namespace")))
        .says(1, &["Cause: Node two is not ready"]);
}
