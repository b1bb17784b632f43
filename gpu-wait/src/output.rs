//! `--follow`: copying the jobs' logs to our own stdout and stderr as they grow.

use anyhow::{Result, bail};
use gpu_core::cli::{self, progress};
use gpu_core::jobs::{Job, JobList};
use gpu_core::model::ClaimId;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};

/// This much is read at a time, and a longer line goes out in pieces.
const CHUNK: usize = 1 << 20;

pub struct LogCopier {
    /// One job's output is copied as it is. Several get whole lines, each with its job's ID.
    is_of_several: bool,
    /// How much of each file has been printed.
    printed: BTreeMap<String, u64>,
    finished: BTreeSet<ClaimId>,
}

impl LogCopier {
    /// `may_be_more` says that other hosts may have jobs of the same names.
    pub fn new(list: &JobList, wanted: &[ClaimId], may_be_more: bool) -> Self {
        let jobs = || wanted.iter().map(|id| list.job(id));
        for job in jobs().filter(|job| !job.is_a_line() && job.about.log.is_none()) {
            cli::warn(format_args!("{} has no log, since it had no --log-dir", job.title()));
        }
        let is_of_several = wanted.len() > 1 || may_be_more || jobs().any(|job| job.about.is_batch);
        Self { is_of_several, printed: BTreeMap::new(), finished: BTreeSet::new() }
    }

    pub fn is_of_several(&self) -> bool {
        self.is_of_several
    }

    pub fn catch_up(&mut self, list: &JobList, wanted: &[ClaimId]) -> Result<()> {
        for job in wanted.iter().flat_map(|id| list.with_lines(id)) {
            if (job.runs == 0 && job.end.is_none()) || self.finished.contains(&job.id) {
                continue;
            }
            let [stdout, stderr] = job.logs();
            // The status must not depend on whether a log is still there, or anybody reads on.
            if let Some(Err(error)) = stdout.map(|path| self.copy(job, path, &mut io::stdout()))
                && !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::BrokenPipe)
            {
                bail!("cannot print the log of {}: {error}; the job is left alone", job.title());
            }
            let _ = stderr.map(|path| self.copy(job, path, &mut io::stderr()));
            if job.end.is_some() {
                self.finished.insert(job.id.clone());
            }
        }
        Ok(())
    }

    fn copy(&mut self, job: &Job, path: String, to: &mut dyn Write) -> io::Result<()> {
        let mut file = File::open(&path)?;
        // A job that writes faster than we print must not keep us from the others, or from `-w`.
        let length = file.metadata()?.len();
        let printed = self.printed.entry(path).or_default();
        while *printed < length {
            let mut bytes = Vec::new();
            file.seek(SeekFrom::Start(*printed))?;
            (&file).take(CHUNK as u64).read_to_end(&mut bytes)?;
            let is_whole = bytes.len() == CHUNK || job.end.is_some();
            if self.is_of_several {
                let last_end = bytes.iter().rposition(|byte| *byte == b'\n');
                bytes.truncate(last_end.map_or(if is_whole { CHUNK } else { 0 }, |end| end + 1));
            }
            if bytes.is_empty() {
                break;
            }
            *printed += bytes.len() as u64;
            progress::clear();
            to.write_all(&if self.is_of_several { prefixed(job, &bytes) } else { bytes })?;
        }
        to.flush()
    }
}

fn prefixed(job: &Job, lines: &[u8]) -> Vec<u8> {
    let (prefix, mut all) = (format!("[{}] ", job.id.short()), Vec::new());
    for line in lines.split_inclusive(|byte| *byte == b'\n') {
        all.extend([prefix.as_bytes(), line.strip_suffix(b"\n").unwrap_or(line), b"\n"].concat());
    }
    all
}
