//! Patch, in its four media types.

use coracle_api::json::{self, Parsed};
use coracle_api::schema::Type;
use coracle_api::yaml;
use coracle_kinds::{FieldError, Problem};
use coracle_patch::{JsonPatch, merge_patch, strategic_patch};
use http::HeaderMap;
use serde_json::Value;

use super::write::{self, Written};
use super::{Call, Options};
use crate::catalog::Served;
use crate::error::Error;
use crate::http::body;
use crate::http::query::{Query, invalid_option};
use crate::metadata;

const JSON_PATCH: &str = "application/json-patch+json";
const MERGE: &str = "application/merge-patch+json";
const STRATEGIC: &str = "application/strategic-merge-patch+json";
const APPLY: &str = "application/apply-patch+yaml";

/// Those that a resource takes.
pub fn media_types(served: &Served) -> &'static [&'static str] {
    if served.is_in_table { &[JSON_PATCH, MERGE, STRATEGIC, APPLY] } else { &[JSON_PATCH, MERGE, APPLY] }
}

pub enum Patch {
    Edit(Edit),
    Apply { config: Value, force: bool },
}

/// A patch that is a function of the object alone.
pub enum Edit {
    Json(JsonPatch),
    Merge(Value),
    Strategic(Value),
}

/// The kind that a patch is written against.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub ty: Type<'a>,
    pub api_version: &'a str,
    pub kind: &'a str,
}

impl<'a> Subject<'a> {
    pub fn of(call: &Call<'a>) -> Self {
        Self { ty: call.served.ty(), api_version: &call.served.api_version, kind: &call.resource().kind }
    }
}

impl Patch {
    pub fn decode(
        call: &Call,
        subject: Subject,
        headers: &HeaderMap,
        query: &Query,
        bytes: &[u8],
    ) -> Result<Self, Error> {
        let (media, supported) = (body::content_type(headers), media_types(call.served));
        let force = query.switch("force");
        let refuse = |name, problem, detail| Err(invalid_option("PatchOptions", name, problem, detail));
        let parsed = match media {
            _ if !supported.contains(&media) => return Err(body::unsupported(supported)),
            APPLY if query.text("fieldManager").is_empty() => {
                return refuse("fieldManager", Problem::Required, "is required for apply patch");
            }
            APPLY => yaml::parse(bytes),
            _ if force.is_some() => {
                return refuse("force", Problem::Forbidden, "may not be specified for non-apply patch");
            }
            _ => json::parse(bytes),
        };
        let Parsed { value, duplicates } =
            parsed.map_err(|error| Error::bad_request(format!("error decoding patch: {error}")))?;
        let refusal = if media == APPLY { Error::bad_request } else { invalid };
        call.judge_fields(&duplicates, &[]).map_err(refusal)?;
        Ok(match media {
            JSON_PATCH => Self::Edit(Edit::Json(JsonPatch::new(value)?)),
            _ if !value.is_object() => return Err(Error::bad_request("error decoding patch: it is not an object")),
            MERGE => Self::Edit(Edit::Merge(value)),
            STRATEGIC => Self::Edit(Edit::Strategic(value)),
            _ => Self::Apply { config: configuration(subject, value)?, force: force.unwrap_or_default() },
        })
    }
}

impl Edit {
    /// The patched object, checked and normalized.
    pub fn apply(&self, call: &Call, subject: Subject, mut value: Value) -> Result<Value, Error> {
        match self {
            Self::Json(patch) => patch.apply(&mut value)?,
            Self::Merge(patch) => merge_patch(&mut value, patch),
            Self::Strategic(patch) => strategic_patch(subject.ty, &mut value, patch)?,
        }
        call.conform(Parsed { value, duplicates: Vec::new() }, subject.ty, subject.api_version, subject.kind)
            .map_err(invalid)
    }
}

pub async fn patch(call: &Call<'_>, patch: Patch) -> Result<Written, Error> {
    match patch {
        Patch::Edit(edit) => {
            write::modify(call, false, &|live| {
                let patched = edit.apply(call, Subject::of(call), live.cloned().unwrap_or_default())?;
                write::attribute(call, live, patched)
            })
            .await
        }
        Patch::Apply { config, force } => {
            let call = &Call { options: Options { force: Some(force), ..call.options }, ..*call };
            write::modify(call, call.part.is_none(), &|live| {
                let mut new = call.manager(&metadata::stamp(call.now())).apply(live, &config, force)?;
                json::normalize(call.served.ty(), &mut new).map_err(Error::bad_request)?;
                write::default(call, &mut new)?;
                Ok(new)
            })
            .await
        }
    }
}

/// Checks what is to be applied. It is not normalized, because a field that it leaves out is one that it does not claim.
fn configuration(subject: Subject, config: Value) -> Result<Value, Error> {
    let Subject { ty, api_version, kind } = subject;
    if config["apiVersion"] != api_version || config["kind"] != kind {
        let message =
            format!("invalid object type: an applied object must have apiVersion {api_version} and kind {kind}");
        return Err(Error::bad_request(message));
    }
    if !config["metadata"]["managedFields"].is_null() {
        return Err(Error::bad_request("metadata.managedFields must be nil"));
    }
    let untyped =
        |why| Error::internal(format!("failed to create typed patch object ({api_version}, Kind={kind}): {why}"));
    match json::check(ty, &config).map_err(|error| untyped(error.to_string()))?.first() {
        Some(unknown) => Err(untyped(format!(".{unknown}: field not declared in schema"))),
        None => Ok(config),
    }
}

fn invalid(why: String) -> Error {
    Error::invalid("", "", "", &[FieldError::new("patch", Problem::Invalid, None, why)])
}
