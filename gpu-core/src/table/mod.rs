//! Rows as an aligned table, CSV or JSON. Whatever users wrote stays text in each.
//!
//! An aligned table has three forms. In a pipe it has every column, with exact values. A terminal
//! gets it "at a glance": values as people read them, and text cut to fit the window. A column's
//! name says how, so `mem_mib` is a size in every table; see `glance`. Columns that were asked for
//! with `-o` are exact and whole on a terminal too, and if they do not fit side by side then each
//! row becomes a block of lines.

mod cell;
mod fit;
mod glance;
mod grid;
mod json;
mod text;

use crate::sys::terminal;
use anyhow::{Context, Result};
pub use cell::Cell;
use cell::{DECIMALS, JsonCell};
pub use console::Color;
use grid::{Grid, Window};
pub use json::printable_json;
use serde::Serializer;
use std::io::{self, BufWriter, IsTerminal, StdoutLock, Write};
use std::sync::OnceLock;
pub use text::cut;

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
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shown {
    Always,
    /// The column is left out on a terminal, to keep lines short.
    Wide,
    /// The column is shown only on a terminal.
    Picture,
}

pub type Column = (&'static str, Shown);

static COLOUR: OnceLock<bool> = OnceLock::new();

/// Turns colour on or off for all aligned tables, wherever they go. Call it before making one.
pub fn force_colour(colour: bool) {
    let _ = COLOUR.set(colour);
}

pub fn has_colour() -> bool {
    *COLOUR.get_or_init(|| {
        let unwanted = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
        !unwanted && terminal::can_draw()
    })
}

enum Sink {
    Aligned(Grid),
    Csv(Box<csv::Writer<StdoutLock<'static>>>),
    Json { out: BufWriter<StdoutLock<'static>>, rows: usize },
}

/// CSV and JSON go out as the rows come. An aligned table waits for its widest cell.
pub struct Table {
    /// Each printed column's position in a row, and its name.
    picked: Vec<(usize, &'static str)>,
    sink: Sink,
    is_at_a_glance: bool,
}

impl Table {
    pub fn new(args: &OutputArgs, columns: &[Column]) -> Result<Self> {
        let terminal = !args.csv && !args.json && io::stdout().is_terminal();
        let picked = pick(&args.columns, columns, terminal)?;
        let is_at_a_glance = terminal && args.columns.is_empty();
        let sink = if args.csv {
            let mut writer = csv::Writer::from_writer(io::stdout().lock());
            if !args.no_header {
                writer.write_record(picked.iter().map(|(_, name)| name))?;
            }
            Sink::Csv(Box::new(writer))
        } else if args.json {
            Sink::Json { out: BufWriter::new(io::stdout().lock()), rows: 0 }
        } else {
            let names = picked.iter().map(|(_, name)| *name);
            Sink::Aligned(Grid::new(names, !args.no_header, is_at_a_glance, has_colour()))
        };
        Ok(Self { picked, sink, is_at_a_glance })
    }

    /// At a glance, lets a narrow window leave out any column without values, and then these
    /// columns in this order.
    pub fn may_leave_out(&mut self, columns: &[&'static str]) {
        if let Sink::Aligned(grid) = &mut self.sink {
            grid.spare = Some(columns.into());
        }
    }

    /// At a glance, shows these columns before the others. A pipe gets new columns at the end,
    /// which is seldom where people look for them.
    pub fn put_first(&mut self, columns: &[&'static str]) {
        if let Sink::Aligned(grid) = &mut self.sink {
            grid.first = columns.into();
        }
    }

    /// Lets the caller skip the work for a column that will not be printed.
    pub fn shows(&self, column: &str) -> bool {
        self.picked.iter().any(|(_, name)| *name == column)
    }

    /// Whether this is the short form that a terminal gets when no columns are asked for.
    pub fn is_at_a_glance(&self) -> bool {
        self.is_at_a_glance
    }

    /// Takes a cell for each of the columns that the table was made with.
    pub fn row(&mut self, cells: &[Cell]) -> Result<()> {
        self.write_row(cells).context("cannot write the output")
    }

    fn write_row(&mut self, cells: &[Cell]) -> io::Result<()> {
        let picked = || self.picked.iter().map(|(position, name)| (*name, &cells[*position]));
        match &mut self.sink {
            Sink::Aligned(grid) => {
                grid.push(picked().map(|(_, cell)| cell));
                Ok(())
            }
            Sink::Csv(writer) => {
                writer.write_record(picked().map(|(_, cell)| cell.csv())).map_err(|error| {
                    match error.into_kind() {
                        csv::ErrorKind::Io(error) => error,
                        other => io::Error::other(format!("{other:?}")),
                    }
                })
            }
            Sink::Json { out, rows } => {
                // Each row has a line of its own, so that grep and head work on the array.
                out.write_all(if *rows == 0 { b"[\n" } else { b",\n" })?;
                *rows += 1;
                let fields = picked().map(|(name, cell)| (name, JsonCell(cell)));
                Ok(json::serializer(out, DECIMALS).collect_map(fields)?)
            }
        }
    }

    pub fn finish(self) -> Result<()> {
        let written = match self.sink {
            Sink::Csv(mut writer) => writer.flush(),
            Sink::Json { mut out, rows } => {
                out.write_all(if rows == 0 { b"[]\n" } else { b"\n]\n" }).and_then(|()| out.flush())
            }
            Sink::Aligned(grid) => {
                let window =
                    terminal::size().map(|size| Window { width: size.columns, wraps: true });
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
        if let Sink::Aligned(grid) = self.sink {
            grid.lines(Some(Window { width, wraps: false }), &mut |line| {
                lines.push(line.to_owned());
                Ok(())
            })?;
        }
        Ok(lines)
    }
}

fn pick(
    wanted: &[String],
    columns: &[Column],
    terminal: bool,
) -> Result<Vec<(usize, &'static str)>> {
    let shown_but = |hidden| {
        columns
            .iter()
            .enumerate()
            .filter(move |(_, (_, shown))| *shown != hidden)
            .map(|(position, (name, _))| (position, *name))
    };
    match wanted {
        [] if terminal => return Ok(shown_but(Shown::Wide).collect()),
        [] => return Ok(shown_but(Shown::Picture).collect()),
        [all] if all.eq_ignore_ascii_case("all") => return Ok(shown_but(Shown::Picture).collect()),
        _ => {}
    }
    let find = |wanted: &String| {
        let position =
            columns.iter().position(|(name, _)| name.eq_ignore_ascii_case(wanted.trim()));
        let names =
            || crate::sys::text::join(shown_but(Shown::Picture).map(|(_, name)| name), ", ");
        position
            .map(|position| (position, columns[position].0))
            .with_context(|| format!("no column `{wanted}`; choose from {}", names()))
    };
    wanted.iter().map(find).collect()
}
