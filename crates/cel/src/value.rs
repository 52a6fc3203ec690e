//! The values that expressions work on. What is large is shared, so a clone costs nothing.

use std::{cmp::Ordering, net::IpAddr, sync::Arc};

use coracle_api::excerpt;
use ipnet::IpNet;
use serde_json::Value as Json;

use crate::{
    Identity,
    library::{authorizer::Question, named::Format, pattern::Pattern, quantity::Amount, time::Time, url::Url},
    shape, types,
};

#[derive(Clone, Debug)]
pub enum Value {
    Null,
    Bool(bool),
    Int(i64),
    Uint(u64),
    Double(f64),
    String(Arc<str>),
    Bytes(Arc<[u8]>),
    /// In nanoseconds.
    Duration(i64),
    Time(Time),
    List(Arc<List>),
    Map(Arc<Map>),
    Optional(Option<Arc<Value>>),
    Type(&'static str),
    Url(Arc<Url>),
    Ip(IpAddr),
    Cidr(IpNet),
    Quantity(Arc<Amount>),
    Semver(Arc<semver::Version>),
    Format(&'static Format),
    Question(Arc<Question>),
    /// The reason, if it is allowed.
    Decision(Option<Arc<str>>),
    /// A constant string that is used as a regular expression.
    Pattern(Arc<Pattern>),
    /// A policy's `variables`, whose fields are evaluated when they are read.
    Variables,
    /// JSON that does not fit its schema, and the error of reading it.
    Unreadable(Arc<str>),
}

#[derive(Debug)]
pub struct List {
    pub(crate) items: Vec<Value>,
    pub(crate) identity: Identity,
    depth: usize,
}

#[derive(Debug)]
pub struct Map {
    /// In the order of their keys.
    pub(crate) entries: Vec<(Value, Value)>,
    /// An object's fields have escaped names, and are absent when they are null.
    is_object: bool,
    depth: usize,
}

impl List {
    pub(crate) fn of(items: Vec<Value>, identity: Identity) -> Value {
        let depth = 1 + items.iter().map(Value::depth).max().unwrap_or(0);
        Value::List(Arc::new(Self { items, identity, depth }))
    }
}

impl Map {
    /// Of entries with the same key, the last stays.
    pub(crate) fn of(entries: Vec<(Value, Value)>) -> Value {
        Self::build(entries, false)
    }

    pub(crate) fn object(fields: Vec<(Value, Value)>) -> Value {
        Self::build(fields, true)
    }

    fn build(mut entries: Vec<(Value, Value)>, is_object: bool) -> Value {
        entries.reverse();
        entries.sort_by(|a, b| key_order(&a.0, &b.0));
        entries.dedup_by(|a, b| key_order(&a.0, &b.0).is_eq());
        let depth = 1 + entries.iter().map(|(_, value)| value.depth()).max().unwrap_or(0);
        Value::Map(Arc::new(Self { entries, is_object, depth }))
    }

    /// By the key that it is stored under.
    pub(crate) fn stored(&self, key: &Value) -> Option<&Value> {
        self.entries.binary_search_by(|entry| key_order(&entry.0, key)).ok().map(|index| &self.entries[index].1)
    }

    /// By the key that an expression gives.
    pub(crate) fn get(&self, key: &Value) -> Option<&Value> {
        let found = match key {
            Value::String(name) if self.is_object && name.contains("__") => {
                self.stored(&(*shape::unescape(name)?).into())
            }
            _ => self.stored(key),
        };
        found.filter(|value| !self.is_object || !matches!(value, Value::Null))
    }
}

/// A total order of what [`Value::is_key`], in which equal numbers of different types are the same.
fn key_order(a: &Value, b: &Value) -> Ordering {
    let family = |value: &Value| match value {
        Value::Int(_) | Value::Uint(_) => "double",
        Value::Double(number) if number.is_nan() => "nan",
        other => other.type_name(),
    };
    a.order(b).unwrap_or_else(|| family(a).cmp(family(b)))
}

impl Value {
    pub fn optional(value: Option<Self>) -> Self {
        Self::Optional(value.map(Arc::new))
    }

    pub(crate) fn list(items: Vec<Self>) -> Self {
        List::of(items, Identity::Position)
    }

    pub fn as_str(&self) -> Option<&str> {
        if let Self::String(text) = self { Some(text) } else { None }
    }

    pub fn is_true(&self) -> bool {
        matches!(self, Self::Bool(true))
    }

    /// What was made of the member `name` of a JSON object.
    pub fn member(&self, name: &str) -> Option<&Self> {
        if let Self::Map(map) = self { map.stored(&name.into()) } else { None }
    }

    /// Empty unless it is a list.
    pub fn items(&self) -> &[Self] {
        if let Self::List(list) = self { &list.items } else { &[] }
    }

    pub(crate) fn type_name(&self) -> &'static str {
        match self {
            Self::Null => "null_type",
            Self::Bool(_) => "bool",
            Self::Int(_) => "int",
            Self::Uint(_) => "uint",
            Self::Double(_) => "double",
            Self::String(_) | Self::Pattern(_) => "string",
            Self::Bytes(_) => "bytes",
            Self::Duration(_) => types::DURATION,
            Self::Time(_) => types::TIMESTAMP,
            Self::List(_) => "list",
            Self::Map(_) | Self::Variables => "map",
            Self::Optional(_) => types::OPTIONAL,
            Self::Type(_) => "type",
            Self::Url(_) => types::URL,
            Self::Ip(_) => types::IP,
            Self::Cidr(_) => types::CIDR,
            Self::Quantity(_) => types::QUANTITY,
            Self::Semver(_) => types::SEMVER,
            Self::Format(_) => types::FORMAT,
            Self::Question(question) => question.stage,
            Self::Decision(_) => types::DECISION,
            Self::Unreadable(_) => "error",
        }
    }

    pub(crate) fn depth(&self) -> usize {
        match self {
            Self::List(list) => list.depth,
            Self::Map(map) => map.depth,
            Self::Optional(Some(value)) => 1 + value.depth(),
            _ => 0,
        }
    }

    /// Characters, bytes, items or entries. What has none of those counts as 1.
    pub(crate) fn size(&self) -> u64 {
        (match self {
            Self::String(text) => text.chars().count(),
            Self::Pattern(pattern) => pattern.text.chars().count(),
            Self::Bytes(bytes) => bytes.len(),
            Self::List(list) => list.items.len(),
            Self::Map(map) => map.entries.len(),
            _ => 1,
        }) as u64
    }

    /// The length of a string or of bytes.
    pub(crate) fn bytes(&self) -> u64 {
        (match self {
            Self::String(text) => text.len(),
            Self::Bytes(bytes) => bytes.len(),
            _ => 0,
        }) as u64
    }

    pub(crate) fn is_object(&self) -> bool {
        match self {
            Self::Map(map) => map.is_object,
            Self::Optional(Some(inner)) => inner.is_object(),
            _ => false,
        }
    }

    pub(crate) fn is_key(&self) -> bool {
        self.order(self).is_some()
    }

    /// Fails for what did not fit its schema.
    pub(crate) fn read(&self) -> Result<Self, String> {
        if let Self::Unreadable(problem) = self { Err(problem.to_string()) } else { Ok(self.clone()) }
    }

    /// The error of looking this key up in vain.
    pub(crate) fn missing(&self) -> String {
        let shown = match self {
            Self::String(text) => excerpt(text).into_owned(),
            Self::Int(number) => number.to_string(),
            Self::Uint(number) => number.to_string(),
            Self::Double(number) => number.to_string(),
            Self::Bool(flag) => flag.to_string(),
            other => other.type_name().to_owned(),
        };
        format!("no such key: {shown}")
    }

    /// The order of two values that `<` applies to.
    pub(crate) fn order(&self, other: &Self) -> Option<Ordering> {
        match (self, other) {
            (Self::String(a), Self::String(b)) => Some(a.cmp(b)),
            (Self::Int(a), Self::Int(b)) | (Self::Duration(a), Self::Duration(b)) => Some(a.cmp(b)),
            (Self::Uint(a), Self::Uint(b)) => Some(a.cmp(b)),
            (Self::Double(a), Self::Double(b)) => a.partial_cmp(b),
            (Self::Bool(a), Self::Bool(b)) => Some(a.cmp(b)),
            (Self::Bytes(a), Self::Bytes(b)) => Some(a.cmp(b)),
            (Self::Time(a), Self::Time(b)) => Some(a.nanos().cmp(&b.nanos())),
            (Self::Int(a), Self::Uint(b)) => Some(i128::from(*a).cmp(&i128::from(*b))),
            (Self::Int(a), Self::Double(b)) => mixed_order((*a).into(), *b),
            (Self::Uint(a), Self::Double(b)) => mixed_order((*a).into(), *b),
            (Self::Uint(_) | Self::Double(_), Self::Int(_) | Self::Uint(_)) => other.order(self).map(Ordering::reverse),
            _ => None,
        }
    }
}

/// Exact, so that the order of keys is transitive.
fn mixed_order(whole: i128, number: f64) -> Option<Ordering> {
    Some((whole as f64).partial_cmp(&number)?.then(whole.cmp(&(number as i128))))
}

/// JSON that has no schema.
impl From<&Json> for Value {
    fn from(json: &Json) -> Self {
        match json {
            Json::Null => Self::Null,
            Json::Bool(flag) => Self::Bool(*flag),
            Json::Number(number) => {
                number.as_i64().map_or(Self::Double(number.as_f64().unwrap_or_default()), Self::Int)
            }
            Json::String(text) => text.as_str().into(),
            Json::Array(items) => Self::list(items.iter().map(Self::from).collect()),
            Json::Object(members) => {
                Map::of(members.iter().map(|(key, value)| (key.as_str().into(), value.into())).collect())
            }
        }
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::String(text.into())
    }
}

impl From<String> for Value {
    fn from(text: String) -> Self {
        Self::String(text.into())
    }
}

impl From<bool> for Value {
    fn from(flag: bool) -> Self {
        Self::Bool(flag)
    }
}

impl From<i64> for Value {
    fn from(number: i64) -> Self {
        Self::Int(number)
    }
}
