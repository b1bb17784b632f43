//! What gpu-reap spares, only reports, or will not judge.

use super::node::{KILL, Node, assert_alive, assert_ended_by, owner};
use crate::rig::Signal::{SIGKILL, SIGTERM};
use crate::rig::{ALICE, BOB, Fault, HOLD, List, Run, Running, eventually, is_running, signal};
use std::fs::{self, File};
use std::os::unix::fs::{PermissionsExt, chown};
use std::time::{Duration, SystemTime};

fn named(node: &Node, name: &str) -> Running {
    let script = "while echo \"$line\"; do read -r line || exit; done";
    node.intruder_running("0", &format!("bash -c 'printf {name} >/proc/self/comm; {script}'"))
}

#[track_caller]
pub fn only_reported(node: &Node, flags: &str, pid: u32, why: &str) {
    let rows = node.expect(&format!("{KILL} {flags}"), 1, &[(pid, "reported")]);
    assert!(rows[0]["reason"].as_str().unwrap().contains(why), "{rows:?}");
}

#[test]
fn a_desktop_is_spared_even_in_the_compute_list() {
    let node = Node::new(1);
    let mut desktop = ["Xorg", "gnome-shell", "kwin_wayland"].map(|name| named(&node, name));
    node.expect(KILL, 0, &desktop.each_ref().map(|process| (process.pid(), "spared")));
    desktop.iter_mut().for_each(assert_alive);
}

#[test]
fn a_process_that_only_draws_is_spared() {
    let node = Node::new(1);
    let mut viewer = node.ordinary(&format!("{HOLD} 9>nvidia0")).start().ready();
    node.report(0, viewer.pid(), List::Graphics);
    node.expect(KILL, 0, &[(viewer.pid(), "spared")]);
    assert_alive(&mut viewer);
}

#[test]
fn spared_users_and_commands_add_up_from_flags_and_config() {
    let node = Node::new(1);
    let mut both = [named(&node, "a-very-long-daemon-name"), named(&node, "other")];
    let spared = both.each_ref().map(|process| (process.pid(), "spared"));
    node.expect(&format!("{KILL} --spare-user {}", owner()), 0, &spared);
    node.configure("", "spare_commands = ['a-very-long-daemon-name']");
    node.expect(&format!("{KILL} --spare-command other"), 0, &spared);
    node.configure("", &format!("spare_users = ['{}']", owner()));
    node.expect(&format!("{KILL} --spare-user root"), 0, &spared);
    both.iter_mut().for_each(assert_alive);
}

#[test]
#[ignore = "needs root"]
fn system_users_are_spared() {
    let node = Node::new(1);
    let words = format!("env CUDA_VISIBLE_DEVICES=0 use-gpu 100 {HOLD}");
    let mut daemons = [0, 1, 65534].map(|uid| node.tool(&words).user(uid).start().ready());
    node.expect(KILL, 0, &daemons.each_ref().map(|process| (process.pid(), "spared")));
    daemons.iter_mut().for_each(assert_alive);
}

#[test]
fn a_pid_with_no_known_owner_is_spared() {
    let node = Node::new(1);
    let beyond_any_pid = 1 << 23;
    node.report(0, beyond_any_pid, List::Compute);
    node.expect(KILL, 0, &[(beyond_any_pid, "spared")]);
}

#[test]
fn a_local_process_that_merely_has_the_reported_pid_is_not_signalled() {
    let node = Node::new(1);
    let mut bystander = node.ordinary(HOLD).start().ready();
    node.report(0, bystander.pid(), List::Compute);
    let rows = node.expect(KILL, 2, &[(bystander.pid(), "unjudged")]);
    assert!(rows[0]["reason"].as_str().unwrap().contains("no NVIDIA device open"));
    assert_alive(&mut bystander);
}

#[test]
#[ignore = "needs root"]
fn an_old_drivers_pids_are_not_trusted_in_a_pid_namespace() {
    let node = Node::new(1);
    node.scene(|scene| scene.driver = "470.256.02".into());
    node.script(
        "inside",
        &format!(
            "export CUDA_VISIBLE_DEVICES=0
            setpriv --reuid {ALICE} use-gpu 100 sh -c 'echo $$; exec sleep 1000' | {{
                read pid; gpu-reap {KILL}; echo $?; kill $pid && echo alive; }}"
        ),
    );
    let done = node.tool("unshare -pf --mount-proc --kill-child inside").run();
    assert!(done.stdout == "2\nalive\n" && done.stderr.contains("cannot be trusted"), "{done:?}");
}

#[test]
fn a_stray_context_of_a_process_on_its_own_device_is_only_reported() {
    let node = Node::new(2);
    node.claim("-d 1 --for 1h");
    let mut worker = node.intruder("0,1");
    node.expect(KILL, 1, &[(worker.pid(), "reported"), (worker.pid(), "covered")]);
    assert_alive(&mut worker);
}

