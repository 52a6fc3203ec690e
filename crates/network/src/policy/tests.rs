use serde_json::{Value, from_value, json};

use super::*;

/// The script for one policy on the pods labelled `web` in `shop`, with its id left out.
fn script(mut spec: Value) -> String {
    let pod = |number: u8, namespace, app, node, port| {
        let metadata = json!({"namespace": namespace, "labels": {"app": app}});
        let containers = json!([{"name": "main", "ports": [{"name": "http", "containerPort": port}]}]);
        let pod = json!({"metadata": metadata, "spec": {"nodeName": node, "containers": containers}});
        (Ipv4Addr::new(10, 0, 0, number), from_value(pod).unwrap())
    };
    let pods = [
        pod(1, "shop", "web", "here", 81),
        pod(2, "shop", "web", "there", 82),
        pod(3, "shop", "client", "there", 83),
        pod(4, "ops", "client", "here", 84),
        pod(5, "ops", "web", "here", 85),
    ];
    let namespaces = ["shop", "ops", "kube-system"].map(|name| (name.into(), [("name".into(), name.into())].into()));
    let world =
        World { node: "here", pods: pods.into(), namespaces: namespaces.into(), dns: Some([10, 96, 0, 10].into()) };
    spec["podSelector"] = json!({"matchLabels": {"app": "web"}});
    let policy = from_value(json!({"metadata": {"namespace": "shop"}, "spec": spec})).unwrap();
    let mut table = Table::default();
    table.set(OWNER, compile::compile(&[policy], &world));
    let script = table.contents().script(crate::rules::TABLE).to_string().replace(" ip coracle", "").replace('\n', " ");
    let id = script.split(['-', ' ']).find(|word| word.len() == 16).unwrap();
    script.replace(&format!("-{id}"), "")
}

fn ingress(rule: Value) -> String {
    script(json!({"policyTypes": ["Ingress"], "ingress": [rule]}))
}

fn egress(rule: Value) -> String {
    script(json!({"policyTypes": ["Egress"], "egress": [rule]}))
}

#[test]
fn only_the_selected_pods_of_this_node_are_isolated_and_only_in_the_named_direction() {
    let script = script(json!({"policyTypes": ["Ingress"], "egress": [{}]}));
    assert!(script.ends_with("ingress-pods { 10.0.0.1 : goto ingress-10.0.0.1, } "), "{script}");
    assert!(!script.contains("egress") && script.matches("accept").count() == 1, "{script}");
    assert!(script.contains("ct status dnat ip saddr 10.0.0.1 accept"), "it reaches itself: {script}");
}

#[test]
fn the_selectors_of_one_peer_must_both_hold_and_those_of_two_need_not() {
    let (clients, ops) = (json!({"matchLabels": {"app": "client"}}), json!({"matchLabels": {"name": "ops"}}));
    for (peers, members) in [
        (json!([{"podSelector": clients}]), "{ 10.0.0.3, }"),
        (json!([{"podSelector": clients, "namespaceSelector": ops}]), "{ 10.0.0.4, }"),
        (json!([{"podSelector": clients}, {"namespaceSelector": ops}]), "{ 10.0.0.3, 10.0.0.4, 10.0.0.5, }"),
    ] {
        let script = ingress(json!({"from": peers}));
        assert!(script.contains(&format!("ingress-0-peers {members}")), "{script}");
    }
}

#[test]
fn a_block_keeps_its_exceptions_and_one_of_ipv6_allows_nothing() {
    let script = ingress(json!({"from": [{"ipBlock": {"cidr": "10.1.2.3/8", "except": ["10.2.0.0/16"]}}]}));
    assert!(script.contains("ip saddr 10.0.0.0/8 ip saddr != { 10.2.0.0/16 } jump"), "{script}");
    let script = ingress(json!({"from": [{"ipBlock": {"cidr": "::/0"}}]}));
    assert_eq!(script.matches("jump ingress-0").count(), 1);
    assert!(script.contains("ip saddr @ingress-0-peers jump") && !script.contains("add element ingress-0-peers"));
}

#[test]
fn a_named_port_is_that_of_the_destination() {
    let ports = json!({"ports": [{"port": "http"}, {"port": 90, "endPort": 99, "protocol": "UDP"}]});
    assert!(ingress(ports.clone()).contains("ingress-0-ports { 10.0.0.1 . 6 . 81, }"));
    let script = egress(ports);
    assert!(
        script.contains("10.0.0.3 . 6 . 83") && script.contains("meta l4proto 17 th dport 90-99 accept"),
        "{script}"
    );
}

#[test]
fn what_allows_upstreams_name_server_allows_ours() {
    let system = json!({"namespaceSelector": {"matchLabels": {"name": "kube-system"}}, "podSelector": {"matchLabels": {"k8s-app": "kube-dns"}}});
    let udp = json!([{"port": 53, "protocol": "UDP"}]);
    for (rule, allowed) in [
        (json!({"ports": udp}), 1),
        (json!({"to": [system]}), 2),
        (json!({"to": [system], "ports": [{"port": 80}]}), 0),
        (json!({"to": [{"podSelector": {}}], "ports": udp}), 0),
    ] {
        assert_eq!(egress(rule.clone()).matches("ip daddr 10.96.0.10").count(), allowed, "{rule}");
    }
}
