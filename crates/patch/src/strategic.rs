//! Strategic merge patch: a merge patch whose lists merge as the schema says, steered by `$` directives.

use std::collections::{HashMap, HashSet};

use coracle_api::schema::{Field, Type};
use serde_json::{Map, Value};

use crate::Error;

const PATCH: &str = "$patch";
const RETAIN_KEYS: &str = "$retainKeys";
const SET_ORDER: &str = "$setElementOrder/";
const DELETE_FROM: &str = "$deleteFromPrimitiveList/";

/// Each mention of an item costs as much as the item is large, so a patch may not go on mentioning it.
const MAX_MENTIONS: usize = 16;

type Members = Map<String, Value>;

/// Patches `object`. After an error it is left half changed.
pub fn strategic_patch(ty: Type, object: &mut Value, patch: &Value) -> Result<(), Error> {
    match (object, patch) {
        (Value::Object(object), Value::Object(patch)) => merge_members(Some(ty), object, patch),
        _ => Err(Error::Malformed("a strategic merge patch is an object".into())),
    }
}

fn merge_members(ty: Option<Type>, object: &mut Members, patch: &Members) -> Result<(), Error> {
    if let Some(directive) = patch.get(PATCH) {
        *object = match directive.as_str() {
            Some("delete") => Members::new(),
            Some("replace") => patch.clone().into_iter().filter(|(name, _)| name != PATCH).collect(),
            _ => return Err(unknown(directive)),
        };
        return Ok(());
    }
    if let Some(retained) = patch.get(RETAIN_KEYS) {
        let retained: HashSet<_> = list(RETAIN_KEYS, retained)?.iter().filter_map(Value::as_str).collect();
        let is_lost = |(name, value): &(&String, &Value)| {
            !value.is_null() && !is_directive(name) && !retained.contains(name.as_str())
        };
        if let Some((name, _)) = patch.iter().find(is_lost) {
            return Err(Error::Malformed(format!("the patch sets {name:?}, which its {RETAIN_KEYS} leaves out")));
        }
        object.retain(|name, _| retained.contains(name.as_str()));
    }
    for (name, value) in patch {
        if let Some(name) = name.strip_prefix(SET_ORDER) {
            if let (Some(Value::Array(items)), false) = (object.get_mut(name), patch.contains_key(name)) {
                merge_list(ty.and_then(|ty| ty.field(name)), items, &[], Some(list(SET_ORDER, value)?))?;
            }
        } else if !is_directive(name) {
            let order = patch.get(&format!("{SET_ORDER}{name}")).map(|order| list(SET_ORDER, order)).transpose()?;
            merge_member(ty, object, name, value, order)?;
        }
    }
    for (name, unwanted) in patch.iter().filter_map(|(name, value)| Some((name.strip_prefix(DELETE_FROM)?, value))) {
        let unwanted: HashSet<_> = list(DELETE_FROM, unwanted)?.iter().collect();
        if let Some(Value::Array(items)) = object.get_mut(name) {
            items.retain(|item| !unwanted.contains(item));
        }
    }
    Ok(())
}

fn merge_member(
    parent: Option<Type>,
    object: &mut Members,
    name: &str,
    patch: &Value,
    order: Option<&[Value]>,
) -> Result<(), Error> {
    let field = parent.and_then(|parent| parent.field(name));
    match (object.get_mut(name), patch) {
        (Some(Value::Object(members)), Value::Object(patch)) if !field.is_some_and(Field::patch_replaces) => {
            merge_members(parent.and_then(|parent| parent.member(name)), members, patch)?;
        }
        (Some(Value::Array(items)), Value::Array(patch)) if field.is_some_and(Field::patch_merges) => {
            merge_list(field, items, patch, order)?;
        }
        _ => match plain(patch) {
            Some(value) => drop(object.insert(name.to_owned(), value)),
            None => drop(object.remove(name)),
        },
    }
    Ok(())
}

