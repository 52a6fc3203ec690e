//! PersistentVolumes.

use coracle_api::{scalar::time_value, schema::Shape, storage};
use serde_json::{Value, json};

use super::{claim, in_tree};
use crate::{
    Problem, Write,
    check::{Check, Rules},
    kind::{Habit, Kind, STATUS},
    pod::{scheduling, volumes::host_path, warnings},
    syntax::{dns_label, dns_subdomain, no_backsteps},
    table::{AGE, Cell::*, NAME, UNSET, column, or},
    value::{Edit, Read},
};

/// In upstream's order, which decides which of two sources is the one too many.
const SOURCES: &[(&str, Rules)] = &[
    ("hostPath", host_path),
    ("gcePersistentDisk", in_tree::gce),
    ("awsElasticBlockStore", in_tree::aws),
    ("glusterfs", in_tree::glusterfs),
    ("flocker", in_tree::flocker),
    ("nfs", in_tree::nfs),
    ("rbd", in_tree::rbd),
    ("quobyte", in_tree::quobyte),
    ("cephfs", in_tree::cephfs),
    ("iscsi", in_tree::iscsi),
    ("cinder", in_tree::cinder),
    ("fc", in_tree::fibre_channel),
    ("flexVolume", in_tree::flex),
    ("azureFile", in_tree::azure_file),
    ("vsphereVolume", in_tree::vsphere),
    ("photonPersistentDisk", in_tree::photon),
    ("portworxVolume", in_tree::portworx),
    ("azureDisk", in_tree::azure_disk),
    ("scaleIO", in_tree::scale_io),
    ("local", |local| _ = local.at("path").required().is(no_backsteps)),
    ("storageos", in_tree::storage_os),
    ("csi", csi),
];

pub(super) const VOLUME: Kind = Kind {
    short_names: &["pv"],
    subresources: STATUS,
    default: |volume| {
        volume.fill("status.phase", "Pending");
        volume.fill("spec.persistentVolumeReclaimPolicy", "Retain");
        volume.fill("spec.volumeMode", "Filesystem");
        volume.each("spec", &mut default_source);
    },
    prepare,
    validate,
    columns: &[
        NAME,
        column("Capacity", With(|volume| or(volume.text("spec.capacity.storage"), "0")), "Its size."),
        column("Access Modes", With(|volume| claim::short_modes(volume.at("spec"))), "How it can be mounted."),
        column(
            "Reclaim Policy",
            Text("spec.persistentVolumeReclaimPolicy"),
            "What becomes of it when its claim is deleted.",
        ),
        column("Status", With(claim::phase), "Whether it is bound."),
        column("Claim", With(bound_claim), "The claim that it is bound to."),
        column("StorageClass", With(claim::class), "Its storage class."),
        column("VolumeAttributesClass", Or("spec.volumeAttributesClassName", UNSET), "Its class of attributes."),
        column("Reason", Text("status.reason"), "Why it has failed."),
        AGE,
        column("VolumeMode", Or("spec.volumeMode", UNSET), "Whether it is a file system or a block device.").wide(),
    ],
    habits: &[Habit::ReturnsDeletedObject],
    ..Kind::cluster_wide("PersistentVolume", "persistentvolumes")
};

pub(crate) fn default_source(spec: &mut Value) {
    spec.round_amounts("capacity");
    spec.fill("hostPath.type", "");
    in_tree::default(spec);
}

fn prepare(volume: &mut Value, write: &Write) {
    const SINCE: &str = "status.lastPhaseTransitionTime";
    let now = time_value(write.now, Shape::Time);
    match write.old {
        None => volume["status"] = json!({"phase": "Pending", "lastPhaseTransitionTime": now}),
        Some(old) if old.at("status.phase") == volume.at("status.phase") => volume.fill(SINCE, old.at(SINCE).clone()),
        Some(old) if !volume.has(SINCE) || volume.at(SINCE) == old.at(SINCE) => volume.set(SINCE, now),
        Some(_) => {}
    }
}

