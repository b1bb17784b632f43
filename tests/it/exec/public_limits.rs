//! A job's time limit: public, movable from outside, and bounded by the host's settings.

use crate::claim::bookings::{HOUR, with_clock};
use crate::rig::*;
use crate::terminal::{CTRL_D, CTRL_Z, PROMPT, Terminal};

const TIME_LEFT: &str = "sh -c 'echo ${GPU_TIME_LEFT-none}'";

/// The limit that an ordinary user's job is told of, to the nearest minute.
#[track_caller]
fn minutes_for(rig: &Rig, flags: &str) -> Option<u64> {
    let left = rig.ordinary(&format!("gpu-exec {flags} {TIME_LEFT}")).run().ok();
    (left != "none").then(|| (left.parse::<u64>().unwrap() + 30) / 60)
}

fn renew(rig: &Rig, length: &str) {
    rig.ok(&format!("gpu-claim --renew {} --for {length}", rig.column("claims", "id")));
}

/// Returns once the only claim's supervisor has done a whole upkeep that began after this call.
fn await_upkeep(rig: &Rig) {
    let file = rig.path(&format!("state/{}", rig.state_files("claim.")[0]));
    let stamp = || std::fs::metadata(&file).expect("the job has ended").modified().unwrap();
    for _ in 0..2 {
        let before = stamp();
        eventually("the claim is stamped", || stamp() != before);
    }
}

#[test]
fn the_earlier_of_timeout_and_deadline_is_listed_as_expires() {
    for (flags, minutes) in [("-t 2h", 120), ("--deadline 1h", 60), ("-t 2h --deadline 1h", 60)] {
        let rig = Rig::new(1);
        let _job = rig.holder(flags, "0");
        assert_eq!(crate::claim::bookings::minutes(&rig), minutes, "{flags}");
    }
    let rig = Rig::new(1);
    let _job = rig.holder("-t 0", "0");
    assert_eq!(rig.column("claims", "expires"), "null");
}

#[test]
fn a_batch_publishes_its_deadline_and_each_lines_own_limit() {
    for (flags, minutes) in [("--deadline 1h", 60), ("--deadline 9h", 120)] {
        let rig = Rig::new(1);
        let mut batch = rig.tool(&format!("gpu-exec --batch - -t 5h {flags}")).start();
        batch.send("-t 2h -- echo started; exec sleep 600\n");
        batch.line();
        assert_eq!(crate::claim::bookings::minutes(&rig), minutes);
        batch.signal(Signal::SIGTERM);
        batch.finish();
    }
}

#[test]
fn a_clock_that_is_set_during_the_wait_does_not_move_a_deadline() {
    let rig = Rig::new(1);
    rig.use_fake_clock();
    let running = rig.holder("", "0");
    let mut job = rig.waiter("--deadline 1h");
    rig.step_clock(-7200);
    running.finish().ok();
    job.line();
    assert_eq!(crate::claim::bookings::minutes(&rig), 60);
}

#[test]
fn a_job_that_names_no_limit_gets_the_default() {
    let rig = Rig::new(1);
    rig.config("default_timeout = '1h'");
    for (flags, minutes) in [
        ("", Some(60)),
        ("-t 3h", Some(180)),
        ("--deadline 3h", Some(180)),
        ("-t 0", None),
        ("--preemptible", None),
        ("-t 3h gpu-exec", None),
    ] {
        assert_eq!(minutes_for(&rig, flags), minutes, "{flags}");
    }
    let left = rig.ok(&format!("GPU_CLAIM=c0000000000000 gpu-exec {TIME_LEFT}"));
    assert!((3500..=3600).contains(&left.parse().unwrap()), "{left}");
    rig.write("work/lines", format!("{TIME_LEFT}\n"));
    let left = rig.ok("gpu-exec --batch lines --deadline 9h").replace("[line-1] ", "");
    assert!((3500..=3600).contains(&left.parse().unwrap()), "{left}");
    rig.ordinary("gpu-claim --for 5h --tag demo").run().ok();
    assert_eq!(minutes_for(&rig, "--claim demo"), Some(360));
}

