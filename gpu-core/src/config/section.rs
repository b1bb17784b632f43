//! Reading the config file key by key, forgiving what people type.
//!
//! Every value reaches its parser as text, so `30` and `"30"` mean the same, and the parser is the
//! one that the setting's flag uses. An error names the key.

use crate::sys::text::with_unix_newlines;
use anyhow::{Context, Result, anyhow, bail, ensure};
use toml::{Table, Value};

/// A command becomes a single argument of `sh -c`, and Linux refuses one of twice this length.
const LONGEST_VALUE: usize = 64 << 10;

type Parse<T> = fn(&str) -> Result<T>;

/// A table of the config file. Reading a key takes it out.
#[derive(Clone, Debug, Default)]
pub struct Section {
    table: Table,
    known: Vec<&'static str>,
}

impl Section {
    /// Returns the file's top table.
    pub(super) fn parse(text: &str) -> Result<Self> {
        if text.is_empty() {
            return Ok(Self::default());
        }
        let text = with_unix_newlines(text);
        Self::new(text.parse().map_err(|error: toml::de::Error| {
            let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
            let line = before.matches('\n').count() + 1;
            let cause = error.message().trim_end();
            anyhow!("line {line}: {cause}; write a setting as key = \"value\"")
        })?)
    }

    /// Turns `Max-Lease` into `max_lease`.
    fn new(written: Table) -> Result<Self> {
        let mut table = Table::new();
        for (key, value) in written {
            let repeated = table.insert(key.to_lowercase().replace('-', "_"), value);
            ensure!(repeated.is_none(), "`{key}` is set twice; remove one");
        }
        Ok(Self { table, known: Vec::new() })
    }

    /// Gives each key with a section that has nothing else in it.
    pub(super) fn each_alone(&self) -> impl Iterator<Item = (&String, Self)> {
        self.table.iter().map(|(key, value)| {
            let table = Table::from_iter([(key.clone(), value.clone())]);
            (key, Self { table, known: Vec::new() })
        })
    }

    fn take(&mut self, key: &'static str) -> Option<Value> {
        self.known.push(key);
        self.table.remove(key)
    }

    pub fn one<T>(&mut self, key: &'static str, parse: Parse<T>) -> Result<Option<T>> {
        self.take(key).map(|value| scalar(key, value, parse)).transpose()
    }

    /// Reads a list. A single value stands for a list of one.
    pub fn many<T>(&mut self, key: &'static str, parse: Parse<T>) -> Result<Option<Vec<T>>> {
        let values = match self.take(key) {
            None => return Ok(None),
            Some(Value::Array(values)) => values,
            Some(value) => vec![value],
        };
        values.into_iter().map(|value| scalar(key, value, parse).map(Some)).collect()
    }

    pub(super) fn section(&mut self, key: &'static str) -> Result<Self> {
        match self.take(key) {
            None => Ok(Self::default()),
            Some(Value::Table(table)) => Self::new(table),
            Some(_) => bail!("`{key}` is a section; write [{key}] on a line of its own"),
        }
    }

    /// Refuses the keys that nobody has asked for, since a misspelt limit would silently be none.
    pub fn finish(self) -> Result<()> {
        let Some(key) = self.table.keys().next() else { return Ok(()) };
        bail!("unknown setting `{key}`; the settings are {}", self.known.join(", "))
    }
}

fn scalar<T>(key: &str, value: Value, parse: Parse<T>) -> Result<T> {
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
