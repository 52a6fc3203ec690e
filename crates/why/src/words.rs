//! Small pieces of wording.

use std::collections::BTreeMap;

use crate::fields::unqualified;

/// The most characters of one message or line that are quoted.
pub const QUOTED: usize = 800;
const LISTED: usize = 5;

/// A text from the cluster as part of a sentence: on one line, short, and without its own full stop.
pub fn quote(text: &str) -> String {
    let mut letters = text.split_whitespace().flat_map(|word| " ".chars().chain(word.chars())).skip(1);
    let start: String = letters.by_ref().take(QUOTED).collect();
    if letters.next().is_some() { start + "…" } else { start.trim_end_matches(['.', ':']).into() }
}

/// Spells out all that a terminal would obey or hide: control codes, changes of direction and invisible characters.
pub fn harmless(text: &str) -> String {
    let mut shown = String::new();
    for letter in text.chars() {
        // Hangul's fillers count as letters, and are drawn as nothing.
        if matches!(letter, '\u{115f}' | '\u{1160}' | '\u{3164}' | '\u{ffa0}') {
            shown.extend(letter.escape_unicode());
        } else if letter.is_ascii_graphic() || letter.is_alphanumeric() {
            shown.push(letter);
        } else {
            shown.extend(letter.escape_debug());
        }
    }
    shown
}

/// `a, b and c`, or the first few `and 7 more`.
pub fn some(items: impl IntoIterator<Item = impl Into<String>>) -> String {
    let mut items: Vec<String> = items.into_iter().map(Into::into).collect();
    if items.len() > LISTED + 1 {
        let more = items.split_off(LISTED).len();
        items.push(format!("{more} more"));
    }
    match items.pop() {
        Some(last) if !items.is_empty() => format!("{} and {last}", items.join(", ")),
        last => last.unwrap_or_else(|| "none".into()),
    }
}

pub fn labels(labels: &BTreeMap<&str, &str>) -> String {
    quote(&Vec::from_iter(labels.iter().map(|(key, value)| format!("{key}={value}"))).join(","))
}

pub fn count(count: i64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub fn plural(kind: &str) -> String {
    let kind = unqualified(kind).to_lowercase();
    match kind.strip_suffix('y').filter(|stem| !stem.ends_with(['a', 'e'])) {
        Some(stem) => format!("{stem}ies"),
        None if kind.ends_with("ss") => kind + "es",
        None if kind.ends_with('s') => kind,
        None => kind + "s",
    }
}

pub fn span(seconds: i64) -> String {
    match seconds.max(0) {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}

/// The name that was most likely meant: one within a few slips, or one that begins or ends with the other.
pub fn nearest<'a>(wanted: &str, names: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let fold = |name: &str| String::from_iter(name.chars().take(253)).to_lowercase().replace(['_', '.'], "-");
    let folded = fold(wanted);
    let distance = |name: &'a str| {
        let other = fold(name);
        let (short, long) = if folded.len() < other.len() { (&folded, &other) } else { (&other, &folded) };
        let is_part = short.len() >= 3 && (long.starts_with(&**short) || long.ends_with(&**short));
        let slips = strsim::osa_distance(short, long);
        (is_part || slips <= (long.len() / 3).min(3)).then_some((slips, name))
    };
    names.into_iter().filter(|name| *name != wanted).filter_map(distance).min().map(|(_, name)| name)
}

/// A sentence to append, if there is a near match.
pub fn suggest<'a>(wanted: &str, names: impl IntoIterator<Item = &'a str>) -> String {
    nearest(wanted, names).map(|name| format!(" Did you mean {name:?}?")).unwrap_or_default()
}
