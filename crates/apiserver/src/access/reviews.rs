//! The kinds that are questions: each is answered in its status, and none is stored.

use coracle_api::json::{self, Parsed};
use coracle_api::selector::FieldSelector;
use coracle_kinds::{Edit, Read};
use coracle_tls::Identity;
use serde_json::{Value, json};

use super::authenticate::by_token;
use super::{Grant, Intent, decide, node, rbac, tokens, user_info};
use crate::admission;
use crate::cache::Cache;
use crate::error::Error;
use crate::verbs::{Call, write};

pub fn is_review(call: &Call) -> bool {
    matches!(call.kind().0, "authentication.k8s.io" | "authorization.k8s.io")
}

pub async fn answer(call: &Call<'_>, body: Parsed) -> Result<Value, Error> {
    let resource = call.resource();
    let mut review = write::decode(call, body)?;
    review.remove("status");
    ["uid", "creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds", "selfLink"]
        .iter()
        .for_each(|field| drop(crate::metadata::remove(&mut review, field)));
    let mut review = write::attribute(call, None, review)?;
    if resource.namespaced {
        if ![call.namespace, ""].contains(&review.text("metadata.namespace")) {
            return Err(Error::bad_request("the review's namespace is not the one in the path"));
        }
        review.set("metadata.namespace", call.namespace);
    }
    admission::dynamic::pass(call, &mut review).await?;
    let mut report = coracle_kinds::Report::default();
    resource.strategy.validate(&review, &call.circumstances(None), &mut report);
    if !report.errors.is_empty() {
        return Err(Error::invalid(&resource.group, &resource.kind, "", &report.errors));
    }
    call.server.cache.catch_up().await?;
    let spec = review.at("spec");
    review["status"] = match &*resource.kind {
        "SelfSubjectReview" => json!({"userInfo": user_info(call.caller)}),
        "TokenReview" => token(call, spec)?,
        "SelfSubjectRulesReview" => rules(call, spec.text("namespace"))?,
        "SelfSubjectAccessReview" => access(call, call.caller, spec),
        _ => access(call, &subject(spec), spec),
    };
    if resource.kind == "SelfSubjectReview" {
        review.set("metadata.creationTimestamp", crate::metadata::stamp(call.now()));
    }
    json::normalize(call.served.ty(), &mut review)?;
    Ok(review)
}

fn token(call: &Call, spec: &Value) -> Result<Value, Error> {
    if spec.text("token").is_empty() {
        return Err(Error::bad_request("token is required for TokenReview in authentication"));
    }
    let mut audiences = Vec::from_iter(spec.texts("audiences"));
    audiences.extend(audiences.is_empty().then_some(tokens::ISSUER));
    Ok(match by_token(call.server, spec.text("token"), &audiences) {
        Ok((holder, audiences)) => json!({"authenticated": true, "user": user_info(&holder), "audiences": audiences}),
        Err(why) => json!({"error": why}),
    })
}

/// Whom the `spec` of a SubjectAccessReview asks about.
pub fn subject(spec: &Value) -> Identity {
    let groups = spec.texts("groups").map(String::from).collect();
    Identity { user: spec.text("user").into(), groups, ..Identity::default() }
}

fn access(call: &Call, subject: &Identity, spec: &Value) -> Value {
    match decide_access(&call.server.cache, subject, spec) {
        Ok(grant) => json!({"allowed": true, "reason": grant.reason()}),
        Err(why) => json!({"allowed": false, "reason": why}),
    }
}

pub fn decide_access(cache: &Cache, subject: &Identity, spec: &Value) -> Result<Grant, String> {
    let (path, asked) = (spec.at("nonResourceAttributes"), spec.at("resourceAttributes"));
    let selector: FieldSelector = asked.text("fieldSelector.rawSelector").parse().unwrap_or_default();
    let pins_node =
        |it: &&Value| it["key"] == "spec.nodeName" && it["operator"] == "In" && it.list("values").len() == 1;
    let required = asked.list("fieldSelector.requirements").iter().find(pins_node);
    let intent = match asked {
        Value::Null => Intent { verb: path.text("verb"), path: Some(path.text("path")), ..Intent::default() },
        _ => Intent {
            verb: asked.text("verb"),
            group: asked.text("group"),
            resource: asked.text("resource"),
            subresource: asked.text("subresource"),
            namespace: asked.text("namespace"),
            name: asked.text("name"),
            node: (required.and_then(|it| it["values"][0].as_str()))
                .or(selector.required_value("spec.nodeName"))
                .unwrap_or_default(),
            path: None,
        },
    };
    decide(cache, subject, &intent)
}

fn rules(call: &Call, namespace: &str) -> Result<Value, Error> {
    if namespace.is_empty() {
        return Err(Error::bad_request("no namespace on request"));
    }
    let (roles, mut faults) = rbac::roles_of(&call.server.cache, call.caller, namespace);
    let rules = || roles.iter().flat_map(|role| rbac::rules(role));
    let is_node = node::name_of(call.caller).is_some();
    faults.extend(is_node.then(|| "node authorizer does not support user rule resolution".into()));
    Ok(json!({
        "resourceRules": Vec::from_iter(rules().filter(|rule| !rule.resources.is_empty())),
        "nonResourceRules": Vec::from_iter(rules().filter(|rule| !rule.paths.is_empty())),
        "incomplete": is_node,
        "evaluationError": faults.join(", "),
    }))
}
