//! The shell variables that a line sets and uses, as far as its text tells.

use crate::words::{Command, assigned_by, commands, is_in_name, split_name};
use anyhow::{Result, bail};
use std::collections::{BTreeSet, HashMap};

/// Returns the variables that a word uses as `$A` or `${A}`, and so without a default value.
fn used_by(word: &[u8]) -> impl Iterator<Item = String> {
    word.split(|byte| *byte == b'$').skip(1).filter_map(|after| {
        let Some(braced) = after.strip_prefix(b"{") else { return Some(split_name(after).0) };
        let (name, rest) = split_name(braced);
        matches!(rest, [b'}' | b'[', ..]).then_some(name)
    })
}

/// A command such as `A=1 B=$C` or `export A=1`, which has no other effect and cannot fail.
pub struct PlainAssignments {
    pub sets: BTreeSet<String>,
    /// This may have more names than are really read.
    pub reads: BTreeSet<String>,
    pub exports: bool,
}

impl PlainAssignments {
    pub fn of(text: &[u8]) -> Option<Self> {
        let [command] = &commands(text)?[..] else { return None };
        let exports = command.is("export");
        let mut found = Self { sets: BTreeSet::new(), reads: BTreeSet::new(), exports };
        for word in &command.words[usize::from(exports)..] {
            let (name, rest) = split_name(word);
            let value = rest.strip_prefix(b"=")?;
            // Commands, arithmetic, `${A?}`, `${!A}`, `${A=1}` and `~` reach beyond the word.
            let special: &[u8] = if value.contains(&b'{') { b"`([~?!=" } else { b"`([~" };
            if value.iter().any(|byte| special.contains(byte)) {
                return None;
            }
            found.sets.insert(name);
            if value.contains(&b'$') {
                let names = value.split(|byte| !is_in_name(byte));
                found.reads.extend(names.map(|name| String::from_utf8_lossy(name).into()));
            }
        }
        Some(found)
    }
}

/// The variables that lines have set where no later line can see them, as `D=runs; mkdir $D` does.
/// A later `rm -rf $D/tmp` would mean something else than in a script, so it is refused.
#[derive(Default)]
pub struct LostVariables {
    /// Each has the line that set it.
    lost: HashMap<String, usize>,
    set_up: BTreeSet<String>,
}

impl LostVariables {
    /// Takes note of the variables that the line sets, and fails if it uses one that is lost.
    pub fn check(&mut self, number: usize, line: &[u8], is_set_up: bool) -> Result<()> {
        if self.lost.is_empty() && !line.contains(&b'=') {
            return Ok(());
        }
        // A value that goes on in the next line leaves its quote or parenthesis open.
        let unfinished = || {
            let words = line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
            let words = words.take(1 + usize::from(line.starts_with(b"export "))).collect();
            vec![Command { words, ..Command::default() }]
        };
        let commands = commands(line).unwrap_or_else(unfinished);
        self.refuse_use_of_lost(&commands)?;
        for name in commands.iter().flat_map(lasting_assignments) {
            if is_set_up {
                self.lost.remove(&name);
                self.set_up.insert(name);
            } else if !self.set_up.contains(&name) && std::env::var_os(&name).is_none() {
                self.lost.insert(name, number);
            }
        }
        Ok(())
    }

    fn refuse_use_of_lost(&self, commands: &[Command]) -> Result<()> {
        let mut own = BTreeSet::new();
        for word in commands.iter().flat_map(|command| &command.words) {
            // A bare name may be that of `for name in` or `read name`.
            own.insert(assigned_by(word).unwrap_or_else(|| String::from_utf8_lossy(word).into()));
            if word.starts_with(b"'") {
                continue;
            }
            for name in used_by(word) {
                if !own.contains(&name)
                    && let Some(line) = self.lost.get(&name)
                {
                    bail!(
                        "${name} would be empty, since line {line} sets it only for itself; \
                         set it on a line of its own, outside any if or loop"
                    );
                }
            }
        }
        Ok(())
    }
}

/// Returns the variables that the command sets in its shell. `A=1 train` sets none.
fn lasting_assignments(command: &Command) -> Vec<String> {
    let is_keyword = |word: &&[u8]| [&b"then"[..], b"else", b"do", b"{"].contains(word);
    let words = command.words.iter().copied().skip_while(is_keyword).collect();
    let command = Command { words, ..Command::default() };
    // Scripts only wait for such a variable or print it, which does no harm when it is empty.
    if command.refers_to_last_job() {
        return Vec::new();
    }
    if command.only_assigns() || command.is("declare export readonly typeset") {
        return command.words.iter().filter_map(|word| assigned_by(word)).collect();
    }
    Vec::new()
}
