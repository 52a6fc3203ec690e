//! The volume types that came before CSI. Coracle checks and stores them, but mounts none.

use serde_json::Value;

use crate::{
    check::Check,
    syntax::{absolute_path, descending_path, dns_label, ensure},
    value::{Edit, Read},
};

/// Defaults for a pod's volume, or for the spec of a PersistentVolume.
pub(crate) fn default(source: &mut Value) {
    for (path, value) in [
        ("azureDisk.cachingMode", "ReadWrite"),
        ("azureDisk.fsType", "ext4"),
        ("azureDisk.kind", "Shared"),
        ("iscsi.iscsiInterface", "default"),
        ("rbd.keyring", "/etc/ceph/keyring"),
        ("rbd.pool", "rbd"),
        ("rbd.user", "admin"),
        ("scaleIO.fsType", "xfs"),
        ("scaleIO.storageMode", "ThinProvisioned"),
    ] {
        source.fill(path, value);
    }
    source.fill("azureDisk.readOnly", false);
}

fn unmounted<'a>(source: Check<'a>, required: &[&'static str]) -> Check<'a> {
    source.warn("Coracle cannot mount this type of volume; use a CSI driver").require(required)
}

/// A type that Kubernetes itself has dropped or is dropping.
fn retired<'a>(source: Check<'a>, required: &[&'static str]) -> Check<'a> {
    source.warn("is deprecated, and cannot be mounted; use a CSI driver").require(required)
}

pub(crate) fn aws(source: Check) {
    unmounted(source, &["volumeID"]).at("partition").within(0..=255);
}

pub(crate) fn azure_disk(source: Check) {
    unmounted(source, &["diskName", "diskURI"]).at("cachingMode").one_of(&["None", "ReadOnly", "ReadWrite"]);
    let kind = source.at("kind").one_of(&["Dedicated", "Managed", "Shared"]);
    let prefix = if kind.str() == "Managed" { "/subscriptions/" } else { "https://" };
    source.at("diskURI").when(!source.text("diskURI").starts_with(prefix)).one_of(&[&format!("{prefix}...")]);
}

pub(crate) fn azure_file(source: Check) {
    unmounted(source, &["secretName", "shareName"]).at("secretNamespace").then(|namespace| _ = namespace.required());
}

pub(crate) fn cephfs(source: Check) {
    retired(source, &["monitors"]);
}

pub(crate) fn cinder(source: Check) {
    unmounted(source, &["volumeID"]).at("secretRef").then(|secret| _ = secret.require(&["name"]));
}

pub(crate) fn fibre_channel(source: Check) {
    let (targets, sorts) = (source.at("targetWWNs"), unmounted(source, &[]).count(&["targetWWNs", "wwids"]));
    targets
        .required_if(sorts == 0, "must specify either targetWWNs or wwids")
        .invalid_if(sorts == 2, "cannot be used with wwids");
    targets.then(|_| _ = source.at("lun").required().within(0..=255));
}

pub(crate) fn flex(source: Check) {
    for (key, value) in unmounted(source, &["driver"]).at("options").entries() {
        let domain = format!(".{}", key.split('/').next().unwrap_or(key).to_lowercase());
        value.invalid_if(
            domain.ends_with(".kubernetes.io") || domain.ends_with(".k8s.io"),
            "kubernetes.io and k8s.io are reserved",
        );
    }
}

pub(crate) fn flocker(source: Check) {
    let names = retired(source, &[]).count(&["datasetName", "datasetUUID"]);
    source
        .required_if(names == 0, "one of datasetName and datasetUUID is required")
        .invalid_if(names == 2, "may not have both datasetName and datasetUUID");
    source.at("datasetName").is(|name| ensure(!name.contains('/'), "must not contain '/'"));
}

pub(crate) fn gce(source: Check) {
    unmounted(source.renamed("persistentDisk"), &["pdName"]).at("partition").within(0..=255);
}

pub(crate) fn git_repo(source: Check) {
    retired(source, &["repository"]).at("directory").is(descending_path);
}

pub(crate) fn glusterfs(source: Check) {
    retired(source, &["endpoints", "path"]).at("endpointsNamespace").is(dns_label);
}

pub(crate) fn iscsi(source: Check) {
    let name = |name: &str| {
        let is_qualified = name.starts_with("iqn.") && name.contains(':');
        ensure(is_qualified || name.starts_with("eui.") || name.starts_with("naa."), "must be an iqn, eui or naa name")
    };
    unmounted(source, &["targetPortal"]).at("iqn").required().is(name);
    source.at_as("initiatorName", "initiatorname").is(name);
    source.at("lun").within(0..=255);
    source.at("secretRef").required_if(
        !source.has("secretRef") && (source.flag("chapAuthDiscovery") || source.flag("chapAuthSession")),
        "",
    );
}

pub(crate) fn nfs(source: Check) {
    unmounted(source, &["server", "path"]).at("path").is(absolute_path);
}

pub(crate) fn photon(source: Check) {
    retired(source, &["pdID"]);
}

pub(crate) fn portworx(source: Check) {
    unmounted(source, &["volumeID"]);
}

pub(crate) fn quobyte(source: Check) {
    let pairs = |list: &str| {
        ensure(list.split(',').all(|pair| pair.contains(':')), "must be host:port pairs, separated by commas")
    };
    retired(source, &["volume"]).at("registry").required().is(pairs);
}

pub(crate) fn rbd(source: Check) {
    retired(source, &["monitors", "image"]);
}

pub(crate) fn scale_io(source: Check) {
    retired(source, &["gateway", "system", "volumeName"]);
}

pub(crate) fn storage_os(source: Check) {
    retired(source, &[]).at("volumeName").required().is(dns_label);
    source.at("volumeNamespace").is(dns_label);
    source.at("secretRef").then(|secret| _ = secret.require(&["name"]));
}

pub(crate) fn vsphere(source: Check) {
    unmounted(source, &["volumePath"]);
}
