//! Rules in definitions mean what they mean upstream: each one's refusal or estimated cost, and its value.

use coracle_kinds::{Read, Resource, custom::Definition};
use serde_json::{Value, json};

use crate::{
    Request, Server,
    expressions::{compare, corpus, create, gist, upstream},
    local::Local,
    resource_of,
};

const SCHEMA: &str = r#"
type: object
properties:
  int: {type: integer}
  number: {type: number}
  whole: {type: number}
  flag: {type: boolean}
  text: {type: string, maxLength: 25}
  long: {type: string, maxLength: 1000}
  free: {type: string}
  enum: {type: string, enum: [a, abcdefghijklmnopqrstuvwxyz]}
  bytes: {type: string, format: byte, maxLength: 100}
  duration: {type: string, format: duration}
  days: {type: string, format: duration}
  date: {type: string, format: date}
  time: {type: string, format: date-time}
  port: {x-kubernetes-int-or-string: true}
  name: {x-kubernetes-int-or-string: true, maxLength: 50}
  nullable: {type: string, nullable: true}
  nulls: {type: object, additionalProperties: {type: integer, nullable: true}}
  nested: {type: object, properties: {a: {type: integer}}}
  absent: {type: object, properties: {a: {type: integer}}}
  list: {type: array, maxItems: 10, items: {type: integer}}
  set: {type: array, maxItems: 7, items: {type: integer}, x-kubernetes-list-type: set}
  texts: {type: array, maxItems: 6, items: {type: string, maxLength: 40}}
  keyed:
    {type: array, maxItems: 5, x-kubernetes-list-type: map, x-kubernetes-list-map-keys: [k],
     items: {type: object, required: [k], properties: {k: {type: string, maxLength: 30}, v: {type: integer}}}}
  map: {type: object, maxProperties: 4, additionalProperties: {type: string, maxLength: 60}}
  wide: {type: array, items: {type: boolean}}
  wides: {type: array, items: {type: string}}
  wideMap: {type: object, additionalProperties: {type: string, format: date-time}}
  required:
    type: array
    items:
      {type: object, required: [one, two],
       properties: {one: {type: string, format: date}, two: {type: integer, default: 1}}}
  open: {type: object, x-kubernetes-preserve-unknown-fields: true, properties: {known: {type: integer}}}
  any: {x-kubernetes-preserve-unknown-fields: true}
  anys: {type: array, items: {x-kubernetes-preserve-unknown-fields: true}}
  embedded: {type: object, x-kubernetes-embedded-resource: true, x-kubernetes-preserve-unknown-fields: true}
  a-b: {type: integer}
  a.b: {type: integer}
  a/b: {type: integer}
  a__b: {type: integer}
  namespace: {type: integer}
  if: {type: integer}
  _x: {type: integer}
  pad: {type: array, maxItems: 333333, items: {type: integer}}
"#;

const OBJECT: &str = r#"
{int: 3, number: 1.5, whole: 2, flag: true, text: abc, long: "1.2.3.4", free: "a,b", enum: a, bytes: aGk=,
 duration: 1h30m, days: 3 days, date: "2024-02-29", time: "2024-03-01T12:00:00.5+02:00", port: 80, name: http,
 nullable: null, nulls: {a: null}, nested: {a: 1}, list: [1, 2, 3], set: [1, 2, 3], texts: [b, a],
 keyed: [{k: a, v: 1}, {k: b, v: 2}], map: {a: x, c-d: "y"},
 wide: [true], wides: [a], wideMap: {}, required: [], open: {known: 1, other: 2}, any: 1, anys: [1],
 embedded: {apiVersion: v1, kind: Pod, metadata: {name: p, labels: {a: b}}, spec: {}},
 a-b: 1, a.b: 2, a/b: 3, a__b: 4, namespace: 5, if: 6, _x: 7}
"#;

fn yaml(text: &str) -> Value {
    coracle_api::yaml::parse(text.as_bytes()).unwrap().value
}

pub fn definition(plural: &str, spec: Value) -> Value {
    let schema = json!({"openAPIV3Schema": {"type": "object", "properties": {"spec": spec}}});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.rules.example.com")},
        "spec": {
            "group": "rules.example.com", "scope": "Cluster",
            "names": {"plural": plural, "kind": plural.to_uppercase()},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
        },
    })
}

/// Creates a definition, waits until it is served, runs `then`, and deletes it.
pub fn with_resource<T>(
    server: &mut dyn Server,
    definition: &Value,
    then: impl FnOnce(&mut dyn Server, &Resource) -> T,
) -> T {
    assert_eq!(create(server, definition, false)["details"], Value::Null);
    let stored = server.settled(&resource_of(definition), definition.text("metadata.name"));
    let resource = Definition::read(&stored.to_string().into()).unwrap().versions.remove(0).resource;
    let outcome = then(server, &resource);
    server.send(&resource_of(definition), Request::Delete { name: definition.text("metadata.name") });
    outcome
}

