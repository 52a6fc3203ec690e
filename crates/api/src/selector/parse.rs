//! The text form of a label selector: `tier=web,env in (prod,test),!legacy`.

use std::str::FromStr;

use super::{Error, MAX_REQUIREMENTS, Operator, Requirement, Selector};
use crate::excerpt;

const SPACES: [char; 4] = [' ', '\t', '\r', '\n'];
const SYMBOLS: [char; 7] = ['=', '!', '(', ')', ',', '>', '<'];

impl FromStr for Selector {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let mut parser = Parser(text.trim_start_matches(SPACES));
        let mut requirements = Vec::new();
        while !parser.0.is_empty() {
            if requirements.len() == MAX_REQUIREMENTS {
                return Err(Error::too_many());
            }
            if !requirements.is_empty() {
                parser.expect(",")?;
            }
            requirements.push(parser.requirement()?);
        }
        Ok(requirements.into_iter().collect())
    }
}

/// The text that is left, which never starts with a space.
struct Parser<'a>(&'a str);

impl<'a> Parser<'a> {
    fn requirement(&mut self) -> Result<Requirement, Error> {
        let negated = self.eat("!");
        let key = self.word();
        if key.is_empty() {
            return Err(self.unexpected("a label key"));
        }
        if negated || self.0.is_empty() || self.0.starts_with(',') {
            return Requirement::new(key, if negated { Operator::DoesNotExist } else { Operator::Exists }, Vec::new());
        }
        let operator = self.operator()?;
        let is_set = matches!(operator, Operator::In | Operator::NotIn);
        let values = if is_set { self.set()? } else { vec![self.word().to_owned()] };
        Requirement::new(key, operator, values)
    }

    fn operator(&mut self) -> Result<Operator, Error> {
        use Operator::*;
        let symbols = [("==", Equals), ("=", Equals), ("!=", NotEquals), (">", GreaterThan), ("<", LessThan)];
        if let Some((_, operator)) = symbols.into_iter().find(|(symbol, _)| self.eat(symbol)) {
            return Ok(operator);
        }
        let before = Parser(self.0);
        match self.word() {
            "in" => Ok(In),
            "notin" => Ok(NotIn),
            _ => Err(before.unexpected("one of in, notin, =, ==, !=, > and <")),
        }
    }

    /// A value may be empty, so `()` is the set of the empty string.
    fn set(&mut self) -> Result<Vec<String>, Error> {
        self.expect("(")?;
        let mut values = vec![self.word().to_owned()];
        while self.eat(",") {
            values.push(self.word().to_owned());
        }
        self.expect(")")?;
        Ok(values)
    }

    fn word(&mut self) -> &'a str {
        let end = self.0.find(|c| SPACES.contains(&c) || SYMBOLS.contains(&c)).unwrap_or(self.0.len());
        let word = &self.0[..end];
        self.eat(word);
        word
    }

    fn eat(&mut self, token: &str) -> bool {
        self.0.strip_prefix(token).map(|rest| self.0 = rest.trim_start_matches(SPACES)).is_some()
    }

    fn expect(&mut self, symbol: &str) -> Result<(), Error> {
        if self.eat(symbol) { Ok(()) } else { Err(self.unexpected(&format!("'{symbol}'"))) }
    }

    fn unexpected(&self, expected: &str) -> Error {
        Error(format!("unable to parse requirement: found '{}', expected: {expected}", excerpt(self.0)))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::seeded;

    fn labels(text: &str) -> BTreeMap<String, String> {
        text.split(',').filter_map(|pair| pair.split_once('=')).map(|(k, v)| (k.into(), v.into())).collect()
    }

    #[test]
    fn each_operator_selects_what_it_says() {
        for (selector, hit, miss) in [
            ("a=1", "a=1,b=2", "a=2"),
            ("a==", "a=", ""),
            ("a != 1", "", "a=1"),
            ("a in (2, 1)", "a=1", "a=3"),
            ("a in ()", "a=", ""),
            ("a notin(1,)", "b=1", "a="),
            ("in in (in),notin", "in=in,notin=", "in=in"),
            ("!a", "b=1", "a="),
            ("a>9,a<11", "a=10", "a=x"),
        ] {
            let parsed: Selector = selector.parse().unwrap();
            assert!(parsed.matches(&labels(hit)) && !parsed.matches(&labels(miss)), "{selector}");
        }
    }

    #[test]
    fn bad_text_is_refused() {
        for text in ["a,", ",a", "a b", "!a=1", "a=1=2", "a in 1", "a in (1", "a in (1 2)", "a>x", "a=_", "A/b", "!"] {
            assert!(text.parse::<Selector>().is_err(), "{text}");
        }
        assert_eq!(vec!["!a"; MAX_REQUIREMENTS + 1].join(",").parse::<Selector>(), Err(Error::too_many()));
    }

    #[test]
    fn an_absent_label_selector_matches_nothing_and_an_empty_one_everything() {
        assert!(!Selector::from_json(&json!(null)).unwrap().matches(&labels("")));
        assert!(Selector::from_json(&json!({})).unwrap().is_everything());
        let both = json!({"matchLabels": {"b": "1"}, "matchExpressions": [{"key": "a", "operator": "In", "values": ["y", "x"]}]});
        assert_eq!(Selector::from_json(&both).unwrap().to_string(), "a in (x,y),b=1");
        assert!(Selector::from_json(&json!({"matchExpressions": [{"key": "a", "operator": "In"}]})).is_err());
    }

    proptest! {
        #![proptest_config(seeded(2000))]

        #[test]
        fn what_parses_prints_as_the_same_selector(text in r"(!?[ab]( ?(=|!=|>| in | notin )\(?[12,]{0,3}\)?)?[, é]?){0,3}") {
            if let Ok(selector) = text.parse::<Selector>() {
                prop_assert_eq!(selector.to_string().parse(), Ok(selector));
            }
        }
    }
}
