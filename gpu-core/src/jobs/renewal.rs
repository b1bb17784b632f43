//! Moving the limit of a job that has no claim yet, or of a batch.
//!
//! `gpu-claim --renew` appends to a file beside the record. Whoever waits reads that at each look,
//! and changes its own request.

use crate::model::{ClaimId, Timing, after, between};
use crate::sys::folder::Folder;
use crate::sys::wait::Deadline;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::path::PathBuf;
use std::time::Duration;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Renewal {
    /// The job, the batch or the line that is meant.
    pub id: ClaimId,
    pub change: LimitChange,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LimitChange {
    /// This is added to its limit and its deadline, where it has them.
    More(Duration),
    Limit(Duration),
    Deadline(Timestamp),
}

/// A job's renewals, and how many of them have been applied.
#[derive(Clone, Debug, Default)]
pub struct Renewals {
    path: Option<PathBuf>,
    applied: usize,
}

pub(super) fn name_of(record: &ClaimId) -> String {
    format!("{record}.renewals")
}

impl Renewals {
    pub(super) fn of(folder: &Folder, record: &ClaimId) -> Self {
        Self { path: Some(folder.path.join(name_of(record))), applied: 0 }
    }

    /// Applies those that are new and mean this run. No limit grows beyond `most`.
    pub fn apply(
        &mut self,
        run: &ClaimId,
        timing: &mut Timing,
        deadline: &mut Deadline,
        most: Option<Duration>,
    ) {
        let content = self.path.as_ref().and_then(|path| std::fs::read(path).ok());
        let lines = content.iter().flat_map(|content| content.split(|byte| *byte == b'\n'));
        let renewals = lines.filter_map(|line| serde_json::from_slice::<Renewal>(line).ok());
        for Renewal { id, change } in renewals.skip(self.applied).collect::<Vec<_>>() {
            self.applied += 1;
            if !run.is_named_by(id.as_str()) {
                continue;
            }
            match change {
                LimitChange::More(span) => {
                    timing.limit = timing.limit.map(|limit| limit.saturating_add(span));
                    timing.deadline = timing.deadline.map(|time| after(time, span));
                    *deadline = deadline.later_by(span);
                }
                LimitChange::Limit(span) => {
                    (timing.limit, timing.is_open_ended) = (Some(span), false);
                }
                LimitChange::Deadline(time) => {
                    timing.deadline = Some(time);
                    *deadline = Deadline::after(between(Timestamp::now(), time));
                }
            }
            timing.limit = timing.limit.map(|limit| limit.min(most.unwrap_or(Duration::MAX)));
        }
    }
}
