//! The `events.k8s.io` group: the core group's Events, with other names for some fields and stricter rules.
//!
//! As upstream, errors name the fields of the core group.

use serde_json::Value;

use super::core::event::{self, EVENT};
use crate::{Metadata, View, check::Check, kind::Kind, syntax::dns_subdomain, table::Cell::Text, value::Edit};

/// Each field's name in the core group, and here.
const RENAMED: [(&str, &str); 7] = [
    ("involvedObject", "regarding"),
    ("message", "note"),
    ("reportingComponent", "reportingController"),
    ("source", "deprecatedSource"),
    ("firstTimestamp", "deprecatedFirstTimestamp"),
    ("lastTimestamp", "deprecatedLastTimestamp"),
    ("count", "deprecatedCount"),
];

pub(super) const V1: &[Kind] = &[Kind {
    view: Some(View {
        stored_api_version: "v1",
        from_stored: |event| convert(event, "events.k8s.io/v1", RENAMED),
        to_stored: |event| convert(event, "v1", RENAMED.map(|(core, here)| (here, core))),
    }),
    metadata: Metadata::named(dns_subdomain),
    validate,
    // In the order of the stored kind's.
    selectable: &[
        ("regarding.kind", Text("involvedObject.kind")),
        ("regarding.namespace", Text("involvedObject.namespace")),
        ("regarding.name", Text("involvedObject.name")),
        ("regarding.uid", Text("involvedObject.uid")),
        ("regarding.apiVersion", Text("involvedObject.apiVersion")),
        ("regarding.resourceVersion", Text("involvedObject.resourceVersion")),
        ("regarding.fieldPath", Text("involvedObject.fieldPath")),
        ("reason", Text("reason")),
        ("reportingController", Text("reportingComponent")),
        ("type", Text("type")),
    ],
    ..EVENT
}];

fn convert(mut event: Value, api_version: &str, renamed: [(&str, &str); 7]) -> Value {
    renamed.iter().for_each(|(from, to)| event.rename(from, to));
    super::converted(event, api_version, "Event")
}

fn validate(event: Check) {
    event::validate(event, "reportingController");
    let series = event.at("series");
    if series.is_set() && series.value != series.old {
        series.at("count").or_zero().at_least(2);
        series.at("lastObservedTime").required();
    }
    if event.is_update() {
        let others = ["reason", "related", "action", "reportingInstance", "type", "eventTime"];
        for field in RENAMED.map(|(core, _)| core).into_iter().chain(others) {
            event.at_as(field, if field == "reportingComponent" { "reportingController" } else { field }).immutable();
        }
        return;
    }
    event.at("eventTime").required();
    event.at("type").or_zero().among(&["Normal", "Warning"]);
    for field in ["firstTimestamp", "lastTimestamp", "count", "source"].map(|field| event.at(field)) {
        field.when(!field.is_blank()).unwanted("needs to be unset");
    }
}
