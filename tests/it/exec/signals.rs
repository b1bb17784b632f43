//! Signals, time limits and job control reach a wrapped command as they would a bare one.

use crate::rig::*;
use crate::terminal::{CTRL_C, CTRL_D, CTRL_Z, PROMPT, Terminal};
use libc::{SIGHUP, SIGINT, SIGKILL, SIGTERM, SIGUSR1};
use std::os::unix::process::ExitStatusExt;

/// A real-time signal. Lower numbers are delivered first, so once this one has come through the
/// wrapper, so has anything sent before it.
const LAST: i32 = 60;

/// A host with `report N…`, which prints its PID, then `got N` for each of those signals, and
/// ends with its stdin.
fn host() -> Rig {
    let rig = Rig::new(1);
    rig.script(
        "report",
        r#"for n; do trap "echo got $n" $n; done
exec 3<&0; cat <&3 >/dev/null 2>&1 &
echo $$
while kill -0 $! 2>/dev/null; do wait $!; done; exit 0"#,
    );
    rig
}

/// The tests themselves may have been started with signals ignored.
fn start(rig: &Rig, words: &str) -> Running {
    rig.tool(&format!("env --default-signal {words}")).start()
}

fn send(rig: &Rig, number: i32, pid: u32) {
    rig.ok(&format!("kill -{number} {pid}"));
}

#[test]
fn wrapper_dies_of_the_jobs_signal_without_a_core() {
    let rig = host();
    for number in [SIGHUP, SIGINT, libc::SIGQUIT, SIGKILL, libc::SIGSEGV, libc::SIGPIPE, LAST] {
        let job = format!("gpu-exec sh -c 'ulimit -c 0; kill -{number} $$'");
        let line = format!("ulimit -c $(ulimit -Hc); exec env --default-signal {job}");
        let ended = rig.sh(&line).run();
        assert_eq!((ended.status.signal(), ended.status.core_dumped()), (Some(number), false));
        assert_eq!(Terminal::start(rig.tool(&job), 80).finish().0.signal(), Some(number));
    }
    assert!(rig.state_files("claim").is_empty());
}

#[test]
fn wrapper_dies_even_of_a_signal_that_it_was_told_to_ignore() {
    let words = "--ignore-signal=TERM gpu-exec env --default-signal sh -c 'kill $$'";
    assert_eq!(start(&host(), words).finish().status.signal(), Some(SIGTERM));
}

#[test]
fn signals_are_forwarded_and_start_no_kill_timer() {
    let rig = host();
    let mut numbers: Vec<i32> = (1..=15).filter(|number| *number != SIGKILL).collect();
    numbers.extend([SIGTERM, libc::SIGXCPU, libc::SIGWINCH, libc::SIGRTMIN(), libc::SIGRTMAX()]);
    let list = numbers.iter().map(i32::to_string).collect::<Vec<_>>().join(" ");
    let words = format!("gpu-exec -t 1h -k .001 report {list}");

    let mut job = start(&rig, &words).ready();
    for number in &numbers {
        send(&rig, *number, job.pid());
        assert_eq!(job.line(), format!("got {number}"));
    }
    assert_eq!(job.finish().ok(), "");

    let mut terminal = Terminal::start(rig.tool(&words), 80);
    terminal.line();
    for number in &numbers {
        send(&rig, *number, terminal.pid());
        assert_eq!(terminal.line(), format!("got {number}"));
    }
    terminal.types(CTRL_D);
    assert!(terminal.finish().0.success());
}

#[test]
fn signal_passes_through_nested_wrappers() {
    let rig = host();
    let mut job = start(&rig, &format!("gpu-exec gpu-exec {HOLD}")).ready();
    job.signal(Signal::SIGTERM);
    assert_eq!(job.exit().signal(), Some(SIGTERM));
    assert!(rig.ls("claims").is_empty());
}

#[test]
fn signal_from_the_job_is_not_sent_back() {
    let rig = host();
    let words = format!("gpu-exec sh -c 'kill $PPID; exec report {SIGTERM} {LAST}'");
    let mut job = start(&rig, &words).ready();
    send(&rig, LAST, job.pid());
    assert_eq!(job.line(), format!("got {LAST}"));
}

#[test]
fn signal_from_an_inherited_child_is_forwarded() {
    let rig = host();
    let line = "mkfifo go; exec 3<&0; (: <go; kill $$; cat <&3) & \
                exec gpu-exec sh -c ': >go; exec cat'";
    assert_eq!(rig.sh(line).start().exit().signal(), Some(SIGTERM));
}

#[test]
fn signal_ignored_on_entry_is_not_forwarded() {
    let rig = host();
    let words = format!("nohup gpu-exec env --default-signal report {SIGHUP} {LAST}");
    let mut job = start(&rig, &words).ready();
    job.signal(Signal::SIGHUP);
    send(&rig, LAST, job.pid());
    assert_eq!(job.line(), format!("got {LAST}"));
}

