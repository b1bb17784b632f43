//! What the lines above have left behind, and what the next line means in the light of that.

use crate::grammar::syntax::{self, Part};
use crate::grammar::variables::{self, KnownVariables};
use crate::grammar::{Style, job, set_up, sourced};
use crate::line::program::{Program, Reach};
use crate::line::set_up::SetUp;
use crate::line::task::Order;
use anyhow::{Result, bail, ensure};
use gpu_core::model::List;
use gpu_exec::words::{device_choices, hides_devices, place_of, split_name};
use std::collections::BTreeSet;
use std::ffi::OsString;

#[derive(Default)]
pub struct Context {
    /// The variables by which a program chooses its devices.
    pub choosing: Vec<String>,
    pub style: Style,
    /// How many `wait` lines there have been.
    pub stage: usize,
    /// The lines that are nothing but set-up. A job's key covers these.
    pub set_up_lines: SetUp,
    /// The same, with the set-up at the head of a script's jobs. A job's shell runs this.
    pub set_up: SetUp,
    variables: KnownVariables,
    /// The flag by which set-up has chosen devices for later lines.
    pub devices: Option<[OsString; 2]>,
    exit_line: Option<usize>,
    /// The first line since the last job that has sourced a file.
    pub unused_source: Option<usize>,
    has_moved: bool,
}

/// A job, apart from its flags.
pub struct JobLine {
    pub program: Program,
    pub order: Order,
    pub is_chore: bool,
    pub devices: Option<[OsString; 2]>,
    pub inherited: BTreeSet<String>,
}

impl Context {
    /// Returns `None` for a line that is no job. One that `is_marked` is a job whatever it holds.
    pub fn read(&mut self, line: usize, text: &[u8], is_marked: bool) -> Result<Option<JobLine>> {
        if let Some(exit) = self.exit_line {
            bail!(
                "bash may stop at the `exit` or `exec` on line {exit}, which a batch would pass; \
                 if that is to end only its own job, start its line with `-- `"
            );
        }
        if is_marked {
            return self.read_job(line, text, true).map(Some);
        }
        if let Some((body, whole)) = set_up::function(text) {
            self.read_function(line, body)?;
            self.set_up_lines.add(line, whole);
            self.set_up.add(line, whole);
            return Ok(None);
        }
        let parts = syntax::parse(text)?;
        job::check_hidden_choices(&parts, &self.choosing())?;
        if let [Part { command, .. }] = &parts[..]
            && command.is("wait")
            && (command.words.len() == 1 || self.style == Style::List)
        {
            // `wait -n` only keeps a script from starting too much at once, as a list does anyway.
            self.stage += usize::from(!command.has("-n"));
            return Ok(None);
        }
        let mut length = set_up::length(&parts);
        if length == parts.len() {
            self.read_set_up(line, text, &parts)?;
            for step in set_up::steps(text, &parts) {
                self.set_up_lines.add(line, step);
            }
            return Ok(None);
        }
        // In a script, `cd x && train` leaves the lines below it in x too.
        while length > 0
            && parts[..length].iter().any(|part| set_up::check_steady(&part.command).is_err())
        {
            length = set_up::length(&parts[..length - 1]);
        }
        if self.style == Style::List || length == 0 {
            return self.read_job(line, text, false).map(Some);
        }
        self.read_set_up(line, text, &parts[..length])?;
        self.read_job(line, &text[parts[length].command.span.start..], false).map(Some)
    }

    fn read_set_up(&mut self, line: usize, text: &[u8], parts: &[Part]) -> Result<()> {
        variables::check_parameters(parts, self.style, false)?;
        self.variables.note_set_up(parts)?;
        ensure!(
            self.style == Style::List || !set_up::may_stay_put(parts),
            "its `cd` could fail for one later line and not for another; write a plain `cd`"
        );
        for Part { command, .. } in parts {
            set_up::check_steady(command)?;
            if let [b"source" | b".", file, ..] = command.words[..] {
                self.unused_source.get_or_insert(line);
                // After a `cd`, that name is another file's.
                if file.starts_with(b"/") || !self.has_moved {
                    sourced::check_named(file)?;
                }
            }
            if command.is("cd pushd") {
                self.has_moved = true;
            }
            if command.is("unset") && self.choosing.iter().any(|it| command.has(it)) {
                self.devices = None;
            }
        }
        self.note_choice_of_devices(parts)?;
        for step in set_up::steps(text, parts) {
            // Every line of a script may begin by entering the same environment.
            let is_repeated = step.ends_with(b"activate") || step.starts_with(b"conda activate");
            if !(is_repeated && self.set_up.ends_with(step)) {
                self.set_up.add(line, step);
            }
        }
        Ok(())
    }

