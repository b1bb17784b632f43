//! Cancelling lines, or the whole batch, when gpu-claim asks.

use super::backlog::Backlog;
use crate::line::child::Child;
use crate::line::task::Task;
use crate::names::Names;
use gpu_core::claim;
use gpu_core::model::{Claim, ClaimId};
use gpu_core::site::Site;
use gpu_core::sys::{Signal, Uid};
use jiff::Timestamp;

pub struct Withdrawn {
    /// No child is left to report on these. An earlier run had started the last `inherited`.
    pub tasks: Vec<Task>,
    pub inherited: usize,
    /// So many children have been told to end their jobs.
    pub told: usize,
}

pub fn cancel(
    is_meant: impl Fn(&Task) -> bool,
    names: &Names,
    site: &Site,
    backlog: &mut Backlog,
    children: &mut Vec<Child>,
) -> Withdrawn {
    backlog.call_off(children, |child| is_meant(&child.task));
    let (mut tasks, others): (Vec<_>, Vec<_>) = backlog.pending.drain(..).partition(&is_meant);
    backlog.pending = others.into();
    let pending = tasks.len();
    let claims = site.ledger.snapshot_of_claims(Timestamp::now()).unwrap_or_default().claims;
    for task in backlog.inherited.extract_if(.., |task| is_meant(task)) {
        if let Some(known) = backlog.journal.as_ref().and_then(|journal| journal.last(&task)) {
            cancel_job(&known.claim, &claims, site);
        }
        tasks.push(task);
    }
    let mut told = 0;
    for child in children.iter_mut().filter(|child| is_meant(&child.task)) {
        if !cancel_job(&names.run_id(&child.task), &claims, site) {
            // It has no claim, its job is over, or its claim's file has been deleted.
            child.signal(Signal::TERM);
        }
        child.is_cancelled = true;
        told += 1;
    }
    Withdrawn { inherited: tasks.len() - pending, tasks, told }
}

/// Returns whether the job has been told.
fn cancel_job(id: &ClaimId, claims: &[Claim], site: &Site) -> bool {
    let own = claims.iter().find(|claim| claim.id == *id && claim.owner == Uid::effective());
    own.is_some_and(|claim| claim::cancel_job(site, claim).is_ok())
}
