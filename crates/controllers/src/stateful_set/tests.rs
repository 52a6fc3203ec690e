use serde_json::{Value, json};

use super::members::INDEX_LABEL;
use super::*;
use crate::object::unless_empty;
use crate::pods::BURST;
use crate::world::{World, outline, with};

fn world(spec: Value) -> World {
    let defaults = json!({
        "replicas": 3,
        "serviceName": "peers",
        "selector": {"matchLabels": {"app": "db"}},
        "template": {"metadata": {"labels": {"app": "db"}}, "spec": {"containers": [{"name": "c", "image": "v1"}]}},
    });
    let mut world = World::default();
    world.add::<StatefulSet>(json!({"metadata": {"name": "db"}, "spec": with(defaults, spec)}));
    world
}

fn next(world: &World) -> Plan {
    let claim = |name: &str| world.list::<PersistentVolumeClaim>().into_iter().find(|claim| claim.name() == name);
    plan(
        &world.get("db"),
        &Surroundings { pods: &world.list(), revisions: &|_| world.list(), claim: &claim },
        world.now(),
    )
}

fn image(pod: &Pod) -> String {
    pod.spec.as_ref().unwrap().containers[0].image.clone().unwrap()
}

/// Makes pods ready as they come, unless their image is `broken`. Returns what was done to pods, plan by plan.
fn converge(world: &mut World) -> Vec<String> {
    let mut log = Vec::new();
    loop {
        let plan = next(world);
        let to_pods = outline(&plan).into_iter().filter(|step| step.len() == "Create db-0".len());
        log.extend(unless_empty(to_pods.collect::<Vec<_>>().join(", ")));
        if !world.apply(plan) {
            return log;
        }
        world.list::<Pod>().iter().filter(|pod| image(pod) != "broken").for_each(|pod| world.make_ready(pod.name()));
    }
}

fn change(world: &mut World, spec: Value) -> Vec<String> {
    world.edit::<StatefulSet>("db", json!({"spec": spec}));
    converge(world)
}

fn template(image: &str) -> Value {
    json!({"template": {"spec": {"containers": [{"name": "c", "image": image}]}}})
}

fn images(world: &World) -> Vec<String> {
    world.list::<Pod>().iter().map(|pod| image(pod)).collect()
}

#[test]
fn ordered_pods_come_one_by_one_and_go_in_reverse() {
    let mut world = world(json!({}));
    world.settle(next);
    assert_eq!(world.list::<Pod>().len(), 1);
    world.make_ready("db-0");
    assert_eq!(converge(&mut world), ["Create db-1", "Create db-2"]);
    let pod = world.json::<Pod>("db-1");
    assert_eq!(
        [&pod["spec"]["hostname"], &pod["spec"]["subdomain"], &pod["metadata"]["labels"][INDEX_LABEL]],
        ["db-1", "peers", "1"]
    );
    assert_eq!(change(&mut world, json!({"replicas": 1})), ["Delete db-2", "Delete db-1"]);
}

#[test]
fn parallel_pods_come_and_go_at_once_from_the_first_ordinal() {
    let mut world = world(json!({"podManagementPolicy": "Parallel", "replicas": 2}));
    assert_eq!(converge(&mut world), ["Create db-0, Create db-1"]);
    assert_eq!(change(&mut world, json!({"ordinals": {"start": 1}})), ["Create db-2, Delete db-0"]);
    world.edit::<StatefulSet>("db", json!({"spec": {"replicas": i32::MAX}}));
    assert_eq!(outline(&next(&world)).len(), BURST);
}

#[test]
fn a_rollout_goes_down_to_the_partition_below_which_pods_return_as_they_were() {
    let mut world = world(json!({"updateStrategy": {"rollingUpdate": {"partition": 1}}}));
    converge(&mut world);
    assert_eq!(change(&mut world, template("v2")), ["Delete db-2", "Create db-2", "Delete db-1", "Create db-1"]);
    world.pass(60);
    world.edit::<Pod>("db-0", json!({"status": {"phase": "Failed"}}));
    assert_eq!(converge(&mut world), ["Delete db-0", "Create db-0"]);
    assert_eq!(images(&world), ["v1", "v2", "v2"]);
    change(&mut world, json!({"updateStrategy": null}));
    let status = &world.json::<StatefulSet>("db")["status"];
    assert_eq!((&status["currentRevision"], &status["currentReplicas"]), (&status["updateRevision"], &json!(3)));
}

#[test]
fn a_rollout_halts_at_an_unready_pod_and_on_delete_never_begins() {
    let mut world = world(json!({"updateStrategy": {"type": "OnDelete"}}));
    converge(&mut world);
    assert!(change(&mut world, template("broken")).is_empty());
    change(&mut world, json!({"updateStrategy": null}));
    assert_eq!(images(&world), ["v1", "v1", "broken"]);
}

#[test]
fn an_earlier_template_gets_its_revision_back_and_unused_ones_are_pruned() {
    let mut world = world(json!({"revisionHistoryLimit": 1}));
    converge(&mut world);
    for image in ["v2", "v3", "v2"] {
        change(&mut world, template(image));
    }
    let describe = |it: &Arc<ControllerRevision>| {
        format!("{}={}", it.revision, json!(it.data)["spec"]["template"]["spec"]["containers"][0]["image"])
    };
    let mut revisions: Vec<_> = world.list().iter().map(describe).collect();
    revisions.sort();
    assert_eq!(revisions, [r#"3="v3""#, r#"4="v2""#]);
}

#[test]
fn claims_get_the_owner_that_they_are_to_go_with() {
    let mut world = world(json!({"replicas": 2, "volumeClaimTemplates": [{"metadata": {"name": "data"}}]}));
    converge(&mut world);
    assert_eq!(world.json::<Pod>("db-1")["spec"]["volumes"][0]["persistentVolumeClaim"]["claimName"], "data-db-1");
    let owners = |world: &World| {
        let claims = world.list::<PersistentVolumeClaim>();
        claims.iter().map(|claim| claim.controller().map_or("-", |it| &it.name)).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(owners(&world), "- -");
    change(
        &mut world,
        json!({"persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Delete", "whenScaled": "Delete"}}),
    );
    assert_eq!(owners(&world), "db db");
    change(&mut world, json!({"replicas": 1}));
    assert_eq!(owners(&world), "db db-1");
    assert!(
        change(&mut world, json!({"replicas": 2})).is_empty(),
        "a new pod must not get a claim that is about to go"
    );
}

#[test]
fn a_pod_that_its_node_refuses_is_replaced_only_after_a_pause() {
    let mut world = world(json!({"replicas": 1}));
    world.settle(next);
    world.edit::<Pod>("db-0", json!({"status": {"phase": "Failed"}}));
    assert!(next(&world).steps.is_empty());
    world.context.now = next(&world).again_at.unwrap();
    assert_eq!(converge(&mut world), ["Delete db-0", "Create db-0"]);
}
