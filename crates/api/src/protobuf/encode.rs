//! From a value to the bytes that Go would write: fields by number, and all but pointers even when they are zero.

use serde_json::Value;

use super::wire::{Open, Writer};
use crate::{
    error::{Error, Path},
    json, scalar,
    schema::{Field, Shape, Type},
};

/// Encodes a struct without an envelope. Its `kind`, its `apiVersion` and any unknown fields are left out.
pub fn encode_bare(ty: Type, object: &Value) -> Result<Vec<u8>, Error> {
    let mut out = Writer(Vec::with_capacity(1024));
    members(&mut out, ty, object, Path::Root)?;
    Ok(out.0)
}

fn members(out: &mut Writer, ty: Type, object: &Value, path: Path) -> Result<(), Error> {
    if !object.is_object() && !object.is_null() {
        return Err(scalar::mismatch(ty, object, path));
    }
    // The inlined structs that are being written. Each is a message of its own here, though not in JSON.
    let mut inlined: Vec<(u8, Open)> = Vec::new();
    for field in ty.wire_fields() {
        let (outer, number) = field.wire_path();
        let shared = inlined.iter().zip(outer).take_while(|((open, _), wanted)| open == *wanted).count();
        inlined.drain(shared..).rev().for_each(|(_, message)| out.close(message));
        inlined.extend(outer[shared..].iter().map(|&number| (number, out.open(number))));
        member(out, number, field, &object[field.name()], Path::Member(&path, field.name()))?;
    }
    inlined.into_iter().rev().for_each(|(_, message)| out.close(message));
    Ok(())
}

fn member(out: &mut Writer, number: u8, field: Field, value: &Value, path: Path) -> Result<(), Error> {
    if value.is_null() && (field.is_pointer() || field.ty().shape() == Shape::Bytes) {
        return Ok(());
    }
    write(out, number, field.ty(), value, path)
}

/// Writes `null` as the zero value.
fn write(out: &mut Writer, number: u8, ty: Type, value: &Value, path: Path) -> Result<(), Error> {
    let mismatch = || scalar::mismatch(ty, value, path);
    let text = || value.as_str().or(value.is_null().then_some("")).ok_or_else(mismatch);
    match (ty.shape(), value, ty.element()) {
        (Shape::Bool | Shape::Int32 | Shape::Int64, Value::Null, _) => out.integer(number, 0),
        (Shape::Bool, Value::Bool(set), _) => out.integer(number, (*set).into()),
        (Shape::Int32 | Shape::Int64, ..) => out.integer(number, value.as_i64().ok_or_else(mismatch)?),
        (Shape::Float, ..) => out.float(number, value.as_f64().ok_or_else(mismatch)?),
        (Shape::String, ..) => out.bytes(number, text()?.as_bytes()),
        (Shape::Bytes, ..) => out.bytes(number, &scalar::from_base64(text()?).ok_or_else(mismatch)?),
        (Shape::List, _, Some(element)) if !ty.is_wrapped() => items(out, number, ty, element, value, path)?,
        (Shape::Map, Value::Null, _) => {}
        (Shape::Map, Value::Object(map), Some(element)) => {
            let mut entries: Vec<_> = map.iter().collect();
            entries.sort_unstable_by_key(|(key, _)| *key);
            for (key, value) in entries {
                let entry = out.open(number);
                out.bytes(1, key.as_bytes());
                write(out, 2, element, value, Path::Member(&path, key))?;
                out.close(entry);
            }
        }
        _ => {
            let open = out.open(number);
            message(out, ty, value, path)?;
            out.close(open);
        }
    }
    Ok(())
}

fn items(out: &mut Writer, number: u8, ty: Type, element: Type, list: &Value, path: Path) -> Result<(), Error> {
    match list {
        Value::Null => Ok(()),
        Value::Array(items) => items
            .iter()
            .enumerate()
            .try_for_each(|(index, item)| write(out, number, element, item, Path::Item(&path, index))),
        _ => Err(scalar::mismatch(ty, list, path)),
    }
}

/// Upstream's controllers compare a ControllerRevision's data, byte for byte, with what they would write themselves.
fn escaped_as_by_go(json: &[u8]) -> Vec<u8> {
    let mut out = String::with_capacity(json.len());
    for letter in String::from_utf8_lossy(json).chars() {
        match letter {
            '<' | '>' | '&' | '\u{2028}' | '\u{2029}' => out += &format!("\\u{:04x}", u32::from(letter)),
            _ => out.push(letter),
        }
    }
    out.into()
}

/// The contents of the types that are a message in protobuf, whatever they are in JSON.
fn message(out: &mut Writer, ty: Type, value: &Value, path: Path) -> Result<(), Error> {
    let mismatch = || scalar::mismatch(ty, value, path);
    match (ty.shape(), value, ty.element()) {
        (Shape::Struct, ..) => members(out, ty, value, path)?,
        (Shape::List, _, Some(element)) => items(out, 1, ty, element, value, path)?,
        (Shape::Time | Shape::MicroTime | Shape::Any | Shape::Union, Value::Null, _) => {}
        (Shape::Any, ..) => out.bytes(1, &escaped_as_by_go(&json::encode(ty, value))),
        (Shape::Quantity, Value::Null, _) => out.bytes(1, b"0"),
        (Shape::Quantity, Value::String(text), _) => out.bytes(1, text.as_bytes()),
        (Shape::Quantity, Value::Number(number), _) => out.bytes(1, number.to_string().as_bytes()),
        (shape @ (Shape::Time | Shape::MicroTime), Value::String(text), _) => {
            let nanoseconds = scalar::parse_time(text, shape).ok_or_else(mismatch)?.as_nanosecond();
            out.integer(1, nanoseconds.div_euclid(1_000_000_000) as i64);
            out.integer(2, if shape == Shape::Time { 0 } else { nanoseconds.rem_euclid(1_000_000_000) as i64 });
        }
        (Shape::IntOrString, Value::Null | Value::Number(_) | Value::String(_), _) => {
            out.integer(1, value.is_string().into());
            out.integer(2, value.as_i64().unwrap_or(0));
            out.bytes(3, value.as_str().unwrap_or("").as_bytes());
        }
        (Shape::Union, ..) => {
            let chosen = ty.alternative(value).ok_or_else(mismatch)?;
            for field in ty.wire_fields() {
                // Where the other choice is a boolean, a schema implies `true`.
                let other = if field.ty().shape() == Shape::Bool { &Value::Bool(true) } else { &Value::Null };
                member(
                    out,
                    field.wire_path().1,
                    field,
                    if field.name() == chosen.name() { value } else { other },
                    path,
                )?;
            }
        }
        _ => return Err(mismatch()),
    }
    Ok(())
}
