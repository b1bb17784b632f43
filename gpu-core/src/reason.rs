//! The words for why a request waits. They are no part of the policy, since they need users' names
//! and the time of day.

use crate::model::text::{count_gpus, join, name_gpus};
use crate::model::{Claim, GpuProcess, Host, Origin, Request, between, show_duration};
use crate::policy::due::{Cause, Due};
use crate::policy::obstacle::{Obstacle, Occupant, Shortfall, grouped};
use crate::policy::scope::{Scope, live_parent};
use crate::sys::clock::show_time;
use crate::sys::user;
use jiff::Timestamp;
use std::collections::BTreeSet;
use std::time::Duration;

pub fn of_obstacle(obstacle: &Obstacle, host: &Host) -> String {
    match obstacle {
        Obstacle::Hold(reason) => format!("on hold: {reason}"),
        Obstacle::Claimed(occupants) => format!("claimed by {}", describe_all(occupants, host)),
        Obstacle::Kept(ticket) => {
            format!("kept for {}, who is ahead in the queue", user::name(ticket.owner))
        }
        Obstacle::Due(Due { cause: Cause::Booking { owner, from }, .. }) if *from > host.now => {
            format!("booked by {} in {}", user::name(*owner), in_seconds(host.now, *from))
        }
        Obstacle::Due(Due { cause: Cause::Booking { owner, .. }, .. }) => {
            format!("booked by {}", user::name(*owner))
        }
        Obstacle::Due(due) => of_due(*due),
        Obstacle::Process(process) => used_by(process),
        Obstacle::Used(used, Some(process)) => {
            format!("{}, and {used} is more than --max-used", used_by(process))
        }
        Obstacle::Used(used, None) => format!(
            "{used} in use, by no compute process that can be seen, which is more than --max-used"
        ),
        Obstacle::Memory(available) => format!("only {available} available"),
        Obstacle::Utilization(load) => format!("{load} utilised"),
        Obstacle::Caution(why) => format!("chosen last: {why}"),
        Obstacle::Declined => "of no use to this waiter just now".into(),
        Obstacle::Unsettled => "settling".into(),
        Obstacle::NothingToAdopt => "none of your processes to adopt".into(),
    }
}

/// Why a claim must have gone by then.
pub fn of_due(due: Due) -> String {
    match due.cause {
        Cause::Booking { owner, from } => {
            format!("{} has a booking from {}", user::name(owner), show_time(from))
        }
        Cause::Cap => {
            format!("your booking from {} needs your max_gpus_per_user", show_time(due.at))
        }
        Cause::Loan => format!("the claim around it is only lent until {}", show_time(due.at)),
        Cause::DefaultTimeout => {
            "this host's default_timeout counts from the end of the claim around it".into()
        }
    }
}

/// What to tell the owner of a claim that starts with a limit which they did not ask for. The
/// `default_timeout` is no news.
pub(crate) fn of_new_cut(claim: &Claim, due: Due) -> Option<String> {
    let (why, limit) = (of_due(due), show_time(due.limit(claim.timing.grace)));
    let gpus = claim.name_gpus();
    match (due.cause, claim.origin) {
        (Cause::DefaultTimeout, _) => None,
        (Cause::Loan, Origin::Exec) => Some(format!("the job's limit is {limit}, since {why}")),
        (_, Origin::Exec) => Some(format!(
            "the job's limit on {gpus} is {limit}, since {why}; it lifts if that goes{}",
            if claim.ancestors.is_empty() { ", and -t 0 would wait instead" } else { "" }
        )),
        _ => Some(format!("you have {gpus} until {limit} at most, since {why}")),
    }
}

fn used_by(process: &GpuProcess) -> String {
    let pid = process.pid;
    match &process.identity {
        Some(who) => {
            format!("used without a claim by {} ({}, pid {pid})", user::name(who.owner), who.name)
        }
        None => format!("used without a claim by pid {pid}, whose owner is unknown"),
    }
}

/// For a table's row that already says which device it is, and when it will be free.
pub fn of_obstacle_briefly(obstacle: &Obstacle, host: &Host) -> String {
    let Obstacle::Claimed(occupants) = obstacle else { return of_obstacle(obstacle, host) };
    few(occupants.iter().map(|occupant| match claim_of(occupant, host) {
        Some(claim) => {
            format!("{} ({}{})", user::name(claim.owner), what_runs(claim), yields(claim))
        }
        None => describe(occupant, host),
    }))
}

/// For example: `2 GPUs, 1 free; behind bob (train.py on 0,1, running 2h14m, ends 17:30)`
pub fn of_shortfall(shortfall: &Shortfall, host: &Host, request: &Request) -> String {
    let mut parts = vec![format!("{}, {}", wanted(request), free(shortfall, host, request))];
    if let Some(cap) = shortfall.cap {
        let limit = if cap.group.is_some() { "--max-gpus" } else { "max_gpus_per_user" };
        return format!("{}; {limit} allows you {} at a time", parts[0], count_gpus(cap.devices));
    }
    let mut ahead = Vec::new();
    if let Some(booking) = request.ancestors.last().and_then(|id| host.booking(id)) {
        if booking.started > host.now {
            let wait = in_seconds(host.now, booking.started);
            return format!("{}; your booking begins in {wait}", wanted(request));
        }
        for claim in &host.claims {
            let is_part = claim.id == booking.id || claim.ancestors.contains(&booking.id);
            if !is_part && booking.devices.iter().any(|slot| claim.has_device(&slot.uuid)) {
                ahead.push(Occupant::Claim(claim.id.clone()));
            }
        }
    }
    let mut others = Vec::new();
    for (index, obstacle) in &shortfall.obstacles {
        match occupants_of(obstacle) {
            Some(occupants) => ahead.extend(occupants),
            None => others.push((*index, of_obstacle(obstacle, host))),
        }
    }
    if !ahead.is_empty() {
        parts.push(format!("behind {}", describe_all(&ahead, host)));
    }
    for (indices, why) in grouped(others).into_iter().take(3) {
        parts.push(format!("{}: {why}", name_gpus(&indices)));
    }
    join(parts, "; ")
}

