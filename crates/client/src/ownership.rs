//! Owner references and finalizers: what decides when an object goes.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use serde_json::json;

use crate::{Error, Key, Object, Patch, Resource, ResourceClient, ResourceExt, Result};

/// Makes `owner` one of the owners of `child`, which is collected when all of them are gone.
///
/// It fails where the garbage collector would not find the owner: if that was not read from the server,
/// or is in another namespace.
pub fn set_owner(child: &mut impl Resource, owner: &impl Resource<DynamicType = ()>) -> Result<()> {
    let reference = reference_from(child, owner)?;
    if child.owner_references().iter().all(|known| known.uid != reference.uid) {
        child.owner_references_mut().push(reference);
    }
    Ok(())
}

/// Makes `owner` the one controller of `child`. It fails as [`set_owner`] does, and if there is another.
pub fn set_controller(child: &mut impl Resource, owner: &impl Resource<DynamicType = ()>) -> Result<()> {
    let reference = reference_from(child, owner)?;
    if let Some(other) = controller_of(child).filter(|other| other.uid != reference.uid) {
        return Err(Error::Request(format!("{} is controlled by {} {}", Key::of(child), other.kind, other.name)));
    }
    child.owner_references_mut().retain(|known| known.uid != reference.uid);
    let controlling = OwnerReference { controller: Some(true), block_owner_deletion: Some(true), ..reference };
    child.owner_references_mut().push(controlling);
    Ok(())
}

/// The owner that controls `object`.
pub fn controller_of(object: &impl Resource) -> Option<&OwnerReference> {
    object.owner_references().iter().find(|owner| owner.controller == Some(true))
}

fn reference_from(child: &impl Resource, owner: &impl Resource<DynamicType = ()>) -> Result<OwnerReference> {
    let (child, key) = (Key::of(child), Key::of(owner));
    if !key.namespace().is_empty() && key.namespace() != child.namespace() {
        return Err(Error::Request(format!("{key} cannot own {child}, which is not in its namespace")));
    }
    owner.owner_ref(&()).ok_or_else(|| Error::Request(format!("{key} cannot own anything until it has a uid")))
}

impl<K: Object> ResourceClient<K> {
    /// Holds up the deletion of `object` until `finalizer` is removed, and returns the object with it.
    ///
    /// It writes nothing if the finalizer is there. It is a conflict if `object` is not the latest version.
    pub async fn add_finalizer(&self, object: &K, finalizer: &str) -> Result<K> {
        if object.finalizers().iter().any(|known| known == finalizer) {
            return Ok(object.clone());
        }
        self.set_finalizers(object, [object.finalizers(), &[finalizer.to_owned()]].concat()).await
    }

    /// Lets the deletion of `object` go on. An object that is gone already is no error.
    ///
    /// It writes nothing if the finalizer is absent. It is a conflict if `object` is not the latest version.
    pub async fn remove_finalizer(&self, object: &K, finalizer: &str) -> Result<()> {
        let others: Vec<_> = object.finalizers().iter().filter(|known| *known != finalizer).cloned().collect();
        if others.len() == object.finalizers().len() {
            return Ok(());
        }
        match self.set_finalizers(object, others).await {
            Err(error) if error.is_not_found() => Ok(()),
            outcome => outcome.map(drop),
        }
    }

    /// The list is replaced whole, so the version guards the finalizers of others.
    async fn set_finalizers(&self, object: &K, finalizers: Vec<String>) -> Result<K> {
        let key = Key::of(object);
        let unread = || Error::Request(format!("{key} has no resourceVersion: read it from the server first"));
        let version = object.resource_version().ok_or_else(unread)?;
        let patch = json!({"metadata": {"resourceVersion": version, "finalizers": finalizers}});
        self.namespace(key.namespace()).patch(key.name(), &Patch::Merge(patch)).await
    }
}
