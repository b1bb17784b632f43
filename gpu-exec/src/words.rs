//! Just enough of the shell's grammar to find a line's commands and what stands between them.
//!
//! Nothing is expanded. Quotes, substitutions and redirections stay inside their words, so
//! `cd x && echo "a & b" &>log &` is `cd x` before `&&`, and `echo "a & b" &>log` before `&`.
//! `[[ … ]]` and `(( … ))` are one word each.

use std::ops::Range;

/// Longer ones come before those that they start with.
const OPERATORS: [&str; 11] = [";;&", ";;", ";&", ";", "&&", "&", "||", "|&", "|", "(", ")"];
/// These hold an operator's character, but are part of a word.
const REDIRECTIONS: [&[u8]; 4] = [b"&>", b">&", b"<&", b">|"];
/// Quotes, substitutions and blocks are followed this deep.
pub const DEEPEST: usize = 64;

/// These commands change only the shell that runs them.
const SETTERS: &str = "alias cd deactivate declare export popd pushd readonly set shopt typeset \
                       ulimit umask unset";
pub const DECLARERS: &str = "declare export local readonly typeset";
/// These commands run the one that follows their options.
const PREFIXES: &str = "builtin command env exec nice nohup setsid stdbuf sudo time timeout";

#[derive(Default)]
pub struct Command<'a> {
    /// There are none where two operators meet, as in `&;`.
    pub words: Vec<&'a [u8]>,
    /// Where it lies in the line, up to its operator.
    pub span: Range<usize>,
    /// The operator follows the command, and is empty at the end of the line.
    pub operator: &'static str,
    /// The parameters that its words use, such as `LR`, `1` or `?`.
    pub reads: Vec<String>,
    /// The variables that its words set as they are expanded, as `${A:=1}` and `$((i++))` do.
    pub assigns: Vec<String>,
    /// What stands inside each `$(…)`, at any depth.
    pub substitutions: Vec<&'a [u8]>,
    /// It has a `*` or a `?` outside quotes and arithmetic.
    pub has_pattern: bool,
    pub has_here_document: bool,
}

impl<'a> Command<'a> {
    /// Whether its first word is one of these, which are split by spaces.
    pub fn is(&self, names: &str) -> bool {
        self.words.first().is_some_and(|name| is_among(name, names))
    }

    /// Whether its program is one of these, whatever stands before it.
    pub fn runs(&self, names: &str) -> bool {
        program(&self.words).is_some_and(|name| is_among(name, names))
    }

    pub fn has(&self, word: &str) -> bool {
        self.words.contains(&word.as_bytes())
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
            // A sourced file that is given arguments may as well be a job.
            return length <= 2 || second.ends_with(b"activate");
        }
        if self.is("eval") {
            // This is how conda, pyenv and Homebrew are brought into a script.
            let text = String::from_utf8_lossy(second);
            return [" hook", "'hook'", " init -", " shellenv"].iter().any(|it| text.contains(it));
        }
        // Given nothing to set, these print what is set.
        let prints = (self.is("alias declare export set shopt umask") && length < 2)
            || (self.is("ulimit") && length < 3)
            || self.has("-p");
        (self.is(SETTERS) && !prints)
            || self.only_assigns()
            || (self.is(":") && !self.assigns.is_empty())
    }

    /// Takes note of the parameter that `text` starts with. It follows a `$`.
    fn note_parameter(&mut self, text: &[u8]) {
        let (name, rest) = match text {
            [b'{', b'#' | b'!', name @ ..] if name.first().is_some_and(is_in_name) => {
                split_parameter(name)
            }
            [b'{', name @ ..] => split_parameter(name),
            _ => (split_parameter(text).0, &[][..]),
        };
        match rest.strip_prefix(b":").unwrap_or(rest).first() {
            Some(b'=') => self.assigns.push(name.clone()),
            // `${1:-x}` provides for there being no argument.
            Some(b'-') if name.starts_with(|first: char| first.is_ascii_digit()) => return,
            _ => {}
        }
        self.reads.push(name);
    }

    fn note_substitution(&mut self, body: &'a [u8]) {
        let [b'(', sum @ .., b')'] = body else { return self.substitutions.push(body) };
        // Arithmetic names its variables without a `$`.
        let mut sum = String::from_utf8_lossy(sum).into_owned();
        for comparison in ["==", "!=", "<=", ">="] {
            sum = sum.replace(comparison, " ");
        }
        let assigns = ["=", "++", "--"].iter().any(|sign| sum.contains(sign));
        for name in sum.split(|c: char| !c.is_ascii_alphanumeric() && c != '_') {
            if is_name(name) {
                self.reads.push(name.into());
                self.assigns.extend(assigns.then(|| name.into()));
            }
        }
    }
}

