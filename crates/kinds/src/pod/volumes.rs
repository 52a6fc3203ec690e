//! Defaults and rules for a pod's volumes, and for what the downward API may read.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::{
    Problem,
    check::{Check, Rules},
    compute,
    groups::core::{claim, in_tree},
    meta,
    syntax::{descending_path, dns_label, dns_subdomain, ensure, no_backsteps, qualified_name},
    value::{Edit, Read},
};

const FILE_FIELDS: &[&str] =
    &["metadata.annotations", "metadata.labels", "metadata.name", "metadata.namespace", "metadata.uid"];

/// In upstream's order, which decides which of two sources is the one too many.
const SOURCES: &[(&str, Rules)] = &[
    ("emptyDir", |dir| {
        _ = dir.at("sizeLimit").forbidden_if(dir.text("sizeLimit").starts_with('-'), "must not be negative")
    }),
    ("hostPath", host_path),
    ("gitRepo", in_tree::git_repo),
    ("gcePersistentDisk", in_tree::gce),
    ("awsElasticBlockStore", in_tree::aws),
    ("secret", |secret| keyed(secret.require(&["secretName"]))),
    ("nfs", in_tree::nfs),
    ("iscsi", in_tree::iscsi),
    ("glusterfs", in_tree::glusterfs),
    ("flocker", in_tree::flocker),
    ("persistentVolumeClaim", |claim| _ = claim.require(&["claimName"])),
    ("rbd", in_tree::rbd),
    ("cinder", in_tree::cinder),
    ("cephfs", in_tree::cephfs),
    ("quobyte", in_tree::quobyte),
    ("downwardAPI", downward),
    ("fc", in_tree::fibre_channel),
    ("flexVolume", in_tree::flex),
    ("configMap", |map| keyed(map.require(&["name"]))),
    ("azureFile", in_tree::azure_file),
    ("vsphereVolume", in_tree::vsphere),
    ("photonPersistentDisk", in_tree::photon),
    ("portworxVolume", in_tree::portworx),
    ("azureDisk", in_tree::azure_disk),
    ("storageos", in_tree::storage_os),
    ("projected", projected),
    ("scaleIO", in_tree::scale_io),
    ("csi", csi),
    ("ephemeral", ephemeral),
];

pub(super) fn default(volume: &mut Value) {
    if volume.members("").all(|(name, _)| name == "name") {
        volume.set("emptyDir", json!({}));
    }
    for mode in ["secret.defaultMode", "configMap.defaultMode", "downwardAPI.defaultMode", "projected.defaultMode"] {
        volume.fill(mode, 0o644);
    }
    volume.fill("hostPath.type", "");
    volume.fill("downwardAPI.items.*.fieldRef.apiVersion", "v1");
    volume.fill("projected.sources.*.downwardAPI.items.*.fieldRef.apiVersion", "v1");
    volume.fill("projected.sources.*.serviceAccountToken.expirationSeconds", 3600);

    volume.each("ephemeral.volumeClaimTemplate.spec", &mut claim::default_spec);
    in_tree::default(volume);
}

/// Returns the volumes that are valid, by name.
pub(super) fn check<'a>(list: Check<'a>) -> BTreeMap<&'a str, &'a Value> {
    let mut valid = BTreeMap::new();
    for volume in list.items() {
        let name = volume.at("name");
        let passes = volume.passes(|_| {
            volume.required_if(!volume.choose("volume type", SOURCES), "must specify a volume type");
            name.required().is(dns_label).fail_if(valid.contains_key(name.str()), Problem::Duplicate, "");
        });
        valid.extend(passes.then_some((name.str(), volume.value)));
    }
    valid
}

pub(crate) fn host_path(source: Check) {
    source.at("path").required().is(no_backsteps).then(|_| {
        source.at("type").one_of(&[
            "",
            "BlockDevice",
            "CharDevice",
            "Directory",
            "DirectoryOrCreate",
            "File",
            "FileOrCreate",
            "Socket",
        ]);
    });
}

fn csi(source: Check) {
    source.at("driver").driver();
    source
        .at("nodePublishSecretRef")
        .then(|secret| _ = secret.at("name").required().shown_at(source.at("name")).is(dns_subdomain));
}

fn ephemeral(source: Check) {
    source.at("volumeClaimTemplate").required().then(|template| {
        meta::template(template.at("metadata"));
        claim::check_spec(template.at("spec"));
    });
}

