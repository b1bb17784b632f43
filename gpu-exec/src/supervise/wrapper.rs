//! The part of a job that only its wrapper can supervise, since it is the command's parent.

use super::leftovers::Leftovers;
use super::supervisor::Supervisor;
use super::termination::{self, HELPERS_END_WITHIN};
use super::tree::ids;
use gpu_core::cli;
use gpu_core::model::Ending;
use gpu_core::sys::wait::Deadline;
use gpu_core::sys::{Signal, process};

/// Supervises the command until it has ended. Returns how it ended, and its leftovers if they keep
/// the claim.
pub fn see_command_out(job: &mut Supervisor) -> (Ending, Option<Leftovers>) {
    while job.command.ending.is_none() && !job.must_give_up() && !job.command.called_off {
        job.warn_if_due();
        job.step(job.countdown.until.min(job.countdown.warning_due), None);
        while job.command.ending.is_none()
            && let Some(signal) = job.command.undelivered.pop()
        {
            termination::pass_on(signal, &job.tree.list(), job.site.probe.vendor());
        }
    }
    job.command.reap();
    let Some(ending) = job.command.ending else { return (job.cut_short(), None) };
    if job.command.must_end_job() {
        // The command has ended by itself, so it is too late to call it pre-empted.
        job.end(ending, |_| true);
        return (ending, None);
    }
    let left = job.tree.list();
    if left.is_empty() {
        return (ending, None);
    }
    let mut leftovers = job.leftovers(&left);
    if job.command.died_of_hang_up() {
        // What was started with nohup or setsid is meant to outlive a hang-up.
        job.end(ending, |one| {
            leftovers.is_in_session(one) && !process::ignores(one.id.pid, Signal::HUP)
        });
        job.spare_the_rest();
    }
    wait_for_stragglers(job);
    let mut keeping = job.keeping_by_new_reading(&mut leftovers);
    // Leftovers that are about to be ended anyway need not yield.
    let must_give_up = match job.verdict {
        Some(Ending::Preempted(_)) => !job.flags.kill_leftovers,
        verdict => verdict.is_some(),
    };
    if job.command.must_end_job() || (must_give_up && !keeping.is_empty()) {
        return (job.cut_short(), None);
    }
    if !keeping.is_empty() {
        cli::warn(leftovers.warning(&keeping, job.flags.kill_leftovers));
        if !job.flags.kill_leftovers {
            return (ending, Some(leftovers));
        }
    }
    while !keeping.is_empty() {
        let named = ids(&keeping);
        job.end(ending, |one| {
            leftovers.is_in_session(one) || (named.contains(&one.id) && !one.has_ended)
        });
        keeping = job.keeping_by_new_reading(&mut leftovers);
    }
    leftovers.let_go(job.tree.list());
    (ending, None)
}

/// This is also the time over which leftovers are first seen to work or to idle.
fn wait_for_stragglers(job: &mut Supervisor) {
    let patience = Deadline::after(HELPERS_END_WITHIN);
    while !patience.passed()
        && !job.command.must_end_job()
        && job.tree.list().iter().any(|one| !one.has_ended)
    {
        job.step(patience, None);
    }
}
