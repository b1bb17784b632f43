//! What becomes of a child that ended badly: another try, or a place in the summary.

use super::child::Child;
use super::output::Tail;
use super::tally::Failure;
use super::task::Task;
use anyhow::Result;
use gpu_core::{Claim, Site, cli};
use jiff::Timestamp;

impl Child {
    /// As a wrapper that was killed does.
    pub fn left_its_job_running(&self, site: &Site) -> Result<bool> {
        let is_its = |claim: &Claim| claim.process.is_some_and(|wrapper| wrapper.pid == self.pid);
        Ok(site.ledger.snapshot(Timestamp::now())?.claims.iter().any(is_its))
    }

    /// Announces and returns the next try, if `--retries` allows one.
    pub fn retry(&self, status: u8) -> Option<Task> {
        let args = self.task.args().ok()?;
        if !self.has_started() || self.task.retried >= args.retries {
            return None;
        }
        let shared = args.select.mem.is_some() || args.select.stack.is_some();
        let cramped = shared && self.tails().iter().any(Tail::shows_gpu_out_of_memory);
        if !args.quiet {
            cli::warn(format_args!(
                "{} failed with status {status}; trying again{}",
                self.task.title(),
                if cramped { " on a whole GPU" } else { "" }
            ));
        }
        let mut task = self.task.clone();
        task.retried += 1;
        Some(if cramped { task.on_whole_devices() } else { task })
    }

    pub fn failure(self, status: u8, lives_on: bool) -> Failure {
        let started = self.has_started();
        let [_, stderr] = self.tails();
        let last_lines = Some(stderr.last_lines()).filter(|lines| !lines.is_empty());
        Failure {
            job: self.task.title(),
            status: started.then_some(status),
            lives_on,
            log: self.output.log().filter(|_| started).map(|log| log.stderr_path.clone()),
            last_lines: last_lines.unwrap_or(self.notes.warnings),
        }
    }
}