fn with_rules(rules: Vec<Value>, is_tenfold: bool) -> Value {
    let mut schema = yaml(SCHEMA);
    schema["x-kubernetes-validations"] = rules.into();
    if is_tenfold { json!({"type": "array", "maxItems": 10, "items": schema}) } else { schema }
}

/// A cost is told only when it is too high, as a factor. So each rule is padded to just over the limit, and the
/// factor's digits after `1.000004` are the expression's own cost.
fn costs(server: &mut dyn Server, expressions: &[String]) -> Vec<String> {
    let padded = expressions.iter().map(|each| json!({"rule": format!("self.pad.all(x, true) && has(dyn({each}).a)")}));
    let reply = create(server, &definition("costs", with_rules(padded.collect(), true)), true);
    let answer = |index| {
        let is_own = |cause: &&Value| cause.text("field").ends_with(&format!("[{index}].rule"));
        let message = reply.list("details.causes").iter().find(is_own).unwrap().text("message");
        match message.split_once("factor of ") {
            Some((_, factor)) => format!("costs {}", factor.split('x').next().unwrap()),
            None => format!("refused {}", gist(message).split(" applied to").next().unwrap()).trim().to_owned(),
        }
    };
    (0..expressions.len()).map(answer).collect()
}

/// Each rule fails, with the expression's value for its message.
fn values(server: &mut dyn Server, batch: usize, expressions: &[&String]) -> Vec<String> {
    let rules = expressions.iter().enumerate().map(|(index, each)| {
        let shown = format!("'#{index}#%s'.format([[dyn({each})]])");
        json!({"rule": format!("{shown} == ''"), "message": format!("#{index}#"), "messageExpression": shown})
    });
    with_resource(
        server,
        &definition(&format!("values{batch}"), with_rules(rules.collect(), false)),
        |server, resource| {
            let object = json!({
                "apiVersion": resource.api_version(), "kind": resource.kind, "metadata": {"name": "a"},
                "spec": yaml(OBJECT),
            });
            let reply = server.send(resource, Request::Create { object: &object, dry_run: true }).body;
            let answer = |index| {
                let mut messages = reply.list("details.causes").iter().map(|cause| cause.text("message"));
                match messages.find_map(|message| message.split_once(&format!("#{index}#"))).unwrap() {
                    (error, "") => {
                        format!("error {}", gist(error.trim_end_matches(" evaluating rule: "))).trim().to_owned()
                    }
                    (_, value) => value.to_owned(),
                }
            };
            (0..expressions.len()).map(answer).collect()
        },
    )
}

fn answers(server: &mut dyn Server, all: &[String]) -> Vec<String> {
    let mut answers: Vec<_> = all.chunks(200).flat_map(|chunk| costs(server, chunk)).collect();
    let cheap: Vec<_> = (0..all.len()).filter(|&index| answers[index].starts_with("costs 1.0")).collect();
    for (batch, chunk) in cheap.chunks(200).enumerate() {
        let values = values(server, batch, &chunk.iter().map(|&index| &all[index]).collect::<Vec<_>>());
        chunk.iter().zip(values).for_each(|(&index, value)| answers[index] += &format!("\t{value}"));
    }
    answers
}

#[test]
fn in_definitions() {
    let all = corpus("rules");
    compare(
        "in_definitions",
        &all,
        answers(&mut Local::default(), &all),
        upstream().map(|mut server| answers(&mut server, &all)),
    );
}

#[test]
fn rules_and_their_objects() {
    crate::definitions::compare_file("rules");
}

#[test]
fn a_broken_rule_has_its_message_and_a_runaway_ends_the_others() {
    let rules = json!([
        {"rule": " self.a > 1 "},
        {"rule": "self.a > 1", "message": "too low", "reason": "FieldValueForbidden"},
        {"rule": "self.a > 1", "messageExpression": "'only %d'.format([self.a])"},
        {"rule": "self.b > 1"},
        {"rule": "sets.equivalent(self.list, self.list)", "message": "dear"},
        {"rule": "false"},
    ]);
    let integer = json!({"type": "integer"});
    let fields = json!({"a": integer, "b": integer, "list": {"type": "array", "maxItems": 1000, "items": integer}});
    let schema = json!({"type": "object", "properties": fields, "x-kubernetes-validations": rules});
    let reply = with_resource(&mut Local::default(), &definition("things", schema), |server, resource| {
        let object = json!({"metadata": {"name": "a"}, "spec": {"a": 1, "list": vec![1; 1000]}});
        server.send(resource, Request::Create { object: &object, dry_run: true }).body
    });
    let expected = [
        "Invalid value: failed rule: self.a > 1",
        "Forbidden: too low",
        "Invalid value: only 1",
        "Invalid value: no such key: b evaluating rule: self.b > 1",
        "Invalid value: 'operation cancelled: actual cost limit exceeded: one expression may cost 1000000': no further \
         validation rules will be run due to call cost exceeds limit for rule: dear",
    ];
    assert_eq!(Vec::from_iter(reply.list("details.causes").iter().map(|cause| cause.text("message"))), expected);
}
