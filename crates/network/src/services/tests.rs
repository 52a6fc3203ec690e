use serde_json::{Value, from_value, json};

use super::plan::Plan;
use super::*;

fn plan_of(service: Value, slices: Value) -> Plan {
    let here = Here { name: "here".into(), zone: Some("east".into()), node_ports: [0; 4].into() };
    let slices: Vec<EndpointSlice> = from_value(slices).unwrap();
    let slices = Vec::from_iter(slices.into_iter().map(Arc::new));
    plan::plan(&from_value(service).unwrap(), &slices, &here).unwrap_or_default()
}

/// A Service with these further fields in its spec.
fn web(mut spec: Value) -> Value {
    for (field, value) in [("clusterIP", json!("10.96.0.5")), ("ports", json!([{"port": 80}]))] {
        spec.as_object_mut().unwrap().entry(field).or_insert(value);
    }
    json!({"spec": spec})
}

/// A slice whose endpoints are 10.0.0.1 and so on, with these further fields.
fn slice(mut endpoints: Value) -> Value {
    for (endpoint, number) in endpoints.as_array_mut().unwrap().iter_mut().zip(1..) {
        endpoint.as_object_mut().unwrap().entry("addresses").or_insert(json!([format!("10.0.0.{number}")]));
    }
    json!({"addressType": "IPv4", "ports": [{"name": "", "port": 8080}], "endpoints": endpoints})
}

/// Each frontend with the last numbers of its targets' addresses, and of those for outside clients.
fn routes(plan: &Plan) -> Vec<String> {
    let hosts = |targets: &endpoints::Targets| Vec::from_iter(targets.iter().map(|it| it.ip().octets()[3]));
    let describe = |route: &plan::Route| {
        let outside = route.outside.as_ref().map(|it| format!(" outside {:?}", hosts(it))).unwrap_or_default();
        format!("{}:{} {:?}{outside}", route.frontend.address, route.frontend.port, hosts(&route.targets))
    };
    plan.routes.iter().map(describe).collect()
}

fn script(plan: &Plan) -> String {
    let mut table = Table::default();
    table.set("web", rules::contents(plan));
    table.contents().script(crate::rules::TABLE).to_string()
}

#[test]
fn ready_endpoints_of_all_slices_count_once_each() {
    let first = slice(json!([{}, {"conditions": {"ready": false}}, {"addresses": ["1.2.3.4; flush"]}]));
    let plan = plan_of(web(json!({})), json!([first, slice(json!([{}, {"addresses": ["10.0.0.7"]}]))]));
    assert_eq!(routes(&plan), ["10.96.0.5:80 [1, 7]"]);
    assert!(script(&plan).contains("10.96.0.5 . 80 . 1 : 10.0.0.7 . 8080") && !script(&plan).contains("flush"));
}

#[test]
fn a_terminating_endpoint_serves_only_while_none_is_ready() {
    let ending = |serving| json!({"conditions": {"ready": false, "serving": serving, "terminating": true}});
    let led = |endpoints| routes(&plan_of(web(json!({})), json!([slice(endpoints)])));
    assert_eq!(led(json!([ending(true), ending(false)])), ["10.96.0.5:80 [1]"]);
    assert_eq!(led(json!([ending(true), {}])), ["10.96.0.5:80 [2]"]);
}

#[test]
fn ports_are_matched_by_name_and_protocol() {
    let ports =
        json!([{"name": "a", "port": 53}, {"name": "b", "port": 53, "protocol": "UDP"}, {"name": "c", "port": 1}]);
    let mut offer = slice(json!([{}]));
    offer["ports"] = json!([{"name": "b", "port": 2, "protocol": "UDP"}, {"name": "a", "port": 3}]);
    let plan = plan_of(web(json!({"ports": ports})), json!([offer]));
    let targets = Vec::from_iter(plan.routes.iter().map(|route| route.targets.first().map(|it| it.port())));
    assert_eq!(targets, [Some(3), Some(2), None]);
}

#[test]
fn each_traffic_policy_narrows_only_its_own_frontends() {
    let slices = json!([slice(json!([{"nodeName": "here"}, {"nodeName": "there"}]))]);
    let planned = |policy: &str| {
        let spec = json!({policy: "Local", "ports": [{"port": 80, "nodePort": 30080}], "healthCheckNodePort": 30081});
        plan_of(web(spec), slices.clone())
    };
    assert_eq!(routes(&planned("internalTrafficPolicy")), ["0.0.0.0:30080 [1, 2]", "10.96.0.5:80 [1]"]);
    assert_eq!(routes(&planned("externalTrafficPolicy")), ["0.0.0.0:30080 [1, 2] outside [1]", "10.96.0.5:80 [1, 2]"]);
    assert_eq!(planned("externalTrafficPolicy").health, Some((30081, 1)));
}

#[test]
fn hints_count_only_if_all_ready_endpoints_have_them() {
    let zone = |name| json!({"hints": {"forZones": [{"name": name}]}});
    let led = |endpoints| routes(&plan_of(web(json!({})), json!([slice(endpoints)]))).remove(0);
    assert_eq!(led(json!([zone("west"), zone("east")])), "10.96.0.5:80 [2]");
    assert_eq!(led(json!([zone("west"), zone("north")])), "10.96.0.5:80 [1, 2]");
    assert_eq!(led(json!([zone("east"), {}])), "10.96.0.5:80 [1, 2]");
}

#[test]
fn source_ranges_guard_a_balancers_address_and_fail_closed() {
    let firewall = |ranges: Value| {
        let mut service = web(json!({"type": "LoadBalancer", "loadBalancerSourceRanges": ranges}));
        let points = json!([{"ip": "192.0.2.1"}, {"ip": "192.0.2.2", "ipMode": "Proxy"}, {"ip": "0.0.0.0"}]);
        service["status"] = json!({"loadBalancer": {"ingress": points}});
        let plan = plan_of(service, json!([]));
        assert_eq!(routes(&plan), ["192.0.2.1:80 []", "10.96.0.5:80 []"]);
        plan.routes[0].sources.as_ref().map(|ranges| format!("{ranges:?}"))
    };
    assert_eq!(firewall(json!([" 10.1.2.3/8", "10.2.0.0/16"])).unwrap(), "[10.0.0.0/8]");
    assert_eq!(firewall(json!(["fd00::/8"])).unwrap(), "[]");
    assert_eq!(firewall(json!([])), None);
}

#[test]
fn headless_services_and_those_of_another_proxy_are_left_alone() {
    let slices = json!([slice(json!([{}]))]);
    assert_eq!(script(&plan_of(web(json!({"clusterIP": "None"})), slices.clone())), "");
    let mut foreign = web(json!({}));
    foreign["metadata"] = json!({"labels": {OTHER_PROXY: "other"}});
    assert_eq!(script(&plan_of(foreign, slices)), "");
}
