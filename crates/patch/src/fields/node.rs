//! How the schema splits a value into parts that can have owners of their own.

use coracle_api::schema::{Field, ListType, Shape, Type};
use serde_json::Value;

use super::set::{item_step, member_step};

/// A place in the schema.
#[derive(Clone, Copy)]
pub struct Node<'s> {
    ty: Option<Type<'s>>,
    /// Set if the place is a named field of a struct, and not a key of a map or an item of a list.
    field: Option<Field<'s>>,
}

/// One part of a value.
pub struct Part<'s, 'v> {
    pub step: String,
    pub node: Node<'s>,
    pub value: &'v Value,
}

impl<'s> Node<'s> {
    pub fn root(ty: Type<'s>) -> Self {
        Self { ty: Some(ty), field: None }
    }

    pub fn is_named_field(self) -> bool {
        self.field.is_some()
    }

    pub fn refuses_null(self) -> bool {
        self.ty.is_some_and(Type::refuses_null)
    }

    pub fn member(self, name: &str) -> Self {
        match self.ty {
            Some(ty) if ty.shape() == Shape::Any => Self::root(ty),
            ty => {
                let field = ty.and_then(|ty| ty.field(name));
                Self { ty: field.map(Field::ty).or_else(|| ty?.member(name)), field }
            }
        }
    }

    pub fn item(self) -> Self {
        Self { ty: self.ty.and_then(Type::element), field: None }
    }

    /// Whether `value` has parts, or would have if it were not empty. Otherwise it is owned and replaced as a whole.
    pub fn splits(self, value: &Value) -> bool {
        let Some(ty) = self.ty else { return false };
        match (value, ty.shape()) {
            // `RawExtension` and the other named types that hold any JSON are opaque.
            (_, Shape::Any) if ty.name().is_some() => false,
            (Value::Object(_), Shape::Struct | Shape::Map | Shape::Any) => {
                !self.field.map_or(ty.is_atomic(), Field::is_atomic)
            }
            (Value::Array(_), Shape::List) => match ty.list_type() {
                Some(declared) => declared != ListType::Atomic,
                None => self.field.is_some_and(Field::patch_merges),
            },
            _ => false,
        }
    }

    /// The parts of `value`, in its order. Items of a list may share a step.
    pub fn parts<'v>(self, value: &'v Value) -> Vec<Part<'s, 'v>> {
        match value {
            _ if !self.splits(value) => Vec::new(),
            Value::Object(members) => members
                .iter()
                .map(|(name, value)| Part { step: member_step(name), node: self.member(name), value })
                .collect(),
            Value::Array(items) => {
                items.iter().map(|value| Part { step: self.step_to(value), node: self.item(), value }).collect()
            }
            _ => Vec::new(),
        }
    }

    /// The step from this list to one of its items.
    pub fn step_to(self, item: &Value) -> String {
        let mut keys: Vec<_> = self.ty.into_iter().flat_map(Type::list_keys).collect();
        if keys.is_empty() {
            keys.extend(self.field.and_then(Field::merge_key));
        }
        if keys.is_empty() {
            return item_step("v:", item.clone());
        }
        let default = |key| self.item().member(key).field?.default();
        let value = |key| item.get(key).cloned().or_else(|| default(key));
        item_step("k:", keys.into_iter().filter_map(|key| Some((key, value(key)?))).collect())
    }
}
