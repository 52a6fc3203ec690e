//! Pods that the API server refuses. The messages are in upstream's words.

use super::*;

fn refused(message: &str, more: &str) -> World {
    let message = Value::from(format!("Error creating: {message}"));
    world(&format!(
        "{{kind: StatefulSet, name: web, spec: {{template: {{spec: {{containers: [{{name: app}}]}}}}}}}}, {more}
         {{kind: Event, about: web, reason: FailedCreate, message: {message}}}"
    ))
}

const QUOTA: &str =
    "pods \"web-0\" is forbidden: exceeded quota: team, requested: pods=1, used: pods=2, limited: pods=2";

#[test]
fn a_webhooks_denial_names_the_webhook_whatever_it_says() {
    for why in ["no team label", "image \"web\" is forbidden: no tag", "exceeded quota: ours, by far"] {
        let said = format!("admission webhook \"guard.example.com\" denied the request: {why}");
        refused(&said, "").says(1, &["webhook guard.example.com: refuses it", &format!("by a webhook: {said}.")]);
    }
}

#[test]
fn a_webhook_that_cannot_be_called_is_followed_to_its_pods() {
    let said = "Internal error occurred: failed calling webhook \"guard.example.com\": failed to call webhook: \
        Post \"https://guard.shop.svc:443/?timeout=10s\": no endpoints available for service \"guard\"";
    let server = format!(
        "{{kind: ValidatingWebhookConfiguration, name: all,
          webhooks: [{{name: guard.example.com, clientConfig: {{service: {{namespace: shop, name: guard}}}}}}]}},
         {{kind: Service, name: guard, spec: {{selector: {{app: web}}}}}}, {},",
        pod("", CRASHING).replace("owners: [web],", "")
    );
    refused(said, &server).says(1, &["\"guard.example.com\" cannot be called", "service/guard", "exit code 3"]);
    refused(said, "").says(1, &["cannot be called", "no endpoints available"]);
}

#[test]
fn a_policy_or_a_security_level_is_named_with_its_demand() {
    let policy = "ValidatingAdmissionPolicy 'tags' with binding 'all' denied request: no latest";
    for lead in ["is forbidden:", "is invalid: :"] {
        refused(&format!("pods \"web-0\" {lead} {policy}"), "")
            .says(1, &["validatingadmissionpolicy/tags", &format!("by a policy: {policy}.")]);
    }
    refused("pods \"web-0\" is forbidden: violates PodSecurity \"baseline:latest\": privileged", "")
        .says(1, &["security level: violates PodSecurity \"baseline:latest\": privileged.", "enforce"]);
}

#[test]
fn a_controller_that_lacks_a_right_is_not_said_to_wait_for_an_account() {
    let said = "pods is forbidden: User \"system:serviceaccount:kube-system:sets\" cannot create resource \"pods\"";
    refused(said, "{kind: ServiceAccount, name: default},").says(1, &["Cause:", "cannot create resource"]);
}

#[test]
fn a_quota_that_was_raised_or_deleted_is_no_longer_blamed() {
    let quota = |most| {
        format!("{{kind: ResourceQuota, name: team, status: {{hard: {{pods: '{most}'}}, used: {{pods: '2'}}}}}},")
    };
    refused(QUOTA, &quota(2)).says(1, &["Cause:", "limited: pods=2"]);
    refused(QUOTA, &quota(3)).says(1, &["Waiting:", "ResourceQuota has changed"]);
    refused(QUOTA, "").says(1, &["Waiting:"]);
}

#[test]
fn the_latest_refusal_counts_and_not_the_first() {
    let set = "{kind: ReplicaSet, name: web, status: {conditions: [{type: ReplicaFailure, status: 'True',
        lastTransitionTime: HOUR_AGO, message: 'status unknown for quota: team'}]}}";
    let event = "{kind: Event, about: web, reason: FailedCreate, lastTimestamp: NOW, message: violates PodSecurity}";
    world(set).says(1, &["Waiting:"]);
    world(&format!("{set}, {event}")).says(1, &["Cause:", "violates PodSecurity"]);
}

#[test]
fn a_deployment_is_explained_without_the_right_to_its_replica_sets() {
    let deployment = |status: &str| {
        format!(
            "{{kind: Deployment, name: web, spec: {{template: {{metadata: {{labels: {{app: web}}}}}}}},
              status: {{{status}}}}}"
        )
    };
    let blind = |objects: &str| World { forbidden: &["ReplicaSet.apps"], ..world(objects) };
    blind(&format!("{}, {}", deployment(""), pod("", CRASHING)))
        .says(1, &["exit code 3", "forbidden to list replicasets"]);
    blind(&deployment("conditions: [{type: ReplicaFailure, status: 'True', message: violates PodSecurity}]"))
        .says(1, &["security level"]);
    blind(&deployment("")).says(2, &["Cannot tell: You are forbidden to list replicasets"]);
}
