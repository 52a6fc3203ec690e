//! The cursor with which validation walks an object, so that a rule is one line.
//!
//! A [`Check`] knows its value, its path, and the value at the same place in the stored object. A rule passes over a
//! value that is absent, unless it says otherwise, and returns the cursor so that rules chain.

mod rules;

use std::{
    cell::{Cell, RefCell},
    fmt::Display,
    ops::Deref,
};

use coracle_api::excerpt;
use serde_json::Value;

use crate::{FieldError, Problem, Report, Write, value::Read};

/// The most errors, and the most warnings, that one object gets.
pub(crate) const MAX_FINDINGS: usize = 1000;

static ZERO: Value = Value::String(String::new());

/// Runs `rules` over an object, and adds what they find to `report`.
pub(crate) fn run(object: &Value, write: &Write, report: &mut Report, rules: &dyn Fn(Check)) {
    let walk =
        Walk { write, steps: RefCell::default(), report: RefCell::new(std::mem::take(report)), errors: Cell::new(0) };
    rules(Check { value: object, old: write.old.unwrap_or(&Value::Null), step: None, walk: &walk });
    *report = walk.report.take();
}

struct Walk<'a> {
    write: &'a Write<'a>,
    /// Each step that was taken, with the index of the one before it. Paths are spelled out only for errors.
    steps: RefCell<Vec<(Option<usize>, Step<'a>)>>,
    report: RefCell<Report>,
    /// Counts on when the report is full.
    errors: Cell<usize>,
}

#[derive(Clone, Copy)]
enum Step<'a> {
    Field(&'a str),
    Key(&'a str),
    Index(usize),
}

/// Rules for one value.
pub(crate) type Rules = fn(Check);

#[derive(Clone, Copy)]
pub(crate) struct Check<'a> {
    pub value: &'a Value,
    /// `null` on create.
    pub old: &'a Value,
    step: Option<usize>,
    walk: &'a Walk<'a>,
}

impl Deref for Check<'_> {
    type Target = Value;

    fn deref(&self) -> &Value {
        self.value
    }
}

/// Moving about.
impl<'a> Check<'a> {
    fn step(self, from: Option<usize>, step: Step<'a>, value: &'a Value, old: &'a Value) -> Self {
        let mut steps = self.walk.steps.borrow_mut();
        steps.push((from, step));
        Self { value, old, step: Some(steps.len() - 1), ..self }
    }

    /// The field at a dotted path.
    pub fn at(self, path: &'a str) -> Self {
        self.step(self.step, Step::Field(path), self.value.at(path), self.old.at(path))
    }

    /// The entry of a map, shown as `map[key]`.
    pub fn key(self, key: &'a str) -> Self {
        self.step(self.step, Step::Key(key), &self.value[key], &self.old[key])
    }

    pub fn item(self, index: usize) -> Self {
        self.step(self.step, Step::Index(index), &self.value[index], &self.old[index])
    }

    pub fn items(self) -> impl Iterator<Item = Self> + Clone {
        (0..self.value.list("").len()).map(move |index| self.item(index))
    }

    pub fn entries(self) -> impl Iterator<Item = (&'a str, Self)> {
        self.value.members("").map(move |(key, _)| (key.as_str(), self.key(key)))
    }

    /// This value, with its errors reported at the path of `place`. Upstream's paths do not always follow the JSON.
    pub fn shown_at(self, place: Self) -> Self {
        Self { step: place.step, ..self }
    }

    /// This value, with its warnings given no path.
    pub fn unplaced(self) -> Self {
        Self { step: None, ..self }
    }

    /// The field at `path`, with its errors reported at the path `shown`.
    pub fn at_as(self, path: &'a str, shown: &'a str) -> Self {
        self.at(path).shown_at(self.at(shown))
    }

    /// The items of a list, with their errors reported at the list.
    pub fn unindexed(self) -> impl Iterator<Item = Self> + Clone {
        self.items().map(move |item| item.shown_at(self))
    }

    /// Runs `rules` on a value that was made to stand in for this one.
    pub fn substitute(self, value: &Value, rules: Rules) {
        let Walk { write, steps, report, errors } = self.walk;
        let steps = RefCell::new(steps.borrow().clone());
        let walk = Walk { write, steps, report: RefCell::new(report.take()), errors: errors.clone() };
        rules(Check { value, old: self.old, step: self.step, walk: &walk });
        report.replace(walk.report.take());
        errors.set(walk.errors.get());
    }

    /// This value, with its errors reported under another name in the same parent.
    pub fn renamed(self, name: &'a str) -> Self {
        let parent = self.step.and_then(|step| self.walk.steps.borrow()[step].0);
        self.step(parent, Step::Field(name), self.value, self.old)
    }

    pub fn path(self) -> String {
        let steps = self.walk.steps.borrow();
        let trail: Vec<_> = std::iter::successors(self.step, |&at| steps[at].0).collect();
        let spelled = trail.iter().rev().map(|&at| match steps[at] {
            (None, Step::Field(name)) => name.to_owned(),
            (_, Step::Field(name)) => format!(".{name}"),
            (_, Step::Key(key)) => format!("[{}]", excerpt(key)),
            (_, Step::Index(index)) => format!("[{index}]"),
        });
        spelled.collect()
    }

