//! Questions about claims and volumes that the scheduler, the controllers and the node must answer alike.

use std::sync::Arc;

use k8s_openapi::{
    api::{
        core::v1::{ObjectReference, PersistentVolume, PersistentVolumeClaim, Pod, Volume},
        storage::v1::StorageClass,
    },
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};

use crate::{quantity::Quantity, selector::Selector};

/// On a claim: the node for which a provisioner is to make its volume.
pub const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";
/// On a claim: its `volumeName` has been checked, and is more than a wish.
pub const BIND_COMPLETED: &str = "pv.kubernetes.io/bind-completed";
/// On a claim or a volume: no user chose its counterpart, so the choice may be undone.
pub const BOUND_BY_CONTROLLER: &str = "pv.kubernetes.io/bound-by-controller";
/// Older than `storageClassName`, and stronger.
pub const CLASS: &str = "volume.beta.kubernetes.io/storage-class";
/// On a claim: either tells the provisioner that it names to make the claim's volume. The second is the older.
pub const PROVISIONER: [&str; 2] =
    ["volume.kubernetes.io/storage-provisioner", "volume.beta.kubernetes.io/storage-provisioner"];
/// On a volume: the provisioner that made it, and is to delete it.
pub const PROVISIONED_BY: &str = "pv.kubernetes.io/provisioned-by";
/// On a class: if either is `true`, a claim that names no class gets this one. The second is the older.
pub const DEFAULT_CLASS: [&str; 2] =
    ["storageclass.kubernetes.io/is-default-class", "storageclass.beta.kubernetes.io/is-default-class"];
/// The provisioner of a class whose volumes are all made by hand.
pub const NO_PROVISIONER: &str = "kubernetes.io/no-provisioner";

fn annotation<'a>(metadata: &'a ObjectMeta, key: &str) -> Option<&'a str> {
    metadata.annotations.as_ref()?.get(key).map(String::as_str)
}

/// The claim behind one of a pod's volumes. That of an ephemeral volume is named after both.
pub fn claim_name(pod: &Pod, volume: &Volume) -> Option<String> {
    let generated = || format!("{}-{}", pod.metadata.name.as_deref().unwrap_or_default(), volume.name);
    let named = volume.persistent_volume_claim.as_ref().map(|source| source.claim_name.clone());
    named.or_else(|| volume.ephemeral.is_some().then(generated))
}

pub fn pod_volumes(pod: &Pod) -> &[Volume] {
    pod.spec.as_ref().and_then(|spec| spec.volumes.as_deref()).unwrap_or_default()
}

/// Why a pod may not use this claim for its ephemeral volume: someone else made it.
pub fn foreign_claim(pod: &Pod, claim: &PersistentVolumeClaim) -> Option<String> {
    let mut owners = claim.metadata.owner_references.iter().flatten();
    let is_own = owners.any(|owner| owner.controller == Some(true) && Some(&owner.uid) == pod.metadata.uid.as_ref());
    let path = |of: &ObjectMeta| [&of.namespace, &of.name].map(|part| part.as_deref().unwrap_or_default()).join("/");
    let why =
        || format!("PVC {} was not created for pod {} (pod is not owner)", path(&claim.metadata), path(&pod.metadata));
    (!is_own).then(why)
}

/// `None` if the claim leaves its class to the default, and empty if it wants none.
pub fn claim_class(claim: &PersistentVolumeClaim) -> Option<&str> {
    annotation(&claim.metadata, CLASS).or_else(|| claim.spec.as_ref()?.storage_class_name.as_deref())
}

pub fn volume_class(volume: &PersistentVolume) -> &str {
    let named = || volume.spec.as_ref()?.storage_class_name.as_deref();
    annotation(&volume.metadata, CLASS).or_else(named).unwrap_or_default()
}

pub fn is_default(class: &StorageClass) -> bool {
    DEFAULT_CLASS.iter().any(|key| annotation(&class.metadata, key) == Some("true"))
}

pub fn waits_for_consumer(class: &StorageClass) -> bool {
    class.volume_binding_mode.as_deref() == Some("WaitForFirstConsumer")
}

pub fn selected_node(claim: &PersistentVolumeClaim) -> Option<&str> {
    annotation(&claim.metadata, SELECTED_NODE)
}

/// The volume that the claim has, or asks for.
pub fn volume_name(claim: &PersistentVolumeClaim) -> Option<&str> {
    claim.spec.as_ref()?.volume_name.as_deref().filter(|name| !name.is_empty())
}

/// The volume that the claim has.
pub fn bound_volume(claim: &PersistentVolumeClaim) -> Option<&str> {
    annotation(&claim.metadata, BIND_COMPLETED).and(volume_name(claim))
}

pub fn claim_modes(claim: &PersistentVolumeClaim) -> &[String] {
    claim.spec.as_ref().and_then(|spec| spec.access_modes.as_deref()).unwrap_or_default()
}

pub fn volume_modes(volume: &PersistentVolume) -> &[String] {
    volume.spec.as_ref().and_then(|spec| spec.access_modes.as_deref()).unwrap_or_default()
}

pub fn requested(claim: &PersistentVolumeClaim) -> Quantity {
    let amount = || claim.spec.as_ref()?.resources.as_ref()?.requests.as_ref()?.get("storage");
    amount().map(Quantity::of).unwrap_or_default()
}

