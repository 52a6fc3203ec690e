//! Writes a value with its fields in the order in which Go writes them.

use serde::{Serialize, Serializer};
use serde_json::Value;

use crate::schema::{Field, Shape, Type};

const USUAL_BYTES: usize = 4096;

/// Compact JSON: a struct's fields in the order of its type, and all other members by name. Nothing is added or left
/// out, and equal values give equal bytes.
pub fn encode(ty: Type, value: &Value) -> Vec<u8> {
    let mut json = Vec::with_capacity(USUAL_BYTES);
    serde_json::to_writer(&mut json, &Ordered(Some(ty), value)).expect("a Value has only string keys");
    json
}

/// A value, and its type if it has one.
pub(crate) struct Ordered<'a>(pub Option<Type<'a>>, pub &'a Value);

impl Serialize for Ordered<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let ty = self
            .0
            .and_then(|ty| if ty.shape() == Shape::Union { ty.alternative(self.1).map(Field::ty) } else { self.0 });
        let element = ty.and_then(Type::element);
        match self.1 {
            Value::Array(items) => out.collect_seq(items.iter().map(|item| Ordered(element, item))),
            Value::Object(members) if ty.is_none_or(|ty| ty.fields().len() == 0) && members.keys().is_sorted() => {
                out.collect_map(members.iter().map(|(name, value)| (name, Ordered(element, value))))
            }
            Value::Object(members) => {
                let ranked =
                    members.iter().map(|(name, value)| match ty.and_then(|ty| Some((ty, ty.position(name)?))) {
                        Some((ty, index)) => ((index, name), Ordered(Some(ty.field_at(index).ty()), value)),
                        None => ((usize::MAX, name), Ordered(element, value)),
                    });
                let mut ranked: Vec<_> = ranked.collect();
                ranked.sort_unstable_by_key(|(rank, _)| *rank);
                out.collect_map(ranked.into_iter().map(|((_, name), value)| (name, value)))
            }
            // Go writes a whole number without a fraction.
            Value::Number(number) => match number.as_f64() {
                Some(float) if number.is_f64() && float.fract() == 0.0 && float.abs() < 1e18 => {
                    out.serialize_i64(float as i64)
                }
                _ => number.serialize(out),
            },
            other => other.serialize(out),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::schema;

    #[test]
    fn fields_come_in_the_order_of_their_type_and_keys_by_name() {
        let map = json!({"data": {"b": "", "a": ""}, "aside": 2.0, "metadata": {"uid": "u", "name": "n"}, "apiVersion": "v1", "kind": "ConfigMap"});
        assert_eq!(
            String::from_utf8(encode(schema::builtin("v1", "ConfigMap").unwrap(), &map)).unwrap(),
            r#"{"kind":"ConfigMap","apiVersion":"v1","metadata":{"name":"n","uid":"u"},"data":{"a":"","b":""},"aside":2}"#
        );
    }
}