#[test]
fn a_process_whose_own_device_cannot_be_read_is_not_judged() {
    let node = Node::new(2);
    node.claim("-d 1 --for 1h");
    let mut worker = node.intruder("0,1");
    node.scene(|scene| scene.gpus[1].fault = Some(Fault::Lost));
    node.expect(KILL, 2, &[(worker.pid(), "unjudged")]);
    assert_alive(&mut worker);
}

#[test]
fn a_device_under_mps_is_only_reported() {
    let node = Node::new(1);
    let mut client = node.intruder("0");
    node.report(0, client.pid(), List::Mps);
    only_reported(&node, "", client.pid(), "MPS");
    assert_alive(&mut client);
}

#[test]
#[ignore = "needs root"]
fn a_container_is_ended_only_on_request_and_only_on_an_unreserved_device() {
    let node = Node::new(1);
    let mut container =
        node.tool(&format!("unshare -pf --kill-child {HOLD} 9>nvidia0")).start().ready();
    let children = format!("/proc/{0}/task/{0}/children", container.pid());
    let pid = fs::read_to_string(children).unwrap().trim().parse().unwrap();
    node.claim("--for 1h --tag docker");
    node.report(0, pid, List::Compute);
    only_reported(&node, "--containers", pid, "a reservation may have started");
    node.release("docker");
    only_reported(&node, "", pid, "in a container");
    assert_alive(&mut container);
    // A namespace's first process ignores TERM.
    node.expect(&format!("{KILL} --containers -k 0"), 1, &[(pid, "killed")]);
    eventually("the container ends", || !is_running(pid));
}

#[test]
#[ignore = "needs root"]
fn a_claim_covers_its_jobs_descendants_under_any_uid_and_nobody_else() {
    let node = Node::new(1);
    let job = format!("gpu-exec setpriv --reuid {BOB} use-gpu 100 sh -c 'echo $$; exec cat'");
    let mut job = node.tool(&job).start();
    let pid = job.line().parse().unwrap();
    let mut intruder = node.intruder_running("0", super::node::STUBBORN);
    node.expect(&format!("{KILL} -k 0"), 1, &[(pid, "covered"), (intruder.pid(), "killed")]);
    assert_ended_by(&mut intruder, SIGKILL);
    assert_alive(&mut job);
}

#[test]
fn an_overstay_is_only_reported_until_its_limit_but_a_later_process_is_ended() {
    let node = Node::new(1);
    node.claim("--for 1h");
    let mut overstayer = node.intruder("0");
    let lease = File::open(node.path(&format!("state/{}", node.state_files("claim.")[0])));
    lease.unwrap().set_modified(SystemTime::now()).unwrap();
    for flags in ["", "--overstay 1h"] {
        only_reported(&node, flags, overstayer.pid(), "overstays");
    }
    // Start times are rounded down to a clock tick, so the first to come may still be excused.
    let mut later = node.intruder("0");
    eventually("a later process offends", || {
        later = node.intruder("0");
        node.reap("").stdout.contains("listed")
    });
    node.expect(KILL, 1, &[(overstayer.pid(), "reported"), (later.pid(), "terminated")]);
    assert_ended_by(&mut later, SIGTERM);
    assert_alive(&mut overstayer);
    node.expect(&format!("{KILL} --overstay 0"), 1, &[(overstayer.pid(), "terminated")]);
    assert_ended_by(&mut overstayer, SIGTERM);
}

#[test]
fn a_step_of_the_clock_neither_ends_a_lease_nor_makes_its_job_an_intruder() {
    let node = Node::new(1);
    node.use_fake_clock();
    node.claim("--for 5m");
    let mut job = node.intruder("0");
    node.step_clock(600);
    node.expect(&format!("{KILL} --overstay 0"), 0, &[(job.pid(), "covered")]);
    node.pass_time(301);
    // The step is no part of the overstay either.
    for flags in ["", "--overstay 5m"] {
        only_reported(&node, flags, job.pid(), "overstays an expired lease");
    }
    assert_alive(&mut job);
}

#[test]
fn a_job_begun_under_a_lease_that_has_expired_still_overstays_it_after_a_step_of_the_clock() {
    let node = Node::new(1);
    node.use_fake_clock();
    let mut job = node.intruder("0");
    node.claim("--adopt --for 1s");
    eventually("the lease expires", || node.ls("claims").is_empty());
    node.step_clock(60);
    only_reported(&node, "", job.pid(), "overstays an expired lease");
    assert_alive(&mut job);
}

