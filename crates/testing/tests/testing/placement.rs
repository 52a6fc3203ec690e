//! Preemption, volumes and autoscaling, through the real API server and under each component's own role.

use coracle_client::Patch;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::autoscaling::v2::HorizontalPodAutoscaler;
use k8s_openapi::api::core::v1::{Node, PersistentVolume, PersistentVolumeClaim, Pod};
use k8s_openapi::api::scheduling::v1::PriorityClass;
use k8s_openapi::api::storage::v1::{StorageClass, VolumeAttachment};
use serde_json::json;

use crate::story::{Story, condition, settle};

fn pod(name: &str, cpu: u32, more: &str) -> String {
    let container = format!("{{name: c, image: i, resources: {{requests: {{cpu: '{cpu}'}}}}}}");
    format!("{{metadata: {{name: {name}}}, spec: {{containers: [{container}], {more}}}}}")
}

const WANTS: &str = "accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}";
const HAS: &str = "accessModes: [ReadWriteOnce], capacity: {storage: 1Gi}";

#[tokio::test(start_paused = true)]
async fn an_urgent_pod_takes_the_place_of_a_lesser_one() {
    let story = Story::with_nodes(&["a"]).await;
    story.add::<PriorityClass>("{metadata: {name: urgent}, value: 10}").await;
    story.add::<Pod>(&pod("bystander", 1, "")).await;
    story.add::<Pod>(&pod("victim", 3, "")).await;
    settle().await;
    story.merge::<Pod>("victim", "", "metadata: {finalizers: [example.com/hold]}").await;
    story.add::<Pod>(&pod("urgent", 3, "priorityClassName: urgent, priority: 10")).await;
    settle().await;
    assert_eq!(condition(&story.get::<Pod>("victim").await, "DisruptionTarget")["reason"], "PreemptionByScheduler");
    story.merge::<Pod>("victim", "", "metadata: {finalizers: null}").await;
    settle().await;
    assert_eq!(story.get::<Pod>("urgent").await["spec"]["nodeName"], "a");
    assert!(story.get::<Pod>("victim").await.is_null() && !story.get::<Pod>("bystander").await.is_null());
    assert_eq!(story.reasons("victim").await, ["Scheduled", "Preempted"]);
}

