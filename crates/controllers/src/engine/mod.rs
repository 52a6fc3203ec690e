//! What runs controllers: events become keys, keys become plans, and plans become writes.

mod executor;
mod letter;
mod plan;
mod rests;

use std::collections::{HashMap, HashSet};
use std::fmt::Debug;
use std::hash::Hash;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use coracle_ambient::{Clock, Random};
use coracle_client::{Clientset, Event, Informer, InformerFactory, Key, Object, Result, Subscription, Work, WorkQueue};
use futures::future::{BoxFuture, FutureExt};
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio::time::Instant;

pub use self::executor::{Cache, LONGEST_PREFIX};
use self::executor::{Executor, Outcome};
pub use self::plan::{Action, Context, Expectation, Note, Operation, Plan, Target};
use self::rests::Rests;
use crate::inventory::Inventory;

/// Most of a key's time goes to waiting for a commit, which concurrent writes share.
const CONCURRENT_KEYS: usize = 64;

pub trait WorkKey: Clone + Eq + Hash + Debug + Send + Sync + 'static {}

impl<T: Clone + Eq + Hash + Debug + Send + Sync + 'static> WorkKey for T {}

/// Gives the client of a controller's service account, by that account's name.
pub type Connect<'a> = &'a (dyn Fn(&str) -> Clientset + Sync);

pub struct Engine<'a> {
    connect: Connect<'a>,
    pub informers: InformerFactory,
    pub clock: Clock,
    pub random: Random,
    caches: Vec<Arc<dyn Cache>>,
    tasks: JoinSet<()>,
}

/// A controller that is being wired up.
pub struct Controller<T = Key> {
    account: &'static str,
    name: &'static str,
    pub queue: WorkQueue<T>,
    caches: Vec<Arc<dyn Cache>>,
    inventory: Option<Inventory>,
    subscriptions: Vec<Subscription>,
}

impl<T: WorkKey> Controller<T> {
    /// Its plans are carried out as the service account `account` of `kube-system`, and must keep to its role.
    pub fn new(account: &'static str) -> Self {
        let (queue, caches, subscriptions) = (WorkQueue::new(), Vec::new(), Vec::new());
        Self { account, name: account, queue, caches, inventory: None, subscriptions }
    }

    /// Names the source of its events, where that is not its account.
    pub fn reporting_as(self, name: &'static str) -> Self {
        Self { name, ..self }
    }

    /// Declares a cache that plans read. `enqueue` adds the keys that an event touches.
    pub fn watch<K: Object>(
        &mut self,
        informer: &Informer<K>,
        enqueue: impl Fn(&Event<K>, &WorkQueue<T>) + Send + Sync + 'static,
    ) {
        let queue = self.queue.clone();
        self.subscriptions.push(informer.subscribe(move |event| enqueue(&event, &queue)));
        self.caches.push(Arc::new(informer.clone()));
    }

    /// Declares that plans read the caches of every kind.
    pub fn reads(&mut self, inventory: &Inventory) {
        self.inventory = Some(inventory.clone());
    }
}

/// For [`Controller::watch`]: the key of the object itself.
pub fn itself<K: Object>(event: &Event<K>, queue: &WorkQueue<Key>) {
    queue.add(Key::of(&**event.object()));
}

impl<'a> Engine<'a> {
    pub fn new(connect: Connect<'a>, informers: &InformerFactory, clock: Clock, random: Random) -> Self {
        Self { connect, informers: informers.clone(), clock, random, caches: Vec::new(), tasks: JoinSet::new() }
    }

    /// For what no cache holds, such as metrics.
    pub fn client(&self, account: &str) -> Clientset {
        (self.connect)(account)
    }

    /// Runs `task` for as long as the controllers run. It must not end sooner.
    pub fn spawn(&mut self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(task);
    }

    /// Runs `controller` from when its caches are synced.
    pub fn run<T: WorkKey>(
        &mut self,
        controller: Controller<T>,
        plan: impl Fn(&T, &Context) -> Plan + Send + Sync + 'static,
    ) {
        self.run_asking(controller, move |key, context| std::future::ready(plan(&key, &context)));
    }

