//! What a table is made of. All that there is to say of a column is said where it is added:
//!
//! ```text
//! columns.add("peak_mem_mib", |job| job.peak).heading("peak");
//! ```
//!
//! Scripts may count on the order in a pipe, so a new column goes last.

use super::cell::Cell;
use crate::sys::text::join;
use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

/// What happens at a glance to a text that is wider than its column.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Squeeze {
    /// A part of the value would be useless or misleading, so the column is never narrowed.
    Never,
    /// Below this width, the text becomes hard to read.
    CutEnd(usize),
    CutMiddle,
    /// It goes on in the lines below. If the column is left out, all of it goes there.
    Wrap,
    /// A bar is drawn at half its width.
    Halve,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum Shown {
    Always,
    InAPipe,
    AtAGlance,
}

pub struct Column<'a, Row> {
    pub(super) name: &'static str,
    pub(super) heading: &'static str,
    pub(super) cell: Box<dyn Fn(&Row) -> Cell + 'a>,
    pub(super) squeeze: Squeeze,
    pub(super) shown: Shown,
}

impl<Row> Column<'_, Row> {
    /// What to call it at a glance, in place of its name without the unit.
    pub fn heading(&mut self, heading: &'static str) -> &mut Self {
        self.heading = heading;
        self
    }

    pub fn squeeze(&mut self, squeeze: Squeeze) {
        self.squeeze = squeeze;
    }

    /// Leaves it out at a glance, to keep lines short.
    pub fn wide(&mut self) {
        self.shown = Shown::InAPipe;
    }

    pub fn wide_unless(&mut self, matters: bool) {
        self.shown = if matters { Shown::Always } else { Shown::InAPipe };
    }

    /// Shows it only at a glance.
    pub fn picture(&mut self) {
        self.shown = Shown::AtAGlance;
    }
}

pub struct ColumnList<'a, Row> {
    pub(super) all: Vec<Column<'a, Row>>,
    /// At a glance these come before the others, since the end is seldom where people look.
    pub first: Vec<&'static str>,
    /// With this, a narrow window may leave out any column without values, and then these in
    /// this order.
    pub spare: Option<Vec<&'static str>>,
}

impl<Row> Default for ColumnList<'_, Row> {
    fn default() -> Self {
        Self { all: Vec::new(), first: Vec::new(), spare: None }
    }
}

impl<'a, Row> ColumnList<'a, Row> {
    /// `value` is called only if the column is printed. A name ends with the unit of its numbers.
    pub fn add<T: Into<Cell>>(
        &mut self,
        name: &'static str,
        value: impl Fn(&Row) -> T + 'a,
    ) -> &mut Column<'a, Row> {
        let heading = ["_mib", "_pct", "_s"].iter().find_map(|unit| name.strip_suffix(unit));
        self.all.push(Column {
            name,
            heading: heading.unwrap_or(name),
            cell: Box::new(move |row| value(row).into()),
            squeeze: Squeeze::CutEnd(10),
            shown: Shown::Always,
        });
        self.all.last_mut().expect("one has just been added")
    }

    /// Returns the positions of the columns to print.
    pub(super) fn pick(&self, wanted: &[String], is_at_a_glance: bool) -> Result<Vec<usize>> {
        let hidden = if is_at_a_glance { Shown::InAPipe } else { Shown::AtAGlance };
        let usual = (0..self.all.len()).filter(|position| self.all[*position].shown != hidden);
        if wanted.is_empty() || matches!(wanted, [all] if all.eq_ignore_ascii_case("all")) {
            return Ok(usual.collect());
        }
        let names = join(usual.map(|position| self.all[position].name), ", ");
        let mut picked = Vec::new();
        for name in wanted {
            let found = self.all.iter().position(|it| it.name.eq_ignore_ascii_case(name.trim()));
            picked.push(found.with_context(|| format!("no column `{name}`; choose from {names}"))?);
        }
        Ok(picked)
    }
}
