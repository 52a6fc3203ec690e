//! APIServices that hand a group to another server.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use coracle_api::scalar::to_base64;
use coracle_apiserver::{Cluster, Config};
use coracle_store::Memory;
use coracle_tls::{Authority, Connector, Identity, Leaf, ServerConfig, Subject};
use http::{Request, Response};
use http_body_util::Full;
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;

use crate::harness::*;

const SERVICES: &str = "/apis/apiregistration.k8s.io/v1/apiservices";
const AGGREGATED: [(&str, &str); 1] =
    [("accept", "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList")];

fn api_service(version: &str, group: &str, service: &str) -> Value {
    let service = json!({"namespace": "default", "name": service});
    let spec = json!({"group": group, "version": version, "groupPriorityMinimum": 100, "versionPriority": 1, "service": service});
    json!({"metadata": {"name": format!("{version}.{group}")}, "spec": spec})
}

/// Describes `things`, and answers any other request with its URI and headers.
fn extension<B>(request: &Request<B>) -> Value {
    let resource =
        |name| json!({"name": name, "singularName": "", "namespaced": true, "kind": "Thing", "verbs": ["get"]});
    let get = json!({"parameters": [{"$ref": "#/parameters/p"}], "responses": {"200": {"schema": {"$ref": "#/definitions/Thing"}}}});
    match Vec::from_iter(request.uri().path().split('/'))[1..] {
        ["apis", _, _] => json!({"resources": [resource("things"), resource("things/log"), resource("pods/load"), 5]}),
        ["openapi", "v3"] => json!({"paths": {"apis/far.io/v1": {}}}),
        ["openapi", "v2"] => json!({
            "paths": {"/apis/far.io/v1/things": {"get": get}, "/api/v1/pods": {}},
            "parameters": {"p": {"name": "pretty", "in": "query", "type": "string"}},
            "definitions": {"Thing": {"type": "object"}, "io.k8s.api.core.v1.Pod": {}},
        }),
        _ => {
            let headers = request.headers().iter().map(|(name, value)| format!("{name}: {}", value.to_str().unwrap()));
            json!({"uri": request.uri().to_string(), "headers": Value::from_iter(headers)})
        }
    }
}

fn serve(api: &Api) {
    let answer = |request| Box::pin(std::future::ready(json_response(&extension(&request)))) as _;
    api.server.route_service("default", "far", Arc::new(answer));
}

async fn group(api: &Api, name: &str) -> Value {
    let groups = api.send("GET /apis", &AGGREGATED, "").await.ok();
    groups["items"].as_array().unwrap().iter().find(|it| it["metadata"]["name"] == name).unwrap()["versions"][0].clone()
}

#[tokio::test(start_paused = true)]
async fn an_authorized_request_is_passed_on_with_its_callers_identity_and_no_other() {
    let api = Api::start().await;
    serve(&api);
    api.post(SERVICES, &api_service("v1", "far.io", "far")).await.ok();
    settle().await;
    let (ann, line) = (api.by("ann", &["team"]), "GET /apis/far.io/v1/namespaces/default/things/a/log/deep?x=%2F");
    ann.send(line, &[], "").await.forbidden();
    api.grant("things", "ann", "[{apiGroups: [far.io], resources: [things/log], verbs: [get]}]").await;
    let echo = ann.send(line, &[("x-remote-group", "system:masters"), ("x-remote-extra-a", "b")], "").await.ok();
    assert!(echo["uri"].as_str().unwrap().ends_with(&line[4..]), "{echo}");
    let said = echo["headers"].as_array().unwrap().iter().filter_map(|line| line.as_str()?.strip_prefix("x-remote-"));
    assert_eq!(Vec::from_iter(said), ["user: ann", "group: team", "group: system:authenticated"]);
    assert_eq!(api.by("ann", &["system:masters "]).send(line, &[], "").await.code, 400);
}

