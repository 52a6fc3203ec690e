//! The typed client of one resource: a thin layer that encodes and decodes.

use std::any::{Any, TypeId};
use std::fmt;
use std::marker::PhantomData;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::BoxStream;
use http::Method;
use k8s_openapi::ClusterResourceScope;
use k8s_openapi::api::autoscaling::v1::Scale;
use kube::Resource;
use kube::core::{DynamicObject, PartialObjectMeta, TypeMeta};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::collection::{Collection, Scope};
use crate::wire::{self, Change, RawList};
use crate::{
    ApplyOptions, DeleteOptions, GroupVersionResource, ListOptions, Patch, RestClient, Result, SubresourceClient,
};

/// A type that clients and informers can carry: every built-in kind, any type that derives
/// `kube::CustomResource`, [`DynamicObject`] and [`Metadata`].
pub trait Object: Resource + Clone + Serialize + DeserializeOwned + Send + Sync + 'static {}

impl<K: Resource + Clone + Serialize + DeserializeOwned + Send + Sync + 'static> Object for K {}

/// The metadata of an object of any kind, without the rest.
pub type Metadata = PartialObjectMeta<DynamicObject>;

/// Objects as they were at one version.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct List<K> {
    /// The objects.
    pub items: Vec<K>,
    /// Where a watch of later changes starts.
    pub resource_version: String,
    /// Leads to the next page, if there is one.
    pub continue_token: Option<String>,
}

impl<K> IntoIterator for List<K> {
    type Item = K;
    type IntoIter = std::vec::IntoIter<K>;

    fn into_iter(self) -> Self::IntoIter {
        self.items.into_iter()
    }
}

impl<K: Object> List<K> {
    fn empty() -> Self {
        Self { items: Vec::new(), resource_version: String::new(), continue_token: None }
    }

    fn append(&mut self, page: RawList) -> Result<()> {
        self.items.reserve(page.items.len());
        for item in &page.items {
            let mut object = wire::decode(item)?;
            restore_type(&mut object, &page);
            self.items.push(object);
        }
        self.resource_version = page.metadata.resource_version.unwrap_or_default();
        self.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        Ok(())
    }
}

/// The items of a built-in list do not say what they are, and a dynamic object has no other way to know.
pub(crate) fn restore_type(object: &mut dyn Any, page: &RawList) {
    if let Some(DynamicObject { types: types @ None, .. }) = object.downcast_mut() {
        let kind = page.kind.strip_suffix("List").unwrap_or(&page.kind).to_owned();
        *types = Some(TypeMeta { api_version: page.api_version.clone(), kind });
    }
}

/// One event of a watch.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum WatchEvent<K> {
    /// The object was created, or began to match the selectors.
    Added(K),
    /// The object changed.
    Modified(K),
    /// The object was deleted, or ceased to match the selectors.
    Deleted(K),
    /// Nothing else happened up to this resourceVersion.
    Bookmark(String),
}

/// The verbs of one resource, in one namespace or in all.
///
/// In a client of all namespaces, [`create`](Self::create) and [`update`](Self::update) go to the
/// object's own. Settings such as [`timeout`](Self::timeout) return a changed copy, so they can be
/// given for one call: `pods.dry_run().create(&pod)`.
pub struct ResourceClient<K> {
    pub(crate) collection: Collection,
    object: PhantomData<fn() -> K>,
}

impl<K> ResourceClient<K> {
    pub(crate) fn over(collection: Collection) -> Self {
        Self { collection, object: PhantomData }
    }

    fn with<T>(&self, change: impl FnOnce(&mut Collection)) -> ResourceClient<T> {
        let mut collection = self.collection.clone();
        change(&mut collection);
        ResourceClient::over(collection)
    }

    /// The same resource in another namespace.
    #[must_use]
    pub fn namespace(&self, namespace: &str) -> Self {
        self.with(|collection| collection.namespace = namespace.to_owned())
    }

    /// Replaces the timeout that [`Config::timeout`](crate::Config::timeout) set.
    #[must_use]
    pub fn timeout(&self, timeout: Duration) -> Self {
        self.with(|collection| collection.timeout = Some(timeout))
    }

    /// Exempts calls from the client's rate limit, as watches and changes to Leases always are.
    #[must_use]
    pub fn unthrottled(&self) -> Self {
        self.with(|collection| collection.unthrottled = true)
    }

    /// Has the server check writes and answer them, but store nothing.
    #[must_use]
    pub fn dry_run(&self) -> Self {
        self.with(|collection| collection.dry_run = true)
    }

    /// Has the server refuse unknown and duplicate fields, where it would only warn.
    #[must_use]
    pub fn strict(&self) -> Self {
        self.with(|collection| collection.strict = true)
    }

    /// Names the writer in `managedFields`, in place of the program's name.
    #[must_use]
    pub fn field_manager(&self, name: &str) -> Self {
        self.with(|collection| collection.field_manager = Some(name.to_owned()))
    }

    /// The same resource, with replies that hold metadata alone. Use it to read, patch and delete.
    #[must_use]
    pub fn metadata(&self) -> ResourceClient<Metadata> {
        self.with(|collection| collection.metadata_only = true)
    }

    /// The same resource, with objects of another type, such as one that has only the fields that the caller needs.
    #[must_use]
    pub fn cast<T>(&self) -> ResourceClient<T> {
        self.with(|_| {})
    }

