//! Which objects a controller owns: it adopts orphans that match its selector, and releases what no longer does.

use std::sync::Arc;

use coracle_api::selector::Selector;
use coracle_client::{Event, Index, Informer, Key, Lister, Object, Resource, ResourceExt, WorkQueue};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, OwnerReference};
use serde_json::json;

use crate::engine::{Action, Expectation, Operation, Plan, Target};
use crate::object::Meta;

/// Objects by their controller.
pub struct Children<K>(Index<K>);

impl<K: Object> Children<K> {
    pub fn new(informer: &Informer<K>) -> Self {
        Self(informer.index("controller", |child| vec![parent(child.home(), child.controller().map(|it| &*it.uid))]))
    }

    pub fn of(&self, namespace: &str, uid: &str) -> Vec<Arc<K>> {
        self.0.get(&parent(namespace, Some(uid)))
    }

    /// What `owner` controls, and what nobody in its namespace does.
    pub fn claimable_by(&self, owner: &impl Resource) -> Vec<Arc<K>> {
        [self.of(owner.home(), owner.id()), self.0.get(&parent(owner.home(), None))].concat()
    }
}

fn parent(namespace: &str, uid: Option<&str>) -> String {
    [namespace, uid.unwrap_or_default()].join("/")
}

/// A workload's selector. An empty one would claim the whole namespace, so it selects nothing.
pub fn selector(selector: Option<&LabelSelector>) -> Selector {
    let parsed = selector.and_then(|selector| Selector::from_label_selector(selector).ok());
    parsed.filter(|selector| !selector.is_everything()).unwrap_or_else(Selector::nothing)
}

pub fn controller_reference(owner: &impl Resource<DynamicType = ()>) -> OwnerReference {
    OwnerReference { block_owner_deletion: Some(true), ..owner.controller_owner_ref(&()).unwrap_or_default() }
}

/// The key of the controller of `child`, if that is of kind `O`.
pub fn controller_key<O: Resource<DynamicType = ()>>(child: &impl Resource) -> Option<Key> {
    child.controller().filter(|owner| owner.kind == O::kind(&())).map(|owner| Key::new(child.home(), &owner.name))
}

/// For `Controller::watch`: a child's controller before and after, and whoever could adopt it.
pub fn owners<O: Object<DynamicType = ()>, K: Object>(
    owners: &Informer<O>,
    selector_of: fn(&O) -> Selector,
) -> impl Fn(&Event<K>, &WorkQueue<Key>) + use<O, K> {
    let owners: Lister<O> = owners.lister().clone();
    move |event, queue| {
        event.versions().filter_map(|child| controller_key::<O>(&**child)).for_each(|key| queue.add(key));
        if let Some(orphan) = event.after().filter(|child| child.controller().is_none())
            && event.before().is_none_or(|old| old.controller().is_some() || old.labels() != orphan.labels())
        {
            let adopters = owners.list(orphan.home()).into_iter().filter(|owner| orphan.matches(&selector_of(owner)));
            adopters.for_each(|owner| queue.add(Key::of(&*owner)));
        }
    }
}

/// The children of `owner` among `candidates`, or the plan that must settle who they are first.
pub fn claim<'a, K: Resource<DynamicType = ()>>(
    owner: &impl Resource<DynamicType = ()>,
    selector: &Selector,
    candidates: impl Iterator<Item = &'a K>,
) -> Result<Vec<&'a K>, Box<Plan>> {
    claim_where(owner, |candidate: &K| candidate.matches(selector), None, candidates)
}

/// Like [`claim`], with any test in place of a selector. An adopted child is given `finalizer`.
pub fn claim_where<'a, K: Resource<DynamicType = ()>>(
    owner: &impl Resource<DynamicType = ()>,
    belongs: impl Fn(&K) -> bool,
    finalizer: Option<&str>,
    candidates: impl Iterator<Item = &'a K>,
) -> Result<Vec<&'a K>, Box<Plan>> {
    let (mut children, mut changes) = (Vec::new(), Vec::new());
    for candidate in candidates {
        let others = || candidate.owner_references().iter().filter(|other| other.uid != owner.id()).cloned();
        let owners: Vec<_> = match candidate.controller() {
            Some(controller) if controller.uid != owner.id() => continue,
            Some(_) if belongs(candidate) => {
                children.push(candidate);
                continue;
            }
            _ if owner.is_deleting() => continue,
            Some(_) => others().collect(),
            None if candidate.is_deleting() || !belongs(candidate) => continue,
            None => others().chain([controller_reference(owner)]).collect(),
        };
        let mut metadata = json!({"ownerReferences": owners});
        if let Some(name) = finalizer.filter(|name| candidate.controller().is_none() && !candidate.has_finalizer(name))
        {
            metadata["finalizers"] = json!([candidate.finalizers(), &[name.to_owned()]].concat());
        }
        changes.push(Operation::patch(candidate, json!({"metadata": metadata})));
    }
    if changes.is_empty() {
        return Ok(children);
    }
    // Children that an owner's deletion has just orphaned can reach the cache before that deletion does.
    Err(Box::new(Plan::of([Target::of(owner).to(Action::Expect(Expectation::Alive))]).then(changes)))
}
