//! Gives a value the form that it has after upstream has decoded it into a Go struct, stored it and encoded it again.

use serde_json::{Map, Value};

use super::custom;
use crate::{
    error::{Error, Path},
    excerpt, quantity, scalar,
    schema::{Field, Shape, Type},
};

/// Checks every value's type, and returns the paths of the first hundred unknown fields, all of which it removes.
///
/// Afterwards two objects that mean the same to Go are equal: empty optional fields are gone, other absent ones hold
/// their zero value, and quantities, times and base64 are canonical. After an error the value is half done.
///
/// A custom resource is only pruned: it keeps its empty values, and those of the wrong type.
pub fn normalize(ty: Type, value: &mut Value) -> Result<Vec<String>, Error> {
    let mut unknown = Vec::new();
    match ty.custom() {
        Some(_) => custom::prune(ty, value, Path::Root, &mut unknown)?,
        None => visit(ty, value, Path::Root, &mut unknown)?,
    }
    Ok(unknown)
}

/// Checks the types in a partial object that is to be applied, and returns the paths of its unknown fields.
pub fn check(ty: Type, value: &Value) -> Result<Vec<String>, Error> {
    let mut unknown = Vec::new();
    custom::check(ty, value, Path::Root, &mut unknown)?;
    Ok(unknown)
}

pub(super) fn visit(ty: Type, value: &mut Value, path: Path, unknown: &mut Vec<String>) -> Result<(), Error> {
    let fits_32_bits = |number: &serde_json::Number| number.as_i64().is_some_and(|n| i32::try_from(n).is_ok());
    let bad_text = |text: &str, problem| path.error(format_args!("{:?} is not {problem}", excerpt(text)));
    match (ty.shape(), &mut *value, ty.element()) {
        (_, Value::Null, _) => *value = zero(ty),
        (Shape::Struct | Shape::Map, Value::Object(members), _) => visit_members(ty, members, path, unknown)?,
        (Shape::List, Value::Array(items), Some(element)) => {
            for (index, item) in items.iter_mut().enumerate() {
                visit(element, item, Path::Item(&path, index), unknown)?;
            }
        }
        (Shape::Union, ..) => match ty.alternative(value) {
            Some(alternative) => visit(alternative.ty(), value, path, unknown)?,
            None => return Err(scalar::mismatch(ty, value, path)),
        },
        (Shape::Any, ..)
        | (Shape::Bool, Value::Bool(_), _)
        | (Shape::Float, Value::Number(_), _)
        | (Shape::String | Shape::IntOrString, Value::String(_), _) => {}
        (Shape::Int32 | Shape::IntOrString, Value::Number(number), _) if fits_32_bits(number) => {}
        (Shape::Int64, Value::Number(number), _) if number.is_i64() => {}
        (Shape::Quantity, Value::Number(number), _) => {
            *value = number.to_string().into();
            visit(ty, value, path, unknown)?;
        }
        (Shape::Quantity, Value::String(text), _) => {
            let canonical = quantity::canonical(text.trim()).map_err(|error| path.error(error))?;
            if canonical != *text {
                *text = canonical.into_owned();
            }
        }
        (Shape::Bytes, Value::String(text), _) => {
            *text = scalar::to_base64(&scalar::from_base64(text).ok_or_else(|| path.error("not valid base64"))?);
        }
        (shape @ (Shape::Time | Shape::MicroTime), Value::String(text), _) => {
            let time = scalar::parse_time(text, shape).ok_or_else(|| bad_text(text, scalar::describe(shape)))?;
            if !scalar::is_canonical_time(text, time, shape) {
                *value = scalar::time_value(time, shape);
            }
        }
        _ => return Err(scalar::mismatch(ty, value, path)),
    }
    Ok(())
}

fn visit_members(
    ty: Type,
    members: &mut Map<String, Value>,
    path: Path,
    unknown: &mut Vec<String>,
) -> Result<(), Error> {
    let mut outcome = Ok(());
    members.retain(|name, value| {
        let (path, field) = (Path::Member(&path, name), ty.field(name));
        let Some(member) = field.map(Field::ty).or_else(|| ty.element()) else {
            path.note_in(unknown);
            return false;
        };
        if value.is_null() && field.is_some() {
            return false;
        }
        if outcome.is_ok() {
            outcome = visit(member, value, path, unknown);
        }
        !field.is_some_and(|field| is_omitted(field, value))
    });
    complete(ty, members);
    outcome
}

/// Whether `value` says no more than the field's absence does. [`complete`] puts back those that Go always writes.
pub(crate) fn is_omitted(field: Field, value: &Value) -> bool {
    let empty = match (field.ty().shape(), value) {
        (_, Value::Null) => return true,
        (Shape::List, Value::Array(items)) => items.is_empty(),
        (Shape::Map, Value::Object(members)) => members.is_empty(),
        (Shape::String | Shape::Bytes, Value::String(text)) => text.is_empty(),
        (Shape::Bool, Value::Bool(set)) => !set,
        (Shape::Int32 | Shape::Int64 | Shape::Float, Value::Number(number)) => number.as_f64() == Some(0.0),
        _ => false,
    };
    empty && !field.is_pointer()
}

