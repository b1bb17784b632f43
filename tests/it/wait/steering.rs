//! Several names at once, renewing what still waits, and the formats for pipes.

use super::{await_state, host, status, submit};
use crate::rig::*;

#[test]
fn several_jobs_are_cancelled_at_once_so_that_none_starts_in_anothers_place() {
    let rig = host(1);
    let ids = ["until-go never", "touch ran", "touch ran"].map(|words| submit(&rig, words));
    rig.sh(&format!("gpu-claim --cancel {} nonesuch {}", ids[0], ids[1..].join(" ")))
        .run()
        .fails(1, "nonesuch");
    assert_eq!(rig.column("jobs", "state"), "cancelled cancelled cancelled");
    assert!(!rig.path("work/ran").exists());
}

#[test]
fn names_come_from_stdin() {
    let rig = host(3);
    rig.ok("for tag in a 'b c' d; do gpu-claim --for 1h --tag \"$tag\"; done");
    rig.ok("gpu-ls claims --format tsv --no-header -o id | gpu-claim --renew - --for 2h");
    rig.ok(
        r"printf '\357\273\277a\r\n\r\nb c\r\n' | gpu-claim --release -; : | gpu-claim --cancel -",
    );
    assert_eq!(rig.column("claims", "tag"), "d");
}

/// The minutes that a job has, which it writes into the file that is named.
const LEFT: &str = "echo $(((GPU_TIME_LEFT + 30) / 60)) >";

#[test]
fn the_limit_of_a_job_that_waits_can_be_set_and_added_to() {
    let rig = host(1);
    let holder = rig.holder("--tag holder", "0");
    let queued = submit(&rig, &format!("-t 1h --shell '{LEFT} a'"));
    let later = submit(&rig, &format!("--after {queued} --shell '{LEFT} b'"));
    rig.sh(&format!("gpu-claim --renew {later} --for +1h")).run().fails(2, "no limit to add to");
    let renewed = rig.sh(&format!("gpu-claim --renew {queued} {later} --for 2h")).run();
    assert_eq!(renewed.stderr.matches("now has a limit of 2h").count(), 2, "{renewed:?}");
    rig.ok(&format!("gpu-claim --renew {queued} --for +30m"));
    holder.finish().ok();
    assert_eq!(status(&rig, &later), 0);
    assert_eq!(rig.ok("cat a b"), "150\n120");
}

#[test]
fn a_shorter_limit_lets_a_waiter_start() {
    let rig = host(1);
    rig.ok("gpu-claim --from +30m --for 1h");
    let id = submit(&rig, "-t 5h true");
    rig.ok(&format!("gpu-claim --renew {id} --for 10m"));
    assert_eq!(status(&rig, &id), 0);
}

#[test]
fn a_renewal_of_a_batch_reaches_its_later_lines_and_its_deadline() {
    for (limit, minutes) in [("-t 1h", "120\n120"), ("--deadline 1h", "120\n120")] {
        let rig = host(1);
        rig.write("work/lines", format!("until-go go\n{LEFT} a\n{LEFT} b\n"));
        let id = submit(&rig, &format!("{limit} --batch lines"));
        await_state(&rig, &format!("{id}-1"), "running");
        rig.ok("gpu-claim --renew lines --for +1h; touch go");
        assert_eq!((status(&rig, &id), rig.ok("cat a b").as_str()), (0, minutes), "{limit}");
    }
}

#[test]
fn max_timeout_binds_the_renewal_of_a_job_that_waits() {
    let rig = host(1);
    rig.config("max_timeout = '2h'");
    let _holder = rig.holder("", "0");
    let _waiter = rig.ordinary("gpu-exec -t 1h --tag t true").start().waiting();
    rig.ordinary("gpu-claim --renew t --for +2h").run().fails(2, "max_timeout is 2h");
}

#[test]
fn json_is_a_flag_wherever_it_is_a_format() {
    let rig = host(1);
    assert_eq!(rig.ok("gpu-idle --json"), rig.ok("gpu-idle --format json"));
    assert_eq!(
        rig.ok("gpu-claim --tag t --for 1h --json"),
        rig.ok("gpu-claim --tag t --format json")
    );
}

#[test]
fn tsv_has_a_field_for_each_column_whatever_users_wrote() {
    let rig = host(1);
    rig.ok(r#"gpu-claim --for 1h --note "$(printf 'a\tb\nc')""#);
    assert_eq!(
        rig.ok("gpu-ls claims --format tsv -o devices,tag,note,kind"),
        "devices\ttag\tnote\tkind\n0\t-\ta\\tb\\nc\tlease"
    );
}

#[test]
fn the_short_form_goes_through_a_pipe() {
    let shown = host(1).ok("gpu-ls --format short");
    assert!(shown.starts_with("GPU  ") && shown.contains("79.1G"), "{shown}");
}
