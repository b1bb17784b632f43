//! Every input has a limit on its size, and a clear refusal past it.

use crate::reap::node::{KILL, Node, assert_alive};
use crate::rig::*;

fn text(bytes: usize) -> String {
    "x".repeat(bytes)
}

#[test]
fn flags_are_taken_up_to_their_limits_and_refused_past_them() {
    let rig = Rig::new(1);
    for (flag, most) in [("--tag", 128), ("--note", 1024)] {
        let run = |bytes| rig.tool(&format!("gpu-exec {flag} {} true", text(bytes))).run();
        run(most).ok();
        run(most + 1).fails(125, &format!("{most} bytes"));
    }
    rig.tool(&format!("gpu-idle --model {}", text(257))).run().fails(2, "at most 256 bytes");
    let among = |entries| rig.tool(&format!("gpu-idle --among {}", "0,".repeat(entries))).run();
    assert_eq!(among(1024).ok(), "0");
    among(1025).fails(2, "at most 1024 devices");
    rig.tool("gpu-idle -n 65536").run().fails(2, "not a count");
    rig.sh("GPU_DECLARE=257 gpu-idle").run().fails(2, "1 to 256 devices");
}

#[test]
fn endless_input_is_refused_with_the_limit() {
    let rig = Rig::new(1);
    rig.sh("gpu-idle --among - </dev/zero").run().fails(2, "64 KiB");
    rig.tool("gpu-idle --config /dev/zero").run().fails(2, "256 KiB");
    rig.tool("gpu-claim -w 0 --gate yes").run().fails(1, "more than 64 KiB");
}

#[test]
fn an_endless_source_kills_nothing() {
    let node = Node::new(1);
    let mut intruder = node.intruder("0");
    let done = node.reap(&format!("{KILL} --source exec:yes"));
    assert!(done.code() == 2 && done.stderr.contains("more than 1024 KiB"), "{done:?}");
    assert_alive(&mut intruder);
}

#[test]
fn a_setting_too_long_to_run_is_refused_rather_than_waited_for() {
    let rig = Rig::new(1);
    rig.config(&format!("gates = ': {}'", text((64 << 10) - 2)));
    assert_eq!(rig.ok("gpu-idle"), "0");
    rig.config(&format!("gates = ': {}'", text(200 << 10)));
    rig.tool("gpu-exec true").run().fails(125, "`gates` is longer than 64 KiB");
}

#[test]
fn an_oversized_hold_still_holds() {
    let rig = Rig::new(1);
    rig.write("etc/hold", text((64 << 10) + 1));
    rig.ordinary("gpu-claim -w 0").run().fails(1, "on hold: see /");
}

#[test]
fn an_oversized_batch_or_line_runs_nothing() {
    let rig = Rig::new(1);
    rig.write("work/long", format!("echo ran\n: {}\n", text(64 << 10)));
    rig.tool("gpu-exec --batch long").run().fails(125, "line 2: longer than 64 KiB");
    rig.ok("echo echo ran >large; truncate -s 65M large");
    rig.tool("gpu-exec --batch large").run().fails(125, "65536 KiB");
}

#[test]
fn a_script_that_calls_itself_is_stopped_at_64_claims() {
    let rig = Rig::new(1);
    rig.script("again", "echo >>depth; exec gpu-exec again");
    rig.tool("gpu-exec again").run().fails(125, "at most 64 deep");
    assert_eq!((rig.read("work/depth").len(), rig.ls("claims").len()), (64, 0));
}

#[test]
fn the_largest_claim_and_ticket_can_be_read() {
    let rig = Rig::new(1);
    rig.config("declare = '256x80G'");
    // JSON takes six bytes for each of these.
    let note = "\u{1}".repeat(1024);
    let flags = format!("-n all -m 60G --tag {} --note {note}", text(128));
    let _holder = rig.job(&flags).ready();
    let _waiter = rig.waiter(&format!("{flags} --settle 1h"));
    assert_eq!(rig.column("claims", "note"), note);
    assert_eq!(rig.column("queue", "count"), "256");
}

#[test]
fn a_request_too_large_to_record_is_refused_rather_than_retried() {
    let rig = Rig::new(1);
    rig.scene(|scene| {
        let gpu = |index| Gpu { uuid: format!("GPU-{index:072}"), ..scene.gpus[0].clone() };
        scene.gpus = (0..512).map(gpu).collect();
    });
    rig.tool("gpu-exec -n all true").run().fails(125, "more than 64 KiB to record");
}

#[test]
fn a_waiter_with_a_huge_gate_still_shows_in_the_queue() {
    let rig = Rig::new(1);
    let _waiter = rig.waiter(&format!("--gate {}", text(100 << 10)));
    assert!(rig.column("queue", "reason").contains("gate xxx"));
}

#[test]
fn half_of_the_most_devices_are_chosen_without_a_search() {
    let rig = Rig::new(1);
    assert_eq!(rig.ok("GPU_DECLARE=256 gpu-exec -n 128 printenv GPU_COUNT"), "128");
}

/// Why a request for both of two devices waits, with one held, once its ticket has been edited.
fn reason_after(edit: impl FnOnce(&mut Value)) -> String {
    let rig = Rig::new(2);
    let _holder = rig.holder("-d 0", "0");
    let waiter = rig.waiter("-n 2");
    waiter.signal(Signal::SIGSTOP);
    let name = format!("state/{}", rig.state_files("ticket.")[0]);
    let mut plea: Value = serde_json::from_str(&rig.read(&name)).unwrap();
    edit(&mut plea["request"]);
    // Readers must not find out that the real waiter is stopped.
    plea["waiter"]["process"] = Value::Null;
    plea["waiter"]["busy_until"] = Value::Null;
    rig.write(&name, plea.to_string());
    let ticket = std::fs::File::open(rig.path(&name)).unwrap();
    rustix::fs::flock(&ticket, rustix::fs::FlockOperation::LockExclusive).unwrap();
    rig.column("queue", "reason")
}

#[test]
fn a_ticket_that_repeats_a_device_counts_it_once() {
    let reason = reason_after(|request| {
        request["candidates"] = json!(vec![&request["candidates"][1]; 1000])
    });
    assert!(reason.starts_with("2 GPUs, 1 free"), "{reason}");
}

#[test]
fn a_ticket_for_no_devices_crashes_no_reader() {
    let reason = reason_after(|request| (request["min"], request["max"]) = (json!(0), json!(0)));
    assert_eq!(reason, "starting");
}
