//! The plan: who has each GPU from now on, as the forecast has it.

use crate::args::LsArgs;
use crate::now::estimate;
use anyhow::Result;
use gpu_core::model::{Claim, ClaimId, Host, Index, Label, Mib, Uid, Uuid};
use gpu_core::policy::{Span, State, forecast, status};
use gpu_core::site::Site;
use gpu_core::sys::{host_name, user};
use gpu_core::table::{ColumnList, Squeeze, Table};
use jiff::Timestamp;

/// Where several lie on one device at one time, the picture shows the first of these.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Occupancy {
    Claimed,
    /// A waiter is expected there.
    Waiting,
    /// The device is in use without a claim.
    Busy,
    Booked,
    Maintenance,
    Error,
}

impl Occupancy {
    pub fn name(self) -> &'static str {
        match self {
            Self::Claimed => "claimed",
            Self::Waiting => "waiting",
            Self::Busy => "busy",
            Self::Booked => "booked",
            Self::Maintenance => "maintenance",
            Self::Error => "error",
        }
    }
}

/// One use of one device. A waiter whose start cannot be told has no device and no times.
pub struct Stretch {
    pub device: Option<(Index, Option<Uuid>)>,
    pub what: Occupancy,
    pub from: Option<Timestamp>,
    /// `None` if it has no end.
    pub until: Option<Timestamp>,
    pub user: Option<Uid>,
    pub id: Option<ClaimId>,
    pub label: Label,
    share: Option<Mib>,
    pub yields: bool,
}

impl Stretch {
    fn bare(what: Occupancy) -> Self {
        let (device, from, until, user, id, label, share, yields) = Default::default();
        Self { device, what, from, until, user, id, label, share, yields }
    }

    pub fn index(&self) -> Option<Index> {
        self.device.as_ref().map(|(index, _)| *index)
    }
}

/// By device, and then by time.
pub fn stretches(site: &Site, host: &Host) -> Vec<Stretch> {
    let forecast = forecast(host, site.config.max_used);
    let mut all = beside_the_claims(site, host);
    for span in &forecast.spans {
        let claim = &span.claim;
        let what = match span.is_expected {
            true => Occupancy::Waiting,
            false if claim.is_booking() => Occupancy::Booked,
            false => Occupancy::Claimed,
        };
        let Some(from) = shows_from(span, &forecast.spans) else { continue };
        all.extend(claim.devices.iter().map(|slot| Stretch {
            device: Some((slot.index, Some(slot.uuid.clone()))),
            what,
            from: Some(from),
            until: span.until,
            user: Some(claim.owner),
            id: Some(claim.id.clone()),
            label: claim.label.clone(),
            share: slot.mem_mib,
            yields: claim.timing.preemptible,
        }));
    }
    let unplaced = host.tickets.iter().filter(|ticket| forecast.starts_by(ticket).is_none());
    all.extend(unplaced.map(|ticket| Stretch {
        user: Some(ticket.id.owner),
        id: Some(ticket.body.id.clone()),
        label: ticket.body.label.clone(),
        yields: ticket.body.request.terms.timing.preemptible,
        ..Stretch::bare(Occupancy::Waiting)
    }));
    all.sort_by_key(|it| (it.device.is_none(), it.index(), it.from, it.what));
    all
}

/// A nested claim is covered by those around it, and so shows only where it outlives them. A waiter
/// shows from its start wherever that is.
fn shows_from(span: &Span, all: &[Span]) -> Option<Timestamp> {
    let Claim { ancestors, started, .. } = &span.claim;
    let mut from = *started;
    for id in ancestors.iter().filter(|_| !span.is_expected) {
        if let Some(around) = all.iter().find(|other| other.claim.id == *id) {
            from = from.max(around.until?);
        }
    }
    span.until.is_none_or(|until| until > from).then_some(from)
}

/// Unclaimed use, holds and faults, of which nobody can say when they will end.
fn beside_the_claims(site: &Site, host: &Host) -> Vec<Stretch> {
    let of = |what, index, uuid| Stretch {
        device: Some((index, uuid)),
        from: Some(host.now),
        ..Stretch::bare(what)
    };
    let faults = host.gpus.faults.iter();
    let mut all: Vec<_> =
        faults.map(|it| of(Occupancy::Error, it.index, it.uuid.clone())).collect();
    for device in &host.gpus.devices {
        let status = status(host, device, site.config.max_used);
        let (index, uuid) = (device.index, Some(device.uuid.clone()));
        if host.is_on_hold(device) {
            all.push(of(Occupancy::Maintenance, index, uuid));
        } else if status.state == State::Busy {
            all.push(Stretch {
                user: status.users.first().copied(),
                ..of(Occupancy::Busy, index, uuid)
            });
        }
    }
    all
}

pub fn table(site: &Site, host: &Host, args: &LsArgs) -> Result<Table> {
    let (mut rows, horizon) = (stretches(site, host), args.horizon()?);
    rows.retain(|row| {
        row.user.map_or(args.user.is_none(), |user| args.includes(user))
            && args.includes_tag(&row.label.tag)
            && row.from.zip(horizon).is_none_or(|(from, horizon)| from < horizon)
    });
    let is_brief = args.output.is_at_a_glance();
    let mut columns = ColumnList::<Stretch>::default();
    columns.add("host", |_| host_name()).wide();
    columns.add("device", |row| row.index().map(|index| index.to_string())).heading("gpu");
    columns.add("state", |row| row.what.name().to_owned());
    columns.add("user", |row| row.user.map(user::name));
    columns.add("id", |row| row.id.clone());
    columns.add("from", |row| Some(estimate(row.from?, host, is_brief)));
    columns.add("until", |row| Some(estimate(row.until?, host, is_brief)));
    columns.add("mem_mib", |row| row.share);
    columns.add("preemptible", |row| row.yields).heading("yields");
    columns.add("tag", |row| row.label.tag.clone()).squeeze(Squeeze::CutMiddle);
    columns.add("command", |row| row.label.command.clone());
    columns.add("uuid", |row| Some(row.device.as_ref()?.1.as_ref()?.to_string())).wide();
    Table::new(&args.output, &columns, &rows)
}
