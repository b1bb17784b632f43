//! What a check has found, and its text.

use gpu_core::model::text::printable;
use std::path::Path;

#[derive(Default)]
pub(super) struct Checkup {
    /// Each has a heading, which is empty where it goes on from the one before.
    facts: Vec<(&'static str, String)>,
    /// What is wrong, and the command that mends it.
    pub(super) problems: Vec<(String, String)>,
}

impl Checkup {
    pub(super) fn fact(&mut self, heading: &'static str, text: impl Into<String>) {
        self.facts.push((heading, text.into()));
    }

    pub(super) fn problem(&mut self, what: impl Into<String>, command: impl Into<String>) {
        self.problems.push((what.into(), command.into()));
    }

    pub(super) fn text(&self) -> String {
        let mut text = String::new();
        for (heading, fact) in &self.facts {
            text += &format!("{heading:13}{}\n", printable(fact));
        }
        for (what, command) in &self.problems {
            text += &format!("\nwrong: {}\n", printable(what));
            if !command.is_empty() {
                text += &format!("    {}\n", printable(command));
            }
        }
        if self.problems.is_empty() { text + "\nNothing is wrong.\n" } else { text }
    }
}

pub(super) fn quoted(path: &Path) -> String {
    shlex::try_quote(&path.to_string_lossy()).unwrap_or_default().into_owned()
}
