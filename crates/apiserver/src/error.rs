//! Every refusal, as the Status that upstream would send.

use std::fmt::Display;

use coracle_kinds::{FieldError, Resource};
use http::StatusCode;
use serde_json::{Value, json};

/// A reply names this many causes at most, so that its size does not follow the request's.
const MAX_CAUSES: usize = 200;
const DAMAGE: &str = "StorageReadError";

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub(crate) code: StatusCode,
    reason: &'static str,
    message: String,
    /// A merge patch of the Status, for its `details` and `metadata`.
    rest: Value,
}

impl Error {
    pub(crate) fn new(code: StatusCode, reason: &'static str, message: impl Display) -> Self {
        Self { code, reason, message: message.to_string(), rest: json!({"metadata": {}}) }
    }

    pub(crate) fn damage(message: impl Display) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, DAMAGE, message)
    }

    /// Whether the store holds something that cannot be read.
    pub fn is_damage(&self) -> bool {
        self.reason == DAMAGE
    }

    pub fn is_unavailable(&self) -> bool {
        self.code == StatusCode::SERVICE_UNAVAILABLE
    }

    pub(crate) fn bad_request(message: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "BadRequest", message)
    }

    pub(crate) fn internal(message: impl Display) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, "InternalError", message)
    }

    pub(crate) fn unavailable(message: impl Display) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "ServiceUnavailable", message)
    }

    pub(crate) fn timeout(message: impl Display) -> Self {
        Self::new(StatusCode::GATEWAY_TIMEOUT, "Timeout", format!("Timeout: {message}"))
    }

    pub(crate) fn too_large(message: impl Display) -> Self {
        Self::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            "RequestEntityTooLarge",
            format!("Request entity too large: {message}"),
        )
    }

    pub(crate) fn expired(message: impl Display) -> Self {
        Self::new(StatusCode::GONE, "Expired", message)
    }

    pub(crate) fn no_route() -> Self {
        Self::new(StatusCode::NOT_FOUND, "NotFound", "the server could not find the requested resource")
    }

    pub(crate) fn no_method() -> Self {
        let message = "the server does not allow this method on the requested resource";
        Self::new(StatusCode::METHOD_NOT_ALLOWED, "MethodNotAllowed", message)
    }

    pub(crate) fn not_found(resource: &Resource, name: &str) -> Self {
        let message = format!("{} {name:?} not found", qualified(&resource.plural, &resource.group));
        Self::new(StatusCode::NOT_FOUND, "NotFound", message).about(&resource.group, &resource.plural, name)
    }

    pub(crate) fn already_exists(resource: &Resource, name: &str, is_deleting: bool) -> Self {
        let state = if is_deleting { "object is being deleted: " } else { "" };
        let message = format!("{state}{} {name:?} already exists", qualified(&resource.plural, &resource.group));
        Self::new(StatusCode::CONFLICT, "AlreadyExists", message).about(&resource.group, &resource.plural, name)
    }

    pub(crate) fn conflict(resource: &Resource, name: &str, why: impl Display) -> Self {
        let what = qualified(&resource.plural, &resource.group);
        let message = format!("Operation cannot be fulfilled on {what} {name:?}: {why}");
        Self::new(StatusCode::CONFLICT, "Conflict", message).about(&resource.group, &resource.plural, name)
    }

    pub(crate) fn forbidden(resource: &Resource, name: &str, why: impl Display) -> Self {
        Self::forbidden_by_name(&resource.group, &resource.plural, name, why)
    }

    /// For a resource that need not exist.
    pub(crate) fn forbidden_by_name(group: &str, plural: &str, name: &str, why: impl Display) -> Self {
        let what = qualified(plural, group);
        let what = if name.is_empty() { what } else { format!("{what} {name:?}") };
        Self::new(StatusCode::FORBIDDEN, "Forbidden", format!("{what} is forbidden: {why}")).about(group, plural, name)
    }

    pub(crate) fn invalid(group: &str, kind: &str, name: &str, errors: &[FieldError]) -> Self {
        let errors = &errors[..errors.len().min(MAX_CAUSES)];
        let mut texts: Vec<_> = errors.iter().map(FieldError::to_string).collect();
        texts.dedup();
        let list = if let [only] = &texts[..] { only.clone() } else { format!("[{}]", texts.join(", ")) };
        let message = format!("{} {name:?} is invalid: {list}", qualified(kind, group));
        let error = Self::new(StatusCode::UNPROCESSABLE_ENTITY, "Invalid", message).about(group, kind, name);
        errors.iter().fold(error, |error, cause| error.because(cause.problem.reason(), cause.message(), &cause.field))
    }

    /// Another server's refusal, with the reason and the details of its Status.
    pub(crate) fn relayed(code: StatusCode, message: impl Display, status: &Value) -> Self {
        let rest = json!({"metadata": {}, "reason": status["reason"], "details": status["details"]});
        Self { rest, ..Self::new(code, "", message) }
    }

    pub(crate) fn recoded(self, code: StatusCode, reason: &'static str) -> Self {
        Self { code, reason, ..self }
    }

    fn about(mut self, group: &str, kind: &str, name: &str) -> Self {
        self.rest["details"] = details(group, kind, name);
        self
    }

    pub(crate) fn because(mut self, reason: &str, message: impl Display, field: &str) -> Self {
        let cause = non_empty([("reason", reason), ("message", &message.to_string()), ("field", field)]);
        match &mut self.rest["details"]["causes"] {
            Value::Array(causes) => causes.push(cause),
            none => *none = json!([cause]),
        }
        self
    }

    pub(crate) fn retry_after(mut self, seconds: u64) -> Self {
        self.rest["details"]["retryAfterSeconds"] = seconds.into();
        self
    }

    pub(crate) fn retry_seconds(&self) -> Option<u64> {
        self.rest["details"]["retryAfterSeconds"].as_u64()
    }

    /// Offers a token with which a list can go on, though not from the same snapshot.
    pub(crate) fn continuing(mut self, token: String) -> Self {
        self.rest["metadata"]["continue"] = token.into();
        self
    }

    pub(crate) fn status(&self) -> Value {
        let mut status = json!({
            "kind": "Status",
            "apiVersion": "v1",
            "status": "Failure",
            "message": self.message,
            "reason": self.reason,
            "code": self.code.as_u16(),
        });
        coracle_patch::merge_patch(&mut status, &self.rest);
        status
    }
}

