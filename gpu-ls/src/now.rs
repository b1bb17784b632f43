//! The present: devices, procs, claims and queue.

use crate::args::Args;
use anyhow::Result;
use gpu_core::cli::table::Shown::{Always, Picture, Wide};
use gpu_core::cli::table::{Cell, Color, Table};
use gpu_core::sys::text::join;
use gpu_core::sys::wait::Deadline;
use gpu_core::sys::{host_name, process, user};
use gpu_core::{
    Claim, Decision, Fraction, Host, Mib, Site, Size, State, Ticket, between, cli, covering,
    decide, following, holder, in_order, show_uuids, status,
};
use jiff::Timestamp;

pub fn mib(size: Option<Mib>) -> Cell {
    Cell::maybe(size, |size| Cell::Count(size.0))
}

fn count(number: impl Into<Option<u32>>) -> Cell {
    Cell::maybe(number.into(), |number| Cell::Count(number.into()))
}

fn state(state: State) -> Cell {
    let tint = match state {
        State::Idle => Color::Green,
        State::Claimed => Color::Blue,
        State::Shared => Color::Cyan,
        State::Busy => Color::Yellow,
        State::Maintenance => Color::Magenta,
        State::Error => Color::Red,
    };
    Cell::Tinted(state.name(), tint)
}

/// The host with the claims that are sure, since one that is not yet verified may overlap another.
pub fn confirmed(mut host: Host) -> Host {
    host.claims.retain(|claim| !claim.tentative);
    host
}

/// Claims and tickets matter most when the driver is in trouble, so they list without it.
pub fn survey_even_without_nvml(site: &mut Site) -> Result<Host> {
    let now = Timestamp::now();
    let gpus =
        site.probe.read(Deadline::Never).inspect_err(|error| cli::warn(format_args!("{error:#}")));
    site.survey_with(gpus.unwrap_or_default(), now).map(confirmed)
}

pub fn devices(site: &mut Site, args: &Args) -> Result<()> {
    let host = confirmed(site.survey(Deadline::Never)?);
    let split = host.gpus.devices.iter().any(|device| device.index.mig.is_some());
    let columns = [
        ("host", Wide),
        ("index", Always),
        ("uuid", Wide),
        ("name", Always),
        ("state", Always),
        ("memory", Picture),
        ("mem_total_mib", Wide),
        ("mem_used_mib", Wide),
        ("mem_available_mib", Always),
        ("util_pct", Always),
        ("users", Wide),
        ("reason", Always),
        ("mig", if split { Always } else { Wide }),
    ];
    let mut rows = Vec::new();
    for device in &host.gpus.devices {
        let status = status(&host, device, site.config.max_used);
        if args.user.is_some_and(|wanted| !status.users.contains(&wanted)) {
            continue;
        }
        let bar = device.memory.zip(device.capacity()).zip(status.available).map(
            |((memory, capacity), available)| {
                Cell::Bar(
                    Fraction::ratio(memory.used, capacity).as_f64(),
                    Fraction::ratio(capacity - available, capacity).as_f64(),
                )
            },
        );
        let cells = [
            Cell::text(host_name()),
            count(device.index.gpu),
            Cell::text(&device.uuid),
            Cell::text(&device.name),
            state(status.state),
            bar.unwrap_or(Cell::Unknown),
            mib(device.memory.map(|memory| memory.total)),
            mib(device.memory.filter(|_| site.probe.is_real()).map(|memory| memory.used)),
            mib(status.available),
            count(device.utilization.map(|load| (load.as_f64() * 100.0).round() as u32)),
            Cell::text(join(status.users.iter().copied().map(user::name), ",")),
            Cell::maybe(status.reason, |reason| Cell::text(reason.describe(&host, user::name))),
            count(device.index.mig),
        ];
        rows.push((device.index, cells));
    }
    for fault in host.gpus.faults.iter().filter(|_| args.user.is_none()) {
        let cells = columns.map(|(column, _)| match column {
            "host" => Cell::text(host_name()),
            "index" => count(fault.index.gpu),
            "uuid" => Cell::maybe(fault.uuid.as_ref(), Cell::text),
            "name" => Cell::maybe(fault.name.as_ref(), Cell::text),
            "state" => state(State::Error),
            "reason" => Cell::text(&fault.why),
            "mig" => count(fault.index.mig),
            _ => Cell::Unknown,
        });
        rows.push((fault.index, cells));
    }
    rows.sort_by_key(|(index, _)| *index);
    let mut table = Table::new(&args.output, &columns)?;
    rows.iter().try_for_each(|(_, cells)| table.row(cells))?;
    table.finish()
}

