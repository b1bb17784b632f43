//! Why a request waits, and the words for it.

use super::scope::{Scope, Source};
use crate::model::Host;
use crate::model::device::GpuProcess;
use crate::model::ids::Index;
use crate::model::request::{Cap, Request};
use crate::model::ticket::Place;
use crate::model::units::{Fraction, Mib, between, show_duration};
use crate::sys::Uid;
use crate::sys::text::join;
use std::time::Duration;

/// Gives a user's name. Passed in, because looking one up is I/O.
pub type Names = fn(Uid) -> String;

/// What keeps a request off one device.
#[derive(Clone, Debug)]
pub enum Obstacle {
    Hold(String),
    Claimed(Vec<Source>),
    Collected(Place),
    Process(GpuProcess),
    /// This much is in use, though no compute process shows.
    Used(Mib),
    /// Only this much is available.
    Memory(Mib),
    Utilization(Fraction),
    Unsettled,
    NothingToAdopt,
    /// It keeps nobody off, but the device is chosen last.
    Caution(String),
}

#[derive(Clone, Debug)]
pub struct Shortfall {
    pub free: usize,
    pub obstacles: Vec<(Index, Obstacle)>,
    /// Enough devices are free, but this forbids them.
    pub cap: Option<Cap>,
}

impl Obstacle {
    pub fn describe(&self, host: &Host, names: Names) -> String {
        match self {
            Self::Hold(reason) => format!("on hold: {reason}"),
            Self::Claimed(sources) => format!(
                "claimed by {}",
                few(sources.iter().map(|source| holder(source, host, names)))
            ),
            Self::Collected(place) => {
                format!("kept for {}, who is ahead in the queue", names(place.owner))
            }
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
            Self::Unsettled => "settling".into(),
            Self::NothingToAdopt => "none of your processes to adopt".into(),
        }
    }
}

impl Shortfall {
    /// `2 GPUs, 1 free; behind bob (train.py on 0,1 for 2h14m)`
    pub fn describe(&self, host: &Host, request: &Request, names: Names) -> String {
        let mut parts = vec![format!("{}, {} free", wanted(request), self.free)];
        if let Some(cap) = self.cap {
            let limit = if cap.group.is_some() { "--max-gpus" } else { "max_gpus_per_user" };
            return format!("{}; {limit} allows you {} at a time", parts[0], gpus(cap.devices));
        }
        let (mut ahead, mut others) = (Vec::new(), Vec::new());
        for (index, obstacle) in &self.obstacles {
            match obstacle {
                Obstacle::Claimed(sources) => ahead.extend(sources.iter().cloned()),
                Obstacle::Collected(place) => ahead.push(Source::Ticket(*place)),
                other => others.push((*index, other.describe(host, names))),
            }
        }
        if !ahead.is_empty() {
            parts.push(format!(
                "behind {}",
                few(ahead.iter().map(|source| holder(source, host, names)))
            ));
        }
        parts.extend(
            grouped(others)
                .into_iter()
                .take(3)
                .map(|(indices, why)| format!("GPU {indices}: {why}")),
        );
        parts.join("; ")
    }

    /// The tickets ahead that could be served right now.
    pub(crate) fn deferring_to(&self) -> impl Iterator<Item = Place> {
        let sources = self.obstacles.iter().flat_map(|(_, obstacle)| match obstacle {
            Obstacle::Claimed(sources) => &sources[..],
            _ => &[],
        });
        sources.filter_map(Source::ticket)
    }

    pub(crate) fn only_needs_to_settle(&self, request: &Request) -> bool {
        let settling =
            self.obstacles.iter().filter(|(_, obstacle)| matches!(obstacle, Obstacle::Unsettled));
        self.cap.is_none() && self.free + settling.count() >= request.min
    }
}

/// The reason of a request that stands behind identical ones, and so does not probe.
pub fn following(host: &Host, request: &Request, names: Names) -> String {
    let scope = Scope::of(host, request);
    let in_the_way =
        scope.bookings.iter().filter(|booking| request.candidates.contains(&booking.slot.uuid));
    match few(in_the_way.map(|booking| holder(&booking.source, host, names))) {
        holders if holders.is_empty() => {
            format!("{}; behind earlier requests of yours", wanted(request))
        }
        holders => format!("{}; behind earlier requests of yours, and {holders}", wanted(request)),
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

fn holder(source: &Source, host: &Host, names: Names) -> String {
    let id = match source {
        Source::Ticket(place) => return format!("{} (ahead in the queue)", names(place.owner)),
        Source::Claim(id) => id,
    };
    let Some(claim) = host.claim(id) else { return format!("claim {id}") };
    let label = &claim.label;
    let what = label
        .command
        .as_deref()
        .or(label.tag.as_ref().map(|tag| tag.as_str()))
        .or(label.note.as_ref().map(|note| note.as_str()));
    let what: String = what.unwrap_or("a claim").chars().take(40).collect();
    let seconds = |from, to| show_duration(Duration::from_secs(between(from, to).as_secs()));
    let time = match claim.expires() {
        Some(expires) => format!("for {} more", seconds(host.now, expires)),
        None => format!("for {}", seconds(claim.started, host.now)),
    };
    format!("{} ({what} on {} {time})", names(claim.owner), claim.indices())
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

/// Puts the devices that share a reason together: `("0,1", reason)`.
pub(super) fn grouped(reasons: impl IntoIterator<Item = (Index, String)>) -> Vec<(String, String)> {
    let mut groups: Vec<(Vec<Index>, String)> = Vec::new();
    for (index, why) in reasons {
        match groups.iter_mut().find(|(_, known)| *known == why) {
            Some((indices, _)) => indices.push(index),
            None => groups.push((vec![index], why)),
        }
    }
    groups.into_iter().map(|(indices, why)| (join(indices, ","), why)).collect()
}
