//! What clients count on of the API while the controllers run: statuses, lists, discovery and a namespace's end.

use std::time::Duration;

use coracle_client::{DeleteOptions, Error, ListOptions, Object, Patch};
use http::Method;
use k8s_openapi::api::core::v1::{
    ConfigMap, Namespace, Node, PersistentVolume, PersistentVolumeClaim, Pod, Secret, Service,
};
use k8s_openapi::api::events::v1::Event;
use k8s_openapi::api::flowcontrol::v1::{FlowSchema, PriorityLevelConfiguration};
use k8s_openapi::api::networking::v1::{IPAddress, IngressClass, ServiceCIDR};
use k8s_openapi::api::node::v1::RuntimeClass;
use k8s_openapi::api::storage::v1::{CSINode, StorageClass, VolumeAttachment};
use serde_json::{Value, json};

use crate::story::{Story, condition, name, settle};
use crate::yaml;

const CONTAINERS: &str = "containers: [{name: c, image: i}]";

#[tokio::test(start_paused = true)]
async fn a_status_is_written_through_its_subresource_and_no_controller_takes_the_object_away() {
    async fn check<K: Object<DynamicType = ()>>(story: &Story, spec: &str, status: &str) {
        story.add::<K>(&format!("{{metadata: {{name: it}}, spec: {spec}}}")).await;
        settle().await;
        let patch = format!("{{metadata: {{annotations: {{patched: 'true'}}}}, status: {status}}}");
        let written = story.merge::<K>("it", "status", &patch).await;
        for (field, expected) in yaml::<serde_json::Map<_, _>>(status) {
            assert_eq!(written["status"][&field], expected, "{}", K::kind(&()));
        }
        let objects = story.client.typed::<K>("default");
        objects.status().update(&objects.status().get("it").await.unwrap()).await.unwrap();
        settle().await;
        assert!(!story.get::<K>("it").await.is_null());
        story.delete::<K>("it").await;
        assert!(story.get::<K>("it").await.is_null(), "{}", K::kind(&()));
    }
    let story = Story::with_nodes(&["a"]).await;
    let audited = "{conditions: [{type: Audited, status: 'True', reason: Asked, message: by hand, lastTransitionTime: '2030-01-01T00:00:00Z'}]}";
    let explained = "{reason: Asked, message: by hand}";
    check::<Namespace>(&story, "{}", audited).await;
    check::<Node>(&story, "{unschedulable: true}", "{phase: Running}").await;
    check::<Pod>(&story, &format!("{{{CONTAINERS}}}"), explained).await;
    let balancer = "{type: LoadBalancer, loadBalancerClass: example.com/vip, ports: [{port: 80}]}";
    check::<Service>(&story, balancer, "{loadBalancer: {ingress: [{ip: 203.0.113.1, ipMode: VIP}]}}").await;
    let volume =
        "{accessModes: [ReadWriteOnce], capacity: {storage: 1Gi}, csi: {driver: a.example.com, volumeHandle: h}}";
    check::<PersistentVolume>(&story, volume, explained).await;
    let claim = "{accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}";
    check::<PersistentVolumeClaim>(&story, claim, &audited.replace("type:", "lastProbeTime: null, type:")).await;
    let attachment = "{attacher: a.example.com, nodeName: a, source: {persistentVolumeName: none}}";
    check::<VolumeAttachment>(&story, attachment, "{attached: true}").await;
    // Upstream's controller gives no reason.
    let unexplained = audited.replace("Asked", "''");
    check::<ServiceCIDR>(&story, "{cidrs: [192.0.2.0/24]}", &unexplained).await;
    check::<FlowSchema>(&story, "{priorityLevelConfiguration: {name: global-default}}", audited).await;
    check::<PriorityLevelConfiguration>(&story, "{type: Limited, limited: {limitResponse: {type: Reject}}}", audited)
        .await;
}

