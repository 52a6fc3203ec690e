//! A version's `openAPIV3Schema` as a tree, without its descriptions.

use std::{collections::BTreeMap, sync::Arc};

use coracle_api::{
    json,
    schema::{self, ListType, Type, TypeId},
};
use coracle_cel::Pattern;
use serde_json::Value;

use super::{Format, rules, types};
use crate::value::Read;

/// The fields that a resource has whether its schema names them or not.
pub(crate) const RESOURCE_FIELDS: [&str; 3] = ["kind", "apiVersion", "metadata"];

pub(crate) struct Schema {
    pub root: Node,
    types: schema::Schema,
    pub patterns: Patterns,
}

impl Schema {
    /// Takes any JSON. What is not sound in it is left out.
    pub fn new(json: &Value) -> Self {
        let mut patterns = Patterns::default();
        let mut root = Node { is_resource: true, ..Node::read(json, &mut patterns) };
        let types = types::build(&mut root);
        prune_defaults(&mut root, &types);
        Self { root, types, patterns }
    }

    /// The type of a node that is not within [`Limits`].
    pub fn type_of(&self, node: &Node) -> Option<Type<'_>> {
        node.ty.map(|id| self.types.get(id))
    }
}

/// A schema's `type`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Sort {
    Any,
    Array,
    Boolean,
    Integer,
    /// `x-kubernetes-int-or-string`
    IntOrString,
    Number,
    Object,
    String,
}

pub(crate) struct Node {
    pub sort: Sort,
    /// As written, whether it is known or not.
    pub format: Box<str>,
    pub nullable: bool,
    pub default: Option<Box<Value>>,
    /// In the order of their names.
    pub properties: Box<[(Box<str>, Node)]>,
    /// The indexes of the properties that have a default.
    pub defaulted: Box<[usize]>,
    /// `additionalProperties`, if that is a schema.
    pub additional: Option<Box<Node>>,
    /// `additionalProperties`, if that is a boolean.
    pub allows_additional: Option<bool>,
    pub items: Option<Box<Node>>,
    pub list_type: ListType,
    pub list_keys: Box<[Box<str>]>,
    /// `x-kubernetes-map-type: atomic`
    pub is_atomic: bool,
    pub preserves_unknown: bool,
    /// Whether it is the root, or has `x-kubernetes-embedded-resource`.
    pub is_resource: bool,
    /// `x-kubernetes-validations`, as written.
    pub validations: Box<[Value]>,
    /// Present if there are rules here or below.
    pub rules: Option<Box<rules::Cache>>,
    limits: Option<Box<Limits>>,
    pub(super) ty: Option<TypeId>,
}

/// The keywords that only validate.
pub(crate) struct Limits {
    pub format: Option<Format>,
    /// `enum`, and the [`weight`] of all its values.
    pub choices: (Vec<Value>, usize),
    pub required: Vec<String>,
    /// Each with whether it is exclusive.
    pub minimum: Option<(f64, bool)>,
    pub maximum: Option<(f64, bool)>,
    pub multiple_of: Option<f64>,
    pub length: Bounds,
    pub items: Bounds,
    pub properties: Bounds,
    pub pattern: Option<(Arc<str>, Arc<Pattern>)>,
    pub all_of: Vec<Node>,
    pub any_of: Vec<Node>,
    pub one_of: Vec<Node>,
    pub not: Option<Box<Node>>,
}

#[derive(Clone, Copy)]
pub(crate) struct Bounds {
    pub min: Option<i64>,
    pub max: Option<i64>,
}

/// A schema's patterns, each once: it tends to repeat a few many times.
#[derive(Default)]
pub(crate) struct Patterns {
    by_text: BTreeMap<Arc<str>, Result<Arc<Pattern>, String>>,
    states: u64,
}

impl Patterns {
    /// Bounds the memory that they take once compiled.
    pub const MAX_STATES: u64 = 2_000_000;

    fn add(&mut self, text: &str) -> Option<(Arc<str>, Arc<Pattern>)> {
        if !self.by_text.contains_key(text) && !self.are_too_large() {
            let text = Arc::from(text);
            let pattern = Pattern::new(&text).map(Arc::new);
            // Even the smallest takes room, and one that is refused may have taken long.
            self.states += pattern.as_ref().map_or(Self::MAX_STATES / 100, |pattern| pattern.states + 100);
            self.by_text.insert(text, pattern);
        }
        let (text, pattern) = self.by_text.get_key_value(text)?;
        Some((text.clone(), pattern.as_ref().ok()?.clone()))
    }

    pub fn are_too_large(&self) -> bool {
        self.states > Self::MAX_STATES
    }

    pub fn fault(&self, text: &str) -> Option<&String> {
        self.by_text.get(text)?.as_ref().err()
    }
}

static NO_LIMITS: Limits = Limits::NONE;
/// Stands for the schema of what no schema describes.
pub(crate) static UNDESCRIBED: std::sync::LazyLock<Node> =
    std::sync::LazyLock::new(|| Node::read(&Value::Null, &mut Patterns::default()));

impl Limits {
    const NONE: Self = Self {
        format: None,
        choices: (Vec::new(), 0),
        required: Vec::new(),
        minimum: None,
        maximum: None,
        multiple_of: None,
        length: Bounds { min: None, max: None },
        items: Bounds { min: None, max: None },
        properties: Bounds { min: None, max: None },
        pattern: None,
        all_of: Vec::new(),
        any_of: Vec::new(),
        one_of: Vec::new(),
        not: None,
    };

