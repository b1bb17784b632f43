//! `--source exec:CMD`, and how seldom a source is asked.

use super::node::{Node, assert_alive, assert_ended_by, owner};
use crate::rig::Signal::SIGTERM;
use crate::rig::{HOLD, Run, eventually};

const KILL: &str = "--source exec:reservations --kill --grace 0";

/// The source counts its calls in `asked`, and has the intruders' owner in `$user`.
fn source(node: &Node, body: &str) {
    node.script("draft", &format!("echo >>asked; user={}\n{body}", owner()));
    // Renamed, because a watcher may be running the previous one.
    std::fs::rename(node.path("bin/draft"), node.path("bin/reservations")).unwrap();
}

fn asked(node: &Node) -> usize {
    node.read("work/asked").len()
}

#[test]
fn devices_are_counted_and_not_processes_and_the_newest_excess_goes() {
    let node = Node::new(3);
    source(&node, "echo $user,1; echo $user,1");
    let mut all = ["2", "1", "0", "2", "1"].map(|device| node.intruder(device));
    let mut actions = all.each_ref().map(|process| (process.pid(), "covered"));
    actions[2].1 = "terminated";
    node.expect(KILL, 1, &actions);
    assert_ended_by(&mut all[2], SIGTERM);
    [0, 1, 3, 4].into_iter().for_each(|position| assert_alive(&mut all[position]));
}

#[test]
fn claimed_devices_are_set_aside_before_counting() {
    let node = Node::new(2);
    source(&node, "echo $user,1");
    node.claim("-d 0 --for 1h");
    let both = ["0", "1"].map(|device| node.intruder(device));
    let covered = both.each_ref().map(|process| (process.pid(), "covered"));
    node.expect(&format!("{KILL} --source claims"), 0, &covered);
}

#[test]
fn a_job_that_ends_between_the_reading_and_the_claims_is_not_accused() {
    let node = Node::new(1);
    let job = node.ordinary(&format!("gpu-exec use-gpu 100 {HOLD}")).start().ready();
    node.ok("mkfifo go");
    source(&node, "read go <go; echo user,count");
    let reaper = node.start("--source exec:reservations --source claims --csv --no-header");
    eventually("the GPUs have been read", || asked(&node) > 0);
    job.finish().ok();
    node.ok("echo >go");
    assert_eq!(reaper.finish().ok(), "");
}

#[test]
fn rows_may_come_as_a_spreadsheet_saves_them() {
    let node = Node::new(1);
    let worker = node.intruder("0");
    for rows in [
        r"\357\273\277User,Count\r\n%s,1\r\n",
        r"# today, so far\n\n%s;1.0;;\n;;\n",
        r#""%s"\t"1""#,
        r"root,0\r %s , 1 \r",
        r"# today\r%s,1\r",
        r"Count;User\n1;%s\n",
        r#"project,count,until,user,note\n"a, b",1,friday,%s\n"#,
        r"count,user\n0,root\nuser,count\n%s,1\n",
    ] {
        source(&node, &format!("printf '{rows}' $user"));
        node.expect(KILL, 0, &[(worker.pid(), "covered")]);
    }
}

#[test]
fn a_source_that_fails_hangs_or_talks_nonsense_kills_nothing() {
    let node = Node::new(1);
    let mut intruder = node.intruder("0");
    let kills_nothing = |body| {
        source(&node, body);
        node.expect(&format!("{KILL} --source claims"), 2, &[(intruder.pid(), "unjudged")]);
    };
    [
        "echo root,1; exit 1",
        "kill -9 $$",
        "",
        "echo; echo '# reservations'; echo ,",
        "echo user,count; no-such-scheduler | sort",
        "no-such-scheduler | sort",
        "echo '<html>'",
        "echo $user",
        "echo $user,",
        "echo $user,-1",
        "echo $user,0.5",
        "echo $user,0,1",
        "echo no-such-user,1",
        "echo user,count,note; echo $user,0,1,a",
        "echo user,count,count; echo $user,0,1",
        "echo user,note,count; echo $user,0",
        "echo user,gpus; echo $user,0",
        r"printf '\0\0\0\0'",
        "yes root,1",
    ]
    .into_iter()
    .for_each(kills_nothing);
    node.configure("scheduler_timeout = '0.1s'", "");
    kills_nothing("exec sleep 1000");
    assert_alive(&mut intruder);
}

#[test]
fn a_header_alone_reserves_nothing() {
    let node = Node::new(1);
    source(&node, "echo user,count");
    let mut intruder = node.intruder("0");
    node.expect(KILL, 1, &[(intruder.pid(), "terminated")]);
    assert_ended_by(&mut intruder, SIGTERM);
}

#[test]
fn the_source_is_asked_again_just_before_a_signal() {
    for (second_answer, code) in [("echo $user,1", 1), ("exit 1", 2)] {
        let node = Node::new(1);
        source(
            &node,
            &format!(
                "if [ $(wc -l <asked) -gt 1 ]; then {second_answer}; else echo user,count; fi"
            ),
        );
        let mut intruder = node.intruder("0");
        node.expect(KILL, code, &[(intruder.pid(), "reported")]);
        assert_alive(&mut intruder);
    }
}

#[test]
fn watcher_asks_only_when_the_processes_change() {
    let node = Node::new(1);
    source(&node, "echo $user,1");
    let mut watcher = node.watcher(&format!("{KILL} --all"));
    node.passes(&watcher, 10);
    assert_eq!(asked(&node), 1);
    let worker = node.intruder("0");
    assert_eq!(watcher.line(), format!("{},covered", worker.pid()));
    node.passes(&watcher, 10);
    assert_eq!(asked(&node), 2);
}

#[test]
fn watcher_backs_off_from_a_failing_source_and_then_recovers() {
    let node = Node::new(1);
    source(&node, "exit 1");
    let began = std::time::Instant::now();
    let mut watcher = node.watcher(KILL);
    watcher.says("could not judge");
    let mut intruders = [(); 4].map(|()| {
        node.passes(&watcher, 2);
        node.intruder("0")
    });
    eventually("it asks again", || asked(&node) > 1);
    // Pauses of 2, 4, 8… seconds, however slowly this test runs.
    assert!((1 << asked(&node)) - 2 <= began.elapsed().as_secs());
    intruders.iter_mut().for_each(assert_alive);
    source(&node, "echo user,count");
    intruders.iter_mut().for_each(|intruder| assert_ended_by(intruder, SIGTERM));
}

#[test]
fn a_watchers_helpers_start_with_no_signal_blocked() {
    let node = Node::new(1);
    let source = "exec:exec sed -n \"/^SigBlk/w $RIG/work/mask\" /proc/self/status";
    let watcher = node.watcher(&format!("--source '{source}'"));
    node.passes(&watcher, 2);
    assert_eq!(node.read("work/mask"), "SigBlk:\t0000000000000000\n");
}
