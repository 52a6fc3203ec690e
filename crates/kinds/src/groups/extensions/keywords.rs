//! Which keywords a schema may use, and how Kubernetes' own must agree with the rest.

use std::collections::BTreeSet;

use coracle_api::excerpt;
use serde_json::Value;

use crate::{
    Problem,
    check::Check,
    custom::{
        format,
        node::{RESOURCE_FIELDS, weight},
    },
    value::Read,
};

pub(super) const EMBEDDED: &str = "x-kubernetes-embedded-resource";
pub(super) const PRESERVE: &str = "x-kubernetes-preserve-unknown-fields";
const LIST_TYPE: &str = "x-kubernetes-list-type";
const LIST_KEYS: &str = "x-kubernetes-list-map-keys";
const MAP_TYPE: &str = "x-kubernetes-map-type";

/// The names and defaults of a list's keys together. Apply spells them out for every item.
const MAX_KEY_BYTES: usize = 512;

#[derive(Clone, Copy, Default)]
struct Context {
    is_root: bool,
    /// Within the `apiVersion`, `kind` or `metadata` of a resource.
    is_in_meta: bool,
    /// Why there may be no default here.
    no_defaults: Option<&'static str>,
}

/// Returns a keyword whose use leaves the schema without a structure to check, if there is one.
pub(super) fn check<'a>(root: Check<'a>) -> Option<&'a str> {
    let mut unsupported = None;
    visit(root, Context { is_root: true, ..Context::default() }, &mut unsupported);
    unsupported
}

fn visit<'a>(schema: Check<'a>, context: Context, unsupported: &mut Option<&'a str>) {
    let inner = Context { is_root: false, ..context };
    for (keyword, value) in schema.value.members("").filter(|(keyword, _)| *keyword != "description") {
        let here = schema.at(keyword);
        match &**keyword {
            "type" => {
                here.one_of(&["array", "boolean", "integer", "number", "object", "string"]);
                here.forbidden_if(value == "null", "type cannot be set to null, use nullable as an alternative");
            }
            "format" if schema["type"] == "string" && value != here.old && format(here.str()).is_none() => {
                here.unplaced().warn(&format!("unrecognized format {:?}", excerpt(here.str())));
            }
            "default" => _ = context.no_defaults.map(|why| here.forbidden(why)),
            "uniqueItems" => _ = here.forbidden("cannot be true: use x-kubernetes-list-type"),
            "$schema" => *unsupported = Some(keyword),
            "id" | "$ref" | "additionalItems" | "patternProperties" | "definitions" | "dependencies" => {
                here.forbidden(&format!("{keyword} is not supported"));
                *unsupported = Some(keyword);
            }
            "items" if !value.list("").is_empty() => {
                here.forbidden("items must be a schema object and not an array");
                *unsupported = Some("items as an array");
                here.each(|item| visit(item, inner, unsupported));
            }
            "items" | "not" => visit(here, inner, unsupported),
            "allOf" | "anyOf" | "oneOf" => _ = here.each(|each| visit(each, inner, unsupported)),
            "properties" => {
                for (name, property) in here.entries() {
                    let is_meta = RESOURCE_FIELDS.contains(&name) && (context.is_root || schema.flag(EMBEDDED));
                    let why = (is_meta && context.is_root)
                        .then_some("must not be set in top-level apiVersion, kind or metadata");
                    let context = Context {
                        is_in_meta: inner.is_in_meta || is_meta,
                        no_defaults: why.or(inner.no_defaults),
                        ..inner
                    };
                    visit(property, context, unsupported);
                }
            }
            "additionalProperties" => {
                here.forbidden_if(
                    schema.has("properties") && value != true,
                    "additionalProperties and properties are mutual exclusive",
                );
                let why = inner
                    .is_in_meta
                    .then_some("must not be set inside additionalProperties applying to object metadata");
                visit(here, Context { no_defaults: why.or(inner.no_defaults), ..inner }, unsupported);
            }
            PRESERVE if value == false => {
                here.invalid("must be true or undefined");
                *unsupported = Some(keyword);
            }
            EMBEDDED => _ = here.forbidden_if(context.is_in_meta, "must not be used inside of resource meta"),
            MAP_TYPE => {
                must_be(schema.at("type"), "object", "if x-kubernetes-map-type is specified");
                here.one_of(&["atomic", "granular"]);
            }
            LIST_TYPE => list(schema),
            LIST_KEYS => must_be(schema.at(LIST_TYPE), "map", "if x-kubernetes-list-map-keys is non-empty"),
            _ => {}
        }
    }
}

pub(super) fn must_be(keyword: Check, wanted: &str, when: &str) {
    if *keyword != wanted {
        let problem = if keyword.is_set() { Problem::Invalid } else { Problem::Required };
        keyword.fail(problem, format_args!("must be {wanted} {when}"));
    }
}

fn list(schema: Check) {
    let (list_type, items) = (schema.at(LIST_TYPE).one_of(&["atomic", "set", "map"]).str(), schema.at("items"));
    must_be(schema.at("type"), "array", "if x-kubernetes-list-type is specified");
    if matches!(list_type, "set" | "map") {
        items.at("nullable").forbidden(&format!("cannot be nullable when x-kubernetes-list-type is {list_type}"));
    }
    if list_type == "set" && schema["type"] == "array" {
        let detail = "must be atomic as item of a list with x-kubernetes-list-type=set";
        items.at(LIST_TYPE).when(items["type"] == "array" && items[LIST_TYPE] != "atomic").unwanted(detail);
        items.at(MAP_TYPE).invalid_if(items["type"] == "object" && items[MAP_TYPE] != "atomic", detail);
    }
    if list_type == "map" {
        let keys = schema.at(LIST_KEYS);
        keys.required_if(keys.is_empty(), "must not be empty if x-kubernetes-list-type is map");
        items.required_if(!items.is_set(), "must have a schema if x-kubernetes-list-type is map");
        items.invalid_if(items.is_array(), "must only have a single schema if x-kubernetes-list-type is map");
        if items.is_object() {
            keyed_items(items, keys);
        }
    }
}

fn keyed_items<'a>(items: Check<'a>, keys: Check<'a>) {
    let is_object = items["type"] == "object";
    items.at("type").invalid_if(!is_object, "must be object if parent array's x-kubernetes-list-type is map");
    let (required, mut seen, mut bytes) = (items.value.texts("required").collect::<BTreeSet<_>>(), BTreeSet::new(), 0);
    for name in keys.value.texts("") {
        let key = items.at("properties").key(name);
        if !seen.insert(name) {
            keys.invalid_if(is_object, "must not contain duplicate entries");
        } else if key.is_set() {
            let is_scalar = !matches!(key.value.text("type"), "array" | "object");
            key.at("type").invalid_if(is_object && !is_scalar, "must be a scalar type, as this is a key of its list");
            key.at("default").required_if(
                !key.has("default") && !required.contains(name),
                "a key of a list must have a default or be required",
            );
            key.at("nullable").forbidden("a key of a list cannot be nullable");
            bytes += name.len() + 4 + key.get("default").map_or(0, |default: &Value| weight(default));
        } else {
            keys.invalid_if(is_object, "entries must all be names of item properties");
        }
    }
    if bytes > MAX_KEY_BYTES {
        keys.fail(Problem::TooLong, format_args!("may not be more than {MAX_KEY_BYTES} bytes, with their defaults"));
    }
}
