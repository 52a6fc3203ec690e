//! The rules about a write that depend on other objects or on who writes. They run in the order in which they stand here.

mod agent_restriction;
mod certificates;
mod classes;
mod definition;
pub mod dynamic;
mod escalation;
mod limit_range;
mod namespace;
mod node_restriction;
mod pod;
mod pod_security;
mod quota;
mod service_account;

use std::borrow::Cow;
use std::fmt::Display;

use coracle_api::well_known::NOT_READY;
use coracle_kinds::{Edit, Read};
use coracle_store::Change;
use serde_json::{Value, json};

use self::dynamic::{Attempt, Mutation};
pub use self::node_restriction::{own_pod, token as restrict_token};
use crate::access::rbac;
use crate::aggregation;
use crate::error::Error;
use crate::subresources::scale;
use crate::verbs::Call;

const SYSTEM_CLASSES: [&str; 2] = ["system-node-critical", "system-cluster-critical"];

/// Adds to an object before it is validated.
pub async fn mutate(call: &Call<'_>, old: Option<&Value>, new: &mut Value) -> Result<(), Error> {
    guards(call, old)?;
    fill_in(call, old, new).await?;
    if dynamic::may_apply(call) { Box::pin(mutate_by_webhooks(call, old, new)).await } else { Ok(()) }
}

async fn mutate_by_webhooks(call: &Call<'_>, old: Option<&Value>, new: &mut Value) -> Result<(), Error> {
    let (before, mut after) = (as_sent(call, old.unwrap_or(&Value::Null))?, as_sent(call, new)?.into_owned());
    let (attempt, is_scale) = (Attempt::write(call, &before), call.part == Some("scale"));
    let mut mutation = Mutation::new(&attempt);
    if !mutation.round(&mut after).await? {
        return Ok(());
    }
    // A container that a webhook has added needs its token and its limits too.
    if !is_scale {
        fill_in(call, old, &mut after).await?;
    }
    mutation.round(&mut after).await?;
    if is_scale {
        return scale::resize(call, new, &after);
    }
    *new = after;
    Ok(())
}

/// Webhooks and policies see a write to `scale` as one of a Scale.
fn as_sent<'a>(call: &Call, object: &'a Value) -> Result<Cow<'a, Value>, Error> {
    Ok(if call.part == Some("scale") { Cow::Owned(scale::scale_of(call, object)?) } else { Cow::Borrowed(object) })
}

async fn fill_in(call: &Call<'_>, old: Option<&Value>, new: &mut Value) -> Result<(), Error> {
    // A controller takes the taint and the finalizers away again when their time has come.
    let mut protect = |finalizer: &str| push(new, "metadata.finalizers", finalizer.into(), Value::eq);
    match (call.kind(), old) {
        (("", "Pod"), None) => {
            limit_range::default(call, new)?;
            service_account::admit(call, new).await?;
            pod::prioritize(call, new)?;
            pod::tolerate_outages(call, new);
            pod::apply_runtime_class(call, new)?;
        }
        (("", "Pod"), Some(old)) if call.part.is_none() => pod::keep_admitted(call, old, new),
        (("", "Node"), None) => {
            let taint = json!({"key": NOT_READY, "effect": "NoSchedule"});
            push(new, "spec.taints", taint, |own, taint| {
                own["key"] == taint["key"] && own["effect"] == taint["effect"]
            });
        }
        (("", "PersistentVolume"), None) => protect("kubernetes.io/pv-protection"),
        (("", "PersistentVolumeClaim"), None) => {
            protect("kubernetes.io/pvc-protection");
            classes::default_for_claim(call, new)?;
        }
        (("storage.k8s.io", "VolumeAttributesClass"), None) => protect("kubernetes.io/vac-protection"),
        (("networking.k8s.io", "Ingress"), None) => classes::default_for_ingress(call, new)?,
        _ => {}
    }
    Ok(())
}

