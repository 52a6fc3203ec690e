//! ValidatingAdmissionPolicies, as their bindings put them to work.

use std::sync::Arc;

use coracle_kinds::Read;
use coracle_kinds::admission::{self, Failure};
use http::StatusCode;
use serde_json::{Value, json};

use super::matching::Matcher;
use super::{Attempt, GROUP, parameters};
use crate::access::reviews;
use crate::cache::Object;
use crate::error::Error;

pub const POLICIES: &str = "validatingadmissionpolicies.admissionregistration.k8s.io";
pub const BINDINGS: &str = "validatingadmissionpolicybindings.admissionregistration.k8s.io";

struct Policy {
    spec: Value,
    matcher: Matcher,
    compiled: admission::Policy,
}

struct Binding {
    name: Arc<str>,
    spec: Value,
    matcher: Matcher,
}

fn policy(object: &Object) -> Option<&Policy> {
    object.derived(|| {
        let spec = object.document.parse().ok()?["spec"].take();
        let (matcher, compiled) = (Matcher::of_resources(&spec["matchConstraints"]), admission::Policy::compile(&spec));
        Some(Policy { spec, matcher, compiled })
    })
}

fn binding(object: &Object) -> Option<&Binding> {
    object.derived(|| {
        let spec = object.document.parse().ok()?["spec"].take();
        Some(Binding { name: object.key.clone(), matcher: Matcher::of_resources(&spec["matchResources"]), spec })
    })
}

/// Every binding has its say, so that all warnings are given. The first denial is the answer.
pub async fn judge(attempt: &Attempt<'_>, object: &Value) -> Result<(), Error> {
    let call = attempt.call;
    if reviews::is_review(call) || matches!(call.kind(), (GROUP, kind) if kind.starts_with("ValidatingAdmissionPolicy"))
    {
        return Ok(());
    }
    let (bindings, mut findings) = (call.server.cache.all(BINDINGS, ""), Findings::default());
    for binding in bindings.iter().filter_map(|object| binding(object)) {
        let stored = call.server.cache.get(POLICIES, "", binding.spec.text("policyName"));
        let Some(policy) = stored.as_deref().and_then(policy) else { continue };
        let version = policy.matcher.version(attempt, object);
        let Some(version) = version.filter(|_| binding.matcher.version(attempt, object).is_some()) else { continue };

        let given = match parameters::collect(call, &policy.spec["paramKind"], &binding.spec["paramRef"]).await {
            Ok(given) => given,
            Err(_) if policy.spec["failurePolicy"] == "Ignore" => continue,
            Err(why) => {
                findings.deny(attempt, binding, "Invalid", &format!("failed to configure binding: {why}"));
                continue;
            }
        };
        let shown = attempt.show(object, &version).await?;
        let namespace = call.read("namespaces", "", call.namespace)?.unwrap_or_default();
        for params in &given {
            let verdict = policy.compiled.judge(&attempt.inputs(&shown, &namespace, params));
            verdict.failures.iter().for_each(|failure| findings.add(attempt, binding, failure));
            for (key, value) in &verdict.annotations {
                attempt.annotate(&format!("{}/{key}", binding.spec.text("policyName")), value);
            }
        }
    }
    if !findings.audited.is_empty() {
        let text = Value::from(findings.audited).to_string();
        call.audit.inspect(|entry| entry.annotate("validation.policy.admission.k8s.io/validation_failure", &text));
    }
    findings.denial.map_or(Ok(()), Err)
}

#[derive(Default)]
struct Findings {
    denial: Option<Error>,
    audited: Vec<Value>,
}

impl Findings {
    const MAX_AUDITED: usize = 50;

    fn add(&mut self, attempt: &Attempt, binding: &Binding, Failure { index, message, reason }: &Failure) {
        let (name, policy) = (&*binding.name, binding.spec.text("policyName"));
        for action in binding.spec.texts("validationActions") {
            match action {
                "Deny" => self.deny(attempt, binding, reason, message),
                "Warn" => attempt.call.warnings.add(&format!(
                    "Validation failed for ValidatingAdmissionPolicy '{policy}' with binding '{name}': {message}"
                )),
                _ if self.audited.len() < Self::MAX_AUDITED => self.audited.push(json!({
                    "message": message,
                    "policy": policy,
                    "binding": name,
                    "expressionIndex": index,
                    "validationActions": binding.spec["validationActions"],
                })),
                _ => {}
            }
        }
    }

    fn deny(&mut self, attempt: &Attempt, binding: &Binding, reason: &str, message: &str) {
        let (name, policy) = (&binding.name, binding.spec.text("policyName"));
        let why = format!("ValidatingAdmissionPolicy '{policy}' with binding '{name}' denied request: {message}");
        let (code, reason) = match reason {
            "Forbidden" => (StatusCode::FORBIDDEN, "Forbidden"),
            "RequestEntityTooLarge" => (StatusCode::PAYLOAD_TOO_LARGE, "RequestEntityTooLarge"),
            _ => (StatusCode::UNPROCESSABLE_ENTITY, "Invalid"),
        };
        let error = Error::forbidden(attempt.call.resource(), attempt.call.name, &why).because("", &why, "");
        self.denial.get_or_insert(error.recoded(code, reason));
    }
}