#[tokio::test(start_paused = true)]
async fn what_it_serves_is_merged_into_discovery_and_openapi_until_it_is_deleted() {
    let api = Api::start().await;
    serve(&api);
    api.post(SERVICES, &api_service("v1", "far.io", "far")).await.ok();
    settle().await;
    let resources = group(&api, "far.io").await["resources"].take();
    let pairs =
        resources.as_array().unwrap().iter().map(|it| json!([it["resource"], it["subresources"][0]["subresource"]]));
    assert_eq!(Value::from_iter(pairs), json!([["pods", "load"], ["things", "log"]]));
    let swagger = api.get("/openapi/v2").await.ok();
    assert_eq!(swagger["paths"]["/apis/far.io/v1/things"]["get"]["parameters"][0]["name"], "pretty");
    assert!(swagger["definitions"]["Thing"].is_object() && swagger["paths"]["/api/v1/pods"]["get"].is_object());
    assert!(swagger["definitions"]["io.k8s.api.core.v1.Pod"]["properties"].is_object());
    let url = api.get("/openapi/v3").await.ok()["paths"]["apis/far.io/v1"]["serverRelativeURL"].take();
    assert!(api.get(url.as_str().unwrap()).await.ok()["uri"].is_string());

    api.delete(&format!("{SERVICES}/v1.far.io")).await.ok();
    assert_eq!(api.get("/apis/far.io").await.code, 404);
    assert!(api.get("/openapi/v2").await.ok()["definitions"]["Thing"].is_null());
}

#[tokio::test(start_paused = true)]
async fn one_that_is_down_says_why_delays_nothing_and_is_noticed_when_it_comes_up() {
    let api = Api::start().await;
    let reason = async || {
        settle().await;
        condition(&api.get(&format!("{SERVICES}/v1.far.io")).await.ok(), "Available")["reason"].clone()
    };
    api.post(SERVICES, &api_service("v1", "far.io", "far")).await.ok();
    assert_eq!(reason().await, "ServiceNotFound");
    let services = "/api/v1/namespaces/default/services";
    api.make(services, "{metadata: {name: far}, spec: {ports: [{port: 80}]}}").await.ok();
    assert_eq!(reason().await, "ServicePortError");
    api.merge(&format!("{services}/far"), "spec: {ports: [{port: 443}]}").await.ok();
    assert_eq!(reason().await, "MissingEndpoints");
    api.server.route_service("default", "far", Arc::new(|_| Box::pin(std::future::pending())));
    tokio::time::sleep(Duration::from_secs(60)).await;
    assert_eq!(reason().await, "FailedDiscoveryCheck");

    let began = tokio::time::Instant::now();
    assert_eq!(group(&api, "far.io").await["freshness"], "Stale");
    assert_eq!(api.get("/apis/far.io/v1").await.code, 503);
    api.get("/openapi/v3").await.ok();
    assert_eq!(began.elapsed(), Duration::ZERO);
    serve(&api);
    tokio::time::sleep(Duration::from_secs(60)).await;
    assert_eq!(reason().await, "Passed");
}

#[tokio::test(start_paused = true)]
async fn the_built_in_metrics_can_be_taken_over_and_no_other_built_in_group_can() {
    let api = Api::on(Config { serves_metrics: true, ..config() }, Memory::open()).await;
    serve(&api);
    let pods = "/apis/metrics.k8s.io/v1beta1/pods";
    api.post(SERVICES, &api_service("v1beta1", "metrics.k8s.io", "far")).await.ok();
    let taken = api.merge(&format!("{SERVICES}/v1.apps"), "spec: {service: {namespace: default, name: far}}").await;
    assert!(taken.headers.contains_key("warning"));
    settle().await;
    assert!(api.get(pods).await.ok()["uri"].is_string());
    assert_eq!(api.get("/apis/apps/v1/deployments").await.ok()["kind"], "DeploymentList");
    api.delete(&format!("{SERVICES}/v1beta1.metrics.k8s.io")).await.ok();
    assert_eq!(api.get(pods).await.ok()["kind"], "PodMetricsList");
}

