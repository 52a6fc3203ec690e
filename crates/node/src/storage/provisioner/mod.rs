//! Gives claims directories on this node, and removes them when their volumes are released.
//!
//! A directory is made only before its volume exists. One that goes missing later is a loss for a person to look into.

mod plan;

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use coracle_api::quantity::Quantity;
use coracle_api::storage;
use coracle_client::{
    Action, Clientset, Controller, DeleteOptions, EventRecorder, Informer, InformerFactory, Key, Patch, ResourceExt,
    reference,
};
use k8s_openapi::api::core::v1::{Node, PersistentVolume, PersistentVolumeClaim};
use k8s_openapi::api::storage::v1::StorageClass;
use serde_json::{from_value, json};
use tokio::task::JoinSet;

use self::plan::Fate;
use super::OwnNode;
use crate::BoxError;
use crate::disk::make_directory;
use crate::volume::remove_tree;

/// Whose rights the provisioner needs.
pub const PROVISIONER_USER: &str = "coracle:storage";
/// So that removing a large directory holds up no other.
const WORKERS: usize = 8;

struct Provisioner {
    client: Clientset,
    events: EventRecorder,
    node: OwnNode,
    classes: Informer<StorageClass>,
    volumes: Informer<PersistentVolume>,
    root: PathBuf,
}

pub fn volumes_directory(data_dir: &Path) -> PathBuf {
    data_dir.join("volumes")
}

/// Serves claims from directories in `data_dir`. Returns once our own class exists, or was refused. A task that ends has failed.
pub async fn provision(
    node: &str,
    data_dir: &Path,
    client: Clientset,
    informers: &InformerFactory,
) -> Result<JoinSet<()>, BoxError> {
    let (claims, classes, volumes) =
        (informers.informer::<PersistentVolumeClaim>(), informers.informer::<StorageClass>(), informers.informer());
    classes.wait_for_sync().await?;
    if classes.lister().get(&Key::new("", plan::CLASS)).is_none() {
        let class = from_value(plan::class(classes.lister().list("").iter().map(|class| &**class)))?;
        let created = client.typed::<StorageClass>("").create(&class).await;
        if let Some(error) = created.err().filter(|error| !error.is_already_exists()) {
            tracing::warn!("cannot create the StorageClass {}; the next start will try again: {error}", plan::CLASS);
        }
    }
    let (events, node) =
        (EventRecorder::new(&client, plan::NAME, Some(node)), OwnNode::new(node, informers.informer()));
    let root = volumes_directory(&std::path::absolute(data_dir)?);
    let own = Arc::new(Provisioner { client, events, node, classes, volumes, root });

    let of_claims = Controller::new(&claims).watches(&own.classes, unbound(&claims));
    let of_claims = of_claims.watches(&own.node.informer, unbound(&claims)).workers(WORKERS);
    let of_volumes = Controller::new(&own.volumes).workers(WORKERS);
    let mut tasks = JoinSet::new();
    tasks.spawn(async move {
        own.node.informer.wait_until(&own.node.key, |node| node.is_some()).await;
        own.volumes.wait_for_sync().await.ok();
        let (serving, reclaiming) =
            (of_claims.run(|claim| own.clone().serve(claim)), of_volumes.run(|volume| own.clone().reclaim(volume)));
        if let Err(error) = tokio::try_join!(biased; serving, reclaiming) {
            tracing::error!("the local provisioner cannot follow claims and volumes: {error}");
        }
    });
    Ok(tasks)
}

/// For any change that may have made a waiting claim ours to serve.
fn unbound<K>(claims: &Informer<PersistentVolumeClaim>) -> impl Fn(&K) -> Vec<Key> + use<K> {
    let claims = claims.lister().clone();
    move |_| claims.list("").iter().filter(|it| storage::volume_name(it).is_none()).map(|it| Key::of(&**it)).collect()
}

/// Any user of a container may write to it. Those of the host cannot get past `root`.
fn make_volume(root: &Path, directory: &Path) -> io::Result<()> {
    make_directory(directory, 0o700)?;
    fs::set_permissions(directory, Permissions::from_mode(0o777))?;
    // The volume that names it survives a power cut, and so must it.
    root.ancestors().take(2).try_for_each(|parent| File::open(parent)?.sync_all())
}

