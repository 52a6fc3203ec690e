//! What a server serves, and the names that lead to each resource.

use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIGroupList, APIResourceList, APIVersions};
use k8s_openapi::apimachinery::pkg::version::Info;
use kube::core::discovery::v2::{APIGroupDiscoveryList, APIResourceDiscovery};
use serde_json::Value;

use crate::{Error, GroupVersionResource, RestClient, Result, wire};

const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList,application/json";

/// A resource in one version, as discovery describes it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ApiResource {
    /// What [`Clientset::dynamic`](crate::Clientset::dynamic) takes.
    pub gvr: GroupVersionResource,
    /// The kind of its objects.
    pub kind: String,
    /// Its singular name.
    pub singular: String,
    /// Its abbreviations, such as `deploy`.
    pub short_names: Vec<String>,
    /// Whether its objects live in namespaces.
    pub namespaced: bool,
    /// The verbs that it takes.
    pub verbs: Vec<String>,
    /// The names of its subresources.
    pub subresources: Vec<String>,
}

impl ApiResource {
    /// Whether it takes `verb`, such as `watch` or `deletecollection`.
    pub fn supports(&self, verb: &str) -> bool {
        self.verbs.iter().any(|known| known == verb)
    }
}

/// Everything that a server served at one moment.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Catalog {
    /// Every version of every resource, in the server's order of preference.
    pub resources: Vec<ApiResource>,
    /// Group versions whose resources could not be read, as when an aggregated server is down.
    pub unavailable: Vec<String>,
}

impl Catalog {
    /// Each resource once, in its preferred version.
    pub fn preferred(&self) -> impl Iterator<Item = &ApiResource> {
        let mut seen = std::collections::HashSet::new();
        self.resources.iter().filter(move |resource| seen.insert((&resource.gvr.group, &resource.gvr.resource)))
    }

    fn by_name(&self, name: &str) -> Option<&ApiResource> {
        let name = name.to_lowercase();
        let (name, qualifier) = name.split_once('.').map_or((&*name, None), |(name, rest)| (name, Some(rest)));
        let mut candidates = self.resources.iter().filter(|ApiResource { gvr, .. }| {
            qualifier.is_none_or(|rest| rest == gvr.group || rest.split_once('.') == Some((&gvr.version, &gvr.group)))
        });
        let full =
            |it: &&ApiResource| it.gvr.resource == name || it.singular == name || it.kind.eq_ignore_ascii_case(name);
        candidates.clone().find(full).or_else(|| candidates.find(|it| it.short_names.iter().any(|short| short == name)))
    }
}

/// Asks the server what it serves, and remembers the answer until a name is not found in it.
#[derive(Clone, Debug)]
pub struct Discovery {
    rest: RestClient,
    cached: Arc<tokio::sync::Mutex<Option<Arc<Catalog>>>>,
}

impl Discovery {
    pub(crate) fn new(rest: RestClient) -> Self {
        Self { rest, cached: Arc::default() }
    }

    /// The catalog, read once and then remembered.
    pub async fn catalog(&self) -> Result<Arc<Catalog>> {
        self.cached_unless(|_| false).await
    }

    /// The catalog, read anew.
    pub async fn refresh(&self) -> Result<Arc<Catalog>> {
        self.cached_unless(|_| true).await
    }

    /// The resource that kubectl would mean by `name`: a kind, a plural, a singular or a short name,
    /// alone or with `.group` or `.version.group` after it.
    pub async fn resolve(&self, name: &str) -> Result<ApiResource> {
        self.find(name, &|catalog| catalog.by_name(name)).await
    }

    /// The resource of a manifest or an owner reference with this `apiVersion` and `kind`.
    pub async fn resolve_kind(&self, api_version: &str, kind: &str) -> Result<ApiResource> {
        let matches = |resource: &&ApiResource| resource.kind == kind && resource.gvr.api_version() == api_version;
        self.find(&format!("{kind} in {api_version}"), &|catalog| catalog.resources.iter().find(matches)).await
    }

    /// The server's version.
    pub async fn server_version(&self) -> Result<Info> {
        self.rest.get("/version").json().await
    }

    /// The OpenAPI 3 document of one group version, such as `v1` or `apps/v1`.
    pub async fn openapi_v3(&self, api_version: &str) -> Result<Value> {
        self.rest.get(format!("/openapi/v3{}", root(api_version))).json().await
    }

