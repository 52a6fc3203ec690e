//! Shared informers. This file is the typed face; the work is done once, untyped, in its submodules.

mod cache;
mod factory;
mod reflector;

use std::any::Any;
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use tokio::task::AbortHandle;

use self::cache::{Cache, Cached, Handler, Item};
pub use self::factory::InformerFactory;
use crate::{GroupVersionResource, Key, Object, Result};

/// A cache that follows one resource on the server, and tells handlers how it changes.
///
/// It starts when an [`InformerFactory`] first hands it out, and stops when the last of its clones,
/// listers, indexes and subscriptions is dropped. It guarantees this:
///
/// - The cache holds what the server held at some moment, and never goes back to an earlier one.
/// - A handler's events add up to the cache. An object that was deleted during a disconnection is
///   `Deleted`; one that was also created again under its name is `Deleted` and then `Added`.
/// - The cache has changed before a handler hears of it.
///
/// It does not guarantee that the cache is current, or that a handler sees every version of an object.
/// An object that cannot be decoded as `K` is logged and left out. `managedFields` are dropped, unless
/// the factory [keeps them](InformerFactory::keep_managed_fields).
///
/// ```no_run
/// # async fn example(clientset: coracle_client::Clientset) -> coracle_client::Result<()> {
/// use coracle_client::{InformerFactory, Key, WorkQueue};
/// use k8s_openapi::api::core::v1::Pod;
///
/// let pods = InformerFactory::new(&clientset).informer::<Pod>();
/// let queue = WorkQueue::new();
/// let changed = queue.clone();
/// let _subscription = pods.subscribe(move |event| changed.add(Key::of(&**event.object())));
/// pods.wait_for_sync().await?;
/// while let Some(key) = queue.next().await {
///     println!("{} exists: {}", *key, pods.lister().get(&key).is_some());
/// }
/// # Ok(()) }
/// ```
pub struct Informer<K> {
    lister: Lister<K>,
}

/// Reads an informer's cache. Lists are ordered by key.
pub struct Lister<K> {
    running: Arc<Running>,
    object: PhantomData<fn() -> K>,
}

/// Finds cached objects by values that are computed from them. See [`Informer::index`].
pub struct Index<K> {
    lister: Lister<K>,
    position: usize,
}

/// Keeps a handler subscribed, and its informer running.
#[must_use = "the handler is removed when this is dropped"]
pub struct Subscription {
    _handler: Arc<Handler>,
    running: Arc<Running>,
}

struct Running {
    resource: GroupVersionResource,
    cache: Arc<Cache>,
    reflector: AbortHandle,
}

impl Drop for Running {
    fn drop(&mut self) {
        self.reflector.abort();
    }
}

/// A change to an informer's cache.
#[derive(Clone, Debug)]
pub enum Event<K> {
    /// The object entered the cache.
    Added(Arc<K>),
    /// The object changed. Both versions have the same uid.
    Updated {
        /// What the cache held before.
        old: Arc<K>,
        /// What it holds now.
        new: Arc<K>,
    },
    /// The object left the cache. This is its last known state.
    Deleted(Arc<K>),
}

impl<K> Event<K> {
    /// The latest state of the object.
    pub fn object(&self) -> &Arc<K> {
        match self {
            Self::Added(object) | Self::Updated { new: object, .. } | Self::Deleted(object) => object,
        }
    }

    /// The object before the change; `None` if it was added.
    pub fn before(&self) -> Option<&Arc<K>> {
        match self {
            Self::Added(_) => None,
            Self::Updated { old, .. } | Self::Deleted(old) => Some(old),
        }
    }

    /// The object after the change; `None` if it was deleted.
    pub fn after(&self) -> Option<&Arc<K>> {
        match self {
            Self::Added(new) | Self::Updated { new, .. } => Some(new),
            Self::Deleted(_) => None,
        }
    }

    /// The object [before](Self::before) the change and then [after](Self::after) it, as far as it existed.
    ///
    /// A change of a label or an owner concerns both whom the object has left and whom it has joined.
    pub fn versions(&self) -> impl Iterator<Item = &Arc<K>> {
        self.before().into_iter().chain(self.after())
    }
}

const ONE_TYPE: &str = "a cache holds objects of its informer's type alone";

fn downcast<K: Object>(item: Item) -> Arc<K> {
    (item as Arc<dyn Any + Send + Sync>).downcast().expect(ONE_TYPE)
}

impl<K: Object> Informer<K> {
    /// The resource that it follows.
    pub fn resource(&self) -> &GroupVersionResource {
        &self.lister.running.resource
    }

