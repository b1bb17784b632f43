//! How `gpu-ls` and a waiter fare with ten times the claims: leases of small shares, each with an end
//! of its own.

use crate::host::Host;
use crate::processes::Process;
use crate::report::{Figure, Row, Unit, median_ms};
use crate::rig::{Rig, Run};
use std::time::{Duration, Instant};

const FEW: usize = 200;
const MANY: usize = 2000;
const RUNS: usize = 9;
/// The waiter looks once a second.
const WINDOW: Duration = Duration::from_secs(10);

pub fn growth() -> Vec<Row> {
    let rig = Host::free(8).build();
    let [few, many] = [0..FEW, FEW..MANY].map(|numbers| {
        for number in numbers {
            let (gpu, minutes) = (number % 8, 60 + number);
            rig.tool(&format!("gpu-claim -d {gpu} --mem 100M --for {minutes}m")).run().ok();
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
    figures.push(("a waiter's CPU", Unit::Percent, 100.0 * (cpu() - before).div_duration_f64(WINDOW)));
    figures
}
