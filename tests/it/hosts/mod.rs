//! `--hosts`, with real sshd.

mod ray;
mod tools;

use crate::rig::*;
use crate::terminal::Terminal;

const EXEC: &str = "gpu-exec --hosts gpu1,gpu2";

/// Both hosts are full, and a job waits on both.
fn with_a_waiter(lab: &Lab, words: &str) -> ([Running; 2], Running) {
    let holders = lab.hosts().map(|host| host.holder("", "0"));
    let mut job = lab.desk.tool(&format!("{EXEC} {words}")).start();
    job.says("waiting for gpu1: 1 GPU");
    lab.hosts().iter().for_each(|host| host.await_tickets(1));
    (holders, job)
}

#[test]
#[ignore = "needs root and sshd"]
fn the_job_gets_the_callers_words_folder_variables_and_input_exactly() {
    let lab = Lab::new(1);
    let show = r#"printf '<%s>' "$@"; echo; pwd; umask; echo "$ODD|$CUDA_VISIBLE_DEVICES|$DISPLAY"; cksum; echo apart >&2; exit 7"#;
    lab.desk.script("show", show);
    lab.desk.ok("mkdir 'a b'; head -c 3000000 /dev/urandom >input");
    let line = |prefix: &str| {
        let job = format!(r#"{prefix} show 'two words' '' '$(x);*' "$(printf 'é\n!')" <../input"#);
        lab.desk.sh(&format!("cd 'a b'; umask 027; export ODD=\"it's \\$x\" ; {job}")).run()
    };
    let (there, here) = (
        line(&format!("DISPLAY=:9 CUDA_VISIBLE_DEVICES=5 {EXEC}")),
        line("CUDA_VISIBLE_DEVICES=0"),
    );
    assert_eq!((there.code(), &there.stdout, &there.stderr), (7, &here.stdout, &here.stderr));
}

#[test]
#[ignore = "needs root and sshd"]
fn it_runs_once_on_the_first_host_that_has_room_and_leaves_nothing_on_the_other() {
    let lab = Lab::new(1);
    let ([first, second], job) = with_a_waiter(&lab, "--log-dir logs printenv GPU_HOST");
    second.finish().ok();
    job.finish().ok();
    assert_eq!(lab.desk.ok("cat logs/*.out; ls -A logs | wc -l"), "gpu2\n2");
    first.finish().ok();
    assert_eq!((lab.gpu1.state_files("t").len(), lab.gpu1.ls("jobs").len()), (0, 1));
    for _ in 0..5 {
        lab.desk.ok(&format!("{EXEC} sh -c 'echo ran >>runs'"));
    }
    let count = |table| lab.hosts().iter().map(|host| host.ls(table).len()).sum::<usize>();
    assert_eq!(
        (lab.desk.read("work/runs").lines().count(), count("history"), count("jobs")),
        (5, 8, 8)
    );
}

#[test]
#[ignore = "needs root and sshd"]
fn a_caller_that_is_killed_leaves_no_waiter_and_no_job() {
    let lab = Lab::new(1);
    let (holders, job) = with_a_waiter(&lab, "true");
    job.signal(Signal::SIGKILL);
    eventually("both have left", || {
        lab.hosts().iter().all(|host| host.state_files("ticket.").is_empty())
    });
    drop(holders.map(Running::finish));

    let stubborn = "sh -c 'trap \"\" TERM HUP; echo started; sleep 600'";
    let job = lab.desk.tool(&format!("gpu-exec --hosts gpu1 -k 0.1 {stubborn}")).start().ready();
    job.signal(Signal::SIGKILL);
    eventually("the job has ended", || {
        lab.gpu1.column("history", "outcome").ends_with("cancelled")
    });
}

#[test]
#[ignore = "needs root and sshd"]
fn ctrl_c_reaches_the_program_once_even_behind_a_shell() {
    let lab = Lab::new(1);
    lab.desk.script(
        "inner",
        "trap 'echo interrupted; exit 3' INT; echo started; while :; do sleep 0.05; done",
    );
    let mut terminal =
        Terminal::start(lab.desk.tool(&format!("{EXEC} bash -c 'inner; exit $?'")), 80);
    terminal.shows("started");
    terminal.types("\x03");
    let (status, shown) = terminal.finish();
    assert_eq!((status.code(), shown.matches("interrupted").count()), (Some(3), 1), "{shown}");
}

#[test]
#[ignore = "needs root and sshd"]
fn a_signal_and_a_closed_pipe_reach_the_job() {
    let lab = Lab::new(1);
    let job = lab
        .desk
        .tool(&format!("{EXEC} sh -c 'echo started; exec sleep 600' </dev/zero"))
        .start()
        .ready();
    job.signal(Signal::SIGTERM);
    assert_eq!(job.finish().code(), 143);
    assert_eq!(lab.desk.ok(&format!("{EXEC} yes | head -n 1")), "y");
}

#[test]
#[ignore = "needs root and sshd"]
fn a_host_that_cannot_serve_drops_out_with_one_line_and_it_fails_only_when_all_have() {
    let lab = Lab::new(1);
    let _holder = lab.gpu1.holder("", "0");
    let run = |words: &str| {
        lab.desk
            .sh(&format!("cd local/only-here; gpu-exec --hosts down,bare,gpu1,gpu2 {words}"))
            .run()
    };
    let failed = run("-n 2 true");
    let lines = [
        "down: ssh: connect",
        "bare: gpu-exec is not installed",
        "gpu1: asked for 2",
        "gpu2: cannot use the folder",
        "no host can",
    ];
    assert!(lines.iter().all(|line| failed.stderr.contains(line)), "{failed:?}");
    assert_eq!((failed.code(), failed.stderr.lines().count()), (125, 5));
    assert_eq!(run("-w 0 true").code(), 75);
    assert_eq!(run("-n 0 printenv GPU_HOST").ok(), "gpu1");
}

#[test]
#[ignore = "needs root and sshd"]
fn a_job_that_may_have_begun_is_not_started_elsewhere() {
    let lab = Lab::new(1);
    // The wrapper's parent is the agent, whose end closes the connection.
    let cuts = "sh -c 'echo ran >>runs; kill -9 $(ps -o ppid= $PPID); sleep 600'";
    lab.desk.sh(&format!("{EXEC} {cuts}")).run().fails(125, "may have begun there");
    eventually("it has been ended", || lab.hosts().iter().all(|host| host.ls("claims").is_empty()));
    assert_eq!(lab.desk.read("work/runs"), "ran\n");
}

#[test]
#[ignore = "needs root and sshd"]
fn an_idle_host_goes_before_one_where_a_job_would_yield_and_only_one_job_yields() {
    let lab = Lab::new(1);
    let _first = lab.gpu1.holder("--preemptible", "0");
    assert_eq!(lab.desk.ok(&format!("{EXEC} printenv GPU_HOST")), "gpu2");
    let _second = lab.gpu2.holder("--preemptible", "0");
    lab.desk.ok(&format!("{EXEC} true"));
    let outcomes = lab.hosts().map(|host| host.column("history", "outcome")).concat();
    assert_eq!(outcomes.matches("preempted").count(), 1);
}

#[test]
#[ignore = "needs root and sshd"]
fn fifty_requests_at_once_all_run_within_sshds_default_limits() {
    let lab = Lab::new(2);
    let mut all = lab.desk.sh(&format!("seq 50 | xargs -P 50 -n 1 {EXEC} -q echo")).start();
    let mut ran: Vec<u32> = (0..50).map(|_| all.line().parse().unwrap()).collect();
    ran.sort_unstable();
    assert_eq!((ran, all.finish().ok()), ((1..=50).collect(), String::new()));
}

#[test]
fn what_knows_only_one_host_is_refused_with_a_way_out() {
    let rig = Rig::new(0);
    for (flags, why) in [
        ("--batch lines", "Ray or Slurm"),
        ("--after a true", "gpu-wait --hosts"),
        ("-d - true", "stdin"),
    ] {
        rig.sh(&format!("{EXEC} {flags}")).run().fails(125, why);
    }
    rig.sh("gpu-exec --hosts=-oProxyCommand=x true").run().fails(125, "not a host");
    rig.sh("gpu-claim --hosts gpu1 --for 1h").run().fails(2, "--hosts cannot be used");
}
