//! Expressions mean what they mean upstream: each one's type or refusal, and its value or error.
//!
//! Recording these needs the admission plugin ValidatingAdmissionPolicy.

use std::{env, fs, sync::Arc, thread, time::Duration};

use coracle_kinds::{
    Read,
    admission::{Inputs, Policy},
};
use serde_json::{Value, json};

use crate::{Request, Server, TESTS, local::Local, resource_of, upstream::Upstream};

/// The messages that people search for. Of any other, only its presence is compared.
const KNOWN: [&str; 13] = [
    "must evaluate to",
    "undeclared reference",
    "undefined field",
    "found no matching overload",
    "expected type",
    "no such key",
    "index out of bounds",
    "division by zero",
    "modulus by zero",
    "integer overflow",
    "unsigned integer overflow",
    "optional.none() dereference",
    "actual cost limit exceeded",
];

/// Where our answer is another.
const DIFFERENT: [&str; 8] = [
    // The parsers disagree.
    "0XFu",
    r"rb'\n'.size()",
    "[,]",
    "{,}",
    "double('1_0')",
    // Both sides are wrong, and upstream names the left one.
    "object.kind && object.y",
    "object.kind || object.y",
    // Upstream cannot loop over an object with fields that its schema lacks.
    "self.open",
];

pub fn corpus(file: &str) -> Vec<String> {
    fn expand(line: &str) -> Vec<String> {
        let Some((before, rest)) = line.split_once("<<") else { return vec![line.to_owned()] };
        let end = rest.find(">>").unwrap();
        let (choices, after) = rest.split_at(end + rest[end..].bytes().take_while(|&byte| byte == b'>').count() - 2);
        let endings = expand(&after[2..]);
        choices.split(';').flat_map(|choice| endings.iter().map(move |end| format!("{before}{choice}{end}"))).collect()
    }
    let text = fs::read_to_string(format!("{TESTS}/expressions/{file}.txt")).unwrap();
    text.lines().filter(|line| !line.is_empty() && !line.starts_with('#')).flat_map(expand).collect()
}

pub fn gist(message: &str) -> &str {
    let line = message.lines().next().unwrap_or_default();
    match KNOWN.iter().filter_map(|known| line.find(known)).min() {
        Some(start) if line[start..].starts_with(KNOWN[12]) => KNOWN[12],
        // The object's own type has a random name.
        Some(start) if line.contains("selfType") => line[start..].split(" applied to").next().unwrap(),
        Some(start) => &line[start..],
        None => "",
    }
}

pub fn upstream() -> Option<Upstream> {
    env::var_os("CORACLE_RECORD_FROM").map(|socket| Upstream(socket.into()))
}

/// Holds our answers against the recorded ones, which `theirs` replaces if it is given.
pub fn compare(file: &str, expressions: &[String], ours: Vec<String>, theirs: Option<Vec<String>>) {
    let path = format!("{TESTS}/answers/generated/{file}.txt");
    let lines = |answers: Vec<String>| -> Vec<_> {
        expressions.iter().zip(answers).map(|(expression, answer)| format!("{expression}\t{answer}")).collect()
    };
    if let Some(theirs) = theirs {
        fs::write(&path, lines(theirs).join("\n") + "\n").unwrap();
    }
    let (recorded, ours) = (fs::read_to_string(path).unwrap(), lines(ours));
    let is_known = |line: &str| line.split('\t').next().is_some_and(|expression| DIFFERENT.contains(&expression));
    let different = recorded.lines().zip(&ours).filter(|(recorded, ours)| (recorded == ours) == is_known(ours));
    let different = different.inspect(|(recorded, ours)| println!("upstream: {recorded}\ncoracle:  {ours}")).count();
    assert_eq!((different, ours.len()), (0, recorded.lines().count()), "the answers differ from upstream's");
}

pub fn create(server: &mut dyn Server, object: &Value, dry_run: bool) -> Value {
    server.send(&resource_of(object), Request::Create { object, dry_run }).body
}

fn policy(validations: Vec<Value>) -> Value {
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["configmaps"]});
    let variables = [
        ("one", "1"),
        ("list", "[variables.one]"),
        ("broken", "object.x"),
        ("later", "variables.broken"),
        ("user", "request.userInfo"),
        ("opt", "optional.of(1)"),
    ];
    json!({
        "apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingAdmissionPolicy",
        "metadata": {"name": "expressions"},
        "spec": {
            "matchConstraints": {"resourceRules": [rule], "objectSelector": {"matchLabels": {"for": "expressions"}}},
            "variables": variables.map(|(name, expression)| json!({"name": name, "expression": expression})),
            "validations": validations,
        },
    })
}

/// The annotation says which of a policy's validations is to fail.
fn object(number: usize) -> Value {
    json!({
        "apiVersion": "v1", "kind": "ConfigMap",
        "metadata": {
            "name": "map", "namespace": "default", "labels": {"for": "expressions"}, "finalizers": ["a.io/b", "a.io/a"],
            "annotations": {"number": number.to_string()},
        },
        "data": {"a": "b", "n": "12", "k": "x".repeat(1000)},
        "immutable": true,
    })
}

