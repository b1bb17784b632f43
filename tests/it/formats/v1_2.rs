//! A batch's files, with what each job depended on and how the batch was named.

use super::{Samples, live, rows};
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