    /// The OpenAPI 2 document of the whole server.
    pub async fn openapi_v2(&self) -> Result<Value> {
        self.rest.get("/openapi/v2").json().await
    }

    async fn find(&self, name: &str, pick: &(dyn Fn(&Catalog) -> Option<&ApiResource> + Sync)) -> Result<ApiResource> {
        let catalog = self.cached_unless(|catalog| pick(catalog).is_none()).await?;
        pick(&catalog).cloned().ok_or_else(|| Error::UnknownResource(name.to_owned()))
    }

    async fn cached_unless(&self, outdated: impl Fn(&Catalog) -> bool) -> Result<Arc<Catalog>> {
        let mut cached = self.cached.lock().await;
        match &*cached {
            Some(catalog) if !outdated(catalog) => Ok(catalog.clone()),
            _ => Ok(cached.insert(Arc::new(self.read().await?)).clone()),
        }
    }

    async fn read(&self) -> Result<Catalog> {
        let mut catalog = Catalog::default();
        for path in ["/api", "/apis"] {
            let reply = self.rest.get(path).header("accept", AGGREGATED).json_bytes().await?;
            let versions = match wire::decode::<Kinded>(&reply)?.kind.as_deref() {
                Some("APIGroupDiscoveryList") => {
                    add_aggregated(&mut catalog, wire::decode(&reply)?);
                    continue;
                }
                Some("APIVersions") => wire::decode::<APIVersions>(&reply)?.versions,
                _ => preferred_first(wire::decode(&reply)?),
            };
            let lists = versions.iter().map(|version| self.rest.get(root(version)).json::<APIResourceList>());
            let lists = futures::future::join_all(lists).await;
            for (version, list) in versions.into_iter().zip(lists) {
                match list {
                    Ok(list) => add_listed(&mut catalog, &version, &list),
                    Err(_) => catalog.unavailable.push(version),
                }
            }
        }
        Ok(catalog)
    }
}

#[derive(serde::Deserialize)]
struct Kinded {
    kind: Option<String>,
}

fn root(api_version: &str) -> String {
    format!("/{}/{api_version}", if api_version.contains('/') { "apis" } else { "api" })
}

fn preferred_first(list: APIGroupList) -> Vec<String> {
    let versions = list.groups.into_iter().flat_map(|mut group| {
        group.versions.sort_by_key(|version| Some(version) != group.preferred_version.as_ref());
        group.versions
    });
    versions.map(|version| version.group_version).collect()
}

fn add_aggregated(catalog: &mut Catalog, list: APIGroupDiscoveryList) {
    for group in list.items {
        let name = group.metadata.and_then(|metadata| metadata.name).unwrap_or_default();
        for version in group.versions {
            let gvr = GroupVersionResource::new(&name, version.version.unwrap_or_default(), "");
            if version.freshness.as_deref() == Some("Stale") {
                catalog.unavailable.push(gvr.api_version());
                continue;
            }
            let describe = |resource: APIResourceDiscovery| {
                Some(ApiResource {
                    gvr: GroupVersionResource { resource: resource.resource?, ..gvr.clone() },
                    kind: resource.response_kind?.kind.filter(|kind| !kind.is_empty())?,
                    singular: resource.singular_resource.unwrap_or_default(),
                    short_names: resource.short_names,
                    namespaced: resource.scope.as_deref() == Some("Namespaced"),
                    verbs: resource.verbs,
                    subresources: resource.subresources.into_iter().filter_map(|part| part.subresource).collect(),
                })
            };
            catalog.resources.extend(version.resources.into_iter().filter_map(describe));
        }
    }
}

fn add_listed(catalog: &mut Catalog, api_version: &str, list: &APIResourceList) {
    let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
    for resource in list.resources.iter().filter(|resource| !resource.name.contains('/')) {
        let parts = list.resources.iter().filter_map(|part| part.name.strip_prefix(&resource.name)?.strip_prefix('/'));
        catalog.resources.push(ApiResource {
            gvr: GroupVersionResource::new(group, version, &resource.name),
            kind: resource.kind.clone(),
            singular: resource.singular_name.clone(),
            short_names: resource.short_names.clone().unwrap_or_default(),
            namespaced: resource.namespaced,
            verbs: resource.verbs.clone(),
            subresources: parts.map(str::to_owned).collect(),
        });
    }
}
