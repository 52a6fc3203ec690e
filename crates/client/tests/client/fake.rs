//! A small API server for one namespace, whose lists and watches misbehave on request.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use coracle_client::{Clientset, Clock, Config, Random, Transport};
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use http::{Method, Response};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::watch;
use tower::BoxError;

use crate::Sent;

type Chunks = BoxStream<'static, Result<Bytes, BoxError>>;
type Reply = Response<StreamBody<BoxStream<'static, Result<Frame<Bytes>, BoxError>>>>;
type Query = HashMap<String, String>;

const PAGE: usize = 3;

#[derive(Clone)]
pub struct Fake {
    pub state: Arc<Mutex<State>>,
    changed: watch::Sender<()>,
    random: Random,
}

#[derive(Default)]
pub struct State {
    /// Every change, as its resource, type and object. Its version is its position, from 1.
    log: Vec<(String, &'static str, Value)>,
    compacted: usize,
    /// The chance of a fault at each opportunity.
    pub faults: f64,
    pub down: bool,
    pub forbidden: bool,
    pub cannot_stream_lists: bool,
    pub requests: Vec<String>,
}

impl State {
    fn objects_at(&self, resource: &str, version: usize) -> BTreeMap<String, Value> {
        let mut objects = BTreeMap::new();
        for (_, change, object) in self.log[..version].iter().filter(|entry| entry.0 == resource) {
            let name = object["metadata"]["name"].as_str().unwrap().to_owned();
            drop(if *change == "DELETED" { objects.remove(&name) } else { objects.insert(name, object.clone()) });
        }
        objects
    }
}

fn status(code: u16, reason: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code, "reason": reason, "message": reason})
}

fn line(change: &str, object: &Value) -> Vec<u8> {
    format!("{}\n", json!({"type": change, "object": object})).into()
}

fn bookmark(version: usize, annotations: Value) -> Vec<u8> {
    line("BOOKMARK", &json!({"metadata": {"resourceVersion": version.to_string(), "annotations": annotations}}))
}

impl Fake {
    pub fn new(seed: u64) -> Self {
        Self { state: Arc::default(), changed: watch::Sender::default(), random: Random::seeded(seed) }
    }

    pub fn transport(&self) -> Transport {
        let fake = self.clone();
        Transport::new(tower::service_fn(move |request| fake.clone().serve(request)))
    }

    pub fn config(&self) -> Config {
        let clock = Clock::starting_at(jiff::Timestamp::UNIX_EPOCH);
        Config::in_memory(self.transport()).clock(clock).random(self.random.clone())
    }

    pub fn client(&self) -> Clientset {
        Clientset::new(self.config()).unwrap()
    }

    pub fn objects(&self, resource: &str) -> BTreeMap<String, Value> {
        let state = self.state.lock();
        state.objects_at(resource, state.log.len())
    }

    /// Creates or replaces an object.
    pub fn put(&self, resource: &str, mut object: Value) -> Value {
        let old = self.objects(resource).remove(object["metadata"]["name"].as_str().unwrap());
        object["metadata"]["uid"] = old.as_ref().map_or(self.random.uid().into(), |old| old["metadata"]["uid"].clone());
        object["metadata"]["namespace"] = "default".into();
        self.record(resource, if old.is_some() { "MODIFIED" } else { "ADDED" }, object)
    }

    pub fn delete(&self, resource: &str, name: &str) {
        self.objects(resource).remove(name).map(|old| self.record(resource, "DELETED", old));
    }

    fn record(&self, resource: &str, change: &'static str, mut object: Value) -> Value {
        self.edit(|state| {
            object["metadata"]["resourceVersion"] = (state.log.len() + 1).to_string().into();
            state.log.push((resource.to_owned(), change, object.clone()));
        });
        object
    }

    /// Forgets the changes so far, so that a watch from before now expires.
    pub fn compact(&self) {
        self.edit(|state| state.compacted = state.log.len());
    }

    pub fn edit(&self, edit: impl FnOnce(&mut State)) {
        edit(&mut self.state.lock());
        self.changed.send_replace(());
    }

    fn fault(&self) -> bool {
        self.random.fraction() < self.state.lock().faults
    }

    async fn serve(self, request: Sent) -> Result<Reply, BoxError> {
        let (head, body) = request.into_parts();
        self.state.lock().requests.push(format!("{} {}", head.method, head.uri));
        let query: Query = form_urlencoded::parse(head.uri.query().unwrap_or("").as_bytes()).into_owned().collect();
        let path = head.uri.path().split_once("/v1/").unwrap().1.trim_start_matches("namespaces/default/");
        let (resource, name) = path.split_once('/').unwrap_or((path, ""));
        let Ok(body) = body.collect().await;
        let body = serde_json::from_slice(&body.to_bytes()).unwrap_or_default();

        if self.state.lock().down || self.fault() {
            return Err("connection refused".into());
        }
        let whole = |json: Value| stream::iter([Ok(json.to_string().into())]).boxed();
        let outcome = match () {
            () if self.state.lock().forbidden => Err((403, "Forbidden")),
            () if self.fault() => Err((503, "ServiceUnavailable")),
            () if query.contains_key("watch") => self.watch(resource, &query),
            () if head.method == Method::GET && name.is_empty() => self.list(resource, &query).map(whole),
            () => self.verb(&head.method, resource, name, body).map(whole),
        };
        let (code, chunks) = outcome.map_or_else(|(code, reason)| (code, whole(status(code, reason))), |ok| (200, ok));
        Ok(Response::builder()
            .status(code)
            .body(StreamBody::new(chunks.map(|chunk| chunk.map(Frame::data)).boxed()))?)
    }

