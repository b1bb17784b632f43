//! `--hosts`: the time from a GPU's release on either of two hosts to the start of the job.

use crate::report::{Figure, Row};
use crate::rig::{Lab, Run, is_root};
use std::time::{Duration, SystemTime};

const NAME: &str = "--hosts: from a release to the job's start";
const RUNS: usize = 21;

pub fn measure() -> Vec<Row> {
    if !is_root() {
        return vec![Row::no_figure(NAME, "needs root and sshd")];
    }
    let lab = Lab::new(1);
    let samples = (0..RUNS).map(|run| time_to_start(&lab, run % 2)).collect();
    vec![Figure::median(NAME, samples).at_most(100.0, 30.0)]
}

fn time_to_start(lab: &Lab, released: usize) -> Duration {
    let mut holders = Vec::from(lab.hosts().map(|host| host.holder("", "0")));
    let job = lab.desk.tool("gpu-exec -q --hosts gpu1,gpu2 date +%s%N").start();
    lab.hosts().iter().for_each(|host| host.await_tickets(1));
    // A real waiter has long gone to sleep.
    std::thread::sleep(Duration::from_millis(100));
    let began = SystemTime::UNIX_EPOCH.elapsed().unwrap();
    holders.remove(released).finish().ok();
    let started = Duration::from_nanos(job.finish().ok().trim().parse().unwrap());
    holders.remove(0).finish().ok();
    started - began
}
