//! What the keeper of a lock claim does every two seconds.

use super::own::{OwnClaim, record};
use super::publish::write_claim;
use crate::ledger::claims::{CONFIRMED, is_confirmed};
use crate::model::{Account, ClaimId, Inventory, Lifetime};
use crate::policy::verify::overlapping;
use crate::site::Site;
use crate::sys::lock;
use anyhow::{Context, Result};
use jiff::{SignedDuration, Timestamp};

/// A reboot wipes the claims, so this is the most of a job that history can lose.
const CHECKPOINT: SignedDuration = SignedDuration::from_hours(1);

pub enum Upkeep {
    Intact,
    /// Somebody had deleted the file. It overlaps these claims, which were granted meanwhile.
    Republished {
        overlaps: Vec<ClaimId>,
    },
    Released,
}

/// Notes that a lock claim is still held, and puts its file back if it has been deleted.
pub fn keep_up(site: &Site, own: &mut OwnClaim) -> Result<Upkeep> {
    // This comes first, since a checkpoint after the release would open the claim again in history.
    if !is_confirmed(&own.file.metadata()?) {
        return Ok(Upkeep::Released);
    }
    let now = Timestamp::now();
    if now.duration_since(own.recorded) >= CHECKPOINT {
        own.recorded = now;
        record(site, &own.claim, now, Account { peak: own.account.peak, ..Account::default() });
    }
    let mut upkeep = Upkeep::Intact;
    if own.is_deleted() {
        let overlaps = republish(site, own)
            .with_context(|| format!("the file of claim {} has vanished", own.claim.id))?;
        upkeep = Upkeep::Republished { overlaps };
    }
    // If we are killed, this is how history learns about when the claim ended.
    let _ = own.stamp(&own.file, Timestamp::now());
    Ok(upkeep)
}

fn republish(site: &Site, own: &mut OwnClaim) -> Result<Vec<ClaimId>> {
    own.limit();
    let mut stored = own.claim.clone();
    stored.lifetime = Lifetime::Lock { limit: own.stored_limit, seen: own.recorded };
    let (file, folder) = write_claim(site, &stored, own.clock, CONFIRMED)?;
    lock::release(&own.file);
    (own.file, own.folder) = (file, folder);
    // Like any claim that is published, it may have raced. But its job is already running, so
    // it cannot withdraw, and all that we can do is to find out.
    let now = Timestamp::now();
    let claims = site.ledger.all_claims(now)?.unwrap_or_default();
    let host = site.host_of_claims(claims, Inventory::default(), now);
    Ok(overlapping(&host, &own.claim))
}
