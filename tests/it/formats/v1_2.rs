//! Jobs' records, what came with the rules of time, and what each job of a batch depended on.

use super::{Samples, live, rows, unexpired};
use crate::rig::*;

const SAMPLES: Samples = Samples("v1.2");

#[test]
fn a_stored_journal_with_inputs_is_listed_and_says_that_they_have_changed() {
    let rig = Rig::new(1);
    for name in ["sweep.txt", "journal.jsonl", "lines.jsonl"] {
        SAMPLES.plant(&rig, "work", name);
    }
    assert_eq!(rows(&rig, "batch --log-dir .", "line,state,status"), "2,succeeded,0\n3,failed,1");
    rig.write("work/settings", "RATE=1\n");
    let done = rig.tool("gpu-exec --batch sweep.txt --log-dir . --resume").run();
    assert!(
        done.stderr.contains("the folder or a variable") && !done.stderr.contains("torn"),
        "{done:?}"
    );
}

#[test]
fn a_stored_batch_with_its_own_tag_says_how_many_of_its_lines_are_pending() {
    let rig = Rig::new(3);
    let id = "cdb9e58a672f0f";
    let _line = super::v1_1::plant_ticket(&rig, super::v1_1::URGENT, |ticket| {
        ticket["id"] = json!(format!("{id}-2"));
    });
    let _batch = live(SAMPLES.plant(&rig, "state", &format!("batch.{id}")));
    assert_eq!(rig.column("queue", "pending"), "1");
}

#[test]
fn stored_records_give_each_jobs_end_and_one_with_no_end_is_lost() {
    let rig = Rig::new(1);
    rig.ok("gpu-exec true");
    let folder = rig.ok("cd $RIG && echo history/jobs.*");
    for name in ["c257c02834b15f", "c8b26d1058bdb4", "c9066ac6cd6c13", "c9066ac6cd6c13.renewals"] {
        SAMPLES.plant(&rig, &folder, name);
    }
    assert_eq!(
        rows(&rig, "jobs c8b26d1058bdb4 c9066ac6cd6c13", "tag,state,status,command"),
        "bad,failed,3,sh -c 'exit 3'\nlater,lost,137,true"
    );
    assert_eq!(rows(&rig, "jobs c257c02834b15f", "tag,state"), "plot,succeeded");
    rig.tool("gpu-wait c8b26d1058bdb4").run().fails(3, "/home/alice/logs/c8b26d1058bdb4.err");
}

#[test]
fn a_stored_detached_claim_keeps_its_gpu_from_a_stored_ticket_once_its_parent_has_gone() {
    let rig = Rig::new(2);
    let parent = live(SAMPLES.plant(&rig, "state", "claim.c8d9f044dcc590"));
    let _detached = live(SAMPLES.plant(&rig, "state", "claim.c1e81e3f816a5f"));
    let ticket = "ticket.1798705919806784.61701.83b8301469722508.2130157486";
    let _ticket = live(SAMPLES.plant(&rig, "state", ticket));
    drop(parent);
    assert_eq!(rows(&rig, "claims", "tag,devices"), "inner,0");
    assert_eq!(rows(&rig, "queue", "id,tag"), "cfc9e6b879a648,patient");
}

#[test]
fn a_stored_booking_that_says_when_it_was_made_is_kept() {
    let rig = Rig::new(2);
    unexpired(&SAMPLES.plant(&rig, "state", "claim.c5f4c7000a9bed"));
    assert_eq!(rows(&rig, "claims", "devices,tag,from"), "1,demo,2099-01-01T09:00:00Z");
    rig.tool("gpu-exec -w 0 -d 1 -t 0 true").run().fails(75, "booked");
}
