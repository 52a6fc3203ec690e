//! Services, autoscalers, claims and routes.

use super::*;

const SERVICE: &str = "{kind: Service, name: front, spec: {selector: {app: web}}}";

#[test]
fn a_service_whose_pods_have_ended_does_not_blame_its_selector() {
    let done = "{kind: Pod, name: done, metadata: {labels: {app: web}}, status: {phase: Succeeded}}";
    world(&format!("{SERVICE}, {done}")).says(1, &["no running pod matches", "have ended or are being deleted: done"]);
}

#[test]
fn a_service_without_pods_looks_to_the_workload_that_wants_some() {
    let set = |name: &str, replicas: u8| {
        format!(
            "{{kind: StatefulSet, name: {name}, spec: {{replicas: {replicas},
              template: {{metadata: {{labels: {{app: web}}}}, spec: {{serviceAccountName: nobody}}}}}}}}"
        )
    };
    world(&format!("{SERVICE}, {}, {}", set("blue", 0), set("green", 1))).says(1, &["statefulset/green", "nobody"]);
}

#[test]
fn a_list_has_what_no_owner_looks_at() {
    let owned = SERVICE.replace("name: front", "name: front, owners: [web]");
    let list = world(&format!("{{kind: StatefulSet, name: web, spec: {{replicas: 0}}}}, {owned}")).lists();
    assert!(list.contains("service/front") && !list.contains("statefulset"), "{list}");
}

#[test]
fn an_autoscaler_is_blamed_at_its_maximum_and_not_at_its_minimum() {
    let limited = |reason: &str| {
        world(&format!(
            "{{kind: HorizontalPodAutoscaler, name: auto,
              spec: {{maxReplicas: 4, scaleTargetRef: {{apiVersion: example.com/v1, kind: Widget, name: web}}}},
              status: {{conditions: [{{type: ScalingActive, status: 'True'}},
                {{type: ScalingLimited, status: 'True', reason: {reason}}}]}}}}, {{kind: Widget, name: web}}"
        ))
    };
    limited("TooManyReplicas").says(1, &["Cause:", "maxReplicas, 4"]);
    limited("TooFewReplicas").says(0, &[]);
    limited("ScaleUpLimit").says(0, &[]);
}

const CLAIM: &str = "{kind: PersistentVolumeClaim, name: data, spec: {storageClassName: late}}";
const CLASS: &str = "{kind: StorageClass, name: late, provisioner: disks, volumeBindingMode: WaitForFirstConsumer}";

#[test]
fn a_claim_that_waits_for_the_scheduler_blames_a_pod_that_names_its_node() {
    world(&format!("{CLAIM}, {CLASS}")).says(0, &["WaitForFirstConsumer"]);
    let pod = "{kind: Pod, name: p, spec: {nodeName: one, volumes: [{persistentVolumeClaim: {claimName: data}}]}}";
    world(&format!("{pod}, {CLAIM}, {CLASS}")).says(1, &["Cause:", "pod/p passes by with its nodeName"]);
}

#[test]
fn a_provisioners_complaint_needs_no_right_to_the_class_and_ends_when_that_is_made() {
    let event = "{kind: Event, about: data, reason: ProvisioningFailed, message: class not found}";
    let blind = |objects: &str| World { forbidden: &["StorageClass.storage.k8s.io"], ..world(objects) };
    blind(&format!("{CLAIM}, {event}")).says(1, &["cannot be provisioned: class not found"]);
    blind(CLAIM).says(2, &["forbidden to get StorageClass"]);
    let class = "{kind: StorageClass, name: late, metadata: {creationTimestamp: NOW}, provisioner: disks}";
    assert!(!world(&format!("{CLAIM}, {event}, {class}")).says(1, &["no volume from"]).contains("not found"));
}

#[test]
fn a_route_is_judged_by_the_conditions_for_its_parents() {
    world(
        "{kind: Widget, name: route,
          status: {parents: [{conditions: [{type: ResolvedRefs, status: 'False', reason: BackendNotFound}]}]}}",
    )
    .says(1, &["BackendNotFound"]);
}
