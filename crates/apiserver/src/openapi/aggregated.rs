//! Adds what an aggregated API says of itself to the OpenAPI v2 document.

use coracle_kinds::{Edit, Read};
use serde_json::Value;

/// Takes the paths below `root`, and the definitions that `document` lacks. Nothing is taken from a document with a reference
/// that leads nowhere, since clients would then read none of ours.
pub fn merge(document: &mut Value, root: &str, theirs: &[u8]) {
    let Ok(mut theirs) = serde_json::from_slice::<Value>(theirs) else { return };
    // Each server names its shared parameters in its own way.
    let shared = theirs.take_at("parameters");
    for lists in ["paths.*.parameters.*", "paths.*.*.parameters.*"] {
        theirs.each(lists, &mut |parameter| {
            if let Some(name) = parameter.text("$ref").strip_prefix("#/parameters/") {
                *parameter = shared[name].clone();
            }
        });
    }
    if !is_closed(&theirs, &theirs["definitions"]) {
        return;
    }
    let is_below =
        |path: &str| path.strip_prefix('/').and_then(|it| it.strip_prefix(root)?.strip_prefix('/')).is_some();
    for (path, item) in theirs.members("paths").filter(|(path, _)| is_below(path)) {
        document["paths"][path] = item.clone();
    }
    for (name, definition) in theirs.members("definitions") {
        if document["definitions"].get(name).is_none() {
            document["definitions"][name] = definition.clone();
        }
    }
}

fn is_closed(value: &Value, definitions: &Value) -> bool {
    let is_defined = |target: &str| target.strip_prefix("#/definitions/").is_some_and(|it| definitions[it].is_object());
    let mut parts = value.members("").map(|(_, member)| member).chain(value.list(""));
    value["$ref"].as_str().is_none_or(is_defined) && parts.all(|part| is_closed(part, definitions))
}
