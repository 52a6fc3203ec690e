//! The columns of `kubectl get`, and the ways in which their cells are commonly written.

use std::borrow::Borrow;

use coracle_api::selector::Selector;
use jiff::Timestamp;
use serde_json::Value;

use crate::{Column, value::Read};

pub(crate) const NONE: &str = "<none>";
pub(crate) const UNSET: &str = "<unset>";
pub(crate) const UNKNOWN: &str = "<unknown>";

pub(crate) const NAME: Heading = column("Name", Cell::Text("metadata.name"), "The object's name.").format("name");
pub(crate) const AGE: Heading = column("Age", Cell::Age("metadata.creationTimestamp"), "How long ago it was created.");
pub(crate) const CREATED_AT: Heading =
    column("Created At", Cell::Text("metadata.creationTimestamp"), "When it was created.").typed("date");

/// How a value is read from an object. The strings are paths.
#[derive(Clone, Copy)]
pub(crate) enum Cell {
    Text(&'static str),
    /// The value as text, or the second string if it is absent or empty.
    Or(&'static str, &'static str),
    /// The text at the first path, or at the second if that is empty.
    Either(&'static str, &'static str),
    Int(&'static str),
    Flag(&'static str),
    /// The length of a list.
    Count(&'static str),
    Age(&'static str),
    /// A map, as `a=1,b=2`.
    Labels(&'static str),
    Selector(&'static str),
    /// One field of each item of a list.
    Each(&'static str, &'static str),
    With(fn(&Value) -> String),
    Timed(fn(&Value, Timestamp) -> String),
    Number(fn(&Value) -> Value),
}

impl Cell {
    /// All that it reads, if it is of a sort that a selector can name.
    pub fn paths(&self) -> impl Iterator<Item = &'static str> + use<> {
        let paths = match *self {
            Self::Text(path) | Self::Int(path) | Self::Flag(path) => [Some(path), None],
            Self::Either(first, second) => [Some(first), Some(second)],
            _ => [None, None],
        };
        paths.into_iter().flatten()
    }

    pub fn read(&self, object: &Value, now: Timestamp) -> Value {
        match *self {
            Self::Text(path) => object.text(path).into(),
            Self::Or(path, fallback) => or(plain(object.at(path)), fallback).into(),
            Self::Either(first, second) => or(object.text(first), object.text(second)).into(),
            Self::Int(path) => object.int(path).into(),
            Self::Flag(path) => object.flag(path).into(),
            Self::Count(path) => object.list(path).len().into(),
            Self::Age(path) => age(object.time(path), now).into(),
            Self::Labels(path) => labels(object.at(path)).into(),
            Self::Selector(path) => selector(object.at(path)).into(),
            Self::Each(list, path) => join(object.list(list).iter().map(|item| item.text(path))).into(),
            Self::With(read) => read(object).into(),
            Self::Timed(read) => read(object, now).into(),
            Self::Number(read) => read(object),
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Heading {
    name: &'static str,
    pub cell: Cell,
    description: &'static str,
    kind: &'static str,
    format: &'static str,
    priority: i32,
}

/// A column is declared a string, whatever its cells are, unless upstream says otherwise.
pub(crate) const fn column(name: &'static str, cell: Cell, description: &'static str) -> Heading {
    Heading { name, cell, description, kind: "string", format: "", priority: 0 }
}

impl Heading {
    pub const fn wide(self) -> Self {
        Self { priority: 1, ..self }
    }

    pub const fn typed(self, kind: &'static str) -> Self {
        Self { kind, ..self }
    }

    pub const fn integer(self) -> Self {
        self.typed("integer")
    }

    pub const fn boolean(self) -> Self {
        self.typed("boolean")
    }

    pub const fn format(self, format: &'static str) -> Self {
        Self { format, ..self }
    }

    pub fn column(&self) -> Column {
        let Self { name, description, kind, format, priority, .. } = *self;
        Column { name: name.to_owned(), kind, format, description: description.to_owned(), priority }
    }
}

/// A scalar without quotes; nothing for `null`.
pub(crate) fn plain(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

pub(crate) fn or(text: impl Into<String>, fallback: &str) -> String {
    Some(text.into()).filter(|text| !text.is_empty()).unwrap_or_else(|| fallback.to_owned())
}

pub(crate) fn join<T: Borrow<str>>(parts: impl IntoIterator<Item = T>) -> String {
    parts.into_iter().collect::<Vec<_>>().join(",")
}

/// The first three of `total` parts, and how many more there are.
pub(crate) fn first_few<T: Borrow<str>>(parts: impl Iterator<Item = T>, total: usize) -> String {
    let shown = join(parts.take(3));
    if total > 3 { format!("{shown} + {} more...", total - 3) } else { shown }
}

pub(crate) fn labels(map: &Value) -> String {
    or(join(map.members("").map(|(key, value)| format!("{key}={}", value.text("")))), NONE)
}

pub(crate) fn selector(selector: &Value) -> String {
    Selector::from_json(selector).map_or("<error>".to_owned(), |selector| or(selector.to_string(), NONE))
}

/// How long before `now` something happened, as `kubectl get` shows it.
pub fn age(time: Option<Timestamp>, now: Timestamp) -> String {
    time.map_or(UNKNOWN.to_owned(), |time| duration(now.duration_since(time).as_secs()))
}

/// Two or three significant digits, in at most two units.
pub(crate) fn duration(seconds: i64) -> String {
    const UNITS: [(i64, char); 5] = [(1, 's'), (60, 'm'), (3600, 'h'), (86_400, 'd'), (365 * 86_400, 'y')];
    // For each unit after the first: from how many of it on it is used, and from how many on it stands alone.
    const STEPS: [(i64, i64); 4] = [(2, 10), (3, 8), (2, 8), (2, 8)];
    let Some(step) = (0..STEPS.len()).rfind(|&step| seconds / UNITS[step + 1].0 >= STEPS[step].0) else {
        return if seconds < -1 { "<invalid>".to_owned() } else { format!("{}s", seconds.max(0)) };
    };
    let ((small, small_unit), (large, large_unit)) = (UNITS[step], UNITS[step + 1]);
    match (seconds / large, seconds % large / small) {
        (many, rest) if rest == 0 || many >= STEPS[step].1 => format!("{many}{large_unit}"),
        (few, rest) => format!("{few}{large_unit}{rest}{small_unit}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_lose_detail_as_they_grow() {
        let seconds = [-2, -1, 119, 120, 599, 601, 10_799, 10_860, 28_860, 172_799, 176_400, 694_800, 63_158_400];
        assert_eq!(seconds.map(duration).join(" "), "<invalid> 0s 119s 2m 9m59s 10m 179m 3h1m 8h 47h 2d1h 8d 2y1d");
    }
}
