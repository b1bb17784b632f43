//! A job that is detached on several hosts, and the other tools with `--hosts`.

use crate::docs::examples::{blocks, section};
use crate::rig::*;
use crate::terminal::Terminal;

const HOSTS: &str = "--hosts gpu1,gpu2";

#[track_caller]
fn submit(lab: &Lab, words: &str) -> String {
    lab.desk.ok(&format!("gpu-exec -q {HOSTS} --detach --log-dir logs {words}"))
}

#[test]
#[ignore = "needs root and sshd"]
fn a_detached_job_has_its_id_at_once_and_is_waited_for_wherever_it_runs() {
    let lab = Lab::new(1);
    let [_first, second] = lab.hosts().map(|host| host.holder("", "0"));
    lab.desk.write("work/input", "from stdin\n");
    let id = submit(&lab, "sh -c 'cat; echo $GPU_HOST; exit 4' <input");
    assert_eq!(lab.desk.column(&format!("queue {HOSTS}"), "id"), format!("{id} {id}"));
    let wait = lab.desk.tool(&format!("gpu-wait -f {HOSTS} {id}")).start();
    assert_eq!(lab.desk.sh(&format!("gpu-wait {HOSTS} -w 0.2")).run().code(), 122);
    second.finish().ok();
    let waited = wait.finish();
    assert_eq!((waited.code(), waited.stdout.as_str()), (4, "from stdin\ngpu2\n"), "{waited:?}");
    assert_eq!(lab.desk.column(&format!("jobs {id} {HOSTS}"), "host"), "gpu2");
}

#[test]
#[ignore = "needs root and sshd"]
fn a_tag_is_waited_for_on_every_host() {
    let lab = Lab::new(1);
    for status in [0, 3, 0, 0] {
        submit(&lab, &format!("--tag sweep sh -c 'echo >>runs; exit {status}'"));
    }
    let wait = |words: &str| lab.desk.sh(&format!("gpu-wait {words}")).run();
    wait(&format!("{HOSTS} sweep")).fails(3, "has ended with status 3");
    assert_eq!(lab.desk.read("work/runs").len(), 4);
    wait(&format!("{HOSTS} nonesuch")).fails(125, "no job");
    assert_eq!(wait("-q --hosts gpu1,gpu2,down sweep").code(), 125);
}

#[test]
#[ignore = "needs root and sshd"]
fn a_tags_round_spans_the_hosts_so_that_a_failure_can_be_mended_on_another() {
    let lab = Lab::new(1);
    let wait = || lab.desk.sh(&format!("gpu-wait {HOSTS} sweep")).run().code();
    submit(&lab, "--hosts gpu1 --tag sweep false");
    submit(&lab, "--hosts gpu2 --tag sweep true");
    assert_eq!((wait(), wait()), (1, 1));
    submit(&lab, "--hosts gpu2 --tag sweep true");
    assert_eq!(wait(), 0);
}

#[test]
#[ignore = "needs root and sshd"]
fn output_that_cannot_be_written_is_a_failure() {
    let lab = Lab::new(1);
    let id = submit(&lab, "seq 3");
    for line in [format!("gpu-exec {HOSTS} seq 3"), format!("gpu-wait {HOSTS} -f {id}")] {
        let done = lab.desk.sh(&format!("{line} >/dev/full")).run();
        assert!(done.code() == 125 && done.stderr.contains("No space left"), "{done:?}");
    }
}

#[test]
#[ignore = "needs root and sshd"]
fn a_job_is_cancelled_wherever_it_runs_or_waits() {
    let lab = Lab::new(1);
    let ids = [0, 1, 2].map(|_| submit(&lab, "sleep 600"));
    lab.desk.ok(&format!("echo {} | gpu-claim {HOSTS} --cancel {} -", ids[0], ids[2]));
    for id in [&ids[0], &ids[2]] {
        assert_eq!(lab.desk.sh(&format!("gpu-wait {HOSTS} {id}")).run().code(), 143);
    }
    assert_eq!(lab.desk.column(&format!("claims {HOSTS}"), "id"), ids[1]);
    lab.desk.ok(&format!("gpu-claim {HOSTS} --cancel {}", ids[1]));
    lab.desk
        .sh(&format!("gpu-claim {HOSTS} --cancel nonesuch"))
        .run()
        .fails(1, "nothing cancelled");
}

#[test]
#[ignore = "needs root and sshd"]
fn gpu_ls_has_one_table_and_names_a_host_that_does_not_answer() {
    let lab = Lab::new(2);
    let _job = lab.gpu2.holder("-d 1", "1");
    let listed = lab.desk.sh("gpu-ls --hosts gpu1,down,gpu2 --csv -o host,index,state").run();
    assert_eq!(
        listed.stdout,
        "host,index,state\ngpu1,0,idle\ngpu1,1,idle\ngpu2,0,idle\ngpu2,1,claimed\n"
    );
    assert!(listed.code() == 1 && listed.stderr.contains("down does not answer"), "{listed:?}");
    lab.desk.sh("gpu-ls --hosts down").run().fails(2, "does not answer");

    let mut terminal = Terminal::start(lab.desk.tool("gpu-ls --watch --hosts gpu1,gpu2,down"), 100);
    terminal.shows("down does not answer");
    terminal.shows("claimed");
    let _other = lab.gpu1.holder("--tag newcomer --mem 1G", "0");
    terminal.shows("shared");
    terminal.types("q");
    assert!(terminal.finish().0.success());
    eventually("the hosts have stopped reading", || {
        lab.desk.processes().iter().all(|(_, name)| name != "gpu-ls")
            && lab.gpu1.processes().iter().all(|(_, name)| name != "gpu-ls")
    });
}

#[test]
#[ignore = "needs root and sshd"]
fn the_manuals_example_runs() {
    let lab = Lab::new(2);
    lab.desk.script("python", "echo $GPU_COUNT >>ran");
    let recipe = &blocks(&section("docs/clusters.md", "Several hosts"), "sh")[0];
    let shown = lab.desk.ok(&format!("set -e; {recipe}"));
    assert_eq!((shown.lines().count(), lab.desk.read("work/ran")), (5, "2\n1\n".into()));
}
