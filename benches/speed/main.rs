//! The speed of the real binaries on the fake NVML, beside flock(1) and whichever peers are
//! installed. `cargo bench --bench speed -- NAME...` runs only the measures named. A word that is
//! no measure's name stands for all whose names contain it.

#[allow(dead_code, unused_imports, reason = "the tests use the rest")]
#[path = "../../tests/it/rig/mod.rs"]
mod rig;

mod contender;
mod crowd;
mod host;
mod job;
mod peers;
mod processes;
mod reading;
mod report;
mod waiters;

mod batch;
mod calls;
mod claims;
mod handover;
mod history;
mod hosts;
mod idle;
mod launch;
mod preemption;
mod reap;
mod records;
mod sweep;
mod week;

use report::Row;
use std::process::ExitCode;
use std::time::Instant;

type Measure = fn() -> Vec<Row>;

const MEASURES: &[(&str, Measure)] = &[
    ("launch", launch::free),
    ("handover-24", handover::short_queue),
    ("handover-1000", handover::long_queue),
    ("idle", idle::identical),
    ("distinct-handover", handover::distinct),
    ("distinct-growth", handover::distinct_growth),
    ("distinct-idle", idle::distinct),
    ("typical-launch", launch::typical),
    ("typical-sweep", sweep::typical),
    ("slow-sweep", sweep::slow),
    ("yield", preemption::measure),
    ("claims-growth", claims::growth),
    ("week", week::measure),
    ("calls", calls::measure),
    ("reap-pass", reap::one_pass),
    ("reap-memory", reap::watcher_memory),
    ("batch-sweep", batch::sweep),
    ("batch-growth", batch::growth),
    ("history", history::measure),
    ("wait", records::measure),
    ("hosts", hosts::measure),
    ("peers", peers::measure),
    ("peers-sweep", sweep::peers),
];

fn main() -> ExitCode {
    let mut words: Vec<String> = std::env::args().skip(1).collect();
    match words.first().map(String::as_str) {
        Some(job::FLAG) => job::run(&words[1..]),
        Some(reading::FLAG) => reading::run(),
        Some(preemption::FLAG) => preemption::run(),
        _ => {}
    }
    // cargo adds `--bench`.
    words.retain(|word| !word.starts_with('-'));
    // LLVM 22 would unroll the loops over these, and then take many minutes to optimise them.
    let measures = std::hint::black_box(MEASURES);
    let names: Vec<&str> = measures.iter().map(|(name, _)| *name).collect();
    let stands_for =
        |word: &str, name: &str| name == word || (!names.contains(&word) && name.contains(word));
    if let Some(word) = words.iter().find(|word| !names.iter().any(|name| stands_for(word, name))) {
        eprintln!("no measure is called {word}; choose from {}", names.join(", "));
        return ExitCode::from(2);
    }
    let wanted = |name: &str| words.is_empty() || words.iter().any(|word| stands_for(word, name));
    let chosen = measures.iter().filter(|(name, _)| wanted(name));
    let mut rows = Vec::new();
    for (name, measure) in chosen {
        eprint!("measuring {name}");
        let began = Instant::now();
        rows.extend(measure());
        eprintln!(": {} s", began.elapsed().as_secs());
    }
    report::print(&rows);
    ExitCode::from(u8::from(rows.iter().any(Row::misses)))
}
