//! What the scheduler takes from each kind of object.

use std::sync::Arc;

use coracle_api::selector::Selector;
use coracle_api::storage::claim_ref;
use coracle_client::{Key, Object, ResourceExt};
use k8s_openapi::Resource;
use k8s_openapi::api::apps::v1::{ReplicaSet, ReplicaSetSpec, StatefulSet, StatefulSetSpec};
use k8s_openapi::api::core::v1::{
    Namespace, Node, PersistentVolume, PersistentVolumeClaim, Pod, ReplicationController, Service,
};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use k8s_openapi::api::storage::v1::{CSIDriver, CSINode, CSIStorageCapacity, StorageClass, VolumeAttachment};

use super::Scheduler;
use super::waiting::Change;
use crate::cluster::selector;
use crate::preemption::Budget;

pub trait Observed: Object<DynamicType = ()> {
    /// Takes the latest state of the object with this key; `None` if it is gone.
    fn observe(scheduler: &mut Scheduler, key: &Key, object: Option<Arc<Self>>);
}

impl Observed for Pod {
    fn observe(scheduler: &mut Scheduler, key: &Key, pod: Option<Arc<Self>>) {
        scheduler.observe_pod(key, pod);
    }
}

impl Observed for Node {
    fn observe(scheduler: &mut Scheduler, key: &Key, node: Option<Arc<Self>>) {
        if let Some(id) = scheduler.cluster.set_node(key.name(), node, &scheduler.search.random) {
            scheduler.waiting.tell(Change::Node(id));
            scheduler.explanations_are_stale |= !scheduler.waiting.pods.is_empty();
        }
    }
}

impl Observed for Namespace {
    fn observe(scheduler: &mut Scheduler, key: &Key, namespace: Option<Arc<Self>>) {
        if scheduler.cluster.set_namespace(key.name(), namespace.as_deref().map(ResourceExt::labels)) {
            scheduler.waiting.tell(Change::Namespaces);
        }
    }
}

impl Observed for PodDisruptionBudget {
    fn observe(scheduler: &mut Scheduler, key: &Key, budget: Option<Arc<Self>>) {
        match budget {
            Some(budget) => scheduler.cluster.budgets.insert(key.clone(), Budget::of(&budget)),
            None => scheduler.cluster.budgets.remove(key),
        };
    }
}

impl Observed for Service {
    fn observe(scheduler: &mut Scheduler, key: &Key, service: Option<Arc<Self>>) {
        let labels = service.as_ref().and_then(|service| service.spec.as_ref()?.selector.as_ref());
        scheduler.cluster.groups.set_service(key, labels);
    }
}

impl Observed for ReplicationController {
    fn observe(scheduler: &mut Scheduler, key: &Key, owner: Option<Arc<Self>>) {
        let labels = owner.as_ref().and_then(|owner| owner.spec.as_ref()?.selector.as_ref());
        scheduler.cluster.groups.set_owner(Self::KIND, key, labels.map(Selector::from_map));
    }
}

// Later versions of `k8s-openapi` require these two specs.

impl Observed for ReplicaSet {
    fn observe(scheduler: &mut Scheduler, key: &Key, owner: Option<Arc<Self>>) {
        let spec: Option<&ReplicaSetSpec> = owner.as_ref().and_then(|owner| (&owner.spec).into());
        scheduler.cluster.groups.set_owner(Self::KIND, key, spec.map(|spec| selector(Some(&spec.selector))));
    }
}

impl Observed for StatefulSet {
    fn observe(scheduler: &mut Scheduler, key: &Key, owner: Option<Arc<Self>>) {
        let spec: Option<&StatefulSetSpec> = owner.as_ref().and_then(|owner| (&owner.spec).into());
        scheduler.cluster.groups.set_owner(Self::KIND, key, spec.map(|spec| selector(Some(&spec.selector))));
    }
}

impl Observed for PersistentVolumeClaim {
    fn observe(scheduler: &mut Scheduler, key: &Key, claim: Option<Arc<Self>>) {
        scheduler.cluster.storage.claims.set(key, claim);
        scheduler.waiting.tell(Change::Claim(key.clone()));
    }
}

impl Observed for PersistentVolume {
    fn observe(scheduler: &mut Scheduler, key: &Key, volume: Option<Arc<Self>>) {
        let old = scheduler.cluster.storage.volumes.set(key, volume.clone());
        for version in old.iter().chain(&volume) {
            scheduler.waiting.tell(claim_ref(version).map(Key::from).map_or(Change::Storage, Change::Claim));
        }
    }
}

macro_rules! observe_storage {
    ($($kind:ty => $table:ident),*) => {$(
        impl Observed for $kind {
            fn observe(scheduler: &mut Scheduler, key: &Key, object: Option<Arc<Self>>) {
                scheduler.cluster.storage.$table.set(key, object);
                scheduler.waiting.tell(Change::Storage);
            }
        }
    )*};
}

observe_storage! {
    StorageClass => classes,
    CSIDriver => drivers,
    CSINode => nodes,
    CSIStorageCapacity => capacities,
    VolumeAttachment => attachments
}
