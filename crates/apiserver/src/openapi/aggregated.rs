//! Adds what an aggregated API says of itself to the OpenAPI v2 document.

use std::collections::BTreeMap;

use coracle_kinds::{Edit, Read};
use serde_json::Value;

/// Takes the paths below `root`, and the definitions that they lead to and `document` lacks. Nothing is taken if any of that
/// is unsound, since clients would then read none of ours.
pub fn merge(document: &mut Value, root: &str, theirs: &[u8]) {
    let Ok(mut theirs) = serde_json::from_slice::<Value>(theirs) else { return };
    // Each server names its shared parameters in its own way.
    let shared = theirs.take_at("parameters");
    for lists in ["paths.*.parameters.*", "paths.*.*.parameters.*"] {
        theirs.each(lists, &mut |parameter| {
            if let Some(found) = parameter.text("$ref").strip_prefix("#/parameters/").and_then(|it| shared.get(it)) {
                *parameter = found.clone();
            }
        });
    }
    let is_below =
        |path: &str| path.strip_prefix('/').and_then(|it| it.strip_prefix(root)?.strip_prefix('/')).is_some();
    let paths = Vec::from_iter(theirs.members("paths").filter(|(path, _)| is_below(path)));
    let (mut unread, mut needed) = (Vec::from_iter(paths.iter().map(|(_, item)| *item)), BTreeMap::new());
    while let Some(value) = unread.pop() {
        unread.extend(value.members("").map(|(_, member)| member).chain(value.list("")));
        let Some(target) = value["$ref"].as_str() else { continue };
        let Some(name) = target.strip_prefix("#/definitions/") else { return };
        let definition = &theirs["definitions"][name];
        if document["definitions"].get(name).is_none() && needed.insert(name, definition).is_none() {
            unread.push(definition);
        }
    }
    if needed.values().all(|definition| is_sound(definition)) {
        paths.into_iter().for_each(|(path, item)| document["paths"][path] = item.clone());
        needed.into_iter().for_each(|(name, definition)| document["definitions"][name] = definition.clone());
    }
}

/// By what kubectl insists on.
fn is_sound(schema: &Value) -> bool {
    let is_typed = match &schema["type"] {
        Value::String(name) if name == "array" => is_sound(&schema["items"]),
        Value::String(name) => ["object", "string", "number", "integer", "boolean"].contains(&&**name),
        other => other.is_null(),
    };
    let values = schema.get("additionalProperties").filter(|values| values.is_object());
    schema.is_object() && is_typed && schema.members("properties").map(|(_, inner)| inner).chain(values).all(is_sound)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_what_is_needed_is_taken_and_only_if_it_is_sound() {
        let taken = |thing: Value| {
            let paths = json!({"/apis/a/v1/things": {"get": {"responses": {"200": {"$ref": "#/definitions/Thing"}}}}});
            let theirs = json!({"paths": paths, "definitions": {"Thing": thing, "Unused": {"type": "array"}}});
            let mut document = json!({"paths": {}, "definitions": {"Ours": {}}});
            merge(&mut document, "apis/a/v1", theirs.to_string().as_bytes());
            Vec::from_iter(document.members("definitions").map(|(name, _)| name.clone())).join(" ")
        };
        assert_eq!(taken(json!({"properties": {"a": {"$ref": "#/definitions/Ours"}}})), "Ours Thing");
        for unsound in
            [json!({"type": "array"}), json!({"type": "odd"}), json!({"$ref": "#/definitions/None"}), json!(5)]
        {
            assert_eq!(taken(unsound), "Ours");
        }
    }
}
