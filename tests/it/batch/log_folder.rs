//! A log folder on a file system that has no locks, or no room.

use super::faulty_disk::FaultyDisk;
use super::*;
use nix::errno::Errno;

const BATCH: &str = "gpu-exec --batch jobs --log-dir logs --resume --retries 1";
const FULL: &str = "the disk or quota of logs is full";

fn disk_that_can_fill(rig: &Rig, error: Errno) -> FaultyDisk {
    FaultyDisk::new(rig.path("work/logs"), libc::SYS_write, error)
}

#[test]
fn without_flock_a_batch_runs_and_warns_that_a_second_would_not_be_noticed() {
    for error in [Errno::ENOLCK, Errno::ENOSYS] {
        let rig = host(1);
        rig.write("work/jobs", "echo a\n");
        let disk = FaultyDisk::new(rig.path("work/logs"), libc::SYS_flock, error);
        let end = assert_ends(disk.start(rig.tool(BATCH)), 0, "1 succeeded, 0 failed");
        assert!(end.stderr.contains("a second batch in that folder would not be noticed"));
        assert_ends(disk.start(rig.tool(BATCH)), 0, "0 succeeded, 0 failed, 1 already done");
    }
}

#[test]
fn a_batch_that_starts_over_its_quota_takes_no_gpu_until_there_is_room() {
    let rig = host(1);
    rig.write("work/jobs", "echo a\n");
    let disk = disk_that_can_fill(&rig, Errno::EDQUOT);
    let mut batch = disk.start(rig.tool(BATCH));
    batch.says(FULL);
    disk.set_failing(false);
    assert_ends(batch, 0, "1 succeeded, 0 failed");
    assert_eq!(rig.ls("history").len(), 1);
    assert_eq!(rig.ok("ls -A logs | xargs"), "journal.jsonl line-1.err line-1.out lines.jsonl");
}

#[test]
fn a_disk_that_fills_up_costs_no_line_and_no_status() {
    let rig = host(1);
    rig.write("work/jobs", "stay a\nstay b\nstay c\n");
    let disk = disk_that_can_fill(&rig, Errno::ENOSPC);
    disk.set_failing(false);
    let mut batch = disk.start(rig.tool(BATCH));
    rig.started(1);
    rig.until_queued(1);
    disk.set_failing(true);
    rig.let_go("a b c");
    batch.says(FULL);
    rig.until_queued(0);
    assert_eq!(rig.started(1), "a");
    disk.set_failing(false);
    assert_ends(batch, 0, "3 succeeded, 0 failed");
    assert_ends(rig.tool(BATCH).start(), 0, "0 succeeded, 0 failed, 3 already done");
    assert_eq!(rig.started(3), "a b c");
}

#[test]
fn a_success_that_the_journal_never_gets_is_still_a_success_and_is_pointed_out() {
    let rig = host(1);
    rig.write("work/jobs", "stay a\n");
    let disk = disk_that_can_fill(&rig, Errno::ENOSPC);
    disk.set_failing(false);
    let batch = disk.start(rig.tool(BATCH));
    rig.started(1);
    disk.set_failing(true);
    rig.let_go("a");
    let end = assert_ends(batch, 0, "1 succeeded, 0 failed");
    assert!(end.stderr.contains("--resume would run line 1 again"), "{end:?}");
}
