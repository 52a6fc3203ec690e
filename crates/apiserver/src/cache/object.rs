//! One version of a stored object: its bytes, and the index that selectors read.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock, Weak};

use coracle_kinds::Strategy;
use coracle_store::Revision;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::Document;
use crate::error::Error;

/// Immutable, and shared between the cache, its history and every reader.
pub struct Object {
    /// `namespace/name`, or the name alone.
    pub key: Arc<str>,
    pub revision: Revision,
    pub document: Arc<Document>,
    /// Sorted by key.
    labels: Box<[(Box<str>, Box<str>)]>,
    fields: Box<[Box<str>]>,
    life: OnceLock<Box<Life>>,
    views: Mutex<Vec<View>>,
    digest: OnceLock<Box<dyn Any + Send + Sync>>,
}

/// Stands for one way to show stored objects. What was remembered for it is let go after it is dropped.
#[derive(Default)]
pub struct Lens(Arc<()>);

/// An object as one lens shows it; `None` if that is the object itself.
type View = (Weak<()>, Option<Arc<Object>>);

/// Something that a field selector can name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Field {
    Namespace,
    /// One of the strategy's selectable fields, by position.
    Own(usize),
    Name,
}

/// Which object of its name this is, and whether it is on its way out.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Life {
    pub uid: String,
    pub deletion_timestamp: Option<Timestamp>,
}

impl Object {
    /// Without a strategy, the object has no selectable fields of its own.
    pub fn new(
        key: Arc<str>,
        revision: Revision,
        persisted: &[u8],
        strategy: Option<&dyn Strategy>,
    ) -> Result<Self, Error> {
        #[derive(Deserialize)]
        struct Metadata {
            #[serde(default)]
            labels: BTreeMap<Box<str>, Box<str>>,
        }

        let (document, Metadata { labels }) = Document::with_metadata(persisted, revision)?;
        let fields = match strategy {
            Some(strategy) => strategy.field_values(&document.without_metadata())?.into_iter().map(Box::from).collect(),
            None => Box::default(),
        };
        Ok(Self {
            key,
            revision,
            document: Arc::new(document),
            labels: labels.into_iter().collect(),
            fields,
            life: OnceLock::new(),
            views: Mutex::default(),
            digest: OnceLock::new(),
        })
    }

    /// The same content at a later revision, as the event that deletes it carries it.
    pub fn at(&self, revision: Revision) -> Self {
        Self {
            key: self.key.clone(),
            revision,
            document: Arc::new(self.document.at(revision)),
            labels: self.labels.clone(),
            fields: self.fields.clone(),
            life: OnceLock::new(),
            views: Mutex::default(),
            digest: OnceLock::new(),
        }
    }

    /// This version with other bytes and selectable fields. What is the same is shared.
    pub fn recast(self: &Arc<Self>, persisted: &[u8], strategy: &dyn Strategy) -> Result<Arc<Self>, Error> {
        let indexer = (!strategy.selectable_fields().is_empty()).then_some(strategy);
        let is_same = self.document.is_persisted_as(persisted);
        if is_same && indexer.is_none() {
            return Ok(self.clone());
        }
        let other = Self::new(self.key.clone(), self.revision, persisted, indexer)?;
        Ok(Arc::new(if is_same { Self { document: self.document.clone(), ..other } } else { other }))
    }

    pub fn seen_through(self: &Arc<Self>, lens: &Lens) -> Option<Arc<Self>> {
        let views = self.views.lock();
        let (_, shown) = views.iter().find(|(own, _)| own.as_ptr() == Arc::as_ptr(&lens.0))?;
        Some(shown.as_ref().unwrap_or(self).clone())
    }

    pub fn remember(self: &Arc<Self>, lens: &Lens, shown: &Arc<Self>) {
        let mut views = self.views.lock();
        views.retain(|(own, _)| own.strong_count() > 0 && own.as_ptr() != Arc::as_ptr(&lens.0));
        views.reserve_exact(1);
        views.push((Arc::downgrade(&lens.0), (!Arc::ptr_eq(self, shown)).then(|| shown.clone())));
    }

    /// The object as the server's own decisions read it, made once for each version. A kind has one such type.
    pub fn derived<T: Any + Send + Sync>(&self, make: impl FnOnce() -> Option<T>) -> Option<&T> {
        self.digest.get_or_init(|| Box::new(make())).downcast_ref::<Option<T>>()?.as_ref()
    }

    /// [`Self::derived`], where that is just parsing.
    pub fn digest<T: DeserializeOwned + Any + Send + Sync>(&self) -> Option<&T> {
        self.derived(|| serde_json::from_slice(self.document.json()).ok())
    }

    pub fn life(&self) -> &Life {
        self.life.get_or_init(|| serde_json::from_slice(self.document.metadata()).unwrap_or_default())
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.binary_search_by(|(own, _)| (**own).cmp(key)).ok().map(|at| &*self.labels[at].1)
    }

    pub fn field(&self, field: Field) -> &str {
        let (namespace, name) = self.key.split_once('/').unwrap_or(("", &self.key));
        match field {
            Field::Namespace => namespace,
            Field::Name => name,
            Field::Own(position) => self.fields.get(position).map_or("", |value| value),
        }
    }

    pub fn size(&self) -> usize {
        self.document.json().len()
    }
}

pub fn key(namespace: &str, name: &str) -> String {
    if namespace.is_empty() { name.to_owned() } else { [namespace, "/", name].concat() }
}
