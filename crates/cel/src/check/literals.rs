//! What is checked of literals once the types are settled.

use super::mismatch;
use crate::{
    Value,
    library::{self, printf, search},
    parse::Fault,
    tree::{Kind, Node},
};

/// The lists and maps that are given to `format` may mix types.
pub(super) fn check(node: &mut Node, mut may_mix: bool, faults: &mut Vec<Fault>) {
    match &node.kind {
        Kind::List(items) if !may_mix => faults.extend(odd_one(items.iter().map(|(item, optional)| (item, *optional)))),
        Kind::Map(entries) if !may_mix => {
            faults.extend(odd_one(entries.iter().map(|(key, ..)| (key, false))));
            faults.extend(odd_one(entries.iter().map(|(_, value, optional)| (value, *optional))));
        }
        Kind::Call(overloads, arguments) => {
            let (name, is_member) = (overloads[0].name, overloads[0].is_member);
            may_mix |= name == "format";
            let first = arguments.get(usize::from(is_member));
            let is_invalid = match (name, first.and_then(Node::constant)) {
                ("duration" | "timestamp", Some(value)) => library::fold(overloads, value).is_err(),
                ("matches", Some(Value::String(text))) => search::constant(text).is_err(),
                _ => false,
            };
            faults.extend(first.filter(|_| is_invalid).map(|first| (first.id, format!("invalid {name} argument"))));
            if let ("format", [text, Node { kind: Kind::List(items), .. }]) = (name, &arguments[..])
                && let Some(Value::String(text)) = text.constant()
            {
                faults.extend(printf::check(text, items, node.id).err());
            }
        }
        _ => {}
    }
    node.children().into_iter().for_each(|child| check(child, may_mix, faults));
}

/// The first member whose type is not that of those before it.
fn odd_one<'n>(members: impl Iterator<Item = (&'n Node, bool)>) -> Option<Fault> {
    let mut members =
        members.map(|(node, is_optional)| (node, node.ty.inner().filter(|_| is_optional).unwrap_or(&node.ty)));
    let (_, wanted) = members.next()?;
    members.find(|(_, ty)| *ty != wanted).map(|(node, _)| mismatch(node, wanted))
}
