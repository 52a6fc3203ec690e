//! Where a pod fits, and when one that waits is tried again.

use super::*;

#[test]
fn a_pod_that_fits_nowhere_counts_the_reasons() {
    let mut test = Test::new(&["small", "small-too"]);
    test.node("cordoned", spec(json!({"unschedulable": true})));
    test.node("down", json!({"status": {"conditions": [{"type": "Ready", "status": "False"}]}}));
    test.node("full", json!({"status": {"allocatable": {"cpu": "8", "pods": "1"}}}));
    test.node("tainted", spec(json!({"taints": [{"key": "team", "value": "red", "effect": "NoSchedule"}]})));
    test.pod("resident", on("full"));
    test.pod("big", cpu(5));
    let why = "big: 0/6 nodes are available: 1 Too many pods, \
        1 node(s) were unschedulable, 2 Insufficient cpu, 2 node(s) had untolerated taint(s). \
        preemption: 0/6 nodes are available: 1 No preemption victims found for incoming pod, \
        5 Preemption is not helpful for scheduling.";
    assert_eq!(test.in_full(), [why]);
}

#[test]
fn requests_include_init_containers_overhead_the_whole_pod_and_extended_resources() {
    let mut test = Test::new(&[]);
    test.node("one", json!({"status": {"allocatable": {"example.com/gpu": "1"}}}));
    let sidecar = with(cpu(2)["spec"]["containers"][0].clone(), json!({"name": "s", "restartPolicy": "Always"}));
    assert_eq!(test.trial(with(cpu(3), spec(json!({"initContainers": cpu(4)["spec"]["containers"]})))), "one");
    for more in [
        json!({"initContainers": [sidecar]}),
        json!({"overhead": {"cpu": "1001m"}}),
        json!({"resources": {"requests": {"cpu": "5"}}}),
    ] {
        assert_eq!(test.trial(with(cpu(3), spec(more))), "1 Insufficient cpu.");
    }
    let gpu = spec(json!({"containers": [{"name": "c", "resources": {"requests": {"example.com/gpu": "1"}}}]}));
    test.pod("first", gpu.clone());
    assert_eq!(test.decisions(), ["first: one"]);
    assert_eq!(test.trial(gpu), "1 Insufficient example.com/gpu.");
}

#[test]
fn a_pod_that_is_being_resized_holds_the_larger_size_unless_that_was_refused() {
    let resizing = |wanted, has: &str, reason: &str| {
        let status = json!({
            "name": "c", "image": "", "imageID": "", "ready": true, "restartCount": 0,
            "resources": {"requests": {"cpu": has}},
        });
        let conditions = json!([{"type": "PodResizePending", "status": "True", "reason": reason}]);
        all([cpu(wanted), on("one"), json!({"status": {"containerStatuses": [status], "conditions": conditions}})])
    };
    let mut test = Test::new(&["one"]);
    for (wanted, has, reason, fits) in [(1, "3", "", false), (3, "1", "Deferred", false), (9, "1", "Infeasible", true)]
    {
        test.pod("resident", resizing(wanted, has, reason));
        assert_eq!(test.trial(cpu(2)) == "one", fits, "{wanted} {has}");
    }
}

#[test]
fn host_ports_clash_by_number_protocol_and_address() {
    let port = |patch| {
        let port = with(json!({"containerPort": 1, "hostPort": 80}), patch);
        spec(json!({"containers": [{"name": "c", "ports": [port]}]}))
    };
    let mut test = Test::new(&["one"]);
    test.pod("resident", with(port(json!({"hostIP": "10.0.0.1"})), on("one")));
    for other in [json!({"hostPort": 81}), json!({"protocol": "UDP"}), json!({"hostIP": "10.0.0.2"})] {
        assert_eq!(test.trial(port(other)), "one");
    }
    test.pod("second", port(json!({})));
    assert!(test.decisions()[0].contains("1 node(s) didn't have free ports"));
    test.delete("resident");
    assert_eq!(test.decisions(), ["second: one"]);
}

