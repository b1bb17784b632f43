//! The config file's syntax.

use crate::sys::text::with_unix_newlines;
use anyhow::{Context, Result, anyhow, bail, ensure};
use toml::{Table, Value};

/// Linux refuses an argument of twice this, and a command becomes one for `sh -c`.
const LONGEST_VALUE: usize = 64 << 10;

/// One table of the config file. Each value is read by the parser of the flag that it stands for.
#[derive(Clone, Debug, Default)]
pub struct Section {
    table: Table,
    known: Vec<&'static str>,
}

impl Section {
    pub(super) fn parse(text: &str) -> Result<Self> {
        if text.is_empty() {
            return Ok(Self::default());
        }
        let text = with_unix_newlines(text);
        Self::new(text.parse().map_err(|error: toml::de::Error| {
            let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
            let cause = error.message().trim_end();
            anyhow!(
                "line {}: {cause}; write a setting as key = \"value\"",
                before.matches('\n').count() + 1
            )
        })?)
    }

    fn new(written: Table) -> Result<Self> {
        let mut table = Table::new();
        for (key, value) in written {
            let repeated = table.insert(key.to_lowercase().replace('-', "_"), value);
            ensure!(repeated.is_none(), "`{key}` is set twice; remove one");
        }
        Ok(Self { table, known: Vec::new() })
    }

    fn take(&mut self, key: &'static str) -> Option<Value> {
        self.known.push(key);
        self.table.remove(key)
    }

    pub(super) fn section(&mut self, key: &'static str) -> Result<Self> {
        match self.take(key) {
            None => Ok(Self::default()),
            Some(Value::Table(table)) => Self::new(table),
            Some(_) => bail!("`{key}` is a section; write [{key}] on a line of its own"),
        }
    }

    pub fn one<T>(
        &mut self,
        key: &'static str,
        parse: impl Fn(&str) -> Result<T>,
    ) -> Result<Option<T>> {
        self.take(key).map(|value| scalar(key, value, &parse)).transpose()
    }

    /// A list, or a single value that stands for a list of one.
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

    /// Refuses keys that nobody asked for, since a misspelt limit would silently be none.
    pub fn finish(self) -> Result<()> {
        match self.table.keys().next() {
            Some(key) => {
                bail!("unknown setting `{key}`; the settings are {}", self.known.join(", "))
            }
            None => Ok(()),
        }
    }
}

fn scalar<T>(key: &str, value: Value, parse: impl Fn(&str) -> Result<T>) -> Result<T> {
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
