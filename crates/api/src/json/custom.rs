//! What decoding does to a custom resource, and what apply asks of one.

use serde_json::{Map, Value};

use super::normalize::visit;
use crate::{
    error::{Error, Path},
    scalar,
    schema::{Field, ListType, Shape, Type},
};

/// Removes unknown fields and nulls, and gives each `metadata` its usual form. Only the three fields that make an object
/// a resource can be at fault. Such a field is removed, and the rest is still done.
pub(super) fn prune(ty: Type, value: &mut Value, path: Path, unknown: &mut Vec<String>) -> Result<(), Error> {
    let mut pruner = Pruner { unknown, outcome: Ok(()) };
    pruner.value(Some(ty), value, path, false);
    pruner.outcome
}

struct Pruner<'a> {
    unknown: &'a mut Vec<String>,
    outcome: Result<(), Error>,
}

impl Pruner<'_> {
    /// A list that preserves unknown fields does so for its items.
    fn value(&mut self, ty: Option<Type>, value: &mut Value, path: Path, preserves: bool) {
        let preserves = preserves || ty.and_then(Type::custom).is_some_and(|def| def.preserves_unknown);
        match value {
            Value::Array(items) => {
                for (index, item) in items.iter_mut().enumerate() {
                    self.value(ty.and_then(Type::items), item, Path::Item(&path, index), preserves);
                }
            }
            Value::Object(members) => {
                members.retain(|name, value| self.member(ty, name, value, Path::Member(&path, name), preserves));
                if ty.and_then(|ty| ty.field("metadata")).is_some_and(Field::is_required) {
                    members.entry("metadata").or_insert_with(|| Map::new().into());
                }
            }
            _ => {}
        }
    }

    /// Tells whether the member stays.
    fn member(&mut self, parent: Option<Type>, name: &str, value: &mut Value, path: Path, preserves: bool) -> bool {
        let field = parent.and_then(|parent| parent.field(name));
        let Some(ty) = field.map(Field::ty).or_else(|| parent?.others().filter(|ty| ty.custom().is_some())) else {
            if !preserves {
                path.note_in(self.unknown);
            }
            return preserves;
        };
        let keeps_null = ty.custom().map_or_else(|| !field.is_some_and(Field::omits_empty), |def| def.keeps_null);
        let outcome = match (name, parent.and_then(Type::custom).is_some_and(|def| def.is_resource)) {
            _ if value.is_null() && !keeps_null => return false,
            ("metadata", true) => visit(ty, value, path, self.unknown),
            ("apiVersion" | "kind", true) if !value.is_string() => Err(path.error("must be a string")),
            _ => {
                self.value(Some(ty), value, path, false);
                return true;
            }
        };
        let stays = outcome.is_ok();
        if self.outcome.is_ok() {
            self.outcome = outcome;
        }
        stays
    }
}

/// Checks the shapes in a configuration, and that each item of a keyed list can be told from the others.
pub(super) fn check(ty: Type, value: &Value, path: Path, unknown: &mut Vec<String>) -> Result<(), Error> {
    let Some(def) = ty.custom() else { return visit(ty, &mut value.clone(), path, unknown) };
    match (def.shape, value) {
        (Shape::Struct, Value::Object(members)) => members.iter().try_for_each(|(name, value)| {
            let path = Path::Member(&path, name);
            let Some(member) = ty.member(name) else {
                path.note_in(unknown);
                return Ok(());
            };
            check(member, value, path, unknown)
        }),
        (Shape::List, Value::Array(items)) => items.iter().enumerate().try_for_each(|(index, item)| {
            let (path, Some(element)) = (Path::Item(&path, index), ty.items()) else { return Ok(()) };
            let has = |key| item.get(key).is_some() || element.field(key).and_then(Field::default).is_some();
            match ty.list_type() {
                Some(ListType::Map | ListType::Set) if item.is_null() => Err(path.error("may not be null")),
                Some(ListType::Map) if !ty.list_keys().any(has) => Err(path.error("omits all key fields")),
                _ => check(element, item, path, unknown),
            }
        }),
        (_, Value::Null)
        | (Shape::Bool | Shape::IntOrString, Value::Bool(_))
        | (Shape::Float | Shape::IntOrString, Value::Number(_))
        | (Shape::String | Shape::IntOrString, Value::String(_)) => Ok(()),
        _ if def.is_untyped => Ok(()),
        _ => Err(scalar::mismatch(ty, value, path)),
    }
}
