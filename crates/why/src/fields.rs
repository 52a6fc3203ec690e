//! Objects are read as JSON, so that one code path serves every kind and version. What is absent reads as empty.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde_json::Value;

pub trait Fields {
    /// The value at a path such as `status.phase`.
    fn at(&self, path: &str) -> &Value;

    fn text(&self, path: &str) -> &str {
        self.at(path).as_str().unwrap_or_default()
    }

    fn items(&self, path: &str) -> &[Value] {
        self.at(path).as_array().map_or(&[], Vec::as_slice)
    }

    /// The API's counts and periods have 32 bits. Holding others to that keeps arithmetic on them from overflowing.
    fn number_or(&self, path: &str, default: i64) -> i64 {
        self.at(path).as_i64().unwrap_or(default).clamp(i32::MIN.into(), i32::MAX.into())
    }

    fn number(&self, path: &str) -> i64 {
        self.number_or(path, 0)
    }

    fn has(&self, path: &str) -> bool {
        !self.at(path).is_null()
    }

    fn is(&self, path: &str) -> bool {
        *self.at(path) == true
    }

    fn time(&self, path: &str) -> Option<Timestamp> {
        self.at(path).as_str()?.parse().ok()
    }

    /// A name or a number, as a port is.
    fn scalar(&self, path: &str) -> String {
        self.at(path).as_i64().map_or_else(|| self.text(path).into(), |number| number.to_string())
    }

    fn map(&self, path: &str) -> BTreeMap<&str, &str> {
        let entries = self.at(path).as_object().into_iter().flatten();
        entries.map(|(key, value)| (&**key, value.as_str().unwrap_or_default())).collect()
    }

    fn name(&self) -> &str {
        self.text("metadata.name")
    }

    fn namespace(&self) -> &str {
        self.text("metadata.namespace")
    }

    fn uid(&self) -> &str {
        self.text("metadata.uid")
    }

    fn created(&self) -> Option<Timestamp> {
        self.time("metadata.creationTimestamp")
    }

    fn is_deleting(&self) -> bool {
        self.has("metadata.deletionTimestamp")
    }

    /// Whether its controller has yet to see its latest change.
    fn is_unobserved(&self) -> bool {
        self.number("status.observedGeneration") < self.number("metadata.generation")
    }

    fn annotation(&self, key: &str) -> Option<&str> {
        self.at("metadata.annotations")[key].as_str()
    }

    /// The condition of this type, if it has this status.
    fn condition(&self, type_: &str, status: &str) -> Option<&Value> {
        self.items("status.conditions").iter().find(|it| it["type"] == type_ && it["status"] == status)
    }

    /// The kind of an object or of a reference, with its group: `Pod`, or `Deployment.apps`.
    fn kind(&self) -> String {
        qualified(self.text("kind"), self.text("apiVersion").split_once('/').map_or("", |(group, _)| group))
    }

    fn is_custom(&self) -> bool {
        coracle_api::schema::builtin(self.text("apiVersion"), self.text("kind")).is_none()
    }

    /// As it is written on the command line: `pod/web`.
    fn title(&self) -> String {
        let kind = if self.is_custom() { self.kind() } else { self.text("kind").into() };
        format!("{}/{}", kind.to_lowercase(), self.name())
    }

    /// What names it to kubectl, fit for a shell.
    fn arguments(&self) -> String {
        let mut title = self.title();
        if !title.chars().all(|it| it.is_ascii_alphanumeric() || "-./:_".contains(it)) {
            title = format!("'{}'", title.replace('\'', r"'\''"));
        }
        if self.namespace().is_empty() { title } else { format!("{title} -n {}", self.namespace()) }
    }
}

impl Fields for Value {
    fn at(&self, path: &str) -> &Value {
        path.split('.').fold(self, |value, key| &value[key])
    }
}

pub fn qualified(kind: &str, group: &str) -> String {
    if group.is_empty() { kind.into() } else { format!("{kind}.{group}") }
}

/// `Deployment` of `Deployment.apps`.
pub fn unqualified(kind: &str) -> &str {
    kind.split_once('.').map_or(kind, |(kind, _)| kind)
}

/// For the arithmetic that is shared with the scheduler and the controllers.
pub fn typed<T: DeserializeOwned + Default>(value: &Value) -> T {
    T::deserialize(value).unwrap_or_default()
}

/// A pod spec's containers, in the order in which they start.
pub fn containers(spec: &Value) -> impl Iterator<Item = &Value> {
    spec.items("initContainers").iter().chain(spec.items("containers"))
}

pub fn container_statuses(pod: &Value) -> impl Iterator<Item = &Value> {
    pod.items("status.initContainerStatuses").iter().chain(pod.items("status.containerStatuses"))
}

pub fn has_ended(pod: &Value) -> bool {
    matches!(pod.text("status.phase"), "Succeeded" | "Failed")
}

pub fn is_ready(object: &Value) -> bool {
    object.condition("Ready", "True").is_some()
}

/// When an event last happened. Which field says so depends on who wrote it.
pub fn happened(event: &Value) -> Option<Timestamp> {
    let fields = ["series.lastObservedTime", "lastTimestamp", "eventTime", "metadata.creationTimestamp"];
    fields.into_iter().find_map(|field| event.time(field))
}
