//! What claims and Ingresses take from their classes.

use coracle_api::storage;
use coracle_api::well_known::{DEFAULT_INGRESS_CLASS, INGRESS_CLASS};
use coracle_kinds::{Edit, Read};
use serde_json::Value;

use super::forbidden;
use crate::error::Error;
use crate::verbs::Call;

const INGRESS_CLASSES: &str = "ingressclasses.networking.k8s.io";
const STORAGE_CLASSES: &str = "storageclasses.storage.k8s.io";

pub fn default_for_claim(call: &Call, claim: &mut Value) -> Result<(), Error> {
    if claim["metadata"]["annotations"].get(storage::CLASS).is_none() && !claim.has("spec.storageClassName") {
        claim.set("spec.storageClassName", default(call, STORAGE_CLASSES, &storage::DEFAULT_CLASS)?);
    }
    Ok(())
}

pub fn default_for_ingress(call: &Call, ingress: &mut Value) -> Result<(), Error> {
    let is_annotated = ingress["metadata"]["annotations"].get(INGRESS_CLASS).is_some();
    if !is_annotated && !ingress.has("spec.ingressClassName") {
        ingress.set("spec.ingressClassName", default(call, INGRESS_CLASSES, &[DEFAULT_INGRESS_CLASS])?);
    }
    Ok(())
}

/// The name of the newest class that is marked as the default.
fn default(call: &Call, classes: &str, marks: &[&str]) -> Result<Option<String>, Error> {
    let classes = call.read_all(classes, "")?;
    let marked = classes.iter().filter(|it| marks.iter().any(|mark| it["metadata"]["annotations"][mark] == "true"));
    let newest = marked.rev().max_by_key(|class| class.text("metadata.creationTimestamp"));
    Ok(newest.map(|class| class.text("metadata.name").to_owned()))
}

/// A claim may grow only where something will make its volume grow.
pub fn check_expansion(call: &Call, old: Option<&Value>, claim: &Value) -> Result<(), Error> {
    let size = |claim: &Value| claim.quantity("spec.resources.requests.storage");
    if old.is_none_or(|old| size(claim) <= size(old)) {
        return Ok(());
    }
    let name = claim["metadata"]["annotations"][storage::CLASS].as_str();
    let class = call.read(STORAGE_CLASSES, "", name.unwrap_or(claim.text("spec.storageClassName")))?;
    if class.is_some_and(|class| class.flag("allowVolumeExpansion")) {
        return Ok(());
    }
    let why = "only dynamically provisioned pvc can be resized and the storageclass that provisions the pvc must support resize";
    Err(forbidden(call, why))
}
