//! A built-in kind as one constant: its row in the table of resources, and its strategy.

use std::{sync::Arc, time::Duration};

use coracle_api::{json, name};
use jiff::Timestamp;
use serde_json::Value;

use crate::{
    Column, Metadata, Report, Resource, Strategy, Subresource, Verb, View, Write,
    check::{self, Rules},
    table::{self, Cell, Heading},
    value::{Edit, Read},
};

/// Most of these are the method of [`Strategy`], or the field of [`Resource`], with the same name.
pub(crate) struct Kind {
    pub name: &'static str,
    pub plural: &'static str,
    pub short_names: &'static [&'static str],
    pub categories: &'static [&'static str],
    pub namespaced: bool,
    pub verbs: &'static [Verb],
    pub subresources: &'static [Subresource],
    pub view: Option<View>,

    pub default: fn(&mut Value),
    /// Fields of features that are off in Kubernetes 1.34, which are dropped without a word.
    pub disabled: &'static [&'static str],
    pub implied: fn(&Value) -> Option<Value>,
    pub prepare: fn(&mut Value, &Write),
    /// The fields whose change raises the generation. Without any, the kind has none.
    pub generation: &'static [&'static str],
    pub metadata: Metadata,
    /// Rules for every write but one to the status.
    pub validate: Rules,
    /// Rules for a write to the status. They too are given the whole object.
    pub validate_status: Rules,

    pub columns: &'static [Heading],
    /// Each cell must have [paths](Cell::paths).
    pub selectable: &'static [(&'static str, Cell)],

    pub grace_period: fn(&Value, Option<i64>) -> Option<i64>,
    pub begin_deletion: fn(&mut Value),
    pub holds_deletion: fn(&Value) -> bool,
    pub habits: &'static [Habit],
    pub time_to_live: Option<Duration>,
    pub deprecation: Option<&'static str>,
}

/// The ways in which a kind may depart from most others.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Habit {
    CreatesOnUpdate,
    KeepsStatusOnCreate,
    OrphansByDefault,
    RequiresVersionOnUpdate,
    ReturnsDeletedObject,
    StartsWithoutGeneration,
}

pub(crate) const STATUS: &[Subresource] = &[Subresource::STATUS];
pub(crate) const PROXY_AND_STATUS: &[Subresource] = &[Subresource::Proxy, Subresource::STATUS];
pub(crate) const SCALE_AND_STATUS: &[Subresource] = &[Subresource::Scale, Subresource::STATUS];
/// The category of `kubectl get all`.
pub(crate) const ALL: &[&str] = &["all"];

impl Kind {
    pub const fn namespaced(name: &'static str, plural: &'static str) -> Self {
        Self {
            name,
            plural,
            short_names: &[],
            categories: &[],
            namespaced: true,
            verbs: Verb::ALL,
            subresources: &[],
            view: None,
            default: |_| {},
            disabled: &[],
            implied: |_| None,
            prepare: |_, _| {},
            generation: &[],
            metadata: Metadata::named(name::dns_subdomain),
            validate: |_| {},
            validate_status: |_| {},
            columns: &[table::NAME, table::CREATED_AT],
            selectable: &[],
            grace_period: |_, _| None,
            begin_deletion: |_| {},
            holds_deletion: |_| false,
            habits: &[],
            time_to_live: None,
            deprecation: None,
        }
    }

    pub const fn cluster_wide(name: &'static str, plural: &'static str) -> Self {
        Self { namespaced: false, ..Self::namespaced(name, plural) }
    }

    pub fn resource(&'static self, api_version: &str) -> Resource {
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let owned = |names: &[&str]| names.iter().map(|&name| name.to_owned()).collect();
        Resource {
            group: group.to_owned(),
            version: version.to_owned(),
            kind: self.name.to_owned(),
            list_kind: format!("{}List", self.name),
            plural: self.plural.to_owned(),
            singular: self.name.to_lowercase(),
            short_names: owned(self.short_names),
            categories: owned(self.categories),
            namespaced: self.namespaced,
            verbs: self.verbs,
            subresources: self.subresources.to_vec(),
            strategy: Arc::new(self),
            view: self.view,
        }
    }