    /// Any subresource, whose replies are of type `T`.
    pub fn subresource<T>(&self, name: &str) -> SubresourceClient<T> {
        SubresourceClient(self.with(|collection| collection.subresource = Some(name.to_owned())))
    }

    /// The `status` subresource.
    pub fn status(&self) -> SubresourceClient<K> {
        self.subresource("status")
    }

    /// The `scale` subresource.
    pub fn scale(&self) -> SubresourceClient<Scale> {
        self.subresource("scale")
    }
}

impl<K: Object<DynamicType = ()>> ResourceClient<K> {
    pub(crate) fn typed(rest: &RestClient, namespace: &str) -> Self {
        let scope = match TypeId::of::<K::Scope>() {
            id if id == TypeId::of::<ClusterResourceScope>() => Scope::Cluster,
            id if id == TypeId::of::<k8s_openapi::NamespaceResourceScope>() => Scope::Namespaced,
            _ => Scope::Unknown,
        };
        let collection = Collection::new(rest.clone(), GroupVersionResource::of::<K>(), scope, namespace);
        let protobuf = rest.0.protobuf && coracle_api::schema::builtin(&K::api_version(&()), &K::kind(&())).is_some();
        Self::over(Collection { metadata_only: K::metadata_api(), protobuf, ..collection })
    }
}

impl<K: Object> ResourceClient<K> {
    /// Reads one object.
    pub async fn get(&self, name: &str) -> Result<K> {
        self.collection.named(Method::GET, name).json().await
    }

    /// Reads one object; `None` if it does not exist.
    pub async fn try_get(&self, name: &str) -> Result<Option<K>> {
        match self.get(name).await {
            Err(error) if error.is_not_found() => Ok(None),
            outcome => outcome.map(Some),
        }
    }

    /// Reads every matching object as of one version, in pages of [`ListOptions::limit`], or 500.
    pub async fn list(&self, options: &ListOptions) -> Result<List<K>> {
        let mut list = List::empty();
        self.collection.pages(options, &mut |page| list.append(page)).await?;
        Ok(list)
    }

    /// Reads one page. [`List::continue_token`] leads to the next.
    pub async fn list_page(&self, options: &ListOptions) -> Result<List<K>> {
        let mut list = List::empty();
        list.append(self.collection.list(options).await?)?;
        Ok(list)
    }

    /// Streams changes until the server ends the watch. An [`Informer`](crate::Informer) carries on after that.
    ///
    /// Without a resourceVersion, it begins with an `Added` for each object that exists.
    pub async fn watch(&self, options: &ListOptions) -> Result<BoxStream<'static, Result<WatchEvent<K>>>> {
        let events = self.collection.watch(options, &[]).await?.map(|event| {
            let wire::RawEvent { change, object } = event?;
            Ok(match change {
                Change::Added => WatchEvent::Added(wire::decode(&object)?),
                Change::Modified => WatchEvent::Modified(wire::decode(&object)?),
                Change::Deleted => WatchEvent::Deleted(wire::decode(&object)?),
                Change::Bookmark | Change::Error => WatchEvent::Bookmark(
                    wire::decode::<Metadata>(&object)?.metadata.resource_version.unwrap_or_default(),
                ),
            })
        });
        Ok(events.boxed())
    }

    /// Creates an object, and returns it as it was stored.
    pub async fn create(&self, object: &K) -> Result<K> {
        let namespace = object.meta().namespace.as_deref().unwrap_or_default();
        self.collection.request(Method::POST, Some(namespace), None).json_body(object).json().await
    }

    /// Replaces an object. If it names a resourceVersion that is not the latest, this is a conflict.
    pub async fn update(&self, object: &K) -> Result<K> {
        let (namespace, name) = (object.meta().namespace.as_deref(), object.meta().name.as_deref().unwrap_or_default());
        self.collection.request(Method::PUT, namespace, Some(name)).json_body(object).json().await
    }

    /// Changes part of an object.
    pub async fn patch(&self, name: &str, patch: &Patch) -> Result<K> {
        patch.attach(self.collection.named(Method::PATCH, name)).json().await
    }

    /// Server-side apply: creates the object or makes these fields so. `fields` has `apiVersion` and `kind`.
    pub async fn apply(&self, name: &str, fields: &impl Serialize, options: &ApplyOptions) -> Result<K> {
        self.collection.apply(name, options, serde_json::to_vec(fields)).json().await
    }

    /// Deletes an object. Returns it if the server does, as it does when the object lingers to be finalized.
    pub async fn delete(&self, name: &str, options: &DeleteOptions) -> Result<Option<K>> {
        self.collection.delete(name, options).await?.map(|object| wire::decode(&object)).transpose()
    }

    /// Deletes every matching object.
    pub async fn delete_collection(&self, options: &DeleteOptions, which: &ListOptions) -> Result<()> {
        self.collection.delete_all(options, which).await
    }
}

impl<K> Clone for ResourceClient<K> {
    fn clone(&self) -> Self {
        Self::over(self.collection.clone())
    }
}

impl<K> fmt::Debug for ResourceClient<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Collection { resource, namespace, subresource, .. } = &self.collection;
        f.debug_tuple("ResourceClient").field(resource).field(namespace).field(subresource).finish()
    }
}
