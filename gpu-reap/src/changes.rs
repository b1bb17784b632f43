//! A watcher's stdout: a row for each change, written without ever making a pass wait.
//!
//! When the output fails or stalls for long, rows are lost. Everything that still stands is then
//! printed again as soon as that is possible.

use crate::outbox::Outbox;
use crate::outlets::Outlets;
use crate::report::{self, Action, Cells, Key, Row};
use anyhow::{Result, bail};
use gpu_core::sys::wait::Deadline;
use gpu_core::table::OutputArgs;
use std::collections::BTreeMap;
use std::io;
use std::sync::mpsc::{Receiver, channel};

const MOST_ROWS_WAITING: usize = 4096;

pub struct Changes {
    stdout: Outbox<Vec<Cells>>,
    /// The result of each write.
    written: Receiver<Result<()>>,
    shown: BTreeMap<Key, Action>,
    losing_rows: bool,
}

impl Changes {
    pub fn start(output: &OutputArgs) -> Result<Self> {
        let (mut output, (report_back, written)) = (output.clone(), channel());
        let write = move |rows: Vec<Cells>| {
            let result = report::print(&output, rows);
            output.no_header |= result.is_ok();
            let _ = report_back.send(result);
        };
        let stdout = Outbox::start(MOST_ROWS_WAITING, write)?;
        Ok(Self { stdout, written, shown: BTreeMap::new(), losing_rows: false })
    }

    /// Prints the rows that differ from the last pass's. Fails only if the reader has gone for good.
    pub fn print(&mut self, rows: &[Row], outlets: &Outlets) -> Result<()> {
        while let Ok(result) = self.written.try_recv() {
            match result {
                Ok(()) if self.losing_rows => {
                    self.losing_rows = false;
                    outlets.warn("writing the output again");
                }
                Ok(()) => {}
                Err(error) if is_broken_pipe(&error) => bail!("{error:#}"),
                Err(error) => self.lose_rows(&format!("{error:#}"), outlets),
            }
        }
        let changed = rows.iter().filter(|row| self.shown.get(&row.key()) != Some(&row.action));
        let cells = report::cells(changed);
        let count = cells.len();
        self.shown = rows.iter().map(|row| (row.key(), row.action)).collect();
        if count > 0 && !self.stdout.push(cells, count) {
            self.lose_rows("nothing is reading the output", outlets);
        }
        Ok(())
    }

    pub fn drain(&self, deadline: Deadline) {
        self.stdout.drain(deadline);
    }

    fn lose_rows(&mut self, why: &str, outlets: &Outlets) {
        self.shown.clear();
        if !self.losing_rows {
            self.losing_rows = true;
            outlets.warn(format_args!("{why}; still watching, but rows are being lost"));
        }
    }
}

fn is_broken_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}
