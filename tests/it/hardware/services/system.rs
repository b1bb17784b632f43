//! The unit, the prolog and syslog.

use crate::reap::node::Node;
use crate::rig::*;
use std::fs;
use std::io::Read;
use std::os::unix::net::UnixListener;

#[test]
fn a_notice_reaches_a_syslog_that_listens_on_a_stream() {
    let node = Node::new(1);
    fs::remove_file(node.path("syslog")).unwrap();
    let syslog = UnixListener::bind(node.path("syslog")).unwrap();
    syslog.set_nonblocking(true).unwrap();
    let watcher = node.watcher("--source claims");
    eventually("the watcher looks", || node.readings_of(0) > 0);
    watcher.signal(Signal::SIGTERM);
    assert_eq!(watcher.finish().stderr, "");
    let mut line = String::new();
    syslog.accept().unwrap().0.read_to_string(&mut line).unwrap();
    assert!(line.starts_with("<28>") && line.contains("TERM") && line.ends_with('\0'), "{line:?}");
}

#[test]
fn the_unit_starts_the_driver_outside_its_sandbox_unless_the_host_is_on_hold() {
    let unit = fs::read_to_string(repository("contrib/systemd/gpu-reap.service")).unwrap();
    let first =
        unit.lines().find_map(|line| line.strip_prefix("ExecStartPre=-+/usr/bin/")).unwrap();
    let rig = Rig::new(2);
    rig.record_calls();
    rig.write("etc/hold", "new driver");
    rig.ok(first);
    assert_eq!(rig.calls("").len(), 0);
    fs::remove_file(rig.path("etc/hold")).unwrap();
    rig.ok(first);
    assert_eq!(rig.gpus_touched(), [0, 1]);
}

#[test]
fn the_slurm_prolog_has_time_to_start_eight_cold_gpus_and_starts_them_once() {
    let rig = Rig::new(8);
    for tool in ["squeue", "sinfo"] {
        rig.script(tool, "exit 1");
    }
    rig.config(&format!("scheduler_environment = 'PATH={}'", rig.path("bin").display()));
    rig.record_calls();
    let hook = "SLURM_JOB_ID=9501 SLURM_JOB_UID=$(id -u) SLURM_JOB_GPUS=7 \
                gpu-claim --job slurm --config $GPU_CONFIG --state-dir $GPU_STATE_DIR";
    assert_eq!(rig.ok(hook), "7");
    rig.ok(&format!("{hook} --release"));
    assert_eq!(rig.calls("Init").len(), 1);

    // Each GPU may take 3 s to start, and each of three questions to Slurm 4 s.
    let script = fs::read_to_string(repository("contrib/slurm/prolog")).unwrap();
    let limit = script.split_once("timeout -k 1 ").unwrap().1.split(' ').next().unwrap();
    assert!(limit.parse::<u32>().unwrap() > 8 * 3 + 3 * 4);
}
