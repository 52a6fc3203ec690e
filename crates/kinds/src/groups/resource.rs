//! The `resource.k8s.io` group: dynamic allocation of devices. Coracle stores these objects, and allocates nothing.

use std::collections::BTreeSet;

use coracle_cel::{Environment, Shape, Type};
use serde_json::Value;

use crate::{
    Problem,
    check::Check,
    expression,
    kind::{Habit, Kind, STATUS},
    meta,
    pod::scheduling,
    syntax::{c_identifier, dns_label, dns_subdomain, driver_name, ensure, label_value, qualified_name},
    table::{AGE, Cell::*, NAME, column, join, or},
    value::{Edit, Read},
};

pub(super) const V1: &[Kind] = &[CLASS, CLAIM, TEMPLATE, SLICE];

const MAX_ITEMS: usize = 32;

const CLASS: Kind = Kind {
    disabled: &["spec.extendedResourceName"],
    generation: &["spec"],
    validate: |class| {
        selectors(class.at("spec").no_effect());
        class.at("spec.config").max_items(MAX_ITEMS).each(configuration);
    },
    columns: &[NAME, AGE],
    habits: &[Habit::ReturnsDeletedObject],
    ..Kind::cluster_wide("DeviceClass", "deviceclasses")
};

const CLAIM: Kind = Kind {
    subresources: STATUS,
    default: |claim| claim.each("spec", &mut default_claim),
    prepare: |claim, _| claim.each("spec", &mut drop_disabled),
    validate: |claim| claim_spec(claim, claim.at("spec").immutable()),
    validate_status: |claim| {
        let (allocation, consumers) = (claim.at("status.allocation"), claim.at("status.reservedFor"));
        allocation.invalid_if(
            allocation.is_set() && allocation.is_changed() && !allocation.old.is_null(),
            "field is immutable",
        );
        consumers.max_items(256).each(|consumer| _ = consumer.require(&["resource", "name", "uid"]));
        consumers.when(!allocation.is_set()).forbidden("may not be specified when `allocation` is not set");
    },
    columns: &[NAME, column("State", With(state), "Whether it has its devices, and is in use."), AGE],
    habits: &[Habit::ReturnsDeletedObject],
    ..Kind::namespaced("ResourceClaim", "resourceclaims")
};

const TEMPLATE: Kind = Kind {
    default: |template| template.each("spec.spec", &mut default_claim),
    prepare: |template, _| template.each("spec.spec", &mut drop_disabled),
    validate: |template| {
        meta::template(template.at("spec").immutable().at("metadata"));
        claim_spec(template, template.at("spec.spec"));
    },
    columns: &[NAME, AGE],
    habits: &[Habit::ReturnsDeletedObject],
    ..Kind::namespaced("ResourceClaimTemplate", "resourceclaimtemplates")
};

const SLICE: Kind = Kind {
    disabled: &[
        "spec.perDeviceNodeSelection",
        "spec.sharedCounters",
        "spec.devices.*.allNodes",
        "spec.devices.*.allowMultipleAllocations",
        "spec.devices.*.bindingConditions",
        "spec.devices.*.bindingFailureConditions",
        "spec.devices.*.bindsToNode",
        "spec.devices.*.capacity.*.requestPolicy",
        "spec.devices.*.consumesCounters",
        "spec.devices.*.nodeName",
        "spec.devices.*.nodeSelector",
        "spec.devices.*.taints",
    ],
    generation: &["spec"],
    validate: slice,
    columns: &[
        NAME,
        column("Node", Text("spec.nodeName"), "The node that has its devices."),
        column("Driver", Text("spec.driver"), "The driver of its devices."),
        column("Pool", Text("spec.pool.name"), "The pool that it is part of."),
        AGE,
    ],
    selectable: &[("spec.nodeName", Text("spec.nodeName")), ("spec.driver", Text("spec.driver"))],
    habits: &[Habit::ReturnsDeletedObject],
    ..Kind::cluster_wide("ResourceSlice", "resourceslices")
};

const ALTERNATIVES: [&str; 2] = ["devices.requests.*.exactly", "devices.requests.*.firstAvailable.*"];

fn default_claim(spec: &mut Value) {
    for path in ALTERNATIVES {
        spec.each(path, &mut |request| {
            request.fill("allocationMode", "ExactCount");
            request.fill("count", (request.text("allocationMode") == "ExactCount").then_some(1));
            request.fill("tolerations.*.operator", "Equal");
        });
    }
}

fn drop_disabled(spec: &mut Value) {
    ALTERNATIVES.iter().for_each(|path| spec.each(path, &mut |request| request.remove("capacity")));
    spec.remove("devices.constraints.*.distinctAttribute");
}

fn claim_spec<'a>(object: Check<'a>, spec: Check<'a>) {
    for request in spec.at("devices.requests").shown_at(object.at("spec.devices.requests")).items() {
        request
            .at("adminAccess")
            .forbidden_if(request.flag("exactly.adminAccess"), "Coracle does not grant admin access to devices");
    }
    let (devices, mut names) = (spec.no_effect().at("devices"), BTreeSet::new());
    for request in devices.at("requests").max_items(MAX_ITEMS).distinct("name").items() {
        let name = request.at("name").is(dns_label).str();
        names.insert((name, None));
        match request.count(&["exactly", "firstAvailable"]) {
            0 => request.required_if(true, "one of `exactly` and `firstAvailable` is required"),
            count => request.invalid_if(count > 1, "may have only one of `exactly` and `firstAvailable`"),
        };
        request.at("exactly").then(alternative);
        for choice in request.at("firstAvailable").max_items(8).distinct("name").items() {
            names.insert((name, Some(choice.at("name").is(dns_label).str())));
            alternative(choice);
        }
    }
    let requests = |list: Check| {
        list.max_items(MAX_ITEMS).distinct("").each(|name| {
            let parts =
                name.str().split_once('/').map_or((name.str(), None), |(request, choice)| (request, Some(choice)));
            name.invalid_if(!names.contains(&parts), "must be the name of a request in the claim");
        });
    };
    for constraint in devices.at("constraints").max_items(MAX_ITEMS).items() {
        requests(constraint.at("requests"));
        constraint
            .at("matchAttribute")
            .required()
            .is(|name| ensure(name.contains('/'), "must include a domain").and(attribute_name(name)));
    }
    devices.at("config").max_items(MAX_ITEMS).each(configuration).each(|config| requests(config.at("requests")));
}