#[test]
fn a_job_is_warned_of_a_limit_of_the_hosts_and_then_told_which() {
    for (setting, flags, cause) in [
        ("default_timeout", "", "default_timeout is 1h; give -t"),
        ("max_timeout", "--deadline 9h", "max_timeout is 1h"),
    ] {
        let rig = with_clock(1);
        rig.config(&format!("{setting} = '1h'"));
        let mut job = rig.ordinary(&format!("gpu-exec {flags} {HOLD}")).start();
        assert_eq!(job.line(), "0");
        rig.pass_time(HOUR - 240);
        job.says("the time limit is in");
        rig.pass_time(240);
        let end = job.wait_for_its_end();
        assert!(end.code() == 124 && end.stderr.contains(cause), "{end:?}");
    }
}

#[test]
fn no_job_but_a_preemptible_one_gets_more_than_the_maximum() {
    let rig = Rig::new(1);
    rig.config("max_timeout = '2h'\ndefault_timeout = '5h'");
    for (flags, minutes) in [
        ("", Some(120)),
        ("-t 2h", Some(120)),
        ("--deadline 9h", Some(120)),
        ("--deadline 1h", Some(60)),
        ("-t 1h gpu-exec", Some(120)),
        ("--preemptible", None),
        ("--preemptible -t 9h", Some(540)),
    ] {
        assert_eq!(minutes_for(&rig, flags), minutes, "{flags}");
    }
    for (limit, asked) in [("3h", "3h"), ("0", "no limit")] {
        let refusal = format!("asked for {asked}, but this host's max_timeout is 2h; give -t 2h");
        rig.ordinary(&format!("gpu-exec -t {limit} echo ran")).run().fails(125, &refusal);
    }
    rig.write("work/lines", "echo ran\n-t 3h -- echo ran\n");
    rig.ordinary("gpu-exec --batch lines").run().fails(125, "line 2: asked for 3h");
}

#[test]
#[ignore = "needs root"]
fn the_maximum_does_not_bind_root() {
    let rig = Rig::new(1);
    rig.config("max_timeout = '2h'");
    assert_eq!(rig.ok(&format!("gpu-exec {TIME_LEFT}; gpu-exec -t 3h echo ran")), "none\nran");
}

#[test]
fn ignoring_the_signal_is_no_way_past_the_maximum() {
    let rig = Rig::new(1);
    rig.config("max_timeout = '1s'\nmax_grace = '1s'");
    rig.ordinary("gpu-exec -k 0 echo ran").run().fails(125, "give -k 1s or less");
    let ended = rig.ordinary("gpu-exec env --ignore-signal=TERM sleep 600").run();
    assert_eq!(ended.code(), 124, "{ended:?}");
}

#[test]
fn a_renewed_job_outlives_its_first_limit_and_ends_at_the_new_one() {
    let rig = Rig::new(1);
    rig.use_fake_clock();
    let mut job = rig.holder("-t 1h", "0");
    renew(&rig, "+1h");
    assert_eq!(crate::claim::bookings::minutes(&rig), 120);
    rig.pass_time(90 * 60);
    await_upkeep(&rig);
    job.send("alive\n");
    assert_eq!(job.line(), "alive");
    rig.pass_time(31 * 60);
    assert_eq!(job.exit().code(), Some(124));
}

#[test]
fn a_limit_can_be_brought_forward_or_given_to_a_job_that_had_none() {
    for flags in ["-t 1h", ""] {
        let rig = Rig::new(1);
        let mut job = rig.holder(flags, "0");
        renew(&rig, "1s");
        assert_eq!(job.exit().code(), Some(124));
        assert_eq!(rig.column("history", "outcome"), "timeout");
    }
}

