//! PersistentVolumeClaims.

use coracle_api::storage;
use serde_json::{Value, json};

use crate::{
    Write,
    check::Check,
    kind::{Habit, Kind, STATUS},
    meta,
    pod::warnings::fractional_bytes,
    syntax::{dns_label, dns_subdomain, qualified_name},
    table::{AGE, Cell::*, NAME, UNSET, column, join, or},
    value::{Edit, Read},
};

const ACCESS_MODES: [(&str, &str); 4] =
    [("ReadWriteOnce", "RWO"), ("ReadOnlyMany", "ROX"), ("ReadWriteMany", "RWX"), ("ReadWriteOncePod", "RWOP")];
pub(super) const VOLUME_MODES: &[&str] = &["Block", "Filesystem"];

pub(super) const CLAIM: Kind = Kind {
    short_names: &["pvc"],
    subresources: STATUS,
    default,
    prepare,
    validate,
    validate_status,
    columns: &[
        NAME,
        column("Status", With(phase), "Whether it is bound."),
        column("Volume", Text("spec.volumeName"), "The volume that it is bound to."),
        column(
            "Capacity",
            With(|claim| if_bound(claim, or(claim.text("status.capacity.storage"), "0"))),
            "The size of that volume.",
        ),
        column(
            "Access Modes",
            With(|claim| if_bound(claim, short_modes(claim.at("status")))),
            "How that volume can be mounted.",
        ),
        column("StorageClass", With(class), "Its storage class."),
        column("VolumeAttributesClass", Or("spec.volumeAttributesClassName", UNSET), "Its class of attributes."),
        AGE,
        column("VolumeMode", Or("spec.volumeMode", UNSET), "Whether it is a file system or a block device.").wide(),
    ],
    habits: &[Habit::ReturnsDeletedObject],
    ..Kind::namespaced("PersistentVolumeClaim", "persistentvolumeclaims")
};

pub(crate) fn default(claim: &mut Value) {
    claim.each("spec", &mut default_spec);
    claim.fill("status.phase", "Pending");
    claim.round_amounts("status.capacity");
    claim.round_amounts("status.allocatedResources");
}

pub(crate) fn default_spec(spec: &mut Value) {
    spec.fill("volumeMode", "Filesystem");
    spec.round_amounts("resources.limits");
    spec.round_amounts("resources.requests");
}

/// Makes `dataSource` and `dataSourceRef`, which is its successor, say the same.
fn prepare(claim: &mut Value, write: &Write) {
    if write.old.is_none() {
        claim["status"] = json!({"phase": "Pending"});
    }
    claim.each("spec", &mut |spec| {
        if spec.has("dataSourceRef.namespace") {
            spec.remove("dataSourceRef");
        }
        let sort = (spec.text("dataSource.apiGroup"), spec.text("dataSource.kind"));
        if !spec.has("dataSourceRef")
            && ![("", "PersistentVolumeClaim"), ("snapshot.storage.k8s.io", "VolumeSnapshot")].contains(&sort)
        {
            spec.remove("dataSource");
        }
        spec.fill("dataSourceRef", spec.at("dataSource").clone());
        spec.fill("dataSource", spec.at("dataSourceRef").clone());
    });
}

pub(super) fn access_modes(list: Check) {
    list.required().unindexed().for_each(|mode| _ = mode.one_of(&ACCESS_MODES.map(|(mode, _)| mode)));
    let has = |wanted| list.texts("").any(|mode| mode == wanted);
    let is_mixed = has("ReadWriteOncePod") && ACCESS_MODES[..3].iter().any(|(mode, _)| has(mode));
    list.forbidden_if(is_mixed, "may not use ReadWriteOncePod with other access modes");
}

