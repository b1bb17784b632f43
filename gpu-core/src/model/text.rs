//! Text from users and from their files.

use encoding_rs::UTF_8;
use std::borrow::Cow;

/// Decodes a file as editors save it: UTF-8 or, after a byte order mark, UTF-16.
pub fn decode(bytes: &[u8]) -> String {
    let (text, encoding, _) = UTF_8.decode(bytes);
    let mut text = text.into_owned();
    // `echo >> FILE` leaves half a character at the end of a UTF-16 file, which means nothing.
    if encoding != UTF_8 && bytes.len() % 2 == 1 {
        text.pop();
    }
    text
}

/// Turns CRLF and a lone CR into LF.
pub fn with_unix_newlines(text: &str) -> String {
    text.replace("\r\n", "\n").replace('\r', "\n")
}

/// Whether a terminal, a log or a mail header would act on the character instead of showing it.
pub(crate) fn acts_on_terminals(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202E}' | '\u{2066}'..='\u{2069}')
}

/// Escapes whatever a terminal, a log or a mail header would act on.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(acts_on_terminals) {
        return Cow::Borrowed(text);
    }
    let mut escaped = String::new();
    for c in text.chars() {
        if acts_on_terminals(c) { escaped.extend(c.escape_default()) } else { escaped.push(c) }
    }
    Cow::Owned(escaped)
}

/// The first line with anything on it, short enough for a message.
pub fn first_line(text: &str) -> Option<String> {
    let line = text.lines().map(str::trim).find(|line| !line.is_empty())?;
    Some(line.chars().take(200).collect())
}

pub fn join<T: ToString>(items: impl IntoIterator<Item = T>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}

/// Gives `1 GPU` or `2 GPUs`.
pub fn count_gpus(count: usize) -> String {
    format!("{count} GPU{}", if count == 1 { "" } else { "s" })
}

/// Gives `GPU 0` or `GPUs 0,1`.
pub fn name_gpus(indices: &[impl ToString + Copy]) -> String {
    format!(
        "GPU{} {}",
        if indices.len() == 1 { "" } else { "s" },
        join(indices.iter().copied(), ",")
    )
}
