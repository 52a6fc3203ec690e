//! A PersistentVolumeClaim, and a PersistentVolume.

use coracle_api::storage::{self, NO_PROVISIONER, SELECTED_NODE};
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use serde_json::Value;

use super::{BREADTH, Case, pods};
use crate::fields::{Fields, happened, has_ended, typed};
use crate::finding::{Cause, Finding};
use crate::words;

const CLASS: &str = "StorageClass.storage.k8s.io";

pub fn judge(case: &Case, claim: &Value) -> Finding {
    let volume = claim.text("spec.volumeName");
    match claim.text("status.phase") {
        "Bound" => {
            let finding = Finding::of(claim, format!("bound to {volume}"));
            let (errors, others): (Vec<_>, Vec<_>) =
                claim.items("status.conditions").iter().partition(|it| it.text("type").ends_with("Error"));
            let finding = finding.noting(others.into_iter().map(|it| case.describe(claim, it)));
            let Some(error) = errors.first() else { return finding };
            let sentence = format!("The claim's volume cannot be changed: {}.", case.describe(claim, error));
            finding.because(Cause::broken("ResizeFailed", sentence, "Check the storage driver, or ask for less."))
        }
        "Lost" => {
            let sentence = format!("Claim {:?} has lost its volume {volume:?}.", claim.name());
            let advice = "Create that PersistentVolume again over the same data, or delete the claim and start anew.";
            Finding::of(claim, "lost").because(Cause::broken("VolumeLost", sentence, advice))
        }
        _ => pending(case, claim, Finding::of(claim, "pending, not bound")),
    }
}

/// The pods that mount the claim.
pub fn users<'a>(pods: &'a [Value], claim: &Value) -> Vec<&'a Value> {
    let mounts = |pod: &Value, volume: &Value| match volume.has("ephemeral") {
        true => format!("{}-{}", pod.name(), volume.text("name")) == claim.name(),
        false => volume.text("persistentVolumeClaim.claimName") == claim.name(),
    };
    pods.iter().filter(|pod| pod.items("spec.volumes").iter().any(|volume| mounts(pod, volume))).collect()
}

fn pending(case: &Case, claim: &Value, finding: Finding) -> Finding {
    let (wanted, who) = (typed::<PersistentVolumeClaim>(claim), format!("Claim {:?}", claim.name()));
    let binding = || case.waits(claim, claim.created(), "the controller to bind it to its volume");
    if let Some(name) = storage::volume_name(&wanted) {
        let volume = match case.need(&who, "PersistentVolume", "", name) {
            Ok(volume) => volume,
            Err(missing) => return finding.with([*missing]),
        };
        let Some(why) = unfit(volume, &wanted) else { return finding.because(binding()) };
        let sentence = format!("{who} names the volume {name:?}, which cannot serve it: {why}.");
        return finding.because(Cause::broken(
            "NoVolume",
            sentence,
            "Change the volume, or create the claim anew to fit it.",
        ));
    }

    let name = storage::claim_class(&wanted).unwrap_or_default();
    let class = (!name.is_empty()).then(|| case.need(&who, CLASS, "", name));
    let found = class.as_ref().and_then(|class| class.as_ref().ok()).copied().unwrap_or(&Value::Null);
    // A complaint from before the class was made is about its absence.
    let failure = || case.event(claim, &["ProvisioningFailed"]).filter(|it| happened(it) >= found.created());
    let failed = |event: &Value| {
        let sentence = format!("{who} cannot be provisioned: {}.", case.quote(claim, event.text("message")));
        Cause::broken("ProvisioningFailed", sentence, "Mend what this names, in the claim or its class.")
    };
    if let Some(Err(unread)) = &class
        && !unread.is_broken()
    {
        return Finding { cause: failure().map(failed), ..finding }.with([(**unread).clone()]);
    }
    let provisioner = found["provisioner"].as_str().filter(|it| *it != NO_PROVISIONER);
    let is_unplaced = found["volumeBindingMode"] == "WaitForFirstConsumer" && claim.annotation(SELECTED_NODE).is_none();
    if provisioner.is_none() {
        // Volumes that are made by hand need only share the class's name.
        let volumes = case.list("PersistentVolume", "").map(|all| &all.objects[..]);
        let of_class = volumes.iter().copied().flatten().filter(|it| it.text("spec.storageClassName") == name);
        let verdicts = Vec::from_iter(of_class.map(|volume| (volume, unfit(volume, &wanted))));
        let fits = verdicts.iter().any(|(_, why)| why.is_none());
        match class {
            _ if fits && !is_unplaced => return finding.because(binding()),
            _ if fits => {}
            Some(Err(missing)) if verdicts.is_empty() => {
                let classes = words::some(case.any(CLASS, "").iter().map(Fields::name));
                return finding.with([missing.noting([format!("the cluster's classes: {classes}")])]);
            }
            _ => {
                let event = || case.event(claim, &["FailedBinding"]);
                if let (Err(unseen), None) = (volumes, event()) {
                    return finding.because(unseen);
                }
                let unfit = verdicts.into_iter().map(|(it, why)| Finding::of(it, why.unwrap_or_default()));
                return finding.because(no_volume(&who, &wanted)).with(unfit.take(BREADTH));
            }
        }
    }
    if is_unplaced {
        let mut waiting = users(case.any("Pod", claim.namespace()), claim);
        waiting.retain(|pod| !has_ended(pod));
        if let Some(pod) = waiting.iter().find(|pod| pod.has("spec.nodeName")) {
            let sentence = format!(
                "{who} is bound only by the scheduler (WaitForFirstConsumer), which {} passes by with its nodeName.",
                pod.title()
            );
            let advice = "Give the pod a nodeSelector for kubernetes.io/hostname in place of nodeName.";
            return finding.because(Cause::broken("SchedulerSkipped", sentence, advice));
        }
        if waiting.iter().any(|pod| case.is_above(pod)) {
            return finding;
        }
        let note = "its class binds it once a pod that uses it is scheduled (WaitForFirstConsumer)".to_owned();
        return finding.noting([note]).with(pods::judge(case, waiting));
    }

    let provisioner = provisioner.unwrap_or_default();
    let finding = finding.with([Finding::of(found, format!("provisioner {provisioner}"))]);
    if let Some(event) = failure() {
        return finding.because(failed(event));
    }
    let asked = case.event(claim, &["ExternalProvisioning"]).and_then(|event| event.time("firstTimestamp"));
    let is_at_work = case.event(claim, &["Provisioning"]).is_some();
    let is_overdue = case.since(asked.or(claim.created())) >= if is_at_work { super::PATIENCE } else { 20 };
    let sentence = format!("{who} has got no volume from {provisioner:?}, the provisioner of its class {name:?}.");
    let advice = "If that lasts, check that this provisioner is installed and runs, or use another class.";
    finding.because(Cause::broken("NoProvisioner", sentence, advice).once(is_overdue))
}