/// Merges by the field's merge key, or as a set if it has none.
fn merge_list(
    field: Option<Field>,
    items: &mut Vec<Value>,
    patch: &[Value],
    order: Option<&[Value]>,
) -> Result<(), Error> {
    let key = field.and_then(Field::merge_key);
    let identify = |item: &Value| key.map_or(Some(item), |key| item.get(key)).cloned();
    let require = |item: &Value| {
        let missing = || format!("map: {item} does not contain declared merge key: {}", key.unwrap_or_default());
        identify(item).ok_or_else(|| Error::Untyped(missing()))
    };

    let (directives, changes): (Vec<_>, Vec<_>) = patch.iter().partition(|item| item.get(PATCH).is_some());
    let mut deleted = HashSet::new();
    for directive in directives {
        match directive[PATCH].as_str() {
            Some("delete") => drop(deleted.insert(require(directive)?)),
            Some("replace") => {
                *items = changes.into_iter().filter_map(plain).collect();
                return Ok(());
            }
            _ => return Err(unknown(&directive[PATCH])),
        }
    }
    items.retain(|item| identify(item).is_none_or(|id| !deleted.contains(&id)));

    let existing = items.len();
    let mut places: HashMap<_, _> =
        items.iter().enumerate().rev().filter_map(|(at, item)| Some((identify(item)?, at))).collect();
    let mut changed = Vec::new();
    let mut mentions = HashMap::new();
    for change in changes {
        let id = require(change)?;
        match (places.get(&id).map(|&at| &mut items[at]), change) {
            (Some(Value::Object(members)), Value::Object(change)) => {
                if *mentions.entry(id.clone()).and_modify(|count| *count += 1).or_insert(1) > MAX_MENTIONS {
                    return Err(Error::TooLarge(format!("the patch names one item more than {MAX_MENTIONS} times")));
                }
                merge_members(field.and_then(|field| field.ty().element()), members, change)?;
            }
            (Some(_), _) => {}
            (None, _) => {
                if let Some(item) = plain(change) {
                    places.insert(id.clone(), items.len());
                    items.push(item);
                }
            }
        }
        changed.push(id);
    }

    let wanted = match order {
        Some(order) => order.iter().map(require).collect::<Result<Vec<_>, _>>()?,
        None => changed.clone(),
    };
    let mut rest = wanted.iter();
    if !wanted.is_empty() && !changed.iter().all(|id| rest.any(|wanted| wanted == id)) {
        return Err(Error::Untyped(format!("the order in a patched list does not match its {SET_ORDER} list")));
    }
    let ranks: HashMap<_, _> = wanted.iter().enumerate().rev().map(|(rank, id)| (id, rank)).collect();
    arrange(items, existing, |item| ranks.get(&identify(item)?).copied());
    Ok(())
}

/// Puts the items that have a rank in that order. Each of the others stays ahead of the next ranked item if it was
/// ahead of it before. Items from `existing` on are new, so nothing was ahead of them.
fn arrange(items: &mut Vec<Value>, existing: usize, rank: impl Fn(&Value) -> Option<usize>) {
    let (mut ranked, others): (Vec<_>, Vec<_>) =
        items.drain(..).enumerate().map(|(at, item)| (rank(&item), at, item)).partition(|(rank, ..)| rank.is_some());
    ranked.sort_by_key(|&(rank, ..)| rank);
    let mut others = others.into_iter().peekable();
    for (_, place, item) in ranked {
        while let Some((.., other)) = others.next_if(|&(_, at, _)| place < existing && at < place) {
            items.push(other);
        }
        items.push(item);
    }
    items.extend(others.map(|(.., other)| other));
}

/// What is left of a piece of patch that has nothing to merge into.
fn plain(patch: &Value) -> Option<Value> {
    match patch {
        Value::Null => None,
        Value::Object(members) if members.contains_key(PATCH) => None,
        Value::Object(members) => {
            let data = members.iter().filter(|(name, _)| !is_directive(name));
            Some(data.filter_map(|(name, value)| Some((name.clone(), plain(value)?))).collect())
        }
        Value::Array(items) => Some(items.iter().filter_map(plain).collect()),
        scalar => Some(scalar.clone()),
    }
}

fn is_directive(name: &str) -> bool {
    name == RETAIN_KEYS || name.starts_with(SET_ORDER) || name.starts_with(DELETE_FROM)
}

