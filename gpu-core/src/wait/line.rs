//! A waiter's place in line and its expected start, in words that fit on one line.

use super::WaitEvent;
use super::waiter::{Waiter, WarningTopic};
use crate::model::{Claim, Host, Origin, Ticket, show_duration};
use crate::policy::advice::{own_claim_with_room, to_start_now};
use crate::policy::due::{Cause, Due};
use crate::policy::forecast::forecast;
use crate::policy::obstacle::{Obstacle, Occupant, Shortfall};
use crate::policy::schedule::{Action, schedule};
use crate::policy::scope::live_parent;
use crate::sys::clock::show_time;
use crate::sys::user;
use jiff::Timestamp;

/// Each waiter would read every ticket and plan for all of them, which a longer queue cannot afford.
/// `gpu-ls queue` still has the figures then.
const LONGEST_QUEUE: usize = 100;
/// With the tool's name before it, the line fits 80 columns.
const WIDTH: usize = 68;

/// Tells the listener why the request waits, and whatever else it should know.
pub(super) fn tell_of_the_wait(waiter: &mut Waiter, host: &Host) {
    let mut advice = None;
    if waiter.listener.wants_place()
        && let Some(host) = with_the_queue(waiter, host)
    {
        let own = &waiter.entry.ticket;
        let start = forecast(&host, waiter.site.config.max_used).starts_by(own);
        if let Some(place) = place(&host, own, start) {
            waiter.listener.hear(WaitEvent::Place(place));
        }
        if !waiter.warned_of.contains(&WarningTopic::Advice) {
            let is_a_job = waiter.claim.is_some_and(|claim| claim.origin == Origin::Exec);
            advice = advise(&host, own, is_a_job);
        }
    }
    waiter.listener.hear(WaitEvent::Waiting(waiter.reason.clone()));
    if let Some(advice) = advice {
        waiter.warn_once(WarningTopic::Advice, advice);
    }
    // The reason is shown only once a minute, and somebody has to act on this one.
    if let Some(error) = waiter.entry.full_disk.take() {
        waiter.warn_once(WarningTopic::FullDisk, error.to_string());
    }
}

/// The host with every ticket, unless the waiter has no place in line or the line is too long.
fn with_the_queue(waiter: &mut Waiter, host: &Host) -> Option<Host> {
    let site = &mut *waiter.site;
    let own = &waiter.entry.ticket;
    let is_queued = waiter.entry.pipe.is_some() && own.body.kept_out.is_none();
    if !is_queued || site.listing.tickets.len() > LONGEST_QUEUE {
        return None;
    }
    let mut tickets = site.ledger.read_tickets(&mut site.listing).ok()?;
    tickets.retain(|other| other.id != own.id && site.ledger.would_answer(other.id));
    tickets.push(own.clone());
    Some(Host { tickets, ..host.clone() })
}

/// Such as `2nd in line, starts by 19:26; behind bob (train.py, ends 19:26)`.
/// `None` if the request waits for something other than claims and other requests.
fn place(host: &Host, own: &Ticket, start: Option<Timestamp>) -> Option<String> {
    let parent = |ticket: &Ticket| {
        live_parent(host, ticket.id().owner, &ticket.request().ancestors).map(|claim| &claim.id)
    };
    let schedule = schedule(host);
    let rows = schedule.rows().iter().filter(|row| !matches!(row.action, Action::Out));
    let mut rows = rows.filter(|row| parent(row.ticket) == parent(own)).zip(1..);
    let (row, position) = rows.find(|(row, _)| row.ticket.id() == own.id())?;
    let behind = match &row.action {
        Action::Yield(_) => "a pre-emptible job is yielding".into(),
        _ => obstacle(host, own, &schedule.shortfall(row)?, start)?,
    };
    let start = start.map(|start| format!(", starts by {}", show_time(start))).unwrap_or_default();
    let line = format!("{} in line{start}; {behind}", ordinal(position));
    Some(console::truncate_str(&line, WIDTH, "…").into_owned())
}

/// The one thing in the way that matters most: the claim whose end would let the request start.
fn obstacle(
    host: &Host,
    own: &Ticket,
    shortfall: &Shortfall,
    start: Option<Timestamp>,
) -> Option<String> {
    let request = own.request();
    let mut parents = host.bookings.iter().filter(|it| request.ancestors.last() == Some(&it.id));
    if let Some(booking) = parents.find(|booking| booking.started > host.now) {
        return Some(format!("your booking begins {}", show_time(booking.started)));
    }
    let end = |claim: &Claim| claim.expected_end(host.now).unwrap_or(Timestamp::MAX);
    let (mut claims, mut other) = (Vec::new(), None);
    for (_, obstacle) in &shortfall.obstacles {
        match obstacle {
            Obstacle::Claimed(occupants) => {
                let found = occupants.iter().filter_map(|occupant| match occupant {
                    Occupant::Claim(id) => host.claim(id),
                    Occupant::Ticket(_) => None,
                });
                claims.extend(found.min_by_key(|claim| end(claim)));
            }
            Obstacle::Kept(ticket) => other = Some(format!("behind {}", user::name(ticket.owner))),
            Obstacle::Due(Due { cause: Cause::Booking { owner, from }, .. }) => {
                other =
                    Some(format!("{} has booked from {}", user::name(*owner), show_time(*from)));
            }
            _ => {}
        }
    }
    claims.sort_by_key(|claim| end(claim));
    let missing = request.min.saturating_sub(shortfall.free).max(1);
    let Some(claim) = claims.get(missing - 1).or(claims.last()).filter(|_| shortfall.cap.is_none())
    else {
        return other;
    };
    // A request that will start before that claim ends is not waiting for it. Nor is one that a
    // booking will go on keeping out.
    let is_booked = shortfall.obstacles.iter().any(|(_, it)| matches!(it, Obstacle::Due(_)));
    let waits_for_other = |start| start < end(claim) || (is_booked && start > end(claim));
    if other.is_some() && start.is_some_and(waits_for_other) {
        return other;
    }
    let what = console::truncate_str(claim.label.shortest(), 16, "…");
    let ends = claim
        .expected_end(host.now)
        .map_or("no limit".into(), |end| format!("ends {}", show_time(end)));
    Some(format!("behind {} ({what}, {ends})", user::name(claim.owner)))
}

fn advise(host: &Host, own: &Ticket, is_a_job: bool) -> Option<String> {
    if let Some(claim) = own_claim_with_room(host, own) {
        return Some(format!(
            "you hold {} already; to run there now, add --claim {}",
            claim.name_gpus(),
            claim.id
        ));
    }
    let advice = to_start_now(host, own);
    let flag = if is_a_job { "-t" } else { "--for" };
    let limit = advice.limit.map(|limit| format!("{flag} {} or less", show_duration(limit)));
    let preemptible = (advice.preemptible && is_a_job).then(|| "--preemptible".to_owned());
    let ways: Vec<String> = limit.into_iter().chain(preemptible).collect();
    (!ways.is_empty()).then(|| format!("it could start now with {}", ways.join(", or with ")))
}

fn ordinal(number: usize) -> String {
    let suffix = match (number % 10, number % 100) {
        (_, 11..=13) => "th",
        (1, _) => "st",
        (2, _) => "nd",
        (3, _) => "rd",
        _ => "th",
    };
    format!("{number}{suffix}")
}
