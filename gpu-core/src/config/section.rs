//! The config file's syntax.

use super::reader::BadSetting;
use crate::sys::text::with_unix_newlines;
use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::de::{Deserialize, Deserializer, Error};
use toml::{Table, Value};

/// A command becomes a single argument of `sh -c`, and Linux refuses one of twice this length.
const LONGEST_VALUE: usize = 64 << 10;

/// A table of the config file that one tool reads for itself, key by key.
#[derive(Clone, Debug, Default)]
pub struct Section {
    table: Table,
    known: Vec<&'static str>,
}

/// The file's top table, with its keys in their standard spelling.
pub(super) fn parse_file(text: &str) -> Result<Table> {
    if text.is_empty() {
        return Ok(Table::new());
    }
    let text = with_unix_newlines(text);
    standard_keys(text.parse().map_err(|error: toml::de::Error| {
        let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
        let cause = error.message().trim_end();
        anyhow!(
            "line {}: {cause}; write a setting as key = \"value\"",
            before.matches('\n').count() + 1
        )
    })?)
}

/// Turns `Max-Lease` into `max_lease`.
fn standard_keys(written: Table) -> Result<Table> {
    let mut table = Table::new();
    for (key, value) in written {
        let repeated = table.insert(key.to_lowercase().replace('-', "_"), value);
        ensure!(repeated.is_none(), "`{key}` is set twice; remove one");
    }
    Ok(table)
}

impl<'de> Deserialize<'de> for Section {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let table = standard_keys(Table::deserialize(deserializer)?).map_err(D::Error::custom)?;
        Ok(Self { table, known: Vec::new() })
    }
}

impl Section {
    pub(super) fn entries(&self) -> impl Iterator<Item = (&String, &Value)> {
        self.table.iter()
    }

    fn take(&mut self, key: &'static str) -> Option<Value> {
        self.known.push(key);
        self.table.remove(key)
    }

    pub fn one<T>(
        &mut self,
        key: &'static str,
        parse: impl Fn(&str) -> Result<T>,
    ) -> Result<Option<T>> {
        self.take(key).map(|value| scalar(key, value, &parse)).transpose()
    }

    /// Reads a list. A single value stands for a list of one.
    pub fn many<T>(
        &mut self,
        key: &'static str,
        parse: impl Fn(&str) -> Result<T>,
    ) -> Result<Option<Vec<T>>> {
        let read = |value| match value {
            Value::Array(values) => {
                values.into_iter().map(|value| scalar(key, value, &parse)).collect()
            }
            value => Ok(vec![scalar(key, value, &parse)?]),
        };
        self.take(key).map(read).transpose()
    }

    /// Refuses the keys that nobody has asked for.
    pub fn finish(self) -> Result<()> {
        match self.table.keys().next() {
            Some(key) => Err(BadSetting::unknown(key, &self.known).into()),
            None => Ok(()),
        }
    }
}

/// Gives a single value to `parse` as text, whichever type it has in TOML.
pub(super) fn scalar<T>(
    key: &str,
    value: Value,
    parse: impl FnOnce(&str) -> Result<T>,
) -> Result<T> {
    let text = match value {
        Value::String(text) => text,
        Value::Integer(number) => number.to_string(),
        Value::Float(number) => number.to_string(),
        Value::Boolean(truth) => truth.to_string(),
        Value::Datetime(time) => time.to_string(),
        Value::Array(_) | Value::Table(_) => {
            bail!("`{key}` takes one value; write {key} = \"value\"")
        }
    };
    ensure!(
        text.len() <= LONGEST_VALUE,
        "`{key}` is longer than {} KiB; shorten it",
        LONGEST_VALUE >> 10
    );
    parse(text.trim()).with_context(|| format!("{key} = \"{text}\""))
}
