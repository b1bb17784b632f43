//! What keeps a request from starting. `reason` has the words for it.

use super::due::Due;
use crate::model::{Cap, ClaimId, Fraction, GpuProcess, Index, Mib, Request, TicketId};

/// Who has a part of a device: a claim, or a ticket that is ahead in the queue.
#[derive(Clone, Debug, PartialEq)]
pub enum Occupant {
    Claim(ClaimId),
    Ticket(TicketId),
}

/// What keeps a request off one device.
#[derive(Clone, Debug)]
pub enum Obstacle {
    Hold(String),
    Claimed(Vec<Occupant>),
    Kept(TicketId),
    /// The job might still be running when the device is due to another.
    Due(Due),
    Process(GpuProcess),
    /// This much is in use, though no compute process shows. One that is no worker may have most of it.
    Used(Mib, Option<GpuProcess>),
    /// Only this much is available.
    Memory(Mib),
    Utilization(Fraction),
    Unsettled,
    /// The waiter was told to start on it, and has said that it could not.
    Declined,
    NothingToAdopt,
    /// It keeps nobody off, but the device is chosen last.
    Caution(String),
}

#[derive(Clone, Debug, Default)]
pub struct Shortfall {
    pub free: usize,
    pub obstacles: Vec<(Index, Obstacle)>,
    /// Enough devices are free, but this forbids them.
    pub cap: Option<Cap>,
}

impl Shortfall {
    pub(crate) fn is_declined(&self) -> bool {
        self.obstacles.iter().any(|(_, obstacle)| matches!(obstacle, Obstacle::Declined))
    }

    pub(crate) fn only_needs_to_settle(&self, request: &Request) -> bool {
        let settling =
            self.obstacles.iter().filter(|(_, obstacle)| matches!(obstacle, Obstacle::Unsettled));
        self.cap.is_none() && self.free + settling.count() >= request.min
    }
}

/// Puts the devices that share a reason together.
pub(crate) fn grouped<Why: PartialEq>(
    reasons: impl IntoIterator<Item = (Index, Why)>,
) -> Vec<(Vec<Index>, Why)> {
    let mut groups: Vec<(Vec<Index>, Why)> = Vec::new();
    for (index, why) in reasons {
        match groups.iter_mut().find(|(_, known)| *known == why) {
            Some((indices, _)) => indices.push(index),
            None => groups.push((vec![index], why)),
        }
    }
    groups
}
