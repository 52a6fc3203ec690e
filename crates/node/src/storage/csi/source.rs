//! What a driver is told about a volume, and the names and paths that upstream's drivers and sidecars expect.

use coracle_api::storage;
use coracle_client::{Key, ResourceExt};
use coracle_tls::sha256;
use k8s_openapi::api::core::v1::{CSIVolumeSource, PersistentVolume, Pod, SecretReference};
use k8s_openapi::api::storage::v1::CSIDriverSpec;

use super::KUBELET;
use super::messages::{self, Choice, Empty, Map, MountVolume, VolumeCapability};

/// A volume of a CSI driver, whether a PersistentVolume or a pod itself describes it.
#[derive(Debug, Default)]
pub struct Source {
    /// The PersistentVolume's, or that of the pod's volume.
    pub name: String,
    pub driver: String,
    pub handle: String,
    pub is_inline: bool,
    pub is_block: bool,
    pub read_only: bool,
    pub attributes: Map,
    pub stage_secret: Option<Key>,
    pub publish_secret: Option<Key>,
    pub expand_secret: Option<Key>,
    pub claim: Option<Key>,
    fs_type: String,
    mount_options: Vec<String>,
    access_modes: Vec<String>,
}

fn hash(parts: &[&str]) -> String {
    sha256(parts.concat().as_bytes())
}

fn text(field: &Option<String>) -> &str {
    field.as_deref().unwrap_or_default()
}

fn fs_group(pod: &Pod) -> Option<i64> {
    pod.spec.as_ref()?.security_context.as_ref()?.fs_group
}

impl Source {
    /// `None` if the volume is of another type.
    pub fn persistent(volume: &PersistentVolume, read_only: bool) -> Option<Self> {
        let spec = volume.spec.as_ref()?;
        let (csi, key) = (spec.csi.as_ref()?, |it: &SecretReference| Key::new(text(&it.namespace), text(&it.name)));
        Some(Self {
            name: volume.name_any(),
            driver: csi.driver.clone(),
            handle: csi.volume_handle.clone(),
            is_inline: false,
            is_block: spec.volume_mode.as_deref() == Some("Block"),
            read_only: read_only || csi.read_only == Some(true),
            attributes: csi.volume_attributes.clone().unwrap_or_default(),
            stage_secret: csi.node_stage_secret_ref.as_ref().map(key),
            publish_secret: csi.node_publish_secret_ref.as_ref().map(key),
            expand_secret: csi.node_expand_secret_ref.as_ref().map(key),
            claim: storage::claim_ref(volume).map(|it| Key::new(text(&it.namespace), text(&it.name))),
            fs_type: text(&csi.fs_type).into(),
            mount_options: spec.mount_options.clone().unwrap_or_default(),
            access_modes: storage::volume_modes(volume).to_vec(),
        })
    }

    pub fn inline(pod: &Pod, name: &str, csi: &CSIVolumeSource) -> Self {
        let namespace = text(&pod.metadata.namespace);
        Self {
            name: name.into(),
            driver: csi.driver.clone(),
            handle: format!("csi-{}", hash(&[text(&pod.metadata.uid), name])),
            is_inline: true,
            read_only: csi.read_only == Some(true),
            attributes: csi.volume_attributes.clone().unwrap_or_default(),
            publish_secret: csi.node_publish_secret_ref.as_ref().map(|it| Key::new(namespace, &it.name)),
            fs_type: text(&csi.fs_type).into(),
            ..Self::default()
        }
    }

    /// Fails unless the driver serves volumes of this sort. `driver` is empty if there is no CSIDriver.
    pub fn check(&self, driver: &CSIDriverSpec) -> Result<(), String> {
        let wanted = if self.is_inline { "Ephemeral" } else { "Persistent" };
        let modes = driver.volume_lifecycle_modes.as_ref();
        let is_served = modes.map_or(!self.is_inline, |modes| modes.iter().any(|mode| mode == wanted));
        let why = || format!("volume mode {wanted:?} not supported by driver {}: see its CSIDriver", self.driver);
        is_served.then_some(()).ok_or_else(why)
    }

    /// What a node's status calls the volume, if it must be attached.
    pub fn attached_as(&self, driver: &CSIDriverSpec) -> Option<String> {
        (!self.is_inline && driver.attach_required != Some(false))
            .then(|| storage::unique_name(&self.driver, &self.handle))
    }

    pub fn attachment(&self, node: &str) -> String {
        storage::attachment_name(&self.driver, &self.handle, node, sha256)
    }

    pub fn staging_path(&self) -> String {
        format!("{KUBELET}/plugins/kubernetes.io/csi/{}/{}/globalmount", self.driver, hash(&[&self.handle]))
    }

    pub fn target_path(&self, pod: &Pod) -> String {
        format!("{KUBELET}/pods/{}/volumes/kubernetes.io~csi/{}/mount", text(&pod.metadata.uid), self.name)
    }

