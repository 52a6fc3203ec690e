//! Admission webhooks. Mutating ones are called in turn, by the names of their configurations; validating ones all at once.

use std::sync::Arc;
use std::time::Duration;

use coracle_api::{json, scalar, schema};
use coracle_kinds::admission::Conditions;
use coracle_kinds::{Edit, Read};
use coracle_patch::{JsonPatch, fields};
use futures::future::join_all;
use http::StatusCode;
use serde_json::Value;

use super::matching::Matcher;
use super::{Attempt, GROUP, Shown};
use crate::cache::Object;
use crate::catalog::Served;
use crate::error::Error;
use crate::http::body::MAX_BYTES;
use crate::outbound::{Peer, Review};
use crate::verbs::Call;

pub const MUTATING: &str = "mutatingwebhookconfigurations.admissionregistration.k8s.io";
pub const VALIDATING: &str = "validatingwebhookconfigurations.admissionregistration.k8s.io";

struct Webhook {
    spec: Value,
    matcher: Matcher,
    conditions: Conditions,
    peer: Peer,
}

/// None is called about admission's own objects, so that a broken one can always be mended or deleted.
fn webhooks(call: &Call, prefix: &str) -> Vec<Arc<Webhook>> {
    let read = |configuration: &Object| {
        let webhook = |spec: &Value| Webhook {
            spec: spec.clone(),
            matcher: Matcher::of_webhook(spec),
            conditions: Conditions::compile(spec.list("matchConditions")),
            peer: Peer::of_webhook(&spec["clientConfig"]),
        };
        Some(Vec::from_iter(configuration.document.parse().ok()?.list("webhooks").iter().map(webhook).map(Arc::new)))
    };
    let configurations = if call.kind().0 == GROUP { Vec::new() } else { call.server.cache.all(prefix, "") };
    configurations.iter().filter_map(|it| it.derived(|| read(it))).flatten().cloned().collect()
}

pub async fn validate(attempt: &Attempt<'_>, object: &Value) -> Result<(), Error> {
    let webhooks = webhooks(attempt.call, VALIDATING);
    let calls = webhooks.iter().filter_map(|webhook| {
        let version = webhook.matcher.version(attempt, object)?;
        Some(async move { webhook.call(attempt, &attempt.show(object, &version).await?, false).await.map(drop) })
    });
    join_all(Vec::from_iter(calls)).await.into_iter().collect()
}

/// The mutating webhooks of one attempt.
pub struct Mutation<'a> {
    attempt: &'a Attempt<'a>,
    /// Each that may still be called, with the object as it left it if it has been.
    due: Vec<(Arc<Webhook>, Option<Value>)>,
}

impl<'a> Mutation<'a> {
    pub fn new(attempt: &'a Attempt<'a>) -> Self {
        Self { attempt, due: webhooks(attempt.call, MUTATING).into_iter().map(|webhook| (webhook, None)).collect() }
    }

    /// Returns whether the object was changed. A second round calls only those that asked to see later changes.
    pub async fn round(&mut self, object: &mut Value) -> Result<bool, Error> {
        let (attempt, mut is_changed) = (self.attempt, false);
        for (webhook, left) in std::mem::take(&mut self.due) {
            let version = webhook.matcher.version(attempt, object).filter(|_| left.as_ref() != Some(object));
            let Some(version) = version else { continue };
            let shown = attempt.show(object, &version).await?;
            if let Some(patch) = webhook.call(attempt, &shown, true).await? {
                let mut patched =
                    patched(attempt, &version, shown.object.into_owned(), &patch).await.map_err(|why| {
                        fault(format!("admission webhook {:?} returned a patch that {why}", webhook.name()))
                    })?;
                if fields::is_spoiled(&patched) {
                    patched.copy("metadata.managedFields", object);
                    let name = webhook.name();
                    attempt.call.warnings.add(&format!(".metadata.managedFields: what {name} made of them is invalid"));
                }
                is_changed |= patched != *object;
                *object = patched;
            }
            if webhook.spec["reinvocationPolicy"] == "IfNeeded" {
                self.due.push((webhook, Some(object.clone())));
            }
        }
        Ok(is_changed)
    }
}

/// The object after a webhook's patch: checked, with its defaults, and in the version of the request.
async fn patched(
    attempt: &Attempt<'_>,
    version: &Served,
    mut object: Value,
    patch: &JsonPatch,
) -> Result<Value, String> {
    if object.is_null() {
        return Err("changes an object, where this request has none".into());
    }
    let [api_version, kind] = ["apiVersion", "kind"].map(|field| object.text(field).to_owned());
    patch.apply(&mut object).map_err(|error| format!("does not apply: {error}"))?;
    if object["apiVersion"] != api_version || object["kind"] != kind {
        return Err("changes the object's apiVersion or kind".into());
    }
    let spoils = |error: &dyn std::fmt::Display| format!("spoils the object: {error}");
    let Call { served, server, .. } = attempt.call;
    if (&api_version, &kind) != (&version.api_version, &version.resource.kind) {
        let checked = schema::builtin(&api_version, &kind).map(|ty| json::normalize(ty, &mut object)).transpose();
        return checked.map(|_| object).map_err(|error| spoils(&error));
    }
    json::normalize(version.ty(), &mut object).map_err(|error| spoils(&error))?;
    version.resource.default(&mut object);
    version.convert(&server.outbound, object, served).await.map_err(|error| spoils(&error))
}