fn no_volume(who: &str, claim: &PersistentVolumeClaim) -> Cause {
    let (why, advice) = match storage::claim_class(claim) {
        None => ("it names no StorageClass, and got no default".into(), "Name a class, make one the default, or"),
        Some("") => ("its storageClassName is empty, so none is made for it".into(), "Name a class, or"),
        Some(name) => (format!("its class {name:?} makes none"), "Use another class, or"),
    };
    let (size, modes) = (storage::requested(claim), words::some(storage::claim_modes(claim)));
    let sentence = format!("{who} finds no free PersistentVolume with {size} and {modes}, and {why}.");
    Cause::broken("NoVolume", sentence, format!("{advice} create a PersistentVolume that fits."))
}

/// Why the volume cannot serve the claim.
fn unfit(volume: &Value, claim: &PersistentVolumeClaim) -> Option<String> {
    let (offered, holder) = (typed(volume), volume.at("spec.claimRef"));
    if !holder.is_null() && !storage::is_reserved_for(&offered, claim) {
        let phase = volume.text("status.phase");
        return Some(format!("it is {phase}, for the claim {}/{}", holder.text("namespace"), holder.text("name")));
    }
    if let Some(why) = storage::mismatch(&offered, claim) {
        return Some(format!(
            "{why} (it has {} and {})",
            storage::capacity(&offered),
            words::some(storage::volume_modes(&offered))
        ));
    }
    let is_passed_over = storage::is_available(&offered)
        && storage::volume_name(claim).is_none()
        && storage::candidates(claim, [&offered.into()]).is_empty();
    is_passed_over.then(|| "its labels do not match the claim's selector".into())
}

pub fn judge_volume(_: &Case, volume: &Value) -> Finding {
    let (phase, holder) = (volume.text("status.phase"), volume.text("spec.claimRef.name"));
    let finding = Finding::of(volume, phase.to_lowercase());
    let (reason, sentence) = match phase {
        "Failed" => (
            "ReclaimFailed",
            format!("The volume could not be reclaimed: {}.", words::quote(volume.text("status.message"))),
        ),
        "Released" => {
            ("Released", format!("The volume still names the deleted claim {holder:?}, so no other can bind it."))
        }
        _ => return finding,
    };
    finding.because(Cause::broken(
        reason,
        sentence,
        "Remove its spec.claimRef to use it again with its data, or delete it.",
    ))
}
