//! Joins informers, a work queue and workers into a controller.

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use tokio::task::JoinSet;

use crate::{Event, Informer, Key, Object, ResourceExt, Result, Subscription, Work, WorkQueue};

/// When to reconcile an object again, besides when it changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Action {
    /// Only when something changes.
    Done,
    /// After this long at the latest.
    AgainAfter(Duration),
}

type Filter<K> = Box<dyn Fn(&Event<K>) -> bool + Send + Sync>;

/// Calls a function for each object of one kind, whenever it or something related to it changes.
///
/// No object is reconciled twice at once. A failure or a panic is logged, and the object is tried again
/// after its backoff. An object that is gone is not reconciled: to clean up after it, give it a
/// [finalizer](crate::ResourceClient::add_finalizer).
///
/// ```no_run
/// # async fn example(clientset: coracle_client::Clientset) -> coracle_client::Result<()> {
/// use coracle_client::{Action, Controller, Error, InformerFactory, Key};
/// use k8s_openapi::api::apps::v1::ReplicaSet;
/// use k8s_openapi::api::core::v1::Pod;
///
/// let informers = InformerFactory::new(&clientset);
/// Controller::new(&informers.informer::<ReplicaSet>())
///     .owns(&informers.informer::<Pod>())
///     .workers(4)
///     .run(|set| async move {
///         println!("{} or one of its pods changed", Key::of(&*set));
///         Ok::<_, Error>(Action::Done)
///     })
///     .await
/// # }
/// ```
#[must_use = "a controller does nothing until it is run"]
pub struct Controller<K> {
    objects: Informer<K>,
    filter: Filter<K>,
    queue: WorkQueue<Key>,
    subscriptions: Vec<Subscription>,
    syncs: Vec<BoxFuture<'static, Result<()>>>,
    workers: usize,
    shutdown: BoxFuture<'static, ()>,
}

impl<K: Object> Controller<K> {
    /// A controller of the objects that `objects` follows, with one worker.
    pub fn new(objects: &Informer<K>) -> Self {
        Self {
            objects: objects.clone(),
            filter: Box::new(|_| true),
            queue: WorkQueue::new(),
            subscriptions: Vec::new(),
            syncs: Vec::new(),
            workers: 1,
            shutdown: Box::pin(std::future::pending()),
        }
    }

    /// Ignores those events of the controller's own kind for which `keep` is false.
    ///
    /// To ignore changes of the status, compare the `generation` of [`Event::before`] and [`Event::after`].
    pub fn filter(mut self, keep: impl Fn(&Event<K>) -> bool + Send + Sync + 'static) -> Self {
        let earlier = self.filter;
        self.filter = Box::new(move |event| earlier(event) && keep(event));
        self
    }

    /// Also reconciles an object when one that names it as an owner changes.
    pub fn owns<C: Object>(self, children: &Informer<C>) -> Self {
        let owners = self.objects.lister().clone();
        self.watches(children, move |child| {
            let namespaces = [child.meta().namespace.as_deref().unwrap_or_default(), ""];
            let candidates = child.owner_references().iter().flat_map(|it| namespaces.map(|namespace| (namespace, it)));
            let owner = |(namespace, reference): (&str, &OwnerReference)| {
                let key = Key::new(namespace, &reference.name);
                (owners.get(&key)?.meta().uid.as_ref() == Some(&reference.uid)).then_some(key)
            };
            candidates.filter_map(owner).collect()
        })
    }

    /// Also reconciles the objects that `keys` names for another that changes, both as it was and as it is.
    pub fn watches<O: Object>(
        mut self,
        others: &Informer<O>,
        keys: impl Fn(&O) -> Vec<Key> + Send + Sync + 'static,
    ) -> Self {
        let (queue, others) = (self.queue.clone(), others.clone());
        self.subscriptions.push(others.subscribe(move |event| {
            event.versions().flat_map(|it| keys(it)).for_each(|key| queue.add(key));
        }));
        self.syncs.push(Box::pin(async move { others.wait_for_sync().await }));
        self
    }

    /// How many objects may be reconciled at once; at least one.
    pub fn workers(mut self, count: usize) -> Self {
        self.workers = count.max(1);
        self
    }

    /// When `signal` resolves, nothing more is begun, and [`run`](Self::run) returns once what is under way has ended.
    pub fn shutdown_on(mut self, signal: impl Future + Send + 'static) -> Self {
        self.shutdown = Box::pin(signal.map(drop));
        self
    }

    /// Waits for the caches, and reconciles until shutdown. Dropping the future cancels all work.
    ///
    /// It fails only if the server refuses to list one of the kinds.
    pub async fn run<F, E>(self, reconcile: impl Fn(Arc<K>) -> F + Send) -> Result<()>
    where
        F: Future<Output = Result<Action, E>> + Send + 'static,
        E: fmt::Display,
    {
        let Self { objects, filter, queue, subscriptions: _subscriptions, syncs, workers, mut shutdown } = self;
        let changed = queue.clone();
        let _own = objects.subscribe(move |event| {
            if filter(&event) {
                changed.add(Key::of(&**event.object()));
            }
        });
        let synced = futures::future::try_join(objects.wait_for_sync(), futures::future::try_join_all(syncs));
        tokio::select! {
            biased;
            () = &mut shutdown => return Ok(()),
            synced = synced => drop(synced?),
        }

        let mut running = JoinSet::new();
        loop {
            tokio::select! {
                biased;
                () = &mut shutdown => break,
                Some(_) = running.join_next() => {}
                Some(key) = queue.next(), if running.len() < workers => {
                    if let Some(object) = objects.lister().get(&key) {
                        let begun = std::panic::catch_unwind(AssertUnwindSafe(|| reconcile(object)));
                        let outcome = async {
                            // A panic on the way to the future is treated as one inside it.
                            let future = begun.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
                            future.await.map_err(|error| format!("{error:#}"))
                        };
                        running.spawn(finish(key, Box::pin(outcome), queue.clone()));
                    }
                }
            }
        }
        while running.join_next().await.is_some() {}
        Ok(())
    }
}

async fn finish(key: Work<Key>, outcome: BoxFuture<'static, Result<Action, String>>, queue: WorkQueue<Key>) {
    match AssertUnwindSafe(outcome).catch_unwind().await.unwrap_or_else(|_| Err("it panicked".to_owned())) {
        Ok(Action::Done) => {}
        Ok(Action::AgainAfter(delay)) => queue.add_after(key.clone(), delay),
        Err(why) => {
            tracing::warn!("reconciling {} failed, and will be tried again: {why}", *key);
            key.retry();
        }
    }
}

impl<K> fmt::Debug for Controller<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Controller").field(&self.objects).finish()
    }
}
