//! What the local provisioner does about a claim or a volume.

use std::path::{Path, PathBuf};

use coracle_api::storage::{self, DEFAULT_CLASS, PROVISIONED_BY, PROVISIONER};
use coracle_api::well_known::HOSTNAME;
use coracle_client::{ResourceExt, reference};
use k8s_openapi::api::core::v1::{Node, PersistentVolume, PersistentVolumeClaim, TopologySelectorTerm};
use k8s_openapi::api::storage::v1::StorageClass;
use serde_json::{Value, json};

use crate::disk::MAX_FILE_NAME;
use crate::storage::is_in_reach;

pub const NAME: &str = "coracle.dev/local";
pub const CLASS: &str = "coracle-local";
/// Keeps a volume that is deleted before its claim, until its reclaim policy has been followed.
pub const FINALIZER: &str = "coracle.dev/local";

/// Our own class, which is the default unless one of `others` is.
pub fn class<'a>(mut others: impl Iterator<Item = &'a StorageClass>) -> Value {
    let is_default = !others.any(storage::is_default);
    json!({
        "metadata": {"name": CLASS, "annotations": {DEFAULT_CLASS[0]: is_default.to_string()}},
        "provisioner": NAME,
        "volumeBindingMode": "WaitForFirstConsumer",
        "allowVolumeExpansion": true,
    })
}

/// Whether the claim waits for a volume from this node.
pub fn is_due(claim: &PersistentVolumeClaim, class: &StorageClass, node: &Node) -> bool {
    let allows = |term: &TopologySelectorTerm| {
        let mut required = term.match_label_expressions.iter().flatten();
        required.all(|it| node.labels().get(&it.key).is_some_and(|value| it.values.contains(value)))
    };
    let topologies = class.allowed_topologies.as_deref().unwrap_or_default();
    let is_anywhere =
        || !storage::waits_for_consumer(class) && (topologies.is_empty() || topologies.iter().any(allows));
    // The binder says so once it has found no volume that exists already.
    claim.annotations().get(PROVISIONER[0]).is_some_and(|name| name == NAME)
        && class.provisioner == NAME
        && storage::volume_name(claim).is_none()
        && claim.metadata.deletion_timestamp.is_none()
        && storage::selected_node(claim).map_or_else(is_anywhere, |name| name == node.name_any())
}

/// What the claim asks for that a new directory cannot give.
pub fn objection(claim: &PersistentVolumeClaim) -> Option<&'static str> {
    let spec = claim.spec.as_ref()?;
    let faults = [
        (spec.volume_mode.as_deref() == Some("Block"), "it makes directories, and volumeMode is Block"),
        (spec.data_source.is_some() || spec.data_source_ref.is_some(), "it cannot fill a volume from a dataSource"),
        (spec.selector.is_some(), "a claim with a selector takes only volumes that exist"),
    ];
    faults.into_iter().find_map(|(holds, fault)| holds.then_some(fault))
}

pub fn volume_name(claim: &PersistentVolumeClaim) -> String {
    format!("pvc-{}", claim.uid().unwrap_or_default())
}

/// Named so that a person can tell whose it is.
pub fn directory(claim: &PersistentVolumeClaim, root: &Path) -> PathBuf {
    let name = format!("{}_{}_{}", volume_name(claim), claim.namespace().unwrap_or_default(), claim.name_any());
    root.join(&name[..name.floor_char_boundary(MAX_FILE_NAME)])
}

pub fn volume(claim: &PersistentVolumeClaim, class: &StorageClass, node: &Node, directory: &Path) -> Value {
    let host = node.labels().get(HOSTNAME).cloned().unwrap_or_else(|| node.name_any());
    let here = json!({"matchExpressions": [{"key": HOSTNAME, "operator": "In", "values": [host]}]});
    json!({
        "metadata": {"name": volume_name(claim), "annotations": {PROVISIONED_BY: NAME}, "finalizers": [FINALIZER]},
        "spec": {
            "local": {"path": directory.to_string_lossy()},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [here]}},
            "claimRef": reference(claim),
            "capacity": {"storage": storage::requested(claim).to_string()},
            "accessModes": storage::claim_modes(claim),
            "storageClassName": class.name_any(),
            "persistentVolumeReclaimPolicy": class.reclaim_policy,
            "mountOptions": class.mount_options,
            "volumeAttributesClassName": claim.spec.as_ref().map(|spec| &spec.volume_attributes_class_name),
        },
    })
}

pub fn is_ours(volume: &PersistentVolume, node: &Node) -> bool {
    volume.annotations().get(PROVISIONED_BY).is_some_and(|name| name == NAME) && is_in_reach(volume, node)
}

#[derive(Debug, PartialEq)]
pub enum Fate {
    Stay,
    /// The object goes, and the data stays.
    LetGo,
    Erase(PathBuf),
    /// It is to be erased, but its path is not one that was made for it.
    Foreign,
}

