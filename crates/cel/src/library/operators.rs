//! Arithmetic, comparison, indexing and optionals.

use std::cmp::Ordering;

use super::{Outcome, Row, compare, no_overload, of};
use crate::{
    Error,
    Value::{self, *},
    run::Meter,
};

macro_rules! relation {
    ($name:literal, $holds:ident) => {
        (
            concat!(
                $name, "(T T) bool | bool int uint double string bytes time duration;",
                $name, "(int T) bool | uint double;",
                $name, "(uint T) bool | int double;",
                $name, "(double T) bool | int uint",
            ),
            of!([a, b] => order(a, b)?.$holds()),
        )
    };
}

pub(super) const ROWS: &[Row] = &[
    ("!_(bool) bool", of!([Bool(flag)] => !flag)),
    ("-_(int) int", of!([Int(number)] => number.checked_neg().ok_or(OVERFLOW)?)),
    ("-_(double) double", of!([Double(number)] => Double(-number))),
    (
        "_+_(T T) T | bytes double duration int list<A> string uint; _+_(duration time) time; _+_(time duration) time",
        of!(meter, [a, b] => add(meter, a, b)?),
    ),
    (
        "_-_(T T) T | double duration int uint; _-_(time duration) time; _-_(time time) duration",
        of!([a, b] => subtract(a, b)?),
    ),
    (
        "_*_(T T) T | double int uint",
        of!([a, b] => arithmetic(a, b, |a, b| a.checked_mul(b).ok_or(OVERFLOW), |a, b| a * b)?),
    ),
    (
        "_/_(T T) T | double int uint",
        of!([a, b] => arithmetic(a, b, |a, b| a.checked_div(b).ok_or("division by zero"), |a, b| a / b)?),
    ),
    ("_%_(T T) T | int uint", of!([a @ (Int(_) | Uint(_)), b] => arithmetic(a, b, remainder, |a, b| a % b)?)),
    ("_==_(A A) bool", of!(meter, [a, b] => compare::equal(meter, a, b)?)),
    ("_!=_(A A) bool", of!(meter, [a, b] => !compare::equal(meter, a, b)?)),
    relation!("_<_", is_lt),
    relation!("_<=_", is_le),
    relation!("_>_", is_gt),
    relation!("_>=_", is_ge),
    ("@in(A list<A>) bool; @in(A map<A,B>) bool", of!(meter, [item, container] => contains(meter, container, item)?)),
    (
        "_[_](list<A> int) A; _[_](map<A,B> A) B; _[_](optional<list<A>> int) optional<A>; \
         _[_](optional<map<A,B>> A) optional<B>",
        of!([container, key] => index(container, key, false)?),
    ),
    (
        "_[?_](T int) optional<A> | list<A> optional<list<A>>; _[?_](T A) optional<B> | map<A,B> optional<map<A,B>>",
        of!([container, key] => index(container, key, true)?),
    ),
    (
        "size(T) int | bytes list<A> map<A,B> string; (T).size() int | bytes list<A> map<A,B> string",
        of!([value] => value.size() as i64),
    ),
    ("optional.of(A) optional<A>", of!([value] => Value::optional(Some(value.clone())))),
    (
        "optional.ofNonZeroValue(A) optional<A>",
        of!([value] => Value::optional((!is_zero(value)).then(|| value.clone()))),
    ),
    ("optional.none() optional<A>", of!([] => Optional(None))),
    ("(optional<A>).hasValue() bool", of!([Optional(inner)] => inner.is_some())),
    ("(optional<A>).value() A", of!([Optional(inner)] => inner.as_ref().ok_or("optional.none() dereference")?.read()?)),
    // These two are lowered to conditionals, because their argument is evaluated only if it is needed.
    ("(optional<A>).or(optional<A>) optional<A>; (optional<A>).orValue(A) A", |_, _| Err(no_overload())),
];

pub(super) const OVERFLOW: &str = "integer overflow";

pub(super) fn order(a: &Value, b: &Value) -> Result<Ordering, Error> {
    let is_nan = |value: &Value| matches!(value, Double(number) if number.is_nan());
    a.order(b).ok_or_else(|| if is_nan(a) || is_nan(b) { "NaN values cannot be ordered".into() } else { no_overload() })
}

