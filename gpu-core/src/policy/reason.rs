//! Why a request waits, and the words for it.

use super::nesting::{Occupant, Scope};
use crate::model::text::join;
use crate::model::{
    Cap, Claim, Fraction, GpuProcess, Host, Index, Mib, Request, TicketId, Uid, between,
    show_duration,
};
use crate::sys::clock::show_time;
use jiff::Timestamp;
use std::time::Duration;

/// Gives a user's name. It is passed in, because looking one up is I/O.
pub type Names = fn(Uid) -> String;

/// What keeps a request off one device.
#[derive(Clone, Debug)]
pub enum Obstacle {
    Hold(String),
    Claimed(Vec<Occupant>),
    Kept(TicketId),
    /// The job might still be running when a booking begins.
    Booked {
        owner: Uid,
        from: Timestamp,
    },
    Process(GpuProcess),
    /// This much is in use, though no compute process shows.
    Used(Mib),
    /// Only this much is available.
    Memory(Mib),
    Utilization(Fraction),
    Unsettled,
    /// The waiter was told to start on it, and has said that it could not.
    Declined,
    NothingToAdopt,
    /// It keeps nobody off, but the device is chosen last.
    Caution(String),
}

#[derive(Clone, Debug, Default)]
pub struct Shortfall {
    pub free: usize,
    pub obstacles: Vec<(Index, Obstacle)>,
    /// Enough devices are free, but this forbids them.
    pub cap: Option<Cap>,
}

impl Obstacle {
    /// For a table's row that already says which device it is, and when it will be free.
    pub fn describe_briefly(&self, host: &Host, names: Names) -> String {
        let Self::Claimed(occupants) = self else { return self.describe(host, names) };
        few(occupants.iter().map(|occupant| {
            if let Occupant::Claim(id) = occupant
                && let Some(claim) = host.claim(id)
            {
                return format!("{} ({})", names(claim.owner), what_runs(claim));
            }
            describe_occupant(occupant, host, names)
        }))
    }

    pub fn describe(&self, host: &Host, names: Names) -> String {
        match self {
            Self::Hold(reason) => format!("on hold: {reason}"),
            Self::Claimed(occupants) => format!(
                "claimed by {}",
                few(occupants.iter().map(|occupant| describe_occupant(occupant, host, names)))
            ),
            Self::Kept(ticket) => {
                format!("kept for {}, who is ahead in the queue", names(ticket.owner))
            }
            Self::Booked { owner, from } if *from > host.now => {
                format!("booked by {} in {}", names(*owner), in_seconds(host.now, *from))
            }
            Self::Booked { owner, .. } => format!("booked by {}", names(*owner)),
            Self::Process(process) => match &process.identity {
                Some(who) => format!(
                    "used without a claim by {} ({}, pid {})",
                    names(who.owner),
                    who.name,
                    process.pid
                ),
                None => {
                    format!("used without a claim by pid {}, whose owner is unknown", process.pid)
                }
            },
            Self::Used(used) => format!("{used} in use, by no compute process that can be seen"),
            Self::Memory(available) => format!("only {available} available"),
            Self::Utilization(load) => format!("{load} utilised"),
            Self::Caution(why) => format!("chosen last: {why}"),
            Self::Declined => "of no use to this waiter just now".into(),
            Self::Unsettled => "settling".into(),
            Self::NothingToAdopt => "none of your processes to adopt".into(),
        }
    }
}

impl Shortfall {
    /// For example: `2 GPUs, 1 free; behind bob (train.py on 0,1, running 2h14m, ends 17:30)`
    pub fn describe(&self, host: &Host, request: &Request, names: Names) -> String {
        let mut parts = vec![format!("{}, {} free", wanted(request), self.free)];
        if let Some(cap) = self.cap {
            let limit = if cap.group.is_some() { "--max-gpus" } else { "max_gpus_per_user" };
            return format!("{}; {limit} allows you {} at a time", parts[0], gpus(cap.devices));
        }
        let (mut ahead, mut others) = (Vec::new(), Vec::new());
        if let Some(booking) = request.ancestors.last().and_then(|id| host.booking(id)) {
            if booking.started > host.now {
                let wait = in_seconds(host.now, booking.started);
                return format!("{}; your booking begins in {wait}", wanted(request));
            }
            let earlier = host.claims.iter().filter(|claim| {
                let is_part = claim.id == booking.id || claim.ancestors.contains(&booking.id);
                !is_part && booking.devices.iter().any(|slot| claim.has_device(&slot.uuid))
            });
            ahead.extend(earlier.map(|claim| Occupant::Claim(claim.id.clone())));
        }
        for (index, obstacle) in &self.obstacles {
            match obstacle {
                Obstacle::Claimed(occupants) => ahead.extend(occupants.iter().cloned()),
                Obstacle::Kept(ticket) => ahead.push(Occupant::Ticket(*ticket)),
                other => others.push((*index, other.describe(host, names))),
            }
        }
        if !ahead.is_empty() {
            parts.push(format!(
                "behind {}",
                few(ahead.iter().map(|occupant| describe_occupant(occupant, host, names)))
            ));
        }
        parts.extend(
            grouped(others)
                .into_iter()
                .take(3)
                .map(|(indices, why)| format!("{}: {why}", name_gpus(&indices))),
        );
        parts.join("; ")
    }

