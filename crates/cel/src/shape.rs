//! What a schema says of a variable: its type, how large it can be, and how its JSON becomes a value.

use std::{borrow::Cow, collections::BTreeMap, sync::Arc};

use coracle_api::{excerpt, scalar};
use serde_json::Value as Json;

use crate::{
    Type, Value,
    library::time::{self, Time},
    value::{List, Map},
};

/// The largest request, which bounds whatever its schema does not.
pub const REQUEST_BYTES: u64 = 3 << 20;

const RESERVED: [&str; 21] = [
    "true",
    "false",
    "null",
    "in",
    "as",
    "break",
    "const",
    "continue",
    "else",
    "for",
    "function",
    "if",
    "import",
    "let",
    "loop",
    "package",
    "namespace",
    "return",
    "var",
    "void",
    "while",
];

/// How a field's name spells what an identifier cannot hold.
const ESCAPES: [(&str, &str); 4] = [("__underscores__", "__"), ("__dot__", "."), ("__dash__", "-"), ("__slash__", "/")];

#[derive(Clone, Debug)]
pub struct Shape {
    form: Form,
    /// The most items, entries or bytes.
    pub(crate) most: u64,
    least_bytes: u64,
}

#[derive(Clone, Debug)]
enum Form {
    Plain(Type),
    Date,
    List(Arc<Shape>, Identity),
    Map(Arc<Shape>),
    Object(Box<str>, BTreeMap<Box<str>, Arc<Shape>>),
}

/// What makes an item of one list the same as an item of another, when they are compared or joined.
#[derive(Clone, Debug, Default)]
pub enum Identity {
    #[default]
    Position,
    Value,
    Keys(Arc<[String]>),
}

impl Shape {
    fn new(form: Form, most: u64, least_bytes: u64) -> Arc<Self> {
        Arc::new(Self { form, most, least_bytes })
    }

    /// Of a type that needs no bound.
    pub fn of(ty: Type) -> Arc<Self> {
        let least_bytes = if ty == Type::BOOL { 4 } else { 1 };
        Self::new(Form::Plain(ty), 0, least_bytes)
    }

    /// `longest` is the length in bytes of the longest value, where they are enumerated.
    pub fn string(format: &str, max_length: Option<u64>, longest: Option<u64>) -> Arc<Self> {
        let unbounded = REQUEST_BYTES - 2;
        match format {
            "byte" => Self::new(Form::Plain(Type::BYTES), max_length.unwrap_or(unbounded), 2),
            "duration" => Self::new(Form::Plain(Type::DURATION), 32, 3),
            "date" => Self::new(Form::Date, 12, 12),
            "date-time" => Self::new(Form::Plain(Type::TIMESTAMP), 32, 21),
            _ => {
                let most = max_length.map(|characters| characters.saturating_mul(4)).or(longest);
                Self::new(Form::Plain(Type::STRING), most.unwrap_or(unbounded), 2)
            }
        }
    }

    pub fn int_or_string(max_length: Option<u64>) -> Arc<Self> {
        Self::new(Form::Plain(Type::Dyn), Self::string("", max_length, None).most, 1)
    }

    pub fn list(item: Arc<Self>, max_items: Option<u64>, identity: Identity) -> Arc<Self> {
        let most = max_items.unwrap_or((REQUEST_BYTES - 2) / (item.least_bytes + 1));
        Self::new(Form::List(item, identity), most, 2)
    }

    pub fn map(value: Arc<Self>, max_entries: Option<u64>) -> Arc<Self> {
        let most = max_entries.unwrap_or((REQUEST_BYTES - 2) / (value.least_bytes + 6));
        Self::new(Form::Map(value), most, 2)
    }

