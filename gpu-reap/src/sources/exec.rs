//! `exec:CMD`: a site's own command, which prints CSV rows of `user,count`.

use super::answers::{Allotment, Grantee, SourceAnswers};
use anyhow::{Context, Result, bail, ensure};
use gpu_core::sys::{command, text, user};
use std::time::Duration;

pub const NAME: &str = "the exec source";
const LARGEST_ANSWER: usize = 1 << 20;

pub fn ask(line: &str, limit: Duration, answers: &mut SourceAnswers) -> Result<()> {
    let finished = command::run(&mut command::shell(line), &[], limit, LARGEST_ANSWER)?;
    ensure!(finished.status.success(), "failed: {}", finished.complaint());
    let rows = parse_rows(&finished.stdout)?;
    // A pipeline whose first command fails still exits 0, and prints no rows.
    if rows.as_ref().is_none_or(Vec::is_empty) && !finished.stderr.trim_ascii().is_empty() {
        bail!("printed no rows, and complained: {}", finished.complaint());
    }
    // A file is empty while it is being rewritten, and must not then cost everybody's jobs.
    let rows = rows.context("printed nothing; if nobody has a GPU, print the header user,count")?;
    let mut allotments = Vec::new();
    for (name, devices) in rows {
        // A name that means nobody may be a misspelling of somebody whom we would then kill.
        let owner = user::parse(&name)
            .or_else(|error| user::parse(&name.to_lowercase()).map_err(|_| error))?;
        allotments.push(Allotment { name: NAME.into(), to: Grantee::User(owner), devices });
    }
    answers.allotments.extend(allotments);
    Ok(())
}

/// Reads rows of a user and a count. It allows a header, comments, blank rows, and a spreadsheet's
/// semicolons or tabs. `None` means that there is not even a header.
pub fn parse_rows(bytes: &[u8]) -> Result<Option<Vec<(String, usize)>>> {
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
    let mut table = None;
    for record in format.from_reader(content.as_bytes()).records() {
        let record = record?;
        let mut fields: Vec<&str> = record.iter().collect();
        while fields.pop_if(|field| field.is_empty()).is_some() {}
        if fields.is_empty() {
            continue;
        }
        let rows: &mut Vec<_> = table.get_or_insert_default();
        if !fields.iter().map(|field| field.to_ascii_lowercase()).eq(["user", "count"]) {
            let line = record.position().map_or(0, csv::Position::line);
            rows.push(parse_row(&fields).with_context(|| {
                format!("line {line} is not understood; print rows of user,count")
            })?);
        }
    }
    Ok(table)
}

fn parse_row(fields: &[&str]) -> Option<(String, usize)> {
    let [user, count] = *fields else { return None };
    let count: u16 = count.strip_suffix(".0").unwrap_or(count).parse().ok()?;
    Some((user.into(), count.into()))
}
