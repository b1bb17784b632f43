//! The hosts that people have: desktops, containers, WSL2 and a GB10.

use crate::hardware::driver::process_named;
use crate::reap::node::{KILL, Node, assert_alive, owner};
use crate::rig::*;

/// It works in a second thread, says so, and goes on until it is ended. With an argument, its main
/// thread exits meanwhile.
const TRAINER: &str = "exec python3 -c '
import ctypes, sys, threading, time
threading.Thread(target=time.sleep, args=[600]).start()
print(flush=True)
if sys.argv[1:]:
    ctypes.CDLL(None).pthread_exit(None)
' \"$@\"";

/// What a user does on any host. Each step prints a line.
const STORY: &str = r#"
gpu-ls --csv --no-header -o state | head -n 1
printf '#!/bin/bash\nuse-gpu 9000 true &\nuse-gpu 9000 true &\nwait\n' >run_all.sh
gpu-exec --batch run_all.sh --log-dir logs -d 0 -w 1m 2>/dev/null; echo "batch $?"

lease=$(gpu-claim -d 0 --mem 30G --for 1h -w 0 --format id)
gpu-exec -d 0 --mem 30G --enforce -w 0 -t 3s use-gpu 20000 trainer >/dev/null 2>&1; echo "share $?"
gpu-claim --release "$lease"
gpu-exec -d 0 --mem 1G --enforce -w 0 -t "$PATIENCE" use-gpu 20000 trainer >/dev/null 2>said
echo "enforce $? $(grep -c 'will end no job' said)"

mkfifo ready
CUDA_VISIBLE_DEVICES=0 $AS_USER use-gpu 5000 trainer >ready &
read -r _ <ready
gpu-ls --csv --no-header -o state | head -n 1
gpu-reap --source claims --kill --grace 0 --csv --no-header -o command,action 2>said
echo "reap $? $(grep -c 'cannot be trusted' said)"
kill -KILL $! 2>/dev/null; true
"#;

const ALL_WORKS: &str =
    "idle\nbatch 0\nshare 124\nenforce 77 0\nbusy\npython3,terminated\nreap 1 0";
const NOTHING_IS_ENDED: &str = "idle\nbatch 0\nshare 124\nenforce 124 1\nbusy\nreap 2 1";

fn host(kind: HostKind) -> Node {
    let node = Node::new(2);
    node.scene(|scene| kind.apply(scene));
    node.script("trainer", TRAINER);
    node
}

#[track_caller]
fn assert_story(node: &Node, prefix: &str, wanted: &str) {
    node.script("story", STORY);
    let mut story = node.tool(&format!("{prefix} story"));
    story.env("PATIENCE", if wanted == ALL_WORKS { "1m" } else { "3s" });
    if is_root() {
        story.env("AS_USER", format!("setpriv --reuid {0} --regid {0} --clear-groups", owner()));
    }
    assert_eq!(story.run().ok(), wanted);
}

pub const IN_A_CONTAINER: &str = "unshare -pf --mount-proc --kill-child";

/// Starts GNOME's shell and programs on the first GPU, as an ordinary user.
pub fn start_a_desktop(node: &Node) -> [Running; 4] {
    let programs = ["gnome-shell", "nautilus", "ptyxis", "chromium"].map(|name| {
        std::os::unix::fs::symlink("/bin/sh", node.path("bin").join(name)).unwrap();
        let echoes = "echo; while read -r line; do echo $line; done";
        node.ordinary(&format!("{name} -c 'exec 9>nvidia0.{name}; {echoes}'")).start().ready()
    });
    let pids = programs.each_ref().map(Running::pid);
    node.scene(|scene| HostKind::GnomeDesktop(pids).apply(scene));
    programs
}

#[test]
fn a_desktop_takes_jobs_and_keeps_its_windows() {
    let node = Node::new(2);
    let mut programs = start_a_desktop(&node);
    node.script("trainer", TRAINER);
    assert_story(&node, "", ALL_WORKS);
    programs.iter_mut().for_each(assert_alive);
}

