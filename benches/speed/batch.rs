//! With a driver that is free: a sweep beside other runners, and how a batch's cost grows with its length.
//!
//! The sweep is the median of three runs. Growth is one run of `true` lines, each with a tag and
//! logs, and the memory is the runner's.

use crate::contender::Contender;
use crate::contender::Style;
use crate::host::Host;
use crate::peers::PEERS;
use crate::report::Figure;
use crate::report::Row;
use crate::report::Unit;
use std::process::Command;
use std::time::Duration;
use std::time::Instant;

const GPUS: usize = 4;
const JOBS: usize = 24;
const IDEAL_MS: f64 = 500.0 * (JOBS / GPUS) as f64;

pub struct Cost {
    pub ms: f64,
    pub peak_mb: f64,
}

impl Cost {
    /// The peak is the process's own. getrusage would give the largest of all its descendants,
    /// and count our memory from before the exec.
    pub fn of(command: &mut Command) -> Self {
        let began = Instant::now();
        let mut child = command.spawn().unwrap();
        let path = format!("/proc/{}/status", child.id());
        let peak_kib = || {
            let status = std::fs::read_to_string(&path).ok()?;
            status.split_once("VmHWM:")?.1.split_whitespace().next()?.parse::<f64>().ok()
        };
        let mut peak_mb = 0.0;
        while let Some(kib) = peak_kib() {
            peak_mb = kib * 1024.0 / 1e6;
            std::thread::sleep(Duration::from_millis(2));
        }
        assert!(child.wait().unwrap().success(), "{command:?} failed");
        Self { ms: began.elapsed().as_secs_f64() * 1e3, peak_mb }
    }
}

pub fn sweep() -> Vec<Row> {
    let time = |name: &str, runner: &Contender| {
        let times = (0..3).map(|_| {
            let mut command = runner.submit(&["sleep".into(), "0.5".into()], JOBS).remove(0);
            let began = Instant::now();
            assert!(command.status().unwrap().success());
            began.elapsed()
        });
        Figure::median(&format!("{name}: {JOBS} half-second jobs"), times.collect())
            .against("the ideal", IDEAL_MS)
    };
    let style = Style::Runner(&["--batch", "-"]);
    let ours = Contender { style, ..Contender::ours(Host::free(GPUS)) };
    let mut rows = vec![time("batch", &ours).ratio_at_most(1.06, 1.02)];
    for peer in PEERS.iter().filter(|peer| !peer.looks_at_gpus) {
        rows.push(match peer.on(Host::free(GPUS)) {
            Some(theirs) => time(peer.name, &theirs.unwrap()).row(),
            None => Row::not_installed(peer.name),
        });
    }
    rows
}

/// Each line has flags and logs of its own, which is the dearest kind.
pub fn growth() -> Vec<Row> {
    let [short, long] = [1_000, 10_000].map(|lines| {
        let ours = Contender::ours(Host::free(GPUS));
        let line = |number| format!("--tag run{number} -- true {number}\n");
        ours.rig.write("work/jobs", (0..lines).map(line).collect::<String>());
        let cost = Cost::of(ours.command().args(["--batch", "jobs", "--log-dir", "logs"]));
        Cost { ms: cost.ms / f64::from(lines), ..cost }
    });
    vec![
        Figure::new("batch: time a line, of 1,000", Unit::Milliseconds, short.ms).row(),
        Figure::new("batch: time a line, of 10,000", Unit::Milliseconds, long.ms)
            .at_most(1.5 * short.ms, 1.1 * short.ms),
        Figure::new("batch: memory for 1,000 lines", Unit::Megabytes, short.peak_mb).row(),
        // The file is checked whole before anything starts, so each line may keep 2 kB.
        Figure::new("batch: memory for 10,000 lines", Unit::Megabytes, long.peak_mb)
            .at_most(short.peak_mb + 18.0, short.peak_mb + 9.0),
    ]
}
