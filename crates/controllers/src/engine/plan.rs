//! What a controller decides: plain data, which tests read and the executor carries out.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use coracle_client::{DeleteOptions, DynamicObject, GroupVersionResource, Key, Object, Patch, Resource};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::ObjectReference;
use serde_json::{Value, json};

use crate::object::Meta;

/// What a plan may know besides the cached objects.
#[derive(Clone, Debug, Default)]
pub struct Context {
    pub now: Timestamp,
    /// Why the server refused the last plan for this key, if it did.
    pub refusal: Option<String>,
}

#[derive(Debug, Default)]
pub struct Plan {
    /// Taken in order, up to the first that fails. The operations of one step are independent.
    pub steps: Vec<Vec<Operation>>,
    /// Written last, whatever became of the steps: it tells what was seen, not what was done.
    pub status: Option<Operation>,
    /// Events of type `Normal`, and of type `Warning`, that are recorded whatever becomes of the steps.
    pub notices: Vec<Note>,
    pub warnings: Vec<Note>,
    /// When to plan again even if nothing changes.
    pub again_at: Option<Timestamp>,
    /// How long changes pile up before the next plan.
    pub rest: Duration,
}

impl Plan {
    pub fn of(step: impl IntoIterator<Item = Operation>) -> Self {
        Self::default().then(step)
    }

    pub fn then(mut self, step: impl IntoIterator<Item = Operation>) -> Self {
        let step: Vec<_> = step.into_iter().collect();
        if !step.is_empty() {
            self.steps.push(step);
        }
        self
    }

    /// Plans again no later than `time`, if there is one.
    pub fn again_by(&mut self, time: impl Into<Option<Timestamp>>) {
        self.again_at = self.again_at.into_iter().chain(time.into()).min();
    }

    /// Planning reads every pod, so doing it for each change to one would take quadratic time.
    pub fn resting_after(self, pods: usize) -> Self {
        Self { rest: Duration::from_millis((pods as u64 / 50 * 5).min(1000)), ..self }
    }
}

/// An event.
#[derive(Clone, Debug)]
pub struct Note {
    pub about: Arc<ObjectReference>,
    pub reason: Cow<'static, str>,
    pub message: String,
}

impl Note {
    pub fn new(
        about: &impl Resource<DynamicType = ()>,
        reason: impl Into<Cow<'static, str>>,
        message: impl Into<String>,
    ) -> Self {
        Self { about: Arc::new(coracle_client::reference(about)), reason: reason.into(), message: message.into() }
    }
}

#[derive(Clone, Debug)]
pub struct Operation {
    pub target: Target,
    pub action: Action,
    /// A generated name is appended to their messages.
    pub on_success: Vec<Note>,
    pub warn_on_success: Option<Note>,
    /// The error is appended to its message.
    pub on_refusal: Option<Note>,
}

/// One object. The name is empty if it is yet to be generated, or if all in the namespace are meant.
#[derive(Clone, Debug)]
pub struct Target {
    pub resource: GroupVersionResource,
    pub key: Key,
    pub uid: String,
}

#[derive(Clone, Debug)]
pub enum Action {
    Create(Arc<DynamicObject>),
    /// Replaces the object, or the subresource that is named.
    Replace(Option<&'static str>, Arc<DynamicObject>),
    /// Patches the object, or the subresource that is named.
    Patch(Option<&'static str>, Patch),
    Delete(DeleteOptions),
    DeleteAll,
    /// Asks the server, where a stale cache would do harm. The step fails unless this holds.
    Expect(Expectation),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Expectation {
    /// The object exists, and is not being deleted.
    Alive,
    /// No object has its name and uid, or its name if the uid is empty.
    Gone,
    /// The namespace holds no object of this resource.
    NoneLeft,
}

impl Target {
    pub fn new(resource: &GroupVersionResource, object: &impl Resource) -> Self {
        Self { resource: resource.clone(), key: Key::of(object), uid: object.id().to_owned() }
    }

    pub fn of<K: Resource<DynamicType = ()>>(object: &K) -> Self {
        Self::new(&GroupVersionResource::of::<K>(), object)
    }

    pub fn all_in(resource: &GroupVersionResource, namespace: &str) -> Self {
        Self { resource: resource.clone(), key: Key::new(namespace, ""), uid: String::new() }
    }

    pub fn to(self, action: Action) -> Operation {
        Operation { target: self, action, on_success: Vec::new(), warn_on_success: None, on_refusal: None }
    }
}

impl Action {
    /// A merge patch that applies only to the very version that was planned from.
    pub fn merge_into(object: &impl Resource, patch: Value) -> Self {
        Self::Patch(None, Patch::Merge(versioned(object, patch)))
    }
}

fn versioned(object: &impl Resource, mut patch: Value) -> Value {
    patch["metadata"]["resourceVersion"] = json!(object.meta().resource_version);
    patch
}

impl Operation {
    pub fn create(object: &impl Object<DynamicType = ()>) -> Self {
        Target::of(object).to(Action::Create(erase(object)))
    }

    pub fn replace(object: &impl Object<DynamicType = ()>) -> Self {
        Target::of(object).to(Action::Replace(None, erase(object)))
    }

    pub fn replace_part(subresource: &'static str, object: &impl Object<DynamicType = ()>) -> Self {
        Target::of(object).to(Action::Replace(Some(subresource), erase(object)))
    }

    pub fn patch(object: &impl Resource<DynamicType = ()>, patch: Value) -> Self {
        Target::of(object).to(Action::merge_into(object, patch))
    }

    /// Like [`patch`](Self::patch), of a subresource.
    pub fn patch_part(subresource: &'static str, object: &impl Resource<DynamicType = ()>, patch: Value) -> Self {
        Target::of(object).to(Action::Patch(Some(subresource), Patch::Merge(versioned(object, patch))))
    }

    /// A strategic merge patch that applies to any version of the object, but to no other of its name.
    pub fn amend(part: Option<&'static str>, object: &impl Resource<DynamicType = ()>, mut patch: Value) -> Self {
        patch["metadata"]["uid"] = object.id().into();
        Target::of(object).to(Action::Patch(part, Patch::Strategic(patch)))
    }

    pub fn delete(object: &impl Resource<DynamicType = ()>) -> Self {
        Target::of(object).to(Action::Delete(DeleteOptions::default()))
    }

    /// Makes a deletion hold only for the very version that was planned from.
    pub fn if_unchanged(mut self, object: &impl Resource) -> Self {
        if let (Action::Delete(options), Some(version)) = (&mut self.action, &object.meta().resource_version) {
            *options = std::mem::take(options).resource_version(version);
        }
        self
    }

    pub fn on_success(mut self, note: Note) -> Self {
        self.on_success.push(note);
        self
    }

    pub fn on_refusal(self, note: Note) -> Self {
        Self { on_refusal: Some(note), ..self }
    }
}

fn erase(object: &impl Object) -> Arc<DynamicObject> {
    let mut data = json!(object);
    // A dynamic object keeps its metadata apart, and would write it twice.
    data.as_object_mut().map(|fields| fields.remove("metadata"));
    Arc::new(DynamicObject { types: None, metadata: object.meta().clone(), data })
}
