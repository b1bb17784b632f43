//! Reading one record, which may still be growing.

use super::format::{End, Entry, JobEvent, LONGEST_ENTRY, Submission};
use crate::model::{ClaimId, ClockSetting, Ending, Named, Uid};
use crate::sys::folder::Folder;
use crate::sys::json_lines::JsonLines;
use crate::sys::{Signal, clock, lock};
use jiff::Timestamp;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Seek, SeekFrom};
use std::rc::Rc;

/// A job, a batch or a batch's line.
#[derive(Clone)]
pub struct Job {
    pub id: ClaimId,
    pub about: Submission,
    pub submitted: Timestamp,
    /// When its latest run began, and on which devices.
    pub started: Option<Timestamp>,
    pub devices: Option<String>,
    pub runs: usize,
    is_running: bool,
    pub end: Option<End>,
    /// When it ended, or else when it was last heard of.
    pub last_seen: Timestamp,
    pub(super) reported: Option<Timestamp>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum JobState {
    Waiting,
    Running,
    Succeeded,
    Failed,
    Cancelled,
    Lost,
}

impl JobState {
    pub fn name(self) -> &'static str {
        match self {
            Self::Waiting => "waiting",
            Self::Running => "running",
            Self::Succeeded => "succeeded",
            Self::Failed => "failed",
            Self::Cancelled => "cancelled",
            Self::Lost => "lost",
        }
    }
}

impl Job {
    pub fn state(&self) -> JobState {
        match &self.end {
            None if self.is_running => JobState::Running,
            None => JobState::Waiting,
            Some(end) if end.is_success() => JobState::Succeeded,
            Some(end) if end.is(Ending::Cancelled) => JobState::Cancelled,
            Some(end) if end.is(Ending::Lost) => JobState::Lost,
            Some(_) => JobState::Failed,
        }
    }

    pub fn is_a_line(&self) -> bool {
        self.id != self.id.root()
    }

    pub fn named(&self) -> Named {
        Named { owner: Uid::effective(), id: self.id.clone(), tag: self.about.tag.clone() }
    }

    /// Such as `job c1a2b3c4d5e6f7 (sweep)`.
    pub fn title(&self) -> String {
        let what = if self.about.is_batch { "batch" } else { "job" };
        let tag = self.about.tag.as_ref().map(|tag| format!(" ({tag})")).unwrap_or_default();
        format!("{what} {}{tag}", self.id)
    }

    /// The files with its stdout and its stderr. A batch has only its own messages.
    pub fn logs(&self) -> [Option<String>; 2] {
        let Some(log) = &self.about.log else { return [None, None] };
        if self.about.is_batch {
            return [None, self.about.is_detached.then(|| format!("{log}/batch.log"))];
        }
        [Some(log.clone()), log.strip_suffix(".out").map(|stem| format!("{stem}.err"))]
    }
}

pub(super) struct RecordFile {
    pub folder: Rc<Folder>,
    pub id: ClaimId,
    /// The job itself, and a batch's lines.
    pub jobs: BTreeMap<ClaimId, Job>,
    /// How much of the file has been read.
    offset: u64,
    /// All times are put on this clock, so that a step of the wall clock changes no order.
    clock: ClockSetting,
    /// Nobody will write its end any more, or that of a line in it.
    pub is_abandoned: bool,
    /// Another host has got the job.
    pub is_elsewhere: bool,
}

impl RecordFile {
    pub(super) fn new(folder: Rc<Folder>, id: ClaimId, clock: ClockSetting) -> Self {
        Self {
            folder,
            id,
            jobs: BTreeMap::new(),
            offset: 0,
            clock,
            is_abandoned: false,
            is_elsewhere: false,
        }
    }

    pub(super) fn head(&self) -> Option<&Job> {
        self.jobs.get(&self.id)
    }

    pub(super) fn has_unfinished(&self) -> bool {
        self.jobs.values().any(|job| job.end.is_none())
    }

    /// Reads what is new. A file that cannot be read just now stays as it was known.
    pub(super) fn catch_up(&mut self) -> io::Result<()> {
        let Some(file) = self.folder.file(self.id.as_str()).map_err(io::Error::other)? else {
            self.is_abandoned = true;
            self.is_elsewhere =
                self.head().is_some_and(|it| it.about.is_one_of_several && it.runs == 0);
            return Ok(());
        };
        self.read_on(&file)?;
        if self.head().is_some_and(|head| head.end.is_some()) {
            self.is_abandoned = true;
        } else if self.head().is_some() && !lock::is_held(&file)? {
            // Its end may have been written since we read.
            self.read_on(&file)?;
            self.is_abandoned = true;
        }
        Ok(())
    }

    fn read_on(&mut self, mut file: &File) -> io::Result<()> {
        let start = file.seek(SeekFrom::Start(self.offset))?;
        let mut lines = JsonLines::new(file, LONGEST_ENTRY);
        while lines.advance()? && lines.is_finished() {
            self.offset = start + lines.end;
            if let Ok(entry) = serde_json::from_str(lines.text()) {
                self.take_in(entry);
            }
        }
        Ok(())
    }

    fn take_in(&mut self, Entry { id, at, event, clock }: Entry) {
        let at = clock.map_or(at, |written| written.convert(at, self.clock));
        if let JobEvent::Submitted(about) = event {
            let (started, devices, runs, is_running, end, reported) = Default::default();
            let (about, submitted, last_seen) = (*about, at, at);
            let job = Job {
                id,
                about,
                submitted,
                started,
                devices,
                runs,
                is_running,
                end,
                last_seen,
                reported,
            };
            if job.id.root() == self.id {
                self.jobs.entry(job.id.clone()).or_insert(job);
            }
            return;
        }
        let Some(job) = self.jobs.get_mut(&id) else { return };
        match event {
            JobEvent::Submitted(_) => {}
            JobEvent::Started { devices, log } => {
                (job.started, job.last_seen, job.devices) = (Some(at), at, devices);
                (job.runs, job.is_running) = (job.runs + 1, true);
                job.about.log = log.or(job.about.log.take());
            }
            JobEvent::Waits => (job.is_running, job.last_seen) = (false, at),
            JobEvent::Ended(end) => (job.end, job.last_seen) = (Some(end), at),
            JobEvent::Reported => job.reported = Some(at),
        }
    }

    /// Ends what an abandoned record leaves unfinished, except what still has one of these claims.
    /// A job outlives a wrapper that is killed.
    pub(super) fn conclude(&mut self, claims: &[ClaimId]) {
        let is_this_boot = self.head().is_some_and(|it| it.about.boot == Some(clock::this_boot()));
        for job in self.jobs.values_mut().filter(|job| job.end.is_none()) {
            if claims.iter().any(|claim| claim.is_named_by(job.id.as_str())) {
                job.is_running = true;
                continue;
            }
            // Its caller would have seen a wrapper that was killed.
            let lost = End::of(Ending::Lost, 128 + Signal::KILL.number() as u8);
            job.end = Some(if job.is_a_line() && !job.is_running {
                End::new("not_run", 1).because("its batch ended first")
            } else if !is_this_boot {
                lost.because("it was lost when the host went down")
            } else if job.started.is_none() && !job.about.is_detached {
                End::of(Ending::Cancelled, 0).because("it was interrupted while it waited")
            } else {
                lost.because("it was lost, since its gpu-exec was killed")
            });
        }
    }
}
