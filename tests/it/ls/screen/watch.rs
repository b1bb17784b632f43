//! `gpu-ls --watch`.

use super::{crowded_host, width};
use crate::rig::*;
use crate::terminal::{CTRL_C, CTRL_Z, PROMPT, Terminal};
use std::os::unix::process::ExitStatusExt;

const TOP_LEFT: &str = "\x1b[1;1H";
const LEAVE_SCREEN: &str = "\x1b[?25h\x1b[?1049l";

fn watch(rig: &Rig) -> Terminal {
    Terminal::start(rig.tool("gpu-ls --watch --color never"), 80)
}

/// The rows of the first whole frame that `is_wanted`.
#[track_caller]
fn frame(terminal: &mut Terminal, is_wanted: impl Fn(&[String]) -> bool) -> Vec<String> {
    let mut rows = Vec::new();
    eventually("the frame is drawn", || {
        let drawn = terminal.shows(TOP_LEFT).replace("\x1b[K", "");
        assert!(!drawn.contains("\x1b[2J"), "clearing the screen makes it flicker");
        let row = |part: &str| part.split_once(";1H").map_or(part, |(_, row)| row).to_owned();
        rows = drawn.split('\x1b').map(row).collect();
        is_wanted(&rows)
    });
    rows
}

#[track_caller]
fn frame_with(terminal: &mut Terminal, text: &str) -> String {
    frame(terminal, |rows| rows.iter().any(|row| row.contains(text))).join("\n")
}

#[test]
fn it_follows_devices_claims_and_the_queue_with_one_start_of_the_driver() {
    let rig = Rig::new(1);
    rig.record_calls();
    let mut terminal = watch(&rig);
    assert!(frame_with(&mut terminal, "idle").contains("Queue: none"));
    let _jobs = [rig.holder("--tag first", "0"), rig.waiter("--tag second")];
    rig.scene(|scene| scene.gpus[0].utilization = 73);
    let text = frame_with(&mut terminal, "73%");
    assert!(["claimed", "first", "second"].iter().all(|part| text.contains(part)), "{text}");
    assert_eq!(rig.callers("nvmlInit").iter().filter(|pid| **pid == terminal.pid()).count(), 1);
}

#[test]
fn it_fits_a_window_that_changes_and_says_what_a_short_one_hides() {
    let (rig, _processes) = crowded_host();
    let mut terminal = watch(&rig);
    assert!(frame_with(&mut terminal, "claimed").lines().all(|row| width(row) <= 80));
    for (columns, rows, claims) in [(120, 30, "Claims: 3 "), (50, 12, "Claims: 1 of 3 shown")] {
        terminal.resize(columns, rows);
        let drawn = frame(&mut terminal, |drawn| drawn.len() == usize::from(rows));
        assert_eq!(drawn.iter().map(|row| width(row)).max(), Some(columns.into()), "{drawn:#?}");
        assert!(drawn.iter().any(|row| row.contains(claims)), "{drawn:#?}");
    }
    terminal.resize(1, 1);
    frame(&mut terminal, |drawn| drawn.len() == 1);
}

#[test]
fn a_key_or_a_signal_gives_the_terminal_back() {
    let rig = Rig::new(1);
    for (keys, status) in [("xq", (Some(0), None)), (CTRL_C, (None, Some(libc::SIGINT)))] {
        let mut terminal = watch(&rig);
        terminal.shows("idle");
        assert!(!terminal.reads_lines());
        terminal.types(keys);
        terminal.shows(LEAVE_SCREEN);
        eventually("the modes are back", || terminal.reads_lines());
        let (ended, _) = terminal.finish();
        assert_eq!((ended.code(), ended.signal()), status);
        eventually("the probe ends", || rig.probes().is_empty());
    }
}

#[test]
fn ctrl_z_lets_go_of_the_screen_and_the_driver_until_fg() {
    let rig = Rig::new(1);
    let mut terminal = Terminal::shell(&rig);
    terminal.types("TERM=xterm gpu-ls --watch\n");
    terminal.shows("idle");
    terminal.types(CTRL_Z);
    assert!(terminal.shows("Stopped").contains(LEAVE_SCREEN));
    eventually("the probe ends", || rig.probes().is_empty());
    terminal.types("fg\n");
    terminal.shows("\x1b[?1049h");
    terminal.shows("idle");
    terminal.types("q");
    assert!(terminal.shows(PROMPT).contains(LEAVE_SCREEN));
}

#[test]
fn a_hold_on_the_host_closes_the_driver_until_it_is_lifted() {
    let rig = Rig::new(1);
    rig.ok("gpu-claim --for 1h --tag mine");
    let mut terminal = watch(&rig);
    terminal.shows("claimed");
    rig.write("etc/hold", "new driver");
    assert!(frame_with(&mut terminal, "not read: new driver").contains("mine"));
    eventually("the probe ends", || rig.probes().is_empty());
    std::fs::remove_file(rig.path("etc/hold")).unwrap();
    terminal.shows("claimed");
}

#[test]
fn a_driver_that_hangs_shows_no_device_as_idle_and_does_not_hold_up_a_key() {
    let rig = Rig::new(1);
    rig.config("probe_timeout = '1h'");
    let mut terminal = watch(&rig);
    terminal.shows("idle");
    rig.scene(|scene| scene.gpus[0].fault = Some(Fault::Hangs));
    assert!(!frame_with(&mut terminal, "has not answered").contains("idle"));
    terminal.types("q");
    assert!(terminal.finish().0.success());
    eventually("the probe ends", || rig.probes().is_empty());
}

#[test]
fn a_driver_that_fails_is_reported_and_tried_again() {
    let rig = Rig::new(1);
    rig.ok("gpu-claim --for 1h --tag mine");
    rig.scene(|scene| scene.init = 18);
    let mut terminal = watch(&rig);
    assert!(frame_with(&mut terminal, "mismatch").contains("mine"));
    rig.scene(|scene| scene.init = 0);
    terminal.shows("claimed");
}

#[test]
fn a_pipe_gets_one_frame_after_another_until_its_reader_goes() {
    let rig = Rig::new(1);
    assert_eq!(rig.ok("gpu-ls --watch --csv -o state | head -3"), "state\nidle\nidle");
    let text = rig.ok("gpu-ls --watch | head -6");
    assert!(text.contains("WAITING_S") && !text.contains('\x1b'), "{text}");
    rig.sh("gpu-ls usage --watch").run().fails(2, "--watch is for");
}
