//! Holds a write against the owners who wrote through the resource's other versions.
//!
//! An object that cannot be converted does not fail the write. Its owners are then known by the paths that the versions share.

use std::sync::Arc;

use coracle_kinds::Read;
use coracle_patch::fields::Manager;
use serde_json::Value;

use super::Call;
use crate::catalog::Served;
use crate::error::Error;

/// Those that `live` has owners in, and that may name its fields differently.
pub fn other_versions(call: &Call, live: &Value) -> Vec<Arc<Served>> {
    let used = || live.list("metadata.managedFields").iter().map(|entry| entry.text("apiVersion"));
    let is_alike = call.served.family.is_some() && !call.served.has_webhook();
    if is_alike || used().all(|version| version == call.served.api_version) {
        return Vec::new();
    }
    let mut others = call.server.catalog.equivalents(&call.server.cache, call.served);
    others.retain(|other| used().any(|version| version == other.api_version));
    others
}

fn manager_in<'a>(call: &'a Call, version: &'a Served) -> Manager<'a> {
    Manager { ty: version.ty(), api_version: &version.api_version, ..call.manager("") }
}

/// For an apply by a manager whose last one came through another version: `live`, with what that set counted as the
/// manager's in this version too, so that it goes if it is now left out.
pub async fn recall(call: &Call<'_>, others: &[Arc<Served>], live: &Value) -> Option<Value> {
    let (served, outbound) = (call.served, &call.server.outbound);
    for other in others.iter().filter(|_| call.options.force.is_some()) {
        let with = served.convert(outbound, live.clone(), other).await.ok()?;
        let Some(without) = manager_in(call, other).withdrawn(&with) else { continue };
        // Both make the way back, so that what is lost on it is not taken for the manager's.
        let with = other.convert(outbound, with, served).await.ok()?;
        let (without, mut live) = (other.convert(outbound, without, served).await.ok()?, live.clone());
        call.manager("").recall(&mut live, &with, &without);
        return Some(live);
    }
    None
}

pub async fn dispossess(call: &Call<'_>, others: &[Arc<Served>], live: &Value, new: &mut Value) -> Result<(), Error> {
    for other in others {
        let convert = |object: &Value| call.served.convert(&call.server.outbound, object.clone(), other);
        let converting = (convert(live), convert(new));
        if let Ok((before, after)) = tokio::try_join!(biased; converting.0, converting.1) {
            manager_in(call, other).dispossess(new, [&before, &after], call.options.force != Some(false))?;
        }
    }
    Ok(())
}