#[test]
fn job_starts_with_the_signals_ignored_and_blocked_on_entry() {
    let rig = host();
    for state in [
        "",
        "--ignore-signal=PIPE",
        "--ignore-signal=CHLD",
        "--ignore-signal=HUP,INT,RTMIN --block-signal=USR1,CHLD,ALRM",
        "--ignore-signal",
        "--block-signal",
    ] {
        let show = "grep -E '^Sig(Ign|Blk)' /proc/self/status";
        let seen = |wrapper| start(&rig, &format!("env {state} {wrapper} {show}")).finish().ok();
        assert_eq!(seen("gpu-exec -t 1h"), seen(""), "{state}");
    }
}

#[test]
fn status_and_limit_work_with_every_signal_ignored_or_blocked() {
    let rig = host();
    for state in ["--ignore-signal", "--block-signal"] {
        assert_eq!(start(&rig, &format!("env {state} gpu-exec false")).exit().code(), Some(1));
        let mut job = start(&rig, &format!("env {state} gpu-exec -t .1 -k .1 cat"));
        assert_eq!(job.exit().code(), Some(124));
    }
}

#[test]
fn limit_sends_the_chosen_signal_and_gives_124_though_the_job_then_succeeds() {
    let signals = [("TERM", SIGTERM), ("sigusr1", SIGUSR1), ("2", SIGINT), ("RTMAX-4", LAST)];
    let jobs = signals.map(|(name, number)| {
        let rig = host();
        let job = start(&rig, &format!("gpu-exec -t 3 -k 0 --signal {name} report {number}"));
        (job.ready(), number, rig)
    });
    for (mut job, number, rig) in jobs {
        assert_eq!(job.line(), format!("got {number}"));
        assert_eq!(rig.ls("claims").len(), 1);
        job.finish().fails(124, "time limit");
    }
}

#[test]
fn limit_reaches_a_detached_grandchild_that_ignores_term_before_the_next_job_starts() {
    let rig = host();
    rig.script(
        "detach",
        "exec 3<&0; (setsid sh -c 'trap \"\" TERM; echo $$; exec cat' <&3 &); exec cat",
    );
    let mut job = start(&rig, "gpu-exec -t 3 -k .5 detach");
    let grandchild = job.line();
    assert_eq!(rig.ok(&format!("gpu-exec sh -c '[ -e /proc/{grandchild} ] || echo gone'")), "gone");
    assert_eq!(job.exit().code(), Some(124));
}

#[test]
fn limit_spares_the_rest_of_the_pipeline() {
    let line = "(gpu-exec -t .1 sleep 600; echo $?) | cat; echo after";
    assert_eq!(host().ok(line), "124\nafter");
}

#[test]
fn signal_after_the_command_has_ended_reaches_what_the_wrapper_waits_for() {
    let rig = host();
    rig.script("parent", &format!("exec 3<&0; report {SIGTERM} {SIGUSR1} <&3 & wait"));
    let words = "gpu-exec -t 3 -k 0 --signal USR1 parent";
    // Its `cat` must outlast the limit's signal too.
    rig.script("cat", "exec env --ignore-signal=USR1,TERM /bin/cat");
    let mut job = start(&rig, words).ready();
    assert_eq!(job.line(), format!("got {SIGUSR1}"));
    job.signal(Signal::SIGTERM);
    assert_eq!(job.line(), format!("got {SIGTERM}"));
    assert_eq!(job.finish().code(), 124);
}

#[test]
fn stop_and_continue_sent_to_the_wrapper_reach_the_job() {
    let rig = host();
    let mut job = start(&rig, "gpu-exec sh -c 'echo $$; exec cat'");
    let pid = job.line().parse().unwrap();
    job.signal(Signal::SIGTSTP);
    eventually("both stop", || is_stopped(pid) && is_stopped(job.pid()));
    job.signal(Signal::SIGCONT);
    job.send("resumed\n");
    assert_eq!(job.finish().ok(), "resumed");
}

#[test]
fn ctrl_c_reaches_the_job_once() {
    let rig = host();
    for flags in ["", "-t 1h"] {
        let words = format!("gpu-exec {flags} report {SIGINT} {LAST}");
        let mut terminal = Terminal::start(rig.tool(&words), 80);
        terminal.line();
        // Held back, so that a second SIGINT could not merge with the first.
        signal(terminal.pid(), Signal::SIGSTOP);
        eventually("the wrapper stops", || is_stopped(terminal.pid()));
        terminal.types(CTRL_C);
        assert_eq!(terminal.line(), format!("got {SIGINT}"));
        signal(terminal.pid(), Signal::SIGCONT);
        send(&rig, LAST, terminal.pid());
        assert_eq!(terminal.line(), format!("got {LAST}"));
        terminal.types(CTRL_D);
        assert!(terminal.finish().0.success());
    }
}

