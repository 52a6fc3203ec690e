//! Whether a node can reach a volume, or one that a class would make.

use coracle_api::placement::Host;
use coracle_api::quantity::Quantity;
use coracle_api::storage;
use coracle_api::well_known::{REGION, ZONE};
use coracle_client::ResourceExt;
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim, TopologySelectorTerm};
use k8s_openapi::api::storage::v1::StorageClass;

use super::Storage;
use crate::cluster::selector;
use crate::filters::{Objection, Verdict, unless};

/// The labels that place a volume without node affinity, each after its older name.
const PLACES: [[&str; 2]; 2] =
    [["failure-domain.beta.kubernetes.io/zone", ZONE], ["failure-domain.beta.kubernetes.io/region", REGION]];

pub fn by_affinity(volume: &PersistentVolume, host: Host) -> bool {
    let required = volume.spec.as_ref().and_then(|spec| spec.node_affinity.as_ref()?.required.as_ref());
    required.is_none_or(|selector| host.matches(selector))
}

/// A node with none of the labels is in a cluster of one zone. A volume in several joins them with `__`.
pub fn by_zone(volume: &PersistentVolume, host: Host) -> bool {
    let agrees = |key: &str, newer: &str| {
        let here = || host.labels.get(key).or(host.labels.get(newer));
        volume.labels().get(key).is_none_or(|all| here().is_some_and(|here| all.split("__").any(|one| one == here)))
    };
    PLACES.iter().all(|[older, newer]| agrees(older, newer) && agrees(newer, newer))
        || !PLACES.as_flattened().iter().any(|&key| host.labels.contains_key(key))
}

pub fn by_provisioning(claim: &PersistentVolumeClaim, class: &StorageClass, all: &Storage, host: Host) -> Verdict {
    let allows = |term: &TopologySelectorTerm| {
        let required = term.match_label_expressions.as_deref().unwrap_or_default();
        !required.is_empty()
            && required.iter().all(|it| host.labels.get(&it.key).is_some_and(|value| it.values.contains(value)))
    };
    let topologies = class.allowed_topologies.as_deref().unwrap_or_default();
    let is_allowed = topologies.is_empty() || topologies.iter().any(allows);
    unless(class.provisioner == storage::NO_PROVISIONER || !is_allowed, Objection::NoVolume)?;

    let is_measured = all.drivers.named(&class.provisioner).is_some_and(|it| it.spec.storage_capacity == Some(true));
    let has_space = || {
        let wanted = storage::requested(claim);
        all.capacities.group(&class.name_any()).any(|pool| {
            pool.maximum_volume_size
                .as_ref()
                .or(pool.capacity.as_ref())
                .is_some_and(|most| Quantity::of(most) >= wanted)
                && selector(pool.node_topology.as_ref()).matches(host.labels)
        })
    };
    unless(is_measured && !has_space(), Objection::NoStorage)
}
