//! Regular expressions in Go's syntax, which are respelled for `regex-automata`.
//!
//! The two differ: in Go `\d`, `\w`, `\s` and `\b` are ASCII, a stray `{` is itself, and classes do not nest.

use std::{
    fmt::Write,
    sync::{Arc, OnceLock},
};

use coracle_api::excerpt;
use regex_automata::{Input, meta::Regex};
use regex_syntax::{
    ParserBuilder,
    hir::{Class, Hir, HirKind, Look},
};

const MAX_REPEAT: u32 = 1000;
const MAX_STATES: u64 = 500_000;

/// A pattern that is known to be sound. It is compiled when it is first used.
#[derive(Debug)]
pub struct Pattern {
    pub(crate) text: Arc<str>,
    /// About how many states it compiles to.
    pub states: u64,
    /// How many of them can be active at once, which bounds the work for each byte of text.
    pub width: u64,
    /// Whether a search may read far beyond the match that it finds.
    pub(super) overshoots: bool,
    compiled: OnceLock<Result<Regex, String>>,
}

impl Pattern {
    pub fn new(text: &Arc<str>) -> Result<Self, String> {
        let (tree, effort) = parse(text, false)?;
        let (states, width) = (states(&tree, true).max(effort), width(&tree));
        if states > MAX_STATES {
            return Err(refusal(text, too_large()));
        }
        Ok(Self { text: text.clone(), states, width, overshoots: overshoots(&tree, false), compiled: OnceLock::new() })
    }

    /// The search's memory is let go afterwards, since a schema may have thousands of patterns that each could keep a megabyte.
    pub fn is_match(&self, text: &str) -> bool {
        let input = Input::new(text).earliest(true);
        self.regex().is_ok_and(|regex| regex.search_half_with(&mut regex.create_cache(), &input).is_some())
    }

    pub(super) fn regex(&self) -> Result<&Regex, String> {
        let compile = || {
            let config = Regex::config().nfa_size_limit(Some(64 << 20)).hybrid_cache_capacity(1 << 20);
            let regex = Regex::builder().configure(config).build_from_hir(&parse(&self.text, true)?.0);
            regex.map_err(|error| refusal(&self.text, error.to_string()))
        };
        self.compiled.get_or_init(compile).as_ref().map_err(String::clone)
    }
}

fn refusal(text: &str, why: String) -> String {
    format!("error parsing regexp: {why}: `{}`", excerpt(text))
}

fn too_large() -> String {
    format!("expression too large: it may have {MAX_STATES} states")
}

/// Also gives the effort of reading it. Folding case is slow, and has no bearing on whether a pattern is sound.
fn parse(text: &str, folds: bool) -> Result<(Hir, u64), String> {
    let mut speller = Speller { rest: text, spelled: String::new(), effort: 0, ignores_case: false, folds };
    speller.pattern().map_err(|why| refusal(text, why))?;
    let tree = ParserBuilder::new().nest_limit(100).build().parse(&speller.spelled).map_err(|error| match error {
        regex_syntax::Error::Parse(error) => refusal(text, error.kind().to_string()),
        regex_syntax::Error::Translate(error) => refusal(text, error.kind().to_string()),
        other => refusal(text, other.to_string()),
    })?;
    if repeats(&tree) > MAX_REPEAT {
        return Err(refusal(text, format!("invalid repeat count: the limit is {MAX_REPEAT}")));
    }
    Ok((tree, speller.effort))
}

fn copies(tree: &Hir) -> u32 {
    if let HirKind::Repetition(repetition) = tree.kind() { repetition.max.unwrap_or(repetition.min).max(1) } else { 1 }
}

fn repeats(tree: &Hir) -> u32 {
    copies(tree).saturating_mul(tree.kind().subs().iter().map(repeats).max().unwrap_or(1))
}

fn states(tree: &Hir, counts_ranges: bool) -> u64 {
    let own = match tree.kind() {
        HirKind::Literal(literal) => literal.0.len(),
        HirKind::Class(Class::Unicode(class)) if counts_ranges => class.ranges().len(),
        HirKind::Class(_) | HirKind::Look(_) | HirKind::Alternation(_) => 1,
        _ => 0,
    };
    u64::from(copies(tree))
        * (own as u64 + tree.kind().subs().iter().map(|sub| states(sub, counts_ranges)).sum::<u64>())
}

/// In a pattern such as `^a[b-z]{0,1000}` the repetition begins at one place only, so one of its copies is active at a time.
fn width(tree: &Hir) -> u64 {
    let is_class = |part: &Hir| matches!(part.kind(), HirKind::Class(_));
    let pinned = match tree.kind() {
        HirKind::Concat(parts) if *parts[0].kind() == HirKind::Look(Look::Start) => {
            parts[1..].iter().find(|part| !is_class(part) && !matches!(part.kind(), HirKind::Literal(_)))
        }
        _ => None,
    };
    let pinned = pinned.filter(|part| matches!(part.kind(), HirKind::Repetition(it) if is_class(&it.sub)));
    states(tree, false) - pinned.map_or(0, |part| u64::from(copies(part)) - 1)
}

