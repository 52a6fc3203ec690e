//! The life of a CustomResourceDefinition: its names are accepted, it is established, and it goes with its objects.

mod cleanup;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use coracle_kinds::{Read, custom};
use coracle_store::Revision;
use futures::StreamExt;
use futures::future::join_all;
use futures::stream::FuturesUnordered;
use serde_json::Value;

use crate::Server;
use crate::cache::{Alarm, Cache, Field};
use crate::catalog::{self, Defined, Family, Served};
use crate::error::Error;

fn served(server: &Server) -> Result<&Arc<Served>, Error> {
    server.catalog.find("apiextensions.k8s.io", "v1", "customresourcedefinitions")
}

/// Rings whenever the definition of this name changes.
fn alarm_for(server: &Server, name: &str) -> Result<Alarm, Error> {
    Ok(Alarm::default().on(&served(server)?.collection, Some((Field::Name, name.into()))))
}

/// Ends when the definition is gone, or no longer says what `family` was made from.
pub fn superseded(server: &Server, family: Arc<Family>) -> Result<impl Future<Output = ()> + use<>, Error> {
    let (cache, mut alarm) = (server.cache.clone(), alarm_for(server, &family.name)?);
    Ok(async move {
        while catalog::definition(&cache, &family.name).is_some_and(|now| family.is_continued_by(&now.family)) {
            alarm.rung().await;
        }
    })
}

/// Keeps each definition's accepted names and conditions.
pub async fn establish(server: &Server) -> Result<(), Error> {
    let (mut alarm, mut settled) = (Alarm::default().on(&served(server)?.collection, None), 0);
    loop {
        let reached = server.cache.revision();
        let groups = unsettled(&server.cache, settled);
        let outcomes = join_all(Vec::from_iter(groups.values().map(|names| name_group(server, names)))).await;
        let outcome = outcomes.into_iter().collect::<Result<(), _>>();
        settled = if outcome.is_ok() { reached } else { settled };
        alarm.after("establish a definition", outcome).await;
    }
}

/// By group, the names of those that were written after `settled` or still wait for a name. The oldest is first, so that
/// all servers give a contested name to the same one.
fn unsettled(cache: &Cache, settled: Revision) -> BTreeMap<String, Vec<String>> {
    let (mut definitions, mut groups) = (catalog::definitions(cache), BTreeMap::<_, Vec<_>>::new());
    definitions.retain(|it| it.family.revision > settled || it.family.outline().condition("NamesAccepted") != "True");
    definitions.sort_by_key(|defined| defined.family.revision);
    for Defined { family, .. } in definitions.iter().map(|defined| &**defined) {
        groups.entry(family.outline().text("spec.group").to_owned()).or_default().push(family.name.clone());
    }
    groups
}

/// One after the other, since each must see the names that the last was given.
async fn name_group(server: &Server, names: &[String]) -> Result<(), Error> {
    for name in names {
        let Some(defined) = catalog::definition(&server.cache, name) else { continue };
        let (outline, now) = (defined.family.outline(), server.config.clock.now());
        let has_names = outline.at("status.acceptedNames") == outline.at("spec.names");
        let rivals = if has_names { Vec::new() } else { rivals(&server.cache, &defined.family) };
        let status = custom::status(outline, &rivals, now);
        if status != outline["status"] {
            // If it has been written meanwhile, the next round sees that.
            let edit = |live: &mut Value| {
                if live.at("metadata.resourceVersion") == outline.at("metadata.resourceVersion") {
                    live["status"] = status.clone();
                }
            };
            server.amend(served(server)?, name, Some("status"), &edit).await?;
            server.cache.catch_up().await?;
        }
    }
    Ok(())
}

/// The names that the other definitions of the group hold.
fn rivals(cache: &Cache, family: &Family) -> Vec<Value> {
    let (all, group) = (catalog::definitions(cache), family.outline().at("spec.group"));
    let others = all.iter().map(|it| &it.family).filter(|it| it.name != family.name);
    let others = others.map(|it| it.outline()).filter(|it| it.at("spec.group") == group);
    others.map(|outline| outline.at("status.acceptedNames").clone()).collect()
}

/// Empties and lets go of each definition that is being deleted. One that is stuck holds up no other.
pub async fn finalize(server: &Server) -> Result<(), Error> {
    let mut alarm = Alarm::default().on(&served(server)?.collection, None);
    let (mut begun, mut running) = (BTreeSet::new(), FuturesUnordered::new());
    loop {
        for defined in catalog::definitions(&server.cache).into_iter().filter(|it| cleanup::is_due(&it.family)) {
            if begun.insert(defined.family.name.clone()) {
                running.push(cleanup::run(server, defined));
            }
        }
        tokio::select! {
            biased;
            Some(ended) = running.next() => drop(begun.remove(&ended?)),
            () = alarm.rung() => {}
        }
    }
}
