//! The speed of the real binaries on the fake NVML, beside flock(1) and whichever peers are
//! installed. `cargo bench --bench speed -- NAME` runs only the measures whose names contain NAME.

#[allow(dead_code, unused_imports, reason = "the tests use the rest")]
#[path = "../../tests/it/rig/mod.rs"]
mod rig;

mod contender;
mod crowd;
mod job;
mod peers;
mod report;

mod batch;
mod calls;
mod handover;
mod history;
mod idle;
mod launch;
mod reap;

use report::Row;
use std::process::ExitCode;

type Measure = fn() -> Vec<Row>;

const MEASURES: &[(&str, Measure)] = &[
    ("launch", launch::measure),
    ("handover-24", handover::short_queue),
    ("handover-1000", handover::long_queue),
    ("idle", idle::measure),
    ("calls", calls::measure),
    ("reap-pass", reap::one_pass),
    ("reap-memory", reap::watcher_memory),
    ("batch-sweep", batch::sweep),
    ("batch-growth", batch::growth),
    ("history", history::measure),
    ("peers", peers::measure),
];

fn main() -> ExitCode {
    let mut words: Vec<String> = std::env::args().skip(1).collect();
    if words.first().is_some_and(|word| word == job::FLAG) {
        job::run();
    }
    // cargo adds `--bench`.
    words.retain(|word| !word.starts_with('-'));
    let wanted = |name: &str| words.is_empty() || words.iter().any(|word| name.contains(word));
    let chosen: Vec<_> = MEASURES.iter().filter(|(name, _)| wanted(name)).collect();
    if chosen.is_empty() {
        let names: Vec<_> = MEASURES.iter().map(|(name, _)| *name).collect();
        eprintln!("no such measure; choose from {}", names.join(", "));
        return ExitCode::from(2);
    }
    let mut rows = Vec::new();
    for (name, measure) in chosen {
        eprintln!("measuring {name}");
        rows.extend(measure());
    }
    report::print(&rows);
    ExitCode::from(u8::from(rows.iter().any(Row::misses)))
}