    /// For a table that shows the request and the claims elsewhere: `1 free; behind bob, carol`.
    pub fn describe_briefly(&self, host: &Host, request: &Request, names: Names) -> String {
        let mut ahead = Vec::new();
        for (_, obstacle) in &self.obstacles {
            match obstacle {
                Obstacle::Claimed(occupants) => {
                    ahead.extend(occupants.iter().filter_map(|occupant| match occupant {
                        Occupant::Claim(id) => host.claim(id).map(|claim| claim.owner),
                        Occupant::Ticket(ticket) => Some(ticket.owner),
                    }));
                }
                Obstacle::Kept(ticket) => ahead.push(ticket.owner),
                _ => {}
            }
        }
        if ahead.is_empty() || self.cap.is_some() || !request.ancestors.is_empty() {
            return self.describe(host, request, names);
        }
        format!("{} free; behind {}", self.free, few(ahead.into_iter().map(names)))
    }

    pub(crate) fn is_declined(&self) -> bool {
        self.obstacles.iter().any(|(_, obstacle)| matches!(obstacle, Obstacle::Declined))
    }

    pub(crate) fn only_needs_to_settle(&self, request: &Request) -> bool {
        let settling =
            self.obstacles.iter().filter(|(_, obstacle)| matches!(obstacle, Obstacle::Unsettled));
        self.cap.is_none() && self.free + settling.count() >= request.min
    }
}

/// The reason of a request that stands behind like requests of its owner.
pub fn following(host: &Host, request: &Request, names: Names) -> String {
    let scope = Scope::of(host, request);
    let in_the_way = scope
        .allocations
        .iter()
        .filter(|allocation| request.candidates.contains(&allocation.slot.uuid));
    match few(in_the_way.map(|allocation| describe_occupant(&allocation.occupant, host, names))) {
        others if others.is_empty() => {
            format!("{}; behind earlier requests of yours", wanted(request))
        }
        others => format!("{}; behind earlier requests of yours, and {others}", wanted(request)),
    }
}

pub fn wanted(request: &Request) -> String {
    match request.terms.mem {
        Some(size) => format!("{size} on {}", gpus(request.min)),
        None => gpus(request.min),
    }
}

pub(super) fn gpus(count: usize) -> String {
    format!("{count} GPU{}", if count == 1 { "" } else { "s" })
}

/// Gives `GPU 0` or `GPUs 0,1`.
pub(super) fn name_gpus(indices: &[Index]) -> String {
    format!("GPU{} {}", if indices.len() == 1 { "" } else { "s" }, join(indices, ","))
}

impl Claim {
    /// Gives `GPU 0` or `GPUs 0,1`.
    pub fn name_gpus(&self) -> String {
        name_gpus(&self.devices.iter().map(|slot| slot.index).collect::<Vec<_>>())
    }
}

fn describe_occupant(occupant: &Occupant, host: &Host, names: Names) -> String {
    let id = match occupant {
        Occupant::Ticket(ticket) => return format!("{} (ahead in the queue)", names(ticket.owner)),
        Occupant::Claim(id) => id,
    };
    let Some(claim) = host.claim(id) else { return format!("claim {id}") };
    let (what, running) = (what_runs(claim), elapsed(claim.started, host.now));
    let ends = claim.end().map(|end| format!(", ends {}", show_time(end))).unwrap_or_default();
    format!("{} ({what} on {}, running {running}{ends})", names(claim.owner), claim.indices())
}

fn what_runs(claim: &Claim) -> String {
    claim.label.shortest().chars().take(40).collect()
}

/// Seconds matter only in the first minute.
fn elapsed(from: Timestamp, to: Timestamp) -> String {
    let seconds = between(from, to).as_secs();
    show_duration(Duration::from_secs(if seconds < 60 { seconds } else { seconds / 60 * 60 }))
}

pub(super) fn in_seconds(from: Timestamp, to: Timestamp) -> String {
    show_duration(Duration::from_secs(between(from, to).as_secs()))
}

/// The first three distinct items, and a count of the rest.
fn few(items: impl Iterator<Item = String>) -> String {
    let mut distinct = Vec::new();
    for item in items {
        if !distinct.contains(&item) {
            distinct.push(item);
        }
    }
    match distinct.len().saturating_sub(3) {
        0 => distinct.join(", "),
        more => format!("{} and {more} more", distinct[..3].join(", ")),
    }
}

/// Puts the devices that share a reason together.
pub(super) fn grouped<Why: PartialEq>(
    reasons: impl IntoIterator<Item = (Index, Why)>,
) -> Vec<(Vec<Index>, Why)> {
    let mut groups: Vec<(Vec<Index>, Why)> = Vec::new();
    for (index, why) in reasons {
        match groups.iter_mut().find(|(_, known)| *known == why) {
            Some((indices, _)) => indices.push(index),
            None => groups.push((vec![index], why)),
        }
    }
    groups
}
