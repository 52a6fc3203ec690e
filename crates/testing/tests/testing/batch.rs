//! Jobs and CronJobs, from their creation to their last status.

use std::time::Duration;

use coracle_client::{DeleteOptions, ResourceExt};
use coracle_testing::Fate;
use k8s_openapi::api::batch::v1::{CronJob, Job};
use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};

use crate::story::{Story, condition, name, settle};
use crate::yaml;

const TEMPLATE: &str = "template: {spec: {restartPolicy: Never, containers: [{name: c, image: i}]}}";

/// The pods of each index exit with its code, or run on if it has none.
async fn indexed(codes: [Option<i32>; 3], more: &str) -> (Story, Value) {
    let fate = move |pod: &Pod| {
        let index: usize = pod.labels()["batch.kubernetes.io/job-completion-index"].parse().unwrap();
        codes[index].map_or(Fate::Serve, |code| Fate::Exit(Duration::from_secs(1), code))
    };
    let story = Story::with_fate(&["a"], fate).await;
    let spec = format!("{{completionMode: Indexed, completions: 3, {TEMPLATE}, {more}}}");
    story.add::<Job>(&format!("{{metadata: {{name: work}}, spec: {spec}}}")).await;
    settle().await;
    let job = story.get::<Job>("work").await;
    (story, job)
}

#[tokio::test(start_paused = true)]
async fn each_index_has_its_host_name_and_a_suspended_job_runs_when_it_is_resumed() {
    let (story, job) = indexed([Some(0); 3], "suspend: true").await;
    assert_eq!((&condition(&job, "Suspended")["status"], story.list::<Pod>().await.len()), (&json!("True"), 0));
    story.merge::<Job>("work", "", "spec: {suspend: false}").await;
    settle().await;
    let hosts = Vec::from_iter(story.list::<Pod>().await.iter().map(|pod| pod["spec"]["hostname"].clone()));
    assert_eq!(hosts, ["work-0", "work-1", "work-2"]);
    assert_eq!(condition(&story.get::<Job>("work").await, "Complete")["reason"], "CompletionsReached");
}

#[tokio::test(start_paused = true)]
async fn policies_decide_how_a_job_ends() {
    let rule = |action| {
        format!("podFailurePolicy: {{rules: [{{action: {action}, onExitCodes: {{operator: In, values: [42]}}}}]}}")
    };
    let success = |rule| format!("parallelism: 3, successPolicy: {{rules: [{rule}]}}");
    let (one_fails, one_ends) = ([Some(0), Some(42), Some(0)], [Some(0), None, None]);
    for (codes, spec, ending, reason, status) in [
        (one_fails, rule("FailJob"), "Failed", "PodFailurePolicy", "{completedIndexes: '0', failed: 1}"),
        (
            one_fails,
            "parallelism: 3, backoffLimitPerIndex: 1".into(),
            "Failed",
            "FailedIndexes",
            "{completedIndexes: '0,2', failedIndexes: '1', failed: 2, succeeded: 2}",
        ),
        (
            one_fails,
            format!("backoffLimitPerIndex: 1, {}", rule("FailIndex")),
            "Failed",
            "FailedIndexes",
            "{completedIndexes: '0,2', failedIndexes: '1', failed: 1}",
        ),
        (
            [Some(1); 3],
            "backoffLimitPerIndex: 0, maxFailedIndexes: 0".into(),
            "Failed",
            "MaxFailedIndexesExceeded",
            "{failedIndexes: '0', failed: 1}",
        ),
        ([Some(0); 3], success("{succeededCount: 3}"), "Complete", "SuccessPolicy", "{completedIndexes: 0-2}"),
        (one_ends, success("{succeededCount: 1}"), "Complete", "SuccessPolicy", "{completedIndexes: '0'}"),
        (one_ends, success("{succeededIndexes: '0'}"), "Complete", "SuccessPolicy", "{completedIndexes: '0'}"),
    ] {
        let (_, job) = indexed(codes, &spec).await;
        let first = if ending == "Failed" { "FailureTarget" } else { "SuccessCriteriaMet" };
        assert_eq!([first, ending].map(|type_| &condition(&job, type_)["reason"]), [reason; 2], "{spec}: {job:#}");
        let idle = yaml::<serde_json::Map<_, _>>("{active: null, ready: 0, terminating: 0}");
        for (field, expected) in idle.into_iter().chain(yaml::<serde_json::Map<_, _>>(status)) {
            assert_eq!(job["status"][&field], expected, "{field} under {spec}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_eviction_that_the_policy_ignores_costs_no_try() {
    let policy = "podFailurePolicy: {rules: [{action: Ignore, onPodConditions: [{type: DisruptionTarget}]}]}";
    let (story, _) = indexed([None; 3], &format!("backoffLimit: 0, {policy}")).await;
    let evicted = story.list::<Pod>().await.remove(0);
    story.client.core_v1().pods("default").evict(name(&evicted), &DeleteOptions::default()).await.unwrap();
    settle().await;
    let status = &story.get::<Job>("work").await["status"];
    assert_eq!(json!([status["active"], status["failed"], status["conditions"]]), json!([1, null, null]));
    assert!(story.get::<Pod>(name(&evicted)).await.is_null());
}

#[tokio::test(start_paused = true)]
async fn a_cron_job_joins_awaits_or_replaces_a_running_job_unless_it_is_suspended() {
    let story = Story::with_nodes(&["a"]).await;
    for (name, more) in [
        ("allow", ""),
        ("forbid", "concurrencyPolicy: Forbid"),
        ("replace", "concurrencyPolicy: Replace"),
        ("rest", "suspend: true"),
    ] {
        let spec = format!("{{schedule: '*/1 * * * ?', jobTemplate: {{spec: {{{TEMPLATE}}}}}, {more}}}");
        story.add::<CronJob>(&format!("{{metadata: {{name: {name}}}, spec: {spec}}}")).await;
    }
    tokio::time::sleep(Duration::from_secs(150)).await;
    let jobs = story.list::<Job>().await;
    assert_eq!(
        Vec::from_iter(jobs.iter().map(name)),
        ["allow-31557601", "allow-31557602", "forbid-31557601", "replace-31557602"]
    );
    let active =
        story.list::<CronJob>().await.into_iter().map(|it| it["status"]["active"].as_array().map_or(0, Vec::len));
    assert_eq!(Vec::from_iter(active), [2, 1, 1, 0]);
}
