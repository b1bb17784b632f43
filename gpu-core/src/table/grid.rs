//! An aligned table: its cells are collected and measured, and then made into lines.

use super::cell::{BAR, Cell, UNKNOWN, paint};
use super::fit::{self, GAP, Measure, Place};
use super::glance::{self, Squeeze};
use super::text::{cut, cut_middle, width, wrap};
use console::{Color, Style};
use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use std::borrow::Cow;
use std::io;

type Emit<'a> = &'a mut dyn FnMut(&str) -> io::Result<()>;

#[derive(Clone, Copy)]
pub(super) struct Window {
    pub width: usize,
    /// Whether a row may take several lines.
    pub wraps: bool,
}

pub(super) struct Grid {
    /// All cells are in one string, each on a line. With a string for each, a year of history
    /// would take several times as much memory.
    cells: String,
    columns: Vec<Measure>,
    pub spare: Option<Vec<&'static str>>,
    pub first: Vec<&'static str>,
    has_header: bool,
    is_at_a_glance: bool,
    colour: bool,
    zone: TimeZone,
    today: Date,
}

impl Grid {
    pub fn new(
        names: impl Iterator<Item = &'static str>,
        has_header: bool,
        is_at_a_glance: bool,
        colour: bool,
    ) -> Self {
        let measure = |name| {
            let heading = if is_at_a_glance { glance::heading(name) } else { name }.to_uppercase();
            Measure {
                name,
                widest: if has_header { heading.len() } else { 0 },
                heading,
                squeeze: Squeeze::Never,
                readable: 0,
                is_numeric: false,
                is_empty: true,
            }
        };
        let zone = TimeZone::system();
        Self {
            cells: String::new(),
            columns: names.map(measure).collect(),
            spare: None,
            first: Vec::new(),
            has_header,
            is_at_a_glance,
            colour,
            today: zone.to_datetime(Timestamp::now()).date(),
            zone,
        }
    }

