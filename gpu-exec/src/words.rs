//! Just enough of the shell's grammar to find a line's commands and what stands between them.
//!
//! Nothing is expanded. Quotes, substitutions and redirections stay inside their words, so
//! `cd x && echo "a & b" &>log &` is `cd x` before `&&`, and `echo "a & b" &>log` before `&`.

use std::ops::Range;

/// Longer ones come before those that they start with.
const OPERATORS: [&str; 11] = [";;&", ";;", ";&", ";", "&&", "&", "||", "|&", "|", "(", ")"];
/// These hold an operator's character, but are part of a word.
const REDIRECTIONS: [&[u8]; 4] = [b"&>", b">&", b"<&", b">|"];

/// These commands change only the shell that runs them.
const SETTERS: &str = "alias cd deactivate declare export popd pushd readonly set shopt typeset \
                       ulimit umask unset";

#[derive(Default)]
pub struct Command<'a> {
    /// There are none where two operators meet, as in `&;`.
    pub words: Vec<&'a [u8]>,
    /// Where it lies in the line, up to its operator.
    pub span: Range<usize>,
    /// The operator follows the command, and is empty at the end of the line.
    pub operator: &'static str,
}

impl Command<'_> {
    /// Whether its name is one of these, which are split by spaces.
    pub fn is(&self, names: &str) -> bool {
        self.words.first().is_some_and(|name| is_among(name, names))
    }

    pub fn has(&self, word: &str) -> bool {
        self.words.contains(&word.as_bytes())
    }

    /// Whether any of its words contains `text`.
    fn mentions(&self, text: &str) -> bool {
        self.words.iter().any(|word| word.windows(text.len()).any(|part| part == text.as_bytes()))
    }

    pub fn only_assigns(&self) -> bool {
        !self.words.is_empty() && self.words.iter().all(|word| assigned_by(word).is_some())
    }

    /// Whether it is there to change its shell.
    pub fn sets_up(&self) -> bool {
        let length = self.words.iter().take_while(|word| !redirects(word)).count();
        let second = self.words.get(1).copied().unwrap_or_default();
        if self.is("conda mamba micromamba module") {
            return is_among(second, "activate deactivate load unload purge add use swap");
        }
        if self.is("source .") {
            // A sourced file that is given arguments is more likely a job.
            return length <= 2 || second.ends_with(b"activate") || second.starts_with(b"<(");
        }
        if self.is("eval") {
            // This is how conda, pyenv and Homebrew are brought into a script.
            let hooks = [" hook", "'hook'", " init -", " shellenv"];
            return hooks.iter().any(|hook| self.mentions(hook));
        }
        // Given nothing to set, these print what is set.
        let prints = (self.is("alias declare export set shopt umask") && length < 2)
            || (self.is("ulimit") && length < 3)
            || self.has("-p");
        (self.is(SETTERS) && !prints) || self.only_assigns()
    }

    /// Whether it assigns a value that may differ each time that it runs.
    pub fn may_assign_anew(&self) -> bool {
        let runs_command = self.mentions("`") || (self.mentions("$(") && !self.mentions("$(("));
        self.words.iter().any(|word| assigned_by(word).is_some())
            && (runs_command || self.mentions("$RANDOM") || self.mentions("$$"))
    }

    /// Whether it uses the PID or the status of the command before it.
    pub fn refers_to_last_job(&self) -> bool {
        self.mentions("$!") || self.mentions("$?")
    }
}

pub fn is_in_name(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || *byte == b'_'
}

/// Splits off the name that `text` starts with, which may be empty.
pub fn split_name(text: &[u8]) -> (String, &[u8]) {
    let (name, rest) = text.split_at(text.iter().take_while(|byte| is_in_name(byte)).count());
    (String::from_utf8_lossy(name).into(), rest)
}

