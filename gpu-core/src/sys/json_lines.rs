//! Reading JSON Lines that anybody may have written, and that may still be growing.

use std::io::{self, BufRead, BufReader, Read, Seek};

pub(crate) struct JsonLines<R> {
    reader: BufReader<R>,
    longest: u64,
    line: Vec<u8>,
    /// The current line's number, counted from 1.
    pub number: u64,
    /// The current line lies between these offsets.
    pub start: u64,
    pub end: u64,
}

impl<R: Read> JsonLines<R> {
    /// A line is cut at `longest` bytes, so that no file can take all of the memory.
    pub(crate) fn new(file: R, longest: u64) -> Self {
        let reader = BufReader::new(file);
        Self { reader, longest, line: Vec::new(), number: 0, start: 0, end: 0 }
    }

    /// Goes on to the next line that is not blank, and says whether there is one.
    pub(crate) fn advance(&mut self) -> io::Result<bool> {
        loop {
            self.line.clear();
            let mut limited = self.reader.by_ref().take(self.longest);
            let mut length = limited.read_until(b'\n', &mut self.line)?;
            if length as u64 == self.longest && !self.line.ends_with(b"\n") {
                length += self.reader.skip_until(b'\n')?;
            }
            self.number += 1;
            self.start = self.end;
            self.end += length as u64;
            if length == 0 || !self.line.trim_ascii().is_empty() {
                return Ok(length > 0);
            }
        }
    }

    /// False if the current line may be only half written.
    pub(crate) fn is_finished(&self) -> bool {
        self.line.ends_with(b"\n") || self.line.len() as u64 >= self.longest
    }

    /// The current line. One that is not UTF-8 reads as empty, which is no JSON.
    pub(crate) fn text(&self) -> &str {
        str::from_utf8(self.line.trim_ascii()).unwrap_or_default().trim_start_matches('\u{feff}')
    }
}

impl<R: Read + Seek> JsonLines<R> {
    /// If the current line may be only half written, has it read again, and returns true.
    pub(crate) fn put_back_if_unfinished(&mut self) -> io::Result<bool> {
        let is_unfinished = !self.is_finished();
        if is_unfinished {
            self.end = self.reader.seek(io::SeekFrom::Start(self.start))?;
        }
        Ok(is_unfinished)
    }
}
