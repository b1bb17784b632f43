//! JSON that is safe to print on a terminal.

use crate::model::text::acts_on_terminals;
use serde::Serialize;
use serde_json::ser::{Formatter, Serializer};
use std::io::{self, Write};

/// Compact JSON with more escapes. JSON's own leave some characters that a terminal acts on,
/// such as U+009B.
struct Printable {
    /// How many decimals a fraction gets, or `None` for as many as it needs.
    decimals: Option<usize>,
}

impl Formatter for Printable {
    fn write_string_fragment<W: ?Sized + Write>(
        &mut self,
        out: &mut W,
        text: &str,
    ) -> io::Result<()> {
        // serde_json has dealt with the ASCII control characters, apart from DEL.
        if text.is_ascii() && !text.as_bytes().contains(&0x7f) {
            return out.write_all(text.as_bytes());
        }
        for c in text.chars() {
            if acts_on_terminals(c) {
                write!(out, "\\u{:04x}", u32::from(c))?;
            } else {
                out.write_all(c.encode_utf8(&mut [0; 4]).as_bytes())?;
            }
        }
        Ok(())
    }

    fn write_f64<W: ?Sized + Write>(&mut self, out: &mut W, number: f64) -> io::Result<()> {
        match self.decimals {
            Some(decimals) => write!(out, "{number:.decimals$}"),
            None => serde_json::ser::CompactFormatter.write_f64(out, number),
        }
    }
}

/// A serializer that gives each fraction this many decimals.
pub(super) fn serializer<W: Write>(out: W, decimals: usize) -> Serializer<W, impl Formatter> {
    Serializer::with_formatter(out, Printable { decimals: Some(decimals) })
}

/// The value on one line, with whatever a terminal would act on escaped.
pub fn printable_json(value: &serde_json::Value) -> String {
    let mut json = Vec::new();
    value
        .serialize(&mut Serializer::with_formatter(&mut json, Printable { decimals: None }))
        .expect("a JSON value can always be written to memory");
    String::from_utf8_lossy(&json).into_owned()
}
