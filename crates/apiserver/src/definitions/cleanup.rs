//! Removes the objects of a definition that is being deleted, and then the finalizer that holds it.
//!
//! A create holds only if its definition is unchanged, so once the deletion is in the cache, so is every object.

use std::sync::Arc;

use coracle_kinds::{Edit, Read};
use serde_json::{Value, json};

use super::{alarm_for, served};
use crate::cache::Object;
use crate::catalog::{self, Defined, Family};
use crate::error::Error;
use crate::verbs::delete::{self, DeleteOptions};
use crate::{Server, metadata};

const FINALIZER: &str = "customresourcecleanup.apiextensions.k8s.io";

pub fn is_due(family: &Family) -> bool {
    metadata::is_deleting(family.outline()) && family.outline().texts("metadata.finalizers").any(|it| it == FINALIZER)
}

/// Returns the definition's name when there is nothing more to do for it.
pub async fn run(server: &Server, first: Arc<Defined>) -> Result<String, Error> {
    let (name, uid) = (&first.family.name, first.family.outline().at("metadata.uid"));
    let mut alarm = alarm_for(server, name)?;
    if let Some(stored) = first.stored() {
        alarm = alarm.on(&stored.collection, None);
    }
    let is_same = |now: &Arc<Defined>| is_due(&now.family) && now.family.outline().at("metadata.uid") == uid;
    while let Some(defined) = catalog::definition(&server.cache, name).filter(is_same) {
        alarm.after("delete the objects of a definition", round(server, &defined).await).await;
    }
    Ok(name.clone())
}

async fn round(server: &Server, defined: &Defined) -> Result<(), Error> {
    let objects = defined.stored().map_or(Vec::new(), |stored| stored.collection.all(""));
    let Some(stored) = defined.stored().filter(|_| !objects.is_empty()) else {
        report(server, &defined.family, "False", "InstanceDeletionCompleted", "removed all instances").await?;
        let release = |live: &mut Value| {
            if live.at("metadata.uid") == defined.family.outline().at("metadata.uid") {
                live.retain("metadata.finalizers", |it| it != FINALIZER);
            }
        };
        return server.amend(served(server)?, &defined.family.name, None, &release).await;
    };
    let (held, living): (Vec<Arc<Object>>, _) =
        objects.into_iter().partition(|it| it.life().deletion_timestamp.is_some());
    let (warnings, options) = (Default::default(), DeleteOptions::of(json!({}))?);
    let outcome = delete::delete_all(&server.own_call(stored, "", "", &warnings), &living, &options).await;
    let (reason, message) = match (&outcome, held.first()) {
        (Err(error), _) => ("InstanceDeletionFailed", format!("could not delete all instances: {error}")),
        (Ok(()), Some(first)) => ("InstanceDeletionInProgress", format!("finalizers still hold {}", first.key)),
        (Ok(()), None) => return Ok(()),
    };
    report(server, &defined.family, "True", reason, &message).await.and(outcome)
}

async fn report(server: &Server, family: &Family, status: &str, reason: &str, message: &str) -> Result<(), Error> {
    let condition = json!({"type": "Terminating", "status": status, "reason": reason, "message": message});
    let edit = |live: &mut Value| {
        if live.at("metadata.uid") == family.outline().at("metadata.uid") {
            metadata::set_condition(live, &condition, server.config.clock.now());
        }
    };
    server.amend(served(server)?, &family.name, Some("status"), &edit).await
}