fn arithmetic(
    a: &Value,
    b: &Value,
    whole: fn(i128, i128) -> Result<i128, &'static str>,
    real: fn(f64, f64) -> f64,
) -> Outcome {
    match (a, b) {
        (Int(a), Int(b)) => Ok(Int(whole((*a).into(), (*b).into())?.try_into().map_err(|_| OVERFLOW)?)),
        (Uint(a), Uint(b)) => {
            match whole((*a).into(), (*b).into()).and_then(|exact| exact.try_into().or(Err(OVERFLOW))) {
                Err(OVERFLOW) => Err("unsigned integer overflow".into()),
                other => Ok(Uint(other?)),
            }
        }
        (Double(a), Double(b)) => Ok(Double(real(*a, *b))),
        _ => Err(no_overload()),
    }
}

fn remainder(a: i128, b: i128) -> Result<i128, &'static str> {
    if (a, b) == (i64::MIN.into(), -1) { Err(OVERFLOW) } else { a.checked_rem(b).ok_or("modulus by zero") }
}

pub(super) fn add(meter: &mut Meter, a: &Value, b: &Value) -> Outcome {
    meter.allocate(a.bytes() + b.bytes())?;
    match (a, b) {
        (String(a), String(b)) => Ok([&**a, b].concat().into()),
        (Bytes(a), Bytes(b)) => Ok(Bytes([&**a, b].concat().into())),
        (List(a), List(b)) => compare::concatenate(meter, a, b),
        (Duration(a), Duration(b)) => Ok(Duration(a.checked_add(*b).ok_or(OVERFLOW)?)),
        (Time(time), Duration(nanos)) | (Duration(nanos), Time(time)) => time.after((*nanos).into()),
        _ => arithmetic(a, b, |a, b| Ok(a + b), |a, b| a + b),
    }
}

fn subtract(a: &Value, b: &Value) -> Outcome {
    match (a, b) {
        (Duration(a), Duration(b)) => Ok(Duration(a.checked_sub(*b).ok_or(OVERFLOW)?)),
        (Time(time), Duration(nanos)) => time.after(-i128::from(*nanos)),
        (Time(a), Time(b)) => Ok(Duration((a.nanos() - b.nanos()).try_into().map_err(|_| OVERFLOW)?)),
        _ => arithmetic(a, b, |a, b| Ok(a - b), |a, b| a - b),
    }
}

fn contains(meter: &mut Meter, container: &Value, item: &Value) -> Result<bool, Error> {
    match container {
        List(list) => Ok(compare::position(meter, &list.items, item)?.is_some()),
        Map(map) => Ok(map.get(item).is_some()),
        _ => Err(no_overload()),
    }
}

fn index(container: &Value, key: &Value, is_optional: bool) -> Outcome {
    let found = match (container, key) {
        (Optional(None), _) => return Ok(Optional(None)),
        (Optional(Some(inner)), _) => return index(inner, key, true),
        (Map(map), _) => map.get(key).ok_or_else(|| key.missing()),
        (List(list), Int(_) | Uint(_) | Double(_)) => {
            let position = match *key {
                Int(position) => position.into(),
                Uint(position) => position.into(),
                Double(position) if position.fract() == 0.0 => position as i128,
                _ => return Err("unsupported index value in list".into()),
            };
            let item = usize::try_from(position).ok().and_then(|position| list.items.get(position));
            item.ok_or_else(|| format!("index out of bounds: {position}"))
        }
        (List(_), _) => return Err(format!("unsupported index type '{}' in list", key.type_name()).into()),
        _ => Err(key.missing()),
    };
    if is_optional { Ok(Value::optional(found.ok().map(Value::read).transpose()?)) } else { Ok(found?.read()?) }
}

fn is_zero(value: &Value) -> bool {
    match value {
        Null | Bool(false) | Int(0) | Uint(0) | Duration(0) => true,
        Double(number) => *number == 0.0,
        Time(time) => time.is_zero(),
        String(_) | Bytes(_) => value.bytes() == 0,
        _ => value.size() == 0,
    }
}
