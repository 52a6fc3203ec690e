//! No custom object is created once its definition is on its way out, so that none outlives it.

use coracle_kinds::Read;
use coracle_store::{Action, Change};
use http::StatusCode;

use crate::cache::DEFINITIONS;
use crate::catalog::{self, Family};
use crate::error::Error;
use crate::metadata;
use crate::verbs::Call;

/// What makes a commit fail if the definition has changed since.
pub fn guard(call: &Call, family: &Family) -> Result<Change, Error> {
    let is_same = |now: &Family| now.outline().at("metadata.uid") == family.outline().at("metadata.uid");
    let now = catalog::definition(&call.server.cache, &family.name).filter(|now| is_same(&now.family));
    let now = &now.ok_or_else(Error::no_route)?.family;
    if metadata::is_deleting(now.outline()) {
        let why = "create not allowed while custom resource definition is terminating";
        return Err(Error::new(StatusCode::METHOD_NOT_ALLOWED, "MethodNotAllowed", why));
    }
    Ok(Change { key: format!("{DEFINITIONS}/{}", now.name), expected: Some(now.revision), action: Action::Keep })
}
