//! Rows as an aligned table, CSV or JSON. Whatever users wrote stays text in each.

use super::json;
pub use super::json::printable_json;
use crate::sys::text::printable;
use anyhow::{Context, Result};
pub use console::Color;
use console::{Style, measure_text_width};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::{Serialize, Serializer};
use std::io::{self, BufWriter, IsTerminal, StdoutLock, Write};

const DECIMALS: usize = 3;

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

#[derive(Clone, Debug)]
pub enum Cell {
    Unknown,
    Text(String),
    Tinted(&'static str, Color),
    Count(u64),
    Decimal(f64),
    Flag(bool),
    Time(Timestamp),
    /// A bar of two parts, each from 0 to 1: what is in use, and what is in use or claimed.
    Bar(f64, f64),
}

impl Cell {
    pub fn text(text: impl ToString) -> Self {
        let text = text.to_string();
        if text.is_empty() { Self::Unknown } else { Self::Text(text) }
    }

    pub fn maybe<T>(value: Option<T>, cell: impl FnOnce(T) -> Self) -> Self {
        value.map_or(Self::Unknown, cell)
    }

    fn plain(&self) -> String {
        match self {
            Self::Unknown | Self::Bar(..) => String::new(),
            Self::Text(text) => printable(text).into_owned(),
            Self::Tinted(text, _) => (*text).into(),
            Self::Count(count) => count.to_string(),
            Self::Decimal(number) => format!("{number:.DECIMALS$}"),
            Self::Flag(flag) => flag.to_string(),
            Self::Time(time) => format!("{time:.0}"),
        }
    }

    fn csv(&self) -> String {
        match self {
            // Without the apostrophe, a spreadsheet would run such text as a formula.
            Self::Text(text) if text.trim_start().starts_with(['=', '+', '-', '@']) => {
                format!("'{}", self.plain())
            }
            _ => self.plain(),
        }
    }

    fn aligned(&self, zone: &TimeZone, colour: bool) -> String {
        const BAR: f64 = 16.0;
        let paint = |text: &str, tint| {
            Style::new().fg(tint).force_styling(colour).apply_to(text).to_string()
        };
        match self {
            Self::Unknown => "-".into(),
            Self::Tinted(text, tint) => paint(text, *tint),
            Self::Time(time) => format!("{:.0}", time.display_with_offset(zone.to_offset(*time))),
            Self::Bar(used, spoken_for) => {
                let [used, spoken_for] = [*used, used.max(*spoken_for)]
                    .map(|part| (part.clamp(0.0, 1.0) * BAR).round() as usize);
                paint(&("█".repeat(used) + &"▒".repeat(spoken_for - used)), Color::Cyan)
                    + &"·".repeat(BAR as usize - spoken_for)
            }
            _ => self.plain(),
        }
    }
}

/// A cell as JSON. It is a type of its own so that `Cell` exports no format.
struct JsonCell<'a>(&'a Cell);

impl Serialize for JsonCell<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Cell::Unknown | Cell::Bar(..) => out.serialize_none(),
            Cell::Text(text) => out.serialize_str(text),
            Cell::Tinted(text, _) => out.serialize_str(text),
            Cell::Count(count) => out.serialize_u64(*count),
            Cell::Decimal(number) => out.serialize_f64(*number),
            Cell::Flag(flag) => out.serialize_bool(*flag),
            Cell::Time(time) => out.collect_str(&format_args!("{time:.0}")),
        }
    }
}

enum Sink {
    Aligned { grid: Grid, zone: TimeZone, colour: bool },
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
        let sink = if args.csv {
            let mut writer = csv::Writer::from_writer(io::stdout().lock());
            if !args.no_header {
                writer.write_record(picked.iter().map(|(_, name)| name))?;
            }
            Sink::Csv(Box::new(writer))
        } else if args.json {
            Sink::Json { out: BufWriter::new(io::stdout().lock()), rows: 0 }
        } else {
            let unwanted = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
            let colour =
                terminal && !unwanted && std::env::var_os("TERM").is_none_or(|term| term != "dumb");
            let mut grid = Grid::new(picked.len());
            let bold = Style::new().bold().force_styling(colour);
            if !args.no_header {
                for (column, (_, name)) in picked.iter().enumerate() {
                    grid.push(column, &bold.apply_to(name.to_uppercase()).to_string());
                }
            }
            Sink::Aligned { grid, zone: TimeZone::system(), colour }
        };
        Ok(Self { picked, sink, is_at_a_glance: terminal && args.columns.is_empty() })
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
            Sink::Aligned { grid, zone, colour } => {
                for (column, (_, cell)) in picked().enumerate() {
                    grid.numeric[column] |= matches!(cell, Cell::Count(_) | Cell::Decimal(_));
                    grid.push(column, &cell.aligned(zone, *colour));
                }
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
            Sink::Aligned { grid, .. } => grid.print(),
        };
        written.context("cannot write the output")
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

struct Grid {
    /// All cells are in one string, each on a line. With a string for each, a year of history
    /// would take several times as much memory.
    cells: String,
    widths: Vec<usize>,
    numeric: Vec<bool>,
}

impl Grid {
    fn new(columns: usize) -> Self {
        Self { cells: String::new(), widths: vec![0; columns], numeric: vec![false; columns] }
    }

    fn push(&mut self, column: usize, cell: &str) {
        self.widths[column] = self.widths[column].max(width(cell));
        self.cells.extend([cell, "\n"]);
    }

    fn print(&self) -> io::Result<()> {
        let (mut out, mut line) = (BufWriter::new(io::stdout().lock()), String::new());
        let columns = (0..self.widths.len()).cycle();
        for (cell, column) in self.cells.split_terminator('\n').zip(columns) {
            let padding = self.widths[column] - width(cell);
            let before = if self.numeric[column] { padding } else { 0 };
            line.extend(std::iter::repeat_n(' ', before));
            line.push_str(cell);
            line.extend(std::iter::repeat_n(' ', padding - before + 2));
            if column + 1 == self.widths.len() {
                writeln!(out, "{}", line.trim_end())?;
                line.clear();
            }
        }
        out.flush()
    }
}

fn width(cell: &str) -> usize {
    if cell.is_ascii() && !cell.contains('\x1b') { cell.len() } else { measure_text_width(cell) }
}
