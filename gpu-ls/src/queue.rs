//! The queue: a row of the schedule for each ticket.

use crate::args::Args;
use crate::estimates::Estimates;
use crate::now::{count, mib};
use anyhow::Result;
use gpu_core::model::{Host, Size, between};
use gpu_core::policy::{Action, Row, Schedule, schedule};
use gpu_core::reason;
use gpu_core::site::Site;
use gpu_core::sys::{host_name, user};
use gpu_core::table::Shown::{Always, Wide};
use gpu_core::table::{Cell, Table};
use std::collections::BTreeMap;

pub fn table(site: &Site, host: &Host, args: &Args) -> Result<Table> {
    let columns = [
        ("host", Wide),
        ("position", Always),
        ("user", Always),
        ("count", Always),
        ("mem_mib", Always),
        ("waiting_s", Always),
        ("reason", Always),
        ("pid", Wide),
        ("tag", Always),
        ("command", Always),
        ("starts_by", Always),
        ("id", Always),
        ("note", Always),
        ("pending", Always),
    ];
    let schedule = schedule(host);
    let mut table = Table::new(&args.output, &columns)?;
    table.put_first(&[
        "position",
        "id",
        "user",
        "count",
        "mem_mib",
        "pending",
        "waiting_s",
        "tag",
        "note",
    ]);
    table.may_leave_out(&["position", "reason", "waiting_s"]);
    let is_brief = table.is_at_a_glance();
    let estimates = Estimates::for_column("starts_by", &table, host, site);
    let hold = if host.gpus.devices.is_empty() { site.host_wide_hold() } else { None };
    let batches = gpu_core::ledger::batches::live(&site.ledger)?.into_iter();
    let mut uncounted: BTreeMap<_, _> =
        batches.map(|batch| ((batch.owner, batch.id), batch.pending)).collect();
    for (row, position) in schedule.rows().iter().zip(1..) {
        let ticket = row.ticket;
        if !args.includes(ticket.id.owner) || !args.includes_tag(&ticket.body.label.tag) {
            continue;
        }
        let (body, request) = (&ticket.body, &ticket.body.request);
        let is_held =
            ticket.is_responsive && !request.terms.passes_holds && request.ancestors.is_empty();
        let reason = match &hold {
            Some(why) if is_held => format!("the host is on hold: {why}"),
            _ => reason(row, &schedule, host, is_brief),
        };
        let capacity =
            request.candidates.iter().filter_map(|uuid| host.gpus.device(uuid)?.capacity()).max();
        let share = request.terms.mem.and_then(|size| match size {
            Size::Mib(size) => Some(size),
            part => capacity.map(|capacity| part.on(capacity)),
        });
        let id = ticket.body.id.clone();
        // Only a batch's first row has the count, so that the column adds up.
        let pending = uncounted.remove(&(ticket.id.owner, id.root()));
        table.row(&[
            Cell::text(host_name()),
            count(position),
            Cell::text(user::name(ticket.id.owner)),
            Cell::Count(request.min as u64),
            mib(share),
            Cell::Count(between(ticket.id.arrival, host.now).as_secs()),
            Cell::text(reason),
            count(body.pid.0),
            Cell::maybe(body.label.tag.as_ref(), Cell::text),
            Cell::maybe(body.label.command.as_ref(), Cell::text),
            estimates.starts_by(ticket),
            Cell::text(id),
            Cell::maybe(body.label.note.as_ref(), Cell::text),
            Cell::maybe(pending, |pending| Cell::Count(pending as u64)),
        ])?;
    }
    Ok(table)
}

fn reason(row: &Row, schedule: &Schedule, host: &Host, is_brief: bool) -> String {
    let (ticket, request) = (row.ticket, &row.ticket.body.request);
    if !ticket.is_responsive {
        return "stopped".into();
    }
    if let Some(reason) = &ticket.body.kept_out {
        return reason.clone();
    }
    match row.action {
        Action::Start(_) => "starting".into(),
        _ if row.like_ahead > 0 && is_brief => "behind a like request".into(),
        _ if row.like_ahead > 0 => reason::following(host, request),
        _ if is_brief => reason::of_shortfall_briefly(
            &schedule.shortfall(row).unwrap_or_default(),
            host,
            request,
        ),
        _ => reason::of_shortfall(&schedule.shortfall(row).unwrap_or_default(), host, request),
    }
}
