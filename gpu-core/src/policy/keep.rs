//! Which devices to keep for a request that only younger claims are keeping out.

use super::fit::{Fit, fit_beside};
use super::nesting::{Allocation, Scope};
use super::{memory, placement};
use crate::model::device::Device;
use crate::model::ids::Uuid;
use crate::model::ticket::TicketBody;
use jiff::Timestamp;

/// `None` unless enough devices are free, or blocked only by claims younger than `turn`.
pub(super) fn devices_to_keep(
    scope: &Scope,
    body: &TicketBody,
    turn: Timestamp,
) -> Option<Vec<Uuid>> {
    let request = &body.request;
    let open = scope.candidates(request).filter(|device| {
        scope.kept_for(device).is_none() && !body.outlook.declined.contains(&device.uuid)
    });
    let fits = open.filter_map(|device| once_drained(scope, device, body, turn)).collect();
    let mut fits = placement::within_caps(scope, request, placement::compatible(fits, request));
    if fits.len() < request.min {
        return None;
    }
    // Free devices come first, then those whose newest claim is oldest. A kept device gets no new
    // claims, so this choice does not wander.
    fits.sort_by_cached_key(|fit| {
        let here = scope.allocations.iter().filter(|other| other.slot.uuid == fit.slot.uuid);
        (here.map(|allocation| allocation.started).max(), fit.slot.index)
    });
    Some(fits.into_iter().take(request.min).map(|fit| fit.slot.uuid).collect())
}

/// How the request would fit once the claims younger than `turn` have ended.
fn once_drained(scope: &Scope, device: &Device, body: &TicketBody, turn: Timestamp) -> Option<Fit> {
    let (older, younger): (Vec<&Allocation>, Vec<&Allocation>) =
        scope.on(device).into_iter().partition(|allocation| allocation.started <= turn);
    let drained = if !younger.is_empty() {
        &memory::vacated(device, |user| younger.iter().any(|allocation| allocation.owner == user))
    } else if older.is_empty() && body.outlook.recently_claimed.contains(&device.uuid) {
        &memory::vacated(device, |_| true)
    } else {
        device
    };
    fit_beside(scope, drained, &older, body).ok()
}
