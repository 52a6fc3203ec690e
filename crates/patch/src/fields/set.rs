//! A set of paths into an object, and its `FieldsV1` form.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

/// A tree of steps, spelled as in `FieldsV1`: `f:name` for a member, `k:{"name":"a"}` for an item of a keyed list,
/// `v:"a"` for an item of a set. No subtree is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FieldSet {
    /// Whether the path to here is itself in the set.
    pub here: bool,
    below: BTreeMap<String, FieldSet>,
}

impl FieldSet {
    pub const NONE: &Self = &Self { here: false, below: BTreeMap::new() };
    pub const HERE: Self = Self { here: true, below: BTreeMap::new() };

    pub fn is_empty(&self) -> bool {
        !self.here && self.below.is_empty()
    }

    pub fn child(&self, step: &str) -> &Self {
        self.below.get(step).unwrap_or(Self::NONE)
    }

    pub fn insert(&mut self, step: impl Into<String>, child: Self) {
        if !child.is_empty() {
            self.below.insert(step.into(), child);
        }
    }

    pub fn take(&mut self, step: &str) -> Self {
        self.below.remove(step).unwrap_or_default()
    }

    pub fn add(&mut self, other: &Self) {
        self.here |= other.here;
        for (step, theirs) in &other.below {
            self.below.entry(step.clone()).or_default().add(theirs);
        }
    }

    pub fn subtract(&mut self, other: &Self) {
        self.here &= !other.here;
        if !other.below.is_empty() {
            self.below.retain(|step, own| {
                own.subtract(other.child(step));
                !own.is_empty()
            });
        }
    }

    pub fn intersection(&self, other: &Self) -> Self {
        let mut common = Self { here: self.here && other.here, ..Self::default() };
        for (step, own) in &self.below {
            if let Some(theirs) = other.below.get(step) {
                common.insert(step, own.intersection(theirs));
            }
        }
        common
    }

    /// Every path, as people read it: `.spec.containers[name="a"].image`.
    pub fn paths(&self) -> Vec<String> {
        let below = self.below.iter().flat_map(|(step, child)| {
            let step = readable(step);
            child.paths().into_iter().map(move |rest| format!("{step}{rest}"))
        });
        self.here.then(String::new).into_iter().chain(below).collect()
    }

    /// Reads a `fieldsV1`; `None` if it is not one.
    pub fn from_json(fields: &Value) -> Option<Self> {
        let mut set = Self::default();
        for (step, below) in fields.as_object()? {
            if step == "." {
                set.here = true;
                continue;
            }
            let mut child = Self::from_json(below)?;
            child.here |= child.is_empty();
            match step.split_at_checked(2)? {
                ("f:" | "i:", _) => set.insert(step, child),
                // Other writers may space or escape the JSON differently.
                (prefix @ ("k:" | "v:"), id) => set.insert(item_step(prefix, serde_json::from_str(id).ok()?), child),
                _ => return None,
            }
        }
        Some(set)
    }

    pub fn into_json(self) -> Value {
        let mut members = Map::new();
        if self.here && !self.below.is_empty() {
            members.insert(".".into(), Map::new().into());
        }
        members.extend(self.below.into_iter().map(|(step, child)| (step, child.into_json())));
        members.into()
    }
}

pub fn member_step(name: &str) -> String {
    ["f:", name].concat()
}

pub fn item_step(prefix: &str, mut id: Value) -> String {
    id.sort_all_objects();
    [prefix, &serde_json::to_string(&id).unwrap_or_default()].concat()
}

fn readable(step: &str) -> String {
    match step.split_at(2) {
        ("f:", name) => format!(".{name}"),
        ("v:", value) => format!("[={value}]"),
        ("k:", keys) => {
            let keys: Map<String, Value> = serde_json::from_str(keys).unwrap_or_default();
            format!("[{}]", keys.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(","))
        }
        (_, index) => format!("[{index}]"),
    }
}
