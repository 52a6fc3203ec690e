//! Which paths a configuration sets, and which paths differ between two objects.

use std::collections::{BTreeMap, HashSet};

use serde_json::Value;

use super::node::Node;
use super::set::FieldSet;

/// The paths that applying `value` claims. An error is the path of a list item whose key occurs twice.
pub fn claimed(node: Node, value: &Value) -> Result<FieldSet, String> {
    if !node.splits(value) || value.as_object().is_some_and(|members| members.is_empty()) {
        return Ok(FieldSet::HERE);
    }
    let mut set = FieldSet::default();
    let parts = node.parts(value);
    let mut seen = HashSet::new();
    for part in &parts {
        let from_here = |rest: String| {
            let mut step = FieldSet::default();
            step.insert(&part.step, FieldSet::HERE);
            step.paths().concat() + &rest
        };
        if !seen.insert(&part.step) {
            return Err(from_here(String::new()));
        }
        let mut child = claimed(part.node, part.value).map_err(from_here)?;
        child.here |= !part.node.is_named_field();
        set.insert(&part.step, child);
    }
    Ok(set)
}

#[derive(Default)]
pub struct Diff {
    /// Added or modified.
    pub changed: FieldSet,
    pub removed: FieldSet,
}

pub fn diff(node: Node, old: Option<&Value>, new: Option<&Value>) -> Diff {
    let mut found = Diff::default();
    if old == new {
        return found;
    }
    // Each step, with what the old and the new object have there.
    let mut pairs = BTreeMap::<String, (Node, [Vec<&Value>; 2])>::new();
    for (side, value) in [old, new].into_iter().enumerate() {
        for part in value.map(|value| node.parts(value)).unwrap_or_default() {
            pairs.entry(part.step).or_insert((part.node, Default::default())).1[side].push(part.value);
        }
    }
    let is_whole = |value: Option<&Value>| value.is_some_and(|value| !value.is_null() && !node.splits(value));
    found.changed.here = old.is_none() || new.is_some() && (pairs.is_empty() || is_whole(old) || is_whole(new));
    found.removed.here = new.is_none();
    for (step, (node, [old, new])) in pairs {
        let below = if old.len() <= 1 && new.len() <= 1 {
            diff(node, old.first().copied(), new.first().copied())
        } else {
            diff_duplicates(node, &old, &new)
        };
        found.changed.insert(&step, below.changed);
        found.removed.insert(&step, below.removed);
    }
    found
}

/// Items that share a key cannot be told apart, so together they are one value without parts.
fn diff_duplicates(node: Node, old: &[&Value], new: &[&Value]) -> Diff {
    let whole = |items: &[&Value]| match items {
        [] => FieldSet::default(),
        [only] => diff(node, None, Some(only)).changed,
        _ => FieldSet::HERE,
    };
    if old == new { Diff::default() } else { Diff { changed: whole(new), removed: whole(old) } }
}