    /// A view shares the stored kind's cells.
    fn read<'a>(&self, object: &Value, cells: impl Iterator<Item = &'a Cell>, now: Timestamp) -> Vec<Value> {
        let stored = self.view.map(|view| (view.to_stored)(object.clone()));
        cells.map(|cell| cell.read(stored.as_ref().unwrap_or(object), now)).collect()
    }
}

impl Strategy for &'static Kind {
    fn default(&self, object: &mut Value) {
        (self.default)(object);
    }

    fn implied(&self, object: &Value) -> Option<Value> {
        (self.implied)(object)
    }

    fn prepare(&self, object: &mut Value, write: &Write) {
        self.disabled.iter().for_each(|path| object.remove(path));
        (self.prepare)(object, write);
    }

    fn validate(&self, object: &Value, write: &Write, report: &mut Report) {
        let rules = if write.part == Some("status") { self.validate_status } else { self.validate };
        check::run(object, write, report, &rules);
    }

    fn metadata(&self) -> Metadata {
        self.metadata
    }

    fn raises_generation(&self, object: &Value, old: &Value) -> Option<bool> {
        let is_waived = old.is_null() && self.habits.contains(&Habit::StartsWithoutGeneration);
        (!self.generation.is_empty() && !is_waived)
            .then(|| self.generation.iter().any(|path| object.at(path) != old.at(path)))
    }

    fn keeps_status_on_create(&self) -> bool {
        self.habits.contains(&Habit::KeepsStatusOnCreate)
    }

    fn columns(&self) -> Vec<Column> {
        self.columns.iter().map(Heading::column).collect()
    }

    fn cells(&self, object: &Value, now: Timestamp) -> Vec<Value> {
        self.read(object, self.columns.iter().map(|heading| &heading.cell), now)
    }

    fn selectable_fields(&self) -> Vec<String> {
        self.selectable.iter().map(|(name, _)| (*name).to_owned()).collect()
    }

    fn field_values(&self, json: &[u8]) -> Result<Vec<String>, coracle_api::Error> {
        let cells = self.selectable.iter().map(|(_, cell)| cell);
        debug_assert!(cells.clone().all(|cell| cell.paths().next().is_some_and(|path| !path.starts_with("metadata"))));
        let object = match self.view {
            Some(_) => json::parse_reply(json)?,
            None => json::pick(json, &Vec::from_iter(cells.clone().flat_map(Cell::paths)))?,
        };
        Ok(self.read(&object, cells, Timestamp::UNIX_EPOCH).iter().map(table::plain).collect())
    }

    fn grace_period(&self, object: &Value, requested: Option<i64>) -> Option<i64> {
        (self.grace_period)(object, requested)
    }

    fn begin_deletion(&self, object: &mut Value) {
        (self.begin_deletion)(object);
    }

    fn holds_deletion(&self, object: &Value) -> bool {
        (self.holds_deletion)(object)
    }

    fn creates_on_update(&self) -> bool {
        self.habits.contains(&Habit::CreatesOnUpdate)
    }

    fn requires_version_on_update(&self) -> bool {
        self.habits.contains(&Habit::RequiresVersionOnUpdate)
    }

    fn returns_deleted_object(&self) -> bool {
        self.habits.contains(&Habit::ReturnsDeletedObject)
    }

    fn orphans_by_default(&self) -> bool {
        self.habits.contains(&Habit::OrphansByDefault)
    }

    fn time_to_live(&self) -> Option<Duration> {
        self.time_to_live
    }

    fn deprecation(&self) -> Option<&str> {
        self.deprecation
    }
}