pub fn procs(site: &mut Site, args: &Args) -> Result<()> {
    let columns = [
        ("host", Wide),
        ("index", Always),
        ("uuid", Wide),
        ("pid", Always),
        ("user", Always),
        ("mem_mib", Always),
        ("claim", Always),
        ("started", Always),
        ("command", Always),
    ];
    let host = confirmed(site.survey(Deadline::Never)?);
    let mut table = Table::new(&args.output, &columns)?;
    for fault in &host.gpus.faults {
        cli::warn(format_args!("GPU {} is left out: {}", fault.index, fault.why));
    }
    for device in &host.gpus.devices {
        for found in device
            .processes
            .iter()
            .filter(|found| args.user.is_none() || found.owner() == args.user)
        {
            let who = found.identity.as_ref();
            let claim = who.and_then(|who| {
                covering(&host, device, who.owner, &process::lineage(found.pid).collect::<Vec<_>>())
            });
            table.row(&[
                Cell::text(host_name()),
                count(device.index.gpu),
                Cell::text(&device.uuid),
                count(found.pid.0),
                Cell::maybe(who, |who| Cell::text(user::name(who.owner))),
                mib(found.memory),
                Cell::maybe(claim, |claim| Cell::text(&claim.id)),
                Cell::maybe(who, |who| Cell::Time(who.started)),
                Cell::maybe(who, |who| Cell::text(&who.name)),
            ])?;
        }
    }
    table.finish()
}

pub fn claims(site: &mut Site, args: &Args) -> Result<()> {
    let columns = [
        ("host", Wide),
        ("id", Always),
        ("kind", Always),
        ("user", Always),
        ("devices", Always),
        ("mem_mib", Always),
        ("tag", Always),
        ("note", Always),
        ("started", Wide),
        ("expires", Always),
        ("pid", Wide),
        ("parent", Wide),
        ("in_use", Always),
        ("command", Always),
        ("uuids", Wide),
    ];
    let host = survey_even_without_nvml(site)?;
    let mut table = Table::new(&args.output, &columns)?;
    for claim in host.claims.iter().filter(|claim| args.includes(claim.owner)) {
        let in_use =
            |claim: &Claim| site.probe.is_real().then(|| gpu_core::in_use(&host, claim)).flatten();
        table.row(&[
            Cell::text(host_name()),
            Cell::text(&claim.id),
            Cell::text(claim.kind.name()),
            Cell::text(user::name(claim.owner)),
            Cell::text(claim.indices()),
            mib(claim.mem_mib()),
            Cell::maybe(claim.label.tag.as_ref(), Cell::text),
            Cell::maybe(claim.label.note.as_ref(), Cell::text),
            Cell::Time(claim.started),
            Cell::maybe(claim.expires(), Cell::Time),
            count(holder::pid_in_charge(claim).map(|pid| pid.0)),
            Cell::maybe(claim.ancestors.iter().rfind(|id| host.claim(id).is_some()), Cell::text),
            Cell::maybe(in_use(claim), Cell::Flag),
            Cell::maybe(claim.label.command.as_ref(), Cell::text),
            Cell::text(show_uuids(&claim.devices)),
        ])?;
    }
    table.finish()
}

/// The heads of the chains, and their followers.
pub fn all_tickets(site: &Site, host: &Host) -> Result<Vec<Ticket>> {
    let mut tickets = site.ledger.followers(host.now)?;
    tickets.retain(|follower| host.tickets.iter().all(|head| head.place != follower.place));
    tickets.extend(host.tickets.iter().cloned());
    Ok(tickets)
}

pub fn queue(site: &mut Site, args: &Args) -> Result<()> {
    let columns = [
        ("host", Wide),
        ("position", Always),
        ("user", Always),
        ("count", Always),
        ("mem_mib", Always),
        ("waiting_s", Always),
        ("reason", Always),
        ("pid", Wide),
        ("tag", Wide),
        ("command", Wide),
    ];
    let host = survey_even_without_nvml(site)?;
    let tickets = all_tickets(site, &host)?;
    let leads = |place| host.tickets.iter().any(|head| head.place == place);
    let mut table = Table::new(&args.output, &columns)?;
    for (ticket, position) in in_order(&host, tickets)
        .iter()
        .zip(1..)
        .filter(|(ticket, _)| args.includes(ticket.place.owner))
    {
        let (plea, request) = (&ticket.plea, &ticket.plea.request);
        let reason = match (leads(ticket.place), ticket.fresh, &plea.kept_out) {
            (false, ..) => following(&host, request, user::name),
            (true, false, _) => "stopped".into(),
            (true, true, Some(reason)) => reason.clone(),
            (true, true, None) => match decide(&host, request, Some(ticket.place)) {
                Decision::Grant(_) => "starting".into(),
                Decision::Wait(shortfall) => shortfall.describe(&host, request, user::name),
            },
        };
        let capacity =
            request.candidates.iter().filter_map(|uuid| host.gpus.device(uuid)?.capacity()).max();
        let share = request.terms.mem.and_then(|size| match size {
            Size::Mib(size) => Some(size),
            part => capacity.map(|capacity| part.on(capacity)),
        });
        table.row(&[
            Cell::text(host_name()),
            count(position),
            Cell::text(user::name(ticket.place.owner)),
            Cell::Count(request.min as u64),
            mib(share),
            Cell::Count(between(ticket.place.arrival, host.now).as_secs()),
            Cell::text(reason),
            count(plea.pid.0),
            Cell::maybe(plea.label.tag.as_ref(), Cell::text),
            Cell::maybe(plea.label.command.as_ref(), Cell::text),
        ])?;
    }
    table.finish()
}
