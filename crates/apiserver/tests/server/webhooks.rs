//! Admission webhooks.

use std::sync::Arc;

use coracle_ambient::Clock;
use coracle_api::scalar::to_base64;
use coracle_apiserver::Config;
use coracle_store::Memory;
use coracle_tls::{Authority, Leaf, ServerConfig, Subject};
use serde_json::{Value, json};

use crate::definitions::{WIDGETS, widget, with_conversion};
use crate::harness::*;

pub const ADMISSION: &str = "/apis/admissionregistration.k8s.io/v1";

/// Each of `hooks` is the name of a Service, and a merge patch in YAML of a webhook for everything that calls it.
async fn configure(api: &Api, phase: &str, hooks: &[(&str, &str)]) {
    let hook = |&(name, patch): &(&str, &str)| {
        let mut hook = json!({
            "name": format!("{name}.example.com"),
            "clientConfig": {"service": {"namespace": "default", "name": name}},
            "rules": [{"operations": ["*"], "apiGroups": ["*"], "apiVersions": ["*"], "resources": ["*/*"]}],
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
        });
        coracle_patch::merge_patch(&mut hook, &yaml(patch));
        hook
    };
    let configuration = json!({"metadata": {"name": "hooks"}, "webhooks": Value::from_iter(hooks.iter().map(hook))});
    api.post(&format!("{ADMISSION}/{phase}webhookconfigurations"), &configuration).await.ok();
}

fn allow(_: &Value) -> Value {
    json!({"allowed": true})
}

fn add(path: &str, value: Value) -> Value {
    let patch = json!([{"op": "add", "path": path, "value": value}]).to_string();
    json!({"allowed": true, "patchType": "JSONPatch", "patch": to_base64(patch.as_bytes())})
}

fn summary(request: &Value) -> String {
    let parts = ["/operation", "/resource/resource", "/subResource", "/kind/kind", "/namespace", "/name"];
    parts.map(|part| request.pointer(part).and_then(Value::as_str).unwrap_or("-")).join(" ")
}

#[tokio::test(start_paused = true)]
async fn both_phases_are_told_of_every_kind_of_attempt_with_the_object_that_it_is_about() {
    let api = Api::start().await;
    let controllers = "/api/v1/namespaces/default/replicationcontrollers";
    let template = json!({"metadata": {"labels": {"a": "b"}}, "spec": pod("")["spec"]});
    api.post(controllers, &json!({"metadata": {"name": "c"}, "spec": {"template": template}})).await.ok();
    let calls = ["mutating", "validating"].map(|phase| api.webhook(phase, allow));
    for phase in ["mutating", "validating"] {
        configure(&api, phase, &[(phase, "{}")]).await;
    }
    api.post("/api/v1/namespaces", &named("n")).await.ok();
    api.post(PODS, &pod("p")).await.ok();
    api.merge(&format!("{PODS}/p/status"), "status: {message: m}").await.ok();
    api.post(&format!("{PODS}/p/binding"), &json!({"metadata": {"name": "p"}, "target": {"name": "n"}})).await.ok();
    api.get(&format!("{PODS}/p/exec?command=ls&stdout=1")).await;
    api.post(&format!("{PODS}/p/eviction"), &named("p")).await.ok();
    api.post(&format!("{ACCOUNTS}/default/token"), &json!({})).await.ok();
    api.merge(&format!("{controllers}/c/scale"), "spec: {replicas: 3}").await.ok();
    api.delete(&format!("{controllers}?dryRun=All")).await.ok();
    for calls in calls.map(|calls| calls.take()) {
        assert_eq!(
            Vec::from_iter(calls.iter().map(summary)),
            [
                "CREATE namespaces - Namespace n n",
                "CREATE pods - Pod default p",
                "UPDATE pods status Pod default p",
                "CREATE pods binding Binding default p",
                "CONNECT pods exec PodExecOptions default p",
                "CREATE pods eviction Eviction default p",
                "CREATE serviceaccounts token TokenRequest default default",
                "UPDATE replicationcontrollers scale Scale default c",
                "DELETE replicationcontrollers - ReplicationController default c",
            ]
        );
        assert_eq!(calls[4]["object"]["command"], json!(["ls"]));
        assert_eq!([&calls[7]["oldObject"]["spec"]["replicas"], &calls[7]["object"]["spec"]["replicas"]], [1, 3]);
        assert!(calls[8]["object"].is_null() && calls[8]["dryRun"] == true);
    }
}

