//! Events, as they are stored. [`crate::groups::events`] shows the same objects under other names.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;

use crate::{
    Metadata,
    check::Check,
    kind::{Habit, Kind},
    syntax::{path_segment, qualified_name},
    table::{Cell::*, NAME, age, column, or},
    value::Read,
};

pub(crate) const EVENT: Kind = Kind {
    short_names: &["ev"],
    metadata: Metadata::with_bare_finalizers(path_segment),
    validate: |event| validate(event, "reportingComponent"),
    columns: &[
        column("Last Seen", Timed(last_seen), "How long ago it last happened."),
        column("Type", Text("type"), "Normal or Warning."),
        column("Reason", Text("reason"), "What happened, in a word."),
        column("Object", With(object), "What it happened to."),
        column("Subobject", Text("involvedObject.fieldPath"), "The part of the object that it concerns.").wide(),
        column("Source", With(source), "Who reported it.").wide(),
        column("Message", With(|event| event.text("message").trim().to_owned()), "What happened."),
        column("First Seen", Timed(first_seen), "How long ago it first happened.").wide(),
        column("Count", Number(count), "How often it has happened.").wide(),
        NAME.wide(),
    ],
    selectable: &[
        ("involvedObject.kind", Text("involvedObject.kind")),
        ("involvedObject.namespace", Text("involvedObject.namespace")),
        ("involvedObject.name", Text("involvedObject.name")),
        ("involvedObject.uid", Text("involvedObject.uid")),
        ("involvedObject.apiVersion", Text("involvedObject.apiVersion")),
        ("involvedObject.resourceVersion", Text("involvedObject.resourceVersion")),
        ("involvedObject.fieldPath", Text("involvedObject.fieldPath")),
        ("reason", Text("reason")),
        ("reportingComponent", Text("reportingComponent")),
        ("type", Text("type")),
        ("source", crate::table::Cell::Either("source.component", "reportingComponent")),
    ],
    habits: &[Habit::CreatesOnUpdate],
    time_to_live: Some(Duration::from_hours(1)),
    ..Kind::namespaced("Event", "events")
};

/// An event with an `eventTime` is of the newer sort, and must say more. `reporter` is the API group's name for who sent it.
pub(crate) fn validate(event: Check, reporter: &'static str) {
    let (about, home) = (event.at("involvedObject.namespace"), event.value.text("metadata.namespace"));
    let is_at_home = match (about.str(), event.has("eventTime")) {
        ("", is_new) => home == "default" || is_new && home == "kube-system",
        (namespace, is_new) => is_new || namespace == home,
    };
    about.or_zero().invalid_if(!is_at_home, "does not match event.namespace");
    if event.has("eventTime") {
        event.require(&["reportingInstance", "action", "reason"]);
        event.at_as("reportingComponent", reporter).is(qualified_name).required();
        for (field, most) in [("reportingInstance", 128), ("action", 128), ("reason", 128), ("message", 1024)] {
            event.at(field).invalid_if(event.text(field).len() > most, &format!("can have at most {most} characters"));
        }
    }
}

fn first_seen(event: &Value, now: Timestamp) -> String {
    age(event.time("firstTimestamp").or(event.time("eventTime")), now)
}

fn last_seen(event: &Value, now: Timestamp) -> String {
    let times = ["series.lastObservedTime", "lastTimestamp", "firstTimestamp", "eventTime"];
    age(times.iter().find_map(|path| event.time(path)), now)
}

fn count(event: &Value) -> Value {
    event.at("series").get("count").or(event.get("count")).cloned().unwrap_or(1.into())
}

fn object(event: &Value) -> String {
    let kind = event.text("involvedObject.kind").to_lowercase();
    if event.has("involvedObject.name") { format!("{kind}/{}", event.text("involvedObject.name")) } else { kind }
}

fn component(event: &Value) -> String {
    or(event.text("source.component"), event.text("reportingComponent"))
}

fn source(event: &Value) -> String {
    match or(event.text("source.host"), event.text("reportingInstance")) {
        instance if instance.is_empty() => component(event),
        instance => format!("{}, {instance}", component(event)),
    }
}