/// Judges a valid object by the built-in rules.
pub fn validate(call: &Call, old: Option<&Value>, new: &Value) -> Result<(), Error> {
    node_restriction::write(call, old, new)?;
    agent_restriction::write(call, old, new)?;
    match call.kind() {
        ("", "Pod") => {
            limit_range::check_pod(call, old, new)?;
            service_account::check_secrets(call, old, new)?;
        }
        ("", "PersistentVolumeClaim") => {
            limit_range::check_claim(call, old, new)?;
            classes::check_expansion(call, old, new)?;
        }
        ("scheduling.k8s.io", _) => pod::check_default_priority(call, new)?,
        ("certificates.k8s.io", _) => certificates::check(call, old, new)?,
        (rbac::GROUP, _) => escalation::check(call, old, new)?,
        ("admissionregistration.k8s.io", _) => dynamic::parameters::check_rights(call, old, new)?,
        ("apiextensions.k8s.io", _) if call.server.cache.is_built_in(call.name) => {
            call.warnings.add("a definition of a built-in resource is accepted, but has no effect in Coracle");
        }
        ("apiregistration.k8s.io", _) if new.has("spec.service") && aggregation::is_built_in(call.server, new) => {
            call.warnings.add("spec.service: accepted, but has no effect in Coracle, which serves this group itself");
        }
        _ => {}
    }
    pod_security::check(call, old, new)
}

/// Has policies and validating webhooks judge it.
pub async fn consult(call: &Call<'_>, old: Option<&Value>, new: &Value) -> Result<(), Error> {
    if !dynamic::may_apply(call) {
        return Ok(());
    }
    let (old, new) = (as_sent(call, old.unwrap_or(&Value::Null))?, as_sent(call, new)?);
    Box::pin(Attempt::write(call, &old).validate(&new)).await
}

/// What the commit must find unchanged, and the quotas that it charges. It is asked last, so that it is fresh.
pub fn conditions(call: &Call, old: Option<&Value>, new: &Value) -> Result<Vec<Change>, Error> {
    Ok([guards(call, old)?, quota::charge(call, old, new)?].concat())
}

fn guards(call: &Call, old: Option<&Value>) -> Result<Vec<Change>, Error> {
    let definition = call.served.family.as_ref().filter(|_| old.is_none()).map(|it| definition::guard(call, it));
    let namespace = (old.is_none() && call.resource().namespaced).then(|| namespace::guard(call));
    definition.into_iter().chain(namespace).collect()
}

/// `options` are the request's DeleteOptions.
pub async fn delete(call: &Call<'_>, object: &Value, options: &Value) -> Result<(), Error> {
    check_delete(call, object)?;
    if dynamic::may_apply(call) {
        Box::pin(Attempt::delete(call, object, options).pass(&mut Value::Null)).await?;
    }
    Ok(())
}

fn check_delete(call: &Call, object: &Value) -> Result<(), Error> {
    node_restriction::delete(call, object)?;
    agent_restriction::delete(call, object)?;
    match call.kind() {
        ("", "Namespace") if namespace::IMMORTAL.contains(&call.name) => {
            Err(forbidden(call, "this namespace may not be deleted"))
        }
        ("scheduling.k8s.io", _) if SYSTEM_CLASSES.contains(&call.name) => {
            Err(forbidden(call, "this is a system priority class and cannot be deleted"))
        }
        _ => call.server.claims.protect(call, object),
    }
}

fn forbidden(call: &Call, why: impl Display) -> Error {
    Error::forbidden(call.resource(), call.name, why)
}

/// Adds `item` to the list at `path`, unless that has the like of it.
fn push(object: &mut Value, path: &str, item: Value, is_same: fn(&Value, &Value) -> bool) {
    if !object.list(path).iter().any(|own| is_same(own, &item)) {
        let mut items = if let Value::Array(items) = object.take_at(path) { items } else { Vec::new() };
        items.push(item);
        object.set(path, items);
    }
}
