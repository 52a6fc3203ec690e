//! Every function and operator that Kubernetes offers, one row for each.
//!
//! A row's signatures are separated by `;`. Each is `name(parameters) result`, after `(receiver).` for a member. `A`
//! and `B` stand for any type, and `T` for each of the types after a `|`.

pub(crate) mod authorizer;
mod compare;
mod convert;
pub(crate) mod cost;
mod lists;
pub(crate) mod named;
mod net;
mod operators;
pub(crate) mod pattern;
pub(crate) mod printf;
pub(crate) mod quantity;
pub(crate) mod search;
mod strings;
pub(crate) mod time;
pub(crate) mod url;
mod versions;

use std::{collections::BTreeMap, sync::LazyLock};

use crate::{Budget, Error, Type, Value, run::Meter, types};

type Outcome = Result<Value, Error>;
type Function = fn(&mut Meter, &[Value]) -> Outcome;
type Row = (&'static str, Function);

/// A function of arguments that match the patterns.
macro_rules! of {
    ($meter:pat, [$($argument:pat),*] => $body:expr) => {
        |$meter, arguments| match arguments {
            [$($argument),*] => Ok(crate::Value::from($body)),
            _ => Err(crate::library::no_overload()),
        }
    };
    ([$($argument:pat),*] => $body:expr) => {
        of!(_, [$($argument),*] => $body)
    };
}
use of;

const ROWS: [&[Row]; 13] = [
    operators::ROWS,
    convert::ROWS,
    time::ROWS,
    strings::ROWS,
    printf::ROWS,
    search::ROWS,
    lists::ROWS,
    url::ROWS,
    net::ROWS,
    quantity::ROWS,
    versions::ROWS,
    named::ROWS,
    authorizer::ROWS,
];

/// The short names in signatures.
const NAMES: [(&str, &str); 14] = [
    ("duration", types::DURATION),
    ("time", types::TIMESTAMP),
    ("optional", types::OPTIONAL),
    ("url", types::URL),
    ("ip", types::IP),
    ("cidr", types::CIDR),
    ("quantity", types::QUANTITY),
    ("semver", types::SEMVER),
    ("format", types::FORMAT),
    ("authorizer", types::AUTHORIZER),
    ("path", types::PATH_CHECK),
    ("group", types::GROUP_CHECK),
    ("resource", types::RESOURCE_CHECK),
    ("decision", types::DECISION),
];

pub(crate) struct Overload {
    pub name: &'static str,
    pub is_member: bool,
    pub parameters: Vec<Type>,
    pub result: Type,
    function: Function,
}

static OVERLOADS: LazyLock<BTreeMap<&str, Vec<Overload>>> = LazyLock::new(|| {
    let mut table = BTreeMap::<_, Vec<_>>::new();
    for (signatures, function) in ROWS.into_iter().flatten() {
        for signature in signatures.split(';') {
            let (signature, choices) = signature.split_once('|').unwrap_or((signature, "T"));
            let overloads =
                choices.split_whitespace().filter_map(|each| Overload::read(signature.trim(), each, *function));
            overloads.for_each(|overload| table.entry(overload.name).or_default().push(overload));
        }
    }
    table
});

impl Overload {
    fn read(signature: &'static str, choice: &'static str, function: Function) -> Option<Self> {
        let (receiver, rest) = signature.strip_prefix('(').and_then(|rest| rest.split_once(").")).unzip();
        let (name, rest) = rest.unwrap_or(signature).split_once('(')?;
        let (parameters, result) = rest.split_once(") ")?;
        let parameters = receiver.into_iter().chain(parameters.split_whitespace()).map(|each| read_type(each, choice));
        let result = read_type(result, choice);
        Some(Self { name, is_member: receiver.is_some(), parameters: parameters.collect(), result, function })
    }

    /// The name of a parameter's type, or "".
    pub fn parameter(&self, index: usize) -> &'static str {
        self.parameters.get(index).map_or("", Type::name)
    }

    pub fn is_conversion(&self) -> bool {
        matches!(
            self.name,
            "bool" | "bytes" | "double" | "duration" | "dyn" | "int" | "string" | "timestamp" | "type" | "uint"
        )
    }

    /// An operator takes more than it declares, such as a whole double for an index.
    fn takes(&self, arguments: &[Value]) -> bool {
        self.name.starts_with(['_', '@'])
            || self.parameters.iter().zip(arguments).all(|(ty, value)| has_type(value, ty))
    }
}

fn read_type(text: &'static str, choice: &'static str) -> Type {
    let (name, parameters) = text.strip_suffix('>').and_then(|text| text.split_once('<')).unwrap_or((text, ""));
    let parameters = if name == "map" { parameters.split(',').collect() } else { vec![parameters] };
    let parameters = parameters.into_iter().filter(|each| !each.is_empty()).map(|each| read_type(each, choice));
    match name {
        "A" => Type::Unknown(0),
        "B" => Type::Unknown(1),
        "T" => read_type(choice, ""),
        "dyn" => Type::Dyn,
        _ => {
            Type::Named(NAMES.iter().find(|(short, _)| *short == name).map_or(name, |row| row.1), parameters.collect())
        }
    }
}

/// A list goes by its first item.
fn has_type(value: &Value, ty: &Type) -> bool {
    let Type::Named(name, parameters) = ty else { return true };
    *name == value.type_name() && value.items().first().is_none_or(|first| has_type(first, &parameters[0]))
}

pub(crate) fn overloads(name: &str) -> &'static [Overload] {
    OVERLOADS.get(name).map_or(&[], Vec::as_slice)
}

pub(crate) fn no_overload() -> Error {
    "no such overload".into()
}

/// Calls the first of the overloads that takes the arguments.
pub(crate) fn call(overloads: &[&Overload], meter: &mut Meter, arguments: &[Value], is_free: bool) -> Outcome {
    let overload = overloads.iter().find(|overload| overload.takes(arguments)).ok_or_else(no_overload)?;
    meter.work(cost::steps(overload.name, arguments))?;
    meter.charge(if is_free { 0 } else { cost::before(overload, overloads.len() == 1, arguments) })?;
    (overload.function)(meter, arguments)
}

/// Converts a constant.
pub(crate) fn fold(overloads: &[&Overload], value: &Value) -> Outcome {
    call(overloads, &mut Meter::new(Budget::REQUEST), std::slice::from_ref(value), true)
}

/// A string that a function has made, no longer than a few times its arguments.
fn made(meter: &mut Meter, text: impl AsRef<str>) -> Outcome {
    meter.allocate(text.as_ref().len() as u64)?;
    Ok(text.as_ref().into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_signature_can_be_read() {
        for (signatures, function) in ROWS.into_iter().flatten() {
            for signature in signatures.split(';').filter_map(|each| each.split('|').next()) {
                assert!(Overload::read(signature.trim(), "int", *function).is_some(), "{signature}");
            }
        }
    }
}