    fn read(json: &Value, patterns: &mut Patterns) -> Option<Box<Self>> {
        let mut found = None;
        for (keyword, value) in json.as_object()? {
            if matches!(&**keyword, "type" | "description" | "properties" | "items" | "default") {
                continue;
            }
            let mut nodes = || value.list("").iter().map(|json| Node::read(json, patterns)).collect();
            let is_new = found.is_none();
            let limits = found.get_or_insert_with(|| Box::new(Self::NONE));
            match &**keyword {
                "format" => limits.format = super::format(value.text("")),
                "enum" => limits.choices = (value.list("").to_vec(), weight(value)),
                "required" => limits.required = value.texts("").map(str::to_owned).collect(),
                "minimum" => limits.minimum = value.as_f64().map(|bound| (bound, json.flag("exclusiveMinimum"))),
                "maximum" => limits.maximum = value.as_f64().map(|bound| (bound, json.flag("exclusiveMaximum"))),
                "multipleOf" => limits.multiple_of = value.as_f64(),
                "minLength" => limits.length.min = value.as_i64(),
                "maxLength" => limits.length.max = value.as_i64(),
                "minItems" => limits.items.min = value.as_i64(),
                "maxItems" => limits.items.max = value.as_i64(),
                "minProperties" => limits.properties.min = value.as_i64(),
                "maxProperties" => limits.properties.max = value.as_i64(),
                "allOf" => limits.all_of = nodes(),
                "anyOf" => limits.any_of = nodes(),
                "oneOf" => limits.one_of = nodes(),
                "not" => limits.not = Some(Box::new(Node::read(value, patterns))),
                "pattern" => limits.pattern = patterns.add(value.text("")),
                _ if is_new => found = None,
                _ => {}
            }
        }
        found
    }
}

impl Node {
    fn read(json: &Value, patterns: &mut Patterns) -> Self {
        let properties = json["properties"].as_object().into_iter().flatten();
        let mut properties: Box<[(Box<str>, _)]> =
            properties.map(|(name, json)| (name.as_str().into(), Self::read(json, patterns))).collect();
        properties.sort_by(|(a, _), (b, _)| a.cmp(b));
        let mut inner = |keyword| {
            json.get(keyword).filter(|json| json.is_object()).map(|json| Box::new(Self::read(json, patterns)))
        };
        let (additional, items) = (inner("additionalProperties"), inner("items"));
        let validations = json.list("x-kubernetes-validations");
        let mut below =
            additional.iter().chain(&items).map(|node| &**node).chain(properties.iter().map(|(_, node)| node));
        Self {
            rules: (!validations.is_empty() || below.any(|node| node.rules.is_some())).then(Box::default),
            sort: match json.text("type") {
                _ if json.flag("x-kubernetes-int-or-string") => Sort::IntOrString,
                "array" => Sort::Array,
                "boolean" => Sort::Boolean,
                "integer" => Sort::Integer,
                "number" => Sort::Number,
                "object" => Sort::Object,
                "string" => Sort::String,
                _ => Sort::Any,
            },
            format: json.text("format").into(),
            nullable: json.flag("nullable"),
            default: json.get("default").filter(|default| !default.is_null()).cloned().map(Box::new),
            defaulted: (0..properties.len()).filter(|&index| properties[index].1.default.is_some()).collect(),
            properties,
            additional,
            allows_additional: json["additionalProperties"].as_bool(),
            items,
            list_type: match json.text("x-kubernetes-list-type") {
                "map" => ListType::Map,
                "set" => ListType::Set,
                _ => ListType::Atomic,
            },
            list_keys: json.texts("x-kubernetes-list-map-keys").map(Box::from).collect(),
            is_atomic: json["x-kubernetes-map-type"] == "atomic",
            preserves_unknown: json.flag("x-kubernetes-preserve-unknown-fields"),
            is_resource: json.flag("x-kubernetes-embedded-resource"),
            validations: validations.into(),
            limits: Limits::read(json, patterns),
            ty: None,
        }
    }

    pub fn limits(&self) -> &Limits {
        self.limits.as_deref().unwrap_or(&NO_LIMITS)
    }

    pub fn property(&self, name: &str) -> Option<&Self> {
        let index = self.properties.binary_search_by(|(own, _)| (**own).cmp(name)).ok()?;
        Some(&self.properties[index].1)
    }

    /// The schema of a property, or of a map's value.
    pub fn member(&self, name: &str) -> Option<&Self> {
        self.property(name).or(self.additional.as_deref())
    }
}

/// Gives defaults the form that objects have, so that what is added to an object stays in it.
fn prune_defaults(node: &mut Node, types: &schema::Schema) {
    if let (Some(default), Some(ty)) = (&mut node.default, node.ty) {
        // What is wrong with a default is for the definition's validation to tell.
        _ = json::normalize(types.get(ty), default);
    }
    let inner = node.items.iter_mut().chain(&mut node.additional).map(|node| &mut **node);
    inner.chain(node.properties.iter_mut().map(|(_, node)| node)).for_each(|node| prune_defaults(node, types));
}

/// About the length of a value as JSON, and never more.
pub(crate) fn weight(value: &Value) -> usize {
    match value {
        Value::String(text) => text.len() + 2,
        Value::Array(items) => items.iter().map(|item| weight(item) + 1).sum::<usize>() + 1,
        Value::Object(members) => members.iter().map(|(name, value)| name.len() + 4 + weight(value)).sum::<usize>() + 1,
        _ => 1,
    }
}