/// Counts the words before a command's program: assignments, and prefixes such as `nice -n 5`.
fn lead(words: &[&[u8]]) -> usize {
    let (mut count, mut has_prefix) = (0, false);
    for word in words {
        let is_option = matches!(word, [b'-' | b'0'..=b'9', ..]);
        if is_among(word.rsplit(|byte| *byte == b'/').next().unwrap_or(word), PREFIXES) {
            has_prefix = true;
        } else if assigned_by(word).is_none() && !(has_prefix && is_option) {
            break;
        }
        count += 1;
    }
    count
}

pub fn program<'a>(words: &[&'a [u8]]) -> Option<&'a [u8]> {
    words.get(lead(words)).copied().filter(|word| !redirects(word))
}

/// Returns the words that set variables, whether for the shell or for the command's program.
pub fn assignments<'a>(words: &[&'a [u8]]) -> Vec<&'a [u8]> {
    let declares = program(words).is_some_and(|name| is_among(name, DECLARERS));
    let words = if declares { words } else { &words[..lead(words)] };
    words.iter().copied().filter(|word| assigned_by(word).is_some()).collect()
}

/// Whether the word is one of those that the shell's grammar puts before a command.
pub fn is_keyword(word: &[u8]) -> bool {
    is_among(word, "! { } do done if then else elif fi while until")
}

/// Returns the words that give one of the `choosing` variables a value that could name devices
/// outside the claim. An empty value cannot, and nor can one that is made from the claim's own.
pub fn device_choices<'a>(words: &[&'a [u8]], choosing: &[&str]) -> Vec<&'a [u8]> {
    let mut choices = Vec::new();
    for word in assignments(words) {
        let Some((name, value)) = value_given(word, choosing) else { continue };
        if !hides_all(&value) && !value.contains(&name) && !value.contains("GPU_UUIDS") {
            choices.push(word);
        }
    }
    choices
}

/// Whether the words give one of the `choosing` variables a value that names no device.
pub fn hides_devices(words: &[&[u8]], choosing: &[&str]) -> bool {
    let mut given = assignments(words).into_iter().filter_map(|word| value_given(word, choosing));
    given.any(|(_, value)| hides_all(&value))
}

fn value_given(word: &[u8], names: &[&str]) -> Option<(String, String)> {
    let (name, rest) = split_name(word);
    let value = String::from_utf8_lossy(rest.strip_prefix(b"=")?);
    names.contains(&name.as_str()).then(|| (name, value.into()))
}

fn hides_all(value: &str) -> bool {
    ["", "-1"].contains(&value.trim_matches(['"', '\'']))
}

pub fn is_in_name(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || *byte == b'_'
}

/// Whether it can be a variable's name, given that all of its bytes can be in one.
pub fn is_name(name: &str) -> bool {
    name.starts_with(|first: char| !first.is_ascii_digit())
}

/// Splits off the name that `text` starts with, which may be empty.
pub fn split_name(text: &[u8]) -> (String, &[u8]) {
    let (name, rest) = text.split_at(text.iter().take_while(|byte| is_in_name(byte)).count());
    (String::from_utf8_lossy(name).into(), rest)
}

fn split_parameter(text: &[u8]) -> (String, &[u8]) {
    match text {
        [sign, rest @ ..] if b"@*#?!$".contains(sign) => (char::from(*sign).into(), rest),
        _ => split_name(text),
    }
}

/// Returns the variable that a word such as `A=1`, `A+=1` or `A[0]=1` sets.
pub fn assigned_by(word: &[u8]) -> Option<String> {
    let (name, rest) = split_name(word);
    let is_element = rest.starts_with(b"[") && rest.windows(2).any(|two| two == b"]=");
    let assigns = rest.starts_with(b"=") || rest.starts_with(b"+=") || is_element;
    (assigns && is_name(&name)).then_some(name)
}

/// Whether the word is one of `names`, which are split by spaces.
pub fn is_among(word: &[u8], names: &str) -> bool {
    names.split(' ').any(|name| name.as_bytes() == word)
}