#[test]
fn ctrl_c_reaches_a_job_that_left_the_group() {
    let rig = host();
    let mut terminal = Terminal::start(rig.tool(&format!("gpu-exec setsid {HOLD}")), 80);
    terminal.line();
    terminal.types(CTRL_C);
    assert_eq!(terminal.finish().0.signal(), Some(SIGINT));
}

#[test]
fn ctrl_c_ends_a_shell_loop() {
    let rig = host();
    let mut bash = rig.command("bash");
    bash.args(["-c", &format!("for n in 1 2; do gpu-exec {HOLD}; done")]);
    let mut terminal = Terminal::start(bash, 80);
    terminal.line();
    terminal.types(CTRL_C);
    let (status, output) = terminal.finish();
    assert_eq!((status.signal(), output.trim()), (Some(SIGINT), ""));
}

#[test]
fn hang_up_reaches_the_job_of_a_wrapper_that_leads_the_session() {
    let rig = host();
    for stopped in [false, true] {
        let words = "gpu-exec sh -c 'echo $$; exec sleep 100'";
        let mut terminal = Terminal::start(rig.tool(words), 80);
        let pid = terminal.line().parse().unwrap();
        if stopped {
            signal(pid, Signal::SIGSTOP);
            eventually("the job stops", || is_stopped(pid));
        }
        terminal.hang_up();
        assert_eq!(terminal.finish().0.signal(), Some(SIGHUP));
    }
}

#[test]
fn job_reads_the_terminal_across_ctrl_z_and_fg() {
    let rig = host();
    rig.script("ask", "echo asking; while read -r line; do echo \"read $line\"; done; exit 7");
    let mut terminal = Terminal::shell(&rig);
    for line in ["gpu-exec ask", "gpu-exec -t 1h ask", "sh -c 'gpu-exec -t 1h ask; exit $?'"] {
        terminal.types(&format!("{line}\n"));
        terminal.shows("asking");
        for _ in 0..2 {
            terminal.types(CTRL_Z);
            terminal.shows("Stopped");
            terminal.shows(PROMPT);
            let wrapper = rig.column("claims", "pid").parse().unwrap();
            eventually("the wrapper stops", || is_stopped(wrapper));
            terminal.types("fg\nmore\n");
            terminal.shows("read more");
        }
        terminal.types(CTRL_D);
        terminal.shows(PROMPT);
        terminal.types("echo status $?\n");
        terminal.shows("status 7");
    }
}

#[test]
fn background_job_that_reads_the_terminal_stops_until_fg() {
    let rig = host();
    let mut terminal = Terminal::shell(&rig);
    terminal.types("set -b; gpu-exec -t 1h sh -c 'read line; echo read $line' &\n");
    terminal.shows("Stopped");
    terminal.types("fg\nthis\n");
    terminal.shows("read this");
    eventually("the claim ends", || rig.ls("claims").is_empty());
}

#[test]
fn job_that_suspends_itself_gives_the_shell_its_terminal_back() {
    let rig = host();
    rig.script("editor", "kill -TSTP $$; echo resumed");
    let mut terminal = Terminal::shell(&rig);
    for stdin in ["", "</dev/null"] {
        terminal.types(&format!("gpu-exec editor {stdin}\n"));
        terminal.shows("Stopped");
        terminal.types("fg\n");
        terminal.shows("resumed");
        terminal.shows(PROMPT);
    }
}

#[test]
fn job_suspended_with_ctrl_z_still_meets_its_limit() {
    let rig = host();
    // A shell runs its trap only once its child has ended, so the child must be resumed too.
    rig.script("child", "trap exit CONT; echo ready; read line");
    rig.script("tidy", "trap 'echo tidied; exit' TERM; child; :");
    let mut terminal = Terminal::shell(&rig);
    terminal.types("gpu-exec -t 4 -k 0 tidy\n");
    terminal.shows("ready");
    terminal.types(CTRL_Z);
    terminal.shows("Stopped");
    terminal.shows("tidied");
    terminal.shows("the time limit ended the job");
    assert_eq!(rig.ok("gpu-exec echo next"), "next");
}

#[test]
#[ignore = "needs strace"]
fn a_helper_that_is_stopped_as_it_leaves_its_callers_group_goes_on_by_itself() {
    let rig = Rig::new(1);
    rig.write("work/lines", "touch line");
    rig.script("all", "gpu-exec --batch lines && gpu-wait $(gpu-exec --detach touch detached)");
    rig.ok("strace -f -o calls -e trace=setsid,setpgid -e inject=setsid,setpgid:signal=STOP all");
    assert!(rig.read("work/calls").contains("stopped by SIGSTOP"));
    rig.ok("ls line detached");
}