#[tokio::test(start_paused = true)]
async fn every_built_in_group_is_registered() {
    let api = Api::start().await;
    for resource in coracle_kinds::builtin().iter().filter(|it| it.group != "apiregistration.k8s.io") {
        let registered = api.get(&format!("{SERVICES}/{}.{}", resource.version, resource.group)).await.ok();
        assert_eq!(condition(&registered, "Available")["reason"], "Local");
    }
}

/// Believes only the published front proxy, and echoes four bytes on an upgraded connection.
async fn over_tls(mut request: Request<hyper::body::Incoming>) -> Response<Full<Bytes>> {
    assert_eq!(request.extensions().get::<Arc<Identity>>().unwrap().user, "front-proxy-client");
    if !request.headers().contains_key("upgrade") {
        return Response::new(extension(&request).to_string().into());
    }
    let upgrade = hyper::upgrade::on(&mut request);
    tokio::spawn(async {
        let mut stream = TokioIo::new(upgrade.await.unwrap());
        let word = stream.read_u32().await.unwrap();
        stream.write_u32(word).await.unwrap();
        stream.shutdown().await.unwrap();
    });
    Response::builder().status(101).header("connection", "upgrade").header("upgrade", "echo").body("".into()).unwrap()
}

#[tokio::test]
async fn over_tls_the_proxy_shows_the_published_certificate_and_carries_an_upgrade() {
    let (authority, clock) = (Arc::new(Authority::generate().unwrap()), config().clock);
    let files = Box::new(|| Ok(Default::default()));
    let cluster = Some(Cluster { authority: authority.clone(), files, terms: json!({}), names: Vec::new() });
    let api = Api::on(Config { cluster, ..config() }, Memory::open()).await;
    let published = api.get("/api/v1/namespaces/kube-system/configmaps/extension-apiserver-authentication").await.ok();
    let front_proxy = published["data"]["requestheader-client-ca-file"].as_str().unwrap();
    assert_ne!(front_proxy, published["data"]["client-ca-file"]);
    let listen = async |host: &'static str, clients: &str| {
        let leaf =
            Leaf::new(&authority, clock, move || Subject::Server { name: host.into(), hosts: vec![host.into()] });
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        (listener.local_addr().unwrap().port(), listener, ServerConfig::new(leaf, clients, clock).unwrap())
    };

    let (port, listener, tls) = listen("far.default.svc", front_proxy).await;
    tokio::spawn(coracle_tls::serve(listener, tls, over_tls));
    let service = "{metadata: {name: far}, spec: {type: ExternalName, externalName: localhost}}";
    api.make("/api/v1/namespaces/default/services", service).await.ok();
    let mut far = api_service("v1", "far.io", "far");
    (far["spec"]["service"]["port"], far["spec"]["caBundle"]) =
        (port.into(), to_base64(authority.root().as_bytes()).into());
    api.post(SERVICES, &far).await.ok();
    let mut events = api.watch(SERVICES, "fieldSelector=metadata.name=v1.far.io").await;
    let mut available = Value::Null;
    while available.is_null() {
        available = condition(&events.next().await.unwrap()["object"], "Available").clone();
    }
    assert_eq!(available["status"], "True", "{available}");

    let ((port, listener, tls), admin) = (listen("127.0.0.1", authority.root()).await, api.admin.clone());
    tokio::spawn(admin.serve(listener, tls));
    let mut stream = Connector::unverified(clock).unwrap().connect("127.0.0.1", port).await.unwrap();
    let request =
        "GET /apis/far.io/v1/things/a/console HTTP/1.1\r\nhost: a\r\nconnection: upgrade\r\nupgrade: echo\r\n\r\nping";
    stream.write_all(request.as_bytes()).await.unwrap();
    let mut reply = String::new();
    stream.read_to_string(&mut reply).await.unwrap();
    assert!(reply.starts_with("HTTP/1.1 101") && reply.ends_with("\r\n\r\nping"), "{reply}");
}
