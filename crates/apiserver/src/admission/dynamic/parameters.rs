//! The objects that a binding gives its policy as `params`, and who may name them.

use std::sync::Arc;

use coracle_api::selector::Selector;
use coracle_kinds::{FieldError, Problem, Read};
use serde_json::Value;

use super::policies::POLICIES;
use crate::Server;
use crate::access::Intent;
use crate::cache::{self, Field};
use crate::catalog::Served;
use crate::error::Error;
use crate::verbs::Call;

pub(super) fn resource(server: &Server, kind: &Value) -> Option<Arc<Served>> {
    server.catalog.of_kind(&server.cache, kind.text("apiVersion"), kind.text("kind"))
}

/// The policy is evaluated once for each. Without parameters, that is once for `null`.
pub(super) async fn collect(call: &Call<'_>, kind: &Value, reference: &Value) -> Result<Vec<Value>, String> {
    if kind.is_null() {
        return Ok(vec![Value::Null]);
    }
    let missing = || {
        format!(
            "failed to find resource referenced by paramKind: '{}, Kind={}'",
            kind.text("apiVersion"),
            kind.text("kind")
        )
    };
    let served = resource(call.server, kind).ok_or_else(missing)?;
    let namespace = match (served.resource.namespaced, reference.text("namespace"), call.namespace) {
        _ if reference.is_null() => return Ok(vec![Value::Null]),
        (false, "", _) => "",
        (false, ..) => return Err("paramRef.namespace must not be provided for a cluster-scoped `paramKind`".into()),
        (true, "", "") => {
            return Err("cannot use namespaced paramRef in policy binding that matches cluster-scoped resources".into());
        }
        (true, "", own) | (true, own, _) => own,
    };
    let mut objects = match reference["name"].as_str() {
        Some(name) => Vec::from_iter(served.collection.get(&cache::key(namespace, name))),
        None => {
            let selector = Selector::from_json(&reference["selector"]).map_err(|error| error.to_string())?;
            let mut all = served.collection.all(namespace);
            all.retain(|object| {
                object.field(Field::Namespace) == namespace && selector.matches_with(|key| object.label(key))
            });
            all
        }
    };
    if objects.is_empty() && reference["parameterNotFoundAction"] == "Deny" {
        return Err("no params found for policy binding with `Deny` parameterNotFoundAction".into());
    }
    served.show_all(&call.server.outbound, &mut objects).await.map_err(|error| error.to_string())?;
    objects.iter().map(|object| object.document.parse().map_err(|error| error.to_string())).collect()
}

/// A policy can put its parameters in a message, so whoever names them must be allowed to read them.
pub fn check_rights(call: &Call, old: Option<&Value>, new: &Value) -> Result<(), Error> {
    let is_changed = |path: &str| old.is_none_or(|old| old.at(path) != new.at(path));
    let (field, policy, reference) = match call.kind().1 {
        "ValidatingAdmissionPolicy" if new.has("spec.paramKind") && is_changed("spec.paramKind") => {
            ("spec.paramKind", Some(new.clone()), &Value::Null)
        }
        "ValidatingAdmissionPolicyBinding"
            if new.has("spec.paramRef") && (is_changed("spec.paramRef") || is_changed("spec.policyName")) =>
        {
            ("spec.paramRef", call.read(POLICIES, "", new.text("spec.policyName"))?, new.at("spec.paramRef"))
        }
        _ => return Ok(()),
    };
    // What cannot be told yet may turn out to be anything.
    let served = policy.and_then(|policy| resource(call.server, policy.at("spec.paramKind")));
    let (group, resource) = served.as_ref().map_or(("*", "*"), |it| (&it.resource.group, &it.resource.plural));
    let [namespace, name] = ["namespace", "name"].map(|field| reference.text(field));
    if call.may(&Intent { verb: "get", group, resource, namespace, name, ..Intent::default() }) {
        return Ok(());
    }
    let detail = format!("user {:?} must have \"get\" permission on the parameters ({resource})", call.caller.user);
    let error = FieldError::new(field, Problem::Forbidden, None, detail);
    Err(Error::invalid(&call.resource().group, &call.resource().kind, call.name, &[error]))
}
