//! The backend of a lone server: one SQLite file, written by one thread that groups commits.

mod log;
mod mark;

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use futures::future::{self, BoxFuture};
use tokio::sync::{mpsc, oneshot};

use self::log::Log;
use crate::ledger::{Entry, FIRST_REVISION, Ledger};
use crate::{Backend, Change, Content, Error, FEED_CAPACITY, Keyring, Record, Revision, Store};

/// The most commits that share one fsync, and that wait for the next.
const GROUP: usize = 512;
/// After this long without a commit, the database counts as quiet.
const PAUSE: Duration = Duration::from_secs(2);

type Reply<T> = oneshot::Sender<Result<T, Error>>;

enum Job {
    Commit(Vec<Change>, Reply<Revision>),
    Read(Reply<Content>),
    RotateKey(Reply<String>),
}

pub struct Sqlite {
    jobs: mpsc::Sender<Job>,
    durable: Arc<AtomicU64>,
}

impl Sqlite {
    /// Makes an empty database, unless there is one.
    pub fn create(path: &Path) -> Result<(), Error> {
        Log::create(path, FIRST_REVISION)
    }

    /// Reads a database that is not open, and leaves it in its format.
    pub fn read(path: &Path, keyring: Keyring) -> Result<Content, Error> {
        Log::inspect(path, keyring)?.read()
    }

    /// Makes a new database of `records`, whose revisions are all above `floor`.
    pub fn restore(path: &Path, keyring: Keyring, records: &[Record], floor: Revision) -> Result<(), Error> {
        Log::create(path, floor)?;
        let entry =
            |(record, revision): (&Record, _)| Entry { record: Record { revision, ..record.clone() }, replaces: None };
        Log::open(path, keyring)?.append(&Vec::from_iter(records.iter().zip(floor + 1..).map(entry)))
    }

    /// Brings the database up to the current format. The caller sees to it that no other process has it open.
    ///
    /// Updates of keys that start with `heartbeats` are as durable as any. But if nothing else was written after them, a
    /// damaged log can lose them unnoticed: noticing would double what an idle server writes.
    pub fn open(path: &Path, keyring: Keyring, heartbeats: Option<&'static str>) -> Result<Store, Error> {
        let mut log = Log::open(path, keyring)?;
        log.heartbeats = heartbeats;
        let (revision, rows) = log.rows()?;
        let ledger = Ledger::new(revision, &rows);
        let content = rows.into_iter().map(|(_, record)| record).collect();
        let durable = Arc::new(AtomicU64::new(revision));
        let (jobs, queue) = mpsc::channel(GROUP);
        let (sender, feed) = mpsc::channel(FEED_CAPACITY);
        let writer = Writer { log, ledger, durable: durable.clone(), feed: sender };
        thread::Builder::new()
            .name("store".into())
            .spawn(move || writer.run(queue))
            .map_err(|error| Error::Storage(error.to_string()))?;
        Ok(Store { backend: Box::new(Self { jobs, durable }), revision, content, feed })
    }

    async fn ask<T>(&self, job: impl FnOnce(Reply<T>) -> Job) -> Result<T, Error> {
        let (reply, outcome) = oneshot::channel();
        self.jobs.send(job(reply)).await.map_err(|_| Error::Closed)?;
        outcome.await.map_err(|_| Error::Closed)?
    }
}

impl Backend for Sqlite {
    fn commit(&self, changes: Vec<Change>) -> BoxFuture<'_, Result<Revision, Error>> {
        Box::pin(self.ask(|reply| Job::Commit(changes, reply)))
    }

    fn read(&self) -> BoxFuture<'_, Result<Content, Error>> {
        Box::pin(self.ask(Job::Read))
    }

    fn rotate_key(&self) -> BoxFuture<'_, Result<String, Error>> {
        Box::pin(self.ask(Job::RotateKey))
    }

    fn revision(&self) -> BoxFuture<'_, Result<Revision, Error>> {
        Box::pin(future::ok(self.durable.load(Ordering::Acquire)))
    }
}

struct Writer {
    // Dropped before `feed`, so the end of the feed means that the file is closed.
    log: Log,
    ledger: Ledger,
    durable: Arc<AtomicU64>,
    feed: mpsc::Sender<Vec<Record>>,
}

impl Writer {
    fn run(mut self, mut queue: mpsc::Receiver<Job>) {
        let (mut group, mut last_busy) = (Vec::new(), Instant::now());
        while queue.blocking_recv_many(&mut group, GROUP) > 0 {
            let is_quiet = last_busy.elapsed() > PAUSE;
            let mut entries = Vec::new();
            let mut outcomes = Vec::new();
            for job in group.drain(..) {
                match job {
                    Job::Commit(changes, reply) => {
                        let admitted = self.ledger.admit(changes).map(|admitted| entries.extend(admitted));
                        outcomes.push((reply, admitted.map(|()| self.ledger.revision())));
                    }
                    Job::Read(reply) => _ = reply.send(self.log.read()),
                    Job::RotateKey(reply) => _ = reply.send(self.log.rotate_key()),
                }
            }
            let mut append = || self.log.set_quiet(is_quiet).and_then(|()| self.log.append(&entries));
            let persisted = if entries.is_empty() { Ok(()) } else { append() };
            last_busy = Instant::now();
            if persisted.is_err() {
                self.ledger.retract(&entries);
            } else if !entries.is_empty() {
                self.durable.store(self.ledger.revision(), Ordering::Release);
                // A feed that nobody reads any more does not make the commit any less durable.
                let _ = self.feed.blocking_send(entries.into_iter().map(|entry| entry.record).collect());
            }
            for (reply, outcome) in outcomes {
                // If the group failed, so did its conflicts: they may have been with a change that never happened.
                let _ = reply.send(persisted.clone().and(outcome));
            }
        }
    }
}
