//! A resource's routes as OpenAPI paths.

use coracle_api::schema;
use coracle_kinds::{Subresource, Verb};
use serde_json::{Value, json};

use super::schemas::Schemas;
use super::{Dialect, custom, root};
use crate::catalog::Served;
use crate::http::media::Media;
use crate::subresources;
use crate::verbs::patch;

const WRITE: &str = "dryRun fieldManager fieldValidation";
const SELECT: &str = "continue fieldSelector labelSelector limit:integer resourceVersion resourceVersionMatch";
const WATCH: &str = "allowWatchBookmarks:boolean sendInitialEvents:boolean timeoutSeconds:integer watch:boolean";
const DELETE: &str = "dryRun gracePeriodSeconds:integer orphanDependents:boolean propagationPolicy";

/// One path of one resource.
struct Route<'a> {
    path: String,
    verbs: Vec<&'static str>,
    /// The group, version and kind of what it takes and gives.
    kind: [&'a str; 3],
    /// How its operations' ids end.
    suffix: String,
}

pub fn describe(served: &Served, schemas: &mut Schemas) -> Vec<(String, Value)> {
    let resource = &served.resource;
    let scope = if resource.namespaced { "/namespaces/{namespace}" } else { "" };
    let collection = format!("/{}{scope}/{}", root(served), resource.plural);
    let kind = [&*resource.group, &resource.version, &resource.kind];
    let suffix = format!("{}{}", if resource.namespaced { "Namespaced" } else { "" }, resource.kind);
    let route = |path: String, wanted: &[Verb], suffix: &str| {
        let verbs = wanted.iter().filter(|verb| resource.verbs.contains(verb)).map(|verb| verb.name()).collect();
        Route { path, verbs, kind, suffix: suffix.into() }
    };

    let mut routes = vec![
        route(collection.clone(), &[Verb::List, Verb::Create, Verb::DeleteCollection], &suffix),
        route(format!("{collection}/{{name}}"), &[Verb::Get, Verb::Update, Verb::Patch, Verb::Delete], &suffix),
    ];
    if resource.namespaced {
        let path = format!("/{}/{}", root(served), resource.plural);
        routes.push(route(path, &[Verb::List], &format!("{}ForAllNamespaces", resource.kind)));
    }
    let has_objects =
        |own: &&Subresource| !matches!(own, Subresource::Log | Subresource::Proxy | Subresource::Stream(_));
    for own in resource.subresources.iter().filter(has_objects).map(|&own| subresources::describe(resource, own)) {
        let (group, version) = own.group_version.unwrap_or((kind[0], kind[1]));
        let (path, suffix) = (format!("{collection}/{{name}}/{}", own.name), suffix.clone() + &capitalized(own.name));
        routes.push(Route { path, verbs: own.verbs.into(), kind: [group, version, own.kind], suffix });
    }
    routes.retain(|route| !route.verbs.is_empty());
    let custom = custom::publish(served, schemas);
    routes.iter().map(|route| (route.path.clone(), item(served, route, custom.as_ref(), schemas))).collect()
}

/// `custom` refers to a custom kind and its list.
fn item(served: &Served, route: &Route, custom: Option<&[Value; 2]>, schemas: &mut Schemas) -> Value {
    let dialect = schemas.dialect;
    let [group, version, kind] = route.kind;
    let api_version = [group, version].join("/");
    let mut named = |kind: &str| schema::builtin(api_version.trim_start_matches('/'), kind).map(|ty| schemas.refer(ty));
    let [object, list] = match custom.filter(|_| group == served.resource.group) {
        Some(own) => own.clone().map(Some),
        None => [named(kind), route.verbs.contains(&"list").then(|| named(&format!("{kind}List"))).flatten()],
    };
    let deletes = route.verbs.iter().any(|verb| verb.starts_with("delete"));
    let [options, status] = ["DeleteOptions", "Status"].map(|kind| deletes.then(|| named(kind)).flatten());
    let media = &Media::NAMES[..if served.is_in_table { 3 } else { 2 }];
    let in_path = ["name", "namespace"].into_iter().filter(|name| route.path.contains(&format!("{{{name}}}")));
    let mut item = json!({"parameters": in_path.map(|name| parameter(dialect, "path", name)).collect::<Value>()});
    let group_id: String = served.resource.group.trim_end_matches(".k8s.io").split('.').map(capitalized).collect();
    let group_id = if group_id.is_empty() { "Core" } else { &group_id };

    for &verb in &route.verbs {
        let [object, list, options, status] = [&object, &list, &options, &status].map(Option::as_ref);
        let (method, action, id, parameters, takes, gives) = match verb {
            "get" => ("get", "get", "read", vec![], None, object),
            "list" => ("get", "list", "list", vec![SELECT, WATCH], None, list),
            "create" => ("post", "post", "create", vec![WRITE], object, object),
            "update" => ("put", "put", "replace", vec![WRITE], object, object),
            "patch" => ("patch", "patch", "patch", vec![WRITE, "force:boolean"], None, object),
            "delete" => ("delete", "delete", "delete", vec![DELETE], options, status),
            _ => ("delete", verb, "deleteCollection", vec![SELECT, DELETE], options, status),
        };
        let parameters = parameters.iter().flat_map(|names| names.split(' '));
        let mut parameters: Vec<_> = parameters.map(|name| parameter(dialect, "query", name)).collect();
        let mut operation = json!({
            "operationId": format!("{id}{group_id}{}{}", capitalized(&served.resource.version), route.suffix),
            "x-kubernetes-action": action,
            "x-kubernetes-group-version-kind": {"group": group, "version": version, "kind": kind},
        });
        let (takes, consumes) = match verb {
            "patch" => (Some(json!({"type": "object"})), patch::media_types(served)),
            _ => (takes.cloned(), media),
        };
        let gives = gives.cloned().unwrap_or(json!({}));
        let content = |media: &[&str], schema: &Value| {
            media.iter().map(|&name| (name, json!({"schema": schema}))).collect::<Value>()
        };
        let code = if verb == "create" { "201" } else { "200" };
        if dialect == Dialect::V2 {
            (operation["consumes"], operation["produces"]) = (consumes.into(), media.into());
            operation["responses"][code] = json!({"description": "OK", "schema": gives});
            parameters.extend(takes.map(|schema| json!({"name": "body", "in": "body", "schema": schema})));
        } else {
            operation["responses"][code] = json!({"description": "OK", "content": content(media, &gives)});
            if let Some(schema) = takes {
                operation["requestBody"]["content"] = content(consumes, &schema);
            }
        }
        operation["parameters"] = parameters.into();
        item[method] = operation;
    }
    item
}

/// `name` is followed by a colon and a type, unless it is a string.
fn parameter(dialect: Dialect, place: &str, name: &str) -> Value {
    let (name, kind) = name.split_once(':').unwrap_or((name, "string"));
    let mut parameter = json!({"name": name, "in": place, "required": place == "path"});
    match dialect {
        Dialect::V2 => parameter["type"] = kind.into(),
        Dialect::V3 => parameter["schema"] = json!({"type": kind}),
    }
    parameter
}

fn capitalized(word: &str) -> String {
    word.chars().take(1).flat_map(char::to_uppercase).chain(word.chars().skip(1)).collect()
}
