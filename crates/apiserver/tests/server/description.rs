//! Discovery, OpenAPI and metrics.

use serde_json::Value;

use crate::harness::*;

fn references<'a>(value: &'a Value, found: &mut Vec<&'a str>) {
    found.extend(value.get("$ref").and_then(Value::as_str));
    let members = value.as_object().into_iter().flat_map(|members| members.values());
    members.chain(value.as_array().into_iter().flatten()).for_each(|child| references(child, found));
}

#[tokio::test(start_paused = true)]
async fn every_openapi_document_is_whole_and_is_not_sent_twice() {
    let api = Api::start().await;
    let index = api.get("/openapi/v3").await.ok();
    let urls = index["paths"].as_object().unwrap().values().map(|entry| entry["serverRelativeURL"].as_str().unwrap());
    for url in urls.chain(["/openapi/v2"]) {
        let answer = api.get(url).await;
        let (document, mut found) = (answer.ok(), Vec::new());
        references(&document, &mut found);
        assert!(!found.is_empty(), "{url}");
        for reference in found {
            assert!(document.pointer(&reference[1..]).is_some_and(Value::is_object), "{url}: {reference}");
        }
        let tag = answer.headers["etag"].to_str().unwrap();
        assert_eq!(api.send(&format!("GET {url}"), &[("if-none-match", tag)], "").await.code, 304);
    }
    let apps = api.get("/openapi/v3/apis/apps/v1").await.ok();
    let containers = &apps["components"]["schemas"]["io.k8s.api.core.v1.PodSpec"]["properties"]["containers"];
    assert_eq!(containers["x-kubernetes-patch-merge-key"], "name");
    assert!(containers["description"].is_string());
    let any = "io.k8s.apiextensions-apiserver.pkg.apis.apiextensions.v1.JSON";
    let default = api.get("/openapi/v2").await.ok()["definitions"][any].take();
    assert!(default.is_object() && default["type"].is_null(), "kubectl would refuse a default that is no object");
}

#[tokio::test(start_paused = true)]
async fn both_forms_of_discovery_name_the_same_resources() {
    let api = Api::start().await;
    let accept = [("accept", "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList,application/json")];
    let each = |list: &Value| list.as_array().cloned().unwrap_or_default();
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    for group in each(&api.send("GET /apis", &accept, "").await.ok()["items"]) {
        for version in each(&group["versions"]) {
            let mut aggregated = Vec::new();
            for resource in each(&version["resources"]) {
                let plural = text(&resource["resource"]);
                aggregated.extend(
                    each(&resource["subresources"]).iter().map(|sub| format!("{plural}/{}", text(&sub["subresource"]))),
                );
                aggregated.push(plural);
            }
            aggregated.sort();
            let legacy = api
                .get(&format!("/apis/{}/{}", text(&group["metadata"]["name"]), text(&version["version"])))
                .await
                .ok();
            assert_eq!(
                aggregated,
                each(&legacy["resources"]).iter().map(|entry| text(&entry["name"])).collect::<Vec<_>>()
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn metrics_count_requests_and_objects_but_not_invented_resources() {
    let api = Api::start().await;
    api.post(MAPS, &named("a")).await.ok();
    api.get("/api/v1/invented").await;
    let text = String::from_utf8(api.get("/metrics").await.bytes.into()).unwrap();
    assert!(
        text.contains(r#"apiserver_request_total{code="201",verb="POST",group="",version="v1",resource="configmaps""#),
        "{text}"
    );
    assert!(text.contains("apiserver_storage_objects{resource=\"configmaps\"} 1\n"));
    assert!(!text.contains("invented"));
}
