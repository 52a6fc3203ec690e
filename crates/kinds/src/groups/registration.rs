//! The `apiregistration.k8s.io` group.

use coracle_api::{scalar, schema::Shape};
use serde_json::{Value, json};

use crate::{
    Metadata, Write,
    check::Check,
    kind::{Habit, Kind, STATUS},
    syntax::{dns_1035_label, dns_subdomain, path_segment},
    table::{AGE, Cell::With, NAME, column},
    value::{Edit, Read},
};

pub(super) const V1: &[Kind] = &[Kind {
    categories: &["api-extensions"],
    subresources: STATUS,
    default: |api| api.fill("spec.service.port", 443),
    prepare,
    metadata: Metadata::with_bare_finalizers(path_segment),
    validate,
    validate_status: |api| {
        api.at("status.conditions").each(|it| _ = it.at("status").one_of(&["True", "False", "Unknown"]));
    },
    columns: &[
        NAME,
        column("Service", With(service), "The Service that serves it, or Local."),
        column("Available", With(availability), "Whether it answers."),
        AGE,
    ],
    habits: &[Habit::RequiresVersionOnUpdate],
    ..Kind::cluster_wide("APIService", "apiservices")
}];

fn prepare(api: &mut Value, write: &Write) {
    if write.part.is_none() && !api.has("spec.service") && write.old.is_none_or(|old| old.has("spec.service")) {
        let condition = json!({
            "type": "Available",
            "status": "True",
            "reason": "Local",
            "message": "Local APIServices are always available",
            "lastTransitionTime": scalar::time_value(write.now, Shape::Time),
        });
        api.set("status.conditions", json!([condition]));
    }
}

fn validate(api: Check) {
    let (name, spec) = (api.at("metadata.name"), api.at("spec"));
    let expected = format!("{}.{}", spec.text("version"), spec.text("group"));
    name.invalid_if(name.is_set() && name.str() != expected, "must be spec.version, a dot, and spec.group");
    let is_core = !spec.has("group");
    spec.at("group").required_if(is_core && spec.text("version") != "v1", "only v1 has no group").is(dns_subdomain);
    spec.at("version").or_zero().is(dns_1035_label);
    spec.at("groupPriorityMinimum").within(1..=20_000);
    spec.at("versionPriority").within(1..=1000);
    let unverified = spec.at("insecureSkipTLSVerify");
    if spec.has("service") {
        spec.at("service").require(&["namespace", "name"]).at("port").port();
        unverified.when(spec.has("caBundle")).unwanted("may not be true if caBundle is present");
    } else {
        spec.at("caBundle").unwanted("needs a service");
        unverified.unwanted("needs a service");
    }
}

fn service(api: &Value) -> String {
    api["spec"].get("service").map_or("Local".into(), |it| format!("{}/{}", it.text("namespace"), it.text("name")))
}

fn availability(api: &Value) -> String {
    match api.list("status.conditions").iter().find(|it| it["type"] == "Available") {
        None => "Unknown".into(),
        Some(it) if it["status"] == "True" || !it.has("reason") => it.text("status").into(),
        Some(it) => format!("{} ({})", it.text("status"), it.text("reason")),
    }
}
