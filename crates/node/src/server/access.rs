//! Who may use the node's port. The API server decides, and its answers are remembered for a short while.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use coracle_client::Clientset;
use coracle_tls::{Identity, sha256};
use http::header::AUTHORIZATION;
use http::{Method, StatusCode, request};
use k8s_openapi::api::authentication::v1::TokenReview;
use k8s_openapi::api::authorization::v1::SubjectAccessReview;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{Refusal, broken};

/// How long a token or a right that was taken away may still work here.
const REMEMBERED_FOR: Duration = Duration::from_secs(10);
const MAX_REMEMBERED: usize = 1024;

pub struct Access {
    node: String,
    client: Clientset,
    callers: Answers<Arc<Identity>>,
    rights: Answers<()>,
}

/// Only a yes is kept, so a right that is granted works at once. The key is a digest, so no token is kept.
struct Answers<T>(Mutex<BTreeMap<String, (Instant, T)>>);

impl<T: Clone> Answers<T> {
    async fn get(
        &self,
        question: &Value,
        ask: impl Future<Output = Result<Option<T>, Refusal>>,
    ) -> Result<Option<T>, Refusal> {
        let key = sha256(question.to_string().as_bytes());
        if let Some((_, answer)) = self.0.lock().get(&key).filter(|(given, _)| given.elapsed() < REMEMBERED_FOR) {
            return Ok(Some(answer.clone()));
        }
        let Some(answer) = ask.await? else { return Ok(None) };
        let mut answers = self.0.lock();
        answers.retain(|_, (given, _)| given.elapsed() < REMEMBERED_FOR);
        if answers.len() < MAX_REMEMBERED {
            answers.insert(key, (Instant::now(), answer.clone()));
        }
        Ok(Some(answer))
    }
}

impl Access {
    pub fn new(node: &str, client: &Clientset) -> Self {
        let (callers, rights) = (Answers(Mutex::default()), Answers(Mutex::default()));
        Self { node: node.into(), client: client.clone(), callers, rights }
    }

    pub async fn check(&self, request: &request::Parts) -> Result<(), Refusal> {
        let caller = self.caller(request).await?;
        let caller = caller.ok_or_else(|| Refusal(StatusCode::UNAUTHORIZED, "Unauthorized".into()))?;
        let (verb, subresources) = needed(&request.method, request.uri.path());
        for subresource in subresources {
            if self.may(&caller, verb, subresource).await? {
                return Ok(());
            }
        }
        let (user, subresources) = (&caller.user, subresources.join(" "));
        let why = format!("Forbidden (user={user}, verb={verb}, resource=nodes, subresource(s)=[{subresources}])");
        Err(Refusal(StatusCode::FORBIDDEN, why))
    }

    async fn caller(&self, request: &request::Parts) -> Result<Option<Arc<Identity>>, Refusal> {
        if let Some(certified) = request.extensions.get::<Arc<Identity>>() {
            return Ok(Some(certified.clone()));
        }
        let header = request.headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.trim().split_once(' '));
        let Some((_, token)) = header.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")) else {
            return Ok(None);
        };
        let question = json!({"spec": {"token": token.trim_start()}});
        let ask = async {
            let status = self.review::<TokenReview>(&question).await?.status.unwrap_or_default();
            Ok(status.user.filter(|_| status.authenticated == Some(true)).map(|user| {
                Arc::new(Identity {
                    user: user.username.unwrap_or_default(),
                    uid: user.uid.unwrap_or_default(),
                    groups: user.groups.unwrap_or_default(),
                    extra: user.extra.unwrap_or_default(),
                })
            }))
        };
        self.callers.get(&question, ask).await
    }

    async fn may(&self, caller: &Identity, verb: &str, subresource: &str) -> Result<bool, Refusal> {
        let Identity { user, uid, groups, extra } = caller;
        let on =
            json!({"verb": verb, "version": "v1", "resource": "nodes", "subresource": subresource, "name": self.node});
        let question =
            json!({"spec": {"user": user, "uid": uid, "groups": groups, "extra": extra, "resourceAttributes": on}});
        let ask = async {
            let review = self.review::<SubjectAccessReview>(&question).await?;
            Ok(review.status.is_some_and(|status| status.allowed).then_some(()))
        };
        Ok(self.rights.get(&question, ask).await?.is_some())
    }

    async fn review<K: coracle_client::Object<DynamicType = ()>>(&self, question: &Value) -> Result<K, Refusal> {
        let review: K = serde_json::from_value(question.clone()).map_err(broken)?;
        let answer = self.client.typed("").create(&review).await;
        answer.map_err(|error| broken(format!("cannot ask the API server about the caller: {error}")))
    }
}

/// The verb on the Node that a request needs, and the subresources of which any one will do.
fn needed(method: &Method, path: &str) -> (&'static str, &'static [&'static str]) {
    let verb = if method == Method::GET { "get" } else { "create" };
    match path.split('/').nth(1).unwrap_or_default() {
        // A WebSocket begins with a GET, and the right to read must not be one to run commands.
        "exec" | "attach" | "portForward" => ("create", &["proxy"]),
        "stats" => (verb, &["stats"]),
        "metrics" => (verb, &["metrics"]),
        "logs" => (verb, &["log"]),
        "pods" => (verb, &["pods", "proxy"]),
        "healthz" => (verb, &["healthz", "proxy"]),
        _ => (verb, &["proxy"]),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stream_needs_more_than_the_right_to_read() {
        assert_eq!(needed(&Method::GET, "/exec/ns/pod/main"), ("create", &["proxy"][..]));
        assert_eq!(needed(&Method::GET, "/containerLogs/ns/pod/main"), ("get", &["proxy"][..]));
        assert_eq!(needed(&Method::GET, "/metrics/cadvisor"), ("get", &["metrics"][..]));
    }

    #[tokio::test(start_paused = true)]
    async fn a_yes_is_remembered_briefly_and_a_no_never() {
        let answers = Answers(Mutex::default());
        let ask = async |answer| answers.get(&json!("may I?"), async { Ok(answer) }).await.ok().unwrap();
        assert_eq!([ask(None).await, ask(Some(1)).await, ask(None).await], [None, Some(1), Some(1)]);
        tokio::time::sleep(REMEMBERED_FOR).await;
        assert_eq!(ask(None).await, None);
    }
}
