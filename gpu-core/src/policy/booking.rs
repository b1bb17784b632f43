//! Bookings: leases that begin later.
//!
//! Until it begins, a booking holds nothing. It only keeps off its devices every new job that is
//! neither pre-emptible nor over in time. It never ends a job that was there first. So once it has
//! begun, it counts as a claim on each of its devices only from the moment that no other claim is
//! left there, and a booking and a job never hold a device at once.

use super::nesting::Scope;
use super::reason::gpus;
use crate::model::{Claim, Device, Grace, Host, Inventory, Request, Slot, Uid, Uuid, after};
use jiff::Timestamp;
use std::collections::BTreeSet;
use std::ops::Range;

/// Sorts the live claims into those that hold devices as of `now`, and the bookings.
/// A booking that has begun is in both, among the first with only the devices that it has got.
pub(crate) fn sort_out(
    claims: Vec<Claim>,
    gpus: &Inventory,
    now: Timestamp,
) -> (Vec<Claim>, Vec<Claim>) {
    let (bookings, mut claims): (Vec<Claim>, Vec<Claim>) =
        claims.into_iter().partition(Claim::is_booking);
    let has_begun = |booking: &&Claim| booking.started <= now && !booking.tentative;
    for booking in bookings.iter().filter(has_begun) {
        let is_in_the_way = |other: &&Claim| {
            // A claim that was published after the booking began will find it, and withdraw.
            !other.ancestors.contains(&booking.id)
                && (!other.tentative || other.started < booking.started)
        };
        let is_free = |slot: &&Slot| {
            claims.iter().filter(is_in_the_way).all(|other| !occupies(other, &slot.uuid, gpus))
        };
        let devices: Vec<Slot> = booking.devices.iter().filter(is_free).cloned().collect();
        if !devices.is_empty() {
            claims.push(Claim { devices, ..booking.clone() });
        }
    }
    (claims, bookings)
}

fn is_on(booking: &Claim, device: &Device, gpus: &Inventory) -> bool {
    booking.slot(device).is_some() || occupies(booking, &device.uuid, gpus)
}

/// Whether the claim has the device, or another that has the same memory.
fn occupies(claim: &Claim, uuid: &Uuid, gpus: &Inventory) -> bool {
    claim.devices.iter().any(|slot| gpus.have_same_memory(&slot.uuid, uuid))
}

/// The booking that keeps a request from starting on the device now, if any.
///
/// A nested claim stands alone once its parent has ended. So it is kept off by the bookings that
/// begin after that, unless it is sure to end with its parent.
pub(super) fn in_the_way<'a>(
    scope: &Scope<'a>,
    device: &Device,
    request: &Request,
) -> Option<&'a Claim> {
    let (host, timing) = (scope.host, &request.terms.timing);
    let parent_ends = match scope.parent {
        None => Timestamp::MIN,
        Some(_) if host.is_inside_a_job(&request.ancestors) && timing.grace != Grace::Lease => {
            return None;
        }
        Some(parent) => parent.expected_end(host.now)?,
    };
    let gone_by = if timing.preemptible { Some(host.now) } else { timing.gone_by(host.now) };
    let is_reached = |booking: &&Claim| {
        booking.started <= host.now || gone_by.is_none_or(|gone| gone > booking.started)
    };
    let here = host.bookings.iter().filter(|booking| is_on(booking, device, &host.gpus));
    let later = here.filter(|booking| booking.started >= parent_ends);
    later.filter(is_reached).min_by_key(|booking| booking.started)
}

/// The other bookings that share a device and some of `span` with `claim`.
pub(crate) fn clashing<'a>(
    host: &'a Host,
    claim: &'a Claim,
    span: Range<Timestamp>,
) -> impl Iterator<Item = &'a Claim> {
    during(host, span).filter(|other| {
        let is_itself = other.id == claim.id
            || other.ancestors.contains(&claim.id)
            || claim.ancestors.contains(&other.id)
            // The guards of two renewals of one booking are both nested in it.
            || claim.ancestors.iter().any(|id| other.ancestors.contains(id));
        !is_itself && claim.devices.iter().any(|slot| occupies(other, &slot.uuid, &host.gpus))
    })
}

fn during(host: &Host, span: Range<Timestamp>) -> impl Iterator<Item = &Claim> {
    let overlaps =
        move |other: &&Claim| other.started < span.end && other.live_until() > span.start;
    host.bookings.iter().filter(overlaps)
}

