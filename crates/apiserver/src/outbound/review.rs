//! The exchange that admission and conversion webhooks share: a `request` goes out, and a `response` comes back.

use std::time::Duration;

use coracle_api::{causes, excerpt};
use coracle_kinds::{Edit, Read};
use http::Request;
use http::header::{ACCEPT, CONTENT_TYPE, USER_AGENT};
use serde_json::{Value, json};

use super::{Outbound, Peer, read_json, whole};
use crate::http::media::JSON;

pub struct Review<'a> {
    pub group: &'a str,
    pub kind: &'a str,
    /// Those that the webhook reads, the best first.
    pub versions: &'a Value,
    pub patience: Duration,
    pub max_bytes: usize,
}

impl Review<'_> {
    pub fn version(&self) -> &str {
        self.versions.texts("").find(|version| ["v1", "v1beta1"].contains(version)).unwrap_or("v1")
    }

    pub async fn send(&self, outbound: &Outbound, peer: &Peer, mut request: Value) -> Result<Value, String> {
        let version = self.version();
        let (api_version, uid) = (format!("{}/{version}", self.group), outbound.random.uid());
        request["uid"] = uid.as_str().into();
        let mut review = json!({"kind": self.kind, "apiVersion": api_version});
        review["request"] = request;

        let url = format!("{}?timeout={}s", with_clean_path(&peer.url()), self.patience.as_secs());
        let exchange = async {
            let request = Request::post(&url).header(CONTENT_TYPE, JSON).header(ACCEPT, JSON);
            let request = request.header(USER_AGENT, "kube-apiserver-admission").body(whole(review.to_string()));
            read_json(outbound.send(peer, request.map_err(causes)?).await?, self.max_bytes).await
        };
        // These are Go's words, which people search for.
        let late = |_| Err(format!("context deadline exceeded: no answer within {:?}", self.patience));
        let answer = tokio::time::timeout(self.patience, exchange).await.unwrap_or_else(late);
        let mut answer = answer.map_err(|why| format!("Post {url:?}: {why}"))?;

        let expected = [("apiVersion", &*api_version), ("kind", self.kind), ("response.uid", &uid)];
        match expected.iter().find(|(path, text)| version == "v1" && answer.text(path) != *text) {
            _ if !answer["response"].is_object() => Err("its answer has no response".into()),
            Some((path, text)) => Err(format!("expected {path}={text:?}, got {:?}", excerpt(answer.text(path)))),
            None => Ok(answer.take_at("response")),
        }
    }
}

/// As upstream calls a webhook. envtest registers `https://HOST//PATH`, which a Go server would answer with a redirect.
fn with_clean_path(url: &str) -> String {
    // The scheme, the nothing between its slashes, and the host.
    const ORIGIN: usize = 3;
    let mut parts = url.split('/');
    let mut kept = Vec::from_iter(parts.by_ref().take(ORIGIN));
    for part in parts {
        match part {
            "" | "." => {}
            ".." => kept.truncate(ORIGIN.max(kept.len() - 1)),
            _ => kept.push(part),
        }
    }
    kept.join("/")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_webhook_is_called_at_its_clean_path() {
        for path in ["/a/b", "//a/b", "/a/./b/", "/../x/../a//b"] {
            assert_eq!(with_clean_path(&format!("https://host:1{path}")), "https://host:1/a/b");
        }
        assert_eq!(with_clean_path("https://host"), "https://host");
    }
}
