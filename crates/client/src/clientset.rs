//! The Clientset. Its accessors for the built-in groups are in [`crate::groups`].

use kube::core::DynamicObject;

use crate::collection::{Collection, Scope};
use crate::{Config, Discovery, GroupVersionResource, Object, ResourceClient, RestClient, Result};

/// In place of a namespace's name: every namespace, or none for a cluster-scoped resource.
pub const ALL_NAMESPACES: &str = "";

/// The clients of one cluster. Clones are cheap, and share connections, rate limits and discovery.
#[derive(Clone, Debug)]
pub struct Clientset {
    rest: RestClient,
    discovery: Discovery,
}

impl Clientset {
    /// Checks `config` and builds the clients. They connect when they are first used.
    pub fn new(config: impl Into<Config>) -> Result<Self> {
        RestClient::new(config.into()).map(Self::from)
    }

    /// The client of any type that knows its resource, such as one that derives `kube::CustomResource`.
    ///
    /// A cluster-scoped type ignores `namespace`.
    pub fn typed<K: Object<DynamicType = ()>>(&self, namespace: &str) -> ResourceClient<K> {
        ResourceClient::typed(&self.rest, namespace)
    }

    /// The client of any resource, with objects as JSON. `namespace` is empty for a cluster-scoped one.
    pub fn dynamic(&self, resource: &GroupVersionResource, namespace: &str) -> ResourceClient<DynamicObject> {
        ResourceClient::over(Collection::new(self.rest.clone(), resource.clone(), Scope::Unknown, namespace))
    }

    /// What the server serves.
    pub fn discovery(&self) -> &Discovery {
        &self.discovery
    }

    /// The client of any path.
    pub fn rest(&self) -> &RestClient {
        &self.rest
    }

    /// The namespace of the kubeconfig's context or of the pod; otherwise `default`.
    pub fn default_namespace(&self) -> &str {
        &self.rest.0.default_namespace
    }

    /// A `kube` client on the same connections and credentials, without the rate limit and the retries.
    ///
    /// # Panics
    /// Outside a tokio runtime.
    pub fn kube_client(&self) -> kube::Client {
        self.rest.kube_client()
    }
}

impl From<RestClient> for Clientset {
    fn from(rest: RestClient) -> Self {
        Self { discovery: Discovery::new(rest.clone()), rest }
    }
}
