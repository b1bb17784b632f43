//! 24 jobs on four GPUs of a host whose driver costs something, from the first spawn to the last
//! exit. The ideal is six jobs' time.
//!
//! Each host has seen one launch, and has no probe running. Typical is the median of three runs,
//! and slow is one. The jobs' log must show 24 jobs, at most four GPUs and no overlap. A peer has
//! one run, cut off after 40 s.

use crate::contender::Contender;
use crate::contender::Style;
use crate::crowd::Crowd;
use crate::host::Host;
use crate::job;
use crate::job::Log;
use crate::peers::PEERS;
use crate::processes::wait_until_no_helper_is_left;
use crate::report::Figure;
use crate::report::Row;
use std::time::Duration;
use std::time::Instant;

const JOBS: usize = 24;
const GPUS: usize = 4;
const BATCH: Style = Style::Runner(&["--among", "0-3", "--batch", "-"]);
const WRAPPERS: Style = Style::Wrapper(&["--among", "0-3", "--"]);
const OUR_LIMIT: Duration = Duration::from_secs(120);
/// Some peers poll every few seconds, and would take minutes.
const PEER_LIMIT: Duration = Duration::from_secs(40);

struct Sweep {
    name: &'static str,
    host: Host,
    job_ms: u64,
    runs: usize,
}

pub fn typical() -> Vec<Row> {
    Sweep::typical().ours([1.08, 1.15], 1.03)
}

pub fn slow() -> Vec<Row> {
    Sweep::slow().ours([1.5, 2.0], 1.2)
}

/// Only the peers that look at the GPUs, since the driver's costs do not touch the others. They
/// get a host with four GPUs, which spares them reading the rest.
pub fn peers() -> Vec<Row> {
    let mut rows = Vec::new();
    for sweep in [Sweep::typical(), Sweep::slow()] {
        for peer in PEERS.iter().filter(|peer| peer.looks_at_gpus) {
            let name = format!("{}, {}", sweep.name, peer.name);
            let Some(theirs) = peer.on(Host { gpus: GPUS, ..sweep.host }) else {
                rows.push(Row::not_installed(&name));
                continue;
            };
            rows.push(match theirs.and_then(|theirs| sweep.run(&theirs, PEER_LIMIT)) {
                Ok(time) => sweep.figure(&name, vec![time]).row(),
                Err(why) => Row::no_figure(&name, &why),
            });
        }
    }
    rows
}

impl Sweep {
    fn typical() -> Self {
        Self { name: "typical: 24 half-second jobs", host: Host::typical(), job_ms: 500, runs: 3 }
    }

    fn slow() -> Self {
        Self { name: "slow: 24 two-second jobs", host: Host::slow(), job_ms: 2000, runs: 1 }
    }

    fn ours(&self, [batch_must, wrappers_must]: [f64; 2], aim: f64) -> Vec<Row> {
        let rows = || {
            let (batch, batch_inits) = self.times_and_inits("as a batch", BATCH)?;
            let (wrappers, wrapper_inits) = self.times_and_inits("as 24 wrappers", WRAPPERS)?;
            Ok(vec![
                batch.ratio_at_most(batch_must, aim),
                batch_inits.at_most(2.0, 1.0),
                wrappers.ratio_at_most(wrappers_must, aim),
                wrapper_inits.row(),
            ])
        };
        Row::or_failed(self.name, rows())
    }

    /// The median time, and the most inits of any run. Each run has a host that has seen one
    /// launch, but on which no probe is running any more.
    fn times_and_inits(&self, how: &str, style: Style) -> Result<(Figure, Figure), String> {
        let host = |run| Contender { style, ..Contender::ours(self.host.for_run(run)) };
        let hosts: Vec<_> = (0..self.runs).map(host).collect();
        for ours in &hosts {
            ours.rig.ok("gpu-exec true");
        }
        let (mut times, mut inits) = (Vec::new(), 0);
        for ours in &hosts {
            wait_until_no_helper_is_left(&ours.rig);
            ours.rig.record_calls();
            times.push(self.run(ours, OUR_LIMIT).map_err(|why| format!("{how}, {why}"))?);
            inits = inits.max(ours.rig.calls("nvmlInit").len());
        }
        let time = self.figure(&format!("{}, {how}", self.name), times);
        Ok((time, Figure::count("  its NVML inits", inits)))
    }

    fn run(&self, contender: &Contender, limit: Duration) -> Result<Duration, String> {
        let rig = &contender.rig;
        drop(job::barrier(rig));
        let commands = contender.submit(&job::words(rig, &(self.job_ms..=self.job_ms)), JOBS);
        let began = Instant::now();
        let crowd = Crowd::start(commands);
        let outcome = crowd.succeed_within(limit);
        let time = began.elapsed();
        let log = Log::read(rig)?;
        outcome.map_err(|why| format!("{why}, with {} jobs done", log.jobs()))?;
        if log.jobs() != JOBS || log.devices() > GPUS {
            return Err(format!("{} jobs ran on {} GPUs", log.jobs(), log.devices()));
        }
        Ok(time)
    }

    fn figure(&self, name: &str, times: Vec<Duration>) -> Figure {
        let ideal_ms = self.job_ms as f64 * (JOBS / GPUS) as f64;
        Figure::median(name, times).against("the ideal", ideal_ms)
    }
}
