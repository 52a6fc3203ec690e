//! A CronJob, through its running Jobs and the last one that ended.

use coracle_api::cron::Schedule;
use serde_json::Value;

use super::{Case, job, refusal};
use crate::fields::{Fields, happened};
use crate::finding::{Cause, Finding};
use crate::words;

const COMPLAINTS: [&str; 6] =
    ["FailedCreate", "JobAlreadyActive", "MissSchedule", "InvalidSchedule", "UnparseableSchedule", "UnknownTimeZone"];
/// The seconds that its controller may be late.
const SLACK: i64 = 120;

pub fn judge(case: &Case, cron: &Value) -> Finding {
    let (schedule, last) = (cron.text("spec.schedule"), cron.time("status.lastScheduleTime"));
    let ran = last.map_or("has not run yet".into(), |_| format!("last ran {} ago", words::span(case.since(last))));
    let finding = Finding::of(cron, format!("on {schedule:?}, {ran}"));
    if cron.is("spec.suspend") {
        let advice = format!(r#"Resume it: kubectl patch {} -p '{{"spec":{{"suspend":false}}}}'"#, cron.arguments());
        return finding.because(Cause::broken("Suspended", "The CronJob is suspended, and starts no Jobs.", advice));
    }
    let jobs = match case.list("Job.batch", cron.namespace()) {
        Ok(jobs) => jobs.owned_by(cron),
        Err(unseen) => return finding.because(unseen),
    };
    // The last Job can be gone, by the history's limits or its time to live.
    let success = cron.time("status.lastSuccessfulTime");
    let is_forgotten = last > success && !jobs.iter().any(|job| job.created() >= last) && !is_active(cron);
    let foreseen = (is_forgotten || jobs.is_empty() && last.is_none())
        .then(|| refusal::foresee(case, cron.namespace(), cron.at("spec.jobTemplate.spec.template.spec")));
    let (ended, mut suspects): (Vec<_>, Vec<_>) =
        jobs.into_iter().partition(|it| job::is_complete(it) || job::failure(it).is_some());
    suspects.extend(ended.into_iter().max_by_key(|job| job.created()).filter(|job| job.created() > success));
    let finding = finding.with(foreseen.into_iter().flatten()).with(case.unhealthy(suspects));
    let finding = if finding.is_broken() { finding } else { unscheduled(case, cron, finding) };
    if !is_forgotten {
        return finding;
    }
    let sentence = "The CronJob's last run is not recorded as a success, and its Job is gone.";
    let advice =
        "Keep failed Jobs, with failedJobsHistoryLimit and ttlSecondsAfterFinished, and ask after the next run.";
    finding.or_because(|| Cause { advice: advice.into(), ..Cause::unknown(sentence, cron) })
}

fn is_active(cron: &Value) -> bool {
    !cron.items("status.active").is_empty()
}

/// Adds why no Job was started when one was due.
fn unscheduled(case: &Case, cron: &Value, finding: Finding) -> Finding {
    const BLOCKED: &str =
        "End the Job that still runs, give Jobs an activeDeadlineSeconds, or change concurrencyPolicy.";
    let (schedule, last) = (cron.text("spec.schedule"), cron.time("status.lastScheduleTime"));
    let started = last.max(case.event(cron, &["SuccessfulCreate"]).and_then(happened));
    let complaint = case.event(cron, &COMPLAINTS).filter(|event| happened(event) > started);
    let (reason, message) = complaint.map_or(("", ""), |event| (event.text("reason"), event.text("message")));
    let said = |advice| (words::quote(message), advice);

    // Events expire, and upstream has none for most of the runs that pass their deadline.
    let idle = case.since(last.or(cron.created()));
    let is_overdue = longest_pause(schedule).is_some_and(|pause| idle > pause.saturating_add(SLACK));
    let overdue = |why: &str, advice| (format!("none for {}, although one was due{why}", words::span(idle)), advice);
    let (why, advice) = match reason {
        "FailedCreate" => return finding.with([refusal::explain(case, cron, &Value::Null, message)]),
        "JobAlreadyActive" if is_active(cron) => said(BLOCKED),
        "MissSchedule" => said("Raise startingDeadlineSeconds."),
        "UnknownTimeZone" if message.contains(cron.text("spec.timeZone")) => said("Correct spec.timeZone."),
        "InvalidSchedule" | "UnparseableSchedule" if message.contains(schedule) => said("Correct spec.schedule."),
        _ if !is_overdue => return finding,
        _ if is_active(cron) && cron.text("spec.concurrencyPolicy") == "Forbid" => {
            overdue(", because one still runs and its concurrencyPolicy is Forbid", BLOCKED)
        }
        _ if cron.has("spec.startingDeadlineSeconds") => overdue(
            " and has passed its startingDeadlineSeconds",
            "Wait for the next run if it was only suspended, or else raise startingDeadlineSeconds.",
        ),
        _ => overdue("", "Check that the cluster's controller manager runs."),
    };
    finding.because(Cause::broken("NotScheduled", format!("The CronJob starts no Job: {why}."), advice))
}

/// Seconds that no pause between two runs is longer than, in any time zone.
fn longest_pause(schedule: &str) -> Option<i64> {
    const DAY: i64 = 86_400;
    let fields = match schedule.parse().ok()? {
        Schedule::Every(interval) => return Some(interval.as_secs()),
        Schedule::Calendar(fields) => fields,
    };
    // A change of the clocks can skip one run, and a short month another.
    match Vec::from_iter(fields.split(' '))[..] {
        ["*", "*", "*", "*", "*"] => Some(60),
        [_, "*", "*", "*", "*"] => Some(2 * 3600),
        [_, _, "*", "*", "*"] => Some(2 * DAY),
        [_, _, "*", "*", _] => Some(14 * DAY),
        [_, _, _, "*", _] => Some(124 * DAY),
        _ => None,
    }
}