/// The `details` of a Status that is about one object.
pub fn details(group: &str, kind: &str, name: &str) -> Value {
    non_empty([("name", name), ("group", group), ("kind", kind)])
}

fn non_empty<const N: usize>(members: [(&str, &str); N]) -> Value {
    members.into_iter().filter(|(_, text)| !text.is_empty()).collect()
}

/// `deployments.apps`, or `pods` for the core group.
pub fn qualified(name: &str, group: &str) -> String {
    if group.is_empty() { name.to_owned() } else { format!("{name}.{group}") }
}

impl From<coracle_patch::Error> for Error {
    fn from(error: coracle_patch::Error) -> Self {
        use coracle_patch::Error::*;
        match &error {
            Malformed(_) => Self::bad_request(error),
            Inapplicable(_) => Self::new(StatusCode::UNPROCESSABLE_ENTITY, "Invalid", &error).because(
                "FieldValueInvalid",
                error,
                "patch",
            ),
            TooLarge(_) => Self::too_large(error),
            Untyped(_) => Self::internal(error),
            Conflicts(conflicts) => (conflicts.iter().take(MAX_CAUSES)).fold(
                Self::new(StatusCode::CONFLICT, "Conflict", &error),
                |error, conflict| {
                    error.because("FieldManagerConflict", format!("conflict with {}", conflict.owner), &conflict.path)
                },
            ),
        }
    }
}

impl From<coracle_store::Error> for Error {
    fn from(error: coracle_store::Error) -> Self {
        match error {
            coracle_store::Error::Unavailable(_) => Self::unavailable(error),
            _ => Self::internal(error),
        }
    }
}

/// These are faults of the server. Where the caller's input is to blame, the code says so with `bad_request`.
macro_rules! internal_errors {
    ($($source:ty),*) => {$(
        impl From<$source> for Error {
            fn from(error: $source) -> Self {
                Self::internal(error)
            }
        }
    )*};
}

internal_errors!(serde_json::Error, coracle_api::Error, http::Error, std::io::Error);
