//! The resources that are served, each joined to its schema and its collection.
//!
//! The built-in ones are fixed at the start. A custom one is derived from its definition's current version in the cache, so
//! it is served from the very revision that establishes it, on every server, and nothing has to be kept in step.

mod conversion;
mod custom;
mod served;

use std::collections::BTreeMap;
use std::sync::Arc;

use coracle_api::schema::{self, Type};
use coracle_kinds::Resource;

pub use self::custom::{Defined, Family, definition, definitions};
pub use self::served::Served;
use crate::cache::Cache;
use crate::error::{Error, qualified};

/// The built-in resources.
pub struct Catalog {
    all: Vec<Arc<Served>>,
    by_plural: BTreeMap<String, Vec<Arc<Served>>>,
}

impl Catalog {
    /// Makes each resource's collection in `cache`.
    pub fn new(resources: Vec<Resource>, cache: &mut Cache) -> Result<Self, Error> {
        let mut all = Vec::new();
        for resource in &resources {
            let is_stored = |other: &&Resource| {
                other.plural == resource.plural
                    && resource.view.is_some_and(|view| other.api_version() == view.stored_api_version)
            };
            let stored = resources.iter().find(is_stored).unwrap_or(resource);
            let collection = cache.collection(&qualified(&stored.plural, &stored.group), Some(stored.strategy.clone()));
            all.push(Arc::new(Served::new(resource.clone(), collection, None)?));
        }
        let mut by_plural = BTreeMap::<_, Vec<_>>::new();
        for served in &all {
            by_plural.entry(served.resource.plural.clone()).or_default().push(served.clone());
        }
        Ok(Self { all, by_plural })
    }

    pub fn get(&self, group: &str, version: &str, plural: &str) -> Option<&Arc<Served>> {
        let is_wanted = |served: &&Arc<Served>| served.resource.group == group && served.resource.version == version;
        self.by_plural.get(plural).into_iter().flatten().find(is_wanted)
    }

    pub fn find(&self, group: &str, version: &str, plural: &str) -> Result<&Arc<Served>, Error> {
        self.get(group, version, plural).ok_or_else(Error::no_route)
    }

    /// All but those of `metrics.k8s.io`.
    pub fn with_schemas(&self) -> impl Iterator<Item = &Arc<Served>> {
        self.all.iter().filter(|served| served.is_in_table)
    }

    /// A built-in or a custom resource.
    pub fn resolve(&self, cache: &Cache, group: &str, version: &str, plural: &str) -> Option<Arc<Served>> {
        self.get(group, version, plural).cloned().or_else(|| {
            let defined = definition(cache, &qualified(plural, group))?;
            // A plural may hold a dot, and so reach into the group.
            defined.served().find(|it| it.resource.group == group && it.resource.version == version).cloned()
        })
    }

    /// The built-in resources, and then the custom ones.
    pub fn everything(&self, cache: &Cache) -> Vec<Arc<Served>> {
        let definitions = definitions(cache);
        self.all.iter().chain(definitions.iter().flat_map(|defined| defined.served())).cloned().collect()
    }

    /// The resource that has `kind` at `api_version`.
    pub fn of_kind(&self, cache: &Cache, api_version: &str, kind: &str) -> Option<Arc<Served>> {
        let is_wanted = |served: &&Arc<Served>| served.resource.kind == kind && served.api_version == api_version;
        let builtin = self.all.iter().find(is_wanted).cloned();
        builtin.or_else(|| definitions(cache).iter().find_map(|defined| defined.served().find(is_wanted).cloned()))
    }

    /// The other versions and groups under which the objects of `served` can be seen.
    pub fn equivalents(&self, cache: &Cache, served: &Served) -> Vec<Arc<Served>> {
        let defined = served.family.as_ref().and_then(|family| definition(cache, &family.name));
        let builtin = self.by_plural.get(&served.resource.plural).into_iter().flatten();
        let all = builtin.chain(defined.iter().flat_map(|defined| &defined.versions));
        let is_other = |it: &&Arc<Served>| it.api_version != served.api_version;
        all.filter(|it| Arc::ptr_eq(&it.collection, &served.collection)).filter(is_other).cloned().collect()
    }
}

pub fn builtin_type(api_version: &str, kind: &str) -> Result<Type<'static>, Error> {
    schema::builtin(api_version, kind).ok_or_else(|| Error::internal(format!("{api_version} {kind} has no schema")))
}