#[tokio::test(start_paused = true)]
async fn an_injected_container_is_defaulted_gets_its_token_and_is_shown_to_those_that_asked_to_see_changes() {
    let api = Api::start().await;
    let [eager, content] = ["eager", "content"].map(|name| api.webhook(name, allow));
    let injector = api.webhook("injector", |_| add("/spec/containers/-", json!({"name": "side", "image": "x"})));
    configure(&api, "mutating", &[("eager", "reinvocationPolicy: IfNeeded"), ("content", "{}"), ("injector", "{}")])
        .await;
    let mut generated = pod("");
    generated["metadata"] = json!({"generateName": "p-"});
    let side = api.post(PODS, &generated).await.ok()["spec"]["containers"][1].take();
    assert!(side["imagePullPolicy"] == "Always" && side["volumeMounts"][0]["readOnly"] == true, "{side}");

    let [eager, content, injector] = [eager, content, injector].map(|calls| calls.take());
    assert_eq!([eager.len(), content.len(), injector.len()], [2, 1, 1]);
    assert_eq!(eager[1]["object"]["spec"]["containers"][1], side);
    assert!(["name", "uid"].iter().all(|field| injector[0]["object"]["metadata"][field].is_null()));
}

#[tokio::test(start_paused = true)]
async fn what_a_webhook_makes_of_an_object_is_validated_like_any_other() {
    let api = Api::start().await;
    configure(&api, "mutating", &[("hook", "{}")]).await;
    for (path, value, code) in [
        ("/data", json!({"bad key": ""}), 422),
        ("/data", json!(5), 500),
        ("/missing/deep", json!(5), 500),
        ("", json!("text"), 500),
        ("/kind", json!("Secret"), 500),
        ("/metadata/namespace", json!("kube-system"), 400),
        ("/metadata", json!(null), 422),
    ] {
        api.webhook("hook", move |_| add(path, value.clone()));
        assert_eq!(api.post(MAPS, &named("a")).await.code, code, "{path}");
    }
    assert_eq!(api.get(MAPS).await.ok()["items"], json!([]));
    api.webhook("hook", |_| add("/metadata/managedFields", json!([{"manager": "half an entry"}])));
    let kept = api.make(MAPS, "{metadata: {name: a}, data: {a: b}}").await.ok();
    assert_eq!(kept["metadata"]["managedFields"][0]["operation"], "Update");
}

