//! `exec:CMD`: a site's own command, which prints CSV rows of `user,count`.

use super::answers::{Allotment, Grantee, SourceAnswers};
use anyhow::{Context, Result, bail, ensure};
use gpu_core::model::{SheetRow, read_sheet};
use gpu_core::sys::{command, user};
use std::time::Duration;

pub const NAME: &str = "the exec source";
const USER: &str = "user";
const COUNT: &str = "count";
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

/// Reads rows of a user and a count. Below a header, those may stand anywhere among other columns.
/// `None` means that there is not even a header.
pub fn parse_rows(bytes: &[u8]) -> Result<Option<Vec<(String, usize)>>> {
    let sheet = read_sheet(bytes)?;
    let mut header = vec![USER.to_owned(), COUNT.to_owned()];
    let mut rows = Vec::new();
    for row in &sheet {
        let (line, names) = (row.line, row.as_header());
        match [USER, COUNT].map(|name| names.iter().filter(|it| *it == name).count()) {
            [1, 1] => header = names,
            [0, _] | [_, 0] => rows.push(parse_row(row, &header).with_context(|| {
                format!("line {line} is not understood; print rows of {}", header.join(","))
            })?),
            _ => bail!("line {line} has two columns of one name; leave one out"),
        }
    }
    Ok((!sheet.is_empty()).then_some(rows))
}

fn parse_row(row: &SheetRow, header: &[String]) -> Option<(String, usize)> {
    // A stray comma would shift the cells.
    if row.length() > header.len() {
        return None;
    }
    let cell = |name: &str| row.cells.get(header.iter().position(|column| column == name)?);
    let count = cell(COUNT)?;
    let count: u16 = count.strip_suffix(".0").unwrap_or(count).parse().ok()?;
    Some((cell(USER)?.clone(), count.into()))
}
