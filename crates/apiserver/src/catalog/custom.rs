//! The resources that a CustomResourceDefinition makes.

use std::sync::Arc;

use coracle_api::json;
use coracle_kinds::custom::Definition;
use coracle_kinds::{Read, Resource};
use coracle_store::Revision;
use serde_json::Value;

use super::Served;
use crate::cache::{Cache, DEFINITIONS, Object};
use crate::error::Error;
use crate::outbound::Peer;

/// One version of a definition, as the server reads it.
pub struct Defined {
    pub family: Arc<Family>,
    /// Served or not, in the order of the spec. Empty if the definition has the name of a built-in resource.
    pub versions: Vec<Arc<Served>>,
}

/// What the versions of a custom resource share.
pub struct Family {
    pub name: String,
    pub revision: Revision,
    pub definition: Definition,
    pub(super) webhook: Option<Peer>,
}

pub fn definition(cache: &Cache, name: &str) -> Option<Arc<Defined>> {
    Defined::of(cache, &*cache.get(DEFINITIONS, "", name)?)
}

/// In the order of their names.
pub fn definitions(cache: &Cache) -> Vec<Arc<Defined>> {
    cache.all(DEFINITIONS, "").iter().filter_map(|object| Defined::of(cache, object)).collect()
}

impl Defined {
    fn of(cache: &Cache, object: &Object) -> Option<Arc<Self>> {
        let read = || {
            let definition = Definition::read(object.document.json()).ok()?;
            let webhook = definition.outline.at("spec.conversion.webhook").get("clientConfig").map(Peer::of_webhook);
            let (name, revision) = (object.key.to_string(), object.revision);
            let family = Arc::new(Family { name, revision, definition, webhook });
            let collection = cache.custom(&family.name);
            let serve = |resource: &Resource| {
                Served::new(resource.clone(), collection.clone()?, Some(family.clone())).ok().map(Arc::new)
            };
            let versions = family.definition.versions.iter().filter_map(|version| serve(&version.resource)).collect();
            Some(Arc::new(Self { family, versions }))
        };
        object.derived(read).cloned()
    }

    /// Nothing, until the definition is established.
    pub fn served(&self) -> impl Iterator<Item = &Arc<Served>> {
        let is_established = self.family.outline().condition("Established") == "True";
        let all = self.versions.iter().zip(&self.family.definition.versions);
        all.filter(move |(_, version)| is_established && version.is_served).map(|(served, _)| served)
    }

    pub fn stored(&self) -> Option<&Arc<Served>> {
        self.versions.get(self.family.definition.versions.iter().position(|version| version.is_stored)?)
    }
}

impl Family {
    /// The definition without its schemas.
    pub fn outline(&self) -> &Value {
        &self.definition.outline
    }

    /// Whether there is now a definition of this name that says something else.
    pub fn is_rewritten(&self, cache: &Cache) -> bool {
        definition(cache, &self.name).is_some_and(|now| !self.is_continued_by(&now.family))
    }

    pub fn has_webhook(&self) -> bool {
        self.webhook.is_some()
    }

    /// Whether `later` is the same definition, and serves the same things in the same way.
    pub fn is_continued_by(&self, later: &Self) -> bool {
        let [own, other] = [self, later].map(|family| family.definition.versions.iter().map(|version| &version.schema));
        let is_same = |path: &&str| self.outline().at(path) == later.outline().at(path);
        self.revision == later.revision
            || ["metadata.uid", "spec", "status.acceptedNames"].iter().all(is_same) && own.eq(other)
    }

    pub(super) fn stored(&self) -> Result<&Resource, Error> {
        let version = self.definition.versions.iter().find(|version| version.is_stored);
        version.map(|it| &it.resource).ok_or_else(|| Error::internal(format!("{} has no storage version", self.name)))
    }

    /// Prunes and defaults a stored object by what the schema of its version says now. A version that the definition no
    /// longer has leaves it as it is, so that it can still be read and moved on.
    pub(super) fn revive(&self, object: &mut Value) {
        let version = object.text("apiVersion").rsplit('/').next();
        let mut resources = self.definition.versions.iter().map(|version| &version.resource);
        if let Some(resource) = resources.find(|resource| Some(&*resource.version) == version)
            && let Some(ty) = resource.strategy.own_type()
        {
            object["kind"] = resource.kind.as_str().into();
            // What an earlier schema let in must stay readable. Malformed embedded metadata is dropped.
            _ = json::normalize(ty, object);
            resource.default(object);
        }
    }
}