    fn note_choice_of_devices(&mut self, set_up: &[Part]) -> Result<()> {
        let mut choices = Vec::new();
        for part in set_up {
            let hides = hides_devices(&part.command.words, &self.choosing());
            let named = self.choice_of_devices(std::slice::from_ref(part))?.map(|(_, flag)| flag);
            choices.extend(named.or(hides.then(|| ["--count".into(), "0".into()])));
        }
        ensure!(
            choices.is_empty() || set_up.iter().all(|part| part.follows != "||"),
            "its choice of GPUs may or may not be made; give that a line of its own"
        );
        self.devices = choices.pop().or(self.devices.take());
        Ok(())
    }

    /// Any job may call a function, so its body has to keep a job's rules.
    fn read_function(&mut self, line: usize, body: &[u8]) -> Result<()> {
        let parts = syntax::parse(body)?;
        variables::check_parameters(&parts, self.style, true)?;
        job::check_commands(&parts)?;
        job::check_changes(&parts, self.style)?;
        self.variables.note_function(line, &parts, self.style)?;
        ensure!(
            parts.iter().all(|part| part.command.operator != "&")
                && !job::may_exit(&parts, self.style)
                && self.choice_of_devices(&parts)?.is_none(),
            "a function may not use `&`, exit or choose GPUs; do that on the lines that call it"
        );
        Ok(())
    }

    fn read_job(&mut self, line: usize, written: &[u8], is_marked: bool) -> Result<JobLine> {
        let mut text = written.to_vec();
        let mut devices = None;
        if let Some((word, list)) = self.choice_of_devices(&syntax::parse(written)?)? {
            // The claim sets the variable, maybe to UUIDs. `env` or `export` still needs a word.
            text.splice(place_of(word, written), *b"_=");
            devices = Some(list);
        }
        self.unused_source = None;
        let parts = syntax::parse(&text)?;
        variables::check_parameters(&parts, self.style, false)?;
        job::check_commands(&parts)?;
        let inherited = self.variables.inherited_by(&parts)?;
        let background = job::in_foreground(&text, &parts, self.style)?;
        let order = match (self.style, &background) {
            (Style::List, _) => Order::Any,
            (Style::Script, Some(_)) => Order::Background,
            (Style::Script, None) => Order::Foreground,
        };
        if !is_marked {
            job::check_changes(&parts, self.style)?;
            self.variables.note_job(line, &parts, self.style)?;
            if job::may_exit(&parts, self.style) {
                self.exit_line = Some(line);
            }
        }
        let reach = match order {
            Order::Foreground if is_marked => Reach::Enclosed,
            Order::Foreground => Reach::LaterLines(self.variables.lost()),
            Order::Any | Order::Background => Reach::Nobody,
        };
        let condition = job::as_condition(&text, &parts).filter(|_| order == Order::Foreground);
        let text = background.or(condition).unwrap_or_else(|| text.clone());
        let program = Program { set_up: self.set_up.steps(), line, text, reach };
        Ok(JobLine { program, order, is_chore: job::is_chore(&parts), devices, inherited })
    }

    fn choosing(&self) -> Vec<&str> {
        self.choosing.iter().map(String::as_str).collect()
    }

    /// Returns the word by which a line chooses its devices, and the flag that does the same.
    fn choice_of_devices<'a>(
        &self,
        parts: &[Part<'a>],
    ) -> Result<Option<(&'a [u8], [OsString; 2])>> {
        let choosing = self.choosing();
        let words = parts.iter().flat_map(|part| device_choices(&part.command.words, &choosing));
        let words: Vec<&[u8]> = words.collect();
        let Some(word) = words.first() else { return Ok(None) };
        let (name, value) = split_name(word);
        let list = String::from_utf8_lossy(&value[1..]).replace(['"', '\''], "");
        ensure!(
            words.len() == 1 && !list.contains(['$', '`']) && list.parse::<List>().is_ok(),
            "a batch can claim the GPUs in {name} only if they are written out once; do that, or \
             take it out so that the job gets any that are free"
        );
        Ok(Some((word, ["--devices".into(), list.into()])))
    }
}
