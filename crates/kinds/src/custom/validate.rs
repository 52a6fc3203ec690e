//! Holds a value to its schema's keywords, with upstream's causes.

use std::{cmp::Ordering, collections::BTreeSet, fmt::Display};

use coracle_api::excerpt;
use serde_json::{Map, Number, Value};

use super::{
    node::{Limits, Node, Sort, weight},
    place::{Path, Place},
};
use crate::{FieldError, Problem, check::MAX_FINDINGS, table::plain};

/// What one validation may cost. `allOf` and its like, enums and patterns multiply the schema's size by the object's.
/// A step is about one byte compared.
const MAX_STEPS: usize = 300_000_000;
const STEPS_PER_VALUE: usize = 50;
const STEPS_PER_ERROR: usize = 500;
/// The most values of an enum that an error lists.
const MAX_SHOWN_CHOICES: usize = 100;
/// Below this, a float holds every integer.
const EXACT: f64 = 9_007_199_254_740_992.0;

/// One budget, for an object or for all the defaults of a definition.
#[derive(Default)]
pub(crate) struct Validator {
    errors: Vec<FieldError>,
    /// Counts on when `errors` is full.
    faults: usize,
    steps: usize,
}

/// What one alternative found.
struct Attempt {
    errors: Vec<FieldError>,
    faults: usize,
    score: usize,
}

impl Validator {
    /// What is wrong with a value, except in the parts of it that an update leaves alone.
    pub fn check(&mut self, place: Place) -> Vec<FieldError> {
        self.tolerant(place.node, place);
        let (mut errors, mut seen) = (std::mem::take(&mut self.errors), BTreeSet::new());
        if self.steps > MAX_STEPS {
            let detail = format!("is too costly to check against its schema: the limit is {MAX_STEPS} steps");
            return vec![FieldError::new(place.path.to_string(), Problem::Forbidden, None, detail)];
        }
        errors.retain(|error| seen.insert(error.to_string()));
        errors
    }

    fn spend(&mut self, steps: usize) -> bool {
        self.steps = self.steps.saturating_add(steps);
        self.steps <= MAX_STEPS
    }

    fn report(&mut self, path: Path, problem: Problem, value: Option<Value>, detail: impl Display) {
        self.faults += 1;
        if self.errors.len() < MAX_FINDINGS {
            let field = match (path.start(), path.dotted()) {
                (_, rest) if rest.is_empty() => path.to_string(),
                ("", rest) => rest,
                (start, rest) => format!("{start}.{rest}"),
            };
            let detail = detail.to_string();
            self.spend(STEPS_PER_ERROR + 10 * (field.len() + detail.len()));
            self.errors.push(FieldError::new(field, problem, value, detail));
        }
    }

    fn invalid(&mut self, place: Place, complaint: impl Display) {
        let detail = format_args!("{} in body {complaint}", Dotted(place.path));
        self.report(place.path, Problem::Invalid, shown(place.value), detail);
    }

    fn wrong_type(&mut self, place: Place, wanted: &str, found: &str) {
        let found = excerpt(found);
        let detail = format_args!("{} in body must be of type {wanted}: {found:?}", Dotted(place.path));
        self.report(place.path, Problem::TypeInvalid, Some((*found).into()), detail);
    }

    /// An error that upstream pins on no field.
    fn unplaced(&mut self, place: Place, detail: impl Display) {
        self.report(Path::Start(place.path.start()), Problem::Invalid, Some("".into()), detail);
    }

    /// Like [`Self::value`], but forgives a value that an update leaves alone.
    fn tolerant(&mut self, rules: &Node, place: Place) -> usize {
        let (errors, faults) = (self.errors.len(), self.faults);
        let score = self.value(rules, place);
        if self.faults > faults && place.old.is_some() && self.spend(weight(place.value)) && place.is_unchanged() {
            self.errors.truncate(errors);
            self.faults = faults;
        }
        score
    }

