//! A sweep beside other runners, and how a batch's cost grows with its length.

use crate::contender::{Contender, GPUS, Style};
use crate::report::{Figure, Row, Unit};
use std::process::Command;
use std::time::{Duration, Instant};

const JOBS: usize = 24;
const IDEAL_MS: f64 = 500.0 * (JOBS / GPUS) as f64;

const PEERS: [(&str, &[&str]); 2] = [
    ("simple_gpu_scheduler", &["--gpus", "0,1,2,3"]),
    ("parallel", &["-j4", "CUDA_VISIBLE_DEVICES={%}; export CUDA_VISIBLE_DEVICES; eval {}"]),
];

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

pub fn figure(name: &str, unit: Unit, value: f64) -> Figure {
    Figure { name: name.into(), unit, value, flock: None }
}

pub fn sweep() -> Vec<Row> {
    let time = |name: &str, runner: &Contender, arguments: &[&str]| {
        runner.rig.write("work/jobs", "sleep 0.5\n".repeat(JOBS));
        let mut times = [(); 3].map(|()| {
            let jobs = std::fs::File::open(runner.rig.path("work/jobs")).unwrap();
            let began = Instant::now();
            assert!(runner.command().args(arguments).stdin(jobs).status().unwrap().success());
            began.elapsed().as_secs_f64() * 1e3
        });
        times.sort_by(f64::total_cmp);
        let name = format!("{name}: {JOBS} half-second jobs, ideally {IDEAL_MS} ms");
        figure(&name, Unit::Milliseconds, times[1])
    };
    let ours = time("batch", &Contender::ours(), &["--batch", "-"]);
    let peers = PEERS.map(|(name, arguments)| {
        Contender::installed(name, Style::Runner(arguments)).map_or_else(
            || Row::not_run(name, "not on PATH"),
            |peer| time(name, &peer, arguments).row(),
        )
    });
    [ours.at_most(1.06 * IDEAL_MS, 1.02 * IDEAL_MS)].into_iter().chain(peers).collect()
}

/// Each line has flags and logs of its own, which is the dearest kind.
pub fn growth() -> Vec<Row> {
    let [short, long] = [1_000, 10_000].map(|lines| {
        let ours = Contender::ours();
        let line = |number| format!("--tag run{number} -- true {number}\n");
        ours.rig.write("work/jobs", (0..lines).map(line).collect::<String>());
        let cost = Cost::of(ours.command().args(["--batch", "jobs", "--log-dir", "logs"]));
        Cost { ms: cost.ms / f64::from(lines), ..cost }
    });
    vec![
        figure("batch: time a line, of 1,000", Unit::Milliseconds, short.ms).row(),
        figure("batch: time a line, of 10,000", Unit::Milliseconds, long.ms)
            .at_most(1.5 * short.ms, 1.1 * short.ms),
        figure("batch: memory for 1,000 lines", Unit::Megabytes, short.peak_mb).row(),
        // The file is checked whole before anything starts, so each line may keep 2 kB.
        figure("batch: memory for 10,000 lines", Unit::Megabytes, long.peak_mb)
            .at_most(short.peak_mb + 18.0, short.peak_mb + 9.0),
    ]
}
