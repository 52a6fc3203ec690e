//! JSON merge patches.

use serde_json::Value;

/// RFC 7386, except that, as upstream, an object within a list loses its members that are `null`.
pub fn merge_patch(object: &mut Value, patch: &Value) {
    let mut patch = patch.clone();
    drop_nulls(&mut patch, false);
    json_patch::merge(object, &patch);
}

fn drop_nulls(value: &mut Value, is_in_list: bool) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| drop_nulls(item, true)),
        Value::Object(members) => members.retain(|_, member| {
            drop_nulls(member, is_in_list);
            !(is_in_list && member.is_null())
        }),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::yaml;

    #[test]
    fn null_removes_a_member_within_a_list_too() {
        let mut object = yaml("{a: 1, b: []}");
        merge_patch(&mut object, &yaml("{a: null, b: [null, {c: {d: null}}]}"));
        assert_eq!(object, yaml("{b: [null, {c: {}}]}"));
    }
}
