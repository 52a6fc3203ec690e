//! Where a pod's claims let it run, and what must be written to bind those that waited for it.

mod limits;
mod reach;
mod storage;

use std::sync::Arc;

use coracle_api::placement::Host;
use coracle_api::storage::{self as rules, SELECTED_NODE};
use coracle_client::{Key, ResourceExt};
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use k8s_openapi::api::storage::v1::StorageClass;

pub use self::storage::{Reservation, Storage};
use crate::cluster::{Cluster, NodeInfo, PodInfo};
use crate::filters::{Objection, Verdict, unless};

/// One pod's claims.
#[derive(Default)]
pub struct Claims {
    keys: Vec<Key>,
    /// Those that only one pod may use.
    exclusive: Vec<Key>,
    /// The volume of each bound claim; `None` if it does not exist.
    bound: Vec<Option<Arc<PersistentVolume>>>,
    /// The smallest first.
    open: Vec<Open>,
}

/// A claim that waits for its first consumer.
struct Open {
    claim: Arc<PersistentVolumeClaim>,
    class: Arc<StorageClass>,
    /// The best first.
    candidates: Vec<Arc<PersistentVolume>>,
    /// Whether its one candidate is reserved for it.
    is_awaited: bool,
}

/// How far the claims of a pod that has its node have come.
pub enum Progress {
    Bound,
    Binding,
    Failed(String),
}

impl Claims {
    /// Fails with what keeps the pod off every node.
    pub fn new(pod: &PodInfo, storage: &Storage) -> Result<Self, String> {
        let mut claims = Self { keys: pod.claims.clone(), ..Self::default() };
        for key in &pod.claims {
            let claim = usable(pod, key, storage)?;
            if rules::claim_modes(claim).iter().any(|mode| mode == "ReadWriteOncePod") {
                claims.exclusive.push(key.clone());
            }
            if let Some(name) = rules::bound_volume(claim) {
                claims.bound.push(storage.volumes.named(name).cloned());
                continue;
            }
            let class = (storage.class_of(claim))
                .filter(|class| rules::waits_for_consumer(class) && rules::volume_name(claim).is_none())
                .ok_or("pod has unbound immediate PersistentVolumeClaims")?;
            let awaiting = storage.volumes.group(&key.to_string()).find(|volume| rules::awaits(volume, claim));
            let candidates = match awaiting {
                Some(volume) => vec![volume.clone()],
                None if rules::selected_node(claim).is_some() => Vec::new(),
                None => rules::candidates(claim, storage.volumes.group(&class.name_any())),
            };
            let is_awaited = awaiting.is_some();
            claims.open.push(Open { claim: claim.clone(), class: class.clone(), candidates, is_awaited });
        }
        claims.open.sort_by_key(|open| rules::requested(&open.claim));
        Ok(claims)
    }

    pub fn check(&self, cluster: &Cluster, node: &NodeInfo) -> Verdict {
        if self.keys.is_empty() {
            return Ok(());
        }
        unless(self.exclusive.iter().any(|claim| cluster.is_in_use(claim)), Objection::ClaimInUse)?;
        limits::check(&self.keys, &cluster.storage, node)?;
        for volume in &self.bound {
            let volume = volume.as_ref().ok_or(Objection::VolumeMissing)?;
            unless(!reach::by_affinity(volume, node.host()), Objection::VolumeAffinity)?;
        }
        self.choose(&cluster.storage, node.host())?;
        unless(!self.bound.iter().flatten().all(|volume| reach::by_zone(volume, node.host())), Objection::VolumeZone)
    }

