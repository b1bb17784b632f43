//! Waiting as the tools do: with the reason on stderr.

use super::progress::Progress;
use crate::model::ids::ClaimId;
use crate::site::Site;
use crate::wait::{self, Ask, Available, Listener, Outcome, Purpose, Taken};
use anyhow::Result;

/// Waits until the request could be granted, without queueing or claiming.
pub fn look(site: &mut Site, ask: &Ask) -> Result<Outcome<Available>> {
    wait::look(site, ask, &mut Progress::new(ask.quiet))
}

/// Waits in the queue, and claims.
pub fn acquire(site: &mut Site, ask: &Ask, purpose: &Purpose) -> Result<Outcome<Taken>> {
    wait::acquire_with(site, ask, purpose, &mut Progress::new(ask.quiet))
}

/// The same for a request that has been given its ID. A `listener` hears of the wait in place of
/// stderr. It fails with [`crate::Cancelled`] if somebody cancels the request.
pub fn acquire_as(
    site: &mut Site,
    id: ClaimId,
    ask: &Ask,
    purpose: &Purpose,
    listener: Option<&mut dyn Listener>,
) -> Result<Outcome<Taken>> {
    match listener {
        Some(listener) => wait::acquire(site, id, ask, purpose, listener),
        None => wait::acquire(site, id, ask, purpose, &mut Progress::new(ask.quiet)),
    }
}
