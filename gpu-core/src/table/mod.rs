//! Rows as an aligned table, CSV, TSV or JSON. Whatever users wrote stays text in each.
//!
//! An aligned table has three forms. In a pipe it has every column, with exact values. A terminal
//! gets it "at a glance": values as people read them, and text cut to fit the window. Columns that
//! were asked for with `-o` are exact and whole on a terminal too, and if they do not fit side by
//! side then each row becomes a block of lines.

mod cell;
mod column;
mod fit;
mod grid;
mod json;
mod sent;
mod text;

pub use cell::Cell;
pub use column::{ColumnList, Squeeze};
pub use console::Color;
pub use json::printable_json;
pub use sent::SentTable;
pub use text::{cut, force_colour, paint};

use crate::remote;
use crate::sys::terminal;
use crate::sys::text::join;
use anyhow::{Context, Result};
use cell::{DECIMALS, PlainJson};
use grid::{Grid, Window};
use serde::Serializer;
use std::io::{self, BufWriter, IsTerminal, StdoutLock, Write};

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Output")]
pub struct OutputArgs {
    /// Print CSV
    #[arg(long, conflicts_with = "json")]
    pub csv: bool,
    /// Print a JSON array of flat objects
    #[arg(long)]
    pub json: bool,
    /// Print these columns, split by commas, or `all`
    #[arg(short = 'o', long, value_name = "COLUMNS", value_delimiter = ',')]
    pub columns: Vec<String>,
    /// Leave out the header line
    #[arg(long)]
    pub no_header: bool,
    #[arg(skip)]
    pub tsv: bool,
    /// The terminal's form is wanted, wherever the output goes.
    #[arg(skip)]
    pub short: bool,
}

impl OutputArgs {
    pub fn is_aligned(&self) -> bool {
        !self.csv && !self.json && !self.tsv
    }

    /// Whether this is the short form that a terminal gets when no columns are asked for.
    pub fn is_at_a_glance(&self) -> bool {
        let has_terminal =
            remote::caller().map_or(io::stdout().is_terminal(), |it| it.call.has_terminal);
        self.is_aligned() && (self.short || (self.columns.is_empty() && has_terminal))
    }

    /// The width to fit, if any. watch(1) gives its own in COLUMNS.
    pub fn width(&self) -> Option<usize> {
        let given = || std::env::var("COLUMNS").ok()?.parse().ok().filter(|width| *width > 0);
        terminal::size().map(|size| size.columns).or(self.short.then(|| given().unwrap_or(80)))
    }
}

enum Sink {
    /// With the width to fit.
    Aligned(Grid, Option<usize>),
    /// For a caller on another host.
    Sent(SentTable),
    Tsv(BufWriter<StdoutLock<'static>>),
    Csv(Box<csv::Writer<StdoutLock<'static>>>),
    Json {
        out: BufWriter<StdoutLock<'static>>,
        rows: usize,
    },
}

impl Sink {
    fn write(&mut self, cells: impl Iterator<Item = (&'static str, Cell)>) -> io::Result<()> {
        match self {
            Self::Aligned(grid, _) => grid.push(cells.map(|(_, cell)| cell)),
            Self::Sent(table) => table.push(cells.map(|(_, cell)| cell)),
            Self::Tsv(out) => writeln!(out, "{}", join(cells.map(|(_, cell)| cell.tsv()), "\t"))?,
            Self::Csv(writer) => {
                for (_, cell) in cells {
                    writer.write_field(cell.csv().as_bytes()).map_err(io_error)?;
                }
                writer.write_record(None::<&[u8]>).map_err(io_error)?;
            }
            Self::Json { out, rows } => {
                // Each row has a line of its own, so that grep and head work on the array.
                out.write_all(if *rows == 0 { b"[\n" } else { b",\n" })?;
                *rows += 1;
                let values = cells.map(|(name, cell)| (name, PlainJson(cell)));
                json::serializer(out, DECIMALS).collect_map(values)?;
            }
        }
        Ok(())
    }
}

/// A closed pipe must still be known for one.
fn io_error(error: csv::Error) -> io::Error {
    match error.into_kind() {
        csv::ErrorKind::Io(error) => error,
        other => io::Error::other(format!("{other:?}")),
    }
}

/// CSV and JSON go out as the rows come. An aligned table waits for its widest cell.
pub struct Table {
    /// The positions of the columns that are printed.
    picked: Vec<usize>,
    sink: Sink,
}

impl Table {
    pub fn new<Row>(args: &OutputArgs, columns: &ColumnList<Row>, rows: &[Row]) -> Result<Self> {
        let is_at_a_glance = args.is_at_a_glance();
        let is_sent = remote::caller().is_some();
        let picked = if is_sent {
            (0..columns.all.len()).collect()
        } else {
            columns.pick(&args.columns, is_at_a_glance)?
        };
        let sink = if is_sent {
            Sink::Sent(SentTable::new(columns))
        } else if args.csv {
            let mut writer = csv::Writer::from_writer(io::stdout().lock());
            if !args.no_header {
                writer.write_record(picked.iter().map(|position| columns.all[*position].name))?;
            }
            Sink::Csv(Box::new(writer))
        } else if args.tsv {
            let mut out = BufWriter::new(io::stdout().lock());
            if !args.no_header {
                writeln!(out, "{}", join(picked.iter().map(|it| columns.all[*it].name), "\t"))?;
            }
            Sink::Tsv(out)
        } else if args.json {
            Sink::Json { out: BufWriter::new(io::stdout().lock()), rows: 0 }
        } else {
            Sink::Aligned(
                Grid::new(columns, &picked, !args.no_header, is_at_a_glance),
                args.width(),
            )
        };
        let mut table = Self { picked, sink };
        rows.iter().try_for_each(|row| table.add(columns, row))?;
        Ok(table)
    }

    /// Adds a further row. The columns are those that the table was made with.
    pub fn add<Row>(&mut self, columns: &ColumnList<Row>, row: &Row) -> Result<()> {
        let picked = self.picked.iter().map(|position| &columns.all[*position]);
        let cells = picked.map(|column| (column.name, (column.cell)(row)));
        self.sink.write(cells).context("cannot write the output")
    }

    pub fn finish(self) -> Result<()> {
        let written = match self.sink {
            Sink::Csv(mut writer) => writer.flush(),
            Sink::Json { mut out, rows } => {
                out.write_all(if rows == 0 { b"[]\n" } else { b"\n]\n" }).and_then(|()| out.flush())
            }
            Sink::Sent(table) => writeln!(io::stdout(), "{}", serde_json::to_string(&table)?),
            Sink::Tsv(mut out) => out.flush(),
            Sink::Aligned(grid, width) => {
                let window = width.map(|width| Window { width, wraps: true });
                let mut out = BufWriter::new(io::stdout().lock());
                grid.lines(window, &mut |line| writeln!(out, "{line}")).and_then(|()| out.flush())
            }
        };
        written.context("cannot write the output")
    }

    /// The lines of an aligned table, for a caller that draws them itself. None is wider than
    /// `width`, and each row takes one. CSV and JSON have been printed, and give none.
    pub fn into_lines(self, width: usize) -> Result<Vec<String>> {
        let mut lines = Vec::new();
        if let Sink::Aligned(grid, _) = self.sink {
            grid.lines(Some(Window { width, wraps: false }), &mut |line| {
                lines.push(line.to_owned());
                Ok(())
            })?;
        }
        Ok(lines)
    }
}
