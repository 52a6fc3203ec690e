//! Who does what to which resource, and the two steps that touch storage: read the object, and swap it.

use std::sync::Arc;

use coracle_api::json::{self, Parsed};
use coracle_api::schema::Type;
use coracle_kinds::{Resource, Write};
use coracle_patch::fields::Manager;
use coracle_store::{Action, Change};
use coracle_tls::Identity;
use jiff::Timestamp;
use serde_json::Value;

use super::Options;
use crate::access::{self, Intent};
use crate::cache::{self, Document, Object};
use crate::catalog::Served;
use crate::error::Error;
use crate::http::body::MAX_BYTES;
use crate::http::reply::Warnings;
use crate::{Server, audit, metadata};

/// An object at the size limit must still be able to take the marks of its deletion.
const DELETION_ROOM: usize = 16 << 10;

#[derive(Clone, Copy)]
pub struct Call<'a> {
    pub server: &'a Server,
    pub served: &'a Arc<Served>,
    pub caller: &'a Identity,
    pub namespace: &'a str,
    /// Empty for the whole collection.
    pub name: &'a str,
    /// The part of the object that is written, such as `status`.
    pub part: Option<&'a str>,
    pub options: Options<'a>,
    pub warnings: &'a Warnings,
    pub audit: Option<&'a audit::Entry>,
}

/// An object as it is now, in the version of the call.
pub struct Stored {
    /// In the version that is stored.
    original: Arc<Object>,
    pub shown: Arc<Object>,
    pub value: Value,
}

