//! The strategy of one version of a custom resource.

use std::{collections::BTreeSet, sync::OnceLock};

use bytes::Bytes;
use coracle_api::{excerpt, name, schema::Type};
use jiff::Timestamp;
use serde_json::Value;

use super::{
    columns::Columns,
    defaults, invariants,
    node::{Schema, weight},
    place::{Path, Place},
    rules::Evaluator,
    validate::{Validator, shown},
};
use crate::{
    Column, FieldError, Metadata, Problem, Report, ScalePaths, Strategy, Write,
    check::MAX_FINDINGS,
    meta, table,
    value::{Edit, Read},
};

pub(super) struct Custom {
    json: Bytes,
    /// Most definitions that a cluster has are seldom used.
    schema: OnceLock<Schema>,
    columns: Columns,
    selectable: Vec<String>,
    /// `subresources.scale`, or null.
    scale: Value,
    deprecation: Option<String>,
}

impl Custom {
    /// `version` is an item of `spec.versions`, and `json` is its schema.
    pub fn new(version: &Value, json: Bytes, deprecation: Option<String>) -> Self {
        let selectable =
            version.list("selectableFields").iter().map(|field| undotted(field.text("jsonPath")).to_owned());
        Self {
            json,
            schema: OnceLock::new(),
            columns: Columns::new(version.list("additionalPrinterColumns")),
            selectable: selectable.collect(),
            scale: version.at("subresources.scale").clone(),
            deprecation,
        }
    }

    fn schema(&self) -> &Schema {
        self.schema.get_or_init(|| Schema::new(&serde_json::from_slice(&self.json).unwrap_or_default()))
    }

    fn check_scale(&self, object: &Value, is_status: bool, errors: &mut Vec<FieldError>) {
        for field in ["specReplicasPath", "statusReplicasPath", "labelSelectorPath"].into_iter().skip(is_status.into())
        {
            let Some(path) = self.scale[field].as_str() else { continue };
            let found = undotted(path).split('.').try_fold(Some(object), |value, name| match value {
                None | Some(Value::Null) => Ok(None),
                Some(Value::Object(members)) => Ok(members.get(name)),
                Some(other) => Err(other),
            });
            let (value, detail) = match (field, found) {
                (_, Ok(None)) | ("labelSelectorPath", Ok(Some(Value::String(_)))) => continue,
                (_, Err(value)) => (value, "must lead through objects"),
                ("labelSelectorPath", Ok(Some(value))) => (value, "should be a string"),
                (_, Ok(Some(value))) => match value.as_i64() {
                    Some(0..=0x7fff_ffff) => continue,
                    Some(1..) => (value, "should be less than or equal to 2147483647"),
                    _ => (value, "should be a non-negative integer"),
                },
            };
            errors.push(FieldError::new(path, Problem::Invalid, shown(value), detail));
        }
    }
}

fn undotted(path: &str) -> &str {
    path.strip_prefix('.').unwrap_or(path)
}

impl Strategy for Custom {
    fn own_type(&self) -> Option<Type<'_>> {
        self.schema().type_of(&self.schema().root)
    }

    fn default(&self, object: &mut Value) {
        defaults::fill(&self.schema().root, object);
    }

    fn prepare(&self, object: &mut Value, write: &Write) {
        if let (Some(old), Some("status")) = (write.old, write.part) {
            let managers = object.take_at("metadata.managedFields");
            object.copy("metadata", old);
            object.set("metadata.managedFields", managers);
        }
    }

    fn validate(&self, object: &Value, write: &Write, report: &mut Report) {
        let (root, errors, is_status) = (&self.schema().root, &mut report.errors, write.part == Some("status"));
        if weight(object) > defaults::MAX_BYTES {
            let detail = format!("may not be more than {} bytes with its defaults", defaults::MAX_BYTES);
            return errors.push(FieldError::new(Path::Start("").to_string(), Problem::TooLong, None, detail));
        }
        let whole = Place::root(root, object, write.old);
        match object.get("status") {
            _ if !is_status => errors.extend(Validator::default().check(whole)),
            Some(status) => {
                let status = Place { path: Path::Start("status"), ..whole.member("status", status) };
                errors.extend(Validator::default().check(status));
            }
            None => {}
        }
        self.check_scale(object, is_status, errors);
        let new = Place::root(root, object, None);
        new.children().filter(|_| !is_status).for_each(|child| invariants::embedded(child, write, errors));

        // An object that had a repetition anywhere may have any.
        let (mut repeated, mut before) = (Vec::new(), Vec::new());
        invariants::repetitions(new, &mut repeated);
        if let Some(old) = write.old.filter(|_| !repeated.is_empty()) {
            invariants::repetitions(Place::root(root, old, None), &mut before);
        }
        errors.extend(repeated.into_iter().filter(|_| before.is_empty()));
        Evaluator::default().object(whole, report);
        report.errors.truncate(MAX_FINDINGS);

        let known: BTreeSet<_> = write.old.into_iter().flat_map(|old| old.texts("metadata.finalizers")).collect();
        let added = object.texts("metadata.finalizers").filter(|name| !known.contains(name));
        for name in added.filter(|name| meta::finalizer_with_domain(name).is_err()).take(MAX_FINDINGS) {
            report
                .warnings
                .push(format!("metadata.finalizers: {:?}: prefer a domain-qualified finalizer name", excerpt(name)));
        }
    }

    fn metadata(&self) -> Metadata {
        Metadata::with_bare_finalizers(name::dns_subdomain)
    }

    fn raises_generation(&self, object: &Value, old: &Value) -> Option<bool> {
        let has_more =
            |a: &Value, b: &Value| a.members("").any(|(name, value)| name != "metadata" && b.get(name) != Some(value));
        Some(has_more(object, old) || old.members("").any(|(name, _)| object.get(name).is_none()))
    }

    fn columns(&self) -> Vec<Column> {
        self.columns.headings()
    }

    fn cells(&self, object: &Value, now: Timestamp) -> Vec<Value> {
        self.columns.cells(object, now)
    }

    fn selectable_fields(&self) -> Vec<String> {
        self.selectable.clone()
    }

    fn field_values(&self, json: &[u8]) -> Result<Vec<String>, coracle_api::Error> {
        let object = coracle_api::json::parse_reply(json)?;
        Ok(self.selectable.iter().map(|path| table::plain(object.at(path))).collect())
    }

    fn scale_paths(&self) -> ScalePaths<'_> {
        ScalePaths {
            desired: undotted(self.scale.text("specReplicasPath")),
            actual: undotted(self.scale.text("statusReplicasPath")),
            selector: self.scale["labelSelectorPath"].as_str().filter(|path| !path.is_empty()).map(undotted),
        }
    }

    fn requires_version_on_update(&self) -> bool {
        true
    }

    fn deprecation(&self) -> Option<&str> {
        self.deprecation.as_deref()
    }
}
