//! The queue: a row of the schedule for each ticket.

use crate::args::LsArgs;
use crate::now::estimate;
use anyhow::Result;
use gpu_core::ledger::batches;
use gpu_core::model::{Host, Mib, Request, Size, Ticket, between};
use gpu_core::policy::{Action, Row, Schedule, forecast, schedule};
use gpu_core::reason;
use gpu_core::site::Site;
use gpu_core::sys::{host_name, user};
use gpu_core::table::{ColumnList, Squeeze, Table};
use std::cell::LazyCell;
use std::collections::BTreeMap;

struct QueueRow<'a> {
    ticket: &'a Ticket,
    position: usize,
    reason: String,
    /// Only a batch's first row has its count of lines, so that the column adds up.
    pending: Option<usize>,
}

pub fn table(site: &Site, host: &Host, args: &LsArgs) -> Result<Table> {
    let is_brief = args.output.is_at_a_glance();
    let schedule = schedule(host);
    let hold = if host.gpus.devices.is_empty() { site.host_wide_hold() } else { None };
    let batches = batches::live(&site.ledger)?.into_iter();
    let mut uncounted: BTreeMap<_, _> =
        batches.map(|batch| ((batch.owner, batch.id), batch.pending)).collect();
    let mut rows = Vec::new();
    for (row, position) in schedule.rows().iter().zip(1..) {
        let ticket = row.ticket;
        if !args.includes(ticket.id.owner) || !args.includes_tag(&ticket.body.label.tag) {
            continue;
        }
        let request = &ticket.body.request;
        let is_held =
            ticket.is_responsive && !request.terms.passes_holds && request.ancestors.is_empty();
        let reason = match &hold {
            Some(why) if is_held => format!("the host is on hold: {why}"),
            _ => reason(row, &schedule, host, is_brief),
        };
        let pending = uncounted.remove(&(ticket.id.owner, ticket.body.id.root()));
        rows.push(QueueRow { ticket, position, reason, pending });
    }
    // A forecast runs the whole queue forward, so it is made only if its column is printed.
    let forecast = LazyCell::new(|| forecast(host, site.config.max_used));

    let mut columns = ColumnList::<QueueRow>::default();
    columns.add("host", |_| host_name()).wide();
    columns.add("position", |row| row.position).heading("#");
    columns.add("user", |row| user::name(row.ticket.id.owner));
    columns.add("count", |row| row.ticket.body.request.min).heading("gpus");
    columns.add("mem_mib", |row| share(&row.ticket.body.request, host));
    columns.add("waiting_s", |row| between(row.ticket.arrival(), host.now));
    columns.add("reason", |row| row.reason.clone()).squeeze(Squeeze::Wrap);
    columns.add("pid", |row| row.ticket.body.pid).wide();
    columns.add("tag", |row| row.ticket.body.label.tag.clone()).squeeze(Squeeze::CutMiddle);
    columns.add("command", |row| row.ticket.body.label.command.clone());
    columns.add("starts_by", |row| Some(estimate(forecast.starts_by(row.ticket)?, host, is_brief)));
    columns.add("id", |row| row.ticket.body.id.clone());
    columns.add("note", |row| row.ticket.body.label.note.clone());
    columns.add("pending", |row| row.pending);
    columns.first =
        vec!["position", "id", "user", "count", "mem_mib", "pending", "waiting_s", "tag", "note"];
    columns.spare = Some(vec!["position", "reason", "waiting_s"]);
    Table::new(&args.output, &columns, &rows)
}

/// A share that is a percentage is shown as its size on the largest device that it could have.
fn share(request: &Request, host: &Host) -> Option<Mib> {
    let capacities = request.candidates.iter().filter_map(|it| host.gpus.device(it)?.capacity());
    match request.terms.mem? {
        Size::Mib(size) => Some(size),
        part => Some(part.on(capacities.max()?)),
    }
}

fn reason(row: &Row, schedule: &Schedule, host: &Host, is_brief: bool) -> String {
    let (ticket, request) = (row.ticket, &row.ticket.body.request);
    if !ticket.is_responsive {
        return "stopped".into();
    }
    if let Some(reason) = &ticket.body.kept_out {
        return reason.clone();
    }
    if matches!(row.action, Action::Start(_)) {
        return "starting".into();
    }
    if row.like_ahead > 0 {
        return if is_brief {
            "behind a like request".into()
        } else {
            reason::following(host, request)
        };
    }
    let describe = if is_brief { reason::of_shortfall_briefly } else { reason::of_shortfall };
    describe(&schedule.shortfall(row).unwrap_or_default(), host, request)
}
