//! An OpenAPI v2 document in the protobuf form that kubectl and Helm ask for. The numbers are those of gnostic's
//! `openapi.v2` messages; only what our documents contain is written.

use prost::encoding::{WireType, encode_key, encode_varint};
use serde_json::Value;

#[derive(Default)]
struct Message(Vec<u8>);

impl Message {
    fn bytes(mut self, number: u32, bytes: &[u8]) -> Self {
        encode_key(number, WireType::LengthDelimited, &mut self.0);
        encode_varint(bytes.len() as u64, &mut self.0);
        self.0.extend_from_slice(bytes);
        self
    }

    /// A string, or each of a list of strings.
    fn text(self, number: u32, value: &Value) -> Self {
        let all = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
        all.iter().filter_map(Value::as_str).fold(self, |message, text| message.bytes(number, text.as_bytes()))
    }

    fn flag(mut self, number: u32, value: &Value) -> Self {
        if value == true {
            prost::encoding::bool::encode(number, &true, &mut self.0);
        }
        self
    }

    fn number(mut self, number: u32, value: &Value) -> Self {
        value.as_f64().inspect(|value| prost::encoding::double::encode(number, value, &mut self.0));
        self
    }

    fn count(mut self, number: u32, value: &Value) -> Self {
        value.as_i64().inspect(|value| prost::encoding::int64::encode(number, value, &mut self.0));
        self
    }

    /// A message for the value, or for each of a list of values.
    fn each(self, number: u32, value: &Value, encode: impl Fn(&Value) -> Self) -> Self {
        let all = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
        all.iter().filter(|value| !value.is_null()).fold(self, |message, value| message.bytes(number, &encode(value).0))
    }

    /// A pair of name and value for each member that `encode` takes.
    fn named(self, number: u32, members: &Value, encode: impl Fn(&str, &Value) -> Option<Self>) -> Self {
        members.as_object().into_iter().flatten().fold(self, |message, (name, value)| match encode(name, value) {
            Some(value) => message.bytes(number, &new().bytes(1, name.as_bytes()).bytes(2, &value.0).0),
            None => message,
        })
    }

    /// The `x-` members.
    fn extensions(self, number: u32, members: &Value) -> Self {
        self.named(number, members, |name, value| name.starts_with("x-").then(|| any(value)))
    }

    /// This message as the only field of another: a choice in a `oneof`, or a wrapper.
    fn within(self, number: u32) -> Self {
        new().bytes(number, &self.0)
    }
}

fn new() -> Message {
    Message::default()
}

/// Any value, as YAML. JSON is a form of that, but for the characters that YAML wants escaped.
fn any(value: &Value) -> Message {
    let is_odd =
        |c: char| c.is_control() || matches!(c, '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}');
    let mut text = String::new();
    for c in value.to_string().chars() {
        if is_odd(c) { text += &format!("\\u{:04x}", u32::from(c)) } else { text.push(c) }
    }
    new().bytes(2, text.as_bytes())
}

pub fn encode(document: &Value) -> Vec<u8> {
    new()
        .text(1, &document["swagger"])
        .each(2, &document["info"], |info| new().text(1, &info["title"]).text(2, &info["version"]))
        .each(8, &document["paths"], |paths| new().named(2, paths, |_, item| Some(path_item(item))))
        .each(9, &document["definitions"], schemas)
        .0
}

fn path_item(item: &Value) -> Message {
    let methods = [(2, "get"), (3, "put"), (4, "post"), (5, "delete"), (8, "patch")];
    let message =
        methods.into_iter().fold(new(), |message, (number, method)| message.each(number, &item[method], operation));
    message.each(9, &item["parameters"], parameter)
}

fn operation(operation: &Value) -> Message {
    let response = |_: &str, response: &Value| {
        let schema = |value: &Value| schema(value).within(1);
        Some(new().text(1, &response["description"]).each(2, &response["schema"], schema).within(1))
    };
    new()
        .text(5, &operation["operationId"])
        .text(6, &operation["produces"])
        .text(7, &operation["consumes"])
        .each(8, &operation["parameters"], parameter)
        .each(9, &operation["responses"], |responses| new().named(1, responses, response))
        .extensions(13, operation)
}

fn parameter(parameter: &Value) -> Message {
    let plain = new().flag(1, &parameter["required"]).text(2, &parameter["in"]).text(4, &parameter["name"]);
    let choice = match parameter["in"].as_str() {
        Some("query") => plain.text(6, &parameter["type"]).within(3).within(2),
        Some("path") => plain.text(5, &parameter["type"]).within(4).within(2),
        _ => {
            new().text(2, &parameter["name"]).text(3, &parameter["in"]).each(5, &parameter["schema"], schema).within(1)
        }
    };
    choice.within(1)
}

fn schemas(members: &Value) -> Message {
    new().named(1, members, |_, value| Some(schema(value)))
}

fn schema(value: &Value) -> Message {
    new()
        .text(1, &value["$ref"])
        .text(2, &value["format"])
        .text(3, &value["title"])
        .text(4, &value["description"])
        .number(6, &value["multipleOf"])
        .number(7, &value["maximum"])
        .flag(8, &value["exclusiveMaximum"])
        .number(9, &value["minimum"])
        .flag(10, &value["exclusiveMinimum"])
        .count(11, &value["maxLength"])
        .count(12, &value["minLength"])
        .text(13, &value["pattern"])
        .count(14, &value["maxItems"])
        .count(15, &value["minItems"])
        .count(17, &value["maxProperties"])
        .count(18, &value["minProperties"])
        .text(19, &value["required"])
        .each(20, &value["enum"], any)
        .each(21, &value["additionalProperties"], |values| match values {
            Value::Bool(_) => new().flag(2, values),
            _ => schema(values).within(1),
        })
        .each(22, &value["type"], |name| new().text(1, name))
        .each(23, &value["items"], |items| schema(items).within(1))
        .each(25, &value["properties"], schemas)
        .extensions(31, value)
}
