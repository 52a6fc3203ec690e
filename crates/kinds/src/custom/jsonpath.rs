//! kubectl's dialect of JSONPath, in which printer columns are written.

use std::cmp::Ordering;

use serde_json::Value;

/// How many values one path may pass through. `..` and unions multiply them.
const MAX_VISITS: usize = 100_000;

pub(super) struct JsonPath(Vec<Step>);

enum Step {
    Field(String),
    /// `.*`
    All,
    /// `..`
    Descend,
    /// `[start:end:stride]`
    Slice(Option<i64>, Option<i64>, usize),
    Index(i64),
    Union(Vec<Vec<Step>>),
    /// `[?(@.a)]`, or `[?(@.a == "b")]` with the orders that pass.
    Filter(Operand, Option<(&'static [Ordering], Operand)>),
}

enum Operand {
    Path(Vec<Step>),
    Literal(Value),
}

impl JsonPath {
    pub fn parse(text: &str) -> Option<Self> {
        steps(text).map(Self)
    }

    /// The first value that it finds, unless it meets one of the wrong type on the way.
    pub fn first<'a>(&'a self, object: &'a Value) -> Option<&'a Value> {
        follow(&self.0, vec![object], &mut { MAX_VISITS })?.first().copied()
    }
}

fn steps(mut rest: &str) -> Option<Vec<Step>> {
    let mut found = Vec::new();
    loop {
        rest = rest.trim_start_matches([' ', '@', '$']);
        if let Some(filter) = rest.strip_prefix("[?(") {
            // It ends at the first parenthesis outside quotes, so filters do not nest.
            let mut quote = None;
            let end = filter.find(|c| {
                quote = if quote == Some(c) { None } else { quote.or(Some(c).filter(|c| matches!(c, '"' | '\''))) };
                c == ')' && quote.is_none()
            })?;
            found.push(condition(&filter[..end])?);
            rest = filter[end..].strip_prefix(")]")?;
        } else if let Some(inner) = rest.strip_prefix('[') {
            let (inner, after) = inner.split_once(']')?;
            let mut choices = inner.split(',').map(|choice| subscript(choice.trim())).collect::<Option<Vec<_>>>()?;
            found.extend(if choices.len() == 1 { choices.remove(0) } else { vec![Step::Union(choices)] });
            rest = after;
        } else if let Some(after) = rest.strip_prefix("..") {
            found.push(Step::Descend);
            rest = if after.starts_with(|c: char| c.is_alphanumeric() || c == '_') { &rest[1..] } else { after };
        } else if let Some(after) = rest.strip_prefix('.') {
            let mut is_escaped = false;
            let end = after.find(|c: char| {
                let ends = !is_escaped && (c.is_ascii_whitespace() || ".,[]$@{}".contains(c));
                is_escaped = !is_escaped && c == '\\';
                ends
            });
            let name;
            (name, rest) = after.split_at(end.unwrap_or(after.len()));
            found.push(if name == "*" { Step::All } else { Step::Field(name.replace('\\', "")) });
        } else {
            return rest.is_empty().then_some(found);
        }
    }
}

fn subscript(text: &str) -> Option<Vec<Step>> {
    // A quoted name is read as a path, so a dot in it must be escaped too.
    if let Some(name) = text.strip_prefix('\'').and_then(|text| text.strip_suffix('\'')) {
        return steps(&format!(".{name}"));
    }
    let number = |text: &str| if text.is_empty() { Some(None) } else { text.parse().ok().map(Some) };
    let numbers = if text == "*" { ":" } else { text }.split(':').map(number).collect::<Option<Vec<_>>>()?;
    Some(vec![match numbers[..] {
        [index] => Step::Index(index.unwrap_or(0)),
        [start, end] => Step::Slice(start, end, 1),
        [start, end, stride] => Step::Slice(start, end, stride.unwrap_or(1).try_into().unwrap_or(0)),
        _ => return None,
    }])
}

fn condition(text: &str) -> Option<Step> {
    use Ordering::*;
    let is_operator = |c| matches!(c, '!' | '<' | '>' | '=');
    let Some(at) = text.find(is_operator) else { return Some(Step::Filter(operand(text)?, None)) };
    let right = text[at..].trim_start_matches(is_operator);
    let orders: &[_] = match &text[at..text.len() - right.len()] {
        "==" => &[Equal],
        "!=" => &[Less, Greater],
        "<" => &[Less],
        "<=" => &[Less, Equal],
        ">" => &[Greater],
        ">=" => &[Greater, Equal],
        _ => &[],
    };
    Some(Step::Filter(operand(&text[..at])?, Some((orders, operand(right)?))))
}

fn operand(text: &str) -> Option<Operand> {
    let text = text.trim();
    match text.strip_prefix('\'').and_then(|text| text.strip_suffix('\'')) {
        Some(quoted) => Some(Operand::Literal(quoted.into())),
        None if text.starts_with(['@', '$', '.']) => steps(text).map(Operand::Path),
        None => Some(Operand::Literal(serde_json::from_str(text).unwrap_or_default())),
    }
}

fn follow<'a>(steps: &'a [Step], mut values: Vec<&'a Value>, budget: &mut usize) -> Option<Vec<&'a Value>> {
    for step in steps {
        let mut next = Vec::new();
        *budget = budget.checked_sub(1)?;
        for value in values {
            let before = next.len();
            take(step, value, &mut next, budget)?;
            *budget = budget.checked_sub(1 + next.len() - before)?;
        }
        values = next;
    }
    Some(values)
}

fn children(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten().chain(value.as_object().into_iter().flat_map(|map| map.values()))
}

fn descend<'a>(value: &'a Value, found: &mut Vec<&'a Value>, budget: &mut usize) -> Option<()> {
    *budget = budget.checked_sub(1)?;
    found.extend(children(value).next().map(|_| value));
    children(value).try_for_each(|child| descend(child, found, budget))
}

fn take<'a>(step: &'a Step, value: &'a Value, found: &mut Vec<&'a Value>, budget: &mut usize) -> Option<()> {
    let place =
        |index: i64, items: &[Value]| usize::try_from(if index < 0 { index + items.len() as i64 } else { index }).ok();
    match step {
        Step::Field(name) => found.extend(value.get(name)),
        Step::All => found.extend(children(value)),
        Step::Descend => descend(value, found, budget)?,
        Step::Index(_) | Step::Slice(..) if value.is_null() => {}
        Step::Index(index) => found.push(value.get(place(*index, value.as_array()?)?)?),
        Step::Slice(start, end, stride) => {
            let items = value.as_array().filter(|_| *stride > 0)?;
            let end = end.map_or(Some(items.len()), |end| place(end, items))?;
            found.extend(items.get(place(start.unwrap_or(0), items)?..end)?.iter().step_by(*stride));
        }
        Step::Union(choices) => {
            for choice in choices {
                found.extend(follow(choice, vec![value], budget)?);
            }
        }
        Step::Filter(left, comparison) => {
            for item in value.as_array()? {
                *budget = budget.checked_sub(1)?;
                let mut evaluate = |operand: &'a Operand| match operand {
                    Operand::Path(steps) => follow(steps, vec![item], budget),
                    Operand::Literal(value) => Some(vec![value]),
                };
                let passes = match (&evaluate(left)?[..], comparison) {
                    (left, None) => !left.is_empty(),
                    ([], _) => false,
                    ([left], Some((orders, right))) => match evaluate(right)?[..] {
                        [] => false,
                        [right] => orders.contains(&compare(left, right)?),
                        _ => return None,
                    },
                    _ => return None,
                };
                found.extend(passes.then_some(item));
            }
        }
    }
    Some(())
}

/// An integer cannot be compared with a float.
fn compare(left: &Value, right: &Value) -> Option<Ordering> {
    match (left, right) {
        (Value::String(a), Value::String(b)) => Some(a.cmp(b)),
        (Value::Bool(a), Value::Bool(b)) => Some(a.cmp(b)),
        (Value::Number(a), Value::Number(b)) if a.is_f64() && b.is_f64() => a.as_f64().partial_cmp(&b.as_f64()),
        _ => Some(left.as_i64()?.cmp(&right.as_i64()?)),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_descent_pays_for_the_leaves_that_it_passes() {
        let path = JsonPath::parse(".spec..x").unwrap();
        let finds = |leaves: usize| path.first(&json!({"spec": {"a": vec![0; leaves], "x": 1}})).is_some();
        assert!(finds(10) && !finds(MAX_VISITS));
    }
}
