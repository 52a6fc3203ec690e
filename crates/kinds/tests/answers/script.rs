//! What is asked about a manifest, and how the answers are written down.
//!
//! A refusal is written as its fields and reasons. An accepted object is written as its difference from what was
//! expected, with `~` for the place that was changed. `!` marks a warning.

use std::collections::{BTreeMap, BTreeSet};

use coracle_api::schema;
use coracle_kinds::{Resource, Subresource};
use serde_json::Value;

use crate::{
    Reply, Request, Server,
    change::{self, Place},
};

/// Fields whose values differ from one run of a server to the next.
const UNSTEADY: [&str; 8] = [
    "uid",
    "creationTimestamp",
    "controller-uid",
    "clusterIP",
    "clusterIPs[0]",
    "lastTransitionTime",
    "lastPhaseTransitionTime",
    "lastUpdateTime",
];
/// Fields that are the business of the API server, not of a kind.
const IGNORED: [&str; 6] = [
    "metadata.managedFields",
    "metadata.resourceVersion",
    "metadata.namespace",
    "spec.username",
    "spec.groups",
    "spec.extra",
];

/// Creates the object, writes its status, and shows it as a table.
pub fn once(server: &mut dyn Server, resource: &Resource, manifest: &Value) -> Vec<String> {
    let mut lines = Vec::new();
    if store(server, resource, manifest, &mut lines).is_some() {
        server.send(resource, Request::Delete { name: name(manifest) });
    }
    lines
}

/// Shows the columns, and the ways in which the kind departs from others.
pub fn habits(server: &mut dyn Server, resource: &Resource, manifest: &Value) -> Vec<String> {
    let mut lines = Vec::new();
    let created = server.send(resource, Request::Update { object: manifest, part: None, dry_run: true });
    lines.push(format!("created by an update: {}", !is_refusal(&created)));
    let mut stored = store(server, resource, manifest, &mut lines).unwrap_or_default();

    let table = server.send(resource, Request::Table { name: name(manifest) }).body;
    let columns = table["columnDefinitions"].as_array().into_iter().flatten();
    let columns =
        columns.map(|column| ["name", "type", "format", "priority"].map(|fact| plain(&column[fact])).join(":"));
    lines.push(format!("columns: {}", columns.collect::<Vec<_>>().join(" | ")));

    let mut bare = manifest.clone();
    bare["metadata"]["name"] = "Odd:name".into();
    lines.push(format!(
        "odd name: {}",
        refusal(&server.send(resource, Request::Create { object: &bare, dry_run: true }), "")
    ));
    stored["metadata"]["finalizers"] = vec!["bare"].into();
    let reply = server.send(resource, Request::Update { object: &stored, part: None, dry_run: true });
    lines.push(format!("bare finalizer added: {}", outcome(&reply, &stored, "")));
    (stored["metadata"]["finalizers"], stored["metadata"]["resourceVersion"]) = (Value::Null, "".into());
    let unversioned = server.send(resource, Request::Update { object: &stored, part: None, dry_run: true });
    lines.push(format!("updated without a version: {}", !is_refusal(&unversioned)));
    lines.push(format!(
        "deletion returns: {}",
        plain(&server.send(resource, Request::Delete { name: name(manifest) }).body["kind"])
    ));

    bare["metadata"] = serde_json::json!({"name": name(manifest), "finalizers": ["bare"]});
    let reply = server.send(resource, Request::Create { object: &bare, dry_run: true });
    lines.push(format!("bare finalizer: {}", refusal(&reply, "")));
    lines
}

/// Tries each small change to the manifest on create, and on update through each part.
pub fn every_change(server: &mut dyn Server, resource: &Resource, manifest: &Value) -> Vec<String> {
    let places = change::places(schema::builtin(&resource.api_version(), &resource.kind).unwrap(), manifest, "", "");
    let (of_status, others): (Vec<_>, Vec<_>) = places.iter().partition(|place| place.path.starts_with("status"));
    let mut lines = Vec::new();
    let plain = server.send(resource, Request::Create { object: manifest, dry_run: true }).body;
    for place in &others {
        let create = |object: &Value| server.send(resource, Request::Create { object, dry_run: true });
        lines.push(format!("create {}", attempts(place, usize::MAX, manifest, &plain, create)));
    }

    let stored = store(server, resource, manifest, &mut lines).unwrap_or_default();
    let parts = resource
        .subresources
        .iter()
        .filter_map(|part| if let Subresource::Part(name) = part { Some(Some(*name)) } else { None });
    for part in parts.chain([None]) {
        let (places, tries) =
            if matches!(part, Some("status" | "approval")) { (&of_status, usize::MAX) } else { (&others, 2) };
        let concerns = |place: &&&Place| match part {
            Some("resize") => place.path.contains(".res"),
            Some("ephemeralcontainers") => place.path.ends_with("image"),
            _ => true,
        };
        for place in places.iter().filter(concerns) {
            let update = |object: &Value| server.send(resource, Request::Update { object, part, dry_run: true });
            lines.push(format!("{} {}", part.unwrap_or("update"), attempts(place, tries, &stored, &stored, update)));
        }
    }
    server.send(resource, Request::Delete { name: name(manifest) });
    lines
}