    /// `rules` is the place's own node, or one within an `allOf` or its like. Returns a score of how much was looked at,
    /// by which upstream picks the failed alternative to report.
    fn value(&mut self, rules: &Node, place: Place) -> usize {
        let limits = rules.limits();
        if !self.spend(STEPS_PER_VALUE) {
            return 0;
        }
        let mut score = self.sort(rules, place);
        if !place.value.is_null() {
            score += 4 + self.alternatives(limits, Place { old: None, ..place });
        }
        score += match place.value {
            Value::String(text) => self.text(rules, place, text),
            Value::Number(number) => self.number(limits, place, number),
            Value::Array(items) => self.list(rules, place, items),
            _ => 0,
        };
        self.choice(limits, place);
        score + place.value.as_object().map_or(0, |members| self.object(rules, place, members))
    }

    fn sort(&mut self, rules: &Node, place: Place) -> usize {
        let format = rules.limits().format;
        let (found, its_format) = match place.value {
            Value::Null => ("null", ""),
            Value::Bool(_) => ("boolean", ""),
            Value::Number(number) if number.is_i64() => ("integer", "int64"),
            Value::Number(_) => ("number", "float64"),
            Value::String(_) => ("string", ""),
            Value::Array(_) => ("array", ""),
            Value::Object(_) => ("object", ""),
        };
        let is_whole = || place.value.as_f64().is_some_and(|number| number.fract() == 0.0 && number.abs() < EXACT);
        let (wanted, fits) = match rules.sort {
            Sort::Any if format.is_none() => return 0,
            Sort::Any => ("", found == "null"),
            Sort::Array => ("array", found == "array"),
            Sort::Boolean => ("boolean", found == "boolean"),
            Sort::Integer => ("integer", found == "integer" || is_whole()),
            Sort::IntOrString => ("integer,string", matches!(found, "integer" | "string") || is_whole()),
            Sort::Number => ("number", place.value.is_number()),
            Sort::Object => ("object", found == "object"),
            Sort::String => ("string", found == "string"),
        };
        let is_numeric = matches!(rules.sort, Sort::Integer | Sort::IntOrString | Sort::Number);
        match found {
            _ if fits => return 2,
            "null" if rules.nullable => return 2,
            // Upstream lets a list pass for a string that has a format.
            "string" | "array" if format.is_some() && !is_numeric => return 2,
            "string" | "array" | "null" => self.wrong_type(place, wanted, found),
            _ if format.is_some() => self.wrong_type(place, &rules.format, its_format),
            _ => self.wrong_type(place, wanted, found),
        }
        1
    }

    fn attempt(&mut self, rules: &Node, place: Place) -> Attempt {
        let (errors, faults) = (std::mem::take(&mut self.errors), std::mem::take(&mut self.faults));
        let score = self.value(rules, place);
        let errors = std::mem::replace(&mut self.errors, errors);
        Attempt { errors, faults: std::mem::replace(&mut self.faults, faults), score }
    }

    fn adopt(&mut self, attempt: Attempt) -> usize {
        self.errors.extend(attempt.errors.into_iter().take(MAX_FINDINGS.saturating_sub(self.errors.len())));
        self.faults += attempt.faults;
        attempt.score
    }

    /// How many of `nodes` hold, up to `enough`, and the first that does or else the failure that got furthest.
    fn best(&mut self, nodes: &[Node], place: Place, enough: usize) -> (usize, Option<Attempt>) {
        let (mut valid, mut best) = (0, None::<Attempt>);
        for node in nodes {
            let attempt = self.attempt(node, place);
            let holds = attempt.faults == 0;
            if valid == 0 && (holds || best.as_ref().is_none_or(|best| attempt.score > best.score)) {
                best = Some(attempt);
            }
            valid += usize::from(holds);
            if valid == enough || self.steps > MAX_STEPS {
                break;
            }
        }
        (valid, best)
    }

