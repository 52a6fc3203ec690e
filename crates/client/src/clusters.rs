//! Clients for many clusters.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::json;

use crate::config::{kubeconfig_paths, merge_kubeconfigs};
use crate::{Clientset, Config, Error, RestClient, Result};

/// Clientsets by name, each built when it is first asked for. Clones share them.
///
/// Two names share connections only if their server, their credentials and their way there are the same.
/// Each has its own rate limit.
#[derive(Clone, Default)]
pub struct ClusterPool(Arc<Mutex<BTreeMap<String, Entry>>>);

enum Entry {
    Unused(Box<dyn Fn() -> Result<Config> + Send>),
    Built(Box<Config>, Clientset),
}

impl ClusterPool {
    /// A pool with no clusters.
    pub fn new() -> Self {
        Self::default()
    }

    /// A cluster for each context in `$KUBECONFIG` or `~/.kube/config`. `adjust` adds settings to each.
    ///
    /// A context that cannot be used fails only when it is asked for.
    pub fn from_kubeconfig(adjust: impl Fn(Config) -> Config + Send + Sync + 'static) -> Result<Self> {
        Self::from_kubeconfig_files(&kubeconfig_paths(), adjust)
    }

    /// The same for these files, merged as [`Config::from_kubeconfig_files`] does.
    pub fn from_kubeconfig_files(
        paths: &[impl AsRef<Path>],
        adjust: impl Fn(Config) -> Config + Send + Sync + 'static,
    ) -> Result<Self> {
        let shared = Arc::new((merge_kubeconfigs(paths)?, adjust));
        let entries = shared.0.contexts.iter().map(|context| {
            let (shared, name) = (shared.clone(), context.name.clone());
            let load = move || Config::from_context(shared.0.clone(), Some(&name)).map(&shared.1);
            (context.name.clone(), Entry::Unused(Box::new(load)))
        });
        Ok(Self(Arc::new(Mutex::new(entries.collect()))))
    }

    /// Adds a cluster, or replaces the one of this name. Clientsets that were handed out stay as they are.
    pub fn insert(&self, name: impl Into<String>, config: Config) {
        self.0.lock().insert(name.into(), Entry::Unused(Box::new(move || Ok(config.clone()))));
    }

    /// Forgets a cluster. Its connections close when the last of its clients is dropped.
    pub fn remove(&self, name: &str) {
        self.0.lock().remove(name);
    }

    /// The names of the clusters, in order.
    pub fn names(&self) -> Vec<String> {
        self.0.lock().keys().cloned().collect()
    }

    /// The Clientset of a cluster.
    pub fn get(&self, name: &str) -> Result<Clientset> {
        let mut entries = self.0.lock();
        let config = match entries.get(name) {
            None => return Err(Error::Config(format!("the pool has no cluster {name:?}"))),
            Some(Entry::Built(_, clientset)) => return Ok(clientset.clone()),
            Some(Entry::Unused(load)) => load()?,
        };
        let twin = entries.values().find_map(|entry| match entry {
            Entry::Built(other, clientset) if connect_alike(&config, other) => Some(clientset.rest()),
            _ => None,
        });
        let clientset = Clientset::from(match twin {
            Some(twin) => RestClient::over(twin.0.transport.clone(), config.clone())?,
            None => RestClient::new(config.clone())?,
        });
        entries.insert(name.to_owned(), Entry::Built(Box::new(config), clientset.clone()));
        Ok(clientset)
    }
}

/// Whether one's transport would do for the other. Transports and layers of the caller's cannot be compared.
fn connect_alike(one: &Config, other: &Config) -> bool {
    let identity = |config: &Config| {
        let (cluster, user) = (&config.cluster, &config.cluster.auth_info);
        let trust =
            (&cluster.root_cert, &cluster.root_cert_file, cluster.accept_invalid_certs, &cluster.tls_server_name);
        let pooling = (config.max_idle_connections, config.idle_timeout, cluster.connect_timeout);
        // JSON holds the secrets, which Debug hides. Debug holds what a plugin is told, which JSON skips.
        (json!(user), format!("{:?}", (trust, pooling, &cluster.proxy_url, &user.exec)), cluster.headers.clone())
    };
    let is_plain = |config: &Config| config.transport.is_none() && config.wrappers.is_empty();
    one.cluster.cluster_url == other.cluster.cluster_url
        && is_plain(one)
        && is_plain(other)
        && identity(one) == identity(other)
}

impl fmt::Debug for ClusterPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ClusterPool").field(&self.names()).finish()
    }
}
