//! Sharing a window's width between columns.
//!
//! A table that is too wide gives things up in this order: columns without values, the ends of long
//! texts, the columns that its maker can spare, and at last most of each text. Whatever room is
//! then left over goes back to the texts.

use super::cell::BAR;
use super::column::Squeeze;

/// The spaces between two columns.
pub(super) const GAP: usize = 2;
/// No text is cut shorter than this.
const SHORTEST: usize = 5;

/// What is known of a column once all rows are in.
#[derive(Clone)]
pub(super) struct Measure {
    pub position: usize,
    pub name: &'static str,
    pub heading: String,
    pub widest: usize,
    /// The room that it is given.
    pub width: usize,
    /// How to squeeze it if it turns out to have text.
    pub text_squeeze: Squeeze,
    pub squeeze: Squeeze,
    pub is_numeric: bool,
    pub is_empty: bool,
}

impl Measure {
    fn narrowed_to(&self, width: usize) -> usize {
        match self.squeeze {
            Squeeze::Never => self.widest,
            Squeeze::Halve => BAR / 2,
            _ => self.widest.min(width.max(self.heading.len())),
        }
    }

    /// The width below which it becomes hard to read.
    fn readable(&self) -> usize {
        self.narrowed_to(match self.squeeze {
            Squeeze::CutEnd(width) => width,
            Squeeze::Wrap => 24,
            _ => 12,
        })
    }
}

pub(super) fn total<'a>(columns: impl IntoIterator<Item = &'a Measure>) -> usize {
    columns.into_iter().map(|column| column.width + GAP).sum::<usize>().saturating_sub(GAP)
}

/// Narrows the columns to the room. They stay wider if nothing more can be cut or left out.
pub(super) fn fit(columns: &mut Vec<Measure>, spare: Option<&[&str]>, room: usize) {
    if total(&*columns) <= room {
        return;
    }
    if spare.is_some() && columns.iter().any(|column| !column.is_empty) {
        columns.retain(|column| !column.is_empty);
    }
    for column in columns.iter_mut() {
        column.width = column.readable();
    }
    leave_out(columns, spare.unwrap_or_default(), room);
    while total(&*columns) > room {
        let can_shrink = columns.iter_mut().filter(|it| it.width > it.narrowed_to(SHORTEST));
        let Some(widest) = can_shrink.max_by_key(|column| column.width) else { return };
        widest.width -= 1;
    }
    let mut left = room - total(&*columns);
    while left > 0 {
        let texts = columns.iter_mut().filter(|column| column.squeeze != Squeeze::Halve);
        let can_grow = texts.filter(|column| column.width < column.widest);
        let Some(narrowest) = can_grow.min_by_key(|column| column.width) else { break };
        narrowest.width += 1;
        left -= 1;
    }
    for column in columns {
        if column.squeeze == Squeeze::Halve && left >= BAR / 2 {
            column.width = BAR;
            left -= BAR / 2;
        }
    }
}

/// Starts without any spare column, and takes back each one that fits, the dearest first.
fn leave_out(columns: &mut Vec<Measure>, spare: &[&str], room: usize) {
    let mut left_out = spare.to_vec();
    for name in spare.iter().rev() {
        let with_it = columns.iter().filter(|it| it.name == *name || !left_out.contains(&it.name));
        if total(with_it) <= room {
            left_out.retain(|other| other != name);
        }
    }
    columns.retain(|column| !left_out.contains(&column.name));
}
