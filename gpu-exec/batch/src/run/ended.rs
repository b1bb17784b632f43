//! What becomes of a child that has ended: a success, another try, or a place in the summary.

use super::backlog::Backlog;
use super::phase::Phase;
use super::tally::Tally;
use crate::bad_gpus::steering::Steering;
use crate::line::child::{Child, Run};
use crate::line::failure::Failure;
use crate::line::output::Tail;
use crate::line::task::Task;
use anyhow::Result;
use gpu_core::batch_log::LineState;
use gpu_core::model::Ending;
use gpu_core::site::Site;
use gpu_core::sys::text::join;
use gpu_core::sys::user;
use jiff::Timestamp;

/// These statuses mean a time limit, a failure of the wrapper or of set-up, and a command that
/// cannot be run or found.
const NOT_THE_DEVICES_FAULT: std::ops::RangeInclusive<u8> = 124..=127;

/// Returns the task if it is to run again.
pub fn conclude(
    mut child: Child,
    status: u8,
    phase: Phase,
    site: &Site,
    backlog: &mut Backlog,
    steering: &mut Steering,
    tally: &mut Tally,
) -> Option<Task> {
    if let (Some(disk), Some(line)) = (&mut backlog.disk, child.report.unrecorded.take()) {
        disk.record_later(line);
    }
    if let Some(peak) = child.report.peak {
        tally.note_peak(peak, child.task.title());
    }
    if let Some(end) = child.report.end.take() {
        tally.note_run(&child.task, end);
    }
    let task = &child.task;
    let ending = child.report.ending;
    let runs = task.tries.runs + usize::from(child.has_started());
    // The status of a job that never started means nothing: with `-E 0` it is 0.
    if let Some(run) = &child.run
        && status == 0
    {
        tally.record(task, runs, LineState::Succeeded, Some(0));
        steering.note_end(task, run, true);
        backlog.note_result(task, Timestamp::now());
        return None;
    }
    if child.is_cancelled || ending == Some(Ending::Cancelled) {
        count_cancelled(task, runs, phase, tally);
        return None;
    }
    let Some(run) = &child.run else { return conclude_unstarted(child, backlog, tally) };
    let flags = task.flags().ok();
    let is_quiet = flags.as_ref().is_none_or(|flags| flags.quiet);
    if let Some(Ending::Preempted(asker)) = ending
        && !child.report.was_told_to_end
    {
        tally.record(task, runs, LineState::Pending, None);
        if !is_quiet {
            // A batch that starts no more jobs counts the line among those that it did not run.
            let next = if phase == Phase::Launching { ", and waits again" } else { "" };
            tally.output.warn(format_args!(
                "{} was pre-empted by {}{next}",
                task.title(),
                user::name(asker)
            ));
        }
        return Some(child.task.restarted());
    }

    // If we cannot tell whether the job still runs, it is not tried again, or it could run twice.
    let lives_on = has_left_its_job_running(&child, site).ok();
    let failed_by_itself =
        lives_on == Some(false) && !child.report.was_told_to_end && phase < Phase::Ending;
    let is_a_share = flags.is_some_and(|it| it.select.mem.is_some() || it.select.stack.is_some());
    let tails = child.output.tails();
    let is_cramped = ending == Some(Ending::OverShare)
        || (is_a_share && tails.iter().any(Tail::shows_gpu_out_of_memory));
    let disk_is_full = backlog.disk.as_mut().is_some_and(|disk| !disk.check());
    let has_other_cause = is_cramped || disk_is_full || ending.is_some_and(Ending::is_forced);
    if failed_by_itself && !has_other_cause && !NOT_THE_DEVICES_FAULT.contains(&status) {
        steering.note_end(task, run, false);
    }
    let failure = Failure {
        job: task.title(),
        status: Some(status),
        lives_on: lives_on == Some(true),
        log: child.output.log().map(|log| log.stderr_path.clone()),
        last_lines: tails[1].last_lines(),
    };
    let may_retry = failed_by_itself && phase == Phase::Launching && task.tries.retries_left > 0;
    if may_retry && let Ok(mut next) = task.next_try(&run.devices, is_cramped) {
        if !is_quiet {
            let how = how_it_is_retried(run, is_cramped, steering);
            tally.output.warn(format_args!(
                "{} failed with status {status}; trying again{how}",
                task.title()
            ));
        }
        tally.record(task, runs, LineState::Pending, Some(status));
        next.tries.last_failure = Some(failure.into());
        return Some(next);
    }
    tally.fail(task, runs, failure);
    None
}

pub fn count_cancelled(task: &Task, runs: usize, phase: Phase, tally: &mut Tally) {
    tally.record(task, runs, LineState::Cancelled, None);
    if phase < Phase::Ending {
        tally.note(format_args!("{} was cancelled", task.title()));
    }
}

fn conclude_unstarted(mut child: Child, backlog: &mut Backlog, tally: &mut Tally) -> Option<Task> {
    if child.report.found_no_room {
        backlog.disk.as_mut()?.note_full();
        return Some(child.task);
    }
    if child.avoid.is_choosy() {
        child.task.tries.takes_any_device = true;
        return Some(child.task);
    }
    let failure = Failure {
        job: child.task.title(),
        status: None,
        lives_on: false,
        log: None,
        last_lines: child.inbox.warnings,
    };
    tally.fail(&child.task, child.task.tries.runs, failure);
    None
}

/// A wrapper that is killed leaves its job running, and the claim with it.
fn has_left_its_job_running(child: &Child, site: &Site) -> Result<bool> {
    let claims = site.ledger.snapshot_of_claims(Timestamp::now())?.claims;
    Ok(claims.iter().any(|claim| claim.process.is_some_and(|wrapper| wrapper.pid == child.pid)))
}

fn how_it_is_retried(run: &Run, is_cramped: bool, steering: &Steering) -> String {
    let devices = join(run.devices.iter().map(|device| steering.name(device)), ",");
    if is_cramped {
        " on a whole GPU".into()
    } else if devices.is_empty() {
        String::new()
    } else {
        format!(" (it ran on GPU {devices})")
    }
}
