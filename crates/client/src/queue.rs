//! The work queue.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::fmt;
use std::hash::Hash;
use std::ops::Deref;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::Instant;

/// Longer than any program runs, and short enough to add to an `Instant`.
const FOREVER: Duration = Duration::from_secs(100 * 365 * 86_400);

/// Keys that wait for a worker. Clones share one queue.
///
/// - A key waits at most once, however often it is added, so the queue is no longer than there are keys.
/// - One worker at most has a key. If it is added meanwhile, it runs once more afterwards.
/// - Keys are handed out in the order in which they became ready.
/// - A key that fails waits twice as long each time, and delays no other key.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")] async fn main() {
/// let queue = coracle_client::WorkQueue::new();
/// queue.add("web");
/// queue.add("web");
/// queue.shut_down();
/// while let Some(work) = queue.next().await {
///     assert_eq!(*work, "web");
///     assert!(queue.is_empty());
/// }
/// # }
/// ```
pub struct WorkQueue<T>(Arc<Shared<T>>);

struct Shared<T> {
    state: Mutex<State<T>>,
    work_is_ready: Notify,
    first_backoff: Duration,
    longest_backoff: Duration,
}

struct State<T> {
    ready: VecDeque<T>,
    phases: HashMap<T, Phase>,
    failures: HashMap<T, u32>,
    /// Delayed keys by deadline, and the other way round.
    schedule: BTreeMap<Deadline, T>,
    deadlines: HashMap<T, Deadline>,
    delays_so_far: u64,
    /// Wakes the timer's task, which the first delay starts and which ends when this is dropped.
    timer: Option<watch::Sender<()>>,
    shut_down: bool,
}

/// The number keeps equal instants in their order of arrival.
type Deadline = (Instant, u64);

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Ready,
    Running,
    RunningAndAddedAgain,
}

impl<T: Clone + Eq + Hash + Send + 'static> WorkQueue<T> {
    /// A queue whose backoff grows from 5 milliseconds to 5 minutes.
    pub fn new() -> Self {
        Self::with_backoff(Duration::from_millis(5), Duration::from_secs(300))
    }

    /// A queue whose backoff doubles from `first` up to `longest`.
    pub fn with_backoff(first: Duration, longest: Duration) -> Self {
        let state = State {
            ready: VecDeque::new(),
            phases: HashMap::new(),
            failures: HashMap::new(),
            schedule: BTreeMap::new(),
            deadlines: HashMap::new(),
            delays_so_far: 0,
            timer: None,
            shut_down: false,
        };
        let (state, work_is_ready) = (Mutex::new(state), Notify::new());
        Self(Arc::new(Shared { state, work_is_ready, first_backoff: first, longest_backoff: longest }))
    }

    /// Makes `key` ready. It never blocks.
    pub fn add(&self, key: T) {
        if self.0.state.lock().add(key) {
            self.0.work_is_ready.notify_one();
        }
    }

    /// Adds `key` after `delay`. Of several delays for one key, the one that ends first counts.
    ///
    /// # Panics
    /// Outside a tokio runtime.
    pub fn add_after(&self, key: T, delay: Duration) {
        if delay.is_zero() {
            return self.add(key);
        }
        let state = &mut *self.0.state.lock();
        state.delays_so_far += 1;
        let deadline = (Instant::now() + delay.min(FOREVER), state.delays_so_far);
        if state.shut_down || state.deadlines.get(&key).is_some_and(|earlier| *earlier < deadline) {
            return;
        }
        if let Some(later) = state.deadlines.insert(key.clone(), deadline) {
            state.schedule.remove(&later);
        }
        state.schedule.insert(deadline, key);
        let timer = state.timer.get_or_insert_with(|| {
            let (timer, rescheduled) = watch::channel(());
            tokio::spawn(release_when_due(Arc::downgrade(&self.0), rescheduled));
            timer
        });
        if state.schedule.keys().next() == Some(&deadline) {
            timer.send_replace(());
        }
    }

    /// Waits for a key. `None` means that the queue is shut down and has no ready key left.
    ///
    /// Dropping this future loses no key.
    pub async fn next(&self) -> Option<Work<T>> {
        // A worker that always finds a key must still let other tasks run.
        tokio::task::consume_budget().await;
        loop {
            let mut woken = std::pin::pin!(self.0.work_is_ready.notified());
            {
                let mut state = self.0.state.lock();
                if let Some(key) = state.ready.pop_front() {
                    if let Some(phase) = state.phases.get_mut(&key) {
                        *phase = Phase::Running;
                    }
                    return Some(Work { key, queue: self.clone(), failed: false });
                }
                if state.shut_down {
                    return None;
                }
                woken.as_mut().enable();
            }
            woken.await;
        }
    }

    /// Takes no more keys and forgets the delayed ones. Those that are ready are still handed out.
    pub fn shut_down(&self) {
        let mut state = self.0.state.lock();
        (state.shut_down, state.timer) = (true, None);
        state.schedule.clear();
        state.deadlines.clear();
        self.0.work_is_ready.notify_waiters();
    }

    /// How many keys are ready.
    pub fn len(&self) -> usize {
        self.0.state.lock().ready.len()
    }

    /// Whether no key is ready.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

