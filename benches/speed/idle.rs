//! What a long queue costs while nothing moves.

use crate::contender::{Contender, GPUS};
use crate::crowd::Crowd;
use crate::job;
use crate::report::{Figure, Row, Unit};
use crate::rig::eventually;
use std::time::{Duration, Instant};

const WAITERS: usize = 1000;
/// Waiters far back wake once a minute, which a shorter window would miss.
const WINDOW: Duration = Duration::from_secs(60);

pub fn measure() -> Vec<Row> {
    let both = [Contender::ours(), Contender::flock()];
    let _barriers = both.each_ref().map(|contender| job::barrier(&contender.rig));
    let gather = |count| {
        both.each_ref().map(|contender| Crowd::gather(contender.submit(&job::words(), count)))
    };
    let _holders = gather(GPUS);
    let crowds = gather(WAITERS);
    eventually("all have queued", || both[0].rig.state_files("ticket.").len() == WAITERS);

    let (began, before) = (Instant::now(), crowds.each_ref().map(Crowd::cpu_time));
    std::thread::sleep(WINDOW);
    let cpu = [0, 1].map(|side| {
        let used = crowds[side].cpu_time().saturating_sub(before[side]);
        100.0 * used.div_duration_f64(began.elapsed())
    });
    let pss = crowds.each_ref().map(|crowd| crowd.pss_bytes() as f64 / 1e6);
    assert!(crowds.iter().all(Crowd::is_whole), "a waiter exited");

    let figure = |what, unit, [value, flock]: [f64; 2]| Figure {
        name: format!("1,000 idle waiters, {what}"),
        unit,
        value,
        flock: Some(flock),
    };
    vec![
        figure("CPU", Unit::PercentOfCore, cpu).at_most(5.0, 1.0),
        figure("PSS", Unit::Megabytes, pss).at_most(400.0, 200.0),
    ]
}
