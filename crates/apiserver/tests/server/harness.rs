//! A server on the memory store, and a terse way to call it.

use std::collections::VecDeque;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use coracle_ambient::{Clock, Random};
use coracle_apiserver::{ApiServer, Body, Config};
use coracle_store::{Keyring, Memory, Sqlite, Store};
use coracle_tls::Identity;
use http::{HeaderMap, Request, Response};
use http_body_util::{BodyExt, Full};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::task::JoinSet;

pub const MAPS: &str = "/api/v1/namespaces/default/configmaps";
pub const ACCOUNTS: &str = "/api/v1/namespaces/default/serviceaccounts";
pub const RBAC: &str = "/apis/rbac.authorization.k8s.io/v1";
pub const ROLES: &str = "/apis/rbac.authorization.k8s.io/v1/namespaces/default/roles";
pub const BINDINGS: &str = "/apis/rbac.authorization.k8s.io/v1/namespaces/default/rolebindings";
pub const SECRETS: &str = "/api/v1/namespaces/default/secrets";
pub const PODS: &str = "/api/v1/namespaces/default/pods";

pub struct Api {
    /// Acts as nobody.
    pub server: ApiServer,
    /// Whom the methods act as.
    pub admin: ApiServer,
    tasks: JoinSet<()>,
    /// Ends when the database is closed.
    relay: JoinSet<()>,
}

pub fn config() -> Config {
    let clock = Clock::starting_at("2030-01-01T00:00:00Z".parse().unwrap());
    Config {
        service_range: "10.96.0.0/28".parse().unwrap(),
        address: tokio::sync::watch::channel("192.0.2.1".parse().unwrap()).1,
        max_requests_inflight: 100,
        ..Config::standalone(clock, Random::seeded(1)).unwrap()
    }
}

pub fn yaml(text: &str) -> Value {
    coracle_api::yaml::parse(text.as_bytes()).unwrap().value
}

pub fn named(name: &str) -> Value {
    json!({"metadata": {"name": name}})
}

pub fn pod(name: &str) -> Value {
    json!({"metadata": {"name": name}, "spec": {"containers": [{"name": "main", "image": "x"}]}})
}

/// The pod, with a merge patch in YAML applied to its spec.
pub fn pod_with(name: &str, spec: &str) -> Value {
    let mut pod = pod(name);
    coracle_patch::merge_patch(&mut pod["spec"], &yaml(spec));
    pod
}

pub fn binding(name: &str, kind: &str, role: &str, user: &str) -> Value {
    json!({"metadata": {"name": name}, "roleRef": {"kind": kind, "name": role}, "subjects": [{"kind": "User", "name": user}]})
}

pub fn version(object: &Value) -> &str {
    object["metadata"]["resourceVersion"].as_str().unwrap()
}

pub fn names(list: &Value) -> Vec<&str> {
    list["items"].as_array().unwrap().iter().map(|item| item["metadata"]["name"].as_str().unwrap()).collect()
}

pub fn condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    let mut all = object["status"]["conditions"].as_array().into_iter().flatten();
    all.find(|condition| condition["type"] == kind).unwrap_or(&Value::Null)
}

/// Returns when the server has nothing left to do, since only then does a paused clock move.
pub async fn settle() {
    tokio::time::sleep(Duration::from_millis(1)).await;
}

pub fn json_response(value: &Value) -> Response<Body> {
    Response::new(Full::from(value.to_string()).map_err(|never| match never {}).boxed_unsync())
}

/// Answers an admission or conversion review with what `respond` makes of its request.
pub async fn review<B, F>(request: Request<B>, respond: impl FnOnce(Value) -> F) -> Response<Body>
where
    B: http_body::Body<Error: std::fmt::Debug>,
    F: Future<Output = Value>,
{
    let mut review: Value = serde_json::from_slice(&request.into_body().collect().await.unwrap().to_bytes()).unwrap();
    review["response"] = json!({"uid": review["request"]["uid"]});
    let response = respond(review["request"].take()).await;
    coracle_patch::merge_patch(&mut review["response"], &response);
    json_response(&review)
}

/// The requests that a webhook has had.
#[derive(Clone, Default)]
pub struct Calls(Arc<Mutex<Vec<Value>>>);

impl Calls {
    pub fn take(&self) -> Vec<Value> {
        std::mem::take(&mut self.0.lock())
    }
}

/// `line` is a method and a path.
pub fn request(line: &str, headers: &[(&str, &str)], body: impl Into<Bytes>) -> Request<Full<Bytes>> {
    let (method, uri) = line.split_once(' ').unwrap();
    let builder = headers.iter().fold(Request::builder(), |builder, (name, value)| builder.header(*name, *value));
    builder.method(method).uri(uri).body(Full::new(body.into())).unwrap()
}

pub struct Answer {
    pub code: u16,
    pub headers: HeaderMap,
    pub bytes: Bytes,
}

impl Answer {
    pub async fn of(response: Response<Body>) -> Self {
        let (head, body) = response.into_parts();
        Self { code: head.status.as_u16(), headers: head.headers, bytes: body.collect().await.unwrap().to_bytes() }
    }

    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.bytes).unwrap()
    }

    /// Its message, which must be that of a 403.
    #[track_caller]
    pub fn forbidden(&self) -> String {
        assert_eq!(self.code, 403, "{}", String::from_utf8_lossy(&self.bytes));
        self.json()["message"].as_str().unwrap().into()
    }

    #[track_caller]
    pub fn ok(&self) -> Value {
        assert!(self.code < 300, "{}: {}", self.code, String::from_utf8_lossy(&self.bytes));
        self.json()
    }
}

