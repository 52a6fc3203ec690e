//! The database's format: one table keyed by revision, with no other index.
//!
//! An append also deletes the rows that it makes obsolete, so the file's size follows the live keys. A deletion leaves
//! a row without a value only while it is the newest, because the newest row is what remembers the revision.

use std::path::Path;

use bytes::Bytes;
use rusqlite::{Connection, params};

use crate::ledger::{Entry, FIRST_REVISION};
use crate::{Error, Record, Revision};

/// Kept in SQLite's `user_version`.
const FORMAT: u32 = 1;

const SETTINGS: &str = "
    PRAGMA locking_mode = EXCLUSIVE;
    PRAGMA auto_vacuum = FULL;
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL;
    PRAGMA journal_size_limit = 8388608;
    PRAGMA cache_size = -1024;";

/// A row's revision is its number plus the offset, which lets a restore move all revisions forward.
const TABLES: &str = "
    CREATE TABLE log (number INTEGER PRIMARY KEY, key TEXT NOT NULL, value BLOB) STRICT;
    CREATE TABLE revisions (offset INTEGER NOT NULL) STRICT;";

pub struct Log {
    connection: Connection,
    offset: Revision,
}

impl Log {
    pub fn open(path: &Path) -> Result<Self, Error> {
        let connection = Connection::open(path)?;
        let found: u32 = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
        if found > FORMAT {
            return Err(Error::NewerFormat { found, supported: FORMAT });
        }
        connection.execute_batch(SETTINGS)?;
        if found == 0 {
            connection.execute_batch(&format!(
                "BEGIN; {TABLES} INSERT INTO revisions VALUES ({FIRST_REVISION}); PRAGMA user_version = {FORMAT}; COMMIT;"
            ))?;
        }
        let offset =
            connection.query_one("SELECT offset FROM revisions", [], |row| row.get(0)).map(i64::cast_unsigned)?;
        Ok(Self { connection, offset })
    }

    /// The latest revision, and every key that exists.
    pub fn read(&self) -> Result<(Revision, Vec<Record>), Error> {
        let mut statement = self.connection.prepare("SELECT number, key, value FROM log ORDER BY number")?;
        let rows = statement.query_map([], |row| {
            let revision = self.offset + row.get::<_, i64>(0)?.cast_unsigned();
            Ok(Record { revision, key: row.get(1)?, value: row.get::<_, Option<Vec<u8>>>(2)?.map(Bytes::from) })
        })?;
        let mut records = rows.collect::<Result<Vec<_>, _>>()?;
        let revision = records.last().map_or(self.offset, |newest| newest.revision);
        records.retain(|record| record.value.is_some());
        Ok((revision, records))
    }

    /// Returns once all `entries` are on disk; otherwise none is.
    pub fn append(&mut self, entries: &[Entry]) -> Result<(), Error> {
        let number = |revision: Revision| (revision - self.offset).cast_signed();
        let transaction = self.connection.transaction()?;
        {
            let mut insert = transaction.prepare_cached("INSERT INTO log VALUES (?, ?, ?)")?;
            let mut delete = transaction.prepare_cached("DELETE FROM log WHERE number = ?")?;
            let mut delete_marker = transaction.prepare_cached("DELETE FROM log WHERE number = ? AND value IS NULL")?;
            for Entry { record, replaces } in entries {
                if let Some(obsolete) = *replaces {
                    delete.execute([number(obsolete)])?;
                }
                delete_marker.execute([number(record.revision) - 1])?;
                insert.execute(params![number(record.revision), record.key, record.value.as_deref()])?;
            }
        }
        Ok(transaction.commit()?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ledger::Ledger;
    use crate::{Action, Change};

    fn put(key: &str, expected: Option<Revision>, size: usize) -> Change {
        Change { key: key.into(), expected, action: Action::Put(vec![7; size].into()) }
    }

    #[test]
    fn rows_follow_the_live_keys_and_not_the_writes() {
        let directory = tempfile::tempdir().unwrap();
        let mut log = Log::open(&directory.path().join("db")).unwrap();
        let mut ledger = Ledger::new(FIRST_REVISION, &[]);
        let mut entries = Vec::new();
        for _ in 0..100 {
            entries.extend(ledger.admit(vec![put("a", None, 10)]).unwrap());
            entries.extend(ledger.admit(vec![put("a", Some(ledger.revision()), 10)]).unwrap());
            let delete = Change { key: "a".into(), expected: Some(ledger.revision()), action: Action::Delete };
            entries.extend(ledger.admit(vec![delete]).unwrap());
        }
        log.append(&entries).unwrap();
        let rows: i64 = log.connection.query_one("SELECT count(*) FROM log", [], |row| row.get(0)).unwrap();
        assert_eq!((rows, log.read().unwrap()), (1, (ledger.revision(), Vec::new())));
    }

    #[test]
    fn a_full_database_refuses_the_append_and_takes_the_next_that_fits() {
        let directory = tempfile::tempdir().unwrap();
        let mut log = Log::open(&directory.path().join("db")).unwrap();
        log.connection.execute_batch("PRAGMA max_page_count = 16").unwrap();
        let mut ledger = Ledger::new(FIRST_REVISION, &[]);
        let too_large = ledger.admit(vec![put("a", None, 1 << 20)]).unwrap();
        assert!(log.append(&too_large).unwrap_err().to_string().contains("full"));
        ledger.retract(&too_large);
        log.append(&ledger.admit(vec![put("a", None, 10)]).unwrap()).unwrap();
        assert_eq!(log.read().unwrap().0, FIRST_REVISION + 1);
    }

    #[test]
    fn a_newer_format_is_refused_and_left_as_it_is() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("db");
        Connection::open(&path).unwrap().pragma_update(None, "user_version", FORMAT + 1).unwrap();
        let before = std::fs::read(&path).unwrap();
        assert_eq!(Log::open(&path).err(), Some(Error::NewerFormat { found: FORMAT + 1, supported: FORMAT }));
        assert_eq!(std::fs::read(&path).unwrap(), before);
    }
}