/// Whether the word is a redirection, such as `<in`, `2>&1` or `&>log`.
pub fn redirects(word: &[u8]) -> bool {
    matches!(word, [b'<' | b'>', ..] | [b'&' | b'0'..=b'9', b'<' | b'>', ..])
}

/// Where a word lies in the line that it is a slice of.
pub fn place_of(word: &[u8], line: &[u8]) -> Range<usize> {
    let start = word.as_ptr().addr() - line.as_ptr().addr();
    start..start + word.len()
}

/// Returns the line's commands without its comment, or `None` if a quote or substitution is left
/// open.
pub fn commands(line: &[u8]) -> Option<Vec<Command<'_>>> {
    let (mut commands, mut current, mut at) = (Vec::new(), Command::default(), 0);
    while at < line.len() && line[at] != b'#' {
        if line[at].is_ascii_whitespace() {
            at += 1;
        } else if let Some(operator) = operator(&line[at..])
            && !line[at..].starts_with(b"((")
        {
            (current.span.end, current.operator) = (at, operator);
            at += operator.len();
            commands.push(current);
            current = Command { span: at..at, ..Command::default() };
        } else {
            let end = at + read_word(&line[at..], &mut current)?;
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
#[derive(Clone, Copy)]
enum Inside {
    SingleQuotes,
    /// `$'…'`, in which a backslash escapes a quote.
    DollarQuotes,
    DoubleQuotes,
    /// These two have the place where their text starts.
    Backticks(usize),
    Substitution(usize),
    Parentheses,
    Braces,
    Brackets,
}

/// Returns the length of the word that `text` starts with, and notes its expansions in `command`.
fn read_word<'a>(text: &'a [u8], command: &mut Command<'a>) -> Option<usize> {
    use Inside::*;
    let (mut open, mut at) = (Vec::new(), 0);
    while at < text.len() && open.len() < DEEPEST {
        let (inside, rest) = (open.last().copied(), &text[at..]);
        if rest[0] == b'$' && !matches!(inside, Some(SingleQuotes | DollarQuotes)) {
            command.note_parameter(&rest[1..]);
        }
        let (length, opened) = match (inside, rest) {
            (Some(Backticks(start)), [b'`', ..]) | (Some(Substitution(start)), [b')', ..]) => {
                command.note_substitution(&text[start..at]);
                open.pop();
                (1, None)
            }
            (Some(SingleQuotes | DollarQuotes), [b'\'', ..])
            | (Some(DoubleQuotes), [b'"', ..])
            | (Some(Parentheses), [b')', ..])
            | (Some(Braces), [b'}', ..])
            | (Some(Brackets), [b' ', b']', b']', ..]) => {
                open.pop();
                (1, None)
            }
            (Some(SingleQuotes), _) => (1, None),
            (_, [b'\\', ..]) => (2, None),
            (Some(DollarQuotes), _) => (1, None),
            (_, [b'`', ..]) => (1, Some(Backticks(at + 1))),
            (_, [b'$', b'(', ..]) => (2, Some(Substitution(at + 2))),
            (_, [b'$', b'{', ..]) => (2, Some(Braces)),
            (_, [b'$', b'$' | b'?' | b'*', ..]) => (2, None),
            (Some(DoubleQuotes), _) => (1, None),
            (_, [b'$', b'\'', ..]) => (2, Some(DollarQuotes)),
            (_, [b'\'', ..]) => (1, Some(SingleQuotes)),
            (_, [b'"', ..]) => (1, Some(DoubleQuotes)),
            (None | Some(Parentheses | Substitution(_) | Backticks(_)), [b'*' | b'?', ..]) => {
                let is_sum =
                    |it: &Inside| matches!(it, Substitution(start) if text[*start] == b'(');
                command.has_pattern |= !open.iter().any(is_sum);
                (1, None)
            }
            (Some(Parentheses | Substitution(_)), [b'(', ..]) => (1, Some(Parentheses)),
            (Some(_), _) => (1, None),
            (None, [b'(', b'(', ..]) => (1, Some(Substitution(at + 1))),
            (None, [b'[', b'[', b' ', ..]) if at == 0 => (2, Some(Brackets)),
            (None, [b'<' | b'>', b'(', ..]) => (2, Some(Substitution(at + 2))),
            (None, [b'=', b'(', ..]) => (2, Some(Parentheses)),
            (None, [b'<', b'<', b'<', ..]) => (3, None),
            (None, [b'<', b'<', ..]) => {
                command.has_here_document = true;
                (2, None)
            }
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
