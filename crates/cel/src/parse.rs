//! Runs the `cel` crate's parser within limits, and shows where in the source a fault lies.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use cel::{IdedExpr, ParseErrors, common::ast::SourceInfo, parser::PrattParser};
use coracle_api::excerpt;

use crate::{PANICKED, Refusal};

const MAX_CHARACTERS: usize = 100_000;
pub(crate) const MAX_DEPTH: u16 = 250;
/// Well above the [`weight`] of what is [`MAX_DEPTH`] deep.
const MAX_WEIGHT: usize = 5000;
/// Enough for a debug build to parse, check and lower.
const STACK_PER_WEIGHT: usize = 16 << 10;
const MAX_FAULTS_SHOWN: usize = 10;

/// What is wrong with the node that has this id.
pub(crate) type Fault = (u64, String);

pub(crate) fn too_deep() -> String {
    format!("max recursion depth exceeded: an expression may nest {MAX_DEPTH} levels deep")
}

/// Parses `source`, and calls `then` on a stack that is deep enough to walk the result.
pub(crate) fn with_syntax<T>(source: &str, then: impl FnOnce(&IdedExpr) -> Result<T, Refusal>) -> Result<T, Refusal> {
    let refusal = |problem: &str| Err(Refusal::Unsound(format!("ERROR: <input>:1:1: {problem}")));
    let characters = source.chars().count();
    if characters > MAX_CHARACTERS {
        return refusal(&format!(
            "expression code point size exceeds limit: size: {characters}, limit {MAX_CHARACTERS}"
        ));
    }
    let weight = weight(source).map_err(|(offset, problem)| Refusal::Unsound(show(source, offset, problem)))?;
    if weight > MAX_WEIGHT {
        return refusal(&too_deep());
    }
    let stack = (weight + 16) * STACK_PER_WEIGHT;
    let compile = || match parse(source) {
        Ok(syntax) => then(&syntax),
        Err(ParseErrors { errors }) => {
            let shown = errors.iter().take(MAX_FAULTS_SHOWN).map(|error| {
                let line_start: usize =
                    source.split_inclusive('\n').take((error.pos.0 - 1).max(0) as usize).map(str::len).sum();
                show(source, line_start + (error.pos.1 - 1).max(0) as usize, &error.msg)
            });
            Err(Refusal::Unsound(shown.collect::<Vec<_>>().join("\n")))
        }
    };
    let guarded = || catch_unwind(AssertUnwindSafe(compile)).unwrap_or_else(|_| refusal(PANICKED));
    stacker::maybe_grow(stack, stack, guarded)
}

fn parse(source: &str) -> Result<IdedExpr, ParseErrors> {
    PrattParser::new().enable_optional_syntax(true).max_recursion_depth(MAX_DEPTH).parse(source)
}

/// Bounds the depth of the tree before it is built. The parser limits only brackets, and it copies a receiver for each
/// call in a chain. So a bracket weighs 8 and an operator 1, and `,`, `&&` and `||` start a new branch.
///
/// It fails, with an offset, wherever the parser's recovery from an error might see strings elsewhere than it does.
fn weight(source: &str) -> Result<usize, (usize, &'static str)> {
    #[derive(Default)]
    struct Level {
        /// A conditional binds more loosely than logic, so it lies above the branches that follow.
        choices: usize,
        branch: usize,
        inner: usize,
        heaviest: usize,
    }
    let total = |level: &Level| level.heaviest.max(level.choices + level.branch + level.inner);
    let (mut outer, mut level, mut rest) = (Vec::new(), Level::default(), source.as_bytes());
    while let Some((&byte, after)) = rest.split_first() {
        let offset = source.len() - rest.len();
        rest = match byte {
            b'"' | b'\'' => after_string(&source[..offset], rest).ok_or((offset, "Syntax error: malformed string"))?,
            b'`' => return Err((offset, "unsupported syntax: '`'")),
            b'/' if after.starts_with(b"/") => {
                &rest[rest.iter().position(|&byte| byte == b'\n').unwrap_or(rest.len())..]
            }
            _ => after,
        };
        match byte {
            b'(' | b'[' | b'{' => {
                level.branch += 8;
                outer.push(std::mem::take(&mut level));
            }
            b')' | b']' | b'}' if let Some(parent) = outer.pop() => {
                level = Level { inner: parent.inner.max(total(&level)), ..parent };
            }
            b'?' => level.choices += 1,
            b',' => level = Level { heaviest: total(&level), ..Level::default() },
            b'&' | b'|' => level = Level { heaviest: total(&level), choices: level.choices, ..Level::default() },
            b'.' | b'+' | b'-' | b'*' | b'/' | b'%' | b'<' | b'>' | b'=' => level.branch += 1,
            b'i' if after.starts_with(b"n") && !after.get(1).is_some_and(u8::is_ascii_alphabetic) => level.branch += 1,
            _ => {}
        }
    }
    Ok(outer.iter().map(total).sum::<usize>() + total(&level))
}

/// What follows the string that `text` starts with.
fn after_string<'t>(before: &str, text: &'t [u8]) -> Option<&'t [u8]> {
    let word = &before[before.trim_end_matches(|c: char| c.is_ascii_alphanumeric() || c == '_').len()..];
    let is_raw = match &*word.to_ascii_lowercase() {
        "r" | "br" | "rb" => true,
        word if word.is_empty() || word == "b" || word.ends_with("in") => false,
        _ => return None,
    };
    let quote = if text.starts_with(&[text[0]; 3]) { &text[..3] } else { &text[..1] };
    let is_allowed = |byte| quote.len() == 3 || !b"\r\n".contains(byte);
    let mut rest = &text[quote.len()..];
    while !rest.starts_with(quote) {
        rest = match rest {
            [b'\\', byte, after @ ..] if !is_raw && is_allowed(byte) => after,
            [byte, after @ ..] if is_allowed(byte) => after,
            _ => return None,
        };
    }
    Some(&rest[quote.len()..])
}

/// Where each node is. The parser gives that away only with an error, so it is given one.
pub(crate) fn places(source: &str) -> Option<Arc<SourceInfo>> {
    parse(&format!("{source}\n)")).err()?.errors.into_iter().find_map(|error| error.source_info)
}

pub(crate) fn describe(source: &str, faults: &[Fault]) -> String {
    let places = places(source);
    let offset = |id| places.as_ref().and_then(|places| places.offset_for(id)).map_or(0, |(start, _)| start as usize);
    let mut faults: Vec<_> = faults.iter().map(|(id, problem)| (offset(*id), problem)).collect();
    faults.sort_by_key(|(offset, _)| *offset);
    let shown = faults.iter().take(MAX_FAULTS_SHOWN).map(|(offset, problem)| show(source, *offset, problem));
    shown.collect::<Vec<_>>().join("\n")
}

fn show(source: &str, offset: usize, problem: &str) -> String {
    let (before, after) = source.split_at(source.floor_char_boundary(offset));
    let (start, end) = (before.rsplit('\n').next().unwrap_or(""), after.split('\n').next().unwrap_or(""));
    let (line, column) = (before.matches('\n').count() + 1, start.chars().count());
    let start = &start[start.ceil_char_boundary(start.len().saturating_sub(300))..];
    let (problem, end, dots) = (excerpt(problem), excerpt(end), ".".repeat(start.chars().count()));
    format!("ERROR: <input>:{line}:{}: {problem}\n | {start}{end}\n | {dots}^", column + 1)
}
