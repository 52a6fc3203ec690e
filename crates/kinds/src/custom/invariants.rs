//! What Kubernetes' own keywords ask of an object: sound embedded resources, and lists without repeated items.

use std::collections::HashMap;

use coracle_api::schema::ListType;
use serde_json::Value;

use super::{
    node::weight,
    place::{Path, Place},
    validate::shown,
};
use crate::{
    FieldError, Metadata, Problem, Report, Write,
    check::{self, Check, MAX_FINDINGS},
    syntax::{dns_1035_label, ensure, path_segment},
    value::Read,
};

/// Checks the embedded resources at `place` and below it.
pub(crate) fn embedded(place: Place, write: &Write, errors: &mut Vec<FieldError>) {
    if place.node.is_resource && place.value.is_object() && errors.len() < MAX_FINDINGS {
        let found = resource(place.value, write).into_iter();
        errors.extend(found.map(|error| FieldError { field: format!("{}.{}", place.path, error.field), ..error }));
    }
    place.children().for_each(|child| embedded(child, write, errors));
}

/// An embedded resource is always judged as a new one, and needs no name.
pub(crate) fn resource(object: &Value, write: &Write) -> Vec<FieldError> {
    let rules = |object: Check| {
        for field in ["apiVersion", "kind"].map(|field| object.at(field)) {
            field.required_if(!field.is_set(), "must not be empty").invalid_if(*field == "", "must not be empty");
        }
        object
            .at("apiVersion")
            .is(|text| ensure(text.matches('/').count() < 2, "must be a version, or a group and a version"));
        object.at("kind").optional().is(|kind| dns_1035_label(&kind.to_lowercase()));
        object.at("metadata").then(|meta| Metadata::with_bare_finalizers(path_segment).check_unnamed(meta));
    };
    let mut report = Report::default();
    check::run(object, &Write { old: None, ..*write }, &mut report, &rules);
    report.errors
}

/// Reports the first repetition of each item of a set, and of each key of a keyed list.
pub(crate) fn repetitions(place: Place, errors: &mut Vec<FieldError>) {
    let mut report = |index, problem, value: Option<Value>, detail| {
        if errors.len() < MAX_FINDINGS {
            errors.push(FieldError::new(Path::Index(&place.path, index).to_string(), problem, value, detail));
        }
    };
    let (items, is_keyed) = (place.value.list(""), place.node.list_type == ListType::Map);
    if let Some(index) = items.iter().position(|item| is_keyed && !item.is_object() && !item.is_null()) {
        report(index, Problem::Invalid, shown(&items[index]), "must be an object for an array of list-type map");
    } else if place.node.list_type != ListType::Atomic && items.len() > 1 {
        let mut seen = HashMap::new();
        for (index, item) in items.iter().enumerate().filter(|(_, item)| !is_keyed || item.is_object()) {
            let key = if is_keyed { place.key_of(item) } else { vec![Some(item)] };
            if *seen.entry(key).and_modify(|count| *count += 1).or_insert(1) == 2 {
                let keys = place.node.list_keys.iter().filter_map(|key| Some((&**key, item.get(&**key)?.clone())));
                let value = if is_keyed { keys.collect() } else { item.clone() };
                report(index, Problem::Duplicate, (weight(&value) < 1000).then_some(value), "");
            }
        }
    }
    place.children().for_each(|child| repetitions(child, errors));
}
