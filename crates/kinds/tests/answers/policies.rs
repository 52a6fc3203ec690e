//! What policies and match conditions make of their expressions' results.

use std::sync::{Arc, Mutex};

use coracle_api::schema;
use coracle_kinds::admission::{Conditions, Inputs, Policy, Verdict, type_warnings};
use serde_json::{Value, json};

fn inputs(object: &Value) -> Inputs<'_> {
    let null = &Value::Null;
    Inputs { object, old_object: null, request: null, namespace: null, params: object, authorizer: Arc::new(|_| None) }
}

fn each(expressions: &[&str]) -> Vec<Value> {
    expressions.iter().map(|expression| json!({"expression": expression})).collect()
}

fn judge(spec: &Value) -> Verdict {
    Policy::compile(spec).judge(&inputs(&json!({"a": 2})))
}

fn failures(spec: &Value) -> Vec<String> {
    judge(spec).failures.iter().map(|each| format!("{} {} {}", each.index, each.reason, each.message)).collect()
}

#[test]
fn a_false_condition_wins_over_an_error() {
    let matches = |list| Conditions::compile(&each(list)).matches(&inputs(&json!({"a": 2})));
    assert_eq!(matches(&[]), Ok(true));
    assert_eq!(matches(&["object.a == 2"]), Ok(true));
    assert_eq!(matches(&["object.b == 2", "nonsense", "false"]), Ok(false));
    assert_eq!(
        matches(&["true", "object.b == 2"]).unwrap_err(),
        "expression 'object.b == 2' resulted in error: no such key: b"
    );
}

#[test]
fn a_failure_has_the_first_message_that_is_usable() {
    let mut spec = json!({
        "paramKind": {},
        "variables": [{"name": "most", "expression": "params.a - 1"}, {"name": "unused", "expression": "1 / 0"}],
        "validations": [
            {"expression": " object.a <= variables.most\n"},
            {"expression": "true"},
            {"expression": "false", "messageExpression": "'at most ' + string(variables.most)", "reason": "Forbidden"},
            {"expression": "false", "messageExpression": "'two\\nlines'", "message": "plain"},
            {"expression": "false", "messageExpression": "string(object.b)"},
            {"expression": "object.b == 1", "reason": "Forbidden"},
        ],
    });
    let expected = [
        "0 Invalid failed expression: object.a <= variables.most",
        "2 Forbidden at most 1",
        "3 Invalid plain",
        "4 Invalid failed expression: false",
        "5 Invalid expression 'object.b == 1' resulted in error: no such key: b",
    ];
    assert_eq!(failures(&spec), expected);
    spec["failurePolicy"] = "Ignore".into();
    assert_eq!(failures(&spec), expected[..4]);
    spec["matchConditions"] = each(&["params.b == 1"]).into();
    assert_eq!(failures(&spec), [""; 0]);
    spec["failurePolicy"] = "Fail".into();
    assert_eq!(failures(&spec), ["0 Invalid expression 'params.b == 1' resulted in error: no such key: b"]);
}

#[test]
fn an_empty_audit_annotation_is_left_out() {
    let annotations = [("a", "' a=' + string(object.a)"), ("b", "null"), ("c", "' '")];
    let spec =
        json!({"auditAnnotations": annotations.map(|(key, value)| json!({"key": key, "valueExpression": value}))});
    assert_eq!(judge(&spec).annotations, [("a".to_owned(), "a=2".to_owned())]);
}

#[test]
fn the_expressions_of_a_request_share_one_budget() {
    let spec = |count| json!({"validations": each(&vec!["!authorizer.path('/').check('get').allowed()"; count])});
    assert_eq!(failures(&spec(28)), [""; 0]);
    assert!(matches!(&failures(&spec(29))[..], [only] if only.contains("cost budget") && only.ends_with("10000000")));
}

#[test]
fn the_authorizer_is_asked_with_a_review() {
    let request = json!({
        "resource": {"group": "apps", "version": "v1", "resource": "deployments"}, "namespace": "n", "name": "d",
        "userInfo": {"username": "u", "groups": ["g"]},
    });
    let asked = Arc::new(Mutex::new(Vec::new()));
    let log = asked.clone();
    let authorizer = Arc::new(move |review: &Value| {
        log.lock().unwrap().push(review.clone());
        Some("why".to_owned())
    });
    let conditions = Conditions::compile(&each(&[
        "authorizer.requestResource.labelSelector('a=b').check('get').reason() == 'why'",
        "authorizer.serviceAccount('n', 's').path('/p').check('post').allowed()",
    ]));
    assert_eq!(conditions.matches(&Inputs { request: &request, authorizer, ..inputs(&Value::Null) }), Ok(true));
    let expected = json!([
        {"user": "u", "groups": ["g"], "resourceAttributes": {
            "verb": "get", "group": "apps", "version": "*", "resource": "deployments", "namespace": "n", "name": "d",
            "labelSelector": {"rawSelector": "a=b"},
        }},
        {"user": "system:serviceaccount:n:s", "groups": ["system:serviceaccounts", "system:serviceaccounts:n"],
         "nonResourceAttributes": {"verb": "post", "path": "/p"}},
    ]);
    assert_eq!(json!(*asked.lock().unwrap()), expected);
}