fn list<'a>(directive: &str, value: &'a Value) -> Result<&'a [Value], Error> {
    value.as_array().map(Vec::as_slice).ok_or_else(|| Error::Malformed(format!("{directive} takes a list")))
}

fn unknown(directive: &Value) -> Error {
    Error::Untyped(format!("unknown patch type: {directive}"))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::{pod_type, pods, seeded, yaml};

    fn patched(object: &str, patch: &str) -> Result<Value, Error> {
        let mut object = yaml(object);
        strategic_patch(pod_type(), &mut object, &yaml(patch)).map(|()| object)
    }

    #[test]
    fn each_directive_does_its_job() {
        let containers = "spec: {containers: [{name: a, args: [p]}, {name: b}, {name: c}]}";
        let finalizers = "metadata: {finalizers: [a, b], labels: {k: v}}";
        for (object, patch, expected) in [
            (
                containers,
                "spec: {containers: [{name: new}, {name: a, args: [q]}]}",
                "spec: {containers: [{name: new}, {name: a, args: [q]}, {name: b}, {name: c}]}",
            ),
            (
                containers,
                "spec: {containers: [{name: a, $patch: delete}]}",
                "spec: {containers: [{name: b}, {name: c}]}",
            ),
            (containers, "spec: {containers: [{name: z}, {$patch: replace}]}", "spec: {containers: [{name: z}]}"),
            (
                containers,
                "spec: {$setElementOrder/containers: [{name: c}, {name: b}]}",
                "spec: {containers: [{name: a, args: [p]}, {name: c}, {name: b}]}",
            ),
            (
                finalizers,
                "metadata: {finalizers: [c], $deleteFromPrimitiveList/finalizers: [a], labels: null}",
                "metadata: {finalizers: [c, b]}",
            ),
            (
                finalizers,
                "metadata: {labels: {$patch: replace, j: w}}",
                "metadata: {finalizers: [a, b], labels: {j: w}}",
            ),
            (
                "spec: {volumes: [{name: v, emptyDir: {}}]}",
                "spec: {volumes: [{name: v, $retainKeys: [name, hostPath], hostPath: {path: /, type: null}}]}",
                "spec: {volumes: [{name: v, hostPath: {path: /}}]}",
            ),
        ] {
            assert_eq!(patched(object, patch), Ok(yaml(expected)), "{patch}");
        }
    }

    #[test]
    fn an_item_without_its_merge_key_is_refused() {
        let error = patched("spec: {containers: [{name: a}]}", "spec: {containers: [{image: x}]}").unwrap_err();
        assert!(error.to_string().ends_with("does not contain declared merge key: name"), "{error}");
    }

    #[test]
    fn a_patch_may_name_one_item_twice_but_not_without_end() {
        let endless = format!("spec: {{containers: [{}]}}", "{name: a},".repeat(MAX_MENTIONS + 1));
        assert!(matches!(patched("spec: {containers: [{name: a}]}", &endless), Err(Error::TooLarge(_))));

        let patch = "spec: {containers: [{name: a, image: x}, {name: a, args: [p]}]}";
        let expected = yaml("spec: {containers: [{name: a, image: x, args: [p]}]}");
        assert_eq!(patched("spec: {containers: [{name: a}]}", patch), Ok(expected));
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_patch_keeps_every_container_brings_its_own_in_order_and_is_idempotent(before in pods(), patch in pods()) {
            let containers = |pod: &Value| pod["spec"]["containers"].as_array().unwrap().clone();
            let mut after = before.clone();
            strategic_patch(pod_type(), &mut after, &patch).unwrap();
            let is_patched = |container: &Value| containers(&patch).iter().any(|own| own["name"] == container["name"]);
            let (patched, untouched): (Vec<_>, Vec<_>) = containers(&after).into_iter().partition(is_patched);
            prop_assert_eq!(patched, containers(&patch));
            prop_assert_eq!(untouched, containers(&before).into_iter().filter(|c| !is_patched(c)).collect::<Vec<_>>());

            let mut again = after.clone();
            strategic_patch(pod_type(), &mut again, &patch).unwrap();
            prop_assert_eq!(again, after);
        }
    }
}
