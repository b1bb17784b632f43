//! Claims and tickets, one a line, as any user could write them, through the policy.
#![no_main]

use gpu_core::sys::Uid;
use gpu_core::*;
use std::sync::LazyLock;

static GPUS: LazyLock<Inventory> = LazyLock::new(gpuutils_fuzz::inventory);

libfuzzer_sys::fuzz_target!(|text: &str| {
    let mut host = Host::default();
    host.gpus = GPUS.clone();
    host.now = "2026-01-01T00:00:00Z".parse().unwrap();
    for (number, line) in text.lines().enumerate() {
        if let Ok(claim) = serde_json::from_str::<Claim>(line) {
            // An ID is a file's name, so there is only one of each.
            if host.claim(&claim.id).is_none() {
                host.claims.push(Claim { owner: Uid(1000 + number as u32 % 2), ..claim });
            }
        } else if let Ok(plea) = serde_json::from_str::<Plea>(line) {
            let place = Place::parse(&format!("{number}.{}.0.0", plea.request.terms.owner));
            host.tickets.push(Ticket { place: place.unwrap(), plea, fresh: true });
        }
    }
    let names = |user: Uid| user.to_string();
    for device in &host.gpus.devices {
        status(&host, device, Size::Mib(Mib(1024)));
        covering(&host, device, Uid(1000), &[]);
    }
    for claim in &host.claims {
        assert!(claim.gpus() <= claim.devices.len() as f64);
        in_use(&host, claim);
    }
    for Ticket { place, plea: Plea { request, .. }, .. } in in_order(&host, host.tickets.clone()) {
        following(&host, &request, names);
        explain(&host, &request);
        match decide(&host, &request, Some(place)) {
            Decision::Wait(shortfall) => drop(shortfall.describe(&host, &request, names)),
            Decision::Grant(_) if !request.ancestors.is_empty() => {}
            Decision::Grant(grant) => {
                let whole = |claim: &&Claim| claim.extent == Extent::Whole;
                let outermost = host.claims.iter().filter(|claim| claim.ancestors.is_empty());
                let mut taken = outermost.filter(whole).flat_map(|claim| &claim.devices);
                assert!(taken.all(|taken| grant.slots.iter().all(|slot| slot.uuid != taken.uuid)));
            }
        }
    }
});
