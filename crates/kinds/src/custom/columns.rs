//! A custom resource's columns in `kubectl get`.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::jsonpath::JsonPath;
use crate::{Column, table, value::Read};

pub(crate) const COLUMN_TYPES: &[&str] = &["boolean", "date", "integer", "number", "string"];
pub(crate) const COLUMN_FORMATS: &[&str] =
    &["byte", "date", "date-time", "double", "float", "int32", "int64", "password"];

/// The columns after the name.
pub(super) struct Columns(Vec<(Column, JsonPath)>);

impl Columns {
    /// As upstream, they end before the first whose path cannot be read.
    pub fn new(declared: &[Value]) -> Self {
        let description = table::AGE.column().description;
        let age = [
            json!({"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp", "description": description}),
        ];
        let columns = if declared.is_empty() { &age } else { declared }.iter().map_while(|column| {
            let known =
                |words: &[&'static str], field| words.iter().copied().find(|word| column[field] == *word).unwrap_or("");
            let path = column.text("jsonPath");
            let heading = Column {
                name: column.text("name").to_owned(),
                kind: known(COLUMN_TYPES, "type"),
                format: known(COLUMN_FORMATS, "format"),
                description: table::or(column.text("description"), &format!("The value at {path}.")),
                priority: column.int("priority") as i32,
            };
            Some((heading, JsonPath::parse(path)?))
        });
        Self(columns.collect())
    }

    pub fn headings(&self) -> Vec<Column> {
        [table::NAME.column()].into_iter().chain(self.0.iter().map(|(column, _)| column.clone())).collect()
    }

    pub fn cells(&self, object: &Value, now: Timestamp) -> Vec<Value> {
        let cells =
            self.0.iter().map(|(column, path)| path.first(object).and_then(|value| cell(column.kind, value, now)));
        [table::NAME.cell.read(object, now)].into_iter().chain(cells.map(Option::unwrap_or_default)).collect()
    }
}

/// `None` for a value that is not of the column's type.
fn cell(kind: &str, value: &Value, now: Timestamp) -> Option<Value> {
    Some(match (kind, value) {
        ("string", Value::Null) => "<no value>".into(),
        ("string", _) => table::plain(value).into(),
        ("integer", Value::Number(number)) => number.as_i64().or(number.as_f64().map(|float| float as i64))?.into(),
        ("number", Value::Number(_)) | ("boolean", Value::Bool(_)) => value.clone(),
        ("date", Value::String(text)) if matches!(&**text, "" | "null") => table::UNKNOWN.into(),
        ("date", Value::String(_)) => {
            value.time("").map_or("<invalid>".into(), |time| table::age(Some(time), now)).into()
        }
        _ => return None,
    })
}
