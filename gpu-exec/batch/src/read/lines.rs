//! From bytes, as they come, to a batch's logical lines.

use anyhow::{Result, anyhow};
use gpu_exec::words::commands;

/// A line becomes a variable of the shell, which Linux limits to twice this.
pub const LONGEST_LINE: usize = 64 << 10;
/// This ends a last line that has no newline, and a continuation that it leaves open.
pub const END: &[u8] = b"\r\n\n";
const BOM: &[u8] = b"\xEF\xBB\xBF";

#[derive(Debug)]
pub struct Line {
    /// A line that is continued has the number of its first part.
    pub number: usize,
    pub text: Result<Vec<u8>>,
    /// Its parts were joined as they look, and not as bash would join them.
    pub is_mended: bool,
}

/// Drops blank lines, joins continuations, and takes LF, CRLF or CR as a line's end.
#[derive(Default)]
pub struct Splitter {
    physical: Vec<u8>,
    /// The parts so far of a line that is continued, and its number.
    logical: Vec<u8>,
    continued: Option<usize>,
    is_mended: bool,
    lines_read: usize,
    after_return: bool,
    /// A line was too long. It may never end, so nothing more is read.
    has_given_up: bool,
}

impl Splitter {
    pub fn feed(&mut self, bytes: &[u8]) -> Vec<Line> {
        let mut lines = Vec::new();
        for &byte in bytes {
            match (byte, std::mem::replace(&mut self.after_return, byte == b'\r')) {
                _ if self.has_given_up => break,
                (b'\n', true) => {}
                (b'\n' | b'\r', _) => lines.extend(self.end_physical()),
                _ if self.logical.len() + self.physical.len() >= LONGEST_LINE => {
                    self.has_given_up = true;
                    let number = self.continued.take().unwrap_or(self.lines_read + 1);
                    let most = LONGEST_LINE >> 10;
                    let text = Err(anyhow!("longer than {most} KiB; put the command in a script"));
                    lines.push(Line { number, text, is_mended: false });
                }
                _ => self.physical.push(byte),
            }
        }
        lines
    }

    fn end_physical(&mut self) -> Option<Line> {
        self.lines_read += 1;
        let physical = std::mem::take(&mut self.physical);
        // Files that were joined with cat have a BOM further down.
        let text = physical.strip_prefix(BOM).unwrap_or(&physical);
        // Blanks after a backslash cannot be seen, and would make two jobs of one.
        let trimmed = text.trim_ascii_end();
        let mut continues = trimmed.iter().rev().take_while(|it| **it == b'\\').count() % 2 == 1;
        // In a list, one of a command's parts can be switched off.
        if continues && self.continued.is_some() && trimmed.trim_ascii_start().starts_with(b"#") {
            self.is_mended = true;
            return None;
        }
        let number = self.continued.take().unwrap_or(self.lines_read);
        self.logical.extend_from_slice(&trimmed[..trimmed.len() - usize::from(continues)]);
        if continues && self.logical.iter().any(|byte| b"#'".contains(byte)) {
            // A backslash means nothing in a comment, or between single quotes.
            match commands(&[&self.logical[..], b" word"].concat()) {
                Some(found) => {
                    continues = found.last().is_some_and(|last| last.span.end > self.logical.len())
                }
                None => self.is_mended |= commands(&[&self.logical[..], b"'"].concat()).is_some(),
            }
        }
        if continues {
            self.is_mended |= trimmed.len() < text.len();
            self.continued = Some(number);
            return None;
        }
        let is_mended = std::mem::take(&mut self.is_mended);
        let text = match std::mem::take(&mut self.logical).trim_ascii() {
            [] => return None,
            text if text.contains(&0) => {
                Err(anyhow!("it holds a NUL byte; save the file as plain text"))
            }
            text => Ok(text.to_vec()),
        };
        Some(Line { number, text, is_mended })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_are_the_same_however_the_bytes_arrive() {
        let file = b"\xEF\xBB\xBF# note \\\r\na \\ \r\n # off \\\r\n  b\r\n\r\n c\\\\\rd \\";
        for size in 1..=file.len() {
            let mut splitter = Splitter::default();
            let mut lines: Vec<Line> =
                file.chunks(size).flat_map(|chunk| splitter.feed(chunk)).collect();
            lines.extend(splitter.feed(END));
            let lines: Vec<_> = lines
                .into_iter()
                .map(|line| (line.number, String::from_utf8(line.text.unwrap()).unwrap()))
                .collect();
            let expected = [(1, "# note"), (2, "a   b"), (6, "c\\\\"), (7, "d")];
            assert_eq!(lines, expected.map(|(number, text)| (number, text.into())));
        }
    }
}
