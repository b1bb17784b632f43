//! What a record holds. gpuutils(5) describes it.

use crate::model::{ClaimId, ClockSetting, Ending, Fingerprint, Mib, ProcessId, Tag};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::ops::Not;
use std::time::Duration;

/// The longest entry that is read. Linux lets a command line have about 2 MiB.
pub(super) const LONGEST_ENTRY: u64 = 16 << 20;

/// One line of a record. In a batch's, `id` is that of the batch or of one of its lines.
#[derive(Serialize, Deserialize)]
pub(super) struct Entry {
    pub id: ClaimId,
    pub at: Timestamp,
    pub event: JobEvent,
    /// The setting that `at` goes by.
    pub clock: Option<ClockSetting>,
}

impl Entry {
    pub(super) fn now(id: &ClaimId, event: JobEvent) -> Self {
        let (clock, at) = ClockSetting::with_time();
        Self { id: id.clone(), at, event, clock: Some(clock) }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum JobEvent {
    Submitted(Box<Submission>),
    Started {
        devices: Option<String>,
        /// A batch's line gets its log only now.
        #[serde(skip_serializing_if = "Option::is_none")]
        log: Option<String>,
    },
    /// It waits again, to be requeued or retried.
    Waits,
    Ended(End),
    /// Its owner has heard of its end.
    Reported,
}

/// What is known of a job from the start. A batch's line has only a tag and a command.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Submission {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<u32>,
    pub tag: Option<Tag>,
    /// As one would type it. For a batch it is the file.
    pub command: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub folder: Option<String>,
    /// The file with its stdout, or a batch's log folder.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub log: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub process: Option<ProcessId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub boot: Option<Fingerprint>,
    #[serde(skip_serializing_if = "Not::not")]
    pub is_batch: bool,
    #[serde(skip_serializing_if = "Not::not")]
    pub is_detached: bool,
    /// It was submitted to several hosts, and its record goes if another gets it.
    #[serde(skip_serializing_if = "Not::not")]
    pub is_one_of_several: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub after: Vec<ClaimId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limit: Option<Duration>,
    #[serde(skip_serializing_if = "Not::not")]
    pub has_deadline: bool,
    /// The host's `max_timeout` does not bind it.
    #[serde(skip_serializing_if = "Not::not")]
    pub is_unbounded: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct End {
    /// An outcome as in history, `failed` for trouble of gpu-exec's own, or `not_run`.
    pub outcome: String,
    /// What gpu-exec exits with.
    pub status: u8,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peak_mem_mib: Option<Mib>,
    /// What there is to say beyond the outcome.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub why: Option<String>,
}

impl End {
    /// `otherwise` is the status for an ending that has none.
    pub fn of(ending: Ending, otherwise: u8) -> Self {
        Self::new(ending.name(), ending.status().unwrap_or(otherwise))
    }

    pub fn new(outcome: &str, status: u8) -> Self {
        Self { outcome: outcome.into(), status, peak_mem_mib: None, why: None }
    }

    pub fn because(self, why: impl ToString) -> Self {
        Self { why: Some(why.to_string()), ..self }
    }

    pub(super) fn is(&self, ending: Ending) -> bool {
        self.outcome == ending.name()
    }

    /// With `-E 0`, a job that never ran has status 0 too.
    pub fn is_success(&self) -> bool {
        self.is(Ending::Exited(0)) && self.status == 0
    }

    /// The words that follow a job's name.
    pub fn describe(&self) -> String {
        let Self { outcome, status, why, .. } = self;
        let how = match why {
            Some(why) => format!(": {why}"),
            None if self.is(Ending::Exited(0)) => String::new(),
            None => format!(": {}", outcome.replace('_', " ")),
        };
        format!("has ended with status {status}{how}")
    }
}
