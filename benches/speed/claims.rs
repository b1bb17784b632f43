//! How `gpu-ls` and a waiter fare with ten times the claims: leases of small shares, each with an end
//! of its own.
//!
//! Each table is timed nine times, and a waiter's CPU over 10 s.

use crate::host::Host;
use crate::processes::Process;
use crate::report::{Figure, Row, Unit, median_ms};
use crate::rig::{Rig, Run};
use std::fs::File;
use std::time::{Duration, Instant, SystemTime};

const FEW: usize = 200;
const MANY: usize = 2000;
const RUNS: usize = 9;
/// The waiter looks once a second.
const WINDOW: Duration = Duration::from_secs(10);

pub fn growth() -> Vec<Row> {
    let rig = Host::free(8).build();
    let lease = |gpu| rig.ok(&format!("gpu-claim -d {gpu} --mem 100M --for 1h --format id"));
    let real: Vec<String> = (0..8).map(lease).collect();
    let [few, many] = [real.len()..FEW, FEW..MANY].map(|numbers| {
        // The rest are copies, which saves minutes.
        for number in numbers {
            let (model, id) = (&real[number % real.len()], format!("c{number:013x}"));
            let path = format!("state/claim.{id}");
            rig.write(&path, rig.read(&format!("state/claim.{model}")).replace(model, &id));
            let end = SystemTime::now() + Duration::from_secs(60 * (60 + number as u64));
            File::open(rig.path(&path)).and_then(|file| file.set_modified(end)).unwrap();
        }
        measure(&rig)
    });
    let rows = many.into_iter().zip(few).map(|((name, unit, many), (.., few))| {
        let figure = Figure::new(&format!("2,000 claims: {name}"), unit, many);
        figure.against("200 claims", few).ratio_at_most(12.0, 10.0)
    });
    rows.collect()
}

fn measure(rig: &Rig) -> Vec<(&'static str, Unit, f64)> {
    let waiter = rig.waiter("");
    let time = |words: &'static str| {
        let once = |_| {
            let began = Instant::now();
            rig.tool(words).run().ok();
            began.elapsed()
        };
        (words, Unit::Milliseconds, median_ms((0..RUNS).map(once).collect()))
    };
    let mut figures = ["gpu-ls", "gpu-ls claims", "gpu-ls queue", "gpu-ls plan"].map(time).to_vec();
    let cpu = || Process::read(waiter.pid()).expect("it waits").cpu_time();
    let before = cpu();
    std::thread::sleep(WINDOW);
    figures.push((
        "a waiter's CPU",
        Unit::Percent,
        100.0 * (cpu() - before).div_duration_f64(WINDOW),
    ));
    figures
}