/// For a table that shows the request and the claims elsewhere: `1 free; behind bob, carol`.
pub fn of_shortfall_briefly(shortfall: &Shortfall, host: &Host, request: &Request) -> String {
    let occupants = shortfall.obstacles.iter().filter_map(|(_, it)| occupants_of(it)).flatten();
    let owners = occupants.filter_map(|occupant| match occupant {
        Occupant::Claim(id) => host.claim(&id).map(|claim| claim.owner),
        Occupant::Ticket(ticket) => Some(ticket.owner),
    });
    let ahead = few(owners.map(user::name));
    if ahead.is_empty() || shortfall.cap.is_some() || !request.ancestors.is_empty() {
        return of_shortfall(shortfall, host, request);
    }
    format!("{}; behind {ahead}", free(shortfall, host, request))
}

/// Such as `0 free, 2 booked`, so that it does not seem to deny the idle GPUs that anybody can see.
fn free(shortfall: &Shortfall, host: &Host, request: &Request) -> String {
    let mut words = format!("{} free", shortfall.free);
    if let Some(parent) = live_parent(host, request.terms.owner, &request.ancestors) {
        words += &format!(" inside claim {}", parent.id);
    }
    let (mut kept, mut booked) = (0, 0);
    for (_, obstacle) in &shortfall.obstacles {
        kept += usize::from(matches!(obstacle, Obstacle::Kept(_)));
        booked += usize::from(matches!(obstacle, Obstacle::Due(_)));
    }
    for (count, what) in [(kept, "kept"), (booked, "booked")] {
        if count > 0 {
            words += &format!(", {count} {what}");
        }
    }
    words
}

/// The reason of a request that stands behind like requests of its owner.
pub fn following(host: &Host, request: &Request) -> String {
    let scope = Scope::of(host, request);
    let in_the_way =
        scope.allocations.iter().filter(|it| request.candidates.contains(&it.slot.uuid));
    let others = describe_all(in_the_way.map(|allocation| &allocation.occupant), host);
    let and = if others.is_empty() { "" } else { ", and " };
    format!("{}; behind earlier requests of yours{and}{others}", wanted(request))
}

pub(crate) fn wanted(request: &Request) -> String {
    match request.terms.mem {
        Some(size) => format!("{size} on {}", count_gpus(request.min)),
        None => count_gpus(request.min),
    }
}

/// Whom a request stands behind, if that is what the obstacle is.
fn occupants_of(obstacle: &Obstacle) -> Option<Vec<Occupant>> {
    match obstacle {
        Obstacle::Claimed(occupants) => Some(occupants.clone()),
        Obstacle::Kept(ticket) => Some(vec![Occupant::Ticket(*ticket)]),
        _ => None,
    }
}

fn claim_of<'a>(occupant: &Occupant, host: &'a Host) -> Option<&'a Claim> {
    if let Occupant::Claim(id) = occupant { host.claim(id) } else { None }
}

fn describe_all<'a>(occupants: impl IntoIterator<Item = &'a Occupant>, host: &Host) -> String {
    few(occupants.into_iter().map(|occupant| describe(occupant, host)))
}

fn describe(occupant: &Occupant, host: &Host) -> String {
    let id = match occupant {
        Occupant::Ticket(ticket) => {
            return format!("{} (ahead in the queue)", user::name(ticket.owner));
        }
        Occupant::Claim(id) => id,
    };
    let Some(claim) = host.claim(id) else { return format!("claim {id}") };
    let (what, running) = (what_runs(claim), elapsed(claim.started, host.now));
    let ends = claim.end().map(|end| format!(", ends {}", show_time(end))).unwrap_or_default();
    format!(
        "{} ({what} on {}, running {running}{ends}{})",
        user::name(claim.owner),
        claim.indices(),
        yields(claim)
    )
}

fn yields(claim: &Claim) -> &'static str {
    if claim.timing.preemptible { ", yields" } else { "" }
}

fn what_runs(claim: &Claim) -> String {
    claim.label.shortest().chars().take(40).collect()
}

/// Seconds matter only in the first minute.
fn elapsed(from: Timestamp, to: Timestamp) -> String {
    let seconds = between(from, to).as_secs();
    show_duration(Duration::from_secs(if seconds < 60 { seconds } else { seconds / 60 * 60 }))
}

fn in_seconds(from: Timestamp, to: Timestamp) -> String {
    show_duration(Duration::from_secs(between(from, to).as_secs()))
}

/// The first three distinct items, and a count of the rest.
fn few(items: impl Iterator<Item = String>) -> String {
    let mut seen = BTreeSet::new();
    let distinct: Vec<String> = items.filter(|item| seen.insert(item.clone())).collect();
    match distinct.len().saturating_sub(3) {
        0 => distinct.join(", "),
        more => format!("{} and {more} more", distinct[..3].join(", ")),
    }
}