    /// Nothing within them is forgiven by itself, so `place` has no old value.
    fn alternatives(&mut self, limits: &Limits, place: Place) -> usize {
        let (name, mut score) = (Dotted(place.path), 0);
        if let (valid, Some(best)) = self.best(&limits.any_of, place, 1) {
            if valid == 0 {
                self.unplaced(place, format_args!("\"{name}\" must validate at least one schema (anyOf)"));
            }
            score += self.adopt(best);
        }
        if let (valid, Some(best)) = self.best(&limits.one_of, place, usize::MAX) {
            let rule = "must validate one and only one schema (oneOf)";
            match valid {
                0 => self.unplaced(place, format_args!("\"{name}\" {rule}. Found none valid")),
                1 => {}
                _ => self.unplaced(place, format_args!("\"{name}\" {rule}. Found {valid} valid alternatives")),
            }
            score += if valid < 2 { self.adopt(best) } else { 0 };
        }
        let mut valid = 0;
        for node in &limits.all_of {
            let faults = self.faults;
            score += self.value(node, place);
            valid += usize::from(self.faults == faults);
            if self.steps > MAX_STEPS {
                break;
            }
        }
        if valid < limits.all_of.len() {
            let none = if valid == 0 { ". None validated" } else { "" };
            self.unplaced(place, format_args!("\"{name}\" must validate all the schemas (allOf){none}"));
        }
        if limits.not.as_ref().is_some_and(|not| self.attempt(not, place).faults == 0) {
            self.unplaced(place, format_args!("\"{name}\" must not validate the schema (not)"));
        }
        score
    }

    fn choice(&mut self, limits: &Limits, place: Place) {
        let (choices, weight) = &limits.choices;
        let is_it = |choice: &Value| match (choice, place.value) {
            (Value::Number(a), Value::Number(b)) if a.is_f64() || b.is_f64() => a.as_f64() == b.as_f64(),
            (choice, value) => choice == value && !choice.is_null(),
        };
        if !choices.is_empty() && self.spend(*weight) && !choices.iter().any(is_it) {
            let listed = choices.iter().take(MAX_SHOWN_CHOICES).map(|choice| match choice {
                Value::Null => "\"null\"".to_owned(),
                _ => format!("{:?}", excerpt(&plain(choice))),
            });
            let listed = listed.collect::<Vec<_>>().join(", ");
            self.spend(10 * listed.len());
            self.report(
                place.path,
                Problem::NotSupported,
                shown(place.value),
                format_args!("supported values: {listed}"),
            );
        }
    }

    fn text(&mut self, rules: &Node, place: Place, text: &str) -> usize {
        let limits = rules.limits();
        let per_byte =
            limits.pattern.as_ref().map_or(0, |(_, pattern)| pattern.width as usize) + limits.format.map_or(0, |_| 10);
        let setup = limits.pattern.as_ref().map_or(0, |(_, pattern)| 100 + pattern.states as usize / 8);
        if !self.spend(text.len().saturating_mul(per_byte + 1).saturating_add(setup)) {
            return 0;
        }
        let length = text.chars().count() as i64;
        if let Some(most) = limits.length.max.filter(|&most| length > most) {
            let unit = if most == 1 { "byte" } else { "bytes" };
            self.report(place.path, Problem::TooLong, None, format_args!("may not be more than {most} {unit}"));
        } else if let Some(least) = limits.length.min.filter(|&least| length < least) {
            self.invalid(place, format_args!("should be at least {least} chars long"));
        } else if let Some((written, pattern)) = &limits.pattern
            && !pattern.is_match(text)
        {
            self.invalid(place, format_args!("should match '{}'", excerpt(written)));
        }
        let Some(holds) = limits.format else { return 1 };
        if !holds(text) {
            self.wrong_type(place, &rules.format, text);
        }
        2
    }

