//! `'...'.format([...])`, and its check where both are literals.

use super::{Outcome, Row, convert, no_overload, strings::quote};
use crate::{
    Error, Type,
    Value::{self, Bool, Bytes, Double, Duration, Int, List, Map, Null, Time, Uint},
    parse::Fault,
    run::Meter,
    tree::{Kind, Node},
    types,
};

pub(super) const ROWS: &[Row] = &[("(string).format(list<dyn>) string", format)];

enum Piece<'t> {
    Text(&'t str),
    /// A verb and its precision.
    Clause(char, u8),
}

fn next_piece<'t>(rest: &mut &'t str) -> Result<Piece<'t>, String> {
    let Some(clause) = rest.strip_prefix('%') else {
        let text;
        (text, *rest) = rest.split_at(rest.find('%').unwrap_or(rest.len()));
        return Ok(Piece::Text(text));
    };
    let problem = |what: &str| format!("could not parse formatting clause: {what}");
    let (precision, after) = match clause.strip_prefix('.') {
        Some(digits) => {
            let after = digits.trim_start_matches(|c: char| c.is_ascii_digit());
            let precision = digits[..digits.len() - after.len()].parse::<u64>();
            (precision.map_err(|_| problem("error while parsing precision"))? as u8, after)
        }
        None => (6, clause),
    };
    let verb = after.chars().next().ok_or("unexpected end of string")?;
    *rest = &after[verb.len_utf8()..];
    match verb {
        '%' if after == clause => Ok(Piece::Text("%")),
        's' | 'd' | 'f' | 'e' | 'b' | 'x' | 'X' | 'o' => Ok(Piece::Clause(verb, precision)),
        _ => Err(problem(&format!("unrecognized formatting clause \"{verb}\""))),
    }
}

fn check_type(verb: char, name: &str) -> Result<(), String> {
    let (fits, what) = match verb {
        'd' | 'o' => (matches!(name, "int" | "uint"), "integers"),
        'f' | 'e' => (matches!(name, "double" | "string"), "doubles"),
        'b' => (matches!(name, "int" | "uint" | "bool"), "integers and bools"),
        'x' | 'X' => (matches!(name, "int" | "uint" | "string" | "bytes"), "integers, bytes and strings"),
        _ => (!name.contains('.') && name != types::OPTIONAL || name.starts_with("google."), "the standard types"),
    };
    if fits {
        Ok(())
    } else {
        Err(format!("error during formatting: %{verb} can only be used on {what}, was given {name}"))
    }
}

pub(crate) fn check(mut text: &str, arguments: &[(Node, bool)], call: u64) -> Result<(), Fault> {
    let mut used = 0;
    while !text.is_empty() {
        if let Piece::Clause(verb, _) = next_piece(&mut text).map_err(|problem| (call, problem))? {
            check_node(verb, &arguments.get(used).ok_or_else(|| (call, format!("index {used} out of range")))?.0)?;
            used += 1;
        }
    }
    match arguments.len() {
        given if given == used => Ok(()),
        given => Err((call, format!("too many arguments supplied to string.format (expected {used}, got {given})"))),
    }
}

fn check_node(verb: char, node: &Node) -> Result<(), Fault> {
    let name = match &node.ty {
        Type::Dyn => return Ok(()),
        Type::Object(_) => "an.object",
        ty => ty.name(),
    };
    check_type(verb, name).map_err(|problem| (node.id, problem))?;
    match &node.kind {
        Kind::List(items) => items.iter().try_for_each(|(item, _)| check_node(verb, item)),
        Kind::Map(entries) => {
            entries.iter().try_for_each(|(key, value, _)| check_node(verb, key).and(check_node(verb, value)))
        }
        _ => Ok(()),
    }
}

fn format(meter: &mut Meter, arguments: &[Value]) -> Outcome {
    let [Value::String(text), List(list)] = arguments else { return Err(no_overload()) };
    let (mut rest, mut used, mut result) = (&**text, 0, String::new());
    while !rest.is_empty() {
        let piece = match next_piece(&mut rest)? {
            Piece::Text(text) => text.to_owned(),
            Piece::Clause(verb, precision) => {
                let value = list.items.get(used).ok_or_else(|| format!("index {used} out of range"))?.read()?;
                used += 1;
                check_type(verb, value.type_name())?;
                clause(meter, verb, precision.into(), &value)?
            }
        };
        meter.allocate(piece.len() as u64)?;
        result.push_str(&piece);
    }
    Ok(result.into())
}