#[test]
fn a_pod_that_names_its_node_is_held_only_against_that() {
    let mut test = Test::new(&["a", "b", "c"]);
    let name = json!({"key": "metadata.name", "operator": "In", "values": ["b"]});
    let pinned = required("nodeAffinity", json!({"nodeSelectorTerms": [{"matchFields": [name]}]}));
    assert_eq!(test.trial(pinned.clone()), "b");
    let why = "1 Insufficient cpu, 2 node(s) didn't satisfy plugin(s) [NodeAffinity].";
    assert_eq!(test.trial(with(pinned, cpu(5))), why);
}

#[test]
fn a_parked_pod_is_tried_again_only_when_that_could_help() {
    let mut test = Test::new(&["one"]);
    for (name, amount) in [("large", 3), ("small", 1), ("waiting", 2), ("behind", 3)] {
        test.pod(name, cpu(amount));
    }
    let decisions = test.in_full();
    let why = decisions[2].strip_prefix("waiting: ").unwrap();
    let condition = json!({"type": "PodScheduled", "status": "False", "message": why});
    test.pod("waiting", with(cpu(2), json!({"status": {"conditions": [condition]}})));
    test.node("one", json!({"metadata": {"annotations": {"heartbeat": "2"}}}));
    test.pod("large", with(cpu(3), on("one")));
    assert!(!test.scheduler.has_work());

    // The status of `behind` does not say why it waits, so each try would show.
    test.delete("small");
    test.node("tiny", json!({"status": {"allocatable": {"cpu": "1"}}}));
    assert!(test.decisions().is_empty());
    test.pod("large", all([cpu(3), on("one"), json!({"status": {"phase": "Succeeded"}})]));
    assert_eq!(test.decisions(), ["waiting: one"]);

    assert!(test.scheduler.take_stale_explanations().is_some());
    test.scheduler.renew_explanations();
    assert_eq!(test.decisions(), ["behind: 0/2 nodes are available: 2 Insufficient cpu."]);
}

#[test]
fn a_selector_and_a_taint_wait_for_a_label_and_a_toleration() {
    let mut test = Test::new(&[]);
    let picky = spec(json!({"nodeSelector": {"disk": "ssd"}}));
    test.pod("picky", picky.clone());
    assert_eq!(test.decisions(), ["picky: no nodes available to schedule pods"]);
    test.node("one", json!({}));
    assert_eq!(test.trial(picky.clone()), "1 node(s) didn't match Pod's node affinity/selector.");
    test.node("one", with(label("disk", "ssd"), spec(json!({"taints": [{"key": "k", "effect": "NoExecute"}]}))));
    assert!(test.decisions().is_empty());
    test.pod("picky", with(picky, spec(json!({"tolerations": [{"operator": "Exists"}]}))));
    assert_eq!(test.decisions(), ["picky: one"]);
}

#[test]
fn gated_pods_and_those_of_other_schedulers_are_left_alone() {
    let mut test = Test::new(&["one"]);
    test.pod("foreign", spec(json!({"schedulerName": "other"})));
    test.pod("gated", spec(json!({"schedulingGates": [{"name": "approval"}]})));
    assert!(!test.scheduler.has_work());
    test.pod("gated", json!({}));
    assert_eq!(test.decisions(), ["gated: one"]);
}

#[test]
fn a_higher_priority_goes_first_and_only_the_latest_bind_gives_its_room_back() {
    let mut test = Test::new(&["one"]);
    test.pod("plain", cpu(3));
    test.pod("urgent", with(cpu(3), spec(json!({"priority": 10}))));
    assert_eq!(test.decisions()[0], "urgent: one");
    let first = test.tickets["urgent"];
    test.retry("urgent");
    assert_eq!(test.decisions(), ["urgent: one"]);
    test.scheduler.retry(&key("urgent"), first);
    assert!(!test.scheduler.has_work());
}

#[test]
fn the_load_of_a_node_outlives_its_deletion() {
    let mut test = Test::new(&["one"]);
    test.pod("resident", with(cpu(3), on("one")));
    Node::observe(&mut test.scheduler, &key("/one"), None);
    test.node("tiny", json!({"status": {"allocatable": {"cpu": "1"}}}));
    test.node("one", json!({}));
    assert_eq!(test.trial(cpu(2)), "2 Insufficient cpu.");
}

#[test]
fn a_node_that_says_nothing_of_its_health_takes_pods() {
    let mut test = Test::new(&[]);
    test.node("made-by-hand", json!({"status": {"conditions": null}}));
    assert_eq!(test.trial(cpu(1)), "made-by-hand");
}
