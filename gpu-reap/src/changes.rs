//! A watcher's stdout: a row for each change, written without ever making a pass wait.
//!
//! When the output fails or stalls for long, rows are lost. Everything that still stands is then
//! printed again as soon as that is possible.

use crate::judge::Treatment;
use crate::notify::{Notifiers, Outbox};
use crate::report::{self, ReportRow, Subject};
use anyhow::{Result, bail};
use gpu_core::cli;
use gpu_core::sys::wait::Deadline;
use gpu_core::table::{OutputArgs, Table};
use std::collections::BTreeMap;
use std::sync::mpsc::{Receiver, channel};

const MOST_ROWS_WAITING: usize = 4096;

pub struct Changes {
    stdout: Outbox<Vec<ReportRow>>,
    /// The result of each write.
    written: Receiver<Result<()>>,
    shown: BTreeMap<Subject, Treatment>,
    losing_rows: bool,
}

impl Changes {
    pub fn start(output: &OutputArgs) -> Result<Self> {
        let (mut output, (report_back, written)) = (output.clone(), channel());
        let write = move |rows: Vec<ReportRow>| {
            let result = report::table(&output, &rows).and_then(Table::finish);
            output.no_header |= result.is_ok();
            let _ = report_back.send(result);
        };
        let stdout = Outbox::start(MOST_ROWS_WAITING, write)?;
        Ok(Self { stdout, written, shown: BTreeMap::new(), losing_rows: false })
    }

    /// Prints the rows that differ from the last pass's. Fails only if the reader has gone for good.
    pub fn print(&mut self, mut rows: Vec<ReportRow>, notifiers: &Notifiers) -> Result<()> {
        while let Ok(result) = self.written.try_recv() {
            match result {
                Ok(()) if self.losing_rows => {
                    self.losing_rows = false;
                    notifiers.warn("writing the output again");
                }
                Ok(()) => {}
                Err(error) if cli::is_broken_pipe(&error) => bail!("{error:#}"),
                Err(error) => self.lose_rows(&format!("{error:#}"), notifiers),
            }
        }
        let standing = rows.iter().map(|row| (row.subject.clone(), row.treatment)).collect();
        rows.retain(|row| self.shown.get(&row.subject) != Some(&row.treatment));
        self.shown = standing;
        let count = rows.len();
        if count > 0 && !self.stdout.push(rows, count) {
            self.lose_rows("nothing is reading the output", notifiers);
        }
        Ok(())
    }

    pub fn drain(&self, deadline: Deadline) {
        self.stdout.drain(deadline);
    }

    fn lose_rows(&mut self, why: &str, notifiers: &Notifiers) {
        self.shown.clear();
        if !self.losing_rows {
            self.losing_rows = true;
            notifiers.warn(format_args!("{why}; still watching, but rows are being lost"));
        }
    }
}