/// Returns the variable that a word such as `A=1`, `A+=1` or `A[0]=1` sets.
pub fn assigned_by(word: &[u8]) -> Option<String> {
    let (name, rest) = split_name(word);
    let is_element = rest.starts_with(b"[") && rest.windows(2).any(|two| two == b"]=");
    let assigns = rest.starts_with(b"=") || rest.starts_with(b"+=") || is_element;
    let is_name = name.starts_with(|first: char| !first.is_ascii_digit());
    (assigns && is_name).then_some(name)
}

/// Whether the word is one of `names`, which are split by spaces.
pub fn is_among(word: &[u8], names: &str) -> bool {
    names.split(' ').any(|name| name.as_bytes() == word)
}

/// Returns the line's commands without its comment, or `None` if a quote or substitution is left
/// open.
pub fn commands(line: &[u8]) -> Option<Vec<Command<'_>>> {
    let (mut commands, mut current, mut at) = (Vec::new(), Command::default(), 0);
    while at < line.len() && line[at] != b'#' {
        if line[at].is_ascii_whitespace() {
            at += 1;
        } else if let Some(operator) = operator(&line[at..]) {
            (current.span.end, current.operator) = (at, operator);
            at += operator.len();
            commands.push(current);
            current = Command { span: at..at, ..Command::default() };
        } else {
            let end = at + word_length(&line[at..])?;
            current.words.push(&line[at..end]);
            (current.span.end, at) = (end, end);
        }
    }
    if !current.words.is_empty() {
        commands.push(current);
    }
    Some(commands)
}

fn operator(text: &[u8]) -> Option<&'static str> {
    if text.starts_with(b"&>") {
        return None;
    }
    OPERATORS.into_iter().find(|operator| text.starts_with(operator.as_bytes()))
}

/// A part of a word in which blanks and operators are plain text.
enum Inside {
    SingleQuotes,
    /// `$'…'`, in which a backslash escapes a quote.
    DollarQuotes,
    DoubleQuotes,
    Backticks,
    Parentheses,
    Braces,
}

fn word_length(text: &[u8]) -> Option<usize> {
    use Inside::*;
    let (mut open, mut at) = (Vec::new(), 0);
    while at < text.len() {
        let rest = &text[at..];
        let (length, opened) = match (open.last(), rest) {
            (Some(SingleQuotes | DollarQuotes), [b'\'', ..])
            | (Some(DoubleQuotes), [b'"', ..])
            | (Some(Backticks), [b'`', ..])
            | (Some(Parentheses), [b')', ..])
            | (Some(Braces), [b'}', ..]) => {
                open.pop();
                (1, None)
            }
            (Some(SingleQuotes), _) => (1, None),
            (_, [b'\\', ..]) => (2, None),
            (Some(DollarQuotes | Backticks), _) => (1, None),
            (_, [b'`', ..]) => (1, Some(Backticks)),
            (_, [b'$', b'(', ..]) => (2, Some(Parentheses)),
            (_, [b'$', b'{', ..]) => (2, Some(Braces)),
            (Some(DoubleQuotes), _) => (1, None),
            (_, [b'$', b'\'', ..]) => (2, Some(DollarQuotes)),
            (_, [b'\'', ..]) => (1, Some(SingleQuotes)),
            (_, [b'"', ..]) => (1, Some(DoubleQuotes)),
            (Some(Parentheses), [b'(', ..]) => (1, Some(Parentheses)),
            (Some(_), _) => (1, None),
            // These start a process substitution or an array.
            (None, [b'<' | b'>' | b'=', b'(', ..]) => (2, Some(Parentheses)),
            (None, _) if REDIRECTIONS.iter().any(|sign| rest.starts_with(sign)) => (2, None),
            (None, _) if rest[0].is_ascii_whitespace() || operator(rest).is_some() => {
                return Some(at);
            }
            (None, _) => (1, None),
        };
        open.extend(opened);
        at += length;
    }
    open.is_empty().then_some(text.len())
}

/// Whether the word is a redirection, such as `<in`, `2>&1` or `&>log`.
pub fn redirects(word: &[u8]) -> bool {
    matches!(word, [b'<' | b'>', ..] | [b'&' | b'0'..=b'9', b'<' | b'>', ..])
}
