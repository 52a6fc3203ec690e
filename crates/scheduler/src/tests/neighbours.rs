//! Affinity, anti-affinity and topology spread.

use k8s_openapi::api::core::v1::Namespace;

use super::*;

#[test]
fn affinity_waits_for_a_neighbour_and_anti_affinity_for_it_to_leave() {
    let mut test = Test::new(&["a1", "b1"]);
    test.pod("friend", required("podAffinity", json!([term("cache", HOST)])));
    assert_eq!(test.decisions(), ["friend: 0/2 nodes are available: 2 node(s) didn't match pod affinity rules."]);
    test.pod("stranger", with(app("web"), on("a1")));
    assert!(test.decisions().is_empty());
    test.pod("cache", with(app("cache"), on("b1")));
    assert_eq!(test.decisions(), ["friend: b1"]);

    test.pod("rival", required("podAntiAffinity", json!([term("cache", ZONE), term("web", ZONE)])));
    assert_eq!(test.decisions(), ["rival: 0/2 nodes are available: 2 node(s) didn't match pod anti-affinity rules."]);
    test.pod("cache", with(app("other"), on("b1")));
    assert_eq!(test.decisions(), ["rival: b1"]);
    assert_eq!(test.trial(app("web")), "a1");
    let why = "1 node(s) didn't match Pod's node affinity/selector, \
        1 node(s) didn't satisfy existing pods anti-affinity rules.";
    assert_eq!(test.trial(with(app("web"), spec(json!({"nodeSelector": {ZONE: "b"}})))), why);
}

#[test]
fn the_first_of_a_group_that_wants_to_be_together_goes_anywhere() {
    let mut test = Test::new(&["a1", "b1", "c1"]);
    (0..5).for_each(|n| test.pod(&n.to_string(), with(app("db"), required("podAffinity", json!([term("db", ZONE)])))));
    let decisions = test.decisions();
    assert!(decisions.len() == 5 && decisions.iter().all(|it| it[3..] == decisions[0][3..] && it.len() == 5));
}

#[test]
fn a_term_looks_in_its_own_namespace_unless_it_names_or_selects_others() {
    let mut test = Test::new(&["a1"]);
    test.pod("far/cache", with(app("cache"), on("a1")));
    let near = |patch| required("podAffinity", json!([with(term("cache", HOST), patch)]));
    assert_ne!(test.trial(near(json!({}))), "a1");
    assert_eq!(test.trial(near(json!({"namespaces": ["far"]}))), "a1");
    assert_eq!(test.trial(near(json!({"namespaceSelector": {}}))), "a1");
    test.pod("friend", near(json!({"namespaceSelector": {"matchLabels": {"team": "red"}}})));
    assert!(test.decisions()[0].contains("pod affinity"));
    test.put::<Namespace>("/far", label("team", "red"));
    assert_eq!(test.decisions(), ["friend: a1"]);
}

#[test]
fn each_field_of_a_spread_constraint_decides_which_pods_and_domains_count() {
    let mut test = Test::new(&["a1"]);
    test.node("b1", spec(json!({"taints": [{"key": "k", "effect": "NoSchedule"}]})));
    test.pod("old", all([app("web"), label("hash", "old"), on("a1")]));
    let mut fits = |constraint, pod| {
        test.trial(all([app("web"), label("hash", "new"), spread("web", ZONE, constraint), pod])) == "a1"
    };
    let in_a = spec(json!({"nodeSelector": {ZONE: "a"}}));
    assert!(!fits(json!({}), json!({})));
    assert!(fits(json!({"maxSkew": 2}), json!({})) && fits(json!({}), app("other")));
    assert!(fits(json!({"whenUnsatisfiable": "ScheduleAnyway"}), json!({})));
    assert!(fits(json!({"matchLabelKeys": ["hash"]}), json!({})));
    assert!(fits(json!({"nodeTaintsPolicy": "Honor"}), json!({})));
    assert!(fits(json!({}), in_a.clone()));
    assert!(!fits(json!({"nodeAffinityPolicy": "Ignore"}), in_a.clone()));
    assert!(!fits(json!({"minDomains": 2}), in_a));
    assert!(test.trial(spread("web", "rack", json!({}))).contains("(missing required label)"));

    test.pod("new", with(app("web"), spread("web", ZONE, json!({}))));
    assert!(test.decisions()[0].contains("1 node(s) didn't match pod topology spread constraints"));
    test.pod("old", all([app("web"), on("a1"), json!({"metadata": {"deletionTimestamp": "2030-01-01T00:00:00Z"}})]));
    assert_eq!(test.decisions(), ["new: a1"]);
}
