//! Cancelling a job from outside, while it waits or runs.
//!
//! The job's file gets a mark (see `ledger::cancel_flag`), and whoever supervises the job is woken with
//! SIGCONT to find it. That signal harms nothing, and also reaches a job that has been suspended.
//! A job whose supervisors have all been killed has nobody to read the mark, and so gets SIGTERM.
//!
//! Users write their own files, so the process that a file names may be anybody's. None is
//! signalled unless it belongs to the file's owner.

use super::keeper;
use crate::ledger::{Wake, cancel_flag};
use crate::model::{Claim, Ticket};
use crate::site::Site;
use crate::sys::process::{self, Handle, ProcessId};
use crate::sys::{Signal, Uid};
use anyhow::Result;

/// Takes a request out of the queue. The caller must then look for a claim with its ID.
pub fn cancel_request(site: &Site, ticket: &Ticket) -> Result<()> {
    let (id, body) = (ticket.id(), ticket.body());
    let Some((file, folder)) = site.ledger.open_ticket(id)? else { return Ok(()) };
    cancel_flag::set(&file).map_err(|error| folder.trouble(&error))?;
    wake(site, ticket);
    signal(body.report.process, id.owner, &[Signal::CONT]);
    Ok(())
}

/// Has a waiter look again, for a change that is not in its ticket.
pub fn wake(site: &Site, ticket: &Ticket) {
    site.ledger.wake(ticket.id(), &Wake::Look, false);
}

/// Wakes a wrapper of our own that waits for other jobs, and whose record has been marked.
pub fn wake_wrapper(process: ProcessId) {
    signal([process], Uid::effective(), &[Signal::CONT]);
}

/// Has the job of a gpu-exec ended, as its time limit would.
pub fn cancel_job(site: &Site, claim: &Claim) -> Result<()> {
    let Some((file, folder)) = site.ledger.open(claim)? else { return Ok(()) };
    cancel_flag::set(&file).map_err(|error| folder.trouble(&error))?;
    match keeper::supervisor_of(claim) {
        Some(supervisor) => signal([supervisor], claim.owner, &[Signal::CONT]),
        None => signal(keeper::holders_of(claim), claim.owner, &[Signal::TERM, Signal::CONT]),
    }
    Ok(())
}

fn signal(processes: impl IntoIterator<Item = ProcessId>, owner: Uid, signals: &[Signal]) {
    for handle in processes.into_iter().filter_map(Handle::open) {
        // The owner is read after the open, so the answer is about the process that is signalled.
        let found = process::identify(handle.id().pid);
        if found.is_some_and(|found| found.id == handle.id() && found.owner == owner) {
            signals.iter().for_each(|signal| _ = handle.send(*signal));
        }
    }
}