/// The claims on a device that may still be there at `time`, and would not yield.
pub(crate) fn outlasting<'a>(
    host: &'a Host,
    device: &'a Uuid,
    time: Timestamp,
) -> impl Iterator<Item = &'a Claim> {
    host.claims.iter().filter(move |claim| {
        occupies(claim, device, &host.gpus)
            && !gives_way(host, claim)
            && claim.expected_end(host.now).is_none_or(|end| end > time)
    })
}

fn gives_way(host: &Host, claim: &Claim) -> bool {
    claim.is_booking()
        || host.jobs_around(claim).next().is_some()
        || host.enclosing(&claim.ancestors).chain([claim]).any(|it| it.timing.preemptible)
}

/// The devices to book for `span`, or why there are not enough.
pub(crate) fn choose(
    host: &Host,
    request: &Request,
    span: Range<Timestamp>,
) -> Result<Vec<Slot>, String> {
    let devices = request.candidates.iter().filter_map(|uuid| host.gpus.device(uuid));
    // A process can use only one partition of a GPU.
    let devices = devices.filter(|device| request.max == 1 || device.index.mig.is_none());
    let hold_on = |device| host.hold_on(device).filter(|_| !request.terms.passes_holds);
    let (on_hold, devices): (Vec<_>, Vec<_>) = devices.partition(|it| hold_on(it).is_some());
    if devices.len() < request.min
        && let Some(device) = on_hold.first()
        && let Some(hold) = hold_on(device)
    {
        return Err(format!("GPU {} is on hold: {}", device.index, hold.reason));
    }
    let is_unbooked = |device: &&Device| {
        during(host, span.clone()).all(|other| !is_on(other, device, &host.gpus))
    };
    let mut unbooked: Vec<&Device> = devices.into_iter().filter(is_unbooked).collect();
    if unbooked.len() < request.min {
        let (wanted, free) = (gpus(request.min), unbooked.len());
        return Err(format!("asked for {wanted}, but other bookings leave {free} for that time"));
    }
    // Those that will be free in time come first, and of the others those that will be soonest.
    unbooked.sort_by_cached_key(|device| {
        let late = outlasting(host, &device.uuid, span.start);
        let free_at = late.map(|claim| claim.expected_end(host.now).unwrap_or(Timestamp::MAX));
        let is_doubtful =
            host.hold_on(device).is_some() || host.gpus.caution(&device.uuid).is_some();
        (free_at.max(), is_doubtful, device.workers().next().is_some() && !host.is_claimed(device))
    });
    let mut slots: Vec<Slot> = unbooked.into_iter().map(|device| Slot::on(device, None)).collect();
    slots.truncate(request.max);
    let terms = &request.terms;
    while let Some(why) = over_the_cap(host, terms.users_cap(), terms.owner, &slots, span.clone()) {
        if slots.len() == request.min {
            return Err(why);
        }
        slots.pop();
    }
    slots.sort_by_key(|slot| slot.index);
    Ok(slots)
}

/// Why the owner may not have these devices too during `span`, if that would be more than `cap`.
pub(crate) fn over_the_cap(
    host: &Host,
    cap: Option<usize>,
    owner: Uid,
    slots: &[Slot],
    span: Range<Timestamp>,
) -> Option<String> {
    let most = cap?;
    let peak = peak_holding(host, owner, slots, span);
    (peak > most)
        .then(|| format!("you would have {} then, but max_gpus_per_user is {most}", gpus(peak)))
}

/// The most devices that the owner would have at once during `span`, if they had these too.
pub(super) fn peak_holding(
    host: &Host,
    owner: Uid,
    slots: &[Slot],
    span: Range<Timestamp>,
) -> usize {
    let is_own = |claim: &&Claim| claim.owner == owner && !claim.timing.preemptible;
    let own: Vec<&Claim> = host.claims.iter().chain(&host.bookings).filter(is_own).collect();
    let had_at = |time: Timestamp| {
        let lasts = |claim: &&&Claim| {
            claim.started <= time && claim.expected_end(host.now).is_none_or(|end| end > time)
        };
        let held = own.iter().filter(lasts).flat_map(|claim| &claim.devices);
        held.chain(slots).map(|slot| &slot.uuid).collect::<BTreeSet<_>>().len()
    };
    let starts = own.iter().map(|claim| claim.started).filter(|start| span.contains(start));
    starts.chain([span.start]).map(had_at).max().unwrap_or_default()
}

/// The booking to which a pre-emptible claim must give way, now that it has begun.
pub(crate) fn displacing<'a>(host: &'a Host, claim: &'a Claim) -> Option<&'a Claim> {
    let moment = host.now..after(host.now, std::time::Duration::from_nanos(1));
    clashing(host, claim, moment).find(|booking| !booking.tentative)
}