    /// Reads the cache.
    pub fn lister(&self) -> &Lister<K> {
        &self.lister
    }

    /// Indexes the cache by the values that `values` gives for each object, at any time in its life.
    ///
    /// Users of one informer share indexes by `name`: if it is taken, that index is returned.
    /// `values` must depend on the object alone, and must not read the cache.
    pub fn index(&self, name: &str, values: impl Fn(&K) -> Vec<String> + Send + Sync + 'static) -> Index<K> {
        let indexer = move |item: &dyn Cached| values((item as &dyn Any).downcast_ref().expect(ONE_TYPE));
        Index { position: self.lister.running.cache.index(name, Box::new(indexer)), lister: self.lister.clone() }
    }

    /// Calls `handler` with an `Added` for each cached object, and then with every change, in order.
    ///
    /// It runs on the informer's task, so nothing piles up behind it, and it must be quick: add a key to a
    /// [`WorkQueue`](crate::WorkQueue). It may read any cache, and must not subscribe to this informer.
    pub fn subscribe(&self, handler: impl Fn(Event<K>) + Send + Sync + 'static) -> Subscription {
        let handler: Arc<Handler> =
            Arc::new(move |old, new| match (old.cloned().map(downcast), new.cloned().map(downcast)) {
                (None, Some(new)) => handler(Event::Added(new)),
                (Some(old), Some(new)) => handler(Event::Updated { old, new }),
                (Some(old), None) => handler(Event::Deleted(old)),
                (None, None) => {}
            });
        self.lister.running.cache.subscribe(&handler);
        Subscription { _handler: handler, running: self.lister.running.clone() }
    }

    /// Whether the first list is in the cache, and every handler has seen it.
    pub fn has_synced(&self) -> bool {
        self.lister.running.cache.has_synced()
    }

    /// Waits until [`has_synced`](Self::has_synced), also through outages.
    ///
    /// It fails when the server refuses the list, as with 403 or 404. The informer keeps trying, so this
    /// can be called again.
    pub async fn wait_for_sync(&self) -> Result<()> {
        self.lister.running.cache.wait_for_sync().await
    }

    /// Waits until the cache has seen the write that returned this resourceVersion.
    ///
    /// The object must be one that this informer follows: of others it hears only by the next bookmark.
    pub async fn wait_for_version(&self, version: &str) {
        // Versions are decimal numbers of any length.
        let reached = |at: &str| (at.len(), at) >= (version.len(), version);
        self.lister.running.cache.wait_until(&mut |at| reached(at)).await;
    }

    /// Waits until the cached object with this key, or its absence, meets `condition`, and returns it.
    pub async fn wait_until(&self, key: &Key, condition: impl Fn(Option<&K>) -> bool + Sync) -> Option<Arc<K>> {
        let mut object = None;
        let mut met = |_: &str| {
            object = self.lister.get(key);
            condition(object.as_deref())
        };
        self.lister.running.cache.wait_until(&mut met).await;
        object
    }
}

impl<K: Object> Lister<K> {
    /// The object with this key.
    pub fn get(&self, key: &Key) -> Option<Arc<K>> {
        self.running.cache.get(key).map(downcast)
    }

    /// The objects in `namespace`, or all of them if it is empty.
    pub fn list(&self, namespace: &str) -> Vec<Arc<K>> {
        self.running.cache.list(namespace).into_iter().map(downcast).collect()
    }

    /// How many objects there are.
    pub fn len(&self) -> usize {
        self.running.cache.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

impl<K: Object> Index<K> {
    /// The objects that have `value`, ordered by key.
    pub fn get(&self, value: &str) -> Vec<Arc<K>> {
        self.lister.running.cache.by_index(self.position, value).into_iter().map(downcast).collect()
    }
}

impl<K> Clone for Lister<K> {
    fn clone(&self) -> Self {
        Self { running: self.running.clone(), object: PhantomData }
    }
}

impl<K> Clone for Informer<K> {
    fn clone(&self) -> Self {
        Self { lister: self.lister.clone() }
    }
}

impl<K> Clone for Index<K> {
    fn clone(&self) -> Self {
        Self { lister: self.lister.clone(), position: self.position }
    }
}

impl<K> fmt::Debug for Lister<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Lister({})", self.running.resource)
    }
}

impl<K> fmt::Debug for Informer<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Informer({})", self.lister.running.resource)
    }
}

impl<K> fmt::Debug for Index<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Index({})", self.lister.running.resource)
    }
}

impl fmt::Debug for Subscription {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Subscription({})", self.running.resource)
    }
}
