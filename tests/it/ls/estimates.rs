//! What gpu-ls and a waiter say about the future: limits, starts, and bookings.

mod bookings;
mod waiting_line;

use crate::rig::*;
use crate::terminal::Terminal;
use jiff::Timestamp;

const HOUR: i64 = 3600;

/// A time from a table, in seconds.
#[track_caller]
pub fn time(cell: &Value) -> i64 {
    let text = cell.as_str().unwrap_or_else(|| panic!("{cell} is no time"));
    text.parse::<Timestamp>().unwrap().as_second()
}

/// The leeway is for the graces of the jobs ahead, and for a slow machine.
#[track_caller]
pub fn assert_about(cell: &Value, expected: i64) {
    let late = time(cell) - expected;
    assert!((-1..180).contains(&late), "{cell} is {late} s after what was expected");
}

/// A time zone in which it is about noon, so that no time in a test falls on another day.
struct Midday {
    hours_west: i64,
}

impl Midday {
    fn new() -> Self {
        Self { hours_west: Timestamp::now().as_second() / HOUR % 24 - 12 }
    }

    fn zone(&self) -> String {
        format!("NOON{}", self.hours_west)
    }

    /// A time from a table as a clock there shows it, such as 14:26.
    fn clock(&self, cell: &Value) -> String {
        let local = time(cell) - self.hours_west * HOUR;
        format!("{:02}:{:02}", local / HOUR % 24, local / 60 % 60)
    }
}

#[test]
fn a_jobs_limit_is_listed_as_when_it_expires() {
    let rig = Rig::new(4);
    let flags = ["-t 2h", "-t 2h --deadline 1h", "", "--preemptible"];
    let _jobs = flags.map(|flags| rig.job(flags).ready());
    let claims = rig.ls("claims");
    assert_about(&claims[0]["expires"], time(&claims[0]["started"]) + 2 * HOUR);
    assert_about(&claims[1]["expires"], time(&claims[0]["started"]) + HOUR);
    assert_eq!([&claims[2]["expires"], &claims[3]["expires"]], [&Value::Null; 2]);
    assert_eq!(rig.column("claims", "kind"), "lock lock lock lock");
    assert_eq!(rig.column("claims", "from"), "null null null null");
    assert_eq!(rig.column("claims", "preemptible"), "false false false true");
}

#[test]
fn each_waiter_starts_by_the_end_of_the_limits_ahead_of_it() {
    let rig = Rig::new(2);
    let _running = rig.holder("-t 1h", "0");
    rig.ok("gpu-claim --for 2h");
    let _waiters = ["-t 3h", "-t 4h", "-t 30m"].map(|flags| rig.waiter(flags));
    let start = time(&rig.ls("claims")[0]["started"]);
    let (queue, devices) = (rig.ls("queue"), rig.ls("devices"));
    assert_about(&queue[0]["starts_by"], start + HOUR);
    assert_about(&queue[1]["starts_by"], start + 2 * HOUR);
    assert_about(&queue[2]["starts_by"], start + 4 * HOUR);
    assert_about(&devices[0]["free_by"], start + 4 * HOUR + 1800);
    assert_about(&devices[1]["free_by"], start + 6 * HOUR);
}

#[test]
fn there_is_no_estimate_behind_a_claim_or_a_waiter_with_no_end() {
    let rig = Rig::new(2);
    let _running = [rig.holder("", "0"), rig.holder("-t 1h", "1")];
    let _waiters = ["-d 0 -t 1h", "-d 1", "-d 1 -t 1h"].map(|flags| rig.waiter(flags));
    let queue = rig.ls("queue");
    assert_eq!([&queue[0]["starts_by"], &queue[2]["starts_by"]], [&Value::Null; 2]);
    assert_about(&queue[1]["starts_by"], time(&rig.ls("claims")[1]["expires"]));
    assert_eq!(rig.column("devices", "free_by"), "null null");
    assert_eq!(rig.ok("gpu-ls -o index,free_by --csv --no-header"), "0,\n1,");
}

