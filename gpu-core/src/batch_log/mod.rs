//! What a batch keeps in its log folder, beside its jobs' output. gpu-exec writes it, and gpu-ls
//! lists it.
//!
//! The *journal* has each start and end of a job, from every batch that has used the folder. The
//! jobs' own wrappers append to it, so it stays true when the runner is killed. The *roster* has
//! what only the runner knows: the lines of the latest batch, and what became of those that did not
//! run. They are two files because the first release takes any other kind of line in a journal for
//! a torn one, and because commands may hold secrets, so that only its owner may read the roster.

mod listing;
mod roster;

pub use listing::{LineReport, list};
pub use roster::{LineState, Roster};

use crate::model::{Claim, ClaimId, Fingerprint, Mib, Pid, ProcessId, Tag};
use crate::sys::file;
use crate::sys::json_lines::JsonLines;
use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fs::File;

pub const FILE_NAME: &str = "journal.jsonl";
const VERSION: u32 = 1;
const LONGEST_LINE: u64 = 16 << 10;

/// A job's own wrapper writes this as the job starts, and again with `status` as it ends.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JournalLine {
    version: u32,
    pub time: Timestamp,
    /// The job's key, which is the same in every run.
    pub job: Fingerprint,
    pub line: usize,
    /// Its output is in `LOG.out` and `LOG.err`.
    pub log: String,
    pub claim: ClaimId,
    wrapper: Option<ProcessId>,
    pub status: Option<u8>,
    // The first release wrote none of the fields below.
    #[serde(skip_serializing_if = "Option::is_none")]
    tag: Option<Tag>,
    #[serde(skip_serializing_if = "Option::is_none")]
    devices: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    peak_mem_mib: Option<Mib>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    cancelled: bool,
    /// Only the line of an end has this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inputs: Option<Inputs>,
}

/// What a job's result depended on, beyond its key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Inputs {
    /// This sums up the batch's folder, and the variables that the line took from it.
    pub surroundings: Fingerprint,
    /// For a script's line without `&`, a hash of the jobs above it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub place: Option<Fingerprint>,
    /// Each file that its shell sourced, with the content. That is unknown if the file was written
    /// while the job ran.
    pub sourced: BTreeMap<String, Option<Fingerprint>>,
}

impl JournalLine {
    /// Says that this process is starting a job with this ID, which has a claim unless it needs no GPU.
    pub fn start(
        job: Fingerprint,
        line: usize,
        log: String,
        id: ClaimId,
        claim: Option<&Claim>,
    ) -> Self {
        Self {
            version: VERSION,
            time: Timestamp::now(),
            job,
            line,
            log,
            claim: id,
            wrapper: ProcessId::of(Pid::this()),
            status: None,
            tag: claim.and_then(|claim| claim.label.tag.clone()),
            devices: claim.map(Claim::indices),
            peak_mem_mib: None,
            cancelled: false,
            inputs: None,
        }
    }

    /// Turns the line of a start into that of its end.
    pub fn ended(
        self,
        status: u8,
        peak_mem_mib: Option<Mib>,
        cancelled: bool,
        inputs: Inputs,
    ) -> Self {
        Self {
            time: Timestamp::now(),
            status: Some(status),
            peak_mem_mib,
            cancelled,
            inputs: Some(inputs),
            ..self
        }
    }

    /// The claim outlives a killed wrapper, and the wrapper outlives the claim to write the end.
    pub fn is_running(&self, claims: &[Claim]) -> bool {
        self.wrapper.is_some_and(|wrapper| wrapper.is_running())
            || claims.iter().any(|claim| claim.id == self.claim)
    }

    pub fn append_to(&self, journal: &File) -> Result<()> {
        file::append_line(journal, &serde_json::to_vec(self)?).context("cannot write the journal")
    }
}

/// Reads a journal that may still be growing.
pub struct Reader(JsonLines<File>);

impl Reader {
    pub fn new(journal: File) -> Self {
        Self(JsonLines::new(journal, LONGEST_LINE))
    }

    /// Returns how many bytes have been read.
    pub fn position(&self) -> u64 {
        self.0.end
    }

    /// Visits the lines that have been written since the last call, each with its position, and
    /// counts those that made no sense.
    pub fn catch_up(&mut self, mut visit: impl FnMut(JournalLine, u64)) -> Result<usize> {
        let mut torn = 0;
        while self.0.advance()? {
            let value: serde_json::Value = serde_json::from_str(self.0.text()).unwrap_or_default();
            let newer = value["version"].as_u64().is_some_and(|version| version > VERSION.into());
            ensure!(!newer, "it is of a later release; use that, or another --log-dir");
            match JournalLine::deserialize(value) {
                Ok(line) if line.log == log_name(&line.log) => visit(line, self.0.start),
                _ if self.0.put_back_if_unfinished()? => return Ok(torn + 1),
                _ => torn += 1,
            }
        }
        Ok(torn)
    }
}

/// A tag may hold anything, but its file must lie in the folder and be easy to type.
pub fn log_name(name: &str) -> String {
    let safe = |(position, c): (usize, char)| {
        if c.is_alphanumeric() || (position > 0 && "._-=+,@".contains(c)) { c } else { '_' }
    };
    name.chars().enumerate().map(safe).collect()
}
