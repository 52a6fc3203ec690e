//! The templates that a workload has had: their hashes, and the ControllerRevisions that hold them.

use std::sync::Arc;

use coracle_api::selector::Selector;
use coracle_client::{Informer, Key, Lister, Object, Resource, ResourceExt};
use k8s_openapi::api::apps::v1::ControllerRevision;
use k8s_openapi::api::core::v1::PodTemplateSpec;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use k8s_openapi::apimachinery::pkg::runtime::RawExtension;
use serde::Deserialize;
use serde_json::json;

use crate::engine::{Controller, Operation, Plan};
use crate::object::Meta;
use crate::ownership::{self, Children};
use crate::versions::{field, given};

/// On a pod: which revision it was made from.
pub const POD_LABEL: &str = "controller-revision-hash";
const HASH_LETTERS: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";
const HASH_LENGTH: usize = 10;
const LONGEST_NAME: usize = 253;

/// FNV-1a of the template and the count of collisions, in letters that spell no words.
pub fn hash(template: &PodTemplateSpec, collisions: Option<i32>) -> String {
    let text = json!([collisions.unwrap_or(0), template]).to_string();
    let hash = text
        .bytes()
        .fold(0xcbf2_9ce4_8422_2325_u64, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3));
    let base = HASH_LETTERS.len() as u64;
    let digits = std::iter::successors(Some(hash), |rest| Some(rest / base));
    digits.take(HASH_LENGTH).map(|rest| char::from(HASH_LETTERS[(rest % base) as usize])).collect()
}

/// The name of the object that holds the template with this hash.
pub fn name(owner: &str, hash: &str) -> String {
    format!("{}-{hash}", owner[..owner.floor_char_boundary(LONGEST_NAME - HASH_LENGTH - 1)].trim_end_matches('.'))
}

pub fn template_of(revision: &ControllerRevision) -> Option<PodTemplateSpec> {
    PodTemplateSpec::deserialize(given::<RawExtension>(&revision.data)?.0.pointer("/spec/template")?).ok()
}

fn number(revision: &ControllerRevision) -> i64 {
    given::<i64>(&revision.revision).copied().unwrap_or(0)
}

/// The cache of revisions.
pub struct Revisions {
    all: Lister<ControllerRevision>,
    owned: Children<ControllerRevision>,
}

impl Revisions {
    pub fn watch<O: Object<DynamicType = ()>>(
        controller: &mut Controller,
        revisions: &Informer<ControllerRevision>,
        owners: &Informer<O>,
        selector_of: fn(&O) -> Selector,
    ) -> Self {
        controller.watch(revisions, ownership::owners(owners, selector_of));
        Self { all: revisions.lister().clone(), owned: Children::new(revisions) }
    }

    /// Those that `owner` may claim, and the one that has the name which it would give to a new one.
    pub fn around(&self, owner: &impl Resource, present: &Present) -> Vec<Arc<ControllerRevision>> {
        let namesake = self.all.get(&Key::new(owner.home(), &name(owner.name(), &present.hash)));
        let foreign = namesake.filter(|it| it.controller().is_some_and(|other| other.uid != owner.id()));
        self.owned.claimable_by(owner).into_iter().chain(foreign).collect()
    }
}

/// A workload's present template.
pub struct Present<'a> {
    template: &'a PodTemplateSpec,
    /// The label that holds a revision's hash.
    label: &'static str,
    collisions: i32,
    hash: String,
}

pub struct History<'a> {
    /// The revision of the present template, which has the highest number.
    pub latest: &'a ControllerRevision,
    /// Oldest first.
    pub earlier: Vec<&'a ControllerRevision>,
}

pub enum Unsettled {
    Needs(Box<Plan>),
    /// The new revision's name belongs to someone else's, so the status must have this count of collisions.
    Collision(i32),
}

impl<'a> Present<'a> {
    pub fn new(template: &'a PodTemplateSpec, collisions: Option<i32>, label: &'static str) -> Self {
        Self { template, label, collisions: collisions.unwrap_or(0), hash: hash(template, collisions) }
    }

    /// The history of `owner`, or what must happen before that ends with the present template.
    pub fn history<'r>(
        &self,
        owner: &impl Resource<DynamicType = ()>,
        selector: &Selector,
        around: &'r [Arc<ControllerRevision>],
    ) -> Result<History<'r>, Unsettled> {
        let needs = |write: Option<Operation>| Err(Unsettled::Needs(Box::new(Plan::of(write))));
        let mut earlier = ownership::claim(owner, selector, around.iter().map(|it| &**it)).map_err(Unsettled::Needs)?;
        earlier.sort_by_key(|revision| (number(revision), revision.created()));
        let next = earlier.last().map_or(0, |last| number(last)).saturating_add(1);
        let name = name(owner.name(), &self.hash);
        // By its name also if a webhook edited it, and by its content also if upstream named it.
        let is_present =
            |it: &&ControllerRevision| it.name() == name || template_of(it).as_ref() == Some(self.template);
        match earlier.iter().rposition(is_present) {
            Some(position) if position + 1 == earlier.len() => {
                Ok(History { latest: earlier.remove(position), earlier })
            }
            _ if owner.is_deleting() => needs(None),
            Some(position) => needs(Some(Operation::patch(earlier[position], json!({"revision": next})))),
            None if around.iter().any(|other| other.name() == name) => {
                Err(Unsettled::Collision(self.collisions.saturating_add(1)))
            }
            None => needs(Some(Operation::create(&self.revision(owner, name, next)))),
        }
    }

    fn revision(&self, owner: &impl Resource<DynamicType = ()>, name: String, number: i64) -> ControllerRevision {
        // `kubectl rollout undo` sends this to the owner as a strategic merge patch.
        let mut data = json!({"spec": {"template": self.template}});
        data["spec"]["template"]["$patch"] = "replace".into();
        let mut labels = self.template.metadata.as_ref().and_then(|it| it.labels.clone()).unwrap_or_default();
        labels.insert(self.label.to_owned(), self.hash.clone());
        let metadata = ObjectMeta {
            name: Some(name),
            namespace: owner.meta().namespace.clone(),
            labels: Some(labels),
            annotations: Some(owner.annotations().clone()),
            owner_references: Some(vec![ownership::controller_reference(owner)]),
            ..ObjectMeta::default()
        };
        ControllerRevision { metadata, data: field(RawExtension(data)), revision: field(number) }
    }
}

impl History<'_> {
    /// Deletes the oldest of the revisions that are not in use, beyond `limit` of them.
    pub fn prune(&self, limit: Option<i32>, is_used: impl Fn(&ControllerRevision) -> bool) -> Vec<Operation> {
        let unused = self.earlier.iter().rev().filter(|revision| !revision.is_deleting() && !is_used(revision));
        let limit = limit.unwrap_or(10).try_into().unwrap_or(usize::MAX);
        unused.skip(limit).map(|revision| Operation::delete(*revision)).collect()
    }
}