impl<'a> Call<'a> {
    pub fn resource(&self) -> &'a Resource {
        &self.served.resource
    }

    /// The group and kind by which built-in rules know it. A custom resource has neither, whatever it calls itself.
    pub fn kind(&self) -> (&'a str, &'a str) {
        if self.served.family.is_some() { ("", "") } else { (&self.resource().group, &self.resource().kind) }
    }

    /// Whether the caller has some other right than the one that let it in.
    pub fn may(&self, intent: &Intent) -> bool {
        access::decide(&self.server.cache, self.caller, intent).is_ok()
    }

    /// Another object, as far as the cache has got. `resource` is as kubectl writes it: `roles.rbac.authorization.k8s.io`.
    pub fn read(&self, resource: &str, namespace: &str, name: &str) -> Result<Option<Value>, Error> {
        self.server.cache.get(resource, namespace, name).map(|object| object.document.parse()).transpose()
    }

    pub fn read_all(&self, resource: &str, namespace: &str) -> Result<Vec<Value>, Error> {
        self.server.cache.all(resource, namespace).iter().map(|object| object.document.parse()).collect()
    }

    pub fn now(&self) -> Timestamp {
        self.server.config.clock.now()
    }

    pub fn not_found(&self) -> Error {
        Error::not_found(self.resource(), self.name)
    }

    pub fn circumstances(&self, old: Option<&'a Value>) -> Write<'a> {
        let Identity { user, uid, groups, extra } = self.caller;
        Write { old, part: self.part, now: self.now(), user, uid, groups, extra }
    }

    /// The field manager of this call. `now` is a [`metadata::stamp`].
    pub fn manager<'m>(&'m self, now: &'m str) -> Manager<'m> {
        Manager {
            name: self.options.manager,
            ty: self.served.ty(),
            api_version: &self.served.api_version,
            subresource: self.part.unwrap_or_default(),
            ignored: self.resource().ignored_fields(self.part),
            now,
        }
    }

    /// Checks and normalizes what the caller sent as an object of `ty`. An error is a message for the caller.
    pub fn conform(&self, parsed: Parsed, ty: Type, api_version: &str, kind: &str) -> Result<Value, String> {
        let Parsed { mut value, duplicates } = parsed;
        let members = value.as_object_mut().ok_or("it is not an object")?;
        for (name, expected) in [("apiVersion", api_version), ("kind", kind)] {
            match members.insert(name.into(), expected.into()) {
                Some(found) if found != expected && found != "" && !found.is_null() => {
                    return Err(format!("its {name} is {:.100}, where {expected:?} is expected", found.to_string()));
                }
                _ => {}
            }
        }
        // Both spellings clear the record of managers, but normalizing would drop the empty list.
        if let Some(Value::Array(entries)) = value.pointer_mut("/metadata/managedFields")
            && entries.is_empty()
        {
            entries.push(Value::Object(Default::default()));
        }
        let unknown = json::normalize(ty, &mut value).map_err(|error| error.to_string())?;
        self.judge_fields(&duplicates, &unknown)?;
        Ok(value)
    }

    /// Refuses, warns of or ignores the fields that were dropped, as `fieldValidation` says.
    pub fn judge_fields(&self, duplicates: &[String], unknown: &[String]) -> Result<(), String> {
        let duplicates = duplicates.iter().map(|path| format!("duplicate field {path:?}"));
        let faults = unknown.iter().map(|path| format!("unknown field {path:?}")).chain(duplicates).take(100);
        let faults: Vec<_> = faults.collect();
        match self.options.validation {
            "Strict" if !faults.is_empty() => return Err(format!("strict decoding error: {}", faults.join(", "))),
            "Ignore" => {}
            _ => faults.iter().for_each(|fault| self.warnings.add(fault)),
        }
        Ok(())
    }

    /// The object as of now, with every acknowledged write.
    pub async fn current(&self) -> Result<Option<Stored>, Error> {
        let Some(original) = self.current_as_stored().await? else { return Ok(None) };
        let shown = self.served.show(&self.server.outbound, &original).await?;
        Ok(Some(Stored { value: shown.document.parse()?, original, shown }))
    }

    pub async fn current_as_stored(&self) -> Result<Option<Arc<Object>>, Error> {
        self.server.cache.catch_up().await?;
        Ok(self.served.collection.get(&cache::key(self.namespace, self.name)))
    }

    pub async fn existing(&self) -> Result<Stored, Error> {
        self.current().await?.ok_or_else(|| self.not_found())
    }

    /// Replaces `old` by `new`, which is normalized, in one commit with `others`.
    /// `None` means that someone else was faster: read again, and decide again.
    pub async fn put(
        &self,
        old: Option<&Stored>,
        mut new: Value,
        others: Vec<Change>,
    ) -> Result<Option<Arc<Document>>, Error> {
        metadata::remove(&mut new, "resourceVersion");
        let room = MAX_BYTES + if metadata::is_deleting(&new) { DELETION_ROOM } else { 0 };
        let (persisted, shown) = self.served.encode(&self.server.outbound, new).await?;
        if let Some(old) = old.filter(|old| old.original.document.is_persisted_as(&persisted)) {
            return Ok(Some(old.shown.document.clone()));
        }
        check_size(&persisted, room)?;
        let persisted = bytes::Bytes::from(persisted);
        let mut revision = old.map(|old| old.original.revision);
        if !self.options.dry_run {
            revision = self.commit(revision, Action::Put(persisted.clone()), others).await?;
            if revision.is_none() {
                return Ok(None);
            }
        }
        Ok(Some(Arc::new(Document::new(shown.as_deref().unwrap_or(&persisted), revision)?)))
    }

    /// Replaces `old` by bytes as they are persisted. Returns false if someone else was faster.
    pub async fn overwrite(&self, old: &Object, persisted: Vec<u8>) -> Result<bool, Error> {
        check_size(&persisted, MAX_BYTES)?;
        let action = Action::Put(persisted.into());
        Ok(self.options.dry_run || self.commit(Some(old.revision), action, Vec::new()).await?.is_some())
    }

    /// Removes `old` and frees what it claimed. `None` as for [`Self::put`].
    pub async fn remove(&self, old: &Stored) -> Result<Option<Arc<Document>>, Error> {
        if self.options.dry_run {
            return Ok(Some(old.shown.document.clone()));
        }
        let released = self.server.claims.release(self, &old.value)?;
        let revision = self.commit(Some(old.original.revision), Action::Delete, released).await?;
        Ok(revision.map(|revision| Arc::new(old.shown.document.at(revision))))
    }

    async fn commit(
        &self,
        expected: Option<u64>,
        action: Action,
        mut changes: Vec<Change>,
    ) -> Result<Option<u64>, Error> {
        let key = self.served.collection.store_key(&cache::key(self.namespace, self.name));
        changes.push(Change { key, expected, action });
        match self.server.cache.backend.commit(changes).await {
            Ok(revision) => Ok(Some(revision)),
            Err(coracle_store::Error::Conflict { .. }) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }
}

fn check_size(persisted: &[u8], room: usize) -> Result<(), Error> {
    if persisted.len() > room {
        return Err(Error::too_large(format!("the object would have {} bytes; limit is {MAX_BYTES}", persisted.len())));
    }
    Ok(())
}