fn fault(message: String) -> Error {
    Error::internal(format!("Internal error occurred: {message}")).because("", message, "")
}

impl Webhook {
    fn name(&self) -> &str {
        self.spec.text("name")
    }

    /// Returns the patch of a webhook that allows the attempt and has one.
    async fn call(
        &self,
        attempt: &Attempt<'_>,
        shown: &Shown<'_>,
        may_patch: bool,
    ) -> Result<Option<JsonPatch>, Error> {
        let (call, name, is_optional) = (attempt.call, self.name(), self.spec["failurePolicy"] == "Ignore");
        match self.conditions.matches(&attempt.inputs(shown, &Value::Null, &Value::Null)) {
            Ok(true) => {}
            Err(why) if !is_optional => return Err(Error::forbidden(call.resource(), call.name, why)),
            _ => return Ok(None),
        }
        let (response, patch) = match self.ask(call, shown, may_patch).await {
            Ok(answer) => answer,
            Err(why) if is_optional => {
                tracing::debug!(webhook = name, why, "a webhook failed, and is ignored");
                let phase = if may_patch { "mutation" } else { "validating" };
                attempt.annotate(&format!("failed-open.{phase}.webhook.admission.k8s.io/{name}"), &why);
                return Ok(None);
            }
            Err(why) => return Err(fault(format!("failed calling webhook {name:?}: failed to call webhook: {why}"))),
        };
        response.texts("warnings").for_each(|warning| call.warnings.add(warning));
        for (key, value) in response.members("auditAnnotations").take(100) {
            attempt.annotate(&format!("{name}/{key:.63}"), value.text(""));
        }
        if response.flag("allowed") { Ok(patch) } else { Err(denial(name, &response["status"])) }
    }

    async fn ask(
        &self,
        call: &Call<'_>,
        shown: &Shown<'_>,
        may_patch: bool,
    ) -> Result<(Value, Option<JsonPatch>), String> {
        let review = Review {
            group: "admission.k8s.io",
            kind: "AdmissionReview",
            versions: &self.spec["admissionReviewVersions"],
            patience: Duration::from_secs(self.spec["timeoutSeconds"].as_u64().unwrap_or_default()),
            max_bytes: 4 * MAX_BYTES,
        };
        let mut request = shown.request.clone();
        (request["object"], request["oldObject"]) = ((*shown.object).clone(), (*shown.old).clone());
        let mut response = review.send(&call.server.outbound, &self.peer, request).await?;
        let ty = schema::builtin("admission.k8s.io/v1", "AdmissionReview").and_then(|ty| ty.member("response"));
        ty.map(|ty| json::normalize(ty, &mut response)).transpose().map_err(|error| format!("response.{error}"))?;

        // The older version is not strict about `patchType`, nor about a patch where none is wanted.
        let is_strict = review.version() == "v1";
        let bytes = scalar::from_base64(response.text("patch")).unwrap_or_default();
        match (&bytes[..], response.text("patchType")) {
            _ if !response.flag("allowed") => Ok((response, None)),
            ([], kind) if is_strict && !kind.is_empty() => Err("it returned a patchType but no patch".into()),
            ([], _) => Ok((response, None)),
            _ if !may_patch && is_strict => Err("a validating webhook may not return response.patch".into()),
            _ if !may_patch => Ok((response, None)),
            (_, kind) if is_strict && kind != "JSONPatch" => Err("its patch needs the patchType \"JSONPatch\"".into()),
            _ => {
                let operations = json::parse(&bytes).map_err(|error| format!("its patch is {error}"))?.value;
                let is_empty = operations.is_null() || operations.as_array().is_some_and(Vec::is_empty);
                let patch = (!is_empty).then(|| JsonPatch::new(operations)).transpose();
                Ok((response, patch.map_err(|error| format!("its patch is malformed: {error}"))?))
            }
        }
    }
}

/// The webhook's own Status, made into a failure.
fn denial(name: &str, status: &Value) -> Error {
    let code = u16::try_from(status.int("code")).ok().and_then(|code| StatusCode::from_u16(code).ok());
    let code = code.filter(|code| code.as_u16() >= 400).unwrap_or(StatusCode::BAD_REQUEST);
    let why = status["message"].as_str().or(status["reason"].as_str());
    let why = why.map_or(" without explanation".into(), |why| format!(": {why}"));
    Error::relayed(code, format!("admission webhook {name:?} denied the request{why}"), status)
}
