//! Making a booking. It is published and verified as any claim is, but only other bookings can
//! conflict with it. A copy beside the history lets it outlive a reboot, which empties /run.

use super::own::OwnClaim;
use super::publish::{MOST_RACES, confirm_or_withdraw, other_claims, pause_after_race, publish};
use crate::ledger::claims::{self, CONFIRMED};
use crate::ledger::format::{ClaimFile, encode};
use crate::model::{Claim, DeviceSpec, Host, Label, Lifetime, Origin, Ticket};
use crate::policy::resolve::{names_nothing, resolve};
use crate::policy::{booking, forecast};
use crate::site::{Gpus, Site};
use crate::sys::new_id;
use crate::sys::wait::Deadline;
use anyhow::Result;
use jiff::Timestamp;
use std::ops::Range;
use std::time::Instant;

pub enum BookingOutcome {
    Booked(Box<Booked>),
    /// Why no devices can be had for that time.
    Refused(String),
}

pub struct Booked {
    pub claim: Claim,
    /// The host as it was seen for the choice.
    pub host: Host,
    /// The claims that may still be on its devices when it begins.
    pub in_the_way: Vec<Claim>,
    /// The requests that were waiting already, and may be there too.
    pub waiters: Vec<Ticket>,
    /// Why it will not outlive a reboot, if it will not.
    pub not_copied: Option<anyhow::Error>,
}

/// Books whole devices for `span`. The selection must name no claim to divide.
pub fn book(
    site: &mut Site,
    selection: &DeviceSpec,
    label: &Label,
    span: Range<Timestamp>,
) -> Result<BookingOutcome> {
    // This comes first, since starting the driver could load the module that is being replaced.
    if !selection.terms.passes_holds
        && let Some(reason) = site.host_wide_hold()
    {
        return Ok(BookingOutcome::Refused(format!("the host is on hold: {reason}")));
    }
    // A request that arrived before this has shown itself by the time that we have read the driver.
    let made = Timestamp::now();
    let gpus = site.probe.read(Deadline::Never)?;
    if let Some(reason) = names_nothing(selection, &gpus) {
        return Ok(BookingOutcome::Refused(reason));
    }
    let mut refusal = String::new();
    for tries in 1..=MOST_RACES {
        let host = site.survey(Gpus::AsOf(gpus.clone(), Instant::now()))?;
        let request = resolve(selection, &host)?;
        let spans = forecast(&host, site.config.max_used).spans.into_iter();
        let expected: Vec<_> = spans.filter(|it| it.is_expected).map(|it| it.claim).collect();
        match booking::choose(&host, &request, span.clone(), &expected) {
            // A booking that is not verified yet may be withdrawn.
            Err(why) if host.bookings.iter().any(|other| other.tentative) => refusal = why,
            Err(why) => return Ok(BookingOutcome::Refused(why)),
            Ok(slots) => {
                let claim = Claim {
                    lifetime: Lifetime::Booking { expires: span.end, made },
                    origin: Origin::Claim,
                    label: label.clone(),
                    ..Claim::bare(new_id(), request.terms.owner, slots, span.start)
                };
                if let Some(booked) = take_booking(site, claim, request.terms.users_cap(), host)? {
                    return Ok(BookingOutcome::Booked(Box::new(booked)));
                }
                refusal =
                    "another claim with this tag, or booking for that time, came first".into();
            }
        }
        pause_after_race(tries);
    }
    Ok(BookingOutcome::Refused(refusal))
}

fn take_booking(
    site: &Site,
    claim: Claim,
    cap: Option<usize>,
    host: Host,
) -> Result<Option<Booked>> {
    let span = claim.started..claim.live_until();
    let own = publish(site, claim.clone())?;
    let mut in_the_way: Vec<Claim> = Vec::new();
    let fits = other_claims(site, &claim, &host).map(|others| {
        let Some(others) = others else { return false };
        // Only this second reading shows the claims that were made or renewed since the choice.
        for slot in &claim.devices {
            let late = booking::outlasting(&others, &slot.uuid, span.start);
            in_the_way.extend(late.filter(|other| !other.tentative).cloned());
        }
        booking::clashing(&others, &claim, span.clone()).next().is_none()
            && booking::over_the_cap(&others, cap, claim.owner, &claim.devices, span).is_none()
    });
    let Some(own) = confirm_or_withdraw(site, own, fits)? else { return Ok(None) };
    in_the_way.sort_by(|a, b| a.id.cmp(&b.id));
    in_the_way.dedup_by(|a, b| a.id == b.id);
    let not_copied = copy_beside_history(site, &own).err();
    let waiters = waiters_in_the_way(site, &claim, &host);
    Ok(Some(Booked { claim, host, in_the_way, waiters, not_copied }))
}

/// Those that the forecast puts on the booking's devices in its time, or cannot place at all.
fn waiters_in_the_way(site: &Site, booking: &Claim, before: &Host) -> Vec<Ticket> {
    let mut host = before.clone();
    host.bookings.push(booking.clone());
    let forecast = forecast(&host, site.config.max_used);
    let is_in_the_way = |ticket: &Ticket| {
        let request = ticket.request();
        let Some(span) = forecast.spans.iter().find(|span| span.claim.id == ticket.body.id) else {
            let may_get_them = request.candidates.iter().any(|uuid| booking.has_device(uuid));
            return may_get_them && request.ancestors.is_empty();
        };
        span.claim.devices.iter().any(|slot| booking.has_device(&slot.uuid))
            && span.claim.started < booking.live_until()
            && span.until.is_none_or(|until| until > booking.started)
    };
    host.tickets.retain(|it| Some(it.request().booked_before()) < booking.booked_at());
    host.tickets.into_iter().filter(is_in_the_way).collect()
}

fn copy_beside_history(site: &Site, own: &OwnClaim) -> Result<()> {
    let (claim, folder) = (&own.claim, site.ledger.make_folder_of_copies()?);
    let content = encode(&ClaimFile::of(claim, Some(own.clock)))?;
    let copy = folder.publish(&claims::name_of(&claim.id), &content, claim.owner, CONFIRMED)?;
    own.stamp(&copy, claim.live_until())?;
    // A release since the booking was confirmed has found no copy to remove.
    if !claims::is_confirmed(&own.file.metadata()?) {
        folder.remove(&claims::name_of(&claim.id));
    }
    Ok(copy.sync_all().and(folder.handle.sync_all())?)
}
