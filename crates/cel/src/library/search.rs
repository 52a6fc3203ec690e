//! The functions that take a regular expression.

use std::sync::Arc;

use super::{Outcome, Row, made, no_overload, of, pattern::Pattern, strings::limit};
use crate::{
    Error,
    Value::{self, String as Text},
    run::Meter,
};

/// A constant pattern with more states is compiled for each evaluation, so that programs stay small.
const STATES_KEPT: u64 = 5000;

pub(super) const ROWS: &[Row] = &[
    (
        "matches(string string) bool; (string).matches(string) bool",
        of!(meter, [Text(text), pattern] => prepare(meter, pattern, text)?.regex()?.is_match(&**text)),
    ),
    (
        "(string).find(string) string",
        of!(meter, [Text(text), pattern] => {
            let found = prepare(meter, pattern, text)?.regex()?.find(&**text);
            made(meter, found.map_or("", |found| &text[found.range()]))?
        }),
    ),
    ("(string).findAll(string) list<string>; (string).findAll(string int) list<string>", find_all),
];

/// What a program holds for a constant pattern.
pub(crate) fn constant(text: &Arc<str>) -> Result<Value, String> {
    let pattern = Pattern::new(text)?;
    Ok(if pattern.states > STATES_KEPT { Text(text.clone()) } else { Value::Pattern(Arc::new(pattern)) })
}

/// Reads a pattern unless it is constant or the one last used, and charges for one search of `text`.
fn prepare(meter: &mut Meter, pattern: &Value, text: &str) -> Result<Arc<Pattern>, Error> {
    let pattern = match (pattern, &meter.last_pattern) {
        (Value::Pattern(pattern), _) => pattern.clone(),
        (Text(source), Some(last)) if last.text == *source => last.clone(),
        (Text(source), _) => {
            let pattern = Pattern::new(source);
            // One that is refused may have taken as long as the largest that its length allows.
            meter.work(
                2000 + 200 * pattern.as_ref().map_or(1000 * source.len().min(500) as u64, |sound| sound.states),
            )?;
            meter.last_pattern.insert(Arc::new(pattern?)).clone()
        }
        _ => return Err(no_overload()),
    };
    meter.work(text.len() as u64 * pattern.width / 4)?;
    Ok(pattern)
}

fn find_all(meter: &mut Meter, arguments: &[Value]) -> Outcome {
    let [Text(text), pattern, rest @ ..] = arguments else { return Err(no_overload()) };
    let (pattern, mut found) = (prepare(meter, pattern, text)?, Vec::new());
    for each in pattern.regex()?.find_iter(&**text).take(limit(rest)) {
        meter.work(16 + if pattern.overshoots { (text.len() - each.end()) as u64 / 4 } else { 0 })?;
        meter.allocate(48)?;
        found.push(made(meter, &text[each.range()])?);
    }
    Ok(Value::list(found))
}