impl<T: Clone + Eq + Hash> State<T> {
    /// Whether the key became ready.
    fn add(&mut self, key: T) -> bool {
        if self.shut_down {
            return false;
        }
        match self.phases.entry(key) {
            Entry::Vacant(entry) => {
                self.ready.push_back(entry.key().clone());
                entry.insert(Phase::Ready);
                return true;
            }
            Entry::Occupied(mut entry) if *entry.get() == Phase::Running => {
                *entry.get_mut() = Phase::RunningAndAddedAgain
            }
            Entry::Occupied(_) => {}
        }
        false
    }
}

async fn release_when_due<T: Clone + Eq + Hash>(queue: Weak<Shared<T>>, mut rescheduled: watch::Receiver<()>) {
    while let Some(next) = queue.upgrade().map(|queue| queue.release_due()) {
        match next {
            Some(deadline) => drop(tokio::time::timeout_at(deadline, rescheduled.changed()).await),
            None if rescheduled.changed().await.is_err() => return,
            None => {}
        }
    }
}

impl<T: Clone + Eq + Hash> Shared<T> {
    /// Makes the keys ready whose time has come, and returns the next deadline.
    fn release_due(&self) -> Option<Instant> {
        let (mut state, now) = (self.state.lock(), Instant::now());
        loop {
            let first = state.schedule.first_entry()?;
            if first.key().0 > now {
                return Some(first.key().0);
            }
            let key = first.remove();
            state.deadlines.remove(&key);
            if state.add(key) {
                self.work_is_ready.notify_one();
            }
        }
    }
}

/// A key that one worker has. Dropping it gives the key back as done, and resets its backoff.
pub struct Work<T: Clone + Eq + Hash + Send + 'static> {
    key: T,
    queue: WorkQueue<T>,
    failed: bool,
}

impl<T: Clone + Eq + Hash + Send + 'static> Work<T> {
    /// Gives the key back as failed: it is added again after its backoff.
    pub fn retry(mut self) {
        let (shared, failures) = (&self.queue.0, self.failures());
        shared.state.lock().failures.insert(self.key.clone(), failures.saturating_add(1));
        let backoff = shared.first_backoff.saturating_mul(2u32.saturating_pow(failures));
        self.queue.add_after(self.key.clone(), backoff.min(shared.longest_backoff));
        self.failed = true;
    }

    /// How many times in a row this key has failed.
    pub fn failures(&self) -> u32 {
        self.queue.0.state.lock().failures.get(&self.key).copied().unwrap_or(0)
    }
}

impl<T: Clone + Eq + Hash + Send + 'static> Deref for Work<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.key
    }
}

impl<T: Clone + Eq + Hash + Send + 'static> Drop for Work<T> {
    fn drop(&mut self) {
        let mut state = self.queue.0.state.lock();
        if !self.failed && !state.failures.is_empty() {
            state.failures.remove(&self.key);
        }
        if let Some((key, Phase::RunningAndAddedAgain)) = state.phases.remove_entry(&self.key) {
            state.phases.insert(key.clone(), Phase::Ready);
            state.ready.push_back(key);
            self.queue.0.work_is_ready.notify_one();
        }
    }
}

impl<T: Clone + Eq + Hash + Send + 'static> Default for WorkQueue<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> Clone for WorkQueue<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> fmt::Debug for WorkQueue<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WorkQueue").field("ready", &self.0.state.lock().ready.len()).finish_non_exhaustive()
    }
}

impl<T: Clone + Eq + Hash + Send + fmt::Debug + 'static> fmt::Debug for Work<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Work").field(&self.key).finish()
    }
}
