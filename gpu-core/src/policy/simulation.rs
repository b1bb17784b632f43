//! Whole workloads run through the policy, on a pretend clock.

use super::fixtures::{claim, host, request, ticket};
use super::tests::assert_nothing_overlaps;
use super::{Decision, decide};
use crate::model::Host;
use crate::model::ticket::{Ticket, Turn};
use jiff::{SignedDuration, Timestamp};

const MINUTE: i64 = 60;
const DAY: i64 = 86_400;

#[derive(Clone, Copy)]
struct Job {
    arrives: i64,
    owner: u32,
    count: usize,
    gib: Option<u64>,
    runs: i64,
}

fn job(arrives: i64, owner: u32, count: usize, runs: i64) -> Job {
    Job { arrives, owner, count, gib: None, runs }
}

/// When each job starts, on four GPUs. Heads wake in a random order, as real ones do.
fn simulate(jobs: &[Job], seed: u64) -> Vec<i64> {
    let (mut host, mut random) = (host(4), fastrand::Rng::with_seed(seed));
    let (mut starts, mut waiting) = (vec![None; jobs.len()], Vec::<(usize, Ticket)>::new());
    let mut ends = Vec::new();
    let mut next = Some(0);
    while let Some(second) = next {
        host.now = Timestamp::from_second(second).unwrap();
        host.claims.retain(|claim| !ends.contains(&(claim.id.clone(), second)));
        ends.retain(|(_, end)| *end > second);
        for (number, job) in jobs.iter().enumerate().filter(|(_, job)| job.arrives == second) {
            host.now += SignedDuration::from_micros(1);
            waiting.push((number, ticket(&host, request(&host, job.owner, job.count, job.gib))));
        }
        while let Some(number) = grant_one(&mut host, &mut waiting, &mut random) {
            assert_nothing_overlaps(&host);
            starts[number] = Some(second);
            ends.push((host.claims.last().unwrap().id.clone(), second + jobs[number].runs));
        }
        let events = jobs.iter().map(|job| job.arrives).chain(ends.iter().map(|(_, end)| *end));
        next = events.filter(|event| *event > second).min();
    }
    starts.into_iter().map(|start| start.expect("a job was never served")).collect()
}

fn grant_one(
    host: &mut Host,
    waiting: &mut Vec<(usize, Ticket)>,
    random: &mut fastrand::Rng,
) -> Option<usize> {
    host.now += SignedDuration::from_micros(1);
    host.tickets.clear();
    for (_, ticket) in waiting.iter() {
        if !host.tickets.iter().any(|head| head.place.same_chain(&ticket.place)) {
            host.tickets.push(ticket.clone());
        }
    }
    random.shuffle(&mut host.tickets);
    let (head, grant) = host.tickets.iter().find_map(|head| {
        match decide(host, &head.plea.request, Some(head.place)) {
            Decision::Grant(grant) => Some((head.clone(), grant)),
            Decision::Wait(_) => None,
        }
    })?;
    host.claims.push(claim(host, &head.plea.request, grant));
    host.turns.retain(|turn| {
        turn.served.owner != head.place.owner || turn.served.arrival < head.place.arrival
    });
    host.turns.push(Turn { served: head.place, at: host.now });
    Some(waiting.remove(waiting.iter().position(|(_, ticket)| ticket.place == head.place)?).0)
}

#[test]
fn mixed_users_sizes_and_shares_are_all_served_and_nothing_is_overbooked() {
    for seed in 0..8 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut mixed = || Job {
            gib: random.choice([None, None, Some(10), Some(30), Some(60)]).unwrap(),
            ..job(
                random.i64(0..DAY),
                random.u32(1..5),
                random.choice([1, 1, 1, 2, 4]).unwrap(),
                random.i64(1..30 * MINUTE),
            )
        };
        let jobs: Vec<Job> = std::iter::repeat_with(&mut mixed).take(200).collect();
        let longest_wait =
            jobs.iter().zip(simulate(&jobs, seed)).map(|(job, start)| start - job.arrives).max();
        assert!(longest_wait.unwrap() < DAY, "seed {seed}");
    }
}

#[test]
fn a_newcomer_passes_another_users_sweep_of_a_thousand_jobs() {
    let mut jobs: Vec<Job> =
        (0..1000).map(|number| job(0, 1, 1, 10 * MINUTE + number % 7)).collect();
    jobs.push(job(25 * MINUTE, 2, 1, MINUTE));
    jobs.push(job(45 * MINUTE, 3, 4, MINUTE));
    let starts = simulate(&jobs, 1);
    assert!(starts[1000] < 31 * MINUTE, "the next free GPU");
    assert!(starts[1001] < 62 * MINUTE, "the round after the jobs that were running");
    assert!(starts[..1000].is_sorted());
}

#[test]
fn a_request_for_all_four_behind_a_three_day_job_does_not_idle_the_other_three() {
    let mut jobs = vec![job(0, 1, 1, 3 * DAY), job(1, 2, 4, MINUTE)];
    jobs.extend((0..300).map(|_| job(2, 3, 1, 60 * MINUTE)));
    let starts = simulate(&jobs, 1);
    assert_eq!(starts[2..].iter().filter(|start| **start < 3 * DAY).count(), 3 * 72);
    assert!((3 * DAY..3 * DAY + 60 * MINUTE).contains(&starts[1]));
}

#[test]
fn a_stream_of_small_shares_starves_neither_a_large_share_nor_a_whole_device() {
    for gib in [Some(70), None] {
        let mut jobs: Vec<Job> = (0..400)
            .map(|number| Job { gib: Some(20), ..job(0, 1, 1, 10 * MINUTE + number * 37 % 300) })
            .collect();
        jobs.push(Job { gib, ..job(MINUTE, 2, 1, MINUTE) });
        assert!(simulate(&jobs, 1)[400] < 32 * MINUTE);
    }
}

#[test]
fn a_user_whose_oldest_ticket_is_stuck_does_not_go_first_with_the_rest() {
    let mut jobs = vec![job(0, 3, 1, 5 * DAY), job(1, 1, 4, MINUTE)];
    jobs.extend((0..300).map(|_| job(2, 1, 1, 60 * MINUTE)));
    jobs.push(job(2 * DAY, 2, 1, MINUTE));
    assert!(simulate(&jobs, 1)[302] <= 2 * DAY + 60 * MINUTE);
}
