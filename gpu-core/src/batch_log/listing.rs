//! The state of each line, from the roster and the journal together.
//!
//! The roster says which lines there are. A folder of the first release has none, and another
//! user's cannot be read, so then the lines are those that the journal knows.
//!
//! A job with a start but no end is running if its wrapper or claim is there, or if its runner
//! lives, which would have marked its death. The runner's lock is what tells from another host. Any
//! other such job was killed along with its wrapper, and has failed without a status.

use super::roster::{self, Heading, LineState, ListedLine, Mark, RosterEntry};
use super::{FILE_NAME, JournalLine, Reader};
use crate::ledger::Ledger;
use crate::model::{ClaimId, Fingerprint, Mib, Tag, between};
use crate::sys::{Uid, file, lock};
use anyhow::{Context, Result, anyhow};
use jiff::Timestamp;
use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

/// One line of a batch, with its latest run if it has had one.
#[derive(Debug)]
pub struct LineReport {
    pub id: ClaimId,
    pub owner: Uid,
    pub line: usize,
    pub tag: Option<Tag>,
    pub state: LineState,
    pub status: Option<u8>,
    pub devices: Option<String>,
    pub started: Option<Timestamp>,
    pub elapsed: Option<Duration>,
    pub peak: Option<Mib>,
    /// Its output is in `LOG.out` and `LOG.err`.
    pub log: Option<String>,
    pub command: Option<String>,
    /// How many times this batch has started it.
    pub runs: usize,
}

/// What the journal has on one job.
struct Runs {
    last: JournalLine,
    started: Option<Timestamp>,
    /// This counts only the starts since the roster was begun.
    count: usize,
}

/// Lists the lines of the latest batch in `folder`, in the order of its file.
pub fn list(folder: &Path, ledger: &Ledger) -> Result<Vec<LineReport>> {
    let advice = "give the --log-dir of a `gpu-exec --batch`";
    let handle = File::open(folder.join("."))
        .map_err(|error| anyhow!("cannot read {}: {error}; {advice}", folder.display()))?;
    let journal = file::open_untrusted(&handle, FILE_NAME)?.with_context(|| {
        format!("{} has no {FILE_NAME} that you can read; {advice}", folder.display())
    })?;
    let owner = Uid(journal.metadata()?.uid());

    let (mut heading, mut lines, mut marks) = (Heading::default(), Vec::new(), HashMap::new());
    let mut runner_lives = false;
    if let Some(roster) = file::open_untrusted(&handle, roster::FILE_NAME)? {
        runner_lives = lock::is_held(&roster).unwrap_or(false);
        roster::read(&roster, |entry| match entry {
            RosterEntry::Batch(found) => heading = found,
            RosterEntry::Line(line) => lines.push(line),
            RosterEntry::Mark(mark) => _ = marks.insert(mark.id.clone(), mark),
        })?;
    }

    let (mut reader, mut jobs) = (Reader::new(journal), HashMap::new());
    let mut catch_up = |jobs: &mut HashMap<Fingerprint, Runs>| {
        let read = reader.catch_up(|line, at| note(jobs, line, at >= heading.journal_from));
        read.with_context(|| format!("the journal in {}", folder.display()))
    };
    catch_up(&mut jobs)?;
    let claims = ledger.snapshot_of_claims(Timestamp::now())?.claims;
    let is_gone = |runs: &&Runs| {
        let is_watched = runner_lives && runs.count > 0;
        runs.last.status.is_none() && !is_watched && !runs.last.is_running(&claims)
    };
    let gone: HashSet<_> = jobs.values().filter(is_gone).map(|it| it.last.claim.clone()).collect();
    // A wrapper that has only just gone may have written its end first.
    catch_up(&mut jobs)?;

    let listed: HashSet<_> = lines.iter().filter_map(|line| line.job).collect();
    let mut unlisted: Vec<_> =
        jobs.values().filter(|runs| runs.count > 0 && !listed.contains(&runs.last.job)).collect();
    unlisted.sort_by_key(|runs| runs.last.time);
    lines.extend(unlisted.into_iter().map(|runs| from_journal(&runs.last)));
    lines.sort_by_key(|line| line.line);
    let report = |line: ListedLine| {
        let runs = line.job.and_then(|job| jobs.get(&job));
        let mark = marks.get(&line.id);
        let is_gone = runs.is_some_and(|runs| gone.contains(&runs.last.claim));
        report(line, owner, runs, mark, is_gone, heading.resume)
    };
    Ok(lines.into_iter().map(report).collect())
}

fn note(jobs: &mut HashMap<Fingerprint, Runs>, line: JournalLine, is_recent: bool) {
    let earlier = jobs.remove(&line.job);
    let mut count = earlier.as_ref().map_or(0, |runs| runs.count);
    let started = if line.status.is_none() {
        count += usize::from(is_recent);
        Some(line.time)
    } else {
        earlier.filter(|runs| runs.last.claim == line.claim).and_then(|runs| runs.started)
    };
    jobs.insert(line.job, Runs { last: line, started, count });
}

fn from_journal(last: &JournalLine) -> ListedLine {
    // The first release recorded no tag, but named the log after a line's own.
    let is_tagged = !last.log.starts_with("line-");
    ListedLine {
        id: last.claim.clone(),
        line: last.line,
        job: Some(last.job),
        tag: last.tag.clone().or_else(|| last.log.parse().ok().filter(|_| is_tagged)),
        command: String::new(),
    }
}

fn report(
    line: ListedLine,
    owner: Uid,
    runs: Option<&Runs>,
    mark: Option<&Mark>,
    is_gone: bool,
    resume: bool,
) -> LineReport {
    // An earlier batch's run counts only if this batch waits for it, or skips the line for it.
    let runs = runs.filter(|runs| match runs.last.status {
        _ if runs.count > 0 => true,
        None => !is_gone,
        Some(status) => resume && status == 0,
    });
    let (last, count) = (runs.map(|runs| &runs.last), runs.map_or(0, |runs| runs.count));
    let mark = mark.filter(|mark| mark.runs >= count);
    let state = match (mark, last) {
        (Some(mark), _) => mark.state,
        (None, None) => LineState::Pending,
        (None, Some(last)) => match last.status {
            _ if last.cancelled => LineState::Cancelled,
            Some(0) => LineState::Succeeded,
            None if !is_gone => LineState::Running,
            _ => LineState::Failed,
        },
    };
    let started = runs.and_then(|runs| runs.started);
    let ended = last.filter(|last| last.status.is_some()).map(|last| last.time);
    let until = ended.or_else(|| (state == LineState::Running).then(Timestamp::now));
    LineReport {
        id: line.id,
        owner,
        line: line.line,
        tag: line.tag,
        state,
        status: last.and_then(|last| last.status).or(mark.and_then(|mark| mark.status)),
        devices: last.and_then(|last| last.devices.clone()),
        started,
        elapsed: started.zip(until).map(|(started, until)| between(started, until)),
        peak: last.and_then(|last| last.peak_mem_mib),
        log: last.map(|last| last.log.clone()),
        command: Some(line.command).filter(|command| !command.is_empty()),
        runs: count,
    }
}
