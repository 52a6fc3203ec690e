//! Roles, bindings and impersonation.

use coracle_apiserver::Config;
use coracle_store::Memory;
use serde_json::json;

use crate::harness::*;

const READ_MAPS: &str = "[{verbs: [get, list], apiGroups: [''], resources: [configmaps]}]";

/// Every path that the server lists at its root or in discovery, with each subresource.
async fn every_route(api: &Api) -> Vec<String> {
    let listed = api.get("/").await.ok()["paths"].take();
    let mut routes: Vec<String> = serde_json::from_value(listed).unwrap();
    for root in routes.clone().iter().filter(|path| *path == "/api/v1" || path.starts_with("/apis/")) {
        for resource in api.get(root).await.ok()["resources"].as_array().into_iter().flatten() {
            let name = resource["name"].as_str().unwrap();
            let (plural, subresource) = name.split_at(name.find('/').unwrap_or(name.len()));
            let scope = if resource["namespaced"] == true { "namespaces/default/" } else { "" };
            routes.extend([
                format!("{root}/{plural}"),
                format!("{root}/{scope}{plural}"),
                format!("{root}/watch/{plural}"),
            ]);
            routes.push(format!("{root}/{scope}{plural}/default{subresource}"));
            routes.push(format!("{root}/{scope}{plural}/default{subresource}/more"));
        }
    }
    routes.extend(["/", "/coracle/rotate-key", "/livez/ping", "/livez/../metrics", "//metrics"].map(String::from));
    routes
}

