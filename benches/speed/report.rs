//! Figures, their targets, and the table, which is Markdown so that the docs can take it as it is.

use std::time::Duration;

#[derive(Clone, Copy)]
pub enum Unit {
    Milliseconds,
    PercentOfCore,
    Megabytes,
    Count,
    Times,
}

impl Unit {
    fn show(self, value: f64) -> String {
        match self {
            Self::Milliseconds => format!("{value:.2} ms"),
            Self::PercentOfCore => format!("{value:.2}%"),
            Self::Megabytes => format!("{value:.0} MB"),
            Self::Count => format!("{value:.0}"),
            Self::Times => format!("{value:.1}×"),
        }
    }
}

/// Upper bounds.
struct Target {
    unit: Unit,
    reached: f64,
    must: f64,
    aim: f64,
}

#[derive(Default)]
pub struct Row {
    name: String,
    figure: String,
    flock: String,
    ratio: String,
    target: Option<Target>,
}

pub struct Figure {
    pub name: String,
    pub unit: Unit,
    pub value: f64,
    pub flock: Option<f64>,
}

impl Figure {
    pub fn count(name: &str, count: usize) -> Self {
        Self { name: name.into(), unit: Unit::Count, value: count as f64, flock: None }
    }

    pub fn medians(name: &str, samples: Vec<Duration>, flock: Vec<Duration>) -> Self {
        let (value, flock) = (median_ms(samples), Some(median_ms(flock)));
        Self { name: name.into(), unit: Unit::Milliseconds, value, flock }
    }

    fn ratio(&self) -> Option<f64> {
        self.flock.filter(|flock| *flock > 0.0).map(|flock| self.value / flock)
    }

    /// With no target.
    pub fn row(self) -> Row {
        Row {
            figure: self.unit.show(self.value),
            flock: self.flock.map(|flock| self.unit.show(flock)).unwrap_or_default(),
            ratio: self.ratio().map(|ratio| Unit::Times.show(ratio)).unwrap_or_default(),
            name: self.name,
            target: None,
        }
    }

    pub fn at_most(self, must: f64, aim: f64) -> Row {
        let target = Target { unit: self.unit, reached: self.value, must, aim };
        Row { target: Some(target), ..self.row() }
    }

    pub fn times_flock(self, must: f64, aim: f64) -> Row {
        let reached = self.ratio().expect("a figure for flock");
        Row { target: Some(Target { unit: Unit::Times, reached, must, aim }), ..self.row() }
    }
}

fn median_ms(mut samples: Vec<Duration>) -> f64 {
    samples.sort_unstable();
    samples[samples.len() / 2].as_secs_f64() * 1e3
}

impl Row {
    pub fn not_run(name: &str, why: &str) -> Self {
        Self { name: name.into(), figure: format!("not run: {why}"), ..Self::default() }
    }

    pub fn misses(&self) -> bool {
        self.target.as_ref().is_some_and(|target| target.reached > target.must)
    }

    fn cells(&self) -> [String; 7] {
        let [must, aim, verdict] = self.target.as_ref().map_or_else(Default::default, |target| {
            let verdict = match (self.misses(), target.reached <= target.aim) {
                (true, _) => "MISSED",
                (false, true) => "aim met",
                (false, false) => "reached",
            };
            [target.unit.show(target.must), target.unit.show(target.aim), verdict.into()]
        });
        [&self.name, &self.figure, &self.flock, &self.ratio, &must, &aim, &verdict]
            .map(String::clone)
    }
}

pub fn print(rows: &[Row]) {
    let header = ["measure", "figure", "flock(1)", "ratio", "must reach", "aim", "verdict"];
    let mut lines = vec![header.map(String::from)];
    lines.extend(rows.iter().map(Row::cells));
    let widths: [usize; 7] = std::array::from_fn(|column| {
        lines.iter().map(|line| line[column].chars().count()).max().unwrap_or_default()
    });
    lines.insert(1, widths.map(|width| "-".repeat(width)));
    for line in lines {
        let cells: Vec<_> =
            line.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        println!("| {} |", cells.join(" | "));
    }
}
