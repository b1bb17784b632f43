//! How the batch is going: the progress bar, and the summary at the end.

use super::outlet::{Channel, Outlet};
use gpu_core::sys::text::printable;
use gpu_core::sys::wait::Deadline;
use gpu_core::{cli, show_duration};
use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::{Duration, Instant};

const BAR: usize = 20;

pub struct Failure {
    /// This names the job, as in `lr3 (line 7)`.
    pub job: String,
    /// This is `None` for a line that could not be read or started.
    pub status: Option<u8>,
    /// Some process of the job still keeps its claim.
    pub lives_on: bool,
    pub log: Option<PathBuf>,
    pub last_lines: Vec<String>,
}

impl Failure {
    pub fn to_start(job: String, error: &anyhow::Error) -> Self {
        Self {
            job,
            status: None,
            lives_on: false,
            log: None,
            last_lines: vec![format!("{error:#}")],
        }
    }
}

pub struct Tally {
    pub outlet: Outlet,
    told_of_earlier_run: bool,
    warned: BTreeSet<String>,
    began: Instant,
    quiet: bool,
    pub succeeded: usize,
    pub skipped: usize,
    pub failures: Vec<Failure>,
    next_note: Deadline,
}

impl Tally {
    pub fn new(quiet: bool) -> Self {
        Self {
            outlet: Outlet::default(),
            told_of_earlier_run: false,
            warned: BTreeSet::new(),
            began: Instant::now(),
            quiet,
            succeeded: 0,
            skipped: 0,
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
        // The bar goes past the outlet's queue, so it must neither split a line nor block.
        if self.quiet || !self.outlet.is_empty() || !Channel::Messages.has_room() {
            return;
        }
        let waiting = match waiting {
            Some(reason) if running == 0 => Some(format!("waiting for {reason}")),
            _ => None,
        };
        let finished = self.succeeded + self.failures.len();
        let bar = || {
            let (done, total) =
                (finished + self.skipped, finished + self.skipped + running + to_come);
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
            self.outlet.warn(reason);
            self.next_note = Deadline::after(Duration::from_secs(60));
        }
    }

    /// Gives each warning only once, since most jobs will have the same ones.
    pub fn warn_once(&mut self, warning: &str) {
        if self.warned.insert(warning.into()) {
            self.outlet.warn(warning);
        }
    }

    pub fn await_earlier_run(&mut self, jobs: usize) {
        if !self.quiet && !std::mem::replace(&mut self.told_of_earlier_run, true) {
            self.outlet.warn(format_args!(
                "{jobs} of an earlier run's jobs are still running, and will be waited for"
            ));
        }
    }

    /// Queues the summary. `findings` are about the devices that the batch stopped using.
    pub fn summarise(&mut self, not_run: usize, findings: &[String]) {
        if Channel::Messages.has_room() {
            cli::progress::clear();
        }
        for Failure { job, status, lives_on, log, last_lines } in &self.failures {
            let status = status.map_or("could not be started".into(), |status| {
                format!("failed with status {status}")
            });
            self.outlet.warn(format_args!(
                "{job} {status}{}{}",
                if *lives_on { ", but is still running" } else { "" },
                log.as_ref().map(|log| format!("; see {}", log.display())).unwrap_or_default()
            ));
            // Stack traces are full of tabs, which `printable` would spell out.
            let quote = |line: &String| format!("    {}\n", printable(&line.replace('\t', "    ")));
            let quoted: String = last_lines.iter().map(quote).collect();
            self.outlet.push(Channel::Messages, quoted.into_bytes());
        }
        findings.iter().for_each(|finding| self.outlet.warn(finding));
        if self.outlet.has_dropped {
            self.outlet.warn("some of the jobs' output was dropped, because nothing read it");
        }
        if !self.quiet || !self.failures.is_empty() || not_run > 0 {
            let optional = [(self.skipped, "already done"), (not_run, "not run")]
                .into_iter()
                .filter(|(count, _)| *count > 0);
            let optional: String =
                optional.map(|(count, what)| format!(", {count} {what}")).collect();
            let time = show_duration(self.began.elapsed());
            self.outlet.warn(format_args!(
                "{} succeeded, {} failed{optional}, in {time}",
                self.succeeded,
                self.failures.len()
            ));
        }
    }
}
