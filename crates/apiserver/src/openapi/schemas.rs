//! The schema table as OpenAPI schemas.

use std::sync::Arc;

use coracle_api::schema::{self, Field, ListType, Shape, Type};
use serde_json::{Map, Value, json};

use super::{Dialect, descriptions};
use crate::catalog::Served;

/// Collects the definitions that a document refers to.
pub struct Schemas {
    pub dialect: Dialect,
    descriptions: Map<String, Value>,
    definitions: Map<String, Value>,
}

impl Schemas {
    pub fn new(dialect: Dialect, resources: &[Arc<Served>]) -> Self {
        let kinds: Vec<_> = resources.iter().map(|served| (&*served.api_version, &*served.resource.kind)).collect();
        Self { dialect, descriptions: descriptions::of(&kinds), definitions: Map::new() }
    }

    pub fn finish(mut self) -> Value {
        for (api_version, kind, ty) in schema::kinds() {
            if let Some(definition) = ty.name().and_then(|name| self.definitions.get_mut(name)) {
                let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
                let named = json!({"group": group, "version": version, "kind": kind});
                match &mut definition["x-kubernetes-group-version-kind"] {
                    Value::Array(names) => names.push(named),
                    none => *none = json!([named]),
                }
            }
        }
        self.definitions.into()
    }

    /// A reference to the type's definition if it has one, and otherwise the type itself.
    pub fn refer(&mut self, ty: Type) -> Value {
        let Some(name) = ty.name() else { return self.spell(ty) };
        if !self.definitions.contains_key(name) {
            // Entered first, because a type may contain itself.
            self.definitions.insert(name.into(), Value::Null);
            let mut definition = self.spell(ty);
            self.describe(&mut definition, name, None);
            self.definitions.insert(name.into(), definition);
        }
        self.reference(name)
    }

    /// Adds a definition that is not in the table, and refers to it.
    pub fn define(&mut self, name: &str, definition: Value) -> Value {
        self.definitions.entry(name).or_insert(definition);
        self.reference(name)
    }

    fn reference(&self, name: &str) -> Value {
        let folder = if self.dialect == Dialect::V2 { "definitions" } else { "components/schemas" };
        json!({"$ref": format!("#/{folder}/{name}")})
    }

    fn spell(&mut self, ty: Type) -> Value {
        let is_v3 = self.dialect == Dialect::V3;
        let mut schema = match ty.shape() {
            Shape::Bool => json!({"type": "boolean"}),
            Shape::Int32 => json!({"type": "integer", "format": "int32"}),
            Shape::Int64 => json!({"type": "integer", "format": "int64"}),
            Shape::Float => json!({"type": "number", "format": "double"}),
            Shape::Bytes => json!({"type": "string", "format": "byte"}),
            Shape::Time | Shape::MicroTime => json!({"type": "string", "format": "date-time"}),
            Shape::Quantity if is_v3 => json!({"oneOf": [{"type": "string"}, {"type": "number"}]}),
            Shape::IntOrString if is_v3 => {
                json!({"format": "int-or-string", "oneOf": [{"type": "integer"}, {"type": "string"}]})
            }
            Shape::IntOrString => json!({"type": "string", "format": "int-or-string"}),
            Shape::String | Shape::Quantity => json!({"type": "string"}),
            Shape::List => json!({"type": "array"}),
            // The other types that hold any JSON are said to be objects, but a default or an example may be anything.
            Shape::Any if ty.name().is_some_and(|name| name.ends_with(".JSON")) => return json!({}),
            Shape::Map | Shape::Struct | Shape::Any => json!({"type": "object"}),
            Shape::Union => return json!({}),
        };
        if let Some(element) = ty.element() {
            schema[if ty.shape() == Shape::List { "items" } else { "additionalProperties" }] = self.refer(element);
        }
        for field in ty.fields() {
            schema["properties"][field.name()] = self.property(ty, field);
        }
        let lists: [(&str, Vec<&str>); 3] = [
            ("required", ty.fields().filter(|field| field.is_required()).map(Field::name).collect()),
            ("enum", ty.enum_values().collect()),
            ("x-kubernetes-list-map-keys", ty.list_keys().collect()),
        ];
        for (name, words) in lists.into_iter().filter(|(_, words)| !words.is_empty()) {
            schema[name] = words.into();
        }
        let list_type = ty.list_type().map(|list_type| match list_type {
            ListType::Atomic => "atomic",
            ListType::Set => "set",
            ListType::Map => "map",
        });
        annotate(&mut schema, [("list-type", list_type), ("map-type", ty.is_atomic().then_some("atomic"))]);
        schema
    }

    pub fn property(&mut self, parent: Type, field: Field) -> Value {
        let mut schema = self.refer(field.ty());
        if self.dialect == Dialect::V3 {
            // Version 3.0 ignores whatever stands beside a reference.
            if schema.get("$ref").is_some() {
                schema = json!({"allOf": [schema]});
            }
            if let Some(default) = field.default() {
                schema["default"] = default;
            }
        }
        self.describe(&mut schema, parent.name().unwrap_or_default(), Some(field.name()));
        let facts = [("patch-strategy", field.patch_strategy()), ("patch-merge-key", field.merge_key())];
        annotate(&mut schema, facts.into_iter().chain([("map-type", field.map_type())]));
        schema
    }

    fn describe(&self, schema: &mut Value, definition: &str, field: Option<&str>) {
        let source =
            self.descriptions.get(definition).map(|source| field.map_or(source, |field| &source["properties"][field]));
        if let Some(text) = source.and_then(|source| source.get("description")) {
            schema["description"] = text.clone();
        }
    }
}

fn annotate<'a>(schema: &mut Value, facts: impl IntoIterator<Item = (&'a str, Option<&'a str>)>) {
    for (name, fact) in facts {
        if let Some(fact) = fact {
            schema[format!("x-kubernetes-{name}")] = fact.into();
        }
    }
}
