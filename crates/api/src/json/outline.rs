//! Reads and edits parts of canonical JSON, and passes over the rest without building it.

use std::borrow::Cow;
use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::{encode, is_omitted, normalize};
use crate::error::Error;
use crate::schema::{Field, Type};

/// An encoded struct, taken apart into its fields. It must have been normalized, and it stays so.
pub struct Outline<'a> {
    ty: Type<'a>,
    /// Each with its position in the type, and in that order.
    fields: Vec<(usize, Cow<'a, [u8]>)>,
}

fn unreadable(error: impl fmt::Display) -> Error {
    Error(format!("invalid JSON: {error}"))
}

impl<'a> Outline<'a> {
    pub fn new(ty: Type<'a>, json: &'a [u8]) -> Result<Self, Error> {
        let mut text = serde_json::Deserializer::from_str(str::from_utf8(json).map_err(unreadable)?);
        Ok(Self { ty, fields: text.deserialize_map(Fields(ty)).map_err(unreadable)? })
    }

    /// `null` if it is absent.
    pub fn get(&self, name: &str) -> Result<Value, Error> {
        self.json_of(self.field(name)?.0).map_or(Ok(Value::Null), serde_json::from_slice).map_err(unreadable)
    }

    /// Normalizes `value`, and puts it in the field's place.
    pub fn set(&mut self, name: &str, mut value: Value) -> Result<(), Error> {
        let (position, field) = self.field(name)?;
        normalize(field.ty(), &mut value)?;
        let is_left_out = field.omits_empty() && is_omitted(field, &value);
        self.put(position, (!is_left_out).then(|| encode(field.ty(), &value)));
        Ok(())
    }

    /// Edits a field that is itself a struct.
    pub fn within<T, E: From<Error>>(
        &mut self,
        name: &str,
        edit: impl FnOnce(&mut Outline) -> Result<T, E>,
    ) -> Result<T, E> {
        let (position, field) = self.field(name)?;
        let mut inner = Outline::new(field.ty(), self.json_of(position).unwrap_or(b"{}"))?;
        let (outcome, json) = (edit(&mut inner)?, inner.encode());
        self.put(position, Some(json));
        Ok(outcome)
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut pieces = vec![&b"{"[..]];
        for (position, json) in &self.fields {
            let opening = if pieces.len() == 1 { "\"" } else { ",\"" };
            pieces.extend([opening.as_bytes(), self.ty.field_at(*position).name().as_bytes(), b"\":", json]);
        }
        pieces.push(b"}");
        pieces.concat()
    }

    fn field(&self, name: &str) -> Result<(usize, Field<'a>), Error> {
        let position = self.ty.position(name).ok_or_else(|| Error(format!("{:?} has no field {name}", self.ty)))?;
        Ok((position, self.ty.field_at(position)))
    }

    fn json_of(&self, position: usize) -> Option<&[u8]> {
        self.fields.iter().find(|(own, _)| *own == position).map(|(_, json)| &**json)
    }

    fn put(&mut self, position: usize, json: Option<Vec<u8>>) {
        let start = self.fields.partition_point(|(own, _)| *own < position);
        let end = self.fields.partition_point(|(own, _)| *own <= position);
        self.fields.splice(start..end, json.map(|json| (position, json.into())));
    }
}

struct Fields<'a>(Type<'a>);

impl<'a> Visitor<'a> for Fields<'a> {
    type Value = Vec<(usize, Cow<'a, [u8]>)>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:?}", self.0)
    }

    fn visit_map<A: MapAccess<'a>>(self, mut source: A) -> Result<Self::Value, A::Error> {
        let mut fields = Vec::new();
        while let Some((name, json)) = source.next_entry::<&str, &RawValue>()? {
            fields.extend(self.0.position(name).map(|position| (position, json.get().as_bytes().into())));
        }
        fields.sort_unstable_by_key(|(position, _)| *position);
        Ok(fields)
    }
}

/// An object with nothing but what is at the dotted `paths`, which lead through structs.
pub fn pick(json: &[u8], paths: &[&str]) -> Result<Value, Error> {
    Picker(paths).deserialize(&mut serde_json::Deserializer::from_slice(json)).map_err(unreadable)
}

struct Picker<'a>(&'a [&'a str]);

impl<'de> DeserializeSeed<'de> for Picker<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, source: D) -> Result<Value, D::Error> {
        source.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Picker<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut source: A) -> Result<Value, A::Error> {
        let mut picked = Map::new();
        while let Some(name) = source.next_key::<&str>()? {
            let leads_on = |path: &&&str| path.as_bytes().get(name.len()) == Some(&b'.') && path.starts_with(name);
            let below = Vec::from_iter(self.0.iter().filter(leads_on).map(|path| &path[name.len() + 1..]));
            if self.0.contains(&name) {
                picked.insert(name.into(), source.next_value()?);
            } else if below.is_empty() {
                source.next_value::<IgnoredAny>()?;
            } else {
                picked.insert(name.into(), source.next_value_seed(Picker(&below))?);
            }
        }
        Ok(picked.into())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::subsequence;
    use serde_json::json;

    use super::*;
    use crate::schema;

    /// Fields of a pod, each with values that include the empty and the awkward.
    fn edits() -> impl Strategy<Value = Vec<(&'static str, &'static str, Value)>> {
        let choices = json!({
            "metadata": {"name": ["", "a\"b"], "annotations": [{}, {"spec": "}", "a\\": "é\n"}]},
            "spec": {
                "nodeName": ["", "n"], "priority": [0, 7], "hostNetwork": [false, true], "overhead": [{"cpu": 0.5}],
                "containers": [[{"name": "spec", "resources": {"limits": {"memory": "1024Mi"}}}]],
            },
            "status": {"phase": ["", "Running"], "conditions": [[], [{"type": "Ready"}]]},
        });
        let mut all = Vec::new();
        for (part, fields) in Box::leak(Box::new(choices)).as_object().unwrap() {
            for (name, values) in fields.as_object().unwrap() {
                all.extend(values.as_array().unwrap().iter().map(|value| (&**part, &**name, value.clone())));
            }
        }
        subsequence(all, 0..8).prop_shuffle()
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn parts_are_read_and_edited_as_the_whole_would_be(before in edits(), after in edits()) {
            let (ty, mut pod) = (schema::builtin("v1", "Pod").unwrap(), json!({"kind": "Pod"}));
            let mut edited = |edits: &[(&str, &str, Value)]| {
                edits.iter().for_each(|(part, name, value)| pod[part][name] = value.clone());
                normalize(ty, &mut pod).unwrap();
                (encode(ty, &pod), pod.clone())
            };
            let ((old, _), (new, whole)) = (edited(&before), edited(&after));
            let mut outline = Outline::new(ty, &old).unwrap();
            for (part, name, value) in after {
                outline.within(part, |inner| inner.set(name, value)).unwrap();
            }
            prop_assert_eq!(String::from_utf8(outline.encode()), String::from_utf8(new.clone()));
            prop_assert_eq!(&outline.get("spec").unwrap(), &whole["spec"]);

            let picked = pick(&new, &["spec.nodeName", "spec.priority", "status", "kin", "metadata.names"]).unwrap();
            let mut wanted = json!({"metadata": {}, "spec": whole["spec"], "status": whole["status"]});
            wanted["spec"].as_object_mut().unwrap().retain(|name, _| name == "nodeName" || name == "priority");
            prop_assert_eq!(picked, wanted);
        }
    }
}