/// Fails with the expression's value for a missing key. A `messageExpression` could not use the authorizer.
fn revealing(number: usize, expression: &str) -> Value {
    let shown = format!("'%s'.format([[dyn({expression}\n)]])");
    json!({"expression": format!("object.metadata.annotations.number != '{number}' || {{'': true}}[{shown}]")})
}

/// What is wrong with each as a validation, which for most is their type.
fn types(server: &mut dyn Server, expressions: &[String]) -> Vec<Option<String>> {
    let of = |chunk: &[String]| {
        let reply = create(server, &policy(chunk.iter().map(|each| json!({"expression": each})).collect()), true);
        let cause = |index| {
            let field = format!("spec.validations[{index}].expression");
            let cause = reply.list("details.causes").iter().find(|cause| cause["field"] == field)?;
            Some(format!("{} {}", cause.text("reason"), gist(cause.text("message"))))
        };
        (0..chunk.len()).map(cause).collect::<Vec<_>>()
    };
    expressions.chunks(100).flat_map(of).collect()
}

fn outcome(message: &str) -> String {
    let error = message.split_once("' resulted in error: ").unwrap().1;
    let value = error.strip_prefix("no such key: ").filter(|key| key.starts_with('['));
    value.map_or_else(|| format!("error {}", gist(error)), |value| value.chars().take(200).collect())
}

fn our_values(validations: Vec<Value>) -> Vec<String> {
    let kind = json!({"group": "", "version": "v1", "kind": "ConfigMap"});
    let resource = json!({"group": "", "version": "v1", "resource": "configmaps"});
    let request = json!({
        "kind": kind, "requestKind": kind, "resource": resource, "requestResource": resource, "name": "map",
        "namespace": "default", "operation": "CREATE", "dryRun": true, "options": {"kind": "CreateOptions"},
        "userInfo": {"username": "admin", "groups": ["system:masters"]},
    });
    let namespace = json!({
        "metadata": {"name": "default", "labels": {"kubernetes.io/metadata.name": "default"}},
        "spec": {"finalizers": ["kubernetes"]}, "status": {"phase": "Active"},
    });
    let value = |(number, validation)| {
        let verdict = Policy::compile(&policy(vec![validation])["spec"]).judge(&Inputs {
            object: &object(number),
            old_object: &Value::Null,
            request: &request,
            namespace: &namespace,
            params: &Value::Null,
            authorizer: Arc::new(|review| (review["user"] == "admin").then(String::new)),
        });
        outcome(&verdict.failures[0].message)
    };
    validations.into_iter().enumerate().map(value).collect()
}

fn their_values(server: &mut Upstream, validations: Vec<Value>) -> Vec<String> {
    let binding = json!({
        "apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingAdmissionPolicyBinding",
        "metadata": {"name": "expressions"}, "spec": {"policyName": "expressions", "validationActions": ["Deny"]},
    });
    create(server, &binding, false);
    let mut values = Vec::new();
    for chunk in validations.chunks(200) {
        let policy = policy(chunk.to_vec());
        assert_eq!(create(server, &policy, false)["details"], Value::Null);
        for _ in chunk {
            // The policy takes a moment to come into force.
            let denial = (0..100).find_map(|_| {
                let reply = create(server, &object(values.len()), true);
                let denial = reply.text("message").split_once("denied request: ").map(|(_, denial)| outcome(denial));
                thread::sleep(Duration::from_millis(if denial.is_some() { 0 } else { 200 }));
                denial
            });
            values.push(denial.unwrap());
        }
        server.send(&resource_of(&policy), Request::Delete { name: "expressions" });
    }
    server.send(&resource_of(&binding), Request::Delete { name: "expressions" });
    values
}

fn answers<S: Server>(
    server: &mut S,
    all: &[String],
    values: impl FnOnce(&mut S, Vec<Value>) -> Vec<String>,
) -> Vec<String> {
    let types = types(server, all);
    let is_sound = |index: usize| types[index].as_ref().is_none_or(|refusal| refusal.contains(KNOWN[0]));
    let shown: Vec<_> = (0..all.len()).filter(|&index| is_sound(index)).collect();
    // A constant that cannot be made is found only once the type is right.
    let validations: Vec<_> =
        shown.iter().map(|&index| revealing(0, &all[index]).text("expression").to_owned()).collect();
    let refusals = self::types(server, &validations);
    let shown: Vec<_> =
        shown.into_iter().zip(refusals).filter_map(|(index, refusal)| refusal.is_none().then_some(index)).collect();
    let values =
        values(server, shown.iter().enumerate().map(|(number, &index)| revealing(number, &all[index])).collect());
    let answer = |(index, ty): (usize, &Option<String>)| {
        let ty = ty.as_deref().unwrap_or("bool").trim_start_matches("FieldValueInvalid must evaluate to bool but got ");
        let value = shown.binary_search(&index).map_or("refused", |number| &values[number]);
        format!("{}\t{value}", ty.trim_start_matches("FieldValueInvalid")).trim().to_owned()
    };
    types.iter().enumerate().map(answer).collect()
}

#[test]
fn in_policies() {
    let all = corpus("policies");
    let theirs = upstream().map(|mut server| answers(&mut server, &all, their_values));
    compare("in_policies", &all, answers(&mut Local::default(), &all, |_, each| our_values(each)), theirs);
}
