//! A request's query parameters.

use std::fmt::Display;
use std::str::FromStr;

use coracle_kinds::{FieldError, Problem};

use crate::error::Error;

#[derive(Default)]
pub struct Query(Vec<(String, String)>);

impl Query {
    pub fn new(text: &str) -> Self {
        Self(form_urlencoded::parse(text.as_bytes()).into_owned().collect())
    }

    pub fn all(&self, name: &str) -> impl Iterator<Item = &str> {
        self.0.iter().filter(move |(own, _)| own == name).map(|(_, value)| &**value)
    }

    /// The first value; empty if there is none.
    pub fn text(&self, name: &str) -> &str {
        self.all(name).next().unwrap_or_default()
    }

    /// As upstream, any value but `0` and `false` is true.
    pub fn switch(&self, name: &str) -> Option<bool> {
        self.all(name).next().map(|value| value != "0" && !value.eq_ignore_ascii_case("false"))
    }

    pub fn flag(&self, name: &str) -> bool {
        self.switch(name).unwrap_or_default()
    }

    pub fn parse<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Option<T>, Error> {
        let text = self.text(name);
        let parsed = (!text.is_empty()).then(|| text.parse()).transpose();
        parsed.map_err(|error| Error::bad_request(format!("invalid {name} {text:.100}: {error}")))
    }
}

/// Refuses a request's options, whose `kind` is one such as `ListOptions`.
pub fn invalid_option(kind: &str, name: &str, problem: Problem, detail: &str) -> Error {
    Error::invalid("meta.k8s.io", kind, "", &[FieldError::new(name, problem, None, detail)])
}

/// Checks an option that is one of a few words.
pub fn one_of(kind: &str, name: &str, value: &str, supported: &[&str]) -> Result<(), Error> {
    if supported.contains(&value) {
        return Ok(());
    }
    let detail = format!("{value:?}: supported values: \"{}\"", supported.join("\", \""));
    Err(invalid_option(kind, name, Problem::NotSupported, &detail))
}
