//! Volumes and claims: binding them, protecting those in use, and attaching them to nodes.
//!
//! Making and deleting a volume is a provisioner's work, and attaching it a CSI driver's. They are only told to.

mod attach;
mod attributes_class;
mod binder;
mod ephemeral;
mod protection;

use coracle_api::storage;
use coracle_client::{Index, Informer, Key};
use k8s_openapi::api::core::v1::{PersistentVolume, Pod};

use crate::engine::Engine;
use crate::object::Meta;

pub fn start(engine: &mut Engine) {
    binder::start(engine);
    protection::start(engine);
    attributes_class::start(engine);
    ephemeral::start(engine);
    attach::start(engine);
}

fn claim_of(volume: &PersistentVolume) -> Option<Key> {
    storage::claim_ref(volume).map(Key::from)
}

fn claims_of(pod: &Pod) -> impl Iterator<Item = Key> {
    let names = storage::pod_volumes(pod).iter().filter_map(|volume| storage::claim_name(pod, volume));
    names.map(|name| Key::new(pod.home(), &name))
}

/// Finds the pods that name a claim, by its key as text.
fn users(pods: &Informer<Pod>) -> Index<Pod> {
    pods.index("claim", |pod| claims_of(pod).map(|key| key.to_string()).collect())
}
