//! Which VolumeAttachments there should be, and what a node is told of them.

use std::collections::BTreeSet;
use std::sync::Arc;

use coracle_api::storage;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{AttachedVolume, Node, Pod};
use k8s_openapi::api::storage::v1::{VolumeAttachment, VolumeAttachmentSource, VolumeAttachmentSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::json;

use crate::engine::{Note, Operation, Plan};
use crate::object::{Meta, unless_empty};
use crate::pods;

/// A node without this attaches its volumes by itself.
pub const MANAGED: &str = "volumes.kubernetes.io/controller-managed-attach-detach";
/// How long a node that is not Ready may go on claiming to use a volume that no pod on it needs.
const LONGEST_UNMOUNT: SignedDuration = SignedDuration::from_mins(6);

/// A CSI volume.
pub struct Disk {
    pub name: String,
    pub driver: String,
    pub handle: String,
    pub is_shareable: bool,
    /// The pods that need it attached to their nodes.
    pub users: Vec<Arc<Pod>>,
}

impl Disk {
    fn unique_name(&self) -> String {
        storage::unique_name(&self.driver, &self.handle)
    }

    fn attachment_name(&self, node: &str) -> String {
        storage::attachment_name(&self.driver, &self.handle, node, coracle_tls::sha256)
    }

    fn users_on(&self, node: &str) -> impl Iterator<Item = &Arc<Pod>> {
        self.users.iter().filter(move |pod| pods::node(pod) == Some(node))
    }

    fn notes(&self, node: &str, reason: &'static str, message: &str) -> Vec<Note> {
        self.users_on(node).map(|pod| Note::new(&**pod, reason, message)).collect()
    }

    fn is_in_use_on(&self, node: &Node) -> bool {
        node.status.iter().flat_map(|status| status.volumes_in_use.iter().flatten()).any(|it| *it == self.unique_name())
    }

    fn attachment(&self, node: &str) -> VolumeAttachment {
        let source =
            VolumeAttachmentSource { persistent_volume_name: Some(self.name.clone()), inline_volume_spec: None };
        VolumeAttachment {
            metadata: ObjectMeta { name: Some(self.attachment_name(node)), ..ObjectMeta::default() },
            spec: VolumeAttachmentSpec { attacher: self.driver.clone(), node_name: node.to_owned(), source },
            status: None,
        }
    }
}

pub fn is_managed(node: &Node) -> bool {
    node.annotation(MANAGED).is_some()
}

fn listed(node: &Node) -> &[AttachedVolume] {
    node.status.as_ref().and_then(|status| status.volumes_attached.as_deref()).unwrap_or_default()
}

/// From when a volume that no pod on the node needs may be detached; `None` while that is up to the node.
fn free_from(disk: &Disk, node: &Node) -> Option<Timestamp> {
    if !disk.is_in_use_on(node) {
        return listed(node).iter().all(|volume| volume.name != disk.unique_name()).then_some(Timestamp::MIN);
    }
    if crate::node::is_out_of_service(node) {
        return Some(Timestamp::MIN);
    }
    let ready = crate::node::ready(node)?;
    let since = ready.last_transition_time.as_ref().filter(|_| ready.status != "True")?;
    since.0.checked_add(LONGEST_UNMOUNT).ok()
}

pub fn attachments(
    disk: &Disk,
    existing: &[Arc<VolumeAttachment>],
    node: impl Fn(&str) -> Option<Arc<Node>>,
    now: Timestamp,
) -> Plan {
    let mut wanted: BTreeSet<_> = disk.users.iter().filter_map(|pod| pods::node(pod)).collect();
    wanted.retain(|name| node(name).is_some_and(|node| is_managed(&node)));
    let (mut plan, mut writes, mut holders) = (Plan::default(), Vec::new(), 0);
    // An attachment of another name is somebody else's.
    for attachment in existing.iter().filter(|it| it.name() == disk.attachment_name(&it.spec.node_name)) {
        let name = attachment.spec.node_name.as_str();
        holders += 1;
        if wanted.remove(name) {
            if let Some(error) = attachment.status.as_ref().and_then(|it| it.attach_error.as_ref()?.message.as_ref()) {
                let message = format!("AttachVolume.Attach failed for volume {:?} : {error}", disk.name);
                plan.warnings.extend(disk.notes(name, "FailedAttachVolume", &message));
            }
        } else if !attachment.is_deleting() {
            match node(name).map_or(Some(Timestamp::MIN), |node| is_managed(&node).then(|| free_from(disk, &node))?) {
                Some(time) if time <= now => writes.push(Operation::delete(&**attachment)),
                later => plan.again_by(later),
            }
        }
    }
    for name in wanted {
        if holders > 0 && !disk.is_shareable {
            let why = "Volume is already exclusively attached to one node and can't be attached to another";
            let message = format!("Multi-Attach error for volume {:?} {why}", disk.name);
            plan.warnings.extend(disk.notes(name, "FailedAttachVolume", &message));
        } else {
            holders += 1;
            writes.push(Operation::create(&disk.attachment(name)));
        }
    }
    plan.then(writes)
}

pub fn node_status(node: &Node, attachments: &[(Disk, Arc<VolumeAttachment>)]) -> Plan {
    let (mut volumes, mut on_success) = (Vec::new(), Vec::new());
    for (disk, attachment) in attachments {
        let is_attached = attachment.status.as_ref().is_some_and(|status| status.attached) && !attachment.is_deleting();
        if is_attached && (disk.users_on(node.name()).next().is_some() || disk.is_in_use_on(node)) {
            let volume = AttachedVolume { name: disk.unique_name(), device_path: String::new() };
            if !listed(node).contains(&volume) {
                let message = format!("AttachVolume.Attach succeeded for volume {:?} ", disk.name);
                on_success.extend(disk.notes(node.name(), "SuccessfulAttachVolume", &message));
            }
            volumes.push(volume);
        }
    }
    Plan::of((volumes != listed(node)).then(|| {
        let patch = json!({"status": {"volumesAttached": unless_empty(volumes)}});
        Operation { on_success, ..Operation::patch_part("status", node, patch) }
    }))
}
