//! What can be said of a CEL expression without compiling it: that its quotes and brackets close, and that it uses no
//! variable that it will not be given. An expression that passes may still be wrong.

use std::collections::BTreeSet;

use coracle_api::excerpt;

use crate::check::Check;

/// Literals, types, and the namespaces of functions.
const BUILT_IN: &str = "true false null in bool bytes double dyn int list map null_type optional_type string type uint \
    base64 cel cidr format google ip kubernetes lists math net optional regex semver sets strings";

/// Checks an expression that is evaluated with these `variables`.
pub(crate) fn check(expression: Check, variables: &[&str]) {
    if let Err(problem) = expression
        .when(!expression.str().trim().is_empty())
        .required()
        .as_str()
        .map_or(Ok(()), |text| scan(text, variables))
    {
        expression.invalid(format_args!("compilation failed: {problem}"));
    }
}

fn scan(text: &str, variables: &[&str]) -> Result<(), String> {
    let (tokens, mut open) = (tokens(text).ok_or("a string is not closed")?, Vec::new());
    for token in &tokens {
        match *token {
            "(" => open.push(")"),
            "[" => open.push("]"),
            "{" => open.push("}"),
            ")" | "]" | "}" if open.pop() != Some(token) => return Err(format!("unexpected '{token}'")),
            _ => {}
        }
    }
    if let Some(closer) = open.pop() {
        return Err(format!("missing '{closer}'"));
    }
    // A macro declares its one or two variables as its first arguments: `list.all(item, ...)`.
    let mut known: BTreeSet<_> = BUILT_IN.split_whitespace().chain(variables.iter().copied()).collect();
    for start in 0..tokens.len() {
        match tokens[start..] {
            [".", _, "(", first, ",", second, ",", ..] => known.extend([first, second]),
            [".", _, "(", first, ",", ..] => known.extend([first]),
            _ => {}
        }
    }
    let is_variable = |index: usize| {
        tokens[index].starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
            && !matches!(tokens[..index], [.., "."] | [.., ".", "?"])
            && !matches!(tokens.get(index + 1), Some(&("(" | "{" | ":" | "\"")))
    };
    match (0..tokens.len()).find(|&index| is_variable(index) && !known.contains(tokens[index])) {
        Some(index) => Err(format!("undeclared reference to '{}'", excerpt(tokens[index]))),
        None => Ok(()),
    }
}

/// Words, numbers and single signs. Every string becomes one `"`, and comments are dropped.
fn tokens(mut text: &str) -> Option<Vec<&str>> {
    let mut tokens: Vec<&str> = Vec::new();
    while let Some(first) = text.chars().next() {
        let word = text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(text.len());
        if first.is_whitespace() {
            text = text.trim_start();
        } else if text.starts_with("//") {
            text = text.split_once('\n').map_or("", |(_, rest)| rest);
        } else if let Some(quote) = ["\"\"\"", "'''", "\"", "'", "`"].iter().find(|quote| text.starts_with(**quote)) {
            let is_raw = tokens
                .last()
                .is_some_and(|prefix| ["r", "br", "rb"].iter().any(|raw| raw.eq_ignore_ascii_case(prefix)));
            text = after_string(&text[quote.len()..], quote, is_raw)?;
            tokens.push("\"");
        } else {
            let (token, rest) = text.split_at(word.max(first.len_utf8()));
            tokens.push(token);
            text = rest;
        }
    }
    Some(tokens)
}

fn after_string<'a>(text: &'a str, quote: &str, is_raw: bool) -> Option<&'a str> {
    let mut chars = text.chars();
    while !chars.as_str().starts_with(quote) {
        if chars.next()? == '\\' && !is_raw {
            chars.next();
        }
    }
    chars.as_str().strip_prefix(quote)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_is_surely_wrong_is_refused() {
        for sound in [
            "object.spec.containers.all(c, c.?image.orValue('') != 'a)') // it's fine",
            r#"object.data.all(k, v, v.matches(r'\') && k in ["\"", '''a'b''']) || 1e3 > 0x1u"#,
            "cel.bind(n, size(object), type(n) == int ? {'a': n}.a : sets.contains([n], [b'x']))",
        ] {
            assert_eq!(scan(sound, &["object"]), Ok(()), "{sound}");
        }
        for (unsound, problem) in
            [("objet.a", "'objet'"), ("has(object.a", "missing ')'"), ("[1)", "unexpected"), ("'a", "not closed")]
        {
            assert!(scan(unsound, &["object"]).unwrap_err().contains(problem), "{unsound}");
        }
    }
}