#[tokio::test(start_paused = true)]
async fn claims_that_come_together_each_get_a_volume_of_their_own() {
    let story = Story::with_nodes(&[]).await;
    for number in 0..20 {
        story.add::<PersistentVolumeClaim>(&format!("{{metadata: {{name: c{number}}}, spec: {{{WANTS}}}}}")).await;
    }
    for number in 0..19 {
        let volume = format!("{{metadata: {{name: v{number}}}, spec: {{{HAS}, hostPath: {{path: /v}}}}}}");
        story.add::<PersistentVolume>(&volume).await;
    }
    settle().await;
    let mut claims = story.list::<PersistentVolumeClaim>().await;
    claims.retain(|claim| claim["status"]["phase"] == "Bound");
    assert_eq!(claims.len(), 19);
    for claim in claims {
        let volume = story.get::<PersistentVolume>(claim["spec"]["volumeName"].as_str().unwrap()).await;
        assert_eq!(volume["spec"]["claimRef"]["uid"], claim["metadata"]["uid"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_local_volume_draws_its_pod_and_outlives_its_claim() {
    let story = Story::with_nodes(&["a", "b", "c"]).await;
    let late = "volumeBindingMode: WaitForFirstConsumer";
    story
        .add::<StorageClass>(&format!("{{metadata: {{name: s}}, provisioner: kubernetes.io/no-provisioner, {late}}}"))
        .await;
    let on_b = "{nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [b]}]}]}";
    let spec = format!("{HAS}, storageClassName: s, local: {{path: /v}}, nodeAffinity: {{required: {on_b}}}");
    story.add::<PersistentVolume>(&format!("{{metadata: {{name: v}}, spec: {{{spec}}}}}")).await;
    story
        .add::<PersistentVolumeClaim>(&format!("{{metadata: {{name: data}}, spec: {{{WANTS}, storageClassName: s}}}}"))
        .await;
    settle().await;
    assert_eq!(story.get::<PersistentVolume>("v").await["status"]["phase"], "Available");

    story.add::<Pod>(&pod("app", 1, "volumes: [{name: v, persistentVolumeClaim: {claimName: data}}]")).await;
    settle().await;
    assert_eq!(story.get::<Pod>("app").await["spec"]["nodeName"], "b");
    story.delete::<PersistentVolumeClaim>("data").await;
    assert_eq!(story.get::<PersistentVolumeClaim>("data").await["status"]["phase"], "Bound");
    story.delete::<Pod>("app").await;
    assert_eq!(story.get::<PersistentVolume>("v").await["status"]["phase"], "Released");
    story.delete::<PersistentVolume>("v").await;
    assert!(story.get::<PersistentVolume>("v").await.is_null());
}

#[tokio::test(start_paused = true)]
async fn an_ephemeral_volume_is_provisioned_attached_and_gone_with_its_pod() {
    let story = Story::with_nodes(&["a"]).await;
    let managed =
        json!({"metadata": {"annotations": {"volumes.kubernetes.io/controller-managed-attach-detach": "true"}}});
    story.client.core_v1().nodes().patch("a", &Patch::Merge(managed)).await.unwrap();
    story
        .add::<StorageClass>("{metadata: {name: s}, provisioner: disks, volumeBindingMode: WaitForFirstConsumer}")
        .await;
    let source = format!("{{volumeClaimTemplate: {{spec: {{{WANTS}, storageClassName: s}}}}}}");
    story.add::<Pod>(&pod("app", 1, &format!("volumes: [{{name: tmp, ephemeral: {source}}}]"))).await;
    settle().await;
    let claim = story.get::<PersistentVolumeClaim>("app-tmp").await["metadata"].clone();
    let asked =
        ["selected-node", "storage-provisioner"].map(|it| &claim["annotations"][format!("volume.kubernetes.io/{it}")]);
    assert_eq!(asked, ["a", "disks"]);
    assert!(story.get::<Pod>("app").await["spec"]["nodeName"].is_null());

    let reference = format!("claimRef: {{namespace: default, name: app-tmp, uid: {}}}", claim["uid"]);
    let spec = format!("{HAS}, storageClassName: s, csi: {{driver: disks, volumeHandle: h}}, {reference}");
    story.add::<PersistentVolume>(&format!("{{metadata: {{name: made}}, spec: {{{spec}}}}}")).await;
    settle().await;
    let name = story.list::<VolumeAttachment>().await[0]["metadata"]["name"].clone();
    let attached = Patch::Merge(json!({"status": {"attached": true}}));
    story.client.storage_v1().volume_attachments().status().patch(name.as_str().unwrap(), &attached).await.unwrap();
    settle().await;
    assert_eq!(story.get::<Node>("a").await["status"]["volumesAttached"][0]["name"], "kubernetes.io/csi/disks^h");

    story.delete::<Pod>("app").await;
    assert!(
        story.list::<VolumeAttachment>().await.is_empty() && story.list::<PersistentVolumeClaim>().await.is_empty()
    );
    assert_eq!(story.get::<PersistentVolume>("made").await["status"]["phase"], "Released");
}

#[tokio::test(start_paused = true)]
async fn an_autoscaler_keeps_to_its_bounds_and_says_what_it_lacks() {
    let story = Story::with_nodes(&["a"]).await;
    let autoscaler = |name| {
        let metric = "{type: External, external: {metric: {name: queue}, target: {type: Value, value: '1'}}}";
        let target = "{apiVersion: apps/v1beta1, kind: Deployment, name: web}";
        format!(
            "{{metadata: {{name: {name}}}, spec: {{scaleTargetRef: {target}, minReplicas: 2, maxReplicas: 3, metrics: [{metric}]}}}}"
        )
    };
    let last_reason = async || {
        settle().await;
        let conditions = story.get::<HorizontalPodAutoscaler>("first").await["status"]["conditions"].clone();
        conditions.as_array().unwrap().last().unwrap()["reason"].clone()
    };
    story.add::<HorizontalPodAutoscaler>(&autoscaler("first")).await;
    assert_eq!(last_reason().await, "FailedGetScale");
    let template = "{metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i}]}}";
    story
        .add::<Deployment>(&format!(
            "{{metadata: {{name: web}}, spec: {{selector: {{matchLabels: {{a: b}}}}, template: {template}}}}}"
        ))
        .await;
    assert_eq!(last_reason().await, "FailedGetExternalMetric");
    assert_eq!(story.list::<Pod>().await.len(), 2);
    story.add::<HorizontalPodAutoscaler>(&autoscaler("second")).await;
    assert_eq!(last_reason().await, "AmbiguousSelector");
    story.delete::<HorizontalPodAutoscaler>("second").await;
    assert_eq!(last_reason().await, "FailedGetExternalMetric");
}
