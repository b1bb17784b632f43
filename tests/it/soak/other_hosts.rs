//! The crowd alone, on hosts whose driver cannot say whose a process is, or how much memory a GPU
//! has. gpu-reap refuses the first kind, so these have no part in the main soak.

use super::crowd::Worker;
use super::host::{Host, pause};
use super::{JOBS, SEED, WORKERS, growth};
use crate::hardware::kinds::IN_A_CONTAINER;
use crate::rig::*;
use fastrand::Rng;
use std::process::Command;
use std::sync::atomic::Ordering::Relaxed;

fn soak(kind: HostKind) {
    let (host, mut seeds) = (&Host::new(), Rng::with_seed(*SEED));
    host.scene(|scene| {
        kind.apply(scene);
        // The jobs take every device to be of this size.
        scene.ram_mib = scene.ram_mib.map(|_| [WHOLE; 2]);
    });
    std::thread::scope(|scope| {
        for number in 0..WORKERS {
            let mut worker = Worker::new(host, number, seeds.fork());
            scope.spawn(move || host.repeat(|| worker.work_on_any_one_gpu()));
        }
        host.repeat(|| {
            pause(500);
            host.assert_no_overlap();
            growth::forget_killed_jobs(host);
            host.is_over.fetch_or(host.jobs_run() >= *JOBS / 10, Relaxed);
        });
    });
    host.assert_no_overlap();
    eventually("every claim has ended", || host.ls("claims").is_empty());
    assert_eq!(host.ls("queue").len(), 0);
    eventually("every process has ended", || host.processes().is_empty());
    let slowest = host.slowest_request.lock().unwrap();
    println!("{} jobs ran; slowest request {slowest:.1?}", host.jobs_run());
}

#[test]
#[ignore = "needs root and tests/last-release.sh"]
fn under_wsl2() {
    soak(HostKind::Wsl2);
}

#[test]
#[ignore = "needs root and tests/last-release.sh"]
fn on_a_gb10() {
    soak(HostKind::Gb10);
}

/// The test runs itself again in the container, below a shell that reaps orphans.
#[test]
#[ignore = "needs root and tests/last-release.sh"]
fn with_the_closed_module_in_a_container() {
    if std::env::var_os("CONTAINED").is_some() {
        return soak(HostKind::ClosedModuleInContainer);
    }
    let line =
        format!("{IN_A_CONTAINER} sh -c '\"$0\" --ignored --nocapture --exact $1; exit' \"$@\"");
    let output = Command::new("sh")
        .args(["-c", &line, "sh"])
        .arg(std::env::current_exe().unwrap())
        .arg("soak::other_hosts::with_the_closed_module_in_a_container")
        .env("CONTAINED", "1")
        .output()
        .unwrap();
    let said = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success(), "{said}{}", String::from_utf8_lossy(&output.stderr));
    println!("{}", said.lines().find(|line| line.contains("jobs ran")).unwrap());
}
