//! How soon `gpu-wait` returns, and what it costs meanwhile, with a million records in history.
//!
//! The time runs from closing the stdin of a job's `cat` to gpu-wait's exit, 21 times. The CPU is
//! over 20 s, while 1,000 jobs of its tag wait.

use crate::history;
use crate::processes::Process;
use crate::report::{Figure, Row, Unit};
use crate::rig::{Rig, Run, eventually};
use std::process::Stdio;
use std::time::{Duration, Instant};

const RUNS: usize = 21;
const JOBS: usize = 1000;
const WINDOW: Duration = Duration::from_secs(20);

pub fn measure() -> Vec<Row> {
    let rig = history::host_with(1_000_000);
    let samples = (0..RUNS).map(|run| time_to_return(&rig, &format!("run-{run}"))).collect();
    vec![
        Figure::median("from a job's end to gpu-wait's", samples).at_most(50.0, 20.0),
        Figure::new("gpu-wait for 1,000 jobs: CPU", Unit::Percent, idle_cpu(&rig))
            .at_most(1.0, 0.5),
    ]
}

fn time_to_return(rig: &Rig, tag: &str) -> Duration {
    let mut job = rig.command("gpu-exec");
    let mut job = job.args(["--tag", tag, "cat"]).stdin(Stdio::piped()).spawn().unwrap();
    eventually("it runs", || rig.column("claims", "tag") == tag);
    let mut waiter = rig.command("gpu-wait").arg(tag).spawn().unwrap();
    // A real one has long gone to sleep.
    std::thread::sleep(Duration::from_millis(200));
    let began = Instant::now();
    drop(job.stdin.take());
    assert!(waiter.wait().unwrap().success());
    let taken = began.elapsed();
    assert!(job.wait().unwrap().success());
    taken
}

fn idle_cpu(rig: &Rig) -> f64 {
    let _holder = rig.holder("", "0");
    let _jobs = rig.crowd(std::iter::repeat_n("--tag many", JOBS));
    rig.await_tickets(JOBS);
    let waiter = rig.tool("gpu-wait many").start();
    // Time to read the records.
    std::thread::sleep(Duration::from_secs(2));
    let cpu = || Process::read(waiter.pid()).expect("it waits").cpu_time();
    let before = cpu();
    std::thread::sleep(WINDOW);
    100.0 * (cpu() - before).div_duration_f64(WINDOW)
}