/// For a volume of ours.
pub fn fate(volume: &PersistentVolume, root: &Path) -> Fate {
    let (spec, phase) = (volume.spec.clone().unwrap_or_default(), volume.status.clone().unwrap_or_default().phase);
    let path = PathBuf::from(spec.local.unwrap_or_default().path);
    let prefix = format!("{}_", volume.name_any());
    let is_own =
        path.parent() == Some(root) && path.file_name().is_some_and(|it| it.to_string_lossy().starts_with(&prefix));
    let is_doomed = spec.persistent_volume_reclaim_policy.as_deref() == Some("Delete");
    match (phase.as_deref(), volume.metadata.deletion_timestamp.is_some()) {
        (Some("Released"), _) if is_doomed && is_own => Fate::Erase(path),
        (Some("Released"), false) if is_doomed => Fate::Foreign,
        (Some("Bound"), _) | (_, false) => Fate::Stay,
        _ => Fate::LetGo,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::from_value;

    use super::*;

    const ROOT: &str = "/data/volumes";

    fn node(name: &str) -> Node {
        from_value(json!({"metadata": {"name": name, "labels": {HOSTNAME: name}}})).unwrap()
    }

    fn own_class() -> StorageClass {
        StorageClass { reclaim_policy: Some("Delete".into()), ..from_value(class(std::iter::empty())).unwrap() }
    }

    fn claim(selected: Option<&str>) -> PersistentVolumeClaim {
        let mut annotations = json!({PROVISIONER[0]: NAME});
        selected.inspect(|name| annotations[storage::SELECTED_NODE] = json!(name));
        let metadata = json!({"name": "c".repeat(253), "namespace": "ns", "uid": "u", "annotations": annotations});
        from_value(json!({"metadata": metadata, "spec": {"resources": {"requests": {"storage": "1Gi"}}}})).unwrap()
    }

    #[test]
    fn a_claim_is_served_by_the_node_that_was_chosen_or_by_any_that_its_class_allows() {
        let due = |selected, class: &StorageClass| ["a", "b"].map(|name| is_due(&claim(selected), class, &node(name)));
        let mut class = own_class();
        assert_eq!([due(None, &class), due(Some("b"), &class)], [[false, false], [false, true]]);
        class.volume_binding_mode = Some("Immediate".into());
        assert_eq!(due(None, &class), [true, true]);
        class.allowed_topologies =
            from_value(json!([{"matchLabelExpressions": [{"key": HOSTNAME, "values": ["a"]}]}])).unwrap();
        assert_eq!(due(None, &class), [true, false]);
    }

    #[test]
    fn our_class_does_not_take_the_place_of_another_default() {
        assert_eq!(class([own_class()].iter())["metadata"]["annotations"][DEFAULT_CLASS[0]], "false");
        let older = from_value(json!({"metadata": {"annotations": {DEFAULT_CLASS[1]: "true"}}, "provisioner": "p"}));
        assert_eq!(class([older.unwrap()].iter())["metadata"]["annotations"][DEFAULT_CLASS[0]], "false");
    }

    #[test]
    fn a_claim_for_a_copy_never_gets_an_empty_directory() {
        let mut claim = claim(None);
        assert_eq!(objection(&claim), None);
        claim.spec.as_mut().unwrap().data_source = Some(Default::default());
        assert!(objection(&claim).unwrap().contains("dataSource"));
    }

    #[test]
    fn only_a_released_volume_with_the_policy_and_its_own_directory_is_erased() {
        let (claim, root) = (claim(None), Path::new(ROOT));
        let own = directory(&claim, root);
        assert_eq!(own.file_name().unwrap().len(), MAX_FILE_NAME);
        let fate = |path: &Path, phase: &str, policy: &str, is_deleting: bool| {
            let mut made = volume(&claim, &own_class(), &node("a"), path);
            (made["status"], made["spec"]["persistentVolumeReclaimPolicy"]) = (json!({"phase": phase}), json!(policy));
            made["metadata"]["deletionTimestamp"] = json!(is_deleting.then_some("2030-01-01T00:00:00Z"));
            let made = from_value(made).unwrap();
            assert!(is_ours(&made, &node("a")) && !is_ours(&made, &node("b")));
            fate(&made, root)
        };
        for is_deleting in [false, true] {
            assert_eq!(fate(&own, "Released", "Delete", is_deleting), Fate::Erase(own.clone()));
            assert_eq!(fate(&own, "Bound", "Delete", is_deleting), Fate::Stay);
        }
        assert_eq!([false, true].map(|it| fate(&own, "Released", "Retain", it)), [Fate::Stay, Fate::LetGo]);
        for path in
            ["/etc", "/etc/pvc-u_x", "/data/volumes/..", "/data/volumes/pvc-other_x", "/data/volumes/pvc-u_x/.."]
        {
            assert_eq!(fate(Path::new(path), "Released", "Delete", false), Fate::Foreign, "{path}");
        }
    }
}
