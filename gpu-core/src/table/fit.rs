//! Sharing a window's width between columns.
//!
//! A table that is too wide gives things up in this order: columns without values, the ends of long
//! texts, the columns that its maker can spare, and at last most of each text. Whatever room is
//! then left over goes back to the texts.

use super::cell::BAR;
use super::glance::Squeeze;

/// The spaces between two columns.
pub(super) const GAP: usize = 2;
/// No text is cut shorter than this.
const SHORTEST: usize = 5;

/// What is known of a column once all rows are in.
pub(super) struct Measure {
    pub name: &'static str,
    pub heading: String,
    pub widest: usize,
    pub squeeze: Squeeze,
    /// The width below which its text becomes hard to read.
    pub readable: usize,
    pub is_numeric: bool,
    pub is_empty: bool,
}

/// A column that is shown.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub column: usize,
    pub width: usize,
}

impl Measure {
    fn narrowed_to(&self, width: usize) -> usize {
        match self.squeeze {
            Squeeze::Never => self.widest,
            Squeeze::Halve => BAR / 2,
            _ => self.widest.min(width.max(self.heading.len())),
        }
    }
}

pub(super) fn total(places: &[Place]) -> usize {
    places.iter().map(|place| place.width + GAP).sum::<usize>().saturating_sub(GAP)
}

/// Narrows `places` to the room. They stay wider if nothing more can be cut or left out.
pub(super) fn fit(
    mut places: Vec<Place>,
    columns: &[Measure],
    spare: Option<&[&str]>,
    room: usize,
) -> Vec<Place> {
    if total(&places) <= room {
        return places;
    }
    if spare.is_some() && columns.iter().any(|column| !column.is_empty) {
        places.retain(|place| !columns[place.column].is_empty);
    }
    for place in &mut places {
        place.width = columns[place.column].narrowed_to(columns[place.column].readable);
    }
    places = leave_out(&places, columns, spare.unwrap_or_default(), room);
    while total(&places) > room {
        let can_shrink =
            |place: &&mut Place| place.width > columns[place.column].narrowed_to(SHORTEST);
        let Some(widest) = places.iter_mut().filter(can_shrink).max_by_key(|place| place.width)
        else {
            return places;
        };
        widest.width -= 1;
    }
    let mut left = room - total(&places);
    while left > 0 {
        let can_grow = |place: &&mut Place| {
            let column = &columns[place.column];
            column.squeeze != Squeeze::Halve && place.width < column.widest
        };
        let Some(narrowest) = places.iter_mut().filter(can_grow).min_by_key(|place| place.width)
        else {
            break;
        };
        narrowest.width += 1;
        left -= 1;
    }
    for place in &mut places {
        if columns[place.column].squeeze == Squeeze::Halve && left >= BAR / 2 {
            (place.width, left) = (BAR, left - BAR / 2);
        }
    }
    places
}

/// Starts without any spare column, and takes back each one that fits, the dearest first.
fn leave_out(places: &[Place], columns: &[Measure], spare: &[&str], room: usize) -> Vec<Place> {
    let without = |names: &[&str]| -> Vec<Place> {
        places
            .iter()
            .filter(|place| !names.contains(&columns[place.column].name))
            .copied()
            .collect()
    };
    let mut left_out = spare.to_vec();
    for name in spare.iter().rev() {
        let fewer: Vec<&str> = left_out.iter().copied().filter(|other| other != name).collect();
        if total(&without(&fewer)) <= room {
            left_out = fewer;
        }
    }
    without(&left_out)
}
