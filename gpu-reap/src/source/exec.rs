//! `exec:CMD`: a site's own command, which prints CSV rows of `user,count`.

use super::{Allotment, Grantee};
use anyhow::{Context, Result, ensure};
use gpu_core::sys::{command, text, user};
use std::time::Duration;

const LARGEST_ANSWER: usize = 1 << 20;

#[derive(Default)]
pub struct Table {
    has_header: bool,
    rows: Vec<(String, usize)>,
}

pub fn ask(line: &str, limit: Duration) -> Result<Vec<Allotment>> {
    let ask = || {
        let finished = command::run(&mut command::shell(line), &[], limit, LARGEST_ANSWER)?;
        ensure!(finished.status.success(), "failed: {}", finished.complaint());
        let Table { has_header, rows } = parse_rows(&finished.stdout)?;
        if rows.is_empty() {
            // A pipeline whose first command fails still exits 0, and prints no rows.
            ensure!(
                finished.stderr.trim_ascii().is_empty(),
                "printed no rows, and complained: {}",
                finished.complaint()
            );
            // A file is empty while it is being rewritten, and must not then cost everybody's jobs.
            ensure!(
                has_header,
                "printed nothing; if nobody has a GPU, print the header user,count"
            );
        }
        let allot = |(name, devices): (String, usize)| {
            // A name that means nobody may be a misspelling of somebody whom we would then kill.
            let owner = user::parse(&name)
                .or_else(|error| user::parse(&name.to_lowercase()).map_err(|_| error))?;
            Ok(Allotment { name: "the exec source".into(), to: Grantee::User(owner), devices })
        };
        rows.into_iter().map(allot).collect::<Result<_>>()
    };
    ask().context("the exec source")
}

/// Reads rows of a user and a count. It allows a header, comments, blank rows, and a spreadsheet's
/// semicolons or tabs.
pub fn parse_rows(bytes: &[u8]) -> Result<Table> {
    // The CSV reader ends a comment only at a newline, and would take every row for a part of it.
    let content = text::with_unix_newlines(&text::decode(bytes));
    let rows =
        content.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
    let delimiter = rows.flat_map(str::bytes).find(|byte| b",;\t".contains(byte)).unwrap_or(b',');
    let mut format = csv::ReaderBuilder::new();
    format
        .has_headers(false)
        .flexible(true)
        .trim(csv::Trim::All)
        .comment(Some(b'#'))
        .delimiter(delimiter);
    let mut table = Table::default();
    for record in format.from_reader(content.as_bytes()).records() {
        let record = record?;
        let mut fields: Vec<&str> = record.iter().collect();
        while fields.pop_if(|field| field.is_empty()).is_some() {}
        let row = match fields[..] {
            [] => continue,
            [user, count]
                if user.eq_ignore_ascii_case("user") && count.eq_ignore_ascii_case("count") =>
            {
                table.has_header = true;
                continue;
            }
            [user, count] => count
                .strip_suffix(".0")
                .unwrap_or(count)
                .parse::<u16>()
                .ok()
                .map(|count| (user.into(), count.into())),
            _ => None,
        };
        let line = record.position().map_or(0, csv::Position::line);
        table.rows.push(
            row.with_context(|| {
                format!("line {line} is not understood; print rows of user,count")
            })?,
        );
    }
    Ok(table)
}
