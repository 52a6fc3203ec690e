//! The bookkeeping of a backend that is its own only writer: which key is at which revision.

use std::collections::HashMap;

use crate::{Action, Change, Error, Record, Revision};

/// The revision of an empty store. Zero means "any" to clients of the API.
pub const FIRST_REVISION: Revision = 1;

pub struct Ledger {
    revision: Revision,
    keys: HashMap<Box<str>, Span>,
}

/// The revisions that created a key, and that last wrote it.
#[derive(Clone, Copy)]
pub struct Span {
    pub first: Revision,
    pub last: Revision,
}

/// A record, with its key's span before it.
pub struct Entry {
    pub record: Record,
    pub replaces: Option<Span>,
}

impl Ledger {
    /// `keys` are those that exist, each with the revision that created it.
    pub fn new(revision: Revision, keys: &[(Revision, Record)]) -> Self {
        let span =
            |(first, last): &(_, Record)| (last.key.as_str().into(), Span { first: *first, last: last.revision });
        Self { revision, keys: keys.iter().map(span).collect() }
    }

    pub fn revision(&self) -> Revision {
        self.revision
    }

    /// Gives each change its revision, unless one of them expects what is not so.
    pub fn admit(&mut self, changes: Vec<Change>) -> Result<Vec<Entry>, Error> {
        let is_stale = |change: &&Change| self.keys.get(&*change.key).map(|span| span.last) != change.expected;
        if let Some(stale) = changes.iter().find(is_stale) {
            return Err(Error::Conflict { key: stale.key.clone() });
        }
        let enter = |Change { key, action, .. }| {
            let value = match action {
                Action::Put(value) => Some(value),
                Action::Delete => None,
                Action::Keep => return None,
            };
            self.revision += 1;
            let (replaces, last) = (self.keys.get(&*key).copied(), self.revision);
            self.set(&key, value.is_some().then(|| Span { first: replaces.map_or(last, |span| span.first), last }));
            Some(Entry { record: Record { key, revision: last, value }, replaces })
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

    fn set(&mut self, key: &str, span: Option<Span>) {
        match span {
            Some(span) => self.keys.insert(key.into(), span),
            None => self.keys.remove(key),
        };
    }
}
