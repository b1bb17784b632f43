//! Figures, their targets, and the table, which is Markdown so that the docs can take it as it is.

use std::time::Duration;

#[derive(Clone, Copy)]
pub enum Unit {
    Milliseconds,
    Minutes,
    Percent,
    Megabytes,
    Count,
    Times,
}

impl Unit {
    fn show(self, value: f64) -> String {
        match self {
            Self::Milliseconds if value >= 100.0 => format!("{value:.0} ms"),
            Self::Milliseconds => format!("{value:.2} ms"),
            Self::Minutes => format!("{value:.1} min"),
            Self::Percent => format!("{value:.2}%"),
            Self::Megabytes => format!("{value:.0} MB"),
            Self::Count => format!("{value:.0}"),
            Self::Times if value >= 10.0 => format!("{value:.0}×"),
            Self::Times => format!("{value:.2}×"),
        }
    }
}

struct Target {
    unit: Unit,
    reached: f64,
    must: f64,
    aim: f64,
    more_is_better: bool,
}

impl Target {
    fn meets(&self, bound: f64) -> bool {
        if self.more_is_better { self.reached >= bound } else { self.reached <= bound }
    }
}

#[derive(Default)]
pub struct Row {
    name: String,
    figure: String,
    against: String,
    ratio: String,
    target: Option<Target>,
    failed: bool,
}

pub struct Figure {
    name: String,
    unit: Unit,
    value: f64,
    /// What it is compared with, and that one's value.
    against: Option<(&'static str, f64)>,
}

impl Figure {
    pub fn new(name: &str, unit: Unit, value: f64) -> Self {
        Self { name: name.into(), unit, value, against: None }
    }

    pub fn count(name: &str, count: usize) -> Self {
        Self::new(name, Unit::Count, count as f64)
    }

    pub fn median(name: &str, samples: Vec<Duration>) -> Self {
        Self::new(name, Unit::Milliseconds, median_ms(samples))
    }

    pub fn against(self, what: &'static str, value: f64) -> Self {
        Self { against: Some((what, value)), ..self }
    }

    fn ratio(&self) -> Option<f64> {
        let (_, other) = self.against?;
        (other > 0.0).then(|| self.value / other)
    }

    /// With no target.
    pub fn row(self) -> Row {
        let against =
            self.against.map(|(what, value)| format!("{what}: {}", self.unit.show(value)));
        Row {
            figure: self.unit.show(self.value),
            against: against.unwrap_or_default(),
            ratio: self.ratio().map(|ratio| Unit::Times.show(ratio)).unwrap_or_default(),
            name: self.name,
            ..Row::default()
        }
    }

    pub fn at_most(self, must: f64, aim: f64) -> Row {
        let target =
            Target { unit: self.unit, reached: self.value, must, aim, more_is_better: false };
        Row { target: Some(target), ..self.row() }
    }

    pub fn at_least(self, must: f64, aim: f64) -> Row {
        let target =
            Target { unit: self.unit, reached: self.value, must, aim, more_is_better: true };
        Row { target: Some(target), ..self.row() }
    }

    pub fn ratio_at_most(self, must: f64, aim: f64) -> Row {
        let reached = self.ratio().expect("a figure to compare with");
        let target = Target { unit: Unit::Times, reached, must, aim, more_is_better: false };
        Row { target: Some(target), ..self.row() }
    }
}

pub fn median_ms(mut samples: Vec<Duration>) -> f64 {
    samples.sort_unstable();
    samples[samples.len() / 2].as_secs_f64() * 1e3
}

impl Row {
    /// For a measure with no target.
    pub fn no_figure(name: &str, why: &str) -> Self {
        Self { name: name.into(), figure: why.into(), ..Self::default() }
    }

    pub fn not_installed(name: &str) -> Self {
        Self::no_figure(name, "not on PATH")
    }

    /// For a measure with a target, which counts as missed.
    pub fn failed(name: &str, why: &str) -> Self {
        Self { failed: true, ..Self::no_figure(name, why) }
    }

    pub fn or_failed(name: &str, rows: Result<Vec<Self>, String>) -> Vec<Self> {
        rows.unwrap_or_else(|why| vec![Self::failed(name, &why)])
    }

    pub fn misses(&self) -> bool {
        self.failed || self.target.as_ref().is_some_and(|target| !target.meets(target.must))
    }

    fn verdict(&self) -> &'static str {
        match &self.target {
            _ if self.misses() => "MISSED",
            Some(target) if target.meets(target.aim) => "aim met",
            Some(_) => "reached",
            None => "",
        }
    }

    fn cells(&self) -> [String; 7] {
        let [must, aim] = self.target.as_ref().map_or_else(Default::default, |target| {
            [target.must, target.aim].map(|bound| target.unit.show(bound))
        });
        let verdict = self.verdict().to_string();
        [&self.name, &self.figure, &self.against, &self.ratio, &must, &aim, &verdict]
            .map(String::clone)
    }
}

pub fn print(rows: &[Row]) {
    let header = ["measure", "figure", "against", "ratio", "must reach", "aim", "verdict"];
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