#[test]
fn expressions_are_checked_against_the_kinds_that_a_policy_names() {
    let kinds = [("apps/v1", "Deployment"), ("apiextensions.k8s.io/v1", "CustomResourceDefinition")];
    let kinds = kinds.map(|(version, kind)| (kind.to_owned(), schema::builtin(version, kind).unwrap()));
    let spec = json!({
        "paramKind": {},
        "variables": [{"name": "name", "expression": "object.metadata.name"}],
        "validations": [
            {"expression": "variables.name == params.data.name && object.metadata.namespace != ''"},
            {"expression": "object.spec.replicas > '1'", "messageExpression": "variables.name + 1"},
        ],
    });
    let warnings = type_warnings(&spec, &kinds, schema::builtin("v1", "ConfigMap"));
    let expected = "Deployment: ERROR: <input>:1:22: found no matching overload for '_>_' applied to '(int, string)'
 | object.spec.replicas > '1'
 | .....................^

CustomResourceDefinition: ERROR: <input>:1:12: undefined field 'replicas'
 | object.spec.replicas > '1'
 | ...........^
";
    assert_eq!(warnings[0], json!({"fieldRef": "spec.validations[1].expression", "warning": expected}));
    assert_eq!((warnings.len(), &warnings[1]["fieldRef"]), (2, &json!("spec.validations[1].messageExpression")));
}

/// The most rounds of each that upstream completes in the test below.
const ROUNDS: [(usize, &str); 29] = [
    (2618, "true"),
    (1994, "x == ''|| true"),
    (1163, "object.data.a == 'b'"),
    (1021, "has(object.data.a) && !has(object.data.z)"),
    (1163, "object.?data.?a.orValue('') == 'b'"),
    (1611, "object.?data.z.orValue('') == ''"),
    (1163, "object.data[?'a'].hasValue()"),
    (1163, "object.data[x] == 'b'"),
    (1351, "(true ? object.data.a : x) == 'b'"),
    (1163, "(x == 'a' ? x : x).size() == 1"),
    (377, "x in ['a','b','c'] && x in object.data && x in [x, 'b']"),
    (277, "[x].map(y, y).size() == 1"),
    (821, "[1,2].map(y, 1).size() == 2"),
    (219, "[1,2,3].filter(y, y > 1).size() == 2"),
    (319, "[1,2,3].exists_one(y, y > 2) && [1,2].exists(y, y > 1)"),
    (193, "{x: 1}.all(k, v, v == 1) && {'a':1}.a == 1"),
    (100, "[1,2].transformMap(k, v, v).size() == 2 && [1,2].transformMapEntry(k, v, {v: 1}).size() == 2"),
    (821, "[1,2].transformMapEntry(k, v, {}).size() == 0"),
    (252, "object.data.t.startsWith(x) && object.data.t.endsWith(object.data.t)"),
    (231, "object.data.t.matches('^a+$') && matches(object.data.t, 'a') && object.data.t.find('a') == 'a'"),
    (319, "object.data.t + object.data.t != '' && string(object.data.t) + x != ''"),
    (92, "object.data.t.split('').join('') != '' && object.data.t.replace('a', 'b').lowerAscii().indexOf('c') < 0"),
    (260, "object.data.t.split('').isSorted() && [1,2,3].sum() == 6 && ['aaaaaaaaaaaaaaaaaaaaaa'].max() != ''"),
    (189, "sets.contains([x, x], [x]) && '%s'.format([x]) == 'a' && int('1') == 1 && duration('1s') > duration('0s')"),
    (517, "object.?data.optMap(d, d.a).hasValue() && optional.none().or(optional.of(1)).hasValue()"),
    (
        332,
        "isURL(object.data.t) || !isIP(object.data.t) && quantity('1').isInteger() && cidr('::/0').containsIP('::1')",
    ),
    (69, "format.dns1123Label().validate(object.data.t).hasValue() && !format.byte().validate('YQ==').hasValue()"),
    (436, "object.data.z == 1 || object.data.t < object.data.t || object.metadata == object.metadata"),
    (319, "dyn(object.data.t) in dyn([x]) || bytes(object.data.t).size() > 0"),
];

#[test]
fn what_upstream_completes_is_not_cut_off() {
    // This costs all but 8,400 of what one expression may.
    let dear = "!authorizer.path('/').check('get').allowed() && !authorizer.path('/').check('get').allowed() \
        && string(object.data.s).contains(string(object.data.s))";
    for (most, round) in ROUNDS {
        let conditions = Conditions::compile(&each(&[&format!("{dear} && object.data.n.split('').all(x, {round})")]));
        let outcome = |rounds| {
            let data = json!({"a": "b", "t": "a".repeat(100), "s": "a".repeat(5400), "n": "a".repeat(rounds)});
            conditions.matches(&inputs(&json!({"metadata": {"name": "a"}, "data": data})))
        };
        assert_eq!(outcome(most), Ok(true), "{round}");
        assert!(outcome(most * 3 / 2).unwrap_err().contains("cost limit"), "{round}");
    }
}
