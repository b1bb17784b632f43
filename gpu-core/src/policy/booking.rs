//! Bookings: leases that begin later.
//!
//! Until it begins, a booking holds nothing, and `stay` keeps later requests from running into it.
//! It never ends a job that was there first, nor delays a request that was already waiting. So once
//! it has begun, it counts as a claim on each of its devices only while no other claim is there, and
//! a booking and another's job never hold a device at once.

use crate::model::text::count_gpus;
use crate::model::{Claim, Device, Host, Inventory, Request, Slot, Uid, Uuid};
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
    for booking in bookings.iter().filter(|it| it.started <= now && !it.tentative) {
        let mut so_far = booking.clone();
        so_far.devices.retain(|slot| {
            let here = claims.iter().filter(|claim| occupies(claim, &slot.uuid, gpus));
            let (inside, others): (Vec<_>, Vec<_>) =
                here.partition(|claim| claim.ancestors.contains(&booking.id));
            // A claim that has yet to be verified will find the booker's job, and withdraw.
            let is_in_use = inside.iter().any(|claim| !claim.tentative);
            others.iter().all(|other| other.tentative && is_in_use)
        });
        if !so_far.devices.is_empty() {
            claims.push(so_far);
        }
    }
    (claims, bookings)
}

fn is_on(booking: &Claim, device: &Device, gpus: &Inventory) -> bool {
    booking.slot(device).is_some() || occupies(booking, &device.uuid, gpus)
}

/// Whether the claim has the device, or another that has the same memory.
pub(super) fn occupies(claim: &Claim, uuid: &Uuid, gpus: &Inventory) -> bool {
    claim.devices.iter().any(|slot| gpus.have_same_memory(&slot.uuid, uuid))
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
    host.bookings.iter().filter(move |it| it.started < span.end && it.live_until() > span.start)
}

/// The claims on a device that may still be there at `time`, and would not yield.
pub(crate) fn outlasting<'a>(
    host: &'a Host,
    device: &'a Uuid,
    time: Timestamp,
) -> impl Iterator<Item = &'a Claim> {
    host.claims.iter().filter(move |claim| outlasts(host, claim, device, time))
}

fn outlasts(host: &Host, claim: &Claim, device: &Uuid, time: Timestamp) -> bool {
    occupies(claim, device, &host.gpus) && !gives_way(host, claim) && may_outlast(host, claim, time)
}

fn may_outlast(host: &Host, claim: &Claim, time: Timestamp) -> bool {
    claim.expected_end(host.now).is_none_or(|end| end > time)
}

fn gives_way(host: &Host, claim: &Claim) -> bool {
    claim.is_booking()
        || host.jobs_around(claim).next().is_some()
        || host.with_ancestors(claim).any(|it| it.timing.preemptible)
}

/// The devices to book for `span`, or why there are not enough. The waiters are `expected` to get
/// these claims.
pub(crate) fn choose(
    host: &Host,
    request: &Request,
    span: Range<Timestamp>,
    expected: &[Claim],
) -> Result<Vec<Slot>, String> {
    let mut devices = Vec::new();
    let mut first_hold = None;
    for device in request.candidates.iter().filter_map(|uuid| host.gpus.device(uuid)) {
        match host.hold_on(device).filter(|_| !request.terms.passes_holds) {
            // A process can use only one partition of a GPU.
            _ if request.max != 1 && device.index.mig.is_some() => {}
            Some(hold) => _ = first_hold.get_or_insert((device.index, &hold.reason)),
            None => devices.push(device),
        }
    }
    if let Some((index, reason)) = first_hold.filter(|_| devices.len() < request.min) {
        return Err(format!("GPU {index} is on hold: {reason}"));
    }
    devices.retain(|device| during(host, span.clone()).all(|it| !is_on(it, device, &host.gpus)));
    if devices.len() < request.min {
        let (wanted, free) = (count_gpus(request.min), devices.len());
        return Err(format!("asked for {wanted}, but other bookings leave {free} for that time"));
    }
    // Those that will be free in time come first, and of the others those that will be soonest.
    devices.sort_by_cached_key(|device| {
        let coming = expected.iter().filter(|claim| {
            claim.started < span.end && outlasts(host, claim, &device.uuid, span.start)
        });
        let late = outlasting(host, &device.uuid, span.start).chain(coming);
        let free_at = late.map(|claim| claim.expected_end(host.now).unwrap_or(Timestamp::MAX));
        let is_doubtful = host.hold_on(device).is_some() || device.caution.is_some();
        (free_at.max(), is_doubtful, device.workers().next().is_some() && !host.is_claimed(device))
    });
    let mut slots: Vec<Slot> = devices.into_iter().map(|device| Slot::on(device, None)).collect();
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
    (peak > most).then(|| {
        format!("you would have {} then, but max_gpus_per_user is {most}", count_gpus(peak))
    })
}

/// The most devices that the owner would have at once during `span`, if they had these too.
pub(super) fn peak_holding(
    host: &Host,
    owner: Uid,
    slots: &[Slot],
    span: Range<Timestamp>,
) -> usize {
    let mut own: Vec<&Claim> = host.claims.iter().chain(&host.bookings).collect();
    own.retain(|claim| claim.owner == owner && !claim.timing.preemptible);
    let starts = own.iter().map(|claim| claim.started).filter(|start| span.contains(start));
    let mut peak = 0;
    for time in starts.chain([span.start]) {
        let lasting = own.iter().filter(|it| it.started <= time && may_outlast(host, it, time));
        let held = lasting.flat_map(|claim| &claim.devices).chain(slots);
        peak = peak.max(held.map(|slot| &slot.uuid).collect::<BTreeSet<_>>().len());
    }
    peak
}
