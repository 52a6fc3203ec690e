//! A rule's `fieldPath`, such as `.spec.labels['a.b']`.

use crate::custom::node::Node;

/// The path as an error spells it, if it leads from `node` through properties and maps.
pub(super) fn resolve(mut node: &Node, mut rest: &str) -> Option<String> {
    let mut spelled = String::new();
    while !rest.is_empty() {
        let name;
        (name, rest) = match rest.strip_prefix('.') {
            Some(after) => {
                let (name, after) = after.split_at(after.find(['.', '[', ']']).unwrap_or(after.len()));
                (Some(name.to_owned()).filter(|name| !name.is_empty())?, after)
            }
            None => quoted(rest.strip_prefix("['")?)?,
        };
        if node.properties.is_empty() {
            node = node.additional.as_ref()?;
            spelled.extend(["[", &name, "]"]);
        } else {
            node = node.property(&name)?;
            spelled.extend([if spelled.is_empty() { "" } else { "." }, &name]);
        }
    }
    Some(spelled)
}

/// Reads up to `']`.
fn quoted(text: &str) -> Option<(String, &str)> {
    let (mut name, mut chars) = (String::new(), text.chars());
    loop {
        name.push(match chars.next()? {
            '\'' => return Some((name, chars.as_str().strip_prefix(']')?)),
            '\\' => char::from(b"\x07\x08\x0c\n\r\t\x0b'\\"["abfnrtv'\\".find(chars.next()?)?]),
            plain => plain,
        });
    }
}
