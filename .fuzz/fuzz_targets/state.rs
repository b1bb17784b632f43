//! Claims, bookings and tickets, one a line, as any user could write them, through the schedule.
#![no_main]

use gpu_core::model::*;
use gpu_core::policy::*;
use gpu_core::reason;
use gpu_core::sys::Uid;
use std::sync::LazyLock;

static GPUS: LazyLock<Inventory> = LazyLock::new(gpuutils_fuzz::inventory);

libfuzzer_sys::fuzz_target!(|text: &str| {
    let mut host = Host::default();
    host.gpus = GPUS.clone();
    host.now = "2026-01-01T00:00:00Z".parse().unwrap();
    for (number, line) in text.lines().enumerate() {
        if let Ok(claim) = serde_json::from_str::<Claim>(line) {
            // An ID is a file's name, so there is only one of each.
            if host.claims.iter().chain(&host.bookings).all(|other| other.id != claim.id) {
                let claim = Claim { owner: Uid(1000 + number as u32 % 2), ..claim };
                let list = if claim.is_booking() { &mut host.bookings } else { &mut host.claims };
                list.push(claim);
            }
        } else if let Ok(body) = serde_json::from_str::<TicketBody>(line) {
            let id = TicketId::parse(&format!("{number}.{}.0.0", body.request.terms.owner));
            host.tickets.push(Ticket { id: id.unwrap(), body, is_responsive: true });
        }
    }
    for device in &host.gpus.devices {
        status(&host, device, Size::Mib(Mib(1024)));
        covering(&host, device, Uid(1000), &[]);
    }
    for claim in &host.claims {
        assert!(claim.gpus() <= claim.devices.len() as f64);
        in_use(&host, claim);
    }
    let forecast = forecast(&host, Size::Mib(Mib(1024)));
    assert!(host.tickets.iter().filter_map(|it| forecast.starts_by(it)).all(|by| by >= host.now));
    let schedule = schedule(&host);
    assert_eq!(schedule.rows().len(), host.tickets.len());
    let outermost = host.claims.iter().filter(|claim| claim.ancestors.is_empty());
    let whole = outermost.filter(|claim| claim.extent == Extent::Whole);
    let mut taken: Vec<&Uuid> =
        whole.flat_map(|claim| &claim.devices).map(|slot| &slot.uuid).collect();
    let mut kept: Vec<&Uuid> = Vec::new();
    for row in schedule.rows() {
        let request = &row.ticket.body.request;
        reason::following(&host, request);
        explain(&host, request);
        if let Some(shortfall) = schedule.shortfall(row) {
            assert!(!matches!(row.action, Action::Start(_)));
            reason::of_shortfall(&shortfall, &host, request);
        }
        // Nobody starts on a device that is claimed whole, or granted whole to an earlier row.
        // Only a job that will end or yield borrows one that is kept.
        match &row.action {
            _ if !request.ancestors.is_empty() => {}
            Action::Start(grant) => {
                assert!(grant.slots.iter().all(|slot| !taken.contains(&&slot.uuid)));
                let timing = request.terms.timing;
                if !timing.preemptible && timing.limit.is_none() && timing.deadline.is_none() {
                    assert!(grant.slots.iter().all(|slot| !kept.contains(&&slot.uuid)));
                }
                if grant.extent == Extent::Whole {
                    taken.extend(grant.slots.iter().map(|slot| &slot.uuid));
                }
            }
            Action::Keep(keep) => kept.extend(&keep.devices),
            _ => {}
        }
    }
});
