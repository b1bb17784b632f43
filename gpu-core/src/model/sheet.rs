//! CSV as scripts and spreadsheets write it: with comments, blank rows, and semicolons or tabs.

use super::text::{decode, with_unix_newlines};
use anyhow::Result;

pub struct SheetRow {
    /// Where it begins, counted from 1.
    pub line: usize,
    pub cells: Vec<String>,
}

impl SheetRow {
    /// The cells as names of columns: in lower case, with `_` between words, and up to the last
    /// that is not blank.
    pub fn as_header(&self) -> Vec<String> {
        let mut names = Vec::new();
        for cell in &self.cells[..self.length()] {
            let words = cell.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
            names.push(words.collect::<Vec<_>>().join("_").to_lowercase());
        }
        names
    }

    /// How many cells there are, up to the last that is not blank.
    pub fn length(&self) -> usize {
        self.cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1)
    }
}

/// Returns the rows that have anything in them.
pub fn read_sheet(bytes: &[u8]) -> Result<Vec<SheetRow>> {
    let text = with_unix_newlines(&decode(bytes));
    // Skipped lines are blanked and not dropped, so that messages give the right line numbers.
    let mut lines: Vec<&str> = text.lines().collect();
    for line in &mut lines {
        if line.trim().is_empty() || line.trim_start().starts_with('#') {
            *line = "";
        }
    }
    let content = lines.join("\n");
    let delimiter = content.bytes().find(|byte| b",;\t".contains(byte)).unwrap_or(b',');
    let mut format = csv::ReaderBuilder::new();
    format.has_headers(false).flexible(true).delimiter(delimiter);
    let mut rows = Vec::new();
    for record in format.from_reader(content.as_bytes()).records() {
        let record = record?;
        // The reader's position is where the last record ended, before any blank lines.
        let start = record.position().map_or(0, |it| it.line() as usize).saturating_sub(1);
        let line = start + 1 + lines.iter().skip(start).take_while(|it| it.is_empty()).count();
        // The reader takes quotes for text when a space comes before them.
        let cells = record.iter().map(|cell| cell.trim().trim_matches('"').trim().to_owned());
        rows.push(SheetRow { line, cells: cells.collect() });
    }
    rows.retain(|row| row.length() > 0);
    Ok(rows)
}
