use coracle_api::storage::{PROVISIONED_BY, PROVISIONER};
use serde_json::{Value, json};

use super::*;
use crate::world::{World, outline, with};

type Claim = PersistentVolumeClaim;
type Volume = PersistentVolume;

fn add_claim(world: &mut World, name: &str, spec: Value) {
    let wants = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "2Gi"}}});
    world.add::<Claim>(json!({"metadata": {"name": name}, "spec": with(wants, spec), "status": {"phase": "Pending"}}));
}

fn add_volume(world: &mut World, name: &str, size: &str, spec: Value) {
    let has = json!({"accessModes": ["ReadWriteOnce"], "capacity": {"storage": size}});
    world.add::<Volume>(json!({"metadata": {"name": name}, "spec": with(has, spec)}));
}

fn add_class(world: &mut World, name: &str, patch: Value) {
    world.add::<StorageClass>(with(json!({"metadata": {"name": name}, "provisioner": "example.com/disks"}), patch));
}

fn claim_plan(world: &World, claim: &Claim) -> Plan {
    let volumes = world.list::<Volume>();
    let named = volumes.iter().find(|volume| Some(volume.name()) == storage::volume_name(claim)).cloned();
    let (reserved, available, classes, users) = (volumes.clone(), volumes, world.list(), world.list());
    claim::plan(claim, &claim::Surroundings { named, reserved, available, classes, users })
}

fn volume_plan(world: &World, volume: &Volume) -> Plan {
    let claim = world.list::<Claim>().into_iter().find(|claim| Some(Key::of(&**claim)) == claim_of(volume));
    volume::plan(volume, claim.as_deref())
}

fn settle(world: &mut World) {
    let next = |world: &World| {
        let (volumes, claims) = (world.list::<Volume>(), world.list::<Claim>());
        let is_open = |claim: &&Arc<Claim>| {
            pending_class(claim).is_some() && !volumes.iter().any(|volume| storage::awaits(volume, claim))
        };
        let matching = share_out(volumes.clone(), || claims.iter().filter(is_open).cloned().collect());
        let own = volumes.iter().map(|it| volume_plan(world, it)).chain(claims.iter().map(|it| claim_plan(world, it)));
        own.chain([matching]).find(|plan| !plan.steps.is_empty())
    };
    let converges = (0..100).any(|_| next(world).map(|plan| world.apply(plan)).is_none());
    assert!(converges);
}

/// Each claim or volume as `name phase counterpart`.
fn states<K: coracle_client::Object<DynamicType = ()>>(world: &World) -> Vec<String> {
    let state = |object: &Arc<K>| {
        let it = json!(object);
        let words = [
            &it["metadata"]["name"],
            &it["status"]["phase"],
            &it["spec"]["volumeName"],
            &it["spec"]["claimRef"]["name"],
        ];
        words.iter().filter_map(|word| word.as_str()).collect::<Vec<_>>().join(" ")
    };
    world.list::<K>().iter().map(state).collect()
}

fn said(world: &World, claim: &str) -> String {
    let plan = claim_plan(world, &world.get(claim));
    plan.notices.iter().chain(&plan.warnings).map(|note| format!("{}: {}", note.reason, note.message)).collect()
}

fn delete<K: coracle_client::Object<DynamicType = ()>>(world: &mut World, name: &str) {
    world.apply(Plan::of([Operation::delete(&*world.get::<K>(name))]));
}

#[test]
fn each_claim_gets_the_least_volume_that_serves_it() {
    let mut world = World::default();
    add_volume(&mut world, "big", "9Gi", json!({}));
    add_volume(&mut world, "block", "2Gi", json!({"volumeMode": "Block"}));
    add_volume(&mut world, "classy", "2Gi", json!({"storageClassName": "gold"}));
    add_volume(&mut world, "fit", "3Gi", json!({}));
    add_volume(&mut world, "read", "2Gi", json!({"accessModes": ["ReadOnlyMany"]}));
    add_volume(&mut world, "tiny", "1Gi", json!({}));
    add_claim(&mut world, "0-picky", json!({"selector": {"matchLabels": {"a": "b"}}}));
    ["a", "b", "c"].into_iter().for_each(|name| add_claim(&mut world, name, json!({})));
    settle(&mut world);
    assert_eq!(states::<Claim>(&world), ["0-picky Pending", "a Bound fit", "b Bound big", "c Pending"]);
    assert_eq!(states::<Volume>(&world)[..2], ["big Bound b", "block Available"]);
    assert_eq!(world.json::<Claim>("a")["status"]["capacity"], json!({"storage": "3Gi"}));
    assert!(said(&world, "c").starts_with("FailedBinding: no persistent volumes available"));
}

