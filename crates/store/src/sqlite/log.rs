//! The database's format: one table with a row for each key, and no index.
//!
//! A row is numbered by the revision that created its key, and is overwritten where it stands. So a renewed lease costs
//! one page, where deleting a row and adding another has SQLite rebalance up to six. A deletion leaves a row without a
//! value only while it is the newest change, because the newest change is what remembers the revision.

use std::path::Path;

use bytes::Bytes;
use rusqlite::config::DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE;
use rusqlite::{Connection, params};

use super::mark::Mark;
use crate::ledger::Entry;
use crate::{Content, Error, Keyring, Record, Revision};

/// Kept in SQLite's `user_version`. Format 1 had no encrypted values, and up to format 2 each write made a new row.
const FORMAT: u32 = 3;

const SETTINGS: &str = "
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL;
    PRAGMA journal_size_limit = 8388608;
    PRAGMA cache_size = -1024;";

/// A row's revision is the sum of its number, its age and the offset, which lets a restore move all revisions forward.
const TABLES: &str = "
    CREATE TABLE log (number INTEGER PRIMARY KEY, key TEXT NOT NULL, value BLOB) STRICT;
    CREATE TABLE revisions (offset INTEGER NOT NULL) STRICT;";
/// What format 3 adds to [`TABLES`].
const AGES: &str = "ALTER TABLE log ADD COLUMN age INTEGER NOT NULL DEFAULT 0;";

pub struct Log {
    connection: Connection,
    offset: Revision,
    keyring: Keyring,
    mark: Mark,
    /// How the keys of heartbeats begin. See [`super::Sqlite::open`].
    pub heartbeats: Option<&'static str>,
    is_quiet: Option<bool>,
}

impl Log {
    /// Makes the file an empty database that is at `revision`, unless it is a database already.
    pub fn create(path: &Path, revision: Revision) -> Result<(), Error> {
        let connection = Connection::open(path)?;
        if format_of(&connection)? == 0 {
            connection.execute_batch(&format!(
                "PRAGMA auto_vacuum = FULL; {SETTINGS}
                 BEGIN; {TABLES} {AGES} INSERT INTO revisions VALUES ({revision});
                 PRAGMA user_version = {FORMAT}; COMMIT;"
            ))?;
        }
        Ok(())
    }

