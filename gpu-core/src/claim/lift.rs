//! Lifting the limit of a claim that was cut, once the cause has gone or moved.
//!
//! Whoever keeps the claim does this, as its owner would renew it: it moves the limit, and then
//! looks again. A booking that was made in between has counted on the old limit, so the move is
//! then taken back.

use super::own::{Cut, OwnClaim};
use super::renew::write_limit;
use crate::model::ClockSetting;
use crate::policy::due::Due;
use crate::policy::stay::due_anew;
use crate::site::Site;
use anyhow::{Context, Result};
use jiff::{SignedDuration, Timestamp};

/// A claim's file holds whole microseconds, and the two clocks are not read at the same instant.
const NOISE: SignedDuration = SignedDuration::from_millis(50);

/// Moves the limit as far as the host now allows. If that cannot be told, the limit stays.
pub fn lift_limit(site: &Site, own: &mut OwnClaim) {
    let Some(mut cut) = own.cut.take() else { return };
    own.limit();
    // Somebody has set the limit by hand since, and so has the last word.
    if own.stored_limit.is_none_or(|stored| stored.duration_since(cut.given).abs() > NOISE) {
        return;
    }
    if lift(site, own, &mut cut).unwrap_or(true) {
        own.cut = Some(cut);
    }
}

/// Returns whether the claim is still cut.
fn lift(site: &Site, own: &mut OwnClaim, cut: &mut Cut) -> Result<bool> {
    let (clock, grace) = (ClockSetting::now(), own.claim.timing.grace);
    let limit = own.claim.end().context("it has no limit")?;
    let present = Due { at: limit.checked_add(grace.unwrap_or_default())?, ..cut.due };
    let look = || -> Result<Option<Due>> {
        let now = Timestamp::now();
        let claims = site.ledger.all_claims(now)?.context("the claims keep changing")?;
        let host = site.host_of_claims(claims, cut.gpus.clone(), now);
        Ok(due_anew(&host, &own.claim, cut.cap, present))
    };
    let due = look()?;
    if due.is_some_and(|due| due.at.duration_since(present.at) <= NOISE) {
        return Ok(true);
    }
    let allowed = due.map(|due| clock.convert(due.limit(grace), own.clock));
    let lifted = allowed.into_iter().chain(cut.uncut).min();
    write_limit(&own.file, lifted)?;
    let is_sooner = |again: Due| due.is_none_or(|due| due.at.duration_since(again.at) > NOISE);
    if !look().is_ok_and(|again| !again.is_some_and(is_sooner)) {
        write_limit(&own.file, Some(cut.given))?;
        return Ok(true);
    }
    let Some((due, given)) = due.zip(allowed).filter(|_| lifted == allowed) else {
        return Ok(false);
    };
    (cut.due, cut.given) = (due, given);
    Ok(true)
}
