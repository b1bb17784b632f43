//! gpu-reap on a crowded host: the time of one pass, and whether a watcher grows.
//!
//! A pass lists 1,000 real processes on eight GPUs, 21 times. Memory is that of a watcher and its
//! probe, after 200 passes and after 10,000 more.

#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../../tests/it/reap/node.rs"]
mod node;

use crate::processes;
use crate::processes::wait_until_no_helper_is_left;
use crate::report::Figure;
use crate::report::Row;
use crate::rig::ALICE;
use crate::rig::List;
use crate::rig::Process;
use crate::rig::is_root;
use node::Node;
use std::os::unix::process::CommandExt;
use std::process::Child;
use std::process::Stdio;
use std::time::Instant;

const GPUS: usize = 8;
const PROCESSES: usize = 1000;
const RUNS: usize = 21;
const WARM_UP: usize = 200;
const PASSES: usize = 10_000;

pub fn one_pass() -> Vec<Row> {
    let node = Node::new(GPUS);
    node.claim("-d 0-3 --for 1h");
    let (reader, writer) = std::io::pipe().unwrap();
    let start = |_| {
        let mut cat = node.command("cat");
        if is_root() {
            cat.uid(ALICE);
        }
        cat.stdin(reader.try_clone().unwrap()).spawn().unwrap()
    };
    let crowd: Vec<Child> = (0..PROCESSES).map(start).collect();
    node.scene(|scene| {
        for (position, child) in crowd.iter().enumerate() {
            let process = Process { pid: child.id(), mib: Some(100), list: List::Compute };
            scene.gpus[position % GPUS].processes.push(process);
        }
    });
    assert_eq!(node.reap("--no-header").stdout.lines().count(), PROCESSES / 2);
    let time = |_| {
        let began = Instant::now();
        let status = node.command("gpu-reap").stdout(Stdio::null()).status().unwrap();
        assert_eq!(status.code(), Some(1));
        began.elapsed()
    };
    let samples = (0..RUNS).map(time).collect();
    drop(writer);
    for mut child in crowd {
        child.wait().unwrap();
    }
    vec![Figure::median("gpu-reap, one pass over 1,000 processes", samples).at_most(100.0, 50.0)]
}

pub fn watcher_memory() -> Vec<Row> {
    let node = Node::new(GPUS);
    node.claim("-d 0 --for 1h");
    // A probe that gpu-claim left would end between the two sums, and hide that much growth.
    wait_until_no_helper_is_left(&node);
    let _covered = node.intruder("0");
    let watcher = node.watcher("--source claims --kill --unused 1h --query-interval 0.001");
    let heap_after = |passes| {
        node.passes(&watcher, passes);
        let helpers = processes::Process::all().filter(|process| process.is_helper_on(&node));
        heap_kib(watcher.pid()) + helpers.map(|helper| heap_kib(helper.pid)).sum::<usize>()
    };
    let before = heap_after(WARM_UP);
    let growth = heap_after(PASSES).saturating_sub(before);
    let name = "gpu-reap --watch, KiB gained in 10,000 passes";
    vec![Figure::count(name, growth).at_most(128.0, 16.0)]
}

/// Unlike the whole resident size, this does not move with the page cache.
fn heap_kib(pid: u32) -> usize {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
    line.trim_end_matches("kB").trim().parse().unwrap()
}
