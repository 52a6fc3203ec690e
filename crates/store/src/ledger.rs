//! The bookkeeping of a backend that is its own only writer: which key is at which revision.

use std::collections::HashMap;

use crate::{Action, Change, Error, Record, Revision};

/// The revision of an empty store. Zero means "any" to clients of the API.
pub const FIRST_REVISION: Revision = 1;

pub struct Ledger {
    revision: Revision,
    keys: HashMap<Box<str>, Revision>,
}

/// A record, with the revision that it makes obsolete.
pub struct Entry {
    pub record: Record,
    pub replaces: Option<Revision>,
}

impl Ledger {
    pub fn new(revision: Revision, content: &[Record]) -> Self {
        Self { revision, keys: content.iter().map(|record| (record.key.as_str().into(), record.revision)).collect() }
    }

    pub fn revision(&self) -> Revision {
        self.revision
    }

    /// Gives each change its revision, unless one of them expects what is not so.
    pub fn admit(&mut self, changes: Vec<Change>) -> Result<Vec<Entry>, Error> {
        if let Some(stale) = changes.iter().find(|change| self.keys.get(&*change.key).copied() != change.expected) {
            return Err(Error::Conflict { key: stale.key.clone() });
        }
        let enter = |Change { key, expected, action }| {
            let value = match action {
                Action::Put(value) => Some(value),
                Action::Delete => None,
                Action::Keep => return None,
            };
            self.revision += 1;
            self.set(&key, value.is_some().then_some(self.revision));
            Some(Entry { record: Record { key, revision: self.revision, value }, replaces: expected })
        };
        Ok(changes.into_iter().filter_map(enter).collect())
    }

    /// Takes back the latest `entries`, which could not be persisted.
    pub fn retract(&mut self, entries: &[Entry]) {
        for entry in entries.iter().rev() {
            self.set(&entry.record.key, entry.replaces);
            self.revision = entry.record.revision - 1;
        }
    }

    fn set(&mut self, key: &str, revision: Option<Revision>) {
        match revision {
            Some(revision) => self.keys.insert(key.into(), revision),
            None => self.keys.remove(key),
        };
    }
}
