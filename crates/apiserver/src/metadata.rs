//! Reads and edits the `metadata` of an object that is held as JSON.

use jiff::Timestamp;
use serde_json::Value;

/// A string member; empty if there is none.
pub fn text<'a>(object: &'a Value, name: &str) -> &'a str {
    object["metadata"][name].as_str().unwrap_or_default()
}

/// `object` must have passed its schema, so that it and its metadata are objects.
pub fn set(object: &mut Value, name: &str, value: impl Into<Value>) {
    object["metadata"][name] = value.into();
}

pub fn remove(object: &mut Value, name: &str) -> Option<Value> {
    object.get_mut("metadata")?.as_object_mut()?.remove(name)
}

pub fn is_deleting(object: &Value) -> bool {
    !text(object, "deletionTimestamp").is_empty()
}

pub fn grace_period(object: &Value) -> i64 {
    object["metadata"]["deletionGracePeriodSeconds"].as_i64().unwrap_or_default()
}

pub fn finalizers(object: &Value) -> &[Value] {
    object["metadata"]["finalizers"].as_array().map_or(&[], Vec::as_slice)
}

/// A time as the API writes it: to the second.
pub fn stamp(time: Timestamp) -> String {
    format!("{time:.0}")
}