    fn verb(&self, method: &Method, resource: &str, name: &str, body: Value) -> Result<Value, (u16, &'static str)> {
        let old = self.objects(resource).remove(body["metadata"]["name"].as_str().unwrap_or(name));
        let expected = &body["metadata"]["resourceVersion"];
        match (method.as_str(), old) {
            ("POST", Some(_)) => Err((409, "AlreadyExists")),
            ("POST", None) => Ok(self.put(resource, body)),
            (_, None) => Err((404, "NotFound")),
            ("GET", Some(old)) => Ok(old),
            (_, Some(old)) if !expected.is_null() && *expected != old["metadata"]["resourceVersion"] => {
                Err((409, "Conflict"))
            }
            ("PUT", Some(_)) => Ok(self.put(resource, body)),
            ("PATCH", Some(mut old)) => {
                json_patch::merge(&mut old, &body);
                Ok(self.put(resource, old))
            }
            _ => Err((405, "MethodNotAllowed")),
        }
    }

    fn list(&self, resource: &str, query: &Query) -> Result<Value, (u16, &'static str)> {
        let state = self.state.lock();
        let token = query.get("continue").map(|token| serde_json::from_str(token).unwrap());
        let (version, skip): (usize, usize) = token.unwrap_or((state.log.len(), 0));
        if version < state.compacted {
            return Err((410, "Expired"));
        }
        let rest: Vec<_> = state.objects_at(resource, version).into_values().skip(skip).collect();
        let next = (rest.len() > PAGE).then(|| json!([version, skip + PAGE]).to_string());
        let metadata = json!({"resourceVersion": version.to_string(), "continue": next});
        Ok(
            json!({"apiVersion": "v1", "kind": "ThingList", "metadata": metadata, "items": rest[..rest.len().min(PAGE)]}),
        )
    }

    fn watch(&self, resource: &str, query: &Query) -> Result<Chunks, (u16, &'static str)> {
        let state = self.state.lock();
        let (mut initial, mut from) = (Vec::new(), state.log.len());
        match query.get("resourceVersion") {
            Some(version) => from = version.parse().unwrap(),
            None if state.cannot_stream_lists => return Err((422, "Invalid")),
            None => {
                initial.extend(state.objects_at(resource, from).values().map(|object| line("ADDED", object)));
                initial.push(bookmark(from, json!({"k8s.io/initial-events-end": "true"})));
            }
        }
        let start = (self.clone(), resource.to_owned(), Some(from));
        let later = stream::unfold(start, |(fake, resource, version)| async move {
            let (line, next) = fake.event_after(&resource, version?).await?;
            Some((line, (fake, resource, next)))
        });
        let fake = self.clone();
        let lines = stream::iter(initial).chain(later).then(move |line| fake.clone().deliver(line));
        let timeout = Duration::from_secs(query.get("timeoutSeconds").map_or(3600, |it| it.parse().unwrap()));
        // A connection that has died silently does not even tell of the timeout.
        let silent = self.random.fraction() < state.faults;
        let end: Chunks = if silent { stream::pending().boxed() } else { stream::empty().boxed() };
        Ok(lines.flat_map(stream::iter).take_until(tokio::time::sleep(timeout)).chain(end).boxed())
    }

    /// The next line of a watch, and the version that it goes on from, if it does.
    async fn event_after(&self, resource: &str, version: usize) -> Option<(Vec<u8>, Option<usize>)> {
        let mut changed = self.changed.subscribe();
        while !self.state.lock().down && !self.fault() {
            if version < self.state.lock().compacted {
                return Some((line("ERROR", &status(410, "Expired")), None));
            }
            let entry = self.state.lock().log.get(version).cloned();
            match entry {
                Some((of, change, object)) if of == resource => {
                    return Some((line(change, &object), Some(version + 1)));
                }
                Some(_) => return Some((bookmark(version + 1, Value::Null), Some(version + 1))),
                None => changed.changed().await.ok()?,
            }
        }
        None
    }

    /// A line in two chunks, perhaps late, perhaps cut between them.
    async fn deliver(self, line: Vec<u8>) -> [Result<Bytes, BoxError>; 2] {
        if self.fault() {
            tokio::time::sleep(Duration::from_millis(self.random.below(15_000))).await;
        }
        let mut first = Bytes::from(line);
        let second = first.split_off(self.random.below(first.len() as u64) as usize);
        [Ok(first), if self.fault() { Err("connection reset".into()) } else { Ok(second) }]
    }
}
