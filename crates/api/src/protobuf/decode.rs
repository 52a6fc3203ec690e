//! From protobuf to the value that upstream would have sent as JSON. Fields with unknown numbers are skipped.

use jiff::Timestamp;
use serde_json::{Map, Number, Value};

use super::wire::{Malformed, Payload, Reader};
use crate::{
    error::{Error, Path},
    json, scalar,
    schema::{Shape, Type, WireMember},
};

/// A little more than a request may have in JSON, so that any stored object can be read inside a list.
const MAX_DEPTH: usize = json::MAX_DEPTH + 10;

/// Decodes a struct that has no envelope.
pub fn decode_bare(ty: Type, bytes: &[u8]) -> Result<Value, Error> {
    Place { path: Path::Root, depth: MAX_DEPTH }.value(ty, Payload::Bytes(bytes))
}

/// Where in the document a value is being decoded.
#[derive(Clone, Copy)]
struct Place<'a> {
    path: Path<'a>,
    /// How many more lists and objects may open.
    depth: usize,
}

impl Place<'_> {
    fn inner<'b>(&self, path: Path<'b>) -> Result<Place<'b>, Error> {
        let too_deep = || Error(format!("invalid protobuf: nested more than {MAX_DEPTH} levels deep"));
        Ok(Place { path, depth: self.depth.checked_sub(1).ok_or_else(too_deep)? })
    }

    fn located<T>(self, outcome: Result<T, Malformed>) -> Result<T, Error> {
        outcome.map_err(|problem| self.path.error(problem))
    }

    /// Decodes what one field on the wire holds whole: anything but a map or a plain list.
    fn value(self, ty: Type, payload: Payload) -> Result<Value, Error> {
        let message = || self.located(payload.bytes()).map(Reader);
        match ty.shape() {
            Shape::Struct => {
                let mut members = Map::new();
                self.members(ty, &[], message()?, &mut members)?;
                json::complete(ty, &mut members);
                Ok(Value::Object(members))
            }
            Shape::Union => {
                let mut members = Map::new();
                self.members(ty, &[], message()?, &mut members)?;
                let (mut alternatives, mut fields) = (ty.fields(), ty.fields());
                let chosen = alternatives.rfind(|field| members.contains_key(field.name()));
                let unset = || fields.find(|field| field.ty().shape() == Shape::Bool).map(|_| false).into();
                Ok(chosen.and_then(|field| members.remove(field.name())).unwrap_or_else(unset))
            }
            Shape::List => {
                let (mut message, mut list) = (message()?, Value::Array(Vec::new()));
                while let Some((number, payload)) = self.located(message.field())? {
                    if number == 1 {
                        self.extend(ty, payload, &mut list)?;
                    }
                }
                Ok(list)
            }
            Shape::Any => match self.located(message()?.bytes_of(1))? {
                [] => Ok(Value::Null),
                text => Ok(json::parse_within(text, self.depth).map_err(|error| self.path.error(error))?.value),
            },
            shape => self.located(scalar(shape, payload)),
        }
    }

    /// Reads the fields of a struct, or of the struct that is inlined in it under the numbers `outer`.
    fn members(
        self,
        ty: Type,
        outer: &[u8],
        mut message: Reader,
        members: &mut Map<String, Value>,
    ) -> Result<(), Error> {
        while let Some((number, payload)) = self.located(message.field())? {
            match ty.wire_member(outer, number) {
                None => {}
                Some(WireMember::Inlined(numbers)) => {
                    self.members(ty, numbers, Reader(self.located(payload.bytes())?), members)?;
                }
                Some(WireMember::Field(field)) => {
                    let (name, member) = (field.name(), field.ty());
                    let place = self.inner(Path::Member(&self.path, name))?;
                    let empty = match member.shape() {
                        Shape::List if !member.is_wrapped() => Value::Array(Vec::new()),
                        Shape::Map => Value::Object(Map::new()),
                        _ => {
                            let value = place.value(member, payload)?;
                            if !json::is_omitted(field, &value) {
                                members.insert(name.to_owned(), value);
                            }
                            continue;
                        }
                    };
                    place.extend(member, payload, members.entry(name).or_insert(empty))?;
                }
            }
        }
        Ok(())
    }

    /// Adds one field on the wire to a list or a map.
    fn extend(self, ty: Type, payload: Payload, collection: &mut Value) -> Result<(), Error> {
        match (collection, ty.element(), payload) {
            (Value::Array(items), Some(element), Payload::Bytes(packed))
                if matches!(element.shape(), Shape::Int32 | Shape::Int64) =>
            {
                let mut packed = Reader(packed);
                while !packed.0.is_empty() {
                    items.push(self.value(element, Payload::Varint(self.located(packed.varint())?))?);
                }
            }
            (Value::Array(items), Some(element), _) => {
                items.push(self.inner(Path::Item(&self.path, items.len()))?.value(element, payload)?);
            }
            (Value::Object(map), Some(element), Payload::Bytes(entry)) => {
                let key = self.located(Reader(entry).text_of(1))?;
                let value = match self.located(Reader(entry).find(2))? {
                    Some(payload) => self.inner(Path::Member(&self.path, key))?.value(element, payload)?,
                    None => json::zero(element),
                };
                map.insert(key.to_owned(), value);
            }
            _ => return Err(self.path.error(Malformed::WireType)),
        }
        Ok(())
    }
}

fn scalar(shape: Shape, payload: Payload) -> Result<Value, Malformed> {
    let message = || payload.bytes().map(Reader);
    Ok(match shape {
        Shape::Bool => (payload.integer()? != 0).into(),
        Shape::Int32 => (payload.integer()? as i32).into(),
        Shape::Int64 => payload.integer()?.into(),
        Shape::Float => Number::from_f64(payload.float()?).ok_or(Malformed::Range)?.into(),
        Shape::String => payload.text()?.into(),
        Shape::Bytes => scalar::to_base64(payload.bytes()?).into(),
        Shape::Quantity => message()?.find(1)?.map_or(Ok("0"), Payload::text)?.into(),
        Shape::IntOrString if message()?.integer_of(1)? == 0 => (message()?.integer_of(2)? as i32).into(),
        Shape::IntOrString => message()?.text_of(3)?.into(),
        Shape::Time | Shape::MicroTime if payload.bytes()?.is_empty() => Value::Null,
        Shape::Time | Shape::MicroTime => {
            let time = Timestamp::new(message()?.integer_of(1)?, message()?.integer_of(2)? as i32);
            scalar::time_value(time.map_err(|_| Malformed::Range)?, shape)
        }
        Shape::Any | Shape::List | Shape::Map | Shape::Struct | Shape::Union => return Err(Malformed::WireType),
    })
}
