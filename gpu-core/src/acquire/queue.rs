//! A request's life in the queue: following its chain, leading it, and leaving.

use super::attempt::Blocked;
use super::{Ask, Purpose};
use crate::cli::progress::Progress;
use crate::ledger::ticket::OwnTicket;
use crate::ledger::watch::Watch;
use crate::model::Host;
use crate::model::claim::{Claim, Label, VERSION};
use crate::model::ids::Fingerprint;
use crate::model::request::Request;
use crate::model::ticket::{Place, Plea};
use crate::model::units::between;
use crate::policy::reason::{Obstacle, following};
use crate::policy::scope::Source;
use crate::site::Site;
use crate::sys::wait::Deadline;
use crate::sys::{Pid, user};
use anyhow::Result;
use jiff::Timestamp;
use std::time::Duration;

/// Time enough for the next in a chain to wake and take the lead.
const SUCCESSION: Duration = Duration::from_millis(250);
/// A reason may quote what a user typed, and must leave the ticket small enough to be read.
const LONGEST_REASON: usize = 512;

pub(super) struct Queue {
    place: Place,
    /// `None` for a request that takes no ticket.
    label: Option<Label>,
    ticket: Option<OwnTicket>,
    watch: Option<Watch>,
}

impl Queue {
    pub fn new(site: &Site, ask: &Ask, purpose: Option<&Purpose>) -> Result<Self> {
        let identity = (&ask.selection, &ask.gates, ask.settle, site.config.path.to_string_lossy());
        let place = Place {
            arrival: Timestamp::from_microsecond(Timestamp::now().as_microsecond())?,
            owner: ask.selection.terms.owner,
            chain: Fingerprint::of(&serde_json::to_vec(&identity)?),
            nonce: fastrand::u32(..),
        };
        let mut queue = Self {
            place,
            label: purpose.map(|purpose| purpose.label.clone()),
            ticket: None,
            watch: None,
        };
        // An identical request that waits has shown that ours can be met, and must wait too.
        if queue.label.is_some()
            && let Some(leader) = site.ledger.leader(place)?
        {
            let plea = queue.plea(leader.plea.request, leader.plea.kept_out);
            queue.ticket = site.ledger.enqueue(place, plea).ok();
        }
        Ok(queue)
    }

    pub fn place(&self) -> Option<Place> {
        self.ticket.as_ref().map(|ticket| ticket.place)
    }

    pub fn waited(&self) -> Duration {
        between(self.place.arrival, Timestamp::now())
    }

    fn plea(&self, request: Request, kept_out: Option<String>) -> Plea {
        Plea {
            version: VERSION,
            request,
            kept_out: kept_out.map(|why| why.chars().take(LONGEST_REASON).collect()),
            pid: Pid::this(),
            label: self.label.clone().unwrap_or_default(),
        }
    }

    /// Sleeps, calling no NVML, until we lead the chain or `settled` finds the answer among the
    /// claims. Returns the reason for the wait if `give_up` comes first.
    pub fn follow(
        &mut self,
        site: &mut Site,
        give_up: Deadline,
        progress: &mut Progress,
        settled: impl Fn(&[Claim]) -> bool,
    ) -> Result<Option<String>> {
        let Some(ticket) = self.ticket.as_mut().filter(|ticket| !ticket.leads()) else {
            return Ok(None);
        };
        'chain: while let Some(ahead) = ticket.ahead()? {
            site.probe.stop();
            let mut leaderless = false;
            loop {
                let now = Timestamp::now();
                let seen = site.ledger.snapshot(now)?;
                let leader = seen.tickets.iter().find(|other| {
                    other.fresh
                        && other.place.same_chain(&ticket.place)
                        && other.place < ticket.place
                });
                if settled(&seen.claims) || (leaderless && leader.is_none()) {
                    break 'chain;
                }
                leaderless = leader.is_none();
                let kept_out = leader.and_then(|leader| leader.plea.kept_out.clone());
                let host = Host { now, claims: seen.claims, ..Host::default() };
                let reason = || {
                    kept_out
                        .clone()
                        .unwrap_or_else(|| following(&host, &ticket.plea.request, user::name))
                };
                if give_up.passed() {
                    return Ok(Some(reason()));
                }
                progress.show(reason);
                // Further back there is less hurry, and there are more of us.
                let nap = match leaderless {
                    true => SUCCESSION + SUCCESSION * ahead.count as u32 / 16,
                    false => Duration::from_secs(ahead.count.min(60) as u64),
                };
                if watch(&mut self.watch)?.follow(
                    ahead.place,
                    &ahead.file,
                    Deadline::after(nap).min(give_up),
                )? {
                    continue 'chain;
                }
            }
        }
        ticket.lead().map(|()| None)
    }

    /// Takes a ticket or brings ours up to date. True if we lead, and may go to sleep.
    pub fn join(&mut self, site: &Site, host: &Host, blocked: &Blocked) -> Result<bool> {
        let known = self.ticket.as_ref().map(|ticket| &ticket.plea.request);
        let Some(request) = blocked.request.as_ref().or(known).filter(|_| self.label.is_some())
        else {
            return Ok(true);
        };
        let plea =
            self.plea(request.clone(), blocked.shortfall.is_none().then(|| blocked.reason.clone()));
        self.ticket.take_if(|ticket| ticket.has_vanished());
        let Some(ticket) = &mut self.ticket else {
            if site.ledger.leader(self.place)?.is_none() {
                site.ledger.sweep_followers();
            }
            self.ticket = Some(site.ledger.enqueue(self.place, plea)?);
            return Ok(false);
        };
        // An earlier request of our chain has arrived late, or has been continued.
        if host.tickets.iter().any(|other| {
            other.fresh && other.place.same_chain(&self.place) && other.place < self.place
        }) {
            ticket.step_back();
            return Ok(false);
        }
        ticket.update(plea).map(|()| true)
    }

    /// Sleeps until a claim or ticket that stands in our way ends.
    pub fn sleep(
        &mut self,
        site: &Site,
        host: &Host,
        blocked: &Blocked,
        until: Deadline,
    ) -> Result<()> {
        let relevant = |claim: &&Claim| {
            let wanted = |request: &Request| {
                claim.devices.iter().any(|slot| request.candidates.contains(&slot.uuid))
            };
            claim.owner == self.place.owner || blocked.request.as_ref().is_some_and(wanted)
        };
        let claims: Vec<&Claim> = host.claims.iter().filter(relevant).collect();
        let mut tickets = Vec::new();
        for (_, obstacle) in blocked.shortfall.iter().flat_map(|shortfall| &shortfall.obstacles) {
            match obstacle {
                Obstacle::Collected(place) => tickets.push(*place),
                Obstacle::Claimed(sources) => {
                    tickets.extend(sources.iter().filter_map(Source::ticket))
                }
                _ => {}
            }
        }
        watch(&mut self.watch)?.sleep(&site.ledger, &claims, &tickets, until)
    }

    pub fn served(self) {
        if let Some(ticket) = self.ticket {
            ticket.served(Timestamp::now());
        }
    }
}

fn watch(watch: &mut Option<Watch>) -> Result<&mut Watch> {
    match watch {
        Some(watch) => Ok(watch),
        none => Ok(none.insert(Watch::new()?)),
    }
}
