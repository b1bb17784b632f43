//! The one loop: probe, decide, then publish and verify, or sleep.

mod attempt;
mod claim;
mod observed;
mod queue;

use crate::cli::progress::Progress;
use crate::ledger::entry::Held;
use crate::ledger::folder::DiskFull;
use crate::model::Host;
use crate::model::claim::{Claim, Label, Origin, Slot};
use crate::model::request::{Request, Selection};
use crate::policy::{Grant, every_fit};
use crate::site::Site;
use crate::sys::process::ProcessId;
use crate::sys::wait::Deadline;
use anyhow::Result;
use attempt::{Attempt, Blocked, Seeker};
use queue::Queue;
use std::time::Duration;

/// Which devices, on what conditions, and how long to wait for them.
#[derive(Clone, Debug)]
pub struct Ask {
    pub selection: Selection,
    pub gates: Vec<String>,
    pub settle: Option<Duration>,
    /// `None` waits without limit. A try that has begun is finished.
    pub wait: Option<Duration>,
    /// Unlike `wait`, this also cuts short a slow probe or gate.
    pub deadline: Deadline,
    pub quiet: bool,
}

/// What to write into the claim.
#[derive(Clone, Debug)]
pub struct Purpose {
    pub origin: Origin,
    /// `None` makes a lock claim.
    pub lease: Option<Duration>,
    pub label: Label,
    pub process: Option<ProcessId>,
    pub startup_time: Duration,
}

pub enum Outcome<T> {
    /// With the host as it was seen for the decision.
    Obtained(T, Box<Host>),
    /// Not within the time allowed, for this reason.
    Refused(String),
}

pub struct Available {
    /// What a claim would get.
    pub chosen: Vec<Slot>,
    /// What it could choose from.
    pub all: Vec<Slot>,
}

pub enum Taken {
    New(Held),
    /// The same tagged request had already been granted.
    Existing(Claim),
}

/// Waits until the request could be granted, without queueing or claiming.
pub fn look(site: &mut Site, ask: &Ask) -> Result<Outcome<Available>> {
    let list = |_: &mut Site, host: &Host, request: &Request, grant: Grant, _| {
        Ok(Some(Available { chosen: grant.slots, all: every_fit(host, request) }))
    };
    seek(site, ask, None, list, |_| Ok(None))
}

/// Waits in the queue, and claims.
pub fn acquire(site: &mut Site, ask: &Ask, purpose: &Purpose) -> Result<Outcome<Taken>> {
    let take = |site: &mut Site, host: &Host, request: &Request, grant, waited| {
        Ok(claim::take(
            site,
            host,
            request,
            claim::draft(ask, purpose, request, grant, waited),
            purpose.lease,
        )?
        .map(Taken::New))
    };
    seek(site, ask, Some(purpose), take, |claims| {
        Ok(claim::repeated(ask, purpose, claims)?.map(Taken::Existing))
    })
}

/// `take` returns `None` when it loses a race. `existing` may find the answer among the claims.
fn seek<T>(
    site: &mut Site,
    ask: &Ask,
    purpose: Option<&Purpose>,
    mut take: impl FnMut(&mut Site, &Host, &Request, Grant, Duration) -> Result<Option<T>>,
    existing: impl Fn(&[Claim]) -> Result<Option<T>>,
) -> Result<Outcome<T>> {
    let give_up = Deadline::after(ask.wait).min(ask.deadline);
    let mut progress = Progress::new(ask.quiet);
    let mut seeker = Seeker::new(ask, purpose.is_some());
    let mut queue = Queue::new(site, ask, purpose.filter(|_| !give_up.passed()))?;
    let mut lost_races = 0;
    loop {
        let settled = |claims: &[Claim]| !matches!(existing(claims), Ok(None));
        if let Some(reason) = queue.follow(site, give_up, &mut progress, settled)? {
            return Ok(Outcome::Refused(reason));
        }
        let Attempt { host, verdict } = seeker.attempt(site, queue.place())?;
        if let Some(found) = existing(&host.claims)? {
            return Ok(Outcome::Obtained(found, Box::new(host)));
        }
        let blocked: Blocked = match verdict {
            Ok((request, grant)) => {
                let caution = |slot: &Slot| {
                    let why = host.gpus.caution(&slot.uuid).filter(|_| purpose.is_some())?;
                    Some(format!("GPU {} may fail: {why}", slot.index))
                };
                let cautions: Vec<String> = grant.slots.iter().filter_map(caution).collect();
                let taken = match take(site, &host, &request, grant, queue.waited()) {
                    Err(error) if error.is::<DiskFull>() && !give_up.passed() => {
                        wait_for_space(&error, &mut progress, give_up);
                        continue;
                    }
                    taken => taken?,
                };
                if let Some(taken) = taken {
                    queue.served();
                    cautions.into_iter().for_each(crate::cli::warn);
                    return Ok(Outcome::Obtained(taken, Box::new(host)));
                }
                if ask.deadline.passed() {
                    return Ok(Outcome::Refused("other requests kept winning the race".into()));
                }
                pause_after_race(&mut lost_races);
                continue;
            }
            Err(blocked) => blocked,
        };
        let settling = blocked.is_settling() && seeker.may_still_settle() && !ask.deadline.passed();
        if blocked.hopeless || (give_up.passed() && !settling) {
            // A claim that is not yet verified may be withdrawn, which must not use up our one try.
            if !blocked.hopeless
                && lost_races < 16
                && host.claims.iter().any(|claim| claim.tentative)
            {
                pause_after_race(&mut lost_races);
                continue;
            }
            return Ok(Outcome::Refused(blocked.reason));
        }
        lost_races = 0;
        let leads = match queue.join(site, &host, &blocked) {
            Err(error) if error.is::<DiskFull>() => {
                wait_for_space(&error, &mut progress, give_up);
                continue;
            }
            leads => leads?,
        };
        if leads {
            progress.show(|| blocked.reason.clone());
            let until = seeker.next_look(&host, &blocked).min(if settling {
                ask.deadline
            } else {
                give_up
            });
            queue.sleep(site, &host, &blocked, until)?;
        }
    }
}

fn wait_for_space(error: &anyhow::Error, progress: &mut Progress, give_up: Deadline) {
    progress.show(|| format!("space: {error}"));
    let until = Deadline::after(Duration::from_millis(500)).min(give_up);
    std::thread::sleep(until.left().unwrap_or_default());
}

/// Random, so that two claimants who withdrew together do not come back together.
fn pause_after_race(lost_races: &mut u32) {
    *lost_races += 1;
    std::thread::sleep(Duration::from_micros(fastrand::u64(..250 << (*lost_races).min(7))));
}