#[test]
fn the_limit_of_a_job_whose_wrapper_was_killed_can_still_be_moved() {
    let rig = Rig::new(1);
    let mut job = rig.holder("-t 1h", "0");
    await_upkeep(&rig);
    job.signal(Signal::SIGKILL);
    job.exit();
    renew(&rig, "1s");
    eventually("the job is ended", || rig.ls("claims").is_empty());
}

#[test]
fn the_limit_of_leftovers_can_be_moved() {
    let rig = Rig::new(1);
    let mut job = rig.tool("gpu-exec -t 1h -s 1h --shell 'exec 3<&0; cat <&3 &'").start();
    assert!(job.exit().success());
    renew(&rig, "1s");
    eventually("history has it", || rig.column("history", "outcome") == "timeout");
}

#[test]
fn a_renewed_limit_survives_the_deletion_of_the_claims_file() {
    let rig = Rig::new(1);
    let mut job = rig.holder("-t 1h", "0");
    renew(&rig, "+1h");
    rig.ok("rm $RIG/state/claim.*");
    job.says("is back");
    assert_eq!(crate::claim::bookings::minutes(&rig), 120);
}

#[test]
fn a_job_on_a_terminal_is_warned_before_each_limit_with_a_command_that_renews_it() {
    let rig = Rig::new(1);
    rig.use_fake_clock();
    let mut terminal = Terminal::start(rig.tool(&format!("gpu-exec -t 1h {HOLD}")), 200);
    assert_eq!(terminal.line(), "0");
    for minutes in [56, 60] {
        rig.pass_time(minutes * 60);
        terminal.shows("gpu-exec: the time limit is in ");
        terminal.shows("run `");
        rig.ok(&terminal.shows("`\r\n"));
        await_upkeep(&rig);
    }
    assert_eq!(crate::claim::bookings::minutes(&rig), 180);
    terminal.types(CTRL_D);
    let (status, rest) = terminal.finish();
    assert_eq!((status.code(), rest.as_str()), (Some(0), ""));
}

#[test]
fn the_warning_suggests_no_more_than_the_maximum_allows() {
    for (limit, advice) in [("60m", "--for +20m`"), ("80m", "max_timeout allows no more")] {
        let rig = Rig::new(1);
        rig.use_fake_clock();
        rig.config("max_timeout = '80m'");
        let job = rig.ordinary(&format!("gpu-exec -t {limit} {HOLD}"));
        let mut terminal = Terminal::start(job, 200);
        terminal.line();
        rig.pass_time((crate::claim::bookings::minutes(&rig) - 4) * 60);
        let warning = terminal.line();
        assert!(warning.ends_with(advice), "{warning}");
    }
}

#[test]
fn a_job_that_is_not_on_a_terminal_gets_no_warning() {
    Rig::new(1).tool("gpu-exec -t 1 sleep 600").run().fails(124, "the time limit ended the job");
}

#[test]
fn a_suspended_job_that_was_renewed_stays_suspended_at_its_old_limit() {
    let rig = Rig::new(1);
    let mut terminal = Terminal::shell(&rig);
    terminal.types("gpu-exec -t 6 sh -c 'echo pid $$; exec sleep 600'\n");
    terminal.shows("pid ");
    let command: u32 = terminal.line().parse().unwrap();
    let wrapper: u32 = rig.column("claims", "pid").parse().unwrap();
    terminal.types(CTRL_Z);
    terminal.shows(PROMPT);
    let timers = || std::fs::read_to_string(format!("/proc/{wrapper}/timers")).unwrap();
    let old_timer = timers();
    renew(&rig, "1h");
    eventually("it has set a new timer and stopped", || {
        timers() != old_timer && is_stopped(wrapper)
    });
    assert!(is_stopped(command));
    terminal.types("kill %1; wait; echo over\n");
    eventually("the job ends", || rig.ls("claims").is_empty());
}
