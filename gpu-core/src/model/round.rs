//! Which of the jobs with a tag count.
//!
//! A tag is used again and again, so it stands for its latest round, which goes on until ten minutes
//! after all of its jobs have ended. So a job that fails before the next is submitted still counts, and
//! last week's does not. Nor does one that its owner had heard of before submitting another.

use super::ids::ClaimId;
use super::timing::after;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::time::Duration;

const PAUSE_BETWEEN_ROUNDS: Duration = Duration::from_secs(600);

#[derive(Clone, Serialize, Deserialize)]
pub struct JobTimes {
    pub id: ClaimId,
    pub submitted: Timestamp,
    pub ended: Option<Timestamp>,
    /// When its owner was told how it ends.
    pub heard: Option<Timestamp>,
}

pub(crate) fn latest_round(mut jobs: Vec<JobTimes>) -> BTreeSet<ClaimId> {
    jobs.sort_by_key(|job| job.submitted);
    let latest = jobs.last().map(|job| job.submitted);
    let mut round = BTreeSet::new();
    let mut open_until = Timestamp::MIN;
    for job in jobs {
        if job.submitted > open_until {
            round.clear();
        }
        let forgotten = job.ended.map(|ended| after(ended, PAUSE_BETWEEN_ROUNDS));
        open_until = open_until.max(forgotten.unwrap_or(Timestamp::MAX));
        if job.heard.is_none_or(|heard| Some(heard.max(job.submitted)) >= latest) {
            round.insert(job.id);
        }
    }
    round
}
