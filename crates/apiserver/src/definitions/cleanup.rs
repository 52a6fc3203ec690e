//! Removes the objects of a definition that is being deleted, and then the finalizer that holds it.
//!
//! A create holds only if its definition is unchanged, so once the deletion is in the cache, so is every object.

use std::sync::Arc;

use coracle_kinds::{DEFINITION_CLEANUP, Edit, Read, set_condition};
use serde_json::{Value, json};

use super::{alarm_for, served};
use crate::catalog::{self, Defined, Family, Served};
use crate::error::Error;
use crate::verbs::delete::{self, DeleteOptions};
use crate::{Server, metadata};

pub fn is_due(family: &Family) -> bool {
    metadata::is_deleting(family.outline())
        && family.outline().texts("metadata.finalizers").any(|it| it == DEFINITION_CLEANUP)
}

/// Returns the definition's name when there is nothing more to do for it.
pub async fn run(server: &Server, first: Arc<Defined>) -> Result<String, Error> {
    let (name, uid) = (&first.family.name, first.family.outline().at("metadata.uid"));
    let mut alarm = alarm_for(server, name)?;
    if let Some(stored) = first.stored() {
        alarm = alarm.on(&stored.collection, None);
    }
    let is_same = |now: &Arc<Defined>| is_due(&now.family) && now.family.outline().at("metadata.uid") == uid;
    let mut is_swept = false;
    while let Some(defined) = catalog::definition(&server.cache, name).filter(is_same) {
        let outcome = match defined.stored().filter(|stored| stored.collection.count() > 0) {
            Some(_) if is_swept => Ok(()),
            Some(stored) => sweep(server, &defined.family, stored).await.inspect(|()| is_swept = true),
            None => release(server, &defined.family).await,
        };
        alarm.after("delete the objects of a definition", outcome).await;
    }
    Ok(name.clone())
}

/// Deletes every object. Those with finalizers stay until their controllers let them go.
async fn sweep(server: &Server, family: &Family, stored: &Arc<Served>) -> Result<(), Error> {
    let (mut living, warnings) = (stored.collection.all(""), Default::default());
    living.retain(|object| object.life().deletion_timestamp.is_none());
    let outcome =
        delete::delete_all(&server.own_call(stored, "", "", &warnings), &living, &DeleteOptions::of(json!({}))?).await;
    server.cache.catch_up().await?;
    let (reason, message) = match &outcome {
        Err(error) => ("InstanceDeletionFailed", format!("could not delete all instances: {error}")),
        Ok(()) if stored.collection.count() == 0 => return Ok(()),
        Ok(()) => ("InstanceDeletionInProgress", format!("finalizers still hold some {}", stored.resource.plural)),
    };
    report(server, family, true, reason, &message).await.and(outcome)
}

async fn release(server: &Server, family: &Family) -> Result<(), Error> {
    report(server, family, false, "InstanceDeletionCompleted", "removed all instances").await?;
    let edit = |live: &mut Value| {
        if live.at("metadata.uid") == family.outline().at("metadata.uid") {
            live.retain("metadata.finalizers", |it| it != DEFINITION_CLEANUP);
        }
    };
    server.amend(served(server)?, &family.name, None, &edit).await
}

async fn report(server: &Server, family: &Family, holds: bool, reason: &str, message: &str) -> Result<(), Error> {
    let edit = |live: &mut Value| {
        if live.at("metadata.uid") == family.outline().at("metadata.uid") {
            let now = metadata::stamp(server.config.clock.now()).into();
            set_condition(&mut live["status"], "Terminating", holds, reason, message, &now);
        }
    };
    server.amend(served(server)?, &family.name, Some("status"), &edit).await
}
