//! What a long queue costs while nothing moves.
//!
//! CPU and PSS cover the waiters and their helpers, those that end meanwhile too, but not kernel
//! memory.

use crate::contender::Contender;
use crate::host::Host;
use crate::processes::Orphans;
use crate::processes::Process;
use crate::report::Figure;
use crate::report::Row;
use crate::report::Unit;
use crate::waiters::Requests;
use crate::waiters::Waiters;
use std::time::Duration;
use std::time::Instant;

/// A waiter reports once a minute, or less often in a crowd. A shorter window would miss that.
fn window(waiters: usize) -> Duration {
    Duration::from_secs(60) * (1 + waiters as u32 / 400)
}

pub fn identical() -> Vec<Row> {
    let name = "1,000 idle waiters";
    let rows = measure(name, 4, Requests::Identical, 1000)
        .map(|[cpu, pss]| vec![cpu.at_most(5.0, 1.0), pss.at_most(400.0, 200.0)]);
    Row::or_failed(name, rows)
}

pub fn distinct() -> Vec<Row> {
    let name = format!("{}, idle", Requests::Distinct.describe(300));
    let rows = measure(&name, 8, Requests::Distinct, 300)
        .map(|[cpu, pss]| vec![cpu.at_most(3.0, 0.5), pss.at_most(150.0, 80.0)]);
    Row::or_failed(&name, rows)
}

/// CPU and PSS, with flock's taken at the same time.
fn measure(
    name: &str,
    gpus: usize,
    requests: Requests,
    count: usize,
) -> Result<[Figure; 2], String> {
    let orphans = Orphans::adopt();
    let (ours, flock) = (Contender::ours(Host::free(gpus)), Contender::flock(gpus));
    // No job gets as far as running.
    let our_waiters = Waiters::gather(&ours, requests, &(0..=0), count)?;
    let flock_waiters = Waiters::gather(&flock, requests, &(0..=0), count)?;
    let both_sides = || {
        let mut our_processes = our_waiters.crowd.with_helpers(&ours.rig);
        our_processes.extend(orphans.ended());
        [our_processes, flock_waiters.crowd.with_helpers(&flock.rig)]
    };
    let cpu_seconds =
        |side: Vec<Process>| side.iter().map(Process::cpu_time).sum::<Duration>().as_secs_f64();
    let pss_mb = |side: Vec<Process>| side.iter().map(Process::pss_bytes).sum::<u64>() as f64 / 1e6;

    let (before, began) = (both_sides().map(cpu_seconds), Instant::now());
    std::thread::sleep(window(count));
    let (after, seconds) = (both_sides().map(cpu_seconds), began.elapsed().as_secs_f64());
    let cpu = [0, 1].map(|side| 100.0 * (after[side] - before[side]) / seconds);
    let pss = both_sides().map(pss_mb);
    if !our_waiters.crowd.is_whole() || !flock_waiters.crowd.is_whole() {
        return Err("a waiter exited".into());
    }

    let figure = |what, unit, [value, flock]: [f64; 2]| {
        Figure::new(&format!("{name}, {what}"), unit, value).against("flock(1)", flock)
    };
    Ok([figure("CPU", Unit::Percent, cpu), figure("PSS", Unit::Megabytes, pss)])
}
