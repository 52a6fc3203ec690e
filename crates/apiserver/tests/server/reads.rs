//! Lists: pages, versions and encodings.

use std::io::Read;
use std::time::Duration;

use serde_json::{Value, json};

use crate::harness::*;

async fn with_maps(count: usize, size: usize) -> Api {
    let api = Api::start().await;
    for n in 0..count {
        let metadata = json!({"name": format!("m{n:03}"), "labels": {"rest": (n % 7).to_string()}});
        api.post(MAPS, &json!({"metadata": metadata, "data": {"k": "x".repeat(size)}})).await.ok();
    }
    api
}

#[tokio::test(start_paused = true)]
async fn pages_add_up_to_the_first_pages_snapshot_whatever_is_written_meanwhile() {
    for selector in ["", "rest=3"] {
        let api = with_maps(40, 0).await;
        let whole = api.get(&format!("{MAPS}?labelSelector={selector}")).await.ok();
        let (mut token, mut items) = (String::new(), Vec::new());
        for round in 0.. {
            let page = api.get(&format!("{MAPS}?labelSelector={selector}&limit=4&continue={token}")).await.ok();
            items.extend(page["items"].as_array().unwrap().clone());
            assert_eq!(version(&page), version(&whole));
            let Some(next) = page["metadata"]["continue"].as_str() else { break };
            assert_eq!(page["metadata"]["remainingItemCount"], json!(selector.is_empty().then(|| 40 - items.len())));
            token = next.into();
            api.delete(&format!("{MAPS}/m{:03}", 38 - round)).await.ok();
            api.post(MAPS, &named(&format!("new{round}"))).await.ok();
        }
        assert_eq!(whole["items"], Value::from(items));
    }
}

#[tokio::test(start_paused = true)]
async fn a_snapshot_that_is_no_longer_held_is_gone_and_offers_to_go_on_from_the_present() {
    let api = with_maps(3, 0).await;
    let first = api.get(&format!("{MAPS}?limit=1")).await.ok();
    let exact = format!("{MAPS}?resourceVersionMatch=Exact&resourceVersion={}", version(&first));
    api.delete(&format!("{MAPS}/m001")).await.ok();
    assert_eq!(names(&api.get(&exact).await.ok()), ["m000", "m001", "m002"]);

    tokio::time::sleep(Duration::from_secs(600)).await;
    api.post(MAPS, &named("z")).await.ok();
    assert_eq!(api.get(MAPS).await.code, 200);
    assert_eq!(api.get(&exact).await.code, 410);
    let go_on = |page: &Value| format!("{MAPS}?continue={}", page["metadata"]["continue"].as_str().unwrap());
    let gone = api.get(&go_on(&first)).await;
    assert_eq!(gone.code, 410);
    assert_eq!(names(&api.get(&go_on(&gone.json())).await.ok()), ["m002", "z"]);
    assert_eq!(api.get(&format!("{MAPS}?resourceVersion=99999")).await.code, 504);
}

#[tokio::test(start_paused = true)]
async fn a_list_of_many_chunks_is_the_same_in_every_encoding() {
    let api = with_maps(30, 20_000).await;
    let list = format!("GET {MAPS}");
    let plain = api.get(MAPS).await.ok();
    assert_eq!(names(&plain).len(), 30);

    let as_yaml = api.send(&list, &[("accept", "text/html, application/yaml;q=0.5")], "").await;
    assert_eq!(yaml(str::from_utf8(&as_yaml.bytes).unwrap()), plain);
    let protobuf = api.send(&list, &[("accept", "application/vnd.kubernetes.protobuf")], "").await;
    assert_eq!(coracle_api::protobuf::decode(&protobuf.bytes).unwrap(), plain);

    let (compressed, mut json) = (api.send(&list, &[("accept-encoding", "br, gzip")], "").await, Vec::new());
    flate2::read::GzDecoder::new(&*compressed.bytes).read_to_end(&mut json).unwrap();
    assert_eq!(serde_json::from_slice::<Value>(&json).unwrap(), plain);
}
