//! A CronJob, through its running Jobs and the last one that ended.

use serde_json::Value;

use super::{Case, job, references, refusal};
use crate::fields::{Fields, happened};
use crate::finding::{Cause, Finding};
use crate::words;

const COMPLAINTS: [&str; 6] =
    ["FailedCreate", "JobAlreadyActive", "MissSchedule", "InvalidSchedule", "UnparseableSchedule", "UnknownTimeZone"];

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
    let (namespace, spec) = (cron.namespace(), cron.at("spec.jobTemplate.spec.template.spec"));
    let finding = match jobs.is_empty() && last.is_none() {
        true => finding.with(refusal::missing(case, namespace, spec)).with(references::missing(
            case,
            namespace,
            spec,
            |_| true,
        )),
        false => finding,
    };
    let (ended, mut suspects): (Vec<_>, Vec<_>) =
        jobs.into_iter().partition(|it| job::is_complete(it) || job::failure(it).is_some());
    // A success since then may have left no Job behind.
    let latest = ended.into_iter().max_by_key(|job| job.created());
    suspects.extend(latest.filter(|job| job.created() > cron.time("status.lastSuccessfulTime")));
    let finding = finding.with(case.unhealthy(suspects));

    let complaint = case.event(cron, &COMPLAINTS).filter(|event| happened(event) > last);
    let started = case.event(cron, &["SuccessfulCreate"]).and_then(happened);
    let Some(complaint) = complaint.filter(|event| !finding.is_broken() && happened(event) > started) else {
        return finding;
    };
    let message = complaint.text("message");
    let advice = match complaint.text("reason") {
        "FailedCreate" => return finding.with([refusal::explain(case, cron, &Value::Null, message)]),
        "JobAlreadyActive" if cron.items("status.active").is_empty() => return finding,
        "JobAlreadyActive" => {
            "End the Job that still runs, give Jobs an activeDeadlineSeconds, or change concurrencyPolicy."
        }
        "MissSchedule" => "Raise startingDeadlineSeconds.",
        _ => "Correct spec.schedule or spec.timeZone.",
    };
    finding.because(Cause::broken(
        "NotScheduled",
        format!("The CronJob starts no Job: {}.", words::quote(message)),
        advice,
    ))
}