fn overshoots(tree: &Hir, is_followed: bool) -> bool {
    match tree.kind() {
        HirKind::Repetition(repetition) if repetition.max.is_none() && is_followed => true,
        HirKind::Concat(parts) => {
            parts.iter().enumerate().any(|(index, part)| overshoots(part, is_followed || index + 1 < parts.len()))
        }
        other => other.subs().iter().any(|sub| overshoots(sub, is_followed)),
    }
}

struct Speller<'a> {
    rest: &'a str,
    spelled: String,
    /// Counted as states, before the parser spends time and memory on them.
    effort: u64,
    ignores_case: bool,
    folds: bool,
}

impl<'a> Speller<'a> {
    fn eat(&mut self, prefix: &str) -> bool {
        self.rest.strip_prefix(prefix).map(|rest| self.rest = rest).is_some()
    }

    fn next(&mut self) -> Option<char> {
        self.rest.chars().next().inspect(|c| self.rest = &self.rest[c.len_utf8()..])
    }

    fn take(&mut self, is_wanted: impl Fn(char) -> bool) -> &'a str {
        let taken;
        (taken, self.rest) = self.rest.split_at(self.rest.find(|c| !is_wanted(c)).unwrap_or(self.rest.len()));
        taken
    }

    fn spend(&mut self, effort: u64) -> Result<(), String> {
        self.effort += effort;
        if self.effort > MAX_STATES { Err(too_large()) } else { Ok(()) }
    }

    fn literal(&mut self, c: char) {
        if c.is_alphanumeric() { self.spelled.push(c) } else { _ = write!(self.spelled, "\\x{{{:x}}}", u32::from(c)) }
    }

    fn pattern(&mut self) -> Result<(), String> {
        let mut was_repeated = false;
        while let Some(c) = self.next() {
            self.spend(1)?;
            let repetition = if "*+?".contains(c) { Some(c.to_string()) } else { self.counts(c) };
            if let Some(repetition) = &repetition {
                if was_repeated {
                    return Err("invalid nested repetition operator".to_owned());
                }
                self.spelled += repetition;
                if self.eat("?") {
                    self.spelled.push('?');
                }
            }
            was_repeated = repetition.is_some();
            match c {
                _ if was_repeated => {}
                '(' => self.group()?,
                ')' | '|' | '^' | '$' | '.' => self.spelled.push(c),
                '[' => self.class()?,
                '\\' if self.eat("Q") => {
                    let quoted;
                    (quoted, self.rest) = self.rest.split_once("\\E").unwrap_or((self.rest, ""));
                    self.spend(quoted.len() as u64)?;
                    quoted.chars().for_each(|c| self.literal(c));
                }
                '\\' if let Some(anchor) = ["A", "z", "b", "B"].into_iter().find(|anchor| self.eat(anchor)) => {
                    _ = write!(self.spelled, "(?-u:\\{anchor})");
                }
                '\\' => self.escape()?.into_iter().for_each(|c| self.literal(c)),
                _ => self.literal(c),
            }
        }
        Ok(())
    }

    /// `{1}`, `{1,}` or `{1,2}`.
    fn counts(&mut self, first: char) -> Option<String> {
        let before = Some(self.rest).filter(|_| first == '{')?;
        let inside = self.take(|c| c.is_ascii_digit() || c == ',');
        let (least, most) = inside.split_once(',').unwrap_or((inside, ""));
        let is_count = |text: &str| !text.contains(',') && (text.len() < 2 || !text.starts_with('0'));
        if !least.is_empty() && is_count(least) && is_count(most) && self.eat("}") {
            return Some(format!("{{{inside}}}"));
        }
        self.rest = before;
        None
    }

    /// No group captures, since no function gives out groups.
    fn group(&mut self) -> Result<(), String> {
        if self.eat("?P<") || self.eat("?<") {
            if self.take(|c| c.is_ascii_alphanumeric() || c == '_').is_empty() || !self.eat(">") {
                return Err("invalid named capture".to_owned());
            }
        } else if self.eat("?") {
            let flags = self.take(|c| "imsU-".contains(c));
            self.ignores_case |= flags.contains('i');
            let end = self.next().filter(|end| ":)".contains(*end)).ok_or("invalid or unsupported Perl syntax")?;
            // `R` holds the place of `i`: it is a flag too, and one that costs nothing.
            let flags = if self.folds { flags.to_owned() } else { flags.replace('i', "R") };
            _ = write!(self.spelled, "(?{}{end}", if flags.is_empty() && end == ')' { ":" } else { &flags });
            return Ok(());
        }
        self.spelled += "(?:";
        Ok(())
    }

    fn class(&mut self) -> Result<(), String> {
        let opening = if self.eat("^") { "[^" } else { "[" };
        self.spelled += opening;
        let start = self.rest.len();
        while self.rest.len() == start || !self.eat("]") {
            self.spend(1)?;
            let head = &self.rest[..self.rest.floor_char_boundary(16)];
            if let Some((name, _)) = head.strip_prefix("[:").and_then(|rest| rest.split_once(":]")) {
                let known = "alnum alpha ascii blank cntrl digit graph lower print punct space upper word xdigit";
                if !known.split(' ').any(|known| known == name.strip_prefix('^').unwrap_or(name)) {
                    return Err("invalid character class range".to_owned());
                }
                self.spend(self.folding(name.starts_with('^')))?;
                self.spelled += &head[..name.len() + 4];
                self.rest = &self.rest[name.len() + 4..];
            } else if let Some(low) = self.member()? {
                self.literal(low);
                if !self.rest.starts_with("-]") && self.eat("-") {
                    let high = self.member()?.filter(|high| *high >= low).ok_or("invalid character class range")?;
                    self.spend(if self.ignores_case { (high as u64 - low as u64) / 64 } else { 0 })?;
                    self.spelled.push('-');
                    self.literal(high);
                }
            }
        }
        self.spelled.push(']');
        Ok(())
    }

    /// The effort of finding the other case of each character in a class that `is_wide`.
    fn folding(&self, is_wide: bool) -> u64 {
        if is_wide && self.ignores_case { char::MAX as u64 / 64 } else { 0 }
    }

    fn member(&mut self) -> Result<Option<char>, String> {
        match self.next().ok_or("missing closing ]")? {
            '\\' => self.escape().and_then(|c| self.spend(self.folding(c.is_none()) / 8).map(|()| c)),
            c => Ok(Some(c)),
        }
    }

    /// Gives the character that is meant, or else spells the class.
    fn escape(&mut self) -> Result<Option<char>, String> {
        let (from, c) = (self.rest, self.next().ok_or("trailing backslash at end of expression")?);
        let negation = if c.is_ascii_uppercase() { "^" } else { "" };
        let class = match c {
            'd' | 'D' => format!("[{negation}0-9]"),
            'w' | 'W' => format!("[{negation}0-9A-Za-z_]"),
            's' | 'S' => format!("[{negation}\\t\\n\\f\\r ]"),
            'p' | 'P' => {
                self.spend(700 + self.folding(true))?;
                let name =
                    self.braced().map(str::to_owned).or_else(|| self.next().map(String::from)).unwrap_or_default();
                let is_negated = name.starts_with('^') != (c == 'P');
                let name = name.strip_prefix('^').unwrap_or(&name);
                if !name.starts_with(char::is_uppercase) || !name.chars().all(|c| c.is_ascii_alphabetic() || c == '_') {
                    return Err("invalid character class range".to_owned());
                }
                format!("\\{}{{{name}}}", if is_negated { 'P' } else { 'p' })
            }
            _ => return Ok(Some(self.character(c, from).ok_or("invalid escape sequence")?)),
        };
        self.spelled += &class;
        Ok(None)
    }

    fn braced(&mut self) -> Option<&'a str> {
        let inside;
        (inside, self.rest) = self.rest.strip_prefix('{')?.split_once('}')?;
        Some(inside)
    }

    /// What `\c` stands for. `from` starts with `c`.
    fn character(&mut self, c: char, from: &'a str) -> Option<char> {
        let number = |digits: &str, radix| {
            let code = u32::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with('+'))?;
            // No text holds a surrogate, so the character before them does as well in a range.
            char::from_u32(if (0xd800..0xe000).contains(&code) { 0xd7ff } else { code })
        };
        match c {
            '0'..='7' => {
                let length = from.bytes().take(3).take_while(|byte| (b'0'..=b'7').contains(byte)).count();
                self.rest = &from[length..];
                number(&from[..length], 8).filter(|_| c == '0' || length > 1)
            }
            'x' if let Some(digits) = self.braced() => number(digits, 16),
            'x' => number(&String::from_iter([self.next()?, self.next()?]), 16),
            _ if c.is_ascii() && !c.is_ascii_alphanumeric() => Some(c),
            _ => "afnrtv".find(c).map(|index| char::from(b"\x07\x0c\n\r\t\x0b"[index])),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repetition_counts_once_only_where_it_can_begin_at_one_place() {
        let is_narrow = |text: &str| Pattern::new(&text.into()).unwrap().width < 10;
        assert!(["^[a-z]{0,1000}$", "^x[0-9][a-z]{1,999}"].into_iter().all(is_narrow));
        assert!(!["[a-z]{0,1000}$", "^a*[a-z]{999}", "(?m)^[^x]{999}", "^(a|ab){300}"].into_iter().any(is_narrow));
    }
}
