//! The cluster's claims, volumes and drivers.
//!
//! A reservation is entered here at once, so that the next pod does not choose the same volume. The next version from
//! the server replaces it. That is safe, since a reservation is written only onto the version that it was made from.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use coracle_api::storage;
use coracle_client::Key;
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use k8s_openapi::api::storage::v1::{CSIDriver, CSINode, CSIStorageCapacity, StorageClass, VolumeAttachment};

/// Objects by key, and by at most one other value of theirs.
pub struct Table<K> {
    objects: HashMap<Key, Arc<K>>,
    groups: HashMap<String, BTreeMap<Key, Arc<K>>>,
    group_of: fn(&K) -> Option<String>,
}

impl<K> Table<K> {
    fn grouped(group_of: fn(&K) -> Option<String>) -> Self {
        Self { objects: HashMap::new(), groups: HashMap::new(), group_of }
    }

    fn plain() -> Self {
        Self::grouped(|_| None)
    }

    /// Returns what was there.
    pub fn set(&mut self, key: &Key, object: Option<Arc<K>>) -> Option<Arc<K>> {
        let old = self.objects.remove(key);
        if let Some(group) = old.as_deref().and_then(self.group_of)
            && self.groups.get_mut(&group).is_some_and(|members| members.remove(key).is_some() && members.is_empty())
        {
            self.groups.remove(&group);
        }
        if let Some(object) = object {
            if let Some(group) = (self.group_of)(&object) {
                self.groups.entry(group).or_default().insert(key.clone(), object.clone());
            }
            self.objects.insert(key.clone(), object);
        }
        old
    }

    pub fn get(&self, key: &Key) -> Option<&Arc<K>> {
        self.objects.get(key)
    }

    /// A cluster-scoped object.
    pub fn named(&self, name: &str) -> Option<&Arc<K>> {
        self.get(&Key::new("", name))
    }

    pub fn group(&self, group: &str) -> impl Iterator<Item = &Arc<K>> + use<'_, K> {
        self.groups.get(group).into_iter().flat_map(BTreeMap::values)
    }
}

pub struct Storage {
    pub claims: Table<PersistentVolumeClaim>,
    /// Grouped by the key of their claim, or else by class. No class has a slash in its name.
    pub volumes: Table<PersistentVolume>,
    pub classes: Table<StorageClass>,
    pub drivers: Table<CSIDriver>,
    pub nodes: Table<CSINode>,
    /// Grouped by class.
    pub capacities: Table<CSIStorageCapacity>,
    /// Grouped by node.
    pub attachments: Table<VolumeAttachment>,
}

impl Default for Storage {
    fn default() -> Self {
        Self {
            claims: Table::plain(),
            volumes: Table::grouped(|volume| {
                let claim = storage::claim_ref(volume).map(Key::from);
                Some(claim.map_or_else(|| storage::volume_class(volume).to_owned(), |key| key.to_string()))
            }),
            classes: Table::plain(),
            drivers: Table::plain(),
            nodes: Table::plain(),
            capacities: Table::grouped(|capacity| Some(capacity.storage_class_name.clone())),
            attachments: Table::grouped(|attachment| Some(attachment.spec.node_name.clone())),
        }
    }
}

/// An object as it must be written before a pod's claim can be bound.
#[derive(Clone, Debug)]
pub enum Reservation {
    /// An existing volume, with the claim's name on it.
    Volume(Arc<PersistentVolume>),
    /// The claim, with the node for which a volume is to be made.
    Claim(Arc<PersistentVolumeClaim>),
}

impl Storage {
    pub fn assume(&mut self, reservation: &Reservation) {
        match reservation {
            Reservation::Volume(volume) => drop(self.volumes.set(&Key::of(&**volume), Some(volume.clone()))),
            Reservation::Claim(claim) => drop(self.claims.set(&Key::of(&**claim), Some(claim.clone()))),
        }
    }

    pub(super) fn class_of(&self, claim: &PersistentVolumeClaim) -> Option<&Arc<StorageClass>> {
        self.classes.named(storage::claim_class(claim)?)
    }
}
