//! Our own exit status.

use gpu_core::jobs::Job;
use jiff::Timestamp;

pub const OUR_FAILURE: u8 = 125;
/// No outcome of gpu-exec has this status, nor does a shell, xargs or timeout(1) give it.
pub const GAVE_UP: u8 = 122;

/// When the first job failed, and the status for that. Later failures may only follow from it.
pub fn first_failure<'a>(jobs: impl Iterator<Item = &'a Job>) -> Option<(Timestamp, u8)> {
    let ends = jobs.filter_map(|job| Some((job.last_seen, job.end.as_ref()?.status)));
    let (time, status) = ends.filter(|(_, status)| *status != 0).min()?;
    // A caller would otherwise ask again for ever.
    Some((time, if status == GAVE_UP { 1 } else { status }))
}
