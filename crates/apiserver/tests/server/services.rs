//! Cluster IPs and node ports.

use std::collections::BTreeSet;

use futures::future::join_all;
use serde_json::{Value, json};

use crate::harness::*;

const SERVICES: &str = "/api/v1/namespaces/default/services";
const ADDRESSES: &str = "/apis/networking.k8s.io/v1/ipaddresses";

fn service(name: &str, spec: &str) -> Value {
    json!({"metadata": {"name": name}, "spec": yaml(spec)})
}

#[tokio::test(start_paused = true)]
async fn racing_services_share_out_the_whole_range_and_free_it_again() {
    let api = Api::start().await;
    let bodies: Vec<_> = (0..20).map(|n| service(&format!("s{n}"), "{type: NodePort, ports: [{port: 80}]}")).collect();
    let answers = join_all(bodies.iter().map(|body| api.post(SERVICES, body))).await;
    let (made, refused): (Vec<_>, Vec<_>) = answers.iter().partition(|answer| answer.code == 201);
    for pointer in ["/spec/clusterIP", "/spec/ports/0/nodePort"] {
        let distinct: BTreeSet<_> =
            made.iter().map(|answer| answer.json().pointer(pointer).unwrap().to_string()).collect();
        assert_eq!((made.len(), distinct.len()), (13, 13));
    }
    assert!(refused.iter().all(|answer| answer.json()["message"].as_str().unwrap().contains("range is full")));

    api.delete(&format!("{SERVICES}?fieldSelector=metadata.name!=kubernetes")).await.ok();
    assert_eq!(names(&api.get(ADDRESSES).await.ok()), ["10.96.0.1"]);
}

#[tokio::test(start_paused = true)]
async fn a_write_that_is_refused_or_dry_claims_nothing() {
    let api = Api::start().await;
    let spec = "{type: NodePort, clusterIP: 10.96.0.5, ports: [{port: 80, nodePort: 30080}]}";
    assert_eq!(api.post(SERVICES, &service("Bad", spec)).await.code, 422);
    api.post(&format!("{SERVICES}?dryRun=All"), &service("dry", spec)).await.ok();
    api.post(SERVICES, &service("a", spec)).await.ok();
    assert_eq!(api.post(SERVICES, &service("b", spec)).await.code, 422);
    assert_eq!(api.delete(&format!("{ADDRESSES}/10.96.0.5")).await.code, 403);

    api.merge(&format!("{SERVICES}/a"), "spec: {type: ExternalName, externalName: example.com}").await.ok();
    api.post(SERVICES, &service("b", spec)).await.ok();
}

#[tokio::test(start_paused = true)]
async fn a_services_endpoints_go_with_it() {
    let api = Api::start().await;
    let endpoints = "/api/v1/namespaces/default/endpoints";
    api.post(SERVICES, &service("a", "ports: [{port: 80}]")).await.ok();
    api.post(endpoints, &named("a")).await.ok();
    api.delete(&format!("{SERVICES}/a")).await.ok();
    assert_eq!(names(&api.get(endpoints).await.ok()), ["kubernetes"]);

    api.post(SERVICES, &service("a", "ports: [{port: 80}]")).await.ok();
    api.post(endpoints, &yaml("metadata: {name: a, finalizers: [example.com/hold]}")).await.ok();
    api.delete(&format!("{SERVICES}/a")).await.ok();
    assert!(api.get(&format!("{endpoints}/a")).await.ok()["metadata"]["deletionTimestamp"].is_string());
}

#[tokio::test(start_paused = true)]
async fn tcp_and_udp_on_one_port_share_a_node_port() {
    let api = Api::start().await;
    let spec =
        "{type: NodePort, ports: [{name: t, port: 53}, {name: u, port: 53, protocol: UDP}, {name: w, port: 80}]}";
    let ports = api.post(SERVICES, &service("a", spec)).await.ok()["spec"]["ports"].take();
    assert_eq!(ports[0]["nodePort"], ports[1]["nodePort"]);
    assert_ne!(ports[0]["nodePort"], ports[2]["nodePort"]);
    let own = format!(
        "spec: {{type: LoadBalancer, externalTrafficPolicy: Local, healthCheckNodePort: {}}}",
        ports[2]["nodePort"]
    );
    assert_eq!(api.merge(&format!("{SERVICES}/a"), &own).await.code, 500);

    let clash = "{type: LoadBalancer, externalTrafficPolicy: Local, healthCheckNodePort: 30001, ports: [{port: 80, nodePort: 30001}]}";
    assert!(api.post(SERVICES, &service("b", clash)).await.json()["message"].to_string().contains("already allocated"));
}