#[test]
fn a_wish_of_either_side_is_kept_to() {
    let mut world = World::default();
    add_volume(
        &mut world,
        "kept",
        "9Gi",
        json!({"storageClassName": "x", "claimRef": {"namespace": "ns", "name": "z"}}),
    );
    add_volume(&mut world, "tiny", "1Gi", json!({}));
    add_volume(&mut world, "wanted", "9Gi", json!({}));
    for (claim, volume) in [("a", "kept"), ("b", "tiny"), ("c", "wanted"), ("d", "absent")] {
        add_claim(&mut world, claim, json!({"volumeName": volume}));
    }
    add_claim(&mut world, "z", json!({}));
    settle(&mut world);
    assert_eq!(states::<Volume>(&world), ["kept Bound z", "tiny Available", "wanted Bound c"]);
    assert_eq!(said(&world, "a"), "FailedBinding: volume \"kept\" already bound to a different claim.");
    assert_eq!(
        said(&world, "b"),
        "VolumeMismatch: Cannot bind to requested volume \"tiny\": requested PV is too small"
    );
    assert_eq!(states::<Claim>(&world)[3], "d Pending absent");
}

#[test]
fn a_volume_is_released_only_once_the_server_says_that_its_claim_is_gone() {
    for (policy, provisioner, end) in [
        ("Retain", None, "Released"),
        ("Delete", Some("example.com/disks"), "Released"),
        ("Delete", None, "Failed"),
        ("Recycle", None, "Failed"),
    ] {
        let mut world = World::default();
        add_volume(&mut world, "v", "2Gi", json!({"persistentVolumeReclaimPolicy": policy}));
        world.edit::<Volume>("v", json!({"metadata": {"annotations": {PROVISIONED_BY: provisioner}}}));
        add_claim(&mut world, "c", json!({}));
        settle(&mut world);
        delete::<Claim>(&mut world, "c");
        add_claim(&mut world, "c", json!({}));
        assert_eq!(outline(&volume_plan(&world, &world.get("v"))), ["ExpectGone c", "Replace v"]);
        settle(&mut world);
        assert_eq!(
            (states::<Volume>(&world), states::<Claim>(&world)),
            (vec![format!("v {end} c")], vec!["c Pending".into()])
        );
    }
}

#[test]
fn a_claim_is_lost_with_its_volume_and_found_with_it() {
    let mut world = World::default();
    add_volume(&mut world, "v", "2Gi", json!({}));
    add_claim(&mut world, "c", json!({}));
    settle(&mut world);
    delete::<Volume>(&mut world, "v");
    settle(&mut world);
    assert_eq!(states::<Claim>(&world), ["c Lost v"]);
    add_volume(&mut world, "v", "2Gi", json!({}));
    settle(&mut world);
    assert_eq!(states::<Claim>(&world), ["c Bound v"]);
}

#[test]
fn a_claim_gets_the_default_class_late_and_is_provisioned_once_it_has_a_node() {
    let mut world = World::default();
    add_claim(&mut world, "c", json!({}));
    add_claim(&mut world, "classless", json!({"storageClassName": ""}));
    let default = json!({"annotations": {"storageclass.kubernetes.io/is-default-class": "true"}});
    add_class(&mut world, "earlier", json!({"metadata": default}));
    world.pass(1);
    add_class(&mut world, "late", json!({"metadata": default, "volumeBindingMode": "WaitForFirstConsumer"}));
    settle(&mut world);
    assert_eq!(["c", "classless"].map(|it| world.json::<Claim>(it)["spec"]["storageClassName"].clone()), ["late", ""]);
    assert!(said(&world, "c").starts_with("WaitForFirstConsumer"));
    world.add::<Pod>(json!({"metadata": {"name": "app"}}));
    assert_eq!(said(&world, "c"), "WaitForPodScheduled: waiting for pod app to be scheduled");

    world.edit::<Claim>("c", json!({"metadata": {"annotations": {storage::SELECTED_NODE: "n"}}}));
    settle(&mut world);
    assert_eq!(world.get::<Claim>("c").annotation(PROVISIONER[0]), Some("example.com/disks"));
    assert!(said(&world, "c").starts_with("ExternalProvisioning"));

    let reference = json!({"namespace": "ns", "name": "c", "uid": world.get::<Claim>("c").id()});
    for name in ["made", "made-twice"] {
        add_volume(&mut world, name, "2Gi", json!({"claimRef": reference, "persistentVolumeReclaimPolicy": "Delete"}));
        world.edit::<Volume>(name, json!({"metadata": {"annotations": {PROVISIONED_BY: "example.com/disks"}}}));
    }
    add_volume(&mut world, "stray", "2Gi", json!({"claimRef": reference}));
    settle(&mut world);
    assert_eq!(states::<Volume>(&world), ["made Bound c", "made-twice Released c", "stray Available c"]);
}
