//! Our own exit status.

use gpu_core::jobs::Job;
use jiff::Timestamp;
use std::collections::BTreeMap;

pub const OUR_FAILURE: u8 = 125;
/// No outcome of gpu-exec has this status, nor does a shell, xargs or timeout(1) give it.
pub const GAVE_UP: u8 = 122;

/// When the first job failed, and the status for that. Later failures may only follow from it.
pub fn first_failure<'a>(jobs: impl Iterator<Item = &'a Job>) -> Option<(Timestamp, u8)> {
    let failed: BTreeMap<_, _> = jobs
        .filter_map(|job| Some((&job.id, (job, job.end.as_ref()?.status))))
        .filter(|(_, (_, status))| *status != 0)
        .collect();
    // A job comes after those that it waited for, even if the clock was set back in between.
    let follows_another = |job: &Job| job.about.after.iter().any(|id| failed.contains_key(id));
    let ends = failed.values().map(|(job, status)| (follows_another(job), job.last_seen, *status));
    let (_, time, status) = ends.min()?;
    // A caller would otherwise ask again for ever.
    Some((time, if status == GAVE_UP { 1 } else { status }))
}
