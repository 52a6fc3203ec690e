//! Writes a condition into an object's `status`.

use serde_json::{Value, json};

use crate::value::{Edit, Read};

/// It takes the place of the one of its type, and keeps that one's time for as long as it keeps its status.
pub fn set_condition(status: &mut Value, kind: &str, holds: bool, reason: &str, message: &str, now: &Value) {
    let word = if holds { "True" } else { "False" };
    let mut new =
        json!({"type": kind, "status": word, "lastTransitionTime": now, "reason": reason, "message": message});
    let mut conditions = status.list("conditions").to_vec();
    match conditions.iter_mut().find(|condition| condition["type"] == kind) {
        Some(old) => {
            if old["status"] == word && old.has("lastTransitionTime") {
                new.copy("lastTransitionTime", old);
            }
            *old = new;
        }
        None => conditions.push(new),
    }
    status.set("conditions", conditions);
}
