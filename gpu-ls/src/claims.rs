//! The claims, and the bookings among them.

use crate::args::LsArgs;
use crate::memory::MemoryInUse;
use anyhow::Result;
use gpu_core::claim::keeper;
use gpu_core::model::{Claim, Host, between, show_uuids};
use gpu_core::policy;
use gpu_core::site::Site;
use gpu_core::sys::{host_name, user};
use gpu_core::table::{ColumnList, Squeeze, Table};
use std::cell::LazyCell;
use std::time::Duration;

pub fn table(site: &Site, host: &Host, args: &LsArgs) -> Result<Table> {
    let mut claims: Vec<&Claim> = host.claims_and_bookings().collect();
    claims.retain(|claim| args.includes(claim.owner) && args.includes_tag(&claim.label.tag));
    claims.sort_by_key(|claim| (claim.started, &claim.id));
    let any_booking = claims.iter().any(|claim| claim.is_booking());
    let any_yields = claims.iter().any(|claim| claim.timing.preemptible);
    let memory = LazyCell::new(|| site.probe.is_real().then(|| MemoryInUse::on(host)));

    let mut columns = ColumnList::<&Claim>::default();
    columns.add("host", |_| host_name()).wide();
    columns.add("id", |claim| claim.id.clone());
    columns.add("kind", |claim| claim.kind().name().to_owned());
    columns.add("user", |claim| user::name(claim.owner));
    columns.add("devices", |claim| claim.indices()).heading("gpus");
    columns.add("mem_mib", |claim| claim.mem_mib());
    columns.add("tag", |claim| claim.label.tag.clone()).squeeze(Squeeze::CutMiddle);
    columns.add("note", |claim| claim.label.note.clone());
    columns.add("started", |claim| claim.started).wide();
    columns.add("expires", |claim| claim.end()).heading("ends");
    columns.add("pid", |claim| keeper::pid_in_charge(claim)).wide();
    columns.add("parent", |claim| host.parent_of(claim).map(|parent| parent.id.clone())).wide();
    columns.add("in_use", |claim| in_use(host, claim).filter(|_| site.probe.is_real()));
    columns.add("command", |claim| claim.label.command.clone());
    columns.add("uuids", |claim| show_uuids(&claim.devices)).wide();
    columns.add("from", |it| it.is_booking().then_some(it.started)).wide_unless(any_booking);
    columns
        .add("preemptible", |it| it.timing.preemptible)
        .heading("yields")
        .wide_unless(any_yields);
    columns.add("mem_used_mib", |claim| memory.as_ref()?.of(claim)).heading("used");
    columns.add("running_s", |claim| running_time(host, claim)).picture();
    columns.first = vec![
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
    ];
    columns.spare = Some(vec!["in_use", "kind", "preemptible", "running_s", "note"]);
    Table::new(&args.output, &columns, &claims)
}

fn running_time(host: &Host, claim: &Claim) -> Option<Duration> {
    (claim.started <= host.now).then(|| between(claim.started, host.now))
}

/// Whatever runs on a device that a booking has not got yet is somebody else's.
fn in_use(host: &Host, claim: &Claim) -> Option<bool> {
    if !claim.is_booking() {
        return policy::in_use(host, claim);
    }
    host.claim(&claim.id).map_or(Some(false), |so_far| policy::in_use(host, so_far))
}
