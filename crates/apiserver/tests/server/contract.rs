//! Every verb, in every encoding, over every kind that is stored.

use coracle_api::{protobuf, yaml};
use coracle_kinds::{Resource, Subresource, Verb};
use serde_json::{Value, json};

use crate::harness::*;

const MANIFESTS: &[u8] = include_bytes!("../../../kinds/tests/manifests/minimal.yaml");
const PROTOBUF: &str = protobuf::CONTENT_TYPE;

/// One kind on a server of its own.
struct Subject {
    api: Api,
    resource: Resource,
    manifest: Value,
    collection: String,
    path: String,
    /// Selects the one object, among the cluster's own.
    only: String,
}

/// Whether the server itself writes the status of a new object.
fn gets_status(resource: &Resource) -> bool {
    ["CustomResourceDefinition", "ValidatingAdmissionPolicy"].contains(&&*resource.kind)
}

async fn settled(api: &Api, path: &str) -> Value {
    settle().await;
    api.get(path).await.ok()
}

async fn for_every_kind(check: impl AsyncFn(Subject)) {
    let manifests = yaml::parse_all(MANIFESTS).unwrap();
    for resource in coracle_kinds::builtin().into_iter().filter(|resource| resource.verbs.contains(&Verb::Watch)) {
        let api_version = resource.api_version();
        println!("{api_version} {}", resource.kind);
        let is_its = |manifest: &&Value| manifest["apiVersion"] == api_version && manifest["kind"] == resource.kind;
        let manifest = manifests.iter().map(|parsed| &parsed.value).find(is_its).expect("it has no manifest").clone();
        let root = if resource.group.is_empty() { "api" } else { "apis" };
        let scope = if resource.namespaced { "namespaces/default/" } else { "" };
        let collection = format!("/{root}/{api_version}/{scope}{}", resource.plural);
        let name = manifest["metadata"]["name"].as_str().unwrap();
        let (path, only) = (format!("{collection}/{name}"), format!("fieldSelector=metadata.name={name}"));
        check(Subject { api: Api::start().await, resource, manifest, collection, path, only }).await;
    }
}

