//! One module for each API group.

mod admission;
mod apps;
mod autoscaling;
mod batch;
mod certificates;
mod coordination;
pub(crate) mod core;
mod discovery;
mod events;
pub(crate) mod extensions;
mod flowcontrol;
pub(crate) mod metrics;
mod networking;
mod node;
mod policy;
mod rbac;
mod registration;
mod resource;
mod reviews;
mod scheduling;
mod storage;

use coracle_api::{json, schema};
use serde_json::Value;

use crate::kind::Kind;

/// In the order of discovery. A group's preferred version comes first.
pub(crate) const ALL: &[(&str, &[Kind])] = &[
    ("v1", core::V1),
    ("apiregistration.k8s.io/v1", registration::V1),
    ("apps/v1", apps::V1),
    ("events.k8s.io/v1", events::V1),
    ("authentication.k8s.io/v1", reviews::AUTHENTICATION),
    ("authorization.k8s.io/v1", reviews::AUTHORIZATION),
    ("autoscaling/v2", autoscaling::V2),
    ("autoscaling/v1", autoscaling::V1),
    ("batch/v1", batch::V1),
    ("certificates.k8s.io/v1", certificates::V1),
    ("networking.k8s.io/v1", networking::V1),
    ("policy/v1", policy::V1),
    ("rbac.authorization.k8s.io/v1", rbac::V1),
    ("storage.k8s.io/v1", storage::V1),
    ("admissionregistration.k8s.io/v1", admission::V1),
    ("apiextensions.k8s.io/v1", extensions::V1),
    ("scheduling.k8s.io/v1", scheduling::V1),
    ("coordination.k8s.io/v1", coordination::V1),
    ("node.k8s.io/v1", node::V1),
    ("discovery.k8s.io/v1", discovery::V1),
    ("resource.k8s.io/v1", resource::V1),
    ("flowcontrol.apiserver.k8s.io/v1", flowcontrol::V1),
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
