//! What a log has besides the job's own output.

use super::{host, status, submit};
use crate::rig::*;

#[test]
fn python_is_told_not_to_buffer_only_into_a_log_and_only_if_the_user_has_not_said() {
    let rig = host(1);
    let show = "sh -c 'echo \"[$PYTHONUNBUFFERED]\"'";
    rig.write("work/lines", format!("{show}\n"));
    assert_eq!(rig.ok(&format!("gpu-exec {show}")), "[]");
    assert_eq!(rig.ok(&format!("gpu-exec --log-dir a {show}; cat a/*.out")), "[1]");
    assert_eq!(
        rig.ok(&format!("PYTHONUNBUFFERED= gpu-exec --log-dir b {show}; cat b/*.out")),
        "[]"
    );
    assert_eq!(rig.ok("gpu-exec -q --log-dir c --batch lines; cat c/*.out"), "[1]");
}

#[test]
fn each_run_ends_its_log_with_how_and_why() {
    let rig = host(1);
    for (words, end) in [
        ("sh -c 'printf unfinished >&2'", "has ended with status 0"),
        ("sh -c 'kill -9 $$'", "status 137: it was killed by signal 9"),
        (
            "-t 0.1 sleep 9",
            "status 124: the time limit ended the job: it reached the limit of 0.1s",
        ),
    ] {
        let id = submit(&rig, words);
        status(&rig, &id);
        let last = rig.ok(&format!("tail -n 1 logs/{id}.err"));
        assert!(last.starts_with("gpu-exec: 20") && last.ends_with(end), "{last}");
    }
    rig.write("work/lines", "echo oops >&2; exit 3\n");
    let batch = rig.sh("gpu-exec --batch lines --retries 1 --log-dir batch").run();
    assert!(batch.stderr.contains("(status 3): oops"), "{batch:?}");
    assert_eq!(rig.ok("grep -c 'has ended with status 3$' batch/*.err"), "2");
}

#[test]
fn a_job_in_the_foreground_that_fails_says_where_its_log_is() {
    let rig = host(1);
    assert_eq!(rig.sh("gpu-exec --log-dir logs true").run().stderr, "");
    rig.sh("gpu-exec --log-dir logs false").run().fails(1, "/work/logs/c");
}
