//! A simulated week on a busy host. It runs no tool, and its figures are the same on any machine.

use crate::report::{Figure, Row, Unit};
use gpu_core::policy::week::{Outcome, Week};
use std::time::Duration;

const FIRST_COME: &str = "first come, first served";
const NO_BOOKINGS: &str = "no bookings";
const NO_SWEEP: &str = "no sweep";

pub fn measure() -> Vec<Row> {
    let week = Week::new(1);
    let (ours, first_come) = (week.scheduled(), week.first_come_first_served());
    let mut rows = vec![Figure::count("week: ordinary jobs", week.jobs()).row()];
    for (name, outcome) in [("week", &ours), ("week without loans", &week.without_loans())] {
        let in_use = in_use(name, outcome).against(FIRST_COME, first_come.utilisation);
        rows.push(in_use.row());
        rows.extend(waits(name, outcome, FIRST_COME, &first_come).map(|(figure, _)| figure.row()));
    }
    let sweeps =
        [("week with a sweep", Week::GRACE), ("week with a sweep, no grace", Duration::ZERO)];
    for (name, grace) in sweeps {
        let swept = week.with_a_sweep(grace);
        rows.push(in_use(name, &swept).against(NO_SWEEP, ours.utilisation).at_least(95.0, 99.0));
        let finished = swept.utilisation_by_finished_runs;
        rows.push(Figure::new("  by runs that were not pre-empted", Unit::Percent, finished).row());
        for (figure, without) in waits(name, &swept, NO_SWEEP, &ours) {
            let most = minutes(without + grace);
            rows.push(figure.at_most(most, most));
        }
    }
    rows.extend(with_bookings(&week.with_few_limits()));
    rows
}

fn with_bookings(week: &Week) -> Vec<Row> {
    let name = "week with bookings, half of the jobs with no limit";
    let (booked, free) = (week.with_bookings(), week.scheduled());
    let cost = (free.utilisation - booked.utilisation - booked.booked).max(0.0);
    let mut rows = vec![
        in_use(name, &booked).against(NO_BOOKINGS, free.utilisation).row(),
        Figure::new("  booked besides", Unit::Percent, booked.booked).row(),
        Figure::new("  use that is lost beyond that", Unit::Percent, cost).at_most(5.0, 2.0),
        Figure::count("  jobs that were cut", booked.cuts).row(),
    ];
    let waits = waits("week with bookings", &booked, NO_BOOKINGS, &free);
    rows.extend(waits.map(|(figure, _)| figure.row()));
    rows
}

fn in_use(name: &str, outcome: &Outcome) -> Figure {
    Figure::new(&format!("{name}: GPUs in use"), Unit::Percent, outcome.utilisation)
}

/// Each figure comes with the wait that it is compared with.
fn waits(
    name: &str,
    ours: &Outcome,
    what: &'static str,
    other: &Outcome,
) -> [(Figure, Duration); 3] {
    let waits = [
        ("median", ours.median_wait, other.median_wait),
        ("mean", ours.mean_wait, other.mean_wait),
        ("worst", ours.worst_wait, other.worst_wait),
    ];
    waits.map(|(kind, wait, theirs)| {
        let figure = Figure::new(&format!("{name}: {kind} wait"), Unit::Minutes, minutes(wait));
        (figure.against(what, minutes(theirs)), theirs)
    })
}

fn minutes(span: Duration) -> f64 {
    span.as_secs_f64() / 60.0
}
