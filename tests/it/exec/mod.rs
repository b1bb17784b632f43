//! gpu-exec as a wrapper: what the job is given, how it ends, and how long its claim lasts.

mod containers;
mod detach;
mod ending;
mod killed_wrapper;
mod nesting;
mod public_limits;
mod rules;
mod shell;
mod signals;
mod tree;
mod typing;

use crate::rig::*;
use crate::terminal::{CTRL_C, Terminal};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;

fn is_free(rig: &Rig) -> bool {
    rig.ls("claims").is_empty()
}

/// Starts `gpu-exec FLAGS` on a job that ends once `child`, in a session of its own, is running.
/// Returns the child's PID too. The child ends with the wrapper's stdin.
fn leaving(rig: &Rig, flags: &str, child: &str) -> (Running, u32) {
    rig.script("stay", "echo $$ >ready; exec cat");
    rig.script("leave", "exec 3<&0; mkfifo ready; setsid \"$@\" stay <&3 & cat ready; rm ready");
    let mut job = rig.tool(&format!("gpu-exec {flags} leave {child}")).start();
    let pid = job.line().parse().unwrap();
    (job, pid)
}

#[test]
fn exit_status_and_streams_are_the_jobs_own() {
    let rig = Rig::new(1);
    for code in [0, 1, 75, 124, 130, 255] {
        let words = format!("gpu-exec sh -c 'cat; echo err >&2; exit {code}'");
        let mut job = rig.tool(&words).start();
        job.send("in\n");
        let ended = job.finish();
        assert_eq!(
            (ended.status.code(), &*ended.stdout, &*ended.stderr),
            (Some(code), "in\n", "err\n")
        );
    }
    assert!(rig.state_files("claim").is_empty());
}

#[test]
fn command_that_cannot_start_gives_126_or_127_and_frees_the_gpu() {
    let rig = Rig::new(1);
    rig.write("work/data", "");
    for (command, code, part) in [
        ("no-such-program", 127, "no-such-program: not found"),
        ("''", 127, "not found"),
        ("'echo a'", 127, "--shell"),
        ("./data", 126, "cannot run ./data"),
        ("/tmp", 126, "cannot run /tmp"),
    ] {
        rig.tool(&format!("gpu-exec -w 0 {command}")).run().fails(code, part);
    }
    assert!(is_free(&rig));
}

#[test]
fn bad_usage_gives_125_and_runs_nothing() {
    let rig = Rig::new(1);
    rig.tool("gpu-exec").run().fails(125, "no command");
    for flags in [
        "--bogus",
        "-t invalid",
        "-t 42Y",
        "-t ' -0.1'",
        "-t ' -1e-10000'",
        "-t 10€",
        "-k soon",
        "--signal BOGUS",
        "--signal 0",
        "--signal RTMIN+99",
        "-E 256",
        "-n 2",
    ] {
        rig.tool(&format!("gpu-exec {flags} echo ran")).run().fails(125, "");
    }
}

#[test]
fn not_obtained_gives_75_or_the_chosen_status() {
    let rig = Rig::new(1);
    let _holder = rig.holder("", "0");
    rig.tool("gpu-exec -w 0 echo ran").run().fails(75, "not obtained");
    rig.tool("gpu-exec -w 0 -E 9 echo ran").run().fails(9, "not obtained");
    for flags in ["-w 0.1", "--deadline 0.1"] {
        let ended = rig.tool(&format!("gpu-exec -q {flags} echo ran")).run();
        assert_eq!((ended.code(), &*ended.stdout, &*ended.stderr), (75, "", ""));
    }
}

#[test]
fn time_limits_give_124() {
    let rig = Rig::new(1);
    for flags in ["-t .1", "-t 1e-10000", "--deadline 3", "-t 1d --deadline 3"] {
        let mut job = rig.tool(&format!("gpu-exec {flags} cat")).start();
        job.exit();
        job.finish().fails(124, "time limit");
    }
    assert!(is_free(&rig));
}

#[test]
fn zero_and_huge_limits_never_fire() {
    let rig = Rig::new(1);
    for limit in ["0", "2.34e+5d", "9e18", "1e400"] {
        let flags = format!("-t {limit} --deadline {limit} -k {limit}");
        assert_eq!(rig.ok(&format!("gpu-exec {flags} echo ran")), "ran");
    }
}

