//! Functions of strings. Positions count characters.

use std::fmt::Write;

use super::{Outcome, Row, cost::scaled, made, no_overload, of};
use crate::{
    Error,
    Value::{self, Int, List, String as Text},
    run::Meter,
};

pub(super) const ROWS: &[Row] = &[
    ("(string).contains(string) bool", of!([Text(text), Text(part)] => text.contains(&**part))),
    ("(string).startsWith(string) bool", of!([Text(text), Text(part)] => text.starts_with(&**part))),
    ("(string).endsWith(string) bool", of!([Text(text), Text(part)] => text.ends_with(&**part))),
    (
        "(string).charAt(int) string",
        of!([Text(text), Int(at)] => {
            text[offset(text, *at)?..].chars().take(1).collect::<String>()
        }),
    ),
    ("(string).indexOf(string) int", of!([Text(text), Text(part)] => position(text, text.find(&**part)))),
    ("(string).indexOf(string int) int", of!([Text(text), Text(part), Int(from)] => index_from(text, part, *from)?)),
    ("(string).lastIndexOf(string) int", of!([Text(text), Text(part)] => position(text, text.rfind(&**part)))),
    ("(string).lastIndexOf(string int) int", of!([Text(text), Text(part), Int(to)] => last_index_to(text, part, *to)?)),
    ("(string).lowerAscii() string", of!(meter, [Text(text)] => made(meter, text.to_ascii_lowercase())?)),
    ("(string).upperAscii() string", of!(meter, [Text(text)] => made(meter, text.to_ascii_uppercase())?)),
    ("(string).trim() string", of!(meter, [Text(text)] => made(meter, text.trim())?)),
    ("(string).replace(string string) string; (string).replace(string string int) string", replace),
    ("(string).split(string) list<string>; (string).split(string int) list<string>", split),
    (
        "(string).substring(int) string",
        of!(meter, [Text(text), Int(start)] => made(meter, &text[offset(text, *start)?..])?),
    ),
    (
        "(string).substring(int int) string",
        of!(meter, [Text(text), Int(start), Int(end)] => {
            if start > end {
                return Err(format!("invalid substring range. start: {start}, end: {end}").into());
            }
            made(meter, &text[offset(text, *start)?..offset(text, *end)?])?
        }),
    ),
    ("(list<string>).join() string; (list<string>).join(string) string", join),
    ("strings.quote(string) string", of!(meter, [Text(text)] => made(meter, quote(text, false))?)),
];

/// The byte at which a character starts. The end counts as one.
fn offset(text: &str, position: i64) -> Result<usize, Error> {
    let mut offsets = text.char_indices().map(|(offset, _)| offset).chain([text.len()]);
    let offset = usize::try_from(position).ok().and_then(|position| offsets.nth(position));
    Ok(offset.ok_or_else(|| format!("index out of range: {position}"))?)
}

fn position(text: &str, offset: Option<usize>) -> i64 {
    offset.map_or(-1, |offset| text[..offset].chars().count() as i64)
}

fn index_from(text: &str, part: &str, from: i64) -> Result<i64, Error> {
    match offset(text, from) {
        _ if part.is_empty() => Ok(from),
        Ok(start) => Ok(position(text, text[start..].find(part).map(|found| start + found))),
        Err(error) if from < 0 => Err(error),
        Err(_) => Ok(-1),
    }
}

fn last_index_to(text: &str, part: &str, to: i64) -> Result<i64, Error> {
    match offset(text, to) {
        _ if part.is_empty() => Ok(to),
        Ok(start) if start < text.len() => {
            Ok(position(text, text[..text.floor_char_boundary(start + part.len())].rfind(part)))
        }
        Err(error) if to < 0 => Err(error),
        _ => Ok(-1),
    }
}

/// An optional last argument, of which a negative one means no limit.
pub(super) fn limit(rest: &[Value]) -> usize {
    if let [Int(limit @ 0..)] = rest { *limit as usize } else { usize::MAX }
}

fn replace(meter: &mut Meter, arguments: &[Value]) -> Outcome {
    let [Text(text), Text(old), Text(new), rest @ ..] = arguments else { return Err(no_overload()) };
    let count = text.matches(&**old).take(limit(rest)).count();
    meter.allocate((text.len() + count * new.len()) as u64)?;
    Ok(text.replacen(&**old, new, count).into())
}

fn split(meter: &mut Meter, arguments: &[Value]) -> Outcome {
    let [Text(text), Text(separator), rest @ ..] = arguments else { return Err(no_overload()) };
    let count = if separator.is_empty() { text.chars().count() } else { text.matches(&**separator).count() + 1 };
    let count = count.min(limit(rest));
    meter.allocate_items(count)?;
    meter.allocate(text.len() as u64)?;
    // An empty separator matches before the first character too.
    let skipped = usize::from(separator.is_empty());
    Ok(Value::list(text.splitn(count + skipped, &**separator).skip(skipped).map(Value::from).collect()))
}

fn join(meter: &mut Meter, arguments: &[Value]) -> Outcome {
    let [List(list), rest @ ..] = arguments else { return Err(no_overload()) };
    let separator = rest.first().and_then(Value::as_str).unwrap_or_default();
    meter.work(4 * list.items.len() as u64)?;
    let parts: Vec<_> = list.items.iter().map(Value::as_str).collect::<Option<_>>().ok_or("join: invalid input")?;
    meter.allocate(parts.iter().map(|part| (part.len() + separator.len()) as u64).sum())?;
    let joined = Value::from(parts.join(separator));
    meter.charge(scaled(joined.size(), 0.2)).map(|()| joined)
}

/// As a string literal. If it `is_strict`, what cannot be seen is escaped too.
pub(super) fn quote(text: &str, is_strict: bool) -> String {
    let mut quoted = String::from('"');
    for c in text.chars() {
        match "\x07\x08\x0c\n\r\t\x0b\\\"".find(c) {
            Some(index) => quoted.extend(['\\', char::from(b"abfnrtv\\\""[index])]),
            None if is_strict && c.is_ascii_control() => _ = write!(quoted, "\\x{:02x}", u32::from(c)),
            None if is_strict && !c.is_ascii() && c.escape_debug().len() > 1 => {
                _ = write!(quoted, "\\u{:04x}", u32::from(c));
            }
            None => quoted.push(c),
        }
    }
    quoted + "\""
}
