//! What becomes of a child that has ended: a success, another try, or a place in the summary.

use super::Runner;
use crate::batch::child::{Child, Run};
use crate::batch::output::Tail;
use crate::batch::tally::Failure;
use crate::batch::task::{Order, Task};
use anyhow::Result;
use gpu_core::batch_log::LineState;
use gpu_core::model::{Claim, Ending};
use gpu_core::sys::text::join;
use gpu_core::sys::{Uid, user};
use jiff::Timestamp;

/// These statuses mean a time limit, a failure of the wrapper or of set-up, and a command that
/// cannot be run or found.
const NOT_THE_DEVICES_FAULT: std::ops::RangeInclusive<u8> = 124..=127;

impl Runner {
    pub(super) fn conclude(&mut self, mut child: Child, status: u8) {
        if let (Some(room), Some(line)) = (&mut self.room, child.unrecorded.take()) {
            room.record_later(line);
        }
        let Some(run) = child.run.take() else { return self.conclude_unstarted(child) };
        self.to_retry.remove(&child.task.number);
        // The others may have been waiting for this job, and say so again if they still wait.
        self.children.iter_mut().for_each(|other| other.waiting_for = None);
        if let Some(peak) = child.peak {
            self.tally.note_peak(peak, child.task.title());
        }
        let runs = child.task.earlier_runs() + 1;
        if status == 0 {
            // The journal may have had no room for this.
            self.mark(&child.task, LineState::Succeeded, runs, Some(0));
            self.steering.note_end(&child.task, &run, true);
            self.backlog.note_result(&child.task, Timestamp::now());
            self.tally.succeeded += 1;
            return;
        }
        if child.is_cancelled {
            return self.count_cancelled(&child.task, runs);
        }
        if let Some(asker) = child.preempted_by
            && !child.was_told_to_end
        {
            self.mark(&child.task, LineState::Pending, runs, None);
            return self.requeue(child.task, asker);
        }
        // If we cannot tell whether the job still runs, it is not tried again, or it could run
        // twice.
        let lives_on = self.left_its_job_running(&child).ok();
        let failed_by_itself = lives_on == Some(false) && !child.was_told_to_end && !self.ending;
        let cramped = outgrew_its_share(&child);
        let disk_is_full = self.room.as_mut().is_some_and(|room| !room.check());
        let has_other_cause = cramped || disk_is_full || child.broke.is_some();
        if failed_by_itself && !has_other_cause && !NOT_THE_DEVICES_FAULT.contains(&status) {
            self.steering.note_end(&child.task, &run, false);
        }
        let [_, stderr] = child.output.tails();
        let failure = Failure {
            job: child.task.title(),
            status: Some(status),
            lives_on: lives_on == Some(true),
            log: child.output.log().map(|log| log.stderr_path.clone()),
            last_lines: stderr.last_lines(),
        };
        if failed_by_itself
            && self.launching
            && let Some(task) = self.retry(&child.task, &run, status, cramped)
        {
            self.mark(&task, LineState::Pending, runs, Some(status));
            self.to_retry.insert(task.number, failure);
            return self.backlog.pending.push_front(task);
        }
        self.mark(&child.task, LineState::Failed, runs, Some(status));
        self.tally.fail(failure);
    }

    /// Stops a script at a line whose shell did not come to its end, unless the line runs again.
    pub(super) fn end_script_at(&mut self, task: &Task) {
        let runs_again = self.backlog.pending.iter().any(|next| next.number == task.number);
        if task.order != Order::Foreground || runs_again || !self.launching {
            return;
        }
        if self.to_come() > 0 || self.input.is_open_ended() {
            self.tally.outlet.warn(format_args!("the script stops at {}", task.title()));
        }
        self.stop_launching();
    }

    /// A line whose next try never came has failed. It is not one of those that did not run.
    pub(super) fn give_up_retries(&mut self) {
        for task in std::mem::take(&mut self.backlog.pending) {
            if let Some(failure) = self.to_retry.remove(&task.number) {
                self.mark(&task, LineState::Failed, task.earlier_runs(), failure.status);
                self.tally.failures.push(failure);
            } else {
                self.backlog.pending.push_back(task);
            }
        }
    }

    pub(super) fn count_cancelled(&mut self, task: &Task, runs: usize) {
        self.tally.cancelled += 1;
        self.mark(task, LineState::Cancelled, runs, None);
        if !self.is_cancelled {
            self.tally.note(format_args!("{} was cancelled", task.title()));
        }
    }

    /// A batch that starts no more jobs counts the line among those that it did not run.
    fn requeue(&mut self, task: Task, asker: Uid) {
        if task.args().is_ok_and(|args| !args.quiet) {
            let (title, asker) = (task.title(), user::name(asker));
            let next = if self.launching { ", and waits again" } else { "" };
            self.tally.outlet.warn(format_args!("{title} was pre-empted by {asker}{next}"));
        }
        self.backlog.pending.push_front(task.restarted());
    }

    /// Deals with a child whose job never started. Its status means nothing: with `-E 0`, a job
    /// that never got its devices ends with 0.
    fn conclude_unstarted(&mut self, child: Child) {
        let runs = child.task.earlier_runs();
        if child.is_cancelled {
            self.count_cancelled(&child.task, runs);
        } else if child.found_no_room {
            self.room.iter_mut().for_each(|room| room.note_full());
            self.backlog.pending.push_front(child.task);
        } else if child.avoid.is_choosy() {
            self.backlog.pending.push_front(child.task.on_any_device());
        } else {
            self.mark(&child.task, LineState::Failed, runs, None);
            self.tally.fail(Failure {
                job: child.task.title(),
                status: None,
                lives_on: false,
                log: None,
                last_lines: child.inbox.warnings,
            });
        }
    }

    /// Whether the child's claim is still there. A wrapper that is killed leaves its job running,
    /// and the claim with it.
    fn left_its_job_running(&self, child: &Child) -> Result<bool> {
        let is_its = |claim: &Claim| claim.process.is_some_and(|wrapper| wrapper.pid == child.pid);
        Ok(self.site.ledger.snapshot_of_claims(Timestamp::now())?.claims.iter().any(is_its))
    }

    /// Announces and returns the next try, if `--retries` allows one.
    fn retry(&mut self, task: &Task, run: &Run, status: u8, cramped: bool) -> Option<Task> {
        let args = task.args().ok().filter(|args| task.retried < args.retries)?;
        if !args.quiet {
            let devices = join(run.devices.iter().map(|device| self.steering.name(device)), ",");
            let how = if cramped {
                " on a whole GPU".into()
            } else if devices.is_empty() {
                String::new()
            } else {
                format!(" (it ran on GPU {devices})")
            };
            let title = task.title();
            self.tally
                .outlet
                .warn(format_args!("{title} failed with status {status}; trying again{how}"));
        }
        task.next_try(&run.devices, cramped).ok()
    }
}

fn outgrew_its_share(child: &Child) -> bool {
    if child.broke == Some(Ending::OverShare) {
        return true;
    }
    let args = child.task.args();
    args.is_ok_and(|args| args.select.mem.is_some() || args.select.stack.is_some())
        && child.output.tails().iter().any(Tail::shows_gpu_out_of_memory)
}
