//! What makes a schema structural: each field has a type, and `allOf` and its like only validate.

use serde_json::{Value, json};

use super::keywords::{EMBEDDED, PRESERVE, must_be};
use crate::{Problem, check::Check, custom::node::Patterns, value::Read};

const INT_OR_STRING: &str = "x-kubernetes-int-or-string";

pub(super) fn check(root: Check, patterns: &Patterns) {
    if patterns.are_too_large() {
        let most = Patterns::MAX_STATES;
        root.fail(Problem::Forbidden, format_args!("its patterns are too large: together they may have {most} states"));
    }
    field(root, patterns, true);
    root.at("additionalProperties").forbidden("must not be used at the root");
    root.at("type").when(root["type"] != "object").unwanted("must be object at the root");

    let metadata = root.at("properties").key("metadata");
    let is_implied = metadata.members("").all(|(keyword, value)| match &**keyword {
        "properties" => value.members("").all(|(name, _)| name == "name" || name == "generateName"),
        keyword => matches!(keyword, "type" | "default" | "example" | "externalDocs"),
    });
    metadata.forbidden_if(!is_implied, "must not specify anything other than name and generateName");
    alternatives(root).for_each(|nested| is_declared(nested, root));
}

/// The schemas in `allOf`, `anyOf`, `oneOf` and `not`.
fn alternatives(schema: Check) -> impl Iterator<Item = Check> {
    let lists = ["allOf", "anyOf", "oneOf"].into_iter().filter(move |keyword| schema.has(keyword));
    lists.flat_map(move |keyword| schema.at(keyword).items()).chain(schema.has("not").then(|| schema.at("not")))
}

fn field(schema: Check, patterns: &Patterns, is_root: bool) {
    let (sort, is_embedded, preserves) = (schema.at("type"), schema.flag(EMBEDDED), schema.flag(PRESERVE));
    if schema["items"].is_object() {
        field(schema.at("items"), patterns, false);
    } else if *sort == "array" {
        schema.at("items").fail(Problem::Required, "must be specified");
    }
    if schema.has("properties") {
        schema.at("properties").entries().for_each(|(_, property)| field(property, patterns, false));
    }
    if schema["additionalProperties"].is_object() {
        field(schema.at("additionalProperties"), patterns, false);
    }
    limits(schema, patterns, true, true);

    if schema.flag(INT_OR_STRING) {
        for keyword in [PRESERVE, EMBEDDED] {
            schema.at(keyword).unwanted("must be false if x-kubernetes-int-or-string is true");
        }
    }
    if is_embedded {
        must_be(sort, "object", "if x-kubernetes-embedded-resource is true");
        schema.at("additionalProperties").forbidden("must not be used if x-kubernetes-embedded-resource is set");
        let detail = "must not be empty in an embedded resource that does not preserve unknown fields";
        schema.at("properties").required_if(!preserves && !schema.has("properties"), detail);
    } else {
        sort.required_if(!sort.is_set() && !preserves && !schema.flag(INT_OR_STRING), "must not be empty");
    }
    if is_embedded || is_root {
        for (name, wanted) in [("apiVersion", "string"), ("kind", "string"), ("metadata", "object")] {
            let property = schema.at("properties").key(name);
            if property.is_set() && property["type"] != wanted {
                property.at("type").invalid(format_args!("must be {wanted}"));
            }
        }
    }
}

/// Checks the keywords that validate. An `anyOf` may spell out "integer or string" in a field, or in its first `allOf`.
fn limits(schema: Check, patterns: &Patterns, may_spell: bool, is_field: bool) {
    if let Some(why) = schema["pattern"].as_str().and_then(|text| patterns.fault(text)) {
        schema.at("pattern").invalid(format_args!("must be a valid regular expression, but isn't: {why}"));
    }
    let spells = |list: &Value| list.is_array() && *list == json!([{"type": "integer"}, {"type": "string"}]);
    for each in alternatives(schema) {
        let is_in = |list: &Value, index: usize| std::ptr::eq(each.value, &list[index]);
        if !(may_spell && (is_in(&schema["anyOf"], 0) || is_in(&schema["anyOf"], 1)) && spells(&schema["anyOf"])) {
            nested(each, patterns, is_field && is_in(&schema["allOf"], 0));
        }
    }
}

fn nested(schema: Check, patterns: &Patterns, may_spell: bool) {
    limits(schema, patterns, may_spell, false);
    for (keyword, value) in schema.value.members("") {
        let here = schema.at(keyword);
        match &**keyword {
            "items" => nested(here, patterns, false),
            "properties" => {
                here.entries().for_each(|(_, property)| nested(property, patterns, false));
                here.key("metadata").forbidden("must not be specified in a nested context");
            }
            "additionalProperties" if value == false => {}
            "type" | "additionalProperties" | "default" | "title" | "description" | "nullable" => {
                here.forbidden("must be undefined to be structural");
            }
            _ => _ = here.forbidden_if(keyword.starts_with("x-kubernetes-"), "must be undefined to be structural"),
        }
    }
}

/// What an alternative of the root speaks of must be declared outside it too.
fn is_declared<'a>(nested: Check<'a>, declared: Check<'a>) {
    if !declared.is_set() {
        declared.fail(Problem::Required, format_args!("because it is defined in {}", nested.path()));
        return;
    }
    alternatives(nested).for_each(|each| is_declared(each, declared));
    nested.at("items").then(|items| is_declared(items, declared.at("items")));
    for (name, property) in nested.at("properties").entries() {
        is_declared(property, declared.at("properties").key(name));
    }
}
