//! A Job. One that runs is healthy, since nothing says how long it should take.

use serde_json::Value;

use super::{Case, pods, refusal};
use crate::fields::{Fields, has_ended};
use crate::finding::{Cause, Finding};
use crate::words;

pub fn is_complete(job: &Value) -> bool {
    job.condition("Complete", "True").or(job.condition("SuccessCriteriaMet", "True")).is_some()
}

pub fn failure(job: &Value) -> Option<&Value> {
    job.condition("Failed", "True").or(job.condition("FailureTarget", "True"))
}

pub fn judge(case: &Case, job: &Value) -> Finding {
    if is_complete(job) {
        return Finding::of(job, "complete");
    }
    let owned = case.list("Pod", job.namespace()).map(|pods| pods.owned_by(job));
    let (ended, live): (Vec<_>, Vec<_>) = owned.iter().flatten().copied().partition(|pod| has_ended(pod));
    let ended = Vec::from_iter(ended.into_iter().filter(|pod| !pod.is_deleting()));
    if let Some(failure) = failure(job) {
        return failed(case, job, failure, ended, owned.is_ok());
    }
    if job.is("spec.suspend") {
        let advice = format!(r#"Resume it: kubectl patch {} -p '{{"spec":{{"suspend":false}}}}'"#, job.arguments());
        return Finding::of(job, "suspended").because(Cause::broken("Suspended", "The Job is suspended.", advice));
    }
    let [active, succeeded, failures] = ["active", "succeeded", "failed"].map(|count| job["status"].number(count));
    let finding = Finding::of(job, format!("{active} active, {succeeded} succeeded, {failures} failed"));
    let parallelism = job.number_or("spec.parallelism", 1);
    if parallelism == 0 {
        return finding.because(Cause::broken("Suspended", "The Job's parallelism is 0.", "Raise spec.parallelism."));
    }
    if let Err(unseen) = owned {
        return finding.because(unseen);
    }
    let left = job.number_or("spec.completions", if succeeded > 0 { 0 } else { parallelism }) - succeeded;
    let (is_idle, is_short) = (live.is_empty(), (live.len() as i64) < left.min(parallelism));
    // One failure is what retries are for. More failures than successes are a pattern, whatever the next try does.
    let is_failing = failures > succeeded + 1 || is_idle && failures >= succeeded;
    let finding = finding.with(pods::judge(case, if is_failing { [live, ended].concat() } else { live }));
    let is_refused = is_short && (is_idle || case.event(job, &["FailedCreate"]).is_some());
    if is_refused { refusal::shortfall(case, job, finding) } else { finding }
}

fn failed(case: &Case, job: &Value, failure: &Value, ended: Vec<&Value>, are_pods_seen: bool) -> Finding {
    let finding = Finding::of(job, format!("failed ({})", failure.text("reason")));
    if failure["reason"] == "DeadlineExceeded" {
        let seconds = job.number("spec.activeDeadlineSeconds");
        let sentence = format!("The Job did not finish within its activeDeadlineSeconds, {seconds}s.");
        let advice = "Raise the deadline or find what is slow, and create the Job again.";
        // The deadline takes away the pods that never started, and their reasons with them.
        let spec = job.at("spec.template.spec");
        let foreseen = if ended.is_empty() { refusal::foresee(case, job.namespace(), spec) } else { Vec::new() };
        let finding = finding.with(foreseen).with(refusal::latest(case, job)).with(pods::judge(case, ended));
        return finding.because(Cause::broken("DeadlineExceeded", sentence, advice));
    }
    let tries = words::count(job.number("status.failed"), "failed pod");
    let rule = match failure.text("reason") {
        "BackoffLimitExceeded" => format!("with backoffLimit {}", job.number("spec.backoffLimit")),
        _ => format!("as {}", case.describe(job, failure)),
    };
    let note = format!("gave up after {tries}, {rule}: create it again once mended");
    finding.noting([note]).with(pods::judge(case, ended)).or_because(|| {
        let (lack, advice) = match are_pods_seen {
            true => (
                "no pod is left to say why",
                "Create it again with restartPolicy Never, which keeps failed pods and their logs.",
            ),
            false => ("its pods could not be read", "Ask again as someone who may list pods."),
        };
        Cause::broken("JobFailed", format!("The Job gave up, and {lack}: {}.", case.describe(job, failure)), advice)
    })
}
