//! JSON Patch (RFC 6902), with Kubernetes' leniencies and a bound on what one patch may cost.

use coracle_api::json::MAX_DEPTH;
use json_patch::jsonptr::Pointer;
use json_patch::{AddOperation, CopyOperation, MoveOperation, PatchOperation, RemoveOperation, ReplaceOperation};
use serde_json::Value;

use crate::Error;

const MAX_OPERATIONS: usize = 10_000;
/// Roughly the bytes that one patch may copy. Without a bound, forty operations would double an object forty times.
const COPY_BUDGET: usize = 3 << 20;
/// How many list items can be shifted for the price of one copied byte.
const SHIFTS_PER_BYTE: usize = 64;

pub struct JsonPatch(Vec<PatchOperation>);

impl JsonPatch {
    pub fn new(patch: Value) -> Result<Self, Error> {
        let Value::Array(operations) = patch else {
            return Err(Error::Malformed("a JSON patch is a list of operations".into()));
        };
        if operations.len() > MAX_OPERATIONS {
            let found = operations.len();
            return Err(Error::TooLarge(format!(
                "a JSON patch may have {MAX_OPERATIONS} operations; this has {found}"
            )));
        }
        let parse = |(index, mut operation): (usize, Value)| {
            if let Some(members) = operation.as_object_mut() {
                members.entry("value").or_insert(Value::Null);
            }
            let error = if operation.is_object() { Error::Inapplicable } else { Error::Malformed };
            serde_json::from_value(operation).map_err(|cause| error(format!("operation {index}: {cause}")))
        };
        operations.into_iter().enumerate().map(parse).collect::<Result<_, _>>().map(Self)
    }

    /// Applies every operation. After an error, `object` is left half changed.
    pub fn apply(&self, object: &mut Value) -> Result<(), Error> {
        let mut spent = 0;
        for (index, operation) in self.0.iter().enumerate() {
            let refuse = |why: String| format!("operation {index}, on {:?}: {why}", operation.path().as_str());
            let operation = &counted_from_the_start(object, operation.clone());
            let (cost, depth) = estimate(object, operation);
            spent += cost;
            if spent > COPY_BUDGET {
                return Err(Error::TooLarge(refuse(format!("the patch copies more than {COPY_BUDGET} bytes"))));
            }
            if depth > MAX_DEPTH {
                return Err(Error::TooLarge(refuse(format!("the result is nested deeper than {MAX_DEPTH}"))));
            }
            let parent = operation.path().parent().and_then(|parent| parent.resolve(object).ok());
            let member_is_missing = parent.is_some_and(Value::is_object) && operation.path().resolve(object).is_err();
            let operation = match operation.clone() {
                // Kubernetes reads a missing member as null, and manifests rely on it.
                PatchOperation::Test(test) if member_is_missing && test.value.is_null() => continue,
                PatchOperation::Replace(ReplaceOperation { path, value }) if member_is_missing => {
                    PatchOperation::Add(AddOperation { path, value })
                }
                operation => operation,
            };
            json_patch::patch_unsafe(object, &[operation])
                .map_err(|error| Error::Inapplicable(refuse(error.kind.to_string())))?;
        }
        Ok(())
    }
}

/// Kubernetes takes a negative index to count from a list's end.
fn counted_from_the_start(object: &Value, mut operation: PatchOperation) -> PatchOperation {
    let (path, past_the_end) = match &mut operation {
        PatchOperation::Add(AddOperation { path, .. }) => (path, 1),
        PatchOperation::Remove(RemoveOperation { path }) | PatchOperation::Replace(ReplaceOperation { path, .. }) => {
            (path, 0)
        }
        _ => return operation,
    };
    let index = path.split_back().and_then(|(parent, last)| {
        let back: usize = last.decoded().strip_prefix('-')?.parse().ok()?;
        (parent.resolve(object).ok()?.as_array()?.len() + past_the_end).checked_sub(back)
    });
    if let Some(index) = index {
        path.pop_back();
        path.push_back(index);
    }
    operation
}

/// What an operation would copy or shift, and how deep it would make the object.
fn estimate(object: &Value, operation: &PatchOperation) -> (usize, usize) {
    let shifts = |path: &Pointer| {
        let list = path.parent().and_then(|parent| parent.resolve(object).ok()?.as_array());
        let index = path.last().and_then(|token| token.decoded().parse::<usize>().ok());
        list.zip(index).map_or(0, |(list, index)| list.len().saturating_sub(index) / SHIFTS_PER_BYTE)
    };
    let path = operation.path();
    let (cost, depth) = match operation {
        PatchOperation::Test(_) => (0, 0),
        PatchOperation::Remove(_) => (shifts(path), 0),
        PatchOperation::Replace(ReplaceOperation { value, .. }) => (0, measure(value).1),
        PatchOperation::Add(AddOperation { value, .. }) => (shifts(path), measure(value).1),
        PatchOperation::Copy(CopyOperation { from, .. }) | PatchOperation::Move(MoveOperation { from, .. }) => {
            let (size, depth) = from.resolve(object).map_or((0, 0), measure);
            (size + shifts(path) + shifts(from), depth)
        }
    };
    (cost, path.count() + depth)
}

/// A value's rough size in bytes, and its depth.
fn measure(value: &Value) -> (usize, usize) {
    let add = |(size, depth): (usize, usize), (key, child): (usize, &Value)| {
        let (child_size, child_depth) = measure(child);
        (size + key + child_size, depth.max(child_depth + 1))
    };
    match value {
        Value::Array(items) => items.iter().map(|item| (1, item)).fold((2, 1), add),
        Value::Object(members) => members.iter().map(|(key, member)| (key.len() + 4, member)).fold((2, 1), add),
        scalar => (scalar.as_str().map_or(1, str::len), 0),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn patched(mut object: Value, patch: Value) -> Result<Value, Error> {
        JsonPatch::new(patch)?.apply(&mut object).map(|()| object)
    }

    #[test]
    fn a_missing_member_can_be_replaced_and_tests_as_null() {
        let patch = json!([{"op": "test", "path": "/a", "value": null}, {"op": "replace", "path": "/a", "value": 1}]);
        assert_eq!(patched(json!({}), patch.clone()), Ok(json!({"a": 1})));
        assert!(matches!(patched(json!({"a": 2}), patch), Err(Error::Inapplicable(_))));
    }

    #[test]
    fn a_negative_index_counts_from_the_end() {
        let patch = json!([{"op": "remove", "path": "/-2"}, {"op": "add", "path": "/-1", "value": 4}]);
        assert_eq!(patched(json!([1, 2, 3]), patch), Ok(json!([1, 3, 4])));
    }

    #[test]
    fn runaway_growth_and_depth_are_refused() {
        let doubling = vec![json!({"op": "copy", "from": "/a", "path": "/a/-"}); 60];
        assert!(
            matches!(patched(json!({"a": [1]}), doubling.into()), Err(Error::TooLarge(why)) if why.contains("copies"))
        );

        let wrap = [
            json!({"op": "add", "path": "/b", "value": {}}),
            json!({"op": "move", "from": "/a", "path": "/b/a"}),
            json!({"op": "move", "from": "/b", "path": "/a"}),
        ];
        let nesting: Value = wrap.iter().cycle().take(3 * MAX_DEPTH).cloned().collect();
        assert!(matches!(patched(json!({"a": {}}), nesting), Err(Error::TooLarge(why)) if why.contains("deeper")));
    }
}