    /// As upstream, an integer is held to the whole part of each bound.
    fn number(&mut self, limits: &Limits, place: Place, number: &Number) -> usize {
        let (integer, float) = (number.as_i64(), number.as_f64().unwrap_or_default());
        let cut = |bound: f64| if integer.is_some() { bound.trunc() } else { bound };
        if let Some(factor) = limits.multiple_of.map(cut) {
            let quotient = if factor < 1.0 { 1.0 / factor * float } else { float / factor };
            if factor <= 0.0 {
                let detail =
                    format_args!("factor MultipleOf declared for {} must be positive: {factor}", Dotted(place.path));
                self.report(place.path, Problem::Invalid, Some((factor as i64).into()), detail);
            } else if !integer.map_or(is_nearly_whole(quotient), |integer| integer % factor as i64 == 0) {
                self.invalid(place, format_args!("should be a multiple of {factor}"));
            }
        }
        for (bound, side, beyond) in
            [(limits.minimum, "greater", Ordering::Less), (limits.maximum, "less", Ordering::Greater)]
        {
            let Some((bound, is_exclusive)) = bound.map(|(bound, is_exclusive)| (cut(bound), is_exclusive)) else {
                continue;
            };
            let order = integer.map_or(float.partial_cmp(&bound), |integer| Some(integer.cmp(&(bound as i64))));
            if order == Some(beyond) || is_exclusive && order == Some(Ordering::Equal) {
                let or_equal = if is_exclusive { "" } else { " or equal to" };
                self.invalid(place, format_args!("should be {side} than{or_equal} {bound}"));
            }
        }
        2
    }

    fn too_many(&mut self, place: Place, count: usize, most: Option<i64>) {
        if let Some(most) = most.filter(|&most| count as i64 > most) {
            let unit = if most == 1 { "item" } else { "items" };
            self.report(
                place.path,
                Problem::TooMany,
                Some(count.into()),
                format_args!("must have at most {most} {unit}"),
            );
        }
    }

    fn too_few(&mut self, place: Place, count: usize, least: Option<i64>, unit: &str) {
        if let Some(least) = least.filter(|&least| (count as i64) < least) {
            let place = Place { value: &count.into(), ..place };
            self.invalid(place, format_args!("should have at least {least} {unit}"));
        }
    }

    fn list(&mut self, rules: &Node, place: Place, items: &[Value]) -> usize {
        // Pairing the items with the stored ones reads the keys of both.
        let pairing = |old| if place.node.list_keys.is_empty() { 0 } else { weight(old) + weight(place.value) };
        let score = match &rules.items {
            Some(rules) if self.spend(place.old.map_or(0, pairing)) => {
                place.items().map(|item| self.tolerant(rules, item)).sum()
            }
            _ => 0,
        };
        self.too_few(place, items.len(), rules.limits().items.min, "items");
        self.too_many(place, items.len(), rules.limits().items.max);
        score + 2
    }

    fn object(&mut self, rules: &Node, place: Place, members: &Map<String, Value>) -> usize {
        let (limits, mut score) = (rules.limits(), 1);
        if !self.spend((members.len() + limits.required.len()) * STEPS_PER_VALUE) {
            return 0;
        }
        self.too_few(place, members.len(), limits.properties.min, "properties");
        self.too_many(place, members.len(), limits.properties.max);
        for (name, value) in members {
            if let Some(rules) = rules.member(name) {
                score += self.tolerant(rules, place.member(name, value));
            } else if rules.allows_additional == Some(false) {
                let name = excerpt(name);
                let detail = format_args!("{}.{name} in body is a forbidden property", Dotted(place.path));
                self.report(place.path, Problem::Invalid, Some((*name).into()), detail);
            }
        }
        for name in limits.required.iter().filter(|name| !members.contains_key(*name)) {
            self.report(Path::Property(&place.path, name), Problem::Required, None, "");
        }
        score
    }
}

/// A path that is spelled out only if it is shown.
#[derive(Clone, Copy)]
struct Dotted<'a>(Path<'a>);

impl Display for Dotted<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(&self.0.dotted())
    }
}

/// A value as an error may quote it.
pub(crate) fn shown(value: &Value) -> Option<Value> {
    match value {
        Value::String(text) => Some(excerpt(text).into()),
        Value::Array(_) | Value::Object(_) => None,
        _ => Some(value.clone()),
    }
}

/// Allows for the error of dividing decimal fractions.
fn is_nearly_whole(number: f64) -> bool {
    let whole = number.trunc();
    number.abs() < EXACT && (number == whole || number > 0.0 && (number - whole) / (number + whole) < 1e-9)
}
