//! Tokens for a pod's ServiceAccount, which projected volumes and CSI drivers ask for.

use coracle_client::{ResourceClient, Result};
use k8s_openapi::api::authentication::v1::{TokenRequest, TokenRequestStatus};
use k8s_openapi::api::core::v1::{Pod, ServiceAccount};
use serde_json::json;

/// The token is bound to the pod, and so stops working when that is gone. An empty audience is the API server.
pub async fn request(
    accounts: &ResourceClient<ServiceAccount>,
    pod: &Pod,
    audience: &str,
    seconds: Option<i64>,
) -> Result<Option<TokenRequestStatus>> {
    let request = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest", "spec": {
        "audiences": Vec::from_iter((!audience.is_empty()).then_some(audience)),
        "expirationSeconds": seconds,
        "boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": pod.metadata.name, "uid": pod.metadata.uid},
    }});
    let account = pod.spec.as_ref().and_then(|spec| spec.service_account_name.as_deref()).unwrap_or("default");
    Ok(accounts.subresource::<TokenRequest>("token").create(account, &request).await?.status)
}
