//! What validation found: errors that refuse a write, and warnings that go back with the reply.

use std::fmt;

use serde_json::Value;

/// The outcome of validating one object.
#[derive(Debug, Default)]
pub struct Report {
    pub errors: Vec<FieldError>,
    pub warnings: Vec<String>,
}

/// One thing that is wrong with one field. It becomes a cause in the reply's Status.
#[derive(Clone, Debug, PartialEq)]
pub struct FieldError {
    /// Such as `spec.containers[0].name`.
    pub field: String,
    pub problem: Problem,
    /// The offending value, where it may be shown.
    pub value: Option<Value>,
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Problem {
    Required,
    Invalid,
    TypeInvalid,
    Duplicate,
    NotSupported,
    NotFound,
    Forbidden,
    TooLong,
    TooMany,
    Internal,
}

impl Problem {
    /// The reason of a Status cause, and the words that open its message.
    fn wording(self) -> (&'static str, &'static str) {
        match self {
            Self::Required => ("FieldValueRequired", "Required value"),
            Self::Invalid => ("FieldValueInvalid", "Invalid value"),
            Self::TypeInvalid => ("FieldValueTypeInvalid", "Invalid value"),
            Self::Duplicate => ("FieldValueDuplicate", "Duplicate value"),
            Self::NotSupported => ("FieldValueNotSupported", "Unsupported value"),
            Self::NotFound => ("FieldValueNotFound", "Not found"),
            Self::Forbidden => ("FieldValueForbidden", "Forbidden"),
            Self::TooLong => ("FieldValueTooLong", "Too long"),
            Self::TooMany => ("FieldValueTooMany", "Too many"),
            Self::Internal => ("InternalError", "Internal error"),
        }
    }

    pub fn reason(self) -> &'static str {
        self.wording().0
    }
}

impl FieldError {
    pub fn new(field: impl Into<String>, problem: Problem, value: Option<Value>, detail: impl Into<String>) -> Self {
        Self { field: field.into(), problem, value, detail: detail.into() }
    }

    /// The message without the field's path.
    pub fn message(&self) -> String {
        let mut parts = vec![self.problem.wording().1.to_owned()];
        parts.extend(self.value.as_ref().map(Value::to_string));
        parts.extend((!self.detail.is_empty()).then(|| self.detail.clone()));
        parts.join(": ")
    }
}

impl fmt::Display for FieldError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.field, self.message())
    }
}