fn alternative(request: Check) {
    request.at("deviceClassName").required().is(dns_subdomain);
    selectors(request);
    let count = request.at("count");
    match request.at("allocationMode").one_of(&["All", "ExactCount"]).str() {
        "All" => count.unwanted("must not be specified when allocationMode is 'All'"),
        mode => count.when(mode == "ExactCount").at_least(1),
    };
    for toleration in request.at("tolerations").max_items(16).items() {
        toleration.at("key").is(qualified_name);
        let value = toleration.at("value");
        match toleration.at("operator").one_of(&["Equal", "Exists"]).str() {
            "Exists" => value.unwanted("must be empty for the operator Exists"),
            operator => value.when(operator == "Equal").is(label_value),
        };
        toleration.at("effect").one_of(&["NoExecute", "NoSchedule"]);
    }
}

fn selectors(owner: Check) {
    for selector in owner.at("selectors").max_items(MAX_ITEMS).items() {
        selector.at("cel").required().then(|cel| {
            let text = cel.at("expression").max_bytes(10 << 10);
            if text.is_empty() {
                text.invalid("compilation failed: it is empty");
            } else {
                expression::check(text, &selector_environment(), &[Type::BOOL, Type::Dyn]);
            }
        });
    }
}

fn selector_environment() -> Environment {
    let by_domain = |value| Shape::of(Type::map(Type::STRING, Type::map(Type::STRING, value)));
    let fields = [
        ("driver", Shape::of(Type::STRING)),
        ("attributes", by_domain(Type::Dyn)),
        ("capacity", by_domain(Type::QUANTITY)),
    ];
    Environment::default().with("device", Shape::record("kubernetes.DRADevice", fields)).with_bind()
}

fn configuration(configuration: Check) {
    configuration.at("opaque").required().then(|opaque| {
        opaque.at("driver").driver();
        let parameters = opaque.at("parameters").required();
        parameters.when(!parameters.is_object()).unwanted("must be a JSON object");
        parameters.fail_if(
            parameters.to_string().len() > 10 << 10,
            Problem::TooLong,
            "may not be more than 10240 bytes",
        );
    });
}

/// An identifier, with or without a domain.
fn attribute_name(name: &str) -> Result<(), &'static str> {
    let (domain, identifier) = name.split_once('/').unwrap_or(("implied", name));
    ensure(
        domain.len() <= 63 && identifier.len() <= 32,
        "may have at most 63 characters before its slash and 32 after",
    )?;
    driver_name(domain).and(c_identifier(identifier))
}

fn slice(slice: Check) {
    let spec = slice.at("spec").no_effect();
    spec.at("driver").immutable().driver();
    spec.at("pool.name").immutable().required().max_bytes(253).is(|name| name.split('/').try_for_each(dns_subdomain));
    spec.at("pool.generation").at_least(0);
    spec.at("pool.resourceSliceCount").at_least(1);
    spec.at("nodeName").immutable().is(dns_subdomain);
    spec.at("allNodes").when(!spec.flag("allNodes")).unwanted("must be either unset or true");
    spec.at("nodeSelector").then(scheduling::node_selector).then(|selector| {
        selector
            .at("nodeSelectorTerms")
            .invalid_if(selector.list("nodeSelectorTerms").len() != 1, "must have exactly one term");
    });
    match [!spec.text("nodeName").is_empty(), spec.has("nodeSelector"), spec.flag("allNodes")]
        .iter()
        .filter(|set| **set)
        .count()
    {
        0 => spec.required_if(true, "one of `nodeName`, `nodeSelector` and `allNodes` is required"),
        count => spec.invalid_if(count > 1, "may have only one of `nodeName`, `nodeSelector` and `allNodes`"),
    };
    spec.at("devices").max_items(128).distinct("name").each(device);
}

fn device(device: Check) {
    let (attributes, capacity) = (device.at("attributes"), device.at("capacity"));
    device.at("name").is(dns_label);
    device.invalid_if(
        attributes.len() + capacity.len() > MAX_ITEMS,
        "may have at most 32 attributes and capacities together",
    );
    attributes.entries().chain(capacity.entries()).for_each(|(name, entry)| _ = entry.holds(name, attribute_name));
    for (_, attribute) in attributes.entries() {
        attribute.required_if(attribute.is_blank(), "exactly one value must be specified");
        attribute.invalid_if(attribute.len() > 1, "exactly one value must be specified");
        attribute.at("string").max_bytes(64);
        attribute
            .at("version")
            .max_bytes(64)
            .is(|text| ensure(semver::Version::parse(text).is_ok(), "must be a semantic version"));
    }
}

fn state(claim: &Value) -> String {
    let states = [
        ("metadata.deletionTimestamp", "deleted"),
        ("status.allocation", "allocated"),
        ("status.reservedFor", "reserved"),
    ];
    or(join(states.iter().filter(|(path, _)| claim.has(path)).map(|(_, state)| *state)), "pending")
}
