//! The `batch` group.

mod cron_job;
mod job;
mod job_spec;

use crate::kind::Kind;

pub(super) const V1: &[Kind] = &[cron_job::CRON_JOB, job::JOB];