    pub fn push<'a>(&mut self, row: impl Iterator<Item = &'a Cell>) {
        for (column, cell) in self.columns.iter_mut().zip(row) {
            let mut text = None;
            if self.is_at_a_glance {
                text = glance::value(column.name, cell, &self.zone, self.today);
                if matches!(cell, Cell::Text(_)) {
                    (column.squeeze, column.readable) = glance::squeeze(column.name);
                }
            }
            if matches!(cell, Cell::Bar(..)) {
                column.squeeze = Squeeze::Halve;
            }
            let text = text.unwrap_or_else(|| cell.aligned(&self.zone, self.colour));
            column.is_numeric |= matches!(cell, Cell::Count(_) | Cell::Decimal(_));
            column.is_empty &= matches!(cell, Cell::Unknown);
            column.widest = column.widest.max(width(&text));
            self.cells.extend([&text, "\n"]);
        }
    }

    /// Hands each line to `emit`. Without a window, a line is as long as it needs to be.
    pub fn lines(&self, window: Option<Window>, emit: Emit) -> io::Result<()> {
        let Some(window) = window else { return self.side_by_side(&self.places(), None, emit) };
        let mut places = self.places();
        if self.is_at_a_glance {
            // Wrapped text is easiest to read at the right edge.
            places.sort_by_key(|place| {
                let name = self.columns[place.column].name;
                let first = self.first.iter().position(|first| *first == name);
                (first.unwrap_or(usize::MAX), glance::squeeze(name).0 == Squeeze::Wrap)
            });
            places = fit::fit(places, &self.columns, self.spare.as_deref(), window.width);
        }
        // With `-o` and `--no-header`, the reader is likely a script that was given a terminal.
        let is_for_script = !self.is_at_a_glance && !self.has_header;
        if !window.wraps {
            self.side_by_side(&places, None, &mut |line| {
                emit(&console::truncate_str(line, window.width, "…"))
            })
        } else if fit::total(&places) <= window.width || is_for_script {
            self.side_by_side(&places, Some(window.width), emit)
        } else {
            self.in_blocks(window.width, emit)
        }
    }

    fn places(&self) -> Vec<Place> {
        let widths = self.columns.iter().map(|column| column.widest);
        widths.enumerate().map(|(column, width)| Place { column, width }).collect()
    }

    fn each_row(&self, mut visit: impl FnMut(&[&str]) -> io::Result<()>) -> io::Result<()> {
        let mut row = Vec::new();
        for cell in self.cells.split_terminator('\n') {
            row.push(cell);
            if row.len() == self.columns.len() {
                visit(&row)?;
                row.clear();
            }
        }
        Ok(())
    }

    fn bold(&self, text: &str) -> String {
        Style::new().bold().force_styling(self.colour).apply_to(text).to_string()
    }

    /// With `wrap_at`, a row may go on in further lines of at most that width.
    fn side_by_side(&self, places: &[Place], wrap_at: Option<usize>, emit: Emit) -> io::Result<()> {
        const INDENT: &str = "    ";
        let beneath = (0..self.columns.len()).find(|column| {
            self.columns[*column].squeeze == Squeeze::Wrap
                && places.iter().all(|place| place.column != *column)
        });
        let mut line = String::new();
        if self.has_header {
            for place in places {
                self.pad(&mut line, &self.bold(&self.columns[place.column].heading), place);
            }
            emit(line.trim_end())?;
        }
        self.each_row(|row| {
            line.clear();
            let mut below = Vec::new();
            let mut indent = 0;
            for place in places {
                let text = row[place.column];
                if wrap_at.is_some() && self.columns[place.column].squeeze == Squeeze::Wrap {
                    let parts = wrap(text, place.width);
                    self.pad(&mut line, parts[0], place);
                    below.extend(parts[1..].iter().map(|part| " ".repeat(indent) + part));
                } else {
                    self.pad(&mut line, &self.squeezed(text, place), place);
                }
                indent += place.width + GAP;
            }
            if let Some((column, room)) = beneath.zip(wrap_at)
                && row[column] != UNKNOWN
            {
                let dim = Style::new().dim().force_styling(self.colour);
                let parts = wrap(row[column], room.saturating_sub(INDENT.len()));
                below.extend(parts.iter().map(|part| format!("{INDENT}{}", dim.apply_to(part))));
            }
            emit(line.trim_end())?;
            below.iter().try_for_each(|line| emit(line))
        })
    }

    fn squeezed<'a>(&self, text: &'a str, place: &Place) -> Cow<'a, str> {
        match self.columns[place.column].squeeze {
            Squeeze::Halve if text != UNKNOWN => {
                let bar: String = text.chars().step_by(BAR / place.width).collect();
                let filled = bar.trim_end_matches('·');
                (paint(filled, Color::Cyan, self.colour) + &bar[filled.len()..]).into()
            }
            _ if width(text) <= place.width => text.into(),
            Squeeze::CutMiddle => cut_middle(text, place.width).into(),
            _ => cut(&console::strip_ansi_codes(text), place.width).into(),
        }
    }

    fn pad(&self, line: &mut String, text: &str, place: &Place) {
        let padding = place.width.saturating_sub(width(text));
        let before = if self.columns[place.column].is_numeric { padding } else { 0 };
        line.extend(std::iter::repeat_n(' ', before));
        line.push_str(text);
        line.extend(std::iter::repeat_n(' ', padding - before + GAP));
    }

    /// Gives each value a line of its own, beside its heading.
    fn in_blocks(&self, room: usize, emit: Emit) -> io::Result<()> {
        let indent =
            self.columns.iter().map(|column| column.heading.len()).max().unwrap_or(0) + GAP;
        let mut is_first = true;
        self.each_row(|row| {
            if !std::mem::take(&mut is_first) {
                emit("")?;
            }
            for (Measure { heading, .. }, text) in self.columns.iter().zip(row) {
                let mut start = self.bold(heading) + &" ".repeat(indent - heading.len());
                let text = console::strip_ansi_codes(text);
                for part in wrap(&text, room.saturating_sub(indent)) {
                    emit(&(start + part))?;
                    start = " ".repeat(indent);
                }
            }
            Ok(())
        })
    }
}