fn validate(volume: Check) {
    let spec = volume.at("spec");
    source(spec);
    let capacity = spec.at("capacity");
    capacity.required();
    capacity.fail_if(
        capacity.len() != 1 || !capacity.has("storage"),
        Problem::NotSupported,
        "supported values: \"storage\"",
    );
    capacity.entries().for_each(|(_, amount)| _ = amount.amount_positive());
    let policy = spec.at("persistentVolumeReclaimPolicy").one_of(&["Delete", "Recycle", "Retain"]);
    policy.warn_if(policy.str() == "Recycle", "Recycle is deprecated; provision volumes dynamically");
    let is_root =
        spec.has("hostPath") && spec.text("hostPath.path").split('/').all(|part| part.is_empty() || part == ".");
    policy.forbidden_if(policy.str() == "Recycle" && is_root, "may not be 'Recycle' for a hostPath mount of '/'");
    spec.at("storageClassName").is(dns_subdomain);
    spec.at("volumeMode").one_of(claim::VOLUME_MODES).shown_at(volume.at("volumeMode")).immutable();
    volume.at("metadata.annotations").key(storage::CLASS).warn("is deprecated; use `storageClassName`");

    let attributes = spec.at("volumeAttributesClassName").then(|name| {
        name.required().is(dns_subdomain);
        spec.at("csi").required();
    });
    attributes.forbidden_if(attributes.is_changed() && !attributes.is_set(), "cannot be removed");
    let affinity =
        spec.at("nodeAffinity").then(|affinity| _ = affinity.at("required").required().then(scheduling::node_selector));
    affinity.at("required.nodeSelectorTerms").each(warnings::node_term);
    affinity.required_if(spec.has("local") && !affinity.is_set(), "a local volume needs a node affinity");
    if !affinity.old.is_null() && with_current_labels(affinity.old) != with_current_labels(affinity.value) {
        affinity.shown_at(volume.at("nodeAffinity")).immutable();
    }
    if spec.is_update() {
        // The secret for expansion may be added later.
        let mut now = spec.value.clone();
        if !spec.old.has("csi.controllerExpandSecretRef") {
            now.remove("csi.controllerExpandSecretRef");
        }
        let is_changed = SOURCES.iter().any(|(name, _)| now.at(name) != spec.old.at(name));
        spec.at("persistentvolumesource").forbidden_if(is_changed, "the source is immutable after creation");
    }
}

/// A volume's affinity may trade a deprecated label for its successor.
fn with_current_labels(affinity: &Value) -> Value {
    let mut affinity = affinity.clone();
    affinity.each("required.nodeSelectorTerms.*.matchExpressions.*.key", &mut |key| {
        if let Some(current) = warnings::successor(key.text("")) {
            *key = current.into();
        }
    });
    affinity
}

/// What a PersistentVolume has in common with the volume that a VolumeAttachment may describe itself.
pub(crate) fn source(spec: Check) {
    claim::access_modes(spec.at("accessModes"));
    // Upstream lets a flexVolume stand beside a source that comes before it.
    let first = SOURCES.iter().map(|(name, _)| *name).find(|name| spec.has(name));
    let sources: Vec<_> =
        SOURCES.iter().copied().filter(|(name, _)| *name != "flexVolume" || first == Some(name)).collect();
    spec.required_if(!spec.choose("volume type", &sources), "must specify a volume type");
}

fn csi(source: Check) {
    source.require(&["volumeHandle"]).at("driver").driver();
    for secret in
        ["controllerPublishSecretRef", "controllerExpandSecretRef", "nodePublishSecretRef", "nodeExpandSecretRef"]
    {
        source.at(secret).then(|secret| {
            secret.at("name").required().is(dns_subdomain);
            secret.at("namespace").required().is(dns_label);
        });
    }
}

fn bound_claim(volume: &Value) -> String {
    let claim = volume.at("spec.claimRef");
    if claim.is_null() { String::new() } else { format!("{}/{}", claim.text("namespace"), claim.text("name")) }
}
