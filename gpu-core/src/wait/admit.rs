//! Turning what was asked for into a request for this host's devices, or finding that it cannot be.

use super::draft;
use super::waiter::{Admission, Waiter, WarningTopic};
use crate::model::{Claim, Host, Origin, Request, Uid};
use crate::policy::limits;
use crate::policy::resolve::{check_caps, is_on_hold, names_nothing, resolve};
use crate::policy::stay::{TO_FIT, outlasts_parent};
use crate::reason::of_due;
use anyhow::{Result, bail};
use jiff::Timestamp;

/// Why a request has no row in the schedule.
pub(super) enum Unresolved {
    /// An earlier run of the same tagged request has this claim.
    Existing(Box<Claim>),
    /// It names no device, for this reason.
    Nothing(String),
    /// The whole host is on hold for this reason, and only a reading could resolve the request.
    OnHold(String),
    /// The host cannot meet it, or its GPUs cannot be read.
    Failed(anyhow::Error),
}

/// Holds the request to the limits in the config as it now is, so that a new one binds those who
/// already wait. It fails if the request asks for more.
pub(super) fn bind_to_limits(waiter: &mut Waiter) -> Result<()> {
    let Some(wanted) = waiter.claim.filter(|wanted| wanted.origin != Origin::Job) else {
        return Ok(());
    };
    let config = &mut waiter.site.config;
    config.take_in_new_limits();
    waiter.spec.take_in_renewals(&waiter.entry.claim_id, config);
    waiter.give_up = waiter.end_of_wait.min(waiter.spec.deadline);
    let terms = &mut waiter.spec.selection.terms;
    limits::bind_devices(terms, config);
    if wanted.origin == Origin::Exec {
        limits::bind_job(&mut terms.timing, Uid::effective(), config, Timestamp::now())?;
    } else if wanted.lease.is_some() {
        limits::lease_length(wanted.lease, Uid::effective(), config)?;
    } else {
        limits::bind_process(&mut terms.timing, Uid::effective(), config);
    }
    let request = &waiter.entry.ticket.body.request;
    check_caps(terms, request.min, !request.ancestors.is_empty())
}

/// Resolves the request against `host`, and puts it in the ticket. Returns why not, if it cannot.
pub(super) fn resolve_into_ticket(waiter: &mut Waiter, host: &Host) -> Result<Option<Unresolved>> {
    let selection = &waiter.spec.selection;
    if let Some(wanted) = waiter.claim
        && let Some(claim) = draft::repeated(&waiter.spec, wanted, host)?
    {
        return Ok(Some(Unresolved::Existing(Box::new(claim))));
    }
    let unresolved = match names_nothing(selection, &host.gpus) {
        Some(reason) => Unresolved::Nothing(reason),
        None => match resolve_for(waiter, host) {
            Ok(request) => {
                waiter.gates.choose(&waiter.spec, &request, &waiter.site.config);
                waiter.entry.ticket.body.request = request;
                return Ok(None);
            }
            Err(error) => Unresolved::Failed(error),
        },
    };
    Ok(Some(match host.holds.iter().find(|hold| hold.device.is_none()) {
        Some(hold) if waiter.site.probe.is_real() && is_on_hold(selection, host) => {
            Unresolved::OnHold(hold.reason.clone())
        }
        _ => unresolved,
    }))
}

fn resolve_for(waiter: &Waiter, host: &Host) -> Result<Request> {
    let selection = &waiter.spec.selection;
    let request = Request { arrived: waiter.request().arrived, ..resolve(selection, host)? };
    // It would leave its claim idle to the end, and then fail for the lack of one.
    if let Some(name) = &selection.parent_tag
        && waiter.admission == Admission::Arriving
        && !waiter.is_on_its_only_try()
        && let Some(due) = outlasts_parent(host, &request)
    {
        bail!("it would stay too long in `{name}`, since {}; {TO_FIT}", of_due(due));
    }
    Ok(request)
}

/// Warns of what the request has inherited, after a look that has given it a row.
pub(super) fn accept(waiter: &mut Waiter, host: &Host, could_refuse: bool) {
    if could_refuse && waiter.admission == Admission::Unchecked {
        waiter.admission = Admission::Admitted;
    }
    // A claim's own variables are never in doubt, so a nested request needs no warning.
    if !waiter.request().ancestors.is_empty() {
        return;
    }
    if let Some(parent) = &waiter.spec.selection.parent {
        let warning =
            format!("claim {parent} is not a live claim of yours; this is an ordinary request");
        waiter.warn_once(WarningTopic::DeadParent, warning);
    }
    if could_refuse
        && let Some(doubt) =
            waiter.site.probe.vendor().doubt_about(&waiter.spec.selection, &host.gpus)
    {
        waiter.warn_once(WarningTopic::InheritedVariables, doubt);
    }
}
