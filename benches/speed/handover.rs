//! The gap between one job's end and the next one's start on the same GPU.
//!
//! Jobs hold all the GPUs until every waiter sleeps. Each then runs for 20 to 60 ms, and logs its
//! GPU, start and end, so a gap includes the job's own exit and exec, for flock too. 24 waiters
//! give all their gaps in 12 rounds, and 1,000 their first 150 or so in 3. A peer gets one round,
//! cut off after 15 s.
//!
//! Distinct requests differ in `--max-used`, and run for about a second on eight GPUs. One round
//! gives the first 64 or so gaps.

use crate::contender::Contender;
use crate::host::Host;
use crate::job;
use crate::job::Length;
use crate::job::Log;
use crate::report::Figure;
use crate::report::Row;
use crate::report::Unit;
use crate::report::median_ms;
use crate::waiters::Requests;
use crate::waiters::Waiters;
use std::time::Duration;
use std::time::Instant;

/// A queue, and how much of it is served.
struct Round {
    requests: Requests,
    waiters: usize,
    length: Length,
    /// The rest of a long queue is not served, since by then it would no longer be long.
    most_gaps: usize,
    /// The round stops here with what it has: some peers poll every few seconds.
    limit: Duration,
}

struct Outcome {
    gaps: Vec<Duration>,
    /// How much of the time the GPUs had a job, in percent.
    utilisation: f64,
}

pub fn short_queue() -> Vec<Row> {
    let ours = Contender::ours(Host::free(4));
    let figure = beside_flock("hand-over, 24 waiters", &ours, 24, 12).unwrap();
    vec![figure.ratio_at_most(3.0, 1.5)]
}

pub fn long_queue() -> Vec<Row> {
    let ours = Contender::ours(Host::free(4));
    let figure = beside_flock("hand-over, 1,000 waiters", &ours, 1000, 3).unwrap();
    vec![figure.ratio_at_most(5.0, 2.0)]
}

/// Identical requests for short jobs. The two take turns, so that other load on the machine falls
/// on both alike.
pub fn beside_flock(
    name: &str,
    contender: &Contender,
    waiters: usize,
    rounds: usize,
) -> Result<Figure, String> {
    let round = Round {
        requests: Requests::Identical,
        waiters,
        length: 20..=60,
        most_gaps: 150,
        limit: Duration::from_secs(15),
    };
    let (mut gaps, mut flocks) = (Vec::new(), Vec::new());
    for _ in 0..rounds {
        gaps.extend(round.run(contender)?.gaps);
        flocks.extend(round.run(&Contender::flock(contender.host.gpus))?.gaps);
    }
    Ok(Figure::median(name, gaps).against("flock(1)", median_ms(flocks)))
}

pub fn distinct() -> Vec<Row> {
    let name = Requests::Distinct.describe(300);
    let rows = || {
        let ours = Round::distinct(300).run(&Contender::ours(Host::free(8)))?;
        let flock = Round::distinct(300).run(&Contender::flock(8))?;
        Ok(vec![
            Figure::median(&format!("{name}, hand-over"), ours.gaps)
                .against("flock(1)", median_ms(flock.gaps))
                .ratio_at_most(6.0, 3.0),
            Figure::new(&format!("{name}, GPUs in use"), Unit::Percent, ours.utilisation)
                .against("flock(1)", flock.utilisation)
                .row(),
        ])
    };
    Row::or_failed(&name, rows())
}

pub fn distinct_growth() -> Vec<Row> {
    let [few, many] = [100, 1000].map(|count| Requests::Distinct.describe(count));
    let rows = || {
        let run = |count| Round::distinct(count).run(&Contender::ours(Host::free(8)));
        let (short, long) = (run(100)?, run(1000)?);
        Ok(vec![
            Figure::median(&format!("{many}, hand-over"), long.gaps)
                .against("100 requests", median_ms(short.gaps))
                .ratio_at_most(10.0, 3.0),
            Figure::new(&format!("{few}, GPUs in use"), Unit::Percent, short.utilisation).row(),
            Figure::new(&format!("{many}, GPUs in use"), Unit::Percent, long.utilisation).row(),
        ])
    };
    Row::or_failed(&many, rows())
}

impl Round {
    fn distinct(waiters: usize) -> Self {
        Self {
            requests: Requests::Distinct,
            waiters,
            length: 900..=1100,
            most_gaps: 64,
            limit: Duration::from_secs(30),
        }
    }

    fn run(&self, contender: &Contender) -> Result<Outcome, String> {
        let mut waiters = Waiters::gather(contender, self.requests, &self.length, self.waiters)?;
        let (began, from) = (Instant::now(), job::now());
        waiters.let_go();
        loop {
            std::thread::sleep(Duration::from_millis(100));
            // A job is logged when it ends, so the log is complete only up to this moment.
            let to = job::now() - Duration::from_millis(*self.length.end());
            let log = Log::read(&contender.rig)?;
            let gaps = log.gaps();
            if gaps.len() < self.waiters.min(self.most_gaps) && began.elapsed() < self.limit {
                continue;
            }
            if gaps.is_empty() {
                return Err("no GPU changed hands".into());
            }
            let possible = (to - from) * contender.host.gpus as u32;
            let utilisation = 100.0 * log.busy_between(from, to).div_duration_f64(possible);
            return Ok(Outcome { gaps, utilisation });
        }
    }
}
