//! Every pod runs as a ServiceAccount that exists, and gets that account's token and pull secrets.

use std::sync::Arc;
use std::time::Duration;

use coracle_api::well_known::MIRROR;
use coracle_kinds::{Edit, Read};
use serde_json::{Value, json};

use super::{forbidden, push};
use crate::access::node::Needs;
use crate::cache::{Field, Object};
use crate::error::Error;
use crate::subresources::token::RENEWED_BY_NODE;
use crate::verbs::Call;

const VOLUME_PREFIX: &str = "kube-api-access-";
const MOUNT_PATH: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
/// A pod often follows its namespace more closely than the controller that makes `default` does.
const PATIENCE_FOR_DEFAULT: Duration = Duration::from_secs(2);

pub async fn admit(call: &Call<'_>, pod: &mut Value) -> Result<(), Error> {
    if pod["metadata"]["annotations"].get(MIRROR).is_some() {
        return match Needs::from(pod.clone()).0.iter().find(|(it, _)| ["secrets", "serviceaccounts"].contains(it)) {
            Some((resource, _)) => Err(forbidden(call, format!("a mirror pod may not reference {resource}"))),
            None => Ok(()),
        };
    }
    if !pod.has("spec.serviceAccountName") {
        pod.set("spec.serviceAccountName", "default");
        pod.set("spec.serviceAccount", "default");
    }
    let account = find(call, pod.text("spec.serviceAccountName")).await?;
    let account = account.digest().unwrap_or(&Value::Null);
    if !pod.has("spec.imagePullSecrets") {
        pod.set("spec.imagePullSecrets", account.at("imagePullSecrets").clone());
    }
    if [pod.at("spec"), account].iter().find_map(|it| it["automountServiceAccountToken"].as_bool()) != Some(false) {
        mount(pod, || call.server.config.random.suffix(5));
    }
    Ok(())
}

async fn find(call: &Call<'_>, name: &str) -> Result<Arc<Object>, Error> {
    let (cache, namespace) = (&call.server.cache, call.namespace);
    let accounts = &call.server.catalog.find("", "v1", "serviceaccounts")?.collection;
    let deadline = tokio::time::Instant::now() + PATIENCE_FOR_DEFAULT;
    loop {
        let revision = cache.revision();
        if let Some(account) = cache.get("serviceaccounts", namespace, name) {
            return Ok(account);
        }
        let Ok(watcher) = accounts.watch(revision, Some((Field::Namespace, namespace.into()))) else { continue };
        let is_coming = name == "default"
            && (accounts.get(&crate::cache::key(namespace, name)).is_some()
                || tokio::time::timeout_at(deadline, watcher.inbox.changed()).await.is_ok());
        if !is_coming {
            let why = format!("error looking up service account {namespace}/{name}: serviceaccount {name:?} not found");
            return Err(forbidden(call, why));
        }
    }
}

/// Gives the token to each container that has nothing else in its place.
fn mount(pod: &mut Value, suffix: impl FnOnce() -> String) {
    let mut names = pod.list("spec.volumes").iter().map(|volume| volume.text("name"));
    let name = names.find(|name| name.starts_with(VOLUME_PREFIX)).map(String::from);
    let name = name.unwrap_or_else(|| VOLUME_PREFIX.to_owned() + &suffix());
    let mut is_used = false;
    for containers in ["spec.initContainers.*", "spec.containers.*"] {
        pod.each(containers, &mut |container| {
            let mount = json!({"name": name, "readOnly": true, "mountPath": MOUNT_PATH});
            push(container, "volumeMounts", mount, |own, mount| own["mountPath"] == mount["mountPath"]);
            is_used |= container.list("volumeMounts").iter().any(|mount| mount["name"] == name);
        });
    }
    if is_used {
        let volume = json!({"name": name, "projected": {"defaultMode": 0o644, "sources": [
            {"serviceAccountToken": {"expirationSeconds": RENEWED_BY_NODE, "path": "token"}},
            {"configMap": {"name": "kube-root-ca.crt", "items": [{"key": "ca.crt", "path": "ca.crt"}]}},
            {"downwardAPI": {"items": [
                {"path": "namespace", "fieldRef": {"apiVersion": "v1", "fieldPath": "metadata.namespace"}},
            ]}},
        ]}});
        push(pod, "spec.volumes", volume, |own, volume| own["name"] == volume["name"]);
    }
}

/// An account can confine its pods to the Secrets that it lists.
pub fn check_secrets(call: &Call, old: Option<&Value>, pod: &Value) -> Result<(), Error> {
    if old.is_some() && call.part != Some("ephemeralcontainers") {
        return Ok(());
    }
    let name = pod.text("spec.serviceAccountName");
    let account = call.server.cache.get("serviceaccounts", call.namespace, name);
    let Some(account) = account.as_ref().and_then(|account| account.digest::<Value>()) else { return Ok(()) };
    let enforces = account["metadata"]["annotations"]["kubernetes.io/enforce-mountable-secrets"].text("");
    if !["1", "t", "true"].contains(&&*enforces.to_lowercase()) {
        return Ok(());
    }
    let lists = |list, secret: &str| account.list(list).iter().any(|own| own["name"] == secret);
    let mut mounting = pod.clone();
    let pulls = mounting.take_at("spec.imagePullSecrets");
    let Needs(needs) = mounting.into();
    let mounts = needs.iter().filter(|(resource, _)| *resource == "secrets").map(|(_, secret)| ("secrets", &**secret));
    let mut used = mounts.chain(pulls.list("").iter().map(|secret| ("imagePullSecrets", secret.text("name"))));
    used.find(|(list, secret)| !lists(list, secret)).map_or(Ok(()), |(_, secret)| {
        let why = format!("secret {secret:?} is not allowed because service account {name} does not reference it");
        Err(forbidden(call, why))
    })
}
