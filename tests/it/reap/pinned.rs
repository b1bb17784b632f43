//! Memory that no living process accounts for.
//!
//! gpu-reap sees the open files of other tests too, so a test that asks who has a device open uses
//! a GPU whose number no other test reaches.

use super::node::{KILL, Node, assert_alive};
use crate::rig::{HOLD, Linger, List, Process, Run, Running, eventually, is_running};

/// A process that has a file of this name open.
fn opener(node: &Node, name: &str, file: &str) -> Running {
    let script = "while echo \"$line\"; do read -r line || exit; done";
    let words = format!("bash -c 'printf {name} >/proc/self/comm; {script}' 9>>{file}");
    node.ordinary(&words).start().ready()
}

/// Runs a job of 39G on the device to its end, and returns its PID.
fn ended_job(node: &Node, device: u32) -> u32 {
    let job = format!("env CUDA_VISIBLE_DEVICES={device} use-gpu 39936 sh -c 'echo $$'");
    node.ordinary(&job).run().ok().parse().unwrap()
}

#[test]
fn memory_under_a_pid_that_has_gone_is_reported_with_who_has_the_device_open() {
    let node = Node::new(38);
    node.scene(|scene| scene.linger = Some(Linger { listed: true }));
    let gone = ended_job(&node, 37);
    let mut orphan = opener(&node, "orphan", "nvidia37");
    let _innocent = [
        opener(&node, "gpu-probe", "nvidia37"),
        opener(&node, "nvidia-persistenced", "nvidia37"),
        opener(&node, "neighbour", "nvidia370"),
    ];
    node.claim("-d 0 --for 1h");
    let other_job = node.intruder_running("0", &format!("{HOLD} 9>>nvidia37"));
    let rows =
        node.expect(KILL, 1, &[(0, "reported"), (gone, "spared"), (other_job.pid(), "covered")]);
    let row = rows.iter().find(|row| row["action"] == "reported").unwrap();
    let reason = row["reason"].as_str().unwrap();
    assert!(row["index"] == 37 && row["mem_mib"] == 39936, "{row}");
    assert!(reason.starts_with(&format!("39G is held by pid {gone}, which has gone")), "{reason}");
    assert!(reason.contains(&format!("open in orphan (pid {})", orphan.pid())), "{reason}");
    assert_eq!(reason.matches("(pid ").count(), 1, "{reason}");
    assert_alive(&mut orphan);
    assert!(node.logged().is_empty());
}

#[test]
fn a_forked_child_that_keeps_its_dead_parents_memory_is_named() {
    let node = Node::new(37);
    // The parent stays a zombie, since the test has not waited for it.
    let job = "env CUDA_VISIBLE_DEVICES=36 use-gpu 39936 sh -c 'exec 3<&0; cat <&3 & echo $!'";
    let mut parent = node.ordinary(job).start();
    let child = parent.line();
    eventually("the parent ends", || !is_running(parent.pid()));
    let done = node.reap(KILL);
    for part in [format!("pid {}, which has gone", parent.pid()), format!("cat (pid {child})")] {
        assert!(done.code() == 1 && done.stdout.contains(&part), "{done:?}");
    }
    assert_alive(&mut parent);
}

#[test]
fn a_watcher_reports_memory_with_no_pid_where_no_claim_has_room_for_it() {
    let node = Node::new(5);
    node.claim("-d 0 --for 1h");
    node.claim("-d 1 --mem 40G --for 1h");
    node.claim("-d 2 --mem 10G --for 1h");
    node.scene(|scene| {
        for (gpu, mib) in scene.gpus.iter_mut().zip([39936, 39936, 39936, 900, 39936]) {
            gpu.hidden_mib = mib;
        }
    });
    let mut watcher = node.start("--watch --csv --no-header -o index,action,reason");
    for index in [2, 4] {
        let line = watcher.line();
        assert!(line.starts_with(&format!("{index},reported,")), "{line}");
        assert!(line.contains("39G is held by no process"), "{line}");
    }
    node.passes(&watcher, 3);
    assert_eq!(watcher.line_so_far(), None);
}

#[test]
fn memory_that_only_lingers_after_a_job_is_not_reported() {
    for listed in [true, false] {
        let node = Node::new(1);
        node.scene(|scene| scene.linger = Some(Linger { listed }));
        ended_job(&node, 0);
        let reaper = node.start("--csv --no-header");
        eventually("it looks again", || node.callers("DeviceGetCount").len() > 1);
        node.scene(|scene| scene.linger = None);
        assert_eq!(reaper.finish().ok(), "");
    }
}

#[test]
fn memory_that_a_living_process_of_unknown_size_may_hold_costs_no_second_look() {
    let node = Node::new(1);
    let desktop = opener(&node, "Xorg", "nvidia0");
    node.scene(|scene| {
        scene.gpus[0].hidden_mib = 39936;
        scene.gpus[0].processes.push(Process {
            pid: desktop.pid(),
            mib: None,
            list: List::Compute,
        });
    });
    node.expect("", 0, &[(desktop.pid(), "spared")]);
    assert_eq!(node.callers("DeviceGetCount").len(), 1);
}
