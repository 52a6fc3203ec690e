//! Starts a CronJob's Jobs on its schedule, and keeps a few of those that have finished.
//!
//! A Job is named after the moment that it is for, so no moment gets two. The status is read off the Jobs, so it
//! cannot miss one whose creation was the last thing before a restart.

#[cfg(test)]
mod tests;
mod timetable;

use std::sync::Arc;

use coracle_client::{DeleteOptions, Key, Propagation, ResourceExt};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::batch::v1::{CronJob, CronJobSpec, CronJobStatus, Job};
use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};

use self::timetable::Timetable;
use crate::engine::{Action, Controller, Engine, Note, Operation, Plan, Target, itself};
use crate::job::{COMPLETE, ending};
use crate::object::{Meta, unless_empty};
use crate::ownership::{Children, controller_key, controller_reference};
use crate::versions::given;

const SCHEDULED_FOR: &str = "batch.kubernetes.io/cronjob-scheduled-timestamp";
const MANY_MISSED: usize = 100;

pub fn start(engine: &mut Engine) {
    let (crons, jobs) = (engine.informers.informer::<CronJob>(), engine.informers.informer::<Job>());
    let mut controller = Controller::new("cronjob-controller");
    controller.watch(&crons, itself);
    controller.watch(&jobs, |event, queue| {
        event.versions().filter_map(|job| controller_key::<CronJob>(&**job)).for_each(|key| queue.add(key));
    });
    let children = Children::new(&jobs);
    engine.run(controller, move |key, context| {
        let Some(cron) = crons.lister().get(key) else { return Plan::default() };
        let is_taken = |name: &str| jobs.lister().get(&Key::new(cron.home(), name)).is_some();
        plan(&cron, &children.of(cron.home(), cron.id()), &is_taken, context.now)
    });
}

/// `None` for a Job that was started by hand.
fn scheduled_for(job: &Job) -> Option<Timestamp> {
    job.annotation(SCHEDULED_FOR)?.parse().ok()
}

fn plan(cron: &CronJob, jobs: &[Arc<Job>], is_taken: &dyn Fn(&str) -> bool, now: Timestamp) -> Plan {
    let Some(spec) = given::<CronJobSpec>(&cron.spec) else { return Plan::default() };
    let active: Vec<_> =
        jobs.iter().map(|it| &**it).filter(|it| ending(it).is_none() && scheduled_for(it).is_some()).collect();
    let (last, report) = report(cron, jobs, &active);
    // A Job is not deleted before the status remembers that it ran.
    let mut plan = Plan::of(report).then(beyond_history(spec, jobs).map(|job| delete(cron, job)));
    if cron.is_deleting() || spec.suspend == Some(true) {
        return plan;
    }
    let mut warn = |reason, message: String| plan.warnings.push(Note::new(cron, reason, message));
    let Some(zone) = timetable::zone(spec.time_zone.as_deref()) else {
        warn("UnknownTimeZone", format!("invalid timeZone: {:?}", spec.time_zone.as_deref().unwrap_or_default()));
        return plan;
    };
    let timetable = match Timetable::new(&spec.schedule, zone.clone()) {
        Ok(timetable) => timetable,
        Err(why) => {
            warn("UnparseableSchedule", format!("unparseable schedule: {:?} : {why}", spec.schedule));
            return plan;
        }
    };

    let since = last.or(cron.created()).unwrap_or(now);
    let latest = timetable.latest(since, now);
    let next = timetable.after(latest.unwrap_or(since));
    let name = |time: Timestamp| format!("{}-{}", cron.name(), time.as_second() / 60);
    // Counted in whole seconds, or a deadline of zero could never be met.
    let is_late =
        |time: Timestamp| spec.starting_deadline_seconds.is_some_and(|most| now.as_second() - time.as_second() > most);
    match latest.filter(|due| !is_taken(&name(*due))) {
        None if next.is_none() => {
            warn("InvalidSchedule", format!("invalid schedule: {} : it names no day that exists", spec.schedule))
        }
        None => {}
        Some(due) if is_late(due) => {
            let due = due.to_zoned(zone).strftime("%a, %d %b %Y %T %z");
            warn("MissSchedule", format!("Missed scheduled time to start a job: {due}"));
        }
        Some(_) if spec.concurrency_policy.as_deref() == Some("Forbid") && !active.is_empty() => {
            let message = "Not starting job because prior execution is running and concurrency policy is Forbid";
            plan.notices.push(Note::new(cron, "JobAlreadyActive", message));
        }
        Some(due) => {
            let oldest =
                spec.starting_deadline_seconds.and_then(|most| now.checked_sub(SignedDuration::from_secs(most)).ok());
            let mut missed =
                std::iter::successors(oldest.max(Some(since)), |time| timetable.after(*time).filter(|it| *it <= now));
            if missed.nth(MANY_MISSED + 1).is_some() {
                let message =
                    "too many missed start times. Set or decrease .spec.startingDeadlineSeconds or check clock skew";
                warn("TooManyMissedTimes", message.to_owned());
            }
            let replaces = spec.concurrency_policy.as_deref() == Some("Replace");
            let replaced = active.iter().filter(|job| replaces && !job.is_deleting());
            let offset = zone.to_offset(due);
            let label = if offset.is_zero() { due.to_string() } else { due.display_with_offset(offset).to_string() };
            plan = plan.then(replaced.map(|job| delete(cron, job))).then([create(cron, spec, name(due), label)]);
        }
    }
    Plan { again_at: next, ..plan }
}

