//! Running `true` on an idle host, from spawn to exit.

use crate::contender::Contender;
use crate::report::{Figure, Row};
use std::time::{Duration, Instant};

pub fn measure() -> Vec<Row> {
    let figure = beside_flock("launch", &Contender::ours(), 1000).unwrap();
    vec![figure.times_flock(2.5, 1.5)]
}

/// The two take turns, so that other load on the machine falls on both alike.
pub fn beside_flock(name: &str, contender: &Contender, runs: usize) -> Result<Figure, String> {
    let flock = Contender::flock();
    let pairs = (0..runs).map(|_| Ok((once(contender)?, once(&flock)?)));
    let (samples, flocks) = pairs.collect::<Result<_, String>>()?;
    Ok(Figure::medians(name, samples, flocks))
}

fn once(contender: &Contender) -> Result<Duration, String> {
    let mut command = contender.submit(&["true".into()], 1).remove(0);
    let began = Instant::now();
    let status = command.status().map_err(|error| error.to_string())?;
    if status.success() { Ok(began.elapsed()) } else { Err(status.to_string()) }
}
