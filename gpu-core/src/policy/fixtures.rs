//! Hosts and requests for the policy's tests and the simulation.

use super::placement::Grant;
use crate::model::{
    Claim, ClaimId, Device, ExistingUse, Fingerprint, Host, Index, Inventory, Memory, Mib, Request,
    Size, Terms, Ticket, TicketId, Uid,
};
use jiff::Timestamp;

pub(crate) const CAPACITY: Mib = Mib(80 << 10);

pub(crate) fn host(gpus: u32) -> Host {
    let device = |gpu| Device {
        memory: Some(Memory::new(CAPACITY + Mib(500), Mib(500), Mib(0))),
        ..Device::new(Index::of_gpu(gpu), format!("GPU-{gpu}abc").parse().unwrap(), "H100".into())
    };
    Host {
        gpus: Inventory { devices: (0..gpus).map(device).collect(), ..Inventory::default() },
        ..Host::default()
    }
}

/// For `count` devices: whole, or with a share of `gib` on each.
pub(crate) fn request(host: &Host, owner: u32, count: usize, gib: Option<u64>) -> Request {
    Request {
        min: count,
        max: count,
        candidates: host.gpus.devices.iter().map(|device| device.uuid.clone()).collect(),
        ordered: false,
        ancestors: Vec::new(),
        arrived: Timestamp::MAX,
        terms: Terms {
            timing: Default::default(),
            owner: Uid(owner),
            mem: gib.map(|gib| Size::Mib(Mib(gib << 10))),
            stack: None,
            min_free: None,
            max_util: None,
            max_used: Size::Mib(Mib(1024)),
            existing_use: ExistingUse::Avoid,
            passes_holds: false,
            caps: Vec::new(),
        },
    }
}

pub(crate) fn claim(host: &Host, request: &Request, grant: Grant) -> Claim {
    grant.into_claim(ClaimId::from_random(fastrand::u64(..)), request, host.now)
}

pub(crate) fn ticket(host: &Host, request: Request) -> Ticket {
    let class = (
        request.min..=request.max,
        request.terms.mem,
        request.terms.stack,
        &request.ancestors,
        &request.candidates,
        request.terms.timing,
    );
    let class = Fingerprint::of(&serde_json::to_vec(&class).unwrap());
    let id = TicketId { arrival: host.now, owner: request.terms.owner, class, nonce: 0 };
    let mut ticket = Ticket { id, ..Ticket::trial(Request { arrived: host.now, ..request }) };
    (ticket.body.is_trial, ticket.body.id) = (false, ClaimId::from_random(fastrand::u64(..)));
    ticket
}

/// What the request would be granted if it arrived now.
#[cfg(test)]
pub(crate) fn trial(host: &Host, request: &Request) -> Option<Grant> {
    use super::schedule::{Action, schedule_with};

    let own = Ticket::trial(request.clone());
    match &schedule_with(host, &own).row(own.id)?.action {
        Action::Start(grant) => Some(grant.clone()),
        _ => None,
    }
}