pub fn attempts(
    place: &Place,
    tries: usize,
    base: &Value,
    expected: &Value,
    mut send: impl FnMut(&Value) -> Reply,
) -> String {
    let outcomes = place.values.iter().take(tries).filter_map(|(label, value)| {
        let reply = send(&change::changed(base, &place.pointer, value)?);
        let expected = change::changed(expected, &place.pointer, value).unwrap_or_else(|| expected.clone());
        Some(format!(" | {label}: {}", outcome(&reply, &expected, &place.path)))
    });
    format!("{}{}", place.path, outcomes.collect::<String>())
}

fn store(server: &mut dyn Server, resource: &Resource, manifest: &Value, lines: &mut Vec<String>) -> Option<Value> {
    let mut reply = server.send(resource, Request::Create { object: manifest, dry_run: false });
    lines.push(format!("created: {}", outcome(&reply, manifest, "")));
    if is_refusal(&reply) {
        return None;
    }
    if resource.kind == "CustomResourceDefinition" {
        reply.body = server.settled(resource, name(manifest));
    }
    if let Some(status) = manifest.get("status") {
        let mut object = reply.body.clone();
        object["status"] = status.clone();
        let part = Some(if resource.kind == "CertificateSigningRequest" { "approval" } else { "status" });
        let written = server.send(resource, Request::Update { object: &object, part, dry_run: false });
        lines.push(format!("status written: {}", outcome(&written, &object, "")));
        reply = if is_refusal(&written) { reply } else { written };
    }
    lines.push(row(server, resource, manifest)?);
    Some(reply.body)
}

pub fn row(server: &mut dyn Server, resource: &Resource, manifest: &Value) -> Option<String> {
    let table = server.send(resource, Request::Table { name: name(manifest) }).body;
    let cells = table["columnDefinitions"].as_array()?.iter().zip(table["rows"][0]["cells"].as_array()?);
    let is_steady = |name: &str| {
        !["Age", "Created At", "Last Seen", "First Seen", "Last Schedule", "Cluster-IP", "Requestor"].contains(&name)
    };
    let is_running = manifest["status"]["completionTime"].is_null();
    let cells =
        cells.filter(|(column, _)| is_steady(&plain(&column["name"])) && !(column["name"] == "Duration" && is_running));
    let cells =
        cells.map(|(_, cell)| cell.to_string()).map(|cell| if cell.contains("-uid=") { "*".to_owned() } else { cell });
    Some(format!("row: {}", cells.collect::<Vec<_>>().join(" ")))
}

pub fn name(manifest: &Value) -> &str {
    manifest["metadata"]["name"].as_str().unwrap()
}

fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

pub fn is_refusal(reply: &Reply) -> bool {
    reply.body["status"] == "Failure"
}

/// A path, with the steps that it shares with `place` left out.
fn relative(path: &str, place: &str) -> String {
    let parent = place.rsplit_once('.').map_or("", |(parent, _)| parent);
    let shortened = |prefix: &str, mark| {
        path.strip_prefix(prefix).filter(|_| !prefix.is_empty()).map(|rest| format!("{mark}{rest}"))
    };
    shortened(place, "~").or(shortened(parent, "^")).unwrap_or(path.to_owned())
}

fn refusal(reply: &Reply, place: &str) -> String {
    let causes = reply.body["details"]["causes"]
        .as_array()
        .into_iter()
        .flatten()
        .filter(|cause| cause["reason"] != "InternalError");
    let causes = causes.map(|cause| {
        format!(
            "{} {}",
            relative(cause["field"].as_str().unwrap_or(""), place),
            plain(&cause["reason"]).replace("FieldValue", "")
        )
    });
    match causes.collect::<BTreeSet<_>>() {
        _ if !is_refusal(reply) => "ok".to_owned(),
        causes if causes.is_empty() => plain(&reply.body["code"]),
        causes => causes.into_iter().collect::<Vec<_>>().join(", "),
    }
}

pub fn outcome(reply: &Reply, expected: &Value, place: &str) -> String {
    if is_refusal(reply) {
        return refusal(reply, place);
    }
    let [found, expected] = [&reply.body, expected].map(|object| {
        let mut found = BTreeMap::new();
        leaves(object, String::new(), &mut found);
        found
    });
    let gone =
        expected.keys().filter(|path| !found.contains_key(*path)).map(|path| format!(" -{}", relative(path, place)));
    let new = found.iter().filter(|(path, value)| expected.get(*path) != Some(value));
    let new =
        new.map(|(path, value)| format!(" {}={value}", relative(path, place).replace("metadata.generation", "gen")));
    format!("ok{}{}", if reply.warned { "!" } else { "" }, gone.chain(new).collect::<String>())
}

fn leaves(value: &Value, path: String, found: &mut BTreeMap<String, String>) {
    match value {
        _ if IGNORED.contains(&path.as_str()) => {}
        Value::Object(members) if !members.is_empty() => {
            let dot = if path.is_empty() { "" } else { "." };
            members.iter().for_each(|(name, value)| leaves(value, format!("{path}{dot}{name}"), found));
        }
        Value::Array(items) if !items.is_empty() => {
            items.iter().enumerate().for_each(|(index, item)| leaves(item, format!("{path}[{index}]"), found))
        }
        Value::String(text) if text != "None" && UNSTEADY.iter().any(|name| path.ends_with(name)) => {
            drop(found.insert(path, "*".into()))
        }
        Value::Number(_) if path.ends_with("healthCheckNodePort") => drop(found.insert(path, "*".into())),
        _ => drop(found.insert(path, value.to_string())),
    }
}
