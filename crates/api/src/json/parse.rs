//! Builds a `Value` from JSON or YAML, noting duplicate fields and bounding the depth.

use std::fmt;

use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Number, Value};

use crate::error::{Error, Path};

/// How deeply lists and objects may nest. It leaves room under `serde_json`'s 128 for the list, the watch event and the
/// managed fields that are later put around an object.
pub const MAX_DEPTH: usize = 100;

/// A document, in which the last of two fields with one name has won.
#[derive(Clone, Debug, PartialEq)]
pub struct Parsed {
    pub value: Value,
    /// The paths of the first hundred fields that were given twice.
    pub duplicates: Vec<String>,
}

pub fn parse(bytes: &[u8]) -> Result<Parsed, Error> {
    parse_within(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes), MAX_DEPTH)
}

/// Another server's answer, which may wrap an object of the greatest depth, with its managed fields, in a few more levels.
pub fn parse_reply(bytes: &[u8]) -> Result<Value, Error> {
    parse_within(bytes, MAX_DEPTH + 10).map(|parsed| parsed.value)
}

pub(crate) fn parse_within(bytes: &[u8], depth: usize) -> Result<Parsed, Error> {
    let mut text = serde_json::Deserializer::from_slice(bytes);
    let parsed = Parsed::read(&mut text, Dialect::Json, depth).and_then(|parsed| text.end().map(|()| parsed));
    parsed.map_err(|error| Error(format!("invalid JSON: {error}")))
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Dialect {
    Json,
    /// Reaches upstream by way of JSON text, in which `1.0` is written `1`.
    Yaml,
}

impl Parsed {
    pub(crate) fn read<'de, D: Deserializer<'de>>(source: D, dialect: Dialect, depth: usize) -> Result<Self, D::Error> {
        let mut duplicates = Vec::new();
        let value = Reader { path: Path::Root, depth, dialect, duplicates: &mut duplicates }.deserialize(source)?;
        Ok(Self { value, duplicates })
    }
}

struct Reader<'a> {
    path: Path<'a>,
    /// How many more levels may open.
    depth: usize,
    dialect: Dialect,
    duplicates: &'a mut Vec<String>,
}

impl Reader<'_> {
    fn inner_depth<E: de::Error>(&self) -> Result<usize, E> {
        self.depth.checked_sub(1).ok_or_else(|| E::custom(format!("nested more than {MAX_DEPTH} levels deep")))
    }
}

impl<'de> DeserializeSeed<'de> for Reader<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, source: D) -> Result<Value, D::Error> {
        source.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Reader<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a value that JSON can hold")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_f64<E: de::Error>(self, value: f64) -> Result<Value, E> {
        if self.dialect == Dialect::Yaml && value.fract() == 0.0 && value.abs() < i64::MAX as f64 {
            return Ok((value as i64).into());
        }
        Number::from_f64(value).map(Value::Number).ok_or_else(|| E::custom(format!("JSON cannot hold {value}")))
    }

    fn visit_str<E>(self, value: &str) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut source: A) -> Result<Value, A::Error> {
        let (depth, mut items) = (self.inner_depth()?, Vec::new());
        loop {
            let path = Path::Item(&self.path, items.len());
            match source.next_element_seed(Reader { path, depth, duplicates: self.duplicates, ..self })? {
                Some(item) => items.push(item),
                None => return Ok(Value::Array(items)),
            }
        }
    }

    fn visit_map<A: MapAccess<'de>>(self, mut source: A) -> Result<Value, A::Error> {
        let (depth, mut members) = (self.inner_depth()?, Map::new());
        while let Some(key) = source.next_key_seed(Reader { depth, duplicates: self.duplicates, ..self })? {
            let name = match key {
                Value::String(name) => name,
                Value::Bool(_) | Value::Number(_) => key.to_string(),
                _ => return Err(de::Error::custom("a key must be a string, a number or a boolean")),
            };
            let path = Path::Member(&self.path, &name);
            if members.contains_key(&name) {
                path.note_in(self.duplicates);
            }
            let value = source.next_value_seed(Reader { path, depth, duplicates: self.duplicates, ..self })?;
            members.insert(name, value);
        }
        Ok(Value::Object(members))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_last_duplicate_wins_and_is_reported() {
        let parsed = parse("\u{feff}{\"a\": [{\"b\": 1, \"b\": 2}]}".as_bytes()).unwrap();
        assert_eq!((parsed.value, parsed.duplicates), (json!({"a": [{"b": 2}]}), vec!["a[0].b".to_owned()]));
    }

    #[test]
    fn nesting_stops_at_the_limit() {
        let nested = |depth| parse(("[".repeat(depth) + &"]".repeat(depth)).as_bytes());
        assert!(nested(MAX_DEPTH).is_ok());
        assert!(nested(MAX_DEPTH + 1).unwrap_err().to_string().contains("more than 100 levels"));
    }

    #[test]
    fn text_after_the_document_is_refused() {
        assert!(parse(b"{} x").is_err());
    }
}
