//! The roles and bindings in `defaults.txt`, which each start puts back.

use futures::future::try_join_all;
use serde::Deserialize;
use serde_json::{Value, json};

use super::rbac::{self, GROUP};
use super::rule::Rule;
use super::seeds;
use crate::Server;
use crate::error::Error;
use crate::metadata;
use crate::verbs::write;

/// With the value `false`, it keeps a default role or binding as its owner has edited it.
const AUTOUPDATE: &str = "rbac.authorization.kubernetes.io/autoupdate";

/// Adds what is missing. What people have added stays.
pub async fn restore(server: &Server) -> Result<(), Error> {
    if server.cache.count(rbac::CLUSTER_BINDINGS) == 0 && seeds::plant(server).await? {
        return Ok(());
    }
    let restore = async |(plural, wanted): (&str, Value)| {
        let [namespace, name] = ["namespace", "name"].map(|member| metadata::text(&wanted, member));
        let (served, warnings) = (server.catalog.find(GROUP, "v1", plural)?, Default::default());
        let call = server.own_call(served, namespace, name, &warnings);
        match call.current().await?.map(|live| live.value) {
            Some(live) if completed(&live, &wanted) == live => return Ok(()),
            // A binding cannot be given another role.
            Some(live) if live["roleRef"] != wanted["roleRef"] => {
                tracing::warn!("the default binding {name} was made again with another role, and is left as it is");
                return Ok(());
            }
            _ => {}
        }
        let edit = |live: Option<&Value>| {
            let value = live.map_or_else(|| wanted.clone(), |live| completed(live, &wanted));
            write::attribute(
                &call,
                live,
                write::decode(&call, coracle_api::json::Parsed { value, duplicates: vec![] })?,
            )
        };
        write::modify(&call, true, &edit).await.map(drop)
    };
    try_join_all(all().into_iter().map(restore)).await.map(drop)
}

fn completed(live: &Value, wanted: &Value) -> Value {
    use coracle_kinds::{Edit, Read};

    let mut object = live.clone();
    if live["metadata"]["annotations"][AUTOUPDATE] == "false" {
        return object;
    }
    for (key, value) in wanted.members("metadata.labels") {
        object["metadata"]["labels"][key] = value.clone();
    }
    let read = |rule| Rule::deserialize(rule).unwrap_or_default();
    for path in ["rules", "subjects", "aggregationRule.clusterRoleSelectors"] {
        let present = live.list(path);
        let is_covered = |item| read(item).beyond(&Vec::from_iter(&Vec::from_iter(present.iter().map(read)))).is_none();
        let is_missing = |&item: &_| !(present.contains(item) || path == "rules" && is_covered(item));
        let missing = Vec::from_iter(wanted.list(path).iter().filter(is_missing).cloned());
        if !missing.is_empty() {
            object.set(path, [present, &missing].concat());
        }
    }
    object
}

/// Each object with its plural.
pub(super) fn all() -> Vec<(&'static str, Value)> {
    let mut objects = Vec::new();
    for block in include_str!("defaults.txt").split("\nrole ").skip(1) {
        let mut lines = block.lines();
        let title = lines.next().unwrap_or_default();
        let (namespace, name) = title.split_once('/').unwrap_or(("", title));
        let (kind, [roles, bindings]) = match namespace {
            "" => ("ClusterRole", ["clusterroles", "clusterrolebindings"]),
            _ => ("Role", ["roles", "rolebindings"]),
        };
        let named = |name: &str| {
            let labels = json!({"kubernetes.io/bootstrapping": "rbac-defaults"});
            json!({"name": name, "namespace": namespace, "labels": labels, "annotations": {AUTOUPDATE: "true"}})
        };
        let label = |target: &str| format!("{}/aggregate-to-{target}", rbac::GROUP);
        let (mut role, mut rules) = (json!({"metadata": named(name)}), Vec::new());
        for line in lines {
            match Vec::from_iter(line.split_whitespace())[..] {
                ["joins", target] => role["metadata"]["labels"][label(target)] = "true".into(),
                ["gathers", own] => {
                    role["aggregationRule"] = json!({"clusterRoleSelectors": [{"matchLabels": {label(own): "true"}}]});
                }
                [word, ref subjects @ ..] if word.starts_with("binds") => {
                    let binding = json!({
                        "metadata": named(word.strip_prefix("binds:").unwrap_or(name)),
                        "roleRef": {"apiGroup": GROUP, "kind": kind, "name": name},
                        "subjects": Vec::from_iter(subjects.iter().filter_map(|text| subject(text))),
                    });
                    objects.push((bindings, binding));
                }
                [verbs, paths] => rules.push(Rule { verbs: list(verbs), paths: list(paths), ..Rule::default() }),
                [verbs, groups, resources, ref names @ ..] => rules.push(Rule {
                    verbs: list(verbs),
                    api_groups: Vec::from_iter(list(groups).into_iter().map(|it| it.replace("core", ""))),
                    resources: list(resources),
                    resource_names: names.iter().copied().flat_map(list).collect(),
                    paths: Vec::new(),
                }),
                _ => {}
            }
        }
        role["rules"] = json!(rules);
        objects.push((roles, role));
    }
    objects
}

fn list(text: &str) -> Vec<String> {
    text.split(',').map(String::from).collect()
}

fn subject(text: &str) -> Option<Value> {
    Some(match text.split_once('=')? {
        ("user", name) => json!({"apiGroup": GROUP, "kind": "User", "name": name}),
        ("group", name) => json!({"apiGroup": GROUP, "kind": "Group", "name": name}),
        (_, account) => {
            let (namespace, name) = account.split_once('/')?;
            json!({"kind": "ServiceAccount", "namespace": namespace, "name": name})
        }
    })
}
