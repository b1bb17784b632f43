//! Removing the files that nobody needs. Each user removes their own, and root anybody's.

use super::evidence::is_evidence;
use super::file::{is_unlocked, may_remove};
use super::format::{BATCH, WAKE_PIPE};
use super::{Ledger, Listing, batches, claims, tickets, waking};
use crate::model::{Claim, Host, TicketId, Turn};
use crate::policy::order::last_turn;
use crate::sys::folder::{DRAFT, Folder};
use jiff::{SignedDuration, Timestamp};

/// Nothing that is still in use looks abandoned for this long.
const ABANDONED: SignedDuration = SignedDuration::from_secs(60);

/// Sweeps what the survey of `host` found, and returns the dead claims that this call removed.
pub(crate) fn sweep<'a>(ledger: &Ledger, host: &'a Host, listing: &mut Listing) -> Vec<&'a Claim> {
    let dead = std::mem::take(&mut listing.dead);
    let mut removed = Vec::new();
    for home in ledger.folders() {
        let mut has_killed_waiters = false;
        for name in &dead {
            match tickets::id_in(name) {
                Some(id) => has_killed_waiters |= may_remove(id.owner) && home.remove(name),
                None => _ = is_abandoned(&home, name, host.now) && home.remove(name),
            }
        }
        if has_killed_waiters {
            remove_pipes_without_ticket(&home);
        }
        for name in listing.others.iter().filter(|name| is_left_over(&home, name, host.now)) {
            home.remove(name);
        }
        for turn in &host.turns {
            if may_remove(turn.owner) && !still_matters(turn, host, &listing.tickets) {
                home.remove(&tickets::name_of_turn(turn));
            }
        }
        for claim in &host.ended {
            if may_remove(claim.owner) && !is_evidence(host, claim) && remove(ledger, &home, claim)
            {
                removed.push(claim);
            }
        }
    }
    removed
}

fn is_abandoned(home: &Folder, name: &str, now: Timestamp) -> bool {
    home.stat(name)
        .is_some_and(|(owner, mtime)| may_remove(owner) && now.duration_since(mtime) >= ABANDONED)
}

/// Whether this is a draft or a batch's file, and its maker was killed.
fn is_left_over(home: &Folder, name: &str, now: Timestamp) -> bool {
    if name.starts_with(BATCH) {
        is_abandoned(home, name, now) && batches::is_left_over(home, name)
    } else {
        name.starts_with(DRAFT) && is_abandoned(home, name, now) && is_unlocked(home, name)
    }
}

/// Whether this call was the one that removed the claim's file.
fn remove(ledger: &Ledger, home: &Folder, claim: &Claim) -> bool {
    let name = claims::name_of(&claim.id);
    if claim.is_booking() {
        ledger.folders_of_copies().iter().for_each(|folder| _ = folder.remove(&name));
    }
    if claim.timing.preemptible
        && let Some(queue) = waking::queue_in(home)
    {
        queue.remove(&waking::name_of_claims(&claim.id));
    }
    home.stat(&name).is_some_and(|(owner, _)| owner == claim.owner) && home.remove(&name)
}

fn remove_pipes_without_ticket(home: &Folder) {
    for folder in [home].into_iter().chain(&waking::queue_in(home)) {
        for name in folder.names().unwrap_or_default() {
            let waiter = name.strip_prefix(WAKE_PIPE).and_then(TicketId::parse);
            if let Some(id) = waiter.or(waking::leader_in(&name).map(|(_, leader)| leader))
                && may_remove(id.owner)
                && home.stat(&tickets::name_of(id)).is_none()
            {
                folder.remove(&name);
            }
        }
    }
}

/// Whether the record of a grant affects the turn of any ticket.
fn still_matters(turn: &Turn, host: &Host, waiting: &[TicketId]) -> bool {
    let owner = turn.owner;
    let arrivals = waiting.iter().filter(|id| id.owner == owner).map(|id| id.arrival);
    // A request that is about to take its ticket would need the latest.
    let may_come =
        arrivals.clone().next().is_some() || host.now.duration_since(turn.at) < ABANDONED;
    // The names of tickets cannot be compared with a turn from before a step of the clock.
    if turn.arrival != turn.name.1.arrival {
        return may_come;
    }
    let later = arrivals.filter(|arrival| *arrival > turn.arrival).min();
    let mut arrivals = later.into_iter().chain(may_come.then_some(Timestamp::MAX));
    arrivals.any(|arrival| last_turn(&host.turns, owner, arrival) == Some(turn))
}
