//! Reads and edits objects by dotted paths such as `spec.template.metadata`.

use coracle_api::quantity::Quantity;
use jiff::Timestamp;
use serde_json::Value;

/// What is absent reads as Go's zero value. A key that holds a dot is reached by indexing instead.
pub trait Read {
    fn at(&self, path: &str) -> &Value;

    fn has(&self, path: &str) -> bool {
        !self.at(path).is_null()
    }

    fn text(&self, path: &str) -> &str {
        self.at(path).as_str().unwrap_or("")
    }

    fn int(&self, path: &str) -> i64 {
        self.at(path).as_i64().unwrap_or(0)
    }

    fn flag(&self, path: &str) -> bool {
        self.at(path) == true
    }

    fn list(&self, path: &str) -> &[Value] {
        self.at(path).as_array().map_or(&[], Vec::as_slice)
    }

    fn texts(&self, path: &str) -> impl Iterator<Item = &str> + Clone {
        self.list(path).iter().filter_map(Value::as_str)
    }

    fn members(&self, path: &str) -> impl Iterator<Item = (&String, &Value)> {
        self.at(path).as_object().into_iter().flatten()
    }

    fn quantity(&self, path: &str) -> Option<Quantity> {
        self.text(path).parse().ok()
    }

    fn time(&self, path: &str) -> Option<Timestamp> {
        self.text(path).parse().ok()
    }

    /// The status of the object's condition of this type, or "".
    fn condition(&self, type_: &str) -> &str {
        self.list("status.conditions").iter().find(|c| c["type"] == type_).map_or("", |c| c.text("status"))
    }
}

impl Read for Value {
    /// The empty path is the value itself.
    fn at(&self, path: &str) -> &Value {
        let (mut value, mut rest) = (self, path);
        while !rest.is_empty() {
            let Value::Object(members) = value else { return &Value::Null };
            let (name, further) = split_first(rest);
            (value, rest) = (members.get(name).unwrap_or(&Value::Null), further);
        }
        value
    }
}

/// Paths are so short that a loop finds their dot in half the time that `split_once` takes.
fn split_first(path: &str) -> (&str, &str) {
    path.bytes().position(|byte| byte == b'.').map_or((path, ""), |dot| (&path[..dot], &path[dot + 1..]))
}

pub trait Edit {
    /// Visits what is present at `path`, in which `*` stands for every item of a list or a map.
    fn each(&mut self, path: &str, visit: &mut dyn FnMut(&mut Value));

    /// Makes the objects that lead to `path` as needed. Setting `null` removes the field.
    fn set(&mut self, path: &str, value: impl Into<Value>);

    /// Removes a field that is named without `*`, and returns it.
    fn take_at(&mut self, path: &str) -> Value;

    /// Sets a field wherever it is absent from a parent that is present.
    fn fill(&mut self, path: &str, default: impl Into<Value>) {
        let ((parent, name), default) = (split(path), default.into());
        self.each(parent, &mut |parent| {
            if parent[name].is_null() {
                parent.set(name, default.clone());
            }
        });
    }

    /// Like [`Edit::fill`], for a required field, which is never absent but may be zero or empty.
    fn fill_zero(&mut self, path: &str, default: impl Into<Value>) {
        let default = default.into();
        self.each(path, &mut |value| {
            if *value == "" || *value == 0 {
                value.clone_from(&default);
            }
        });
    }

    fn remove(&mut self, path: &str) {
        let (parent, name) = split(path);
        self.each(parent, &mut |parent| drop(parent.take_at(name)));
    }

    /// Keeps the items of a list that pass, and removes the list if none does.
    fn retain(&mut self, path: &str, keep: impl Fn(&Value) -> bool) {
        let (parent, name) = split(path);
        self.each(parent, &mut |parent| {
            if let Value::Array(mut items) = parent.take_at(name) {
                items.retain(&keep);
                parent.set(name, (!items.is_empty()).then_some(items));
            }
        });
    }

    /// Makes the field at `path` what it is in `source`.
    fn copy(&mut self, path: &str, source: &Value) {
        self.set(path, source.at(path).clone());
    }

    fn rename(&mut self, from: &str, to: &str) {
        let value = self.take_at(from);
        self.set(to, value);
    }

    /// Rounds up the amounts in a list of resources to thousandths.
    fn round_amounts(&mut self, path: &str) {
        self.each(path, &mut |list| {
            list.each("*", &mut |amount| {
                if let Some(exact) = amount.quantity("").filter(|exact| exact.round_to_milli() != *exact) {
                    *amount = exact.round_to_milli().to_string().into();
                }
            });
        });
    }
}

fn split(path: &str) -> (&str, &str) {
    path.bytes().rposition(|byte| byte == b'.').map_or(("", path), |dot| (&path[..dot], &path[dot + 1..]))
}

impl Edit for Value {
    fn each(&mut self, path: &str, visit: &mut dyn FnMut(&mut Value)) {
        match (split_first(path), self) {
            (_, Value::Null) => {}
            (("", _), value) => visit(value),
            (("*", rest), Value::Array(items)) => items.iter_mut().for_each(|item| item.each(rest, visit)),
            (("*", rest), Value::Object(map)) => map.values_mut().for_each(|item| item.each(rest, visit)),
            ((name, rest), value) => value.get_mut(name).into_iter().for_each(|member| member.each(rest, visit)),
        }
    }

    fn set(&mut self, path: &str, value: impl Into<Value>) {
        match value.into() {
            Value::Null => drop(self.take_at(path)),
            value => match split_first(path) {
                (name, "") => self[name] = value,
                (name, rest) => self[name].set(rest, value),
            },
        }
    }

    fn take_at(&mut self, path: &str) -> Value {
        match (split_first(path), self) {
            ((name, ""), Value::Object(members)) => members.remove(name),
            ((name, rest), Value::Object(members)) => members.get_mut(name).map(|member| member.take_at(rest)),
            _ => None,
        }
        .unwrap_or_default()
    }
}
