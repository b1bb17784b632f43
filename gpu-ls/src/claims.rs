//! The claims, and the bookings among them.

use crate::args::Args;
use crate::memory::MemoryInUse;
use crate::now::{count, mib};
use anyhow::Result;
use gpu_core::claim::keeper;
use gpu_core::model::{Claim, Host, between, show_uuids};
use gpu_core::site::Site;
use gpu_core::sys::{host_name, user};
use gpu_core::table::Shown::{Always, Picture, Wide};
use gpu_core::table::{Cell, Table};

pub fn table(site: &Site, host: &Host, args: &Args) -> Result<Table> {
    let mut claims: Vec<&Claim> = host.claims_and_bookings().collect();
    claims.retain(|claim| args.includes(claim.owner) && args.includes_tag(&claim.label.tag));
    claims.sort_by_key(|claim| (claim.started, &claim.id));
    let any_booking = claims.iter().any(|claim| claim.is_booking());
    let any_preemptible = claims.iter().any(|claim| claim.timing.preemptible);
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
        ("from", if any_booking { Always } else { Wide }),
        ("preemptible", if any_preemptible { Always } else { Wide }),
        ("mem_used_mib", Always),
        ("running_s", Picture),
    ];
    let mut table = Table::new(&args.output, &columns)?;
    table.put_first(&[
        "id",
        "kind",
        "user",
        "devices",
        "mem_mib",
        "mem_used_mib",
        "running_s",
        "from",
        "expires",
        "in_use",
        "preemptible",
    ]);
    table.may_leave_out(&["in_use", "kind", "preemptible", "running_s", "note"]);
    let memory =
        (site.probe.is_real() && table.shows("mem_used_mib")).then(|| MemoryInUse::on(host));
    for claim in claims {
        let running = (claim.started <= host.now).then(|| between(claim.started, host.now));
        let in_use = if site.probe.is_real() { in_use(host, claim) } else { None };
        table.row(&[
            Cell::text(host_name()),
            Cell::text(&claim.id),
            Cell::text(claim.kind().name()),
            Cell::text(user::name(claim.owner)),
            Cell::text(claim.indices()),
            mib(claim.mem_mib()),
            Cell::maybe(claim.label.tag.as_ref(), Cell::text),
            Cell::maybe(claim.label.note.as_ref(), Cell::text),
            Cell::Time(claim.started),
            Cell::maybe(claim.end(), Cell::Time),
            count(keeper::pid_in_charge(claim).map(|pid| pid.0)),
            Cell::maybe(host.parent_of(claim).map(|parent| &parent.id), Cell::text),
            Cell::maybe(in_use, Cell::Flag),
            Cell::maybe(claim.label.command.as_ref(), Cell::text),
            Cell::text(show_uuids(&claim.devices)),
            Cell::maybe(claim.is_booking().then_some(claim.started), Cell::Time),
            Cell::Flag(claim.timing.preemptible),
            mib(memory.as_ref().and_then(|memory| memory.of(claim))),
            Cell::maybe(running, |span| Cell::Count(span.as_secs())),
        ])?;
    }
    Ok(table)
}

/// Whatever runs on a device that a booking has not got yet is somebody else's.
fn in_use(host: &Host, claim: &Claim) -> Option<bool> {
    if !claim.is_booking() {
        return gpu_core::policy::in_use(host, claim);
    }
    host.claim(&claim.id).map_or(Some(false), |so_far| gpu_core::policy::in_use(host, so_far))
}