pub(crate) fn check_spec(spec: Check) {
    access_modes(spec.at("accessModes"));
    meta::selector(spec.at("selector"));
    let storage = spec.at("resources.requests").key("storage");
    storage.shown_at(spec.at("resources").key("storage")).required().amount_positive();
    fractional_bytes(storage);
    spec.at("storageClassName").optional().is(dns_subdomain);
    spec.at("volumeAttributesClassName").optional().is(dns_subdomain);
    spec.at("volumeMode").one_of(VOLUME_MODES);
    let [old, new] = ["dataSource", "dataSourceRef"].map(|source| {
        spec.at(source).then(|source| {
            source.require(&["name", "kind"]).at("apiGroup").optional().is(dns_subdomain);
            source.at("namespace").optional().is(dns_label);
            let is_foreign = source.text("apiGroup").is_empty() && source["kind"] != "PersistentVolumeClaim";
            source.invalid_if(is_foreign, "must be a PersistentVolumeClaim when it has no apiGroup");
        })
    });
    let differs =
        ["apiGroup", "kind", "name"].iter().any(|field| old[field] != new[field]) || !new.text("namespace").is_empty();
    spec.invalid_if(old.is_set() && new.is_set() && differs, "dataSource and dataSourceRef must match");
}

fn validate(claim: Check) {
    let spec = claim.at("spec");
    check_spec(spec);
    let annotation = claim.at("metadata.annotations").key(storage::CLASS).warn("is deprecated; use `storageClassName`");
    if !claim.is_update() {
        return;
    }
    // What may change is put back as it was, and the rest compared.
    let (mut rest, is_bound) = (spec.value.clone(), claim.text("status.phase") == "Bound");
    let adopts_class =
        !spec.old.has("storageClassName") && (annotation.old.is_null() || *annotation.old == spec["storageClassName"]);
    for (field, may_change) in [
        ("volumeName", !spec.old.has("volumeName")),
        ("storageClassName", adopts_class),
        ("resources.requests.storage", is_bound && spec.has("resources.requests")),
        ("volumeAttributesClassName", is_bound),
    ] {
        if may_change {
            rest.copy(field, spec.old);
        }
    }
    spec.forbidden_if(
        rest != *spec.old,
        "spec is immutable after creation except resources.requests and volumeAttributesClassName for bound claims",
    );
    spec.at("volumeMode").shown_at(claim.at("volumeMode")).immutable();
    let storage = spec.at("resources.requests.storage");
    let shrinks = storage.quantity("") < storage.old.quantity("")
        && storage.quantity("") <= claim.quantity("status.capacity.storage");
    storage.forbidden_if(shrinks, "field can not be less than status.capacity");
    let attributes = spec.at("volumeAttributesClassName");
    let is_withdrawn =
        attributes.is_empty() && attributes.is_changed() && claim.has("status.currentVolumeAttributesClassName");
    attributes.forbidden_if(is_withdrawn, "cannot be removed once it has been applied");
}

fn validate_status(claim: Check) {
    const RESIZING: &[&str] = &[
        "ControllerResizeInProgress",
        "ControllerResizeInfeasible",
        "NodeResizeInProgress",
        "NodeResizeInfeasible",
        "NodeResizePending",
    ];
    for list in ["status.capacity", "status.allocatedResources"] {
        claim.at(list).entries().for_each(|(_, amount)| _ = amount.amount_not_negative());
    }
    let statuses = claim.at("status.allocatedResourceStatuses");
    statuses
        .entries()
        .for_each(|(name, status)| _ = status.shown_at(statuses).holds(name, qualified_name).one_of(RESIZING));
}

pub(super) fn phase(object: &Value) -> String {
    if object.has("metadata.deletionTimestamp") { "Terminating" } else { object.text("status.phase") }.to_owned()
}

pub(super) fn class(object: &Value) -> String {
    object.at("metadata.annotations")[storage::CLASS]
        .as_str()
        .unwrap_or(object.text("spec.storageClassName"))
        .to_owned()
}

pub(super) fn short_modes(holder: &Value) -> String {
    join(
        ACCESS_MODES
            .iter()
            .filter(|(mode, _)| holder.texts("accessModes").any(|given| given == *mode))
            .map(|(_, short)| *short),
    )
}

fn if_bound(claim: &Value, text: String) -> String {
    if claim.has("spec.volumeName") { text } else { String::new() }
}
