//! An aligned table: its cells are collected and measured, and then made into lines.

use super::cell::{BAR, Cell, UNKNOWN};
use super::column::{ColumnList, Squeeze};
use super::fit::{self, GAP, Measure};
use super::text::{cut, cut_middle, paint, width, wrap};
use console::Style;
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
    spare: Option<Vec<&'static str>>,
    first: Vec<&'static str>,
    has_header: bool,
    is_at_a_glance: bool,
    zone: TimeZone,
    today: Date,
}

impl Grid {
    pub(super) fn new<Row>(
        columns: &ColumnList<Row>,
        picked: &[usize],
        has_header: bool,
        is_at_a_glance: bool,
    ) -> Self {
        let mut measures = Vec::new();
        for column in picked.iter().map(|position| &columns.all[*position]) {
            let heading = if is_at_a_glance { column.heading } else { column.name }.to_uppercase();
            let widest = if has_header { heading.len() } else { 0 };
            measures.push(Measure {
                position: measures.len(),
                name: column.name,
                heading,
                widest,
                width: widest,
                text_squeeze: column.squeeze,
                squeeze: Squeeze::Never,
                is_numeric: false,
                is_empty: true,
            });
        }
        let zone = TimeZone::system();
        Self {
            cells: String::new(),
            columns: measures,
            spare: columns.spare.clone(),
            first: columns.first.clone(),
            has_header,
            is_at_a_glance,
            today: zone.to_datetime(Timestamp::now()).date(),
            zone,
        }
    }

    pub(super) fn push(&mut self, row: impl Iterator<Item = Cell>) {
        for (column, cell) in self.columns.iter_mut().zip(row) {
            let text = if self.is_at_a_glance {
                cell.at_a_glance(&self.zone, self.today)
            } else {
                cell.aligned(&self.zone)
            };
            match cell {
                Cell::Text(_) if self.is_at_a_glance => column.squeeze = column.text_squeeze,
                Cell::Bar(..) => column.squeeze = Squeeze::Halve,
                _ => {}
            }
            column.is_numeric |= cell.is_numeric();
            column.is_empty &= matches!(cell, Cell::Unknown);
            column.widest = column.widest.max(width(&text));
            column.width = column.widest;
            self.cells.extend([&text, "\n"]);
        }
    }

    /// Hands each line to `emit`. Without a window, a line is as long as it needs to be.
    pub(super) fn lines(&self, window: Option<Window>, emit: Emit) -> io::Result<()> {
        let Some(window) = window else { return self.side_by_side(&self.columns, None, emit) };
        let mut shown = self.columns.clone();
        if self.is_at_a_glance {
            // Wrapped text is easiest to read at the right edge.
            shown.sort_by_key(|column| {
                let first = self.first.iter().position(|first| *first == column.name);
                (first.unwrap_or(usize::MAX), column.text_squeeze == Squeeze::Wrap)
            });
            fit::fit(&mut shown, self.spare.as_deref(), window.width);
        }
        // With `-o` and `--no-header`, the reader is likely a script that was given a terminal.
        let is_for_script = !self.is_at_a_glance && !self.has_header;
        if !window.wraps {
            self.side_by_side(&shown, None, &mut |line| {
                emit(&console::truncate_str(line, window.width, "…"))
            })
        } else if fit::total(&shown) <= window.width || is_for_script {
            self.side_by_side(&shown, Some(window.width), emit)
        } else {
            self.in_blocks(window.width, emit)
        }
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

    /// With `wrap_at`, a row may go on in further lines of at most that width.
    fn side_by_side(
        &self,
        shown: &[Measure],
        wrap_at: Option<usize>,
        emit: Emit,
    ) -> io::Result<()> {
        const INDENT: &str = "    ";
        let beneath = self.columns.iter().position(|column| {
            column.squeeze == Squeeze::Wrap && shown.iter().all(|it| it.name != column.name)
        });
        let mut line = String::new();
        if self.has_header {
            for column in shown {
                pad(&mut line, &paint(&column.heading, Style::new().bold()), column);
            }
            emit(line.trim_end())?;
        }
        self.each_row(|row| {
            line.clear();
            let mut below = Vec::new();
            let mut indent = 0;
            for column in shown {
                let text = row[column.position];
                if wrap_at.is_some() && column.squeeze == Squeeze::Wrap {
                    let parts = wrap(text, column.width);
                    pad(&mut line, parts[0], column);
                    below.extend(parts[1..].iter().map(|part| " ".repeat(indent) + part));
                } else {
                    pad(&mut line, &squeezed(text, column), column);
                }
                indent += column.width + GAP;
            }
            if let Some((position, room)) = beneath.zip(wrap_at)
                && row[position] != UNKNOWN
            {
                for part in wrap(row[position], room.saturating_sub(INDENT.len())) {
                    below.push(format!("{INDENT}{}", paint(part, Style::new().dim())));
                }
            }
            emit(line.trim_end())?;
            below.iter().try_for_each(|line| emit(line))
        })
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
                let mut start = paint(heading, Style::new().bold());
                start += &" ".repeat(indent - heading.len());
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

fn squeezed<'a>(text: &'a str, column: &Measure) -> Cow<'a, str> {
    match column.squeeze {
        Squeeze::Halve if text != UNKNOWN => {
            let step = if column.width < BAR { 2 } else { 1 };
            let bar: String = text.chars().step_by(step).collect();
            let filled = bar.trim_end_matches('·');
            (paint(filled, Style::new().cyan()) + &bar[filled.len()..]).into()
        }
        _ if width(text) <= column.width => text.into(),
        Squeeze::CutMiddle => cut_middle(text, column.width).into(),
        _ => cut(&console::strip_ansi_codes(text), column.width).into(),
    }
}

fn pad(line: &mut String, text: &str, column: &Measure) {
    let padding = column.width.saturating_sub(width(text));
    let before = if column.is_numeric { padding } else { 0 };
    line.extend(std::iter::repeat_n(' ', before));
    line.push_str(text);
    line.extend(std::iter::repeat_n(' ', padding - before + GAP));
}
