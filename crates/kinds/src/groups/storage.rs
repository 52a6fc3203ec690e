//! The `storage.k8s.io` group.

use std::collections::{BTreeMap, BTreeSet};

use coracle_api::storage::DEFAULT_CLASS;
use serde_json::{Value, json};

use super::core::volume;
use crate::{
    Problem,
    check::Check,
    kind::{Habit, Kind, STATUS},
    meta,
    syntax::{dns_subdomain, qualified_name},
    table::{AGE, Cell::*, NAME, NONE, column, join, or},
    value::{Edit, Read},
};

pub(super) const V1: &[Kind] = &[DRIVER, NODE, CAPACITY, CLASS, ATTACHMENT, ATTRIBUTES];

const VERSIONED: &[Habit] = &[Habit::RequiresVersionOnUpdate, Habit::ReturnsDeletedObject];

const DRIVER: Kind = Kind {
    default: |driver| {
        driver.fill("spec.attachRequired", true);
        for flag in ["spec.podInfoOnMount", "spec.storageCapacity", "spec.requiresRepublish", "spec.seLinuxMount"] {
            driver.fill(flag, false);
        }
        driver.fill("spec.fsGroupPolicy", "ReadWriteOnceWithFSType");
        driver.fill("spec.volumeLifecycleModes", json!(["Persistent"]));
    },
    disabled: &["spec.nodeAllocatableUpdatePeriodSeconds"],
    validate: driver,
    columns: &[
        NAME,
        column("AttachRequired", Flag("spec.attachRequired"), "Whether volumes are attached before they are mounted.")
            .boolean(),
        column("PodInfoOnMount", Flag("spec.podInfoOnMount"), "Whether it is told which pod a mount is for.").boolean(),
        column("StorageCapacity", Flag("spec.storageCapacity"), "Whether it reports its free space.").boolean(),
        column("TokenRequests", With(audiences), "The audiences of the tokens that it is given."),
        column("RequiresRepublish", Flag("spec.requiresRepublish"), "Whether mounts are repeated from time to time.")
            .boolean(),
        column(
            "Modes",
            With(|driver| or(join(driver.texts("spec.volumeLifecycleModes")), NONE)),
            "The sorts of volume that it offers.",
        ),
        AGE,
    ],
    generation: &["spec"],
    habits: &[Habit::RequiresVersionOnUpdate, Habit::ReturnsDeletedObject, Habit::StartsWithoutGeneration],
    ..Kind::cluster_wide("CSIDriver", "csidrivers")
};

const NODE: Kind = Kind {
    validate: node,
    columns: &[NAME, column("Drivers", Count("spec.drivers"), "How many drivers the node has.").integer(), AGE],
    habits: VERSIONED,
    ..Kind::cluster_wide("CSINode", "csinodes")
};

const CAPACITY: Kind = Kind {
    validate: |capacity| {
        capacity.at("nodeTopology").immutable().then(meta::selector);
        capacity.at("storageClassName").immutable().is(dns_subdomain);
        capacity.at("capacity").amount_not_negative();
    },
    habits: &[Habit::RequiresVersionOnUpdate],
    ..Kind::namespaced("CSIStorageCapacity", "csistoragecapacities")
};

const CLASS: Kind = Kind {
    short_names: &["sc"],
    default: |class| {
        class.fill("reclaimPolicy", "Delete");
        class.fill("volumeBindingMode", "Immediate");
    },
    validate: class,
    columns: &[
        column("Name", With(class_name), "The object's name, and whether it is the default class.").format("name"),
        column("Provisioner", Text("provisioner"), "Who makes its volumes."),
        column("ReclaimPolicy", Text("reclaimPolicy"), "What becomes of a volume when its claim is deleted."),
        column("VolumeBindingMode", Text("volumeBindingMode"), "When a claim gets its volume."),
        column("AllowVolumeExpansion", Flag("allowVolumeExpansion"), "Whether its volumes can grow."),
        AGE,
    ],
    habits: &[Habit::ReturnsDeletedObject],
    ..Kind::cluster_wide("StorageClass", "storageclasses")
};

const ATTACHMENT: Kind = Kind {
    subresources: STATUS,
    default: |attachment| attachment.each("spec.source.inlineVolumeSpec", &mut volume::default_source),
    disabled: &["status.attachError.errorCode", "status.detachError.errorCode"],
    validate: attachment,
    validate_status: |attachment| {
        for error in ["status.attachError", "status.detachError"].map(|path| attachment.at(path)) {
            error.at("message").max_bytes(1024);
        }
    },
    columns: &[
        NAME,
        column("Attacher", Text("spec.attacher"), "The driver that attaches.").format("name"),
        column("PV", Text("spec.source.persistentVolumeName"), "The volume."),
        column("Node", Text("spec.nodeName"), "The node."),
        column("Attached", Flag("status.attached"), "Whether it is done.").boolean(),
        AGE,
    ],
    habits: VERSIONED,
    ..Kind::cluster_wide("VolumeAttachment", "volumeattachments")
};

