//! Field selectors: `spec.nodeName=a,status.phase!=Failed`.

use std::{fmt, str::FromStr};

use super::{Error, MAX_REQUIREMENTS};
use crate::excerpt;

/// The characters that a value must write with a backslash before them.
const ESCAPED: [char; 3] = ['\\', ',', '='];

/// Terms that must all hold. The default selector has none, and matches everything.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FieldSelector {
    pub terms: Vec<Term>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Term {
    pub field: String,
    pub value: String,
    /// Whether the field must differ from the value.
    pub negated: bool,
}

impl FieldSelector {
    pub fn is_everything(&self) -> bool {
        self.terms.is_empty()
    }

    /// The one value that `field` must have, if a term says so.
    pub fn required_value(&self, field: &str) -> Option<&str> {
        self.terms.iter().find(|term| term.field == field && !term.negated).map(|term| term.value.as_str())
    }

    /// Matches the fields that `field` looks up. An absent one counts as empty.
    pub fn matches_with<'a>(&self, field: impl Fn(&str) -> Option<&'a str>) -> bool {
        self.terms.iter().all(|term| (field(&term.field).unwrap_or("") == term.value) != term.negated)
    }
}

impl FromStr for FieldSelector {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let mut escaped = false;
        let separator = |c| {
            let splits = c == ',' && !escaped;
            escaped = c == '\\' && !escaped;
            splits
        };
        let terms = text.split(separator).filter(|term| !term.is_empty()).take(MAX_REQUIREMENTS + 1);
        let terms: Vec<Term> = terms.map(term).collect::<Result<_, _>>()?;
        if terms.len() > MAX_REQUIREMENTS { Err(Error::too_many()) } else { Ok(Self { terms }) }
    }
}

fn term(text: &str) -> Result<Term, Error> {
    let invalid = |problem| Error(format!("invalid selector '{}': {problem}", excerpt(text)));
    let (field, rest) = text.split_once('=').ok_or_else(|| invalid("a term needs =, == or !="))?;
    let (field, rest, negated) = match field.strip_suffix('!') {
        Some(field) => (field, rest, true),
        None => (field, rest.strip_prefix('=').unwrap_or(rest), false),
    };
    let (mut value, mut chars) = (String::new(), rest.chars());
    while let Some(c) = chars.next() {
        value.push(match c {
            '\\' => chars.next().filter(|c| ESCAPED.contains(c)).ok_or_else(|| invalid("invalid escape sequence"))?,
            '=' => return Err(invalid("'=' in a value must be escaped")),
            _ => c,
        });
    }
    Ok(Term { field: field.to_owned(), value, negated })
}

impl fmt::Display for FieldSelector {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for (index, Term { field, value, negated }) in self.terms.iter().enumerate() {
            write!(f, "{}{field}{}=", if index > 0 { "," } else { "" }, if *negated { "!" } else { "" })?;
            value.chars().try_for_each(|c| write!(f, "{}{c}", if ESCAPED.contains(&c) { "\\" } else { "" }))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::seeded;

    #[test]
    fn terms_compare_whole_values_and_an_absent_field_is_empty() {
        let selector: FieldSelector = r"a==x\,y,,b!=z,c=".parse().unwrap();
        assert!(selector.matches_with(|field| (field == "a").then_some("x,y")));
        assert!(!selector.matches_with(|_| Some("x,y")));
        assert_eq!((selector.required_value("a"), selector.required_value("b")), (Some("x,y"), None));
    }

    #[test]
    fn bad_text_is_refused() {
        for text in ["a", "a=b=c", r"a=\x", "a=b\\", "a in (b)", &"a=b,".repeat(MAX_REQUIREMENTS + 1)] {
            assert!(text.parse::<FieldSelector>().is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(seeded(500))]

        #[test]
        fn any_value_survives_printing(terms in prop::collection::vec((r"[\\,=!aé]{0,5}", any::<bool>()), 0..4)) {
            let terms = terms.into_iter().map(|(value, negated)| Term { field: "f".into(), value, negated }).collect();
            let selector = FieldSelector { terms };
            prop_assert_eq!(selector.to_string().parse(), Ok(selector));
        }
    }
}
