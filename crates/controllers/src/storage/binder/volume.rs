//! The next step for one volume, other than binding it: making it available, or releasing it.

use coracle_api::storage::{self, BOUND_BY_CONTROLLER, PROVISIONED_BY};
use coracle_client::{GroupVersionResource, ResourceExt};
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};

use super::claim_of;
use crate::engine::{Action, Expectation, Note, Operation, Plan, Target};
use crate::object::Meta;

/// `claim` is whichever has the name that the volume points to.
pub fn plan(volume: &PersistentVolume, claim: Option<&PersistentVolumeClaim>) -> Plan {
    let Some((key, uid)) = claim_of(volume).zip(storage::claim_ref(volume).and_then(|it| it.uid.clone())) else {
        return Plan::of(enter(volume, "Available", None));
    };
    let Some(claim) = claim.filter(|claim| claim.id() == uid) else {
        // Releasing may destroy data, and the cache may simply not have seen the claim yet.
        let claim = Target { resource: GroupVersionResource::of::<PersistentVolumeClaim>(), key, uid };
        let Some(release) = release(volume) else { return Plan::default() };
        return Plan::of([claim.to(Action::Expect(Expectation::Gone))]).then([release]);
    };
    match storage::volume_name(claim) {
        Some(own) if own == volume.name() => Plan::default(),
        None => {
            let fault = storage::mismatch(volume, claim).filter(|_| !storage::awaits(volume, claim));
            let message = |fault| format!("Cannot bind PersistentVolume {:?} to claim {key}: {fault}", volume.name());
            let notes = |it: String| [Note::new(volume, "VolumeMismatch", &it), Note::new(claim, "VolumeMismatch", it)];
            Plan { warnings: fault.map(message).into_iter().flat_map(notes).collect(), ..Plan::default() }
        }
        // The claim took another, and this one was made for nothing.
        Some(_) if volume.annotation(PROVISIONED_BY).is_some() && policy(volume) == "Delete" => {
            Plan::of(release(volume))
        }
        Some(_) => Plan::of([Operation::replace(&unbound(volume))]),
    }
}

fn policy(volume: &PersistentVolume) -> &str {
    volume.spec.as_ref().and_then(|spec| spec.persistent_volume_reclaim_policy.as_deref()).unwrap_or("Retain")
}

fn phase(volume: &PersistentVolume) -> Option<&str> {
    volume.status.as_ref()?.phase.as_deref()
}

/// The write that puts the volume in this phase, unless it is in it.
pub fn enter(volume: &PersistentVolume, new: &str, message: Option<&str>) -> Option<Operation> {
    (phase(volume) != Some(new)).then(|| {
        let mut volume = volume.clone();
        let status = volume.status.get_or_insert_default();
        (status.phase, status.message) = (Some(new.to_owned()), message.map(str::to_owned));
        Operation::replace_part("status", &volume)
    })
}

/// A released volume is its provisioner's to delete. It fails if its policy asks for what nobody will do.
fn release(volume: &PersistentVolume) -> Option<Operation> {
    if !matches!(phase(volume), Some("Released" | "Failed")) {
        return enter(volume, "Released", None);
    }
    let has_deleter = volume.annotation(PROVISIONED_BY).is_some_and(|name| !name.starts_with("kubernetes.io/"))
        || volume.spec.as_ref().is_some_and(|spec| spec.csi.is_some());
    let (reason, message) = match policy(volume) {
        _ if volume.is_deleting() => return None,
        "Recycle" => ("VolumeFailedRecycle", "No recycler plugin found for the volume!".to_owned()),
        "Delete" if !has_deleter => {
            let name = volume.name();
            let why =
                format!("error getting deleter volume plugin for volume {name:?}: no deletable volume plugin matched");
            ("VolumeFailedDelete", why)
        }
        _ => return None,
    };
    let fail = enter(volume, "Failed", Some(&message))?;
    Some(Operation { warn_on_success: Some(Note::new(volume, reason, message)), ..fail })
}

/// A user's reservation stays, for the next claim of that name.
fn unbound(volume: &PersistentVolume) -> PersistentVolume {
    let mut volume = volume.clone();
    let was_ours = volume.annotations_mut().remove(BOUND_BY_CONTROLLER).is_some();
    let reference = &mut volume.spec.get_or_insert_default().claim_ref;
    reference.take_if(|_| was_ours);
    reference.iter_mut().for_each(|reference| reference.uid = None);
    volume
}
