//! `--hosts`: one table of several hosts. Each works out its own rows.

use crate::args::{LsArgs, LsFormat, Topic};
use anyhow::{Result, ensure};
use gpu_core::cli::{WholeLines, gather, unprefixed, warn_from};
use gpu_core::remote::{Heard, Hosts, our_call};
use gpu_core::sys::wait::Deadline;
use gpu_core::table::{SentTable, Table};
use std::time::Duration;

/// Under `--watch`, a host that has sent nothing for this long is named in place of its rows.
const SILENCE: Duration = Duration::from_secs(5);

fn call(args: &LsArgs) -> Result<Hosts> {
    ensure!(
        args.table != Topic::Check && args.format != Some(LsFormat::Prometheus),
        "that is for one host; run it there"
    );
    Hosts::call(args.hosts.names(), "gpu-ls", our_call())
}

fn joined(args: &LsArgs, hosts: &Hosts, tables: &[Option<SentTable>]) -> Result<Option<Table>> {
    let answered = hosts.names.iter().zip(tables);
    let answered: Vec<_> =
        answered.filter_map(|(name, it)| Some((&name[..], it.as_ref()?))).collect();
    let (columns, rows) = SentTable::join(&answered);
    (!answered.is_empty()).then(|| Table::new(&args.output, &columns, &rows)).transpose()
}

fn last_table(lines: &[u8]) -> Option<SentTable> {
    serde_json::from_slice(lines.trim_ascii_end().rsplit(|byte| *byte == b'\n').next()?).ok()
}

/// The status is 1 if only some of the hosts have answered.
pub fn list(args: &LsArgs) -> Result<u8> {
    let hosts = call(args)?;
    let mut tables: Vec<Option<SentTable>> = hosts.names.iter().map(|_| None).collect();
    gather(&hosts, |host, heard| match heard {
        Heard::Stdout(lines) => tables[host] = last_table(&lines).or(tables[host].take()),
        Heard::Stderr(lines) => warn_from(&hosts.names[host], &lines),
        _ => {}
    });
    let Some(table) = joined(args, &hosts, &tables)? else { return Ok(2) };
    table.finish()?;
    Ok(tables.iter().any(Option::is_none).into())
}

/// The latest table of each host, over connections that stay open.
pub struct Watched {
    hosts: Hosts,
    tables: Vec<Option<SentTable>>,
    states: Vec<WatchedHost>,
}

#[derive(Clone)]
struct WatchedHost {
    stdout: WholeLines,
    stale_at: Deadline,
    /// The last thing that it or ssh has complained of.
    trouble: String,
    call_again: Deadline,
}

impl Watched {
    pub fn start(args: &LsArgs) -> Result<Self> {
        let hosts = call(args)?;
        let (stdout, stale_at, trouble) =
            (WholeLines::default(), Deadline::after(SILENCE), String::new());
        let states = vec![
            WatchedHost { stdout, stale_at, trouble, call_again: Deadline::Never };
            hosts.names.len()
        ];
        Ok(Self { tables: hosts.names.iter().map(|_| None).collect(), states, hosts })
    }

    /// Takes in what has come, and returns the table with a line for each host that is not in it.
    pub fn latest(&mut self, args: &LsArgs) -> Result<(Option<Table>, Vec<String>)> {
        while let Some((host, heard)) = self.hosts.hear(Deadline::after(Duration::ZERO)) {
            let state = &mut self.states[host];
            match heard {
                Heard::Stdout(bytes) => {
                    if let Some(table) = last_table(&state.stdout.take_in(&bytes)) {
                        (self.tables[host], state.stale_at) =
                            (Some(table), Deadline::after(SILENCE));
                        state.trouble.clear();
                    }
                }
                Heard::Stderr(bytes) => {
                    state.trouble = unprefixed(String::from_utf8_lossy(&bytes).trim()).into()
                }
                Heard::Closed(trouble) => {
                    state.trouble = trouble.unwrap_or(std::mem::take(&mut state.trouble));
                    (state.stale_at, state.call_again) =
                        (Deadline::after(Duration::ZERO), Deadline::after(SILENCE));
                    state.stdout.rest();
                }
                _ => {}
            }
        }
        let mut warnings = Vec::new();
        for (host, state) in self.states.iter_mut().enumerate() {
            if state.call_again.passed() {
                state.call_again = Deadline::Never;
                self.hosts.call_again(host)?;
            }
            if state.stale_at.passed() {
                self.tables[host] = None;
                let why = if state.trouble.is_empty() { "" } else { ": " };
                warnings.push(format!(
                    "{} does not answer{why}{}",
                    self.hosts.names[host], state.trouble
                ));
            }
        }
        Ok((joined(args, &self.hosts, &self.tables)?, warnings))
    }
}