/// Kills a job's wrapper and launcher, and leaves their child on GPU 0 with no claim. Returns the
/// wrapper, whose streams the child still has, and the child's PID.
fn child_of_a_killed_wrapper(node: &Node) -> (Running, u32) {
    // Python closes a child's descriptors like this.
    let close = r#"for fd in /proc/$$/fd/*; do fd=${fd##*/}; ((fd < 3)) || exec {fd}>&-; done"#;
    node.write("work/child", format!("{close}; exec use-gpu 100 sh -c 'echo $$ $PPID; exec cat'"));
    let mut wrapper = node.ordinary("gpu-exec sh -c 'bash -c \". ./child\"; true'").start();
    let pids: Vec<u32> = wrapper.line().split(' ').map(|pid| pid.parse().unwrap()).collect();
    let (child, launcher) = (pids[0], pids[1]);
    wrapper.signal(SIGKILL);
    signal(launcher, SIGKILL);
    eventually("the claim ends", || node.ls("claims").is_empty());
    (wrapper, child)
}

#[test]
fn a_child_that_closed_the_lock_overstays_once_its_wrapper_and_launcher_are_killed() {
    let node = Node::new(1);
    let (mut streams, child) = child_of_a_killed_wrapper(&node);
    // The first run also sweeps.
    for _ in 0..2 {
        only_reported(&node, "", child, "overstays");
    }
    assert_alive(&mut streams);
}

#[test]
fn a_killed_wrappers_child_still_overstays_after_other_jobs_have_swept_the_state_folder() {
    let node = Node::new(2);
    node.use_fake_clock();
    let (mut streams, child) = child_of_a_killed_wrapper(&node);
    for seconds in [0, 2 * 3600] {
        node.pass_time(seconds);
        node.ordinary("gpu-exec -d 1 true").run().ok();
        node.ok("gpu-exec -d 1 true");
        only_reported(&node, "", child, "overstays a claim whose holder was killed");
    }
    assert_alive(&mut streams);
}

/// Leaves the file of a lock claim on GPU 0 that nobody holds any more, as when its wrapper and
/// launcher were killed and the launcher's children had closed the lock. Returns the claim's ID.
fn dead_lock(node: &Node, last_held: SystemTime) -> String {
    let copy = "gpu-exec -d 0 --mem 1G sh -c 'cp $RIG/state/claim.$GPU_CLAIM .; echo $GPU_CLAIM'";
    let id = node.ordinary(copy).run().ok();
    let file = node.path(&format!("state/claim.{id}"));
    fs::rename(node.path(&format!("work/claim.{id}")), &file).unwrap();
    File::open(file).unwrap().set_modified(last_held).unwrap();
    id
}

#[test]
fn a_process_that_outlives_a_killed_lock_claim_overstays_it_on_that_device_only() {
    let node = Node::new(2);
    let (mut child, mut elsewhere) = (node.intruder("0"), node.intruder("1"));
    dead_lock(&node, SystemTime::now());
    let rows = node.expect("", 1, &[(child.pid(), "reported"), (elsewhere.pid(), "listed")]);
    assert!(rows[0]["reason"].as_str().unwrap().contains("overstays a claim"), "{rows:?}");
    node.expect("--overstay 0", 1, &[(child.pid(), "listed"), (elsewhere.pid(), "listed")]);
    node.expect(KILL, 1, &[(child.pid(), "reported"), (elsewhere.pid(), "terminated")]);
    assert_ended_by(&mut elsewhere, SIGTERM);
    assert_alive(&mut child);
}

#[test]
fn a_process_begun_after_a_lock_was_last_seen_overstays_only_with_its_id_in_the_environment() {
    let node = Node::new(1);
    let id = dead_lock(&node, SystemTime::now() - Duration::from_secs(2));
    let [mut child, mut stranger] = [&*id, "c0000000000000"]
        .map(|id| node.intruder_running("0", &format!("env GPU_CLAIM={id} {HOLD}")));
    node.expect(KILL, 1, &[(child.pid(), "reported"), (stranger.pid(), "terminated")]);
    assert_ended_by(&mut stranger, SIGTERM);
    assert_alive(&mut child);
}

#[test]
fn nothing_is_killed_where_anybody_could_have_deleted_a_claim() {
    let node = Node::new(1);
    let mut intruder = node.intruder("0");
    fs::set_permissions(node.path("state"), PermissionsExt::from_mode(0o777)).unwrap();
    node.expect(KILL, 2, &[(intruder.pid(), "unjudged")]);
    assert_alive(&mut intruder);
}

#[test]
#[ignore = "needs root"]
fn nothing_is_killed_by_claims_in_a_folder_that_a_third_user_owns() {
    let node = Node::new(1);
    let mut intruder = node.intruder("0");
    chown(node.path("state"), Some(BOB), None).unwrap();
    let done = node.reap(KILL);
    assert!(done.code() == 2 && done.stderr.contains("could delete any claim"), "{done:?}");
    node.expect("", 1, &[(intruder.pid(), "listed")]);
    assert_alive(&mut intruder);
}

#[test]
fn declared_devices_cannot_be_judged() {
    let node = Node::new(1);
    node.configure("declare = '2'", "");
    node.reap(KILL).fails(2, "cannot be seen");
}
