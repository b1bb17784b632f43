//! gpu-reap after somebody has deleted the state folder or its files.

use super::node::{KILL, Node, assert_alive, assert_ended_by};
use super::spared::only_reported;
use crate::rig::Signal::{SIGCONT, SIGSTOP, SIGTERM};
use crate::rig::{Run, eventually};
use std::fs;

#[test]
fn a_process_older_than_a_remade_folder_is_only_reported_and_a_later_one_is_ended() {
    let node = Node::new(1);
    let made = fs::metadata(node.path("state")).unwrap().created();
    made.expect("this test needs a /tmp that records when a folder was made");
    node.claim("--for 1h");
    let mut leased = node.intruder("0");
    // A process's start is known only to a clock tick, so the first new folder may be too soon.
    eventually("the process is older than the folder", || {
        node.ok("cd $RIG; rm -rf state history; mkdir -m 1777 state");
        node.reap("").stdout.contains("older than the state folder")
    });
    let mut later = node.intruder("0");
    node.expect(KILL, 1, &[(leased.pid(), "reported"), (later.pid(), "terminated")]);
    assert_ended_by(&mut later, SIGTERM);
    assert_alive(&mut leased);
}

#[test]
fn a_deleted_lease_is_honoured_on_its_own_device_until_it_expires_and_is_then_overstayed() {
    let node = Node::new(2);
    node.use_fake_clock();
    node.claim("-d 0 --for 1h");
    node.ok("rm $RIG/state/claim.*");
    let (mut leased, mut elsewhere) = (node.intruder("0"), node.intruder("1"));
    let rows = node.expect(KILL, 1, &[(leased.pid(), "reported"), (elsewhere.pid(), "terminated")]);
    assert!(rows[0]["reason"].as_str().unwrap().contains("was deleted"), "{rows:?}");
    assert_ended_by(&mut elsewhere, SIGTERM);
    node.pass_time(2 * 3600);
    only_reported(&node, "--overstay 2h", leased.pid(), "overstays an expired lease");
    assert_alive(&mut leased);
    node.expect(&format!("{KILL} --overstay 30m"), 1, &[(leased.pid(), "terminated")]);
}

#[test]
fn a_deleted_lease_is_still_honoured_after_the_clock_steps_past_its_end() {
    let node = Node::new(1);
    node.use_fake_clock();
    node.claim("--for 10m");
    let leased = node.intruder("0");
    node.ok("rm $RIG/state/claim.*");
    node.step_clock(3600);
    only_reported(&node, "--overstay 0", leased.pid(), "was deleted");
}

