use std::collections::BTreeMap;
use std::sync::Arc;

use coracle_ambient::Random;
use coracle_client::Key;
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::state::{Decision, Scheduler};

struct Test(Scheduler);

fn with(mut base: Value, patch: Value) -> Value {
    json_patch::merge(&mut base, &patch);
    base
}

fn cpu(amount: u32) -> Value {
    json!({"spec": {"containers": [{"name": "c", "resources": {"requests": {"cpu": amount.to_string()}}}]}})
}

impl Test {
    /// A cluster whose nodes have 4 CPUs each.
    fn new(nodes: &[&str]) -> Self {
        let mut test = Self(Scheduler::new("default-scheduler".into(), Random::seeded(1)));
        nodes.iter().for_each(|name| test.node(name, json!({})));
        test
    }

    fn node(&mut self, name: &str, patch: Value) {
        let allocatable = json!({"cpu": "4", "memory": "8Gi", "pods": "110"});
        let node = json!({"status": {"allocatable": allocatable, "conditions": [{"type": "Ready", "status": "True"}]}});
        self.0.observe_node(name, Some(&serde_json::from_value(with(node, patch)).unwrap()));
    }

    fn pod(&mut self, name: &str, patch: Value) {
        let pod = with(json!({"metadata": {"name": name, "uid": name}, "spec": {"containers": []}}), patch);
        self.0.observe_pod(&Key::new("", name), Some(Arc::new(serde_json::from_value(pod).unwrap())));
    }

    fn delete(&mut self, name: &str) {
        self.0.observe_pod(&Key::new("", name), None);
    }

    /// Each as `pod: node` or `pod: why`.
    fn decisions(&mut self) -> Vec<String> {
        let mut decisions = Vec::new();
        while self.0.has_work() {
            if let Some(Decision::Bind { pod, node: text } | Decision::Explain { pod, why: text }) = self.0.decide() {
                decisions.push(format!("{}: {text}", Key::of(&*pod)));
            }
        }
        decisions
    }
}

#[test]
fn a_pod_goes_to_the_least_allocated_node() {
    let mut test = Test::new(&["busy", "idle"]);
    test.pod("resident", with(cpu(1), json!({"spec": {"nodeName": "busy", "schedulerName": "other"}})));
    test.pod("new", cpu(1));
    assert_eq!(test.decisions(), ["new: idle"]);
}

#[test]
fn pods_that_request_nothing_are_spread_before_any_is_bound() {
    let mut test = Test::new(&["a", "b", "c"]);
    (0..30).for_each(|number| test.pod(&number.to_string(), json!({})));
    let decisions = test.decisions();
    assert_eq!(["a", "b", "c"].map(|node| decisions.iter().filter(|it| it.ends_with(node)).count()), [10; 3]);
}

#[test]
fn a_pod_that_fits_nowhere_counts_the_reasons() {
    let mut test = Test::new(&["small", "small-too"]);
    test.node("cordoned", json!({"spec": {"unschedulable": true}}));
    test.node("down", json!({"status": {"conditions": [{"type": "Ready", "status": "False"}]}}));
    test.node("full", json!({"status": {"allocatable": {"cpu": "8", "pods": "0"}}}));
    test.node("tainted", json!({"spec": {"taints": [{"key": "team", "value": "red", "effect": "NoSchedule"}]}}));
    test.pod("big", cpu(5));
    let why = "big: 0/6 nodes are available: 1 Too many pods, \
        1 node(s) had untolerated taint {node.kubernetes.io/not-ready: }, 1 node(s) had untolerated taint {team: red}, \
        1 node(s) were unschedulable, 2 Insufficient cpu.";
    assert_eq!(test.decisions(), [why]);
}

