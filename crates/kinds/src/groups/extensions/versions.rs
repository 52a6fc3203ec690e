//! A definition's versions, with their schemas, subresources, columns and selectable fields.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{defaults, keywords, structure};
use crate::{
    Problem,
    check::Check,
    custom::{COLUMN_FORMATS, COLUMN_TYPES, node::Schema, rules},
    syntax::{dns_1035_label, ensure},
    value::Read,
};

const MAX_SELECTABLE_FIELDS: usize = 8;

/// What the root may say if the status is validated apart from the rest.
const ROOT_KEYWORDS_WITH_STATUS: [&str; 22] = [
    "description",
    "type",
    "format",
    "title",
    "maximum",
    "exclusiveMaximum",
    "minimum",
    "exclusiveMinimum",
    "maxLength",
    "minLength",
    "pattern",
    "maxItems",
    "minItems",
    "uniqueItems",
    "multipleOf",
    "required",
    "items",
    "properties",
    "externalDocs",
    "example",
    "x-kubernetes-preserve-unknown-fields",
    "x-kubernetes-validations",
];

pub(super) fn check(spec: Check) {
    let (list, versions) = (spec.at("versions"), spec.value.list("versions"));
    let names: BTreeSet<_> = versions.iter().map(|version| version.text("name")).collect();
    list.invalid_if(names.len() < versions.len(), "must contain unique version names");
    let stored = versions.iter().filter(|version| version.flag("storage")).count();
    list.invalid_if(stored != 1, "must have exactly one version marked as storage version");
    list.item(0).at("name").optional().shown_at(spec.at("version")).is(dns_1035_label);

    // Upstream judges once what all versions have in common, and reports it as a field of the spec.
    let is_common = |field| versions.windows(2).all(|pair| pair[0][field] == pair[1][field]);
    let fields = ["schema", "subresources", "additionalPrinterColumns", "selectableFields"]
        .map(|field| (field, is_common(field)));
    let [(_, has_one_schema), .., (_, has_one_selection)] = fields;
    let any_status = versions.iter().any(|version| version.has("subresources.status"));
    for (index, version) in list.items().enumerate() {
        version.at("name").is(dns_1035_label);
        version
            .at("deprecationWarning")
            .when(!version.flag("deprecated"))
            .unwanted("can only be set for deprecated versions");
        version.at("deprecationWarning").when(version.flag("deprecated")).is(|warning| {
            ensure((1..=256).contains(&warning.len()), "must be between 1 and 256 characters long")?;
            ensure(!warning.contains(|c: char| c.is_control() || c.is_whitespace() && c != ' '), "must be printable")
        });
        version.at("schema.openAPIV3Schema").required();

        let [schema, parts, columns, selectable] = fields.map(|(field, is_common)| match is_common {
            true => version.at(field).when(index == 0).shown_at(spec.at(if field == "schema" {
                "validation"
            } else {
                field
            })),
            false => version.at(field),
        });
        let has_status = if has_one_schema { any_status } else { version.has("subresources.status") };
        schema.at("openAPIV3Schema").then(|root| self::schema(root, has_status));
        parts.at("scale").then(scale);
        columns.each(column);
        // As upstream, which looks for the schema only at the level at which it has put the fields.
        if has_one_schema == has_one_selection && version.has("schema.openAPIV3Schema") {
            selectable.then(|list| selectable_fields(list, version.value.at("schema.openAPIV3Schema")));
        } else {
            selectable.unwanted("needs a schema, and must be the same in all versions exactly if the schema is");
        }
    }
}

fn schema(root: Check, has_status: bool) {
    if has_status {
        let is_plain = root.members("").all(|(keyword, _)| ROOT_KEYWORDS_WITH_STATUS.contains(&&**keyword));
        let is_other = root.has("type") && root["type"] != "object";
        root.at("type").invalid_if(is_other, "must be object at the root if the status subresource is enabled");
        if !is_plain && !is_other {
            root.invalid(format_args!(
                "may have only {} if the status subresource is enabled",
                ROOT_KEYWORDS_WITH_STATUS.join(", ")
            ));
        }
    }
    // What is stored was found sound, and stays acceptable if the rules grow stricter.
    if root.value == root.old {
        return;
    }
    root.at("nullable").forbidden("nullable cannot be true at the root");
    let mut unsupported = None;
    let has_sound_keywords = root.passes(|root| unsupported = keywords::check(root));
    if let Some(keyword) = unsupported {
        root.fail_if(has_sound_keywords, Problem::Invalid, &format!("'{keyword}' is not supported"));
        return;
    }
    let schema = Schema::new(&root);
    if root.passes(|root| structure::check(root, &schema.patterns)) {
        let has_sound_defaults = root.passes(|root| defaults::check(root, &schema));
        rules::check(root, &schema.root, has_sound_keywords && has_sound_defaults);
    }
}

fn scale(scale: Check) {
    scale
        .at("specReplicasPath")
        .required()
        .is(|path| ensure(path.starts_with(".spec."), "should be a json path under .spec"));
    scale
        .at("statusReplicasPath")
        .required()
        .is(|path| ensure(path.starts_with(".status."), "should be a json path under .status"));
    scale.at("labelSelectorPath").optional().is(|path| {
        ensure(
            path.starts_with(".spec.") || path.starts_with(".status."),
            "should be a json path under either .spec or .status",
        )
    });
}

fn column(column: Check) {
    column.at("name").required();
    column.at("type").required().among(COLUMN_TYPES);
    column.at("format").among(COLUMN_FORMATS);
    column
        .at_as("jsonPath", "JSONPath")
        .required()
        .is(|path| ensure(path.starts_with('.'), "must be a simple json path starting with ."));
}

fn selectable_fields(list: Check, root: &Value) {
    let mut seen = BTreeSet::new();
    for path in list.items().map(|field| field.at("jsonPath").required()).filter(|path| path.is_set()) {
        let names = path.str().strip_prefix('.').filter(|names| !names.contains(['[', ']', '\'']));
        let found = names.and_then(|names| {
            names.split('.').try_fold(root, |schema, name| match schema.get("properties") {
                _ if name.is_empty() => None,
                Some(properties) => properties.get(name),
                None => schema.get("additionalProperties").filter(|schema| schema.is_object()),
            })
        });
        let Some(schema) = found else {
            path.invalid("must be a path such as .spec.name, to a field that the schema has");
            continue;
        };
        path.invalid_if(path.str().split('.').nth(1) == Some("metadata"), "must not point to fields in metadata");
        let is_scalar = matches!(schema.text("type"), "string" | "boolean" | "integer");
        path.invalid_if(!is_scalar, "must point to a field of type string, boolean or integer").unique(&mut seen);
    }
    if seen.len() > MAX_SELECTABLE_FIELDS {
        list.max_items(MAX_SELECTABLE_FIELDS);
    }
}
