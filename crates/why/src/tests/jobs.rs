//! Jobs and CronJobs.

use super::*;

#[test]
fn a_cron_job_answers_for_its_last_job_alone() {
    let job = |name: &str, time: &str, end: &str| {
        format!(
            "{{kind: Job, name: {name}, owners: [nightly], metadata: {{creationTimestamp: {time}}},
              status: {{conditions: [{{type: {end}, status: 'True', reason: BackoffLimitExceeded}}]}}}}"
        )
    };
    let cron = |first, last| {
        world(&format!("{{kind: CronJob, name: nightly}}, {}, {}", job("a", "HOUR_AGO", first), job("b", "NOW", last)))
    };
    cron("Complete", "Failed").says(1, &["job/b", "BackoffLimitExceeded"]);
    cron("Failed", "Complete").says(0, &[]);
    assert_eq!(cron("Failed", "Complete").lists(), "Everything in namespace shop is healthy.\n");
}

#[test]
fn a_failed_jobs_pods_are_not_said_to_be_gone_when_they_cannot_be_read() {
    let job = "{kind: Job, name: a, status: {conditions: [{type: Failed, status: 'True'}]}}";
    world(job).says(1, &["no pod is left"]);
    World { forbidden: &["Pod"], ..world(job) }.says(1, &["its pods could not be read"]);
}

fn cron(spec: &str, status: &str, more: &str) -> World {
    world(&format!("{{kind: CronJob, name: report, spec: {{{spec}}}, status: {{{status}}}}} {more}"))
}

const RAN: &str = "lastScheduleTime: HOUR_AGO, lastSuccessfulTime: HOUR_AGO";

#[test]
fn a_missed_run_is_found_without_an_event() {
    cron("schedule: '* * * * *'", RAN, "").says(1, &["none for 60m", "controller manager"]);
    cron("schedule: '@every 5m', startingDeadlineSeconds: 1", RAN, "").says(1, &["startingDeadlineSeconds"]);
    cron("schedule: '* * * * *', concurrencyPolicy: Forbid", "lastScheduleTime: HOUR_AGO, active: [{}]", "")
        .says(1, &["one still runs", "activeDeadlineSeconds"]);
    cron("schedule: '* * * * *', suspend: true", RAN, "").says(1, &["is suspended", "Resume it"]);
    for schedule in ["@hourly", "* 3 * * *", "* * * * sun", "* * 31 * *", "* * 29 2 *", "@every 2h"] {
        cron(&format!("schedule: '{schedule}'"), RAN, "").says(0, &[]);
    }
}

#[test]
fn a_controllers_complaint_counts_until_it_is_outdated() {
    let complains = |reason: &str, message: &str, status: &str| {
        let event =
            format!(", {{kind: Event, about: report, reason: {reason}, message: '{message}', lastTimestamp: NOW}}");
        cron("schedule: '@daily'", status, &event)
    };
    complains("MissSchedule", "Missed scheduled time", RAN).says(1, &["Missed scheduled time", "Raise starting"]);
    complains("MissSchedule", "Missed scheduled time", &RAN.replace("HOUR_AGO", "NOW")).says(0, &[]);
    complains("JobAlreadyActive", "prior execution is running", "active: [{}]").says(1, &["prior execution"]);
    complains("JobAlreadyActive", "prior execution is running", RAN).says(0, &[]);
    complains("InvalidSchedule", "invalid schedule: 0 0 30 2 *", "").says(0, &[]);
    complains("FailedCreate", "Error creating job: not today", "").says(1, &["the API server: not today."]);
}

#[test]
fn a_last_run_that_left_neither_a_job_nor_a_success_is_not_healthy() {
    cron("schedule: '@daily'", "lastScheduleTime: HOUR_AGO", "").says(1, &["Cause unknown:", "failedJobsHistoryLimit"]);
}

#[test]
fn a_job_past_its_deadline_names_what_its_pods_lacked() {
    world(
        "{kind: Job, name: once,
          spec: {template: {spec: {containers: [{name: a, envFrom: [{secretRef: {name: db}}]}]}}},
          status: {conditions: [{type: Failed, status: 'True', reason: DeadlineExceeded}]}}",
    )
    .says(1, &["activeDeadlineSeconds", "\"db\" does not exist"]);
}

#[test]
fn a_job_that_fails_after_a_success_is_blamed_and_a_policy_is_named() {
    let failed = pod("", "state: {terminated: {exitCode: 7}}").replace("Running", "Failed");
    let job = |status: &str| {
        world(&format!("{{kind: Job, name: web, spec: {{completions: 3}}, status: {{{status}}}}}, {failed}"))
    };
    job("succeeded: 1, failed: 4, startTime: HOUR_AGO").says(1, &["Cause:", "exit code 7"]);
    job("conditions: [{type: Failed, status: 'True', reason: PodFailurePolicy, message: rule at index 0}]")
        .says(1, &["rule at index 0", "exit code 7"]);
}

#[test]
fn a_sidecar_that_is_stopped_when_the_work_is_done_is_not_blamed() {
    let pod = |main: &str| {
        world(&format!(
            "{{kind: Pod, name: p, spec: {{nodeName: one, restartPolicy: Never,
                initContainers: [{{name: proxy, restartPolicy: Always}}], containers: [{{name: app}}]}},
              status: {{phase: Running, containerStatuses: [{{name: app, state: {{{main}}}}}],
                initContainerStatuses: [{{name: proxy, state: {{terminated: {{exitCode: 143}}}}}}]}}}}"
        ))
    };
    pod("terminated: {exitCode: 0}").says(0, &[]);
    pod("running: {}").says(1, &["\"proxy\" failed"]);
}