#[test]
fn a_parked_pod_is_tried_again_only_when_that_could_help() {
    let mut test = Test::new(&["one"]);
    for (name, amount) in [("large", 3), ("small", 1), ("waiting", 2)] {
        test.pod(name, cpu(amount));
    }
    let why = "0/1 nodes are available: 1 Insufficient cpu.";
    assert_eq!(test.decisions(), ["large: one".into(), "small: one".into(), format!("waiting: {why}")]);

    test.pod(
        "waiting",
        with(cpu(2), json!({"status": {"conditions": [{"type": "PodScheduled", "status": "False", "message": why}]}})),
    );
    test.node("one", json!({"metadata": {"annotations": {"heartbeat": "2"}}}));
    test.pod("large", with(cpu(3), json!({"spec": {"nodeName": "one"}})));
    test.delete("small");
    assert!(!test.0.has_work());

    test.pod("large", with(cpu(3), json!({"spec": {"nodeName": "one"}, "status": {"phase": "Succeeded"}})));
    assert_eq!(test.decisions(), ["waiting: one"]);
}

#[test]
fn a_selector_and_a_taint_wait_for_a_label_and_a_toleration() {
    let mut test = Test::new(&[]);
    let picky = json!({"spec": {"nodeSelector": {"disk": "ssd"}}});
    test.pod("picky", picky.clone());
    assert_eq!(test.decisions(), ["picky: no nodes available to schedule pods"]);
    test.node("one", json!({}));
    assert_eq!(
        test.decisions(),
        ["picky: 0/1 nodes are available: 1 node(s) didn't match Pod's node affinity/selector."]
    );
    test.node(
        "one",
        json!({"metadata": {"labels": {"disk": "ssd"}}, "spec": {"taints": [{"key": "k", "effect": "NoExecute"}]}}),
    );
    assert!(test.decisions()[0].contains("untolerated taint"));
    test.pod("picky", with(picky, json!({"spec": {"tolerations": [{"operator": "Exists"}]}})));
    assert_eq!(test.decisions(), ["picky: one"]);
}

#[test]
fn gated_pods_and_those_of_other_schedulers_are_left_alone() {
    let mut test = Test::new(&["one"]);
    test.pod("foreign", json!({"spec": {"schedulerName": "other"}}));
    test.pod("gated", json!({"spec": {"schedulingGates": [{"name": "approval"}]}}));
    assert!(!test.0.has_work());
    test.pod("gated", json!({}));
    assert_eq!(test.decisions(), ["gated: one"]);
}

#[test]
fn a_higher_priority_goes_first_and_a_failed_bind_gives_its_room_back() {
    let mut test = Test::new(&["one"]);
    test.pod("plain", cpu(3));
    test.pod("urgent", with(cpu(3), json!({"spec": {"priority": 10}})));
    assert_eq!(test.decisions()[0], "urgent: one");
    test.0.retry(&Key::new("", "urgent"), Some("an earlier pod of that name"));
    assert!(!test.0.has_work());
    test.0.retry(&Key::new("", "urgent"), Some("urgent"));
    assert_eq!(test.decisions()[0], "urgent: one");
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn no_node_is_overcommitted_and_no_pod_waits_that_would_fit(moves in prop::collection::vec((0..12_u32, any::<bool>()), 0..60)) {
        let nodes = ["a", "b"];
        let mut test = Test::new(&nodes);
        let request = |number: u32| number % 4 + 1;
        let mut pods = BTreeMap::<u32, Option<String>>::new();
        for (number, delete) in moves {
            if delete {
                pods.remove(&number);
                test.delete(&number.to_string());
            } else {
                // A new pod, a stale view of one that is being bound, or the news that it is.
                let node = pods.entry(number).or_default().clone().filter(|_| number % 2 == 0);
                test.pod(&number.to_string(), with(cpu(request(number)), json!({"spec": {"nodeName": node}})));
            }
            for decision in test.decisions() {
                let (pod, node) = decision.split_once(": ").unwrap();
                if nodes.contains(&node) {
                    prop_assert_eq!(pods.insert(pod.parse().unwrap(), Some(node.to_owned())), Some(None));
                }
            }
            let on = |node: Option<&'static str>| pods.iter().filter(move |(_, it)| it.as_deref() == node).map(|(number, _)| request(*number));
            for used in nodes.map(|node| on(Some(node)).sum::<u32>()) {
                prop_assert!(used <= 4 && on(None).all(|waiting| used + waiting > 4));
            }
        }
    }
}