    /// For each open claim a volume of its own, or `None` if one is to be made.
    fn choose(&self, storage: &Storage, host: Host) -> Result<Vec<Option<&Arc<PersistentVolume>>>, Objection> {
        let mut chosen = Vec::new();
        for Open { claim, class, candidates, is_awaited } in &self.open {
            let is_taken = |volume| chosen.iter().flatten().any(|&other| Arc::ptr_eq(other, volume));
            let volume = candidates.iter().find(|&volume| reach::by_affinity(volume, host) && !is_taken(volume));
            match (volume, rules::selected_node(claim)) {
                (Some(_), _) => {}
                // The space that it needs may be what its own volume has just taken, so that is not asked again.
                (None, Some(selected)) => unless(*is_awaited || selected != host.name, Objection::NoVolume)?,
                (None, None) if *is_awaited => return Err(Objection::NoVolume),
                (None, None) => reach::by_provisioning(claim, class, storage, host)?,
            }
            chosen.push(volume);
        }
        Ok(chosen)
    }

    /// What is yet to be written for a node that passed [`check`](Self::check); `None` if all claims are bound.
    pub fn reservations(&self, cluster: &Cluster, node: &NodeInfo) -> Option<Vec<Reservation>> {
        let chosen = self.choose(&cluster.storage, node.host()).ok().filter(|chosen| !chosen.is_empty())?;
        let reservation = |(Open { claim, .. }, volume): (&Open, Option<&Arc<PersistentVolume>>)| match volume {
            Some(volume) => rules::reserve(volume, claim).map(|volume| Reservation::Volume(Arc::new(volume))),
            None => rules::selected_node(claim).is_none().then(|| {
                let mut claim = PersistentVolumeClaim::clone(claim);
                claim.annotations_mut().insert(SELECTED_NODE.into(), node.name.clone());
                Reservation::Claim(Arc::new(claim))
            }),
        };
        Some(self.open.iter().zip(chosen).filter_map(reservation).collect())
    }
}

fn usable<'a>(pod: &PodInfo, key: &Key, storage: &'a Storage) -> Result<&'a Arc<PersistentVolumeClaim>, String> {
    let name = key.name();
    let mut ephemeral = rules::pod_volumes(&pod.pod).iter().filter(|volume| volume.ephemeral.is_some());
    let is_ephemeral = ephemeral.any(|volume| rules::claim_name(&pod.pod, volume).as_deref() == Some(name));
    let claim = storage.claims.get(key).ok_or_else(|| match is_ephemeral {
        true => format!("waiting for ephemeral volume controller to create the persistentvolumeclaim {name:?}"),
        false => format!("persistentvolumeclaim {name:?} not found"),
    })?;
    if claim.status.as_ref().is_some_and(|status| status.phase.as_deref() == Some("Lost")) {
        let volume = rules::volume_name(claim).unwrap_or_default();
        return Err(format!("persistentvolumeclaim {name:?} bound to non-existent persistentvolume {volume:?}"));
    }
    if claim.metadata.deletion_timestamp.is_some() {
        return Err(format!("persistentvolumeclaim {name:?} is being deleted"));
    }
    is_ephemeral.then(|| rules::foreign_claim(&pod.pod, claim)).flatten().map_or(Ok(claim), Err)
}

pub fn progress(pod: &PodInfo, storage: &Storage, node: &NodeInfo) -> Progress {
    let claims = match Claims::new(pod, storage) {
        Ok(_) if !node.exists => return Progress::Failed(format!("node {:?} not found", node.name)),
        Ok(claims) => claims,
        Err(why) => return Progress::Failed(why),
    };
    // A provisioner that cannot serve the node says so by taking the annotation away.
    let is_dropped = |open: &&Open| !open.is_awaited && rules::selected_node(&open.claim) != Some(&node.name);
    if let Some(open) = claims.open.iter().find(is_dropped) {
        return Progress::Failed(format!("provisioning failed for PVC {:?}", open.claim.name_any()));
    }
    if let Some(volume) = claims.bound.iter().flatten().find(|volume| !reach::by_affinity(volume, node.host())) {
        return Progress::Failed(format!(
            "pv {:?} node affinity doesn't match node {:?}",
            volume.name_any(),
            node.name
        ));
    }
    if claims.open.is_empty() && claims.bound.iter().all(Option::is_some) { Progress::Bound } else { Progress::Binding }
}
