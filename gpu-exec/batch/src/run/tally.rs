//! How the batch is going: the roster, the progress bar, and the summary at the end.

use crate::line::failure::Failure;
use crate::line::task::Task;
use crate::logs::journal::Log;
use crate::names::Names;
use crate::run::output_queue::{Channel, OutputQueue};
use gpu_core::batch_log::{LineState, Roster};
use gpu_core::cli;
use gpu_core::jobs::{End, OwnRecord};
use gpu_core::model::{Ending, Mib, show_duration};
use gpu_core::sys::text::printable;
use gpu_core::sys::wait::Deadline;
use gpu_exec::OUR_FAILURE;
use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display};
use std::rc::Rc;
use std::time::{Duration, Instant};

const BAR: usize = 20;

/// What a batch has come to.
pub struct Totals {
    pub succeeded: usize,
    pub failed: usize,
    pub cancelled: usize,
    pub skipped: usize,
    pub not_run: usize,
    pub time: Duration,
    pub peak: Option<Mib>,
}

impl Totals {
    pub fn lines(&self) -> usize {
        self.succeeded + self.failed + self.cancelled + self.skipped + self.not_run
    }
}

impl Display for Totals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} succeeded, {} failed", self.succeeded, self.failed)?;
        let optional = [
            (self.cancelled, "cancelled"),
            (self.skipped, "already done"),
            (self.not_run, "not run"),
        ];
        for (count, what) in optional.into_iter().filter(|(count, _)| *count > 0) {
            write!(f, ", {count} {what}")?;
        }
        write!(f, ", in {}", show_duration(self.time))
    }
}

pub struct Tally {
    pub output: OutputQueue,
    pub roster: Option<Roster>,
    /// Whoever started the batch writes its end.
    pub record: Rc<RefCell<OwnRecord>>,
    names: Names,
    warned: BTreeSet<String>,
    began: Instant,
    quiet: bool,
    has_started: bool,
    succeeded: usize,
    skipped: usize,
    cancelled: usize,
    last_runs: BTreeMap<usize, End>,
    /// The most memory that a job has used on one device, and that job.
    peak: Option<(Mib, String)>,
    pub failures: Vec<Failure>,
    next_note: Deadline,
}

impl Tally {
    pub fn new(
        names: Names,
        roster: Option<Roster>,
        record: Rc<RefCell<OwnRecord>>,
        quiet: bool,
    ) -> Self {
        Self {
            output: OutputQueue::default(),
            roster,
            record,
            names,
            warned: BTreeSet::new(),
            began: Instant::now(),
            quiet,
            has_started: false,
            succeeded: 0,
            skipped: 0,
            cancelled: 0,
            last_runs: BTreeMap::new(),
            peak: None,
            failures: Vec::new(),
            next_note: Deadline::after(Duration::ZERO),
        }
    }

    /// Draws the progress bar. `waiting` is why the next job waits. Off a terminal, only that is
    /// said, and only while nothing runs.
    pub fn show(
        &mut self,
        running: usize,
        to_come: usize,
        open_ended: bool,
        waiting: Option<&str>,
    ) {
        // The bar goes past the output's queue, so it must neither split a line nor block.
        if self.quiet || !self.output.is_empty() || !Channel::Messages.has_room() {
            return;
        }
        let waiting = match waiting {
            Some(reason) if running == 0 => Some(format!("waiting for {reason}")),
            _ => None,
        };
        let finished = self.succeeded + self.failures.len();
        let bar = || {
            let done = finished + self.skipped + self.cancelled;
            let total = done + running + to_come;
            let filled = BAR * done / total.max(1);
            // Jobs that are running are on average half done.
            let (behind, ahead) =
                (finished as f64 + running as f64 / 2.0, to_come as f64 + running as f64 / 2.0);
            let left = (finished > 0 && !open_ended).then(|| {
                Duration::from_secs(self.began.elapsed().mul_f64(ahead / behind).as_secs() + 1)
            });
            format!(
                "{}{} {done}/{total}{} done, {running} running, {} failed, {}",
                "█".repeat(filled),
                "·".repeat(BAR - filled),
                if open_ended { "+" } else { "" },
                self.failures.len(),
                waiting.as_ref().map_or_else(
                    || format!("{} left", left.map_or("?".into(), show_duration)),
                    |waiting| printable(waiting).into()
                ),
            )
        };
        if !cli::progress::draw(bar)
            && self.next_note.passed()
            && let Some(reason) = waiting
        {
            self.output.warn(reason);
            self.next_note = Deadline::after(Duration::from_secs(60));
        }
    }

    /// Says something that `--quiet` leaves out.
    pub fn note(&mut self, message: impl Display) {
        if !self.quiet {
            self.output.warn(message);
        }
    }

    pub fn enrol(&mut self, task: &Task) {
        self.names.enrol(task, self.roster.as_mut(), &mut self.record.borrow_mut());
    }

    pub fn note_start(&mut self, task: &Task, indices: String, log: Option<&Log>) {
        let log =
            log.and_then(|log| std::path::absolute(log.stderr_path.with_extension("out")).ok());
        let log = log.map(|path| path.display().to_string());
        let mut record = self.record.borrow_mut();
        record.note_start(&self.names.line_id(task), indices, log);
        if !std::mem::replace(&mut self.has_started, true) {
            record.note_start(&self.names.id, String::new(), None);
        }
    }

    /// Keeps what its wrapper has said of a run, in case that turns out to be the line's last.
    pub fn note_run(&mut self, task: &Task, end: End) {
        self.last_runs.insert(task.number, end);
    }

