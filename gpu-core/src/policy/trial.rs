//! Asking the schedule about one request.

use super::placement::Grant;
use super::reason::{Obstacle, Shortfall};
use super::schedule::{Action, Row, schedule, schedule_with};
use crate::model::{Host, Index, Request, Ticket, TicketId};

#[derive(Clone, Debug)]
pub enum Decision {
    Grant(Grant),
    Wait(Shortfall),
}

/// The row of a request that waits as `ticket`, or that has just arrived.
pub fn decide(host: &Host, request: &Request, ticket: Option<TicketId>) -> Decision {
    let mut own = Ticket::trial(request.clone());
    own.id = ticket.unwrap_or(own.id);
    if let Some(stored) = host.tickets.iter().find(|stored| stored.id() == own.id()) {
        own.body.report = stored.body().report.clone();
    }
    let schedule = schedule_with(host, &own);
    match schedule.row(own.id()) {
        Some(Row { action: Action::Start(grant), .. }) => Decision::Grant(grant.clone()),
        row => Decision::Wait(row.and_then(|row| schedule.shortfall(row)).unwrap_or_default()),
    }
}

/// Why a request that arrived now could not have each candidate, or `None` where it could.
pub fn explain(host: &Host, request: &Request) -> Vec<(Index, Option<Obstacle>)> {
    let own = Ticket::trial(request.clone());
    let schedule = schedule_with(host, &own);
    let fits = schedule.row(own.id()).map(|row| schedule.fits(row)).unwrap_or_default();
    fits.into_iter().map(|(index, fit)| (index, fit.err())).collect()
}

/// These tickets in the order of the schedule that they would make on this host.
pub fn in_order(host: &Host, tickets: Vec<Ticket>) -> Vec<Ticket> {
    let host = Host { tickets, ..host.clone() };
    schedule(&host).rows().iter().map(|row| row.ticket.clone()).collect()
}