#[tokio::test(start_paused = true)]
async fn every_route_but_the_public_ones_refuses_anonymous_callers_and_users_without_rights() {
    let api = Api::on(Config { serves_metrics: true, ..config() }, Memory::open()).await;
    let (nobody, stranger, routes) = (api.anonymous(), api.by("ann", &["ops"]), every_route(&api).await);
    assert!(routes.iter().any(|route| route.ends_with("/pods/default/exec")) && routes.len() > 400);
    for route in &routes {
        for method in ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"] {
            let is_public = method == "GET" && ["/healthz", "/livez", "/readyz", "/version"].contains(&&**route);
            let describes = ["/api", "/openapi/"].iter().any(|it| route.starts_with(it))
                && route.matches('/').count() <= if route.starts_with("/apis") { 3 } else { 2 };
            let is_about_self = method == "POST" && route.contains("/selfsubject") && !route.ends_with("/more");
            let line = format!("{method} {route}");
            let code = async |caller: &Api, headers| caller.send(&line, headers, "{}").await.code;
            assert_eq!(code(&nobody, &[]).await, if is_public { 200 } else { 403 }, "{line}");
            assert_eq!(code(&nobody, &[("authorization", "Bearer x")]).await, 401, "{line}");
            let is_open = is_public || method == "GET" && describes || is_about_self;
            assert_eq!(code(&stranger, &[]).await != 403, is_open, "{line}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_right_begins_and_ends_with_the_write_that_gives_or_takes_it() {
    let api = Api::start().await;
    let ann = api.by("ann", &[]);
    let refusal = r#"configmaps is forbidden: User "ann" cannot list resource "configmaps" in API group "" in the namespace "default""#;
    assert_eq!(ann.get(MAPS).await.forbidden(), refusal);
    api.grant("reader", "ann", READ_MAPS).await;
    ann.get(MAPS).await.ok();
    for elsewhere in [SECRETS, "/api/v1/configmaps", "/api/v1/namespaces/kube-system/configmaps"] {
        ann.get(elsewhere).await.forbidden();
    }
    api.by("bob", &["ann"]).get(MAPS).await.forbidden();

    api.merge(&format!("{BINDINGS}/reader"), "subjects: [{kind: Group, name: ann}]").await.ok();
    ann.get(MAPS).await.forbidden();
    api.by("bob", &["ann"]).get(MAPS).await.ok();
    api.delete(&format!("{ROLES}/reader")).await.ok();
    let why = api.by("bob", &["ann"]).get(MAPS).await.forbidden();
    assert!(why.ends_with(r#"RBAC: role.rbac.authorization.k8s.io "reader" not found"#), "{why}");
}

#[tokio::test(start_paused = true)]
async fn a_rule_for_one_name_covers_a_list_of_that_name_and_a_patch_creates_nothing() {
    let api = Api::start().await;
    api.grant(
        "one",
        "ann",
        "[{verbs: [list, patch, deletecollection], apiGroups: [''], resources: [configmaps], resourceNames: [a]}]",
    )
    .await;
    let ann = api.by("ann", &[]);
    ann.get(&format!("{MAPS}?fieldSelector=metadata.name=a")).await.ok();
    for selector in ["", "metadata.name!=a", "metadata.name=b"] {
        ann.get(&format!("{MAPS}?fieldSelector={selector}")).await.forbidden();
    }
    ann.delete(&format!("{MAPS}?fieldSelector=metadata.name=a")).await.forbidden();
    let map = yaml("{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}");
    assert!(ann.apply(&format!("{MAPS}/a"), "m", &map).await.forbidden().contains("cannot create"));
}

#[tokio::test(start_paused = true)]
async fn the_right_to_watch_everything_opens_no_subresource() {
    let api = Api::start().await;
    api.post(PODS, &pod("p")).await.ok();
    api.grant("watcher", "ann", "[{verbs: [watch], apiGroups: ['*'], resources: ['*']}]").await;
    for subresource in ["proxy", "proxy/a", "exec", "log"] {
        let path = format!("/api/v1/watch/namespaces/default/pods/p/{subresource}");
        assert_eq!(api.by("ann", &[]).get(&path).await.code, 405, "{subresource}");
    }
}

#[tokio::test(start_paused = true)]
async fn nobody_grants_a_right_that_they_lack_by_any_verb() {
    let api = Api::start().await;
    api.grant("reader", "ann", READ_MAPS).await;
    api.grant("editor", "ann", "[{verbs: [create, patch], apiGroups: ['*'], resources: [roles, rolebindings]}]").await;
    let (ann, more) = (api.by("ann", &[]), "rules: [{verbs: [get], apiGroups: [''], resources: [secrets]}]");
    ann.make(ROLES, &format!("{{metadata: {{name: same}}, rules: {READ_MAPS}}}")).await.ok();
    let why = ann.merge(&format!("{ROLES}/same"), more).await.forbidden();
    assert!(why.ends_with(r#"{APIGroups:[""], Resources:["secrets"], Verbs:["get"]}"#), "{why}");
    ann.post(BINDINGS, &binding("root", "ClusterRole", "cluster-admin", "ann")).await.forbidden();
    assert_eq!(ann.post(BINDINGS, &binding("early", "Role", "made-later", "ann")).await.code, 404);

    api.post(BINDINGS, &binding("root", "ClusterRole", "cluster-admin", "bob")).await.ok();
    ann.merge(&format!("{BINDINGS}/root"), "subjects: [{kind: User, name: ann}]").await.forbidden();
    ann.merge(&format!("{BINDINGS}/root"), "metadata: {finalizers: [example.com/a]}").await.ok();
    api.grant("free", "ann", "[{verbs: [escalate], apiGroups: ['*'], resources: [roles]}]").await;
    ann.merge(&format!("{ROLES}/same"), more).await.ok();
}

#[tokio::test(start_paused = true)]
async fn impersonation_takes_a_right_for_each_part_and_leaves_nothing_of_the_caller() {
    let api = Api::start().await;
    let rules = "rules: [{verbs: [impersonate], apiGroups: [''], resources: [users], resourceNames: [bob]}]";
    api.make(&format!("{RBAC}/clusterroles"), &format!("metadata: {{name: i}}\n{rules}")).await.ok();
    api.post(&format!("{RBAC}/clusterrolebindings"), &binding("i", "ClusterRole", "i", "ann")).await.ok();
    let ann = api.by("ann", &["ops"]);
    let who = async |headers| ann.send("POST /apis/authentication.k8s.io/v1/selfsubjectreviews", headers, "{}").await;
    let bob = ("impersonate-user", "bob");
    assert_eq!(
        who(vec![bob].leak()).await.ok()["status"]["userInfo"],
        json!({"username": "bob", "groups": ["system:authenticated"]})
    );
    for more in [("impersonate-group", "system:masters"), ("impersonate-uid", "1"), ("impersonate-extra-a", "b")] {
        who(vec![bob, more].leak()).await.forbidden();
    }
    who(vec![("impersonate-user", "eve")].leak()).await.forbidden();
    assert_eq!(who(vec![("impersonate-group", "a")].leak()).await.code, 400);
    api.send(&format!("GET {MAPS}"), &[bob], "").await.forbidden();
}

#[tokio::test(start_paused = true)]
async fn a_local_review_answers_only_about_its_own_namespace() {
    let api = Api::start().await;
    api.grant("reader", "ann", READ_MAPS).await;
    let ask = async |namespace: &str| {
        let spec = format!(
            "spec: {{user: ann, resourceAttributes: {{namespace: '{namespace}', verb: get, resource: configmaps}}}}"
        );
        api.make("/apis/authorization.k8s.io/v1/namespaces/default/localsubjectaccessreviews", &spec).await
    };
    let reason = r#"RBAC: allowed by RoleBinding "reader/default" of Role "reader" to User "ann""#;
    assert_eq!(ask("default").await.ok()["status"], json!({"allowed": true, "reason": reason}));
    assert_eq!([ask("kube-system").await.code, ask("").await.code], [422, 422]);
}

#[tokio::test]
async fn a_start_puts_back_what_the_default_roles_lack_unless_they_opt_out() {
    let folder = tempfile::tempdir().unwrap();
    let [kept, restored, deleted] =
        ["system:heapster", "system:kube-dns", "system:monitoring"].map(|name| format!("{RBAC}/clusterroles/{name}"));
    let api = Api::on_disk(folder.path()).await;
    let own = "rules: [{verbs: [get], nonResourceURLs: [/own]}]";
    api.merge(&restored, own).await.ok();
    api.merge(
        &kept,
        &format!("{own}\nmetadata: {{annotations: {{rbac.authorization.kubernetes.io/autoupdate: 'false'}}}}"),
    )
    .await
    .ok();
    let original = api.get(&deleted).await.ok();
    api.delete(&deleted).await.ok();
    api.stop().await;

    let api = Api::on_disk(folder.path()).await;
    let count = async |path| api.get(path).await.ok()["rules"].as_array().unwrap().len();
    assert_eq!([count(&kept).await, count(&restored).await], [1, 2]);
    assert_eq!(api.get(&deleted).await.ok()["rules"], original["rules"]);
}

#[tokio::test(start_paused = true)]
async fn a_new_clusters_roles_and_bindings_are_just_what_creating_them_would_give() {
    let api = Api::start().await;
    let mut uids = std::collections::BTreeSet::new();
    for plural in ["clusterroles", "clusterrolebindings", "roles", "rolebindings"] {
        for mut planted in api.get(&format!("{RBAC}/{plural}")).await.ok()["items"].as_array().unwrap().clone() {
            let metadata = planted["metadata"].as_object_mut().unwrap();
            assert!(uids.insert(metadata.remove("uid").unwrap().to_string()));
            metadata.remove("resourceVersion");
            metadata["name"] = "copy".into();
            let home = metadata.get("namespace").map(|it| format!("namespaces/{}/", it.as_str().unwrap()));
            let path = format!("{RBAC}/{}{plural}?dryRun=All&fieldManager=kube-apiserver", home.unwrap_or_default());
            let mut sent = planted.clone();
            sent["metadata"]["managedFields"].take();
            let mut made = api.post(&path, &sent).await.ok();
            made["metadata"].as_object_mut().unwrap().remove("uid");
            made.as_object_mut().unwrap().retain(|name, _| name != "kind" && name != "apiVersion");
            assert_eq!(planted, made);
        }
    }
    let admin = api.get(&format!("{RBAC}/clusterroles/admin")).await.ok();
    let view = api.get(&format!("{RBAC}/clusterroles/view")).await.ok();
    assert!(uids.len() > 100 && admin["rules"].as_array().unwrap().contains(&view["rules"][0]));
}
