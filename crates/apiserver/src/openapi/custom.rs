//! A definition's schema as OpenAPI publishes it.

use coracle_api::schema;
use coracle_kinds::{Edit, Read};
use serde_json::{Value, json};

use super::Dialect;
use super::schemas::Schemas;
use crate::catalog::Served;

const PRESERVES: &str = "x-kubernetes-preserve-unknown-fields";

/// Adds the definitions of a custom kind and of its list, and returns references to both.
pub fn publish(served: &Served, schemas: &mut Schemas) -> Option<[Value; 2]> {
    let resource = &served.resource;
    let mut versions = served.family.as_ref()?.definition.versions.iter();
    let version = versions.find(|version| version.resource.version == resource.version)?;
    let mut object: Value = serde_json::from_slice(&version.schema).ok().filter(Value::is_object)?;
    let common = Common::of("Binding", schemas)?;
    // Old clients would take the three common fields for the only ones.
    if schemas.dialect == Dialect::V2 && object.flag(PRESERVES) {
        object = json!({"type": "object"});
    } else {
        adapt(&mut object, schemas.dialect, &common);
        common.add_to(&mut object);
    }
    let selectable = resource.strategy.selectable_fields();
    let selectable = Vec::from_iter(selectable.iter().map(|path| json!({"fieldPath": path})));

    let define = |schemas: &mut Schemas, kind: &str, mut schema: Value| {
        let group = Vec::from_iter(resource.group.rsplit('.')).join(".");
        let named = json!([{"group": resource.group, "version": resource.version, "kind": kind}]);
        schema["x-kubernetes-group-version-kind"] = named;
        schema.set("x-kubernetes-selectable-fields", (!selectable.is_empty()).then(|| selectable.clone()));
        schemas.define(&format!("{group}.{}.{kind}", resource.version), schema)
    };
    let object = define(schemas, &resource.kind, object);
    let mut list = json!({
        "description": format!("{} is a list of {}", resource.list_kind, resource.kind),
        "type": "object",
        "required": ["items"],
        "properties": {"items": {"description": format!("List of {}.", resource.plural), "type": "array", "items": object}},
    });
    Common::of("Status", schemas)?.add_to(&mut list);
    Some([object, define(schemas, &resource.list_kind, list)])
}

/// The properties `apiVersion`, `kind` and `metadata`.
struct Common(Value);

impl Common {
    /// As a built-in kind has them: a Binding those of an object, and a Status those of a list.
    fn of(kind: &str, schemas: &mut Schemas) -> Option<Self> {
        let ty = schema::builtin("v1", kind)?;
        let property = |name| Some((name, schemas.property(ty, ty.field(name)?)));
        let mut properties: Value =
            ["apiVersion", "kind", "metadata"].into_iter().map(property).collect::<Option<_>>()?;
        properties.remove("metadata.default");
        Some(Self(properties))
    }

    fn add_to(&self, schema: &mut Value) {
        self.0.members("").for_each(|(name, property)| schema["properties"][name] = property.clone());
    }
}

fn adapt(schema: &mut Value, dialect: Dialect, common: &Common) {
    if !schema.is_object() {
        return;
    }
    if dialect == Dialect::V2 {
        loosen(schema);
    } else if schema.flag("x-kubernetes-int-or-string") && !schema.has("anyOf") && !schema.has("allOf") {
        schema["anyOf"] = json!([{"type": "integer"}, {"type": "string"}]);
    }
    for inner in ["properties.*", "items", "additionalProperties"] {
        schema.each(inner, &mut |inner| adapt(inner, dialect, common));
    }
    if schema.flag("x-kubernetes-embedded-resource") && schema.has("type") {
        common.add_to(schema);
        let missing = ["kind", "apiVersion"].into_iter().filter(|name| schema.texts("required").all(|it| it != *name));
        schema["required"] = schema.texts("required").chain(missing).collect();
    }
}

/// Takes out what version 2 cannot say, and what would make its readers refuse a valid object.
fn loosen(schema: &mut Value) {
    let is_nullable = |name: &Value| {
        schema["properties"][name.text("")].flag("nullable") || schema.flag("additionalProperties.nullable")
    };
    let required = Vec::from_iter(schema.list("required").iter().filter(|name| !is_nullable(name)).cloned());
    schema.set("required", (!required.is_empty()).then_some(required));
    if schema.flag("nullable") || schema.flag(PRESERVES) {
        ["type", "items", "properties"].iter().for_each(|keyword| schema.remove(keyword));
    }
    ["allOf", "anyOf", "oneOf", "not", "nullable", "default"].iter().for_each(|keyword| schema.remove(keyword));
}
