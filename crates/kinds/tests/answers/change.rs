//! Small changes to a manifest, one at a time, that are likely to meet a rule or a default.

use coracle_api::schema::{Shape, Type};
use serde_json::{Value, json};

/// A place in a manifest, and what to try there.
pub struct Place {
    /// As in a field error.
    pub path: String,
    pub pointer: String,
    /// `null` removes the value. The first two are also the ones to try in an update.
    pub values: Vec<(&'static str, Value)>,
}

/// Every place below `value`.
pub fn places(ty: Type, value: &Value, path: &str, pointer: &str) -> Vec<Place> {
    let ty = ty.alternative(value).filter(|_| ty.shape() == Shape::Union).map_or(ty, |field| field.ty());
    let members = value.as_object().into_iter().flatten().filter(|_| ty.shape() != Shape::Any).map(|(name, value)| {
        let path = if path.is_empty() { name.clone() } else { format!("{path}.{name}") };
        (ty.member(name).unwrap(), value, path, format!("{pointer}/{}", name.replace('/', "~1")))
    });
    let items = value.as_array().into_iter().flatten().enumerate();
    let items = items
        .map(|(index, item)| (ty.element().unwrap(), item, format!("{path}[{index}]"), format!("{pointer}/{index}")));
    let mut found = Vec::new();
    // Removing a collection's only item is no different from removing the collection.
    let is_lone = value.as_array().map(Vec::len).or(value.as_object().map(|map| map.len())) == Some(1)
        && ty.shape() != Shape::Struct;
    for (ty, value, path, pointer) in
        members.chain(items).filter(|child| !["apiVersion", "kind", "metadata.name"].contains(&&*child.2))
    {
        let inner = places(ty, value, &path, &pointer);
        if path != "metadata" {
            let values =
                [("removed", Value::Null)].into_iter().filter(|_| !is_lone).chain(replacements(ty, value)).collect();
            found.push(Place { path, pointer, values });
        }
        found.extend(inner);
    }
    found
}

fn replacements(ty: Type, value: &Value) -> Vec<(&'static str, Value)> {
    match (ty.shape(), value) {
        (Shape::Quantity, _) => {
            vec![("other", json!("3Ti")), ("tiny", json!("1500u")), ("zero", json!("0")), ("negative", json!("-1"))]
        }
        (Shape::IntOrString, _) => {
            vec![("other", json!(7)), ("zero", json!(0)), ("negative", json!(-1)), ("odd", json!("101%"))]
        }
        (Shape::String, _) => vec![("other", json!("other")), ("empty", json!("")), ("odd", json!("../Odd value!"))],
        (Shape::Bytes, _) => vec![("other", json!("b3RoZXI="))],
        (Shape::Bool, Value::Bool(set)) => vec![("flipped", json!(!set))],
        (Shape::Int32 | Shape::Int64, _) => {
            vec![
                ("other", json!(value.as_i64().unwrap() + 1)),
                ("zero", json!(0)),
                ("negative", json!(-1)),
                ("huge", json!(200_000)),
            ]
        }
        (Shape::List, Value::Array(items)) => vec![("repeated", items.iter().chain(items.first()).cloned().collect())],
        (Shape::Map, Value::Object(map)) => {
            vec![(
                "odd-key",
                map.clone().into_iter().chain(map.values().next().map(|v| ("Odd key!".into(), v.clone()))).collect(),
            )]
        }
        (Shape::Struct, _) => vec![("blank", json!({}))],
        _ => Vec::new(),
    }
}

/// Every place below `value` in a custom resource, where a value of any type may turn up.
pub fn untyped_places(value: &Value, path: &str, pointer: &str) -> Vec<Place> {
    let dot = if path.is_empty() { "" } else { "." };
    let members = value.as_object().into_iter().flatten();
    let members =
        members.filter(|(name, _)| !path.is_empty() || !["apiVersion", "kind", "metadata"].contains(&&***name));
    let members = members.map(|(name, value)| (value, format!("{path}{dot}{name}"), format!("{pointer}/{name}")));
    let items = value.as_array().into_iter().flatten().enumerate();
    let items = items.map(|(index, item)| (item, format!("{path}[{index}]"), format!("{pointer}/{index}")));
    let places = members.chain(items).flat_map(|(value, path, pointer)| {
        let (other, more) = match value {
            Value::Array(items) => (json!([null]), items.iter().chain(items.first()).cloned().collect()),
            Value::Object(members) => (
                members.keys().map(|name| (name.clone(), Value::Null)).collect(),
                members.clone().into_iter().chain([("more".into(), json!({"a": 1}))]).collect(),
            ),
            Value::Number(number) => (json!(0), number.as_i64().map_or(json!(2.75), |whole| json!(whole + 1))),
            _ => (json!(""), json!("../Odd value!")),
        };
        let values = vec![
            ("removed", Value::Null),
            ("other", other),
            ("more", more),
            ("text", json!("other")),
            ("integer", json!(-1)),
            ("float", json!(0.25)),
            ("flag", json!(false)),
            ("list", json!([])),
            ("object", json!({})),
        ];
        let inner = untyped_places(value, &path, &pointer);
        [Place { path, pointer, values }].into_iter().chain(inner)
    });
    places.collect()
}

/// `object` with `value` at `pointer`, if the object has that place.
pub fn changed(object: &Value, pointer: &str, value: &Value) -> Option<Value> {
    let mut object = object.clone();
    *object.pointer_mut(pointer)? = value.clone();
    let (parent, last) = pointer.rsplit_once('/')?;
    match object.pointer_mut(parent)? {
        Value::Array(items) if value.is_null() => drop(items.remove(last.parse().ok()?)),
        Value::Object(members) if value.is_null() => drop(members.remove(&last.replace("~1", "/"))),
        _ => {}
    }
    Some(object)
}
