//! Holds an object, or a default, to the rules of its schema.

use std::cell::OnceCell;

use coracle_api::excerpt;
use coracle_cel::{Bindings, Budget, Error, Value as Cel};
use serde_json::Value;

use super::{Rule, field_path, rules, shape};
use crate::{
    FieldError, Problem, Report,
    admission::{MAX_MESSAGE_BYTES, message_of, out_of_budget},
    check::MAX_FINDINGS,
    custom::{
        place::{Path, Place},
        validate::shown,
    },
    value::Read,
};

/// One budget, for an object or for all the defaults of a definition.
pub(crate) struct Evaluator {
    budget: Budget,
    report: Report,
    /// Whether a limit has ended the evaluation.
    is_over: bool,
}

/// The nearest place that has a stored counterpart, and whether the update leaves it alone.
type Ratchet<'a> = (Place<'a>, OnceCell<bool>);

/// The new and the stored value of a place, where one above it has been converted. So each is converted once.
#[derive(Clone, Copy, Default)]
struct Converted<'a> {
    new: Option<&'a Cel>,
    old: Option<&'a Cel>,
}

impl Default for Evaluator {
    fn default() -> Self {
        Self { budget: Budget::REQUEST, report: Report::default(), is_over: false }
    }
}

impl Evaluator {
    /// Adds to what `report` has found of a whole object. Rules wait for types and sizes to be right.
    pub fn object(mut self, whole: Place, report: &mut Report) {
        use Problem::*;
        if whole.node.rules.is_none() {
            return;
        }
        if report
            .errors
            .iter()
            .any(|error| matches!(error.problem, NotSupported | Required | TooLong | TooMany | TypeInvalid))
        {
            let detail = "some validation rules were not checked because the object was invalid";
            return report.errors.push(FieldError::new(whole.path.to_string(), Invalid, None, detail));
        }
        self.visit(whole, Converted::default(), Some(&(whole, OnceCell::new())));
        report.errors.append(&mut self.report.errors);
        report.warnings.append(&mut self.report.warnings);
    }

    /// A default must pass when it stays as it is, and when it is new.
    pub fn default_value(&mut self, place: Place) -> Vec<FieldError> {
        for old in [Some(place.value), None] {
            if self.report.errors.is_empty() {
                self.visit(Place { old, ..place }, Converted::default(), None);
            }
        }
        std::mem::take(&mut self.report.errors)
    }

    fn visit(&mut self, place: Place, above: Converted, ratchet: Option<&Ratchet>) {
        if place.node.rules.is_none() || place.value.is_null() || self.is_over {
            return;
        }
        let own = (place, OnceCell::new());
        let ratchet = ratchet.map(|outer| if place.old.is_some() { &own } else { outer });
        let (rules, stored) = (rules(place.node), place.old.filter(|old| !old.is_null()));
        let convert = |known: Option<&Cel>, json: Option<&Value>| {
            known.cloned().or_else(|| Some(shape(place.node)?.value(json?)))
        };
        let is_due = |(written, rule): &(&Value, &Rule)| {
            stored.is_some() || !rule.is_transition() || written.flag("optionalOldSelf")
        };
        let due = || place.node.validations.iter().zip(rules).filter(is_due);
        let reads_old = rules.iter().any(Rule::reads_old);
        let new = convert(above.new, due().next().map(|_| place.value));
        let old = convert(above.old, stored.filter(|_| reads_old));

        for (written, rule) in due() {
            let old = old.clone().filter(|_| stored.is_some());
            let old = if written.flag("optionalOldSelf") { Some(Cel::optional(old)) } else { old };
            let values =
                [("self", new.clone()), ("oldSelf", old)].into_iter().filter_map(|(name, value)| Some((name, value?)));
            self.apply(place, written, rule, &Bindings::new(values.collect(), None), ratchet);
            if self.is_over {
                return;
            }
        }
        for child in place.children().filter(|child| child.node.rules.is_some()) {
            let converted = match child.path {
                Path::Property(_, name) | Path::Key(_, name) => {
                    let [new, old] = [&new, &old].map(|parent| parent.as_ref()?.member(name));
                    Converted { new, old }
                }
                Path::Index(_, index) => {
                    let before = child.old.and_then(|item| stored?.list("").element_offset(item));
                    let [new, old] =
                        [(&new, Some(index)), (&old, before)].map(|(list, at)| list.as_ref()?.items().get(at?));
                    Converted { new, old }
                }
                Path::Start(_) => Converted::default(),
            };
            self.visit(child, converted, ratchet);
        }
    }

