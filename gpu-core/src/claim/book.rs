//! Making a booking. It is published and verified as any claim is, but only other bookings can
//! conflict with it. A copy beside the history lets it outlive a reboot, which empties /run.

use super::own::{OwnClaim, record, stamp};
use super::publish::{MOST_RACES, pause_after_race, publish, verify_and_confirm};
use crate::ledger::claims::{self, CONFIRMED};
use crate::ledger::format::{ClaimFile, encode};
use crate::model::{Account, Claim, ClaimTiming, DeviceSpec, Host, Kind, Label, Origin, Request};
use crate::policy::booking;
use crate::policy::resolve::{names_nothing, resolve};
use crate::site::{Gpus, Site};
use crate::sys::new_id;
use crate::sys::wait::Deadline;
use anyhow::Result;
use jiff::Timestamp;
use std::ops::Range;
use std::time::Instant;

pub struct Booked {
    pub claim: Claim,
    /// The host as it was seen for the choice.
    pub host: Host,
    /// The claims that may still be on its devices when it begins.
    pub in_the_way: Vec<Claim>,
    /// Why it will not outlive a reboot, if it will not.
    pub not_copied: Option<anyhow::Error>,
}

/// Books whole devices for `span`. The inner error says why none can be had for that time.
pub fn book(
    site: &mut Site,
    selection: &DeviceSpec,
    label: &Label,
    span: Range<Timestamp>,
) -> Result<Result<Booked, String>> {
    let selection = DeviceSpec { parent: None, parent_tag: None, ..selection.clone() };
    // This comes first, since starting the driver could load the module that is being replaced.
    if !selection.terms.passes_holds
        && let Some(reason) = site.host_wide_hold()
    {
        return Ok(Err(format!("the host is on hold: {reason}")));
    }
    let gpus = site.probe.read(Deadline::Never)?;
    if let Some(reason) = names_nothing(&selection, &gpus) {
        return Ok(Err(reason));
    }
    let mut refusal = String::new();
    for tries in 1..=MOST_RACES {
        let host = site.survey(Gpus::AsOf(gpus.clone(), Instant::now()))?;
        let request = resolve(&selection, &host)?;
        match booking::choose(&host, &request, span.clone()) {
            // A booking that is not verified yet may be withdrawn.
            Err(why) if host.bookings.iter().any(|other| other.tentative) => refusal = why,
            Err(why) => return Ok(Err(why)),
            Ok(slots) => {
                let id = new_id();
                let claim = Claim {
                    kind: Kind::Lease,
                    origin: Origin::Claim,
                    label: label.clone(),
                    timing: ClaimTiming::of_booking(span.end),
                    ..Claim::bare(id, request.terms.owner, slots, span.start)
                };
                if let Some(booked) = take_booking(site, claim, span.clone(), &request, host)? {
                    return Ok(Ok(booked));
                }
                refusal =
                    "another claim with this tag, or booking for that time, came first".into();
            }
        }
        pause_after_race(tries);
    }
    Ok(Err(refusal))
}

fn take_booking(
    site: &Site,
    claim: Claim,
    span: Range<Timestamp>,
    request: &Request,
    host: Host,
) -> Result<Option<Booked>> {
    let mut own = publish(site, claim)?;
    let mut in_the_way: Vec<Claim> = Vec::new();
    let fits = |claim: &Claim, others: &Host| {
        // Only this second reading shows the claims that were made or renewed since the choice.
        let late =
            claim.devices.iter().flat_map(|slot| booking::outlasting(others, slot, span.start));
        in_the_way.extend(late.filter(|other| !other.tentative).cloned());
        booking::clashing(others, claim, span.clone()).next().is_none()
            && booking::over_the_cap(others, &request.terms, &claim.devices, span.clone()).is_none()
    };
    if !verify_and_confirm(site, &mut own, &host, || Some(span.end), fits)? {
        return Ok(None);
    }
    record(site, &own.claim, span.end, Account::default());
    in_the_way.sort_by(|a, b| a.id.cmp(&b.id));
    in_the_way.dedup_by(|a, b| a.id == b.id);
    let not_copied = copy_beside_history(site, &own).err();
    Ok(Some(Booked { claim: own.claim, host, in_the_way, not_copied }))
}

fn copy_beside_history(site: &Site, own: &OwnClaim) -> Result<()> {
    let (claim, folder) = (&own.claim, site.ledger.make_folder_of_copies()?);
    let content = encode(&ClaimFile::of(claim, Some(own.clock)))?;
    let copy = folder.publish(&claims::name_of(&claim.id), &content, claim.owner, CONFIRMED)?;
    stamp(&copy, own.clock, claim.stamp)?;
    // A release since the booking was confirmed has found no copy to remove.
    if !claims::is_confirmed(&own.file.metadata()?) {
        folder.remove(&claims::name_of(&claim.id));
    }
    Ok(copy.sync_all().and(folder.handle.sync_all())?)
}
