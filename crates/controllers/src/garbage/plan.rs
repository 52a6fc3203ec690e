//! What to do about one object, given its owners and its dependents.
//!
//! Every write names the version that it was planned from, and an owner counts as gone only if its
//! deletion was seen or the server says so. A stale cache can therefore delay a deletion, but not cause one.

use std::sync::Arc;

use coracle_api::well_known::{FOREGROUND, ORPHAN};
use coracle_client::{DeleteOptions, GroupVersionResource, Metadata, Propagation, ResourceExt};
use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use serde_json::{Value, json};

use crate::engine::{Action, Expectation, Note, Operation, Plan, Target};
use crate::object::Meta;

pub struct Item {
    pub resource: GroupVersionResource,
    pub object: Arc<Metadata>,
}

pub enum Owner {
    Cached(Item),
    Deleted,
    /// Gone, or so new that the cache lacks it.
    NotCached(Target),
    /// In another namespace than the dependent, where it does not count.
    Elsewhere(Target),
    /// Its definition may be yet to come.
    OfUnknownKind,
    /// Namespaced, while the dependent is not.
    OutOfReach,
}

pub trait Graph {
    fn owner(&self, reference: &OwnerReference, namespace: &str) -> Owner;
    fn dependents(&self, owner: &Metadata) -> Vec<Item>;
}

/// Whether its deletion waits for this controller.
pub fn is_finalizing(object: &Metadata) -> bool {
    waits_for_dependents(object) || object.is_deleting() && object.has_finalizer(ORPHAN)
}

fn waits_for_dependents(object: &Metadata) -> bool {
    object.is_deleting() && object.has_finalizer(FOREGROUND)
}

impl Item {
    fn patch(&self, metadata: Value) -> Operation {
        Target::new(&self.resource, &*self.object).to(Action::merge_into(&*self.object, json!({"metadata": metadata})))
    }

    fn delete(&self, propagation: Propagation) -> Operation {
        let delete = Action::Delete(DeleteOptions::default().propagation(propagation));
        Target::new(&self.resource, &*self.object).to(delete).if_unchanged(&*self.object)
    }
}

pub fn plan(item: &Item, kind: &str, graph: &dyn Graph) -> Plan {
    let object = &*item.object;
    if object.is_deleting() {
        return finalize(item, graph).unwrap_or_default();
    }
    let (mut kept, mut checks, mut warnings, mut awaited) = (Vec::new(), Vec::new(), Vec::new(), false);
    for reference in object.owner_references() {
        match graph.owner(reference, object.home()) {
            Owner::Cached(owner) if waits_for_dependents(&owner.object) => awaited = true,
            Owner::Cached(_) | Owner::OfUnknownKind => kept.push(reference),
            Owner::NotCached(owner) => checks.push(owner.to(Action::Expect(Expectation::Gone))),
            Owner::Elsewhere(owner) => {
                warnings.push(invalid_owner(item, kind, reference));
                checks.push(owner.to(Action::Expect(Expectation::Gone)));
            }
            Owner::Deleted => {}
            Owner::OutOfReach => {
                return Plan { warnings: vec![invalid_owner(item, kind, reference)], ..Plan::default() };
            }
        }
    }
    if kept.len() == object.owner_references().len() {
        return Plan::default();
    }
    let dependents = if awaited { graph.dependents(object) } else { Vec::new() };
    let blocks = |owner: &OwnerReference| owner.block_owner_deletion == Some(true);
    let write = if !kept.is_empty() {
        item.patch(json!({"ownerReferences": kept}))
    } else if dependents.iter().any(|it| waits_for_dependents(&it.object))
        && object.owner_references().iter().any(blocks)
    {
        // This may be a cycle, in which each would wait for the next for ever.
        let unblocked = |owner: &OwnerReference| OwnerReference { block_owner_deletion: Some(false), ..owner.clone() };
        item.patch(json!({"ownerReferences": object.owner_references().iter().map(unblocked).collect::<Vec<_>>()}))
    } else if !dependents.is_empty() || object.has_finalizer(FOREGROUND) {
        item.delete(Propagation::Foreground)
    } else if object.has_finalizer(ORPHAN) {
        item.delete(Propagation::Orphan)
    } else {
        item.delete(Propagation::Background)
    };
    Plan { warnings, ..Plan::of(checks).then([write]) }
}

/// Frees the dependents or waits for them, and then lets the object go.
fn finalize(item: &Item, graph: &dyn Graph) -> Option<Plan> {
    let object = &*item.object;
    let finalizer = [ORPHAN, FOREGROUND].into_iter().find(|name| object.has_finalizer(name))?;
    let dependents = graph.dependents(object);
    if finalizer == ORPHAN && !dependents.is_empty() {
        let free = |dependent: &Item| {
            let others: Vec<_> =
                dependent.object.owner_references().iter().filter(|it| it.uid != object.id()).collect();
            dependent.patch(json!({"ownerReferences": others}))
        };
        return Some(Plan::of(dependents.iter().map(free)));
    }
    let others = dependents.iter().filter(|dependent| dependent.object.id() != object.id());
    let mut references = others.flat_map(|dependent| dependent.object.owner_references());
    if references.any(|reference| reference.uid == object.id() && reference.block_owner_deletion == Some(true)) {
        return Some(Plan::default().resting_after(dependents.len()));
    }
    let others: Vec<_> = object.finalizers().iter().filter(|name| *name != finalizer).collect();
    Some(Plan::of([item.patch(json!({"finalizers": others}))]))
}

fn invalid_owner(item: &Item, kind: &str, owner: &OwnerReference) -> Note {
    let about = ObjectReference {
        api_version: Some(item.resource.api_version()),
        kind: Some(kind.to_owned()),
        namespace: item.object.metadata.namespace.clone(),
        name: item.object.metadata.name.clone(),
        uid: item.object.metadata.uid.clone(),
        ..ObjectReference::default()
    };
    let (OwnerReference { api_version, kind, name, uid, .. }, home) = (owner, item.object.home());
    let message = format!(
        "ownerRef [{api_version}/{kind}, namespace: {home}, name: {name}, uid: {uid}] does not exist in namespace {home:?}"
    );
    Note { about: Arc::new(about), reason: "OwnerRefInvalidNamespace".into(), message }
}
