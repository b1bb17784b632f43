//! The examples of the docs and man pages run as they are written.
//!
//! make, xargs, GNU parallel, task-spooler, tmux and the Python runners are real. Programs that need
//! a GPU or a daemon are stand-ins that record how they were called.

mod python;
mod recipes;
mod runners;

use crate::rig::*;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixListener;
use std::process::Command;

fn text(path: &str) -> String {
    std::fs::read_to_string(repository(path)).unwrap()
}

/// The text under a heading that begins so.
pub fn section(path: &str, heading: &str) -> String {
    text(path).split("\n## ").find(|section| section.starts_with(heading)).expect(heading).into()
}

/// Puts our Python module, and the clients that `.ci/run` installs, in the command's reach.
pub fn with_runners<'a>(rig: &Rig, command: &'a mut Command) -> &'a mut Command {
    let runners = repository("target/runners/bin");
    assert!(runners.exists(), "install tests/requirements.txt in the venv target/runners");
    let path =
        format!("{}:{}:/usr/sbin:/usr/bin:/bin", rig.path("bin").display(), runners.display());
    command.env("PATH", path).env("PYTHONPATH", repository("python")).env("HOME", rig.path("work"))
}

/// The fenced blocks of one language.
pub fn blocks(markdown: &str, language: &str) -> Vec<String> {
    let opening = format!("```{language}\n");
    markdown
        .split(&opening)
        .skip(1)
        .map(|rest| rest.split_once("```").unwrap().0.to_owned())
        .collect()
}

/// The shell blocks under one heading of the page on moving over.
fn replacing(script: &str) -> Vec<String> {
    blocks(&section("docs/migrating.md", script), "sh")
}

fn host(settings: &str) -> Rig {
    let rig = Rig::new(4);
    for program in ["python", "torchrun", "jupyter", "docker", "podman", "apptainer"] {
        rig.script(program, &format!("echo \"{program} $* on $CUDA_VISIBLE_DEVICES${{GPU_TIME_LEFT:+ for $GPU_TIME_LEFT}}\" >>$RIG/work/ran"));
    }
    rig.script("sudo", "exec \"$@\"");
    rig.script("loginctl", "");
    rig.script("systemd-run", "while [ \"${1#-}\" != \"$1\" ]; do shift; done; exec \"$@\"");
    rig.script("sendmail", "cat >$RIG/work/draft && mv $RIG/work/draft $RIG/work/mail");
    let [sendmail, syslog, terminals] =
        ["bin/sendmail", "no-syslog", "no-terminals"].map(|name| rig.path(name));
    rig.config(&format!("reap = {{ sendmail = {sendmail:?}, syslog_socket = {syslog:?}, terminals = {terminals:?}{settings} }}\n"));
    rig
}

fn bash(rig: &Rig, example: &str) -> Command {
    let mut command = rig.command("bash");
    let example = example.replace("/etc/gpuutils", rig.path("etc").to_str().unwrap());
    command.args(["-e", "-o", "pipefail", "-c", &example]);
    command.envs(["HOME", "TMPDIR", "TMUX_TMPDIR"].map(|name| (name, rig.path("work"))));
    command
}

fn await_detached_jobs(rig: &Rig) {
    assert_ne!(rig.sh("gpu-wait -w 30").run().code(), 122);
    eventually("no claim is left", || !rig.column("claims", "kind").contains("lock"));
}

/// Runs an example on a fresh host, and returns what the stand-ins recorded.
fn run(example: &str) -> String {
    let rig = host("");
    rig.write("work/Makefile", &blocks(&text("README.md"), "make")[0]);
    // A job must still be there to be cancelled, and leaves no mark.
    let cancels = example.contains("--cancel");
    if cancels {
        rig.script("python", "exec sleep 100");
    }
    let finished = bash(&rig, example).run();
    if example.contains("tsp ") {
        bash(&rig, "tsp -K").run().ok();
    }
    assert!(finished.status.success(), "{example}\n{finished:?}");
    await_detached_jobs(&rig);
    let ran = rig.read("work/ran");
    let starts_a_job =
        ["python", "torchrun", "jupyter", "make "].iter().any(|program| example.contains(program));
    assert_eq!(!ran.is_empty(), starts_a_job && !cancels, "{example}");
    let has_claimed = !rig.ls("history").is_empty() || !rig.ls("claims").is_empty();
    // The others act on a host's config or its processes, and have tests of their own.
    let is_tested_apart =
        ["gpu-reap", "gpu.prom", "max_lease"].iter().any(|it| example.contains(it));
    assert!(has_claimed || !finished.stdout.is_empty() || is_tested_apart, "{example}");
    let is_a_step = |line: &str| line.contains("plot.py") || line.contains("prepare.py");
    assert!(ran.lines().filter(|line| is_a_step(line)).all(|line| line.ends_with(" on ")), "{ran}");
    let on_no_gpu = ran.lines().any(|line| line.ends_with(" on ") && !is_a_step(line));
    assert!(!on_no_gpu || example.starts_with("gpu-idle -q"), "{example}\n{ran}");
    ran
}

#[test]
#[ignore = "needs root, GNU parallel, task-spooler and tmux"]
fn the_recipes_run() {
    let ran: String =
        blocks(&text("docs/recipes.md"), "sh").iter().map(|example| run(example)).collect();
    assert!(
        ran.contains("--gpus \"device=GPU-")
            && ran.contains("--init --device nvidia.com/gpu=GPU-")
            && ran.matches("train.py --lr").count() == 5
            && ran.contains("--nproc-per-node 4 train.py on 0,1,2,3"),
        "{ran}"
    );
}

