//! `metadata.managedFields`, read and written.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::set::FieldSet;

/// Past this many, the oldest updaters are merged into one, so that the list cannot grow without end.
const MAX_UPDATERS: usize = 10;
const MERGED_UPDATERS: &str = "ancient-changes";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Operation {
    Apply,
    Update,
}

/// One entry. The order of the fields is the order of the entries.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Owner {
    pub operation: Operation,
    /// RFC 3339 in UTC, so that it sorts.
    pub time: Option<String>,
    pub manager: String,
    pub api_version: String,
    pub subresource: String,
}

impl Owner {
    /// An applier stays the same owner when it moves to another version; an updater does not.
    fn is(&self, other: &Self) -> bool {
        (self.operation, &self.manager, &self.subresource) == (other.operation, &other.manager, &other.subresource)
            && (self.operation == Operation::Apply || self.api_version == other.api_version)
    }

    /// How a conflict names it.
    pub fn describe(&self) -> String {
        let mut text = format!("{:?}", self.manager);
        if !self.subresource.is_empty() {
            text += &format!(" with subresource {:?}", self.subresource);
        }
        if self.operation == Operation::Update {
            text += &format!(" using {}", self.api_version);
        }
        text
    }
}

#[derive(Default)]
pub struct Owners(pub Vec<(Owner, FieldSet)>);

impl Owners {
    /// `None` if the object has no entries, or any that is not valid.
    pub fn read(object: &Value) -> Option<Self> {
        let read = |entry: &Value| {
            let text = |name| entry[name].as_str().map(str::to_owned);
            let operation = match (entry["operation"].as_str()?, entry["fieldsType"].as_str()?) {
                ("Apply", "FieldsV1") => Operation::Apply,
                ("Update", "FieldsV1") => Operation::Update,
                _ => return None,
            };
            let owner = Owner {
                operation,
                time: text("time"),
                manager: text("manager").unwrap_or_default(),
                api_version: text("apiVersion")?,
                subresource: text("subresource").unwrap_or_default(),
            };
            Some((owner, entry.get("fieldsV1").map_or(Some(FieldSet::default()), FieldSet::from_json)?))
        };
        object["metadata"]["managedFields"].as_array()?.iter().map(read).collect::<Option<_>>().map(Self)
    }

    /// Removes the entry of the same owner, if there is one.
    pub fn take(&mut self, owner: &Owner) -> Option<(Owner, FieldSet)> {
        self.0.iter().position(|(other, _)| other.is(owner)).map(|at| self.0.remove(at))
    }

    /// Gives `fields` to `owner`, beside those that it has.
    pub fn grant(&mut self, owner: Owner, mut fields: FieldSet) {
        if let Some((_, earlier)) = self.take(&owner) {
            fields.add(&earlier);
        }
        self.0.push((owner, fields));
    }

    pub fn revoke(&mut self, fields: &FieldSet) {
        self.0.iter_mut().for_each(|(_, owned)| owned.subtract(fields));
    }

    pub fn write(mut self, object: &mut Value) {
        self.0.retain(|(_, fields)| !fields.is_empty());
        self.merge_old_updaters();
        let entry = |(owner, fields): (Owner, FieldSet)| {
            let operation = if owner.operation == Operation::Apply { "Apply" } else { "Update" };
            let mut entry = json!({"operation": operation, "fieldsType": "FieldsV1"});
            entry["fieldsV1"] = fields.into_json();
            let Owner { time, manager, api_version, subresource, .. } = owner;
            let time = time.unwrap_or_default();
            let texts =
                [("manager", manager), ("apiVersion", api_version), ("time", time), ("subresource", subresource)];
            for (name, text) in texts.into_iter().filter(|(_, text)| !text.is_empty()) {
                entry[name] = text.into();
            }
            entry
        };
        if let Some(Value::Object(metadata)) = object.get_mut("metadata") {
            match self.0.is_empty() {
                true => metadata.remove("managedFields"),
                false => metadata.insert("managedFields".into(), self.0.into_iter().map(entry).collect()),
            };
        }
    }

    fn merge_old_updaters(&mut self) {
        let sort = |owners: &mut Self| owners.0.sort_by(|(a, _), (b, _)| a.cmp(b));
        sort(self);
        let first_updater = self.0.partition_point(|(owner, _)| owner.operation == Operation::Apply);
        if self.0.len() - first_updater > MAX_UPDATERS {
            let newest = self.0.split_off(self.0.len() - (MAX_UPDATERS - 1));
            // Paths mean different things in different versions, so each version has a merged entry of its own.
            let mut merged = BTreeMap::<String, (Owner, FieldSet)>::new();
            for (owner, fields) in self.0.split_off(first_updater) {
                let mut all = merged.remove(&owner.api_version).map(|(_, earlier)| earlier).unwrap_or_default();
                all.add(&fields);
                let owner = Owner { manager: MERGED_UPDATERS.into(), subresource: String::new(), ..owner };
                merged.insert(owner.api_version.clone(), (owner, all));
            }
            self.0.extend(merged.into_values().chain(newest));
            sort(self);
        }
    }
}