const ATTRIBUTES: Kind = Kind {
    short_names: &["vac"],
    validate: |class| {
        provisioner(class.at("driverName"));
        parameters(class.at("parameters"));
        class.at("parameters").required().no_effect();
    },
    columns: &[NAME, column("DriverName", Text("driverName"), "The driver that it is for."), AGE],
    habits: &[Habit::ReturnsDeletedObject],
    ..Kind::cluster_wide("VolumeAttributesClass", "volumeattributesclasses")
};

fn driver(driver: Check) {
    let spec = driver.at("spec");
    spec.at_as("attachRequired", "attachedRequired").immutable();
    spec.at("fsGroupPolicy").one_of(&["File", "None", "ReadWriteOnceWithFSType"]);

    spec.at("volumeLifecycleModes")
        .immutable()
        .unindexed()
        .for_each(|mode| _ = mode.one_of(&["Persistent", "Ephemeral"]));
    let mut audiences = BTreeSet::new();
    for token in spec.at("tokenRequests").items() {
        token.at("audience").unique(&mut audiences);
        token.at("expirationSeconds").within(600..=1 << 32);
    }
}

fn node(node: Check) {
    let drivers = node.at("spec.drivers");
    for driver in drivers.distinct("name").items() {
        driver.at("name").driver();
        let id = driver.at("nodeID").required();
        id.invalid_if(id.str().len() > 256, "must be 256 characters or less");
        driver.at("allocatable.count").at_least(0);
        let mut seen = BTreeSet::new();
        for key in driver.at("topologyKeys").items() {
            key.shown_at(driver).unique(&mut seen).is(qualified_name).required();
        }
    }
    let before: BTreeMap<_, _> = drivers.old.list("").iter().map(|driver| (driver.text("name"), driver)).collect();
    let is_changed =
        drivers.items().any(|driver| before.get(driver.text("name")).is_some_and(|old| *old != driver.value));
    drivers.invalid_if(is_changed, "field is immutable");
}

fn provisioner(name: Check) {
    name.frozen().required().is(|name| qualified_name(&name.to_lowercase()));
}

fn parameters(map: Check) {
    let size: usize = map.frozen().entries().map(|(key, value)| key.len() + value.str().len()).sum();
    map.fail_if(
        map.len() > 512 || size > 256 << 10,
        Problem::TooLong,
        "may not have more than 512 entries or 262144 bytes",
    );
    map.invalid_if(map.get("").is_some(), "no key may be empty");
}

fn class(class: Check) {
    provisioner(class.at("provisioner"));
    parameters(class.at("parameters"));
    class.at("parameters").when(class.value.text("provisioner") == "coracle.dev/local").no_effect();
    class.at("reclaimPolicy").frozen().optional().one_of(&["Delete", "Retain"]);
    class.at("volumeBindingMode").immutable().one_of(&["Immediate", "WaitForFirstConsumer"]);
    // An empty term counts as a repetition upstream.
    let mut terms = BTreeSet::from([BTreeMap::new()]);
    for term in class.at("allowedTopologies").items() {
        let expressions = term.at("matchLabelExpressions").distinct("key");
        for expression in expressions.items() {
            expression.at("key").is(qualified_name);
            expression.at("values").required().distinct("");
        }
        let meaning =
            expressions.value.list("").iter().map(|e| (e.text("key"), e.texts("values").collect::<BTreeSet<_>>()));
        expressions.fail_if(!terms.insert(meaning.collect::<BTreeMap<_, _>>()), Problem::Duplicate, "");
    }
}

fn attachment(attachment: Check) {
    let spec = attachment.at("spec").immutable();
    if spec.is_update() {
        spec.at("attacher").required()
    } else {
        spec.at("attacher").driver()
    };
    spec.at("nodeName").is(dns_subdomain);
    let source = spec.at("source");
    source.required_if(source.is_blank(), "must specify inlineVolumeSpec or persistentVolumeName");
    source.forbidden_if(source.len() > 1, "may not specify both inlineVolumeSpec and persistentVolumeName");
    source.at("persistentVolumeName").then(|name| _ = name.required().is(dns_subdomain));
    source.at("inlineVolumeSpec").when(source.len() == 1).then(|inline| {
        volume::source(inline.require(&["csi"]));
        for field in ["claimRef", "capacity", "nodeAffinity", "storageClassName", "volumeAttributesClassName"] {
            inline.at(field).forbidden("may not be specified for an inline volume");
        }
        for (field, only) in [("persistentVolumeReclaimPolicy", "Retain"), ("volumeMode", "Filesystem")] {
            inline.at(field).when(inline[field] != only).forbidden(&format!("may only be {only} for an inline volume"));
        }
    });
}

fn audiences(driver: &Value) -> String {
    let audiences = driver.list("spec.tokenRequests").iter().map(|token| token.text("audience"));
    if driver.has("spec.tokenRequests") { join(audiences) } else { "<unset>".to_owned() }
}

fn class_name(class: &Value) -> String {
    let is_default = DEFAULT_CLASS.iter().any(|name| class.at("metadata.annotations")[name] == "true");
    format!("{}{}", class.text("metadata.name"), if is_default { " (default)" } else { "" })
}
