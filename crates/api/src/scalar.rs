//! The text forms of times and bytes, which both codecs need.

use base64::{
    Engine, alphabet,
    engine::{GeneralPurpose, GeneralPurposeConfig},
};
use jiff::Timestamp;
use serde_json::Value;

use crate::{
    error::{Error, Path},
    schema::{Shape, Type},
};

/// Like Go's, it does not mind what the unused bits of the last character are.
const BASE64: GeneralPurpose =
    GeneralPurpose::new(&alphabet::STANDARD, GeneralPurposeConfig::new().with_decode_allow_trailing_bits(true));

/// The first instant of the year 1, which Go takes for no time at all.
const ZERO_TIME: i64 = -62_135_596_800;

const WHOLE_SECONDS: &str = "0000-00-00T00:00:00";

pub fn to_base64(bytes: &[u8]) -> String {
    BASE64.encode(bytes)
}

/// Line breaks, as the `base64` program makes them, are skipped.
pub fn from_base64(text: &str) -> Option<Vec<u8>> {
    BASE64.decode(text.replace(['\r', '\n'], "")).ok()
}

/// Reads RFC 3339 and no other part of ISO 8601. A `MicroTime` has exactly six decimals.
pub(crate) fn parse_time(text: &str, shape: Shape) -> Option<Timestamp> {
    let zone =
        ["Z", "+00:00", "-00:00"].iter().find(|zone| fits(text.get(text.len().saturating_sub(zone.len())..), zone))?;
    let fraction = text.get(WHOLE_SECONDS.len()..text.len() - zone.len());
    let is_exact = if shape == Shape::Time { fraction.is_some() } else { fits(fraction, ".000000") };
    (is_exact && text.len() <= 64 && fits(text.get(..WHOLE_SECONDS.len()), WHOLE_SECONDS)).then(|| text.parse().ok())?
}

/// A zero in `pattern` stands for any digit.
fn fits(text: Option<&str>, pattern: &str) -> bool {
    let blank = |byte: u8| if byte.is_ascii_digit() { b'0' } else { byte };
    text.is_some_and(|text| text.bytes().map(blank).eq(pattern.bytes()))
}

/// Whether [`time_value`] would give back `text`, which was read as `time`. A leap second is read as the one before.
pub(crate) fn is_canonical_time(text: &str, time: Timestamp, shape: Shape) -> bool {
    let ending = if shape == Shape::Time { "Z" } else { ".000000Z" };
    fits(text.get(WHOLE_SECONDS.len()..), ending) && !text.contains(":60") && time.as_second() != ZERO_TIME
}

/// A `Time` or a `MicroTime` in JSON.
pub fn time_value(time: Timestamp, shape: Shape) -> Value {
    match shape {
        _ if time.as_second() == ZERO_TIME => Value::Null,
        Shape::MicroTime => format!("{time:.6}").into(),
        _ => format!("{time:.0}").into(),
    }
}

pub(crate) fn describe(shape: Shape) -> &'static str {
    match shape {
        Shape::Bool => "a boolean",
        Shape::Int32 => "a 32-bit integer",
        Shape::Int64 => "a 64-bit integer",
        Shape::Float => "a number",
        Shape::String => "a string",
        Shape::Bytes => "a string in base64",
        Shape::Time => "a time such as 2006-01-02T15:04:05Z",
        Shape::MicroTime => "a time such as 2006-01-02T15:04:05.000000Z",
        Shape::Quantity => "a quantity",
        Shape::IntOrString => "a 32-bit integer or a string",
        Shape::Any => "any value",
        Shape::List => "a list",
        Shape::Map | Shape::Struct | Shape::Union => "an object",
    }
}

/// The error for a value that is not of its type. It quotes no string, nor a number in the place of one: either
/// might be a secret.
pub(crate) fn mismatch(ty: Type, found: &Value, path: Path) -> Error {
    let found = match found {
        Value::String(_) => "a string".to_owned(),
        Value::Number(_) if matches!(ty.shape(), Shape::String | Shape::Bytes) => "a number".to_owned(),
        Value::Array(_) => "a list".to_owned(),
        Value::Object(_) => "an object".to_owned(),
        Value::Null | Value::Bool(_) | Value::Number(_) => found.to_string(),
    };
    path.error(format_args!("expected {}, found {found}", describe(ty.shape())))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), cases: 2000, ..Default::default() })]

        #[test]
        fn a_time_is_left_as_it_is_only_if_writing_it_anew_would_change_nothing(
            text in "(0000|0001|1969|2024)-(01|02)-(01|29)[T ](00|23):(00|59):(00|59|60)(|\\.5|\\.000000|\\.123456|é)(Z|Z|z|\\+00:00|-01:30|)",
            shape in prop::sample::select(&[Shape::Time, Shape::MicroTime][..]),
        ) {
            if let Some(time) = parse_time(&text, shape) {
                prop_assert_eq!(is_canonical_time(&text, time, shape), time_value(time, shape) == text);
            }
        }
    }
}