#[tokio::test(start_paused = true)]
async fn rules_selectors_and_conditions_choose_what_a_webhook_is_asked_about() {
    let rule = |rest: &str| format!("rules: [{{operations: ['*'], apiGroups: [''], apiVersions: [v1], {rest}}}]");
    for (patch, expected) in [
        (rule("resources: [pods]"), "CREATE UPDATE DELETE"),
        (rule("resources: [pods/status]"), "UPDATE"),
        (rule("resources: ['*'], scope: Cluster"), ""),
        ("rules: null".into(), ""),
        ("objectSelector: {matchLabels: {a: b}}".into(), "UPDATE DELETE"),
        ("namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: other}}".into(), ""),
        ("matchConditions: [{name: c, expression: 'oldObject == null'}]".into(), "CREATE"),
        ("matchConditions: [{name: c, expression: \"!authorizer.group('').resource('pods').check('get').allowed()\"}]".into(), ""),
    ] {
        let api = Api::start().await;
        let calls = api.webhook("hook", allow);
        configure(&api, "validating", &[("hook", &patch)]).await;
        api.post(PODS, &pod("p")).await.ok();
        api.merge(&format!("{PODS}/p/status"), "status: {message: m}").await.ok();
        api.merge(&format!("{PODS}/p"), "metadata: {labels: {a: b}}").await.ok();
        api.delete(&format!("{PODS}/p")).await.ok();
        let seen = Vec::from_iter(calls.take().iter().map(|it| it["operation"].as_str().unwrap().to_owned()));
        assert_eq!(seen.join(" "), expected, "{patch}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_webhook_for_another_version_is_shown_that_version_and_its_patch_is_converted_back() {
    let (api, _) = with_conversion(|_| {}).await;
    let [equivalent, exact] = ["equivalent", "exact"].map(|name| api.webhook(name, |_| add("/spec/width", 9.into())));
    let rules = "rules: [{operations: [CREATE], apiGroups: [example.com], apiVersions: [v2], resources: [widgets]}]";
    configure(&api, "mutating", &[("equivalent", rules), ("exact", &format!("{rules}\nmatchPolicy: Exact"))]).await;
    assert_eq!(api.post(WIDGETS, &widget("a", 1)).await.ok()["spec"], json!({"size": 9}));
    let request = &equivalent.take()[0];
    assert_eq!([&request["kind"]["version"], &request["requestKind"]["version"]], ["v2", "v1"]);
    assert_eq!((&request["object"]["spec"], exact.take().len()), (&json!({"width": 1}), 0));
}

#[tokio::test(start_paused = true)]
async fn a_denial_keeps_its_code_reason_and_warnings_but_is_never_a_success() {
    let api = Api::start().await;
    configure(&api, "validating", &[("hook", "failurePolicy: Ignore")]).await;
    for (status, code, ending) in [
        (json!({"code": 409, "reason": "Conflict", "message": "no"}), 409, ": no"),
        (json!({"code": 200, "reason": "Because"}), 400, ": Because"),
        (json!(null), 400, " without explanation"),
    ] {
        let reason = status["reason"].clone();
        api.webhook(
            "hook",
            move |_| json!({"allowed": false, "status": status, "warnings": ["mind"], "patch": "e30="}),
        );
        let answer = api.post(MAPS, &named("a")).await;
        assert_eq!((answer.code, &answer.json()["reason"]), (code, &reason));
        assert_eq!(
            answer.json()["message"],
            format!("admission webhook \"hook.example.com\" denied the request{ending}")
        );
        assert_eq!(answer.headers["warning"], "299 - \"mind\"");
    }
}

#[tokio::test(start_paused = true)]
async fn the_failure_policy_decides_about_a_broken_webhook_which_can_always_be_deleted() {
    for (policy, code) in [("Fail", 500), ("Ignore", 201)] {
        for (fault, named_as) in [("absent", "was not found"), ("slow", "timeout=2s"), ("confused", "response.uid")] {
            let api = Api::start().await;
            api.server.route_service("default", "slow", Arc::new(|_| Box::pin(std::future::pending())));
            api.webhook("confused", |_| json!({"allowed": true, "uid": "another"}));
            configure(&api, "mutating", &[(fault, &format!("{{failurePolicy: {policy}, timeoutSeconds: 2}}"))]).await;
            let answer = api.post(MAPS, &named("a")).await;
            assert_eq!(answer.code, code);
            assert!(code == 201 || answer.json()["message"].as_str().unwrap().contains(named_as), "{}", answer.json());
            api.delete(&format!("{ADMISSION}/mutatingwebhookconfigurations/hooks")).await.ok();
            api.post(MAPS, &named("b")).await.ok();
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_webhook_may_write_while_it_is_waited_for_and_is_asked_once_though_creates_race_for_a_quota() {
    let api = Api::start().await;
    let quotas = "/api/v1/namespaces/default/resourcequotas";
    api.make(quotas, "{metadata: {name: q}, spec: {hard: {secrets: 99, configmaps: 99}}}").await.ok();
    let status = "status: {hard: {secrets: 99, configmaps: 99}, used: {secrets: 0, configmaps: 0}}";
    api.merge(&format!("{quotas}/q/status"), status).await.ok();
    let writer = Arc::new(api.by("hook", &["system:masters"]));
    let calls =
        api.slow_webhook("hook", move |request| {
            let writer = writer.clone();
            async move {
                json!({"allowed": writer.post(SECRETS, &named(request["name"].as_str().unwrap())).await.code == 201})
            }
        });
    let rules = "rules: [{operations: [CREATE], apiGroups: [''], apiVersions: [v1], resources: [configmaps]}]";
    configure(&api, "validating", &[("hook", rules)]).await;
    let generated = json!({"metadata": {"generateName": "a-"}});
    let answers = futures::future::join_all((0..10).map(|_| api.post(MAPS, &generated))).await;
    assert!(answers.iter().all(|answer| answer.code == 201));
    assert_eq!(calls.take().len(), 10);
}

#[tokio::test(start_paused = true)]
async fn a_webhook_can_be_deleted_while_those_who_wait_for_it_have_every_seat() {
    let api = Api::on(Config { max_requests_inflight: 1, ..config() }, Memory::open()).await;
    api.server.route_service("default", "slow", Arc::new(|_| Box::pin(std::future::pending())));
    configure(&api, "mutating", &[("slow", "{}")]).await;
    let cure = async {
        settle().await;
        assert_eq!(api.get(MAPS).await.code, 429);
        api.delete(&format!("{ADMISSION}/mutatingwebhookconfigurations/hooks")).await.ok();
    };
    assert_eq!(tokio::join!(async { api.post(MAPS, &named("a")).await.code }, cure).0, 500);
}

#[tokio::test]
async fn a_webhook_at_a_url_is_called_only_if_its_bundle_vouches_for_it() {
    let [own, foreign] = [(); 2].map(|()| Arc::new(Authority::generate().unwrap()));
    let clock: Clock = config().clock;
    let leaf = Leaf::new(&own, clock, || Subject::Server { name: "hook".into(), hosts: vec!["127.0.0.1".into()] });
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("https://{}/check", listener.local_addr().unwrap());
    let tls = ServerConfig::new(leaf, own.root(), clock).unwrap();
    tokio::spawn(coracle_tls::serve(listener, tls, |request| review(request, async |request| allow(&request))));
    for (bundle, code) in [(own.root(), 201), (foreign.root(), 500), ("\n", 500), ("", 500)] {
        let api = Api::start().await;
        let client = json!({"clientConfig": {"service": null, "url": url, "caBundle": to_base64(bundle.as_bytes())}});
        configure(&api, "validating", &[("hook", &client.to_string())]).await;
        assert_eq!(api.post(MAPS, &named("a")).await.code, code, "{bundle}");
    }
}