pub fn capacity(volume: &PersistentVolume) -> Quantity {
    let amount = || volume.spec.as_ref()?.capacity.as_ref()?.get("storage");
    amount().map(Quantity::of).unwrap_or_default()
}

pub fn claim_ref(volume: &PersistentVolume) -> Option<&ObjectReference> {
    volume.spec.as_ref()?.claim_ref.as_ref()
}

/// Whether the volume names this claim. Without a uid, it names any claim of that name.
pub fn is_reserved_for(volume: &PersistentVolume, claim: &PersistentVolumeClaim) -> bool {
    let ObjectMeta { namespace, name, uid, .. } = &claim.metadata;
    claim_ref(volume)
        .is_some_and(|it| it.namespace == *namespace && it.name == *name && (it.uid.is_none() || it.uid == *uid))
}

/// The volume as it must be written to take it for the claim; `None` if it is so already.
pub fn reserve(volume: &PersistentVolume, claim: &PersistentVolumeClaim) -> Option<PersistentVolume> {
    let was_reserved = is_reserved_for(volume, claim);
    if was_reserved && claim_ref(volume).is_some_and(|reference| reference.uid.is_some()) {
        return None;
    }
    let mut volume = volume.clone();
    if !was_reserved {
        volume.metadata.annotations.get_or_insert_default().insert(BOUND_BY_CONTROLLER.into(), "yes".into());
    }
    volume.spec.get_or_insert_default().claim_ref = Some(ObjectReference {
        api_version: Some("v1".into()),
        kind: Some("PersistentVolumeClaim".into()),
        namespace: claim.metadata.namespace.clone(),
        name: claim.metadata.name.clone(),
        uid: claim.metadata.uid.clone(),
        resource_version: claim.metadata.resource_version.clone(),
        field_path: None,
    });
    Some(volume)
}

/// Why the volume cannot serve the claim, whoever has it now.
pub fn mismatch(volume: &PersistentVolume, claim: &PersistentVolumeClaim) -> Option<&'static str> {
    let class_differs = volume_class(volume) != claim_class(claim).unwrap_or_default();
    shortfall(volume, claim).or(class_differs.then_some("storageClassName does not match"))
}

/// What not even a reservation makes up for.
fn shortfall(volume: &PersistentVolume, claim: &PersistentVolumeClaim) -> Option<&'static str> {
    let (has, wants) = (volume.spec.as_ref()?, claim.spec.as_ref()?);
    let differ = |one: &Option<String>, other: &Option<String>, default| {
        one.as_deref().unwrap_or(default) != other.as_deref().unwrap_or(default)
    };
    let attributes_differ = differ(&has.volume_attributes_class_name, &wants.volume_attributes_class_name, "");
    let faults = [
        (volume.metadata.deletion_timestamp.is_some(), "the volume is marked for deletion"),
        (capacity(volume) < requested(claim), "requested PV is too small"),
        (attributes_differ, "volumeAttributesClassName does not match"),
        (differ(&has.volume_mode, &wants.volume_mode, "Filesystem"), "incompatible volumeMode"),
        (!claim_modes(claim).iter().all(|mode| volume_modes(volume).contains(mode)), "incompatible accessMode"),
    ];
    faults.into_iter().find_map(|(holds, fault)| holds.then_some(fault))
}

/// Whether the volume names the claim and can serve it. No other volume is then considered.
pub fn awaits(volume: &PersistentVolume, claim: &PersistentVolumeClaim) -> bool {
    is_reserved_for(volume, claim) && shortfall(volume, claim).is_none()
}

pub fn is_available(volume: &PersistentVolume) -> bool {
    claim_ref(volume).is_none() && volume.status.as_ref().is_some_and(|it| it.phase.as_deref() == Some("Available"))
}

/// The available volumes that can serve the claim. First comes the least wasteful: the fewest modes, the smallest.
pub fn candidates<'a>(
    claim: &PersistentVolumeClaim,
    volumes: impl IntoIterator<Item = &'a Arc<PersistentVolume>>,
) -> Vec<Arc<PersistentVolume>> {
    let selector = claim.spec.as_ref().and_then(|spec| spec.selector.as_ref());
    let Ok(selector) = selector.map_or(Ok(Selector::everything()), Selector::from_label_selector) else {
        return Vec::new();
    };
    let serves = |volume: &&Arc<PersistentVolume>| {
        is_available(volume)
            && mismatch(volume, claim).is_none()
            && selector.matches_with(|key| volume.metadata.labels.as_ref()?.get(key).map(String::as_str))
    };
    let mut found: Vec<_> = volumes.into_iter().filter(serves).cloned().collect();
    found.sort_by_cached_key(|volume| (volume_modes(volume).len(), capacity(volume)));
    found
}

/// What a node's status calls a CSI volume.
pub fn unique_name(driver: &str, handle: &str) -> String {
    format!("kubernetes.io/csi/{driver}^{handle}")
}

/// The name of a CSI volume's VolumeAttachment to a node. The caller brings the digest, in hex, as this crate has none.
pub fn attachment_name(driver: &str, handle: &str, node: &str, sha256: fn(&[u8]) -> String) -> String {
    format!("csi-{}", sha256([handle, driver, node].concat().as_bytes()))
}
