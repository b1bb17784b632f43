//! Waiting as the tools do: with the reason on stderr.

use super::progress::Progress;
use crate::site::Site;
use crate::wait::{self, Available, ClaimSpec, Granted, Outcome, WaitSpec};
use anyhow::Result;

/// Waits until the request could be granted, without queueing or claiming.
pub fn look(site: &mut Site, ask: &WaitSpec) -> Result<Outcome<Available>> {
    wait::look(site, ask, &mut Progress::new(ask.quiet))
}

/// Waits in the queue, and claims.
pub fn acquire(site: &mut Site, ask: &WaitSpec, purpose: &ClaimSpec) -> Result<Outcome<Granted>> {
    wait::acquire(site, ask, purpose, &mut Progress::new(ask.quiet))
}
