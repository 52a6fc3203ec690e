//! The APIServices that stand for what this server serves itself. Discovery takes its order from them.
//!
//! The built-in `metrics.k8s.io` has none, so that a chart can bring its own.

use std::collections::BTreeMap;

use coracle_api::json::Parsed;
use futures::future::join_all;
use http::StatusCode;
use serde_json::{Value, json};

use super::Api;
use crate::cache::Alarm;
use crate::error::Error;
use crate::verbs::delete::{self, DeleteOptions};
use crate::verbs::write;
use crate::{Server, catalog};

const MANAGED: &str = "kube-aggregator.kubernetes.io/automanaged";
/// The priorities of a custom resource's group and version.
pub const CUSTOM: (i64, i64) = (1000, 100);
/// Each built-in group and version, with its priorities.
pub const BUILT_IN: [(&str, &str, (i64, i64)); 22] = [
    ("", "v1", (18_000, 1)),
    (OWN_GROUP, "v1", (18_000, 15)),
    ("apps", "v1", (17_800, 15)),
    ("events.k8s.io", "v1", (17_750, 15)),
    ("authentication.k8s.io", "v1", (17_700, 15)),
    ("authorization.k8s.io", "v1", (17_600, 15)),
    ("autoscaling", "v2", (17_500, 30)),
    ("autoscaling", "v1", (17_500, 15)),
    ("batch", "v1", (17_400, 15)),
    ("certificates.k8s.io", "v1", (17_300, 15)),
    ("networking.k8s.io", "v1", (17_200, 15)),
    ("policy", "v1", (17_100, 15)),
    ("rbac.authorization.k8s.io", "v1", (17_000, 15)),
    ("storage.k8s.io", "v1", (16_800, 15)),
    ("admissionregistration.k8s.io", "v1", (16_700, 15)),
    ("apiextensions.k8s.io", "v1", (16_700, 15)),
    ("scheduling.k8s.io", "v1", (16_600, 15)),
    ("coordination.k8s.io", "v1", (16_500, 15)),
    ("node.k8s.io", "v1", (16_300, 15)),
    ("discovery.k8s.io", "v1", (16_200, 15)),
    ("resource.k8s.io", "v1", (16_200, 21)),
    ("flowcontrol.apiserver.k8s.io", "v1", (16_100, 21)),
];
/// As upstream, it has no APIService.
const OWN_GROUP: &str = "apiregistration.k8s.io";

pub async fn keep(server: &Server) -> Result<(), Error> {
    let mut alarm = Alarm::default()
        .on(&server.catalog.find(OWN_GROUP, "v1", "apiservices")?.collection, None)
        .on(&server.catalog.find("apiextensions.k8s.io", "v1", "customresourcedefinitions")?.collection, None);
    loop {
        alarm.after("register the API groups", register(server).await).await;
    }
}

/// Makes those that are missing, and removes those whose definitions are gone.
pub async fn register(server: &Server) -> Result<(), Error> {
    // Read first, so that the definition behind each is read too.
    let present = Api::all(server);
    let (definitions, mut wanted) = (catalog::definitions(&server.cache), BTreeMap::new());
    let custom = definitions.iter().flat_map(|defined| defined.served());
    let custom = custom.map(|served| (&*served.resource.group, &*served.resource.version, CUSTOM));
    for (group, version, priorities) in custom.chain(BUILT_IN).filter(|(group, ..)| *group != OWN_GROUP) {
        wanted.insert(format!("{version}.{group}"), (group, version, priorities));
    }
    let is_ours = |api: &Api| api.object["metadata"]["labels"][MANAGED] == "true";
    let obsolete = Vec::from_iter(present.iter().filter(|api| wanted.remove(api.name()).is_none() && is_ours(api)));

    let (served, warnings) = (server.catalog.find(OWN_GROUP, "v1", "apiservices")?, Default::default());
    let call = &server.own_call(served, "", "", &warnings);
    let creations = wanted.iter().map(|(name, &(group, version, priorities))| async move {
        let value = manifest(name, group, version, priorities);
        write::create(call, Parsed { value, duplicates: Vec::new() }).await.map(drop)
    });
    let mut outcomes = join_all(Vec::from_iter(creations)).await;
    for api in obsolete {
        let options = DeleteOptions::of(json!({"preconditions": {"uid": api.object["metadata"]["uid"]}}))?;
        outcomes
            .push(delete::delete_one(&server.own_call(served, "", api.name(), &warnings), &options).await.map(drop));
    }
    // Another server may have been faster.
    let is_real = |error: &Error| ![StatusCode::CONFLICT, StatusCode::NOT_FOUND].contains(&error.code);
    outcomes.into_iter().filter_map(Result::err).find(is_real).map_or(Ok(()), Err)
}

fn manifest(name: &str, group: &str, version: &str, priorities: (i64, i64)) -> Value {
    json!({
        "metadata": {"name": name, "labels": {MANAGED: if priorities == CUSTOM { "true" } else { "onstart" }}},
        "spec": {"group": group, "version": version, "groupPriorityMinimum": priorities.0, "versionPriority": priorities.1},
    })
}
