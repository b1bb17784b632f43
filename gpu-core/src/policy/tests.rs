use super::fixtures::{CAPACITY, claim, host, request, ticket, trial};
use super::schedule::{Action, schedule};
use super::verify;
use crate::model::{
    Cap, Claim, Extent, Fraction, GpuProcess, Host, Identity, Link, Links, Mib, Pid, ProcessId,
    Request, Role, Uid,
};
use jiff::SignedDuration;
use proptest::prelude::*;

fn granted(host: &Host, request: &Request) -> Option<Vec<u32>> {
    let grant = trial(host, request)?;
    Some(grant.slots.iter().map(|slot| slot.index.gpu).collect())
}

fn take(host: &mut Host, request: &Request) -> Option<Claim> {
    let grant = trial(host, request)?;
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
        is_trace: false,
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
    let both = request(&host, 1, 2, None);
    wait(&mut host, both);
    assert_eq!(granted(&host, &request(&host, 2, 1, None)), Some(vec![1]));
    // Unless that use is a claimed job on its way out.
    host.tickets[0].body.report.recently_claimed = vec![host.gpus.devices[0].uuid.clone()];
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
fn shares_count_in_whole_gpus_rounded_down_in_the_order_of_users() {
    for (shares, passed) in [(7, false), (8, true)] {
        let mut host = host(2);
        for _ in 0..shares {
            let share = request(&host, 1, 1, Some(10));
            take(&mut host, &share).unwrap();
        }
        let whole = request(&host, 1, 1, None);
        wait(&mut host, whole);
        assert_eq!(granted(&host, &request(&host, 2, 1, None)).is_some(), passed);
    }
}

#[test]
fn when_several_devices_come_free_each_goes_to_whoever_then_holds_least() {
    let mut host = host(8);
    let four = request(&host, 2, 4, None);
    take(&mut host, &four).unwrap();
    for owner in [2, 2, 2, 2, 1, 1, 1, 1] {
        let one = request(&host, owner, 1, None);
        wait(&mut host, one);
    }
    let schedule = schedule(&host);
    let starts = schedule.rows().iter().filter(|row| matches!(row.action, Action::Start(_)));
    assert_eq!(starts.map(|row| row.ticket.id().owner.0).collect::<Vec<_>>(), [1; 4]);
}

#[test]
fn a_large_request_goes_before_one_who_holds_less_only_once_it_has_been_passed() {
    let mut host = host(4);
    let (own, large) = (request(&host, 1, 1, None), request(&host, 1, 3, None));
    take(&mut host, &own).unwrap();
    wait(&mut host, large);
    let small = request(&host, 2, 1, None);
    assert!(take(&mut host, &small).is_some());
    assert_eq!(granted(&host, &request(&host, 3, 1, None)), None);
}

fn requests() -> impl Strategy<Value = (u32, usize, Option<u64>, bool)> {
    (1u32..4, 1usize..4, prop::option::of(1u64..80), prop::bool::weighted(0.2))
}

fn build(host: &Host, (owner, count, gib, stack): (u32, usize, Option<u64>, bool)) -> Request {
    let mut request = request(host, owner, count, gib);
    request.terms.stack = stack.then_some(Fraction::percent(50));
    request
}

/// Checks the outermost claims, and those inside each claim.
pub(super) fn assert_nothing_overlaps(host: &Host) {
    for claim in &host.claims {
        for device in host.gpus.devices.iter().filter(|device| claim.slot(device).is_some()) {
            // A booking stands for the claims in it only on the devices that it holds.
            let is_around = |it: &&Claim| !it.is_booking() || it.slot(device).is_some();
            let parent = |claim: &Claim| {
                claim.ancestors.iter().rev().filter_map(|id| host.claim(id)).find(is_around)
            };
            let is_beside =
                |other: &&Claim| parent(other).map(|it| &it.id) == parent(claim).map(|it| &it.id);
            let here: Vec<&Claim> = host.claims_on(device).filter(is_beside).collect();
            let room = parent(claim).and_then(Claim::mem_mib).unwrap_or(CAPACITY);
            assert!(here.iter().filter_map(|claim| claim.mem_mib()).sum::<Mib>() <= room);
            // The innermost shares must fit the device, whatever lies between.
            let is_divided =
                |outer: &Claim| host.claims.iter().any(|it| it.ancestors.contains(&outer.id));
            let innermost = host.claims_on(device).filter(|it| !is_divided(it));
            assert!(innermost.filter_map(Claim::mem_mib).sum::<Mib>() <= CAPACITY);
            assert!(parent(claim).is_none_or(|parent| parent.slot(device).is_some()));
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
            let held = |device: &&crate::model::Device| host.claims.iter().any(|other| other.owner == claim.owner && other.slot(device).is_some());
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
            (true, true) => Link::Direct,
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