    pub fn then(self, rules: impl FnOnce(Self)) -> Self {
        if self.is_set() {
            rules(self);
        }
        self
    }

    pub fn each(self, rules: impl FnMut(Self)) -> Self {
        self.items().for_each(rules);
        self
    }

    /// Makes the rules that follow pass over this value unless `condition` holds.
    pub fn when(self, condition: bool) -> Self {
        if condition { self } else { Self { value: &Value::Null, ..self } }
    }

    /// Makes the rules that follow pass over an empty string.
    pub fn optional(self) -> Self {
        self.when(!self.is_empty())
    }

    /// Makes the rules that follow take an absent value for an empty string, or for 0.
    pub fn or_zero(self) -> Self {
        if self.is_set() { self } else { Self { value: &ZERO, ..self } }
    }
}

/// Asking.
impl<'a> Check<'a> {
    pub fn str(self) -> &'a str {
        self.value.text("")
    }

    pub fn number(self) -> i64 {
        self.value.int("")
    }

    pub fn is_set(self) -> bool {
        !self.value.is_null()
    }

    /// Whether it is absent, or an empty string or list.
    pub fn is_empty(self) -> bool {
        !self.is_set() || self.value == "" || self.value.as_array().is_some_and(Vec::is_empty)
    }

    /// Whether it is `{}`.
    pub fn is_blank(self) -> bool {
        self.value.as_object().is_some_and(serde_json::Map::is_empty)
    }

    pub fn len(self) -> usize {
        self.value.as_object().map_or(self.value.list("").len(), |map| map.len())
    }

    pub fn is_update(self) -> bool {
        self.walk.write.old.is_some()
    }

    /// Whether an update gives it another value.
    pub fn is_changed(self) -> bool {
        self.is_update() && self.value != self.old
    }

    pub fn write(self) -> &'a Write<'a> {
        self.walk.write
    }

    /// Runs `rules`, and tells whether they found nothing wrong.
    pub fn passes(self, rules: impl FnOnce(Self)) -> bool {
        let before = self.walk.errors.get();
        rules(self);
        self.walk.errors.get() == before
    }

    /// Like [`Check::passes`], but what `rules` find takes the place of all that was found before.
    pub fn passes_first(self, rules: impl FnOnce(Self)) -> bool {
        let earlier = self.walk.report.take();
        self.passes(rules).then(|| self.walk.report.replace(earlier)).is_some()
    }
}

/// Reporting, whether the value is present or not.
impl Check<'_> {
    pub fn fail(self, problem: Problem, detail: impl Display) -> Self {
        self.walk.errors.set(self.walk.errors.get() + 1);
        if self.walk.report.borrow().errors.len() < MAX_FINDINGS {
            let shown = match (problem, self.value) {
                (Problem::Required | Problem::Forbidden | Problem::TooLong, _) => None,
                (_, Value::String(text)) => Some(excerpt(text).into()),
                (_, Value::Bool(_) | Value::Number(_)) => Some(self.value.clone()),
                _ => None,
            };
            let error = FieldError::new(self.path(), problem, shown, detail.to_string());
            self.walk.report.borrow_mut().errors.push(error);
        }
        self
    }

    /// Adds an error that has its whole path already.
    pub fn report(self, error: FieldError) {
        self.walk.errors.set(self.walk.errors.get() + 1);
        let errors = &mut self.walk.report.borrow_mut().errors;
        errors.extend((errors.len() < MAX_FINDINGS).then_some(error));
    }

    pub fn invalid(self, detail: impl Display) -> Self {
        self.fail(Problem::Invalid, detail)
    }

    pub fn fail_if(self, condition: bool, problem: Problem, detail: &str) -> Self {
        if condition { self.fail(problem, detail) } else { self }
    }

    pub fn invalid_if(self, condition: bool, detail: &str) -> Self {
        self.fail_if(condition, Problem::Invalid, detail)
    }

    pub fn forbidden_if(self, condition: bool, detail: &str) -> Self {
        self.fail_if(condition, Problem::Forbidden, detail)
    }

    pub fn required_if(self, condition: bool, detail: &str) -> Self {
        self.fail_if(condition, Problem::Required, detail)
    }

    pub fn warn_if(self, condition: bool, text: &str) -> Self {
        if condition && self.walk.report.borrow().warnings.len() < MAX_FINDINGS {
            let warning = if self.step.is_some() { format!("{}: {text}", self.path()) } else { text.to_owned() };
            self.walk.report.borrow_mut().warnings.push(warning);
        }
        self
    }

    /// The rules that follow pass over a value that is missing.
    pub fn required(self) -> Self {
        self.required_if(self.is_empty(), "").optional()
    }

    pub fn require(self, fields: &[&'static str]) -> Self {
        fields.iter().for_each(|field| _ = self.at(field).required());
        self
    }

    pub fn immutable(self) -> Self {
        self.invalid_if(self.is_changed(), "field is immutable")
    }

    /// Like [`Check::immutable`], where upstream calls the change forbidden.
    pub fn frozen(self) -> Self {
        self.forbidden_if(self.is_changed(), "field is immutable")
    }
}
