//! Removing the files that nobody needs. Each user removes their own, and root anybody's.

use super::evidence::is_evidence;
use super::tickets::{self, queue_in};
use super::{ABANDONED, Found, Ledger, Listing, bell, claims, may_remove, post};
use crate::model::{Claim, Host, TicketId};
use crate::policy::order::last_turn;
use jiff::Timestamp;

impl Ledger {
    /// Sweeps what the survey of `host` found, and returns the dead claims that this call removed.
    pub(crate) fn sweep<'a>(&self, host: &'a Host, listing: &mut Listing) -> Vec<&'a Claim> {
        let stale_files = std::mem::take(&mut listing.stale_files);
        for name in &stale_files {
            self.remove(name);
        }
        if stale_files.iter().any(|name| tickets::id_in(name).is_some()) {
            self.sweep_after_killed_waiters();
        }
        self.sweep_turns(host, &listing.tickets);
        let is_unneeded = |claim: &&Claim| may_remove(claim.owner) && !is_evidence(host, claim);
        let unneeded = host.ended.iter().filter(is_unneeded);
        unneeded.filter(|claim| self.remove_claim(claim)).collect()
    }

    fn remove_claim(&self, claim: &Claim) -> bool {
        let name = claims::name_of(&claim.id);
        if claim.timing.is_booking {
            self.folders_of_copies().iter().for_each(|folder| _ = folder.remove(&name));
        }
        if claim.timing.preemptible {
            let homes = self.location.existing().unwrap_or_default();
            let bell = bell::name_of_claims(&claim.id);
            homes.iter().filter_map(queue_in).for_each(|queue| _ = queue.remove(&bell));
        }
        self.remove(&name)
    }

    /// Whether this call was the one that removed it.
    fn remove(&self, name: &str) -> bool {
        self.location.existing().unwrap_or_default().iter().any(|folder| folder.remove(name))
    }

    pub(super) fn is_live(&self, id: TicketId) -> bool {
        let folders = self.location.existing().unwrap_or_default();
        matches!(tickets::read(&folders, id), Ok(Found::Live(_)))
    }

    /// Removes killed waiters' bells and posts, and the first release's dead tickets in `queue`.
    fn sweep_after_killed_waiters(&self) {
        for home in self.location.existing().unwrap_or_default() {
            let is_gone =
                |id: TicketId| may_remove(id.owner) && home.stat(&tickets::name_of(id)).is_none();
            for name in home.names().unwrap_or_default() {
                if post::parse(&name).is_some_and(|(_, id)| is_gone(id)) {
                    home.remove(&name);
                }
            }
            let Some(queue) = queue_in(&home) else { continue };
            for name in queue.names().unwrap_or_default() {
                let is_dead = |id| {
                    matches!(tickets::read(std::slice::from_ref(&queue), id), Ok(Found::Dead(_)))
                };
                if bell::id_in(&name).is_some_and(is_gone)
                    || tickets::id_in(&name).is_some_and(is_dead)
                {
                    queue.remove(&name);
                }
            }
        }
    }

    /// Removes the records of grants to a user that no longer affect any ticket's turn.
    fn sweep_turns(&self, host: &Host, waiting: &[TicketId]) {
        for turn in host.turns.iter().filter(|turn| may_remove(turn.served.owner)) {
            let owner = turn.served.owner;
            let own = || waiting.iter().filter(|id| id.owner == owner).map(|id| id.arrival);
            // A request that is about to take its ticket, or one in `queue`, would need the latest.
            let unseen = own().next().is_some() || host.now.duration_since(turn.at) < ABANDONED;
            let later = own().filter(|arrival| *arrival > turn.served.arrival).min();
            let mut arrivals = later.into_iter().chain(unseen.then_some(Timestamp::MAX));
            if !arrivals.any(|arrival| last_turn(&host.turns, owner, arrival) == Some(turn)) {
                self.remove(&tickets::name_of_turn(turn));
            }
        }
    }
}
