//! A job's record and its renewals, and a month of history.
#![no_main]

use gpu_core::jobs::{self, JobList, Waking};
use gpu_core::model::{ClaimId, Timing};
use gpu_core::site::Site;
use gpu_core::sys::Uid;
use gpu_core::sys::wait::Deadline;
use gpuutils_fuzz::Scratch;
use jiff::Timestamp;
use std::io::Write;
use std::time::Duration;

/// The job of the seeds.
const ID: &str = "c9066ac6cd6c13";
const MOST: Duration = Duration::from_secs(3600);

thread_local! {
    static SCRATCH: Scratch = Scratch::new("records");
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    SCRATCH.with(|scratch| {
        // Each reader passes over the others' lines, so one input serves as all three files.
        let user = Uid::effective();
        let record = format!("jobs.{user}/{ID}");
        for name in [format!("{record}.renewals"), record, format!("{user}.2026-12.jsonl")] {
            scratch.replace(&name).write_all(bytes).unwrap();
        }
        check_records(&scratch.site);
        check_history(&scratch.site);
    });
});

fn check_records(site: &Site) {
    let list = JobList::read(site, &[], Waking::Cheaply).unwrap();
    // Nobody has the record locked, so nobody may be left waiting for it.
    assert!(jobs::unfinished(&list).is_empty());
    let id: ClaimId = ID.parse().unwrap();
    for job in list.all() {
        assert!(job.id.root() == id && job.end.is_some());
        let names = job.about.tag.iter().cloned().chain([job.id.as_str().parse().unwrap()]);
        let _ = jobs::named(&list, &names.collect::<Vec<_>>(), false);
    }
    if list.find(&id).is_some() {
        let mut timing = Timing { limit: Some(MOST), ..Timing::default() };
        list.renewals(&id).apply(&id, &mut timing, &mut Deadline::after(MOST), Some(MOST));
        assert!(timing.limit.is_some_and(|limit| limit <= MOST));
    }
}

fn check_history(site: &Site) {
    site.history.read(Timestamp::MAX, &site.ledger, |_| Ok(())).unwrap();
    let charges =
        site.history.charges(Timestamp::MAX, &site.ledger, |it| assert!(it.gpus.is_finite()));
    charges.unwrap();
}