#[test]
fn failing_stderr_does_not_change_the_status() {
    let rig = Rig::new(1);
    // Descriptor 5 is a pipe with no reader.
    rig.ok("mkfifo pipe");
    for stderr in ["2>/dev/full", "2>&-", "2>&5"] {
        for (words, code) in [("-t .1 sleep 600", 124), ("nothing", 127), ("--bogus", 125)] {
            let line = format!("exec 4<>pipe 5>pipe 4<&-; exec gpu-exec {words} {stderr}");
            assert_eq!(rig.sh(&line).run().status.code(), Some(code), "{line}");
        }
    }
}

#[test]
fn arguments_and_variables_arrive_byte_for_byte() {
    let rig = Rig::new(1);
    rig.script("record", r#"printf '[%s]' "$ODD" "$@" >record"#);
    let odd = OsStr::from_bytes(b"\xff\xfe");
    let mut command = rig.command("gpu-exec");
    command.args(["record", "--", "", "-n", "2", "--help", "a b"]).arg(odd).env("ODD", odd);
    command.run().ok();
    let recorded = std::fs::read(rig.path("work/record")).unwrap();
    assert_eq!(recorded, b"[\xff\xfe][--][][-n][2][--help][a b][\xff\xfe]");
}

#[test]
fn script_without_a_shebang_runs_even_with_many_arguments() {
    let rig = Rig::new(1);
    rig.ok("echo 'echo $#' >plain; chmod +x plain");
    assert_eq!(rig.ok("gpu-exec ./plain $(seq 50000)"), "50000");
}

#[test]
fn job_gets_its_devices_in_bus_order_and_nothing_else_changes() {
    let rig = Rig::new(3);
    let uuids: Vec<_> = Scene::with_gpus(3).gpus.into_iter().map(|gpu| gpu.uuid).collect();
    let uuids = uuids[1..].join(",");
    let inherited = "CUDA_DEVICE_ORDER=FASTEST_FIRST CUDA_VISIBLE_DEVICES=1,2 GPU_TIME_LEFT=9";
    let (bare, wrapped) = (rig.ok("env"), rig.ok(&format!("{inherited} gpu-exec -n 2 env")));
    assert!(bare.lines().all(|line| wrapped.lines().any(|kept| kept == line)), "{wrapped}");
    let mut added: Vec<_> = wrapped.lines().filter(|line| !bare.contains(line)).collect();
    added.retain(|line| !line.starts_with("APPTAINERENV_") && !line.starts_with("SINGULARITYENV_"));
    added.sort();
    assert!(added.remove(4).starts_with("GPU_CPUS="), "{wrapped}");
    assert!(added.remove(2).starts_with("GPU_CLAIM="), "{wrapped}");
    assert_eq!(
        added.join(" "),
        format!(
            "CUDA_DEVICE_ORDER=PCI_BUS_ID CUDA_VISIBLE_DEVICES=1,2 GPU_COUNT=2 GPU_UUIDS={uuids}"
        )
    );
    assert_eq!(rig.ok("gpu-exec --uuid -d 1,2 printenv CUDA_VISIBLE_DEVICES"), uuids);
}

#[test]
fn job_is_told_its_claim_and_the_nearer_limit() {
    let rig = Rig::new(1);
    for flags in ["-t 1h", "--deadline 1h", "-t 1h --deadline 2h", "-t 2h --deadline 1h"] {
        let words = format!("gpu-exec {flags} --shell 'printenv GPU_CLAIM GPU_TIME_LEFT; cat'");
        let mut job = rig.tool(&words).start();
        assert_eq!(job.line(), rig.column("claims", "id"));
        assert!((3000..=3600).contains(&job.line().parse::<u32>().unwrap()), "{flags}");
        job.finish().ok();
    }
}

#[test]
fn descriptors_are_as_inherited_but_for_one_high_lock() {
    let rig = Rig::new(1);
    // A test of each number opens nothing, unlike a listing.
    rig.script(
        "open",
        "for n in $(seq 0 400); do [ -e /proc/$$/fd/$n ] && o=\"$o $n\"; done; echo $o >open",
    );
    for streams in ["", "<&-", ">&-", "2>&-", "<&- >&- 2>&-", "3</dev/null 7>/dev/null"] {
        let open = |wrapper| rig.ok(&format!("{wrapper} open {streams}; cat open"));
        assert_eq!(open("gpu-exec"), open("") + " 300", "{streams}");
    }
}

#[test]
fn make_keeps_its_jobserver() {
    let rig = Rig::new(1);
    // Each end of the pipe waits for the other, so the two recipes must run at once.
    rig.write(
        "work/Makefile",
        "top:\n\t+gpu-exec make both\nboth: a b\na:\n\techo met >pipe\nb:\n\tcat pipe\n",
    );
    let ended = rig.sh("mkfifo pipe; timeout 80 make -s -j2").run();
    assert_eq!((ended.code(), &*ended.stdout, &*ended.stderr), (0, "met\n", ""));
}

#[test]
fn inherited_children_are_not_mistaken_for_the_job() {
    let rig = Rig::new(1);
    let line = "mkfifo pipe; (: <pipe; exit 9) & exec gpu-exec sh -c \
                \": >pipe; while [ -e /proc/$! ]; do sleep .01; done; exit 3\"";
    assert_eq!(rig.sh(line).run().code(), 3);

    let mut job = rig.sh("exec 3<&0; cat <&3 & exec gpu-exec -t .1 sleep 600").start();
    assert_eq!(job.exit().code(), Some(124));
    job.send("spared\n");
    assert_eq!(job.line(), "spared");
}

#[test]
fn idle_daemon_keeps_nothing_and_is_named() {
    let rig = Rig::new(1);
    let (mut job, daemon) = leaving(&rig, "--kill-leftovers", "");
    assert!(job.exit().success());
    assert_eq!(rig.ok("gpu-exec -w 0 echo next"), "next");
    assert!(is_running(daemon));
    job.finish().fails(0, &format!("is idle: cat (pid {daemon})"));
}

#[test]
fn leftover_on_the_device_is_named_and_keeps_the_claim_until_it_ends() {
    let rig = Rig::new(1);
    let (mut job, leftover) = leaving(&rig, "--tag mine", "use-gpu 100");
    job.says(&format!("(pid {leftover}) on GPU 0; the claim stays"));
    assert!(job.exit().success());
    assert_eq!(rig.column("claims", "tag"), "mine");
    let mut next = rig.waiter("");
    job.finish();
    assert_eq!(next.line(), "0");
}

#[test]
fn kill_leftovers_ends_them_and_keeps_the_jobs_status() {
    let rig = Rig::new(1);
    for (flags, child) in [("-k 0", ""), ("-k .1", "env --ignore-signal=TERM")] {
        let (mut job, leftover) =
            leaving(&rig, &format!("--kill-leftovers {flags}"), &format!("{child} use-gpu 100"));
        job.says("ending them");
        assert!(job.exit().success());
        assert!(!is_running(leftover) && is_free(&rig));
    }
}

#[test]
fn claim_outlives_a_hung_up_then_killed_wrapper_until_the_job_ends() {
    let rig = Rig::new(2);
    // With few descriptors allowed, the lock cannot move to a high one.
    for before in ["", "prlimit --nofile=64"] {
        let words = format!("{before} gpu-exec -d 0 env --ignore-signal=HUP {HOLD}");
        let mut job = rig.tool(&words).start().ready();
        job.signal(Signal::SIGHUP);
        rig.tool("gpu-exec -d 0 -w 0 true").run().fails(75, "not obtained");
        job.signal(Signal::SIGKILL);
        assert_eq!(job.exit().signal(), Some(libc::SIGKILL));
        let mut next = rig.waiter("-d 0");
        job.send("alive\n");
        assert_eq!((job.line(), next.line_so_far()), ("alive".into(), None));
        job.finish();
        assert_eq!(next.line(), "0");
        next.finish().ok();
    }
}

#[test]
fn vanished_claim_file_is_published_again() {
    let rig = Rig::new(1);
    let mut job = rig.holder("", "0");
    let id = rig.column("claims", "id");
    rig.ok("rm -r $GPU_STATE_DIR/*");
    job.says("is back");
    assert_eq!(rig.column("claims", "id"), id);
    rig.tool("gpu-exec -w 0 true").run().fails(75, "not obtained");
    job.finish().ok();
    assert!(rig.state_files("claim").is_empty());
}

#[test]
fn claim_that_was_published_again_still_outlives_a_killed_wrapper() {
    let rig = Rig::new(1);
    let mut job = rig.holder("", "0");
    for _ in 0..2 {
        rig.ok("rm -r $GPU_STATE_DIR/*");
        job.says("is back");
    }
    job.signal(Signal::SIGKILL);
    job.exit();
    let mut next = rig.waiter("");
    job.finish();
    assert_eq!(next.line(), "0");
}

#[test]
fn leftover_is_known_by_its_open_device_file_when_nvml_cannot_say() {
    let rig = Rig::new(1);
    let line = "echo ready; read go; exec 3<&0; exec use-gpu 100 sh -c \"cat <&3 &\"";
    let mut job = rig.tool(&format!("gpu-exec sh -c '{line}'")).start().ready();
    rig.scene(|scene| scene.gpus[0].fault = Some(Fault::NoProcessList));
    job.send("go\n");
    job.says("the claim stays");
    assert!(job.exit().success() && !is_free(&rig));
    job.finish();
    eventually("the claim ends", || is_free(&rig));
}

#[test]
fn claim_names_the_command_and_never_an_argument() {
    let rig = Rig::new(1);
    for name in ["train", "python3", "two words"] {
        rig.script(name, "cat $GPU_STATE_DIR/claim* >$RIG/work/seen");
    }
    for (words, name) in [
        ("train --key secret", "train"),
        ("$RIG/bin/train secret.py", "train"),
        ("\"$RIG/bin/two words\" secret", "two words"),
        ("python3 src/fit.py secret", "fit.py"),
        ("python3 -c secret.py", "python3"),
        ("--shell 'KEY=secret train secret'", "train"),
        ("--shell 'KEY=\"a secret\" train'", "train"),
        ("--shell 'KEY=1;train secret'", "train"),
        ("--shell 'train>./secret'", "train"),
        ("--shell 'python3 fit.py;: secret.py'", "fit.py"),
    ] {
        let seen = rig.ok(&format!("gpu-exec {words} && cat seen"));
        assert!(
            seen.contains(&format!("\"command\":\"{name}\"")) && !seen.contains("secret"),
            "{words}: {seen}"
        );
    }
}

#[test]
fn command_line_given_without_the_shell_flag_shows_no_argument_while_it_waits() {
    let rig = Rig::new(1);
    let _holder = rig.holder("", "0");
    let _waiter = rig.tool("gpu-exec 'train --key a/secret'").start().waiting();
    let shared = rig.ok("find $GPU_STATE_DIR -type f -exec cat {} +");
    assert!(shared.contains("\"train\"") && !shared.contains("secret"), "{shared}");
}

#[test]
fn with_no_wait_nothing_is_added_to_the_terminal() {
    let rig = Rig::new(1);
    let (status, output) = Terminal::start(rig.tool("gpu-exec -t 1h echo ran"), 80).finish();
    assert_eq!((status.code(), &*output), (Some(0), "ran\n"));
}

#[test]
fn waiting_line_is_live_on_a_terminal_fits_it_and_is_wiped() {
    const WIPE: &str = "\r\x1b[K";
    let rig = Rig::new(1);
    let holder = rig.holder("", "0");
    let mut terminal = Terminal::start(rig.tool("gpu-exec echo ran"), 30);
    assert_eq!(terminal.shows(WIPE), "");
    for _ in 0..2 {
        let line = terminal.shows(WIPE);
        assert!(line.starts_with("gpu-exec: 1st in line") && line.chars().count() < 30, "{line:?}");
    }
    holder.finish().ok();
    let (status, output) = terminal.finish();
    assert_eq!((status.code(), output.rsplit(WIPE).next()), (Some(0), Some("ran\n")));
}

#[test]
fn waiting_line_is_plain_off_a_terminal() {
    let rig = Rig::new(1);
    let _holder = rig.holder("", "0");
    let line = rig.job("").says("waiting for");
    assert!(line.contains("behind") && !line.contains(char::is_control), "{line:?}");
}

#[test]
fn ctrl_c_while_waiting_runs_nothing_and_blocks_nobody() {
    let rig = Rig::new(1);
    let holder = rig.holder("", "0");
    let mut terminal = Terminal::start(rig.tool("gpu-exec touch ran"), 80);
    terminal.shows("1st in line");
    terminal.types(CTRL_C);
    assert_eq!(terminal.finish().0.signal(), Some(libc::SIGINT));
    holder.finish().ok();
    assert_eq!(rig.ok("gpu-exec -w 0 ls"), "");
}
