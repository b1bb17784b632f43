//! Text on a terminal: colouring it, and measuring, cutting and wrapping it by the room it takes.

use crate::sys::terminal;
use console::Style;
use std::sync::OnceLock;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

static COLOUR: OnceLock<bool> = OnceLock::new();

/// Turns colour on or off for all aligned tables, wherever they go. Call it before making one.
pub fn force_colour(colour: bool) {
    let _ = COLOUR.set(colour);
}

pub fn paint(text: &str, style: Style) -> String {
    let has_colour = COLOUR.get_or_init(|| {
        let unwanted = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
        !unwanted && terminal::can_draw()
    });
    style.force_styling(*has_colour).apply_to(text).to_string()
}

/// Terminals disagree on whether a sequence such as a joined emoji is drawn as one character or as
/// its parts. Counting the wider of the two keeps a line inside the window on both kinds.
pub(super) fn width(text: &str) -> usize {
    if text.contains('\x1b') {
        return console::measure_text_width(text);
    }
    if text.is_ascii() {
        return text.len();
    }
    text.width().max(text.chars().map(|c| c.width().unwrap_or(0)).sum())
}

/// The longest start of the text that fits the room.
fn start(text: &str, room: usize) -> &str {
    let ends = text.char_indices().map(|(at, c)| at + c.len_utf8());
    &text[..ends.take_while(|end| width(&text[..*end]) <= room).last().unwrap_or(0)]
}

/// The longest end of the text that fits the room.
fn end(text: &str, room: usize) -> &str {
    let starts = text.char_indices().rev().map(|(at, _)| at);
    &text[starts.take_while(|at| width(&text[*at..]) <= room).last().unwrap_or(text.len())..]
}

/// Text without colour, with an ellipsis for the end that does not fit.
pub fn cut(text: &str, room: usize) -> String {
    if width(text) <= room {
        return text.into();
    }
    room.checked_sub(1).map(|room| format!("{}…", start(text, room))).unwrap_or_default()
}

/// For text whose end tells it from its neighbours, as in `sweep.txt:12`.
pub(super) fn cut_middle(text: &str, room: usize) -> String {
    if width(text) <= room {
        return text.into();
    }
    let Some(without_ellipsis) = room.checked_sub(1) else { return String::new() };
    let end = end(text, room / 2);
    format!("{}…{end}", start(text, without_ellipsis - width(end)))
}

/// Breaks the text into lines, between words where it can. There is always at least one line.
pub(super) fn wrap(mut text: &str, room: usize) -> Vec<&str> {
    let mut lines = Vec::new();
    while width(text) > room {
        let mut line = start(text, room);
        if line.is_empty() {
            break;
        }
        if !text[line.len()..].starts_with(' ')
            && let Some(space @ 1..) = line.rfind(' ')
        {
            line = &line[..space];
        }
        lines.push(line);
        text = text[line.len()..].trim_start();
    }
    if lines.is_empty() || !text.is_empty() {
        lines.push(text);
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn a_cut_tag_keeps_its_line_number_and_wrapped_text_keeps_its_words() {
        assert_eq!(cut_middle("learning-rates.txt:12", 10), "lear…xt:12");
        assert_eq!(cut("学习率扫描", 6), "学习…");
        assert_eq!(wrap("used without a claim", 12), ["used without", "a claim"]);
    }

    proptest! {
        #![proptest_config(crate::model::seeded(500))]
        #[test]
        fn nothing_outgrows_its_room(text in "[ab 学❤👩\u{200d}\u{fe0f}\u{301}]{0,30}", room in 2..20usize) {
            prop_assert!(width(&cut(&text, room)) <= room);
            prop_assert!(width(&cut_middle(&text, room)) <= room);
            let lines = wrap(&text, room);
            prop_assert!(lines.iter().all(|line| width(line) <= room));
            prop_assert_eq!(lines.concat().replace(' ', ""), text.replace(' ', ""));
        }
    }
}