fn clause(meter: &mut Meter, verb: char, precision: usize, value: &Value) -> Result<String, Error> {
    meter.work(32 + 4 * value.bytes())?;
    let whole = |sign: &str, number: u64| match verb {
        'b' => format!("{sign}{number:b}"),
        'o' => format!("{sign}{number:o}"),
        'x' => format!("{sign}{number:x}"),
        'X' => format!("{sign}{number:X}"),
        _ => format!("{sign}{number}"),
    };
    let hex = |bytes: &[u8]| {
        let digits = if verb == 'x' { b"0123456789abcdef" } else { b"0123456789ABCDEF" };
        bytes
            .iter()
            .flat_map(|byte| [byte >> 4, byte & 15])
            .map(|digit| char::from(digits[usize::from(digit)]))
            .collect()
    };
    Ok(match (verb, value) {
        ('s', List(_) | Map(_) | Null | Value::Type(_)) => literal(meter, value)?,
        ('s', _) => convert::text(value)?,
        (_, Int(number)) => whole(if *number < 0 { "-" } else { "" }, number.unsigned_abs()),
        (_, Uint(number)) => whole("", *number),
        (_, Bool(flag)) => whole("", (*flag).into()),
        (_, Double(number)) => real(verb, precision, *number),
        ('f' | 'e', _) => match value.as_str() {
            Some(name @ ("NaN" | "Infinity" | "-Infinity")) => real(verb, precision, name.parse().unwrap_or(f64::NAN)),
            _ => {
                return Err(
                    format!("error during formatting: %{verb} can only be used on doubles, was given string").into()
                );
            }
        },
        (_, Bytes(bytes)) => hex(bytes),
        _ => hex(value.as_str().unwrap_or_default().as_bytes()),
    })
}

/// As American English has it. For `%e`, upstream takes the precision for a width.
fn real(verb: char, precision: usize, number: f64) -> String {
    let sign = if number < 0.0 { "-" } else { "" };
    let text = match verb {
        _ if number.is_nan() => "NaN".to_owned(),
        _ if number.is_infinite() => format!("{sign}∞"),
        'e' => {
            let scientific = format!("{:.6e}", number.abs());
            let (digits, exponent) = scientific.split_once('e').unwrap_or_default();
            let raised = |c: char| c.to_digit(10).and_then(|digit| "⁰¹²³⁴⁵⁶⁷⁸⁹".chars().nth(digit as usize));
            let power: String =
                format!("{:0>2}", exponent.trim_start_matches('-')).chars().filter_map(raised).collect();
            format!("{sign}{digits}×10{}{power}", if exponent.starts_with('-') { "⁻" } else { "" })
        }
        _ => {
            let mut text = format!("{:.precision$}", number.abs());
            let end = text.find('.').unwrap_or(text.len());
            (1..end).rev().skip(2).step_by(3).for_each(|at| text.insert(at, ','));
            sign.to_owned() + &text
        }
    };
    format!("{text:>width$}", width = if verb == 'e' { precision } else { 0 })
}

/// As it would be written in an expression.
fn literal(meter: &mut Meter, value: &Value) -> Result<String, Error> {
    meter.work(32 + value.bytes())?;
    let text = match value {
        Null => "null".to_owned(),
        Value::Type(name) => (*name).to_owned(),
        Value::String(text) => quote(text, true),
        Bytes(_) => format!("b{}", quote(&convert::text(value)?, true)),
        Double(number) if number.is_finite() => format!("{number:.6}"),
        Double(_) => format!("\"{}\"", convert::text(value)?),
        Time(time) => format!("timestamp(\"{time}\")"),
        Duration(_) => format!("duration(\"{}\")", convert::text(value)?),
        List(list) => {
            let items: Result<Vec<_>, _> = list.items.iter().map(|item| literal(meter, item)).collect();
            format!("[{}]", items?.join(", "))
        }
        Map(map) => {
            let entries = map.entries.iter().map(|(key, value)| Ok([literal(meter, key)?, literal(meter, value)?]));
            let mut entries = entries.collect::<Result<Vec<_>, Error>>()?;
            entries.sort();
            format!("{{{}}}", entries.iter().map(|entry| entry.join(":")).collect::<Vec<_>>().join(", "))
        }
        Int(_) | Uint(_) | Bool(_) => convert::text(value)?,
        other => return Err(format!("error during formatting: no way to format {}", other.type_name()).into()),
    };
    meter.allocate(24 + text.len() as u64).map(|()| text)
}
