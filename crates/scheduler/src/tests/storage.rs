//! Where a pod's claims let it run.

use coracle_api::storage::{BIND_COMPLETED, NO_PROVISIONER};
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use k8s_openapi::api::storage::v1::{CSIDriver, CSINode, CSIStorageCapacity, StorageClass, VolumeAttachment};

use super::*;

fn using(claims: &[&str]) -> Value {
    let volume = |name| json!({"name": name, "persistentVolumeClaim": {"claimName": name}});
    spec(json!({"volumes": claims.iter().map(volume).collect::<Vec<_>>()}))
}

fn bound_to(volume: &str) -> Value {
    json!({"metadata": {"annotations": {BIND_COMPLETED: "yes"}}, "spec": {"volumeName": volume}})
}

fn only_on(node: &str) -> Value {
    let term = json!({"matchExpressions": [{"key": HOST, "operator": "In", "values": [node]}]});
    spec(json!({"nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}}))
}

impl Test {
    fn with_class(nodes: &[&str], provisioner: &str, patch: Value) -> Self {
        let mut test = Self::new(nodes);
        let class = json!({"provisioner": provisioner, "volumeBindingMode": "WaitForFirstConsumer"});
        test.put::<StorageClass>("/late", with(class, patch));
        test
    }

    fn claim(&mut self, name: &str, patch: Value) {
        let wants = json!({"storageClassName": "late", "resources": {"requests": {"storage": "2Gi"}}});
        self.put::<PersistentVolumeClaim>(name, with(spec(wants), patch));
    }

    fn volume(&mut self, name: &str, size: &str, patch: Value) {
        let csi = json!({"driver": "disks", "volumeHandle": name});
        let has = spec(json!({"storageClassName": "late", "capacity": {"storage": size}, "csi": csi}));
        self.put::<PersistentVolume>(&format!("/{name}"), all([has, json!({"status": {"phase": "Available"}}), patch]));
    }
}

#[test]
fn a_pod_waits_for_its_claim_and_then_follows_the_volume() {
    let mut test = Test::new(&["a1", "b1", "c1"]);
    test.pod("app", using(&["data"]));
    assert_eq!(test.decisions(), ["app: 0/3 nodes are available: persistentvolumeclaim \"data\" not found."]);
    test.claim("other", json!({}));
    assert!(test.decisions().is_empty());
    test.claim("data", json!({}));
    assert_eq!(test.decisions(), ["app: 0/3 nodes are available: pod has unbound immediate PersistentVolumeClaims."]);
    test.claim("data", bound_to("disk"));
    assert!(test.decisions()[0].contains("bound to non-existent pv(s)"));
    test.volume("disk", "2Gi", only_on("b1"));
    assert_eq!(test.decisions(), ["app: b1"]);
    test.volume("disk", "2Gi", label(ZONE, "c__d"));
    assert_eq!(test.trial(using(&["data"])), "c1");
    test.claim("data", json!({"metadata": {"deletionTimestamp": "2030-01-01T00:00:00Z"}}));
    assert_eq!(test.trial(using(&["data"])), "persistentvolumeclaim \"data\" is being deleted.");
}

#[test]
fn each_waiting_claim_takes_the_smallest_volume_on_one_node() {
    let mut test = Test::with_class(&["a1", "b1"], NO_PROVISIONER, json!({}));
    let volumes = [("lone", "2Gi", "a1"), ("tiny", "1Gi", "b1"), ("big", "4Gi", "b1"), ("fit", "3Gi", "b1")];
    volumes.into_iter().for_each(|(name, size, node)| test.volume(name, size, only_on(node)));
    ["x", "y", "z", "w"].into_iter().for_each(|name| test.claim(name, json!({})));
    test.pod("both", using(&["x", "y"]));
    test.pod("next", using(&["z"]));
    test.pod("last", using(&["w"]));
    let why = "last: 0/2 nodes are available: 2 node(s) didn't find available persistent volumes to bind.";
    assert_eq!(test.decisions(), ["both: take fit, take big", "next: take lone", why]);

    test.claim("x", bound_to("fit"));
    assert!(test.decisions().is_empty());
    test.claim("y", bound_to("big"));
    assert_eq!(test.decisions(), ["both: b1"]);

    // Someone else's write came first.
    test.volume("lone", "2Gi", spec(json!({"claimRef": {"namespace": "ns", "name": "thief"}})));
    assert_eq!(test.decisions(), ["next: provisioning failed for PVC \"z\""]);
}

#[test]
fn a_volume_is_made_where_the_class_allows_and_its_driver_has_space() {
    let allowed = json!([{"matchLabelExpressions": [{"key": ZONE, "values": ["a", "b"]}]}]);
    let mut test = Test::with_class(&["a1", "b1", "c1"], "disks", json!({"allowedTopologies": allowed}));
    test.put::<CSIDriver>("/disks", spec(json!({"storageCapacity": true})));
    let pool = |zone, size| json!({"storageClassName": "late", "capacity": size, "nodeTopology": {"matchLabels": {ZONE: zone}}});
    test.put::<CSIStorageCapacity>("a", pool("a", "1Gi"));
    test.claim("data", json!({}));
    test.pod("app", using(&["data"]));
    assert!(test.decisions()[0].ends_with("to bind, 2 node(s) did not have enough free storage."));
    test.put::<CSIStorageCapacity>("b", pool("b", "2Gi"));
    assert_eq!(test.decisions(), ["app: make on b1"]);

    // The provisioner takes the annotation away.
    test.claim("data", json!({}));
    assert_eq!(test.decisions(), ["app: provisioning failed for PVC \"data\""]);
    test.retry("app");
    assert_eq!(test.decisions(), ["app: make on b1"]);
    test.claim("data", bound_to("made"));
    assert!(test.decisions().is_empty());
    test.volume("made", "2Gi", spec(json!({"claimRef": {"namespace": "ns", "name": "data"}})));
    let reserved = test.tickets["app"];
    assert_eq!(test.decisions(), ["app: b1"]);
    assert!(test.scheduler.expire(&key("app"), reserved).is_none());
}

#[test]
fn a_node_attaches_no_more_volumes_than_its_driver_allows() {
    let mut test = Test::with_class(&["a1"], "disks", json!({}));
    let driver = json!({"name": "disks", "nodeID": "a1", "allocatable": {"count": 1}});
    test.put::<CSINode>("/a1", spec(json!({"drivers": [driver]})));
    test.volume("disk", "2Gi", json!({}));
    test.claim("old", bound_to("disk"));
    test.claim("new", spec(json!({"resources": {"requests": {"storage": "9Gi"}}})));
    test.pod("resident", with(using(&["old"]), on("a1")));
    let attachment = json!({"attacher": "disks", "nodeName": "a1", "source": {"persistentVolumeName": "disk"}});
    test.put::<VolumeAttachment>("/attachment", spec(attachment));
    assert_eq!(test.trial(using(&["old"])), "a1");
    test.pod("app", using(&["new"]));
    assert_eq!(test.decisions(), ["app: 0/1 nodes are available: 1 node(s) exceed max volume count."]);
    test.delete("resident");
    assert!(test.decisions().is_empty());
    VolumeAttachment::observe(&mut test.scheduler, &key("/attachment"), None);
    assert_eq!(test.decisions(), ["app: make on a1"]);
}

#[test]
fn a_claim_for_one_pod_goes_to_the_next_when_that_leaves_or_is_preempted() {
    let mut test = Test::new(&["a1", "b1"]);
    test.volume("disk", "2Gi", json!({}));
    test.claim("data", with(bound_to("disk"), spec(json!({"accessModes": ["ReadWriteOncePod"]}))));
    test.pod("holder", with(using(&["data"]), on("a1")));
    assert_eq!(test.trial(with(using(&["data"]), spec(json!({"priority": 1})))), "preempt holder on a1");
    test.pod("next", with(using(&["data"]), spec(json!({"nodeSelector": {ZONE: "b"}}))));
    assert!(test.decisions()[0].contains("ReadWriteOncePod access mode already in-use"));
    test.delete("holder");
    assert_eq!(test.decisions(), ["next: b1"]);
}

#[test]
fn an_ephemeral_volume_needs_a_claim_that_its_pod_owns() {
    let mut test = Test::with_class(&["a1"], "disks", json!({}));
    test.pod("app", spec(json!({"volumes": [{"name": "tmp", "ephemeral": {}}]})));
    assert!(test.decisions()[0].contains("waiting for ephemeral volume controller"));
    test.claim("app-tmp", json!({}));
    assert!(test.decisions()[0].contains("PVC ns/app-tmp was not created for pod ns/app"));
    let owner = json!({"apiVersion": "v1", "kind": "Pod", "name": "app", "uid": "app", "controller": true});
    test.claim("app-tmp", json!({"metadata": {"ownerReferences": [owner]}}));
    assert_eq!(test.decisions(), ["app: make on a1"]);
    assert!(matches!(test.scheduler.expire(&key("app"), test.tickets["app"]).unwrap().action, Action::Abandon { .. }));
}
