//! A table on its way from another host, with all that is needed to lay it out here.

use super::cell::Cell;
use super::column::{ColumnList, Shown, Squeeze};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::sync::{Mutex, PoisonError};

/// It goes as one line of JSON.
#[derive(Default, Serialize, Deserialize)]
pub struct SentTable {
    columns: Vec<SentColumn>,
    first: Vec<String>,
    spare: Option<Vec<String>>,
    rows: Vec<Vec<Cell>>,
}

#[derive(Serialize, Deserialize)]
struct SentColumn {
    name: String,
    heading: String,
    squeeze: Squeeze,
    shown: Shown,
}

/// One row of one host's table.
pub struct HostRow<'a> {
    host: &'a str,
    table: &'a SentTable,
    cells: &'a [Cell],
}

impl SentTable {
    pub(super) fn new<Row>(columns: &ColumnList<Row>) -> Self {
        let names = |names: &[&str]| names.iter().map(|name| name.to_string()).collect();
        let sent = columns.all.iter().map(|it| SentColumn {
            name: it.name.into(),
            heading: it.heading.into(),
            squeeze: it.squeeze,
            shown: it.shown,
        });
        let (first, spare) = (names(&columns.first), columns.spare.as_deref().map(names));
        Self { columns: sent.collect(), first, spare, rows: Vec::new() }
    }

    pub(super) fn push(&mut self, cells: impl Iterator<Item = Cell>) {
        self.rows.push(cells.collect());
    }

    /// The tables as one, whose first column has the name by which each host was called.
    pub fn join<'a>(
        tables: &[(&'a str, &'a Self)],
    ) -> (ColumnList<'a, HostRow<'a>>, Vec<HostRow<'a>>) {
        let mut columns = ColumnList::<HostRow>::default();
        columns.add("host", |row| row.host.to_owned()).squeeze(Squeeze::Never);
        let mut rows = Vec::new();
        for (host, table) in tables.iter().copied() {
            rows.extend(table.rows.iter().map(|cells| HostRow { host, table, cells }));
            for sent in &table.columns {
                let name = lasting(&sent.name);
                if let Some(known) = columns.all.iter_mut().find(|it| it.name == name) {
                    // One host's bookings are reason enough to show their column.
                    known.shown = known.shown.min(sent.shown);
                    continue;
                }
                let column = columns.add(name, move |row| row.cell(name));
                (column.heading, column.squeeze, column.shown) =
                    (lasting(&sent.heading), sent.squeeze, sent.shown);
            }
            let all = |names: &[String]| names.iter().map(|name| lasting(name)).collect::<Vec<_>>();
            columns.first = [vec!["host"], all(&table.first)].concat();
            columns.spare = table.spare.as_deref().map(all);
        }
        (columns, rows)
    }
}

impl HostRow<'_> {
    fn cell(&self, name: &str) -> Option<Cell> {
        let position = self.table.columns.iter().position(|column| column.name == name)?;
        self.cells.get(position).cloned()
    }
}

/// Columns have names that last. Each is kept once, however long `--watch` goes on.
fn lasting(name: &str) -> &'static str {
    static NAMES: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());
    let mut names = NAMES.lock().unwrap_or_else(PoisonError::into_inner);
    let name = crate::sys::text::printable(name);
    let kept = names.get(&*name).copied().unwrap_or_else(|| name.into_owned().leak());
    names.insert(kept);
    kept
}
