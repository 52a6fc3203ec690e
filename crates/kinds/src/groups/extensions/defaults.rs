//! A default must be what an object could hold in its place.

use coracle_api::{json, schema::Type};
use serde_json::{Value, json};

use crate::{
    FieldError, Problem,
    check::Check,
    custom::{
        invariants,
        node::{Node, RESOURCE_FIELDS, Schema, Sort},
        place::{Path, Place},
        rules::Evaluator,
        validate::Validator,
    },
    value::Read,
};

pub(super) fn check(root: Check, schema: &Schema) {
    Defaults { schema, validator: Validator::default(), evaluator: Evaluator::default() }.visit(
        root,
        &schema.root,
        None,
    );
}

struct Defaults<'a> {
    schema: &'a Schema,
    validator: Validator,
    evaluator: Evaluator,
}

/// Within a resource's `apiVersion`, `kind` or `metadata`: the resource's type, and a way to make one around a value.
type Meta<'a> = (Type<'a>, &'a dyn Fn(Value) -> Value);

impl Defaults<'_> {
    fn visit(&mut self, json: Check, node: &Node, meta: Option<Meta>) {
        if node.default.is_some() {
            let default = json.at("default");
            default.fail_if(
                node.sort == Sort::Any && json.has("type"),
                Problem::TypeInvalid,
                "cannot be of an unknown type",
            );
            self.judge(default, node, meta).into_iter().for_each(|error| default.report(error));
        }
        if let Some(items) = &node.items {
            let wrap = |value| meta.map_or(Value::Null, |(_, wrap)| wrap(vec![value].into()));
            self.visit(json.at("items"), items, meta.map(|(ty, _)| (ty, &wrap as _)));
        }
        for (name, property) in &node.properties {
            let Some((name, _)) = json.value["properties"].as_object().and_then(|all| all.get_key_value(&**name))
            else {
                continue;
            };
            let enters = node.is_resource && RESOURCE_FIELDS.contains(&&**name);
            let wrap = |value| match meta {
                Some((_, wrap)) if !enters => wrap(json!({name: value})),
                _ => [("apiVersion", "v1".into()), ("kind", "Kind".into()), (name, value)].into_iter().collect(),
            };
            let ty = if enters { self.schema.type_of(node) } else { meta.map(|(ty, _)| ty) };
            self.visit(json.at("properties").key(name), property, ty.map(|ty| (ty, &wrap as _)));
        }
    }

    fn judge(&mut self, default: Check, node: &Node, meta: Option<Meta>) -> Vec<FieldError> {
        let (path, mut value) = (default.path(), default.value.clone());
        let invalid = |detail: String| vec![FieldError::new(&path, Problem::Invalid, None, detail)];
        let mut errors = Vec::new();
        if let Some((ty, wrap)) = meta {
            let mut resource = wrap(value.clone());
            let fault = json::normalize(ty, &mut resource).err().map(|error| error.to_string());
            let fault =
                fault.or_else(|| invariants::resource(&resource, default.write()).first().map(ToString::to_string));
            if let Some(fault) = fault {
                return invalid(format!("must result in valid metadata: {fault}"));
            }
        } else if let Some(ty) = self.schema.type_of(node) {
            match json::normalize(ty, &mut value) {
                Err(error) => {
                    let error = error.to_string();
                    let (field, detail) = error.split_once(": ").unwrap_or(("", &error));
                    let field = field.split_inclusive("metadata").next().unwrap_or(field);
                    return vec![FieldError::new(format!("{path}.{field}"), Problem::Invalid, None, detail)];
                }
                Ok(unknown)
                    if unknown.iter().any(|path| !path.split('.').rev().skip(1).any(|step| step == "metadata")) =>
                {
                    errors = invalid("must not have unknown fields".into());
                }
                Ok(_) => {}
            }
            let known = errors.len();
            invariants::embedded(
                Place { path: Path::Start(&path), ..Place::root(node, &value, None) },
                default.write(),
                &mut errors,
            );
            if errors.len() > known {
                return errors;
            }
        }
        let place = Place { path: Path::Start(&path), ..Place::root(node, default.value, None) };
        let faults = self.validator.check(place);
        errors.extend(if faults.is_empty() { self.evaluator.default_value(place) } else { faults });
        errors
    }
}
