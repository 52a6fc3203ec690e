//! Hands out informers, one for each type and resource.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::fmt;
use std::marker::PhantomData;
use std::sync::{Arc, Weak};

use kube::core::DynamicObject;
use parking_lot::Mutex;

use super::cache::{Cache, Item};
use super::reflector::{Decoder, Reflector};
use super::{Informer, Lister, Running};
use crate::collection::Collection;
use crate::resource::restore_type;
use crate::wire::{self, RawList};
use crate::{Clientset, GroupVersionResource, ListOptions, Metadata, Object, ResourceClient, Result};

type Transform = Arc<dyn Fn(&mut dyn Any) + Send + Sync>;
type Started = Vec<(TypeId, Weak<Running>)>;

/// Shares informers, so that each resource is watched and decoded once. Clones share them too.
///
/// Each setting returns a new factory with informers of its own. There is nothing to start: an
/// informer runs, on the current tokio runtime, from when it is handed out.
#[derive(Clone)]
#[must_use]
pub struct InformerFactory {
    clientset: Clientset,
    namespace: String,
    selectors: ListOptions,
    keep_managed_fields: bool,
    transforms: HashMap<TypeId, Transform>,
    started: Arc<Mutex<Started>>,
}

impl InformerFactory {
    /// A factory whose informers follow all objects in all namespaces.
    pub fn new(clientset: &Clientset) -> Self {
        Self {
            clientset: clientset.clone(),
            namespace: String::new(),
            selectors: ListOptions::default(),
            keep_managed_fields: false,
            transforms: HashMap::new(),
            started: Arc::default(),
        }
    }

    /// The client that its informers list and watch with.
    pub fn clientset(&self) -> &Clientset {
        &self.clientset
    }

    fn with(&self, change: impl FnOnce(&mut Self)) -> Self {
        let mut factory = Self { started: Arc::default(), ..self.clone() };
        change(&mut factory);
        factory
    }

    /// Follows one namespace. Informers of cluster-scoped types ignore it.
    pub fn namespace(&self, namespace: &str) -> Self {
        self.with(|factory| factory.namespace = namespace.to_owned())
    }

    /// Follows the objects that match a label selector.
    pub fn labels(&self, selector: &str) -> Self {
        self.with(|factory| factory.selectors = self.selectors.clone().labels(selector))
    }

    /// Follows the objects that match a field selector.
    pub fn fields(&self, selector: &str) -> Self {
        self.with(|factory| factory.selectors = self.selectors.clone().fields(selector))
    }

    /// Keeps `metadata.managedFields`, which is often half of an object.
    ///
    /// Writing back an object without them is safe: the server keeps what it has.
    pub fn keep_managed_fields(&self) -> Self {
        self.with(|factory| factory.keep_managed_fields = true)
    }

    /// Edits each object of type `K` before it is cached, usually to drop what nobody reads.
    ///
    /// It must leave the name, namespace, uid and resourceVersion alone.
    pub fn transform<K: Object>(&self, transform: impl Fn(&mut K) + Send + Sync + 'static) -> Self {
        let erased = Arc::new(move |object: &mut dyn Any| object.downcast_mut().into_iter().for_each(&transform));
        self.with(|factory| drop(factory.transforms.insert(TypeId::of::<K>(), erased)))
    }

    /// The informer of a type that knows its resource.
    pub fn informer<K: Object<DynamicType = ()>>(&self) -> Informer<K> {
        self.follow(self.clientset.typed(&self.namespace))
    }

    /// The informer of any resource, with objects as JSON.
    pub fn dynamic(&self, resource: &GroupVersionResource) -> Informer<DynamicObject> {
        self.follow(self.clientset.dynamic(resource, &self.namespace))
    }

    /// The informer of any resource's metadata alone.
    pub fn metadata(&self, resource: &GroupVersionResource) -> Informer<Metadata> {
        self.follow(self.clientset.dynamic(resource, &self.namespace).metadata())
    }

    /// [Waits](Informer::wait_for_sync) for every running informer that this factory has handed out.
    pub async fn wait_for_sync(&self) -> Result<()> {
        let running: Vec<_> = self.started.lock().iter().filter_map(|(_, running)| running.upgrade()).collect();
        futures::future::try_join_all(running.iter().map(|running| running.cache.wait_for_sync())).await.map(drop)
    }

    fn follow<K: Object>(&self, client: ResourceClient<K>) -> Informer<K> {
        let transform = self.transforms.get(&TypeId::of::<K>()).cloned();
        let keep_managed_fields = self.keep_managed_fields;
        let decoder = move |json: &[u8], page: Option<&RawList>| -> Result<Item> {
            let mut object: K = wire::decode(&if keep_managed_fields { json.into() } else { wire::unmanaged(json) })?;
            page.into_iter().for_each(|page| restore_type(&mut object, page));
            transform.iter().for_each(|transform| transform(&mut object));
            // A decoded list has room for four elements at least, and a Container is 2 KB. A clone's fit exactly.
            Ok(Arc::new(object.clone()))
        };
        let running = self.share(TypeId::of::<K>(), client.collection, Box::new(decoder));
        Informer { lister: Lister { running, object: PhantomData } }
    }

    fn share(&self, object_type: TypeId, collection: Collection, decoder: Decoder) -> Arc<Running> {
        let mut started = self.started.lock();
        started.retain(|(_, running)| running.strong_count() > 0);
        let mut of_this_type = started.iter().filter(|(id, _)| *id == object_type).filter_map(|(_, it)| it.upgrade());
        if let Some(running) = of_this_type.find(|running| running.resource == collection.resource) {
            return running;
        }
        let (resource, cache) = (collection.resource.clone(), Arc::<Cache>::default());
        let reflector = Reflector { collection, selectors: self.selectors.clone(), decoder, cache: cache.clone() };
        let running = Arc::new(Running { resource, cache, reflector: tokio::spawn(reflector.run()).abort_handle() });
        started.push((object_type, Arc::downgrade(&running)));
        running
    }
}

impl fmt::Debug for InformerFactory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("InformerFactory").field(&self.namespace).field(&self.selectors).finish()
    }
}
