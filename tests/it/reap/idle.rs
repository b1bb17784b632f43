//! `--idle`: claims that hold memory on devices which do no work.

use super::node::{KILL, Node, assert_alive, owner};
use crate::rig::{Fault, HOLD, Run, Running, Value, eventually};
use crate::terminal::Terminal;

const NOTIFY: &str = "--notify-email admin@example.org --notify-command 'cat >>notices'";

/// A job that holds 2G on each of its devices.
fn notebook(node: &Node, flags: &str) -> Running {
    node.ordinary(&format!("gpu-exec {flags} use-gpu 2048 {HOLD}")).start().ready()
}

fn set_load(node: &Node, gpu: usize, percent: u32) {
    node.scene(|scene| scene.gpus[gpu].utilization = percent);
}

#[test]
fn an_idle_claim_is_reported_and_its_owner_told_but_nothing_is_ended() {
    let node = Node::new(2);
    let mut terminal = Terminal::start(node.tool("sh -c 'tty; exec cat'"), 400);
    let device = terminal.line();
    std::os::unix::fs::chown(&device, Some(owner()), None).unwrap();
    std::os::unix::fs::symlink(&device, node.path("terminals/0")).unwrap();
    node.claim("-d 0 --for 1h");
    let mut leased = node.intruder("0");
    node.claim("-d 1 --for 1h");
    let done = node.reap(&format!("{KILL} --idle 0.2s {NOTIFY} --csv -o index,action,reason"));
    assert!(done.code() == 1 && done.stderr.contains("watching for up to"), "{done:?}");
    let rows: Vec<_> = done.stdout.lines().skip(1).collect();
    assert!(rows.len() == 1 && rows[0].starts_with("0,reported,"), "{done:?}");
    let notice: Value = serde_json::from_str(&node.read("work/notices")).unwrap();
    assert!(notice["event"] == "idle" && notice["uid"] == owner() && notice["mem_mib"] == 100);
    for text in [done.stdout, node.logged().concat(), node.read("mail")] {
        assert!(text.contains("has held 100M at 0% utilisation"), "{text}");
    }
    terminal.shows("0% utilisation");
    assert_alive(&mut leased);
    assert_eq!(node.ls("claims").len(), 2);
}

#[test]
fn a_claim_is_not_idle_while_one_of_its_devices_works_or_gives_no_utilisation() {
    let node = Node::new(2);
    let _job = notebook(&node, "-n 2");
    set_load(&node, 1, 1);
    assert_eq!(node.reap("--idle 0.1s --csv --no-header").ok(), "");
    set_load(&node, 1, 0);
    node.scene(|scene| scene.gpus[1].failing = vec![("Utilization".into(), 3)]);
    assert_eq!(node.reap("--idle 0.1s --csv --no-header").ok(), "");
    node.scene(|scene| scene.gpus[1].fault = Some(Fault::Lost));
    assert!(!node.reap("--idle 0.1s").stdout.contains("utilisation"));
    assert!(node.logged().is_empty());
}

#[test]
fn a_single_run_ends_as_soon_as_the_claim_works_and_ignores_the_setting() {
    let node = Node::new(1);
    let _job = notebook(&node, "");
    node.configure("", "idle = '1h'");
    assert_eq!(node.reap("--csv --no-header").ok(), "");
    let mut run = node.start("--idle 1h --csv --no-header");
    run.says("watching for up to 1h");
    set_load(&node, 0, 40);
    assert_eq!(run.finish().ok(), "");
}

#[test]
fn a_watcher_lists_each_idle_spell_and_tells_the_owner_once() {
    let node = Node::new(1);
    let job = notebook(&node, "");
    node.configure("", "idle = '0.1s'");
    let mut watcher = node.watcher("");
    for _ in 0..2 {
        assert_eq!(watcher.line(), format!("{},reported", job.pid()));
        set_load(&node, 0, 40);
        node.passes(&watcher, 3);
        set_load(&node, 0, 0);
    }
    let mut logged = Vec::new();
    eventually("the notice is logged", || {
        logged.extend(node.logged());
        !logged.is_empty()
    });
    assert_eq!(logged.len(), 1);
}

#[test]
fn only_the_share_that_holds_memory_is_reported_and_not_the_claims_inside_it() {
    let node = Node::new(1);
    let _empty = node.ordinary(&format!("gpu-exec --mem 10G {HOLD}")).start().ready();
    let job = notebook(&node, "--mem 10G gpu-exec --mem 5G");
    let done = node.reap("--idle 0.1s --csv --no-header -o pid,action");
    assert_eq!(done.stdout, format!("{},reported\n", job.pid()));
}