    /// Each field comes with whether a request has to spell it out.
    pub fn object<'a>(name: &str, fields: impl IntoIterator<Item = (&'a str, Arc<Self>, bool)>) -> Arc<Self> {
        let mut least_bytes = 2;
        let fields = fields.into_iter().map(|(name, shape, is_needed)| {
            least_bytes += if is_needed { name.len() as u64 + shape.least_bytes + 4 } else { 0 };
            (name.into(), shape)
        });
        let form = Form::Object(name.into(), fields.collect());
        Self::new(form, 0, least_bytes)
    }

    /// An object whose fields are all optional.
    pub fn record<'a>(name: &str, fields: impl IntoIterator<Item = (&'a str, Arc<Self>)>) -> Arc<Self> {
        Self::object(name, fields.into_iter().map(|(name, shape)| (name, shape, false)))
    }

    pub(crate) fn add_field(&mut self, name: &str, shape: Arc<Self>) {
        if let Form::Object(_, fields) = &mut self.form {
            fields.insert(name.into(), shape);
        }
    }

    /// The length of its shortest JSON.
    pub fn least_bytes(&self) -> u64 {
        self.least_bytes
    }

    pub fn ty(self: &Arc<Self>) -> Type {
        match &self.form {
            Form::Plain(ty) => ty.clone(),
            Form::Date => Type::TIMESTAMP,
            Form::List(item, _) => Type::list(item.ty()),
            Form::Map(value) => Type::map(Type::STRING, value.ty()),
            Form::Object(..) => Type::Object(self.clone()),
        }
    }

    pub(crate) fn name(&self) -> &str {
        if let Form::Object(name, _) = &self.form { name } else { "" }
    }

    /// The field that an expression calls `identifier`.
    pub(crate) fn field(&self, identifier: &str) -> Option<&Arc<Self>> {
        if let Form::Object(_, fields) = &self.form { fields.get(&*unescape(identifier)?) } else { None }
    }

    pub(crate) fn element(&self) -> Option<&Arc<Self>> {
        if let Form::List(element, _) | Form::Map(element) = &self.form { Some(element) } else { None }
    }

    pub(crate) fn is_map(&self) -> bool {
        matches!(self.form, Form::Map(_))
    }

    /// What does not fit the shape becomes a value that fails the expression that reads it.
    pub fn value(&self, json: &Json) -> Value {
        let read = |text: &str, what: &str, value: Option<Value>| {
            value.unwrap_or_else(|| Value::Unreadable(format!("Invalid {what} {}", excerpt(text)).into()))
        };
        match (&self.form, json) {
            (_, Json::Null) | (Form::Plain(Type::Dyn), _) => json.into(),
            (Form::List(item, identity), Json::Array(items)) => {
                List::of(items.iter().map(|json| item.value(json)).collect(), identity.clone())
            }
            (Form::Map(value), Json::Object(members)) => {
                Map::of(members.iter().map(|(key, json)| (key.as_str().into(), value.value(json))).collect())
            }
            (Form::Object(_, fields), Json::Object(members)) => {
                let members = members.iter().map(|(key, json)| {
                    let value = fields.get(key.as_str()).map_or_else(|| json.into(), |field| field.value(json));
                    (key.as_str().into(), value)
                });
                Map::object(members.collect())
            }
            (Form::Date, Json::String(text)) => {
                read(text, "date formatted string", Time::parse(&format!("{text}T00:00:00Z")).map(Value::Time))
            }
            (Form::Plain(ty), Json::String(text)) if *ty == Type::TIMESTAMP => {
                read(text, "date-time formatted string", Time::parse(text).map(Value::Time))
            }
            (Form::Plain(ty), Json::String(text)) if *ty == Type::DURATION => {
                read(text, "duration", time::parse_duration(text).map(Value::Duration))
            }
            (Form::Plain(ty), Json::String(text)) if *ty == Type::BYTES => {
                // Upstream validates the standard alphabet, and then reads the one for URLs.
                let bytes = scalar::from_base64(&text.replace('-', "+").replace('_', "/"));
                read(text, "byte formatted string", bytes.map(|bytes| Value::Bytes(bytes.into())))
            }
            (Form::Plain(ty), Json::Number(number)) if *ty == Type::DOUBLE => {
                Value::Double(number.as_f64().unwrap_or_default())
            }
            (Form::Plain(ty), Json::Number(number)) if *ty == Type::INT && number.is_f64() => {
                let whole = number.as_f64().filter(|number| number.fract() == 0.0 && number.abs() < 2f64.powi(63));
                read(&number.to_string(), "integer", whole.map(|whole| Value::Int(whole as i64)))
            }
            (Form::Plain(ty), Json::Bool(_) | Json::Number(_) | Json::String(_)) => {
                let value = Value::from(json);
                if value.type_name() == ty.name() { value } else { mismatch(ty.name()) }
            }
            (Form::Plain(ty), _) => mismatch(ty.name()),
            (Form::Date, _) => mismatch("string"),
            (Form::List(..), _) => mismatch("list"),
            (Form::Map(_) | Form::Object(..), _) => mismatch("map"),
        }
    }
}

fn mismatch(wanted: &str) -> Value {
    Value::Unreadable(format!("invalid data, expected {wanted}").into())
}

pub fn is_reserved(word: &str) -> bool {
    RESERVED.contains(&word)
}

/// The name in JSON of the field that an expression calls `identifier`.
pub(crate) fn unescape(identifier: &str) -> Option<Cow<'_, str>> {
    if !identifier.contains("__") {
        return Some(identifier.into());
    }
    let word = identifier.strip_prefix("__").and_then(|rest| rest.strip_suffix("__"));
    if let Some(word) = word.filter(|word| is_reserved(word)) {
        return Some(word.into());
    }
    let (mut name, mut rest) = (String::new(), identifier);
    while let Some(first) = rest.chars().next() {
        let (length, meaning) = match ESCAPES.iter().find(|(escape, _)| rest.starts_with(escape)) {
            Some((escape, meaning)) => (escape.len(), *meaning),
            None if rest.starts_with("__") && !rest.starts_with("___") => return None,
            None => (first.len_utf8(), &rest[..first.len_utf8()]),
        };
        name.push_str(meaning);
        rest = &rest[length..];
    }
    Some(name.into())
}