    /// `abilities` are those of the driver's node service.
    pub fn capability(&self, pod: &Pod, abilities: &[i32]) -> VolumeCapability {
        let mode = match self.access_modes.first().map(String::as_str) {
            Some("ReadOnlyMany") => messages::MULTI_NODE_READER_ONLY,
            Some("ReadWriteMany") => messages::MULTI_NODE_MULTI_WRITER,
            _ if !abilities.contains(&messages::TELLS_WRITERS_APART) => messages::SINGLE_NODE_WRITER,
            Some("ReadWriteOncePod") => messages::SINGLE_NODE_SINGLE_WRITER,
            _ => messages::SINGLE_NODE_MULTI_WRITER,
        };
        let group = fs_group(pod).filter(|_| abilities.contains(&messages::VOLUME_MOUNT_GROUP));
        let mount = MountVolume {
            fs_type: self.fs_type.clone(),
            mount_flags: self.mount_options.clone(),
            volume_mount_group: group.map(|group| group.to_string()).unwrap_or_default(),
        };
        let (block, mount) = if self.is_block { (Some(Empty {}), None) } else { (None, Some(mount)) };
        VolumeCapability { block, mount, access_mode: Some(Choice { value: mode }) }
    }

    /// The attributes, and who the pod is if the driver asks for that.
    pub fn context(&self, pod: &Pod, driver: &CSIDriverSpec) -> Map {
        let account = pod.spec.as_ref().map_or("", |spec| text(&spec.service_account_name));
        let about = [
            ("pod.name", text(&pod.metadata.name)),
            ("pod.namespace", text(&pod.metadata.namespace)),
            ("pod.uid", text(&pod.metadata.uid)),
            ("serviceAccount.name", account),
            ("ephemeral", if self.is_inline { "true" } else { "false" }),
        ];
        let about = about.into_iter().filter(|_| driver.pod_info_on_mount == Some(true));
        let about = about.map(|(key, value)| (format!("csi.storage.k8s.io/{key}"), value.to_owned()));
        self.attributes.clone().into_iter().chain(about).collect()
    }

    /// Whether the node is to give the files to a pod's `fsGroup`.
    pub fn takes_fs_group(&self, driver: &CSIDriverSpec, abilities: &[i32]) -> bool {
        let is_exclusive = self.is_inline || self.access_modes.iter().any(|mode| mode.starts_with("ReadWriteOnce"));
        match driver.fs_group_policy.as_deref() {
            _ if self.is_block || self.read_only || abilities.contains(&messages::VOLUME_MOUNT_GROUP) => false,
            Some("None") => false,
            Some("File") => true,
            _ => is_exclusive && !self.fs_type.is_empty(),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn pod() -> Pod {
        let spec = json!({"containers": [], "serviceAccountName": "sa", "securityContext": {"fsGroup": 7}});
        from_value(json!({"metadata": {"name": "p", "namespace": "ns", "uid": "u"}, "spec": spec})).unwrap()
    }

    fn source(mode: &str, fs_type: &str) -> Source {
        let csi = json!({"driver": "d", "volumeHandle": "../h", "fsType": fs_type, "volumeAttributes": {"a": "b"}});
        let volume = json!({"metadata": {"name": "v"}, "spec": {"accessModes": [mode], "csi": csi}});
        Source::persistent(&from_value(volume).unwrap(), false).unwrap()
    }

    fn driver(spec: Value) -> CSIDriverSpec {
        from_value(spec).unwrap()
    }

    #[test]
    fn the_access_mode_is_as_exact_as_the_driver_understands() {
        let modes = ["ReadWriteOnce", "ReadWriteOncePod", "ReadOnlyMany", "ReadWriteMany"];
        let told = |abilities| modes.map(|it| source(it, "").capability(&pod(), abilities).access_mode.unwrap().value);
        assert_eq!([told(&[]), told(&[messages::TELLS_WRITERS_APART])], [[1, 1, 3, 5], [7, 6, 3, 5]]);
    }

    #[test]
    fn the_group_is_applied_by_the_driver_or_by_the_node_and_never_by_both() {
        let (by_default, once) = (driver(json!({})), source("ReadWriteOnce", "ext4"));
        let group = |abilities| once.capability(&pod(), abilities).mount.unwrap().volume_mount_group;
        assert_eq!((group(&[]), once.takes_fs_group(&by_default, &[])), (String::new(), true));
        let able = &[messages::VOLUME_MOUNT_GROUP];
        assert_eq!((group(able), once.takes_fs_group(&by_default, able)), ("7".into(), false));
        assert!(!once.takes_fs_group(&driver(json!({"fsGroupPolicy": "None"})), &[]));
        for other in [source("ReadWriteMany", "nfs"), source("ReadWriteOnce", "")] {
            assert!(!other.takes_fs_group(&by_default, &[]));
            assert!(other.takes_fs_group(&driver(json!({"fsGroupPolicy": "File"})), &[]));
        }
    }

    #[test]
    fn an_inline_volume_needs_a_driver_that_says_it_serves_them_and_cannot_pose_as_another_pod() {
        let csi = json!({"driver": "d", "volumeAttributes": {"csi.storage.k8s.io/pod.name": "other"}});
        let inline = Source::inline(&pod(), "v", &from_value(csi).unwrap());
        assert!(inline.check(&driver(json!({}))).unwrap_err().contains("\"Ephemeral\" not supported"));
        let willing = driver(json!({"volumeLifecycleModes": ["Ephemeral"], "podInfoOnMount": true}));
        assert_eq!((inline.check(&willing), inline.attached_as(&willing)), (Ok(()), None));
        assert_eq!(inline.context(&pod(), &willing)["csi.storage.k8s.io/pod.name"], "p");
        assert!(source("ReadWriteOnce", "").check(&willing).is_err());
    }

    #[test]
    fn a_handle_never_becomes_part_of_a_path() {
        assert!(!source("ReadWriteOnce", "").staging_path().contains(".."));
    }
}