impl Provisioner {
    async fn serve(self: Arc<Self>, claim: Arc<PersistentVolumeClaim>) -> Result<Action, BoxError> {
        let class = storage::claim_class(&claim).and_then(|name| self.classes.lister().get(&Key::new("", name)));
        let Some(node) = self.node.get() else { return Ok(Action::Done) };
        if let Some(class) = class.filter(|class| plan::is_due(&claim, class, &node)) {
            let warn = |why: &dyn std::fmt::Display| {
                let message = format!("failed to provision volume with StorageClass {:?}: {why}", class.name_any());
                self.events.warning(&reference(&*claim), "ProvisioningFailed", message);
            };
            match plan::objection(&claim) {
                Some(why) => warn(&why),
                None => self.create(&claim, &class, &node).await.inspect_err(|error| warn(error))?,
            }
        }
        self.grow(&claim, &node).await.map(|()| Action::Done)
    }

    async fn create(&self, claim: &PersistentVolumeClaim, class: &StorageClass, node: &Node) -> Result<(), BoxError> {
        let (volumes, name) = (self.client.core_v1().persistent_volumes(), plan::volume_name(claim));
        if volumes.try_get(&name).await?.is_some() {
            return Ok(());
        }
        let (root, directory) = (self.root.clone(), plan::directory(claim, &self.root));
        let volume = from_value(plan::volume(claim, class, node, &directory))?;
        let path = directory.clone();
        let made = tokio::task::spawn_blocking(move || make_volume(&root, &path)).await?;
        made.map_err(|error| format!("cannot make {}: {error}", directory.display()))?;
        // Another node may have been faster.
        let give_up =
            |error: &coracle_client::Error| drop(error.is_already_exists().then(|| fs::remove_dir(&directory)));
        volumes.create(&volume).await.inspect_err(give_up)?;
        self.events.normal(
            &reference(claim),
            "ProvisioningSucceeded",
            format!("Successfully provisioned volume {name}"),
        );
        Ok(())
    }

    /// A directory has no size, so it is as large as its claim asks at once.
    async fn grow(&self, claim: &PersistentVolumeClaim, node: &Node) -> Result<(), BoxError> {
        let volume = storage::bound_volume(claim).and_then(|name| self.volumes.lister().get(&Key::new("", name)));
        let has = claim.status.as_ref().and_then(|status| status.capacity.as_ref()?.get("storage")).map(Quantity::of);
        let wanted = storage::requested(claim);
        let Some(volume) = volume.filter(|it| plan::is_ours(it, node) && has.is_some_and(|has| has < wanted)) else {
            return Ok(());
        };
        let (core, capacity) = (self.client.core_v1(), json!({"capacity": {"storage": wanted.to_string()}}));
        core.persistent_volumes().patch(&volume.name_any(), &Patch::Merge(json!({"spec": capacity}))).await?;
        let claims = core.persistent_volume_claims(&claim.namespace().unwrap_or_default());
        claims.status().patch(&claim.name_any(), &Patch::Merge(json!({"status": capacity}))).await?;
        Ok(())
    }

    async fn reclaim(self: Arc<Self>, cached: Arc<PersistentVolume>) -> Result<Action, BoxError> {
        let fate = |volume: &PersistentVolume| match self.node.get() {
            Some(node) if plan::is_ours(volume, &node) => plan::fate(volume, &self.root),
            _ => Fate::Stay,
        };
        if fate(&cached) == Fate::Stay {
            return Ok(Action::Done);
        }
        // Someone may just have changed the policy to keep the data.
        let (volumes, name) = (self.client.core_v1().persistent_volumes(), cached.name_any());
        let Some(volume) = volumes.try_get(&name).await? else { return Ok(Action::Done) };
        let warn = |why: &String| self.events.warning(&reference(&volume), "VolumeFailedDelete", why);
        match fate(&volume) {
            Fate::Stay => {}
            Fate::Foreign => warn(&format!("its path was not made for it in {}, and is kept", self.root.display())),
            Fate::LetGo => volumes.remove_finalizer(&volume, plan::FINALIZER).await?,
            // It is deleted first, so that nobody binds it again while its data goes.
            Fate::Erase(_) if volume.metadata.deletion_timestamp.is_none() => {
                let held = volumes.add_finalizer(&volume, plan::FINALIZER).await?;
                let unchanged = DeleteOptions::default().resource_version(held.resource_version().unwrap_or_default());
                volumes.delete(&name, &unchanged).await?;
            }
            Fate::Erase(directory) => {
                tokio::task::spawn_blocking(move || erase(&directory)).await?.inspect_err(warn)?;
                let let_go = || async {
                    let Some(volume) = volumes.try_get(&name).await? else { return Ok(()) };
                    volumes.remove_finalizer(&volume, plan::FINALIZER).await
                };
                coracle_client::retry_on_conflict(let_go).await?;
            }
        }
        Ok(Action::Done)
    }
}

fn erase(directory: &Path) -> Result<(), String> {
    remove_tree(directory).map_err(|error| format!("cannot remove {}: {error}", directory.display()))
}