#[test]
fn a_window_of_unknown_size_keeps_its_gpu_busy_and_is_never_ended() {
    let node = Node::new(1);
    let programs = start_a_desktop(&node);
    node.scene(|scene| scene.listing = Listing::WithoutSize);
    node.expect(KILL, 0, &programs.each_ref().map(|program| (program.pid(), "spared")));
    assert_eq!(node.column("devices", "state"), "busy");
}

#[test]
fn a_large_program_that_also_draws_is_at_work() {
    let rig = Rig::new(1);
    let simulator = process_named(&rig, "simulator", 0, List::Compute, 600);
    let drawing = Process { pid: simulator.pid(), mib: Some(600), list: List::Graphics };
    rig.scene(|scene| scene.gpus[0].processes.push(drawing));
    rig.tool("gpu-exec -w 0 true").run().fails(75, "(simulator, pid");
}

#[test]
fn use_that_alone_is_in_the_way_is_not_blamed_on_the_desktop() {
    let rig = Rig::new(1);
    let _shell = process_named(&rig, "gnome-shell", 0, List::Graphics, 3000);
    rig.scene(|scene| scene.gpus[0].hidden_mib = 2000);
    let refused = rig.tool("gpu-exec -w 0 true").run();
    assert!(!refused.stderr.contains("gnome-shell"), "{refused:?}");
    refused.fails(75, "more than --max-used");
    rig.ok("gpu-exec -w 0 --max-used 2G true");
}

#[test]
#[ignore = "needs root"]
fn the_closed_module_in_a_container_runs_jobs_and_ends_none() {
    assert_story(&host(HostKind::ClosedModuleInContainer), IN_A_CONTAINER, NOTHING_IS_ENDED);
}

#[test]
#[ignore = "needs root"]
fn the_open_module_in_a_container_counts_each_process_once() {
    assert_story(&host(HostKind::OpenModuleInContainer), IN_A_CONTAINER, ALL_WORKS);
}

#[test]
fn a_thread_stands_for_its_process() {
    assert_story(&host(HostKind::ListsThreads), "", ALL_WORKS);
}

#[test]
fn a_leftover_that_is_listed_by_its_thread_keeps_its_claim() {
    let node = host(HostKind::ListsThreads);
    let leave = "use-gpu 500 trainer >ready 2>&1 & read -r _ <ready; echo $!";
    let pid = node.ok(&format!("mkfifo ready; gpu-exec -s 0.1s --shell '{leave}' 2>said"));
    let said = node.read("work/said");
    let listed = node.column("procs", "pid");
    signal(pid.parse().unwrap(), Signal::SIGKILL);
    assert!(said.contains("on GPU 0; the claim stays while they use it"), "{said}");
    assert_eq!(listed, pid);
}

#[test]
fn a_process_whose_main_thread_has_exited_is_judged_by_the_others() {
    let node = Node::new(1);
    node.script("trainer", TRAINER);
    let intruder = node.intruder_running("0", "trainer without-main");
    let stat = format!("/proc/{}/stat", intruder.pid());
    eventually("it has exited", || std::fs::read_to_string(&stat).unwrap().contains(") Z "));
    node.expect(KILL, 1, &[(intruder.pid(), "terminated")]);
}

#[test]
fn wsl2_runs_jobs_beside_windows_and_ends_none() {
    let node = host(HostKind::Wsl2);
    assert_story(&node, "", NOTHING_IS_ENDED);
    node.scene(|scene| scene.gpus[0].hidden_mib = 9000);
    node.tool("gpu-exec -d 0 -w 0 true").run().fails(75, "--max-used");
}

#[test]
fn a_gb10_shares_out_the_hosts_ram() {
    let node = host(HostKind::Gb10);
    assert_story(&node, "", ALL_WORKS);
    eventually("it is idle", || node.column("devices", "state") == "idle");
    assert_eq!(node.column("devices", "mem_available_mib"), (112 << 10).to_string());
    node.ok("gpu-claim --mem 60G --for 1h -w 0 && gpu-claim --mem 50G --for 1h -w 0");
    node.tool("gpu-claim --mem 5G --for 1h -w 0").run().fails(1, "not obtained");
}
