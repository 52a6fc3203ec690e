//! Conversions between the standard types.

use super::{Outcome, Row, made, no_overload, of, operators::OVERFLOW, time};
use crate::{
    Error,
    Value::{self, Bool, Bytes, Cidr, Double, Duration, Int, Ip, Time, Type, Uint},
    types::{DURATION, TIMESTAMP},
};

pub(super) const ROWS: &[Row] = &[
    ("dyn(A) dyn", of!([value] => value.clone())),
    ("type(A) type<A>", of!([value] => Type(value.type_name()))),
    ("bool(bool) bool", of!([value] => value.clone())),
    (
        "bool(string) bool",
        of!([Value::String(text)] => match &**text {
            "1" | "t" | "T" | "true" | "TRUE" | "True" => true,
            "0" | "f" | "F" | "false" | "FALSE" | "False" => false,
            _ => return Err(unconvertible("bool")),
        }),
    ),
    ("bytes(bytes) bytes", of!([value] => value.clone())),
    ("bytes(string) bytes", of!([Value::String(text)] => Bytes(text.clone().into()))),
    ("int(T) int | int double duration string time uint", of!([value] => int(value)?)),
    ("uint(T) uint | uint double int string", of!([value] => uint(value)?)),
    ("double(T) double | double int string uint", of!([value] => double(value)?)),
    ("string(string) string", of!([value] => value.clone())),
    (
        "string(T) string | bool bytes double duration int time uint ip cidr",
        of!(meter, [value] => made(meter, text(value)?)?),
    ),
    ("duration(duration) duration; timestamp(time) time", of!([value] => value.clone())),
    ("duration(int) duration", |_, _| Err(no_overload())),
    (
        "duration(string) duration",
        of!([Value::String(text)] => Duration(time::go_duration(text).ok_or_else(|| unconvertible(DURATION))?)),
    ),
    ("timestamp(int) time", of!([Int(seconds)] => time::Time::EPOCH.after(i128::from(*seconds) * time::SECOND)?)),
    (
        "timestamp(string) time",
        of!([Value::String(text)] => {
            time::Time::parse(text).ok_or_else(|| unconvertible(TIMESTAMP))?.after(0)?
        }),
    ),
];

fn unconvertible(to: &str) -> Error {
    format!("type conversion error from 'string' to '{to}'").into()
}

fn int(value: &Value) -> Outcome {
    Ok(Int(match value {
        Int(number) | Duration(number) => *number,
        Uint(number) => (*number).try_into().map_err(|_| OVERFLOW)?,
        Double(number) if number.abs() < 2f64.powi(63) => *number as i64,
        Double(_) => return Err(OVERFLOW.into()),
        Time(time) => time.seconds,
        Value::String(text) => text.parse().map_err(|_| unconvertible("int"))?,
        _ => return Err(no_overload()),
    }))
}

fn uint(value: &Value) -> Outcome {
    let number = match value {
        Uint(number) => Some(*number),
        Int(number) => (*number).try_into().ok(),
        Double(number) => (0.0..2f64.powi(64)).contains(number).then_some(*number as u64),
        Value::String(text) => {
            Some(text.parse().ok().filter(|_| !text.starts_with('+')).ok_or_else(|| unconvertible("uint"))?)
        }
        _ => return Err(no_overload()),
    };
    Ok(Uint(number.ok_or("unsigned integer overflow")?))
}

fn double(value: &Value) -> Outcome {
    Ok(Double(match value {
        Double(number) => *number,
        Int(number) => *number as f64,
        Uint(number) => *number as f64,
        Value::String(text) => {
            let is_in_range = |number: &f64| number.is_finite() || !text.contains(|c: char| c.is_ascii_digit());
            text.parse().ok().filter(is_in_range).ok_or_else(|| unconvertible("double"))?
        }
        _ => return Err(no_overload()),
    }))
}

/// What `string()` gives.
pub(super) fn text(value: &Value) -> Result<String, Error> {
    Ok(match value {
        Value::String(text) => text.to_string(),
        Bool(flag) => flag.to_string(),
        Int(number) => number.to_string(),
        Uint(number) => number.to_string(),
        Double(number) => shortest(*number),
        Bytes(bytes) => {
            str::from_utf8(bytes).map_err(|_| "invalid UTF-8 in bytes, cannot convert to string")?.to_owned()
        }
        Duration(nanos) => format!("{}s", (nanos / 1_000_000_000) as f64 + (nanos % 1_000_000_000) as f64 / 1e9),
        Time(time) => time.to_string(),
        Ip(address) => address.to_string(),
        Cidr(network) => network.to_string(),
        _ => return Err(no_overload()),
    })
}

/// Go's `%g`.
fn shortest(number: f64) -> String {
    let scientific = format!("{number:e}");
    match scientific.split_once('e').and_then(|(digits, exponent)| Some((digits, exponent.parse::<i32>().ok()?))) {
        Some((digits, exponent)) if !(-4..6).contains(&exponent) => format!("{digits}e{exponent:+03}"),
        Some(_) => number.to_string(),
        None if number.is_nan() => scientific,
        None => if number > 0.0 { "+Inf" } else { "-Inf" }.to_owned(),
    }
}
