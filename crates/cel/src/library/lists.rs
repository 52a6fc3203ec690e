//! Functions of lists, and of lists as sets.

use std::cmp::Ordering;

use super::{Outcome, Row, compare, no_overload, of, operators};
use crate::{
    Error,
    Value::{self, Double, Duration, Int, List, Optional, Uint},
    run::Meter,
};

pub(super) const ROWS: &[Row] = &[
    (
        "(list<T>).isSorted() bool | int uint double bool duration time string bytes",
        of!(meter, [List(list)] => {
            let mut is_sorted = true;
            for pair in list.items.windows(2) {
                is_sorted = is_sorted && order(meter, &pair[0], &pair[1])? != Some(Ordering::Greater);
            }
            is_sorted
        }),
    ),
    ("(list<int>).sum() int", of!(meter, [List(list)] => sum(meter, Int(0), &list.items)?)),
    ("(list<uint>).sum() uint", of!(meter, [List(list)] => sum(meter, Uint(0), &list.items)?)),
    ("(list<double>).sum() double", of!(meter, [List(list)] => sum(meter, Double(0.0), &list.items)?)),
    ("(list<duration>).sum() duration", of!(meter, [List(list)] => sum(meter, Duration(0), &list.items)?)),
    (
        "(list<T>).min() T | int uint double bool duration time string bytes",
        of!(meter, [List(list)] => extreme(meter, &list.items, Ordering::Less)?.ok_or("min called on empty list")?),
    ),
    (
        "(list<T>).max() T | int uint double bool duration time string bytes",
        of!(meter, [List(list)] => extreme(meter, &list.items, Ordering::Greater)?.ok_or("max called on empty list")?),
    ),
    (
        "(list<A>).indexOf(A) int",
        of!(meter, [List(list), item] => {
            compare::position(meter, &list.items, item)?.map_or(-1, |index| index as i64)
        }),
    ),
    (
        "(list<A>).lastIndexOf(A) int",
        of!(meter, [List(list), item] => {
            let from_end = compare::position(meter, list.items.iter().rev(), item)?;
            from_end.map_or(-1, |back| (list.items.len() - 1 - back) as i64)
        }),
    ),
    ("(list<A>).first() optional<A>", of!([List(list)] => Value::optional(list.items.first().cloned()))),
    ("(list<A>).last() optional<A>", of!([List(list)] => Value::optional(list.items.last().cloned()))),
    (
        "optional.unwrap(list<optional<A>>) list<A>; (list<optional<A>>).unwrapOpt() list<A>",
        of!(meter, [List(list)] => present(meter, &list.items)?),
    ),
    ("sets.contains(list<A> list<A>) bool", of!(meter, [a, b] => !has_any(meter, a, b, false)?)),
    ("sets.intersects(list<A> list<A>) bool", of!(meter, [a, b] => has_any(meter, a, b, true)?)),
    (
        "sets.equivalent(list<A> list<A>) bool",
        of!(meter, [a, b] => !has_any(meter, a, b, false)? && !has_any(meter, b, a, false)?),
    ),
];

/// Items of different types have no order, which is no error.
fn order(meter: &mut Meter, a: &Value, b: &Value) -> Result<Option<Ordering>, Error> {
    meter.work(4 + a.bytes().min(b.bytes()) / 32)?;
    if [a, b].iter().all(|item| item.is_key() || matches!(item, Double(_))) {
        Ok(a.order(b))
    } else {
        Err(no_overload())
    }
}

fn sum(meter: &mut Meter, zero: Value, items: &[Value]) -> Outcome {
    items.iter().try_fold(zero, |total, item| operators::add(meter, &total, item))
}

fn extreme(meter: &mut Meter, items: &[Value], wanted: Ordering) -> Result<Option<Value>, Error> {
    let Some(first) = items.first() else { return Ok(None) };
    let better = |best, item| order(meter, item, best).map(|order| if order == Some(wanted) { item } else { best });
    items.iter().try_fold(first, better).map(|best| Some(best.clone()))
}

fn present(meter: &mut Meter, items: &[Value]) -> Outcome {
    meter.allocate_items(items.len())?;
    let inner = items.iter().filter_map(|item| match item {
        Optional(inner) => inner.as_deref().cloned().map(Ok),
        _ => Some(Err(no_overload())),
    });
    Ok(Value::list(inner.collect::<Result<_, _>>()?))
}

/// Whether any of `items` is in `set`, or is not.
fn has_any(meter: &mut Meter, set: &Value, items: &Value, is_in: bool) -> Result<bool, Error> {
    for item in items.items() {
        meter.work(1)?;
        if compare::position(meter, set.items(), item)?.is_some() == is_in {
            return Ok(true);
        }
    }
    Ok(false)
}
