//! The pure steps of a write, common to all kinds.
//!
//! The API server decodes and normalizes an object, calls [`Resource::default`], records field ownership, sets the
//! name, namespace, uid and creation time, and calls [`Resource::prepare`]. Then it allocates what must be unique,
//! normalizes again and calls [`Resource::validate`].

use serde_json::Value;

use crate::{
    Report, Resource, Write, check, meta,
    value::{Edit, Read},
};

impl Resource {
    pub fn default(&self, object: &mut Value) {
        self.strategy.default(object);
    }

    /// Keeps the write to the part that it may change, and counts the generation. Returns warnings for the writer.
    pub fn prepare(&self, object: &mut Value, write: &Write) -> Vec<String> {
        let warnings = meta::drop_repeated_owners(object).into_iter().collect();
        if let Some(view) = self.view {
            let (mut stored, old) = ((view.to_stored)(object.take()), write.old.cloned().map(view.to_stored));
            self.prepare_stored(&mut stored, &Write { old: old.as_ref(), ..*write });
            *object = (view.from_stored)(stored);
        } else {
            self.prepare_stored(object, write);
        }
        warnings
    }

    fn prepare_stored(&self, object: &mut Value, write: &Write) {
        match (write.old, write.part) {
            (Some(old), Some("status")) => {
                let mut written = std::mem::replace(object, old.clone());
                object.set("metadata", written.take_at("metadata"));
                put_status(object, written.get_mut("status").map(Value::take));
            }
            (Some(old), None) if self.has_status() => put_status(object, old.get("status").cloned()),
            (None, _) if self.has_status() && !self.strategy.keeps_status_on_create() => object.remove("status"),
            _ => {}
        }
        self.strategy.prepare(object, write);

        let raised = self.strategy.raises_generation(object, write.old.unwrap_or(&Value::Null));
        match (write.old, raised) {
            (None, None) => {}
            (None, Some(_)) => object.set("metadata.generation", 1),
            (Some(old), Some(true)) if write.part != Some("status") => {
                object.set("metadata.generation", old.int("metadata.generation").saturating_add(1));
            }
            (Some(old), _) => object.copy("metadata.generation", old),
        }
    }

    /// Checks the metadata, and then the kind's own rules.
    pub fn validate(&self, object: &Value, write: &Write) -> Report {
        let Some(view) = self.view else { return self.validate_stored(object, write) };
        let old = write.old.cloned().map(view.to_stored);
        self.validate_stored(&(view.to_stored)(object.clone()), &Write { old: old.as_ref(), ..*write })
    }

    fn validate_stored(&self, object: &Value, write: &Write) -> Report {
        let mut report = Report::default();
        check::run(object, write, &mut report, &|object| self.strategy.metadata().check(object.at("metadata")));
        self.strategy.validate(object, write, &mut report);
        report
    }

    /// The top-level fields that a write to `part` ignores, and which its manager therefore never comes to own.
    pub fn ignored_fields(&self, part: Option<&str>) -> &'static [&'static str] {
        match part {
            None if !self.has_status() => &[],
            Some("status" | "approval") => &["spec"],
            _ => &["status"],
        }
    }
}

/// A custom resource's status may be `null`, which is not the same as having none.
fn put_status(object: &mut Value, status: Option<Value>) {
    match status {
        Some(status) => object["status"] = status,
        None => object.remove("status"),
    }
}