#[test]
fn an_idle_device_is_free_now_and_a_busy_held_or_broken_one_at_no_known_time() {
    let rig = Rig::new(4);
    let _squatter = rig.squatter("1", 5000);
    rig.write("etc/hold.2", "new fan");
    rig.scene(|scene| scene.gpus[3].fault = Some(Fault::Lost));
    let now = Timestamp::now().as_second();
    let devices = rig.ls("devices");
    assert_eq!(rig.column("devices", "state"), "idle busy maintenance error");
    assert_about(&devices[0]["free_by"], now);
    assert!(devices[1..].iter().all(|device| device["free_by"].is_null()), "{devices:?}");
}

#[test]
fn the_memory_of_a_job_with_a_limit_is_expected_to_go_with_it() {
    let rig = Rig::new(1);
    let _running = rig.tool(&format!("gpu-exec -t 1h use-gpu 70000 {HOLD}")).start().ready();
    let _waiter = rig.waiter("-t 1h");
    let end = time(&rig.ls("claims")[0]["expires"]);
    assert_about(&rig.ls("queue")[0]["starts_by"], end);
    assert_about(&rig.ls("devices")[0]["free_by"], end + HOUR);
}

#[test]
fn a_share_starts_by_when_enough_of_the_device_has_been_given_up() {
    let rig = Rig::new(1);
    let _shares = ["-t 1h", "-t 2h", ""].map(|limit| rig.holder(&format!("-m 25G {limit}"), "0"));
    let _waiter = rig.waiter("-m 40G");
    assert_about(&rig.ls("queue")[0]["starts_by"], time(&rig.ls("claims")[1]["expires"]));
    assert_eq!(rig.column("devices", "free_by"), "null");
}

#[test]
fn a_stopped_waiter_has_no_estimate_and_delays_nobodys() {
    let rig = Rig::new(1);
    let _running = rig.holder("-t 1h", "0");
    let [stopped, next] = ["-t 5h", "-t 1h"].map(|flags| rig.waiter(flags));
    stopped.signal(Signal::SIGSTOP);
    eventually("it is stopped", || rig.column("queue", "reason").contains("stopped"));
    let queue = rig.ls("queue");
    let start =
        |job: &Running| &queue.iter().find(|row| row["pid"] == job.pid()).unwrap()["starts_by"];
    assert_eq!(*start(&stopped), Value::Null);
    assert_about(start(&next), time(&rig.ls("claims")[0]["expires"]));
}

#[test]
fn a_terminal_shows_estimates_as_a_clock_does_unless_columns_are_asked_for() {
    let (rig, midday) = (Rig::new(2), Midday::new());
    let _running = rig.holder("-t 1h", "0");
    let last_cells = |words: &str| {
        let mut command = rig.tool(&format!("gpu-ls {words}"));
        command.env("TZ", midday.zone()).env("NO_COLOR", "1");
        let (_, shown) = Terminal::start(command, 200).finish();
        // At a glance, the reason follows the estimate.
        let end = shown.find("REASON").unwrap_or(usize::MAX);
        let lines = shown.lines().map(|line| line.chars().take(end).collect::<String>());
        let cells = lines.map(|line| line.split_whitespace().last().unwrap().to_owned());
        cells.collect::<Vec<_>>()
    };
    let free_by = &rig.ls("devices")[0]["free_by"];
    assert_eq!(last_cells("devices"), ["FREE_BY", &midday.clock(free_by), "now"]);
    assert_eq!(time(&json!(last_cells("devices -o free_by")[1])), time(free_by));
    let _waiter = rig.waiter("-d 0");
    assert_eq!(last_cells("queue"), ["STARTS_BY", &midday.clock(&rig.ls("queue")[0]["starts_by"])]);
}

#[test]
fn history_says_that_a_job_was_preempted_and_by_whom() {
    let rig = Rig::new(1);
    let mut victim = rig.holder("--preemptible", "0");
    rig.ordinary("gpu-exec true").run().ok();
    assert_eq!(victim.exit().code(), Some(76));
    let history = rig.ls("history");
    let with = |outcome: &str| history.iter().find(|row| row["outcome"] == outcome).unwrap();
    assert_eq!(with("preempted")["preempted_by"], with("exited")["user"]);
    assert_eq!(with("exited")["preempted_by"], Value::Null);
}