    /// Checks the file, and leaves it in its format.
    pub fn inspect(path: &Path, keyring: Keyring) -> Result<Self, Error> {
        // SQLite would make a missing file, and delete the write-ahead log of an empty one.
        if !path.metadata().is_ok_and(|file| file.len() > 0) {
            return Err(Error::Empty);
        }
        let connection = Connection::open(path)?;
        // What is refused stays as it is, for whoever would salvage it.
        connection.set_db_config(SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        if format_of(&connection)? == 0 {
            return Err(Error::Empty);
        }
        connection.execute_batch(SETTINGS)?;
        let verdict: String = connection.query_one("PRAGMA quick_check(1)", [], |row| row.get(0))?;
        if verdict != "ok" {
            return Err(Error::Damaged(verdict.lines().last().unwrap_or_default().into()));
        }
        let offset =
            connection.query_one("SELECT offset FROM revisions", [], |row| row.get(0)).map(i64::cast_unsigned)?;
        let sql = format!("SELECT coalesce(max(number + {}), 0) FROM log", age_in(&connection)?);
        let newest: i64 = connection.query_one(&sql, [], |row| row.get(0))?;
        let mark = Mark::beside(path);
        mark.check(offset + newest.cast_unsigned())?;
        connection.set_db_config(SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false)?;
        Ok(Self { connection, offset, keyring, mark, heartbeats: None, is_quiet: None })
    }

    pub fn open(path: &Path, keyring: Keyring) -> Result<Self, Error> {
        let mut log = Self::inspect(path, keyring)?;
        if log.keyring.current_id().is_none() {
            // If the keys were lost, this says so before a new one can take their file.
            log.read()?;
            log.keyring.add_key()?;
        }
        // An upgrade, or a rotation that was cut short.
        let format = format_of(&log.connection)?;
        if format < 2 || log.keyring.has_old_keys() {
            log.reseal()?;
        }
        if format < FORMAT {
            log.connection.execute_batch(&format!("BEGIN; {AGES} PRAGMA user_version = {FORMAT}; COMMIT;"))?;
        }
        Ok(log)
    }

    /// Returns the new key's id.
    pub fn rotate_key(&mut self) -> Result<String, Error> {
        self.keyring.add_key()?;
        self.reseal()?;
        Ok(self.keyring.current_id().unwrap_or_default().into())
    }

    /// Seals with the current key whatever is not, and leaves no trace of what it was. It can be cut short anywhere.
    fn reseal(&mut self) -> Result<(), Error> {
        let transaction = self.connection.transaction()?;
        {
            let sql = "SELECT number, key, value FROM log WHERE instr(key, ?) = 1 AND value IS NOT NULL";
            let mut select = transaction.prepare(sql)?;
            let rows = select.query_map([self.keyring.prefix()], |row| <(i64, String, Vec<u8>)>::try_from(row))?;
            for (number, key, stored) in rows.collect::<Result<Vec<_>, _>>()? {
                if !self.keyring.is_sealed_with_current_key(&stored) {
                    let value = self.keyring.open(&key, stored)?;
                    let sealed = self.keyring.seal(&key, &value)?;
                    transaction.execute("UPDATE log SET value = ? WHERE number = ?", params![sealed, number])?;
                }
            }
        }
        transaction.commit()?;
        // Replaced and deleted values linger in the unused parts of pages, and in the write-ahead log.
        self.connection.execute_batch("PRAGMA temp_store = MEMORY; VACUUM; PRAGMA wal_checkpoint(TRUNCATE);")?;
        self.keyring.drop_old_keys()
    }

    pub fn read(&self) -> Result<Content, Error> {
        let (revision, rows) = self.rows()?;
        Ok(Content { revision, records: rows.into_iter().map(|(_, record)| record).collect() })
    }

    /// The revision, and each key that exists with the revision that created it, in the order of their last writes.
    pub fn rows(&self) -> Result<(Revision, Vec<(Revision, Record)>), Error> {
        let sql = format!("SELECT number, {}, key, value FROM log", age_in(&self.connection)?);
        let (mut statement, mut rows) = (self.connection.prepare(&sql)?, Vec::new());
        for row in statement.query_map([], |row| <(i64, i64, String, Option<Vec<u8>>)>::try_from(row))? {
            let (number, age, key, stored) = row?;
            let value = stored.map(|stored| self.keyring.open(&key, stored)).transpose()?.map(Bytes::from);
            let first = self.offset + number.cast_unsigned();
            rows.push((first, Record { revision: first + age.cast_unsigned(), key, value }));
        }
        rows.sort_unstable_by_key(|(_, record)| record.revision);
        let revision = rows.last().map_or(self.offset, |(_, newest)| newest.revision);
        rows.retain(|(_, record)| record.value.is_some());
        Ok((revision, rows))
    }

    /// A busy database is checkpointed seldom, which saves writing pages twice. A quiet one starts its write-ahead log over
    /// soon, since a log that grows costs the file system's own pages with each commit.
    pub fn set_quiet(&mut self, is_quiet: bool) -> Result<(), Error> {
        if self.is_quiet.replace(is_quiet) != Some(is_quiet) {
            self.connection.pragma_update(None, "wal_autocheckpoint", if is_quiet { 64 } else { 1500 })?;
        }
        Ok(())
    }

    /// Returns once all `entries` are on disk; otherwise none is.
    pub fn append(&mut self, entries: &[Entry]) -> Result<(), Error> {
        let number = |revision: Revision| (revision - self.offset).cast_signed();
        let transaction = self.connection.transaction()?;
        {
            let mut insert = transaction.prepare_cached("INSERT INTO log VALUES (?, ?, ?, 0)")?;
            let mut update =
                transaction.prepare_cached("UPDATE log SET value = ?, age = ? - number WHERE number = ?")?;
            let mut delete = transaction.prepare_cached("DELETE FROM log WHERE number = ?")?;
            if let Some(first) = entries.first() {
                let sql = "DELETE FROM log WHERE number = ? AND value IS NULL";
                transaction.prepare_cached(sql)?.execute([number(first.record.revision) - 1])?;
            }
            for Entry { record: Record { key, revision, value }, replaces } in entries {
                let stored = value.as_deref().map(|value| self.keyring.seal(key, value)).transpose()?;
                match (stored, replaces.map(|span| number(span.first))) {
                    (Some(stored), None) => insert.execute(params![number(*revision), key, stored])?,
                    (Some(stored), Some(row)) => update.execute(params![stored, number(*revision), row])?,
                    (None, row) => delete.execute([row])?,
                };
            }
            if let Some(Record { key, revision, value: None }) = entries.last().map(|last| &last.record) {
                insert.execute(params![number(*revision), key, None::<&[u8]>])?;
            }
        }
        transaction.commit()?;
        let is_idle = self.is_quiet == Some(true) && entries.iter().all(|entry| self.is_heartbeat(entry));
        if let Some(last) = entries.last().filter(|_| !is_idle) {
            self.mark.advance(last.record.revision);
        }
        Ok(())
    }

    fn is_heartbeat(&self, Entry { record, replaces }: &Entry) -> bool {
        let is_update = replaces.is_some() && record.value.is_some();
        is_update && self.heartbeats.is_some_and(|prefix| record.key.starts_with(prefix))
    }
}

/// A row's age, in SQL.
fn age_in(connection: &Connection) -> Result<&'static str, Error> {
    Ok(if format_of(connection)? < 3 { "0" } else { "age" })
}