/// The last moment that got a Job, and the write of the status if that has changed.
fn report(cron: &CronJob, jobs: &[Arc<Job>], active: &[&Job]) -> (Option<Timestamp>, Option<Operation>) {
    let old = cron.status.clone().unwrap_or_default();
    let listed = old.active.as_deref().unwrap_or_default();
    let is = |reference: &ObjectReference, job: &Job| reference.uid.as_deref() == Some(job.id());
    let reference =
        |job: &&Job| listed.iter().find(|it| is(it, job)).cloned().unwrap_or_else(|| coracle_client::reference(*job));
    let succeeded = jobs.iter().filter(|job| ending(job).is_some_and(|end| end.type_ == COMPLETE));
    let status = CronJobStatus {
        active: unless_empty(active.iter().map(reference).collect()),
        last_schedule_time: jobs
            .iter()
            .filter_map(|job| scheduled_for(job))
            .map(Time)
            .max()
            .max(old.last_schedule_time.clone()),
        last_successful_time: (succeeded.filter_map(|job| job.status.as_ref()?.completion_time.clone()).max())
            .max(old.last_successful_time.clone()),
    };
    let last = status.last_schedule_time.as_ref().map(|time| time.0);
    let events = listed.iter().filter_map(|reference| {
        let name = reference.name.as_deref().unwrap_or_default();
        let Some(job) = jobs.iter().find(|job| is(reference, job)) else {
            return Some(Note::new(cron, "MissingJob", format!("Active job went missing: {name}")));
        };
        let message = format!("Saw completed job: {name}, condition: {}", ending(job)?.type_);
        Some(Note::new(cron, "SawCompletedJob", message))
    });
    let write =
        (status != old).then(|| Operation::replace_part("status", &CronJob { status: Some(status), ..cron.clone() }));
    (last, write.map(|write| events.fold(write, Operation::on_success)))
}

fn beyond_history<'a>(spec: &CronJobSpec, jobs: &'a [Arc<Job>]) -> impl Iterator<Item = &'a Job> {
    let limits = [(true, spec.successful_jobs_history_limit), (false, spec.failed_jobs_history_limit)];
    limits.into_iter().flat_map(move |(succeeded, limit)| {
        let ended_so =
            |job: &&Job| !job.is_deleting() && ending(job).is_some_and(|end| (end.type_ == COMPLETE) == succeeded);
        let mut ended: Vec<_> = jobs.iter().map(|it| &**it).filter(ended_so).collect();
        ended.sort_by_key(|job| job.status.as_ref().and_then(|status| status.start_time.clone()));
        ended.into_iter().rev().skip(limit.map_or(usize::MAX, |limit| limit as usize))
    })
}

fn create(cron: &CronJob, spec: &CronJobSpec, name: String, scheduled_for: String) -> Operation {
    let ObjectMeta { labels, annotations, .. } = spec.job_template.metadata.clone().unwrap_or_default();
    let success = Note::new(cron, "SuccessfulCreate", format!("Created job {name}"));
    let metadata = ObjectMeta {
        name: Some(name),
        namespace: cron.metadata.namespace.clone(),
        labels,
        annotations,
        owner_references: Some(vec![controller_reference(cron)]),
        ..ObjectMeta::default()
    };
    let mut job = Job { metadata, spec: spec.job_template.spec.clone(), status: None };
    job.annotations_mut().insert(SCHEDULED_FOR.to_owned(), scheduled_for);
    Operation::create(&job).on_success(success).on_refusal(Note::new(cron, "FailedCreate", "Error creating job: "))
}

fn delete(cron: &CronJob, job: &Job) -> Operation {
    Target::of(job)
        .to(Action::Delete(DeleteOptions::default().propagation(Propagation::Background)))
        .on_success(Note::new(cron, "SuccessfulDelete", format!("Deleted job {}", job.name())))
        .on_refusal(Note::new(cron, "FailedDelete", "Deleted job: "))
}
