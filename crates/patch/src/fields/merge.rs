//! What an apply does to the object: lay the configuration over it, and drop what nobody wants any more.

use std::collections::{HashMap, HashSet};
use std::mem;

use serde_json::Value;

use super::node::Node;
use super::set::{FieldSet, member_step};

pub fn merge(node: Node, live: &mut Value, config: &Value) {
    let splits = node.splits(live);
    match (live, config) {
        (Value::Object(live), Value::Object(config)) if splits => {
            for (name, value) in config {
                merge(node.member(name), live.entry(name).or_insert(Value::Null), value);
            }
        }
        (Value::Array(live), Value::Array(config)) if splits => merge_items(node, live, config),
        (live, Value::Null) if !node.parts(live).is_empty() => {}
        (live, config) => live.clone_from(config),
    }
}

/// The configuration's items keep its order. Each of the others stays ahead of the shared item that it was ahead of.
fn merge_items(node: Node, items: &mut Vec<Value>, config: &[Value]) {
    let steps: Vec<_> = config.iter().map(|item| node.step_to(item)).collect();
    let configured: HashSet<_> = steps.iter().collect();
    let mut shared = HashMap::new();
    let mut others = Vec::new();
    for (place, item) in mem::take(items).into_iter().enumerate() {
        let step = node.step_to(&item);
        if configured.contains(&step) {
            // The configured item replaces duplicates, since it cannot be merged into one of them.
            shared.entry(step).and_modify(|(_, first)| *first = Value::Null).or_insert((place, item));
        } else {
            others.push((place, item));
        }
    }

    let mut anchors =
        steps.iter().filter_map(|step| Some(shared.get(step)?.0)).collect::<Vec<_>>().into_iter().peekable();
    let mut others = others.into_iter().peekable();
    let mut passed = 0;
    for (step, wanted) in steps.iter().zip(config) {
        // An anchor that was already passed holds nothing back.
        passed = anchors.peek().copied().filter(|&anchor| anchor >= passed).unwrap_or(usize::MAX);
        while let Some((_, other)) = others.next_if(|&(place, _)| place < passed) {
            items.push(other);
        }
        let mut item = shared.remove(step).inspect(|_| _ = anchors.next()).map_or(Value::Null, |(_, item)| item);
        merge(node.item(), &mut item, wanted);
        items.push(item);
    }
    items.extend(others.map(|(_, other)| other));
}

/// Removes each part that was `applied` before and is not `owned` by anyone now.
pub fn prune(node: Node, value: &mut Value, applied: &FieldSet, owned: &FieldSet) {
    if applied.is_empty() || !node.splits(value) {
        return;
    }
    let keep = |node: Node, step: &str, value: &mut Value| {
        // To own something within a struct's field is to want that field; not so for a list item or a map's key.
        let wants = |set: &FieldSet| set.here || node.is_named_field() && !set.is_empty();
        let (applied, owned) = (applied.child(step), owned.child(step));
        let is_vacant = |value: &Value| value.as_object().is_some_and(|members| members.is_empty());
        let was_vacant = is_vacant(value);
        prune(node, value, applied, owned);
        // As upstream, a struct turns null with its last field, though whoever owns the struct itself still does.
        if is_vacant(value) && !was_vacant && !node.refuses_null() {
            *value = Value::Null;
        }
        !wants(applied) || wants(owned)
    };
    match value {
        Value::Object(members) => members.retain(|name, value| keep(node.member(name), &member_step(name), value)),
        Value::Array(items) => items.retain_mut(|item| keep(node.item(), &node.step_to(item), item)),
        _ => {}
    }
}
