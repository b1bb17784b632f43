//! Just enough of the shell's grammar to find a line's commands and what stands between them.
//!
//! Nothing is expanded. Quotes, substitutions and redirections stay inside their words, so
//! `cd x && echo "a & b" &>log &` is `cd x` before `&&`, and `echo "a & b" &>log` before `&`.

use std::ops::Range;

/// Longer ones come before those that they start with.
const OPERATORS: [&str; 11] = [";;&", ";;", ";&", ";", "&&", "&", "||", "|&", "|", "(", ")"];
/// These hold an operator's character, but are part of a word.
const REDIRECTIONS: [&[u8]; 4] = [b"&>", b">&", b"<&", b">|"];

#[derive(Default)]
pub struct Command<'a> {
    /// Empty where two operators meet, as in `&;`.
    pub words: Vec<&'a [u8]>,
    /// Where it lies in the line, up to its operator.
    pub span: Range<usize>,
    /// Empty at the end of the line.
    pub operator: &'static str,
}

/// The line's commands without its comment, or `None` if a quote or substitution is left open.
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