impl Api {
    pub async fn start() -> Self {
        Self::on(config(), Memory::open()).await
    }

    pub async fn on(config: Config, store: Store) -> Self {
        let (server, tasks) = ApiServer::start(config, store).await.unwrap();
        let api = Self {
            admin: server.acting_as(Identity::new("admin", &[Identity::MASTERS])),
            server,
            tasks,
            relay: JoinSet::new(),
        };
        // No controller runs here to make it. After a restart it is there already.
        api.post(ACCOUNTS, &named("default")).await;
        api
    }

    pub async fn on_disk(folder: &Path) -> Self {
        let keyring = Keyring::new("secrets/", "", Box::new(|_| Ok(()))).unwrap();
        Sqlite::create(&folder.join("db")).unwrap();
        let mut store = Sqlite::open(&folder.join("db"), keyring, None).unwrap();
        let (sender, relayed) = tokio::sync::mpsc::channel(64);
        let (mut feed, mut relay) = (std::mem::replace(&mut store.feed, relayed), JoinSet::new());
        relay.spawn(async move {
            while let Some(records) = feed.recv().await {
                sender.send(records).await.ok();
            }
        });
        Self { relay, ..Self::on(config(), store).await }
    }

    /// Returns when its database can be opened again.
    pub async fn stop(mut self) {
        self.tasks.shutdown().await;
        let relay = std::mem::take(&mut self.relay);
        drop(self);
        relay.join_all().await;
    }

    /// The same server, called by someone else.
    pub fn by(&self, user: &str, groups: &[&str]) -> Self {
        Self { admin: self.server.acting_as(Identity::new(user, groups)), ..self.anonymous() }
    }

    pub fn anonymous(&self) -> Self {
        Self { admin: self.server.clone(), server: self.server.clone(), tasks: JoinSet::new(), relay: JoinSet::new() }
    }

    /// Puts a webhook behind the Service of this name in `default`.
    pub fn webhook(&self, service: &str, respond: impl Fn(&Value) -> Value + Send + Sync + 'static) -> Calls {
        self.slow_webhook(service, move |request| std::future::ready(respond(&request)))
    }

    pub fn slow_webhook<F>(&self, service: &str, respond: impl Fn(Value) -> F + Send + Sync + 'static) -> Calls
    where
        F: Future<Output = Value> + Send + 'static,
    {
        let (calls, respond) = (Calls::default(), Arc::new(respond));
        let record = calls.clone();
        let answer = move |request| {
            let (record, respond) = (record.clone(), respond.clone());
            Box::pin(review(request, move |request: Value| {
                record.0.lock().push(request.clone());
                respond(request)
            })) as _
        };
        self.server.route_service("default", service, Arc::new(answer));
        calls
    }

    /// Creates the object that `manifest`, in YAML, describes.
    pub async fn make(&self, path: &str, manifest: &str) -> Answer {
        self.post(path, &yaml(manifest)).await
    }

    /// Gives `user` these rules in `default`, by a role and a binding that are both called `name`.
    pub async fn grant(&self, name: &str, user: &str, rules: &str) {
        self.make(ROLES, &format!("{{metadata: {{name: {name}}}, rules: {rules}}}")).await.ok();
        self.post(BINDINGS, &binding(name, "Role", name, user)).await.ok();
    }

    pub async fn send(&self, line: &str, headers: &[(&str, &str)], body: impl Into<Bytes>) -> Answer {
        Answer::of(self.admin.handle(request(line, headers, body)).await).await
    }

    pub async fn get(&self, path: &str) -> Answer {
        self.send(&format!("GET {path}"), &[], "").await
    }

    pub async fn post(&self, path: &str, body: &Value) -> Answer {
        self.send(&format!("POST {path}"), &[], body.to_string()).await
    }

    pub async fn put(&self, path: &str, body: &Value) -> Answer {
        self.send(&format!("PUT {path}"), &[], body.to_string()).await
    }

    pub async fn delete(&self, path: &str) -> Answer {
        self.send(&format!("DELETE {path}"), &[], "").await
    }

    pub async fn merge(&self, path: &str, patch: &str) -> Answer {
        let headers = [("content-type", "application/merge-patch+json")];
        self.send(&format!("PATCH {path}"), &headers, yaml(patch).to_string()).await
    }

    pub async fn apply(&self, path: &str, manager: &str, config: &Value) -> Answer {
        let headers = [("content-type", "application/apply-patch+yaml")];
        self.send(&format!("PATCH {path}?fieldManager={manager}"), &headers, config.to_string()).await
    }

    pub async fn watch(&self, path: &str, query: &str) -> Events {
        let response = self.admin.handle(request(&format!("GET {path}?watch=1&{query}"), &[], "")).await;
        assert_eq!(response.status(), 200);
        Events { body: response.into_body(), ready: VecDeque::new() }
    }
}

pub struct Events {
    body: Body,
    ready: VecDeque<Value>,
}

impl Events {
    pub async fn next(&mut self) -> Option<Value> {
        while self.ready.is_empty() {
            let chunk = self.body.frame().await?.unwrap().into_data().unwrap();
            self.ready.extend(serde_json::Deserializer::from_slice(&chunk).into_iter().map(Result::unwrap));
        }
        self.ready.pop_front()
    }

    /// Every event until the watch times out, each as its type and its object's name.
    pub async fn rest(mut self) -> Vec<String> {
        let mut events = Vec::new();
        while let Some(event) = self.next().await {
            let [kind, name] =
                [&event["type"], &event["object"]["metadata"]["name"]].map(|text| text.as_str().unwrap_or("-"));
            events.push(format!("{kind} {name}"));
        }
        events
    }
}
