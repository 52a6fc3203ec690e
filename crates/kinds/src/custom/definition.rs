//! Reads a stored definition into one resource for each of its versions, without reading their schemas.

use std::{collections::BTreeMap, sync::Arc};

use bytes::Bytes;
use serde_json::{Map, Value, value::RawValue};

use super::strategy::Custom;
use crate::{Resource, Subresource, Verb, value::Read};

/// In the order in which upstream's discovery lists them for a custom resource.
const VERBS: &[Verb] = &[
    Verb::Delete,
    Verb::DeleteCollection,
    Verb::Get,
    Verb::List,
    Verb::Patch,
    Verb::Create,
    Verb::Update,
    Verb::Watch,
];

pub struct Definition {
    /// The stored definition with each `spec.versions[].schema` and `metadata.managedFields` left out.
    pub outline: Value,
    /// Every version, served or not, in the order of the spec.
    pub versions: Vec<Version>,
}

pub struct Version {
    pub resource: Resource,
    pub is_served: bool,
    pub is_stored: bool,
    /// The JSON of its `openAPIV3Schema`, a slice of the input.
    pub schema: Bytes,
}

impl Definition {
    pub fn read(json: &Bytes) -> Result<Self, serde_json::Error> {
        let stored: Stored = serde_json::from_slice(json)?;
        let mut schemas = Vec::new();
        let outline = stored.outline(&mut schemas)?;
        let declared = outline.list("spec.versions");
        let current = declared.iter().filter(|version| version.flag("served") && !version.flag("deprecated"));
        let newest = current.map(|version| version.text("name")).max_by_key(|name| version_rank(name));
        let versions = declared.iter().zip(schemas).map(|(version, schema)| {
            let schema = schema.map_or(Bytes::from_static(b"{}"), |raw| json.slice_ref(raw.get().as_bytes()));
            let resource = resource(&outline, version, newest, schema.clone());
            Version { resource, is_served: version.flag("served"), is_stored: version.flag("storage"), schema }
        });
        Ok(Self { versions: versions.collect(), outline })
    }
}

/// What is read of a definition. Each of the two large parts is skipped over once.
#[derive(serde::Deserialize)]
struct Stored<'a> {
    #[serde(borrow, default)]
    metadata: BTreeMap<String, &'a RawValue>,
    #[serde(borrow)]
    spec: Spec<'a>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

#[derive(serde::Deserialize)]
struct Spec<'a> {
    #[serde(borrow)]
    versions: Vec<Declared<'a>>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

#[derive(serde::Deserialize)]
struct Declared<'a> {
    #[serde(borrow, default)]
    schema: BTreeMap<String, &'a RawValue>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

impl<'a> Stored<'a> {
    fn outline(self, schemas: &mut Vec<Option<&'a RawValue>>) -> Result<Value, serde_json::Error> {
        let (mut outline, mut spec) = (Value::from(self.rest), Value::from(self.spec.rest));
        let metadata = self.metadata.into_iter().filter(|(name, _)| name != "managedFields");
        let metadata = metadata.map(|(name, raw)| Ok((name, serde_json::from_str::<Value>(raw.get())?)));
        outline["metadata"] = metadata.collect::<Result<_, serde_json::Error>>()?;
        schemas.extend(self.spec.versions.iter().map(|version| version.schema.get("openAPIV3Schema").copied()));
        spec["versions"] = self.spec.versions.into_iter().map(|version| version.rest).collect();
        outline["spec"] = spec;
        Ok(outline)
    }
}

/// `newest` is the version that is served and not deprecated, and ranks highest.
fn resource(outline: &Value, version: &Value, newest: Option<&str>, schema: Bytes) -> Resource {
    let is_accepted = !outline.text("status.acceptedNames.kind").is_empty();
    let names = outline.at(if is_accepted { "status.acceptedNames" } else { "spec.names" });
    let name_of = |field| crate::table::or(names.text(field), outline["spec"]["names"].text(field));
    let (group, name, kind) = (outline.text("spec.group"), version.text("name"), name_of("kind"));
    let deprecation = version.flag("deprecated").then(|| match version["deprecationWarning"].as_str() {
        Some(warning) => warning.to_owned(),
        None => {
            let newer = newest.filter(|newest| version_rank(newest) > version_rank(name));
            let advice = newer.map(|newer| format!("; use {group}/{newer} {kind}")).unwrap_or_default();
            format!("{group}/{name} {kind} is deprecated{advice}")
        }
    });
    let subresources = [Subresource::STATUS, Subresource::Scale].into_iter();
    Resource {
        group: group.to_owned(),
        version: name.to_owned(),
        kind,
        list_kind: name_of("listKind"),
        plural: name_of("plural"),
        singular: name_of("singular"),
        short_names: names.texts("shortNames").map(str::to_owned).collect(),
        categories: names.texts("categories").map(str::to_owned).collect(),
        namespaced: outline.text("spec.scope") == "Namespaced",
        verbs: VERBS,
        subresources: subresources.filter(|part| version["subresources"].has(part.name())).collect(),
        strategy: Arc::new(Custom::new(version, schema, deprecation)),
        view: None,
    }
}

/// Higher for the version that is preferred: `v2`, `v1`, `v2beta1`, `v1beta2`, `v1beta1`, `v1alpha1`, and then other names
/// in their order.
pub fn version_rank(name: &str) -> impl Ord + use<'_> {
    let number = |digits: &str| digits.parse::<u64>().ok().filter(|_| !digits.starts_with('+'));
    let parts = name.strip_prefix('v').and_then(|rest| match (rest.split_once("alpha"), rest.split_once("beta")) {
        (Some((major, minor)), _) => Some((0, number(major)?, number(minor)?)),
        (_, Some((major, minor))) => Some((1, number(major)?, number(minor)?)),
        _ => Some((2, number(rest)?, 0)),
    });
    (parts, std::cmp::Reverse(name))
}