#[tokio::test(start_paused = true)]
async fn objects_that_stand_for_nothing_here_are_kept() {
    let story = Story::with_nodes(&[]).await;
    story.add::<CSINode>("{metadata: {name: nowhere}, spec: {drivers: []}}").await;
    for address in ["255.255.255.255", "fe80::42:1dff:fe84:f9e2"] {
        let parent = "{parentRef: {group: example.com, resource: things, namespace: a, name: b}}";
        story.add::<IPAddress>(&format!("{{metadata: {{name: '{address}'}}, spec: {parent}}}")).await;
    }
    settle().await;
    assert_eq!((story.list::<CSINode>().await.len(), story.list::<IPAddress>().await.len()), (1, 3));
    assert!(!story.get::<ServiceCIDR>("kubernetes").await.is_null());
}

#[tokio::test(start_paused = true)]
async fn a_namespace_loses_its_pods_first_and_waits_for_every_finalizer() {
    let story = Story::with_nodes(&["a"]).await;
    let core = story.client.core_v1();
    story.add::<Namespace>("metadata: {name: team}").await;
    let held = format!("{{metadata: {{name: held, finalizers: [example.com/hold]}}, spec: {{{CONTAINERS}}}}}");
    core.pods("team").create(&yaml(&held)).await.unwrap();
    let finalize = async |finalizers: &str| {
        let mut namespace = core.namespaces().get("team").await.unwrap();
        namespace.spec = yaml(&format!("finalizers: {finalizers}"));
        core.namespaces().subresource::<Namespace>("finalize").update(&namespace).await.unwrap();
        settle().await;
    };
    finalize("[kubernetes, example.com/hold]").await;
    story.delete::<Namespace>("team").await;
    assert!(core.pods("team").get("held").await.unwrap().metadata.deletion_timestamp.is_some());
    assert_eq!(condition(&story.get::<Namespace>("team").await, "NamespaceDeletionContentFailure")["status"], "False");
    core.config_maps("team").get("kube-root-ca.crt").await.unwrap();

    core.pods("team").patch("held", &Patch::Merge(yaml("metadata: {finalizers: null}"))).await.unwrap();
    settle().await;
    assert_eq!(core.config_maps("team").try_get("kube-root-ca.crt").await.unwrap(), None);
    assert_eq!(story.get::<Namespace>("team").await["spec"]["finalizers"], json!(["example.com/hold"]));
    finalize("[]").await;
    assert!(story.get::<Namespace>("team").await.is_null());
}

#[tokio::test(start_paused = true)]
async fn a_paged_list_expires_though_its_collection_is_quiet_and_can_go_on_from_the_present() {
    let story = Story::with_nodes(&["a"]).await;
    for name in ["a", "b", "c"] {
        story.add::<Secret>(&format!("metadata: {{name: {name}}}")).await;
    }
    let page = async |token: &Value| {
        let request = story.client.rest().get("/api/v1/namespaces/default/secrets").param("limit", 1);
        request.param("continue", token.as_str().unwrap_or_default()).json::<Value>().await
    };
    let first = page(&Value::Null).await.unwrap()["metadata"].take();
    settle().await;
    assert_eq!(page(&first["continue"]).await.unwrap()["metadata"]["resourceVersion"], first["resourceVersion"]);
    tokio::time::sleep(Duration::from_secs(300)).await;
    let gone = page(&first["continue"]).await.unwrap_err();
    assert!(gone.is_expired());
    let second = page(&json!(gone.status())["metadata"]["continue"]).await.unwrap();
    assert_eq!((name(&second["items"][0]), &second["metadata"]["remainingItemCount"]), ("b", &json!(1)));
    assert_ne!(second["metadata"]["resourceVersion"], first["resourceVersion"]);
}

#[tokio::test(start_paused = true)]
async fn a_strict_write_names_its_unknown_and_then_its_repeated_fields() {
    let story = Story::with_nodes(&[]).await;
    let request = story.client.rest().request(Method::POST, "/api/v1/namespaces/default/configmaps");
    let body = r#"{"metadata": {"name": "a", "odd": 1}, "immutable": true, "immutable": false}"#;
    let refusal = request.param("fieldValidation", "Strict").body("application/json", body).bytes().await.unwrap_err();
    let expected = r#"strict decoding error: unknown field "metadata.odd", duplicate field "immutable""#;
    assert!(refusal.status().unwrap().message.contains(expected), "{refusal}");
}

