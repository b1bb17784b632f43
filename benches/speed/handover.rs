//! The gap between one job's end and the next one's start on the same GPU.

use crate::contender::{Contender, GPUS};
use crate::crowd::Crowd;
use crate::job;
use crate::report::{Figure, Row};
use std::time::{Duration, Instant};

/// A round stops here with what it has: some peers poll every few seconds.
const ROUND_LIMIT: Duration = Duration::from_secs(15);
/// The rest of a long queue is not served, since by then it would no longer be long.
const MOST_GAPS: usize = 150;

pub fn short_queue() -> Vec<Row> {
    let figure = beside_flock("hand-over, 24 waiters", &Contender::ours(), 24, 12).unwrap();
    vec![figure.times_flock(3.0, 1.5)]
}

pub fn long_queue() -> Vec<Row> {
    let figure = beside_flock("hand-over, 1,000 waiters", &Contender::ours(), 1000, 3).unwrap();
    vec![figure.times_flock(5.0, 2.0)]
}

/// The two take turns, so that other load on the machine falls on both alike.
pub fn beside_flock(
    name: &str,
    contender: &Contender,
    waiters: usize,
    rounds: usize,
) -> Result<Figure, String> {
    let (mut gaps, mut flocks) = (Vec::new(), Vec::new());
    for _ in 0..rounds {
        gaps.extend(round(contender, waiters)?);
        flocks.extend(round(&Contender::flock(), waiters)?);
    }
    Ok(Figure::medians(name, gaps, flocks))
}

fn round(contender: &Contender, waiters: usize) -> Result<Vec<Duration>, String> {
    let barrier = job::barrier(&contender.rig);
    let crowd = Crowd::gather(contender.submit(&job::words(), GPUS + waiters));
    if !crowd.is_whole() {
        return Err("a waiter exited before its turn".into());
    }
    drop(barrier);
    let began = Instant::now();
    loop {
        std::thread::sleep(Duration::from_millis(100));
        let gaps = job::gaps(&contender.rig).ok_or("two jobs had one GPU at once")?;
        if gaps.len() >= waiters.min(MOST_GAPS) || began.elapsed() > ROUND_LIMIT {
            return if gaps.is_empty() { Err("no GPU changed hands".into()) } else { Ok(gaps) };
        }
    }
}
