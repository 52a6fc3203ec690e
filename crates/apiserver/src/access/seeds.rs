//! The default roles and bindings of a cluster that has none yet.
//!
//! Taking them through the steps of a write would be half of a start. They are valid and always the same, so they are
//! encoded once in a process, and each cluster fills in a uid and the time.

use std::sync::OnceLock;

use coracle_api::json::{self, Parsed};
use coracle_kinds::Read;
use coracle_store::{Action, Change};
use futures::future::join_all;
use serde_json::Value;

use super::defaults;
use super::rbac::GROUP;
use crate::error::Error;
use crate::verbs::write;
use crate::{Server, cache, metadata};

const UID: &str = "{uid}";
const TIME: &str = "{time}";

struct Seed {
    key: String,
    json: String,
}

/// Returns whether all were made. Another server may have been at it too.
pub async fn plant(server: &Server) -> Result<bool, Error> {
    static SEEDS: OnceLock<Result<Vec<Seed>, String>> = OnceLock::new();
    let seeds = SEEDS.get_or_init(|| seeds(server).map_err(|error| error.to_string()));
    let now = metadata::stamp(server.config.clock.now());
    let plant = |Seed { key, json }: &Seed| {
        let json = json.replace(TIME, &now).replace(UID, &server.config.random.uid());
        server.cache.backend.commit(vec![Change { key: key.clone(), expected: None, action: Action::Put(json.into()) }])
    };
    Ok(join_all(seeds.as_ref().map_err(Error::internal)?.iter().map(plant)).await.iter().all(Result::is_ok))
}

fn seeds(server: &Server) -> Result<Vec<Seed>, Error> {
    let mut all = defaults::all();
    all.sort_by(|(_, a), (_, b)| metadata::text(a, "name").cmp(metadata::text(b, "name")));
    let gathered =
        Vec::from_iter(all.iter().map(|(_, role)| role.has("aggregationRule").then(|| rules_of(role, &all))));
    let seed = |((plural, mut value), rules): ((&str, Value), Option<Vec<Value>>)| {
        rules.into_iter().for_each(|rules| value["rules"] = rules.into());
        let key = cache::key(metadata::text(&value, "namespace"), metadata::text(&value, "name"));
        let (served, warnings) = (server.catalog.find(GROUP, "v1", plural)?, Default::default());
        let call = server.own_call(served, "", "", &warnings);
        let mut object = write::decode(&call, Parsed { value, duplicates: Vec::new() })?;
        call.manager(TIME).update(None, &mut object);
        metadata::set(&mut object, "uid", UID);
        metadata::set(&mut object, "creationTimestamp", TIME);
        let json = String::from_utf8(json::encode(served.ty(), &object)).map_err(Error::internal)?;
        Ok(Seed { key: served.collection.store_key(&key), json })
    };
    all.into_iter().zip(gathered).map(seed).collect()
}

/// With those that the aggregation controller would give it, so that `view` and the like work from the first request.
fn rules_of(role: &Value, all: &[(&str, Value)]) -> Vec<Value> {
    let selectors = role.list("aggregationRule.clusterRoleSelectors");
    let mut rules = role.list("rules").to_vec();
    for (label, _) in selectors.iter().flat_map(|selector| selector.members("matchLabels")) {
        let parts = all.iter().filter(|(_, part)| part["metadata"]["labels"].get(label).is_some());
        for rule in parts.flat_map(|(_, part)| rules_of(part, all)) {
            if !rules.contains(&rule) {
                rules.push(rule);
            }
        }
    }
    rules
}