#[tokio::test(start_paused = true)]
async fn what_is_immutable_can_only_be_labelled_or_deleted() {
    async fn check<K: Object<DynamicType = ()>>(story: &Story) {
        story.add::<K>("{metadata: {name: it}, data: {a: YQ==}, immutable: true}").await;
        for patch in ["data: {b: YQ==}", "immutable: false"] {
            assert!(story.try_patch::<K>("it", "", Patch::Merge(yaml(patch))).await.unwrap_err().is_invalid());
        }
        story.merge::<K>("it", "", "metadata: {labels: {a: b}}").await;
        story.delete::<K>("it").await;
    }
    let story = Story::with_nodes(&[]).await;
    check::<ConfigMap>(&story).await;
    check::<Secret>(&story).await;
}

#[tokio::test(start_paused = true)]
async fn a_pod_needs_its_runtime_class_and_sysctls_that_are_well_formed() {
    let story = Story::with_nodes(&["a"]).await;
    let add = async |name: &str, more: &str| {
        story.try_add::<Pod>(&format!("{{metadata: {{name: {name}}}, spec: {{{CONTAINERS}, {more}}}}}")).await
    };
    story.add::<RuntimeClass>("{metadata: {name: heavy}, handler: runc, overhead: {podFixed: {cpu: 10m}}}").await;
    assert_eq!(add("first", "runtimeClassName: heavy").await.unwrap()["spec"]["overhead"]["cpu"], "10m");
    story.delete::<RuntimeClass>("heavy").await;
    assert_eq!(story.get::<Pod>("first").await["spec"]["nodeName"], "a");
    assert!(add("second", "runtimeClassName: heavy").await.as_ref().is_err_and(Error::is_forbidden));

    let sysctls = ["foo-", "kernel.shmmax", "safe-and-unsafe", "bar.."].map(|name| json!({"name": name, "value": "1"}));
    let refusal =
        add("third", &format!("securityContext: {}", json!({"sysctls": sysctls}))).await.unwrap_err().to_string();
    let named = [r#"Invalid value: "foo-""#, r#"Invalid value: "bar..""#, "kernel.shmmax", "safe-and-unsafe"];
    assert_eq!(named.map(|text| refusal.contains(text)), [true, true, false, false], "{refusal}");
}

#[tokio::test(start_paused = true)]
async fn debuggers_are_added_one_by_one_and_an_inline_volume_needs_no_driver_to_be_stored() {
    let story = Story::with_nodes(&[]).await;
    let volumes = "volumes: [{name: v, csi: {driver: a.example.com}}]";
    story.add::<Pod>(&format!("{{metadata: {{name: it}}, spec: {{{CONTAINERS}, {volumes}}}}}")).await;
    for (count, debugger) in [(1, "first"), (2, "second")] {
        let patch = Patch::Strategic(json!({"spec": {"ephemeralContainers": [{"name": debugger, "image": "i"}]}}));
        let pod = story.try_patch::<Pod>("it", "ephemeralcontainers", patch).await.unwrap();
        assert_eq!(pod["spec"]["ephemeralContainers"].as_array().unwrap().len(), count);
    }
    let pods = story.client.core_v1().pods("default").subresource::<Pod>("ephemeralcontainers");
    let mut pod = pods.get("it").await.unwrap();
    pod.spec.as_mut().unwrap().ephemeral_containers.as_mut().unwrap().push(yaml("{name: third, image: i}"));
    assert_eq!(json!(pods.update(&pod).await.unwrap().spec)["ephemeralContainers"][2]["name"], "third");
}

#[tokio::test(start_paused = true)]
async fn an_event_is_one_object_in_both_groups_and_takes_a_series() {
    let story = Story::with_nodes(&[]).await;
    let event = "{metadata: {name: it}, eventTime: '2030-01-01T00:00:00.000001Z', regarding: {namespace: default}, \
                 action: Do, reason: Test, type: Normal, note: said, reportingController: tester, reportingInstance: one}";
    story.add::<Event>(event).await;
    story.merge::<Event>("it", "", "series: {count: 2, lastObservedTime: '2030-01-01T00:00:01.000001Z'}").await;
    let (new, old) = (story.client.events_v1().events("default"), story.client.core_v1().events("default"));
    let by = |field| ListOptions::default().fields(format!("{field}=tester"));
    assert_eq!(new.list(&by("reportingController")).await.unwrap().items.len(), 1);
    let listed = json!(old.list(&by("source")).await.unwrap().items);
    assert_eq!(json!([listed[0]["message"], listed[0]["series"]["count"]]), json!(["said", 2]));
    old.delete("it", &DeleteOptions::default()).await.unwrap();
    assert!(story.get::<Event>("it").await.is_null());
}

#[tokio::test(start_paused = true)]
async fn a_token_is_reviewed_and_its_issuer_publishes_a_key() {
    let story = Story::with_nodes(&[]).await;
    let (rest, account) = (story.client.rest(), "system:serviceaccount:default:default");
    let post = async |path: &str, spec: Value| {
        let request = rest.request(Method::POST, path).json_body(&json!({"spec": spec}));
        request.json::<Value>().await.unwrap()["status"].take()
    };
    let token = post("/api/v1/namespaces/default/serviceaccounts/default/token", json!({})).await["token"].take();
    let review = post("/apis/authentication.k8s.io/v1/tokenreviews", json!({"token": token})).await;
    let issuer: Value = rest.get("/.well-known/openid-configuration").json().await.unwrap();
    assert_eq!(json!([review["user"]["username"], review["audiences"]]), json!([account, [issuer["issuer"]]]));
    let keys: Value = rest.get("/openid/v1/jwks").json().await.unwrap();
    assert_eq!(keys["keys"][0]["alg"], issuer["id_token_signing_alg_values_supported"][0]);

    let may = async |attributes: &str, asked: Value| {
        let spec = json!({"user": account, "groups": review["user"]["groups"], attributes: asked});
        post("/apis/authorization.k8s.io/v1/subjectaccessreviews", spec).await["allowed"].take()
    };
    assert_eq!(may("nonResourceAttributes", json!({"verb": "get", "path": "/openid/v1/jwks"})).await, true);
    assert_eq!(may("resourceAttributes", json!({"verb": "list", "resource": "configmaps"})).await, false);
}

#[tokio::test(start_paused = true)]
async fn settings_that_coracles_own_parts_ignore_draw_a_warning() {
    async fn warns<K: Object<DynamicType = ()>>(story: &Story, text: &str) -> bool {
        let path = format!("{}?dryRun=All", K::url_path(&(), Some("default").filter(|_| K::kind(&()) == "Service")));
        let request = http::Request::post(path).body(yaml::<Value>(text).to_string().into_bytes().into()).unwrap();
        let response = story.client.kube_client().send(request).await.unwrap();
        assert_eq!(response.status(), 201, "{text}");
        response.headers().get_all("warning").iter().any(|it| it.to_str().unwrap().contains("no effect"))
    }
    let story = Story::with_nodes(&[]).await;
    for (owner, mode, expected) in [("coracle.dev", "Auto", true), ("example.com", "Disabled", false)] {
        let class = format!("{{metadata: {{name: it}}, provisioner: {owner}/local, parameters: {{a: b}}}}");
        assert_eq!(warns::<StorageClass>(&story, &class).await, expected);
        let class = format!(
            "{{metadata: {{name: it}}, spec: {{controller: {owner}/ingress, parameters: {{kind: A, name: b}}}}}}"
        );
        assert_eq!(warns::<IngressClass>(&story, &class).await, expected);
        let metadata = format!("{{name: it, annotations: {{service.kubernetes.io/topology-mode: {mode}}}}}");
        assert_eq!(
            warns::<Service>(&story, &format!("{{metadata: {metadata}, spec: {{ports: [{{port: 80}}]}}}}")).await,
            expected
        );
    }
}
