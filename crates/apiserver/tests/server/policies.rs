//! ValidatingAdmissionPolicies at work.

use serde_json::{Value, json};

use crate::definitions::{WIDGETS, widget, with_widgets};
use crate::harness::*;
use crate::webhooks::ADMISSION;

/// `spec` is a merge patch in YAML of a policy for every ConfigMap.
fn policy(spec: &str) -> Value {
    let rule = json!({"operations": ["*"], "apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"]});
    let mut policy = json!({"metadata": {"name": "p"}, "spec": {"matchConstraints": {"resourceRules": [rule]}}});
    coracle_patch::merge_patch(&mut policy["spec"], &yaml(spec));
    policy
}

async fn enact(api: &Api, spec: &str, binding: &str) {
    api.post(&format!("{ADMISSION}/validatingadmissionpolicies"), &policy(spec)).await.ok();
    let binding = format!("{{metadata: {{name: b}}, spec: {{policyName: p, {binding}}}}}");
    api.make(&format!("{ADMISSION}/validatingadmissionpolicybindings"), &binding).await.ok();
}

const LIMIT: &str = "
paramKind: {apiVersion: example.com/v1, kind: Widget}
variables: [{name: most, expression: params.spec.size}]
validations: [{expression: size(object.metadata.name) <= variables.most, messageExpression: \"'at most ' + string(variables.most)\"}]";

#[tokio::test(start_paused = true)]
async fn every_selected_parameter_has_its_say_from_the_next_request_on() {
    let api = with_widgets().await;
    enact(&api, LIMIT, "validationActions: [Deny], paramRef: {selector: {}, parameterNotFoundAction: Deny}").await;
    let message = async |name| api.post(MAPS, &named(name)).await.json()["message"].as_str().map(String::from);
    assert!(message("a").await.unwrap().contains("no params found"));
    api.post(WIDGETS, &widget("loose", 5)).await.ok();
    assert_eq!(message("abcd").await, None);
    api.post(WIDGETS, &widget("tight", 2)).await.ok();
    let expected =
        "configmaps \"abc\" is forbidden: ValidatingAdmissionPolicy 'p' with binding 'b' denied request: at most 2";
    assert_eq!(message("abc").await.unwrap(), expected);
}

#[tokio::test(start_paused = true)]
async fn the_binding_says_where_a_failure_counts_and_what_follows_from_it() {
    let never = "validations: [{expression: \"namespaceObject.metadata.name != 'default'\", reason: Forbidden}]";
    let excluded = "{operations: ['*'], apiGroups: ['*'], apiVersions: ['*'], resources: ['*'], resourceNames: [a]}";
    for (binding, code, warns) in [
        ("validationActions: [Deny]".to_owned(), 403, false),
        ("validationActions: [Warn]".into(), 201, true),
        ("validationActions: [Audit]".into(), 201, false),
        ("validationActions: [Deny], matchResources: {objectSelector: {matchLabels: {a: b}}}".into(), 201, false),
        (format!("validationActions: [Deny], matchResources: {{excludeResourceRules: [{excluded}]}}"), 201, false),
    ] {
        let api = Api::start().await;
        enact(&api, never, &binding).await;
        let answer = api.post(MAPS, &named("a")).await;
        assert_eq!((answer.code, answer.headers.contains_key("warning")), (code, warns), "{binding}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_policy_against_everything_can_be_deleted() {
    let api = Api::start().await;
    let all = "{operations: ['*'], apiGroups: ['*'], apiVersions: ['*'], resources: ['*']}";
    let spec = format!("{{matchConstraints: {{resourceRules: [{all}]}}, validations: [{{expression: 'false'}}]}}");
    enact(&api, &spec, "validationActions: [Deny]").await;
    assert_eq!(api.post(SECRETS, &named("a")).await.code, 422);
    api.delete(&format!("{ADMISSION}/validatingadmissionpolicies/p")).await.ok();
    api.post(SECRETS, &named("a")).await.ok();
}

#[tokio::test(start_paused = true)]
async fn nobody_makes_parameters_of_what_they_may_not_read() {
    let api = Api::start().await;
    let rules = "[{apiGroups: [admissionregistration.k8s.io], resources: ['*'], verbs: ['*']}]";
    api.make(&format!("{RBAC}/clusterroles"), &format!("{{metadata: {{name: r}}, rules: {rules}}}")).await.ok();
    api.post(&format!("{RBAC}/clusterrolebindings"), &binding("r", "ClusterRole", "r", "ann")).await.ok();
    let (ann, policies) = (api.by("ann", &[]), format!("{ADMISSION}/validatingadmissionpolicies"));
    let nosy = policy("{paramKind: {apiVersion: v1, kind: Secret}, validations: [{expression: 'true'}]}");
    assert_eq!(ann.post(&policies, &nosy).await.json()["details"]["causes"][0]["field"], "spec.paramKind");
    api.post(&policies, &nosy).await.ok();
    let binding = "{metadata: {name: b}, spec: {policyName: p, validationActions: [Warn], \
                   paramRef: {name: s, namespace: default, parameterNotFoundAction: Allow}}}";
    let bindings = format!("{ADMISSION}/validatingadmissionpolicybindings");
    assert_eq!(ann.make(&bindings, binding).await.code, 422);
    api.grant("one", "ann", "[{apiGroups: [''], resources: [secrets], resourceNames: [s], verbs: [get]}]").await;
    ann.make(&bindings, binding).await.ok();
}

#[tokio::test(start_paused = true)]
async fn a_field_that_the_kind_lacks_is_pointed_out_in_the_status() {
    let api = Api::start().await;
    enact(
        &api,
        "validations: [{expression: 'has(object.data)'}, {expression: object.spec.size > 1}]",
        "validationActions: [Audit]",
    )
    .await;
    settle().await;
    let status = api.get(&format!("{ADMISSION}/validatingadmissionpolicies/p")).await.ok()["status"].take();
    let [warning] = &status["typeChecking"]["expressionWarnings"].as_array().unwrap()[..] else { panic!("{status}") };
    assert!(status["observedGeneration"] == 1 && warning["fieldRef"] == "spec.validations[1].expression");
    assert!(warning["warning"].as_str().unwrap().contains("undefined field 'spec'"), "{warning}");
}
