//! The job that every contender runs: this same program, noting when it began and ended.

use crate::rig::Rig;
use nix::time::{ClockId, clock_gettime};
use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::time::Duration;

pub const FLAG: &str = "--job";

pub fn words() -> Vec<String> {
    vec![std::env::current_exe().unwrap().to_str().unwrap().into(), FLAG.into()]
}

fn now() -> Duration {
    clock_gettime(ClockId::CLOCK_MONOTONIC).unwrap().into()
}

pub fn run() -> ! {
    let began = now().as_nanos();
    let device = std::env::var("CUDA_VISIBLE_DEVICES").unwrap();
    let mut log = File::options().append(true).create(true).open("log").unwrap();
    File::open("barrier").unwrap().lock_shared().unwrap();
    // Of uneven length, so that the devices do not all change hands together.
    std::thread::sleep(Duration::from_micros(fastrand::u64(20_000..60_000)));
    log.write_all(format!("{device} {began} {}\n", now().as_nanos()).as_bytes()).unwrap();
    std::process::exit(0)
}

/// Clears the log. No job ends until the result is dropped.
pub fn barrier(rig: &Rig) -> File {
    rig.write("work/log", "");
    let barrier = File::create(rig.path("work/barrier")).unwrap();
    barrier.lock().unwrap();
    barrier
}

/// From each logged job's end to the start of the next on its device. `None` if two overlapped.
pub fn gaps(rig: &Rig) -> Option<Vec<Duration>> {
    let log = rig.read("work/log");
    let mut last_end = BTreeMap::new();
    let mut gaps = Vec::new();
    for line in log.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n')) {
        let fields: Vec<_> = line.split(' ').collect();
        let [began, ended] = [1, 2].map(|at| Duration::from_nanos(fields[at].parse().unwrap()));
        if let Some(previous) = last_end.insert(fields[0], ended) {
            gaps.push(began.checked_sub(previous)?);
        }
    }
    Some(gaps)
}
