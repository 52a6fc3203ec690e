//! One module for each API group.

mod apps;
mod coordination;
pub(crate) mod core;
mod discovery;
mod events;

use coracle_api::{json, schema};
use serde_json::Value;

use crate::kind::Kind;

/// In the order of discovery. A group's preferred version comes first.
pub(crate) const ALL: &[(&str, &[Kind])] = &[
    ("v1", core::V1),
    ("apps/v1", apps::V1),
    ("events.k8s.io/v1", events::V1),
    ("coordination.k8s.io/v1", coordination::V1),
    ("discovery.k8s.io/v1", discovery::V1),
];

/// Finishes a conversion: sets the version, and adds and drops empty fields as that version's type has it.
fn converted(mut object: Value, api_version: &str, kind: &str) -> Value {
    object["apiVersion"] = api_version.into();
    if let Some(ty) = schema::builtin(api_version, kind) {
        // A conversion only moves values that were checked, so there is nothing to report.
        _ = json::normalize(ty, &mut object);
    }
    object
}