/// Zero for a file that has no tables yet.
fn format_of(connection: &Connection) -> Result<u32, Error> {
    // Before the first read, so that SQLite needs no file for shared memory, which a full disk has no room for.
    connection.execute_batch("PRAGMA locking_mode = EXCLUSIVE")?;
    match connection.pragma_query_value(None, "user_version", |row| row.get(0))? {
        found @ ..=FORMAT => Ok(found),
        found => Err(Error::NewerFormat { found, supported: FORMAT }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ledger::{FIRST_REVISION, Ledger};
    use crate::{Action, Change};

    fn open(path: &Path) -> Result<Log, Error> {
        Log::create(path, FIRST_REVISION)?;
        Log::open(path, Keyring::beside(path))
    }

    fn files_hold(directory: &Path, text: &str) -> bool {
        let mut files = std::fs::read_dir(directory).unwrap().map(|file| std::fs::read(file.unwrap().path()).unwrap());
        files.any(|bytes| bytes.windows(text.len()).any(|window| window == text.as_bytes()))
    }

    fn put(key: &str, expected: Option<Revision>, size: usize) -> Change {
        Change { key: key.into(), expected, action: Action::Put(vec![7; size].into()) }
    }

    #[test]
    fn rows_follow_the_live_keys_and_not_the_writes() {
        let directory = tempfile::tempdir().unwrap();
        let mut log = open(&directory.path().join("db")).unwrap();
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
        assert_eq!((rows, log.read().unwrap()), (1, Content { revision: ledger.revision(), records: Vec::new() }));
    }

    #[test]
    fn rewriting_a_key_writes_one_page_and_its_revision_outlasts_a_restart() {
        for neighbours in 0..12 {
            let directory = tempfile::tempdir().unwrap();
            let (path, wal) = (directory.path().join("db"), directory.path().join("db-wal"));
            let (mut log, mut ledger) = (open(&path).unwrap(), Ledger::new(FIRST_REVISION, &[]));
            let others = (0..neighbours).map(|key| put(&key.to_string(), None, 400 + key * 300));
            log.append(&ledger.admit(others.chain([put("lease", None, 900)]).collect()).unwrap()).unwrap();
            let mut sizes = Vec::new();
            for _ in 0..5 {
                log.append(&ledger.admit(vec![put("lease", Some(ledger.revision()), 900)]).unwrap()).unwrap();
                sizes.push(wal.metadata().unwrap().len());
            }
            assert_eq!(sizes[4] - sizes[1], 3 * (4096 + 24), "beside {neighbours} other keys");

            drop(log);
            let mut log = open(&path).unwrap();
            let (revision, rows) = log.rows().unwrap();
            assert_eq!((revision, rows[neighbours].1.revision), (ledger.revision(), ledger.revision()));
            let delete = Change { key: "lease".into(), expected: Some(revision), action: Action::Delete };
            log.append(&Ledger::new(revision, &rows).admit(vec![delete]).unwrap()).unwrap();
            let content = log.read().unwrap();
            assert_eq!((content.revision, content.records.len()), (revision + 1, neighbours));
        }
    }

    #[test]
    fn a_quiet_databases_write_ahead_log_stops_growing() {
        let directory = tempfile::tempdir().unwrap();
        let (mut log, mut ledger) = (open(&directory.path().join("db")).unwrap(), Ledger::new(FIRST_REVISION, &[]));
        let sizes = [true, true, false].map(|is_quiet| {
            log.set_quiet(is_quiet).unwrap();
            for _ in 0..80 {
                let expected = Some(ledger.revision()).filter(|revision| *revision > FIRST_REVISION);
                log.append(&ledger.admit(vec![put("lease", expected, 900)]).unwrap()).unwrap();
            }
            directory.path().join("db-wal").metadata().unwrap().len()
        });
        assert!(sizes[0] == sizes[1] && sizes[1] < sizes[2], "{sizes:?}");
    }

    #[test]
    fn the_mark_follows_every_commit_but_a_quiet_heartbeat() {
        let directory = tempfile::tempdir().unwrap();
        let (mut log, mut ledger) = (open(&directory.path().join("db")).unwrap(), Ledger::new(FIRST_REVISION, &[]));
        let mut written = std::collections::HashMap::new();
        log.heartbeats = Some("beat");
        let commits = [("beat", true), ("beat", true), ("a", true), ("a", true), ("beat", true), ("beat", false)];
        let marked = commits.map(|(key, is_quiet)| {
            log.set_quiet(is_quiet).unwrap();
            log.append(&ledger.admit(vec![put(key, written.get(key).copied(), 10)]).unwrap()).unwrap();
            written.insert(key, ledger.revision());
            log.mark.check(ledger.revision() - 1).is_err()
        });
        assert_eq!(marked, [true, false, true, true, false, true]);
    }

    #[test]
    fn a_full_database_refuses_the_append_and_takes_the_next_that_fits() {
        let directory = tempfile::tempdir().unwrap();
        let mut log = open(&directory.path().join("db")).unwrap();
        log.connection.execute_batch("PRAGMA max_page_count = 16").unwrap();
        let mut ledger = Ledger::new(FIRST_REVISION, &[]);
        let too_large = ledger.admit(vec![put("a", None, 1 << 20)]).unwrap();
        assert!(log.append(&too_large).unwrap_err().to_string().contains("full"));
        ledger.retract(&too_large);
        log.append(&ledger.admit(vec![put("a", None, 10)]).unwrap()).unwrap();
        assert_eq!(log.read().unwrap().revision, FIRST_REVISION + 1);
    }

    #[test]
    fn secrets_of_format_1_are_sealed_on_opening_and_leave_no_trace() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("db");
        let old = Connection::open(&path).unwrap();
        old.execute_batch(&format!(
            "{SETTINGS} {TABLES} INSERT INTO revisions VALUES (1); PRAGMA user_version = 1;
             INSERT INTO log VALUES (1, 'secrets/a/gone', CAST('deleted-word' AS BLOB)),
                (2, 'secrets/a/b', CAST('living-word' AS BLOB)), (3, 'maps/a/b', CAST('open-word' AS BLOB));
             DELETE FROM log WHERE number = 1;"
        ))
        .unwrap();
        drop(old);
        assert!(files_hold(directory.path(), "deleted-word"));

        let log = open(&path).unwrap();
        let values: Vec<_> =
            log.read().unwrap().records.into_iter().map(|own| (own.revision, own.value.unwrap())).collect();
        assert_eq!(values, [(3, "living-word".into()), (4, "open-word".into())]);
        let traces = ["deleted-word", "living-word", "open-word"].map(|word| files_hold(directory.path(), word));
        assert_eq!(traces, [false, false, true]);
    }

    #[test]
    fn a_rotation_leaves_only_the_new_key_and_is_finished_by_the_next_start_if_it_was_cut_short() {
        let directory = tempfile::tempdir().unwrap();
        let (path, keys) = (directory.path().join("db"), directory.path().join("keys"));
        let mut log = open(&path).unwrap();
        log.append(&Ledger::new(FIRST_REVISION, &[]).admit(vec![put("secrets/a/b", None, 10_000)]).unwrap()).unwrap();
        assert!(!files_hold(directory.path(), &"\u{7}".repeat(16)));
        let (content, first) = (log.read().unwrap(), log.keyring.current_id().unwrap().to_owned());
        let first_file = std::fs::read(&keys).unwrap();

        let second = log.rotate_key().unwrap();
        assert_eq!([&first, &second].map(|id| files_hold(directory.path(), id)), [false, true]);
        log.keyring.add_key().unwrap();
        drop(log);
        assert_eq!(open(&path).unwrap().read().unwrap(), content);
        assert!(!files_hold(directory.path(), &second));

        std::fs::write(&keys, first_file).unwrap();
        assert!(open(&path).unwrap().read().unwrap_err().to_string().contains("secrets/a/b needs the key"));
        std::fs::remove_file(&keys).unwrap();
        assert!(open(&path).is_err() && !keys.exists());
    }

    #[test]
    fn a_missing_emptied_cut_or_overwritten_file_is_refused_and_left_as_it_is() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("db");
        let reopen = || Log::open(&path, Keyring::beside(&path)).and_then(|log| log.read()).unwrap_err();
        assert_eq!((reopen(), path.exists()), (Error::Empty, false));
        let changes = (0..100).map(|key| put(&key.to_string(), None, 1000)).collect();
        open(&path).unwrap().append(&Ledger::new(FIRST_REVISION, &[]).admit(changes).unwrap()).unwrap();
        let whole = std::fs::read(&path).unwrap();
        let zeroed = |range: std::ops::Range<usize>| {
            [&whole[..range.start], &vec![0; range.len()], &whole[range.end..]].concat()
        };
        for damaged in [Vec::new(), whole[..whole.len() / 2].into(), zeroed(0..100), zeroed(40960..45056)] {
            std::fs::write(&path, &damaged).unwrap();
            assert!(matches!(reopen(), Error::Empty | Error::Damaged(_)));
            assert!(std::fs::read(&path).unwrap() == damaged);
        }
    }

    #[test]
    fn a_write_ahead_log_that_is_damaged_or_gone_is_not_taken_for_a_short_one() {
        let directory = tempfile::tempdir().unwrap();
        let (path, wal) = (directory.path().join("db"), directory.path().join("db-wal"));
        let (mut log, mut ledger) = (open(&path).unwrap(), Ledger::new(FIRST_REVISION, &[]));
        (0..20).for_each(|key| log.append(&ledger.admit(vec![put(&key.to_string(), None, 10)]).unwrap()).unwrap());
        log.connection.set_db_config(SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true).unwrap();
        drop(log);
        let whole = std::fs::read(&wal).unwrap();
        let mut flipped = whole.clone();
        flipped[whole.len() / 2] ^= 1;
        let reopen = || Log::open(&path, Keyring::beside(&path));
        for damaged in [flipped, Vec::new()] {
            std::fs::write(&wal, &damaged).unwrap();
            assert!(reopen().err().unwrap().to_string().contains("had reached"));
            assert!(std::fs::read(&wal).unwrap_or_default() == damaged);
        }
        std::fs::write(&wal, whole).unwrap();
        assert_eq!(reopen().unwrap().read().unwrap().records.len(), 20);
    }

    #[test]
    fn a_newer_format_is_refused_and_left_as_it_is() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("db");
        Connection::open(&path).unwrap().pragma_update(None, "user_version", FORMAT + 1).unwrap();
        let before = std::fs::read(&path).unwrap();
        assert_eq!(open(&path).err(), Some(Error::NewerFormat { found: FORMAT + 1, supported: FORMAT }));
        assert_eq!(std::fs::read(&path).unwrap(), before);
    }
}
