//! What a waiter says of its place, its start, and how it could start sooner.

use super::*;
use crate::queue::backfill::Kept;

fn training(rig: &Rig, script: &str, flags: &str) -> Running {
    rig.write(&format!("work/{script}"), "echo up; exec cat");
    rig.tool(&format!("gpu-exec {flags} sh {script}")).start().ready()
}

fn waiter(rig: &Rig, midday: &Midday, flags: &str) -> Running {
    rig.tool(&format!("gpu-exec {flags} true")).env("TZ", midday.zone()).start()
}

#[test]
fn a_waiter_tells_its_place_its_start_and_whom_it_is_behind() {
    let (rig, midday) = (Rig::new(1), Midday::new());
    let _running = training(&rig, "train.sh", "-t 2h");
    let _first = rig.waiter("-t 1h");
    let mut second = waiter(&rig, &midday, "");
    let line = second.says("in line");
    let (user, queue) = (rig.column("claims", "user"), rig.ls("queue"));
    let [ends, start] = [0, 1].map(|place| midday.clock(&queue[place]["starts_by"]));
    assert_eq!(
        line,
        format!("gpu-exec: 2nd in line, starts by {start}; behind {user} (train.sh, ends {ends})")
    );
}

#[test]
fn behind_a_job_with_no_limit_a_waiter_promises_no_start() {
    let rig = Rig::new(1);
    let _running = training(&rig, "serve.sh", "");
    let user = rig.column("claims", "user");
    let line = rig.job("").says("in line");
    assert_eq!(line, format!("gpu-exec: 1st in line; behind {user} (serve.sh, no limit)"));
}

#[test]
fn a_waiter_that_will_start_before_a_claim_ends_does_not_say_that_it_is_behind_that_claim() {
    let rig = Rig::new(2);
    let _kept = Kept::behind(&rig, "");
    let line = rig.job("").says("in line");
    let user = rig.column("claims", "user");
    assert!(line.contains("starts by") && line.ends_with(&format!("; behind {user}")), "{line}");
}

#[test]
fn the_line_fits_80_columns_with_a_long_name_and_an_end_on_another_day() {
    let rig = Rig::new(1);
    let _running = training(&rig, "train_a_very_large_language_model_from_scratch.sh", "-t 20d");
    let line = rig.job("").says("in line");
    assert!(line.chars().count() <= 80 && line.contains("starts by"), "{line}");
}

#[test]
fn a_terminal_of_80_columns_shows_the_whole_line() {
    let (rig, midday) = (Rig::new(1), Midday::new());
    let _running = training(&rig, "train.sh", "-t 2h");
    let mut command = rig.tool("gpu-exec true");
    command.env("TZ", midday.zone());
    let mut terminal = Terminal::start(command, 80);
    terminal.shows("gpu-exec: 1st in line, starts by ");
    terminal.shows(&format!("(train.sh, ends {})", midday.clock(&rig.ls("queue")[0]["starts_by"])));
}

#[test]
fn a_waiter_is_told_the_limit_with_which_it_would_start_now() {
    let rig = Rig::new(2);
    let _kept = Kept::behind(&rig, "-t 2h");
    let advice = rig.job("").says("could start now");
    assert!(advice.chars().count() <= 80 && advice.ends_with("with --preemptible"), "{advice}");
    let limit = advice.split(' ').skip_while(|word| *word != "-t").nth(1).unwrap();
    assert!(limit.starts_with("1h5"), "{advice}");
}

#[test]
fn behind_a_claim_with_no_end_the_advice_is_backfill_and_it_works() {
    let rig = Rig::new(2);
    let _kept = Kept::behind(&rig, "");
    let advice = rig.job("").says("could start now");
    assert_eq!(advice, "gpu-exec: it could start now with -t 30m or less, or with --preemptible");
    let advice = rig.tool("gpu-claim --for 2h").start().says("could start now");
    assert_eq!(advice, "gpu-claim: it could start now with --for 30m or less");
    rig.holder("-t 30m", "0");
}

#[test]
fn there_is_no_advice_when_no_flag_would_help() {
    let rig = Rig::new(1);
    let running = rig.holder("-t 2h", "0");
    let mut waiter = rig.job("");
    waiter.says("in line");
    running.finish().ok();
    let stderr = waiter.finish().stderr;
    assert!(!stderr.contains("could start"), "{stderr}");
}

#[test]
fn the_line_names_a_booking_that_outlasts_the_claim_in_the_way() {
    let rig = Rig::new(2);
    rig.ok("gpu-claim --for 2h; gpu-claim -n 2 --from +10h --for 2h");
    Terminal::start(rig.tool("gpu-exec -t 0 true"), 100).shows("has booked from");
}
