//! What a call is charged, by its arguments. Functions that walk lists or build much add to that themselves.

use super::Overload;
use crate::Value;

pub(crate) fn scaled(size: u64, factor: f64) -> u64 {
    (size as f64 * factor).ceil() as u64
}

/// Upstream's cost. It prices the standard functions only where the checker `is_certain` of the overload.
pub(super) fn before(overload: &Overload, is_certain: bool, arguments: &[Value]) -> u64 {
    let size = |index: usize| arguments.get(index).map_or(0, Value::size);
    let scan = |size| scaled(size, 0.1);
    let search = || scan(size(0) + 1).saturating_mul(scaled(size(1), 0.25));
    match (overload.name, overload.parameter(0), overload.parameter(1)) {
        ("_==_" | "_!=_", ..) => scan(size(0).min(size(1))),
        ("check", ..) => 350_000,
        ("fieldSelector" | "labelSelector", ..) => 10 + scan(size(1)) + scaled(size(1), 0.5) * 50,
        ("isSorted" | "sum" | "min" | "max" | "indexOf" | "lastIndexOf", ..) => match &arguments[0] {
            Value::List(list) => list.items.iter().map(|item| if has_size(item) { item.bytes() / 10 } else { 1 }).sum(),
            text => text.bytes() / 10,
        },
        (
            "url" | "lowerAscii" | "upperAscii" | "substring" | "trim" | "ip" | "cidr" | "isIP" | "isCIDR",
            "string",
            _,
        )
        | ("quantity" | "isQuantity" | "semver" | "isSemver", ..) => scan(size(0)),
        ("replace" | "split" | "ip.isCanonical", ..) => scaled(size(0), 0.2),
        ("find" | "findAll", ..) => search(),
        ("validate", ..) if let Value::Format(format) = arguments[0] => scan(size(1) + 1) * scaled(format.effort, 0.25),
        ("sets.contains" | "sets.intersects", ..) => 1 + size(0) * size(1),
        ("sets.equivalent", ..) => 1 + 2 * size(0) * size(1),
        ("join" | "_[?_]", ..) => 0,
        _ if !is_certain => 1,
        ("_<_" | "_<=_" | "_>_" | "_>=_", "string" | "bytes", _) | ("startsWith" | "endsWith", ..) => {
            scan(size(0).min(size(1)))
        }
        ("bytes", "string", _) | ("string", "bytes", _) | ("format" | "strings.quote", ..) => scan(size(0)),
        ("_+_", "string" | "bytes", _) => scan(size(0) + size(1)),
        ("@in", _, "list") => size(1),
        ("matches", ..) if overload.is_member => search(),
        ("contains", ..) => scan(size(0)) * scan(size(1)),
        _ => 1,
    }
}

fn has_size(value: &Value) -> bool {
    matches!(value, Value::String(_) | Value::Bytes(_) | Value::List(_) | Value::Map(_))
}

/// The time of going over the strings among the arguments.
pub(super) fn steps(name: &str, arguments: &[Value]) -> u64 {
    let bytes: u64 = arguments.iter().map(Value::bytes).sum();
    match name {
        "dyn" | "type" | "optional.of" | "optional.ofNonZeroValue" => 0,
        "size" | "startsWith" | "endsWith" => bytes / 32,
        // The name of an object's field is unescaped.
        "_[_]" | "_[?_]" | "@in" if arguments.iter().any(Value::is_object) => 4 * bytes,
        operator if operator.starts_with(['_', '@']) => bytes / 32,
        "isSorted" | "sum" | "min" | "max" | "indexOf" | "lastIndexOf" => bytes + arguments[0].items().len() as u64,
        _ => bytes,
    }
}
