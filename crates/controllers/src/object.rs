//! Short ways to ask what every controller asks of an object.

use coracle_api::selector::Selector;
use coracle_client::{Resource, ResourceExt};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{OwnerReference, Time};

pub trait Meta: Resource + Sized {
    fn name(&self) -> &str {
        self.meta().name.as_deref().unwrap_or_default()
    }

    /// Empty for a cluster-scoped object.
    fn home(&self) -> &str {
        self.meta().namespace.as_deref().unwrap_or_default()
    }

    fn id(&self) -> &str {
        self.meta().uid.as_deref().unwrap_or_default()
    }

    fn created(&self) -> Option<Timestamp> {
        self.meta().creation_timestamp.as_ref().map(|time| time.0)
    }

    fn is_deleting(&self) -> bool {
        self.meta().deletion_timestamp.is_some()
    }

    fn label(&self, key: &str) -> Option<&str> {
        self.meta().labels.as_ref()?.get(key).map(String::as_str)
    }

    fn annotation(&self, key: &str) -> Option<&str> {
        self.meta().annotations.as_ref()?.get(key).map(String::as_str)
    }

    fn has_finalizer(&self, name: &str) -> bool {
        self.meta().finalizers.iter().flatten().any(|finalizer| finalizer == name)
    }

    fn controller(&self) -> Option<&OwnerReference> {
        coracle_client::controller_of(self)
    }

    fn matches(&self, selector: &Selector) -> bool {
        selector.matches(self.labels())
    }
}

impl<K: Resource> Meta for K {}

/// `None` for a zero or an empty value. The server omits those, so a plan must too, or it would see a difference.
pub fn unless_empty<T: Default + PartialEq>(value: T) -> Option<T> {
    (value != T::default()).then_some(value)
}

/// The time as the server will store it, in whole seconds.
pub fn stamp(now: Timestamp) -> Option<Time> {
    Timestamp::from_second(now.as_second()).ok().map(Time)
}

pub fn truth(holds: bool) -> &'static str {
    if holds { "True" } else { "False" }
}

/// Puts a condition in the place of the one that `is_same` finds, or else at the end.
pub fn put<C>(conditions: &mut Vec<C>, condition: C, is_same: impl Fn(&C) -> bool) {
    match conditions.iter_mut().find(|old| is_same(old)) {
        Some(old) => *old = condition,
        None => conditions.push(condition),
    }
}
