//! Reading the config file key by key, forgiving what people type.
//!
//! Every value reaches its parser as text, so `30` and `"30"` mean the same, and the parser is the
//! one that the setting's flag uses. A key that cannot be read is noted and counts as unset, so that
//! one mistake hides no other, and the caller decides whether to go on.

use crate::sys::text::with_unix_newlines;
use anyhow::{Context, Result, anyhow, bail, ensure};
use std::fmt::Debug;
use toml::{Table, Value};

/// A command becomes a single argument of `sh -c`, and Linux refuses one of twice this length.
const LONGEST_VALUE: usize = 64 << 10;

/// Every tool knows these names, so that none takes a misspelt limit for a setting of gpu-reap.
const REAP_KEYS: [&str; 15] = [
    "sources",
    "query_interval",
    "grace",
    "kill_after",
    "containers",
    "overstay",
    "unused",
    "idle",
    "spare_users",
    "spare_commands",
    "notify_email",
    "notify_command",
    "sendmail",
    "syslog_socket",
    "terminals",
];

type Parse<T> = fn(&str) -> Result<T>;

/// What there is to say of a file once it has been read.
#[derive(Clone, Debug, Default)]
pub struct Review {
    pub mistakes: Vec<String>,
    /// The settings that were found under `[reap]`, and belong above it.
    pub misplaced: Vec<&'static str>,
    /// Each setting that differs from its default, with its value as it was written.
    pub changed: Vec<(String, String)>,
}

/// A table of the config file. Reading a key takes it out.
#[derive(Clone, Debug, Default)]
pub struct Section {
    table: Table,
    /// A line that is added to the end of the file lands in `[reap]`, so keys are looked for there too.
    reap: Table,
    known: Vec<&'static str>,
    review: Review,
}

impl Section {
    /// Returns the file's top table.
    pub(super) fn parse(text: &str) -> Result<Self> {
        if text.is_empty() {
            return Ok(Self::default());
        }
        let text = with_unix_newlines(text);
        let mut file = Self::default();
        file.table = file.with_plain_keys(text.parse().map_err(|error: toml::de::Error| {
            let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
            let line = before.matches('\n').count() + 1;
            let cause = error.message().trim_end();
            anyhow!("line {line}: {cause}; write a setting as key = \"value\"")
        })?);
        match file.table.remove("reap") {
            None => {}
            Some(Value::Table(reap)) => file.reap = file.with_plain_keys(reap),
            Some(_) => file.note("`reap` is a section; write [reap] on a line of its own".into()),
        }
        Ok(file)
    }

    /// Turns `Max-Lease` into `max_lease`.
    fn with_plain_keys(&mut self, written: Table) -> Table {
        let mut table = Table::new();
        for (key, value) in written {
            if table.insert(key.to_lowercase().replace('-', "_"), value).is_some() {
                self.note(format!("`{key}` is set twice; remove one"));
            }
        }
        table
    }

    fn note(&mut self, mistake: String) {
        self.review.mistakes.push(mistake);
    }

    /// If a key is in both places, the later line counts, as whoever added it expects.
    fn read<T>(&mut self, key: &'static str, read: impl Fn(&Value) -> Result<T>) -> Option<T> {
        self.known.push(key);
        let misplaced = self.reap.remove(key).inspect(|_| self.review.misplaced.push(key));
        let value = misplaced.or(self.table.remove(key))?;
        let read = read(&value).map_err(|error| self.note(format!("{error:#}"))).ok()?;
        self.review.changed.push((key.into(), written(&value)));
        Some(read)
    }

    pub fn one<T>(&mut self, key: &'static str, parse: Parse<T>) -> Option<T> {
        self.read(key, |value| scalar(key, value, parse))
    }

    pub(super) fn one_or<T: Debug>(&mut self, key: &'static str, parse: Parse<T>, usual: T) -> T {
        let Some(value) = self.one(key, parse) else { return usual };
        if format!("{value:?}") == format!("{usual:?}") {
            self.review.changed.pop();
        }
        value
    }

    /// Reads a list. A single value stands for a list of one.
    pub fn many<T>(&mut self, key: &'static str, parse: Parse<T>) -> Option<Vec<T>> {
        self.read(key, |value| {
            let values = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
            values.iter().map(|value| scalar(key, value, parse)).collect()
        })
    }

    /// Gives gpu-reap's own settings, for it to read.
    pub(super) fn take_reap(&mut self) -> Self {
        let mut reap = Self::default();
        for key in REAP_KEYS {
            if let Some(value) = self.reap.remove(key) {
                self.review.changed.push((format!("reap.{key}"), written(&value)));
                reap.table.insert(key.into(), value);
            }
        }
        reap
    }

    /// A key that nobody has asked for is a mistake, since a misspelt limit would silently be none.
    pub fn finish(mut self) -> Review {
        for key in self.table.keys().chain(self.reap.keys()) {
            self.review.mistakes.push(format!(
                "unknown setting `{key}`; the settings are {}, and gpu-reap's go under [reap]: {}",
                self.known.join(", "),
                REAP_KEYS.join(", ")
            ));
        }
        self.review
    }
}

impl Review {
    pub fn fail_on_a_mistake(&self) -> Result<()> {
        self.mistakes.first().map_or(Ok(()), |mistake| Err(anyhow!("{mistake}")))
    }
}

fn written(value: &Value) -> String {
    match value {
        Value::String(text) => text.trim().into(),
        Value::Integer(number) => number.to_string(),
        Value::Float(number) => number.to_string(),
        Value::Boolean(truth) => truth.to_string(),
        Value::Datetime(time) => time.to_string(),
        Value::Array(values) => values.iter().map(written).collect::<Vec<_>>().join(","),
        Value::Table(_) => String::new(),
    }
}

fn scalar<T>(key: &str, value: &Value, parse: Parse<T>) -> Result<T> {
    if value.is_array() || value.is_table() {
        bail!("`{key}` takes one value; write {key} = \"value\"");
    }
    let text = written(value);
    ensure!(
        text.len() <= LONGEST_VALUE,
        "`{key}` is longer than {} KiB; shorten it",
        LONGEST_VALUE >> 10
    );
    parse(&text).with_context(|| format!("{key} = \"{text}\""))
}
