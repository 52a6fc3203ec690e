//! Joins the Go types with their OpenAPI definitions, and writes the result as Rust.

use std::{collections::BTreeMap, fmt::Write};

use anyhow::{Context, Result, bail};
use coracle_api::schema::Flags;
use serde_json::{Map, Value};

use super::go::{Field, Kind, Program, Type};

/// The folders of `k8s.io/api` whose group is not the folder's name plus `.k8s.io`.
const GROUPS: [(&str, &str); 7] = [
    ("apps", "apps"),
    ("autoscaling", "autoscaling"),
    ("batch", "batch"),
    ("core", ""),
    ("flowcontrol", "flowcontrol.apiserver.k8s.io"),
    ("policy", "policy"),
    ("rbac", "rbac.authorization.k8s.io"),
];
const PARENTS: [&str; 4] = [
    "k8s.io/api",
    "k8s.io/apimachinery/pkg/apis",
    "k8s.io/apiextensions-apiserver/pkg/apis",
    "k8s.io/kube-aggregator/pkg/apis",
];

/// Types that no kind refers to: `autoscaling/v1` writes them into annotations.
const IN_ANNOTATIONS: [&str; 3] = ["HorizontalPodAutoscalerCondition", "MetricSpec", "MetricStatus"];

const PREAMBLE: &str = "\
// Written by `cargo xtask schema`; do not edit. A field is (name, type, protobuf numbers, flags, merge key, default).

use std::borrow::Cow::Borrowed as B;

use super::{FieldDef, Flags, Form, ListDef, ListType, Shape, StructDef, TypeDef, TypeId};

const fn f(name: &'static str, ty: u32, numbers: [u8; 3], flags: u16, merge_key: &'static str, default: &'static str) -> FieldDef {
    FieldDef { name: B(name), ty: TypeId(ty), flags: Flags(flags), merge_key: B(merge_key), default: B(default), numbers }
}

macro_rules! t {
    ($name:literal, $form:expr) => { TypeDef { name: B($name), form: $form } };
    ($name:literal, $form:ident, $atomic:literal, $by_name:expr, $by_number:expr, $fields:expr) => {
        t!($name, Form::$form(StructDef { fields: B(&$fields), by_name: B(&$by_name), by_number: &$by_number, others: None, atomic: $atomic }))
    };
}
";

pub fn generate(program: &Program, definitions: &Map<String, Value>) -> Result<String> {
    // A WatchEvent is a kind though it does not say so itself.
    let is_kind = |ty: &Type| ty.name() == "WatchEvent" || ty.fields().any(|field| field.name == "TypeMeta");
    let kinds = program.structs().into_iter().filter_map(|ty| Some(((api_version(ty.package()?)?, ty.name()), ty)));
    let (kinds, others): (BTreeMap<_, _>, BTreeMap<_, _>) = kinds.partition(|(_, ty)| is_kind(ty));

    let mut table = Table { definitions, ids: BTreeMap::new(), rows: Vec::new() };
    let mut index = String::new();
    for ((api_version, kind), ty) in &kinds {
        writeln!(index, "({api_version:?}, {kind:?}, {}),", table.named(*ty)?)?;
    }
    for name in IN_ANNOTATIONS {
        table.named(*others.get(&("autoscaling/v1".to_owned(), name)).context(name)?)?;
    }
    let mut source = format!("{PREAMBLE}\npub(super) static TYPES: [TypeDef; {}] = [\n", table.rows.len());
    for (id, row) in table.rows.iter().enumerate() {
        writeln!(source, "/* {id} */ t!({row}),")?;
    }
    write!(source, "];\n\npub(super) static KINDS: [(&str, &str, u32); {}] = [\n{index}];\n", kinds.len())?;
    Ok(source)
}

/// The `apiVersion` of a Go package's kinds, if it is a stable one.
fn api_version(package: &str) -> Option<String> {
    let (rest, version) = package.rsplit_once('/')?;
    let (parent, folder) = rest.rsplit_once('/')?;
    let group = GROUPS.iter().find(|row| row.0 == folder).map_or(format!("{folder}.k8s.io"), |row| row.1.to_owned());
    let api_version = format!("{group}/{version}").trim_start_matches('/').to_owned();
    (PARENTS.contains(&parent) && ["v1", "v2"].contains(&version)).then_some(api_version)
}

fn definition_name(ty: Type) -> Result<String> {
    let package = ty.package().and_then(|package| package.strip_prefix("k8s.io/"));
    let package = package.with_context(|| format!("{} is not one of Kubernetes' types", ty.name()))?;
    Ok(format!("io.k8s.{}.{}", package.replace('/', "."), ty.name()))
}

struct Table<'a> {
    definitions: &'a Map<String, Value>,
    /// By definition name, or by row for a type without one.
    ids: BTreeMap<String, usize>,
    rows: Vec<String>,
}

/// A field, after inlined structs are flattened.
struct Flat<'p> {
    name: &'p str,
    numbers: [u8; 3],
    field: Field<'p>,
}

