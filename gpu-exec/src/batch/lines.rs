//! From bytes, as they come, to a batch's logical lines.

use anyhow::{Result, anyhow};

/// A line and its set-up become one argument of the shell, which Linux limits to twice this.
pub const LONGEST_LINE: usize = 64 << 10;
const BOM: &[u8] = b"\xEF\xBB\xBF";

#[derive(Debug)]
pub struct Line {
    /// A line that is continued has the number of its first part.
    pub number: usize,
    pub text: Result<Vec<u8>>,
}

/// Drops comments and blank lines, joins continuations, and takes LF, CRLF or CR as a line's end.
#[derive(Default)]
pub struct Splitter {
    physical: Vec<u8>,
    continued: Option<(usize, Vec<u8>)>,
    lines_read: usize,
    after_return: bool,
    overflowed: bool,
}

impl Splitter {
    pub fn feed(&mut self, bytes: &[u8]) -> Vec<Line> {
        let mut lines = Vec::new();
        for &byte in bytes {
            match (byte, std::mem::replace(&mut self.after_return, byte == b'\r')) {
                (b'\n', true) => {}
                (b'\n' | b'\r', _) => lines.extend(self.end_physical()),
                _ if self.physical.len() > LONGEST_LINE => self.overflowed = true,
                _ => self.physical.push(byte),
            }
        }
        lines
    }

    pub fn finish(&mut self) -> Vec<Line> {
        // The second call closes a continuation that the last line left open.
        [self.end_physical(), self.end_physical()].into_iter().flatten().collect()
    }

    fn end_physical(&mut self) -> Option<Line> {
        self.lines_read += 1;
        let physical = std::mem::take(&mut self.physical);
        // Files that were joined with cat have a BOM further down.
        let text = physical.strip_prefix(BOM).unwrap_or(&physical);
        // Blanks after a backslash cannot be seen, and would make two jobs of one.
        let trimmed = text.trim_ascii_end();
        let continues = trimmed.iter().rev().take_while(|byte| **byte == b'\\').count() % 2 == 1;
        let is_comment = trimmed.trim_ascii_start().starts_with(b"#");
        if is_comment && (continues || self.continued.is_none()) {
            self.overflowed &= self.continued.is_some();
            return None;
        }
        let (number, mut logical) = self.continued.take().unwrap_or((self.lines_read, Vec::new()));
        if !is_comment {
            logical.extend_from_slice(&trimmed[..trimmed.len() - usize::from(continues)]);
        }
        self.overflowed |= logical.len() > LONGEST_LINE;
        logical.truncate(LONGEST_LINE);
        if continues {
            self.continued = Some((number, logical));
            return None;
        }
        let text = match logical.trim_ascii() {
            _ if std::mem::take(&mut self.overflowed) => {
                Err(anyhow!("longer than {} KiB; put the command in a script", LONGEST_LINE >> 10))
            }
            [] => return None,
            text if text.contains(&0) => {
                Err(anyhow!("it holds a NUL byte; save the file as plain text"))
            }
            text => Ok(text.to_vec()),
        };
        Some(Line { number, text })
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
            lines.extend(splitter.finish());
            let lines: Vec<_> = lines
                .into_iter()
                .map(|line| (line.number, String::from_utf8(line.text.unwrap()).unwrap()))
                .collect();
            assert_eq!(lines, [(2, "a   b".into()), (6, "c\\\\".into()), (7, "d".into())]);
        }
    }
}