#[test]
fn a_lease_from_before_the_reboot_that_wiped_its_file_excuses_nothing() {
    let node = Node::new(1);
    node.claim("--for 1h");
    node.ok(r#"rm $RIG/state/claim.*; sed -i 's/"at":"..../"at":"2001/' $RIG/history/*"#);
    let intruder = node.intruder("0");
    node.expect("", 1, &[(intruder.pid(), "listed")]);
}

#[test]
fn a_deleted_lease_is_known_by_uuid_or_in_an_older_record_by_index() {
    let node = Node::new(2);
    node.claim("-d 0 --for 1h");
    node.ok("rm $RIG/state/claim.*");
    node.scene(|scene| scene.gpus.swap(0, 1));
    let [first, second] = ["0", "1"].map(|device| node.intruder(device));
    node.expect("", 1, &[(first.pid(), "listed"), (second.pid(), "reported")]);
    node.ok(r#"sed -i 's/"uuids":[^]]*],//' $RIG/history/*"#);
    node.expect("", 1, &[(first.pid(), "reported"), (second.pid(), "listed")]);
}

#[test]
fn a_released_lease_and_unreadable_history_excuse_nothing() {
    let node = Node::new(1);
    node.claim("--for 1h --tag brief");
    let intruder = node.intruder("0");
    node.release("brief");
    node.expect("", 1, &[(intruder.pid(), "listed")]);
    node.ok("cd $RIG; rm -r history; touch history");
    node.expect(KILL, 1, &[(intruder.pid(), "terminated")]);
}

#[test]
fn a_watcher_does_not_read_history_again_for_the_same_offender() {
    let node = Node::new(1);
    node.claim("--for 1h");
    node.ok("rm $RIG/state/claim.*; mv $RIG/history/* .");
    let intruder = node.intruder("0");
    let mut watcher = node.watcher("");
    assert_eq!(watcher.line(), format!("{},listed", intruder.pid()));
    node.ok("mv *.jsonl $RIG/history");
    node.passes(&watcher, 5);
    assert_eq!(watcher.line_so_far(), None);
    let _another = node.intruder("0");
    assert!(watcher.line().ends_with(",reported"));
}

#[test]
fn a_job_is_covered_until_its_holder_puts_the_deleted_file_back() {
    for delete in ["rm state/claim.*", "rm -r state; mkdir -m 1777 state"] {
        let node = Node::new(2);
        let job = "gpu-exec -d 0 use-gpu 100 sh -c 'echo $$; exec cat'";
        let mut wrapper = node.ordinary(job).start();
        let job = wrapper.line().parse().unwrap();
        wrapper.signal(SIGSTOP);
        node.ok(&format!("cd $RIG; rm -r history; {delete}"));
        let mut elsewhere = node.intruder("1");
        node.expect(KILL, 1, &[(job, "covered"), (elsewhere.pid(), "terminated")]);
        assert_ended_by(&mut elsewhere, SIGTERM);
        wrapper.signal(SIGCONT);
        assert_alive(&mut wrapper);
    }
}

#[test]
fn a_finished_claims_file_covers_nothing_though_a_process_still_has_it_open() {
    let node = Node::new(1);
    let job = node.ordinary(&format!("gpu-exec {}", crate::rig::HOLD)).start().ready();
    let _open = fs::File::open(node.path("state").join(&node.state_files("claim.")[0])).unwrap();
    job.finish().ok();
    let intruder = node.intruder("0");
    node.expect(KILL, 1, &[(intruder.pid(), "terminated")]);
}

#[test]
fn leases_that_were_released_early_take_none_of_a_watchers_memory() {
    let node = Node::new(1);
    let id = node.ok("gpu-claim --for 1h --format id");
    node.ok(&format!("gpu-claim --release {id}"));
    let watcher = node.watcher(KILL);
    let peak_kib_after_a_kill = || -> u64 {
        assert_ended_by(&mut node.intruder("0"), SIGTERM);
        node.ok(&format!("grep VmHWM /proc/{}/status | tr -dc '0-9\\n'", watcher.pid()))
            .parse()
            .unwrap()
    };
    let before = peak_kib_after_a_kill();
    let file = format!("history/{}", node.ok("ls ../history"));
    let records = node.read(&file);
    let copies = (0..30_000).map(|number| records.replace(&id, &format!("c{number:013x}")));
    node.write(&file, copies.collect::<String>());
    let after = peak_kib_after_a_kill();
    assert!(after < before + 1024, "from {before} KiB to {after}");
}

/// A source that reserves nothing, and steps the wall clock each time that it is asked. That is
/// after a look has read the GPUs, and before it reads the claims and history.
fn source_that_steps_the_clock(node: &Node, seconds: i64) -> &'static str {
    let step = format!("read -r wall boot <clock; printf %s \"$((wall + {seconds})) $boot\" >next");
    node.script("stepper", &format!("cd $RIG; {step}; mv next clock; echo user,count"));
    "--source exec:stepper"
}

#[test]
fn a_step_back_in_the_middle_of_a_look_takes_no_excuse_away() {
    let node = Node::new(3);
    node.use_fake_clock();
    let deleted = ["-d 0 --for 1h", "-d 1 --for 10m"]
        .map(|flags| node.claim(&format!("{flags} --format id")));
    node.claim("-d 2 --for 10m");
    let mut leased = ["0", "1", "2"].map(|device| node.intruder(device));
    for id in deleted {
        fs::remove_file(node.path(&format!("state/claim.{id}"))).unwrap();
    }
    node.pass_time(20 * 60);
    // Otherwise the steps back would make every process seem older than the state folder.
    node.step_clock(24 * 3600);
    let flags = format!("{KILL} --overstay 30m {}", source_that_steps_the_clock(&node, -7200));
    node.expect(&flags, 1, &leased.each_ref().map(|process| (process.pid(), "reported")));
    leased.iter_mut().for_each(assert_alive);
}

#[test]
fn a_step_forward_in_the_middle_of_a_look_gives_no_excuse() {
    let node = Node::new(1);
    node.use_fake_clock();
    node.pass_time(-5);
    node.claim("--for 1s");
    node.pass_time(5);
    node.ok("rm $RIG/state/claim.*");
    let intruder = node.intruder("0");
    let flags = format!("--source claims {}", source_that_steps_the_clock(&node, 7200));
    node.expect(&flags, 1, &[(intruder.pid(), "listed")]);
}

#[test]
fn a_watcher_goes_on_honouring_a_deleted_lease_after_the_clock_steps() {
    let node = Node::new(1);
    node.use_fake_clock();
    node.claim("--for 10m");
    node.ok("rm $RIG/state/claim.*");
    let leased = node.intruder("0");
    let mut watcher = node.watcher("--overstay 0");
    assert_eq!(watcher.line(), format!("{},reported", leased.pid()));
    node.step_clock(3600);
    node.passes(&watcher, 5);
    assert_eq!(watcher.line_so_far(), None);
}
