use super::fixtures::{CAPACITY, claim, host, request, ticket};
use super::*;
use crate::model::claim::Claim;
use crate::model::device::{GpuProcess, Link, Links, Role};
use crate::model::request::Cap;
use crate::model::units::{Fraction, Mib};
use crate::sys::process::{Identity, ProcessId};
use crate::sys::{Pid, Uid};
use jiff::SignedDuration;
use proptest::prelude::*;

fn granted(host: &Host, request: &Request) -> Option<Vec<u32>> {
    let Decision::Grant(grant) = decide(host, request, None) else { return None };
    Some(grant.slots.iter().map(|slot| slot.index.gpu).collect())
}

fn take(host: &mut Host, request: &Request) -> Option<Claim> {
    let Decision::Grant(grant) = decide(host, request, None) else { return None };
    host.claims.push(claim(host, request, grant));
    host.now += SignedDuration::from_secs(1);
    host.claims.last().cloned()
}

fn start_process(host: &mut Host, gpu: usize, owner: Option<u32>, mib: u64) {
    let id = ProcessId { pid: Pid(9), start_ticks: 9 };
    let identity = owner.map(|owner| Identity {
        id,
        owner: Uid(owner),
        name: "python".into(),
        started: host.now,
    });
    let device = &mut host.gpus.devices[gpu];
    device.processes.push(GpuProcess {
        pid: id.pid,
        memory: Some(Mib(mib)),
        role: Role::Compute,
        identity,
    });
    device.memory.as_mut().unwrap().used.0 += mib;
}

fn wait(host: &mut Host, request: Request) {
    host.tickets.push(ticket(host, request));
    host.now += SignedDuration::from_secs(1);
}

#[test]
fn a_share_sees_the_larger_of_each_users_booking_and_use() {
    let mut host = host(1);
    for (owner, booked, used) in [(1, 20, 5), (2, 10, 30)] {
        let share = request(&host, owner, 1, Some(booked));
        take(&mut host, &share).unwrap();
        start_process(&mut host, 0, Some(owner), used << 10);
    }
    start_process(&mut host, 0, None, 10 << 10);
    assert!(granted(&host, &request(&host, 3, 1, Some(20))).is_some());
    assert!(granted(&host, &request(&host, 3, 1, Some(21))).is_none());
}

#[test]
fn a_request_kept_out_by_unclaimed_use_collects_nothing() {
    let mut host = host(2);
    start_process(&mut host, 0, Some(9), 100);
    let mut both = request(&host, 1, 2, None);
    wait(&mut host, both.clone());
    assert_eq!(granted(&host, &request(&host, 2, 1, None)), Some(vec![1]));
    // Unless that use is a claimed job on its way out.
    both.recently_claimed = vec![host.gpus.devices[0].uuid.clone()];
    host.tickets[0].plea.request = both;
    assert_eq!(granted(&host, &request(&host, 2, 1, None)), None);
}

#[test]
fn a_turn_over_a_day_old_goes_before_a_user_who_holds_less() {
    let mut host = host(2);
    let one = request(&host, 1, 1, None);
    take(&mut host, &one).unwrap();
    wait(&mut host, one);
    assert!(granted(&host, &request(&host, 2, 1, None)).is_some());
    host.now += SignedDuration::from_hours(25);
    assert!(granted(&host, &request(&host, 2, 1, None)).is_none());
}

#[test]
fn a_share_counts_as_its_fraction_in_the_order_of_users() {
    let mut host = host(3);
    for (owner, gib) in [(1, None), (2, Some(10)), (2, Some(10)), (2, Some(10))] {
        let held = request(&host, owner, 1, gib);
        take(&mut host, &held).unwrap();
    }
    let whole = request(&host, 1, 1, None);
    wait(&mut host, whole);
    assert_eq!(granted(&host, &request(&host, 2, 1, None)), Some(vec![2]));
}

fn requests() -> impl Strategy<Value = (u32, usize, Option<u64>, bool)> {
    (1u32..4, 1usize..4, prop::option::of(1u64..80), prop::bool::weighted(0.2))
}

fn build(host: &Host, (owner, count, gib, stack): (u32, usize, Option<u64>, bool)) -> Request {
    let mut request = request(host, owner, count, gib);
    request.terms.stack = stack.then_some(Fraction::percent(50));
    request
}

pub(super) fn assert_nothing_overlaps(host: &Host) {
    for device in &host.gpus.devices {
        let here: Vec<&Claim> =
            host.claims.iter().filter(|claim| claim.slot(device).is_some()).collect();
        assert!(here.iter().filter_map(|claim| claim.mem_mib()).sum::<Mib>() <= CAPACITY);
        for claim in &here {
            match claim.extent {
                Extent::Whole => assert_eq!(here.len(), 1),
                Extent::Stack => assert!(here.iter().all(|other| other.owner == claim.owner)),
                Extent::Share => {}
            }
        }
    }
}

proptest! {
    #![proptest_config(crate::model::seeded(256))]

    #[test]
    fn grants_never_overlap_nor_pass_a_cap_nor_take_a_busy_device_whole(
        asked in prop::collection::vec(requests(), 1..20), busy in 0usize..4, cap in 1usize..5
    ) {
        let mut host = host(4);
        start_process(&mut host, busy, Some(9), 1000);
        for asked in asked {
            let mut request = build(&host, asked);
            request.terms.caps = vec![Cap { devices: cap, group: None }];
            let Some(claim) = take(&mut host, &request) else { continue };
            prop_assert_eq!(claim.devices.len(), request.min);
            prop_assert!(claim.extent == Extent::Share || claim.slot(&host.gpus.devices[busy]).is_none());
            let held = |device: &&crate::Device| host.claims.iter().any(|other| other.owner == claim.owner && other.slot(device).is_some());
            prop_assert!(host.gpus.devices.iter().filter(held).count() <= cap);
            assert_nothing_overlaps(&host);
        }
    }

    #[test]
    fn of_requests_that_race_those_that_verify_never_overlap(asked in prop::collection::vec(requests(), 2..8)) {
        let (before, mut after) = (host(3), host(3));
        for (position, asked) in asked.into_iter().enumerate() {
            let request = build(&before, asked);
            let claim = take(&mut before.clone(), &request).unwrap();
            let fits = verify::still_fits(&after, &request, &claim, after.now);
            prop_assert!(fits || position > 0);
            after.claims.extend(fits.then_some(claim));
            assert_nothing_overlaps(&after);
        }
    }

    #[test]
    fn the_weakest_link_of_a_placement_is_as_good_as_any(
        seats in prop::collection::vec((0u8..2, 0u8..2), 6), count in 2usize..5
    ) {
        let link = |a: usize, b: usize| match (seats[a].0 == seats[b].0, seats[a].1 == seats[b].1) {
            (true, true) => Link::NvLink,
            (true, false) => Link::Switch,
            (false, _) => Link::System,
        };
        let weakest = |set: &[usize]| set.iter().flat_map(|a| set.iter().filter(move |b| *b < a).map(|b| link(*a, *b))).min();
        let mut host = host(6);
        host.links = Some(Links((0..6).map(|a| (0..a).map(|b| link(a, b)).collect()).collect()));
        let chosen: Vec<usize> = granted(&host, &request(&host, 1, count, None)).unwrap().iter().map(|gpu| *gpu as usize).collect();
        let sets = (0..64usize).map(|bits| (0..6).filter(|gpu| bits >> gpu & 1 == 1).collect::<Vec<_>>());
        prop_assert_eq!(weakest(&chosen), sets.filter(|set| set.len() == count).map(|set| weakest(&set)).max().unwrap());
    }
}
