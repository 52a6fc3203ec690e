//! Fills in a schema's defaults.

use serde_json::Value;

use super::node::{Node, weight};

/// The most that an object may weigh with its defaults. A default within a default's list multiplies.
pub(crate) const MAX_BYTES: usize = 4 << 20;

/// It stops once it has added more than [`MAX_BYTES`], which leaves an object that validation refuses.
pub(crate) fn fill(node: &Node, value: &mut Value) {
    visit(node, value, &mut 0);
}

fn visit(node: &Node, value: &mut Value, added: &mut usize) {
    if *added > MAX_BYTES {
        return;
    }
    if let Some(default) = node.default.as_deref().filter(|_| value.is_null() && !node.nullable) {
        *added += weight(default);
        value.clone_from(default);
    }
    match value {
        Value::Object(members) => {
            for (name, property) in node.defaulted.iter().map(|&index| &node.properties[index]) {
                if let Some(default) = property.default.as_deref().filter(|_| !members.contains_key(&**name)) {
                    *added += name.len() + 4 + weight(default);
                    members.insert(name.to_string(), default.clone());
                }
            }
            for (name, value) in members {
                node.member(name).inspect(|member| visit(member, value, added));
            }
        }
        Value::Array(items) => {
            node.items.as_ref().inspect(|node| items.iter_mut().for_each(|item| visit(node, item, added)));
        }
        _ => {}
    }
}