    /// Counts a line that `--resume` finds done.
    pub fn skip(&mut self, task: &Task) {
        self.skipped += 1;
        let end = End::of(Ending::Exited(0), 0).because("it had succeeded in an earlier run");
        self.record.borrow_mut().note_end(&self.names.line_id(task), end);
    }

    /// Takes note of what has become of a task that has started `runs` times.
    pub fn record(&mut self, task: &Task, runs: usize, state: LineState, status: Option<u8>) {
        self.succeeded += usize::from(state == LineState::Succeeded);
        self.cancelled += usize::from(state == LineState::Cancelled);
        if let Some(roster) = &mut self.roster {
            roster.mark(self.names.line_id(task), state, runs, status);
        }
        let (id, mut record) = (self.names.line_id(task), self.record.borrow_mut());
        if state == LineState::Pending {
            return record.note_wait(&id);
        }
        let end = match self.last_runs.remove(&task.number) {
            _ if state == LineState::Cancelled => End::of(Ending::Cancelled, 0),
            Some(end) => end,
            None => End::new("failed", status.unwrap_or(OUR_FAILURE)),
        };
        record.note_end(&id, end);
    }

    /// Counts a line that cannot be read, and that has this number in its ID.
    pub fn refuse(&mut self, line: usize, number: usize, text: &[u8], error: &anyhow::Error) {
        let (id, mut record) = (self.names.id.part(number), self.record.borrow_mut());
        record.note_line(&id, self.names.tag(None, line), text);
        record.note_end(&id, End::new("failed", OUR_FAILURE).because(format_args!("{error:#}")));
        if let Some(roster) = &mut self.roster {
            roster.add(id.clone(), line, None, self.names.tag(None, line), text);
            roster.mark(id, LineState::Failed, 0, None);
        }
        self.failures.push(Failure::to_start(format!("line {line}"), error));
    }

    /// Counts a failure, and tells of it in one line. The summary has more.
    pub fn fail(&mut self, task: &Task, runs: usize, failure: Failure) {
        self.record(task, runs, LineState::Failed, failure.status);
        let status = failure.status.map(|status| format!(" (status {status})")).unwrap_or_default();
        let last =
            failure.last_lines.last().map(|line| format!(": {}", line.replace('\t', " ").trim()));
        let log = failure.log.as_ref().map(|log| format!("; see {}", log.display()));
        let (last, log) = (last.unwrap_or_default(), log.unwrap_or_default());
        self.note(format_args!("{} has failed{status}{last}{log}", failure.job));
        self.failures.push(failure);
    }

    pub fn note_peak(&mut self, peak: Mib, job: String) {
        if self.peak.as_ref().map_or(Mib(0), |(most, _)| *most) < peak {
            self.peak = Some((peak, job));
        }
    }

    /// Gives each warning only once, since most jobs will have the same ones.
    pub fn warn_once(&mut self, warning: &str) {
        if self.warned.insert(warning.into()) {
            self.output.warn(warning);
        }
    }

    /// Queues the summary. `findings` are about the devices that the batch stopped using.
    pub fn summarise(&mut self, not_run: usize, findings: &[String]) -> Totals {
        if Channel::Messages.has_room() {
            cli::progress::clear();
        }
        for Failure { job, status, lives_on, log, last_lines } in &self.failures {
            let status = status.map_or("could not be started".into(), |status| {
                format!("failed with status {status}")
            });
            self.output.warn(format_args!(
                "{job} {status}{}{}",
                if *lives_on { ", but is still running" } else { "" },
                log.as_ref().map(|log| format!("; see {}", log.display())).unwrap_or_default()
            ));
            // Stack traces are full of tabs, which `printable` would spell out.
            let quote = |line: &String| format!("    {}\n", printable(&line.replace('\t', "    ")));
            let quoted: String = last_lines.iter().map(quote).collect();
            self.output.push(Channel::Messages, quoted.into_bytes());
        }
        findings.iter().for_each(|finding| self.output.warn(finding));
        if self.output.has_dropped {
            self.output.warn("some of the jobs' output was dropped, because nothing read it");
        }
        if let Some((peak, job)) = self.peak.clone() {
            let size = with_headroom(peak);
            self.note(format_args!(
                "the peak memory was that of {job}, and fits in `--mem {size}`"
            ));
        }
        let totals = Totals {
            succeeded: self.succeeded,
            failed: self.failures.len(),
            cancelled: self.cancelled,
            skipped: self.skipped,
            not_run,
            time: self.began.elapsed(),
            peak: self.peak.as_ref().map(|(peak, _)| *peak),
        };
        if !self.quiet || totals.failed + totals.cancelled + not_run > 0 {
            self.output.warn(&totals);
        }
        totals
    }
}

/// A tenth more, since the peak is only sampled and the next run may differ. Sizes are shown rounded
/// down, so this rounds up.
fn with_headroom(peak: Mib) -> Mib {
    let size = peak + Mib(peak.0.div_ceil(10));
    if size.0 < 1024 {
        return size;
    }
    let tenths_of_a_gib = size.0.saturating_mul(10).div_ceil(1024);
    Mib(tenths_of_a_gib.saturating_mul(1024).div_ceil(10))
}

#[cfg(test)]
mod tests {
    use super::*;
    use gpu_core::model::Size;

    #[test]
    fn the_size_that_is_suggested_is_a_tenth_more_than_the_peak() {
        for peak in (1..5000).map(Mib) {
            let share: Size = with_headroom(peak).to_string().parse().unwrap();
            let least = Mib(peak.0 * 11 / 10);
            assert!((least..least + Mib(105)).contains(&share.on(Mib(1 << 20))), "{peak:?}");
        }
    }
}
