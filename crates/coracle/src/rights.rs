//! What the user of a part that runs alone must be allowed. Without that the part would start, and do nothing.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use coracle_client::Clientset;
use serde_json::{Value, json};

const REVIEWS: &str = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";
const RETRY: Duration = Duration::from_secs(1);

pub struct Needs {
    /// The name of the part's lease in `kube-system`.
    pub lease: &'static str,
    /// The chief ones, in all namespaces, each as `VERB RESOURCE[.GROUP][/SUBRESOURCE]`.
    pub rights: &'static [&'static str],
    /// A ClusterRole that has them all.
    pub role: &'static str,
}

impl Needs {
    /// Waits for a server that is away.
    pub async fn check(&self, client: &Clientset, kubeconfig: &Path) -> Result<()> {
        let mut lacking = Vec::new();
        for (right, attributes) in self.questions() {
            let is_allowed = review(client, attributes).await;
            if !is_allowed.with_context(|| format!("the API server does not take the user of {kubeconfig:?}"))? {
                lacking.push(right);
            }
        }
        ensure!(
            lacking.is_empty(),
            "the user of {kubeconfig:?} lacks the rights to {}; bind it to the ClusterRole {}, or give another --kubeconfig",
            lacking.join(", "),
            self.role
        );
        Ok(())
    }

    fn questions(&self) -> impl Iterator<Item = (String, Value)> {
        // A request to create names no object.
        let lease = [("create", ""), ("get", self.lease), ("update", self.lease)].map(|(verb, name)| {
            let mut attributes = attributes(&format!("{verb} leases.coordination.k8s.io"));
            (attributes["namespace"], attributes["name"]) = ("kube-system".into(), name.into());
            (format!("{verb} the lease kube-system/{}", self.lease), attributes)
        });
        self.rights.iter().map(|right| (right.to_string(), attributes(right))).chain(lease)
    }
}

fn attributes(right: &str) -> Value {
    let (verb, what) = right.split_once(' ').unwrap_or_default();
    let (what, subresource) = what.split_once('/').unwrap_or((what, ""));
    let (resource, group) = what.split_once('.').unwrap_or((what, ""));
    json!({"verb": verb, "group": group, "resource": resource, "subresource": subresource})
}

async fn review(client: &Clientset, attributes: Value) -> coracle_client::Result<bool> {
    let spec = json!({"resourceAttributes": attributes});
    let review = json!({"apiVersion": "authorization.k8s.io/v1", "kind": "SelfSubjectAccessReview", "spec": spec});
    let mut has_complained = false;
    loop {
        match client.rest().request(http::Method::POST, REVIEWS).json_body(&review).json::<Value>().await {
            Err(error) if error.is_transient() && !has_complained => tracing::warn!("waiting, because: {error}"),
            Err(error) if error.is_transient() => {}
            answer => return Ok(answer?["status"]["allowed"] == true),
        }
        has_complained = true;
        tokio::time::sleep(RETRY).await;
    }
}
