//! One resource at one version, and the way between its objects as they are stored and as it shows them.

use std::sync::Arc;
use std::time::Duration;

use coracle_api::json;
use coracle_api::schema::{self, Type};
use coracle_kinds::Resource;
use coracle_store::{Action, Change};
use serde_json::Value;
use tokio::sync::Mutex;

use super::{Family, builtin_type};
use crate::cache::{Collection, Lens, Object};
use crate::error::Error;
use crate::outbound::Outbound;

/// How many objects a conversion webhook is sent at a time.
const BATCH: usize = 200;
/// How long a watcher waits for the conversion that another has asked for. That one's reader may have stalled.
const TURN: Duration = Duration::from_secs(1);

pub struct Served {
    pub resource: Resource,
    pub api_version: String,
    /// Only the kinds in the schema table have a protobuf form, and take strategic merge patches.
    pub is_in_table: bool,
    /// For any other kind, this has the metadata alone.
    pub table_ty: Type<'static>,
    pub collection: Arc<Collection>,
    /// Set for a custom resource.
    pub family: Option<Arc<Family>>,
    lens: Lens,
    /// For what a conversion webhook has made for watchers, and held by the one who asks it.
    watched: (Lens, Mutex<()>),
}

impl Served {
    pub fn new(resource: Resource, collection: Arc<Collection>, family: Option<Arc<Family>>) -> Result<Self, Error> {
        let api_version = resource.api_version();
        let ty = schema::builtin(&api_version, &resource.kind).filter(|_| family.is_none());
        let table_ty = ty.map_or_else(|| builtin_type("meta.k8s.io/v1", "PartialObjectMetadata"), Ok)?;
        Ok(Self {
            resource,
            api_version,
            is_in_table: ty.is_some(),
            table_ty,
            collection,
            family,
            lens: Lens::default(),
            watched: Default::default(),
        })
    }

    /// For a custom resource, the first call builds it from the definition.
    pub fn ty(&self) -> Type<'_> {
        self.resource.strategy.own_type().unwrap_or(self.table_ty)
    }

    /// Whether it shows its objects just as they are stored.
    pub fn is_plain(&self) -> bool {
        self.resource.view.is_none() && self.family.is_none()
    }

    /// Whether reading or writing may have to wait for a conversion webhook.
    pub fn has_webhook(&self) -> bool {
        self.family.as_ref().is_some_and(|family| family.has_webhook())
    }

    pub async fn show(&self, outbound: &Outbound, stored: &Arc<Object>) -> Result<Arc<Object>, Error> {
        let mut objects = [stored.clone()];
        if !self.is_plain() {
            Box::pin(self.show_all(outbound, &mut objects)).await?;
        }
        let [shown] = objects;
        Ok(shown)
    }

    /// As [`Self::show`], but all watchers share one call of the conversion webhook.
    pub async fn show_to_watchers(&self, outbound: &Outbound, stored: &Arc<Object>) -> Result<Arc<Object>, Error> {
        if !self.has_webhook() {
            return self.show(outbound, stored).await;
        }
        let (lens, asking) = &self.watched;
        let _turn = Box::pin(tokio::time::timeout(TURN, asking.lock())).await;
        match stored.seen_through(lens) {
            Some(shown) => Ok(shown),
            None => self.show(outbound, stored).await.inspect(|shown| stored.remember(lens, shown)),
        }
    }

    /// Replaces stored objects by what this resource shows of them. That is made once per version of an object, unless a
    /// webhook has a say: its answer may change when it is mended.
    pub async fn show_all(&self, outbound: &Outbound, objects: &mut [Arc<Object>]) -> Result<(), Error> {
        if self.is_plain() {
            return Ok(());
        }
        for batch in objects.chunks_mut(BATCH) {
            let (mut places, mut values) = (Vec::new(), Vec::new());
            for object in batch {
                match object.seen_through(&self.lens) {
                    Some(known) => *object = known,
                    None => {
                        values.push(object.document.parse()?);
                        places.push(object);
                    }
                }
            }
            let is_ours = |value| self.family.as_ref().is_none_or(|it| !it.calls_webhook(value, &self.api_version));
            let lasting = Vec::from_iter(values.iter().map(is_ours));
            self.read(outbound, &mut values).await?;
            for ((object, value), lasts) in places.into_iter().zip(values).zip(lasting) {
                let shown = object.recast(&unversioned(self.ty(), value)?, &*self.resource.strategy)?;
                if lasts {
                    object.remember(&self.lens, &shown);
                }
                *object = shown;
            }
        }
        Ok(())
    }

    /// From the stored form to this version.
    async fn read(&self, outbound: &Outbound, values: &mut [Value]) -> Result<(), Error> {
        let Some(family) = &self.family else {
            let convert = self.resource.view.map_or(std::convert::identity as _, |view| view.from_stored);
            values.iter_mut().for_each(|value| *value = convert(value.take()));
            return Ok(());
        };
        values.iter_mut().for_each(|value| family.revive(value));
        family.convert(outbound, values, &self.api_version).await
    }

    /// The bytes to persist for a normalized object without a version, and those to answer with if they may differ.
    pub async fn encode(&self, outbound: &Outbound, object: Value) -> Result<(Vec<u8>, Option<Vec<u8>>), Error> {
        let stored = match (&self.family, self.resource.view) {
            (Some(family), _) => {
                let (stored, mut values) = (family.stored()?, [object]);
                family.convert(outbound, &mut values, &stored.api_version()).await?;
                unversioned(stored.strategy.own_type().unwrap_or(self.table_ty), values[0].take())?
            }
            (None, Some(view)) => {
                unversioned(builtin_type(view.stored_api_version, &self.resource.kind)?, (view.to_stored)(object))?
            }
            (None, None) => return Ok((json::encode(self.table_ty, &object), None)),
        };
        let mut values = [serde_json::from_slice(&stored)?];
        self.read(outbound, &mut values).await?;
        Ok((stored, Some(unversioned(self.ty(), values[0].take())?)))
    }

    /// An object of this resource, as `other`, which is one of its equivalents, has it.
    pub async fn convert(&self, outbound: &Outbound, mut object: Value, other: &Self) -> Result<Value, Error> {
        if let Some(family) = &self.family {
            family.convert(outbound, std::slice::from_mut(&mut object), &other.api_version).await?;
        }
        let steps = [self.resource.view.map(|view| view.to_stored), other.resource.view.map(|view| view.from_stored)];
        let mut object = steps.into_iter().flatten().fold(object, |object, step| step(object));
        json::normalize(other.ty(), &mut object)?;
        Ok(object)
    }

    /// Writes `new` in place of `old`, as a part of another object's commit. The resource must be plain.
    pub fn replacement(&self, old: &Object, new: Value) -> Result<Change, Error> {
        let action = Action::Put(unversioned(self.table_ty, new)?.into());
        Ok(Change { key: self.collection.store_key(&old.key), expected: Some(old.revision), action })
    }
}

fn unversioned(ty: Type, mut object: Value) -> Result<Vec<u8>, Error> {
    crate::metadata::remove(&mut object, "resourceVersion");
    json::normalize(ty, &mut object)?;
    Ok(json::encode(ty, &object))
}
