//! What a program does whenever the evaluator calls back.

use std::sync::Arc;

use super::{Bindings, Error, Meter, State, meter::limit};
use crate::{
    Value,
    library::{self, Overload, no_overload},
    tree::{Access, Fold},
    value::Map,
};

/// What passing through the evaluator takes.
const STEPS_PER_SITE: u64 = 32;
/// Values are compared and dropped by recursion.
const MAX_NESTING: usize = 250;

pub(super) enum Site {
    Constant(Value),
    /// Selects fields of a variable, or else of its argument.
    Path {
        variable: Option<&'static str>,
        fields: Box<[(Value, Access)]>,
        cost: u64,
    },
    Call {
        overloads: Box<[&'static Overload]>,
        is_free: bool,
    },
    /// A literal, with which of its members are optional.
    List(Box<[bool]>),
    Map(Box<[bool]>),
    /// Passes on the result of logic, which has outweighed any error of the sites from `first` on.
    Decided {
        first: usize,
    },
    /// Passes on what a loop ranges over.
    Range,
    /// Passes on the value of a loop's body. If the loop keeps none, `start` is the site of its range.
    Round {
        cost: u64,
        start: Option<usize>,
    },
    /// Makes a loop's result of the list of its body's values.
    Gather(Fold),
    IsPresent,
    Wrap,
    Unwrap,
}

impl Site {
    pub fn run(
        &self,
        own: usize,
        bindings: &Bindings,
        state: &mut State,
        mut given: Vec<Value>,
    ) -> Result<Value, Error> {
        let meter = &mut state.meter;
        meter.work(STEPS_PER_SITE)?;
        let value = match self {
            Self::Constant(value) => value.clone(),
            Self::Path { variable, fields, cost } => {
                meter.charge(*cost)?;
                let start = variable.map_or_else(|| given.swap_remove(0), |name| bindings.get(name)).read()?;
                fields
                    .iter()
                    .try_fold(start, |value, (field, access)| select(bindings, meter, &value, field, *access))?
            }
            Self::Call { overloads, .. }
                if matches!(given[..], [Value::Variables, _]) && overloads[0].name == "_[_]" =>
            {
                select(bindings, meter, &given[0], &given[1], Access::Plain)?
            }
            Self::Call { overloads, is_free } => library::call(overloads, meter, &given, *is_free)?,
            Self::List(_) | Self::Map(_) => self.build(meter, given)?,
            Self::Decided { first } => {
                state.first_error.take_if(|(site, _)| (*first..own).contains(site));
                given.swap_remove(0)
            }
            Self::Range => {
                state.marks.insert(own, meter.bytes);
                given.swap_remove(0)
            }
            Self::Round { cost, start } => {
                meter.charge(*cost)?;
                match start.and_then(|start| state.marks.get(&start)) {
                    Some(bytes) => meter.bytes = *bytes,
                    None => meter.allocate_items(1)?,
                }
                given.swap_remove(0).read()?
            }
            Self::Gather(fold) => gather(*fold, meter, given.swap_remove(0))?,
            Self::Wrap => Value::optional(given.pop()),
            Self::IsPresent => unwrap(given.swap_remove(0), true)?.is_some().into(),
            Self::Unwrap => unwrap(given.swap_remove(0), true)?.ok_or_else(no_overload)?,
        };
        if value.depth() > MAX_NESTING {
            return Err(limit(format_args!("a value may nest {MAX_NESTING} levels deep")));
        }
        Ok(value)
    }

    /// Makes a literal of its parts.
    pub fn build(&self, meter: &mut Meter, parts: Vec<Value>) -> Result<Value, Error> {
        meter.allocate_items(parts.len())?;
        match self {
            Self::Map(optional) => {
                meter.charge(30)?;
                let entries = parts.chunks(2).zip(optional).map(|(entry, is_optional)| {
                    Ok(unwrap(entry[1].clone(), *is_optional)?.map(|value| (entry[0].clone(), value)))
                });
                map(meter, entries.filter_map(Result::transpose).collect::<Result<_, Error>>()?)
            }
            Self::List(optional) => {
                meter.charge(10)?;
                let items = parts.into_iter().zip(optional).map(|(item, is_optional)| unwrap(item, *is_optional));
                Ok(Value::list(items.filter_map(Result::transpose).collect::<Result<_, _>>()?))
            }
            _ => Err(no_overload()),
        }
    }
}

fn unwrap(value: Value, is_optional: bool) -> Result<Option<Value>, Error> {
    match value {
        value if !is_optional => Ok(Some(value)),
        Value::Optional(inner) => Ok(inner.map(Arc::unwrap_or_clone)),
        _ => Err(no_overload()),
    }
}

fn select(bindings: &Bindings, meter: &mut Meter, from: &Value, field: &Value, access: Access) -> Result<Value, Error> {
    meter.work(field.bytes())?;
    let is_optional = access == Access::Optional || matches!(from, Value::Optional(_));
    let found = match if let Value::Optional(Some(inner)) = from { inner } else { from } {
        Value::Map(map) => map.get(field).map(Value::read).transpose()?,
        Value::Variables => bindings.variable(field.as_str().unwrap_or_default(), meter)?,
        Value::List(_) => return Err("unsupported index type 'string' in list".into()),
        _ => None,
    };
    meter.charge((found.is_some() && access != Access::Presence).into())?;
    match access {
        Access::Presence => Ok(found.is_some().into()),
        _ if is_optional => Ok(Value::optional(found)),
        _ => found.ok_or_else(|| field.missing().into()),
    }
}

fn map(meter: &mut Meter, entries: Vec<(Value, Value)>) -> Result<Value, Error> {
    let rounds = u64::from(entries.len().max(2).ilog2());
    for (key, _) in &entries {
        meter.work(rounds * (4 + key.bytes() / 32))?;
        if !key.is_key() {
            return Err(format!("unsupported key type: {}", key.type_name()).into());
        }
    }
    Ok(Map::of(entries))
}

fn gather(fold: Fold, meter: &mut Meter, list: Value) -> Result<Value, Error> {
    let entries: Vec<_> = match fold {
        Fold::All | Fold::Exists | Fold::List => return Ok(list),
        Fold::ExistsOne => return meter.charge(2 * list.size()).map(|()| (list.size() == 1).into()),
        Fold::Values => list.items().chunks(2).map(|entry| (entry[0].clone(), entry[1].clone())).collect(),
        Fold::Entries => {
            let mut entries = Vec::new();
            for part in list.items() {
                let Value::Map(part) = part else { return Err(no_overload()) };
                meter.allocate_items(part.entries.len())?;
                entries.extend_from_slice(&part.entries);
            }
            entries
        }
    };
    let count = entries.len() as u64;
    let map = map(meter, entries)?;
    if map.size() < count { Err("insert failed: a key already exists".into()) } else { Ok(map) }
}
