//! The variables that a line sets and uses, as far as its text tells.

use super::Style;
use super::job::in_own_shell;
use super::syntax::Part;
use anyhow::{Result, bail, ensure};
use gpu_exec::words::{Command, DECLARERS, assigned_by, is_among, is_name, split_name};
use std::collections::{BTreeSet, HashMap};

#[derive(Default)]
pub struct KnownVariables {
    /// The variables that jobs have set where no later line can see them, as `D=runs; mkdir $D`
    /// does. Each has the line that set it.
    lost: HashMap<String, usize>,
    set_up: BTreeSet<String>,
    /// The variables that set-up has taken from the batch's own environment.
    inherited: BTreeSet<String>,
}

impl KnownVariables {
    pub fn note_set_up(&mut self, parts: &[Part]) -> Result<()> {
        self.inherited = self.inherited_by(parts)?;
        for name in parts.iter().flat_map(|part| set_by(&part.command)) {
            self.lost.remove(&name);
            self.set_up.insert(name);
        }
        Ok(())
    }

    pub fn note_function(&mut self, line: usize, body: &[Part], style: Style) -> Result<()> {
        self.inherited = self.inherited_by(body)?;
        self.note_job(line, body, style)
    }

    pub fn note_job(&mut self, line: usize, parts: &[Part], style: Style) -> Result<()> {
        let lasting = in_own_shell(parts).into_iter().filter(|part| !part.command.is("local"));
        for name in lasting.flat_map(|part| set_by(&part.command)) {
            let is_inherited = std::env::var_os(&name).is_some();
            ensure!(
                style == Style::List || !(is_inherited || self.set_up.contains(&name)),
                "later lines would not get its value of {name}; put the line in ( )"
            );
            // Each line of a list may begin with `export PATH=bin:$PATH &&`.
            if !is_inherited {
                self.lost.insert(name, line);
            }
        }
        Ok(())
    }

    /// The variables that no later line may use.
    pub fn lost(&self) -> Vec<String> {
        self.lost.keys().cloned().collect()
    }

    /// Returns the variables that these commands, and the set-up above them, take from the batch's
    /// environment. It fails if they use one that is lost.
    pub fn inherited_by(&self, parts: &[Part]) -> Result<BTreeSet<String>> {
        let mut inherited = self.inherited.clone();
        let mut own = BTreeSet::new();
        for Part { command, .. } in parts {
            if command.is("for") {
                own.extend(set_by(command));
            }
            for name in command.reads.iter().filter(|name| !own.contains(*name)) {
                if let Some(line) = self.lost.get(name) {
                    bail!(
                        "${name} would be empty or out of date, since line {line} sets it only for itself; \
                         set it on a line of its own"
                    );
                }
                if !self.set_up.contains(name) {
                    inherited.insert(name.clone());
                }
            }
            own.extend(set_by(command));
        }
        Ok(inherited)
    }
}

/// Fails if the line uses a parameter that only a shell for the whole file could give it.
pub fn check_parameters(parts: &[Part], style: Style, is_function: bool) -> Result<()> {
    let mut has_background = false;
    let mut has_run = false;
    for Part { command, .. } in parts {
        ensure!(
            is_function || !(command.is("shift") || command.reads.iter().any(|it| is_argument(it))),
            "a batch has no arguments, such as $1; export a variable before gpu-exec instead"
        );
        for name in &command.reads {
            let is_shared = match name.as_str() {
                "!" => !has_background,
                "?" | "_" | "PIPESTATUS" => !has_run,
                "$" | "SECONDS" => style == Style::Script,
                _ => false,
            };
            ensure!(!is_shared, "${name} needs one shell for this line and those above it");
            ensure!(name != "BASH_SOURCE", "$BASH_SOURCE would be empty; use $0");
        }
        has_background |= command.operator == "&";
        has_run |= !command.words.is_empty();
    }
    Ok(())
}

fn is_argument(name: &str) -> bool {
    matches!(name.as_bytes(), [b'@' | b'*' | b'#' | b'1'..=b'9', ..])
}

/// Returns the variables that a command sets in its shell. `A=1 train` sets none.
pub fn set_by(command: &Command) -> Vec<String> {
    let mut names = command.assigns.clone();
    if command.only_assigns() || command.is(DECLARERS) {
        names.extend(command.words.iter().filter_map(|word| assigned_by(word)));
    } else if command.is("for") || command.runs("read") {
        let most = if command.is("for") { 1 } else { usize::MAX };
        let after_its_name = command.words.iter().skip_while(|word| !is_among(word, "for read"));
        for word in after_its_name.skip(1).take(most) {
            if let (name, []) = split_name(word)
                && is_name(&name)
            {
                names.push(name);
            }
        }
    }
    names
}