impl Table<'_> {
    /// The id of the type of a value that OpenAPI describes by `property`.
    fn id(&mut self, ty: Type, property: &Value) -> Result<usize> {
        let texts = |key| property[key].as_array().into_iter().flatten().map(|text| format!("B({text})"));
        let texts = |key| format!("B(&[{}])", texts(key).collect::<Vec<_>>().join(", "));
        let form = match ty.kind() {
            Kind::Pointer => return self.id(ty.element(), property),
            Kind::Struct => return self.named(ty),
            Kind::String if property["enum"].is_array() => format!("Form::Enum({})", texts("enum")),
            Kind::Slice if ty.element().kind() == Kind::Byte => "Form::Scalar(Shape::Bytes)".to_owned(),
            Kind::Slice => {
                let list_type = match property["x-kubernetes-list-type"].as_str() {
                    Some("atomic") => "Some(ListType::Atomic)",
                    Some("set") => "Some(ListType::Set)",
                    Some("map") => "Some(ListType::Map)",
                    _ => "None",
                };
                format!(
                    "Form::List(ListDef {{ element: TypeId({}), list_type: {list_type}, keys: {}, wrapped: {} }})",
                    self.id(ty.element(), &property["items"])?,
                    texts("x-kubernetes-list-map-keys"),
                    ["ExtraValue", "Verbs"].contains(&ty.name()),
                )
            }
            Kind::Map => {
                let element = self.id(ty.element(), &property["additionalProperties"])?;
                format!("Form::Map {{ element: TypeId({element}), atomic: false }}")
            }
            Kind::Interface => "Form::Scalar(Shape::Any)".to_owned(),
            Kind::Byte | Kind::Other => bail!("{} has no form in the table", ty.name()),
            scalar => format!("Form::Scalar(Shape::{scalar:?})"),
        };
        Ok(*self.ids.entry(form).or_insert_with_key(|form| {
            self.rows.push(format!("\"\", {form}"));
            self.rows.len() - 1
        }))
    }

    fn named(&mut self, ty: Type) -> Result<usize> {
        let name = definition_name(ty)?;
        if let Some(&id) = self.ids.get(&name) {
            return Ok(id);
        }
        // The id is taken first, since a type may contain itself.
        let id = self.rows.len();
        self.rows.push(String::new());
        self.ids.insert(name.clone(), id);
        let form = match ty.name() {
            shape @ ("Time" | "MicroTime" | "Quantity" | "IntOrString") => format!("Form::Scalar(Shape::{shape})"),
            "RawExtension" | "FieldsV1" | "JSON" => "Form::Scalar(Shape::Any)".to_owned(),
            _ => self.members(ty, self.definitions.get(&name).unwrap_or(&Value::Null)).context(name.clone())?,
        };
        self.rows[id] = format!("{name:?}, {form}");
        Ok(id)
    }

    fn members(&mut self, ty: Type, definition: &Value) -> Result<String> {
        let mut fields = Vec::new();
        flatten(ty, &[], &mut fields)?;
        let mut by_name: Vec<_> = (0..fields.len()).collect();
        by_name.sort_by_key(|&index| fields[index].name);
        let mut by_number: Vec<_> = (0..fields.len()).filter(|&index| fields[index].numbers[0] != 0).collect();
        by_number.sort_by_key(|&index| fields[index].numbers);

        let form = if ty.name().starts_with("JSONSchemaPropsOr") { "Union" } else { "Struct" };
        let atomic = definition["x-kubernetes-map-type"] == "atomic";
        let mut row = format!("{form}, {atomic}, {by_name:?}, {by_number:?}, [\n");
        for Flat { name, numbers, field } in &fields {
            let property = &definition["properties"][name];
            let required = definition["required"].as_array().is_some_and(|names| names.iter().any(|n| n == name));
            let flags = flags(field, property, required).bits();
            // Upstream's strategic merge reads the Go tags, which now and then differ from OpenAPI.
            let merge_key = field.tag("patchMergeKey").concat();
            let default = property.get("default").map(Value::to_string).unwrap_or_default();
            let id = self.id(field.ty, property)?;
            writeln!(row, "    f({name:?}, {id}, {numbers:?}, {flags}, {merge_key:?}, {default:?}),")?;
        }
        Ok(row + "]")
    }
}

fn flatten<'p>(ty: Type<'p>, outer: &[u8], fields: &mut Vec<Flat<'p>>) -> Result<()> {
    for field in ty.fields() {
        // Protobuf carries TypeMeta in its envelope, so those fields get no number.
        let number = field.tag("protobuf").get(1).map_or(Ok(0), |number| number.parse())?;
        let path = [outer, &[if ty.name() == "TypeMeta" { 0 } else { number }]].concat();
        match field.tag("json").first().copied().unwrap_or(field.name) {
            "-" => {}
            "" => flatten(field.ty, &path, fields)?,
            name => {
                let mut numbers = [0; 3];
                numbers.get_mut(..path.len()).context("structs are inlined too deeply")?.copy_from_slice(&path);
                fields.push(Flat { name, numbers, field });
            }
        }
    }
    Ok(())
}

fn flags(field: &Field, property: &Value, required: bool) -> Flags {
    let (json, patch) = (field.tag("json"), field.tag("patchStrategy"));
    let facts = [
        (required, Flags::REQUIRED),
        (field.ty.kind() == Kind::Pointer, Flags::POINTER),
        (json.contains(&"omitempty"), Flags::OMIT_EMPTY),
        (json.contains(&"omitzero"), Flags::OMIT_ZERO),
        (patch.contains(&"merge"), Flags::PATCH_MERGE),
        (patch.contains(&"retainKeys"), Flags::PATCH_RETAIN_KEYS),
        (patch.contains(&"replace"), Flags::PATCH_REPLACE),
        (property["x-kubernetes-map-type"] == "atomic", Flags::ATOMIC),
        (property["x-kubernetes-map-type"] == "granular", Flags::GRANULAR),
    ];
    facts.into_iter().filter(|(holds, _)| *holds).fold(Flags::default(), |flags, (_, flag)| flags | flag)
}
