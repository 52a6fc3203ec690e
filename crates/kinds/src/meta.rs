//! Rules for what all kinds share: metadata, label selectors and conditions.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::{
    Problem,
    check::Check,
    syntax::{self, Syntax, label_value, qualified_name},
    value::Read,
};

const MAX_ANNOTATION_BYTES: usize = 256 << 10;
const STANDARD_FINALIZERS: [&str; 3] = ["kubernetes", "orphan", "foregroundDeletion"];

/// How strict a kind is about its metadata.
#[derive(Clone, Copy)]
pub struct Metadata {
    pub name: Syntax,
    /// Whether a finalizer of one's own may go without a domain.
    pub bare_finalizers: bool,
}

impl Metadata {
    pub const fn named(name: Syntax) -> Self {
        Self { name, bare_finalizers: false }
    }

    pub const fn with_bare_finalizers(name: Syntax) -> Self {
        Self { name, bare_finalizers: true }
    }

    pub(crate) fn check(self, meta: Check) {
        meta.at("name").required_if(!meta.is_update() && !meta.has("name"), "name or generateName is required");
        self.check_unnamed(meta);
    }

    /// Like [`Self::check`], where the name may be missing.
    pub(crate) fn check_unnamed(self, meta: Check) {
        if meta.is_update() {
            update(meta);
        } else {
            // A prefix may end in a hyphen, since more is put after it.
            let prefix = meta.at("generateName");
            let completed =
                prefix.str().strip_suffix('-').filter(|rest| !rest.is_empty()).map(|rest| format!("{rest}a"));
            prefix.then(|_| _ = prefix.holds(completed.as_deref().unwrap_or(prefix.str()), self.name));
            meta.at("name").is(self.name);
            meta.at("namespace").is(syntax::dns_label);
            meta.at("generation").at_least(0);
        }
        labels(meta.at("labels"));
        annotations(meta.at("annotations"));
        owners(meta.at("ownerReferences"));
        self.finalizers(meta.at("finalizers"));
    }

    fn finalizers(self, list: Check) {
        list.unindexed().for_each(|finalizer| _ = finalizer.is(qualified_name));
        let has = |name| list.texts("").any(|finalizer| finalizer == name);
        list.invalid_if(has("orphan") && has("foregroundDeletion"), "orphan and foregroundDeletion exclude each other");
        list.when(!self.bare_finalizers).each(|finalizer| _ = finalizer.is(finalizer_with_domain));
    }
}

pub(crate) fn finalizer_with_domain(name: &str) -> Result<(), &'static str> {
    syntax::ensure(
        name.contains('/') || STANDARD_FINALIZERS.contains(&name),
        "must be a standard finalizer or have a domain",
    )
}

fn update(meta: Check) {
    for field in ["name", "namespace", "uid", "creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds"] {
        meta.at(field).immutable();
    }
    if meta.old.has("deletionTimestamp") {
        let before: BTreeSet<_> = meta.old.texts("finalizers").collect();
        let is_added = meta.texts("finalizers").any(|finalizer| !before.contains(finalizer));
        meta.at("finalizers").forbidden_if(is_added, "no new finalizers can be added if the object is being deleted");
    }
}

/// Removes exact repetitions among an object's owners, and returns a warning if there were any.
pub(crate) fn drop_repeated_owners(object: &mut Value) -> Option<String> {
    let owners = object.pointer_mut("/metadata/ownerReferences")?.as_array_mut().filter(|owners| owners.len() > 1)?;
    let (given, mut seen) = (owners.len(), BTreeSet::new());
    owners.retain(|owner| seen.insert(owner.to_string()));
    (owners.len() < given).then(|| "metadata.ownerReferences: repeated entries were dropped".to_owned())
}

fn owners(list: Check) {
    for owner in list.unindexed() {
        let version = owner.text("apiVersion").split_once('/').map_or(owner.value.text("apiVersion"), |(_, rest)| rest);
        owner.at("apiVersion").invalid_if(version.is_empty() || version.contains('/'), "must name a version");
        for field in ["kind", "name", "uid"].map(|field| owner.at(field)) {
            field.invalid_if(field.is_empty(), "must not be empty");
        }
        owner.invalid_if(owner["apiVersion"] == "v1" && owner["kind"] == "Event", "an Event cannot be an owner");
    }
    let controllers = list.items().filter(|owner| owner.flag("controller")).count();
    list.invalid_if(controllers > 1, "only one reference can have controller set to true");
}

pub(crate) fn labels(map: Check) {
    for (key, value) in map.value.members("") {
        map.holds(key, qualified_name).holds(value.text(""), label_value);
    }
}

pub(crate) fn annotations(map: Check) {
    let mut size = 0;
    for (key, value) in map.value.members("") {
        map.holds(key, |key| qualified_name(&key.to_lowercase()));
        size += key.len() + value.text("").len();
    }
    map.fail_if(size > MAX_ANNOTATION_BYTES, Problem::TooLong, "may not be more than 262144 bytes");
}

/// The metadata of an object that is to be made from a template, which may have only labels and annotations.
pub(crate) fn template(meta: Check) {
    labels(meta.at("labels"));
    annotations(meta.at("annotations"));
    for (name, _) in meta.value.members("").filter(|(name, _)| !["labels", "annotations"].contains(&name.as_str())) {
        meta.at_as(name, if name == "uid" { "uID" } else { name }).forbidden("cannot be set");
    }
}

pub(crate) fn selector(selector: Check) {
    labels(selector.at("matchLabels"));
    for expression in selector.at("matchExpressions").items() {
        set_operator(expression);
        expression.at("key").is(qualified_name);
        expression.at("values").each(|value| _ = value.is(label_value));
    }
}

/// The operator of an expression, and whether it has values.
pub(crate) fn set_operator(expression: Check) {
    let values = expression.at("values");
    match expression.text("operator") {
        "In" | "NotIn" => values.required(),
        "Exists" | "DoesNotExist" => {
            values.forbidden("may not be specified when `operator` is 'Exists' or 'DoesNotExist'")
        }
        _ => expression.at("operator").invalid("not a valid selector operator"),
    };
}

/// A list of the standard `Condition`.
pub(crate) fn conditions(list: Check) {
    list.distinct("type").each(|condition| {
        condition.at("type").is(qualified_name);
        condition.at("status").one_of(&["False", "True", "Unknown"]);
        condition.at("observedGeneration").at_least(0);
        condition.at("lastTransitionTime").required();
        condition.at("reason").required().max_bytes(1024).is(|reason| {
            let is_framed = reason.starts_with(|c: char| c.is_ascii_alphabetic()) && !reason.ends_with([',', ':']);
            syntax::ensure(is_framed && syntax::only(reason, "_,:"), "must be a word such as NotReady")
        });
        condition.at("message").max_bytes(32 << 10);
    });
}

/// A number that is not negative, or a percentage.
pub(crate) fn count_or_percent(amount: Check) {
    match amount.as_str() {
        Some(text) => {
            amount.invalid_if(syntax::percentage(text).is_none(), "must be a number, or a percentage such as 25%")
        }
        None => amount.at_least(0),
    };
}

/// Like [`count_or_percent`], up to 100%.
pub(crate) fn count_or_share(amount: Check) {
    count_or_percent(amount);
    amount.invalid_if(syntax::percentage(amount.str()) > Some(100), "must not be greater than 100%");
}

pub(crate) fn port_number_or_name(port: Check) {
    if port.is_string() {
        port.is(syntax::port_name)
    } else {
        port.port()
    };
}
