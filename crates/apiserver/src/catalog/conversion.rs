//! From one version of a custom resource to another: by a new `apiVersion` alone, or by the definition's webhook.

use std::time::Duration;

use coracle_api::{excerpt, name};
use coracle_kinds::{Edit, Read};
use serde_json::{Value, json};

use super::Family;
use crate::error::Error;
use crate::http::body::MAX_BYTES;
use crate::outbound::{Outbound, Peer, Review};

const PATIENCE: Duration = Duration::from_secs(30);

impl Family {
    pub(super) fn calls_webhook(&self, object: &Value, api_version: &str) -> bool {
        self.has_webhook() && object["apiVersion"] != api_version
    }

    /// The objects are not pruned afterwards.
    pub(super) async fn convert(&self, outbound: &Outbound, objects: &mut [Value], to: &str) -> Result<(), Error> {
        let mut foreign = Vec::from_iter(objects.iter_mut().filter(|object| object["apiVersion"] != to));
        match &self.webhook {
            Some(webhook) if !foreign.is_empty() => {
                Box::pin(self.ask(outbound, webhook, &mut foreign, to)).await.map_err(|why| {
                    let (from, kind) = (foreign[0].text("apiVersion"), foreign[0].text("kind"));
                    Error::internal(format!("conversion webhook for {from}, Kind={kind} failed: {why}"))
                })
            }
            _ => {
                foreign.into_iter().for_each(|object| object["apiVersion"] = to.into());
                Ok(())
            }
        }
    }

    async fn ask(&self, outbound: &Outbound, peer: &Peer, objects: &mut [&mut Value], to: &str) -> Result<(), String> {
        let review = Review {
            group: "apiextensions.k8s.io",
            kind: "ConversionReview",
            versions: self.outline().at("spec.conversion.webhook.conversionReviewVersions"),
            patience: PATIENCE,
            max_bytes: 2 * MAX_BYTES * objects.len(),
        };
        let mut response = review.send(outbound, peer, json!({"desiredAPIVersion": to, "objects": objects})).await?;
        match (response.text("result.status"), response.text("result.message")) {
            ("Success", _) => {}
            (status, "") => return Err(format!("response.result.status was {:?}, not \"Success\"", excerpt(status))),
            (_, message) => return Err(excerpt(message).into()),
        }
        let converted = match response.take_at("convertedObjects") {
            Value::Array(converted) if converted.len() == objects.len() => converted,
            other => return Err(format!("it returned {} objects, expected {}", other.list("").len(), objects.len())),
        };
        let checked = objects.iter().zip(converted).map(|(original, converted)| accept(original, converted, to));
        let checked = checked.collect::<Result<Vec<_>, _>>()?;
        objects.iter_mut().zip(checked).for_each(|(object, converted)| **object = converted);
        Ok(())
    }
}

/// Of the metadata, a webhook may change only labels and annotations.
fn accept(original: &Value, mut converted: Value, api_version: &str) -> Result<Value, String> {
    let kept = ["kind", "metadata.name", "metadata.namespace", "metadata.uid"].map(|path| (path, original.text(path)));
    for (path, expected) in kept.into_iter().chain([("apiVersion", api_version)]) {
        if converted.text(path) != expected {
            let found = excerpt(converted.text(path));
            return Err(format!("it returned an object whose {path} is {found:?}, where {expected:?} is expected"));
        }
    }
    let mut metadata = original["metadata"].clone();
    for field in ["labels", "annotations"] {
        let given = converted["metadata"][field].clone();
        let is_sound = |(key, value): (&String, &Value)| match (field, value.as_str()) {
            ("labels", Some(text)) => name::qualified_name(key).and(name::label_value(text)).is_ok(),
            (_, text) => text.is_some() && name::qualified_name(&key.to_lowercase()).is_ok(),
        };
        if !(given.is_null() || given.is_object() && given.members("").all(is_sound)) {
            return Err(format!("it returned an object with invalid metadata.{field}"));
        }
        metadata.set(field, given);
    }
    converted["metadata"] = metadata;
    Ok(converted)
}