/// Adds the absent fields that Go always writes.
pub(crate) fn complete(ty: Type, members: &mut Map<String, Value>) {
    for field in ty.fields().filter(|&field| is_always_written(field)) {
        if !members.contains_key(field.name()) {
            let value = match field.ty().shape() {
                Shape::List if field.name() == "items" => Value::Array(Vec::new()),
                Shape::List | Shape::Map | Shape::Bytes => Value::Null,
                _ if field.is_pointer() => Value::Null,
                _ => zero(field.ty()),
            };
            members.insert(field.name().to_owned(), value);
        }
    }
}

/// `omitempty` has no effect on what is a struct in Go, as times and quantities are.
fn is_always_written(field: Field) -> bool {
    use Shape::*;
    let is_struct = || matches!(field.ty().shape(), Struct | Union | Time | MicroTime | Quantity | IntOrString | Any);
    !field.omits_zero() && (!field.omits_empty() || !field.is_pointer() && is_struct())
}

/// Go's zero value of a type.
pub(crate) fn zero(ty: Type) -> Value {
    match ty.shape() {
        Shape::Bool => false.into(),
        Shape::Int32 | Shape::Int64 | Shape::Float | Shape::IntOrString => 0.into(),
        Shape::String | Shape::Bytes => "".into(),
        Shape::Quantity => "0".into(),
        Shape::List => Value::Array(Vec::new()),
        Shape::Time | Shape::MicroTime | Shape::Any | Shape::Map | Shape::Union => Value::Null,
        Shape::Struct => {
            let mut members = Map::new();
            complete(ty, &mut members);
            Value::Object(members)
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::schema::{self, FieldDef, Flags, Form, Schema, StructDef};

    fn normalized(kind: &str, mut value: Value) -> Result<(Value, Vec<String>), Error> {
        let ty = schema::definition(&format!("io.k8s.api.{kind}")).unwrap();
        normalize(ty, &mut value).map(|unknown| (value, unknown))
    }

    #[test]
    fn empty_fields_go_unless_they_are_pointers_or_always_written() {
        let given =
            json!({"hostPID": false, "priority": 0, "nodeSelector": {}, "affinity": null, "containers": [null]});
        let stored = json!({"priority": 0, "containers": [{"name": "", "resources": {}}]});
        assert_eq!(normalized("core.v1.PodSpec", given), Ok((stored, vec![])));
        assert_eq!(normalized("rbac.v1.Role", json!({"rules": []})).unwrap().0, json!({"metadata": {}, "rules": null}));
        assert_eq!(normalized("rbac.v1.RoleList", json!({})).unwrap().0, json!({"metadata": {}, "items": []}));
    }

    #[test]
    fn unknown_fields_are_removed_and_named() {
        let (stored, unknown) = normalized("core.v1.PodSpec", json!({"volumes": [{"name": "a", "Name": 1}]})).unwrap();
        assert_eq!((&stored["volumes"], unknown), (&json!([{"name": "a"}]), vec!["volumes[0].Name".to_owned()]));
    }

    #[test]
    fn quantities_times_and_bytes_become_canonical() {
        let given = json!({"metadata": {"creationTimestamp": "2020-01-01T02:00:00.9+02:00"}, "data": {"a": "YW\nJ="}});
        let stored = json!({"metadata": {"creationTimestamp": "2020-01-01T00:00:00Z"}, "data": {"a": "YWI="}});
        assert_eq!(normalized("core.v1.Secret", given).unwrap().0, stored);
        let limits =
            normalized("core.v1.ResourceRequirements", json!({"limits": {"a": 0.25, "b": "1.5Gi", "c": null}}));
        assert_eq!(limits.unwrap().0, json!({"limits": {"a": "250m", "b": "1536Mi", "c": "0"}}));
    }

    #[test]
    fn a_value_of_the_wrong_type_is_named() {
        for (given, field) in [
            (json!({"spec": {"replicas": 1u64 << 31}}), "spec.replicas: "),
            (json!({"spec": {"replicas": 1.5}}), "spec.replicas: "),
            (json!({"metadata": {"labels": {"a": true}}}), "metadata.labels.a: "),
            (
                json!({"status": {"conditions": [{"lastUpdateTime": "2020-01-01"}]}}),
                "status.conditions[0].lastUpdateTime: ",
            ),
        ] {
            let error = normalized("apps.v1.Deployment", given).unwrap_err().to_string();
            assert!(error.starts_with(field), "{error}");
        }
    }

    #[test]
    fn a_schema_built_at_run_time_can_embed_builtin_types() {
        let mut own = Schema::default();
        let metadata = own.import(schema::builtin("v1", "Pod").unwrap().member("metadata").unwrap());
        let any = own.add(Form::Scalar(Shape::Any));
        let fields = vec![FieldDef::new("metadata", metadata, Flags::default())];
        let root = own.add(Form::Struct(StructDef::new(fields, Some(any), false)));
        let mut value = json!({"metadata": {"name": "a", "odd": 1}, "kept": {"empty": []}});
        assert_eq!(normalize(own.get(root), &mut value).unwrap(), ["metadata.odd"]);
        assert_eq!(value, json!({"metadata": {"name": "a"}, "kept": {"empty": []}}));
    }
}
