//! Reads and edits parts of canonical JSON, and passes over the rest without building it.

use std::borrow::Cow;
use std::fmt;

use serde_json::{Map, Value};

use super::{encode, is_omitted, normalize, scan};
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

fn members(json: &[u8]) -> Result<Vec<scan::Member<'_>>, Error> {
    scan::members(json).ok_or_else(|| unreadable("expected an object"))
}

impl<'a> Outline<'a> {
    pub fn new(ty: Type<'a>, json: &'a [u8]) -> Result<Self, Error> {
        let place = |(name, json): (_, &'a [u8])| Some((ty.position(str::from_utf8(name).ok()?)?, json.into()));
        let mut fields = Vec::from_iter(members(json)?.into_iter().filter_map(place));
        fields.sort_unstable_by_key(|(position, _)| *position);
        Ok(Self { ty, fields })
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

/// An object with nothing but what is at the dotted `paths`, which lead through structs.
pub fn pick(json: &[u8], paths: &[&str]) -> Result<Value, Error> {
    let mut picked = Map::new();
    for (name, json) in members(json)? {
        let Some(path) = paths.iter().find(|path| leads_through(path, name)) else { continue };
        let (name, below) = (&path[..name.len()], paths.iter().filter(|path| leads_through(path, name)));
        let below: Option<Vec<_>> = below.map(|path| path.get(name.len() + 1..)).collect();
        let value = match below {
            Some(below) if json != b"null" => pick(json, &below)?,
            _ => serde_json::from_slice(json).map_err(unreadable)?,
        };
        picked.insert(name.into(), value);
    }
    Ok(picked.into())
}

fn leads_through(path: &str, name: &[u8]) -> bool {
    matches!(path.as_bytes().get(name.len()), None | Some(b'.')) && path.as_bytes().starts_with(name)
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