    /// Like [`run`](Self::run), for a controller that must ask the server something before it can plan.
    pub fn run_asking<T: WorkKey, F: Future<Output = Plan> + Send + 'static>(
        &mut self,
        controller: Controller<T>,
        plan: impl Fn(T, Context) -> F + Send + Sync + 'static,
    ) {
        self.launch(controller, Box::new(move |key, context| Box::pin(plan(key, context))));
    }

    fn launch<T: WorkKey>(&mut self, controller: Controller<T>, plan: Planner<T>) {
        let Controller { account, name, queue, caches, inventory, subscriptions } = controller;
        self.caches.extend_from_slice(&caches);
        let (own, all) = (caches.clone(), inventory.clone());
        let executor = Executor {
            client: self.client(account),
            reader: self.informers.clientset().clone(),
            event_source: name,
            events: OnceLock::new(),
            writes: tokio::sync::Semaphore::new(executor::WRITES_IN_FLIGHT),
            random: self.random.clone(),
            caches: Box::new(move |resource| {
                let own = own.iter().find(|cache| cache.resource() == resource).cloned();
                own.or_else(|| all.as_ref()?.cache(resource))
            }),
        };
        let (refusals, timed) = Default::default();
        let worker = Arc::new(Worker { name, queue, plan, executor, clock: self.clock, refusals, timed });
        self.spawn(async move {
            let _subscriptions = subscriptions;
            for cache in caches {
                while cache.synced().await.is_err() {}
            }
            if let Some(inventory) = inventory {
                inventory.settled().await;
            }
            worker.run().await;
        });
    }

    /// Waits for every declared cache, and gives up the tasks.
    pub async fn synced(self) -> Result<JoinSet<()>> {
        futures::future::try_join_all(self.caches.iter().map(|cache| cache.synced())).await?;
        Ok(self.tasks)
    }
}

type Planner<T> = Box<dyn Fn(T, Context) -> BoxFuture<'static, Plan> + Send + Sync>;

struct Worker<T> {
    name: &'static str,
    queue: WorkQueue<T>,
    plan: Planner<T>,
    executor: Executor,
    clock: Clock,
    refusals: Mutex<HashMap<T, String>>,
    /// The keys that wait for a time of day. Their timers do not notice when the clock is set, or the machine sleeps.
    timed: Mutex<HashSet<T>>,
}

impl<T: WorkKey> Worker<T> {
    async fn run(self: Arc<Self>) {
        let (mut running, mut jumped) = (JoinSet::new(), std::pin::pin!(self.clock.jumped()));
        let (mut resting, mut rests) = (JoinSet::new(), Rests::default());
        loop {
            tokio::select! {
                biased;
                () = &mut jumped => {
                    jumped.set(self.clock.jumped());
                    self.timed.lock().drain().for_each(|key| self.queue.add(key));
                }
                Some(_) = resting.join_next() => {}
                Some(ended) = running.join_next() => {
                    if let Ok(Some((key, rest))) = ended {
                        let end = rests.end_of(rest, Instant::now());
                        resting.spawn(tokio::time::sleep_until(end).map(|()| drop::<Work<T>>(key)));
                    }
                }
                Some(key) = self.queue.next(), if running.len() < CONCURRENT_KEYS => {
                    running.spawn(self.clone().reconcile(key));
                }
            }
        }
    }

    /// Gives the key back if it is to rest, and says for how long.
    async fn reconcile(self: Arc<Self>, key: Work<T>) -> Option<(Work<T>, Duration)> {
        let context = Context { now: self.clock.now(), refusal: self.refusals.lock().remove(&*key) };
        let plan = (self.plan)(key.clone(), context).await;
        if let Some(time) = plan.again_at {
            self.timed.lock().insert(key.clone());
            self.queue.add_after(key.clone(), self.clock.until(time));
        } else {
            self.timed.lock().remove(&*key);
        }
        let rest = plan.rest;
        match Box::pin(self.executor.carry_out(plan)).await {
            Outcome::Done => return (!rest.is_zero()).then_some((key, rest)),
            Outcome::TryAgain => key.retry(),
            Outcome::Refused(why) => {
                // Each time the backoff has grown eightfold, so that one stuck object does not fill the log.
                if key.failures().is_multiple_of(3) {
                    tracing::warn!("{} will try {:?} again: {why}", self.name, *key);
                }
                self.refusals.lock().insert(key.clone(), why);
                key.retry();
            }
        }
        None
    }
}
