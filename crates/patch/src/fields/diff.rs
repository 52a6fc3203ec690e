//! Which paths a configuration sets, and which paths differ between two objects.

use std::collections::{BTreeMap, HashSet};

use serde_json::Value;

use super::node::Node;
use super::set::{FieldSet, member_step};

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
            step.insert(&*part.step, FieldSet::HERE);
            step.paths().concat() + &rest
        };
        if !seen.insert(&part.step) {
            return Err(from_here(String::new()));
        }
        let mut child = claimed(part.node, part.value).map_err(from_here)?;
        child.here |= !part.node.is_named_field();
        set.insert(&*part.step, child);
    }
    Ok(set)
}

#[derive(Default)]
pub struct Diff {
    /// Added or modified.
    pub changed: FieldSet,
    pub removed: FieldSet,
}

impl Diff {
    fn insert(&mut self, step: String, below: Self) {
        self.removed.insert(&*step, below.removed);
        self.changed.insert(step, below.changed);
    }
}

pub fn diff(node: Node, old: Option<&Value>, new: Option<&Value>) -> Diff {
    let mut found = Diff::default();
    if old == new {
        return found;
    }
    let sides = [old, new].map(|side| side.filter(|value| node.splits(value)));
    let (members, items) = (sides.map(|side| side?.as_object()), sides.map(|side| side?.as_array()));
    let has_parts =
        members.iter().flatten().any(|it| !it.is_empty()) || items.iter().flatten().any(|it| !it.is_empty());
    let is_whole = |value: Option<&Value>| value.is_some_and(|value| !value.is_null() && !node.splits(value));
    found.changed.here = old.is_none() || new.is_some() && (!has_parts || is_whole(old) || is_whole(new));
    found.removed.here = new.is_none();

    let member = |side: usize, name| members[side]?.get(name);
    let present = members[1].into_iter().flatten().map(|(name, new)| (name, member(0, name), Some(new)));
    let gone = members[0].into_iter().flatten().filter(|(name, _)| member(1, name).is_none());
    for (name, old, new) in present.chain(gone.map(|(name, old)| (name, Some(old), None))) {
        if old != new {
            found.insert(member_step(name), diff(node.member(name), old, new));
        }
    }

    // Each step, with what the old and the new list have there.
    let mut pairs = BTreeMap::<String, [Vec<&Value>; 2]>::new();
    for (side, items) in items.into_iter().enumerate() {
        items.into_iter().flatten().for_each(|item| pairs.entry(node.step_to(item)).or_default()[side].push(item));
    }
    for (step, [old, new]) in pairs {
        let below = if old.len() <= 1 && new.len() <= 1 {
            diff(node.item(), old.first().copied(), new.first().copied())
        } else {
            diff_duplicates(node.item(), &old, &new)
        };
        found.insert(step, below);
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