    fn apply(&mut self, place: Place, written: &Value, rule: &Rule, bindings: &Bindings, ratchet: Option<&Ratchet>) {
        let message = || written["message"].as_str().map(|message| short(message).trim());
        let name = || message().unwrap_or_else(|| short(written.text("rule")).trim());
        let outcome = match &rule.condition {
            Ok(compiled) => compiled.program.run(bindings, &mut self.budget),
            Err(problem) => return self.fault(place, format!("rule compile error: {problem}")),
        };
        let computed = match (outcome, &rule.message) {
            (Ok(value), _) if value.is_true() => return,
            (Ok(_), Some(Ok(compiled))) => match compiled.program.run(bindings, &mut self.budget) {
                Ok(value) => message_of(&value),
                Err(Error::Failed(_)) => None,
                Err(limit) => {
                    return self.failure(
                        place,
                        limit,
                        "messageExpression",
                        &excerpt(written.text("messageExpression")),
                    );
                }
            },
            (Ok(_), _) => None,
            (Err(error), _) => return self.failure(place, error, "rule", name()),
        };
        let is_unchanged = |(place, known): &Ratchet| *known.get_or_init(|| place.is_unchanged());
        let is_tolerated = !rule.is_transition() && ratchet.is_some_and(is_unchanged);
        if (if is_tolerated { self.report.warnings.len() } else { self.report.errors.len() }) >= MAX_FINDINGS {
            return;
        }
        let detail =
            computed.unwrap_or_else(|| message().map_or_else(|| format!("failed rule: {}", name()), Into::into));
        let error = broken(place, written, detail);
        if is_tolerated { self.report.warnings.push(error.to_string()) } else { self.report.errors.push(error) }
    }

    fn failure(&mut self, place: Place, error: Error, what: &str, name: &str) {
        self.is_over = !matches!(error, Error::Failed(_));
        let detail = match error {
            Error::Budget(which) => out_of_budget(&which),
            Error::Limit(which) => {
                format!(
                    "'{which}': no further validation rules will be run due to \
                     call cost exceeds limit for {what}: {name}"
                )
            }
            Error::Failed(problem) if problem.starts_with("no such overload") => {
                format!(
                    "'{problem}': call arguments did not match a supported operator, function or macro \
                     signature for rule: {name}"
                )
            }
            Error::Failed(problem) => format!("{problem} evaluating rule: {name}"),
        };
        self.fault(place, detail);
    }

    fn fault(&mut self, place: Place, detail: String) {
        if self.report.errors.len() < MAX_FINDINGS || self.is_over {
            self.report.errors.push(FieldError::new(place.path.to_string(), Problem::Invalid, None, detail));
        }
    }
}

/// A thousand errors may each repeat it.
fn short(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_MESSAGE_BYTES)]
}

/// The error of a rule that does not hold.
fn broken(place: Place, written: &Value, detail: String) -> FieldError {
    let field = match (place.path, field_path::resolve(place.node, written.text("fieldPath")).unwrap_or_default()) {
        (path, below) if below.is_empty() => path.to_string(),
        (Path::Start(""), below) => below,
        (path, below) => format!("{path}.{below}"),
    };
    match written.text("reason") {
        "FieldValueRequired" => FieldError::new(field, Problem::Required, None, detail),
        "FieldValueForbidden" => FieldError::new(field, Problem::Forbidden, None, detail),
        "FieldValueDuplicate" => FieldError::new(field, Problem::Duplicate, shown(place.value), ""),
        _ => FieldError::new(field, Problem::Invalid, shown(place.value), detail),
    }
}
