//! Which pods make room for one of higher priority.

use k8s_openapi::api::policy::v1::PodDisruptionBudget;

use super::*;

fn ranked(priority: i32, amount: u32) -> Value {
    with(cpu(amount), spec(json!({"priority": priority})))
}

#[test]
fn a_pod_preempts_only_what_it_must_and_keeps_the_room() {
    let mut test = Test::new(&["one"]);
    for (name, priority, amount) in [("low", 1, 1), ("lower", 0, 2), ("peer", 5, 1), ("free", -1, 0)] {
        test.pod(name, with(ranked(priority, amount), on("one")));
    }
    test.pod("urgent", ranked(5, 2));
    assert_eq!(test.decisions(), ["urgent: preempt lower on one"]);
    let failing = test.tickets["urgent"];

    // No cache shows yet that the victim is going.
    test.pod("urgent", ranked(5, 2));
    assert!(test.in_full()[0].ends_with("preemption: not eligible due to a terminating pod on the nominated node."));
    test.scheduler.retry(&key("urgent"), failing);
    assert_eq!(test.decisions(), ["urgent: preempt lower on one"]);

    test.delete("low");
    test.pod("sneak", ranked(0, 1));
    assert_eq!(test.decisions()[1], "sneak: 0/1 nodes are available: 1 Insufficient cpu.");
    test.delete("lower");
    assert_eq!(test.decisions(), ["urgent: one", "sneak: one"]);
}

#[test]
fn the_least_important_victims_are_chosen_unless_a_budget_protects_them() {
    let mut test = Test::new(&["a", "b", "c"]);
    test.pod("a1", all([ranked(1, 4), app("a"), on("a")]));
    test.pod("b1", all([ranked(1, 2), on("b")]));
    test.pod("b2", all([ranked(1, 2), on("b")]));
    test.pod("c1", all([ranked(2, 4), on("c")]));
    assert_eq!(test.trial(ranked(9, 4)), "preempt a1 on a");
    let mut protect = |selector: Value, allowed: i32| {
        let status =
            json!({"disruptionsAllowed": allowed, "currentHealthy": 0, "desiredHealthy": 0, "expectedPods": 0});
        test.put::<PodDisruptionBudget>("budget", json!({"spec": {"selector": selector}, "status": status}));
        test.trial(ranked(9, 4))
    };
    assert_eq!(protect(json!({"matchLabels": {"app": "a"}}), 1), "preempt a1 on a");
    assert_eq!(protect(json!({"matchLabels": {"app": "a"}}), 0), "preempt b1 b2 on b");
    assert_eq!(protect(json!({}), 0), "preempt a1 on a");
}

#[test]
fn a_pod_says_why_it_does_not_preempt() {
    let mut test = Test::new(&["one"]);
    test.pod("low", with(ranked(0, 1), on("one")));
    test.pod("high", with(ranked(9, 3), on("one")));
    test.pod("polite", with(ranked(5, 1), spec(json!({"preemptionPolicy": "Never"}))));
    test.pod("large", ranked(5, 2));
    let decisions = test.in_full();
    assert!(decisions[0].ends_with("1 Insufficient cpu. preemption: not eligible due to preemptionPolicy=Never."));
    assert!(decisions[1].ends_with("preemption: 0/1 nodes are available: 1 Insufficient cpu."));
    test.pod("high", with(ranked(9, 2), on("one")));
    assert_eq!(test.decisions()[0], "polite: one");
}

#[test]
fn anti_affinity_is_met_by_preemption_and_a_nominee_repels_too() {
    let mut test = Test::new(&["one"]);
    test.pod("low", with(app("web"), on("one")));
    test.pod("bystander", on("one"));
    test.pod("urgent", with(ranked(5, 0), required("podAntiAffinity", json!([term("web", HOST)]))));
    assert_eq!(test.decisions(), ["urgent: preempt low on one"]);
    assert_eq!(test.trial(app("web")), "1 node(s) didn't satisfy existing pods anti-affinity rules.");
}

#[test]
fn a_nomination_survives_a_restart_and_yields_to_a_higher_priority() {
    let mut test = Test::new(&["one"]);
    let condition = json!({"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"});
    let going =
        json!({"metadata": {"deletionTimestamp": "2030-01-01T00:00:00Z"}, "status": {"conditions": [condition]}});
    test.pod("victim", all([ranked(0, 4), on("one"), going]));
    test.pod("first", with(ranked(5, 4), json!({"status": {"nominatedNodeName": "one"}})));
    assert!(test.in_full()[0].contains("terminating pod on the nominated node"));
    test.pod("higher", ranked(9, 4));
    let expected = ["higher: preempt victim on one", "first: 0/1 nodes are available: 1 Insufficient cpu."];
    assert_eq!(test.decisions(), expected);
    test.delete("victim");
    assert_eq!(test.decisions(), ["higher: one"]);
}
