//! Pure rules: a `Host` and a `Request` in, a decision out. Every tool judges by these.
#![forbid(unsafe_code)]

mod fit;
#[cfg(test)]
pub(crate) mod fixtures;
mod memory;
mod place;
pub mod queue;
pub mod reason;
pub mod resolve;
pub mod scope;
#[cfg(test)]
mod simulation;
pub mod state;
#[cfg(test)]
mod tests;
pub mod verify;

use crate::model::Host;
use crate::model::claim::{Extent, Slot};
use crate::model::request::Request;
use crate::model::ticket::Place;
use fit::fit;
use reason::{Obstacle, Shortfall};
use scope::Scope;

#[derive(Clone, Debug)]
pub enum Decision {
    Grant(Grant),
    Wait(Shortfall),
}

#[derive(Clone, Debug)]
pub struct Grant {
    pub slots: Vec<Slot>,
    pub extent: Extent,
    /// Other devices were just as good, so the topology could change the answer.
    pub(crate) had_choice: bool,
}

/// Decides for a request that waits at `place`, or that has just arrived.
pub fn decide(host: &Host, request: &Request, place: Option<Place>) -> Decision {
    choose(&queue::after_earlier_tickets(host, request, place), request)
}

/// Why the request could not have each candidate, or `None` where it could.
pub fn explain(host: &Host, request: &Request) -> Vec<(crate::Index, Option<Obstacle>)> {
    let scope = queue::after_earlier_tickets(host, request, None);
    let verdict = |device: &crate::Device| (device.index, fit(&scope, device, request).err());
    scope.candidates(request).map(verdict).collect()
}

pub(crate) fn every_fit(host: &Host, request: &Request) -> Vec<Slot> {
    let scope = queue::after_earlier_tickets(host, request, None);
    scope
        .candidates(request)
        .filter_map(|device| Some(fit(&scope, device, request).ok()?.slot))
        .collect()
}

fn choose(scope: &Scope, request: &Request) -> Decision {
    let (mut fits, mut obstacles) = (Vec::new(), Vec::new());
    for device in scope.candidates(request) {
        match fit(scope, device, request) {
            Ok(found) => fits.push(found),
            Err(obstacle) => obstacles.push((device.index, obstacle)),
        }
    }
    let fits = place::compatible(fits, request);
    let free = fits.len();
    let fits = place::within_caps(scope, request, fits);
    if fits.len() < request.min.max(1) {
        let cap =
            request.terms.caps.iter().min_by_key(|cap| cap.devices).filter(|_| free >= request.min);
        return Decision::Wait(Shortfall { free, obstacles, cap: cap.copied() });
    }
    // Another user's ticket may ask for any number, even none.
    let (chosen, tied) = place::best(scope, fits, request.max.max(1));
    let extent = chosen[0].extent;
    let slots = chosen.into_iter().map(|chosen| chosen.slot).collect();
    Decision::Grant(Grant {
        slots,
        extent,
        had_choice: tied || (free > request.max && !request.terms.caps.is_empty()),
    })
}