fn mode(mode: Check) {
    mode.invalid_if(
        !(0..=0o777).contains(&mode.number()),
        "must be a number between 0 and 0777 (octal), both inclusive",
    );
}

/// The path of a file in a volume. Names that start with `..` are kept for swapping its contents.
fn file_path(path: &str) -> Result<(), &'static str> {
    descending_path(path)?;
    ensure(!path.starts_with(".."), "must not start with '..'")
}

fn file(item: Check) {
    item.at("path").required().is(file_path);
    mode(item.at("mode"));
}

/// A volume of the keys of a ConfigMap or a Secret.
fn keyed(source: Check) {
    mode(source.at("defaultMode"));
    source.at("items").each(|item| file(item.require(&["key"])));
}

fn downward(source: Check) {
    mode(source.at("defaultMode"));
    for item in source.at("items").items().map(|item| item.shown_at(source)) {
        file(item);
        if item.has("fieldRef") {
            field_reference(item.at("fieldRef"), FILE_FIELDS);
            item.invalid_if(item.has("resourceFieldRef"), "fieldRef and resourceFieldRef exclude each other");
        } else if !item.has("resourceFieldRef") {
            item.required_if(true, "one of fieldRef and resourceFieldRef is required");
        } else if item.at("resourceFieldRef.containerName").required().is_set() {
            resource_reference(item.at("resourceFieldRef"));
        }
    }
}

fn projected(volume: Check) {
    mode(volume.at("defaultMode"));
    let mut paths = BTreeSet::new();
    for source in volume.at("sources").items() {
        source.forbidden_if(source.len() > 1, "may not specify more than 1 volume type per source");
        source.at("secret").then(|secret| keyed(secret.require(&["name"])));
        source.at("configMap").then(|map| keyed(map.require(&["name"])));
        source.at("downwardAPI").then(downward);
        source.at("serviceAccountToken").then(|token| {
            token.at("expirationSeconds").within(600..=1 << 32);
            token.shown_at(volume).at("path").required().is(file_path);
        });
        for item in
            ["secret.items", "configMap.items", "downwardAPI.items"].iter().flat_map(|list| source.value.list(list))
        {
            volume.invalid_if(item["path"] != "" && !paths.insert(item.text("path")), "two sources have the same path");
        }
    }
}

/// A reference to one of the pod's `allowed` fields, or to one of its labels or annotations.
pub(super) fn field_reference(reference: Check, allowed: &[&str]) {
    let path = reference.at("fieldPath").required();
    if !path.is_set() {
        return;
    }
    let is_pod_field = FILE_FIELDS.contains(&path.str())
        || ["spec.nodeName", "spec.host", "spec.restartPolicy", "spec.serviceAccountName", "spec.schedulerName"]
            .contains(&path.str())
        || ["status.phase", "status.hostIP", "status.hostIPs", "status.podIP", "status.podIPs"].contains(&path.str());
    match path.str().strip_suffix("']").and_then(|rest| rest.split_once("['")) {
        _ if reference["apiVersion"] != "v1" => path.invalid("the only apiVersion of a pod is v1"),
        Some(("metadata.labels", key)) => reference.holds(key, qualified_name),
        Some(("metadata.annotations", key)) => reference.holds(&key.to_lowercase(), qualified_name),
        _ if is_pod_field => path.when(path.str() != "spec.host" || allowed == FILE_FIELDS).one_of(allowed),
        _ => path.invalid("not a field that the downward API knows"),
    };
}

pub(super) fn resource_reference(reference: Check) {
    let (resource, divisor) = (reference.at("resource").required(), reference.at("divisor"));
    let name = ["limits.", "requests."].iter().find_map(|side| resource.str().strip_prefix(side)).unwrap_or("");
    let divisors: &[&str] = match name {
        "cpu" => &["1m", "1"],
        _ if ["memory", "ephemeral-storage"].contains(&name) || compute::is_huge_pages(name) => {
            &["1", "1k", "1M", "1G", "1T", "1P", "1E", "1Ki", "1Mi", "1Gi", "1Ti", "1Pi", "1Ei"]
        }
        _ => {
            resource.one_of(&[
                "limits.cpu",
                "limits.ephemeral-storage",
                "limits.memory",
                "requests.cpu",
                "requests.ephemeral-storage",
                "requests.memory",
            ]);
            return;
        }
    };
    divisor.when(divisor.str() != "0").among(divisors);
}
