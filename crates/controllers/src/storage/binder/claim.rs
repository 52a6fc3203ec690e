//! The next step for one claim.

use std::cmp::Reverse;
use std::sync::Arc;

use coracle_api::storage::{self, BIND_COMPLETED, BOUND_BY_CONTROLLER};
use coracle_client::ResourceExt;
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim, Pod};
use k8s_openapi::api::storage::v1::StorageClass;

use super::{is_unscheduled, volume};
use crate::engine::{Note, Operation, Plan};
use crate::object::Meta;

pub struct Surroundings {
    /// The volume that the claim names.
    pub named: Option<Arc<PersistentVolume>>,
    /// Volumes that name the claim.
    pub reserved: Vec<Arc<PersistentVolume>>,
    /// Those of its class.
    pub available: Vec<Arc<PersistentVolume>>,
    pub classes: Vec<Arc<StorageClass>>,
    pub users: Vec<Arc<Pod>>,
}

pub fn plan(claim: &PersistentVolumeClaim, around: &Surroundings) -> Plan {
    let was_bound = claim.annotation(BIND_COMPLETED).is_some();
    let Some(volume) = &around.named else {
        return match (was_bound, storage::volume_name(claim)) {
            (true, _) => {
                lose(claim, "ClaimLost", "Bound claim has lost its PersistentVolume. Data on the volume is lost!")
            }
            (false, Some(_)) => Plan::default(),
            (false, None) => seek(claim, around),
        };
    };
    let (name, is_free) = (volume.name(), storage::claim_ref(volume).is_none());
    if storage::is_reserved_for(volume, claim) || (is_free && was_bound) {
        bind(claim, volume)
    } else if was_bound {
        lose(claim, "ClaimMisbound", "Two claims are bound to the same volume, this one is bound incorrectly")
    } else if !is_free {
        warn(claim, "FailedBinding", format!("volume {name:?} already bound to a different claim."))
    } else if let Some(fault) = storage::mismatch(volume, claim) {
        warn(claim, "VolumeMismatch", format!("Cannot bind to requested volume {name:?}: {fault}"))
    } else {
        bind(claim, volume)
    }
}

fn warn(claim: &PersistentVolumeClaim, reason: &'static str, message: String) -> Plan {
    Plan { warnings: vec![Note::new(claim, reason, message)], ..Plan::default() }
}

fn tell(claim: &PersistentVolumeClaim, reason: &'static str, message: impl Into<String>) -> Plan {
    Plan { notices: vec![Note::new(claim, reason, message)], ..Plan::default() }
}

/// For a claim that names no volume.
fn seek(claim: &PersistentVolumeClaim, around: &Surroundings) -> Plan {
    if let Some(volume) = around.reserved.iter().find(|volume| storage::awaits(volume, claim)) {
        return bind(claim, volume);
    }
    let class_name = storage::claim_class(claim);
    let class = around.classes.iter().find(|class| Some(class.name()) == class_name);
    let waits = class.is_some_and(|class| storage::waits_for_consumer(class));
    if claim.is_deleting() || (!waits && !storage::candidates(claim, &around.available).is_empty()) {
        return Plan::default();
    }
    if let (None, Some(default)) = (class_name, default_class(&around.classes)) {
        let mut classed = claim.clone();
        classed.spec.get_or_insert_default().storage_class_name = default.metadata.name.clone();
        return Plan::of([Operation::replace(&classed)]);
    }
    match (class, class_name.unwrap_or_default()) {
        (Some(_), _) if waits && storage::selected_node(claim).is_none() => await_consumer(claim, &around.users),
        (Some(class), _) => provision(claim, &class.provisioner),
        (None, "") => {
            tell(claim, "FailedBinding", "no persistent volumes available for this claim and no storage class is set")
        }
        (None, name) => warn(claim, "ProvisioningFailed", format!("storageclass.storage.k8s.io {name:?} not found")),
    }
}

/// Of several, the newest, and then the first by name.
fn default_class(classes: &[Arc<StorageClass>]) -> Option<&Arc<StorageClass>> {
    let defaults = classes.iter().filter(|class| storage::is_default(class));
    defaults.min_by_key(|class| (Reverse(class.created()), class.name()))
}

fn await_consumer(claim: &PersistentVolumeClaim, users: &[Arc<Pod>]) -> Plan {
    let names: Vec<_> = users.iter().filter(|pod| is_unscheduled(pod)).map(|pod| pod.name()).collect();
    match names[..] {
        [] => tell(claim, "WaitForFirstConsumer", "waiting for first consumer to be created before binding"),
        [name] => tell(claim, "WaitForPodScheduled", format!("waiting for pod {name} to be scheduled")),
        _ => tell(claim, "WaitForPodScheduled", format!("waiting for pods {} to be scheduled", names.join(","))),
    }
}

fn provision(claim: &PersistentVolumeClaim, provisioner: &str) -> Plan {
    if provisioner.starts_with("kubernetes.io/") {
        return warn(claim, "ProvisioningFailed", format!("no volume plugin matched name: {provisioner}"));
    }
    if storage::PROVISIONER.iter().all(|key| claim.annotation(key) == Some(provisioner)) {
        let message = format!(
            "Waiting for a volume to be created either by the external provisioner '{provisioner}' or manually by the \
             system administrator. If volume creation is delayed, please verify that the provisioner is running and \
             correctly registered."
        );
        return tell(claim, "ExternalProvisioning", message);
    }
    let mut addressed = claim.clone();
    addressed.annotations_mut().extend(storage::PROVISIONER.map(|key| (key.to_owned(), provisioner.to_owned())));
    Plan::of([Operation::replace(&addressed)])
}

fn bind(claim: &PersistentVolumeClaim, volume: &PersistentVolume) -> Plan {
    if let Some(reserved) = storage::reserve(volume, claim) {
        return Plan::of([Operation::replace(&reserved)]);
    }
    let plan = Plan::of(volume::enter(volume, "Bound", None));
    let mut bound = claim.clone();
    if storage::bound_volume(claim).is_none() {
        if bound.spec.get_or_insert_default().volume_name.replace(volume.name().to_owned()).is_none() {
            bound.annotations_mut().insert(BOUND_BY_CONTROLLER.into(), "yes".into());
        }
        bound.annotations_mut().insert(BIND_COMPLETED.into(), "yes".into());
        return plan.then([Operation::replace(&bound)]);
    }
    let (status, spec) = (bound.status.get_or_insert_default(), volume.spec.clone().unwrap_or_default());
    status.access_modes = spec.access_modes;
    // From then on these two are the resizer's, which changes them when the file system has followed.
    if status.phase.replace("Bound".into()).as_deref() != Some("Bound") {
        status.capacity = spec.capacity;
        status.current_volume_attributes_class_name = spec.volume_attributes_class_name;
    }
    plan.then((bound.status != claim.status).then(|| Operation::replace_part("status", &bound)))
}

fn lose(claim: &PersistentVolumeClaim, reason: &'static str, message: &str) -> Plan {
    let mut lost = claim.clone();
    let status = lost.status.get_or_insert_default();
    (status.phase, status.access_modes, status.capacity) = (Some("Lost".into()), None, None);
    let warn_on_success = Some(Note::new(claim, reason, message));
    Plan::of(
        (lost.status != claim.status)
            .then(|| Operation { warn_on_success, ..Operation::replace_part("status", &lost) }),
    )
}
