//! The client from the outside. Most tests run on a paused clock against [`fake`]; [`real`] needs a cluster.

#![allow(clippy::unwrap_used, reason = "helpers of tests are tests")]

mod config;
mod connections;
mod controller;
mod fake;
mod informer;
mod leader;
mod queue;
mod real;
mod recorder;
mod requests;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use coracle_client::{Object, Transport};
use http::{Request, Response};
use http_body_util::Full;
use k8s_openapi::api::core::v1::ConfigMap;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tower::BoxError;

fn object<K: Object>(json: Value) -> K {
    serde_json::from_value(json).unwrap()
}

fn config_map(name: &str) -> ConfigMap {
    object(json!({"metadata": {"name": name}}))
}

async fn pass(seconds: f64) {
    tokio::time::sleep(Duration::from_secs_f64(seconds)).await;
}

/// What some closure has seen so far.
struct Seen<T>(Arc<Mutex<Vec<T>>>);

impl<T> Seen<T> {
    fn new() -> Self {
        Self(Arc::default())
    }

    fn push(&self, item: T) -> usize {
        let mut items = self.0.lock();
        items.push(item);
        items.len()
    }

    fn take(&self) -> Vec<T> {
        std::mem::take(&mut self.0.lock())
    }
}

impl<T> Clone for Seen<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

type Sent = Request<Full<Bytes>>;
type Reply = Result<Response<Full<Bytes>>, BoxError>;

fn reply(code: u16, body: impl ToString) -> Reply {
    Ok(Response::builder().status(code).body(body.to_string().into())?)
}

/// A transport that answers with `answer`, which is also told how many requests are on record before this one.
fn scripted(answer: impl Fn(usize, &Sent) -> Reply + Clone + Send + Sync + 'static) -> (Transport, Seen<Sent>) {
    let sent = Seen::new();
    let record = sent.clone();
    let service = move |request: Sent| std::future::ready(answer(record.push(request.clone()) - 1, &request));
    (Transport::new(tower::service_fn(service)), sent)
}