#[tokio::test(start_paused = true)]
async fn each_write_that_changes_something_is_one_event_and_no_other_write_is() {
    for_every_kind(async |Subject { api, resource, manifest, collection, path, only }| {
        let mut events = api.watch(&collection, &only).await;
        api.post(&format!("{collection}?dryRun=All"), &manifest).await.ok();
        assert_eq!(api.get(&path).await.code, 404);
        let first = api.post(&format!("{collection}?fieldValidation=Strict"), &manifest).await.ok();
        let created = settled(&api, &path).await;
        assert_eq!(api.post(&collection, &manifest).await.code, 409);
        assert_eq!(api.put(&path, &created).await.ok(), created);

        let mut labelled = created.clone();
        labelled["metadata"]["labels"]["put"] = "x".into();
        let mut written = Vec::from_iter(gets_status(&resource).then_some(first.clone()));
        assert_eq!(first == created, written.is_empty());
        written.extend([created, api.put(&path, &labelled).await.ok()]);
        assert_eq!(api.put(&path, &labelled).await.code, 409);
        let head = json!({"apiVersion": manifest["apiVersion"], "kind": manifest["kind"]});
        for (media, patch) in [
            ("json-patch+json", json!([{"op": "add", "path": "/metadata/labels/json", "value": "x"}])),
            ("merge-patch+json", json!({"metadata": {"labels": {"merge": "x"}}})),
            ("strategic-merge-patch+json", json!({"metadata": {"labels": {"strategic": "x"}}})),
            ("apply-patch+yaml", {
                let mut config = head.clone();
                config["metadata"] = json!({"name": manifest["metadata"]["name"], "labels": {"apply": "x"}});
                config
            }),
        ] {
            let (line, content_type) = (format!("PATCH {path}?fieldManager=m"), format!("application/{media}"));
            let send = async || api.send(&line, &[("content-type", &content_type)], patch.to_string()).await.ok();
            written.push(send().await);
            assert_eq!(written.last(), Some(&send().await), "{media}");
        }
        let latest = written.last().unwrap();
        if resource.has_status() {
            assert_eq!(api.put(&format!("{path}/status"), latest).await.ok(), *latest);
        }
        api.delete(&format!("{path}?dryRun=All")).await.ok();

        for object in &written {
            assert_eq!(events.next().await.unwrap()["object"], *object);
        }
        assert_eq!(events.next().await, None);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn an_object_reads_the_same_in_every_form() {
    for_every_kind(async |Subject { api, resource, manifest, collection, path, only }| {
        let body = protobuf::encode(&manifest).unwrap();
        let created = api.send(&format!("POST {collection}"), &[("content-type", PROTOBUF)], body).await.ok();
        let created = if gets_status(&resource) { settled(&api, &path).await } else { created };
        let get = async |path: &str, accept: &str| api.send(&format!("GET {path}"), &[("accept", accept)], "").await;
        let converted = |kind| format!("application/json;g=meta.k8s.io;v=v1;as={kind}");
        assert_eq!(api.get(&path).await.ok(), created);
        assert_eq!(yaml::parse(&get(&path, "application/yaml").await.bytes).unwrap().value, created);
        assert_eq!(protobuf::decode(&get(&path, PROTOBUF).await.bytes).unwrap(), created);
        assert_eq!(get(&path, &converted("PartialObjectMetadata")).await.ok()["metadata"], created["metadata"]);

        let listed = format!("{collection}?{only}");
        let list = api.get(&listed).await.ok();
        assert_eq!(
            (&list["kind"], &list["items"][0]["metadata"]),
            (&json!(format!("{}List", resource.kind)), &created["metadata"])
        );
        assert_eq!(protobuf::decode(&get(&listed, PROTOBUF).await.bytes).unwrap(), list);
        let table = get(&listed, &converted("Table")).await.ok();
        let widths =
            [&table["columnDefinitions"], &table["rows"][0]["cells"]].map(|cells| cells.as_array().unwrap().len());
        assert_eq!(widths[0], widths[1]);
        if resource.subresources.contains(&Subresource::Scale) {
            assert_eq!(api.merge(&format!("{path}/scale"), "spec: {replicas: 7}").await.ok()["spec"]["replicas"], 7);
            assert_eq!(api.get(&path).await.ok()["spec"]["replicas"], 7);
        }
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn an_applied_object_is_stable_and_can_be_deleted_alone_or_with_its_collection() {
    for_every_kind(async |Subject { api, resource, mut manifest, collection, path, only }| {
        // If the first apply leaves nothing owned, the second records `before-first-apply`, as upstream's does.
        manifest["metadata"]["labels"]["owned"] = "x".into();
        let by_collection = resource.verbs.contains(&Verb::DeleteCollection).then(|| format!("{collection}?{only}&"));
        for target in by_collection.into_iter().chain([format!("{path}?")]) {
            let applied = api.apply(&path, "m", &manifest).await;
            assert_eq!(applied.code, 201);
            let applied = if gets_status(&resource) { settled(&api, &path).await } else { applied.ok() };
            tokio::time::sleep(std::time::Duration::from_secs(5)).await;
            assert_eq!(api.apply(&path, "m", &manifest).await.ok(), applied);
            api.delete(&format!("{target}propagationPolicy=Background")).await.ok();
            settle().await;
            // These wait for their controllers, whose part is played here.
            if ["Namespace", "PersistentVolume", "PersistentVolumeClaim", "VolumeAttributesClass"]
                .contains(&&*resource.kind)
            {
                let mut left = api.get(&path).await.ok();
                assert!(left["metadata"]["deletionTimestamp"].is_string());
                let (part, holder) =
                    if resource.kind == "Namespace" { ("/finalize", "spec") } else { ("", "metadata") };
                left[holder]["finalizers"].take();
                api.put(&format!("{path}{part}"), &left).await.ok();
            }
            assert_eq!(api.get(&path).await.code, 404);
        }
    })
    .await;
}
