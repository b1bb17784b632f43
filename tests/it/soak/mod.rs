//! Everything at once, under `gpu-reap --kill`. `SOAK_JOBS` sets the size, and `SOAK_SEED` the
//! choices.
//!
//! A `crowd` of workers keeps the host busy, while `duels` and `troubles` go on in its midst. No
//! check takes the tools' word: each `job` looks for overlap itself, a wrong kill shows in an exit
//! status or in syslog, a stuck request outlasts the rig's patience, and `growth` is read from the
//! state folder and /proc. The soak ends once enough jobs have run and everything has happened.

mod crowd;
mod duels;
mod growth;
mod host;
#[expect(dead_code, reason = "it is a program of its own, and is named here to be linted")]
mod job;
mod other_hosts;
mod troubles;

use crate::hardware::kinds::start_a_desktop;
use crate::reap::node::{KILL, assert_alive};
use crate::rig::*;
use fastrand::Rng;
use host::{GPUS, Host, pause};
use std::sync::LazyLock;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

const WORKERS: usize = 9;
const PROGRESS_EVERY: Duration = Duration::from_secs(30);

static JOBS: LazyLock<u64> = LazyLock::new(|| setting("SOAK_JOBS", 1000));
static SEED: LazyLock<u64> = LazyLock::new(|| setting("SOAK_SEED", 1));

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().expect(name))
}

#[test]
#[ignore = "needs root and tests/last-release.sh"]
fn mixed_jobs_never_overlap_hang_litter_or_die_wrongly_under_every_kind_of_trouble() {
    let (jobs, seed) = (*JOBS, *SEED);
    let (host, mut seeds) = (&Host::new(), Rng::with_seed(seed));
    let (began, limit) = (Instant::now(), Duration::from_secs(300 + jobs / 10));
    let mut desktop = start_a_desktop(host);
    let mut reaper = host.watcher(&format!("{KILL} --all --query-interval 0.2"));
    let (mut peaks, mut covered, mut reported) = (growth::Peaks::default(), 0, began);

    std::thread::scope(|scope| {
        for number in 0..WORKERS {
            let mut worker = crowd::Worker::new(host, number, seeds.fork());
            scope.spawn(move || host.repeat(|| worker.work()));
        }
        let mut duels = duels::Duels::new(host, seeds.fork());
        scope.spawn(move || host.repeat(|| duels.fight_the_next()));
        for trouble in troubles::ALL {
            let mut random = seeds.fork();
            scope.spawn(move || host.repeat(|| trouble(host, &mut random)));
        }
        host.repeat(|| {
            pause(500);
            host.assert_no_overlap();
            assert!(is_running(reaper.pid()), "the reaper died: {}", reaper.says(""));
            peaks.check(host, reaper.pid());
            growth::forget_killed_jobs(host);
            let lines = std::iter::from_fn(|| reaper.line_so_far());
            covered += lines.filter(|line| line.ends_with(",covered")).count();
            let (counts, run) = (host.counts(), host.jobs_run());
            if run >= jobs && covered > 0 && counts.values().all(|count| *count > 0) {
                host.is_over.store(true, Relaxed);
            }
            assert!(began.elapsed() < limit, "out of time, with {covered} covered: {counts:?}");
            if reported.elapsed() > PROGRESS_EVERY {
                println!("{run} jobs in {:.0?}; {peaks:?}", began.elapsed());
                reported = Instant::now();
            }
        });
    });

    host.assert_no_overlap();
    drop(reaper);
    desktop.iter_mut().for_each(assert_alive);
    troubles::only_squatters_logged(host);
    eventually("every claim has ended", || host.ls("claims").is_empty());
    assert_eq!(host.ls("queue").len(), 0);
    assert_eq!(host.ok("gpu-exec -n all printenv GPU_COUNT"), GPUS.to_string());
    drop(desktop);
    eventually("every process has ended", || host.processes().is_empty());
    let left = host.state_files("");
    assert!(host.state_files("claim.").len() <= growth::MOST_EXPIRED_LEASES, "{left:?}");
    println!(
        "seed {seed}: {} jobs ran in {:.0?}; {:?}; the reaper saw {covered} covered uses; \
         slowest request {:.1?}; {peaks:?}; {} state files at the end",
        host.jobs_run(),
        began.elapsed(),
        host.counts(),
        host.slowest_request.lock().unwrap(),
        left.len(),
    );
}