fn examples_of(page: &str) -> Vec<String> {
    let page = text(&format!("man/{page}"));
    let examples = page.split("\n.EX\n").skip(1).map(|rest| rest.split_once(".EE\n").unwrap().0);
    examples.map(|it| it.replace("\\-", "-").replace("\\(aq", "'").replace("\\e", "\\")).collect()
}

#[test]
fn the_man_pages_examples_run() {
    for page in std::fs::read_dir(repository("man")).unwrap() {
        let examples = examples_of(page.unwrap().file_name().to_str().unwrap());
        assert!(!examples.is_empty());
        for example in examples {
            run(&example);
        }
    }
}

#[test]
fn the_examples_for_administrators_do_what_they_say() {
    let rig = host("");
    bash(&rig, &examples_of("gpu-ls.1").concat()).run().ok();
    assert_eq!(rig.read("work/gpu.prom").matches("\ngpuutils_device_info{").count(), 4);

    bash(&rig, &examples_of("gpuutils.5").concat()).run().ok();
    rig.ordinary("gpu-claim --for 2d").run().fails(2, "max_lease");
    rig.ordinary("gpu-claim -d 0 -w 0").run().fails(1, "fan replacement");

    let squat = format!("env CUDA_VISIBLE_DEVICES=1 use-gpu 100 {HOLD}");
    let mut squatter = rig.ordinary(&squat).start().ready();
    let [list, end] = &examples_of("gpu-reap.1")[..] else { panic!() };
    assert!(bash(&rig, list).run().stdout.contains("no reservation") && is_running(squatter.pid()));
    assert_eq!(bash(&rig, &end.replace("5m", "0")).run().code(), 1);
    assert!(!squatter.exit().success() && rig.read("work/mail").contains("admin@example.org"));
}

#[test]
fn the_readmes_examples_run() {
    let usage: Vec<_> = blocks(&text("README.md"), "sh")
        .into_iter()
        .filter(|block| !block.contains("cargo "))
        .collect();
    let ran: String = usage.iter().map(|example| run(example)).collect();
    assert!(ran.contains("python train.py on 0,1 for 28800"), "{ran}");
    for sweep in ["--lr", "--seed"] {
        assert_eq!(ran.matches(&format!("python train.py {sweep}")).count(), 3, "{ran}");
    }
    let at = |part| ran.find(part).unwrap();
    assert!(at("prepare.py") < at("--seed") && ran.rfind("--seed") < Some(at("plot.py")), "{ran}");
}

#[test]
fn the_readmes_first_run_needs_no_driver() {
    let first = &blocks(&text("README.md"), "sh")[0];
    let line = first.lines().find(|line| line.contains("gpu-exec")).unwrap();
    assert_eq!(bash(&host(""), line).env_remove("LD_LIBRARY_PATH").run().ok().trim(), "0,1");
}

#[test]
fn getgpus_uses_carry_over() {
    let ran: String = replacing("getgpu").iter().map(|example| run(example)).collect();
    assert_eq!(ran, "python train.py on 0\n".repeat(2));
}

#[test]
fn gpu_killers_use_carries_over() {
    let rig = host(", grace = 0");
    rig.script("qconf", "echo 'gpu gpu INT <= YES YES 0 0'");
    rig.script("qstat", "echo '<job_info><queue_info/><job_info/></job_info>'");
    let mut squatter =
        rig.ordinary(&format!("env CUDA_VISIBLE_DEVICES=0 use-gpu 100 {HOLD}")).start().ready();
    let _watcher = bash(&rig, &format!("exec {}", replacing("gpu_killer.py")[0])).start();
    assert!(!squatter.exit().success());
    eventually("the administrator has mail", || {
        rig.read("work/mail").starts_with("To: admin@example.org")
    });
}

#[test]
fn allocates_use_carries_over() {
    assert_eq!(run(&replacing("allocate.py")[0]), "python train.py on 0,1\n");
}

#[test]
fn gpuqueue_wait_execs_use_carries_over() {
    let rig = host("");
    rig.install(&repository("contrib/gates/lifecycle-broker"), "bin/lifecycle-broker");
    let broker = UnixListener::bind(rig.path("broker")).unwrap();
    let job = bash(&rig, &replacing("gpuqueue-wait-exec")[0])
        .env("GPUQ_DAOS_SOCKET", rig.path("broker"))
        .start();
    for blocked in [json!({"reason": "backup"}), Value::Null] {
        let (mut client, _) = broker.accept().unwrap();
        BufReader::new(&client).read_line(&mut String::new()).unwrap();
        assert_eq!(rig.read("work/ran"), "");
        writeln!(client, "{}", json!({"status": {"blocked": blocked, "active": null}})).unwrap();
    }
    job.finish().ok();
    let left: u32 = rig
        .read("work/ran")
        .trim()
        .strip_prefix("python train.py on 0 for ")
        .unwrap()
        .parse()
        .unwrap();
    assert!((3000..=3600).contains(&left), "{left}");
}

#[test]
fn gpuqueue_wait_execs_status_for_a_deadline_in_the_wait_carries_over() {
    let rig = host("");
    rig.script("lifecycle-broker", "exit 1");
    let example = replacing("gpuqueue-wait-exec")[0].replace("3600", "0.2");
    assert_eq!(bash(&rig, &example).run().code(), 124);
    assert_eq!(rig.read("work/ran"), "");
}

#[test]
fn gpu_schedulers_use_carries_over() {
    let ran = run(&format!(
        "seq 20 | sed 's/.*/python &; sleep 0.2/' >jobs.txt\n{}test -f logs/line-20.out",
        replacing("gpu_scheduler.py")[0]
    ));
    let devices: std::collections::BTreeSet<_> =
        ran.lines().map(|line| line.split(" on ").nth(1)).collect();
    assert!(ran.lines().count() == 20 && devices.len() <= 2, "{ran}");
}
