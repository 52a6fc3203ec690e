//! The rules that many kinds apply to a value that is present.

use std::{collections::BTreeSet, ops::RangeInclusive};

use coracle_api::{excerpt, quantity::Quantity};

use super::{Check, Rules};
use crate::{
    Problem,
    syntax::{self, Syntax},
    value::Read,
};

impl<'a> Check<'a> {
    pub fn forbidden(self, detail: &str) -> Self {
        self.forbidden_if(self.is_set(), detail)
    }

    /// Like [`Check::forbidden`], where upstream calls the value invalid.
    pub fn unwanted(self, detail: &str) -> Self {
        self.invalid_if(self.is_set(), detail)
    }

    pub fn warn(self, text: &str) -> Self {
        self.warn_if(self.is_set(), text)
    }

    /// Warns of what Coracle stores and never acts on.
    pub fn no_effect(self) -> Self {
        self.warn("accepted, but has no effect in Coracle")
    }

    pub fn is(self, syntax: Syntax) -> Self {
        match self.is_set().then(|| syntax(self.str())) {
            Some(Err(problem)) => self.invalid(problem),
            _ => self,
        }
    }

    /// Checks text that is reported here but is not the value, such as the key of a map.
    pub fn holds(self, text: &str, syntax: Syntax) -> Self {
        if let Err(problem) = syntax(text) {
            self.when(false).invalid(format_args!("{:?}: {problem}", excerpt(text)));
        }
        self
    }

    pub fn one_of(self, values: &[&str]) -> Self {
        if self.is_set() && !values.contains(&self.str()) {
            self.fail(Problem::NotSupported, format_args!("supported values: \"{}\"", values.join("\", \"")));
        }
        self
    }

    /// Like [`Check::one_of`], where upstream calls another value invalid.
    pub fn among(self, values: &[&str]) -> Self {
        if self.is_set() && !values.contains(&self.str()) {
            self.invalid(format_args!("must be one of {}", values.join(", ")));
        }
        self
    }

    pub fn within(self, range: RangeInclusive<i64>) -> Self {
        if self.is_set() && !range.contains(&self.number()) {
            self.invalid(format_args!("must be between {} and {}, inclusive", range.start(), range.end()));
        }
        self
    }

    pub fn at_least(self, least: i64) -> Self {
        if self.is_set() && self.number() < least {
            self.invalid(format_args!("must be greater than or equal to {least}"));
        }
        self
    }

    pub fn port(self) -> Self {
        self.within(1..=65535)
    }

    pub fn amount_not_negative(self) -> Self {
        self.invalid_if(self.quantity("").is_some_and(Quantity::is_negative), "must be greater than or equal to 0")
    }

    pub fn amount_positive(self) -> Self {
        self.invalid_if(self.quantity("").is_some_and(|amount| amount <= Quantity::ZERO), "must be greater than zero")
    }

    pub fn max_bytes(self, most: usize) -> Self {
        if self.str().len() > most {
            self.fail(Problem::TooLong, format_args!("may not be more than {most} bytes"));
        }
        self
    }

    /// The name of a CSI or DRA driver.
    pub fn driver(self) -> Self {
        self.required();
        self.or_zero().max_bytes(63).is(syntax::driver_name)
    }

    pub fn max_items(self, most: usize) -> Self {
        if self.len() > most {
            self.fail(Problem::TooMany, format_args!("{}: must have at most {most} items", self.len()));
        }
        self
    }

    /// A string must not be among those `seen` before, which it joins.
    pub fn unique(self, seen: &mut BTreeSet<&'a str>) -> Self {
        self.fail_if(self.is_set() && !seen.insert(self.str()), Problem::Duplicate, "")
    }

    /// No two items of a list may have the same string at `path`, which is empty for the items themselves.
    pub fn distinct(self, path: &'a str) -> Self {
        let mut seen = BTreeSet::new();
        self.each(|item| _ = if path.is_empty() { item } else { item.at(path) }.optional().unique(&mut seen))
    }

    /// Checks the first of `choices` that is present, forbids the others, and tells whether there was one.
    pub fn choose(self, what: &str, choices: &[(&'static str, Rules)]) -> bool {
        let mut present = choices.iter().filter(|(name, _)| self.has(name));
        let chosen = present.next().map(|(name, rules)| rules(self.at(name)));
        for (name, _) in present {
            // Upstream spells two of its volume types differently in this one error.
            let shown = match *name {
                "cephfs" => "cephFS",
                "downwardAPI" => "downwarAPI",
                name => name,
            };
            self.at_as(name, shown).forbidden(&format!("may not specify more than 1 {what}"));
        }
        chosen.is_some()
    }

    /// How many of `fields` are present.
    pub fn count(self, fields: &[&str]) -> usize {
        fields.iter().filter(|field| self.has(field)).count()
    }
}
